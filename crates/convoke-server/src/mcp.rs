//! The exposed agents as MCP tools, over HTTP and stdio. A call is a run.

mod tools;

use crate::auth::Caller;
use crate::guard::{BODY_BYTES, parse_json, read_body};
use crate::problem::{Problem, Result};
use crate::service::{Service, lock};
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::routing::any;
use convoke_core::inbox::{Kind, Ruling};
use convoke_core::{Event, RunId, State as RunState};
use convoke_runtime::Order;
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

/// Clients start their time-outs again at each word of progress.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A session of the older protocol ends after this long in silence, and cancels its calls.
const IDLE_SESSION: Duration = Duration::from_secs(2 * 3600);

const SESSIONS: usize = 1_000;

type Context = RequestContext<RoleServer>;

struct Team(Service);

/// One caller's endpoint. Each has its own, so that a session's id is of no use to another caller.
#[derive(Clone)]
struct Endpoint(StreamableHttpService<Team, LocalSessionManager>, Arc<LocalSessionManager>);

impl Endpoint {
    fn new(service: Service) -> Endpoint {
        // `guard` has checked `Host` and `Origin` by our own rules.
        let mut config = StreamableHttpServerConfig::default().disable_allowed_hosts();
        (config.cancellation_token, config.max_request_body_bytes) =
            (service.closed.child_token(), BODY_BYTES);
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(IDLE_SESSION);
        let sessions = Arc::new(sessions);
        Endpoint(
            StreamableHttpService::new(move || Ok(Team(service.clone())), sessions.clone(), config),
            sessions,
        )
    }
}

pub(crate) fn routes() -> Router<Service> {
    let endpoints = Arc::new(Mutex::new(HashMap::new()));
    let handle = move |State(service): State<Service>, who: Caller, request: Request| async move {
        who.needs(Scope::Run)?;
        let Endpoint(endpoint, sessions) = lock(&endpoints)
            .entry(who.name.clone())
            .or_insert_with(|| Endpoint::new(service.clone()))
            .clone();
        let (mut head, body) = request.into_parts();
        let bytes = read_body(&service, body).await?;
        let opens_session = parse_json(&bytes)
            .map(|message| message["method"] == "initialize")
            .map_err(|why| Problem::usage(format!("the body is not JSON that can be taken: {why}")))?;
        if opens_session && sessions.sessions.read().await.len() >= SESSIONS {
            return Err(Problem::busy(
                format!("a caller may have {SESSIONS} sessions open. End some with DELETE"),
                60,
            ));
        }
        head.extensions.insert(who);
        Ok::<_, Problem>(endpoint.handle(Request::from_parts(head, Body::from(bytes))).await)
    };
    Router::new().route("/mcp", any(handle))
}

pub(crate) async fn on_stdio(service: &Service) {
    let served = async {
        if let Ok(running) = Team(service.clone()).serve(rmcp::transport::stdio()).await {
            drop(running.waiting().await);
        }
    };
    service.closed.run_until_cancelled(served).await;
    service.draining.cancel();
}

/// On stdio it is the host's model, which may not approve its own writes.
fn caller(context: &Context) -> Caller {
    let over_http = context.extensions.get::<Parts>().and_then(|head| head.extensions.get::<Caller>());
    over_http
        .cloned()
        .unwrap_or_else(|| Caller { scopes: [Scope::Run].into(), ..Caller::trusted(convoke_spec::LOCAL) })
}

impl ServerHandler for Team {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("convoke", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> std::result::Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::offered(self.0.current().cluster(), &caller(&context))))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> std::result::Result<CallToolResponse, ErrorData> {
        let (who, args) = (caller(&context), Value::from(request.arguments.unwrap_or_default()));
        let order = tools::order(self.0.current().cluster(), &request.name, args.clone());
        if order.is_none() && request.name != tools::ANSWER {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        }
        let called = async {
            let run = match order {
                Some(order) => {
                    let hops = context.meta.get(convoke_mcp::HOPS).and_then(Value::as_u64).unwrap_or(0);
                    let traceparent = context.meta.get("traceparent").and_then(Value::as_str).map(Into::into);
                    self.0.start(&who, Order { hops, traceparent, ..order }).await?
                }
                None => self.answer(&who, &args).await?,
            };
            tools::result(&self.0.store, self.follow(&who, &run, &context).await?).await
        };
        Ok(CallToolResponse::Complete(
            called.await.unwrap_or_else(|problem| tools::failure(&problem.message)),
        ))
    }
}

impl Team {
    async fn answer(&self, who: &Caller, args: &Value) -> Result<RunId> {
        let (id, text) = args["id"]
            .as_str()
            .zip(args["answer"].as_str())
            .ok_or_else(|| Problem::usage("give `id` and `answer`, both as text"))?;
        if self.0.item(who, id).await?.1.kind != Kind::Question {
            return Err(Problem::forbidden("this is for a person to decide, in the inbox"));
        }
        self.0.decide(who, id, None, |ask| Ruling::answer(ask, text.into())).await
    }

    /// Until the run ends or has a question for the caller. An approval is waited for, since it is a person's
    /// to give.
    async fn follow(&self, who: &Caller, run: &RunId, context: &Context) -> Result<Run> {
        let (service, mut watch) = (&self.0, self.0.watch(run));
        let (mut seq, mut told, mut last) = (0, 0.0, (Instant::now(), format!("run {run}")));
        loop {
            let now = service.store.run(run).await?;
            if let Some(token) = context.meta.get_progress_token() {
                let records = service.store.events(run, seq).await?;
                seq = records.last().map_or(seq, |record| record.seq);
                let news = records.iter().rev().find_map(progress);
                if let Some(text) = news.or((last.0.elapsed() > HEARTBEAT).then(|| last.1.clone())) {
                    (told, last) = (told + 1.0, (Instant::now(), text.clone()));
                    drop(
                        context
                            .peer
                            .notify_progress(ProgressNotificationParam::new(token, told).with_message(text))
                            .await,
                    );
                }
            }
            if now.state.is_final()
                || now.state == RunState::InputRequired
                    && now.inbox.iter().any(|item| item.kind == Kind::Question)
            {
                return Ok(now);
            }
            match context.ct.run_until_cancelled(watch.moved()).await {
                Some(true) => {}
                None if !service.draining.is_cancelled() => return service.cancel(who, run.as_str()).await,
                _ => {
                    return Err(Problem::unavailable(format!(
                        "the server is stopping. Run {run} carries on when it is back"
                    )));
                }
            }
        }
    }
}

fn progress(Record { run, agent, event, .. }: &Record) -> Option<String> {
    match event {
        Event::StateChanged { waiting_for: Some(what), .. } => {
            Some(format!("run {run}: {agent} waits for {what}"))
        }
        Event::StateChanged { state, .. } => Some(format!("run {run}: {agent} is {state}")),
        Event::CallStarted { tool, .. } => Some(format!("run {run}: {agent} calls {tool}")),
        _ => None,
    }
}
