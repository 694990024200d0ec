//! The part of a task's state that tracks its tool calls, and what its model is shown of them.

use super::Task;
use crate::config::tool::{Rule, ToolName};
use crate::data::file::FileRef;
use crate::data::id::{CallId, CallOrigin};
use crate::data::value;
use crate::journal::changes::HeldWrite;
use crate::journal::event::RefusalReason;
use crate::journal::pause::{Pause, PauseKind};
use crate::task::transcript::TurnFailure;
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A call that this process has started for a task, and whose outcome has not been recorded yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InFlightCall {
    Model,
    Cache,
    Tool(CallId),
    FollowRemote,
    CancelRemote,
}

/// Tells a `tool` step's calls apart across attempts, so that a write is not repeated.
#[derive(Debug, PartialEq)]
pub(crate) struct ToolStepState {
    /// How many calls came before the current one. An attempt that finds a write done or in doubt makes no new call.
    pub(super) earlier_calls: u32,
    /// The arguments as the parent gave them, before any person's edit.
    pub(super) original_args: Option<Value>,
}

/// The history of one tool call, which may be sent more than once.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct CallRecord {
    /// `None` for a built-in tool and for a call that was refused before it was ever sent.
    pub(crate) sent: Option<SentToolRequest>,
    /// What a model's call would have sent, if it was held.
    pub(crate) held: Option<Arc<HeldWrite>>,
    pub(crate) sends: u32,
    /// How many sends got no reply, not counting those that Convoke cut short by stopping.
    pub(crate) losses: u32,
    /// Why the latest send got no reply. `None` if the process stopped first.
    pub(crate) loss_reason: Option<String>,
    pub(crate) paused: Option<Arc<Pause>>,
    /// How often the call has been paused since it was last sent from the start.
    pub(crate) pauses: u32,
    pub(crate) result: Option<CallResult>,
    /// What a model is shown, where the value or the error would not read the same.
    pub(super) verbatim: Option<String>,
}

/// What was sent to a server, and under which rule.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SentToolRequest {
    pub(crate) tool: ToolName,
    pub(crate) args: Arc<Value>,
    pub(crate) rule: Rule,
    pub(crate) repeatable: bool,
    pub(crate) approved_by: Option<String>,
}

/// How a tool call ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CallResult {
    Value(Arc<Value>),
    Error(String),
    Refused(RefusalReason, String),
}

impl CallRecord {
    pub(crate) fn is_write(&self) -> bool {
        self.sent.as_ref().is_some_and(|sent| sent.rule > Rule::Read)
    }

    /// A write that was sent, has no reply, and is not merely paused.
    pub(crate) fn is_open_write(&self) -> bool {
        self.is_write() && self.result.is_none() && self.paused.is_none()
    }

    fn text_of(&self, result: &CallResult) -> String {
        match result {
            CallResult::Value(value) => {
                self.verbatim.clone().unwrap_or_else(|| value::to_text(value).into_owned())
            }
            CallResult::Error(message) => self.verbatim.as_ref().unwrap_or(message).clone(),
            CallResult::Refused(_, message) => message.clone(),
        }
    }

    /// The full text of its result or error.
    pub(crate) fn text(&self) -> Option<String> {
        self.result.as_ref().map(|result| self.text_of(result))
    }

    pub(crate) fn value(&self) -> Option<&Arc<Value>> {
        match &self.result {
            Some(CallResult::Value(value)) => Some(value),
            _ => None,
        }
    }
}

impl Task {
    pub(super) fn call_started(&mut self, id: &CallId, sent: SentToolRequest, is_resumed: bool) {
        let call = self.calls.entry(id.clone()).or_default();
        call.sent = Some(sent);
        call.sends += 1;
        call.loss_reason = None;
        // A pause that the server holds as a task is remembered, because it can be polled again after a crash.
        call.paused.take_if(|pause| pause.held != PauseKind::Task);
        if !is_resumed {
            call.pauses = 0;
        }
    }

    pub(super) fn call_paused(&mut self, id: &CallId, pause: &Arc<Pause>) {
        self.in_flight.remove(&InFlightCall::Tool(id.clone()));
        let call = self.calls.entry(id.clone()).or_default();
        call.paused = Some(pause.clone());
        call.pauses += 1;
    }

    pub(super) fn call_lost(&mut self, id: &CallId, reason: &str, was_stopped_by_us: bool) {
        self.in_flight.remove(&InFlightCall::Tool(id.clone()));
        let call = self.calls.entry(id.clone()).or_default();
        if !was_stopped_by_us {
            call.losses += 1;
        }
        call.paused = None;
        call.loss_reason = Some(reason.to_owned());
    }

    /// Stores the result and, if the model made the call, adds it to the transcript.
    pub(super) fn call_ended(&mut self, id: &CallId, result: CallResult) {
        self.in_flight.remove(&InFlightCall::Tool(id.clone()));
        let call = self.calls.entry(id.clone()).or_default();
        let transcript = &mut self.agent.transcript;
        if let Some(arguments) = transcript.open_call(id).map(|(_, tool_call)| tool_call.arguments.clone()) {
            let mut text = call.text_of(&result);
            let files = match &result {
                CallResult::Value(value) => FileRef::within(value),
                CallResult::Error(_) | CallResult::Refused(..) => Vec::new(),
            };
            if let Some(sent) = &call.sent
                && sent.approved_by.is_some()
                && self.inbox.values().any(|item| item.changed_arguments_of(id))
            {
                text = format!("[A person changed the arguments to {}]\n{text}", sent.args);
            }
            let notes: BTreeSet<_> = self.inbox.values().filter_map(|item| item.note_on(id)).collect();
            for note in notes {
                text = format!("{note}\n{text}");
            }
            let failure = match &result {
                CallResult::Value(_)
                | CallResult::Refused(RefusalReason::SentBack | RefusalReason::Withdrawn, _) => None,
                CallResult::Error(_) => {
                    Some(TurnFailure { message: text.clone(), arguments: Some(arguments) })
                }
                CallResult::Refused(..) => Some(TurnFailure { message: text.clone(), arguments: None }),
            };
            let is_error = !matches!(result, CallResult::Value(_));
            transcript.resolve(id, text, files, is_error, failure);
        }
        call.result = Some(result);
        call.paused = None;
    }

    /// Whether the call has been started only once and is no undo, so that a message can still take it back unsent.
    pub fn can_take_back(&self, id: &CallId) -> bool {
        !self.attempt.undoing && self.calls.get(id).is_some_and(|call| call.sends == 1)
    }

    /// The id of a tool step's call.
    pub(crate) fn step_call(&self) -> CallId {
        CallId::of_tool_step(self.tool_step.earlier_calls + 1)
    }

    /// What a tool step's write returned.
    pub(crate) fn written(&self) -> Option<&Arc<Value>> {
        self.calls.get(&self.step_call()).filter(|call| call.is_write())?.value()
    }

    /// The calls to MCP tools that returned a value.
    pub(crate) fn tool_results(&self) -> impl Iterator<Item = (&CallId, &SentToolRequest, &Arc<Value>)> {
        self.calls.iter().filter_map(|(id, call)| Some((id, call.sent.as_ref()?, call.value()?)))
    }

    /// The tool results that count as the task's own work, which those of its checks do not.
    pub(crate) fn results_of_own_calls(
        &self,
    ) -> impl Iterator<Item = (&CallId, &SentToolRequest, &Arc<Value>)> {
        self.tool_results()
            .filter(|(id, ..)| !matches!(id.origin(), Some(CallOrigin::Check | CallOrigin::Changes)))
    }

    /// The tools and arguments of its model's calls that were held.
    pub(crate) fn held_calls(&self) -> impl Iterator<Item = (ToolName, &Value)> {
        let held = self.calls.values().filter_map(|call| call.held.as_ref());
        held.filter_map(|write| Some((write.target.tool()?, &write.args)))
    }
}
