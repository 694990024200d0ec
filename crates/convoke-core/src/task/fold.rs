//! Builds a task's state from its events. Replaying the journal and applying a new event use the same code.

use super::{
    AcceptedPlan, Activation, AgentState, Attempt, CacheLookup, CallResult, Cancellation, Children,
    EventWait, InFlightCall, RecordedState, RemoteState, Resolution, ReviewResult, SentToolRequest, Slot,
    Task, ToolStepState,
};
use crate::config::definition::{Definitions, Work};
use crate::data::id::TaskId;
use crate::data::template::{Scope, render_prompt, to_template_value};
use crate::data::text::listed;
use crate::journal::assignment::Assignment;
use crate::journal::event::Event;
use crate::journal::remote::RemotePhase;
use crate::journal::state::State;
use crate::prompt_files;
use crate::task::graph::StepGraph;
use crate::task::transcript::{Entry, TurnFailure};
use indexmap::IndexMap;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

impl Task {
    /// Rebuilds a task from its events and its run's stored definitions. `None` if no event is `task_created`.
    pub fn fold<'a>(
        id: TaskId,
        events: impl IntoIterator<Item = &'a Event>,
        definitions: &Definitions,
    ) -> Option<Task> {
        let mut events = events.into_iter();
        let assignment = events.find_map(|event| match event {
            Event::TaskCreated { assignment } => Some(assignment),
            _ => None,
        })?;
        let mut task = Task {
            id,
            assignment: assignment.clone(),
            template_input: to_template_value(&assignment.input()),
            status: RecordedState::default(),
            ending: None,
            activation: Activation::default(),
            attempt: Attempt::default(),
            calls: IndexMap::new(),
            in_flight: BTreeSet::new(),
            inbox: HashMap::new(),
            children: Children::default(),
            reviews: Vec::new(),
            passages: Default::default(),
            has_published: false,
            messages: super::Messages::default(),
            agent: AgentState::default(),
            graph: initial_graph(&assignment.work, definitions),
            tool_step: ToolStepState { earlier_calls: 0, original_args: assignment.args.clone() },
            remote: RemoteState::default(),
        };
        task.passages.add(&assignment.passages);
        task.agent.transcript.add_assignment(assignment);
        for event in events {
            task.apply(event, definitions);
        }
        Some(task)
    }

    /// Updates the state with one more event.
    pub fn apply(&mut self, event: &Event, definitions: &Definitions) {
        match event {
            Event::RunStarted { .. }
            | Event::RunWaiting { .. }
            | Event::TaskCreated { .. }
            | Event::Warned { .. }
            | Event::WorkspaceSaved { .. }
            | Event::WorkspaceMarked
            | Event::WorkspaceUnmarked { .. }
            | Event::Wasted { .. } => {}
            Event::StateChanged { state, waiting_for } => {
                self.status = RecordedState { state: *state, waiting_for: waiting_for.clone() };
            }
            Event::Amended { args } => {
                self.reassign(Assignment { args: Some(args.clone()), ..Assignment::clone(&self.assignment) });
            }

            // The conversation with a model.
            Event::ModelReplied { reply, usage, .. } => {
                self.in_flight.remove(&InFlightCall::Model);
                self.agent.transcript.replied(reply, usage.input_tokens);
            }
            Event::Overflowed { error, tokens, summarising } => {
                self.in_flight.remove(&InFlightCall::Model);
                self.agent.transcript.overflowed(error, *tokens, *summarising);
            }
            Event::Summarised { of, text, .. } => {
                self.in_flight.remove(&InFlightCall::Model);
                self.agent.transcript.summarised(of, text);
            }
            Event::Noted { text, fault } => {
                self.agent.rerun_nodes.clear();
                self.remote.note = Some(text.clone());
                let failure =
                    if *fault { Some(TurnFailure { message: text.clone(), arguments: None }) } else { None };
                self.agent.transcript.add(Entry::Note(text.clone()), failure);
            }
            Event::ProcessesLost { processes } => {
                let names = listed(processes.iter().map(|process| &process.name));
                let scope = Scope::default().with("names", &names);
                self.agent.transcript.inform(render_prompt(prompt_files::PROCESSES_LOST, scope));
            }
            Event::SkillLoaded { skill, dependency } => self.agent.skill_loaded(skill, *dependency),
            Event::ToolsFound { tools } => self.agent.tools_found(tools),
            Event::PlanAccepted { call, plan } => {
                let nodes = self.graph.add_plan(plan);
                let resumed = std::mem::take(&mut self.agent.suspended_nodes);
                self.agent.plans.insert(call.clone(), AcceptedPlan { plan: plan.clone(), nodes, resumed });
            }

            // Messages to the run.
            Event::MessageReceived { message } => self.messages.received.push(message.clone()),
            Event::Interrupted { count } => {
                self.messages.noticed = *count;
                self.messages.defers_writes = true;
                // Steps that a retry is running again are suspended like those of an open plan.
                let unfinished =
                    self.agent.rerun_nodes.extract_if(.., |index| self.graph.unsettled.contains(index));
                self.agent.suspended_nodes.extend(unfinished);
            }
            Event::MessagesRead { count } => self.messages_read(*count),
            Event::MessagesMoved { count, .. } => self.messages.moved(*count),
            Event::WritesReleased => {
                self.messages.defers_writes = false;
                self.agent.suspended_nodes.clear();
            }
            Event::CallTakenBack { call } => {
                self.in_flight.remove(&InFlightCall::Tool(call.clone()));
                self.calls.shift_remove(call);
            }
            Event::ItemWithdrawn { item } => self.inbox.entry(item.clone()).or_default().was_withdrawn = true,
            Event::PlanSuspended { call } => {
                let nodes = self.agent.plans.get(call).into_iter().flat_map(AcceptedPlan::all_nodes);
                self.agent.suspended_nodes.extend(nodes.filter(|index| self.graph.unsettled.contains(index)));
            }
            Event::ReviewCanceled { child } => {
                if let Some(child) = self.children.by_id.get_mut(child) {
                    child.was_asked_to_stop = true;
                }
            }
            Event::PlannerReminded => self.agent.was_reminded = true,
            Event::StepsCanceled { nodes } => {
                self.agent.canceled_nodes.extend(nodes);
                self.graph.worklist.changed.extend(nodes);
            }

            // Calls to tools and remote agents.
            Event::CallStarted { call, tool, args, rule, repeatable, approved_by, resumed } => {
                let sent = SentToolRequest {
                    tool: tool.clone(),
                    args: args.clone(),
                    rule: *rule,
                    repeatable: *repeatable,
                    approved_by: approved_by.clone(),
                };
                self.call_started(call, sent, *resumed);
            }
            Event::CallMocked { call, tool, args, rule, .. } => {
                let (tool, args) = (tool.clone(), args.clone());
                self.call_started(
                    call,
                    SentToolRequest { tool, args, rule: *rule, repeatable: false, approved_by: None },
                    false,
                );
            }
            Event::CallHeld { call, write, .. } if write.answerer.is_some() => {
                self.calls.entry(call.clone()).or_default().held = Some(write.clone());
            }
            Event::HoldingBegan { .. } => self.activation.has_begun_holding = true,
            // The ledger follows these, since they concern several tasks.
            Event::CallHeld { .. }
            | Event::ChangesProposed { .. }
            | Event::ChangesApproved { .. }
            | Event::WriteReleased { .. }
            | Event::ChangesEnded { .. }
            | Event::ChangesReported { .. } => {}
            Event::CallPaused { call, pause, .. } => self.call_paused(call, pause),
            Event::CallEnded { call, value, verbatim, error, .. } => {
                self.calls.entry(call.clone()).or_default().verbatim.clone_from(verbatim);
                self.passages.add_result(value);
                let result = match error {
                    Some(message) => CallResult::Error(message.clone()),
                    None => CallResult::Value(value.clone()),
                };
                self.call_ended(call, result);
            }
            Event::CallRefused { call, why, message, .. } => {
                self.call_ended(call, CallResult::Refused(*why, message.clone()));
            }
            Event::CallLost { call, reason, ours, .. } => self.call_lost(call, reason, *ours),
            Event::RemoteMoved { handle, phase, sent, .. } => {
                self.in_flight.remove(&InFlightCall::FollowRemote);
                self.in_flight.remove(&InFlightCall::CancelRemote);
                self.remote.moved(handle, phase, *sent);
            }

            // The inbox and reviews.
            Event::Asked { item, ask, expires } => {
                let item = self.inbox.entry(item.clone()).or_default();
                item.request = Some(ask.clone());
                item.expires = *expires;
                item.attempt = self.attempt.number;
            }
            Event::Decided { item, decision: decided, by, .. } => {
                let resolution = Resolution { decision: decided.clone(), by: by.clone() };
                self.inbox.entry(item.clone()).or_default().resolution = Some(resolution);
            }
            Event::Reviewed { answer, review, approved, feedback, .. } => self.reviews.push(ReviewResult {
                answer_key: answer.clone(),
                review: *review,
                approved: *approved,
                feedback: feedback.clone(),
            }),

            // Steps, children and their undoing.
            Event::StepStarted { node, items, .. } => self.step_started(*node, items.as_deref()),
            Event::StepEnded { node, state, error, .. } => self.step_ended(*node, *state, error.clone()),
            Event::Redone { judge, feedback } => self.steps_sent_back(*judge, feedback),
            Event::ChildStarted { child, slot, given } => {
                self.child_started(child, slot.map(|(node, position)| Slot { node, position }), given);
            }
            Event::ChildKept { child } => self.child_reused(child),
            Event::ChildEnded { child, ending } => self.child_ended(child, ending),
            Event::ChildrenCanceled { by } => {
                self.attempt.children_canceled = Some(Cancellation { by: by.clone() })
            }
            Event::UndoBegan => self.attempt.undoing = true,
            Event::UndoEnded { child, undone } => {
                self.attempt.undo_ended.insert(child.clone());
                if *undone {
                    self.mark_undone(child);
                }
            }
            Event::UndoneBelow { step_task } => self.mark_undone(step_task),

            // Locks, the cache and named events.
            Event::LockRequested { .. } => self.activation.lock_requested = true,
            Event::LockGranted { .. } => self.activation.lock_granted = true,
            Event::LockRefused { reason, .. } => {
                self.activation.lock_requested = false;
                self.attempt.lock_refusal = Some(reason.clone());
            }
            Event::CacheRead { key, hit, value } => {
                self.in_flight.remove(&InFlightCall::Cache);
                let hit = if *hit { Some(value.clone()) } else { None };
                self.activation.cache_lookup = Some(CacheLookup { key: key.clone(), hit });
            }
            Event::Emitted { .. } | Event::Remembered { .. } | Event::Delivered { .. } => {
                self.has_published = true
            }
            Event::Listening { until, .. } => self.attempt.event_wait = Some(EventWait { deadline: *until }),
            Event::Heard { payload } => self.activation.received_event = Some(payload.clone()),

            // Attempts and endings.
            Event::AttemptFailed { error } => {
                self.in_flight.remove(&InFlightCall::Model);
                self.in_flight.remove(&InFlightCall::FollowRemote);
                self.attempt.failure.get_or_insert_with(|| error.clone());
            }
            Event::AttemptStarted { fallback } => {
                self.activation.retries += 1;
                self.activation.retried_by = None;
                if let Some(work) = fallback {
                    self.fall_back(work, definitions);
                }
                self.start_attempt(definitions);
            }
            Event::CancelRequested { by } => {
                // A person's cancel outranks a failing parent's, whichever came first.
                let earlier = self.activation.cancellation.take().and_then(|earlier| earlier.by);
                self.activation.cancellation = Some(Cancellation { by: by.clone().or(earlier) });
            }
            Event::Reopened { by, rerun, assignment, feedback } => {
                self.activation = Activation {
                    number: self.activation.number + 1,
                    fell_back: self.activation.fell_back,
                    retried_by: by.clone(),
                    rerun: rerun.clone(),
                    ..Activation::default()
                };
                self.status = RecordedState::default();
                self.reopen(assignment.as_deref(), feedback.as_deref());
                self.start_attempt(definitions);
            }
            Event::TaskEnded { ending, .. } => self.ending = Some(ending.clone()),
        }
    }

    /// Replaces the assignment. The model is told only if something that it is shown has changed.
    fn reassign(&mut self, assignment: Assignment) {
        let assignment = Arc::new(assignment);
        self.passages.add(&assignment.passages);
        let old = &self.assignment;
        let is_unchanged = assignment.text == old.text
            && assignment.args == old.args
            && assignment.needs.shown(&assignment.hidden.in_needs).hash
                == old.needs.shown(&old.hidden.in_needs).hash;
        if !is_unchanged {
            self.agent.transcript.add_assignment(&assignment);
            self.template_input = to_template_value(&assignment.input());
        }
        self.assignment = assignment;
    }

    fn reopen(&mut self, assignment: Option<&Assignment>, feedback: Option<&str>) {
        let had_completed = self.ending.take().is_some_and(|ending| ending.state == State::Completed);
        // The call that gave the accepted answer needs a result before the feedback can follow it.
        if had_completed && feedback.is_some() {
            let transcript = &mut self.agent.transcript;
            let open_calls: Vec<_> = transcript.open_calls().map(|(id, _)| id).collect();
            for call in open_calls {
                transcript.resolve(&call, "Submitted.".into(), Vec::new(), false, None);
            }
        }
        if let Some(assignment) = assignment {
            // A write that was made with other arguments is not this step's result any more.
            if self.tool_step.original_args != assignment.args && self.written().is_some() {
                self.tool_step.earlier_calls += 1;
            }
            self.tool_step.original_args.clone_from(&assignment.args);
            // A fallback that has taken over keeps the task.
            self.reassign(Assignment { work: self.assignment.work.clone(), ..assignment.clone() });
        }
        if let Some(feedback) = feedback {
            self.agent.transcript.add(Entry::Note(feedback.to_owned()), None);
            self.remote.note = Some(feedback.into());
        }
    }

    /// Another agent or workflow takes the task over. An agent continues the transcript, so it sees the
    /// writes that are already done.
    fn fall_back(&mut self, work: &Work, definitions: &Definitions) {
        if matches!(self.assignment.work, Work::Workflow(_)) || matches!(work, Work::Workflow(_)) {
            self.graph = initial_graph(work, definitions);
            self.agent.plans.clear();
            for child in self.children.by_id.values_mut() {
                child.slot = None;
            }
        }
        self.activation.fell_back = true;
        self.remote.latest = None;
        self.assignment = Arc::new(Assignment { work: work.clone(), ..Assignment::clone(&self.assignment) });
    }

    fn start_attempt(&mut self, definitions: &Definitions) {
        self.attempt = Attempt {
            number: self.attempt.number + 1,
            first_review: self.reviews.len(),
            ..Attempt::default()
        };
        self.agent.transcript.start_attempt();
        // Feedback continues in the same remote context, and a send with no reply in the same remote task.
        let continues = self.remote.note.is_some() || self.calls.contains_key(&self.remote.send_id());
        if !continues || matches!(self.remote.latest, Some((_, RemotePhase::Ended { .. }))) {
            self.remote.latest = None;
        }
        // A tool step makes a new call, unless its call has no result yet or is a write that succeeded.
        if let Some(call) = self.calls.get(&self.step_call()) {
            let is_done_write = call.is_write() && call.value().is_some();
            if call.result.is_some() && !is_done_write {
                self.tool_step.earlier_calls += 1;
            }
        }
        self.reset_steps(definitions);
    }
}

/// A workflow starts with all its steps. An agent's graph is empty until it plans.
fn initial_graph(work: &Work, definitions: &Definitions) -> StepGraph {
    match work {
        Work::Workflow(name) => {
            definitions.workflows.get(name).map(StepGraph::of_workflow).unwrap_or_default()
        }
        _ => StepGraph::default(),
    }
}
