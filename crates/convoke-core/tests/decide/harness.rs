//! Drives `decide` as the runtime does, but in memory: it delivers events to tasks, and answers each effect from
//! a scripted model or from the shop.
//!
//! Calls end one at a time, in the order in which they began. Time stands still, every task has a `parallel` slot,
//! and every lock is granted at once, because those belong to the runtime and the store.

use crate::model::{ScriptedReply, SeenPrompt, say};
use crate::shop::{self, Shop};
use convoke_core::config::definition::Definitions;
use convoke_core::config::tool::Catalog;
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::{
    Assignment, DecisionContext, Effect, Event, Failure, ItemId, Ledger, Request, RunId, State, Task, TaskId,
    TaskOutcome, Time, decide,
};
use convoke_spec::{Cluster, LoadOptions};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Added to every cluster file. Nothing connects to the model or starts the server.
const MODEL_AND_SERVER: &str = "
models:
  default: {provider: openai, model: scripted, base_url: 'http://127.0.0.1:1/v1'}
mcp_servers:
  shop: {command: shop, rules: {pay: write, put: write, refund: ask}}
";
/// The person who makes every decision.
const PERSON: &str = "tester";

/// A cluster file with a scripted model, and its latest run.
pub(crate) struct Harness {
    yaml: String,
    script: Box<dyn Fn(&SeenPrompt) -> ScriptedReply>,
    /// Every prompt that the model was sent, over all runs.
    pub(crate) prompts: Vec<SeenPrompt>,
    pub(crate) shop: Shop,
    pub(crate) journal: Vec<(TaskId, Event)>,
    request: Arc<Request>,
    /// The definitions that the run began with.
    stored: Arc<Definitions>,

    // A restart loses what follows, and rebuilds it from the cluster file and the journal.
    current: Arc<Definitions>,
    catalog: Catalog,
    ledger: Ledger,
    tasks: BTreeMap<TaskId, Task>,
    in_flight: Vec<PendingCall>,
}

/// An effect that has been started, and the event that will end it.
struct PendingCall {
    task: TaskId,
    result: Event,
    is_write: bool,
    is_held: bool,
}

/// An inbox item that waits for a decision.
pub(crate) struct OpenItem {
    task: TaskId,
    id: ItemId,
    pub(crate) request: Arc<InboxRequest>,
}

/// Where a run stands once nothing more can happen. Each method asserts that it stands as the name says.
#[must_use]
#[derive(Debug)]
pub(crate) struct RunResult {
    ending: Option<Arc<TaskOutcome>>,
    has_open_items: bool,
}

impl RunResult {
    /// Returns the run's output.
    #[track_caller]
    pub(crate) fn completed(self) -> Value {
        Value::clone(&self.ended_as(State::Completed).output)
    }

    #[track_caller]
    pub(crate) fn completed_with_text(self) -> String {
        self.completed().as_str().expect("the output is text").to_owned()
    }

    #[track_caller]
    pub(crate) fn failed(self) -> Failure {
        self.ended_as(State::Failed).error.clone().expect("a failed task has an error")
    }

    #[track_caller]
    pub(crate) fn waits_for_a_person(self) {
        assert!(self.ending.is_none() && self.has_open_items, "{self:?}");
    }

    #[track_caller]
    pub(crate) fn waits_for_a_held_reply(self) {
        assert!(self.ending.is_none() && !self.has_open_items, "{self:?}");
    }

    #[track_caller]
    fn ended_as(self, state: State) -> Arc<TaskOutcome> {
        let ending = self.ending.expect("the run has ended");
        assert_eq!(ending.state, state, "{ending:?}");
        ending
    }
}

impl Harness {
    /// `yaml` may be indented, and leaves out `models` and `mcp_servers`.
    pub(crate) fn new(yaml: &str, script: impl Fn(&SeenPrompt) -> ScriptedReply + 'static) -> Harness {
        let yaml = yaml.trim_start_matches('\n');
        let indent = &yaml[..yaml.len() - yaml.trim_start().len()];
        let lines: Vec<_> = yaml.lines().map(|line| line.strip_prefix(indent).unwrap_or(line)).collect();
        Harness {
            yaml: lines.join("\n") + MODEL_AND_SERVER,
            script: Box::new(script),
            prompts: Vec::new(),
            shop: Shop::default(),
            journal: Vec::new(),
            request: Arc::default(),
            stored: Arc::default(),
            current: Arc::default(),
            catalog: Catalog::default(),
            ledger: Ledger::from_journal(Arc::default(), []),
            tasks: BTreeMap::new(),
            in_flight: Vec::new(),
        }
    }

    /// For a cluster file without agents.
    pub(crate) fn without_model(yaml: &str) -> Harness {
        Harness::new(yaml, |_| say("this test calls no model"))
    }

    /// Changes the cluster file, as a person would while no process has the run.
    #[track_caller]
    pub(crate) fn edit(&mut self, from: &str, to: &str) {
        assert!(self.yaml.contains(from), "the cluster file has no {from:?}");
        self.yaml = self.yaml.replace(from, to);
    }

    /// Starts a new run of the cluster's entry, with the input "Go.".
    pub(crate) fn run(&mut self) -> RunResult {
        self.run_with("Go.".into())
    }

    pub(crate) fn run_with(&mut self, input: Value) -> RunResult {
        let cluster = self.load_cluster();
        let entry = cluster.entry.clone().expect("the cluster has an entry");
        let work = cluster.definitions.work(&entry).expect("the entry is defined");
        let assignment = Arc::new(Assignment::root(work, &input));
        self.journal = vec![(TaskId::root(), Event::TaskCreated { assignment })];
        self.request = Request::new(entry, input, PERSON.into(), None, Vec::new()).into();
        self.stored = cluster.definitions.clone();
        self.resume()
    }

    /// Continues the run as a new process would, from the cluster file and the journal alone.
    pub(crate) fn resume(&mut self) -> RunResult {
        let cluster = self.load_cluster();
        self.current = cluster.definitions.clone();
        self.catalog.servers.insert("shop".into(), shop::tools(&cluster.servers["shop"]));
        self.ledger = Ledger::from_journal(self.current.clone(), []);
        self.tasks.clear();
        self.in_flight.clear();
        let written = serde_json::to_string(&std::mem::take(&mut self.journal)).expect("events serialize");
        let journal: Vec<(TaskId, Event)> = serde_json::from_str(&written).expect("events read back");
        for (task, event) in journal {
            self.append(task, event);
        }
        self.drive()
    }

    /// Reopens the ended run, as `convoke retry` does.
    pub(crate) fn retry(&mut self) -> RunResult {
        let by = Some(PERSON.to_owned());
        self.append(TaskId::root(), Event::Reopened { by, rerun: None, assignment: None, feedback: None });
        self.resume()
    }

    /// Lets the held replies arrive, and continues the run.
    pub(crate) fn release_replies(&mut self) -> RunResult {
        for call in &mut self.in_flight {
            call.is_held = false;
        }
        self.drive()
    }

    /// The open items, oldest first.
    pub(crate) fn inbox(&self) -> Vec<OpenItem> {
        let mut open: Vec<OpenItem> = Vec::new();
        for (task, event) in &self.journal {
            match event {
                Event::Asked { item, ask, .. } => {
                    open.push(OpenItem { task: task.clone(), id: item.clone(), request: ask.clone() });
                }
                Event::Decided { item, .. } => open.retain(|other| other.id != *item),
                _ => {}
            }
        }
        open
    }

    pub(crate) fn decide_item(&mut self, item: &OpenItem, choice: InboxDecision) {
        item.request.check_decision(&choice).expect("the decision fits the item");
        let event =
            Event::Decided { item: item.id.clone(), decision: choice, by: PERSON.into(), message: None };
        self.append(item.task.clone(), event);
    }

    /// Decides the only open item, which must be an approval.
    #[track_caller]
    pub(crate) fn decide_approval(&mut self, choice: InboxDecision) {
        let inbox = self.inbox();
        assert_eq!(inbox.len(), 1);
        assert_eq!(inbox[0].request.kind().as_str(), "approval");
        self.decide_item(&inbox[0], choice);
    }

    /// The run's tasks as `id state`, in the order of their creation.
    pub(crate) fn states(&self) -> Vec<String> {
        let created = self.journal.iter().filter(|(_, event)| matches!(event, Event::TaskCreated { .. }));
        created.map(|(id, _)| format!("{id} {}", self.tasks[id].state())).collect()
    }

    /// The prompts of the agent whose instructions start with the word `role`.
    pub(crate) fn prompts_of(&self, role: &str) -> Vec<&SeenPrompt> {
        self.prompts.iter().filter(|prompt| prompt.role() == role).collect()
    }

    fn load_cluster(&self) -> Cluster {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let path = folder.path().join("cluster.yaml");
        std::fs::write(&path, &self.yaml).expect("a writable folder");
        Cluster::load(&path, &LoadOptions::default()).unwrap_or_else(|report| panic!("{report}"))
    }

    /// Adds an event that no decision made, so that neither its task nor the ledger has seen it.
    fn append(&mut self, task: TaskId, event: Event) {
        self.ledger.record(&task, &event);
        self.deliver(&task, &event);
        self.journal.push((task, event));
    }

    fn deliver(&mut self, id: &TaskId, event: &Event) {
        if let Some(task) = self.tasks.get_mut(id) {
            task.apply(event, &self.stored);
        } else {
            let task = Task::fold(id.clone(), [event], &self.stored).expect("a task is created first");
            self.tasks.insert(id.clone(), task);
        }
    }

    fn drive(&mut self) -> RunResult {
        loop {
            self.decide_until_quiet();
            let Some(next) = self.in_flight.iter().position(|call| !call.is_held) else { break };
            let call = self.in_flight.remove(next);
            self.append(call.task, call.result);
        }
        let mut ending = None;
        for (task, event) in &self.journal {
            match event {
                Event::TaskEnded { ending: latest, .. } if task.is_root() => ending = Some(latest.clone()),
                Event::Reopened { .. } if task.is_root() => ending = None,
                _ => {}
            }
        }
        RunResult { ending, has_open_items: !self.inbox().is_empty() }
    }

    /// Decides for every task, parents first, until none of them has anything to add.
    fn decide_until_quiet(&mut self) {
        loop {
            let length = self.journal.len();
            let ids: Vec<TaskId> = self.tasks.keys().cloned().collect();
            for id in ids {
                self.decide_for(id);
            }
            if self.journal.len() == length {
                return;
            }
        }
    }

    fn decide_for(&mut self, id: TaskId) {
        let mut task = self.tasks.remove(&id).expect("the task exists");
        let run = RunId::new("run");
        let decision_context = DecisionContext {
            run: &run,
            request: &self.request,
            stored_definitions: &self.stored,
            current_definitions: &self.current,
            catalog: &self.catalog,
            context_window: &|_| None,
            author: task.author().and_then(|author| self.tasks.get(&author)),
            has_slot: true,
            is_assigned: &|_| true,
            only_new_messages: false,
            now: Time(0),
        };
        let decision = decide(&mut task, &mut self.ledger, &decision_context);
        self.tasks.insert(id.clone(), task);
        if decision.abort {
            self.in_flight.retain(|call| call.task != id || call.is_write);
        }
        let mut requested_locks = Vec::new();
        for (to, event) in decision.events {
            if to != id {
                self.deliver(&to, &event);
            }
            if let Event::LockRequested { lock } = &event {
                requested_locks.push(lock.clone());
            }
            self.journal.push((to, event));
        }
        for lock in requested_locks {
            self.append(id.clone(), Event::LockGranted { lock });
        }
        for effect in decision.effects {
            self.start_call(id.clone(), effect);
        }
    }

    fn start_call(&mut self, task: TaskId, effect: Effect) {
        let is_write = effect.is_write();
        let (result, is_held) = match effect {
            Effect::Model { model, prompt, summary: None } => {
                let seen = SeenPrompt::of(&prompt);
                let reply = (self.script)(&seen);
                self.prompts.push(seen);
                let is_held = reply.is_held;
                (reply.into_event(model), is_held)
            }
            Effect::Tool { call, tool, args, .. } => (self.shop.serve(call, &tool.name, &args), false),
            other => panic!("the harness cannot carry out {other:?}"),
        };
        self.in_flight.push(PendingCall { task, result, is_write, is_held });
    }
}
