//! The routes under `/v1`. `openapi.json` describes them, and a test holds the two together.

mod events;

use crate::auth::Caller;
use crate::guard::{Query, Sent, header_text};
use crate::problem::{Problem, Result};
use crate::service::Service;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::RunId;
use convoke_core::inbox::Ruling;
use convoke_core::text::clip;
use convoke_runtime::{Order, Upload};
use convoke_store::{Item, Run, RunFilter, Scope, TaskRow};
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;

const LONGEST_WAIT: f64 = 300.0;
const LONGEST_PAGE: u32 = 1_000;

pub(crate) fn routes() -> Router<Service> {
    Router::new()
        .route("/v1/runs", post(submit).get(list))
        .route("/v1/runs/{id}", get(show))
        .route("/v1/runs/{id}/tasks", get(tasks))
        .route("/v1/runs/{id}/events", get(events::stream))
        .route("/v1/runs/{id}/artifacts/{*name}", get(artifact))
        .route("/v1/runs/{id}/cancel", post(cancel))
        .route("/v1/runs/{id}/retry", post(retry))
        .route("/v1/inbox", get(inbox))
        .route("/v1/inbox/{id}", get(item))
        .route("/v1/inbox/{id}/approve", post(approve))
        .route("/v1/inbox/{id}/reject", post(reject))
        .route("/v1/inbox/{id}/answer", post(answer))
        .route("/v1/events/{name}", post(emit))
        .route(
            "/openapi.json",
            get(async || ([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"))),
        )
}

/// An order with what the headers say of it: its key, its hops and its trace.
pub(crate) fn order_from(headers: &HeaderMap) -> Result<Order> {
    let hops = header_text(headers, convoke_a2a::HOPS_HEADER).map(str::parse).transpose();
    Ok(Order {
        key: key(headers)?,
        hops: hops.map_err(|_| Problem::usage("`Convoke-Hops` is a whole number"))?.unwrap_or(0),
        traceparent: header_text(headers, "traceparent").map(Into::into),
        ..Order::default()
    })
}

/// A key that was dropped would let the request be carried out twice.
fn key(headers: &HeaderMap) -> Result<Option<String>> {
    let read = |_| {
        header_text(headers, "idempotency-key")
            .map(Into::into)
            .ok_or_else(|| Problem::usage("`Idempotency-Key` is not UTF-8"))
    };
    headers.get("idempotency-key").map(read).transpose()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Submission {
    #[serde(default)]
    input: Value,
    to: Option<String>,
    thread: Option<String>,
    #[serde(default)]
    attachments: Vec<Attachment>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Attachment {
    name: String,
    media_type: Option<String>,
    base64: String,
}

pub(crate) fn media_type(name: &str) -> String {
    mime_guess::from_path(name).first_or_octet_stream().essence_str().into()
}

async fn accepted(service: &Service, run: RunId) -> Result<impl IntoResponse + use<>> {
    Ok((
        StatusCode::ACCEPTED,
        [(header::LOCATION, format!("/v1/runs/{run}"))],
        Json(service.store.run(&run).await?),
    ))
}

async fn submit(
    State(service): State<Service>,
    who: Caller,
    headers: HeaderMap,
    Sent(body): Sent<Submission>,
) -> Result<impl IntoResponse> {
    let upload = |file: Attachment| {
        let bytes = BASE64_STANDARD
            .decode(file.base64)
            .map_err(|why| Problem::usage(format!("an attachment is not base64: {why}")))?;
        Ok(Upload {
            media_type: file.media_type.unwrap_or_else(|| media_type(&file.name)),
            name: file.name,
            bytes,
        })
    };
    let attachments = body.attachments.into_iter().map(upload).collect::<Result<_>>()?;
    let order =
        Order { to: body.to, input: body.input, thread: body.thread, attachments, ..order_from(&headers)? };
    accepted(&service, service.start(&who, order).await?).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listing {
    state: Option<String>,
    to: Option<String>,
    thread: Option<String>,
    before: Option<String>,
    limit: Option<u32>,
}

impl Listing {
    /// An empty value, as a form sends it, is no filter.
    pub(crate) fn filter(self, usual: u32) -> Result<RunFilter> {
        let [state, to, thread, before] =
            [self.state, self.to, self.thread, self.before].map(|text| text.filter(|text| !text.is_empty()));
        let states = state
            .iter()
            .flat_map(|states| states.split(','))
            .map(str::parse)
            .collect::<std::result::Result<_, _>>()
            .map_err(Problem::usage)?;
        let limit = Some(self.limit.unwrap_or(usual)).filter(|limit| (1..=LONGEST_PAGE).contains(limit));
        let limit = limit.ok_or_else(|| {
            Problem::usage(format!("`limit` is from 1 to {LONGEST_PAGE}. Page with `before`"))
        })?;
        Ok(RunFilter { states, access: Default::default(), to, thread, before, limit })
    }
}

async fn list(
    State(service): State<Service>,
    who: Caller,
    Query(listing): Query<Listing>,
) -> Result<Json<Vec<Run>>> {
    service.runs(&who, listing.filter(100)?).await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Patience {
    #[serde(default)]
    wait: f64,
}

async fn show(
    State(service): State<Service>,
    who: Caller,
    Path(id): Path<String>,
    Query(Patience { wait }): Query<Patience>,
) -> Result<Json<Run>> {
    let run = service.readable(&who, &id).await?.run;
    if !(0.0..).contains(&wait) {
        return Err(Problem::usage("`wait` is a number of seconds"));
    }
    service.settled(&run, Duration::from_secs_f64(wait.min(LONGEST_WAIT))).await.map(Json)
}

async fn tasks(
    State(service): State<Service>,
    who: Caller,
    Path(id): Path<String>,
) -> Result<Json<Vec<TaskRow>>> {
    Ok(Json(service.store.tasks(&service.readable(&who, &id).await?.run).await?))
}

/// Always a download, so that a browser never shows a model's HTML as one of our pages.
async fn artifact(
    State(service): State<Service>,
    who: Caller,
    Path((id, name)): Path<(String, String)>,
) -> Result<impl IntoResponse> {
    // An A2A task gives its large files as these URLs, to a caller who may have only `run`.
    who.needs_one_of(&[Scope::Read, Scope::Run])?;
    let run = service.own(&who, &id).await?.run;
    let bytes = service.store.artifact(&run, &name).await?;
    let bytes = bytes
        .ok_or_else(|| Problem::not_found(format!("run {run} has no artifact `{}`", clip(&name, 255))))?;
    let file = escaped(name.rsplit('/').next().unwrap_or_default());
    let kind = media_type(&name);
    let kind = if kind.starts_with("text/") { format!("{kind}; charset=utf-8") } else { kind };
    Ok((
        [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{file}")),
        ],
        bytes,
    ))
}

/// As one segment of a URL's path.
pub(crate) fn escaped(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes())
        .collect::<String>()
        .replace('+', "%20")
        .replace('*', "%2A")
}

async fn cancel(State(service): State<Service>, who: Caller, Path(id): Path<String>) -> Result<Json<Run>> {
    service.cancel(&who, &id).await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Retry {
    step: Option<String>,
}

async fn retry(
    State(service): State<Service>,
    who: Caller,
    Path(id): Path<String>,
    Sent(Retry { step }): Sent<Retry>,
) -> Result<impl IntoResponse> {
    accepted(&service, service.retry(&who, &id, step.as_deref()).await?).await
}

async fn inbox(State(service): State<Service>, who: Caller) -> Result<Json<Vec<Item>>> {
    service.inbox(&who).await.map(Json)
}

async fn item(State(service): State<Service>, who: Caller, Path(id): Path<String>) -> Result<Json<Item>> {
    who.needs_one_of(&[Scope::Read, Scope::Approve])?;
    Ok(Json(service.item(&who, &id).await?.1))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Approval {
    #[serde(default, deserialize_with = "convoke_core::value::even_if_null")]
    args: Option<Value>,
}

async fn approve(
    State(service): State<Service>,
    who: Caller,
    Path(id): Path<String>,
    Sent(Approval { args }): Sent<Approval>,
) -> Result<Json<Run>> {
    Ok(Json(service.store.run(&service.decide(&who, &id, None, |_| Ruling::Approved { args }).await?).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rejection {
    reason: Option<String>,
}

async fn reject(
    State(service): State<Service>,
    who: Caller,
    Path(id): Path<String>,
    Sent(Rejection { reason }): Sent<Rejection>,
) -> Result<Json<Run>> {
    Ok(Json(
        service.store.run(&service.decide(&who, &id, None, |_| Ruling::Rejected { reason }).await?).await?,
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    #[serde(alias = "text")]
    answer: Value,
}

async fn answer(
    State(service): State<Service>,
    who: Caller,
    Path(id): Path<String>,
    Sent(Answer { answer }): Sent<Answer>,
) -> Result<Json<Run>> {
    let run = service.decide(&who, &id, None, |ask| match answer {
        Value::String(text) => Ruling::answer(ask, text),
        answer => Ruling::Answered { answer },
    });
    Ok(Json(service.store.run(&run.await?).await?))
}

async fn emit(
    State(service): State<Service>,
    who: Caller,
    Path(name): Path<String>,
    headers: HeaderMap,
    Sent(payload): Sent<Value>,
) -> Result<impl IntoResponse> {
    let (id, runs) = service.emit(&who, name.trim(), payload, key(&headers)?).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"id": id, "event": name.trim(), "runs": runs}))))
}
