//! The MCP client and the built-in servers. Internal to Convoke: nothing here is a stable API.

mod call;
mod catalog;
mod connection;
mod failure;
mod handler;
mod malformed;
mod oauth;
mod process;
mod remote;
mod results;
mod screen;
mod throttle;
mod toolbox;

pub use oauth::{Login, Vault};
pub use screen::Screen;
pub use toolbox::serve_on_stdio;

use call::{Attempt, Held};
use connection::Connection;
use convoke_core::pause::{Pause, Resume};
use convoke_core::settings::{Scope, Server, Transport};
use convoke_core::skills::Bounds;
use convoke_core::tool::{Tool, ToolName};
use convoke_core::{FileVersion, RunId, Secrets, TaskId};
use futures::future::BoxFuture;
use indexmap::IndexMap;
use serde_json::Value;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

/// The key in a call's `_meta` for the hop count.
pub const HOPS: &str = "convoke/hops";
/// The largest message taken from a server.
const MESSAGE_BYTES: usize = 16 << 20;

/// How a call ended. Secrets are already masked.
#[derive(Debug)]
pub enum Outcome {
    Value {
        value: Value,
        /// The result as it was sent, where `value` would not read the same. A model is shown this.
        verbatim: Option<String>,
        version: Option<FileVersion>,
        /// The blobs that its file values name, by hash.
        blobs: Vec<(String, Vec<u8>)>,
    },
    /// The tool said no, or the call was never sent.
    Error(String),
    /// The server or a proxy reported a fault of its own, which does not show that nothing was done.
    Fault(String),
    /// It was sent, and no reply came.
    Lost(String),
    /// It was paused on a connection of a process that has since ended.
    Gone,
    Paused(Pause),
}

/// Who a connection is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Party {
    pub caller: String,
    pub run: Option<RunId>,
    pub task: Option<TaskId>,
}

pub struct Call<'a> {
    pub party: &'a Party,
    pub tool: &'a ToolName,
    pub args: &'a Value,
    pub resume: Option<&'a Resume>,
    /// For a built-in server.
    pub bounds: Option<&'a Bounds>,
    /// The hop count and the `traceparent` that go with it.
    pub origin: Option<(u64, &'a str)>,
    pub on_progress: &'a (dyn Fn(String) + Sync),
}

/// What servers must know of the process that uses them.
#[derive(Clone, Default)]
pub struct Surroundings {
    pub secrets: Secrets,
    /// The folder for OAuth tokens.
    pub tokens: PathBuf,
    /// It keeps them in place of that folder.
    pub vault: Option<Arc<dyn Vault>>,
    /// What no built-in server may touch, such as the store.
    pub private: Vec<PathBuf>,
    /// What they may read but never write, such as the cluster file.
    pub protected: Vec<PathBuf>,
}

/// What a server has to offer.
pub struct About {
    /// The transport and the protocol's revision.
    pub via: String,
    pub tools: Arc<[Tool]>,
}

/// A cluster's servers. Each is started when first needed, kept, and started again if it dies.
pub struct Servers {
    slots: IndexMap<String, Slot>,
    context: Context,
    held: Held,
}

struct Slot {
    settings: Server,
    tools: Mutex<Option<Arc<[Tool]>>>,
    connections: Mutex<HashMap<Party, Arc<Seat>>>,
}

/// Locked while its connection opens, so that two calls do not start two servers.
type Seat = tokio::sync::Mutex<Option<Arc<Connection>>>;

/// The surroundings, with the secrets growing as tokens are read and refreshed.
#[derive(Clone)]
struct Context(Arc<Mutex<Surroundings>>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Context {
    fn get(&self) -> MutexGuard<'_, Surroundings> {
        lock(&self.0)
    }

    fn mask(&self, text: String) -> String {
        self.get().secrets.mask(text)
    }
}

impl Slot {
    /// The part of `party` that tells this server's connections apart.
    fn key(&self, party: &Party) -> Party {
        let scope = self.settings.scope;
        let is_personal =
            matches!(&self.settings.transport, Transport::Remote(remote) if oauth::is_personal(remote));
        Party {
            caller: if is_personal { party.caller.clone() } else { String::new() },
            run: party.run.clone().filter(|_| scope != Scope::Shared),
            task: party.task.clone().filter(|_| scope == Scope::Task),
        }
    }

    /// The connection that was opened to list a scoped server's tools goes to the first run that needs one.
    fn seat(&self, party: &Party) -> Arc<Seat> {
        let (key, mut seats) = (self.key(party), lock(&self.connections));
        let spare = if seats.contains_key(&key) {
            None
        } else {
            seats.remove(&Party { run: None, task: None, ..key.clone() })
        };
        seats.entry(key).or_insert_with(|| spare.unwrap_or_default()).clone()
    }
}

impl Servers {
    pub fn new(servers: &IndexMap<String, Server>, surroundings: Surroundings) -> Servers {
        let slot = |settings: &Server| Slot {
            settings: settings.clone(),
            tools: Mutex::default(),
            connections: Mutex::default(),
        };
        let slots = servers.iter().map(|(name, settings)| (name.clone(), slot(settings))).collect();
        Servers { slots, context: Context(Arc::new(Mutex::new(surroundings))), held: Held::default() }
    }

    /// Whether the file gives this server all that it needs.
    pub fn check(&self, name: &str) -> Result<(), String> {
        self.slot(name).map(drop)
    }

    fn slot(&self, name: &str) -> Result<&Slot, String> {
        let gone = || {
            format!(
                "the server `{name}` is no longer in the cluster file. Put it back, with a `deny` rule if \
                 it must not be used"
            )
        };
        let slot = self.slots.get(name).ok_or_else(gone)?;
        slot.settings
            .unusable
            .as_ref()
            .map_or(Ok(slot), |why| Err(format!("the server `{name}` cannot be used: {why}")))
    }

    /// A live connection, with the server's tools up to date.
    async fn connection(&self, name: &str, party: &Party) -> Result<Arc<Connection>, String> {
        let slot = self.slot(name)?;
        let seat = slot.seat(party);
        let mut seat = seat.lock().await;
        let blame = |why: String| self.context.mask(format!("the server `{name}` {why}"));
        let connection = match seat.clone().filter(|connection| connection.is_alive()) {
            Some(connection) => connection,
            None => Arc::new(
                Connection::open(name, &slot.settings, &party.caller, &self.context).await.map_err(blame)?,
            ),
        };
        *seat = Some(connection.clone());
        if let Some(tools) =
            catalog::if_changed(&connection, &slot.settings, &self.context).await.map_err(blame)?
        {
            *lock(&slot.tools) = Some(tools);
        }
        Ok(connection)
    }

    /// Connects if need be.
    pub fn about<'a>(&'a self, name: &'a str, caller: &'a str) -> BoxFuture<'a, Result<About, String>> {
        Box::pin(async move {
            let connection =
                self.connection(name, &Party { caller: caller.into(), ..Party::default() }).await?;
            Ok(About { via: connection.via.clone(), tools: self.known_tools(name).unwrap_or_default() })
        })
    }

    /// Shows that the server still answers. A connection that does not is replaced.
    pub fn probe<'a>(&'a self, name: &'a str, caller: &'a str) -> BoxFuture<'a, Result<About, String>> {
        Box::pin(async move {
            let connection =
                self.connection(name, &Party { caller: caller.into(), ..Party::default() }).await?;
            // One that is only slow may be at work on a write, so it is left alone.
            match tokio::time::timeout(connection.timeout.into(), connection.peer.list_tools(None)).await {
                Err(_) => {
                    return Err(format!("the server `{name}` gave no reply within {}", connection.timeout));
                }
                Ok(Ok(_) | Err(rmcp::ServiceError::McpError(_))) => {}
                Ok(Err(_)) => connection.retire(),
            }
            self.about(name, caller).await
        })
    }

    /// As last listed.
    pub fn known_tools(&self, name: &str) -> Option<Arc<[Tool]>> {
        lock(&self.slots.get(name)?.tools).clone()
    }

    /// Dropping the future tells the server to cancel.
    pub fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let (name, mut may_repeat) = (&call.tool.server, true);
            let outcome = loop {
                let connection = match self.connection(name, call.party).await {
                    Ok(connection) => connection,
                    Err(why) => break call::unsent(&call, why),
                };
                match call::perform(&connection, &call, &self.held).await {
                    // Nothing was done, so even a write may go again on a new connection.
                    Attempt::Unsent { may_mend: true, .. } if std::mem::take(&mut may_repeat) => {
                        connection.retire()
                    }
                    Attempt::Unsent { why, .. } => {
                        break call::unsent(&call, format!("the server `{name}` {why}"));
                    }
                    Attempt::Done(outcome) => {
                        // Word that the tools have changed comes just before the reply, and is heard on another task.
                        tokio::task::yield_now().await;
                        if connection.handler().tools_changed() && connection.is_alive() {
                            drop(self.connection(name, call.party).await);
                        }
                        break outcome;
                    }
                }
            };
            results::masked(outcome, &self.context.get().secrets)
        })
    }

    /// Ends what is kept for a task that has ended: its own connections, and calls that a server still holds.
    /// The root task's end is the run's.
    pub fn release(&self, run: &RunId, task: &TaskId) {
        let is_over = |party: &Party| {
            party.run.as_ref() == Some(run) && (task.is_root() || party.task.as_ref() == Some(task))
        };
        self.held.release(is_over);
        for slot in self.slots.values().filter(|slot| slot.settings.scope != Scope::Shared) {
            lock(&slot.connections).retain(|party, _| !is_over(party));
        }
    }

    /// Whether anything of the run's would be lost if another process carried it on.
    pub fn holds(&self, run: &RunId) -> bool {
        let is_its = |party: &Party| party.run.as_ref() == Some(run);
        self.held.has_request(is_its)
            || self.slots.values().any(|slot| lock(&slot.connections).keys().any(is_its))
    }

    /// Ends one scoped connection, so that the next call opens another.
    pub fn disconnect(&self, name: &str, run: &RunId, task: Option<&TaskId>) {
        if let Some(slot) = self.slots.get(name) {
            lock(&slot.connections)
                .retain(|party, _| (party.run.as_ref(), party.task.as_ref()) != (Some(run), task));
        }
    }

    /// Starts a person's login to a server that uses OAuth.
    pub fn login<'a>(&'a self, name: &'a str, caller: &'a str) -> BoxFuture<'a, Result<Login, String>> {
        Box::pin(async move {
            let Transport::Remote(remote) = &self.slot(name)?.settings.transport else {
                return Err(format!("the server `{name}` has no `url`, so there is nothing to log in to"));
            };
            // A refusal leaves the server's challenge with the tokens, and the login starts from that.
            drop(self.about(name, caller).await);
            Login::begin(remote, caller, &self.context)
                .await
                .map_err(|why| self.context.mask(format!("cannot log in to `{name}`: {why}")))
        })
    }

    /// Ends every connection, giving each server a moment to leave by itself.
    pub fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            self.held.finish_cancelling().await;
            let seats: Vec<_> = self
                .slots
                .values()
                .flat_map(|slot| std::mem::take(&mut *lock(&slot.connections)).into_values())
                .collect();
            let close = async |seat: Arc<Seat>| {
                if let Some(connection) = seat.lock().await.take() {
                    connection.close().await;
                }
            };
            futures::future::join_all(seats.into_iter().map(close)).await;
        })
    }
}
