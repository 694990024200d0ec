//! Detects that an MCP connection was lost, along with the state that calls built up there, such as open pages or a login.
//!
//! Within a process, a call that goes over a newer connection than the one before it shows the loss. A connection is
//! also lost if the journal has calls over it that this process did not make.

mod sessions;

pub(crate) use sessions::ReturnedCall;
pub use sessions::SharedSessions;

use crate::Runtime;
use crate::calls::outcome::add_note;
use convoke_core::config::settings::{Scope, Transport};
use convoke_core::config::tool::Rule;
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

struct Loss {
    /// The tasks whose models have been told.
    told_tasks: HashSet<TaskId>,
    /// Whether people have yet to be warned.
    needs_warning: bool,
    /// The old connection was another process's shared one. It is taken to have had a session if the new one has.
    is_only_with_session: bool,
}

impl Loss {
    fn certain() -> Loss {
        Loss { told_tasks: HashSet::new(), needs_warning: true, is_only_with_session: false }
    }

    /// This happens whenever another process resumes a run, and most shared servers keep no state. So people are
    /// warned only if the run has made a write there.
    fn of_shared_connection_elsewhere(has_write: bool) -> Loss {
        Loss { told_tasks: HashSet::new(), needs_warning: has_write, is_only_with_session: true }
    }
}

type ConnectionsByRun = HashMap<RunId, HashMap<ConnectionKey, Connection>>;

/// What this process knows of each run's own connections, and of the shared ones that it has found lost.
#[derive(Default)]
pub(crate) struct ConnectionTracker {
    runs: Mutex<ConnectionsByRun>,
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
                *connection = Connection { calls, session: None, loss: Some(Loss::certain()) };
                self.shared.servers.disconnect(&key.server, run, key.task.as_ref());
            }
        }
        for (server, has_write) in self.shared_servers_called_elsewhere(journal) {
            let key = ConnectionKey { server: server.into(), task: None };
            let mut connections = self.lock_connections();
            let connection = connections.entry(run.clone()).or_default().entry(key).or_default();
            connection.loss = Some(Loss::of_shared_connection_elsewhere(has_write));
        }
    }

    /// The server to which this record starts a call, if its connection is shared between runs.
    fn shared_server_called_by<'a>(&self, record: &'a Record) -> Option<&'a str> {
        let Event::CallStarted { tool, .. } = &record.event else { return None };
        let settings = self.shared.cluster.servers.get(&tool.server)?;
        let is_shared =
            settings.scope == Scope::Shared && !matches!(settings.transport, Transport::Builtin(_));
        is_shared.then_some(tool.server.as_str())
    }

    /// The shared servers whose latest calls in this journal were another process's, each with whether any of those
    /// calls was a write. A read with no result does not count, since it is repeated.
    fn shared_servers_called_elsewhere<'a>(&self, journal: &'a [Record]) -> HashMap<&'a str, bool> {
        let mut open_calls = HashMap::new();
        let mut servers = HashMap::new();
        for record in journal {
            match &record.event {
                Event::CallStarted { call, rule, .. } => {
                    if let Some(server) = self.shared_server_called_by(record)
                        && self.shared.options.shared_sessions.is_from_other_process(server, record)
                    {
                        open_calls.insert((&record.task, call), (server, *rule > Rule::Read));
                    }
                }
                Event::CallEnded { call, .. } => {
                    if let Some((server, is_write)) = open_calls.remove(&(&record.task, call)) {
                        *servers.entry(server).or_default() |= is_write;
                    }
                }
                Event::CallTakenBack { call } => {
                    open_calls.remove(&(&record.task, call));
                }
                _ => {}
            }
        }
        servers.extend(open_calls.into_values().filter(|(_, is_write)| *is_write));
        servers
    }

    /// Keeps track of the calls in records that this process has just committed.
    pub(crate) fn count_connection_calls(&self, records: &[Record]) {
        for record in records {
            if let Some(key) = self.connection_used_by(record) {
                self.lock_connections()
                    .entry(record.run.clone())
                    .or_default()
                    .entry(key)
                    .or_default()
                    .calls += 1;
            } else if let Some(server) = self.shared_server_called_by(record) {
                self.shared.options.shared_sessions.remember_call(server, record);
            }
        }
    }

    /// If `event` is a model's first result since its connection was lost, this adds a note to it. For the run's first
    /// result of any kind, it returns a warning for people.
    pub(crate) fn report_lost_connection(&self, call: &ReturnedCall, event: &mut Event) -> Option<Event> {
        let ReturnedCall { run, task, server, .. } = *call;
        let own_key = self.connection_key(server, task);
        let mut connections = self.lock_connections();
        let change = match &own_key {
            Some(key) => compare_session(&mut connections.get_mut(run)?.get_mut(key)?.session, call),
            None => self.shared.options.shared_sessions.compare(call),
        };
        if !call.has_result {
            return None;
        }
        let key = own_key.unwrap_or_else(|| ConnectionKey { server: server.into(), task: None });
        let loss = match change {
            SessionChange::Outdated => return None,
            SessionChange::Unchanged => connections.get_mut(run)?.get_mut(&key)?.loss.as_mut()?,
            SessionChange::Replaced => {
                let connection = connections.entry(run.clone()).or_default().entry(key).or_default();
                connection.loss.insert(Loss::certain())
            }
        };
        if loss.is_only_with_session && !call.connection.has_session {
            return None;
        }
        let message = format!(
            "The connection to `{server}` was lost, and this call went over a new one. If the server kept state \
             in memory, such as open pages or a cart, that is gone. Anything that it stored elsewhere remains"
        );
        let needs_note = match &*event {
            Event::CallEnded { call, .. } if call.is_from_model() => loss.told_tasks.insert(task.clone()),
            // A model is told why a held write failed, and the loss may be the cause.
            Event::CallEnded { call, error: Some(_), .. } if call.is_for_changes() => {
                !loss.told_tasks.contains(task)
            }
            _ => false,
        };
        if needs_note {
            add_note(event, &message);
        }
        std::mem::take(&mut loss.needs_warning).then_some(Event::Warned { message })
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
