//! Exports OpenTelemetry traces.
//!
//! When a task ends, its spans are built from its journal, with ids derived from the run's id. So a trace continues
//! across restarts and processes, and a run that is not traced costs nothing.

mod spans;

use crate::replay::visit_prompts;
use convoke_core::prompt::Prompt;
use convoke_core::{Event, Request, RunId, TaskId};
use convoke_models::Models;
use convoke_spec::Cluster;
use convoke_store::{Record, Store};
use futures::future::BoxFuture;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Config, SpanData, SpanExporter as _};
use spans::SpanBuilder;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

/// The most spans in one request to the collector.
const BATCH_SIZE: usize = 512;
/// The most tasks that wait for export. While the collector is too slow, the spans of further tasks are dropped.
const MAX_QUEUED_TASKS: usize = 100_000;

/// Queues the tasks that have ended, and exports their spans on request.
pub struct Tracer {
    /// This stays locked during an export, so that the final export at shutdown waits for one in progress.
    exporter: tokio::sync::Mutex<Result<SpanExporter, ExportError>>,
    config: Config,
    /// Whether spans include prompts, replies, arguments and results.
    with_content: bool,
    queue: Mutex<Vec<EndedTask>>,
}

/// What the spans are built from.
#[derive(Clone, Copy)]
pub struct TraceSource<'a> {
    pub store: &'a Store,
    pub cluster: &'a Cluster,
    pub models: &'a Models,
}

/// Why spans could not be exported.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ExportError(String);

impl ExportError {
    fn new(cause: impl ToString) -> ExportError {
        ExportError(cause.to_string())
    }
}

struct EndedTask {
    run: RunId,
    task: TaskId,
    /// The sequence number of the event that ended the task.
    seq: i64,
}

impl Tracer {
    /// Reads the standard `OTEL_*` variables. Returns `None` if they do not ask for traces.
    pub fn from_environment() -> Option<Tracer> {
        let has_endpoint = env_value("OTEL_EXPORTER_OTLP_ENDPOINT").is_some()
            || env_value("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").is_some();
        let is_enabled = match env_value("OTEL_TRACES_EXPORTER") {
            Some(exporters) => exporters.contains("otlp"),
            None => has_endpoint,
        };
        if !is_enabled || env_value("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return None;
        }
        let with_content = matches!(
            env_value("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").as_deref(),
            Some("true" | "span_only" | "span_and_event")
        );
        Some(Tracer {
            exporter: tokio::sync::Mutex::new(build_exporter()),
            config: Config::default(),
            with_content,
            queue: Mutex::default(),
        })
    }

    /// Queues the tasks that these records end. Returns `true` if that started a new batch, in which case the
    /// caller must schedule an [`export`](Self::export).
    pub fn queue_ended_tasks(&self, request: &Request, records: &[Record]) -> bool {
        let mut started_batch = false;
        for Record { run, task, seq, event, .. } in records {
            if !matches!(event, Event::TaskEnded { .. }) {
                continue;
            }
            let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
            if queue.len() < MAX_QUEUED_TASKS && spans::is_sampled(&*self.config.sampler, request, run) {
                started_batch |= queue.is_empty();
                queue.push(EndedTask { run: run.clone(), task: task.clone(), seq: *seq });
            }
        }
        started_batch
    }

    /// Exports the spans of all queued tasks. After an error, the remaining spans are dropped. `on_error` is called
    /// before the next export can begin, so that a process does not exit with an error unreported.
    pub fn export<'a>(
        &'a self,
        source: TraceSource<'a>,
        on_error: &'a (dyn Fn(ExportError) + Sync),
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let exporter = self.exporter.lock().await;
            if let Err(error) = self.export_queue(&exporter, source).await {
                on_error(error);
            }
        })
    }

    async fn export_queue(
        &self,
        exporter: &Result<SpanExporter, ExportError>,
        source: TraceSource<'_>,
    ) -> Result<(), ExportError> {
        let tasks_by_run = self.take_queue();
        let mut runs_left = tasks_by_run.len();
        let mut spans = Vec::new();
        for (run, tasks) in tasks_by_run {
            spans.extend(self.build_spans(source, &run, &tasks).await.map_err(ExportError::new)?);
            runs_left -= 1;
            while spans.len() >= BATCH_SIZE || (runs_left == 0 && !spans.is_empty()) {
                let batch = spans.split_off(spans.len().saturating_sub(BATCH_SIZE));
                let exporter = exporter.as_ref().map_err(ExportError::clone)?;
                exporter.export(batch).await.map_err(ExportError::new)?;
            }
        }
        Ok(())
    }

    fn take_queue(&self) -> HashMap<RunId, Vec<EndedTask>> {
        let queue = std::mem::take(&mut *self.queue.lock().unwrap_or_else(PoisonError::into_inner));
        let mut tasks_by_run: HashMap<RunId, Vec<EndedTask>> = HashMap::new();
        for ended in queue {
            tasks_by_run.entry(ended.run.clone()).or_default().push(ended);
        }
        tasks_by_run
    }

    async fn build_spans(
        &self,
        source: TraceSource<'_>,
        run: &RunId,
        tasks: &[EndedTask],
    ) -> convoke_store::Result<Vec<SpanData>> {
        let first = source.store.events_page(run, 0, 1).await?.pop();
        let Some(Record { event: Event::RunStarted { request }, .. }) = first else {
            return Ok(Vec::new());
        };
        let prompts = if self.with_content { Some(rebuild_prompts(source, run, tasks).await?) } else { None };
        let builder = SpanBuilder { cluster: source.cluster, request: &request, prompts };
        let mut spans = Vec::new();
        for ended in tasks {
            let events = source.store.task_events(run, &ended.task).await?;
            // The task may have been reopened since, and its later events belong to a later export.
            let end = events.partition_point(|record| record.seq <= ended.seq);
            spans.extend(builder.task_spans(&events[..end]));
        }
        Ok(spans)
    }
}

/// The prompts of these tasks, by the sequence number of their replies.
async fn rebuild_prompts(
    source: TraceSource<'_>,
    run: &RunId,
    tasks: &[EndedTask],
) -> convoke_store::Result<HashMap<i64, Prompt>> {
    let (definitions, catalog) = source.store.definitions_of_run(run).await?;
    let journal = source.store.events(run, 0).await?;
    let mut prompts = HashMap::new();
    visit_prompts(source.models, Arc::new(definitions), catalog, &journal, false, |task, reply, prompt| {
        if let Some(reply) = reply
            && tasks.iter().any(|ended| ended.task == *task)
        {
            prompts.insert(reply.seq, prompt.clone());
        }
    });
    Ok(prompts)
}

fn build_exporter() -> Result<SpanExporter, ExportError> {
    let protocol_name =
        env_value("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or_else(|| env_value("OTEL_EXPORTER_OTLP_PROTOCOL"));
    let protocol = match protocol_name.as_deref() {
        Some("grpc") => {
            return Err(ExportError::new(
                "Convoke does not speak gRPC. Use `http/protobuf`, usually on port 4318",
            ));
        }
        Some("http/json") => Protocol::HttpJson,
        // The specification's default is protobuf, whereas the library's would be JSON.
        _ => Protocol::HttpBinary,
    };
    let mut exporter =
        SpanExporter::builder().with_http().with_protocol(protocol).build().map_err(ExportError::new)?;
    let has_service_name = env_value("OTEL_SERVICE_NAME").is_some()
        || env_value("OTEL_RESOURCE_ATTRIBUTES")
            .is_some_and(|attributes| attributes.contains("service.name="));
    let mut resource = Resource::builder();
    if !has_service_name {
        resource = resource.with_service_name("convoke");
    }
    exporter.set_resource(&resource.build());
    Ok(exporter)
}

/// An environment variable, trimmed and in lower case. An empty one counts as unset.
fn env_value(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_lowercase();
    if value.is_empty() { None } else { Some(value) }
}
