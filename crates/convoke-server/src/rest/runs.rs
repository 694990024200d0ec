//! `/v1/runs`: start, list, read, cancel and retry runs, and download their files.

use super::idempotency_key_schema;
use crate::error::{ApiError, Result};
use crate::http::extract::{JsonBody, JsonBodyWithFiles, Query, run_request_from_headers};
use crate::http::file_names::{download_response, guess_media_type};
use crate::http::openapi::schemas;
use crate::http::route::Route;
use crate::service::Service;
use crate::service::auth::Caller;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::RunId;
use convoke_core::data::text::clip;
use convoke_runtime::{RunRequest, Upload};
use convoke_store::{Run, RunFilter, Scope, TaskRow};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::time::Duration;

const MAX_WAIT_SECONDS: f64 = 300.0;
pub(super) const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u32 = 1_000;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::post("/v1/runs", "startRun", start_run)
            .summary("Start a run. It is on disk before the reply")
            .scopes(&[Scope::Run])
            .header("Idempotency-Key", idempotency_key_schema())
            .body::<Submission>()
            .returns::<schemas::Run>(StatusCode::ACCEPTED),
        Route::get("/v1/runs", "listRuns", list_runs)
            .summary("List runs, newest first")
            .scopes(&[Scope::Read])
            .query::<RunsQuery>()
            .returns::<Vec<schemas::Run>>(StatusCode::OK),
        Route::get("/v1/runs/{id}", "getRun", get_run)
            .summary("Read a run")
            .scopes(&[Scope::Read])
            .query::<WaitQuery>()
            .returns::<schemas::Run>(StatusCode::OK),
        Route::get("/v1/runs/{id}/tasks", "listTasks", list_tasks)
            .summary("List a run's tasks")
            .scopes(&[Scope::Read])
            .returns::<Vec<schemas::Task>>(StatusCode::OK),
        Route::get("/v1/runs/{id}/artifacts/{*name}", "getArtifact", get_artifact)
            .summary("Download an artifact")
            .scopes(&[Scope::Read, Scope::Run])
            .returns_file(),
        Route::post("/v1/runs/{id}/cancel", "cancelRun", cancel_run)
            .summary("Cancel a run")
            .scopes(&[Scope::Run])
            .returns::<schemas::Run>(StatusCode::OK),
        Route::post("/v1/runs/{id}/retry", "retryRun", retry_run)
            .summary("Run again what failed, or one step")
            .scopes(&[Scope::Run])
            .body::<Retry>()
            .returns::<schemas::Run>(StatusCode::ACCEPTED),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Submission {
    /// Text, or a value that fits the target's `input`. There, text is read as JSON.
    #[serde(default)]
    input: Value,
    /// The agent or workflow. Default: the entry.
    to: Option<String>,
    /// Holds the run's outside writes until a person approves them.
    #[serde(default)]
    dry_run: bool,
    thread: Option<String>,
    /// The person whom the caller acts for.
    user: Option<String>,
    #[serde(default)]
    attachments: Vec<Attachment>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Attachment {
    name: String,
    media_type: Option<String>,
    base64: String,
}

impl Attachment {
    pub(super) fn decode(self) -> Result<Upload> {
        let bytes = BASE64_STANDARD
            .decode(self.base64)
            .map_err(|error| ApiError::usage(format!("an attachment is not base64: {error}")))?;
        let media_type = self.media_type.unwrap_or_else(|| guess_media_type(&self.name));
        Ok(Upload { media_type, name: self.name, bytes })
    }
}

pub(super) async fn accepted_response(service: &Service, run: RunId) -> Result<Response> {
    let location = format!("/v1/runs/{run}");
    let body = Json(service.store.run(&run).await?);
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, location)], body).into_response())
}

async fn start_run(
    State(service): State<Service>,
    caller: Caller,
    headers: HeaderMap,
    JsonBodyWithFiles(body): JsonBodyWithFiles<Submission>,
) -> Result<Response> {
    let attachments = body.attachments.into_iter().map(Attachment::decode).collect::<Result<_>>()?;
    let request = RunRequest {
        to: body.to,
        input: body.input,
        thread: body.thread,
        dry_run: body.dry_run,
        attachments,
        ..run_request_from_headers(&headers)?
    };
    let run = service.start_run(&caller.with_user(body.user)?, request).await?;
    accepted_response(&service, run).await
}

/// The filters for a list of runs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunsQuery {
    /// States, with commas between.
    state: Option<String>,
    /// The agent or workflow that the run was addressed to.
    to: Option<String>,
    /// An agent or workflow that worked in the run, also as a delegate.
    agent: Option<String>,
    thread: Option<String>,
    /// Words that the request, the messages and the answer have between them, in any letter case.
    q: Option<String>,
    /// Lists the runs of test cases, and not the real ones.
    #[serde(default)]
    tests: bool,
    /// The last run of the previous page.
    before: Option<String>,
    #[schemars(range(min = 1, max = MAX_PAGE_SIZE), extend("default" = DEFAULT_PAGE_SIZE))]
    limit: Option<u32>,
}

impl RunsQuery {
    /// An empty value, which is what a form sends for a blank field, does not filter.
    pub(crate) fn into_filter(self, default_limit: u32) -> Result<RunFilter> {
        let non_empty = |value: Option<String>| value.filter(|text| !text.trim().is_empty());
        let mut states = Vec::new();
        if let Some(names) = non_empty(self.state) {
            for name in names.split(',') {
                states.push(name.parse::<convoke_core::State>().map_err(ApiError::usage)?);
            }
        }
        let limit = page_size(self.limit.unwrap_or(default_limit))?;
        Ok(RunFilter {
            states,
            agent: non_empty(self.agent),
            search: self.q,
            tests: self.tests,
            to: non_empty(self.to),
            thread: non_empty(self.thread),
            before: non_empty(self.before),
            limit,
            ..RunFilter::default()
        })
    }
}

pub(super) fn page_size(limit: u32) -> Result<u32> {
    if !(1..=MAX_PAGE_SIZE).contains(&limit) {
        return Err(ApiError::usage(format!("`limit` is from 1 to {MAX_PAGE_SIZE}. Page with `before`")));
    }
    Ok(limit)
}

async fn list_runs(
    State(service): State<Service>,
    caller: Caller,
    Query(query): Query<RunsQuery>,
) -> Result<Json<Vec<Run>>> {
    service.list_runs(&caller, query.into_filter(DEFAULT_PAGE_SIZE)?).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitQuery {
    /// Seconds, up to 300, to wait for it to end or to need a person.
    #[serde(default)]
    #[schemars(range(min = 0))]
    wait: f64,
}

async fn get_run(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
    Query(WaitQuery { wait }): Query<WaitQuery>,
) -> Result<Json<Run>> {
    let run = service.find_run_to_read(&caller, &id).await?.run;
    if wait.is_nan() || wait < 0.0 {
        return Err(ApiError::usage("`wait` is a number of seconds"));
    }
    let timeout = Duration::from_secs_f64(wait.min(MAX_WAIT_SECONDS));
    service.wait_for_end_or_input(&run, timeout).await.map(Json)
}

async fn list_tasks(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Vec<TaskRow>>> {
    let run = service.find_run_to_read(&caller, &id).await?.run;
    Ok(Json(service.store.tasks(&run).await?))
}

async fn get_artifact(
    State(service): State<Service>,
    caller: Caller,
    Path((id, name)): Path<(String, String)>,
) -> Result<impl IntoResponse> {
    // An A2A task links to its large files here, and its caller may have only the `run` scope.
    caller.require_any_scope(&[Scope::Read, Scope::Run])?;
    let run = service.find_run(&caller, &id).await?.run;
    let Some(bytes) = service.store.artifact(&run, &name).await? else {
        return Err(ApiError::not_found(format!("run {run} has no artifact `{}`", clip(&name, 255))));
    };
    Ok(download_response(&name, bytes))
}

async fn cancel_run(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Run>> {
    service.cancel_run(&caller, &id).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Retry {
    step: Option<String>,
}

async fn retry_run(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
    JsonBody(body): JsonBody<Retry>,
) -> Result<Response> {
    let run = service.retry_run(&caller, &id, body.step.as_deref()).await?;
    accepted_response(&service, run).await
}
