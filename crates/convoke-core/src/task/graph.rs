//! The steps of one task, whether a model planned them or a person wrote them, and how far each has got.

use crate::config::definition::Workflow;
use crate::data::id::TaskId;
use crate::data::memo::Memo;
use crate::data::template::to_template_value;
use crate::journal::failure::Failure;
use crate::journal::needs::{HiddenInputs, Needs};
use crate::journal::plan::{Plan, PlanStep};
use crate::journal::state::State;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

/// A task's steps and their dependencies. A step is referred to by its index in `nodes`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct StepGraph {
    pub(crate) nodes: Vec<StepNode>,
    /// The index of the latest step with each id. A later plan may reuse an id.
    by_id: HashMap<String, usize>,
    /// The steps that have not ended.
    pub(crate) unsettled: BTreeSet<usize>,
    pub(crate) worklist: Worklist,
}

/// The steps that the next decision must look at, so that the end of one step does not cost a pass over all
/// the others. It is ignored when tasks are compared, because a restart only adds steps to it.
#[derive(Debug, Default)]
pub(crate) struct Worklist {
    /// Something has happened to these, or to a node before them.
    pub(crate) changed: BTreeSet<usize>,
    /// These have a task to start once `parallel` leaves room.
    pub(crate) queued: BTreeSet<usize>,
}

impl PartialEq for Worklist {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Worklist {
    /// Takes the first node from `start` on that has changed or, if there is room, that is queued.
    pub(crate) fn take(&mut self, start: usize, has_room: bool) -> Option<usize> {
        let queued = if has_room { self.queued.range(start..).next() } else { None };
        let index = *self.changed.range(start..).next().into_iter().chain(queued).min()?;
        self.changed.remove(&index);
        self.queued.remove(&index);
        Some(index)
    }
}

/// One step, and the progress of its task or of the tasks of its items.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct StepNode {
    pub(crate) id: String,
    pub(crate) needs: Vec<usize>,
    pub(crate) after: Vec<usize>,
    dependents: Vec<usize>,
    /// `None` for a workflow's step.
    pub(crate) planned: Option<PlanStep>,
    pub(crate) phase: StepPhase,
    /// The `for_each` list.
    pub(crate) items: Option<Vec<Value>>,
    /// The task for each item, or the step's only task. They survive a retry, so finished items are not
    /// redone.
    pub(crate) slots: Vec<Option<TaskId>>,
    /// Slots whose task is still to be started or reopened.
    pub(crate) todo: BTreeSet<usize>,
    /// Tasks started and not ended.
    pub(crate) open: usize,
    /// Slots whose task ended without completing.
    pub(crate) failed: BTreeSet<usize>,
    /// A judge's message for the step's task.
    pub(crate) feedback: Option<String>,
    /// Whether its completed tasks are reused only if their inputs are unchanged.
    pub(crate) recheck: bool,
    /// How often this step, as a judge, has sent work back.
    pub(crate) redos: u32,
    /// Whether its failed items stay failed, because a person is retrying only another item.
    pub(crate) keeps_failures: bool,
    pub(crate) shared: Memo<(), SharedByItems>,
}

/// What all the items of a workflow's step have in common.
pub(crate) struct SharedByItems {
    pub(crate) needs: Arc<Needs>,
    pub(crate) hidden: HiddenInputs,
    /// Whether each task is shown its item, because the list that has it is hidden.
    pub(crate) shows_item: bool,
    /// The needs that have one result for each of the same items.
    pub(crate) by_item: Vec<String>,
}

/// How far a step has got.
#[derive(Debug, Default, PartialEq)]
pub(crate) enum StepPhase {
    #[default]
    Pending,
    Running,
    Ended(StepResult),
}

/// How a step ended.
#[derive(Debug, PartialEq)]
pub(crate) struct StepResult {
    pub(crate) state: State,
    pub(crate) value: Arc<Value>,
    /// `value` as templates see it, converted once.
    pub(crate) for_templates: minijinja::Value,
    pub(crate) error: Option<Failure>,
}

/// A step that is about to be added, whose dependencies are still named by id.
struct NewStep<'a> {
    id: &'a str,
    needs: Vec<&'a str>,
    after: &'a [String],
    planned: Option<PlanStep>,
}

impl StepNode {
    pub(crate) fn ended(&self) -> Option<&StepResult> {
        match &self.phase {
            StepPhase::Ended(ended) => Some(ended),
            _ => None,
        }
    }

    pub(crate) fn output(&self) -> Option<&Arc<Value>> {
        self.ended().filter(|ended| ended.state == State::Completed).map(|ended| &ended.value)
    }
}

impl StepGraph {
    pub(crate) fn of_workflow(workflow: &Workflow) -> StepGraph {
        let steps = workflow.steps.iter().map(|(id, step)| NewStep {
            id: id.as_str(),
            needs: step.needs.iter().map(String::as_str).collect(),
            after: step.after.as_slice(),
            planned: None,
        });
        let mut graph = StepGraph::default();
        graph.extend(steps.collect());
        graph
    }

    /// Adds the plan's steps, and returns their indexes.
    pub(crate) fn add_plan(&mut self, plan: &Plan) -> Range<usize> {
        let steps = plan.steps.iter().map(|step| NewStep {
            id: step.id.as_str(),
            needs: step.waits_on().into_iter().collect(),
            after: &[],
            planned: Some(step.clone()),
        });
        self.extend(steps.collect())
    }

    fn extend(&mut self, steps: Vec<NewStep>) -> Range<usize> {
        let added = self.nodes.len()..self.nodes.len() + steps.len();
        self.by_id.extend(steps.iter().map(|step| step.id.to_owned()).zip(added.clone()));
        for NewStep { id, needs, after, planned } in steps {
            let needs = needs.into_iter().filter_map(|id| self.index(id)).collect();
            let after = after.iter().filter_map(|id| self.index(id)).collect();
            self.nodes.push(StepNode { id: id.to_owned(), needs, after, planned, ..StepNode::default() });
        }
        for index in added.clone() {
            for before in self.before(index).collect::<Vec<_>>() {
                self.nodes[before].dependents.push(index);
            }
        }
        self.unsettled.extend(added.clone());
        self.worklist.changed.extend(added.clone());
        added
    }

    pub(crate) fn index(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    pub(crate) fn node(&self, id: &str) -> Option<&StepNode> {
        self.index(id).map(|index| &self.nodes[index])
    }

    pub(crate) fn output_of(&self, id: &str) -> Option<&Arc<Value>> {
        self.node(id)?.output()
    }

    /// The nodes that must end before this one starts.
    pub(crate) fn before(&self, index: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.nodes[index].needs.iter().chain(&self.nodes[index].after).copied()
    }

    /// Everything after `start`, not counting `start` unless it follows another of its members.
    pub(crate) fn descendants(&self, start: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        reachable(start, |index| self.nodes[index].dependents.clone())
    }

    pub(crate) fn ancestors(&self, index: usize) -> BTreeSet<usize> {
        reachable([index], |index| self.before(index).collect())
    }

    pub(crate) fn end(&mut self, index: usize, state: State, value: Arc<Value>, error: Option<Failure>) {
        self.nodes[index].phase =
            StepPhase::Ended(StepResult { state, for_templates: to_template_value(&value), value, error });
        self.unsettled.remove(&index);
        self.worklist.changed.extend(&self.nodes[index].dependents);
    }

    /// Makes a step pending again. With `keep_tasks`, its completed tasks are reused and the others resume.
    pub(crate) fn reset(&mut self, index: usize, keep_tasks: bool) {
        let node = &mut self.nodes[index];
        node.phase = StepPhase::Pending;
        node.recheck = false;
        node.keeps_failures = false;
        if !keep_tasks {
            node.slots.clear();
            node.feedback = None;
        }
        self.unsettled.insert(index);
        self.worklist.changed.insert(index);
    }
}

fn reachable(start: impl IntoIterator<Item = usize>, next: impl Fn(usize) -> Vec<usize>) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    let mut queue: Vec<usize> = start.into_iter().collect();
    while let Some(index) = queue.pop() {
        queue.extend(next(index).into_iter().filter(|index| found.insert(*index)));
    }
    found
}
