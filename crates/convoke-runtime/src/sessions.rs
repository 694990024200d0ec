//! Noticing that a connection with `scope: run` or `task` has been lost with its process. The journal counts
//! the calls that went over it. If this process did not make them all, it does not hold what they built up.

use crate::Runtime;
use convoke_core::settings::Scope;
use convoke_core::{Event, RunId, TaskId, value};
use convoke_store::Record;
use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A server, and the task whose own the connection is.
type Key = (String, Option<TaskId>);

#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<RunId, HashMap<Key, Session>>>);

#[derive(Default)]
struct Session {
    calls: usize,
    /// Once the connection has been lost, the tasks that have been told.
    told: Option<HashSet<TaskId>>,
}

impl Runtime {
    fn sessions(&self) -> MutexGuard<'_, HashMap<RunId, HashMap<Key, Session>>> {
        self.0.sessions.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn key(&self, server: &str, task: &TaskId) -> Option<Key> {
        let scope =
            self.0.cluster.servers.get(server).map(|it| it.scope).filter(|scope| *scope != Scope::Shared)?;
        Some((server.into(), (scope == Scope::Task).then(|| task.clone())))
    }

    fn scoped_calls<'r>(&self, records: &'r [Record]) -> impl Iterator<Item = (Key, &'r Record)> {
        records.iter().filter_map(|record| match &record.event {
            Event::CallStarted { tool, .. } => Some((self.key(&tool.server, &record.task)?, record)),
            _ => None,
        })
    }

    /// When a run is taken up.
    pub(crate) fn check_sessions(&self, run: &RunId, journal: &[Record]) {
        let mut recorded: HashMap<Key, usize> = HashMap::new();
        self.scoped_calls(journal).for_each(|(key, _)| *recorded.entry(key).or_default() += 1);
        for (key, calls) in recorded {
            let mut sessions = self.sessions();
            let ours = sessions.entry(run.clone()).or_default().entry(key.clone()).or_default();
            if ours.calls != calls {
                *ours = Session { calls, told: Some(HashSet::new()) };
                self.0.servers.disconnect(&key.0, run, key.1.as_ref());
            }
        }
    }

    /// When this process has committed these.
    pub(crate) fn count_calls(&self, records: &[Record]) {
        for (key, record) in self.scoped_calls(records) {
            self.sessions().entry(record.run.clone()).or_default().entry(key).or_default().calls += 1;
        }
    }

    /// Puts word of the loss before a task's first result from the new connection. The result's value stays
    /// as it is, for workflows and checks. Returns the same as a warning for people.
    pub(crate) fn report_loss(
        &self,
        run: &RunId,
        task: &TaskId,
        server: &str,
        event: &mut Event,
    ) -> Option<Event> {
        let Event::CallEnded { value, verbatim, error, .. } = event else { return None };
        let key = self.key(server, task)?;
        self.sessions().get_mut(run)?.get_mut(&key)?.told.as_mut()?.insert(task.clone()).then_some(())?;
        let message = format!(
            "The connection to `{server}` was lost with the process that held it, and this call went over a \
             new one. What earlier calls left there, such as open pages or a login, is gone"
        );
        let shown =
            error.as_mut().unwrap_or_else(|| verbatim.get_or_insert_with(|| value::to_text(value).into()));
        *shown = format!("[{message}.]\n{shown}");
        Some(Event::Warned { message })
    }

    /// Ends what is kept for a task that has ended.
    pub(crate) fn release(&self, run: &RunId, task: &TaskId) {
        self.0.servers.release(run, task);
        if task.is_root() {
            self.sessions().remove(run);
        }
    }

    /// Closes the connections of runs that another process has ended.
    pub async fn release_ended(&self) {
        let runs: Vec<_> = self.sessions().keys().cloned().collect();
        for run in runs {
            if self
                .0
                .store
                .head(run.as_str())
                .await
                .is_ok_and(|head| head.is_none_or(|head| head.state.is_final()))
            {
                self.release(&run, &TaskId::root());
            }
        }
    }
}
