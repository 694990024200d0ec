//! Applies the events of a task's steps to its graph, and works out which steps a retry runs again.

use super::Task;
use crate::config::definition::{Definitions, OnFailure, Work, Workflow};
use crate::journal::failure::Failure;
use crate::journal::state::State;
use crate::task::graph::StepPhase;
use indexmap::IndexMap;
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The steps of this task that a person's retry names, or that contain the step that it names.
#[derive(Default)]
struct RetryTargets {
    nodes: BTreeSet<usize>,
    /// Whether the retry names these very steps, which then get new tasks.
    get_new_tasks: bool,
    /// The only item to run again, if the retry is for one item.
    item: Option<usize>,
}

impl Task {
    /// Marks the step as running, and works out which of its slots need a task to be started or reopened.
    pub(super) fn step_started(&mut self, index: usize, items: Option<&[Value]>) {
        let Some(node) = self.graph.nodes.get_mut(index) else { return };
        node.slots.resize(items.map_or(1, <[Value]>::len), None);
        node.todo.clear();
        node.failed.clear();
        node.shared = Default::default();
        for (position, slot) in node.slots.iter_mut().enumerate() {
            let item = items.map(|items| &items[position]);
            let earlier = slot.as_ref().and_then(|id| Some((id, self.children.by_id.get(id)?)));
            match earlier.filter(|(_, child)| !child.undone && child.item.as_ref() == item) {
                Some((id, child)) => {
                    let contains_rerun =
                        self.activation.rerun.as_ref().is_some_and(|rerun| rerun.parent.is_within(id))
                            && child.attempt < self.attempt.number;
                    let is_reusable = !contains_rerun && !child.is_partly_undone() && node.feedback.is_none();
                    if is_reusable && child.output().is_some() && !node.recheck {
                        continue;
                    }
                    let has_failed =
                        child.ending.as_ref().is_some_and(|ending| ending.state == State::Failed);
                    if is_reusable && has_failed && node.keeps_failures {
                        node.failed.insert(position);
                        continue;
                    }
                }
                None => *slot = None,
            }
            node.todo.insert(position);
        }
        node.items = items.map(<[Value]>::to_vec);
        node.phase = StepPhase::Running;
    }

    pub(super) fn step_ended(&mut self, index: usize, state: State, error: Option<Failure>) {
        let Some(node) = self.graph.nodes.get(index) else { return };
        let mut outputs = node.slots.iter().map(|slot| {
            slot.as_ref().and_then(|id| self.children.by_id.get(id)?.output()).cloned().unwrap_or_default()
        });
        let value = match (state, &node.items) {
            (State::Completed, Some(_)) => Arc::new(outputs.map(|output| Value::clone(&output)).collect()),
            (State::Completed, None) => outputs.next().unwrap_or_default(),
            _ => Arc::default(),
        };
        self.graph.end(index, state, value, error);
    }

    /// The steps that the judge names resume with its message. The judge, and the steps between them and it,
    /// get new tasks.
    pub(super) fn steps_sent_back(&mut self, judge: usize, feedback: &IndexMap<String, String>) {
        let Some(node) = self.graph.nodes.get_mut(judge) else { return };
        node.redos += 1;
        let named: IndexMap<usize, &String> =
            feedback.iter().filter_map(|(step, message)| Some((self.graph.index(step)?, message))).collect();
        let between = &self.graph.descendants(named.keys().copied()) & &self.graph.ancestors(judge);
        for index in between.into_iter().chain([judge]).filter(|index| !named.contains_key(index)) {
            self.graph.reset(index, false);
        }
        for (index, message) in named {
            self.graph.reset(index, true);
            self.graph.nodes[index].feedback = Some(message.clone());
        }
    }

    /// Decides which steps a new attempt runs again.
    ///
    /// A step that did not complete resumes in its old task, so its finished writes are not repeated. A completed
    /// step gets a new task only if it was undone or, when a person asked for the retry, if it comes after the
    /// step that they named or its inputs have changed.
    pub(super) fn reset_steps(&mut self, definitions: &Definitions) {
        let by_person = self.activation.retried_by.is_some();
        let workflow = match &self.assignment.work {
            Work::Workflow(name) => definitions.workflows.get(name),
            _ => None,
        };
        // A planner has already been told how its earlier plans ended, and has moved on from them.
        let current: BTreeSet<usize> = match workflow {
            Some(_) => (0..self.graph.nodes.len()).collect(),
            None => self.agent.open_plan_nodes(),
        };
        let targets = self.retry_targets(&current);
        let mut again = self.failed_or_undone_steps(&current, workflow);
        again.extend(&targets.nodes);
        // After a retry of one item, later work is done again only if its inputs have changed.
        let after_targets = match targets.item {
            Some(_) => BTreeSet::new(),
            None => self.graph.descendants(targets.nodes.iter().copied()),
        };
        let downstream = self.graph.descendants(again.iter().copied());
        for &index in again.union(&downstream) {
            let node = &mut self.graph.nodes[index];
            node.redos = 0;
            let is_completed = node.output().is_some();
            let is_downstream = downstream.contains(&index);
            if is_completed && is_downstream && !by_person && !again.contains(&index) {
                continue;
            }
            // A judge that ran out of rounds has failed although its task completed.
            let is_exhausted_judge = node.ended().is_some_and(|ended| ended.state == State::Failed)
                && node.failed.is_empty()
                && node.todo.is_empty();
            let is_target = targets.nodes.contains(&index);
            let needs_new_tasks = is_target && targets.get_new_tasks && targets.item.is_none()
                || is_exhausted_judge
                || is_completed && after_targets.contains(&index);
            self.graph.reset(index, !needs_new_tasks);
            let node = &mut self.graph.nodes[index];
            node.recheck = is_downstream && by_person && !is_target;
            if is_target && let Some(position) = targets.item {
                node.keeps_failures = is_completed;
                if targets.get_new_tasks
                    && let Some(slot) = node.slots.get_mut(position)
                {
                    *slot = None;
                }
            }
            if !current.contains(&index) {
                self.agent.rerun_nodes.insert(index);
            }
        }
        self.graph.worklist.changed.clone_from(&self.graph.unsettled);
    }

    /// The steps among `current` that failed, were canceled or were undone, and any step that was partly undone.
    /// A failure under `on_failure: continue` counts only if a person asked for the retry.
    fn failed_or_undone_steps(
        &self,
        current: &BTreeSet<usize>,
        workflow: Option<&Workflow>,
    ) -> BTreeSet<usize> {
        let by_person = self.activation.retried_by.is_some();
        let children = &self.children.by_id;
        let mut found = BTreeSet::new();
        for &index in current {
            let node = &self.graph.nodes[index];
            let step = workflow.and_then(|workflow| workflow.steps.get_index(index));
            let may_fail = !by_person && step.is_some_and(|(_, step)| step.on_failure == OnFailure::Continue);
            let was_undone =
                node.slots.iter().flatten().any(|id| children.get(id).is_some_and(|child| child.undone));
            let ended_badly = node
                .ended()
                .is_some_and(|ended| ended.state == State::Canceled || ended.error.is_some() && !may_fail);
            if was_undone || ended_badly {
                found.insert(index);
            }
        }
        let partly_undone = children.values().filter(|child| child.is_partly_undone());
        found.extend(partly_undone.filter_map(|child| child.slot).map(|slot| slot.node));
        found
    }

    fn retry_targets(&self, current: &BTreeSet<usize>) -> RetryTargets {
        let (Some(rerun), Some(_)) = (&self.activation.rerun, &self.activation.retried_by) else {
            return RetryTargets::default();
        };
        if rerun.parent == self.id {
            let nodes = match &rerun.step {
                Some(step) => self.graph.index(step).into_iter().collect(),
                None => current.clone(),
            };
            return RetryTargets { nodes, get_new_tasks: true, item: rerun.item };
        }
        let container =
            self.id.child_towards(&rerun.parent).and_then(|id| self.children.by_id.get(&id)?.slot);
        let Some(slot) = container else { return RetryTargets::default() };
        let has_items = self.graph.nodes[slot.node].items.is_some();
        RetryTargets {
            nodes: BTreeSet::from([slot.node]),
            get_new_tasks: false,
            item: has_items.then_some(slot.position),
        }
    }
}
