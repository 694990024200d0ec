//! How a holder has the held writes below it reviewed and sent.
//!
//! Once nothing below it can go on, it proposes them as one inbox item. After an approval it repeats the reads that led to
//! them, and asks again if one has changed. Then the writes are sent one at a time, and nothing else below it moves.

use super::{Decider, Effect, Progress, Stop, unless_waiting};
use crate::config::skills::BuiltinCallContext;
use crate::config::tool::{Rule, ToolName};
use crate::data::id::{CallId, CallOrigin};
use crate::data::schema::Schema;
use crate::data::text::{clip, is_chinese};
use crate::journal::changes::{
    ChangedRead, Changes, Choices, HoldCause, ListedWrite, UnsentWrite, WriteTarget,
};
use crate::journal::event::{Event, RefusalReason};
use crate::journal::failure::FailureKind;
use crate::journal::inbox::{InboxDecision, InboxRequest};
use crate::journal::state::State;
use crate::ledger::holds::{Review, TrackedWrite, WriteState};
use crate::task::{CallResult, InFlightCall, Resolution};
use serde_json::{Value, json};
use std::sync::Arc;

/// How many reads are repeated, or files compared, at once.
const CALLS_AT_ONCE: usize = 8;
/// An answer lists no more writes than this. The run's `not_sent` has them all.
const MAX_LISTED: usize = 50;

impl Decider<'_> {
    fn is_holder(&self) -> bool {
        self.ledger.holds.holder_of(&self.task.id) == Some(&self.task.id)
    }

    fn is_ending(&self) -> bool {
        self.task.activation.cancellation.is_some() || self.task.attempt.failure.is_some()
    }

    fn is_canceled_by_person(&self) -> bool {
        self.task.activation.cancellation.as_ref().is_some_and(|cancellation| cancellation.by.is_some())
    }

    /// Begins a review, if this task is a holder that has nothing else to wait for. Returns whether it did.
    pub(super) fn propose_changes(&mut self) -> bool {
        let holds = &self.ledger.holds;
        let id = &self.task.id;
        let are_undos = self.is_ending();
        let may_propose = self.is_holder()
            && holds.review(id).is_none()
            && !self.task.is_busy()
            && !self.is_canceled_by_person()
            && (are_undos || !self.ledger.defers_writes)
            && self.waits.iter().all(|wait| wait.state == State::WaitingSubagent)
            && holds.is_at_rest(id, self.is_test());
        if !may_propose {
            return false;
        }
        let is_due = |tracked: &&TrackedWrite| {
            tracked.state == WriteState::Held
                && (!are_undos || tracked.call.origin() == Some(CallOrigin::Undo))
        };
        let writes: Vec<_> = self.writes_within().filter(is_due).map(|tracked| tracked.number).collect();
        if writes.is_empty() {
            return false;
        }
        self.waits.clear();
        let draft = self.draft.take();
        self.record(Event::ChangesProposed { writes, draft, are_undos });
        true
    }

    /// Comes before the task's other logic, which goes on only if this returns `Ok`.
    pub(super) fn follow_changes(&mut self) -> Progress<()> {
        let Some(holder) = self.ledger.holds.holder_of(&self.task.id) else { return Ok(()) };
        if *holder != self.task.id {
            let is_sending =
                self.ledger.holds.review(holder).is_some_and(|review| review.approved_by.is_some());
            let has_its_turn = |tracked: &TrackedWrite| {
                tracked.task == self.task.id
                    && !tracked.is_from_model()
                    && matches!(tracked.state, WriteState::Released | WriteState::Sending)
            };
            let must_wait = is_sending && !self.ledger.holds.writes().iter().any(has_its_turn);
            return if must_wait { self.wait_for_review() } else { Ok(()) };
        }
        match self.advance_review() {
            Err(Stop::Fail(error)) => {
                self.waits.clear();
                self.end_review(None);
                self.record(Event::AttemptFailed { error });
                Ok(())
            }
            progress => progress,
        }
    }

    /// After a task below a holder has been decided, the holder may have to begin a review or send the next write.
    pub(super) fn wake_holder(&mut self) {
        let holds = &mut self.ledger.holds;
        if self.decision.wakes_all {
            holds.mark_all_undecided();
        }
        holds.undecided.remove(&self.task.id);
        if let Some(holder) = holds.holder_of(&self.task.id)
            && *holder != self.task.id
            && (holds.review(holder).is_some() || holds.writes().iter().any(TrackedWrite::is_pending))
        {
            self.decision.wakes.push(holder.clone());
        }
    }

    fn advance_review(&mut self) -> Progress<()> {
        let Some(review) = self.ledger.holds.review(&self.task.id).cloned() else {
            return self.recover_writes_of_models();
        };
        if self.is_canceled_by_person() || self.is_ending() && !review.are_undos {
            self.end_review(None);
            return Ok(());
        }
        if self.task.id.is_root() && !review.are_undos {
            self.notice_messages();
        }
        if self.task.is_busy() {
            return Err(Stop::Wait);
        }
        let is_interrupted = self.ledger.defers_writes && !review.are_undos;
        if review.approved_by.is_none() && (is_interrupted || !self.await_approval(&review)?) {
            self.end_review(None);
            return Ok(());
        }
        for &number in review.writes.iter() {
            let holds = &self.ledger.holds;
            let tracked = holds.write(number);
            let has_no_sender = !tracked.is_from_model() && holds.has_ended(&tracked.task);
            let is_unsent = matches!(tracked.state, WriteState::Held | WriteState::Released);
            if is_interrupted && is_unsent {
                break;
            }
            if tracked.is_pending() && tracked.is_from_model() {
                self.send_for_model(number)?;
            } else if tracked.is_pending() && !has_no_sender {
                return self.release(number);
            }
            let tracked = self.ledger.holds.write(number);
            if matches!(tracked.state, WriteState::Failed(_) | WriteState::Sending) {
                let refusal =
                    format!("an earlier write, to {}, did not succeed", tracked.write.target.name());
                self.end_review(Some(refusal));
                return Ok(());
            }
        }
        self.end_review(None);
        Ok(())
    }

    /// A retry finds the writes that were sent, and had no reply, when the holder stopped.
    fn recover_writes_of_models(&mut self) -> Progress<()> {
        let is_open =
            |tracked: &&TrackedWrite| tracked.is_from_model() && tracked.state == WriteState::Sending;
        let open = self.writes_within().find(is_open).map(|tracked| tracked.number);
        match open {
            Some(number) if !self.is_ending() => self.send_for_model(number),
            _ => Ok(()),
        }
    }

    /// Lets the task that waits with this write send it. That may be the holder itself, whose own logic then goes on.
    fn release(&mut self, number: usize) -> Progress<()> {
        let TrackedWrite { task, state, .. } = self.ledger.holds.write(number);
        let task = task.clone();
        if *state == WriteState::Held {
            self.record(Event::WriteReleased { number });
            self.decision.wakes.push(task.clone());
        }
        if task == self.task.id {
            Ok(())
        } else {
            self.wait(State::WaitingSubagent, "its changes to be sent".into())
        }
    }

    pub(super) fn end_review(&mut self, refusal: Option<String>) {
        let Some(review) = self.ledger.holds.review(&self.task.id).cloned() else { return };
        for key in item_keys(&review) {
            let item = self.item_id(&key);
            if self.task.inbox.get(&item).is_some_and(|item| item.is_open()) {
                self.record(Event::ItemWithdrawn { item });
            }
        }
        self.record(Event::ChangesEnded { refusal });
        if review.approved_by.is_some() {
            self.mark_workspace();
        }
        self.ledger.holds.mark_all_undecided();
        self.decision.wakes_all = true;
    }

    /// Returns whether the writes are to be sent.
    fn await_approval(&mut self, review: &Review) -> Progress<bool> {
        let [first_key, second_key] = item_keys(review);
        let first = match self.asked_changes(&first_key) {
            Some(changes) => changes,
            None => self.list_changes(review)?,
        };
        let Some((mut by, mut choices)) = self.ask_about(&first_key, review, &first)? else {
            return Ok(false);
        };
        let writes = first.remaining(&choices);
        let changed = match self.asked_changes(&second_key) {
            Some(second) => second.changed,
            None if writes.is_empty() => Vec::new(),
            None => self.repeat_reads(review)?,
        };
        if !changed.is_empty() {
            let second = Changes { writes, changed, ..first };
            let Some((approver, more)) = self.ask_about(&second_key, review, &second)? else {
                return Ok(false);
            };
            by = approver;
            choices.drop.extend(more.drop);
            choices.edit.extend(more.edit);
        }
        self.record(Event::ChangesApproved {
            by,
            dropped: choices.drop,
            edited: choices.edit.into_iter().collect(),
        });
        Ok(true)
    }

    fn asked_changes(&self, key: &str) -> Option<Changes> {
        match self.item(key)?.request.as_deref()? {
            InboxRequest::Changes(changes) => Some(changes.clone()),
            _ => None,
        }
    }

    /// Returns who approved, and what they dropped and edited. A rejection ends the review and fails the holder.
    fn ask_about(
        &mut self,
        key: &str,
        review: &Review,
        changes: &Changes,
    ) -> Progress<Option<(String, Choices)>> {
        let resolution = self.ask_person(key, || InboxRequest::Changes(changes.clone()))?;
        match resolution {
            Resolution { decision: InboxDecision::Approved { args, .. }, by } => {
                let choices = Choices::of(args.as_ref())
                    .map_err(|error| FailureKind::Input.because(error.to_string()))?;
                Ok(Some((by, choices)))
            }
            Resolution { decision: InboxDecision::Withdrawn, .. } => Ok(None),
            _ => {
                let message = resolution.refusal_message("the changes");
                self.end_review(Some(message.clone()));
                if review.are_undos { Ok(None) } else { Err(FailureKind::Refused.because(message).into()) }
            }
        }
    }

    fn list_changes(&mut self, review: &Review) -> Progress<Changes> {
        let mut writes = Vec::new();
        for &number in review.writes.iter() {
            let diff = unless_waiting(self.diff_of(review, number))?;
            let tracked = self.ledger.holds.write(number);
            writes.extend(diff.map(|diff| ListedWrite {
                number,
                task: tracked.task.clone(),
                call: tracked.call.clone(),
                agent: tracked.write.agent.clone(),
                tool: tracked.write.target.name(),
                args: tracked.args().clone(),
                schema: self.schema_of(tracked),
                diff,
            }));
        }
        if writes.len() < review.writes.len() {
            return Err(Stop::Wait);
        }
        let cause = self.decision_context.request.hold_cause().unwrap_or(HoldCause::Setting);
        Ok(Changes { cause, writes, changed: Vec::new(), draft: review.draft.as_deref().cloned() })
    }

    /// What edited arguments must fit.
    fn schema_of(&self, tracked: &TrackedWrite) -> Option<Schema> {
        let object = |properties: Value, required: &[&str]| {
            Schema::new(
                json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}),
            )
        };
        match &tracked.write.target {
            WriteTarget::Tool(tool) => Some(self.decision_context.catalog.get(tool)?.parameters.clone()),
            WriteTarget::RemoteAgent(_) => {
                let mut properties = json!({"text": {"type": "string"}, "args": {}});
                if let Some(files) = tracked.args().get("files") {
                    properties["files"] = json!({"const": files});
                }
                Some(object(properties, &[]))
            }
            WriteTarget::Memory(_) => {
                Some(object(json!({"text": {"type": "string", "minLength": 1}}), &["text"]))
            }
            WriteTarget::Event(_) => None,
        }
    }

    /// Asks a `files` server how a write would change its file as that is now.
    fn diff_of(&mut self, review: &Review, number: usize) -> Progress<Option<String>> {
        let tracked = self.ledger.holds.write(number);
        let WriteTarget::Tool(name) = &tracked.write.target else { return Ok(None) };
        if !self.decision_context.catalog.get(name).is_some_and(|tool| tool.is_files && !tool.read_only) {
            return Ok(None);
        }
        let call = CallId::of_diff(review.number, number);
        match self.task.calls.get(&call).and_then(|call| call.result.as_ref()) {
            Some(CallResult::Value(diff)) => return Ok(diff.as_str().map(Into::into)),
            Some(CallResult::Error(why)) => {
                return Ok(Some(format!("(As the file is now, this would fail: {why})")));
            }
            _ if self.task.calls.contains_key(&call) => return Ok(None),
            _ if self.task.in_flight.len() >= CALLS_AT_ONCE => return Err(Stop::Wait),
            _ => {}
        }
        let (tool, args, agent) =
            (name.clone(), Arc::new(tracked.args().clone()), tracked.write.agent.clone());
        self.acting_for(Some(agent), None, Decider::require_slot)?;
        let bounds = Some(Box::new(BuiltinCallContext { only_diff: true, ..BuiltinCallContext::default() }));
        self.launch(
            InFlightCall::Tool(call.clone()),
            Effect::Tool { call, tool, args, is_write: false, resume: None, bounds },
        )
    }

    /// Returns the outside reads that now give another result.
    fn repeat_reads(&mut self, review: &Review) -> Progress<Vec<ChangedRead>> {
        let mut changed = Vec::new();
        let mut is_complete = true;
        for (position, read) in review.reads.iter().enumerate() {
            let tool = self.decision_context.catalog.get(&read.tool);
            if !tool.is_some_and(|tool| tool.rule == Rule::Read && !tool.in_workspace) {
                continue;
            }
            if self.task.in_flight.len() >= CALLS_AT_ONCE {
                return Err(Stop::Wait);
            }
            let call = CallId::of_repeated_read(review.number, position);
            let bounds = BuiltinCallContext { is_step: read.is_step, ..BuiltinCallContext::default() };
            let args = Value::clone(&read.args);
            let result = self.acting_for(read.agent.clone(), Some(bounds), |own| {
                own.call_tool(&call, &read.tool, args.clone(), None)
            });
            let after = match unless_waiting(result)? {
                Some(CallResult::Value(value)) => Value::clone(&value),
                Some(CallResult::Error(error)) => json!({"error": error}),
                Some(CallResult::Refused(..)) => continue,
                None => {
                    is_complete = false;
                    continue;
                }
            };
            if after != *read.result {
                changed.push(ChangedRead {
                    tool: read.tool.clone(),
                    args,
                    before: Value::clone(&read.result),
                    after,
                });
            }
        }
        if is_complete { Ok(changed) } else { Err(Stop::Wait) }
    }

    /// Sends a model's write through the gate, as a call of the holder. The model's own task may have ended.
    fn send_for_model(&mut self, number: usize) -> Progress<()> {
        let tracked = self.ledger.holds.write(number);
        let (call, write, args) = (tracked.call.clone(), tracked.write.clone(), tracked.args().clone());
        match &write.target {
            WriteTarget::Tool(tool)
                if tracked.state == WriteState::Held && self.has_lost_tool(&write.agent, tool) =>
            {
                let message = format!("{tool} has been taken from `{}`, or is denied by a rule", write.agent);
                self.refuse(&call, Some(tool.clone()), args, RefusalReason::Denied, message, None);
            }
            WriteTarget::Tool(tool) => {
                let mut bounds = write.bounds.clone().unwrap_or_default();
                // The holder has seen each file last: for its difference, or in an earlier write.
                bounds.versions.extend(self.ledger.file_versions(&self.task.id, &call));
                self.acting_for(Some(write.agent.clone()), Some(bounds), |own| {
                    own.call_tool(&call, tool, args, None)
                })?;
            }
            WriteTarget::Memory(memory) => {
                let text = args["text"].as_str().unwrap_or_default().trim().into();
                self.record(Event::Remembered { memory: memory.clone(), text });
                self.end_call(&call, Ok("Saved.".into()));
            }
            WriteTarget::RemoteAgent(_) | WriteTarget::Event(_) => unreachable!("only steps make these"),
        }
        Ok(())
    }

    /// A rule that has changed since the write was held applies to it.
    fn has_lost_tool(&self, agent: &str, name: &ToolName) -> bool {
        let catalog = self.decision_context.catalog;
        let agent = self.decision_context.current_definitions.agents.get(agent);
        agent.zip(catalog.get(name)).is_some_and(|(agent, tool)| {
            catalog.rule_for_agent(tool, &agent.tools, &agent.rules) == Rule::Deny
        })
    }

    /// Makes a call on the worker of another agent or workflow, and within the bounds that it had.
    fn acting_for<T>(
        &mut self,
        agent: Option<String>,
        bounds: Option<BuiltinCallContext>,
        act: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.worker = agent;
        self.bounds = bounds;
        let result = act(self);
        self.worker = None;
        self.bounds = None;
        result
    }

    /// Who approved the held write that this call of a holder sends.
    pub(super) fn changes_approver(&self, id: &CallId) -> Option<String> {
        let holder = &self.ledger.holds.write_of_call(&self.task.id, id)?.holder;
        self.ledger.holds.review(holder)?.approved_by.clone()
    }

    /// Called as the task ends. For a run, it returns the held writes that did not take place.
    pub(super) fn finish_holding(&mut self, state: State) -> Vec<UnsentWrite> {
        self.end_review(None);
        if self.may_restore_workspace() {
            let is_restored = state != State::Completed && self.ledger.holds.was_turned_down(&self.task.id);
            self.record(Event::WorkspaceUnmarked { is_restored });
        }
        if self.task.id.is_root() { self.ledger.holds.unsent() } else { Vec::new() }
    }
}

/// The keys of the first item, and of the one that follows a changed read.
fn item_keys(review: &Review) -> [String; 2] {
    [1, 2].map(|round| format!("changes {} {round}", review.number))
}

/// Adds the writes that were not sent to a text answer, so that no reader relies on the model to name them.
pub(super) fn with_unsent(answer: &str, unsent: &[UnsentWrite]) -> String {
    let lines = unsent.iter().take(MAX_LISTED).map(|UnsentWrite { tool, args, why }| {
        let call = format!("{tool} {}", clip(&args.to_string(), 200)).replace('`', "'");
        format!("\n- `{call}`: {}", clip(why, 200).replace('\n', " "))
    });
    let more = if unsent.len() > MAX_LISTED {
        format!("\n- … +{}", unsent.len() - MAX_LISTED)
    } else {
        String::new()
    };
    format!(
        "{answer}\n\n{}{}{more}",
        if is_chinese(answer) { "未执行：" } else { "Not done:" },
        lines.collect::<String>()
    )
}
