//! Probing servers and remote agents, and the routes that a load balancer asks.

use crate::service::{Service, lock};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use convoke_runtime::doctor::Finding;
use serde_json::{Value, json};

/// A load balancer waits little longer.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Health {
    /// From the latest probe.
    pub(crate) findings: Vec<Finding>,
    /// Why the cluster file on disk is not the one in use.
    pub(crate) refused: Option<String>,
}

pub(crate) fn routes() -> Router<Service> {
    Router::new().route("/healthz", get(async || Json(json!({"status": "ok"})))).route("/readyz", get(ready))
}

/// An MCP server or an agent that is down does not make us unready: every replica would leave together, and
/// take the runs that do not need it along. This route takes no token, so it gives no reasons.
async fn ready(State(service): State<Service>) -> (StatusCode, Json<Value>) {
    let has_store = matches!(tokio::time::timeout(PATIENCE, service.store.head("")).await, Ok(Ok(_)));
    let mut scheduler = service.has_scheduler.subscribe();
    // Just after the start, its first answer may be on the way.
    let has_scheduler = match service.crew {
        Some(_) => {
            Some(tokio::time::timeout(PATIENCE / 4, scheduler.wait_for(|answers| *answers)).await.is_ok())
        }
        None => None,
    };
    let health = lock(&service.health);
    let own = [
        ("store", if service.store.is_postgres() { "postgres" } else { "journal" }, has_store),
        ("file", "cluster", health.refused.is_none()),
    ];
    let checks: Vec<_> = own
        .into_iter()
        .chain(has_scheduler.map(|ok| ("scheduler", "temporal", ok)))
        .chain(health.findings.iter().map(|it| (it.kind, it.name.as_str(), it.result.is_ok())))
        .collect();
    let (code, status) = match () {
        _ if service.draining.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
        _ if !has_store || has_scheduler == Some(false) => (StatusCode::SERVICE_UNAVAILABLE, "unready"),
        _ if checks.iter().all(|(.., ok)| *ok) => (StatusCode::OK, "ready"),
        _ => (StatusCode::OK, "degraded"),
    };
    let checks: Value =
        checks.iter().map(|(kind, name, ok)| json!({"kind": kind, "name": name, "ok": ok})).collect();
    (code, Json(json!({"status": status, "checks": checks})))
}

pub(crate) async fn probe(service: Service) {
    let mut generations = service.generations();
    loop {
        let current = generations.borrow_and_update().clone();
        // A new file may change the workflows that it takes. If the store is down, the sweep says so.
        drop(current.runtime.enlist().await);
        current.runtime.release_ended().await;
        let (findings, pause) = (current.runtime.probe().await, current.settings().probe);
        let before = std::mem::replace(&mut lock(&service.health).findings, findings.clone());
        for Finding { kind, name, result } in findings.iter().filter(|finding| !before.contains(finding)) {
            match result {
                Ok(via) => tracing::info!(kind, name, via, "reachable"),
                Err(error) => tracing::warn!(kind, name, error, "not reachable"),
            }
        }
        for name in current.cluster().peers.keys() {
            for item in service.store.asked_by(name).await.unwrap_or_default() {
                drop(current.runtime.withdraw_if_settled(&item).await);
            }
        }
        drop(current);
        drop(tokio::time::timeout(pause.into(), generations.changed()).await);
    }
}
