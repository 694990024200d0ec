//! Tells this process's drivers when their runs have mail, so that none of them has to poll.

use crate::db::Db;
use crate::{Result, lock, now};
use convoke_core::RunId;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use tokio::sync::Notify;

#[derive(Clone, Debug, Default)]
pub(crate) struct Doorbells(Arc<Mutex<HashMap<RunId, Arc<Notify>>>>);

/// It hangs for as long as its run's lease is held.
#[derive(Debug)]
pub(crate) struct Doorbell {
    all: Doorbells,
    run: RunId,
    pub(crate) rung: Arc<Notify>,
}

impl Doorbells {
    pub(crate) fn hang(&self, run: &RunId) -> Doorbell {
        let rung = Arc::new(Notify::new());
        lock(&self.0).insert(run.clone(), rung.clone());
        Doorbell { all: self.clone(), run: run.clone(), rung }
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    pub(crate) fn ring(&self, runs: impl IntoIterator<Item = RunId>) {
        let bells = lock(&self.0);
        runs.into_iter().filter_map(|run| bells.get(&run)).for_each(|bell| bell.notify_one());
    }

    pub(crate) fn has(&self, run: &RunId) -> bool {
        lock(&self.0).contains_key(run)
    }

    /// A run that is not among these has mail, or has been taken away.
    pub(crate) fn ring_all_but(&self, quiet: Vec<String>) {
        let (quiet, bells) = (HashSet::<_>::from_iter(quiet), lock(&self.0));
        bells.iter().filter(|(run, _)| !quiet.contains(run.as_str())).for_each(|(_, bell)| bell.notify_one());
    }

    /// Rings for what other processes may have posted. SQLite's `data_version` moves only with their commits.
    pub(crate) fn look_outside(&self, writer: &Db, version: &mut Option<i64>) -> Result<()> {
        let latest = writer.value("PRAGMA data_version", ())?;
        if latest != *version {
            let sql = "SELECT id FROM runs WHERE due_at <= ?1 AND owner IS NOT NULL AND mail_seq <= seen_seq";
            self.ring_all_but(writer.values(sql, [now().0])?);
            *version = latest;
        }
        Ok(())
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        let mut bells = lock(&self.all.0);
        // The run may have been claimed again since its release.
        if bells.get(&self.run).is_some_and(|bell| Arc::ptr_eq(bell, &self.rung)) {
            bells.remove(&self.run);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_process_rings_for_mail_and_for_a_run_that_it_has_taken() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = [(); 2].map(|()| Db::for_writing(&folder.path().join("journal")).unwrap());
        ours.script(
            "CREATE TABLE runs (id, due_at DEFAULT 0, owner DEFAULT 'us', mail_seq DEFAULT 0, seen_seq DEFAULT 0);
            INSERT INTO runs (id) VALUES ('quiet'), ('mailed'), ('ended')",
        )
        .unwrap();
        let (all, mut version) = (Doorbells::default(), None);
        let bells = ["quiet", "mailed", "ended"].map(|run| all.hang(&RunId::new(run)));
        let mut rung = || {
            all.look_outside(&ours, &mut version).unwrap();
            bells.each_ref().map(|bell| std::pin::pin!(bell.rung.notified()).enable())
        };
        assert_eq!(rung(), [false; 3]);
        theirs.script("UPDATE runs SET mail_seq = 1 WHERE id = 'mailed'").unwrap();
        theirs.script("UPDATE runs SET owner = NULL, due_at = NULL WHERE id = 'ended'").unwrap();
        assert_eq!(rung(), [false, true, true]);
        assert_eq!(rung(), [false; 3]);
    }
}
