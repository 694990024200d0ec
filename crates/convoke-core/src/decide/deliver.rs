//! Makes files of the workspace artifacts of the run: those that a model names, and those under the `deliver` key.

use super::{Decider, Effect, Progress, Stop, unless_waiting};
use crate::data::id::CallId;
use crate::journal::failure::FailureKind;
use crate::task::{CallResult, InFlightCall};
use serde_json::Value;

impl Decider<'_> {
    /// Returns the result of the delivery `id`, once it has one.
    pub(super) fn deliver(&mut self, id: &CallId, path: &str) -> Progress<CallResult> {
        if let Some(result) = self.task.calls.get(id).and_then(|call| call.result.clone()) {
            return Ok(result);
        }
        let call = InFlightCall::Tool(id.clone());
        if self.task.in_flight.contains(&call) {
            return Err(Stop::Wait);
        }
        self.launch(call, Effect::Deliver { call: id.clone(), path: path.into() })
    }

    /// Delivers what the agent or workflow declares. A path that cannot be delivered fails the task.
    pub(super) fn deliver_declared(&mut self, output: &Value) -> Progress<()> {
        let Some(contract) = self.own_contract().filter(|contract| !contract.deliver.is_empty()) else {
            return Ok(());
        };
        let scope = self.own_scope(output);
        let mut is_waiting = false;
        for (position, template) in contract.deliver.iter().enumerate() {
            let path = template
                .text(&scope)
                .map_err(|error| FailureKind::Template.because(format!("a path in `deliver`: {error}")))?;
            let id =
                CallId::of_delivery(self.task.attempt.number, self.task.agent.transcript.turns, position);
            match unless_waiting(self.deliver(&id, &path))? {
                None => is_waiting = true,
                Some(CallResult::Value(_)) => {}
                Some(CallResult::Error(why) | CallResult::Refused(_, why)) => {
                    return Err(FailureKind::Tool.because(format!("`deliver`: {why}")).into());
                }
            }
        }
        if is_waiting { Err(Stop::Wait) } else { Ok(()) }
    }
}
