//! Detects that an MCP connection was lost, along with the state that calls built up there, such as open pages or a login.
//!
//! Within a process, a call that goes over a newer connection than the one before it shows the loss. A connection is
//! also lost if the journal has calls over it that this process did not make.

mod sessions;

pub(crate) use sessions::ReturnedCall;
pub use sessions::ThreadSessions;

use crate::Runtime;
use crate::calls::outcome::add_note;
use convoke_core::config::settings::{Scope, Transport};
use convoke_core::{Event, RunId, TaskId};
use convoke_mcp::ConnectionId;
use convoke_store::Record;
use sessions::{SessionChange, compare_session};
use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Identifies a connection within a run.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ConnectionKey {
    server: String,
    /// The task that owns the connection, if its scope is `task`.
    task: Option<TaskId>,
}

#[derive(Default)]
struct Connection {
    /// How many of the journal's calls over this connection are accounted for in this process.
    calls: usize,
    /// The newest connection with a session that one of those calls went over.
    session: Option<ConnectionId>,
    /// Its latest loss.
    loss: Option<Loss>,
}

#[derive(Default)]
struct Loss {
    told_tasks: HashSet<TaskId>,
    has_warned: bool,
    /// A shared connection is left behind whenever another process resumes a run, and most servers keep nothing in
    /// it. So people are warned of that only if no model is told.
    is_routine: bool,
}

type ConnectionsByRun = HashMap<RunId, HashMap<ConnectionKey, Connection>>;

/// What this process knows of each run's own connections, and of the shared ones that it has found lost.
#[derive(Default)]
pub(crate) struct ConnectionTracker {
    runs: Mutex<ConnectionsByRun>,
}

/// The servers that have given a result in this journal. A failed call may never have reached its server.
pub(crate) fn servers_with_results(journal: &[Record]) -> Box<[String]> {
    let mut server_by_call = HashMap::new();
    let mut servers: HashSet<&str> = HashSet::new();
    for Record { task, event, .. } in journal {
        match event {
            Event::CallStarted { call, tool, .. } => {
                server_by_call.insert((task, call), tool.server.as_str());
            }
            Event::CallEnded { call, error: None, .. } => {
                servers.extend(server_by_call.remove(&(task, call)))
            }
            _ => {}
        }
    }
    servers.into_iter().map(String::from).collect()
}

impl Runtime {
    fn lock_connections(&self) -> MutexGuard<'_, ConnectionsByRun> {
        self.shared.connections.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns `None` for a server whose connection is shared between runs, and for a built-in one, whose connection
    /// holds nothing.
    fn connection_key(&self, server: &str, task: &TaskId) -> Option<ConnectionKey> {
        let settings = self.shared.cluster.servers.get(server)?;
        let scope = settings.scope;
        if scope == Scope::Shared || matches!(settings.transport, Transport::Builtin(_)) {
            return None;
        }
        let task = if scope == Scope::Task { Some(task.clone()) } else { None };
        Some(ConnectionKey { server: server.into(), task })
    }

    /// The connection over which this record starts a call, if it is one of the run's own.
    fn connection_used_by(&self, record: &Record) -> Option<ConnectionKey> {
        let Event::CallStarted { tool, .. } = &record.event else { return None };
        self.connection_key(&tool.server, &record.task)
    }

    /// Compares the journal of a run that is being loaded with the calls that this process made. Where they differ,
    /// the connection is marked as lost, and any stale one in this process is closed.
    pub(crate) fn detect_lost_connections(&self, run: &RunId, journal: &[Record]) {
        let mut recorded_calls: HashMap<ConnectionKey, usize> = HashMap::new();
        for key in journal.iter().filter_map(|record| self.connection_used_by(record)) {
            *recorded_calls.entry(key).or_default() += 1;
        }
        for (key, calls) in recorded_calls {
            let mut connections = self.lock_connections();
            let connection = connections.entry(run.clone()).or_default().entry(key.clone()).or_default();
            if connection.calls != calls {
                *connection = Connection { calls, session: None, loss: Some(Loss::default()) };
                self.shared.servers.disconnect(&key.server, run, key.task.as_ref());
            }
        }
    }

    /// Counts the calls in records that this process has just committed.
    pub(crate) fn count_connection_calls(&self, records: &[Record]) {
        for record in records {
            if let Some(key) = self.connection_used_by(record) {
                self.lock_connections()
                    .entry(record.run.clone())
                    .or_default()
                    .entry(key)
                    .or_default()
                    .calls += 1;
            }
        }
    }

    /// If `event` is a task's first result since its connection was lost, this adds a note for the model. It also
    /// returns a warning for people, at most once for each loss.
    pub(crate) fn report_lost_connection(&self, call: &ReturnedCall, event: &mut Event) -> Option<Event> {
        let ReturnedCall { run, task, server, .. } = *call;
        let own_key = self.connection_key(server, task);
        let mut connections = self.lock_connections();
        let change = match &own_key {
            Some(key) => compare_session(&mut connections.get_mut(run)?.get_mut(key)?.session, call),
            None => self.shared.options.thread_sessions.compare(call),
        };
        if !call.has_result {
            return None;
        }
        let key = own_key.unwrap_or_else(|| ConnectionKey { server: server.into(), task: None });
        let loss = match change {
            SessionChange::Outdated => return None,
            SessionChange::Unchanged => connections.get_mut(run)?.get_mut(&key)?.loss.as_mut()?,
            SessionChange::Replaced | SessionChange::OtherProcess => {
                let is_routine = change == SessionChange::OtherProcess;
                let connection = connections.entry(run.clone()).or_default().entry(key).or_default();
                connection.loss.insert(Loss { is_routine, ..Loss::default() })
            }
        };
        if !loss.told_tasks.insert(task.clone()) {
            return None;
        }
        let message = format!(
            "The connection to `{server}` was lost, and this call went over a new one. If the server kept state for \
             the old one, such as open pages or a login, that is gone. Data that it saved is not affected"
        );
        add_note(event, &message);
        if loss.has_warned || (loss.is_routine && !call.is_step) {
            return None;
        }
        loss.has_warned = true;
        Some(Event::Warned { message })
    }

    /// Closes the connections of a task that has ended. For the root task, those are all of the run's, and its
    /// processes and its copy of the workspace go too.
    pub(crate) fn close_connections(&self, run: &RunId, task: &TaskId) {
        self.shared.servers.release(run, task);
        if task.is_root() {
            self.lock_connections().remove(run);
            // The copy is removed when it is dropped, which is after the lock has been released.
            let _workspace = self.lock_workspaces().remove(run);
        }
    }

    /// Closes the connections of runs that another process has ended or deleted.
    pub async fn close_connections_of_ended_runs(&self) {
        let mut runs: HashSet<_> = self.lock_connections().keys().cloned().collect();
        runs.extend(self.shared.servers.unreleased_runs());
        for run in runs {
            match self.shared.store.summary(run.as_str()).await {
                Ok(Some(head)) if !head.state.is_final() => {}
                Ok(_) => self.close_connections(&run, &TaskId::root()),
                Err(error) => tracing::debug!(%run, %error, "cannot read whether the run has ended"),
            }
        }
    }
}
