//! The A2A endpoints: agent cards, and each operation in A2A 1.0 and 0.3, over JSON-RPC and HTTP+JSON.
//! An A2A task is a run.

pub(crate) mod push;
mod send;
mod view;

use crate::error::ApiError;
use crate::http::extract::{Query, check_size_without_files, header_text, parse_json, read_body_with_files};
use crate::http::file_names::encode_segment;
use crate::http::middleware::BaseUrl;
use crate::http::route::{JsonObject, Route};
use crate::service::Service;
use crate::service::auth::Caller;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, post};
use axum::{Extension, Json, Router};
use convoke_a2a::card::CardSpec;
use convoke_a2a::{
    Binding, Dialect, ListTasksRequest, Method, Operation, OperationResult, ProtocolError, ProtocolErrorKind,
    TaskPage, TaskState, Update, Version,
};
use convoke_core::data::text::clip;
use convoke_core::{RunId, State as RunState, Time, digest};
use convoke_store::{RunFilter, RunHead, Scope};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde_json::{Map, Value};
use std::collections::HashMap;
use view::TaskView;

pub(crate) fn routes() -> Vec<Route> {
    vec![
        Route::post("/a2a/{name}", "a2a", json_rpc)
            .summary("A2A 1.0 and 0.3 over JSON-RPC. The HTTP+JSON binding lies under the same path")
            .scopes(&[Scope::Run, Scope::Read, Scope::Approve])
            .required_body::<JsonObject>()
            .returns::<JsonObject>(StatusCode::OK),
        Route::get("/.well-known/agent-card.json", "entryCard", entry_card)
            .summary("The first exposed agent's A2A card")
            .returns::<JsonObject>(StatusCode::OK),
        Route::get("/a2a/{name}/.well-known/agent-card.json", "card", named_card)
            .summary("An exposed agent's A2A card")
            .returns::<JsonObject>(StatusCode::OK),
    ]
}

/// The routes that the OpenAPI document leaves out: JSON-RPC with a trailing slash, and the HTTP+JSON
/// binding, whose paths the A2A specification defines.
pub(crate) fn unlisted_router() -> Router<Service> {
    Router::new().route("/a2a/{name}/", post(json_rpc)).route("/a2a/{name}/{*path}", any(http_json))
}

/// Why an A2A operation failed.
enum OperationError {
    /// A2A defines an error code for it.
    Protocol(ProtocolError),
    /// A2A leaves it to HTTP, as it does for a missing token.
    Http(ApiError),
}

type Result<T> = std::result::Result<T, OperationError>;

impl From<ProtocolError> for OperationError {
    fn from(fault: ProtocolError) -> OperationError {
        OperationError::Protocol(fault)
    }
}

impl From<ApiError> for OperationError {
    fn from(error: ApiError) -> OperationError {
        match error.status {
            400 => ProtocolErrorKind::InvalidParams.because(error.message).into(),
            404 => ProtocolErrorKind::TaskNotFound.because(error.message).into(),
            409 => ProtocolErrorKind::Unsupported.because(error.message).into(),
            _ => OperationError::Http(error),
        }
    }
}

impl From<convoke_store::Error> for OperationError {
    fn from(error: convoke_store::Error) -> OperationError {
        ApiError::from(error).into()
    }
}

/// The result of an operation: one answer, or a stream of updates.
enum Reply {
    Once(Box<OperationResult>),
    Stream(BoxStream<'static, Update>),
}

impl From<OperationResult> for Reply {
    fn from(answer: OperationResult) -> Reply {
        Reply::Once(answer.into())
    }
}

/// One request to one exposed agent.
struct AgentRequest {
    service: Service,
    caller: Caller,
    agent: String,
    base_url: BaseUrl,
    headers: HeaderMap,
    version: Version,
}

/// Finds the exposed agent with this name or, without a name, the first exposed agent.
fn find_exposed(service: &Service, name: Option<&str>) -> crate::error::Result<String> {
    let current = service.current();
    let found = current.cluster().exposed.iter().find(|exposed| name.is_none_or(|name| name == *exposed));
    found.cloned().ok_or_else(|| ApiError::not_found("no such agent is exposed. Give it `expose: true`"))
}

pub(crate) fn agent_card(
    service: &Service,
    name: &str,
    base_url: &BaseUrl,
    version: Option<Version>,
) -> Value {
    let current = service.current();
    let definitions = &current.cluster().definitions;
    let contract = definitions.work(name).and_then(|work| definitions.contract(&work));
    let skills = definitions.agents.get(name).into_iter().flat_map(|agent| {
        agent.preload.iter().chain(agent.skills.iter().filter(|skill| !agent.preload.contains(skill)))
    });
    let description = CardSpec {
        name,
        description: definitions.description_of(name),
        url: format!("{base_url}/a2a/{}", encode_segment(name)),
        skills: skills
            .filter_map(|skill| Some((skill.as_str(), definitions.skills.get(skill)?.description.as_str())))
            .collect(),
        input: contract.and_then(|contract| Some(&**contract.input.as_ref()?.json())),
        output: contract.and_then(|contract| Some(&**contract.output.as_ref()?.json())),
        wants_token: !service.no_auth,
        wants_certificate: current.settings().tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()),
    };
    description.card(version)
}

async fn entry_card(
    State(service): State<Service>,
    Extension(base_url): Extension<BaseUrl>,
    headers: HeaderMap,
) -> crate::error::Result<Response> {
    card_response(&service, None, &base_url, &headers)
}

async fn named_card(
    State(service): State<Service>,
    Path(name): Path<String>,
    Extension(base_url): Extension<BaseUrl>,
    headers: HeaderMap,
) -> crate::error::Result<Response> {
    card_response(&service, Some(&name), &base_url, &headers)
}

/// A card needs no token, since it is what tells a client that the agent needs one.
fn card_response(
    service: &Service,
    name: Option<&str>,
    base_url: &BaseUrl,
    headers: &HeaderMap,
) -> crate::error::Result<Response> {
    let agent = find_exposed(service, name)?;
    let version = header_text(headers, "a2a-version").and_then(Version::parse);
    let card = agent_card(service, &agent, base_url, version);
    let etag = format!("\"{}\"", &digest(card.to_string().as_bytes())[..32]);
    let is_cached = header_text(headers, "if-none-match").is_some_and(|etags| etags.contains(&etag));
    let modified = jiff::fmt::rfc2822::DateTimePrinter::new()
        .timestamp_to_rfc9110_string(&service.current().loaded_at)
        .unwrap_or_default();
    let caching = [
        (header::ETAG, etag),
        (header::LAST_MODIFIED, modified),
        (header::CACHE_CONTROL, "max-age=60".into()),
        (header::VARY, "A2A-Version".into()),
    ];
    Ok(if is_cached {
        (StatusCode::NOT_MODIFIED, caching).into_response()
    } else {
        (caching, Json(card)).into_response()
    })
}

/// Rejects an `A2A-Version` that we do not support. The method's name or path decides the version that is
/// used.
fn check_version(headers: &HeaderMap) -> Result<()> {
    let requested = header_text(headers, "a2a-version").unwrap_or_default();
    if requested.is_empty() || Version::parse(requested).is_some() {
        return Ok(());
    }
    let message = format!("this agent speaks A2A 1.0 and 0.3, and not {}", clip(requested, 20));
    Err(ProtocolErrorKind::Version.because(message).into())
}

async fn read_json(service: &Service, headers: &HeaderMap, body: Body) -> Result<Value> {
    let bytes = read_body_with_files(service, body).await?;
    if !bytes.is_empty()
        && header_text(headers, "content-type")
            .is_some_and(|media_type| !media_type.to_lowercase().contains("json"))
    {
        return Err(ProtocolErrorKind::ContentType.because("send `Content-Type: application/json`").into());
    }
    let json = parse_json(&bytes).map_err(|error| ProtocolErrorKind::Parse.because(error.to_string()))?;
    check_size_without_files(&json, bytes.len())?;
    Ok(json)
}

async fn json_rpc(
    State(service): State<Service>,
    caller: Caller,
    Path(name): Path<String>,
    Extension(base_url): Extension<BaseUrl>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    // An error is reported with as much of these two as has been read by then.
    let mut dialect = Dialect { version: Version::V1, binding: Binding::Rpc };
    let mut id = Value::Null;
    let reply = async {
        let agent = find_exposed(&service, Some(&name)).map_err(OperationError::Http)?;
        let mut request = read_json(&service, &headers, body).await?;
        if request["id"].is_string() || request["id"].is_number() {
            id = request["id"].clone();
        }
        let is_well_formed = request["jsonrpc"] == "2.0" && id == request["id"];
        let method = match request["method"].as_str() {
            Some(method) if is_well_formed => method,
            _ => {
                return Err(ProtocolErrorKind::InvalidRequest
                    .because("this is not one JSON-RPC 2.0 request")
                    .into());
            }
        };
        let (method, version) = Method::from_rpc_name(method).ok_or_else(|| {
            ProtocolErrorKind::MethodNotFound.because(format!("there is no method `{}`", clip(method, 80)))
        })?;
        dialect.version = version;
        check_version(&headers)?;
        let params = match request["params"].take() {
            Value::Object(params) => params,
            Value::Null => Map::new(),
            _ => return Err(ProtocolErrorKind::InvalidParams.because("`params` is an object").into()),
        };
        AgentRequest { service, caller, agent, base_url, headers, version }
            .perform(dialect.decode_request(method, params)?)
            .await
    };
    let reply = reply.await;
    respond(dialect, id, reply)
}

async fn http_json(
    State(service): State<Service>,
    caller: Caller,
    Path((name, path)): Path<(String, String)>,
    Query(query): Query<HashMap<String, String>>,
    Extension(base_url): Extension<BaseUrl>,
    request: axum::extract::Request,
) -> Response {
    let (head, body) = request.into_parts();
    let path = path.trim_matches('/');
    // A2A 0.3 is the version whose paths begin with `v1/`.
    let (version, path) = match path.strip_prefix("v1/") {
        Some("card") => (Version::V03, "extendedAgentCard"),
        Some(path) => (Version::V03, path),
        None => (Version::V1, path),
    };
    let dialect = Dialect { version, binding: Binding::Rest };
    let reply = async {
        let agent = find_exposed(&service, Some(&name)).map_err(OperationError::Http)?;
        let (method, path_params) = Method::from_http_route(head.method.as_str(), path)
            .ok_or_else(|| ProtocolErrorKind::MethodNotFound.because("A2A has no such operation"))?;
        check_version(&head.headers)?;
        let Value::Object(mut params) = read_json(&service, &head.headers, body).await? else {
            return Err(ProtocolErrorKind::InvalidRequest.because("the body is an object").into());
        };
        params.extend(query.into_iter().map(|(key, value)| (key, value.into())).chain(path_params));
        AgentRequest { service, caller, agent, base_url, headers: head.headers, version }
            .perform(dialect.decode_request(method, params)?)
            .await
    };
    respond(dialect, Value::Null, reply.await)
}

fn respond(dialect: Dialect, id: Value, reply: Result<Reply>) -> Response {
    match reply {
        Ok(Reply::Once(answer)) => Json(dialect.encode_result(&id, &answer)).into_response(),
        Ok(Reply::Stream(updates)) => {
            let events = updates.map(move |update| {
                Event::default().json_data(dialect.encode_result(&id, &OperationResult::Update(update)))
            });
            Sse::new(events).keep_alive(KeepAlive::default()).into_response()
        }
        Err(OperationError::Protocol(fault)) => {
            let (status, body) = dialect.write_error(&id, &fault);
            (StatusCode::from_u16(status).unwrap_or_default(), Json(body)).into_response()
        }
        Err(OperationError::Http(error)) => error.into_response(),
    }
}

impl AgentRequest {
    async fn perform(self, operation: Operation) -> Result<Reply> {
        self.caller.require_agent(&self.agent)?;
        let revoked = self.service.clone().wait_for_revocation(self.caller.clone());
        Ok(match self.reply(operation).await? {
            Reply::Stream(updates) => Reply::Stream(updates.take_until(revoked).boxed()),
            once => once,
        })
    }

    async fn reply(self, operation: Operation) -> Result<Reply> {
        let answer = match operation {
            Operation::Send { request, streams } => return self.send(*request, streams).await,
            Operation::Subscribe(task) => return self.subscribe(&task).await,
            Operation::Get { task, history } => {
                OperationResult::Task(self.load_task(&task).await?.task(history))
            }
            Operation::List(listing) => OperationResult::Page(self.list_tasks(listing).await?),
            Operation::Cancel(task) => {
                self.cancel(&task).await?;
                OperationResult::Task(self.load_task(&task).await?.task(None))
            }
            Operation::SetHook(hook) => {
                self.caller.require_scope(Scope::Run)?;
                let head = self.find_run(&hook.task_id).await?;
                self.validate_webhook(&hook).await?;
                let cursor = if head.state.is_final() { None } else { Some(head.last_seq) };
                OperationResult::Hook(self.set_webhook(&head.run, hook, cursor).await?)
            }
            Operation::GetHook { task, id } => {
                let hooks = self.list_webhooks(&task).await?;
                let Some(hook) = hooks.into_iter().find(|hook| id.as_ref().is_none_or(|id| *id == hook.id))
                else {
                    return Err(ProtocolErrorKind::TaskNotFound
                        .because("the task has no such push configuration")
                        .into());
                };
                OperationResult::Hook(hook)
            }
            Operation::ListHooks(task) => OperationResult::Hooks(self.list_webhooks(&task).await?),
            Operation::DeleteHook { task, id } => {
                self.caller.require_scope(Scope::Run)?;
                let head = self.find_run(&task).await?;
                self.service.store.delete_webhook(&head.run, &id).await?;
                OperationResult::Nothing
            }
            Operation::ExtendedCard => {
                return Err(ProtocolErrorKind::Unsupported
                    .because("this agent has only its public card")
                    .into());
            }
        };
        Ok(answer.into())
    }

    async fn cancel(&self, task: &str) -> Result<()> {
        self.caller.require_scope(Scope::Run)?;
        self.find_run(task).await?;
        match self.service.cancel_run(&self.caller, task).await {
            Ok(_) => Ok(()),
            Err(error) if error.status == 409 => {
                Err(ProtocolErrorKind::TaskNotCancelable.because(error.message).into())
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn subscribe(&self, task: &str) -> Result<Reply> {
        let view = self.load_task(task).await?;
        if view.state().is_final() {
            return Err(ProtocolErrorKind::Unsupported.because("the task has ended. Get it instead").into());
        }
        // In A2A 0.3, a question also ends the stream.
        let is_last = if self.version == Version::V1 { TaskState::is_final } else { TaskState::is_settled };
        Ok(Reply::Stream(view.into_stream(None, is_last)))
    }

    /// Finds the run behind one of this agent's tasks. Any scope is enough, since whoever may send a message
    /// must be able to follow its task.
    async fn find_run(&self, task: &str) -> Result<RunHead> {
        self.caller.require_any_scope(&[Scope::Read, Scope::Run, Scope::Approve])?;
        let head = self.service.find_run(&self.caller, task).await?;
        if head.to != self.agent {
            return Err(ProtocolErrorKind::TaskNotFound.because(format!("there is no run `{task}`")).into());
        }
        Ok(head)
    }

    async fn load_task(&self, task: &str) -> Result<TaskView> {
        let head = self.find_run(task).await?;
        self.view_at(&head.run, head.last_seq).await
    }

    /// The run's task, with its artifacts, as it was after the event `seq`.
    async fn view_at(&self, run: &RunId, seq: i64) -> Result<TaskView> {
        Ok(TaskView::load(&self.service, run, &self.base_url, seq, true).await?)
    }

    async fn list_tasks(&self, listing: ListTasksRequest) -> Result<TaskPage> {
        self.caller.require_scope(Scope::Read)?;
        let page_start = listing.page_token.as_deref().map(parse_page_token).transpose()?;
        let filter = RunFilter {
            states: listing.state.map(run_states).unwrap_or_default(),
            access: self.service.run_access(&self.caller),
            to: Some(self.agent.clone()),
            thread: listing.context,
            // The extra run shows whether there is another page.
            limit: listing.page_size + 1,
            ..RunFilter::default()
        };
        let since = Time(listing.since.map_or(i64::MIN, |time| time.as_millisecond()));
        let (mut runs, total_size) =
            self.service.store.runs_by_status_time(&filter, since, page_start).await?;
        let has_more = runs.len() > listing.page_size as usize;
        runs.truncate(listing.page_size as usize);
        let mut tasks = Vec::new();
        for (_, run) in &runs {
            let view =
                TaskView::load(&self.service, run, &self.base_url, i64::MAX, listing.with_artifacts).await?;
            let mut task = view.task(listing.history);
            task.artifacts =
                if listing.with_artifacts { Some(task.artifacts.unwrap_or_default()) } else { None };
            tasks.push(task);
        }
        let next_page_token = match runs.last() {
            Some((time, run)) if has_more => format!("{}.{run}", time.0),
            _ => String::new(),
        };
        Ok(TaskPage { tasks, next_page_token, page_size: listing.page_size, total_size })
    }
}

/// The states of a run that A2A shows as `state`.
fn run_states(state: TaskState) -> Vec<RunState> {
    use RunState::*;
    match state {
        TaskState::Submitted => vec![Pending],
        TaskState::Working => vec![Planning, Running, WaitingSubagent, WaitingEvent, Reviewing],
        TaskState::InputRequired => vec![InputRequired],
        TaskState::Completed => vec![Completed],
        TaskState::Failed => vec![Failed],
        TaskState::Canceled => vec![Canceled],
        // No run has A2A's other states. An empty list would match every run, and this matches none.
        _ => vec![Skipped],
    }
}

/// A page token is `TIME.RUN`: the previous page's last run, after the time at which its status changed.
fn parse_page_token(token: &str) -> Result<(Time, String)> {
    if let Some((time, run)) = token.split_once('.')
        && let Ok(time) = time.parse()
    {
        return Ok((Time(time), run.to_owned()));
    }
    Err(ProtocolErrorKind::InvalidParams.because("`pageToken` is not one of ours").into())
}
