//! The client's entry point. It keeps the connections to a cluster's servers, and routes each call to one of them.

use crate::call::{self, Attempt, PausedCalls};
use crate::connection::{Connection, startup_timeout};
use crate::error::{ConnectError, ServerError, TransportError};
use crate::oauth::Login;
use crate::outcome::{CallReport, UsedConnection};
use crate::request::{CallOwner, ToolRequest};
use crate::server_state::{ConnectionSlot, ServerState};
use crate::settings::{ClientSettings, SharedSettings};
use crate::{catalog, lock};
use convoke_core::config::settings::{Scope, Server, Transport};
use convoke_core::config::tool::Tool;
use convoke_core::{RunId, TaskId};
use convoke_toolbox::RunEnvironment;
use futures::future::BoxFuture;
use indexmap::IndexMap;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// What a connected server speaks and offers.
pub struct ServerDetails {
    /// The transport and the MCP revision, for display, such as "stdio, 2025-11-25".
    pub protocol: String,
    pub tools: Arc<[Tool]>,
}

/// The client for all of a cluster's MCP servers. It connects to each when first needed, reuses the connection, and
/// reconnects if that dies.
pub struct Servers {
    servers: IndexMap<String, ServerState>,
    shared: SharedSettings,
    paused: PausedCalls,
    environments: Mutex<HashMap<RunId, Arc<RunEnvironment>>>,
}

impl Servers {
    /// Connects to nothing yet.
    pub fn new(servers: &IndexMap<String, Server>, settings: ClientSettings) -> Servers {
        let shared = SharedSettings::new(settings);
        Servers {
            servers: servers
                .iter()
                .map(|(name, server)| (name.clone(), ServerState::new(server.clone(), &shared)))
                .collect(),
            shared,
            paused: PausedCalls::default(),
            environments: Mutex::default(),
        }
    }

    /// What the run's servers share on this machine. It lasts until the run is [released](Servers::release).
    pub fn environment(&self, run: &RunId) -> Arc<RunEnvironment> {
        lock(&self.environments).entry(run.clone()).or_default().clone()
    }

    /// The run's environment, if it has needed one here.
    pub fn existing_environment(&self, run: &RunId) -> Option<Arc<RunEnvironment>> {
        lock(&self.environments).get(run).cloned()
    }

    /// The runs that have an environment here, or that keep a user's connection open.
    pub fn unreleased_runs(&self) -> Vec<RunId> {
        let mut runs: Vec<_> = lock(&self.environments).keys().cloned().collect();
        runs.extend(self.servers.values().flat_map(ServerState::runs_of_users));
        runs
    }

    fn environment_for(
        &self,
        server: &Server,
        owner: &CallOwner,
    ) -> Result<Arc<RunEnvironment>, ConnectError> {
        match &owner.run {
            Some(run) if server.belongs_to_run() => Ok(self.environment(run)),
            None if server.uses_workspace() => match RunEnvironment::temporary() {
                Ok(environment) => Ok(Arc::new(environment)),
                Err(error) => Err(ConnectError::new(format!("cannot be given a temporary folder: {error}"))),
            },
            _ => Ok(Arc::default()),
        }
    }

    /// Checks, without connecting, that the cluster file has this server and gives it all that it needs.
    pub fn check(&self, name: &str) -> Result<(), ServerError> {
        self.usable_server(name)?;
        Ok(())
    }

    fn usable_server(&self, name: &str) -> Result<&ServerState, ServerError> {
        let Some(server) = self.servers.get(name) else {
            return Err(ServerError::new(format!(
                "the server `{name}` is no longer in the cluster file. Put it back, with a `deny` rule if \
                 it must not be used"
            )));
        };
        if let Some(reason) = &server.settings.unusable {
            return Err(ServerError::new(format!("the server `{name}` cannot be used: {reason}")));
        }
        Ok(server)
    }

    /// Returns a live connection, opening one if necessary, and its current tools.
    async fn connect(
        &self,
        name: &str,
        owner: &CallOwner,
    ) -> Result<(Arc<Connection>, Arc<[Tool]>), ServerError> {
        let server = self.usable_server(name)?;
        let slot = server.slot_for(owner);
        let mut current = slot.lock().await;
        let with_name =
            |error: ConnectError| ServerError::new(self.shared.mask(format!("the server `{name}` {error}")));
        if let Some(connection) = current.as_ref().filter(|connection| connection.is_alive()) {
            connection.refresh_client_token(startup_timeout(&server.settings)).await.map_err(with_name)?;
            if let Some(replacement) =
                self.replacement_for(connection, server, owner).await.map_err(with_name)?
            {
                *current = Some(replacement);
            }
        }
        let own = current.clone().filter(|connection| connection.is_alive());
        let mut reused = own.or_else(|| server.anonymous_connection_for(&owner.caller));
        loop {
            let is_reused = reused.is_some();
            let connection = match reused.take() {
                Some(connection) => connection,
                None => self.open(name, server, owner).await.map_err(with_name)?,
            };
            *current = Some(connection.clone());
            if let Some(run) = &owner.run
                && !connection.is_anonymous
            {
                server.keep_open_for(run, owner);
            }
            match catalog::current_tools(&connection, &owner.caller, server, &self.shared).await {
                Ok(tools) => return Ok((connection, tools)),
                // The listing has shown that an old connection is dead, so a new one is tried.
                Err(_) if is_reused && !connection.is_alive() => {}
                Err(error) => return Err(with_name(error)),
            }
        }
    }

    /// Opens a new connection if this one's session has ended. A server that has restarted may answer an unknown session
    /// in any way, so it counts as ended only if it still fails once a new one works. If the new one fails too,
    /// the old one is kept, and the error stops a call from being sent to a server that is down.
    async fn replacement_for(
        &self,
        old: &Connection,
        server: &ServerState,
        owner: &CallOwner,
    ) -> Result<Option<Arc<Connection>>, ConnectError> {
        let limit = startup_timeout(&server.settings);
        if !old.fails_session_check(limit).await {
            return Ok(None);
        }
        let new = Box::pin(self.open(&old.name, server, owner)).await?;
        catalog::current_tools(&new, &owner.caller, server, &self.shared).await?;
        Ok(old.fails_session_check(limit).await.then_some(new))
    }

    async fn open(
        &self,
        name: &str,
        server: &ServerState,
        owner: &CallOwner,
    ) -> Result<Arc<Connection>, ConnectError> {
        let environment = self.environment_for(&server.settings, owner)?;
        let opened = Connection::open(
            name,
            &server.settings,
            server.client_token.as_ref(),
            &owner.caller,
            environment,
            &self.shared,
        )
        .await?;
        let opened = Arc::new(opened);
        server.share_if_anonymous(&opened);
        Ok(opened)
    }

    /// Returns the server's protocol and tools, connecting if necessary.
    pub fn describe<'a>(
        &'a self,
        name: &'a str,
        caller: &'a str,
    ) -> BoxFuture<'a, Result<ServerDetails, ServerError>> {
        Box::pin(async move {
            let (connection, tools) = self.connect(name, &CallOwner::outside_runs(caller)).await?;
            Ok(ServerDetails { protocol: connection.describe_protocol(), tools })
        })
    }

    /// Checks that the server still answers, and replaces the connection if it is broken.
    pub fn probe<'a>(
        &'a self,
        name: &'a str,
        caller: &'a str,
    ) -> BoxFuture<'a, Result<ServerDetails, ServerError>> {
        Box::pin(async move {
            let (connection, _) = self.connect(name, &CallOwner::outside_runs(caller)).await?;
            match tokio::time::timeout(connection.timeout.into(), connection.request_first_tools()).await {
                // A server that is only slow may be in the middle of a write, so its connection is left open.
                Err(_) => {
                    return Err(ServerError::new(format!(
                        "the server `{name}` gave no reply within {}",
                        connection.timeout
                    )));
                }
                Ok(Ok(()) | Err(rmcp::ServiceError::McpError(_))) => {}
                Ok(Err(error)) => {
                    let error = TransportError::from_request(&error);
                    if connection.keep_session_after(&error) {
                        return Err(ServerError::new(
                            self.shared.mask(format!("the server `{name}` {error}")),
                        ));
                    }
                    connection.retire();
                }
            }
            self.describe(name, caller).await
        })
    }

    /// The server's tools as they were last listed for anyone, or `None` if they never were.
    pub fn known_tools(&self, name: &str) -> Option<Arc<[Tool]>> {
        self.servers.get(name)?.latest_tools()
    }

    /// Calls a tool. Dropping the future tells the server to cancel the call.
    pub fn call<'a>(&'a self, request: ToolRequest<'a>) -> BoxFuture<'a, CallReport> {
        Box::pin(async move {
            let CallReport { outcome, connection } = self.call_with_one_retry(&request).await;
            CallReport { outcome: outcome.mask_secrets(&self.shared.lock().secrets), connection }
        })
    }

    async fn call_with_one_retry(&self, request: &ToolRequest<'_>) -> CallReport {
        let name = &request.tool.server;
        let undelivered =
            |reason| CallReport { outcome: call::undelivered(request, reason), connection: None };
        let mut may_retry = true;
        loop {
            let connection = match self.connect(name, request.owner).await {
                Ok((connection, _)) => connection,
                Err(error) => return undelivered(error.to_string()),
            };
            match call::attempt(&connection, request, &self.paused).await {
                // The tool did not run, so even a write can be sent again.
                Attempt::Undelivered { retry_may_help: true, .. } if may_retry => may_retry = false,
                Attempt::Undelivered { reason, .. } => {
                    return undelivered(format!("the server `{name}` {reason}"));
                }
                Attempt::Finished(outcome) => {
                    let tools = self.tools_after_call(&connection, &request.owner.caller).await;
                    let used =
                        UsedConnection { id: connection.id, has_session: connection.has_session, tools };
                    return CallReport { outcome, connection: Some(used) };
                }
            }
        }
    }

    /// Lists the connection's tools again if the server has announced a change. Returns `None` if that cannot be done.
    async fn tools_after_call(&self, connection: &Connection, caller: &str) -> Option<Arc<[Tool]>> {
        // A notification that the tools have changed comes just before the reply, but is handled on another task.
        // Yielding lets that task run first.
        tokio::task::yield_now().await;
        if !connection.is_alive() {
            return None;
        }
        let server = self.servers.get(&connection.name)?;
        let tools = catalog::current_tools(connection, caller, server, &self.shared).await;
        let log = |error: &ConnectError| {
            let error = self.shared.mask(error.to_string());
            tracing::debug!(server = connection.name, error, "cannot list changed tools until the next call");
        };
        tools.inspect_err(log).ok()
    }

    /// Closes the connections of a task that has ended, and cancels its paused calls. For the root task, it does so
    /// for the whole run.
    pub fn release(&self, run: &RunId, task: &TaskId) {
        let has_ended = |owner: &CallOwner| {
            owner.run.as_ref() == Some(run) && (task.is_root() || owner.task.as_ref() == Some(task))
        };
        self.paused.cancel_where(has_ended);
        if task.is_root()
            && let Some(environment) = lock(&self.environments).remove(run)
        {
            environment.kill_processes();
        }
        for server in self.servers.values() {
            if server.settings.scope != Scope::Shared {
                server.drop_connections(has_ended);
            } else if task.is_root() {
                server.forget_run(run);
            }
        }
    }

    /// Whether this process has a connection, an open request or a background process that belongs to the run, which would be lost if
    /// another process resumed it.
    pub fn has_state_for(&self, run: &RunId) -> bool {
        let is_of_run = |owner: &CallOwner| owner.run.as_ref() == Some(run);
        let has_state = |server: &&ServerState| !matches!(server.settings.transport, Transport::Builtin(_));
        self.paused.has_open_request(is_of_run)
            || self
                .existing_environment(run)
                .is_some_and(|environment| !environment.process_names().is_empty())
            || self.servers.values().filter(has_state).any(|server| server.has_connection(is_of_run))
    }

    /// Closes one run's or one task's connection to a server, so that its next call opens a new one.
    pub fn disconnect(&self, name: &str, run: &RunId, task: Option<&TaskId>) {
        if let Some(server) = self.servers.get(name) {
            server.drop_connections(|owner| owner.run.as_ref() == Some(run) && owner.task.as_ref() == task);
        }
    }

    /// Starts a person's login to a server that uses OAuth.
    pub fn begin_login<'a>(
        &'a self,
        name: &'a str,
        caller: &'a str,
    ) -> BoxFuture<'a, Result<Login, ServerError>> {
        Box::pin(async move {
            let Transport::Remote(remote) = &self.usable_server(name)?.settings.transport else {
                return Err(ServerError::new(format!(
                    "the server `{name}` has no `url`, so there is nothing to log in to"
                )));
            };
            // This usually fails. The refusal's challenge is saved with the tokens, and says where to log in.
            if let Err(error) = self.describe(name, caller).await {
                tracing::debug!(%error, "a server cannot be used before its login");
            }
            Login::begin(remote, caller, &self.shared).await.map_err(|error| {
                ServerError::new(self.shared.mask(format!("cannot log in to `{name}`: {error}")))
            })
        })
    }

    /// Closes every connection, and gives each server a moment to exit by itself.
    pub fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            self.paused.wait_for_cancellations().await;
            for (_, environment) in lock(&self.environments).drain() {
                environment.kill_processes();
            }
            let slots: Vec<_> = self.servers.values().flat_map(ServerState::take_slots).collect();
            let close = |slot: Arc<ConnectionSlot>| async move {
                if let Some(connection) = slot.lock().await.take() {
                    connection.close().await;
                }
            };
            futures::future::join_all(slots.into_iter().map(close)).await;
        })
    }
}
