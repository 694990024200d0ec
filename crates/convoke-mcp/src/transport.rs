//! The ways to reach a server, and the MCP handshake that they all end in.

mod malformed;
pub(crate) mod remote;
pub(crate) mod stdio;
mod throttle;

use crate::error::TransportError;
use crate::handler::Handler;
use rmcp::RoleClient;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::IntoTransport;
use throttle::Throttled;

/// The largest message that is accepted from a server.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// rmcp's running client for one connection.
pub(crate) type Service = RunningService<RoleClient, Handler>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransportKind {
    Stdio,
    /// A pipe to a built-in server in this process.
    Builtin,
    StreamableHttp,
    Sse,
    WebSocket,
}

impl TransportKind {
    pub(crate) fn display_name(self) -> &'static str {
        match self {
            TransportKind::Stdio => "stdio",
            TransportKind::Builtin => "built in",
            TransportKind::StreamableHttp => "Streamable HTTP",
            TransportKind::Sse => "SSE",
            TransportKind::WebSocket => "WebSocket",
        }
    }
}

/// The transport that was tried last, and the result of the handshake on it. The caller words a failure, because it
/// can add what it knows of the server's process or login.
pub(crate) struct Handshake {
    pub(crate) transport: TransportKind,
    /// Whether the server can keep something for this connection between its calls.
    pub(crate) has_session: bool,
    /// Whether no OAuth token was sent and no session was begun.
    pub(crate) is_anonymous: bool,
    pub(crate) result: Result<Service, TransportError>,
}

impl Handshake {
    /// For a transport on which the connection itself is the session.
    pub(crate) fn new(transport: TransportKind, result: Result<Service, TransportError>) -> Handshake {
        Handshake { transport, has_session: true, is_anonymous: false, result }
    }
}

/// How the client opens the conversation.
#[derive(Clone, Copy)]
pub(crate) enum HandshakeMode {
    /// Tries the 2026-07-28 revision, and falls back to the `initialize` request of earlier ones.
    Negotiate,
    /// Sends `initialize` at once, for servers that break on any other first message.
    InitializeOnly,
}

/// Agrees on an MCP revision with the server, and starts the client on this transport.
pub(crate) async fn handshake<E, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
    mode: HandshakeMode,
) -> Result<Service, TransportError>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let lifecycle = match mode {
        HandshakeMode::InitializeOnly => ClientLifecycleMode::Initialize,
        HandshakeMode::Negotiate => ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: Some(ProtocolVersion::V_2025_11_25),
        },
    };
    Box::pin(Handler::default().serve_with_lifecycle(Throttled::new(transport.into_transport()), lifecycle))
        .await
        .map_err(|error| TransportError::from_handshake(&error))
}
