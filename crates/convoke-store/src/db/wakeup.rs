//! Wakes this process's drivers when their runs get external events, so that no driver has to poll.

use crate::db::Db;
use crate::{Result, lock, now};
use convoke_core::RunId;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use tokio::sync::Notify;

/// The [`Wakeup`] of each run that this process is working on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wakeups {
    by_run: Arc<Mutex<HashMap<RunId, Arc<Notify>>>>,
}

/// What one run's driver waits on. It is registered before the claim commits, and stays registered until the
/// run's lease is dropped.
#[derive(Debug)]
pub(crate) struct Wakeup {
    registry: Wakeups,
    run: RunId,
    pub(crate) notify: Arc<Notify>,
}

impl Wakeups {
    pub(crate) fn register(&self, run: &RunId) -> Wakeup {
        let notify = Arc::new(Notify::new());
        lock(&self.by_run).insert(run.clone(), notify.clone());
        Wakeup { registry: self.clone(), run: run.clone(), notify }
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.by_run).is_empty()
    }

    pub(crate) fn contains(&self, run: &RunId) -> bool {
        lock(&self.by_run).contains_key(run)
    }

    pub(crate) fn wake(&self, runs: impl IntoIterator<Item = RunId>) {
        let by_run = lock(&self.by_run);
        for run in runs {
            if let Some(notify) = by_run.get(&run) {
                notify.notify_one();
            }
        }
    }

    /// Wakes every run that is not in `unchanged`. Such a run has external events, or another process has taken it.
    pub(crate) fn wake_all_except(&self, unchanged: Vec<String>) {
        let unchanged: HashSet<String> = unchanged.into_iter().collect();
        for (run, notify) in lock(&self.by_run).iter() {
            if !unchanged.contains(run.as_str()) {
                notify.notify_one();
            }
        }
    }

    /// Wakes the runs that other processes may have changed. `data_version` is SQLite's counter as the last call
    /// saw it. On the writer's connection, only the commits of other processes change it.
    pub(crate) fn poll_sqlite(&self, writer: &Db, data_version: &mut Option<i64>) -> Result<()> {
        let latest = writer.value("PRAGMA data_version", ())?;
        if latest != *data_version {
            let sql = "SELECT id FROM runs WHERE due_at <= $1 AND owner IS NOT NULL AND mail_seq <= seen_seq";
            self.wake_all_except(writer.values(sql, [now().0])?);
            *data_version = latest;
        }
        Ok(())
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        let mut by_run = lock(&self.registry.by_run);
        // The run may have been claimed again since its release, and then the entry is the new lease's.
        if by_run.get(&self.run).is_some_and(|notify| Arc::ptr_eq(notify, &self.notify)) {
            by_run.remove(&self.run);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_is_woken_when_another_process_adds_an_event_or_takes_its_run() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = [(); 2].map(|()| Db::for_writing(&folder.path().join("journal")).unwrap());
        ours.execute_batch(
            "CREATE TABLE runs (id, due_at DEFAULT 0, owner DEFAULT 'us', mail_seq DEFAULT 0, seen_seq DEFAULT 0);
            INSERT INTO runs (id) VALUES ('quiet'), ('changed'), ('ended')",
        )
        .unwrap();
        let registry = Wakeups::default();
        let mut version = None;
        let wakeups = ["quiet", "changed", "ended"].map(|run| registry.register(&RunId::new(run)));
        let mut woken = || {
            registry.poll_sqlite(&ours, &mut version).unwrap();
            wakeups.each_ref().map(|wakeup| std::pin::pin!(wakeup.notify.notified()).enable())
        };
        assert_eq!(woken(), [false; 3]);
        theirs.execute_batch("UPDATE runs SET mail_seq = 1 WHERE id = 'changed'").unwrap();
        theirs.execute_batch("UPDATE runs SET owner = NULL, due_at = NULL WHERE id = 'ended'").unwrap();
        assert_eq!(woken(), [false, true, true]);
        assert_eq!(woken(), [false; 3]);
    }
}
