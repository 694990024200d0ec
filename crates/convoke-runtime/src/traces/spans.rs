//! A task's events as spans, named by OpenTelemetry's conventions for generative AI.

use convoke_core::prompt::{Message, Prompt, Reply};
use convoke_core::provider::Wire;
use convoke_core::value::{to_text, word};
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

pub(super) struct Spans<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) request: &'a Request,
    /// By the event that answered each. `None` leaves all content out.
    pub(super) prompts: Option<HashMap<i64, Prompt>>,
}

/// The runtime takes in only well-formed ones.
fn context(traceparent: &str) -> SpanContext {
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

pub(super) fn is_sampled(sampler: &dyn ShouldSample, request: &Request, run: &RunId) -> bool {
    let parent =
        request.traceparent.as_ref().map(|given| Context::new().with_remote_span_context(context(given)));
    let trace = context(&request.traceparent(run, &TaskId::root())).trace_id();
    sampler.should_sample(parent.as_ref(), trace, "", &SpanKind::Internal, &[], &[]).decision
        == SamplingDecision::RecordAndSample
}

fn moment(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time.0.try_into().unwrap_or(0))
}

fn set(span: &mut SpanData, key: &'static str, value: impl Into<opentelemetry::Value>) {
    span.attributes.push(KeyValue::new(key, value));
}

impl Spans<'_> {
    /// `events` end with the task's end. If it had ended before, only what came since is taken.
    pub(super) fn of_task(&self, events: &[Record]) -> Vec<SpanData> {
        let Some((last, earlier)) = events.split_last() else { return Vec::new() };
        let since = earlier
            .iter()
            .rposition(|record| matches!(record.event, Event::TaskEnded { .. }))
            .map_or(0, |place| place + 1);
        let work = events.iter().find_map(|record| {
            if let Event::TaskCreated { assignment } = &record.event { Some(&assignment.work) } else { None }
        });
        let operation = match work {
            Some(Work::Agent(_)) => "invoke_agent",
            Some(Work::Workflow(_)) => "invoke_workflow",
            _ => "step",
        };
        let mut task = self.span(last, operation, &last.agent);
        task.start_time = moment(events[since].time);
        // The first attempt has the id that the task's calls and children name as their parent. Later ones
        // lie under it.
        if since == 0 {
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
            task.parent_span_id = parent.as_ref().map_or(SpanId::INVALID, |parent| context(parent).span_id());
            task.parent_span_is_remote = last.task.is_root() && parent.is_some();
        }
        match work {
            Some(Work::Agent(_)) => set(&mut task, "gen_ai.agent.name", last.agent.clone()),
            Some(Work::Workflow(_)) => set(&mut task, "gen_ai.workflow.name", last.agent.clone()),
            _ => {}
        }
        if self.cluster.peers.contains_key(&last.agent) {
            task.span_kind = SpanKind::Client;
        }
        if let Event::TaskEnded { ending, .. } = &last.event {
            set(&mut task, "convoke.state", ending.state.as_str());
            ending.error.iter().for_each(|error| self.fail(&mut task, word(&error.kind), &error.message));
        }
        let mut sent = HashMap::new();
        let calls = events[since..].iter().filter_map(|record| match &record.event {
            Event::CallStarted { call, tool, args, .. } => sent.insert(call, (tool, args)).and(None),
            Event::CallEnded { call, .. } | Event::CallLost { call, .. } | Event::CallPaused { call, .. } => {
                let (tool, args) =
                    sent.get(call).filter(|(tool, _)| !self.cluster.peers.contains_key(&tool.server))?;
                Some(self.of_tool(record, &tool.to_string(), call.as_str(), args))
            }
            Event::ModelReplied { model, .. } | Event::Summarised { model, .. } => {
                Some(self.of_model(record, model))
            }
            _ => None,
        });
        calls.chain([task]).collect()
    }

    /// A span under the record's task, for the call that the record ends.
    fn span(
        &self,
        Record { run, task, seq, time, event, .. }: &Record,
        operation: &'static str,
        subject: &str,
    ) -> SpanData {
        let parent = context(&self.request.traceparent(run, task));
        let id =
            SpanId::from_hex(&digest(format!("{run}#{seq}").as_bytes())[..16]).unwrap_or(SpanId::INVALID);
        let mut attributes = vec![
            KeyValue::new("convoke.run", run.to_string()),
            KeyValue::new("convoke.task", task.to_string()),
        ];
        attributes.extend((operation != "step").then(|| KeyValue::new("gen_ai.operation.name", operation)));
        attributes.extend(
            self.request.thread.clone().map(|thread| KeyValue::new("gen_ai.conversation.id", thread)),
        );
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
            start_time: moment(*time - event.took().unwrap_or_default()),
            end_time: moment(*time),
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

    /// An error's text may quote what was asked, so it counts as content.
    fn fail(&self, span: &mut SpanData, kind: String, message: &str) {
        span.status = Status::error(if self.prompts.is_some() { message.into() } else { kind.clone() });
        set(span, "error.type", kind);
    }

    fn of_tool(&self, record: &Record, tool: &str, call: &str, args: &Value) -> SpanData {
        let mut span = self.span(record, "execute_tool", tool);
        set(&mut span, "gen_ai.tool.name", tool.to_owned());
        set(&mut span, "gen_ai.tool.call.id", call.to_owned());
        set(&mut span, "mcp.method.name", "tools/call");
        match &record.event {
            Event::CallLost { reason, .. } => self.fail(&mut span, "lost".into(), reason),
            Event::CallEnded { error: Some(error), .. } => self.fail(&mut span, "tool_error".into(), error),
            Event::CallEnded { value, .. } if self.prompts.is_some() => {
                set(&mut span, "gen_ai.tool.call.result", to_text(value).into_owned())
            }
            _ => {}
        }
        if self.prompts.is_some() {
            set(&mut span, "gen_ai.tool.call.arguments", args.to_string());
        }
        span
    }

    fn of_model(&self, record: &Record, name: &str) -> SpanData {
        let settings = self.cluster.models.get(name);
        let model = settings
            .map(|settings| settings.model.as_str())
            .filter(|model| !model.is_empty())
            .unwrap_or(name);
        let (mut span, usage) =
            (self.span(record, "chat", model), record.event.usage().copied().unwrap_or_default());
        span.span_kind = SpanKind::Client;
        let provider = match settings.map(|settings| settings.wire) {
            Some(Wire::Anthropic) => "anthropic",
            Some(Wire::Gemini) => "gcp.gemini",
            Some(Wire::Local) => "local",
            _ => "openai",
        };
        set(&mut span, "gen_ai.provider.name", provider);
        set(&mut span, "gen_ai.request.model", model.to_owned());
        for (key, count) in [
            ("gen_ai.usage.input_tokens", usage.input_tokens),
            ("gen_ai.usage.output_tokens", usage.output_tokens),
            ("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens),
            ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens),
            ("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
        ] {
            set(&mut span, key, i64::try_from(count).unwrap_or(i64::MAX));
        }
        usage.cost.into_iter().for_each(|cost| set(&mut span, "convoke.cost", cost));
        if let Some(prompt) = self.prompts.as_ref().and_then(|prompts| prompts.get(&record.seq)) {
            set(&mut span, "gen_ai.system_instructions", json!([text(&prompt.system)]).to_string());
            set(
                &mut span,
                "gen_ai.input.messages",
                prompt.messages.iter().filter_map(message).collect::<Value>().to_string(),
            );
        }
        if let (Some(_), Event::ModelReplied { reply, .. }) = (&self.prompts, &record.event) {
            let reason = if reply.calls.is_empty() { "stop" } else { "tool_call" };
            set(
                &mut span,
                "gen_ai.output.messages",
                json!([{"role": "assistant", "parts": parts(reply), "finish_reason": reason}]).to_string(),
            );
        }
        span
    }
}

fn text(content: &str) -> Value {
    json!({"type": "text", "content": content})
}

fn parts(reply: &Reply) -> Value {
    let calls = reply.calls.iter().map(
        |call| json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}),
    );
    (!reply.text.is_empty()).then(|| text(&reply.text)).into_iter().chain(calls).collect()
}

fn message(message: &Message) -> Option<Value> {
    let (role, parts) = match message {
        Message::User(said) => ("user", json!([text(said)])),
        Message::Assistant(reply) => ("assistant", parts(reply)),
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
