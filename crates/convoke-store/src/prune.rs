//! Removing old finished runs, and what only they used.

use crate::clusters::in_cluster;
use crate::db::{Db, text};
use crate::{Result, Store, now};
use convoke_core::{RunId, Time};

/// Other processes' writes get their turn between batches.
const BATCH: u32 = 200;

impl Store {
    /// The runs that [`Store::prune`] would remove.
    pub async fn prunable(&self, ended_before: Time) -> Result<Vec<RunId>> {
        let cluster = self.cluster();
        self.read(move |db| prunable(db, &cluster, ended_before, u32::MAX)).await
    }

    /// Removes the runs that ended before this moment, except those with a write that nobody has settled.
    pub async fn prune(&self, ended_before: Time) -> Result<Vec<RunId>> {
        let mut removed = Vec::new();
        loop {
            let cluster = self.cluster();
            let batch =
                self.write(move |db| db.at_leisure(|| remove_batch(db, &cluster, ended_before))).await?;
            if batch.is_empty() {
                break;
            }
            removed.extend(batch);
        }
        self.write(|db| {
            db.at_leisure(|| {
                db.take_turn()?;
                db.script(
                    "DELETE FROM definitions
                WHERE hash NOT IN (SELECT definitions FROM runs UNION SELECT catalog FROM runs);
                DELETE FROM signals WHERE id <= coalesce((SELECT min(signal_id) FROM runs), id)
                AND id <= coalesce((SELECT min(cursor) FROM triggers WHERE cause LIKE 'event %'), id)",
                )?;
                db.execute("DELETE FROM cache WHERE until <= ?1", [now().0])?;
                // It frees a page at each step. PostgreSQL vacuums by itself.
                if !db.is_postgres() {
                    db.all("PRAGMA incremental_vacuum", (), |_| Ok(()))?;
                }
                Ok(())
            })
        })
        .await?;
        Ok(removed)
    }
}

fn prunable(db: &Db, cluster: &str, ended_before: Time, limit: u32) -> Result<Vec<RunId>> {
    let sql = concat!(
        "SELECT id FROM runs WHERE ended_at < ?2 AND ",
        in_cluster!(),
        " AND NOT EXISTS (SELECT 1 FROM inbox WHERE run = runs.id AND status = 'open') ORDER BY id LIMIT ?3"
    );
    db.all(&db.holding(sql), (cluster, ended_before.0, limit), |row| text(row, 0).map(RunId::new))
}

fn remove_batch(db: &Db, cluster: &str, ended_before: Time) -> Result<Vec<RunId>> {
    db.take_turn()?;
    let runs = prunable(db, cluster, ended_before, BATCH)?;
    for run in &runs {
        for table in ["events", "tasks", "inbox", "blobs", "artifacts", "webhooks", "heard"] {
            db.execute(&format!("DELETE FROM {table} WHERE run = ?1"), [run.as_str()])?;
        }
        db.execute("DELETE FROM runs WHERE id = ?1", [run.as_str()])?;
    }
    Ok(runs)
}
