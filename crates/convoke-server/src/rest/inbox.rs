//! `/v1/inbox`: lists the items that wait for a person, and records decisions on them.

use crate::error::Result;
use crate::http::extract::JsonBody;
use crate::http::openapi::schemas;
use crate::http::route::Route;
use crate::service::Service;
use crate::service::auth::Caller;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use convoke_core::journal::inbox::InboxDecision;
use convoke_store::{InboxItem, Run, Scope};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/inbox", "listItems", list_items)
            .summary("List what waits for a person")
            .scopes(&[Scope::Read, Scope::Approve])
            .returns::<Vec<schemas::Item>>(StatusCode::OK),
        Route::get("/v1/inbox/{id}", "getItem", get_item)
            .summary("Read an open item")
            .scopes(&[Scope::Read, Scope::Approve])
            .returns::<schemas::Item>(StatusCode::OK),
        Route::post("/v1/inbox/{id}/approve", "approve", approve)
            .summary("Approve, perhaps with other arguments. `run` is enough only for a question")
            .scopes(&[Scope::Approve, Scope::Run])
            .body::<Approval>()
            .returns::<schemas::Run>(StatusCode::OK),
        Route::post("/v1/inbox/{id}/reject", "reject", reject)
            .summary("Reject. `run` is enough only for a question")
            .scopes(&[Scope::Approve, Scope::Run])
            .body::<Rejection>()
            .returns::<schemas::Run>(StatusCode::OK),
        Route::post("/v1/inbox/{id}/answer", "answer", answer)
            .summary("Answer, or give an uncertain call's result. `run` is enough only for a question")
            .scopes(&[Scope::Approve, Scope::Run])
            .required_body::<Answer>()
            .returns::<schemas::Run>(StatusCode::OK),
    ]
}

async fn list_items(State(service): State<Service>, caller: Caller) -> Result<Json<Vec<InboxItem>>> {
    service.list_inbox(&caller).await.map(Json)
}

async fn get_item(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<InboxItem>> {
    caller.require_any_scope(&[Scope::Read, Scope::Approve])?;
    Ok(Json(service.find_item(&caller, &id).await?.item))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Approval {
    /// Arguments to use in place of the proposed ones.
    #[serde(default, deserialize_with = "convoke_core::data::value::even_if_null")]
    #[schemars(skip_serializing_if = "Option::is_none", extend("not" = {"type": "null"}))]
    args: Option<Value>,
    /// It is kept with the approval, and the model is shown it.
    note: Option<String>,
}

async fn approve(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
    JsonBody(Approval { args, note }): JsonBody<Approval>,
) -> Result<Json<Run>> {
    let run = service.decide_item(&caller, &id, None, |_| InboxDecision::Approved { args, note }).await?;
    Ok(Json(service.store.run(&run).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rejection {
    reason: Option<String>,
}

async fn reject(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
    JsonBody(Rejection { reason }): JsonBody<Rejection>,
) -> Result<Json<Run>> {
    let run = service.decide_item(&caller, &id, None, |_| InboxDecision::Rejected { reason }).await?;
    Ok(Json(service.store.run(&run).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Answer {
    /// Text, or any JSON value.
    #[serde(alias = "text")]
    answer: Value,
}

async fn answer(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
    JsonBody(body): JsonBody<Answer>,
) -> Result<Json<Run>> {
    let run = service
        .decide_item(&caller, &id, None, |ask| match body.answer {
            Value::String(text) => InboxDecision::answer(ask, text),
            answer => InboxDecision::Answered { answer },
        })
        .await?;
    Ok(Json(service.store.run(&run).await?))
}
