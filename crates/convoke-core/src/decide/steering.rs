//! What a run does about a message that comes while it works.
//!
//! The agent that was addressed stops whatever has not been sent, waits for whatever has, and then reads the message.
//! From the moment that it notices one, the tasks below it hold their writes. A planner ends that by calling `plan`
//! again, which lets the unfinished steps go on, cancels them or adds to them.

use super::{Decider, Progress, Stop};
use crate::config::tool::Rule;
use crate::data::id::{CallId, ItemId};
use crate::journal::event::{Event, RefusalReason};
use crate::journal::inbox::InboxRequest;
use crate::journal::state::State;
use crate::prompt::ToolCall;
use crate::prompt_files;
use crate::prompting::context::AgentContext;

/// The name that a reviewer is told has canceled it.
const MESSAGE: &str = "a new message";

impl Decider<'_> {
    /// Notices new messages, and releases the writes once the agent has dealt with them all.
    pub(super) fn notice_messages(&mut self) {
        let messages = &self.task.messages;
        if messages.received.len() > messages.noticed && self.own_agent().is_some_and(|agent| !agent.route) {
            self.record(Event::Interrupted { count: messages.received.len() });
            self.decision.wakes_all = true;
        } else if !messages.is_interrupted() && self.task.agent.suspended_nodes.is_empty() {
            self.release_writes();
        }
    }

    pub(super) fn release_writes(&mut self) {
        if self.task.messages.defers_writes {
            self.record(Event::WritesReleased);
            self.decision.wakes_all = true;
        }
    }

    /// Brings the open turn to an end, and then gives the model the messages. Returns false while the turn has calls
    /// that must run to their end.
    pub(super) fn read_messages(&mut self, context: &AgentContext) -> Progress<bool> {
        self.withdraw_own_items();
        let reviewers: Vec<_> = self
            .task
            .children
            .open
            .iter()
            .filter(|id| self.task.children.by_id[*id].slot.is_none())
            .cloned()
            .collect();
        if !reviewers.is_empty() {
            for reviewer in reviewers {
                if !self.task.children.by_id[&reviewer].was_asked_to_stop {
                    self.record(Event::ReviewCanceled { child: reviewer.clone() });
                    self.send(reviewer, Event::CancelRequested { by: Some(MESSAGE.into()) });
                }
            }
            return Err(Stop::Wait);
        }

        let open: Vec<_> =
            self.task.agent.transcript.open_calls().map(|(id, call)| (id, call.clone())).collect();
        let mut must_finish_calls = false;
        for (id, call) in &open {
            if self.task.agent.plans.contains_key(id) {
                self.suspend_plan(id)?;
            } else if self.runs_despite_message(id, call, context) {
                must_finish_calls = true;
            } else {
                let message = prompt_files::CALL_WITHDRAWN.trim_end().into();
                let tool = context.tool(&call.name).map(|tool| tool.name.clone());
                let args = tool.as_ref().and_then(|_| crate::data::value::parse(&call.arguments).ok());
                self.refuse(id, tool, args.unwrap_or_default(), RefusalReason::Withdrawn, message, None);
            }
        }
        if must_finish_calls {
            return Ok(false);
        }
        // A check of the answer may still have a call in flight.
        if self.task.is_busy() {
            return Err(Stop::Wait);
        }
        self.record(Event::MessagesRead { count: self.task.messages.noticed });
        self.report_interrupted_writes();
        Ok(true)
    }

    /// A call that has been sent is seen through, a read does no harm, and an answer that was given is not lost.
    fn runs_despite_message(&self, id: &CallId, call: &ToolCall, context: &AgentContext) -> bool {
        let is_sent = self.task.calls.get(id).is_some_and(|call| call.sent.is_some());
        let is_read =
            context.tool(&call.name).is_some_and(|tool| tool.effective_rule(context.rules) == Rule::Read);
        let question = self.item(&self.question_key(id));
        let is_in_flight = self.task.in_flight.contains(&crate::task::InFlightCall::Tool(id.clone()));
        is_sent || is_read || is_in_flight || question.is_some_and(|item| item.resolution.is_some())
    }

    /// A server's form is canceled. An uncertain write stays open, since only a person can settle that.
    fn withdraw_own_items(&mut self) {
        let can_withdraw = |request: &InboxRequest| {
            matches!(
                request,
                InboxRequest::Call { .. }
                    | InboxRequest::Question { .. }
                    | InboxRequest::Review { .. }
                    | InboxRequest::Form { .. }
            )
        };
        let open = self
            .task
            .inbox
            .iter()
            .filter(|(_, item)| item.is_open() && item.request.as_deref().is_some_and(can_withdraw));
        let mut items: Vec<ItemId> = open.map(|(id, _)| id.clone()).collect();
        items.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        for item in items {
            self.record(Event::ItemWithdrawn { item });
        }
    }

    /// Ends the `plan` call with a report of how its steps stand. The plan's `result` no longer gives the answer.
    fn suspend_plan(&mut self, id: &CallId) -> Progress<()> {
        self.run_steps(None)?;
        let nodes: Vec<_> = self.task.agent.plans[id].all_nodes().collect();
        let is_unfinished = nodes.iter().any(|index| self.task.graph.unsettled.contains(index));
        let report = self.report(nodes)?;
        self.record(Event::PlanSuspended { call: id.clone() });
        let advice =
            if is_unfinished { prompt_files::PLAN_SUSPENDED } else { prompt_files::PLAN_RESULT_SUSPENDED };
        self.end_call(id, Ok(format!("{report}\n{}", advice.trim_end()).into()));
        Ok(())
    }

    /// Asks these steps to stop. A write that one has sent is still awaited, and a workflow runs its undos.
    pub(super) fn cancel_steps(&mut self, mut nodes: Vec<usize>) {
        nodes.retain(|index| {
            self.task.graph.unsettled.contains(index) && !self.task.agent.canceled_nodes.contains(index)
        });
        if nodes.is_empty() {
            return;
        }
        let tasks = nodes.iter().flat_map(|index| self.task.graph.nodes[*index].slots.iter().flatten());
        let open: Vec<_> = tasks.filter(|id| self.task.children.open.contains(*id)).cloned().collect();
        self.record(Event::StepsCanceled { nodes });
        for child in open {
            self.send(child, Event::CancelRequested { by: None });
        }
    }

    /// A planner that answers while a plan is suspended may have meant only to reply to the message. So it is told
    /// once, by the text that this returns. If it answers again, the steps are canceled, and it is told that too,
    /// since its answer may say that they are under way.
    pub(super) fn settle_suspended_plan(&mut self) -> Progress<Option<String>> {
        let nodes: Vec<_> = self.task.agent.suspended_nodes.iter().copied().collect();
        if nodes.is_empty() {
            return Ok(None);
        }
        if !self.task.agent.was_reminded {
            self.run_steps(None)?;
            let report = self.report(nodes)?;
            self.record(Event::PlannerReminded);
            return Ok(Some(format!("{}\n{report}", prompt_files::PLAN_UNFINISHED.trim_end())));
        }
        self.cancel_steps(nodes.clone());
        self.run_steps(None)?;
        if nodes.iter().any(|index| self.task.graph.unsettled.contains(index)) {
            return Err(Stop::Wait);
        }
        let report = self.report(nodes)?;
        self.release_writes();
        Ok(Some(format!("{}\n{report}", prompt_files::PLAN_CANCELED.trim_end())))
    }

    /// The key for an approval. One that a message has withdrawn is asked again as a new item.
    pub(super) fn approval_key(&self, first: String) -> String {
        let mut key = first;
        while self.item(&key).is_some_and(|item| item.is_withdrawn()) {
            key.push('+');
        }
        key
    }

    /// Waits while the root task deals with a message, and takes back the approval under `key` meanwhile. An undo is
    /// not held, since it only reverses what was done.
    pub(super) fn wait_while_deferred(&mut self, key: Option<&str>) -> Progress<()> {
        if !self.ledger.defers_writes || self.task.id.is_root() || self.task.attempt.undoing {
            return Ok(());
        }
        if let Some(item) = key.map(|key| self.item_id(key))
            && self.task.inbox.get(&item).is_some_and(|item| item.is_open())
        {
            self.record(Event::ItemWithdrawn { item });
        }
        self.wait(State::WaitingSubagent, "its planner, which is reading a new message".into())
    }
}
