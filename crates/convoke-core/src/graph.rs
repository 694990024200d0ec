//! The steps of one task, whether a model planned them or a person wrote them, and how far each has got.

use crate::definition::Workflow;
use crate::memo::Memo;
use crate::plan::{Plan, PlanStep};
use crate::template::view;
use crate::{Failure, Hidden, Needs, State, TaskId};
use indexmap::IndexMap;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Graph {
    pub(crate) nodes: Vec<Node>,
    /// The latest node of each id.
    by_id: HashMap<String, usize>,
    /// Nodes that have not ended.
    pub(crate) unsettled: BTreeSet<usize>,
    pub(crate) agenda: Agenda,
}

/// The nodes that a decision need look at, so that one step's end does not cost a pass over all the others.
/// It is no part of the task's state: after a restart it only holds more.
#[derive(Debug, Default)]
pub(crate) struct Agenda {
    /// Something has happened to these, or to a node before them.
    pub(crate) changed: BTreeSet<usize>,
    /// These have a task to start once `parallel` leaves room.
    pub(crate) queued: BTreeSet<usize>,
}

impl PartialEq for Agenda {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Agenda {
    /// Takes the first node from `start` on that has changed or, if there is room, that is queued.
    pub(crate) fn take(&mut self, start: usize, has_room: bool) -> Option<usize> {
        let queued = if has_room { self.queued.range(start..).next() } else { None };
        let index = *self.changed.range(start..).next().into_iter().chain(queued).min()?;
        self.changed.remove(&index);
        self.queued.remove(&index);
        Some(index)
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Node {
    pub(crate) id: String,
    pub(crate) needs: Vec<usize>,
    pub(crate) after: Vec<usize>,
    dependents: Vec<usize>,
    /// `None` for a workflow's step.
    pub(crate) planned: Option<PlanStep>,
    pub(crate) phase: Phase,
    /// The `for_each` list.
    pub(crate) items: Option<Vec<Value>>,
    /// The task for each item, or the step's only task. They outlast a retry, so finished items stand.
    pub(crate) slots: Vec<Option<TaskId>>,
    /// Slots whose task is still to be started or reopened.
    pub(crate) todo: BTreeSet<usize>,
    /// Tasks started and not ended.
    pub(crate) open: usize,
    /// Slots whose task ended without completing.
    pub(crate) failed: BTreeSet<usize>,
    /// A judge's message for the step's task.
    pub(crate) feedback: Option<String>,
    /// Its completed tasks stand only if they would be given the same again.
    pub(crate) recheck: bool,
    /// How often this step, as a judge, has sent work back.
    pub(crate) redos: u32,
    /// A person is retrying another of its items, so those that have failed stay so.
    pub(crate) keeps_failures: bool,
    pub(crate) shared: Memo<(), SharedByItems>,
}

/// What all the items of a workflow's step have in common.
pub(crate) struct SharedByItems {
    pub(crate) needs: Arc<Needs>,
    pub(crate) hidden: Hidden,
    /// Each is shown its item, since the list that has it is hidden.
    pub(crate) shows_item: bool,
    /// The needs that have one result for each of the same items.
    pub(crate) by_item: Vec<String>,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    Pending,
    Running,
    Ended(Ended),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Ended {
    pub(crate) state: State,
    pub(crate) value: Arc<Value>,
    /// `value` as templates see it, converted once.
    pub(crate) view: minijinja::Value,
    pub(crate) error: Option<Failure>,
}

impl Node {
    pub(crate) fn ended(&self) -> Option<&Ended> {
        match &self.phase {
            Phase::Ended(ended) => Some(ended),
            _ => None,
        }
    }

    pub(crate) fn output(&self) -> Option<&Arc<Value>> {
        self.ended().filter(|ended| ended.state == State::Completed).map(|ended| &ended.value)
    }
}

impl Graph {
    pub(crate) fn of_workflow(workflow: &Workflow) -> Graph {
        let mut graph = Graph::default();
        graph.extend(workflow.steps.iter().map(|(id, step)| {
            (id.as_str(), step.needs.iter().map(String::as_str).collect(), step.after.as_slice(), None)
        }));
        graph
    }

    pub(crate) fn add_plan(&mut self, plan: &Plan) -> Range<usize> {
        self.extend(plan.steps.iter().map(|step| {
            (step.id.as_str(), step.waits_on().into_iter().collect(), &[][..], Some(step.clone()))
        }))
    }

    fn extend<'a>(
        &mut self,
        steps: impl Iterator<Item = (&'a str, Vec<&'a str>, &'a [String], Option<PlanStep>)>,
    ) -> Range<usize> {
        let steps: Vec<_> = steps.collect();
        let added = self.nodes.len()..self.nodes.len() + steps.len();
        self.by_id.extend(steps.iter().map(|step| step.0.to_owned()).zip(added.clone()));
        for (id, needs, after, planned) in steps {
            let needs = needs.into_iter().filter_map(|id| self.index(id)).collect();
            let after = after.iter().filter_map(|id| self.index(id)).collect();
            self.nodes.push(Node { id: id.to_owned(), needs, after, planned, ..Node::default() });
        }
        for index in added.clone() {
            for before in self.before(index).collect::<Vec<_>>() {
                self.nodes[before].dependents.push(index);
            }
        }
        self.unsettled.extend(added.clone());
        self.agenda.changed.extend(added.clone());
        added
    }

    pub(crate) fn index(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    pub(crate) fn node(&self, id: &str) -> Option<&Node> {
        self.index(id).map(|index| &self.nodes[index])
    }

    pub(crate) fn output_of(&self, id: &str) -> Option<&Arc<Value>> {
        self.node(id)?.output()
    }

    /// The ids whose latest step has completed or still may, oldest first.
    pub(crate) fn usable(&self) -> impl Iterator<Item = &str> {
        let is_usable = |(index, node): &(usize, &Node)| {
            self.index(&node.id) == Some(*index) && (node.ended().is_none() || node.output().is_some())
        };
        self.nodes.iter().enumerate().filter(is_usable).map(|(_, node)| node.id.as_str())
    }

    /// The nodes that must end before this one starts.
    pub(crate) fn before(&self, index: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.nodes[index].needs.iter().chain(&self.nodes[index].after).copied()
    }

    /// Everything after `start`, not counting `start` unless it follows another of its members.
    pub(crate) fn descendants(&self, start: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        closure(start, |index| self.nodes[index].dependents.clone())
    }

    pub(crate) fn ancestors(&self, index: usize) -> BTreeSet<usize> {
        closure([index], |index| self.before(index).collect())
    }

    pub(crate) fn end(&mut self, index: usize, state: State, value: Arc<Value>, error: Option<Failure>) {
        self.nodes[index].phase = Phase::Ended(Ended { state, view: view(&value), value, error });
        self.unsettled.remove(&index);
        self.agenda.changed.extend(&self.nodes[index].dependents);
    }

    /// Makes a step pending again. With `keep_tasks`, its finished tasks stand and the others carry on.
    pub(crate) fn reset(&mut self, index: usize, keep_tasks: bool) {
        let node = &mut self.nodes[index];
        (node.phase, node.recheck, node.keeps_failures) = (Phase::Pending, false, false);
        if !keep_tasks {
            node.slots.clear();
            node.feedback = None;
        }
        self.unsettled.insert(index);
        self.agenda.changed.insert(index);
    }
}

fn closure(start: impl IntoIterator<Item = usize>, next: impl Fn(usize) -> Vec<usize>) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    let mut queue: Vec<usize> = start.into_iter().collect();
    while let Some(index) = queue.pop() {
        queue.extend(next(index).into_iter().filter(|index| found.insert(*index)));
    }
    found
}

/// A cycle among `edges`, with its first name repeated at the end. Names without an entry are ignored.
pub fn find_cycle<'a>(edges: &IndexMap<&'a str, Vec<&'a str>>) -> Option<Vec<&'a str>> {
    // For each name seen: whether it is on the path being followed.
    let mut on_path = HashMap::new();
    for &start in edges.keys() {
        if on_path.contains_key(start) {
            continue;
        }
        on_path.insert(start, true);
        let mut path = vec![(start, edges[start].iter())];
        while let Some((name, rest)) = path.last_mut() {
            match rest.next() {
                None => {
                    on_path.insert(*name, false);
                    path.pop();
                }
                Some(&next) => match (on_path.get(next), edges.get(next)) {
                    (Some(true), _) => {
                        let cycle = path.iter().map(|(name, _)| *name).skip_while(|name| *name != next);
                        return Some(cycle.chain([next]).collect());
                    }
                    (None, Some(onward)) => {
                        on_path.insert(next, true);
                        path.push((next, onward.iter()));
                    }
                    _ => {}
                },
            }
        }
    }
    None
}
