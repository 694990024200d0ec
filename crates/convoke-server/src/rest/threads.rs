//! `/v1/threads`, and the messages that are sent to a thread or to a run.

use super::idempotency_key_schema;
use super::runs::{Attachment, DEFAULT_PAGE_SIZE, accepted_response, page_size};
use crate::error::Result;
use crate::http::extract::{JsonBodyWithFiles, Query, run_request_from_headers};
use crate::http::openapi::schemas;
use crate::http::route::Route;
use crate::service::Service;
use crate::service::auth::Caller;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::Response;
use convoke_core::RunId;
use convoke_runtime::{MessageRequest, RunRequest};
use convoke_store::{Scope, Thread, ThreadWithRuns};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::post("/v1/runs/{id}/messages", "tellRun", tell_run)
            .summary("Send a message to a run. If the run has ended, it starts the thread's next turn")
            .scopes(&[Scope::Run])
            .header("Idempotency-Key", idempotency_key_schema())
            .required_body::<RunMessage>()
            .returns::<schemas::Run>(StatusCode::ACCEPTED),
        Route::post("/v1/threads/{id}/messages", "sendMessage", send_message)
            .summary("Steer the thread's unfinished run, answer its question, or start the next turn")
            .scopes(&[Scope::Run])
            .header("Idempotency-Key", idempotency_key_schema())
            .required_body::<ThreadMessage>()
            .returns::<schemas::Run>(StatusCode::ACCEPTED),
        Route::get("/v1/threads", "listThreads", list_threads)
            .summary("List threads, with the latest turn first")
            .scopes(&[Scope::Read])
            .query::<ThreadsQuery>()
            .returns::<Vec<schemas::Thread>>(StatusCode::OK),
        Route::get("/v1/threads/{id}", "getThread", get_thread)
            .summary("Read a thread and its latest runs")
            .scopes(&[Scope::Read])
            .query::<ThreadQuery>()
            .returns::<schemas::ThreadWithRuns>(StatusCode::OK),
        Route::new(Method::DELETE, "/v1/threads/{id}", "deleteThread", axum::routing::delete(delete_thread))
            .summary("Delete a thread's runs, with their journals and files")
            .scopes(&[Scope::Run])
            .query::<OwnerQuery>()
            .returns::<DeletedThread>(StatusCode::OK),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunMessage {
    /// Text, or a value that fits the target's `input`.
    #[serde(default)]
    input: Value,
    /// The person whom the caller acts for.
    user: Option<String>,
    #[serde(default)]
    attachments: Vec<Attachment>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ThreadMessage {
    /// Text, or a value that fits the target's `input`.
    #[serde(default)]
    input: Value,
    /// The agent or workflow. Default: that of the thread's latest run, or else the entry.
    to: Option<String>,
    /// If the message starts a run, that holds its outside writes until a person approves them.
    #[serde(default)]
    dry_run: bool,
    /// The person whom the caller acts for.
    user: Option<String>,
    #[serde(default)]
    attachments: Vec<Attachment>,
}

fn content(headers: &HeaderMap, input: Value, attachments: Vec<Attachment>) -> Result<RunRequest> {
    let attachments = attachments.into_iter().map(Attachment::decode).collect::<Result<_>>()?;
    Ok(RunRequest { input, attachments, ..run_request_from_headers(headers)? })
}

async fn tell_run(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
    JsonBodyWithFiles(body): JsonBodyWithFiles<RunMessage>,
) -> Result<Response> {
    let request = content(&headers, body.input, body.attachments)?;
    let message = MessageRequest { run: Some(RunId::new(id)), request, ..MessageRequest::default() };
    let (run, _) = service.send_message(&caller.with_user(body.user)?, message).await?;
    accepted_response(&service, run).await
}

async fn send_message(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
    JsonBodyWithFiles(body): JsonBodyWithFiles<ThreadMessage>,
) -> Result<Response> {
    let request = RunRequest {
        to: body.to,
        dry_run: body.dry_run,
        thread: Some(id),
        ..content(&headers, body.input, body.attachments)?
    };
    let message = MessageRequest { request, ..MessageRequest::default() };
    let (run, _) = service.send_message(&caller.with_user(body.user)?, message).await?;
    accepted_response(&service, run).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ThreadsQuery {
    /// Words that one of the thread's runs has, as for `GET /v1/runs`.
    q: Option<String>,
    /// The `run` of the last thread on the previous page.
    before: Option<String>,
    /// From 1 to 1,000. Default: 100.
    limit: Option<u32>,
}

async fn list_threads(
    State(service): State<Service>,
    caller: Caller,
    Query(query): Query<ThreadsQuery>,
) -> Result<Json<Vec<Thread>>> {
    let limit = page_size(query.limit.unwrap_or(DEFAULT_PAGE_SIZE))?;
    service.list_threads(&caller, query.q, query.before, limit).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ThreadQuery {
    /// Whose thread it is. Default: the token's own caller.
    caller: Option<String>,
    /// Only the runs that came before this one.
    before: Option<String>,
    /// How many runs to give, from 1 to 1,000. Default: 100.
    limit: Option<u32>,
}

async fn get_thread(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<ThreadQuery>,
) -> Result<Json<ThreadWithRuns>> {
    let limit = page_size(query.limit.unwrap_or(DEFAULT_PAGE_SIZE))?;
    service.read_thread(&caller, query.caller, &id, query.before, limit).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OwnerQuery {
    /// Whose thread it is. Default: the token's own caller.
    caller: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct DeletedThread {
    thread: String,
    /// The runs that were deleted.
    #[schemars(with = "Vec<String>")]
    deleted: Vec<RunId>,
}

async fn delete_thread(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<OwnerQuery>,
) -> Result<Json<DeletedThread>> {
    let deleted = service.delete_thread(&caller, query.caller, &id).await?;
    Ok(Json(DeletedThread { thread: id, deleted }))
}
