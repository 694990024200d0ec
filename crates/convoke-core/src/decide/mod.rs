//! Decides what a task does next, from its state alone.
//!
//! Each decision runs the task's logic from the top, starting in `lifecycle.rs`. Whatever has already
//! happened is answered at once from the task's state. The first thing that has not happened records its
//! intent and returns [`Stop::Wait`]. So deciding after a restart is no different from deciding after a
//! reply.

mod agent;
mod builtins;
mod changes;
mod children;
mod citations;
mod deliver;
mod gate;
mod holding;
mod lifecycle;
mod pauses;
mod plan_validation;
mod planner;
mod remote;
mod send_prompt;
mod skills;
mod steering;
mod steps;
mod undo;
mod verdict;
mod workflow;

pub use builtins::PageRequest;
pub use deliver::{ChartData, CitationCheck, Deliverable};

use crate::config::definition::{Agent, RemoteAgent, Step, Work};
use crate::config::skills::BuiltinCallContext;
use crate::config::tool::ToolName;
use crate::data::id::{CallId, ItemId, TaskId};
use crate::data::time::Time;
use crate::decision_context::DecisionContext;
use crate::journal::event::{Event, SummarySubject};
use crate::journal::failure::Failure;
use crate::journal::inbox::InboxRequest;
use crate::journal::pause::Resume;
use crate::journal::remote::RemoteAction;
use crate::journal::state::State;
use crate::journal::thread::ThreadHandle;
use crate::ledger::Ledger;
use crate::prompt::Prompt;
use crate::prompting::view::InputView;
use crate::task::{InFlightCall, InboxItem, RecordedState, Resolution, Task};
use serde_json::Value;
use std::sync::Arc;

/// How many running steps a task's status names.
const MAX_STEPS_NAMED: usize = 8;

/// What [`decide`] asks the runtime to do. The runtime commits the events and blobs together, and only then
/// carries out the effects.
#[derive(Debug, Default)]
pub struct Decision {
    /// This task's events, which are already applied to it, and events for its parent and its descendants.
    pub events: Vec<(TaskId, Event)>,
    /// The contents of new artifacts, by hash.
    pub blobs: Vec<(String, Vec<u8>)>,
    pub effects: Vec<Effect>,
    /// Whether to abandon everything that the task has in flight, except writes.
    pub abort: bool,
    /// Inbox items whose time is up.
    pub expired: Vec<ItemId>,
    /// Whether it has a call to make, and waits for one of the run's `parallel` slots.
    pub wants_slot: bool,
    /// It has a call to make, which only a worker that is assigned this agent or workflow may make.
    pub wants_worker: Option<String>,
    /// Whether every task of the run must be decided again, because writes have been held or released.
    pub wakes_all: bool,
    /// The tasks that must be decided again, although they have no new event.
    pub wakes: Vec<TaskId>,
    /// When to decide again, even if nothing has happened.
    pub wake_at: Option<Time>,
}

/// A call for the runtime to make. Each ends in one of the events that its variant names.
#[derive(Debug)]
pub enum Effect {
    /// `model_replied`, `overflowed` or `attempt_failed`. With `summary`, `summarised` or `attempt_failed`.
    Model { model: String, prompt: Prompt, summary: Option<SummarySubject> },
    /// `call_ended`, `call_paused` or `call_lost`. A write is never abandoned, so that its outcome is known.
    Tool {
        call: CallId,
        tool: ToolName,
        args: Arc<Value>,
        is_write: bool,
        resume: Option<Resume>,
        bounds: Option<Box<BuiltinCallContext>>,
    },
    /// `remote_moved` or `attempt_failed`.
    Remote { agent: String, action: RemoteAction },
    /// `call_ended`.
    Recall { call: CallId, memory: String, query: String },
    /// `call_ended`, with the page of an earlier turn's text that `page` gives.
    ReadThread { call: CallId, handle: ThreadHandle, page: PageRequest },
    /// `call_ended`, after `delivered` if it succeeds.
    Deliver { call: CallId, what: Deliverable },
    /// `cache_read`. `identity` is the task's full input.
    ReadCache { identity: Value, must_miss: bool },
}

impl Effect {
    /// The call, if this sends a write.
    pub fn write_call(&self) -> Option<&CallId> {
        match self {
            Effect::Tool { call, is_write: true, .. }
            | Effect::Remote { action: RemoteAction::Send { call, .. }, .. } => Some(call),
            _ => None,
        }
    }

    /// Whether it must run to its end even when its task is stopping.
    pub fn is_write(&self) -> bool {
        matches!(
            self,
            Effect::Tool { is_write: true, .. }
                | Effect::Remote { action: RemoteAction::Send { .. } | RemoteAction::Cancel(_), .. }
        )
    }
}

/// Advances `task` as far as it can go without waiting. The new events are applied to it and counted in
/// `ledger`.
pub fn decide(task: &mut Task, ledger: &mut Ledger, decision_context: &DecisionContext) -> Decision {
    let mut decider = Decider {
        task,
        ledger,
        decision_context,
        decision: Decision::default(),
        waits: Vec::new(),
        worker: None,
        bounds: None,
        draft: None,
    };
    decider.ledger.holds.undecided.remove(&decider.task.id);
    if decider.lifecycle().is_err() {
        decider.report_state();
    }
    decider.wake_holder();
    decider.decision
}

/// The `waiting_for` text of a task whose calls only another worker may make.
pub fn worker_for(name: &str) -> String {
    format!("a worker for `{name}`")
}

/// Why the task's logic stopped before it had a result.
enum Stop {
    /// Something must happen first. The task is decided again when it has.
    Wait,
    /// The attempt fails.
    Fail(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Stop::Fail(failure)
    }
}

/// The result of a piece of the task's logic, or the reason why it has none yet.
type Progress<T> = Result<T, Stop>;

/// Turns a wait into `None`. Concurrent work uses this so that one wait does not hold up the rest.
fn unless_waiting<T>(progress: Progress<T>) -> Progress<Option<T>> {
    match progress {
        Ok(value) => Ok(Some(value)),
        Err(Stop::Wait) => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// One thing that a task waits for, and the state that the task shows meanwhile.
struct Wait {
    state: State,
    what: String,
}

/// The working state of one decision. Each file of this module adds the methods for one part of the logic.
struct Decider<'a> {
    task: &'a mut Task,
    ledger: &'a mut Ledger,
    decision_context: &'a DecisionContext<'a>,
    decision: Decision,
    /// What the task waits for, besides its children and its calls.
    waits: Vec<Wait>,
    /// The workflow whose worker makes the next call, if it is not this task's own.
    worker: Option<String>,
    /// What a built-in server is told with the next call, if that is made for another task.
    bounds: Option<BuiltinCallContext>,
    /// The task's answer, while it waits for held writes.
    draft: Option<Arc<Value>>,
}

impl<'a> Decider<'a> {
    /// Adds an event of this task, and applies it at once.
    fn record(&mut self, event: Event) {
        self.task.apply(&event, self.decision_context.stored_definitions);
        self.send(self.task.id.clone(), event);
    }

    /// Adds an event to the decision, for any task of the run.
    fn send(&mut self, to: TaskId, event: Event) {
        self.ledger.record(&to, &event);
        if to != self.task.id {
            self.ledger.holds.mark_undecided(&to);
        }
        self.decision.events.push((to, event));
    }

    fn wait<T>(&mut self, state: State, what: String) -> Progress<T> {
        self.waits.push(Wait { state, what });
        Err(Stop::Wait)
    }

    fn wake_at(&mut self, time: Time) {
        self.decision.wake_at = Some(self.decision.wake_at.map_or(time, |other| other.min(time)));
    }

    /// Waits unless this process may make the task's calls. Any process may decide for any task up to that
    /// point.
    fn require_worker(&mut self) -> Progress<()> {
        let assignment = &self.task.assignment;
        let name = self
            .worker
            .as_deref()
            .or(assignment.work.name())
            .or(assignment.workflow.as_deref())
            .unwrap_or_default();
        if (self.decision_context.is_assigned)(name) {
            return Ok(());
        }
        self.decision.wants_worker = Some(name.into());
        self.wait(State::Pending, worker_for(name))
    }

    /// Waits unless the task may start a call in this process now.
    fn require_slot(&mut self) -> Progress<()> {
        self.require_worker()?;
        if self.decision_context.has_slot {
            return Ok(());
        }
        self.decision.wants_slot = true;
        self.wait(State::Pending, "its turn under `limits.parallel`".into())
    }

    /// Asks the runtime to make a call, and waits for its outcome.
    fn launch<T>(&mut self, call: InFlightCall, effect: Effect) -> Progress<T> {
        self.task.in_flight.insert(call);
        self.decision.effects.push(effect);
        Err(Stop::Wait)
    }

    /// The workflow step that this task was made for.
    fn own_step(&self) -> Option<&'a Step> {
        self.decision_context.stored_definitions.step(&self.task.assignment)
    }

    /// The agent that runs this task, unless it is another kind of work.
    fn own_agent(&self) -> Option<&'a Agent> {
        let Work::Agent(name) = &self.task.assignment.work else { return None };
        self.decision_context.stored_definitions.agents.get(name)
    }

    /// A root task is never isolated, because the request is its task.
    fn is_isolated(&self) -> bool {
        !self.task.id.is_root() && self.own_agent().is_some_and(|agent| agent.isolated)
    }

    fn view(&self) -> InputView {
        InputView::of(&self.task.assignment, self.is_isolated(), self.decision_context.request)
    }

    fn own_remote(&self) -> Option<&'a RemoteAgent> {
        self.own_agent()?.remote.as_ref()
    }

    /// The id of the inbox item for `key`. Keys are hashed into stored ids, so their spelling must not
    /// change.
    fn item_id(&self, key: &str) -> ItemId {
        ItemId::derive(self.decision_context.run, &self.task.id, key)
    }

    /// The task's inbox item with this key, if it has been opened.
    fn item(&self, key: &str) -> Option<&InboxItem> {
        // Most tasks have none, and an item's id is a hash.
        if self.task.inbox.is_empty() {
            return None;
        }
        self.task.inbox.get(&self.item_id(key))
    }

    /// Opens an inbox item, once for each `key`, and waits for its resolution.
    fn ask_person(&mut self, key: &str, request: impl FnOnce() -> InboxRequest) -> Progress<Resolution> {
        let id = self.item_id(key);
        if !self.task.inbox.contains_key(&id) {
            let ask = Arc::new(request());
            let expires = self
                .ledger
                .expiry(&self.task.id, ask.kind())
                .map(|length| self.decision_context.now + length);
            self.record(Event::Asked { item: id.clone(), ask, expires });
        }
        let item = &self.task.inbox[&id];
        if item.was_withdrawn {
            return Ok(Resolution {
                decision: crate::journal::inbox::InboxDecision::Withdrawn,
                by: String::new(),
            });
        }
        if let Some(resolution) = &item.resolution {
            return Ok(resolution.clone());
        }
        let subject = item.request.as_ref().map(|request| request.subject()).unwrap_or_default();
        match item.expires {
            Some(time) if time <= self.decision_context.now => self.decision.expired.push(id.clone()),
            Some(time) => self.wake_at(time),
            None => {}
        }
        self.wait(State::InputRequired, format!("{subject} ({id})"))
    }

    /// Records the status of a task that is waiting, if it has changed.
    fn report_state(&mut self) {
        let status = self.status();
        if status != self.task.status {
            self.record(Event::StateChanged { state: status.state, waiting_for: status.waiting_for });
        }
    }

    fn status(&self) -> RecordedState {
        if self.task.is_busy() {
            let is_planner = self.own_agent().is_some_and(|agent| !agent.delegates.is_empty());
            let is_planning = is_planner && self.task.in_flight.contains(&InFlightCall::Model);
            return RecordedState {
                state: if is_planning { State::Planning } else { State::Running },
                waiting_for: None,
            };
        }
        let queued = self.waits.iter().find(|wait| wait.state == State::Pending);
        if let Some(first) = queued.or(self.waits.first()) {
            let alike = self.waits.iter().filter(|wait| wait.state == first.state);
            let mut what: Vec<_> = alike.map(|wait| wait.what.as_str()).collect();
            what.dedup();
            return RecordedState { state: first.state, waiting_for: Some(what.join("; ")) };
        }
        let graph = &self.task.graph;
        let running = graph.unsettled.iter().map(|&index| &graph.nodes[index]).filter(|node| node.open > 0);
        let steps: Vec<_> = running.map(|node| node.id.as_str()).take(MAX_STEPS_NAMED + 1).collect();
        if steps.is_empty() {
            return RecordedState { state: State::Reviewing, waiting_for: Some("its reviewer".into()) };
        }
        let names = if steps.len() > MAX_STEPS_NAMED {
            format!("{} and more", steps[..MAX_STEPS_NAMED].join(", "))
        } else {
            steps.join(", ")
        };
        RecordedState { state: State::WaitingSubagent, waiting_for: Some(names) }
    }
}
