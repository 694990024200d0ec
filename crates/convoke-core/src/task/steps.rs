//! The part of the fold that tracks a task's steps and children, and works out what a retry runs again.

use super::{Child, Task};
use crate::definition::{Definitions, OnFailure};
use crate::graph::Phase;
use crate::{Ending, Failure, State, TaskId, Work};
use indexmap::IndexMap;
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The steps of this task that a person's retry names, or that hold the step that it names.
#[derive(Default)]
struct Named {
    nodes: BTreeSet<usize>,
    /// They are named themselves, and so get new tasks.
    afresh: bool,
    item: Option<usize>,
}

impl Task {
    pub(super) fn step_started(&mut self, index: usize, items: Option<&[Value]>) {
        let Some(node) = self.graph.nodes.get_mut(index) else { return };
        node.slots.resize(items.map_or(1, <[Value]>::len), None);
        node.todo.clear();
        node.failed.clear();
        node.shared = Default::default();
        for (position, slot) in node.slots.iter_mut().enumerate() {
            let item = items.map(|items| &items[position]);
            let kept = slot.as_ref().and_then(|id| Some((id, self.children.get(id)?)));
            match kept.filter(|(_, child)| !child.undone && child.item.as_ref() == item) {
                Some((id, child)) => {
                    let holds_rerun =
                        self.life.rerun.as_ref().is_some_and(|rerun| rerun.parent.is_within(id))
                            && child.attempt < self.attempt.number;
                    let stands = !holds_rerun && !child.is_partly_undone() && node.feedback.is_none();
                    if stands && child.output().is_some() && !node.recheck {
                        continue;
                    }
                    let has_failed =
                        child.ending.as_ref().is_some_and(|ending| ending.state == State::Failed);
                    if stands && has_failed && node.keeps_failures {
                        node.failed.insert(position);
                        continue;
                    }
                }
                None => *slot = None,
            }
            node.todo.insert(position);
        }
        node.items = items.map(<[Value]>::to_vec);
        node.phase = Phase::Running;
    }

    pub(super) fn step_ended(&mut self, index: usize, state: State, error: Option<Failure>) {
        let Some(node) = self.graph.nodes.get(index) else { return };
        let mut outputs = node.slots.iter().map(|slot| {
            slot.as_ref().and_then(|id| self.children.get(id)?.output()).cloned().unwrap_or_default()
        });
        let value = match (state, &node.items) {
            (State::Completed, Some(_)) => Arc::new(outputs.map(|output| Value::clone(&output)).collect()),
            (State::Completed, None) => outputs.next().unwrap_or_default(),
            _ => Arc::default(),
        };
        self.graph.end(index, state, value, error);
    }

    pub(super) fn child_started(&mut self, id: &TaskId, slot: Option<(usize, usize)>, given: &str) {
        let mut item = None;
        if let Some((node, position)) =
            slot.and_then(|(index, at)| Some((self.graph.nodes.get_mut(index)?, at)))
            && let Some(place) = node.slots.get_mut(position)
        {
            *place = Some(id.clone());
            node.todo.remove(&position);
            node.open += 1;
            node.feedback = None;
            item = node.items.as_ref().and_then(|items| items.get(position).cloned());
        }
        self.open_children.insert(id.clone());
        self.children.insert(
            id.clone(),
            Child {
                slot,
                item,
                given: given.into(),
                attempt: self.attempt.number,
                ending: None,
                undone: false,
                undone_below: BTreeSet::new(),
            },
        );
    }

    pub(super) fn child_kept(&mut self, id: &TaskId) {
        if let Some((index, position)) = self.children.get(id).and_then(|child| child.slot) {
            self.graph.nodes[index].todo.remove(&position);
        }
    }

    pub(super) fn child_ended(&mut self, id: &TaskId, ending: &Arc<Ending>) {
        let Some(child) = self.children.get_mut(id).filter(|_| self.open_children.remove(id)) else { return };
        child.ending = Some(ending.clone());
        if ending.state == State::Completed || ending.wrote {
            self.completed.push(id.clone());
        }
        self.graph.agenda.changed.extend(child.slot.map(|(index, _)| index));
        if let Some((node, position)) =
            child.slot.and_then(|(index, at)| Some((self.graph.nodes.get_mut(index)?, at)))
        {
            node.open = node.open.saturating_sub(1);
            if ending.state != State::Completed {
                node.failed.insert(position);
            }
        }
    }

    /// `id` is a child, or lies below one.
    pub(super) fn mark_undone(&mut self, id: &TaskId) {
        let Some(child_id) = self.id.child_towards(id) else { return };
        match self.children.get_mut(&child_id) {
            Some(child) if child_id == *id => child.undone = true,
            Some(child) => _ = child.undone_below.insert(id.clone()),
            None => {}
        }
    }

    /// The named steps carry on with their message. What lies between them and the judge starts afresh.
    pub(super) fn redone(&mut self, judge: usize, feedback: &IndexMap<String, String>) {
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

    /// Decides what a new attempt runs again.
    ///
    /// Whatever did not complete carries on in its old task, so its finished writes stand. A completed step
    /// runs afresh only if it was undone or, when a person asked for the retry, if it comes after the step
    /// that they named or is now given something else.
    pub(super) fn reset_steps(&mut self, kept: &Definitions) {
        let by_person = self.life.retried_by.is_some();
        let workflow = match &self.assignment.work {
            Work::Workflow(name) => kept.workflows.get(name),
            _ => None,
        };
        // A planner has already been told how its earlier plans ended, and has moved on from them.
        let current: BTreeSet<usize> = match workflow {
            Some(_) => (0..self.graph.nodes.len()).collect(),
            None => self.open_plan_nodes(),
        };
        let tolerated = |index: usize| {
            let step = workflow.and_then(|workflow| workflow.steps.get_index(index));
            !by_person && step.is_some_and(|(_, step)| step.on_failure == OnFailure::Continue)
        };
        let mut again: BTreeSet<usize> = current
            .iter()
            .copied()
            .filter(|&index| {
                let node = &self.graph.nodes[index];
                node.slots.iter().flatten().any(|id| self.children.get(id).is_some_and(|child| child.undone))
                    || node.ended().is_some_and(|ended| match ended.state {
                        State::Canceled => true,
                        _ => ended.error.is_some() && !tolerated(index),
                    })
            })
            .collect();

        again.extend(
            self.children
                .values()
                .filter(|child| child.is_partly_undone())
                .filter_map(|child| Some(child.slot?.0)),
        );

        let Named { nodes: named, afresh, item } = self.named_by_retry(&current);
        again.extend(&named);
        // After one item, only the work that is now given something else is done again.
        let after_named =
            if item.is_some() { BTreeSet::new() } else { self.graph.descendants(named.iter().copied()) };
        let after = self.graph.descendants(again.iter().copied());
        for &index in again.union(&after) {
            let node = &mut self.graph.nodes[index];
            node.redos = 0;
            let completed = node.output().is_some();
            let follows = after.contains(&index);
            if completed && follows && !by_person && !again.contains(&index) {
                continue;
            }
            // A judge that ran out of rounds has failed although its task completed.
            let overruled = node.ended().is_some_and(|ended| ended.state == State::Failed)
                && node.failed.is_empty()
                && node.todo.is_empty();
            let is_named = named.contains(&index);
            let drops_tasks = is_named && afresh && item.is_none();
            let keep_tasks = !(drops_tasks || overruled || completed && after_named.contains(&index));
            self.graph.reset(index, keep_tasks);
            let node = &mut self.graph.nodes[index];
            node.recheck = follows && by_person && !is_named;
            if let Some(position) = item.filter(|_| is_named) {
                node.keeps_failures = completed;
                if afresh && let Some(slot) = node.slots.get_mut(position) {
                    *slot = None;
                }
            }
            if !current.contains(&index) {
                self.rerun_nodes.insert(index);
            }
        }
        self.graph.agenda.changed.clone_from(&self.graph.unsettled);
    }

    fn named_by_retry(&self, current: &BTreeSet<usize>) -> Named {
        let Some(rerun) = self.life.rerun.as_ref().filter(|_| self.life.retried_by.is_some()) else {
            return Named::default();
        };
        if rerun.parent == self.id {
            let nodes = match &rerun.step {
                Some(step) => self.graph.index(step).into_iter().collect(),
                None => current.clone(),
            };
            return Named { nodes, afresh: true, item: rerun.item };
        }
        let holder = self.id.child_towards(&rerun.parent).and_then(|id| self.children.get(&id)?.slot);
        let item = holder
            .filter(|(index, _)| self.graph.nodes[*index].items.is_some())
            .map(|(_, position)| position);
        Named { nodes: holder.map(|(index, _)| index).into_iter().collect(), afresh: false, item }
    }

    /// The steps of the plans whose results the model has not had yet.
    pub(crate) fn open_plan_nodes(&self) -> BTreeSet<usize> {
        let open = self.transcript.open_calls().filter_map(|(id, _)| self.plans.get(&id));
        open.flat_map(|(_, nodes)| nodes.clone()).collect()
    }
}
