//! The state of one task. Only the task's events change it (see `fold.rs`), except for the marks of the calls
//! that this process has in flight, which a crash is meant to lose.

mod agent;
mod calls;
mod children;
mod fold;
pub(crate) mod graph;
mod inbox;
mod messages;
mod remote;
mod repeats;
mod steps;
pub(crate) mod transcript;

pub(crate) use agent::{AcceptedPlan, AgentState};
pub(crate) use calls::{CallRecord, CallResult, InFlightCall, SentToolRequest, ToolStepState};
pub(crate) use children::{Child, Children, Slot};
pub(crate) use inbox::{InboxItem, Resolution};
pub(crate) use messages::Messages;
pub(crate) use remote::RemoteState;
pub use repeats::{RepeatedWrite, repeated_writes};

use crate::data::citations::Passages;
use crate::data::file::Attachment;
use crate::data::id::{CallId, ItemId, TaskId};
use crate::data::time::Time;
use crate::journal::assignment::{Assignment, Role};
use crate::journal::event::Rerun;
use crate::journal::failure::Failure;
use crate::journal::outcome::TaskOutcome;
use crate::journal::state::State;
use crate::task::graph::StepGraph;
use indexmap::IndexMap;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// One unit of work in a run: an agent's job, a workflow, or one step.
///
/// The state for each kind of work is a field and not an enum variant, because a fallback can hand a task to
/// another kind of work, which must still see what was done before.
#[derive(Debug, PartialEq)]
pub struct Task {
    pub(crate) id: TaskId,
    pub(crate) assignment: Arc<Assignment>,
    /// The `input` variable of its templates, converted once.
    pub(crate) template_input: minijinja::Value,
    pub(crate) status: RecordedState,
    /// `Some` while the task has ended.
    pub(crate) ending: Option<Arc<TaskOutcome>>,
    pub(crate) activation: Activation,
    pub(crate) attempt: Attempt,

    // Any kind of task can call tools, ask people, start children and be reviewed.
    pub(crate) calls: IndexMap<CallId, CallRecord>,
    pub(crate) in_flight: BTreeSet<InFlightCall>,
    pub(crate) inbox: HashMap<ItemId, InboxItem>,
    pub(crate) children: Children,
    pub(crate) reviews: Vec<ReviewResult>,
    /// The passages that it has retrieved, was given, or got from its children.
    pub(crate) passages: Passages,
    /// Whether it has emitted an event, saved a memory or delivered a file. All count as writes.
    has_published: bool,

    /// For a run's root task.
    pub(crate) messages: Messages,
    /// For an agent that runs on a model.
    pub(crate) agent: AgentState,
    /// For a workflow, or an agent that has made plans: the steps.
    pub(crate) graph: StepGraph,
    /// For a `tool` step.
    tool_step: ToolStepState,
    /// For a remote agent.
    pub(crate) remote: RemoteState,
}

/// The last state that was written to the journal, and what the task was then waiting for.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct RecordedState {
    pub(crate) state: State,
    pub(crate) waiting_for: Option<String>,
}

/// The state that lasts from a task's creation or reopening to its end. It spans one or more attempts.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Activation {
    /// How often the task has been reopened.
    pub(crate) number: u32,
    /// The person who asked for the current attempt, if one did.
    pub(crate) retried_by: Option<String>,
    pub(crate) rerun: Option<Rerun>,
    pub(crate) cancellation: Option<Cancellation>,
    pub(crate) retries: u32,
    pub(crate) fell_back: bool,
    pub(crate) has_begun_holding: bool,
    pub(crate) lock_requested: bool,
    pub(crate) lock_granted: bool,
    pub(crate) cache_lookup: Option<CacheLookup>,
    /// The payload of the event that a `wait_for` step was waiting for.
    pub(crate) received_event: Option<Value>,
}

/// The state of one try at the task. A retry resets it.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Attempt {
    pub(crate) number: u32,
    pub(crate) failure: Option<Failure>,
    /// `Some` once the children have been asked to stop.
    pub(crate) children_canceled: Option<Cancellation>,
    pub(crate) undoing: bool,
    /// The descendants whose undo is over, whether or not it succeeded.
    pub(crate) undo_ended: BTreeSet<TaskId>,
    /// `Some` once a `wait_for` step has begun to wait.
    pub(crate) event_wait: Option<EventWait>,
    /// The reviews before this position belong to earlier attempts.
    pub(crate) first_review: usize,
    /// Why the task may not wait for its lock.
    pub(crate) lock_refusal: Option<String>,
}

/// A request to stop.
#[derive(Debug, PartialEq)]
pub(crate) struct Cancellation {
    /// The person who canceled the run. `None` means that the parent is failing.
    pub(crate) by: Option<String>,
}

/// The result of looking for a step's output in the cache.
#[derive(Debug, PartialEq)]
pub(crate) struct CacheLookup {
    pub(crate) key: String,
    pub(crate) hit: Option<Arc<Value>>,
}

/// A `wait_for` step's wait for its event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct EventWait {
    pub(crate) deadline: Option<Time>,
}

/// What one review said about one answer.
#[derive(Debug, PartialEq)]
pub(crate) struct ReviewResult {
    pub(crate) answer_key: String,
    /// 0 for the review that the agent or workflow declares, and 1 for its step's.
    pub(crate) review: usize,
    pub(crate) approved: bool,
    pub(crate) feedback: String,
}

impl Task {
    pub fn assignment(&self) -> &Arc<Assignment> {
        &self.assignment
    }

    pub fn passages(&self) -> &Passages {
        &self.passages
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub fn state(&self) -> State {
        self.ending.as_ref().map_or(self.status.state, |ending| ending.state)
    }

    /// The lock that it has asked for, and whether it holds it yet.
    pub fn lock(&self) -> Option<(&str, bool)> {
        if !self.activation.lock_requested {
            return None;
        }
        Some((self.assignment.lock.as_deref()?, self.activation.lock_granted))
    }

    /// Whether it has a call in flight.
    pub fn is_busy(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether it will fail before it does anything, and so needs no server or model.
    pub fn fails_at_start(&self) -> bool {
        self.assignment.fault.is_some()
    }

    pub fn is_canceled(&self) -> bool {
        self.activation.cancellation.is_some()
    }

    /// For a reviewer, the task under review, whose tool results it may read.
    pub fn author(&self) -> Option<TaskId> {
        if self.assignment.role == Role::Reviewer { self.id.parent() } else { None }
    }

    /// The files that came with the messages that its model has read.
    pub fn later_attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.read_messages().flat_map(|message| &message.attachments)
    }

    /// Whether it has done anything yet.
    pub(crate) fn has_begun(&self) -> bool {
        self.is_busy()
            || self.agent.transcript.turns > 0
            || !self.calls.is_empty()
            || !self.children.by_id.is_empty()
            || self.attempt.event_wait.is_some()
    }

    /// Whether it or a descendant has changed anything outside the run.
    pub(crate) fn wrote(&self) -> bool {
        self.has_published
            || self.calls.values().any(CallRecord::is_write)
            || self.children.endings().any(|ending| ending.wrote)
    }

    /// Whether it or a descendant has sent a write whose outcome is unknown.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.calls.values().any(CallRecord::is_open_write)
            || self.children.endings().any(|ending| ending.uncertain)
    }
}
