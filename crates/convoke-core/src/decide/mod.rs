//! Works out what a task does next, from its state alone.
//!
//! The code here reads as if it ran the task from the top each time. Whatever is already settled answers at
//! once from the task's state; the first thing that is not records its intent and stops with [`Stop::Wait`].
//! So deciding after a restart is no different from deciding after a reply.

mod agent;
mod builtins;
mod children;
mod context;
mod gate;
mod lifecycle;
mod pauses;
mod planner;
mod remote;
mod skills;
mod steps;
mod undo;
mod verdict;
mod workflow;

use crate::Subject;
use crate::definition::{Definitions, Remote, Step};
use crate::inbox::{Ask, Ruling};
use crate::pause::Resume;
use crate::prompt::Prompt;
use crate::remote::Action;
use crate::skills::Bounds;
use crate::task::Flight;
use crate::tool::{Catalog, ToolName};
use crate::view::View;
use crate::{CallId, Event, Failure, ItemId, Ledger, Request, RunId, State, Task, TaskId, Time, Work};
use serde_json::Value;
use std::sync::Arc;

/// Everything outside the task that a decision may depend on.
pub struct World<'a> {
    pub run: &'a RunId,
    pub request: &'a Request,
    /// The definitions that the run began with.
    pub kept: &'a Definitions,
    /// Today's definitions, which supply rules and limits.
    pub fresh: &'a Definitions,
    pub catalog: &'a Catalog,
    /// A model's context window in tokens, where it is known.
    pub context: &'a (dyn Fn(&str) -> Option<u64> + Sync),
    /// For a reviewer, the task under review.
    pub author: Option<&'a Task>,
    /// Whether the task holds one of the run's `parallel` slots, without which it starts no call.
    pub has_slot: bool,
    /// Whether this process makes the calls of the agent or workflow of this name.
    pub takes: &'a (dyn Fn(&str) -> bool + Sync),
    /// Where nothing is ever summarised, a prompt then holds only the messages from the model's latest reply on.
    /// That is for following a journal, in a time that grows only with its length.
    pub only_new_messages: bool,
    pub now: Time,
}

/// The events and blobs are committed together, and only then are the effects carried out.
#[derive(Debug, Default)]
pub struct Decision {
    /// This task's events, already applied to it, and mail for its parent and children.
    pub events: Vec<(TaskId, Event)>,
    pub blobs: Vec<(String, Vec<u8>)>,
    pub effects: Vec<Effect>,
    /// Drop everything in flight except writes.
    pub abort: bool,
    /// Inbox items whose time is up.
    pub expired: Vec<ItemId>,
    pub wants_slot: bool,
    /// It has a call to make, and only a worker that takes this agent or workflow may make it.
    pub wants_worker: Option<String>,
    /// Decide again then, even if nothing has happened.
    pub wake_at: Option<Time>,
}

/// Work for the runtime. Each ends in one event, named here.
#[derive(Debug)]
pub enum Effect {
    /// `model_replied`, `overflowed` or `attempt_failed`. With `summary`, `summarised` or `attempt_failed`.
    Model {
        model: String,
        prompt: Prompt,
        summary: Option<Subject>,
    },
    /// `call_ended`, `call_paused` or `call_lost`. A write is never abandoned, so that its outcome is known.
    Tool {
        call: CallId,
        tool: ToolName,
        args: Arc<Value>,
        is_write: bool,
        resume: Option<Resume>,
        bounds: Option<Box<Bounds>>,
    },
    Remote {
        agent: String,
        action: Action,
    },
    /// `call_ended`.
    Recall {
        call: CallId,
        memory: String,
        query: String,
    },
    /// `cache_read`. `identity` is the task's full input.
    ReadCache {
        identity: Value,
        must_miss: bool,
    },
}

impl Effect {
    /// Whether it is seen through even when its task is stopping.
    pub fn is_write(&self) -> bool {
        matches!(
            self,
            Effect::Tool { is_write: true, .. }
                | Effect::Remote { action: Action::Send { .. } | Action::Cancel(_), .. }
        )
    }
}

pub fn decide(task: &mut Task, ledger: &mut Ledger, world: &World) -> Decision {
    let mut decider =
        Decider { task, ledger, world, decision: Decision::default(), waits: Vec::new(), worker: None };
    if decider.lifecycle().is_err() {
        decider.report_state();
    }
    decider.decision
}

/// What a task waits for, when its calls are not this process's to make.
pub fn worker_for(name: &str) -> String {
    format!("a worker for `{name}`")
}

enum Stop {
    Wait,
    Fail(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Stop::Fail(failure)
    }
}

type Progress<T> = Result<T, Stop>;

/// For things that go on side by side: one's wait must not hold up the next, though its failure does.
fn unless_waiting<T>(progress: Progress<T>) -> Progress<Option<T>> {
    match progress {
        Ok(value) => Ok(Some(value)),
        Err(Stop::Wait) => Ok(None),
        Err(failure) => Err(failure),
    }
}

struct Decider<'a> {
    task: &'a mut Task,
    ledger: &'a mut Ledger,
    world: &'a World<'a>,
    decision: Decision,
    /// What the task waits for, besides its children and its calls.
    waits: Vec<(State, String)>,
    /// The workflow whose worker makes the next call, if it is not this task's own.
    worker: Option<String>,
}

impl<'a> Decider<'a> {
    fn record(&mut self, event: Event) {
        self.task.apply(&event, self.world.kept);
        self.send(self.task.id.clone(), event);
    }

    fn send(&mut self, to: TaskId, event: Event) {
        self.ledger.note(&to, &event);
        self.decision.events.push((to, event));
    }

    fn wait<T>(&mut self, state: State, what: String) -> Progress<T> {
        self.waits.push((state, what));
        Err(Stop::Wait)
    }

    fn wake_at(&mut self, time: Time) {
        self.decision.wake_at = Some(self.decision.wake_at.map_or(time, |other| other.min(time)));
    }

    /// Any process may decide for any task, up to the point where it would call something.
    fn take_worker(&mut self) -> Progress<()> {
        let assignment = &self.task.assignment;
        let name = self
            .worker
            .as_deref()
            .or(assignment.work.name())
            .or(assignment.workflow.as_deref())
            .unwrap_or_default();
        if (self.world.takes)(name) {
            return Ok(());
        }
        self.decision.wants_worker = Some(name.into());
        self.wait(State::Pending, worker_for(name))
    }

    fn take_slot(&mut self) -> Progress<()> {
        self.take_worker()?;
        if self.world.has_slot {
            return Ok(());
        }
        self.decision.wants_slot = true;
        self.wait(State::Pending, "its turn under `limits.parallel`".into())
    }

    fn launch<T>(&mut self, flight: Flight, effect: Effect) -> Progress<T> {
        self.task.flying.insert(flight);
        self.decision.effects.push(effect);
        Err(Stop::Wait)
    }

    /// The workflow step that this task was made for.
    fn own_step(&self) -> Option<&'a Step> {
        self.world.kept.step(&self.task.assignment)
    }

    /// An agent that a person addresses is given the request as its task.
    fn is_isolated(&self) -> bool {
        let Work::Agent(name) = &self.task.assignment.work else { return false };
        !self.task.id.is_root() && self.world.kept.agents.get(name).is_some_and(|agent| agent.isolated)
    }

    fn view(&self) -> View {
        View::of(&self.task.assignment, self.is_isolated(), self.world.request)
    }

    fn own_remote(&self) -> Option<&'a Remote> {
        let Work::Agent(name) = &self.task.assignment.work else { return None };
        self.world.kept.agents.get(name)?.remote.as_ref()
    }

    fn item_id(&self, key: &str) -> ItemId {
        ItemId::derive(self.world.run, &self.task.id, key)
    }

    /// Puts a question to a person, once for each `key`, and gives the ruling and who made it.
    fn ask(&mut self, key: &str, ask: impl FnOnce() -> Ask) -> Progress<(Ruling, String)> {
        let id = self.item_id(key);
        if !self.task.items.contains_key(&id) {
            let ask = Arc::new(ask());
            let expires = self.ledger.expiry(&self.task.id, ask.kind()).map(|length| self.world.now + length);
            self.record(Event::Asked { item: id.clone(), ask, expires });
        }
        let item = &self.task.items[&id];
        if let Some(ruling) = &item.ruling {
            return Ok(ruling.clone());
        }
        let subject = item.ask.as_ref().map(|ask| ask.subject()).unwrap_or_default();
        match item.expires {
            Some(time) if time <= self.world.now => self.decision.expired.push(id.clone()),
            Some(time) => self.wake_at(time),
            None => {}
        }
        self.wait(State::InputRequired, format!("{subject} ({id})"))
    }

    fn report_state(&mut self) {
        let status = self.status();
        if status != self.task.status {
            self.record(Event::StateChanged { state: status.0, waiting_for: status.1 });
        }
    }

    fn status(&self) -> (State, Option<String>) {
        if !self.task.flying.is_empty() {
            let plans = matches!(&self.task.assignment.work, Work::Agent(name)
                if self.world.kept.agents.get(name).is_some_and(|agent| !agent.delegates.is_empty()));
            let planning = plans && self.task.flying.contains(&Flight::Model);
            return (if planning { State::Planning } else { State::Running }, None);
        }
        let queued = self.waits.iter().find(|(state, _)| *state == State::Pending);
        if let Some((state, _)) = queued.or(self.waits.first()) {
            let same = self.waits.iter().filter(|wait| wait.0 == *state).map(|wait| wait.1.as_str());
            let mut what: Vec<_> = same.collect();
            what.dedup();
            return (*state, Some(what.join("; ")));
        }
        let graph = &self.task.graph;
        let running = graph.unsettled.iter().map(|&index| &graph.nodes[index]).filter(|node| node.open > 0);
        let steps: Vec<_> = running.map(|node| node.id.as_str()).take(9).collect();
        match steps.as_slice() {
            [] => (State::Reviewing, Some("its reviewer".into())),
            [shown @ .., _] if steps.len() == 9 => {
                (State::WaitingSubagent, Some(format!("{} and more", shown.join(", "))))
            }
            _ => (State::WaitingSubagent, Some(steps.join(", "))),
        }
    }
}
