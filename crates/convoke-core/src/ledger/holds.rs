//! The state of a run's held writes, rebuilt from the events of all its tasks.
//!
//! A holder is the outermost task whose writes are held. It has them reviewed together, and has them sent in order.

use crate::config::tool::{Rule, ToolName};
use crate::data::id::{CallId, TaskId};
use crate::journal::changes::{HeldWrite, UnsentWrite};
use crate::journal::event::Event;
use crate::journal::state::State;
use indexmap::IndexMap;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Holds {
    holders: HashMap<TaskId, Holder>,
    /// A write's number is its position plus one.
    writes: Vec<TrackedWrite>,
    /// The number of the write that each call sends.
    by_call: HashMap<(TaskId, CallId), usize>,
    /// The tasks below holders.
    tasks: BTreeMap<TaskId, TaskBelow>,
    /// The tasks that have news which they have not decided on, so that their recorded states may be out of date.
    pub(crate) undecided: HashSet<TaskId>,
    open_reads: HashMap<(TaskId, CallId), (ToolName, Arc<Value>)>,
    pub(crate) used_mocks: HashSet<usize>,
}

#[derive(Default)]
struct Holder {
    replaces_approvals: bool,
    reviews: u32,
    review: Option<Review>,
    /// Whether its latest review ended with no approval.
    was_turned_down: bool,
    /// The reads since its latest approval, by tool and arguments.
    reads: IndexMap<String, Read>,
}

/// Some writes, from their proposal until they have been sent or refused.
#[derive(Clone)]
pub(crate) struct Review {
    pub(crate) number: u32,
    pub(crate) writes: Arc<[usize]>,
    pub(crate) draft: Option<Arc<Value>>,
    pub(crate) are_undos: bool,
    pub(crate) approved_by: Option<String>,
    /// The reads that came before the last of the writes.
    pub(crate) reads: Arc<[Read]>,
}

#[derive(Clone)]
pub(crate) struct Read {
    pub(crate) tool: ToolName,
    pub(crate) args: Arc<Value>,
    /// An error is `{"error": TEXT}`.
    pub(crate) result: Arc<Value>,
    /// It is `None` if the holder itself made the call.
    pub(crate) agent: Option<String>,
    pub(crate) is_step: bool,
    writes_before: usize,
}

struct TaskBelow {
    agent: String,
    state: State,
}

pub(crate) struct TrackedWrite {
    pub(crate) number: usize,
    pub(crate) task: TaskId,
    pub(crate) holder: TaskId,
    /// The call that sends it. That is the holder's for a model's write, and the task's own for any other.
    pub(crate) call: CallId,
    pub(crate) write: Arc<HeldWrite>,
    edited_args: Option<Value>,
    pub(crate) state: WriteState,
    pub(crate) is_reported: bool,
    /// The same call was held again after this one had ended unsent.
    is_replaced: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum WriteState {
    Held,
    /// Its task may send it now.
    Released,
    Sending,
    Sent(Arc<Value>),
    Failed(String),
    /// By this person.
    Dropped(String),
    Refused(String),
    /// The task that waited for it ended first.
    Abandoned,
}

impl Read {
    fn key(&self) -> String {
        format!("{} {}", self.tool, self.args)
    }
}

impl TrackedWrite {
    pub(crate) fn args(&self) -> &Value {
        self.edited_args.as_ref().unwrap_or(&self.write.args)
    }

    pub(crate) fn is_edited(&self) -> bool {
        *self.args() != self.write.args
    }

    pub(crate) fn is_pending(&self) -> bool {
        matches!(self.state, WriteState::Held | WriteState::Released | WriteState::Sending)
    }

    pub(crate) fn is_from_model(&self) -> bool {
        self.write.answerer.is_some()
    }

    /// Why it has not taken place, unless it has or may have.
    pub(crate) fn why_not_sent(&self) -> Option<String> {
        match &self.state {
            WriteState::Sending | WriteState::Sent(_) => None,
            WriteState::Failed(error) => Some(format!("it failed: {error}")),
            WriteState::Dropped(by) => Some(format!("{by} dropped it")),
            WriteState::Refused(why) => Some(why.clone()),
            WriteState::Held | WriteState::Released | WriteState::Abandoned => {
                Some("it was still held when its work ended".into())
            }
        }
    }
}

impl Holds {
    pub(crate) fn holder_of(&self, task: &TaskId) -> Option<&TaskId> {
        if self.holders.is_empty() {
            return None;
        }
        task.lineage().filter_map(|id| Some(self.holders.get_key_value(id)?.0)).last()
    }

    pub(crate) fn replaces_approvals(&self, task: &TaskId) -> bool {
        task.lineage().any(|id| self.holders.get(id).is_some_and(|holder| holder.replaces_approvals))
    }

    pub(crate) fn review(&self, holder: &TaskId) -> Option<&Review> {
        self.holders.get(holder)?.review.as_ref()
    }

    pub(crate) fn was_turned_down(&self, holder: &TaskId) -> bool {
        self.holders.get(holder).is_some_and(|holder| holder.was_turned_down)
    }

    pub(crate) fn writes(&self) -> &[TrackedWrite] {
        &self.writes
    }

    pub(crate) fn write(&self, number: usize) -> &TrackedWrite {
        &self.writes[number - 1]
    }

    pub(crate) fn write_of_call(&self, task: &TaskId, call: &CallId) -> Option<&TrackedWrite> {
        self.by_call.get(&(task.clone(), call.clone())).map(|number| self.write(*number))
    }

    /// Whether nothing below the holder can happen by itself. With `awaits_events`, an event still may.
    pub(crate) fn is_at_rest(&self, holder: &TaskId, awaits_events: bool) -> bool {
        let is_active = |state: State| match state {
            State::WaitingEvent => awaits_events,
            State::WaitingSubagent | State::Reviewing => false,
            state => !state.is_final(),
        };
        !self.undecided.iter().any(|task| task.is_within(holder))
            && !self.tasks.iter().any(|(task, below)| is_active(below.state) && task.is_within(holder))
    }

    pub(crate) fn mark_undecided(&mut self, task: &TaskId) {
        if self.tasks.get(task).is_some_and(|below| !below.state.is_final()) {
            self.undecided.insert(task.clone());
        }
    }

    pub(crate) fn mark_all_undecided(&mut self) {
        let unfinished = self.tasks.iter().filter(|(_, below)| !below.state.is_final());
        self.undecided.extend(unfinished.map(|(task, _)| task.clone()));
    }

    /// The writes that did not take place. One that was asked for again later counts only then.
    pub(crate) fn unsent(&self) -> Vec<UnsentWrite> {
        let mut unsent = Vec::new();
        for tracked in &self.writes {
            let tool = tracked.write.target.name();
            match tracked.why_not_sent() {
                // No model is there to put a step's answer right.
                None if tracked.is_edited() && !tracked.is_from_model() => {
                    let why = format!("a person had it sent with {} instead", tracked.args());
                    unsent.push(UnsentWrite { tool, args: tracked.write.args.clone(), why });
                }
                Some(why) if !tracked.is_replaced => {
                    unsent.push(UnsentWrite { tool, args: tracked.args().clone(), why })
                }
                _ => {}
            }
        }
        unsent
    }

    /// A write that a person dropped is never replaced, so that the answer still tells of it.
    fn replace_unsent_copy(&mut self, write: &HeldWrite) {
        let copy = self.writes.iter_mut().find(|earlier| {
            matches!(earlier.state, WriteState::Failed(_) | WriteState::Refused(_) | WriteState::Abandoned)
                && !earlier.is_replaced
                && *earlier.args() == write.args
                && earlier.write.target.name() == write.target.name()
        });
        if let Some(copy) = copy {
            copy.is_replaced = true;
        }
    }

    pub(super) fn record(&mut self, task: &TaskId, event: &Event) {
        match event {
            Event::HoldingBegan { replaces_approvals } => {
                let holder = self.holders.entry(task.clone()).or_default();
                holder.replaces_approvals = *replaces_approvals;
                holder.was_turned_down = false;
            }
            Event::CallMocked { mock, .. } => {
                self.used_mocks.insert(*mock);
            }
            _ => {
                let Some(holder) = self.holder_of(task).cloned() else { return };
                self.record_task(task, &holder, event);
                self.record_call(task, &holder, event);
                self.record_review(&holder, event);
            }
        }
    }

    fn record_task(&mut self, task: &TaskId, holder: &TaskId, event: &Event) {
        let state = match event {
            Event::TaskCreated { assignment } if task != holder => {
                let agent =
                    assignment.work.name().or(assignment.workflow.as_deref()).unwrap_or_default().into();
                self.tasks.insert(task.clone(), TaskBelow { agent, state: State::Pending });
                return;
            }
            Event::StateChanged { state, .. } => *state,
            Event::AttemptFailed { error } => return self.end_own_writes(task, &error.message),
            Event::AttemptStarted { .. } => return self.forget_own_writes(task),
            Event::Reopened { .. } => {
                self.forget_own_writes(task);
                self.change_writes_answered_by(task, &WriteState::Abandoned, &WriteState::Held);
                State::Pending
            }
            Event::TaskEnded { ending, .. } => {
                self.end_own_writes(task, "its task was stopped");
                self.change_writes_answered_by(task, &WriteState::Held, &WriteState::Abandoned);
                self.undecided.remove(task);
                ending.state
            }
            // A message stops whatever its agent has not sent.
            Event::Interrupted { .. } => {
                self.end_own_writes(task, "a new message came");
                let refused = WriteState::Refused("a new message came before it was sent".into());
                return self.change_writes_answered_by(task, &WriteState::Held, &refused);
            }
            _ => return,
        };
        if let Some(below) = self.tasks.get_mut(task) {
            below.state = state;
        }
    }

    fn change_writes_answered_by(&mut self, task: &TaskId, from: &WriteState, to: &WriteState) {
        for tracked in &mut self.writes {
            if tracked.state == *from && tracked.write.answerer.as_ref() == Some(task) {
                tracked.state = to.clone();
                tracked.is_replaced = false;
            }
        }
    }

    /// The task will not send the writes that it waited with.
    fn end_own_writes(&mut self, task: &TaskId, why: &str) {
        for tracked in
            self.writes.iter_mut().filter(|tracked| tracked.task == *task && !tracked.is_from_model())
        {
            match tracked.state {
                WriteState::Held => tracked.state = WriteState::Abandoned,
                WriteState::Released => tracked.state = WriteState::Failed(why.into()),
                _ => {}
            }
        }
    }

    /// A new attempt holds its writes anew.
    fn forget_own_writes(&mut self, task: &TaskId) {
        for tracked in &self.writes {
            if tracked.task == *task && !tracked.is_from_model() && tracked.state != WriteState::Sending {
                self.by_call.remove(&(task.clone(), tracked.call.clone()));
            }
        }
    }

    fn record_call(&mut self, task: &TaskId, holder: &TaskId, event: &Event) {
        let emit = CallId::of_emit();
        let (call, state) = match event {
            Event::CallHeld { call, number, write } => {
                let (sender, call) = if write.answerer.is_some() {
                    (holder, CallId::of_held_write(*number))
                } else {
                    (task, call.clone())
                };
                self.by_call.insert((sender.clone(), call.clone()), *number);
                self.replace_unsent_copy(write);
                return self.writes.push(TrackedWrite {
                    number: *number,
                    task: task.clone(),
                    holder: holder.clone(),
                    call,
                    write: write.clone(),
                    edited_args: None,
                    state: WriteState::Held,
                    is_reported: false,
                    is_replaced: false,
                });
            }
            Event::CallStarted { call, tool, args, rule: Rule::Read, .. } if !call.is_for_changes() => {
                self.open_reads.insert((task.clone(), call.clone()), (tool.clone(), args.clone()));
                return;
            }
            Event::CallStarted { call, .. } => (call, WriteState::Sending),
            Event::CallTakenBack { call } => (call, WriteState::Held),
            Event::CallEnded { call, value, verbatim, error, .. } => {
                let result =
                    error.as_ref().map_or_else(|| value.clone(), |error| json!({"error": error}).into());
                self.add_read(task, holder, call, result);
                match error {
                    Some(error) => (call, WriteState::Failed(verbatim.as_ref().unwrap_or(error).clone())),
                    None => (call, WriteState::Sent(value.clone())),
                }
            }
            Event::CallRefused { call, message, .. } => (call, WriteState::Failed(message.clone())),
            Event::Emitted { .. } => (&emit, WriteState::Sent(Arc::default())),
            _ => return,
        };
        if let Some(&number) = self.by_call.get(&(task.clone(), call.clone()))
            && self.write(number).is_pending()
        {
            self.writes[number - 1].state = state;
        }
    }

    fn add_read(&mut self, task: &TaskId, holder: &TaskId, call: &CallId, result: Arc<Value>) {
        let Some((tool, args)) = self.open_reads.remove(&(task.clone(), call.clone())) else { return };
        let Some(holder) = self.holders.get_mut(holder) else { return };
        let read = Read {
            tool,
            args,
            result,
            agent: self.tasks.get(task).map(|below| below.agent.clone()),
            is_step: !call.is_from_model(),
            writes_before: self.writes.len(),
        };
        // A write that is held already may rest on the earlier result.
        let earlier = holder.reads.entry(read.key()).or_insert_with(|| read.clone());
        if self.writes[earlier.writes_before..].iter().all(|tracked| !tracked.is_pending()) {
            *earlier = read;
        }
    }

    fn record_review(&mut self, holder: &TaskId, event: &Event) {
        let Some(holder) = self.holders.get_mut(holder) else { return };
        let writes = &mut self.writes;
        match event {
            Event::ChangesProposed { writes: numbers, draft, are_undos } => {
                holder.reviews += 1;
                let last = if *are_undos { 0 } else { numbers.last().copied().unwrap_or_default() };
                holder.review = Some(Review {
                    number: holder.reviews,
                    writes: numbers.as_slice().into(),
                    draft: draft.clone(),
                    are_undos: *are_undos,
                    approved_by: None,
                    reads: holder.reads.values().filter(|read| read.writes_before < last).cloned().collect(),
                });
            }
            Event::ChangesApproved { by, dropped, edited } => {
                // The writes may change what these gave.
                holder.reads.clear();
                if let Some(review) = &mut holder.review {
                    review.approved_by = Some(by.clone());
                }
                for (number, args) in edited {
                    writes[number - 1].edited_args = Some(args.clone());
                }
                for number in dropped {
                    writes[number - 1].state = WriteState::Dropped(by.clone());
                }
            }
            Event::WriteReleased { number } => writes[number - 1].state = WriteState::Released,
            Event::ChangesEnded { refusal } => {
                let Some(review) = holder.review.take() else { return };
                if !review.are_undos {
                    holder.was_turned_down = review.approved_by.is_none();
                }
                for number in review.writes.iter() {
                    let state = &mut writes[number - 1].state;
                    if matches!(state, WriteState::Held | WriteState::Released) {
                        *state = refusal.clone().map_or(WriteState::Held, WriteState::Refused);
                    }
                }
                // The writes that stay held rest on the same reads when they are proposed again.
                if review.writes.iter().any(|number| writes[number - 1].state == WriteState::Held) {
                    holder.reads.extend(review.reads.iter().map(|read| (read.key(), read.clone())));
                }
            }
            // The work goes on after a message has withdrawn a review.
            Event::MessagesRead { .. } => holder.was_turned_down = false,
            Event::ChangesReported { writes: numbers } => {
                for number in numbers {
                    writes[number - 1].is_reported = true;
                }
            }
            _ => {}
        }
    }

    /// Whether the task has ended, and so will not send or recover a write.
    pub(crate) fn has_ended(&self, task: &TaskId) -> bool {
        self.tasks.get(task).is_some_and(|below| below.state.is_final())
    }
}
