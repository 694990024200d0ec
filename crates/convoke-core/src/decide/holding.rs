//! What a task does with its own outside writes while they are held. `changes.rs` has them reviewed and sent.
//!
//! A model's call gets a note in place of its result, and the model goes on. Any other write, such as a step's, has no
//! way on without its result, so its task waits and then sends it.

use super::{Decider, Progress};
use crate::config::definition::{Contract, Work};
use crate::config::skills::BuiltinCallContext;
use crate::config::tool::{Rule, Tool, ToolName};
use crate::data::id::{CallId, CallOrigin, TaskId};
use crate::data::text::clip;
use crate::data::value::to_text;
use crate::journal::changes::{HeldWrite, HoldCause, WriteTarget};
use crate::journal::event::Event;
use crate::journal::state::State;
use crate::ledger::holds::{TrackedWrite, WriteState};
use crate::prompt_files;
use crate::prompting::context::ToolCallError;
use crate::task::CallResult;
use serde_json::{Value, json};
use std::sync::Arc;

/// A report shares this many characters among its writes' results.
const REPORT_CHARS: usize = 20_000;
const MIN_RESULT_CHARS: usize = 200;

/// What has become of a write that its task waited with.
pub(super) enum Release {
    Send {
        args: Value,
        approved_by: Option<String>,
    },
    /// It will not be sent, for this reason.
    Refused(String),
}

impl Decider<'_> {
    /// If this task is to hold writes itself, returns whether their review replaces their separate approvals.
    fn own_holding(&self) -> Option<bool> {
        let request = self.decision_context.request;
        let contract = self.decision_context.stored_definitions.contract(&self.task.assignment.work);
        if contract.is_some_and(|contract| contract.approves_changes) {
            return Some(true);
        }
        let keeps_approvals = request.test.as_ref().is_some_and(|test| test.keeps_approvals);
        (self.task.id.is_root() && request.hold_cause().is_some()).then_some(!keeps_approvals)
    }

    pub(super) fn begin_holding(&mut self) {
        if !self.task.activation.has_begun_holding
            && let Some(replaces_approvals) = self.own_holding()
        {
            self.record(Event::HoldingBegan { replaces_approvals });
            self.mark_workspace();
        }
    }

    /// Only a run's root may put the workspace back, since other tasks may work there beside any other holder.
    pub(super) fn may_restore_workspace(&self) -> bool {
        let has_workspace = self.decision_context.request.workspace.is_some();
        self.task.id.is_root() && self.task.activation.has_begun_holding && has_workspace && !self.is_test()
    }

    pub(super) fn mark_workspace(&mut self) {
        if self.may_restore_workspace() {
            self.record(Event::WorkspaceMarked);
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        self.ledger.holds.holder_of(&self.task.id).is_some()
    }

    pub(super) fn is_test(&self) -> bool {
        self.decision_context.request.hold_cause() == Some(HoldCause::Test)
    }

    /// A test's events and memories are its own, so they are not held.
    pub(super) fn holds_events_and_memories(&self) -> bool {
        self.is_holding() && !self.is_test()
    }

    pub(super) fn must_hold(&self, id: &CallId, tool: &Tool, rule: Rule) -> bool {
        let is_sent = self.task.calls.get(id).is_some_and(|call| call.sent.is_some());
        self.is_holding() && tool.writes_outside(rule) && !is_sent && !id.is_for_changes()
    }

    /// Whether the task's whole work is one held write, whose review then stands for the approval of its start.
    pub(super) fn is_reviewed_as_write(&self) -> bool {
        let is_write = match &self.task.assignment.work {
            Work::Tool(name) => {
                self.decision_context.catalog.get(name).is_some_and(|tool| tool.writes_outside(tool.rule))
            }
            Work::Emit(_) => true,
            _ => self.own_remote().is_some(),
        };
        is_write && (self.own_holding() == Some(true) || self.ledger.holds.replaces_approvals(&self.task.id))
    }

    /// Whether the task's whole work was one write, and a person has dropped that.
    pub(super) fn is_dropped_step(&self) -> bool {
        if !self.is_holding() || self.task.id.is_root() {
            return false;
        }
        let call = match &self.task.assignment.work {
            Work::Tool(_) => self.task.step_call(),
            Work::Emit(_) => CallId::of_emit(),
            _ => self.task.remote.send_id(),
        };
        let tracked = self.ledger.holds.write_of_call(&self.task.id, &call);
        tracked.is_some_and(|tracked| matches!(tracked.state, WriteState::Dropped(_)))
    }

    /// The agent that is told what became of this one's writes, and whose answer waits for them.
    fn answerer(&self) -> &TaskId {
        self.task.assignment.answerer.as_ref().unwrap_or(&self.task.id)
    }

    /// A planner answers for its delegates. A router or a workflow cannot put an answer right, so theirs answer for themselves.
    pub(super) fn answerer_for_children(&self) -> Option<TaskId> {
        let is_planner = self.own_agent().is_some_and(|agent| !agent.route && agent.remote.is_none());
        (is_planner && self.is_holding()).then(|| self.answerer().clone())
    }

    fn hold(
        &mut self,
        call: &CallId,
        target: WriteTarget,
        args: Value,
        answerer: Option<TaskId>,
        bounds: Option<BuiltinCallContext>,
    ) {
        let assignment = &self.task.assignment;
        let is_step = matches!(target, WriteTarget::RemoteAgent(_)) && assignment.workflow.is_some();
        let name = if is_step { None } else { self.worker.as_deref().or(assignment.work.name()) };
        let agent = name.or(assignment.workflow.as_deref()).unwrap_or_default().into();
        let write = Arc::new(HeldWrite { target, args, agent, answerer, bounds });
        self.record(Event::CallHeld {
            call: call.clone(),
            number: self.ledger.holds.writes().len() + 1,
            write,
        });
    }

    /// Returns what the model is told in place of a result.
    pub(super) fn hold_for_model(
        &mut self,
        call: &CallId,
        target: WriteTarget,
        args: Value,
        bounds: Option<BuiltinCallContext>,
    ) -> Value {
        self.hold(call, target, args, Some(self.answerer().clone()), bounds);
        prompt_files::CALL_HELD.trim_end().into()
    }

    /// In a test, a step whose result nothing reads is held and then ends with none. Returns whether this is such a step.
    pub(super) fn hold_if_unread(&mut self, call: &CallId, target: &WriteTarget, args: &Value) -> bool {
        let assignment = &self.task.assignment;
        let definitions = self.decision_context.stored_definitions;
        let workflow = assignment.workflow.as_ref().and_then(|name| definitions.workflows.get(name));
        let is_own_work = matches!(call.origin(), Some(CallOrigin::ToolStep | CallOrigin::RemoteSend));
        let (true, Some(workflow), Some(id), Some(step)) =
            (self.is_test() && is_own_work, workflow, &assignment.step, self.own_step())
        else {
            return false;
        };
        let is_judged = |contract: &Contract| {
            contract.output.is_some() || !contract.checks.is_empty() || contract.review.is_some()
        };
        let is_result = workflow.result.is_none() && workflow.steps.keys().last() == Some(id);
        let is_run_result =
            self.task.id.parent().is_some_and(|parent| parent.is_root()) && !is_judged(&workflow.contract);
        let is_read = is_result && !is_run_result
            || [Some(&step.contract), self.own_contract()].into_iter().flatten().any(is_judged)
            || step.redo.is_some()
            || workflow.may_read_result_of(id);
        if !is_read {
            self.hold(call, target.clone(), args.clone(), Some(self.task.id.clone()), None);
        }
        !is_read
    }

    /// Holds the write, and waits until it may be sent or has been refused.
    pub(super) fn await_release(
        &mut self,
        call: &CallId,
        target: WriteTarget,
        args: Value,
    ) -> Progress<Release> {
        let holds = &self.ledger.holds;
        let tracked =
            holds.write_of_call(&self.task.id, call).filter(|tracked| tracked.state != WriteState::Abandoned);
        let Some(tracked) = tracked else {
            self.hold(call, target, args, None, None);
            return self.wait_for_review();
        };
        match tracked.why_not_sent() {
            _ if tracked.state == WriteState::Held => self.wait_for_review(),
            Some(why) if !tracked.is_pending() => {
                Ok(Release::Refused(format!("{} was not sent: {why}", target.name())))
            }
            _ => {
                let approved_by = holds.review(&tracked.holder).and_then(|review| review.approved_by.clone());
                Ok(Release::Send { args: tracked.args().clone(), approved_by })
            }
        }
    }

    pub(super) fn wait_for_review<T>(&mut self) -> Progress<T> {
        self.wait(State::WaitingSubagent, "the review of the changes".into())
    }

    /// The `await_changes` tool.
    pub(super) fn await_changes(&mut self) -> Progress<Result<Value, ToolCallError>> {
        if self.task.messages.defers_writes {
            return Ok(Err(ToolCallError::new(
                "first call `plan`, to let the suspended steps go on or to cancel them",
            )));
        }
        let id = self.task.id.clone();
        let is_own = |tracked: &TrackedWrite| tracked.is_from_model() && tracked.task.is_within(&id);
        if self.ledger.holds.writes().iter().any(|tracked| is_own(tracked) && tracked.is_pending()) {
            return self.wait_for_review();
        }
        Ok(Ok(self.report_writes(is_own).unwrap_or_else(|| "No call is held.".into())))
    }

    /// Keeps an answer as a draft until the writes that it answers for are settled. Returns what to tell the model, unless
    /// they were all sent as they were asked for.
    pub(super) fn settle_draft(&mut self, draft: &Arc<Value>) -> Progress<Option<String>> {
        let id = self.task.id.clone();
        let is_own = |tracked: &TrackedWrite| tracked.write.answerer.as_ref() == Some(&id);
        let mut own =
            self.ledger.holds.writes().iter().filter(|tracked| is_own(tracked) && !tracked.is_reported);
        if self.is_test() {
            return Ok(None);
        }
        if own.clone().any(TrackedWrite::is_pending) {
            self.draft = Some(draft.clone());
            return self.wait_for_review();
        }
        if own.all(|tracked| matches!(tracked.state, WriteState::Sent(_)) && !tracked.is_edited()) {
            return Ok(None);
        }
        Ok(self.report_writes(is_own).map(|report| format!("{}{report}", prompt_files::CHANGES_DIFFER)))
    }

    /// Tells the model, after a message, what has become of the writes that it answers for.
    pub(super) fn report_interrupted_writes(&mut self) {
        let id = self.task.id.clone();
        if let Some(report) = self.report_writes(|tracked| tracked.write.answerer.as_ref() == Some(&id)) {
            self.record(Event::Noted {
                text: format!("{}{report}", prompt_files::CHANGES_INTERRUPTED),
                fault: false,
            });
        }
    }

    /// Describes the chosen writes that are settled, each only once.
    fn report_writes(&mut self, is_chosen: impl Fn(&TrackedWrite) -> bool) -> Option<Value> {
        let all = self.ledger.holds.writes().iter();
        let chosen: Vec<_> = all
            .filter(|tracked| is_chosen(tracked) && !tracked.is_pending() && !tracked.is_reported)
            .collect();
        let room = REPORT_CHARS.checked_div(chosen.len())?.max(MIN_RESULT_CHARS);
        let shown = |value: &Value| match clip(&to_text(value), room) {
            text if *text == *to_text(value) => value.clone(),
            start => start.into(),
        };
        let describe = |tracked: &&TrackedWrite| {
            let mut entry = json!({"call": tracked.write.target.name(), "args": shown(&tracked.write.args)});
            if tracked.is_edited() {
                entry["args_as_a_person_changed_them"] = shown(tracked.args());
            }
            match &tracked.state {
                WriteState::Sent(result) => entry["sent_with_result"] = shown(result),
                _ => entry["not_done"] = tracked.why_not_sent().into(),
            }
            entry
        };
        let report = chosen.iter().map(describe).collect();
        let writes = chosen.iter().map(|tracked| tracked.number).collect();
        self.record(Event::ChangesReported { writes });
        Some(report)
    }

    /// Whether a held write of this task, or of one below it, has been sent or may still be sent after the task's end.
    pub(super) fn has_sent_or_passed_up_writes(&self) -> bool {
        let outlasts = |held: &TrackedWrite| {
            held.write.answerer.as_ref().is_some_and(|answerer| !answerer.is_within(&self.task.id))
        };
        self.writes_within().any(|held| held.why_not_sent().is_none() || held.is_pending() && outlasts(held))
    }

    /// The held writes of this task and of those below it.
    pub(super) fn writes_within(&self) -> impl Iterator<Item = &TrackedWrite> {
        self.ledger.holds.writes().iter().filter(|tracked| tracked.task.is_within(&self.task.id))
    }

    /// Ends the call with a test's mock, if one fits. Each mock is used once, and the last that fits after that.
    pub(super) fn mock_call(
        &mut self,
        id: &CallId,
        tool: &ToolName,
        rule: Rule,
        args: &Value,
    ) -> Option<CallResult> {
        let mocks = &self.decision_context.request.test.as_ref()?.mocks;
        let fitting = (0..mocks.len()).filter(|position| mocks[*position].calls.matches(tool, args));
        let unused = fitting.clone().find(|position| !self.ledger.holds.used_mocks.contains(position));
        let mock = unused.or(fitting.max())?;
        self.record(Event::CallMocked {
            call: id.clone(),
            tool: tool.clone(),
            args: args.clone().into(),
            rule,
            mock,
        });
        Some(self.end_call(id, mocks[mock].result.clone().map_err(ToolCallError::new)))
    }
}
