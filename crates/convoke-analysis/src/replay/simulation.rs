//! Simulates a run under one set of definitions. The journal's inputs, such as model replies, are fed to the core in
//! their recorded order. Each action that the core decides on is compared with the recorded one.

use super::action;
use convoke_core::config::definition::Definitions;
use convoke_core::config::tool::Catalog;
use convoke_core::journal::inbox::InboxRequest;
use convoke_core::journal::remote::{RemoteAction, SEND};
use convoke_core::prompt::Prompt;
use convoke_core::{
    Assignment, CallId, DecisionContext, Effect, Event, FailureKind, Ledger, Request, RunId, State, Task,
    TaskId, Time, decide,
};
use convoke_store::Record;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

const ASKS_MODEL: &str = "asks its model";

/// A point where a simulated task departs from the recording.
pub(super) struct Mismatch {
    pub(super) task: TaskId,
    pub(super) recorded: String,
    pub(super) current: String,
}

/// The state of a simulated run. It plays the driver's part, with the journal in place of real calls.
pub(super) struct Simulation<'a> {
    run: &'a RunId,
    request: &'a Arc<Request>,
    definitions: Arc<Definitions>,
    catalog: Catalog,
    context_size: &'a (dyn Fn(&str) -> Option<u64> + Sync),
    ledger: Ledger,
    tasks: BTreeMap<TaskId, SimulatedTask>,
    /// The tasks that have new events to decide on, in the order of a real run: by depth, and then as they came.
    ready: BTreeMap<usize, VecDeque<TaskId>>,
    is_ready: HashSet<TaskId>,
    /// The tasks that the recording shows waiting for a slot under `limits.parallel`.
    queued: HashSet<TaskId>,
    /// The position up to which the journal has been scanned to fill `queued`.
    scanned_to: usize,
    /// Whether the latest record was the result of a tool call that a task was waiting for.
    used_tool_result: bool,
    /// The events about messages that the root task has not been given yet.
    unnoticed: Vec<Event>,
    /// This is passed on to [`DecisionContext`]. It starts as `true`.
    pub(super) only_new_messages: bool,
}

struct SimulatedTask {
    task: Task,
    /// The task's events so far, from which a restart rebuilds it.
    history: Vec<Event>,
    /// The actions that the task has decided on, and that have not yet been matched in the recording.
    actions: VecDeque<String>,
    /// The prompt whose reply the task is waiting for.
    prompt: Option<Prompt>,
    /// The tool calls whose results the task is waiting for.
    calls: HashSet<CallId>,
    awaits_cache: bool,
    /// Whether the task is following or canceling a remote agent's task.
    awaits_remote: bool,
}

impl SimulatedTask {
    fn new(task: Task) -> SimulatedTask {
        SimulatedTask {
            task,
            history: Vec::new(),
            actions: VecDeque::new(),
            prompt: None,
            calls: HashSet::new(),
            awaits_cache: false,
            awaits_remote: false,
        }
    }
}

/// Whether an event can only have come from outside the core.
fn is_input(task: &TaskId, event: &Event) -> bool {
    use Event::*;
    match event {
        ModelReplied { .. }
        | Summarised { .. }
        | Overflowed { .. }
        | Wasted { .. }
        | CacheRead { .. }
        | CallPaused { .. } => true,
        Decided { .. } | LockGranted { .. } | LockRefused { .. } | Heard { .. } | ProcessesLost { .. } => {
            true
        }
        CancelRequested { .. } | Reopened { .. } => task.is_root(),
        _ => false,
    }
}

impl<'a> Simulation<'a> {
    pub(super) fn new(
        run: &'a RunId,
        request: &'a Arc<Request>,
        root: Assignment,
        definitions: Arc<Definitions>,
        catalog: Catalog,
        context_size: &'a (dyn Fn(&str) -> Option<u64> + Sync),
    ) -> Self {
        let ledger = Ledger::from_journal(definitions.clone(), []);
        let mut simulation = Simulation {
            run,
            request,
            definitions,
            catalog,
            context_size,
            ledger,
            tasks: BTreeMap::new(),
            ready: BTreeMap::new(),
            is_ready: HashSet::new(),
            queued: HashSet::new(),
            scanned_to: 0,
            used_tool_result: false,
            unnoticed: Vec::new(),
            only_new_messages: true,
        };
        simulation.feed(&TaskId::root(), &Event::TaskCreated { assignment: Arc::new(root) });
        simulation
    }

    /// Whether `event`, which has just been followed, was a reply from a model or a tool.
    pub(super) fn used_reply(&self, event: &Event) -> bool {
        self.used_tool_result || matches!(event, Event::ModelReplied { .. } | Event::Summarised { .. })
    }

    /// Processes the record at `position`. If it is a model's reply, this returns the simulated prompt that it answers.
    pub(super) fn follow(&mut self, journal: &[Record], position: usize) -> Result<Option<Prompt>, Mismatch> {
        let Record { task, event, .. } = &journal[position];
        self.used_tool_result = false;
        // A message may be stored some time before its run notices it, so it is delivered at that later point.
        match event {
            Event::MessageReceived { .. } | Event::MessagesMoved { .. } => {
                self.unnoticed.push(event.clone());
                return Ok(None);
            }
            Event::Interrupted { .. } => {
                for message in std::mem::take(&mut self.unnoticed) {
                    self.feed(task, &message);
                }
            }
            _ => {}
        }
        // In the real run, inputs that arrived together were decided on together. So tasks advance only once the
        // journal shows something other than an input.
        let is_incidental = matches!(
            event,
            Event::Warned { .. }
                | Event::Wasted { .. }
                | Event::WorkspaceSaved { .. }
                | Event::Delivered { .. }
        ) || (is_input(task, event) && event.is_external());
        if !is_incidental && !self.is_awaited(task, event) {
            self.advance_all(journal, position);
        }
        let prompt = match action::describe(task, event) {
            _ if self.is_awaited(task, event) => self.apply_input(task, event)?,
            Some(recorded) => {
                self.match_action(journal, position, recorded)?;
                None
            }
            None if event.usage().is_some() && !matches!(event, Event::Wasted { .. }) => {
                return Err(self.mismatch(task, ASKS_MODEL.into()));
            }
            None if is_input(task, event) && !matches!(event, Event::CacheRead { .. }) => {
                self.apply_input(task, event).unwrap_or(None)
            }
            None => None,
        };
        // An action that is left over at the end is one that the recorded run never took.
        if position + 1 == journal.len()
            && let Some((task, _)) = self.tasks.iter().find(|(_, simulated)| !simulated.actions.is_empty())
        {
            return Err(self.mismatch(task, "does nothing more".into()));
        }
        Ok(prompt)
    }

    /// The prompts that still wait for a reply after the whole journal has been followed.
    pub(super) fn unanswered_prompts(
        &mut self,
        journal: &[Record],
    ) -> impl Iterator<Item = (&TaskId, &Prompt)> {
        self.advance_all(journal, journal.len() - 1);
        self.tasks.iter().filter_map(|(task, simulated)| Some((task, simulated.prompt.as_ref()?)))
    }

    /// Whether the event ends a call that the task has in flight.
    fn is_awaited(&self, task: &TaskId, event: &Event) -> bool {
        self.tasks.get(task).is_some_and(|simulated| match event {
            Event::ModelReplied { .. } | Event::Summarised { .. } | Event::Overflowed { .. } => {
                simulated.prompt.is_some()
            }
            Event::AttemptFailed { .. } => {
                (simulated.prompt.is_some() || simulated.awaits_remote) && simulated.actions.is_empty()
            }
            Event::RemoteMoved { .. } => simulated.awaits_remote,
            Event::CallEnded { call, .. }
            | Event::CallLost { call, .. }
            | Event::CallPaused { call, .. }
            | Event::CallTakenBack { call } => simulated.calls.contains(call),
            Event::CacheRead { .. } => simulated.awaits_cache,
            _ => false,
        })
    }

    /// Gives a task a recorded input. If it ends a model call, this returns the prompt of that call.
    fn apply_input(&mut self, task: &TaskId, event: &Event) -> Result<Option<Prompt>, Mismatch> {
        self.feed(task, event);
        let Some(simulated) = self.tasks.get_mut(task) else { return Ok(None) };
        match event {
            Event::CallEnded { call, .. } | Event::CallLost { call, .. } | Event::CallPaused { call, .. } => {
                self.used_tool_result = simulated.calls.remove(call);
                // After a remote agent accepts a message, the next event is the state of its task.
                simulated.awaits_remote =
                    matches!(event, Event::CallEnded { error: None, .. }) && call.as_str().starts_with(SEND);
            }
            Event::CallTakenBack { call } => {
                simulated.calls.remove(call);
            }
            Event::RemoteMoved { .. } => simulated.awaits_remote = false,
            Event::CacheRead { .. } => simulated.awaits_cache = false,
            Event::ModelReplied { .. }
            | Event::Summarised { .. }
            | Event::Overflowed { .. }
            | Event::AttemptFailed { .. } => {
                let prompt = simulated.prompt.take();
                simulated.awaits_remote = false;
                return if simulated.actions.is_empty() {
                    Ok(prompt)
                } else {
                    Err(self.mismatch(task, ASKS_MODEL.into()))
                };
            }
            _ => {}
        }
        Ok(None)
    }

    /// Checks that the recorded action is the next one that the simulated task takes.
    fn match_action(
        &mut self,
        journal: &[Record],
        position: usize,
        recorded: String,
    ) -> Result<(), Mismatch> {
        let Record { task, event, .. } = &journal[position];
        if let Some(simulated) = self.tasks.get_mut(task).filter(|simulated| simulated.actions.is_empty()) {
            let is_lost = |call: &CallId| simulated.calls.contains(call);
            match event {
                // The simulation has no clock, so a timeout happens wherever the recording has one.
                Event::AttemptFailed { error }
                    if matches!(error.kind, FailureKind::Time | FailureKind::Timeout) =>
                {
                    self.feed(task, event);
                    return Ok(());
                }
                // The real process stopped here, and lost the calls that it had in flight.
                Event::CallStarted { call, .. } if is_lost(call) => self.restart(task),
                Event::Asked { ask, .. } if matches!(&**ask, InboxRequest::Uncertain { call, .. } if is_lost(call)) => {
                    self.restart(task)
                }
                // The recording has no cache read here, so the simulated one counts as a miss.
                _ if simulated.awaits_cache => {
                    simulated.awaits_cache = false;
                    self.feed(
                        task,
                        &Event::CacheRead { key: String::new(), hit: false, value: Arc::default() },
                    );
                }
                _ => {}
            }
            self.advance_all(journal, position);
        }
        let matched = self.tasks.get_mut(task).and_then(|simulated| {
            simulated.actions.pop_front_if(|current| action::is_same(&recorded, current))
        });
        if matched.is_none() {
            return Err(self.mismatch(task, recorded));
        }
        Ok(())
    }

    fn mismatch(&self, task: &TaskId, recorded: String) -> Mismatch {
        let next = |simulated: &SimulatedTask| {
            simulated.actions.front().cloned().or(simulated.prompt.as_ref().map(|_| ASKS_MODEL.into()))
        };
        // If the task is idle or does not exist, the cause is that another task did something different.
        let action_of_another = || {
            self.tasks.iter().find_map(|(other, simulated)| {
                Some(format!("does not, and {other} {}", simulated.actions.front()?))
            })
        };
        let current = self.tasks.get(task).and_then(next).or_else(action_of_another);
        Mismatch { task: task.clone(), recorded, current: current.unwrap_or_else(|| "does not".into()) }
    }

    /// Rebuilds a task from its events, as a new process would after a crash.
    fn restart(&mut self, id: &TaskId) {
        if let Some(simulated) = self.tasks.get_mut(id)
            && let Some(task) = Task::fold(id.clone(), &simulated.history, &self.definitions)
        {
            simulated.task = task;
            simulated.prompt = None;
            simulated.awaits_cache = false;
            simulated.calls.clear();
            self.mark_ready(id);
        }
    }

    fn mark_ready(&mut self, task: &TaskId) {
        if self.is_ready.insert(task.clone()) {
            self.ready.entry(task.lineage().count()).or_default().push_back(task.clone());
        }
    }

    /// Delivers an event that the core did not decide on, and so has not yet counted in the ledger.
    fn feed(&mut self, id: &TaskId, event: &Event) {
        self.ledger.record(id, event);
        self.deliver(id, event);
    }

    /// Applies an event to a task, creating the task if this is its first event.
    fn deliver(&mut self, id: &TaskId, event: &Event) {
        if let Some(task) = Task::fold(id.clone(), [event], &self.definitions) {
            self.tasks.insert(id.clone(), SimulatedTask::new(task));
        }
        if let Some(simulated) = self.tasks.get_mut(id) {
            simulated.task.apply(event, &self.definitions);
            simulated.history.push(event.clone());
            self.mark_ready(id);
        }
    }

    /// Lets every ready task decide.
    fn advance_all(&mut self, journal: &[Record], position: usize) {
        if position >= self.scanned_to {
            self.scan_for_queued_tasks(journal, position);
        }
        while let Some(id) = self.ready.values_mut().find_map(VecDeque::pop_front) {
            self.is_ready.remove(&id);
            self.advance(id);
        }
    }

    /// Reads ahead through the commit at `position`, to learn which tasks had to wait for a slot. The records of
    /// one commit have the same time.
    fn scan_for_queued_tasks(&mut self, journal: &[Record], position: usize) {
        for (index, Record { task, event, time, .. }) in journal.iter().enumerate().skip(position) {
            if *time != journal[position].time || is_input(task, event) {
                break;
            }
            self.scanned_to = index + 1;
            match event {
                Event::StateChanged { state: State::Pending, .. } => {
                    self.queued.insert(task.clone());
                }
                Event::StateChanged { .. } if self.queued.remove(task) => self.mark_ready(task),
                _ => {}
            }
        }
    }

    fn advance(&mut self, id: TaskId) {
        let Some(mut simulated) = self.tasks.remove(&id) else { return };
        let decision_context = DecisionContext {
            is_assigned: &|_| true,
            run: self.run,
            request: self.request,
            stored_definitions: &self.definitions,
            current_definitions: &self.definitions,
            catalog: &self.catalog,
            context_window: self.context_size,
            author: simulated.task.author().and_then(|author| Some(&self.tasks.get(&author)?.task)),
            has_slot: !self.queued.contains(&id),
            only_new_messages: self.only_new_messages,
            now: Time::default(),
        };
        let decision = decide(&mut simulated.task, &mut self.ledger, &decision_context);
        if decision.abort {
            simulated.prompt = None;
            simulated.awaits_cache = false;
            simulated.awaits_remote = false;
        }
        for effect in decision.effects {
            match effect {
                Effect::Model { prompt, .. } => simulated.prompt = Some(prompt),
                Effect::Tool { call, .. }
                | Effect::Recall { call, .. }
                | Effect::ReadThread { call, .. }
                | Effect::Deliver { call, .. } => {
                    simulated.calls.insert(call);
                }
                Effect::ReadCache { .. } => simulated.awaits_cache = true,
                Effect::Remote { action: RemoteAction::Send { call, .. }, .. } => {
                    simulated.calls.insert(call);
                }
                Effect::Remote { .. } => simulated.awaits_remote = true,
            }
        }
        simulated
            .history
            .extend(decision.events.iter().filter(|(to, _)| *to == id).map(|(_, event)| event.clone()));
        self.tasks.insert(id.clone(), simulated);
        for (to, event) in decision.events {
            if to != id {
                self.deliver(&to, &event);
            }
            if let Some(recipient) = self.tasks.get_mut(&to) {
                recipient.actions.extend(action::describe(&to, &event));
            }
        }
        let mut woken = Vec::new();
        if decision.wakes_all {
            let others =
                self.tasks.iter().filter(|(task, simulated)| **task != id && !simulated.task.has_ended());
            woken.extend(others.map(|(task, _)| task.clone()));
        }
        for task in woken.iter().chain(&decision.wakes) {
            self.mark_ready(task);
        }
    }
}
