//! Probing servers and remote agents, and the routes that a load balancer asks.

use crate::service::{Generation, Service, lock};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use convoke_runtime::doctor::Finding;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::{AbortHandle, JoinSet};

/// A load balancer waits little longer.
const PATIENCE: Duration = Duration::from_secs(2);
/// What has not answered a probe by then is shown as down, until it does.
const SILENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Health {
    /// From each one's latest probe, by kind and name.
    probed: BTreeMap<(&'static str, String), Vec<Finding>>,
    /// Why the cluster file on disk is not the one in use.
    pub(crate) refused: Option<String>,
}

impl Health {
    /// Servers come first.
    pub(crate) fn findings(&self) -> impl Iterator<Item = &Finding> {
        let (servers, agents): (Vec<_>, Vec<_>) =
            self.probed.values().flatten().partition(|it| it.kind == "server");
        servers.into_iter().chain(agents)
    }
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
        .chain(health.findings().map(|it| (it.kind, it.name.as_str(), it.result.is_ok())))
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

/// Each server and agent is probed by a task of its own, so that one that hangs delays no other.
pub(crate) async fn probe(service: Service) {
    let mut generations = service.generations();
    let (mut probes, mut latest) = (JoinSet::new(), HashMap::<_, AbortHandle>::new());
    loop {
        let current = generations.borrow_and_update().clone();
        // A new file may change the workflows that it takes. If the store is down, the sweep says so.
        drop(current.runtime.enlist().await);
        current.runtime.release_ended().await;
        let probed = current.runtime.probed().await;
        lock(&service.health).probed.retain(|key, _| probed.contains(key));
        while probes.try_join_next().is_some() {}
        for key in probed {
            if latest.get(&key).is_none_or(AbortHandle::is_finished) {
                latest.insert(key.clone(), probes.spawn(probe_one(service.clone(), current.clone(), key)));
            }
        }
        let pause = current.settings().probe;
        drop(current);
        if tokio::time::timeout(pause.into(), generations.changed()).await.is_ok() {
            probes.abort_all();
            latest.clear();
        }
    }
}

async fn probe_one(service: Service, current: Arc<Generation>, (kind, name): (&'static str, String)) {
    let record = |findings: Vec<Finding>| {
        let before =
            lock(&service.health).probed.insert((kind, name.clone()), findings.clone()).unwrap_or_default();
        for Finding { kind, name, result } in findings.iter().filter(|finding| !before.contains(finding)) {
            match result {
                Ok(via) => tracing::info!(kind, name, via, "reachable"),
                Err(error) => tracing::warn!(kind, name, error, "not reachable"),
            }
        }
    };
    let mut probe = current.runtime.probe(kind, &name);
    let findings = match tokio::time::timeout(SILENCE, &mut probe).await {
        Ok(findings) => findings,
        Err(_) => {
            let why = format!("the {kind} `{name}` has not answered for {} seconds", SILENCE.as_secs());
            record(vec![Finding { kind, name: name.clone(), result: Err(why) }]);
            probe.await
        }
    };
    record(findings);
    if kind == "agent" {
        for item in service.store.asked_by(&name).await.unwrap_or_default() {
            drop(current.runtime.withdraw_if_settled(&item).await);
        }
    }
}
