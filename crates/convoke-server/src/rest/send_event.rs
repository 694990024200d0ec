//! `/v1/events/{name}`: sends a named event to the cluster's triggers and to waiting steps.

use super::idempotency_key_schema;
use crate::error::Result;
use crate::http::extract::{JsonBody, idempotency_key};
use crate::http::route::Route;
use crate::service::Service;
use crate::service::auth::Caller;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use convoke_core::RunId;
use convoke_store::Scope;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::post("/v1/events/{name}", "emit", send_event)
            .summary("Send an event to triggers and to the caller's waiting steps")
            .scopes(&[Scope::Run])
            .header("Idempotency-Key", idempotency_key_schema())
            .body::<Value>()
            .returns::<EventReceipt>(StatusCode::ACCEPTED),
    ]
}

#[derive(Serialize, JsonSchema)]
struct EventReceipt {
    id: i64,
    event: String,
    /// The runs that were waiting for it.
    #[schemars(with = "Vec<String>")]
    runs: Vec<RunId>,
}

async fn send_event(
    State(service): State<Service>,
    caller: Caller,
    Path(name): Path<String>,
    headers: HeaderMap,
    JsonBody(payload): JsonBody<Value>,
) -> Result<(StatusCode, Json<EventReceipt>)> {
    let name = name.trim();
    let sent = service.send_event(&caller, name, payload, idempotency_key(&headers)?).await?;
    Ok((StatusCode::ACCEPTED, Json(EventReceipt { id: sent.id, event: name.into(), runs: sent.runs })))
}
