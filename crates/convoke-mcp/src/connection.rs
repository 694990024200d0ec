//! One open connection to a server: opening it, telling whether it is still usable, and closing it.

mod recovery;

use crate::error::{ConnectError, TransportError};
use crate::handler::Handler;
use crate::oauth::{Account, ClientToken};
use crate::outcome::ConnectionId;
use crate::settings::SharedSettings;
use crate::transport::stdio::{self, ServerProcess};
use crate::transport::{Handshake, HandshakeMode, Service, TransportKind, handshake, remote};
use convoke_core::Millis;
use convoke_core::config::settings::{Builtin, Server, Transport};
use convoke_core::config::tool::Tool;
use convoke_toolbox::{RunEnvironment, ServerSetup};
use rmcp::model::{ProtocolVersion, SubscriptionFilter};
use rmcp::{Peer, RoleClient};
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::timeout;

/// A built-in server enforces the time-out itself, and can then say what became of the work. The client waits this
/// much longer, so that it gets that reply.
const BUILTIN_TIMEOUT_MARGIN_MS: u64 = 5_000;

/// A connection that has completed its handshake. Dropping it closes it, and ends the server if Convoke started that.
pub(crate) struct Connection {
    /// The server's name in the cluster file.
    pub(crate) name: String,
    pub(crate) id: ConnectionId,
    pub(crate) transport: TransportKind,
    /// Whether the server can keep something for this connection that a new one would lack.
    pub(crate) has_session: bool,
    /// Whether it has neither a session nor an OAuth token, so that the server cannot tell whose it is.
    pub(crate) is_anonymous: bool,
    /// rmcp's handle for sending requests.
    pub(crate) peer: Peer<RoleClient>,
    /// How long to wait for the reply to a call.
    pub(crate) timeout: Millis,
    /// A server may offer each login its own. It stays locked while they are listed.
    pub(crate) tools: tokio::sync::Mutex<Option<ListedTools>>,
    /// The names of the tools that the client has added for reading the server's resources and prompts.
    pub(crate) added_tools: Mutex<HashSet<&'static str>>,
    /// The MCP revision that was agreed on.
    revision: String,
    handler: Handler,
    /// `None` once the connection is closed.
    service: Mutex<Option<Service>>,
    /// Only a stdio server has one.
    process: Option<ServerProcess>,
    /// That of the caller who opened it. Only a server at a URL has one.
    account: Option<Account>,
    /// The token that its requests are sent with, if they can change it. That is so only on Streamable HTTP.
    client_token: Option<Arc<ClientToken>>,
    is_session_in_doubt: AtomicBool,
    is_retired: AtomicBool,
    /// The server may be working in its folders.
    _environment: Arc<RunEnvironment>,
}

pub(crate) struct ListedTools {
    pub(crate) tools: Arc<[Tool]>,
    /// How many changes the server had announced when the listing began.
    pub(crate) changes: u64,
}

/// How long a server may take to start, or to list its tools. `npx` and `uvx` may have to download it first.
pub(crate) fn startup_timeout(settings: &Server) -> Duration {
    Duration::from(settings.timeout).max(Duration::from_secs(15))
}

fn call_timeout(settings: &Server) -> Millis {
    let Millis(millis) = settings.timeout;
    match settings.transport {
        Transport::Builtin(_) => Millis(millis.saturating_add(BUILTIN_TIMEOUT_MARGIN_MS)),
        _ => Millis(millis),
    }
}

async fn connect_builtin(builtin: &Builtin, setup: ServerSetup) -> Result<Handshake, ConnectError> {
    let pipe = convoke_toolbox::start_in_process(builtin, setup).await.map_err(ConnectError::new)?;
    let result = handshake(pipe, HandshakeMode::Negotiate).await;
    // What a built-in server keeps is in the run's environment, which outlasts the connection.
    Ok(Handshake { has_session: false, ..Handshake::new(TransportKind::Builtin, result) })
}

impl Connection {
    /// Starts or reaches the server, and performs the handshake. `caller` selects the OAuth token.
    pub(crate) async fn open(
        name: &str,
        settings: &Server,
        client_token: Option<&Arc<ClientToken>>,
        caller: &str,
        environment: Arc<RunEnvironment>,
        shared: &SharedSettings,
    ) -> Result<Connection, ConnectError> {
        // These live outside the future, so that they can explain a failure even after it has timed out.
        let mut process: Option<ServerProcess> = None;
        let mut account: Option<Account> = None;
        let connect = async {
            match &settings.transport {
                Transport::Stdio(command) => stdio::connect(command, &environment, &mut process).await,
                Transport::Builtin(builtin) => {
                    let setup =
                        shared.lock().builtin_setup(name, settings.timeout.into(), environment.clone());
                    connect_builtin(builtin, setup).await
                }
                Transport::Remote(server) => {
                    let account = account.insert(Account::new(name, server, caller, shared));
                    Box::pin(remote::connect(server, settings.scope, account, client_token)).await
                }
            }
        };
        let connected = timeout(startup_timeout(settings), connect).await;
        let Ok(connected) = connected else {
            let silence = TransportError::Other(format!(
                "it said nothing for {}. Check that it speaks MCP this way",
                Millis::from(startup_timeout(settings))
            ));
            return Err(ConnectError::new(explain(process.as_ref(), None, &silence).await));
        };
        let Handshake { transport, has_session, is_anonymous, result } = connected?;
        let service = match result {
            Ok(service) => service,
            Err(error) => {
                return Err(ConnectError::new(explain(process.as_ref(), account.as_ref(), &error).await));
            }
        };
        let revision = service.peer_info().map(|info| info.protocol_version.to_string()).unwrap_or_default();
        let connection = Connection {
            name: name.into(),
            id: ConnectionId::next(),
            transport,
            has_session,
            is_anonymous,
            peer: service.peer().clone(),
            timeout: call_timeout(settings),
            tools: tokio::sync::Mutex::default(),
            added_tools: Mutex::default(),
            revision,
            handler: service.service().clone(),
            service: Mutex::new(Some(service)),
            process,
            account,
            client_token: client_token.filter(|_| transport == TransportKind::StreamableHttp).cloned(),
            is_session_in_doubt: AtomicBool::new(false),
            is_retired: AtomicBool::new(false),
            _environment: environment,
        };
        connection.subscribe_to_tool_changes().await;
        Ok(connection)
    }

    /// The transport and the MCP revision, for display.
    pub(crate) fn describe_protocol(&self) -> String {
        format!("{}, {}", self.transport.display_name(), self.revision)
    }

    /// Since the 2026-07-28 revision, a server announces changes to its tools only to clients that subscribe.
    async fn subscribe_to_tool_changes(&self) {
        let Some(info) =
            self.peer.peer_info().filter(|info| info.protocol_version == ProtocolVersion::V_2026_07_28)
        else {
            return;
        };
        if info.capabilities.tools.as_ref().is_none_or(|tools| tools.list_changed != Some(true)) {
            return;
        }
        let mut filter = SubscriptionFilter::default();
        filter.tools_list_changed = Some(true);
        if let Ok(Ok(mut changes)) = timeout(Duration::from_secs(2), self.peer.listen(filter)).await {
            let handler = self.handler.clone();
            tokio::spawn(async move {
                while let Ok(Some(_)) = changes.next().await {
                    handler.count_tool_change();
                }
            });
        }
    }

    pub(crate) fn handler(&self) -> &Handler {
        &self.handler
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.is_retired.load(Ordering::SeqCst) && !self.is_closed()
    }

    /// Unlike a connection that is only retired, a closed one cannot finish the calls that it has begun.
    pub(crate) fn is_closed(&self) -> bool {
        self.peer.is_transport_closed() || self.process.as_ref().is_some_and(ServerProcess::has_exited)
    }

    /// Whether the caller has logged in to this connection's server.
    pub(crate) fn has_login_for(&self, caller: &str) -> bool {
        self.account.as_ref().is_some_and(|account| account.for_caller(caller).has_login())
    }

    /// Makes later calls open a new connection. Calls in flight keep this one.
    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Ordering::SeqCst);
    }

    /// Words an error for `caller`, to continue a sentence that begins "the server `x`". An authorization error also
    /// retires the connection, unless its session can go on with another token.
    pub(crate) async fn explain(&self, error: &TransportError, caller: &str) -> String {
        // The next call then opens a new connection, which picks up a new login.
        if matches!(error, TransportError::Unauthorized(_) | TransportError::NeedsScope(_))
            && !self.keep_session_after(error)
        {
            self.retire();
        }
        let account = self.account.as_ref().map(|account| account.for_caller(caller));
        explain(self.process.as_ref(), account.as_ref(), error).await
    }

    pub(crate) async fn close(&self) {
        let service = crate::lock(&self.service).take();
        if let Some(mut service) = service
            && let Err(error) = service.close_with_timeout(Duration::from_secs(1)).await
        {
            tracing::warn!(server = self.name.as_str(), %error, "a connection to a server ended abnormally");
        }
        if let Some(process) = &self.process {
            process.wait_briefly().await;
        }
    }
}

/// Words an error with advice about the login, or with the exit status and stderr of the server's process. Those say
/// more than the protocol error that they cause.
async fn explain(
    process: Option<&ServerProcess>,
    account: Option<&Account>,
    error: &TransportError,
) -> String {
    let Some(process) = process else {
        return account
            .and_then(|account| account.handle_refusal(error))
            .unwrap_or_else(|| error.to_string());
    };
    let summary = match process.wait_briefly().await {
        Some(status) => format!("ended ({status}). Run its command by hand to see why"),
        None => error.to_string(),
    };
    summary + &process.stderr_excerpt().await
}
