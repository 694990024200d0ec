//! Removing old runs that have ended, and the data that only they used.

use crate::clusters::in_cluster;
use crate::db::{Db, text};
use crate::service::triggers::signals_handled_up_to;
use crate::{Result, Store, now};
use convoke_core::{RunId, Time};

/// Runs are removed in batches, so that other processes can write in between.
const RUNS_PER_BATCH: u32 = 200;

impl Store {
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
        for table in ["events", "tasks", "inbox", "blobs", "artifacts", "webhooks", "heard"] {
            db.execute(&format!("DELETE FROM {table} WHERE run = $1"), [run.as_str()])?;
        }
        db.execute("DELETE FROM runs WHERE id = $1", [run.as_str()])?;
    }
    Ok(runs)
}

/// Removes the definitions, signals and cached results that nothing can use any more.
fn remove_unused_data(db: &Db) -> Result<()> {
    db.lock_across_runs()?;
    let sql = "DELETE FROM definitions WHERE hash NOT IN (SELECT definitions FROM runs UNION SELECT catalog FROM runs)";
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
