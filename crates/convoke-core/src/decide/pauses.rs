//! Resumes a call that its server paused, once people have answered the server's questions.

use super::{Decider, Effect, Progress, Stop, unless_waiting};
use crate::config::tool::Rule;
use crate::data::id::CallId;
use crate::data::time::Millis;
use crate::data::value;
use crate::journal::event::Event;
use crate::journal::inbox::{InboxDecision, InboxRequest};
use crate::journal::pause::{Answer, Pause, PauseKind, Resume, fill};
use crate::task::{CallResult, InFlightCall, SentToolRequest};
use indexmap::IndexMap;
use serde_json::json;

impl Decider<'_> {
    pub(super) fn resume_call(
        &mut self,
        id: &CallId,
        sent: SentToolRequest,
        pause: &Pause,
    ) -> Progress<CallResult> {
        let mut answers = IndexMap::new();
        for (position, (name, question)) in pause.questions.iter().enumerate() {
            // A call that is sent again from the start asks the same questions, and this key finds the earlier answer.
            let identity = json!([self.task.calls[id].pauses, position, question, self.task.attempt.number]);
            let ask = || InboxRequest::Form {
                call: id.clone(),
                tool: sent.tool.clone(),
                question: question.message.clone(),
                schema: question.form.clone(),
            };
            let Some(resolution) =
                unless_waiting(self.ask_person(&format!("form {id} {}", value::fingerprint(identity)), ask))?
            else {
                continue;
            };
            let accepted =
                |given| Answer::Accepted(question.form.as_ref().and_then(|form| fill(form, given).ok()));
            let answer = match &resolution.decision {
                InboxDecision::Answered { answer } => accepted(Some(answer)),
                InboxDecision::Approved { .. } => accepted(None),
                InboxDecision::Rejected { .. } => Answer::Declined,
                InboxDecision::Expired | InboxDecision::Withdrawn => Answer::Expired,
            };
            answers.insert(name.clone(), answer);
        }
        if answers.len() < pause.questions.len() {
            return Err(Stop::Wait);
        }
        if sent.rule > Rule::Read && pause.held != PauseKind::Task {
            self.wait_while_deferred(None)?;
        }
        self.ready_to_send()?;
        let SentToolRequest { tool, args, rule, repeatable, approved_by } = sent;
        self.record(Event::CallStarted {
            call: id.clone(),
            tool: tool.clone(),
            args: args.clone(),
            rule,
            repeatable,
            approved_by,
            resumed: true,
        });
        let is_write = rule > Rule::Read && pause.held != PauseKind::Task;
        let resume = Some(Resume { held: pause.held, state: pause.state.clone(), answers });
        self.launch(
            InFlightCall::Tool(id.clone()),
            Effect::Tool { call: id.clone(), tool, args, is_write, resume, bounds: None },
        )
    }

    /// A task that is stopping will not come back to the calls that a server still holds for it.
    pub(super) fn give_up_paused_calls(&mut self) {
        let held =
            self.task.calls.iter().filter(|(_, call)| {
                call.paused.as_ref().is_some_and(|pause| pause.held != PauseKind::Nowhere)
            });
        for call in held.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.record(Event::CallLost {
                call,
                reason: "its task stopped before the server had finished".into(),
                ms: Millis(0),
                ours: true,
            });
        }
    }
}
