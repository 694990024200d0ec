//! Removing old runs that have ended, or a whole thread, and the data that only they used.

use crate::Error;
use crate::clusters::in_cluster;
use crate::db::{Db, text};
use crate::journal::history::{ThreadKey, in_thread};
use crate::journal::{EventType, type_is_one_of, workspaces};
use crate::service::triggers::signals_handled_up_to;
use crate::{Result, Store, now};
use convoke_core::{Event, RunId, Time};

/// Runs are removed in batches, so that other processes can write in between.
const RUNS_PER_BATCH: u32 = 200;

/// The tables whose rows belong to one run, on both databases.
const TABLES_BY_RUN: &str = "events tasks inbox blobs artifacts webhooks heard past_turns thread_summaries message_keys run_texts model_usage notices";

impl Store {
    /// Removes a thread's runs with all that they hold, and returns their ids. Nothing is removed if one of them is
    /// unfinished.
    pub async fn delete_thread(&self, thread: ThreadKey) -> Result<Vec<RunId>> {
        let cluster = self.cluster();
        self.write(move |db| db.without_timeout(|| remove_thread(db, &cluster, &thread))).await
    }

    /// The runs that [`Store::prune`] would remove.
    pub async fn prunable(&self, ended_before: Time) -> Result<Vec<RunId>> {
        let cluster = self.cluster();
        self.read(move |db| prunable(db, &cluster, ended_before, u32::MAX)).await
    }

    /// Removes the runs that ended before this time, except those with an uncertain write that is still in the
    /// inbox.
    pub async fn prune(&self, ended_before: Time) -> Result<Vec<RunId>> {
        let mut removed = Vec::new();
        loop {
            let cluster = self.cluster();
            let batch =
                self.write(move |db| db.without_timeout(|| remove_batch(db, &cluster, ended_before))).await?;
            if batch.is_empty() {
                break;
            }
            removed.extend(batch);
        }
        self.write(|db| db.without_timeout(|| remove_unused_data(db))).await?;
        Ok(removed)
    }
}

fn prunable(db: &Db, cluster: &str, ended_before: Time, limit: u32) -> Result<Vec<RunId>> {
    let sql = concat!(
        "SELECT id FROM runs WHERE ended_at < $2 AND ",
        in_cluster!(),
        " AND NOT EXISTS (SELECT 1 FROM inbox WHERE run = runs.id AND status = 'open') ORDER BY id LIMIT $3"
    );
    db.map_rows(&db.for_update(sql), (cluster, ended_before.0, limit), |row| text(row, 0).map(RunId::new))
}

fn remove_batch(db: &Db, cluster: &str, ended_before: Time) -> Result<Vec<RunId>> {
    db.lock_across_runs()?;
    let runs = prunable(db, cluster, ended_before, RUNS_PER_BATCH)?;
    for run in &runs {
        remove_run(db, run)?;
    }
    Ok(runs)
}

fn remove_run(db: &Db, run: &RunId) -> Result<()> {
    for table in TABLES_BY_RUN.split(' ').chain(db.by_dialect(None, Some("live_text"))) {
        db.execute(&format!("DELETE FROM {table} WHERE run = $1"), [run.as_str()])?;
    }
    let sql = "DELETE FROM runs WHERE id = $1 RETURNING workspace";
    let mut named = db.values::<Option<String>>(sql, [run.as_str()])?.into_iter().flatten();
    named.try_for_each(|workspace| workspaces::remove_if_unused(db, &workspace))
}

fn remove_cached_results(db: &Db, run: &RunId) -> Result<()> {
    let sql =
        format!("SELECT body FROM events WHERE run = $1 AND {}", type_is_one_of(db, &[EventType::TaskEnded]));
    for body in db.values::<String>(&sql, [run.as_str()])? {
        if let Event::TaskEnded { cache: Some(entry), .. } = crate::decode(&body)? {
            db.execute("DELETE FROM cache WHERE key = $1", [entry.key])?;
        }
    }
    Ok(())
}

fn remove_thread(db: &Db, cluster: &str, thread: &ThreadKey) -> Result<Vec<RunId>> {
    db.lock_across_runs()?;
    let sql = concat!(
        "SELECT id, target, ended_at IS NULL, EXISTS (SELECT 1 FROM inbox WHERE run = runs.id AND status = 'open')
        FROM runs WHERE ",
        in_thread!(),
        " ORDER BY turn"
    );
    let params = (cluster, &thread.caller, thread.user_name(), &thread.name);
    // A commit locks its run's row and then its thread, so this must too. No run joins the thread after that.
    db.rows::<(String, String, bool, bool)>(&db.for_update(sql), params)?;
    thread.lock(db)?;
    let mut removed = Vec::new();
    for (run, target, is_unfinished, has_open_item) in db.rows::<(String, String, bool, bool)>(sql, params)? {
        let refusal = if thread.visible.as_ref().is_some_and(|visible| !visible.contains(&target)) {
            "the thread has runs of agents that this token may not use".into()
        } else if is_unfinished {
            format!("the thread's run {run} has not ended. Cancel it first")
        } else if has_open_item {
            format!(
                "the thread's run {run} has a write whose outcome is unknown. Settle it in the inbox first"
            )
        } else {
            removed.push(RunId::new(run));
            continue;
        };
        return Err(Error::Refused(refusal));
    }
    for run in &removed {
        remove_cached_results(db, run)?;
        remove_run(db, run)?;
    }
    Ok(removed)
}

/// Removes the definitions, signals and cached results that nothing can use any more.
fn remove_unused_data(db: &Db) -> Result<()> {
    db.lock_across_runs()?;
    db.execute("DELETE FROM skill_packages WHERE definitions NOT IN (SELECT definitions FROM runs)", ())?;
    let sql = "DELETE FROM definitions WHERE hash NOT IN
        (SELECT definitions FROM runs UNION SELECT catalog FROM runs UNION SELECT package FROM skill_packages)";
    db.execute(sql, ())?;
    let sql = "DELETE FROM signals WHERE id <= coalesce((SELECT min(signal_id) FROM runs), id)
        AND id <= coalesce($1, id)";
    db.execute(sql, [signals_handled_up_to(db)?])?;
    db.execute("DELETE FROM cache WHERE until <= $1", [now().0])?;
    // SQLite frees one page for each row that is read. PostgreSQL vacuums by itself.
    if !db.is_postgres() {
        db.map_rows("PRAGMA incremental_vacuum", (), |_| Ok(()))?;
    }
    Ok(())
}
