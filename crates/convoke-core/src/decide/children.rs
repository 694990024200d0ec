//! Starting, reopening and canceling child tasks.

use super::Decider;
use crate::config::definition::Work;
use crate::data::id::TaskId;
use crate::journal::assignment::Assignment;
use crate::journal::event::Event;
use crate::journal::needs::HiddenInputs;
use crate::task::Slot;
use std::sync::Arc;

impl Decider<'_> {
    /// A new assignment with what every child inherits.
    pub(super) fn assignment_for(&self, work: Work) -> Assignment {
        let own = &self.task.assignment;
        let locks_above = own.locks_above.iter().chain(&own.lock).cloned().collect();
        let afresh = own.afresh
            || self.task.activation.rerun.as_ref().is_some_and(|rerun| rerun.parent == self.task.id);
        Assignment {
            messages: own.messages.iter().chain(self.task.read_messages()).cloned().collect(),
            locks_above,
            afresh,
            hops: own.hops,
            answerer: self.answerer_for_children(),
            hidden: self.hidden_from_children(),
            ..Assignment::new(work)
        }
    }

    /// Isolation is inherited, since a delegate that saw the request could pass it back to an `isolated`
    /// planner.
    pub(super) fn hidden_from_children(&self) -> HiddenInputs {
        let own = &self.task.assignment.hidden;
        HiddenInputs {
            isolated: own.isolated || self.is_isolated(),
            in_request: own.in_request.clone(),
            in_needs: Vec::new(),
            is_readable: own.is_readable && !own.in_request.is_empty(),
        }
    }

    /// An unused child id: `name`, or `name~2` and so on for a step that gets a new task.
    pub(super) fn free_id(&self, name: &str) -> TaskId {
        let mut ids =
            (1..).map(|n| self.task.id.child(&if n == 1 { name.to_owned() } else { format!("{name}~{n}") }));
        ids.find(|id| !self.task.children.by_id.contains_key(id)).unwrap_or_else(|| self.task.id.child(name))
    }

    /// Starts the child `id`, or reopens it if it has run before.
    pub(super) fn start_child(
        &mut self,
        id: TaskId,
        slot: Option<Slot>,
        assignment: Assignment,
        input_hash: String,
        feedback: Option<String>,
    ) {
        let assignment =
            Arc::new(Assignment { passages: self.passages_for_child(&assignment), ..assignment });
        let event = if self.task.children.by_id.contains_key(&id) {
            let activation = &self.task.activation;
            // Work that a judge sends back is not part of a person's retry.
            let by = if feedback.is_none() { activation.retried_by.clone() } else { None };
            let rerun = activation.rerun.clone().filter(|rerun| by.is_some() && rerun.parent.is_within(&id));
            Event::Reopened { by, rerun, assignment: Some(assignment), feedback }
        } else {
            Event::TaskCreated { assignment }
        };
        let slot = slot.map(|slot| (slot.node, slot.position));
        self.record(Event::ChildStarted { child: id.clone(), slot, given: input_hash });
        self.send(id, event);
    }

    /// Asks each unfinished child to stop: once, and once more if a person cancels in the meantime.
    pub(super) fn cancel_children(&mut self, by: &Option<String>) {
        let is_repeat = self
            .task
            .attempt
            .children_canceled
            .as_ref()
            .is_some_and(|earlier| earlier.by.is_some() || by.is_none());
        if is_repeat || self.task.children.open.is_empty() {
            return;
        }
        self.record(Event::ChildrenCanceled { by: by.clone() });
        for child in self.task.children.open.clone() {
            self.send(child, Event::CancelRequested { by: by.clone() });
        }
    }
}
