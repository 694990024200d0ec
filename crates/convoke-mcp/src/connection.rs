//! One live connection to a server.

use crate::failure::Failure;
use crate::handler::Handler;
use crate::malformed::corrected_lines;
use crate::oauth::Account;
use crate::process::Process;
use crate::throttle::Throttled;
use crate::{Context, remote, toolbox};
use convoke_core::Millis;
use convoke_core::settings::{Server, Transport};
use rmcp::model::{ClientRequest, ProtocolVersion, SubscriptionFilter};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::IntoTransport;
use rmcp::{Peer, RoleClient};
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::time::timeout;

pub(crate) type Service = RunningService<RoleClient, Handler>;

/// Dropping it ends the connection, and the server if we started it.
pub(crate) struct Connection {
    pub(crate) name: String,
    pub(crate) via: String,
    pub(crate) peer: Peer<RoleClient>,
    pub(crate) timeout: Millis,
    /// The names of our own tools for its resources and prompts.
    pub(crate) added_tools: Mutex<HashSet<&'static str>>,
    handler: Handler,
    service: Mutex<Option<Service>>,
    process: Option<Process>,
    account: Option<Account>,
    retired: AtomicBool,
}

/// The newer revision if the server has it, and else the handshake.
pub(crate) async fn greet<E, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
    handshake_only: bool,
) -> Result<Service, Failure>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let (newest, with_handshake) = (ProtocolVersion::V_2026_07_28, ProtocolVersion::V_2025_11_25);
    let lifecycle = match handshake_only {
        true => ClientLifecycleMode::Initialize,
        false => ClientLifecycleMode::Auto {
            preferred_versions: vec![newest],
            legacy_version: Some(with_handshake),
        },
    };
    Box::pin(Handler::default().serve_with_lifecycle(Throttled::new(transport.into_transport()), lifecycle))
        .await
        .map_err(|error| Failure::of_start(&error))
}

/// How long a server may take to start or to list. `npx` and `uvx` may have a download to do first.
pub(crate) fn patience(settings: &Server) -> Duration {
    Duration::from(settings.timeout).max(Duration::from_secs(15))
}

impl Connection {
    /// An error follows "the server `x`".
    pub(crate) async fn open(
        name: &str,
        settings: &Server,
        caller: &str,
        context: &Context,
    ) -> Result<Connection, String> {
        let (mut process, mut account, mut call_timeout) = (None, None, settings.timeout);
        let connect = async {
            Ok::<_, String>(match &settings.transport {
                Transport::Stdio(command) => {
                    let (started, output, input) = Process::start(command)?;
                    let started = process.insert(started);
                    match greet((corrected_lines(output), input), false).await {
                        // Some older servers end, or talk nonsense, at a first message that is not the handshake.
                        Err(_) => {
                            let (again, output, input) = Process::start(command)?;
                            *started = again;
                            ("stdio", greet((corrected_lines(output), input), true).await)
                        }
                        service => ("stdio", service),
                    }
                }
                Transport::Builtin(builtin) => {
                    // It keeps to the time-out itself, and then says what became of the work.
                    call_timeout.0 = call_timeout.0.saturating_add(5_000);
                    let surroundings = context.get().clone();
                    let pipe = toolbox::start(builtin, settings.timeout.into(), &surroundings).await?;
                    ("built in", greet(pipe, false).await)
                }
                Transport::Remote(settings) => {
                    Box::pin(remote::connect(
                        settings,
                        account.insert(Account::new(name, settings, caller, context)),
                    ))
                    .await?
                }
            })
        };
        let (transport, service) = match timeout(patience(settings), connect).await {
            Ok(connected) => match connected? {
                (transport, Ok(service)) => (transport, service),
                (_, Err(failure)) => return Err(explain(process.as_ref(), account.as_ref(), &failure).await),
            },
            Err(_) => {
                let silence = Failure::Other(format!(
                    "it said nothing for {}. Check that it speaks MCP this way",
                    Millis::from(patience(settings))
                ));
                return Err(explain(process.as_ref(), None, &silence).await);
            }
        };
        let revision = service.peer_info().map(|info| info.protocol_version.to_string()).unwrap_or_default();
        let connection = Connection {
            name: name.into(),
            via: format!("{transport}, {revision}"),
            peer: service.peer().clone(),
            timeout: call_timeout,
            added_tools: Mutex::default(),
            handler: service.service().clone(),
            service: Mutex::new(Some(service)),
            process,
            account,
            retired: AtomicBool::new(false),
        };
        connection.subscribe().await;
        Ok(connection)
    }

    /// From 2026-07-28, a server tells only those who ask that its tools have changed.
    async fn subscribe(&self) {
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
                    handler.set_tools_changed(true);
                }
            });
        }
    }

    pub(crate) fn handler(&self) -> &Handler {
        &self.handler
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.retired.load(Ordering::SeqCst)
            && !self.peer.is_transport_closed()
            && !self.process.as_ref().is_some_and(Process::has_exited)
    }

    /// Later calls get a new connection. Those in flight keep this one.
    pub(crate) fn retire(&self) {
        self.retired.store(true, Ordering::SeqCst);
    }

    /// A server that does one thing at a time and has hung would hang every later call too. Any reply, even
    /// "no such method", shows that it has not.
    pub(crate) async fn retire_if_stuck(&self) {
        let ping = self.peer.send_request(ClientRequest::PingRequest(Default::default()));
        if self.process.is_some() && timeout(Duration::from_secs(2), ping).await.is_err() {
            self.retire();
        }
    }

    /// Whether a new connection could get past this refusal. A person's token has already been refreshed once.
    pub(crate) fn may_mend(&self, failure: &Failure) -> bool {
        match failure {
            Failure::Unauthorized(_) => self.account.as_ref().is_some_and(Account::signs_in_alone),
            Failure::Unreachable(_) | Failure::Status(400 | 404 | 410) => true,
            _ => false,
        }
    }

    /// Follows "the server `x`".
    pub(crate) async fn explain(&self, failure: &Failure) -> String {
        // The next call starts afresh, and so takes up a new login.
        if matches!(failure, Failure::Unauthorized(_) | Failure::NeedsScope(_)) {
            self.retire();
        }
        explain(self.process.as_ref(), self.account.as_ref(), failure).await
    }

    pub(crate) async fn close(&self) {
        let service = crate::lock(&self.service).take();
        if let Some(mut service) = service {
            drop(service.close_with_timeout(Duration::from_secs(1)).await);
        }
        if let Some(process) = &self.process {
            process.exit().await;
        }
    }
}

/// A process's exit says more than the protocol error that it causes.
async fn explain(process: Option<&Process>, account: Option<&Account>, failure: &Failure) -> String {
    let Some(process) = process else {
        return account.and_then(|account| account.explain(failure)).unwrap_or_else(|| failure.to_string());
    };
    let ended =
        process.exit().await.map(|status| format!("ended ({status}). Run its command by hand to see why"));
    ended.unwrap_or_else(|| failure.to_string()) + &process.last_words().await
}
