//! The routes for load balancers and Prometheus. Both `serve` and `worker` have them.

use crate::error::{ApiError, Result};
use crate::http::route::Route;
use crate::service::auth::Caller;
use crate::service::metrics::render_metrics;
use crate::service::{Service, lock};
use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use convoke_store::Scope;
use schemars::JsonSchema;
use serde::Serialize;
use std::time::Duration;

/// These are short, since a load balancer does not wait much longer.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);
const SCHEDULER_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) fn routes() -> Vec<Route> {
    vec![
        Route::get("/healthz", "health", liveness)
            .summary("Whether the process answers")
            .returns::<Liveness>(StatusCode::OK),
        Route::get("/readyz", "readiness", readiness)
            .summary("Whether it takes work. 503, with the same body, if not")
            .returns::<Readiness>(StatusCode::OK),
        Route::get("/metrics", "metrics", scrape_metrics)
            .summary("Figures for Prometheus")
            .scopes(&[Scope::Read])
            .returns_text("application/openmetrics-text"),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Liveness {
    status: String,
}

async fn liveness() -> Json<Liveness> {
    Json(Liveness { status: "ok".into() })
}

#[derive(Serialize, JsonSchema)]
struct Readiness {
    status: ReadinessStatus,
    checks: Vec<ReadinessCheck>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ReadinessStatus {
    Ready,
    Degraded,
    Draining,
    Unready,
}

#[derive(Serialize, JsonSchema)]
struct ReadinessCheck {
    kind: String,
    name: String,
    ok: bool,
}

/// An MCP server or a remote agent that is down only makes the status `degraded`. If it made it `unready`,
/// the load balancer would drop every replica at once, even for the runs that do not need it.
///
/// This route takes no token, so it gives no reasons.
async fn readiness(State(service): State<Service>) -> (StatusCode, Json<Readiness>) {
    let check =
        |kind: &str, name: &str, ok: bool| ReadinessCheck { kind: kind.into(), name: name.into(), ok };
    let store_is_up =
        matches!(tokio::time::timeout(STORE_TIMEOUT, service.store.summary("")).await, Ok(Ok(_)));
    let has_scheduler = service.worker_agents.is_some();
    let scheduler_is_down = has_scheduler && !scheduler_responds(&service).await;

    let health = lock(&service.health);
    let store_name = if service.store.is_postgres() { "postgres" } else { "journal" };
    let mut checks = vec![
        check("store", store_name, store_is_up),
        check("file", "cluster", health.reload_error.is_none()),
    ];
    if has_scheduler {
        checks.push(check("scheduler", "temporal", !scheduler_is_down));
    }
    for finding in health.findings() {
        checks.push(check(finding.kind, &finding.name, finding.result.is_ok()));
    }
    let (code, status) = if service.draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, ReadinessStatus::Draining)
    } else if !store_is_up || scheduler_is_down {
        (StatusCode::SERVICE_UNAVAILABLE, ReadinessStatus::Unready)
    } else if checks.iter().all(|check| check.ok) {
        (StatusCode::OK, ReadinessStatus::Ready)
    } else {
        (StatusCode::OK, ReadinessStatus::Degraded)
    };
    (code, Json(Readiness { status, checks }))
}

/// Waits briefly, since just after the start the scheduler's first response may still be on its way.
async fn scheduler_responds(service: &Service) -> bool {
    let mut reachable = service.scheduler_is_reachable.subscribe();
    tokio::time::timeout(SCHEDULER_TIMEOUT, reachable.wait_for(|is_reachable| *is_reachable)).await.is_ok()
}

async fn scrape_metrics(State(service): State<Service>, caller: Caller) -> Result<impl IntoResponse> {
    caller.require_scope(Scope::Read)?;
    if caller.agents.is_some() {
        return Err(ApiError::forbidden("the metrics cover every agent, and this token only some"));
    }
    let text = render_metrics(&service).await?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
