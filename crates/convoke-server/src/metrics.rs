//! `/metrics`. Counters cover this process's work since it started, and gauges the whole store.

use crate::auth::Caller;
use crate::problem::{Problem, Result};
use crate::service::Service;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use convoke_core::value::word;
use convoke_core::{Event, Millis, Time};
use convoke_runtime::Notice;
use convoke_store::{Record, Scope, birth, now};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use std::sync::atomic::AtomicU64;

type By<M> = Family<Vec<(&'static str, String)>, M>;

pub(crate) struct Metrics {
    runs: By<Histogram>,
    model_calls: By<Histogram>,
    tool_calls: By<Histogram>,
    tokens: By<Counter>,
    cost: By<Counter<f64, AtomicU64>>,
    unpriced_tokens: By<Counter>,
    errors: By<Counter>,
}

impl Default for Metrics {
    fn default() -> Metrics {
        // From 10 ms to 45 minutes.
        let times =
            || By::new_with_constructor((|| Histogram::new(exponential_buckets(0.01, 4.0, 10))) as fn() -> _);
        Metrics {
            runs: times(),
            model_calls: times(),
            tool_calls: times(),
            tokens: By::default(),
            cost: By::default(),
            unpriced_tokens: By::default(),
            errors: By::default(),
        }
    }
}

fn seconds(length: Millis) -> f64 {
    length.0 as f64 / 1_000.0
}

impl Metrics {
    /// Every label comes from the cluster file or from our own enums, so their number is bounded.
    pub(crate) fn hear(&self, notice: &Notice) {
        let Notice::Recorded(request, records) = notice else { return };
        for Record { run, task, time, agent, event, .. } in *records {
            let by = |key, value: &str| vec![("agent", agent.clone()), (key, value.to_owned())];
            let error = |kind: &str| {
                self.errors.get_or_create(&by("kind", kind)).inc();
            };
            if let Event::ModelReplied { model, usage, .. }
            | Event::Summarised { model, usage, .. }
            | Event::Wasted { model, usage } = event
            {
                for (direction, count) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
                    self.tokens
                        .get_or_create(&[by("model", model), vec![("direction", direction.into())]].concat())
                        .inc_by(count);
                }
                if let Some(cost) = usage.cost {
                    self.cost.get_or_create(&by("model", model)).inc_by(cost);
                } else {
                    self.unpriced_tokens.get_or_create(&by("model", model)).inc_by(usage.tokens());
                }
                event
                    .took()
                    .into_iter()
                    .for_each(|ms| self.model_calls.get_or_create(&by("model", model)).observe(seconds(ms)));
            }
            match event {
                Event::CallEnded { error: fault, ms, .. } => {
                    self.tool_calls
                        .get_or_create(&by("outcome", if fault.is_some() { "failed" } else { "ok" }))
                        .observe(seconds(*ms));
                }
                Event::CallLost { .. } => error("call_lost"),
                Event::CallRefused { why, .. } => error(&word(why)),
                Event::AttemptFailed { error: failure } => error(&word(&failure.kind)),
                Event::TaskEnded { ending, .. } if task.is_root() => {
                    self.runs
                        .get_or_create(&vec![("to", request.to.clone()), ("state", ending.state.to_string())])
                        .observe(seconds(time.since(birth(run))));
                }
                _ => {}
            }
        }
    }
}

pub(crate) async fn scrape(State(service): State<Service>, who: Caller) -> Result<impl IntoResponse> {
    who.needs(Scope::Read)?;
    if who.agents.is_some() {
        return Err(crate::problem::Problem::forbidden(
            "the metrics cover every agent, and this token only some",
        ));
    }
    let (tasks, items, mut load) = (
        service.store.open_tasks().await?,
        service.store.open_items(&Default::default()).await?,
        service.pool.load(),
    );
    if !service.is_alone() {
        load.waiting = service.store.backlog().await?.iter().map(|(_, count)| *count as usize).sum();
    }
    let (mut registry, metrics) = (Registry::with_prefix("convoke"), &service.metrics);
    for (name, help, value) in [
        ("queue_depth", "Runs that wait for a worker", load.waiting),
        ("workers_busy", "Runs at work", load.working),
    ] {
        registry.register(name, help, prometheus_client::metrics::gauge::ConstGauge::new(value as i64));
    }
    let [by_state, open, age, up]: [By<Gauge>; 4] = Default::default();
    for (state, count) in tasks {
        by_state.get_or_create(&vec![("state", state)]).set(count);
    }
    for kind in ["approval", "question", "uncertain"] {
        let (count, since) =
            items.iter().find(|item| item.0 == kind).map_or((0, now()), |item| (item.1, Time(item.2)));
        open.get_or_create(&vec![("kind", kind.into())]).set(count);
        age.get_or_create(&vec![("kind", kind.into())]).set(seconds(now().since(since)) as i64);
    }
    for finding in crate::service::lock(&service.health).findings() {
        up.get_or_create(&vec![("kind", finding.kind.into()), ("name", finding.name.clone())])
            .inc_by(finding.result.is_ok().into());
    }
    registry.register("tasks", "Tasks of unfinished runs", by_state);
    registry.register("inbox_items", "What waits for a person", open);
    registry.register("inbox_age_seconds", "How long the oldest item has waited", age);
    registry.register(
        "up",
        "How many of a server's or remote agent's addresses answered the latest probe",
        up,
    );
    registry.register("run_seconds", "From a run's submission to its end", metrics.runs.clone());
    registry.register("model_call_seconds", "Model calls that were answered", metrics.model_calls.clone());
    registry.register("tool_call_seconds", "Tool calls that were answered", metrics.tool_calls.clone());
    registry.register("tokens", "Tokens used", metrics.tokens.clone());
    registry.register("cost", "In the currency of the models' prices", metrics.cost.clone());
    registry.register(
        "unpriced_tokens",
        "Tokens that the cost leaves out, because their model has no price",
        metrics.unpriced_tokens.clone(),
    );
    registry.register(
        "errors",
        "Failed attempts, and calls that were lost or refused",
        metrics.errors.clone(),
    );
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(Problem::unavailable)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
