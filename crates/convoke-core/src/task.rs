//! A task's state, and the fold that builds it from the task's events. Nothing else changes it, apart from
//! the marks for what this process has in flight, which a crash rightly loses.

mod calls;
mod steps;

pub(crate) use calls::{Call, Outcome, Sent};

use crate::definition::Definitions;
use crate::graph::Graph;
use crate::inbox::{Ask, Ruling};
use crate::pause::Held;
use crate::plan::Plan;
use crate::remote::{Phase, Remote};
use crate::template::view;
use crate::transcript::{Entry, Fault, Transcript};
use crate::{Assignment, CallId, Ending, Event, Failure, ItemId, Rerun, Role, State, TaskId, Time, Work};
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

#[derive(Debug, PartialEq)]
pub struct Task {
    pub(crate) id: TaskId,
    pub(crate) assignment: Arc<Assignment>,
    /// `input`, as templates see it.
    pub(crate) input: minijinja::Value,
    /// The last state written to the journal, and what the task then waited for.
    pub(crate) status: (State, Option<String>),
    pub(crate) ending: Option<Arc<Ending>>,
    pub(crate) attempt: Attempt,
    pub(crate) life: Life,
    pub(crate) transcript: Transcript,
    pub(crate) remote: Remote,
    pub(crate) calls: IndexMap<CallId, Call>,
    /// Counts a tool step's separate calls. An attempt that finds a write done or in doubt makes no new one.
    pub(crate) call_number: u32,
    pub(crate) items: HashMap<ItemId, Item>,
    pub(crate) graph: Graph,
    pub(crate) plans: HashMap<CallId, (Arc<Plan>, Range<usize>)>,
    pub(crate) children: BTreeMap<TaskId, Child>,
    pub(crate) open_children: BTreeSet<TaskId>,
    /// Children in the order in which they completed.
    pub(crate) completed: Vec<TaskId>,
    pub(crate) reviews: Vec<Verdict>,
    /// Each with the length of the transcript when it was first loaded.
    pub(crate) loaded_skills: IndexMap<String, usize>,
    /// Those of them that the model asked for.
    pub(crate) chosen_skills: IndexSet<String>,
    /// By their offered names, oldest first.
    pub(crate) found_tools: IndexSet<String>,
    /// The arguments as the parent gave them, before any person's edit.
    given_args: Option<Value>,
    /// A planner's steps that a retry has reset, and that its model has yet to hear about.
    pub(crate) rerun_nodes: BTreeSet<usize>,
    pub(crate) emitted: bool,
    pub(crate) flying: BTreeSet<Flight>,
}

/// What starts afresh with each attempt.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Attempt {
    pub(crate) number: u32,
    pub(crate) failure: Option<Failure>,
    /// Whether children were asked to stop, and by which person.
    pub(crate) children_canceled: Option<Option<String>>,
    pub(crate) undoing: bool,
    /// Tasks below it whose undo is over, whichever way it went.
    pub(crate) undo_ended: BTreeSet<TaskId>,
    /// The wait for an event has begun, with this deadline.
    pub(crate) listening: Option<Option<Time>>,
    /// Reviews before this position belong to earlier attempts.
    pub(crate) first_review: usize,
    /// Why it may not wait for its lock.
    pub(crate) lock_refusal: Option<String>,
}

/// What starts afresh each time an ended task is reopened.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Life {
    pub(crate) number: u32,
    pub(crate) retried_by: Option<String>,
    pub(crate) rerun: Option<Rerun>,
    pub(crate) cancel: Option<Option<String>>,
    pub(crate) retries: u32,
    pub(crate) fell_back: bool,
    pub(crate) lock_requested: bool,
    pub(crate) lock_granted: bool,
    pub(crate) cache: Option<(String, Option<Arc<Value>>)>,
    pub(crate) heard: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flight {
    Model,
    Cache,
    Call(CallId),
    /// Following a remote task, and canceling one.
    Remote,
    Cancel,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Item {
    pub(crate) ask: Option<Arc<Ask>>,
    pub(crate) expires: Option<Time>,
    /// The attempt that asked.
    attempt: u32,
    pub(crate) ruling: Option<(Ruling, String)>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Child {
    pub(crate) slot: Option<(usize, usize)>,
    pub(crate) item: Option<Value>,
    pub(crate) given: String,
    /// The attempt that last started it.
    pub(crate) attempt: u32,
    pub(crate) ending: Option<Arc<Ending>>,
    pub(crate) undone: bool,
    /// The tasks below it that have been undone since it ended.
    pub(crate) undone_below: BTreeSet<TaskId>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Verdict {
    pub(crate) answer: String,
    pub(crate) review: usize,
    pub(crate) approved: bool,
    pub(crate) feedback: String,
}

impl Item {
    /// Whether a person approved this call with other arguments than it had.
    fn changed_arguments_of(&self, id: &CallId) -> bool {
        match (self.ask.as_deref(), &self.ruling) {
            (
                Some(Ask::Call { call, args, .. } | Ask::Uncertain { call, args, .. }),
                Some((Ruling::Approved { args: Some(edited) }, _)),
            ) => call == id && edited != args,
            _ => false,
        }
    }

    pub(crate) fn expired_before(&self, attempt: u32) -> bool {
        self.attempt < attempt && matches!(self.ruling, Some((Ruling::Expired, _)))
    }
}

impl Child {
    pub(crate) fn is_partly_undone(&self) -> bool {
        !self.undone_below.is_empty()
    }

    pub(crate) fn output(&self) -> Option<&Arc<Value>> {
        self.ending.as_ref().filter(|ending| ending.state == State::Completed).map(|ending| &ending.output)
    }
}

impl Task {
    /// Folds a task's events. `None` if they hold no `task_created`.
    pub fn fold<'a>(
        id: TaskId,
        events: impl IntoIterator<Item = &'a Event>,
        kept: &Definitions,
    ) -> Option<Task> {
        let mut events = events.into_iter();
        let assignment = events.find_map(|event| match event {
            Event::TaskCreated { assignment } => Some(assignment),
            _ => None,
        })?;
        let mut task = Task {
            id,
            assignment: assignment.clone(),
            input: view(&assignment.input()),
            status: (State::Pending, None),
            ending: None,
            attempt: Attempt::default(),
            life: Life::default(),
            transcript: Transcript::default(),
            remote: Remote::default(),
            calls: IndexMap::new(),
            call_number: 0,
            items: HashMap::new(),
            graph: graph_of(&assignment.work, kept),
            plans: HashMap::new(),
            children: BTreeMap::new(),
            open_children: BTreeSet::new(),
            completed: Vec::new(),
            reviews: Vec::new(),
            loaded_skills: IndexMap::new(),
            chosen_skills: IndexSet::new(),
            found_tools: IndexSet::new(),
            given_args: assignment.args.clone(),
            rerun_nodes: BTreeSet::new(),
            emitted: false,
            flying: BTreeSet::new(),
        };
        task.transcript.brief(assignment);
        events.for_each(|event| task.apply(event, kept));
        Some(task)
    }

    pub fn assignment(&self) -> &Arc<Assignment> {
        &self.assignment
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub fn state(&self) -> State {
        self.ending.as_ref().map_or(self.status.0, |ending| ending.state)
    }

    /// The lock that it has asked for, and whether it holds it yet.
    pub fn lock(&self) -> Option<(&str, bool)> {
        let name = self.assignment.lock.as_deref().filter(|_| self.life.lock_requested)?;
        Some((name, self.life.lock_granted))
    }

    /// Whether it has a call in flight.
    pub fn is_busy(&self) -> bool {
        !self.flying.is_empty()
    }

    /// It is to fail before it does anything, so it needs no server or model.
    pub fn is_doomed(&self) -> bool {
        self.assignment.fault.is_some()
    }

    pub fn is_canceled(&self) -> bool {
        self.life.cancel.is_some()
    }

    /// The task whose tool results this one may read, if it is a reviewer.
    pub fn author(&self) -> Option<TaskId> {
        self.id.parent().filter(|_| self.assignment.role == Role::Reviewer)
    }

    pub fn apply(&mut self, event: &Event, kept: &Definitions) {
        match event {
            Event::RunStarted { .. }
            | Event::RunWaiting { .. }
            | Event::TaskCreated { .. }
            | Event::Warned { .. }
            | Event::Wasted { .. } => {}
            Event::StateChanged { state, waiting_for } => self.status = (*state, waiting_for.clone()),
            Event::Amended { args } => {
                self.reassign(Arc::new(Assignment {
                    args: Some(args.clone()),
                    ..Assignment::clone(&self.assignment)
                }));
            }
            Event::ModelReplied { reply, usage, .. } => {
                self.flying.remove(&Flight::Model);
                self.transcript.replied(reply, usage.input_tokens);
            }
            Event::Overflowed { error, tokens, summarising } => {
                self.flying.remove(&Flight::Model);
                self.transcript.overflowed(error, *tokens, *summarising);
            }
            Event::Summarised { of, text, .. } => {
                self.flying.remove(&Flight::Model);
                self.transcript.summarised(of, text);
            }
            Event::Noted { text, fault } => {
                self.rerun_nodes.clear();
                self.remote.note = Some(text.clone());
                let fault = fault.then(|| Fault { message: text.clone(), arguments: None });
                self.transcript.tell(Entry::Note(text.clone()), fault);
            }
            Event::CallStarted { call, tool, args, rule, repeatable, approved_by, resumed } => {
                let (tool, args, approved_by) = (tool.clone(), args.clone(), approved_by.clone());
                let call = self.calls.entry(call.clone()).or_default();
                call.sent = Some(Sent { tool, args, rule: *rule, repeatable: *repeatable, approved_by });
                call.sends += 1;
                call.lost = None;
                // A server's task can be polled again after a crash.
                call.paused.take_if(|pause| pause.held != Held::Task);
                call.pauses *= u32::from(*resumed);
            }
            Event::CallPaused { call, pause, .. } => {
                self.flying.remove(&Flight::Call(call.clone()));
                let call = self.calls.entry(call.clone()).or_default();
                call.paused = Some(pause.clone());
                call.pauses += 1;
            }
            Event::CallEnded { call, value, verbatim, error, .. } => {
                self.calls.entry(call.clone()).or_default().verbatim.clone_from(verbatim);
                self.conclude(
                    call,
                    error.clone().map_or_else(|| Outcome::Value(value.clone()), Outcome::Error),
                );
            }
            Event::CallRefused { call, why, message, .. } => {
                self.conclude(call, Outcome::Refused(*why, message.clone()))
            }
            Event::CallLost { call, reason, ours, .. } => {
                self.flying.remove(&Flight::Call(call.clone()));
                let call = self.calls.entry(call.clone()).or_default();
                call.losses += u32::from(!ours);
                call.paused = None;
                call.lost = Some(reason.clone());
            }
            Event::SkillLoaded { skill, dependency } => {
                self.loaded_skills.entry(skill.clone()).or_insert(self.transcript.entries.len());
                self.chosen_skills.extend((!dependency).then(|| skill.clone()));
            }
            Event::RemoteMoved { handle, phase, sent, .. } => {
                self.flying.retain(|flight| !matches!(flight, Flight::Remote | Flight::Cancel));
                self.remote.standing = Some((handle.clone(), phase.clone()));
                self.remote.sends += u32::from(*sent);
                self.remote.note.take_if(|_| *sent);
            }
            Event::ToolsFound { tools } => {
                self.found_tools.retain(|tool| !tools.contains(tool));
                self.found_tools.extend(tools.iter().cloned());
            }
            Event::Asked { item, ask, expires } => {
                let item = self.items.entry(item.clone()).or_default();
                (item.ask, item.expires, item.attempt) = (Some(ask.clone()), *expires, self.attempt.number);
            }
            Event::Decided { item, ruling, by, .. } => {
                self.items.entry(item.clone()).or_default().ruling = Some((ruling.clone(), by.clone()));
            }
            Event::PlanAccepted { call, plan } => {
                let nodes = self.graph.add_plan(plan);
                self.plans.insert(call.clone(), (plan.clone(), nodes));
            }
            Event::StepStarted { node, items, .. } => self.step_started(*node, items.as_deref()),
            Event::StepEnded { node, state, error, .. } => self.step_ended(*node, *state, error.clone()),
            Event::Redone { judge, feedback } => self.redone(*judge, feedback),
            Event::ChildStarted { child, slot, given } => self.child_started(child, *slot, given),
            Event::ChildKept { child } => self.child_kept(child),
            Event::ChildEnded { child, ending } => self.child_ended(child, ending),
            Event::ChildrenCanceled { by } => self.attempt.children_canceled = Some(by.clone()),
            Event::Reviewed { answer, review, approved, feedback, .. } => self.reviews.push(Verdict {
                answer: answer.clone(),
                review: *review,
                approved: *approved,
                feedback: feedback.clone(),
            }),
            Event::UndoBegan => self.attempt.undoing = true,
            Event::UndoEnded { child, undone } => {
                self.attempt.undo_ended.insert(child.clone());
                if *undone {
                    self.mark_undone(child);
                }
            }
            Event::UndoneBelow { step_task } => self.mark_undone(step_task),
            Event::LockRequested { .. } => self.life.lock_requested = true,
            Event::LockGranted { .. } => self.life.lock_granted = true,
            Event::LockRefused { reason, .. } => {
                self.life.lock_requested = false;
                self.attempt.lock_refusal = Some(reason.clone());
            }
            Event::CacheRead { key, hit, value } => {
                self.flying.remove(&Flight::Cache);
                self.life.cache = Some((key.clone(), hit.then(|| value.clone())));
            }
            Event::Emitted { .. } | Event::Remembered { .. } => self.emitted = true,
            Event::Listening { until, .. } => self.attempt.listening = Some(*until),
            Event::Heard { payload } => self.life.heard = Some(payload.clone()),
            Event::AttemptFailed { error } => {
                self.flying.retain(|flight| !matches!(flight, Flight::Model | Flight::Remote));
                self.attempt.failure.get_or_insert_with(|| error.clone());
            }
            Event::AttemptStarted { fallback } => {
                self.life.retries += 1;
                self.life.retried_by = None;
                if let Some(work) = fallback {
                    self.fall_back(work, kept);
                }
                self.new_attempt(kept);
            }
            // A person's cancel outranks a failing parent's, whichever came first.
            Event::CancelRequested { by } => {
                self.life.cancel = Some(by.clone().or(self.life.cancel.take().flatten()))
            }
            Event::Reopened { by, rerun, assignment, feedback } => {
                let (number, fell_back) = (self.life.number + 1, self.life.fell_back);
                self.life = Life {
                    number,
                    fell_back,
                    retried_by: by.clone(),
                    rerun: rerun.clone(),
                    ..Life::default()
                };
                self.status = (State::Pending, None);
                self.reopened(assignment.as_deref(), feedback.as_deref());
                self.new_attempt(kept);
            }
            Event::TaskEnded { ending, .. } => self.ending = Some(ending.clone()),
        }
    }

    fn reassign(&mut self, assignment: Arc<Assignment>) {
        let shown =
            |a: &Assignment| (a.text.clone(), a.args.clone(), a.needs.shown(&a.hidden.in_needs).hash.clone());
        if shown(&assignment) != shown(&self.assignment) {
            self.transcript.brief(&assignment);
            self.input = view(&assignment.input());
        }
        self.assignment = assignment;
    }

    fn reopened(&mut self, assignment: Option<&Assignment>, feedback: Option<&str>) {
        let was_accepted = self.ending.take().is_some_and(|ending| ending.state == State::Completed);
        if was_accepted && feedback.is_some() {
            for call in self.transcript.open_calls().map(|(id, _)| id).collect::<Vec<_>>() {
                self.transcript.resolve(&call, "Submitted.".into(), Vec::new(), false, None);
            }
        }
        if let Some(assignment) = assignment {
            // A write that was made with other arguments is not this step's result any more.
            if std::mem::replace(&mut self.given_args, assignment.args.clone()) != assignment.args
                && self.written().is_some()
            {
                self.call_number += 1;
            }
            // A fallback that has taken over stays in charge of the transcript.
            self.reassign(Arc::new(Assignment { work: self.assignment.work.clone(), ..assignment.clone() }));
        }
        if let Some(feedback) = feedback {
            self.transcript.tell(Entry::Note(feedback.to_owned()), None);
            self.remote.note = Some(feedback.into());
        }
    }

    /// Another agent or workflow takes the task over. An agent continues the transcript, so it sees the
    /// writes that are already done.
    fn fall_back(&mut self, work: &Work, kept: &Definitions) {
        if matches!((&self.assignment.work, work), (Work::Workflow(_), _) | (_, Work::Workflow(_))) {
            self.graph = graph_of(work, kept);
            self.plans.clear();
            self.children.values_mut().for_each(|child| child.slot = None);
        }
        self.life.fell_back = true;
        self.remote.standing = None;
        self.assignment = Arc::new(Assignment { work: work.clone(), ..Assignment::clone(&self.assignment) });
    }

    fn new_attempt(&mut self, kept: &Definitions) {
        self.attempt = Attempt {
            number: self.attempt.number + 1,
            first_review: self.reviews.len(),
            ..Attempt::default()
        };
        self.transcript.new_attempt();
        // Feedback goes on in the remote context, and an answer that is in doubt in the same remote task.
        let goes_on = self.remote.note.is_some() || self.calls.get(&self.remote.call()).is_some();
        self.remote.standing.take_if(|(_, phase)| !goes_on || matches!(phase, Phase::Ended { .. }));
        let stands = |call: &Call| call.outcome.is_none() || call.is_write() && call.value().is_some();
        if !self.calls.get(&self.step_call()).is_none_or(stands) {
            self.call_number += 1;
        }
        self.reset_steps(kept);
    }

    pub(crate) fn wrote(&self) -> bool {
        self.emitted
            || self.calls.values().any(Call::is_write)
            || self.child_endings().any(|ending| ending.wrote)
    }

    pub(crate) fn is_uncertain(&self) -> bool {
        self.calls.values().any(Call::is_open_write) || self.child_endings().any(|ending| ending.uncertain)
    }

    fn child_endings(&self) -> impl Iterator<Item = &Ending> {
        self.children.values().filter_map(|child| child.ending.as_deref())
    }
}

fn graph_of(work: &Work, kept: &Definitions) -> Graph {
    match work {
        Work::Workflow(name) => kept.workflows.get(name).map(Graph::of_workflow).unwrap_or_default(),
        _ => Graph::default(),
    }
}
