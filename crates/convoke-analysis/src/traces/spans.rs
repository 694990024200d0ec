//! Builds spans from a task's events, following OpenTelemetry's conventions for generative AI.

use convoke_core::config::provider::Wire;
use convoke_core::data::value::{to_text, variant_name};
use convoke_core::prompt::{Message, Prompt, Reply};
use convoke_core::{Event, Request, RunId, TaskId, Time, Work, digest};
use convoke_spec::Cluster;
use convoke_store::Record;
use opentelemetry::trace::{
    SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{SamplingDecision, ShouldSample, SpanData};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

/// The conventions have no operation for a step that is neither an agent nor a workflow, so this name is our own.
const STEP_OPERATION: &str = "step";

/// Builds the spans of one run.
pub(super) struct SpanBuilder<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) request: &'a Request,
    /// The prompts, by the sequence number of their replies. `None` keeps all content out of the spans.
    pub(super) prompts: Option<HashMap<i64, Prompt>>,
}

/// Parses a W3C `traceparent`. The runtime stores only well-formed ones.
fn span_context(traceparent: &str) -> SpanContext {
    let part = |index| traceparent.split('-').nth(index).unwrap_or_default();
    let flags = TraceFlags::new(u8::from_str_radix(part(3), 16).unwrap_or(0));
    SpanContext::new(
        TraceId::from_hex(part(1)).unwrap_or(TraceId::INVALID),
        SpanId::from_hex(part(2)).unwrap_or(SpanId::INVALID),
        flags,
        true,
        TraceState::NONE,
    )
}

/// Whether the sampler wants this run's trace.
pub(super) fn is_sampled(sampler: &dyn ShouldSample, request: &Request, run: &RunId) -> bool {
    let parent = request
        .traceparent
        .as_ref()
        .map(|parent| Context::new().with_remote_span_context(span_context(parent)));
    let trace = span_context(&request.traceparent(run, &TaskId::root())).trace_id();
    sampler.should_sample(parent.as_ref(), trace, "", &SpanKind::Internal, &[], &[]).decision
        == SamplingDecision::RecordAndSample
}

fn system_time(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time.0.try_into().unwrap_or(0))
}

fn set_attribute(span: &mut SpanData, key: &'static str, value: impl Into<opentelemetry::Value>) {
    span.attributes.push(KeyValue::new(key, value));
}

impl SpanBuilder<'_> {
    /// Builds a span for each of a task's calls, and one for the task. The last of `events` must be the task's end.
    /// If the task was reopened, only the events after its previous end are used.
    pub(super) fn task_spans(&self, events: &[Record]) -> Vec<SpanData> {
        let Some((last, earlier)) = events.split_last() else { return Vec::new() };
        let start = earlier
            .iter()
            .rposition(|record| matches!(record.event, Event::TaskEnded { .. }))
            .map_or(0, |index| index + 1);
        let work = events.iter().find_map(|record| {
            if let Event::TaskCreated { assignment } = &record.event { Some(&assignment.work) } else { None }
        });
        let operation = match work {
            Some(Work::Agent(_)) => "invoke_agent",
            Some(Work::Workflow(_)) => "invoke_workflow",
            _ => STEP_OPERATION,
        };
        let mut task = self.span(last, operation, &last.agent);
        task.start_time = system_time(events[start].time);
        // The span up to the task's first end has the id that its calls and children name as their parent. The
        // spans of a reopened task are children of that one.
        if start == 0 {
            let parent = last
                .task
                .parent()
                .map(|parent| self.request.traceparent(&last.run, &parent))
                .or(self.request.traceparent.clone());
            task.span_context = SpanContext::new(
                task.span_context.trace_id(),
                task.parent_span_id,
                TraceFlags::SAMPLED,
                false,
                TraceState::NONE,
            );
            task.parent_span_id =
                parent.as_ref().map_or(SpanId::INVALID, |parent| span_context(parent).span_id());
            task.parent_span_is_remote = last.task.is_root() && parent.is_some();
        }
        match work {
            Some(Work::Agent(_)) => set_attribute(&mut task, "gen_ai.agent.name", last.agent.clone()),
            Some(Work::Workflow(_)) => set_attribute(&mut task, "gen_ai.workflow.name", last.agent.clone()),
            _ => {}
        }
        if self.cluster.peers.contains_key(&last.agent) {
            task.span_kind = SpanKind::Client;
        }
        if let Event::TaskEnded { ending, .. } = &last.event {
            set_attribute(&mut task, "convoke.state", ending.state.as_str());
            if let Some(error) = &ending.error {
                self.set_error(&mut task, variant_name(&error.kind), &error.message);
            }
        }
        let mut spans = self.call_spans(&events[start..]);
        spans.push(task);
        spans
    }

    /// Builds a span for each model call and tool call. A message to a remote agent gets none, because the span of
    /// its task stands for it.
    fn call_spans(&self, events: &[Record]) -> Vec<SpanData> {
        let mut started = HashMap::new();
        let mut spans = Vec::new();
        for record in events {
            match &record.event {
                Event::CallStarted { call, tool, args, .. } => {
                    started.insert(call, (tool, args));
                }
                Event::CallEnded { call, .. }
                | Event::CallLost { call, .. }
                | Event::CallPaused { call, .. } => {
                    if let Some((tool, args)) = started.get(call)
                        && !self.cluster.peers.contains_key(&tool.server)
                    {
                        spans.push(self.tool_span(record, &tool.to_string(), call.as_str(), args));
                    }
                }
                Event::ModelReplied { model, .. } | Event::Summarised { model, .. } => {
                    spans.push(self.model_span(record, model));
                }
                _ => {}
            }
        }
        spans
    }

    /// Builds a span that ends with this record, as a child of the span of the record's task.
    fn span(
        &self,
        Record { run, task, seq, time, event, .. }: &Record,
        operation: &'static str,
        subject: &str,
    ) -> SpanData {
        let parent = span_context(&self.request.traceparent(run, task));
        let id =
            SpanId::from_hex(&digest(format!("{run}#{seq}").as_bytes())[..16]).unwrap_or(SpanId::INVALID);
        let mut attributes = vec![
            KeyValue::new("convoke.run", run.to_string()),
            KeyValue::new("convoke.task", task.to_string()),
        ];
        if operation != STEP_OPERATION {
            attributes.push(KeyValue::new("gen_ai.operation.name", operation));
        }
        if let Some(thread) = &self.request.thread {
            attributes.push(KeyValue::new("gen_ai.conversation.id", thread.clone()));
        }
        SpanData {
            span_context: SpanContext::new(
                parent.trace_id(),
                id,
                TraceFlags::SAMPLED,
                false,
                TraceState::NONE,
            ),
            parent_span_id: parent.span_id(),
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: format!("{operation} {subject}").into(),
            start_time: system_time(*time - event.duration().unwrap_or_default()),
            end_time: system_time(*time),
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("convoke")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        }
    }

    /// An error's message may quote the input, so it is included only if content is.
    fn set_error(&self, span: &mut SpanData, kind: String, message: &str) {
        span.status = Status::error(if self.prompts.is_some() { message.into() } else { kind.clone() });
        set_attribute(span, "error.type", kind);
    }

    fn tool_span(&self, record: &Record, tool: &str, call: &str, args: &Value) -> SpanData {
        let mut span = self.span(record, "execute_tool", tool);
        set_attribute(&mut span, "gen_ai.tool.name", tool.to_owned());
        set_attribute(&mut span, "gen_ai.tool.call.id", call.to_owned());
        set_attribute(&mut span, "mcp.method.name", "tools/call");
        match &record.event {
            Event::CallLost { reason, .. } => self.set_error(&mut span, "lost".into(), reason),
            Event::CallEnded { error: Some(error), .. } => {
                self.set_error(&mut span, "tool_error".into(), error)
            }
            Event::CallEnded { value, .. } if self.prompts.is_some() => {
                set_attribute(&mut span, "gen_ai.tool.call.result", to_text(value).into_owned())
            }
            _ => {}
        }
        if self.prompts.is_some() {
            set_attribute(&mut span, "gen_ai.tool.call.arguments", args.to_string());
        }
        span
    }

    fn model_span(&self, record: &Record, name: &str) -> SpanData {
        let settings = self.cluster.models.get(name);
        let model = settings
            .map(|settings| settings.model.as_str())
            .filter(|model| !model.is_empty())
            .unwrap_or(name);
        let mut span = self.span(record, "chat", model);
        let usage = record.event.usage().copied().unwrap_or_default();
        span.span_kind = SpanKind::Client;
        let provider = match settings.map(|settings| settings.wire) {
            Some(Wire::Anthropic) => "anthropic",
            Some(Wire::Gemini) => "gcp.gemini",
            Some(Wire::Local) => "local",
            _ => "openai",
        };
        set_attribute(&mut span, "gen_ai.provider.name", provider);
        set_attribute(&mut span, "gen_ai.request.model", model.to_owned());
        for (key, count) in [
            ("gen_ai.usage.input_tokens", usage.input_tokens),
            ("gen_ai.usage.output_tokens", usage.output_tokens),
            ("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens),
            ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens),
            ("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
        ] {
            set_attribute(&mut span, key, i64::try_from(count).unwrap_or(i64::MAX));
        }
        if let Some(cost) = usage.cost {
            set_attribute(&mut span, "convoke.cost", cost);
        }
        if let Some(prompt) = self.prompts.as_ref().and_then(|prompts| prompts.get(&record.seq)) {
            set_attribute(
                &mut span,
                "gen_ai.system_instructions",
                json!([text_part(&prompt.system)]).to_string(),
            );
            set_attribute(
                &mut span,
                "gen_ai.input.messages",
                prompt.messages.iter().filter_map(message_json).collect::<Value>().to_string(),
            );
        }
        if self.prompts.is_some()
            && let Event::ModelReplied { reply, .. } = &record.event
        {
            let reason = if reply.calls.is_empty() { "stop" } else { "tool_call" };
            set_attribute(
                &mut span,
                "gen_ai.output.messages",
                json!([{"role": "assistant", "parts": reply_parts(reply), "finish_reason": reason}])
                    .to_string(),
            );
        }
        span
    }
}

fn text_part(content: &str) -> Value {
    json!({"type": "text", "content": content})
}

fn reply_parts(reply: &Reply) -> Value {
    let mut parts = Vec::new();
    if !reply.text.is_empty() {
        parts.push(text_part(&reply.text));
    }
    for call in &reply.calls {
        parts.push(
            json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}),
        );
    }
    Value::Array(parts)
}

fn message_json(message: &Message) -> Option<Value> {
    let (role, parts) = match message {
        Message::User(content) => ("user", json!([text_part(content)])),
        Message::Assistant(reply) => ("assistant", reply_parts(reply)),
        Message::Results(results) => (
            "tool",
            results
                .iter()
                .map(|result| json!({"type": "tool_call_response", "id": result.id, "response": result.text}))
                .collect(),
        ),
        Message::Images(_) => return None,
    };
    Some(json!({"role": role, "parts": parts}))
}
