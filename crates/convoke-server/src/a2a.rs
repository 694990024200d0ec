//! The A2A endpoints: cards, and each operation in any of the four dialects. A task is a run.

pub(crate) mod push;
mod send;
mod view;

use crate::auth::Caller;
use crate::guard::{Base, Query, header_text, parse_json, read_body};
use crate::problem::Problem;
use crate::rest::escaped;
use crate::service::Service;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Json, Router};
use convoke_a2a::card::Offer;
use convoke_a2a::{
    Answer, Binding, Dialect, Fault, Kind, Listing, Method, Operation, Page, TaskState, Update, Version,
};
use convoke_core::text::clip;
use convoke_core::{State as RunState, Time, digest};
use convoke_store::{Head, RunFilter, Scope};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde_json::{Map, Value};
use std::collections::HashMap;
use view::View;

pub(crate) fn routes() -> Router<Service> {
    let entry = async |State(service): State<Service>, base, headers| card(&service, None, base, headers);
    let named = async |State(service): State<Service>, Path(name): Path<String>, base, headers| {
        card(&service, Some(&name), base, headers)
    };
    Router::new()
        .route("/.well-known/agent-card.json", get(entry))
        .route("/a2a/{name}/.well-known/agent-card.json", get(named))
        .route("/a2a/{name}", post(json_rpc))
        .route("/a2a/{name}/", post(json_rpc))
        .route("/a2a/{name}/{*path}", any(http_json))
}

/// A failure that A2A has a word for, or one that it leaves to HTTP.
enum Refusal {
    Fault(Fault),
    Http(Problem),
}

type Result<T> = std::result::Result<T, Refusal>;

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Refusal {
        Refusal::Fault(fault)
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Refusal {
        match problem.status {
            400 => Kind::InvalidParams.because(problem.message).into(),
            404 => Kind::TaskNotFound.because(problem.message).into(),
            409 => Kind::Unsupported.because(problem.message).into(),
            _ => Refusal::Http(problem),
        }
    }
}

impl From<convoke_store::Error> for Refusal {
    fn from(error: convoke_store::Error) -> Refusal {
        Problem::from(error).into()
    }
}

enum Reply {
    Once(Box<Answer>),
    Stream(BoxStream<'static, Update>),
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Reply {
        Reply::Once(answer.into())
    }
}

/// One request to one exposed agent.
struct Call {
    service: Service,
    who: Caller,
    agent: String,
    base: Base,
    headers: HeaderMap,
    version: Version,
}

fn exposed(service: &Service, name: Option<&str>) -> crate::problem::Result<String> {
    let found = service
        .current()
        .cluster()
        .exposed
        .iter()
        .find(|exposed| name.is_none_or(|name| name == *exposed))
        .cloned();
    found.ok_or_else(|| Problem::not_found("no such agent is exposed. Give it `expose: true`"))
}

pub(crate) fn card_of(service: &Service, name: &str, base: &Base, version: Option<Version>) -> Value {
    let current = service.current();
    let definitions = &current.cluster().definitions;
    let terms = definitions.work(name).and_then(|work| definitions.terms(&work));
    let skills = definitions.agents.get(name).into_iter().flat_map(|agent| {
        agent.preload.iter().chain(agent.skills.iter().filter(|skill| !agent.preload.contains(skill)))
    });
    let offer = Offer {
        name,
        description: definitions.description_of(name),
        url: format!("{}/a2a/{}", base.0, escaped(name)),
        skills: skills
            .filter_map(|skill| Some((skill.as_str(), definitions.skills.get(skill)?.description.as_str())))
            .collect(),
        input: terms.and_then(|terms| Some(&**terms.input.as_ref()?.json())),
        output: terms.and_then(|terms| Some(&**terms.output.as_ref()?.json())),
        wants_token: !service.no_auth,
        wants_certificate: current.settings().tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()),
    };
    offer.card(version)
}

/// A card takes no token, since it is what tells a client that one is needed.
fn card(
    service: &Service,
    name: Option<&str>,
    Extension(base): Extension<Base>,
    headers: HeaderMap,
) -> crate::problem::Result<Response> {
    let card = card_of(
        service,
        &exposed(service, name)?,
        &base,
        header_text(&headers, "a2a-version").and_then(Version::parse),
    );
    let tag = format!("\"{}\"", &digest(card.to_string().as_bytes())[..32]);
    let is_known = header_text(&headers, "if-none-match").is_some_and(|known| known.contains(&tag));
    let modified = jiff::fmt::rfc2822::DateTimePrinter::new()
        .timestamp_to_rfc9110_string(&service.current().loaded)
        .unwrap_or_default();
    let caching = [
        (header::ETAG, tag),
        (header::LAST_MODIFIED, modified),
        (header::CACHE_CONTROL, "max-age=60".into()),
        (header::VARY, "A2A-Version".into()),
    ];
    Ok(if is_known {
        (StatusCode::NOT_MODIFIED, caching).into_response()
    } else {
        (caching, Json(card)).into_response()
    })
}

/// The method's own spelling settles the version. A header can only name one that we do not speak.
fn check_version(headers: &HeaderMap) -> Result<()> {
    match header_text(headers, "a2a-version")
        .filter(|text| !text.is_empty() && Version::parse(text).is_none())
    {
        Some(other) => Err(Kind::Version
            .because(format!("this agent speaks A2A 1.0 and 0.3, and not {}", clip(other, 20)))
            .into()),
        None => Ok(()),
    }
}

async fn read_json(service: &Service, headers: &HeaderMap, body: Body) -> Result<Value> {
    let bytes = read_body(service, body).await?;
    if !bytes.is_empty()
        && header_text(headers, "content-type").is_some_and(|kind| !kind.to_lowercase().contains("json"))
    {
        return Err(Kind::ContentType.because("send `Content-Type: application/json`").into());
    }
    Ok(parse_json(&bytes).map_err(|why| Kind::Parse.because(why))?)
}

async fn json_rpc(
    State(service): State<Service>,
    who: Caller,
    Path(name): Path<String>,
    Extension(base): Extension<Base>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let (mut dialect, mut id) = (Dialect { version: Version::V1, binding: Binding::Rpc }, Value::Null);
    let reply = async {
        let agent = exposed(&service, Some(&name)).map_err(Refusal::Http)?;
        let mut request = read_json(&service, &headers, body).await?;
        id = Some(&request["id"]).filter(|id| id.is_string() || id.is_number()).cloned().unwrap_or_default();
        let method =
            request["method"].as_str().filter(|_| request["jsonrpc"] == "2.0" && id == request["id"]);
        let method =
            method.ok_or_else(|| Kind::InvalidRequest.because("this is not one JSON-RPC 2.0 request"))?;
        let (method, version) = Method::named(method).ok_or_else(|| {
            Kind::MethodNotFound.because(format!("there is no method `{}`", clip(method, 80)))
        })?;
        dialect.version = version;
        check_version(&headers)?;
        let params = match request["params"].take() {
            Value::Object(params) => params,
            Value::Null => Map::new(),
            _ => return Err(Kind::InvalidParams.because("`params` is an object").into()),
        };
        Call { service, who, agent, base, headers, version }.perform(dialect.read(method, params)?).await
    };
    let reply = reply.await;
    respond(dialect, id, reply)
}

async fn http_json(
    State(service): State<Service>,
    who: Caller,
    Path((name, path)): Path<(String, String)>,
    Query(query): Query<HashMap<String, String>>,
    Extension(base): Extension<Base>,
    request: axum::extract::Request,
) -> Response {
    let (head, body) = request.into_parts();
    let path = path.trim_matches('/');
    let (version, path) = path.strip_prefix("v1/").map_or((Version::V1, path), |rest| {
        (Version::V03, if rest == "card" { "extendedAgentCard" } else { rest })
    });
    let dialect = Dialect { version, binding: Binding::Rest };
    let reply = async {
        let agent = exposed(&service, Some(&name)).map_err(Refusal::Http)?;
        let (method, named) = Method::at(head.method.as_str(), path)
            .ok_or_else(|| Kind::MethodNotFound.because("A2A has no such operation"))?;
        check_version(&head.headers)?;
        let Value::Object(mut params) = read_json(&service, &head.headers, body).await? else {
            return Err(Kind::InvalidRequest.because("the body is an object").into());
        };
        params.extend(query.into_iter().map(|(key, value)| (key, value.into())).chain(named));
        Call { service, who, agent, base, headers: head.headers, version }
            .perform(dialect.read(method, params)?)
            .await
    };
    respond(dialect, Value::Null, reply.await)
}

fn respond(dialect: Dialect, id: Value, reply: Result<Reply>) -> Response {
    match reply {
        Ok(Reply::Once(answer)) => Json(dialect.write(&id, &answer)).into_response(),
        Ok(Reply::Stream(updates)) => {
            let events = updates
                .map(move |update| Event::default().json_data(dialect.write(&id, &Answer::Update(update))));
            Sse::new(events).keep_alive(KeepAlive::default()).into_response()
        }
        Err(Refusal::Fault(fault)) => {
            let (status, body) = dialect.write_fault(&id, &fault);
            (StatusCode::from_u16(status).unwrap_or_default(), Json(body)).into_response()
        }
        Err(Refusal::Http(problem)) => problem.into_response(),
    }
}

impl Call {
    async fn perform(self, operation: Operation) -> Result<Reply> {
        self.who.calls(&self.agent)?;
        let lapse = self.service.clone().lapse(self.who.clone());
        Ok(match self.reply(operation).await? {
            Reply::Stream(updates) => Reply::Stream(updates.take_until(lapse).boxed()),
            once => once,
        })
    }

    async fn reply(self, operation: Operation) -> Result<Reply> {
        Ok(match operation {
            Operation::Send { request, streams } => self.send(*request, streams).await?,
            Operation::Get { task, history } => {
                Answer::Task(self.view(&self.head(&task).await?).await?.task(history)).into()
            }
            Operation::List(listing) => Answer::Page(self.list(listing).await?).into(),
            Operation::Cancel(task) => {
                self.who.needs(Scope::Run)?;
                self.head(&task).await?;
                self.service.cancel(&self.who, &task).await.map_err(|problem| match problem.status {
                    409 => Kind::TaskNotCancelable.because(problem.message).into(),
                    _ => Refusal::from(problem),
                })?;
                Answer::Task(self.view(&self.head(&task).await?).await?.task(None)).into()
            }
            Operation::Subscribe(task) => {
                let view = self.view(&self.head(&task).await?).await?;
                if view.state().is_final() {
                    return Err(Kind::Unsupported.because("the task has ended. Get it instead").into());
                }
                // In 0.3 a question is marked as a stream's last event.
                Reply::Stream(view.follow(
                    None,
                    if self.version == Version::V1 { TaskState::is_final } else { TaskState::is_settled },
                ))
            }
            Operation::SetHook(hook) => {
                self.who.needs(Scope::Run)?;
                let head = self.head(&hook.task_id).await?;
                self.screen_hook(&hook).await?;
                Answer::Hook(
                    self.set_hook(&head.run, hook, Some(head.last_seq).filter(|_| !head.state.is_final()))
                        .await?,
                )
                .into()
            }
            Operation::GetHook { task, id } => {
                let hook = self
                    .hooks(&task)
                    .await?
                    .into_iter()
                    .find(|hook| id.as_ref().is_none_or(|id| *id == hook.id));
                Answer::Hook(
                    hook.ok_or_else(|| {
                        Kind::TaskNotFound.because("the task has no such push configuration")
                    })?,
                )
                .into()
            }
            Operation::ListHooks(task) => Answer::Hooks(self.hooks(&task).await?).into(),
            Operation::DeleteHook { task, id } => {
                self.who.needs(Scope::Run)?;
                self.service.store.delete_webhook(&self.head(&task).await?.run, &id).await?;
                Answer::Nothing.into()
            }
            Operation::ExtendedCard => {
                return Err(Kind::Unsupported.because("this agent has only its public card").into());
            }
        })
    }

    /// Following a task is part of sending it, so any scope is enough.
    async fn head(&self, task: &str) -> Result<Head> {
        self.who.needs_one_of(&[Scope::Read, Scope::Run, Scope::Approve])?;
        let head = Some(self.service.own(&self.who, task).await?).filter(|head| head.to == self.agent);
        Ok(head.ok_or_else(|| Kind::TaskNotFound.because(format!("there is no run `{task}`")))?)
    }

    async fn view(&self, head: &Head) -> Result<View> {
        Ok(View::at(&self.service, &head.run, &self.base, head.last_seq, true).await?)
    }

    async fn list(&self, listing: Listing) -> Result<Page> {
        use RunState::*;
        self.who.needs(Scope::Read)?;
        let states = match listing.state {
            None => vec![],
            Some(TaskState::Submitted) => vec![Pending],
            Some(TaskState::Working) => vec![Planning, Running, WaitingSubagent, WaitingEvent, Reviewing],
            Some(TaskState::InputRequired) => vec![InputRequired],
            Some(TaskState::Completed) => vec![Completed],
            Some(TaskState::Failed) => vec![Failed],
            Some(TaskState::Canceled) => vec![Canceled],
            // No run is ever in this state, nor in those.
            Some(_) => vec![Skipped],
        };
        let read = |token: String| {
            token.split_once('.').and_then(|(time, run)| Some((Time(time.parse().ok()?), run.to_owned())))
        };
        let below = listing
            .page_token
            .map(|token| {
                read(token).ok_or_else(|| Kind::InvalidParams.because("`pageToken` is not one of ours"))
            })
            .transpose()?;
        let filter = RunFilter {
            states,
            access: self.service.access(&self.who),
            to: Some(self.agent.clone()),
            thread: listing.context,
            before: None,
            limit: listing.page_size + 1,
        };
        let since = Time(listing.since.map_or(i64::MIN, |time| time.as_millisecond()));
        let (mut runs, total_size) = self.service.store.by_status(&filter, since, below).await?;
        let has_more = runs.len() > listing.page_size as usize;
        runs.truncate(listing.page_size as usize);
        let mut tasks = Vec::new();
        for (_, run) in &runs {
            let mut task = View::at(&self.service, run, &self.base, i64::MAX, listing.with_artifacts)
                .await?
                .task(listing.history);
            task.artifacts = listing.with_artifacts.then(|| task.artifacts.unwrap_or_default());
            tasks.push(task);
        }
        let next_page_token = runs
            .last()
            .filter(|_| has_more)
            .map(|(time, run)| format!("{}.{run}", time.0))
            .unwrap_or_default();
        Ok(Page { tasks, next_page_token, page_size: listing.page_size, total_size })
    }
}
