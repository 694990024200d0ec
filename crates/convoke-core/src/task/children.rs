//! The part of a task's state that tracks its child tasks: those of its steps, and its reviewers.

use super::Task;
use crate::data::id::TaskId;
use crate::journal::outcome::TaskOutcome;
use crate::journal::state::State;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// All the children that a task has ever started.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Children {
    pub(crate) by_id: BTreeMap<TaskId, Child>,
    /// Those that have not ended.
    pub(crate) open: BTreeSet<TaskId>,
    /// Those that completed or made a write, in the order in which they ended. A child that was reopened is
    /// listed once for each time.
    pub(crate) undo_candidates: Vec<TaskId>,
}

/// What a parent knows about one child.
#[derive(Debug, PartialEq)]
pub(crate) struct Child {
    /// `None` for a reviewer.
    pub(crate) slot: Option<Slot>,
    /// Its item, if its step has a `for_each`.
    pub(crate) item: Option<Value>,
    /// The hash of its inputs, by which a retry tells whether they have changed.
    pub(crate) input_hash: String,
    /// The parent's attempt that last started it.
    pub(crate) attempt: u32,
    pub(crate) ending: Option<Arc<TaskOutcome>>,
    /// For a reviewer, whether a message has ended its review.
    pub(crate) was_asked_to_stop: bool,
    pub(crate) undone: bool,
    /// Its descendants that have been undone since it ended.
    pub(crate) undone_below: BTreeSet<TaskId>,
}

/// A child's place among its parent's steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slot {
    /// The index of its step in the graph.
    pub(crate) node: usize,
    /// The position of its item, or 0 if the step has no `for_each`.
    pub(crate) position: usize,
}

impl Children {
    /// The outcomes of the children that have ended.
    pub(crate) fn endings(&self) -> impl Iterator<Item = &TaskOutcome> {
        self.by_id.values().filter_map(|child| child.ending.as_deref())
    }
}

impl Child {
    pub(crate) fn is_partly_undone(&self) -> bool {
        !self.undone_below.is_empty()
    }

    /// Its output, if it has completed.
    pub(crate) fn output(&self) -> Option<&Arc<Value>> {
        self.ending.as_ref().filter(|ending| ending.state == State::Completed).map(|ending| &ending.output)
    }
}

impl Task {
    pub(super) fn child_started(&mut self, id: &TaskId, slot: Option<Slot>, input_hash: &str) {
        let mut item = None;
        if let Some(slot) = slot
            && let Some(node) = self.graph.nodes.get_mut(slot.node)
            && let Some(occupant) = node.slots.get_mut(slot.position)
        {
            *occupant = Some(id.clone());
            node.todo.remove(&slot.position);
            node.open += 1;
            node.feedback = None;
            item = node.items.as_ref().and_then(|items| items.get(slot.position).cloned());
        }
        let child = Child {
            slot,
            item,
            input_hash: input_hash.into(),
            attempt: self.attempt.number,
            ending: None,
            was_asked_to_stop: false,
            undone: false,
            undone_below: BTreeSet::new(),
        };
        self.children.open.insert(id.clone());
        self.children.by_id.insert(id.clone(), child);
    }

    pub(super) fn child_reused(&mut self, id: &TaskId) {
        if let Some(slot) = self.children.by_id.get(id).and_then(|child| child.slot) {
            self.graph.nodes[slot.node].todo.remove(&slot.position);
        }
    }

    pub(super) fn child_ended(&mut self, id: &TaskId, ending: &Arc<TaskOutcome>) {
        let Some(child) = self.children.by_id.get_mut(id) else { return };
        let was_open = self.children.open.remove(id);
        if !was_open {
            return;
        }
        child.ending = Some(ending.clone());
        self.passages.add(&ending.passages);
        self.passages.has_searched = true;
        if ending.not_searched.is_some() {
            self.passages.not_searched.clone_from(&ending.not_searched);
        }
        if ending.state == State::Completed || ending.wrote {
            self.children.undo_candidates.push(id.clone());
        }
        let Some(slot) = child.slot else { return };
        self.graph.worklist.changed.insert(slot.node);
        if let Some(node) = self.graph.nodes.get_mut(slot.node) {
            node.open = node.open.saturating_sub(1);
            if ending.state != State::Completed {
                node.failed.insert(slot.position);
            }
        }
    }

    /// `id` may be any descendant.
    pub(super) fn mark_undone(&mut self, id: &TaskId) {
        let Some(child_id) = self.id.child_towards(id) else { return };
        let Some(child) = self.children.by_id.get_mut(&child_id) else { return };
        if child_id == *id {
            child.undone = true;
        } else {
            child.undone_below.insert(id.clone());
        }
    }
}
