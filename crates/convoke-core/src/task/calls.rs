//! The part of the fold that tracks a task's tool calls, and what its model is shown of them.

use super::{Flight, Task};
use crate::pause::Pause;
use crate::tool::{Rule, ToolName};
use crate::transcript::Fault;
use crate::{CallId, File, Refusal, text, value};
use serde_json::Value;
use std::sync::Arc;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Call {
    /// `None` for a built-in tool and for a call that was refused before it was ever sent.
    pub(crate) sent: Option<Sent>,
    pub(crate) sends: u32,
    pub(crate) losses: u32,
    /// Why the latest send got no reply. `None` if the process stopped first.
    pub(crate) lost: Option<String>,
    pub(crate) paused: Option<Arc<Pause>>,
    /// How often the latest fresh send has been paused.
    pub(crate) pauses: u32,
    pub(crate) outcome: Option<Outcome>,
    pub(super) verbatim: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sent {
    pub(crate) tool: ToolName,
    pub(crate) args: Arc<Value>,
    pub(crate) rule: Rule,
    pub(crate) repeatable: bool,
    pub(crate) approved_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Value(Arc<Value>),
    Error(String),
    Refused(Refusal, String),
}

impl Call {
    pub(crate) fn is_write(&self) -> bool {
        self.sent.as_ref().is_some_and(|sent| sent.rule > Rule::Read)
    }

    /// A write that was sent, has no reply, and is not merely paused.
    pub(crate) fn is_open_write(&self) -> bool {
        self.is_write() && self.outcome.is_none() && self.paused.is_none()
    }

    fn shown(&self, value: &Value) -> String {
        self.verbatim.clone().unwrap_or_else(|| value::to_text(value).into_owned())
    }

    /// Its whole result or error.
    pub(crate) fn text(&self) -> Option<String> {
        Some(match self.outcome.as_ref()? {
            Outcome::Value(value) => self.shown(value),
            Outcome::Error(message) | Outcome::Refused(_, message) => message.clone(),
        })
    }

    pub(crate) fn value(&self) -> Option<&Arc<Value>> {
        match &self.outcome {
            Some(Outcome::Value(value)) => Some(value),
            _ => None,
        }
    }
}

impl Task {
    pub(super) fn conclude(&mut self, id: &CallId, outcome: Outcome) {
        self.flying.remove(&Flight::Call(id.clone()));
        let call = self.calls.entry(id.clone()).or_default();
        if let Some(asked) = self.transcript.open_call(id).map(|(_, asked)| asked.clone()) {
            let (mut shown, fault) = match &outcome {
                Outcome::Value(value) => (call.shown(value), None),
                Outcome::Error(message) => (message.clone(), Some(Some(asked.arguments.clone()))),
                Outcome::Refused(Refusal::SentBack, message) => (message.clone(), None),
                Outcome::Refused(_, message) => (message.clone(), Some(None)),
            };
            self.transcript.has_refused_plan |= asked.name == crate::builtin::Builtin::Plan.name()
                && matches!(outcome, Outcome::Refused(Refusal::BadArguments, _));
            // A built-in tool bounds its own result.
            if let Some(sent) = &call.sent {
                if let Some(preview) = text::preview(&shown, id.as_str()) {
                    shown = preview;
                    self.transcript.has_previews = true;
                }
                if sent.approved_by.is_some() && self.items.values().any(|item| item.changed_arguments_of(id))
                {
                    shown = format!("[A person changed the arguments to {}]\n{shown}", sent.args);
                }
            }
            let fault = fault.map(|arguments| Fault { message: shown.clone(), arguments });
            let files = if let Outcome::Value(value) = &outcome { File::within(value) } else { Vec::new() };
            self.transcript.resolve(id, shown, files, !matches!(outcome, Outcome::Value(_)), fault);
        }
        (call.outcome, call.paused) = (Some(outcome), None);
    }

    /// The id of a tool step's call.
    pub(crate) fn step_call(&self) -> CallId {
        CallId::of_tool_step(self.call_number + 1)
    }

    /// What a tool step's write returned.
    pub(crate) fn written(&self) -> Option<&Arc<Value>> {
        self.calls.get(&self.step_call()).filter(|call| call.is_write())?.value()
    }

    /// The calls to MCP tools that returned a value.
    pub(crate) fn tool_results(&self) -> impl Iterator<Item = (&CallId, &Sent, &Arc<Value>)> {
        self.calls.iter().filter_map(|(id, call)| Some((id, call.sent.as_ref()?, call.value()?)))
    }
}
