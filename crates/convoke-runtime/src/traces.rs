//! OpenTelemetry. When a task ends, its spans are made from its journal, with ids that follow from the run's.
//! So a trace goes on across restarts and processes, and a run that nobody traces pays nothing.

mod spans;

use crate::{Notice, Progress, Runtime, replay};
use convoke_core::{Event, Request, RunId, TaskId};
use convoke_store::Record;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Config, SpanData, SpanExporter as _};
use spans::Spans;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

const DELAY: Duration = Duration::from_millis(500);
const BATCH: usize = 512;
/// While the collector is slow, further tasks' spans are dropped.
const BACKLOG: usize = 100_000;

pub(crate) struct Tracer {
    /// Locked during an export, so that closing waits for it.
    exporter: tokio::sync::Mutex<Result<SpanExporter, String>>,
    config: Config,
    with_content: bool,
    /// The events that have ended tasks.
    ended: Mutex<Vec<(RunId, TaskId, i64)>>,
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_lowercase()).filter(|value| !value.is_empty())
}

impl Tracer {
    pub(crate) fn from_environment() -> Option<Tracer> {
        let has_endpoint = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
            .into_iter()
            .any(|name| variable(name).is_some());
        let is_wanted =
            variable("OTEL_TRACES_EXPORTER").map_or(has_endpoint, |exporters| exporters.contains("otlp"));
        if !is_wanted || variable("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return None;
        }
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
        let resource =
            if is_named { Resource::builder() } else { Resource::builder().with_service_name("convoke") }
                .build();
        let mut exporter = match variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
            .or_else(|| variable("OTEL_EXPORTER_OTLP_PROTOCOL"))
            .as_deref()
        {
            Some("grpc") => {
                Err("Convoke does not speak gRPC. Use `http/protobuf`, usually on port 4318".into())
            }
            // The library's own default is JSON, and the specification's is protobuf.
            other => SpanExporter::builder()
                .with_http()
                .with_protocol(if other == Some("http/json") {
                    Protocol::HttpJson
                } else {
                    Protocol::HttpBinary
                })
                .build()
                .map_err(|why| why.to_string()),
        };
        exporter.iter_mut().for_each(|exporter| exporter.set_resource(&resource));
        let with_content = matches!(
            variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").as_deref(),
            Some("true" | "span_only" | "span_and_event")
        );
        Some(Tracer {
            exporter: exporter.into(),
            config: Config::default(),
            with_content,
            ended: Mutex::default(),
        })
    }
}

impl Runtime {
    pub(crate) fn trace(&self, request: &Request, records: &[Record]) {
        let Some(tracer) = &self.0.tracer else { return };
        for Record { run, task, seq, .. } in
            records.iter().filter(|record| matches!(record.event, Event::TaskEnded { .. }))
        {
            let mut ended = tracer.ended.lock().unwrap_or_else(PoisonError::into_inner);
            if ended.len() < BACKLOG && spans::is_sampled(&*tracer.config.sampler, request, run) {
                ended.push((run.clone(), task.clone(), *seq));
                if ended.len() == 1 {
                    let runtime = self.clone();
                    tokio::spawn(async move {
                        tokio::time::sleep(DELAY).await;
                        runtime.export_spans().await;
                    });
                }
            }
        }
    }

    pub(crate) async fn export_spans(&self) {
        let Some(tracer) = &self.0.tracer else { return };
        let (exporter, mut by_run) = (tracer.exporter.lock().await, HashMap::<_, Vec<_>>::new());
        for (run, task, seq) in
            std::mem::take(&mut *tracer.ended.lock().unwrap_or_else(PoisonError::into_inner))
        {
            by_run.entry(run).or_default().push((task, seq));
        }
        let exported = async {
            let (mut spans, mut left) = (Vec::new(), by_run.len());
            for (run, ended) in by_run {
                spans.extend(
                    self.spans(&run, ended, tracer.with_content).await.map_err(|why| why.to_string())?,
                );
                left -= 1;
                while spans.len() >= BATCH || left == 0 && !spans.is_empty() {
                    let batch = spans.split_off(spans.len().saturating_sub(BATCH));
                    exporter.as_ref()?.export(batch).await.map_err(|why| why.to_string())?;
                }
            }
            Ok::<_, String>(())
        };
        if let Err(why) = exported.await {
            self.tell(Notice::Progress(
                None,
                Progress::Setback(self.mask(format!("traces could not be exported: {why}"))),
            ));
        }
    }

    async fn spans(
        &self,
        run: &RunId,
        ended: Vec<(TaskId, i64)>,
        with_content: bool,
    ) -> convoke_store::Result<Vec<SpanData>> {
        let (store, mut prompts, mut spans) = (&self.0.store, HashMap::new(), Vec::new());
        let Some(Record { event: Event::RunStarted { request }, .. }) =
            store.some_events(run, 0, 1).await?.pop()
        else {
            return Ok(spans);
        };
        if with_content {
            let ((kept, catalog), journal) = (store.beginnings(run).await?, store.events(run, 0).await?);
            replay::prompts(
                &self.0.models,
                (Arc::new(kept), catalog),
                &journal,
                false,
                |task, record, prompt| {
                    prompts.extend(
                        record
                            .filter(|_| ended.iter().any(|(other, _)| other == task))
                            .map(|record| (record.seq, prompt.clone())),
                    );
                },
            );
        }
        let maker =
            Spans { cluster: &self.0.cluster, request: &request, prompts: with_content.then_some(prompts) };
        for (task, seq) in ended {
            let events = store.task_events(run, &task).await?;
            spans.extend(maker.of_task(&events[..events.partition_point(|record| record.seq <= seq)]));
        }
        Ok(spans)
    }
}
