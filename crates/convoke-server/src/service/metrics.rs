//! Prometheus metrics. Counters cover this process's work since it started, and gauges cover the whole store.

use crate::error::{ApiError, Result};
use crate::service::{Service, lock};
use convoke_core::data::value::variant_name;
use convoke_core::{Event, Millis, Time};
use convoke_runtime::Notice;
use convoke_store::{Record, now, submission_time};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use std::sync::atomic::AtomicU64;

/// A family of metrics, with one for each set of labels.
type Labeled<M> = Family<Vec<(&'static str, String)>, M>;

/// The counters and histograms, which are updated as events are recorded.
pub(crate) struct Metrics {
    runs: Labeled<Histogram>,
    model_calls: Labeled<Histogram>,
    tool_calls: Labeled<Histogram>,
    tokens: Labeled<Counter>,
    cost: Labeled<Counter<f64, AtomicU64>>,
    unpriced_tokens: Labeled<Counter>,
    errors: Labeled<Counter>,
}

impl Default for Metrics {
    fn default() -> Metrics {
        // The buckets go from 10 ms to about 45 minutes.
        let durations = || {
            Labeled::new_with_constructor(
                (|| Histogram::new(exponential_buckets(0.01, 4.0, 10))) as fn() -> _,
            )
        };
        Metrics {
            runs: durations(),
            model_calls: durations(),
            tool_calls: durations(),
            tokens: Labeled::default(),
            cost: Labeled::default(),
            unpriced_tokens: Labeled::default(),
            errors: Labeled::default(),
        }
    }
}

fn seconds(length: Millis) -> f64 {
    length.0 as f64 / 1_000.0
}

impl Metrics {
    /// Counts the events in `notice`.
    ///
    /// Every label comes from the cluster file or from our own enums, so their number is bounded.
    pub(crate) fn record(&self, notice: &Notice) {
        let Notice::Recorded(request, records) = notice else { return };
        for Record { run, task, time, agent, event, .. } in *records {
            let labels = |key, value: &str| vec![("agent", agent.clone()), (key, value.to_owned())];
            let count_error = |kind: &str| {
                self.errors.get_or_create(&labels("kind", kind)).inc();
            };
            if let Event::ModelReplied { model, usage, .. }
            | Event::Summarised { model, usage, .. }
            | Event::Wasted { model, usage } = event
            {
                let mut labels = labels("model", model);
                if let Some(cost) = usage.cost {
                    self.cost.get_or_create(&labels).inc_by(cost);
                } else {
                    self.unpriced_tokens.get_or_create(&labels).inc_by(usage.tokens());
                }
                if let Some(duration) = event.duration() {
                    self.model_calls.get_or_create(&labels).observe(seconds(duration));
                }
                for (direction, count) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
                    labels.push(("direction", direction.into()));
                    self.tokens.get_or_create(&labels).inc_by(count);
                    labels.pop();
                }
            }
            match event {
                Event::CallEnded { error: call_error, ms, .. } => {
                    self.tool_calls
                        .get_or_create(&labels("outcome", if call_error.is_some() { "failed" } else { "ok" }))
                        .observe(seconds(*ms));
                }
                Event::CallLost { .. } => count_error("call_lost"),
                Event::CallRefused { why, .. } => count_error(&variant_name(why)),
                Event::AttemptFailed { error: failure } => count_error(&variant_name(&failure.kind)),
                Event::TaskEnded { ending, .. } if task.is_root() => {
                    self.runs
                        .get_or_create(&vec![("to", request.to.clone()), ("state", ending.state.to_string())])
                        .observe(seconds(time.since(submission_time(run))));
                }
                _ => {}
            }
        }
    }
}

/// Reads the gauges, and returns every metric in the OpenMetrics text format.
pub(crate) async fn render_metrics(service: &Service) -> Result<String> {
    let tasks = service.store.open_tasks().await?;
    let items = service.store.open_items(&Default::default()).await?;
    let mut load = service.pool.load();
    if !service.schedules_own_runs() {
        load.waiting = service.store.backlog().await?.iter().map(|(_, count)| *count as usize).sum();
    }
    let metrics = &service.metrics;
    let mut registry = Registry::with_prefix("convoke");
    registry.register("queue_depth", "Runs that wait for a worker", ConstGauge::new(load.waiting as i64));
    registry.register("workers_busy", "Runs at work", ConstGauge::new(load.working as i64));
    let by_state: Labeled<Gauge> = Labeled::default();
    for (state, count) in tasks {
        by_state.get_or_create(&vec![("state", state)]).set(count);
    }
    let open: Labeled<Gauge> = Labeled::default();
    let age: Labeled<Gauge> = Labeled::default();
    for kind in ["approval", "question", "uncertain"] {
        let (count, since) = match items.iter().find(|(item_kind, ..)| item_kind == kind) {
            Some((_, count, oldest)) => (*count, Time(*oldest)),
            None => (0, now()),
        };
        open.get_or_create(&vec![("kind", kind.into())]).set(count);
        age.get_or_create(&vec![("kind", kind.into())]).set(seconds(now().since(since)) as i64);
    }
    let up: Labeled<Gauge> = Labeled::default();
    for finding in lock(&service.health).findings() {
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
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(ApiError::unavailable)?;
    Ok(text)
}
