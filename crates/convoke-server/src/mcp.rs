//! Serves the exposed agents as MCP tools, over HTTP and stdio. Each tool call starts a run.

mod tools;

use crate::error::{ApiError, Result};
use crate::http::extract::{MAX_BODY_BYTES, parse_json, read_body};
use crate::http::route::{JsonObject, Route};
use crate::service::auth::Caller;
use crate::service::{Service, lock};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::http::request::Parts;
use axum::routing::any;
use convoke_core::journal::inbox::{InboxDecision, InboxItemKind};
use convoke_core::{Event, RunId, State as RunState};
use convoke_runtime::RunRequest;
use convoke_store::{Record, Run, Scope};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Progress is reported at least this often, since clients restart their timeouts at each report.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// In the protocol versions that have sessions, one that is idle this long ends, which cancels its calls.
const SESSION_IDLE_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
/// The key in a call's `_meta` for the person whom the caller acts for.
const USER_META_KEY: &str = "convoke/user";
const MAX_SESSIONS_PER_CALLER: usize = 1_000;

type Context = RequestContext<RoleServer>;

/// The MCP server, whose tools are the exposed agents.
struct AgentTools {
    service: Service,
}

/// One caller's HTTP transport. Each caller has its own, so that a session id is useless to any other caller.
#[derive(Clone)]
struct Endpoint {
    transport: StreamableHttpService<AgentTools, LocalSessionManager>,
    session_manager: Arc<LocalSessionManager>,
}

impl Endpoint {
    fn new(service: Service) -> Endpoint {
        // The middleware has already checked `Host` and `Origin`, by our own rules.
        let mut config = StreamableHttpServerConfig::default().disable_allowed_hosts();
        config.cancellation_token = service.closed.child_token();
        config.max_request_body_bytes = MAX_BODY_BYTES;
        let mut session_manager = LocalSessionManager::default();
        session_manager.session_config.keep_alive = Some(SESSION_IDLE_TIMEOUT);
        let session_manager = Arc::new(session_manager);
        let transport = StreamableHttpService::new(
            move || Ok(AgentTools { service: service.clone() }),
            session_manager.clone(),
            config,
        );
        Endpoint { transport, session_manager }
    }
}

pub(crate) fn routes() -> Vec<Route> {
    let endpoints = Arc::new(Mutex::new(HashMap::new()));
    let handler = move |State(service): State<Service>, caller: Caller, request: Request| async move {
        caller.require_scope(Scope::Run)?;
        let Endpoint { transport, session_manager } = lock(&endpoints)
            .entry(caller.name.clone())
            .or_insert_with(|| Endpoint::new(service.clone()))
            .clone();
        let (mut head, body) = request.into_parts();
        let bytes = read_body(&service, body).await?;
        let opens_session = parse_json(&bytes)?["method"] == "initialize";
        if opens_session && session_manager.sessions.read().await.len() >= MAX_SESSIONS_PER_CALLER {
            return Err(ApiError::busy(
                format!("a caller may have {MAX_SESSIONS_PER_CALLER} sessions open. End some with DELETE"),
                60,
            ));
        }
        head.extensions.insert(caller);
        Ok::<_, ApiError>(transport.handle(Request::from_parts(head, Body::from(bytes))).await)
    };
    vec![
        // The transport also uses GET and DELETE, as the MCP specification defines.
        Route::new(Method::POST, "/mcp", "mcp", any(handler))
            .summary("MCP over Streamable HTTP")
            .scopes(&[Scope::Run])
            .required_body::<JsonObject>()
            .returns_text("text/event-stream"),
    ]
}

/// Serves one client until stdin ends, and then starts the shutdown.
pub(crate) async fn serve_stdio(service: &Service) {
    let serving = async {
        let server = AgentTools { service: service.clone() };
        if let Ok(running) = server.serve(rmcp::transport::stdio()).await
            && let Err(error) = running.waiting().await
        {
            tracing::warn!(%error, "the MCP session on stdio failed");
        }
    };
    service.closed.run_until_cancelled(serving).await;
    service.draining.cancel();
}

/// On stdio the caller is the host's model. It gets only the `run` scope, so that it cannot approve its own
/// writes.
fn caller_of(context: &Context) -> Caller {
    match context.extensions.get::<Parts>().and_then(|head| head.extensions.get::<Caller>()) {
        Some(http_caller) => http_caller.clone(),
        None => Caller { scopes: [Scope::Run].into(), ..Caller::admin(convoke_spec::LOCAL_CALLER) },
    }
}

impl ServerHandler for AgentTools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("convoke", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> std::result::Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list(
            self.service.current().cluster(),
            &caller_of(&context),
        )))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> std::result::Result<CallToolResponse, ErrorData> {
        let user =
            context.meta.get(USER_META_KEY).map(|user| convoke_core::data::value::to_text(user).into_owned());
        let caller = caller_of(&context)
            .with_user(user)
            .map_err(|error| ErrorData::invalid_params(error.message, None))?;
        let args = Value::from(request.arguments.unwrap_or_default());
        let run_request = tools::run_request(self.service.current().cluster(), &request.name, args.clone());
        if run_request.is_none() && request.name != tools::ANSWER_TOOL {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        }
        let call = async {
            let run = match run_request {
                Some(run_request) => {
                    let hops =
                        context.meta.get(convoke_mcp::HOPS_META_KEY).and_then(Value::as_u64).unwrap_or(0);
                    let traceparent = context.meta.get("traceparent").and_then(Value::as_str).map(Into::into);
                    self.service.start_run(&caller, RunRequest { hops, traceparent, ..run_request }).await?
                }
                None => self.answer(&caller, &args).await?,
            };
            tools::run_result(&self.service.store, self.wait_for_result(&caller, &run, &context).await?).await
        };
        Ok(CallToolResponse::Complete(call.await.unwrap_or_else(|error| tools::error_result(&error.message))))
    }
}

impl AgentTools {
    /// Handles a call of the answer tool, and returns the run whose question it answered.
    async fn answer(&self, caller: &Caller, args: &Value) -> Result<RunId> {
        let (id, text) = args["id"]
            .as_str()
            .zip(args["answer"].as_str())
            .ok_or_else(|| ApiError::usage("give `id` and `answer`, both as text"))?;
        if self.service.find_item(caller, id).await?.item.kind != InboxItemKind::Question {
            return Err(ApiError::forbidden("this is for a person to decide, in the inbox"));
        }
        self.service.decide_item(caller, id, None, |ask| InboxDecision::answer(ask, text.into())).await
    }

    /// Waits until the run ends or has a question for the caller. It goes on waiting through an approval,
    /// since only a person may give one. If the client cancels its call, the run is canceled too.
    async fn wait_for_result(&self, caller: &Caller, id: &RunId, context: &Context) -> Result<Run> {
        let service = &self.service;
        let mut subscription = service.subscribe_to_run(id);
        let mut progress = ProgressReporter {
            last_seq: 0,
            count: 0.0,
            sent_at: Instant::now(),
            message: format!("run {id}"),
        };
        loop {
            let run = service.store.run(id).await?;
            progress.report(service, id, context).await?;
            let has_question = run.state == RunState::InputRequired
                && run.inbox.iter().any(|item| item.kind == InboxItemKind::Question);
            if run.state.is_final() || has_question {
                return Ok(run);
            }
            match context.ct.run_until_cancelled(subscription.wait_for_events()).await {
                Some(true) => {}
                None if !service.draining.is_cancelled() => {
                    return service.cancel_run(caller, id.as_str()).await;
                }
                _ => {
                    return Err(ApiError::unavailable(format!(
                        "the server is stopping. Run {id} resumes when it is back"
                    )));
                }
            }
        }
    }
}

/// Sends the progress notifications of one tool call.
struct ProgressReporter {
    /// The last event that has been read.
    last_seq: i64,
    /// How many notifications have been sent. MCP requires a progress value that increases.
    count: f64,
    sent_at: Instant,
    message: String,
}

impl ProgressReporter {
    /// If the client wants progress, reports the run's latest step, or repeats the last report as a
    /// heartbeat.
    async fn report(&mut self, service: &Service, run: &RunId, context: &Context) -> Result<()> {
        let Some(token) = context.meta.get_progress_token() else { return Ok(()) };
        let records = service.store.events(run, self.last_seq).await?;
        if let Some(last) = records.last() {
            self.last_seq = last.seq;
        }
        if let Some(message) = records.iter().rev().find_map(progress_message) {
            self.message = message;
        } else if self.sent_at.elapsed() <= HEARTBEAT_INTERVAL {
            return Ok(());
        }
        self.count += 1.0;
        self.sent_at = Instant::now();
        let notification =
            ProgressNotificationParam::new(token, self.count).with_message(self.message.clone());
        // This fails only if the client has gone, and then nobody needs the report.
        context.peer.notify_progress(notification).await.ok();
        Ok(())
    }
}

fn progress_message(Record { run, agent, event, .. }: &Record) -> Option<String> {
    match event {
        Event::StateChanged { waiting_for: Some(what), .. } => {
            Some(format!("run {run}: {agent} waits for {what}"))
        }
        Event::StateChanged { state, .. } => Some(format!("run {run}: {agent} is {state}")),
        Event::CallStarted { tool, .. } => Some(format!("run {run}: {agent} calls {tool}")),
        _ => None,
    }
}
