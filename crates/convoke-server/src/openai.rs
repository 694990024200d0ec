//! The OpenAI-compatible endpoint, through which a chat app or an SDK talks to the exposed agents and
//! workflows as if they were models.
//!
//! A client sends its whole history with each request. `conversation` reads that history, and `delivery`
//! uses the `marker` in our last reply to choose a thread for the new message. `turn` then follows the run,
//! `reply` words its outcome, and `response` sends that in OpenAI's format.

mod branches;
mod conversation;
mod delivery;
mod downloads;
mod errors;
mod files;
mod journal;
mod marker;
mod outcome;
mod replaced_work;
mod reply;
mod request;
mod response;
mod streamed_text;
mod turn;

pub(crate) use errors::reshape_errors;

use crate::error::{ApiError, Result};
use crate::http::extract::JsonBodyWithFiles;
use crate::http::middleware::BaseUrl;
use crate::http::route::Route;
use crate::service::auth::Caller;
use crate::service::{LoadedCluster, Service};
use axum::extract::rejection::PathRejection;
use axum::extract::{FromRequest, Path, Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use conversation::Conversation;
use convoke_core::data::text::clip;
use convoke_store::Scope;
use errors::OpenAiError;
use request::ChatRequest;
use response::ChatCompletion;
use schemars::{JsonSchema, json_schema};
use serde::Serialize;
use turn::Turn;

pub(crate) fn routes() -> Vec<Route> {
    let routes = [
        Route::get("/v1/models", "listModels", list_models)
            .summary("List the exposed agents and workflows, as OpenAI's API lists models")
            .scopes(&[Scope::Run])
            .returns::<ModelList>(StatusCode::OK),
        Route::get("/v1/models/{name}", "getModel", get_model)
            .summary("Describe an exposed agent or workflow, as OpenAI's API describes a model")
            .scopes(&[Scope::Run])
            .returns::<Model>(StatusCode::OK),
        Route::post("/v1/chat/completions", "createChatCompletion", create_completion)
            .summary("Talk to an agent or workflow. With `stream`, the reply is server-sent events")
            .scopes(&[Scope::Run])
            .header("Idempotency-Key", json_schema!({"type": "string", "minLength": 1, "maxLength": 256}))
            .required_body::<ChatRequest>()
            .returns::<ChatCompletion>(StatusCode::OK),
        Route::get("/v1/downloads/{link}", "download", downloads::download)
            .summary("Download a file by the link in a chat reply")
            .returns_file(),
    ];
    routes.into_iter().map(Route::fails_with::<OpenAiError>).collect()
}

#[derive(Serialize, JsonSchema)]
struct ModelList {
    /// Always `list`.
    object: &'static str,
    data: Vec<Model>,
}

/// An exposed agent or workflow.
#[derive(Serialize, JsonSchema)]
struct Model {
    id: String,
    /// Always `model`.
    object: &'static str,
    /// When the cluster file was loaded, in seconds since the Unix epoch.
    created: i64,
    owned_by: &'static str,
    description: String,
}

fn models_of(current: &LoadedCluster, caller: &Caller) -> Result<Vec<Model>> {
    caller.require_scope(Scope::Run)?;
    let cluster = current.cluster();
    let describe = |name: &String| Model {
        id: name.clone(),
        object: "model",
        created: current.loaded_at.as_second(),
        owned_by: "convoke",
        description: cluster.definitions.description_of(name).into(),
    };
    Ok(cluster.exposed.iter().filter(|name| caller.may_call(name)).map(describe).collect())
}

fn find_model(service: &Service, caller: &Caller, name: &str) -> Result<Model> {
    let found = models_of(&service.current(), caller)?.into_iter().find(|model| model.id == name);
    found.ok_or_else(|| {
        let message = format!(
            "there is no model `{}`. /v1/models lists the exposed agents and workflows that this token may call",
            clip(name, 80)
        );
        ApiError::new(404, "model_not_found", message)
    })
}

async fn list_models(State(service): State<Service>, caller: Caller) -> Result<Json<ModelList>> {
    let data = models_of(&service.current(), &caller)?;
    Ok(Json(ModelList { object: "list", data }))
}

async fn get_model(
    State(service): State<Service>,
    caller: Caller,
    name: std::result::Result<Path<String>, PathRejection>,
) -> Result<Json<Model>> {
    let Path(name) = name.map_err(|rejection| ApiError::usage(rejection.body_text()))?;
    find_model(&service, &caller, &name).map(Json)
}

async fn create_completion(
    State(service): State<Service>,
    caller: Caller,
    Extension(base_url): Extension<BaseUrl>,
    request: Request,
) -> Result<Response> {
    caller.require_scope(Scope::Run)?;
    let headers = request.headers().clone();
    let JsonBodyWithFiles(body) = JsonBodyWithFiles::<ChatRequest>::from_request(request, &service).await?;
    body.check_supported()?;
    let caller = caller.with_user(body.user())?;
    find_model(&service, &caller, &body.model)?;

    let conversation = Conversation::read(&body)?;
    let delivered = delivery::deliver(&service, &caller, &headers, &conversation).await?;
    let turn = Turn::new(service, caller, base_url, &body, conversation.hash(), delivered);
    if body.is_streamed() {
        Ok(response::stream_chunks(turn, body.model.clone(), body.wants_usage_chunk()))
    } else {
        response::send_whole(turn, body.model).await
    }
}
