//! Works out which writes a person's retry would make again, by applying it to copies of the run's tasks.

use super::Task;
use super::graph::StepPhase;
use crate::config::definition::{Definitions, Work};
use crate::data::id::{CallOrigin, TaskId};
use crate::journal::event::{Event, Rerun};
use serde::Serialize;
use serde_json::Value;
use std::collections::HashMap;

/// A write that a run has made, and that a retry of it would or might make again.
#[derive(Debug, PartialEq, Serialize)]
pub struct RepeatedWrite {
    pub task: TaskId,
    /// `SERVER.TOOL`, or `emit EVENT`.
    pub name: String,
    pub args: Value,
    /// It is false if a model decides, or if the step runs again only when its inputs change.
    pub is_certain: bool,
}

/// `journal` has each task's events. `is_afresh` says that the root's agent is asked to do its task again.
pub fn repeated_writes(
    journal: &HashMap<TaskId, Vec<Event>>,
    definitions: &Definitions,
    rerun: Option<&Rerun>,
    is_afresh: bool,
) -> Vec<RepeatedWrite> {
    let mut preview = Preview { journal, definitions, rerun, writes: Vec::new() };
    if is_afresh {
        preview.start_anew(&TaskId::root(), false);
    } else {
        preview.reopen(&TaskId::root(), false);
    }
    preview.writes
}

struct Preview<'a> {
    journal: &'a HashMap<TaskId, Vec<Event>>,
    definitions: &'a Definitions,
    rerun: Option<&'a Rerun>,
    writes: Vec<RepeatedWrite>,
}

impl Preview<'_> {
    fn task(&self, id: &TaskId) -> Option<Task> {
        Task::fold(id.clone(), self.journal.get(id)?, self.definitions)
    }

    /// The task goes on from where it stopped, so only some of its steps get new tasks.
    fn reopen(&mut self, id: &TaskId, may_get_other_inputs: bool) {
        let Some(mut task) = self.task(id) else { return };
        let earlier_call = task.step_call();
        let earlier_slots: Vec<_> = task.graph.nodes.iter().map(|node| node.slots.clone()).collect();
        let rerun = self.rerun.filter(|rerun| rerun.parent.is_within(id)).cloned();
        let reopened = Event::Reopened { by: Some(String::new()), rerun, assignment: None, feedback: None };
        task.apply(&reopened, self.definitions);
        let is_called_again = task.step_call() != earlier_call;
        if (is_called_again || may_get_other_inputs && task.written().is_some())
            && let Some(sent) = task
                .calls
                .get(&earlier_call)
                .filter(|call| call.is_write())
                .and_then(|call| call.sent.as_ref())
        {
            self.add(id, sent.tool.to_string(), &sent.args, is_called_again);
        }
        for (node, slots) in task.graph.nodes.iter().zip(earlier_slots) {
            if node.phase != StepPhase::Pending {
                continue;
            }
            for (position, slot) in slots.into_iter().enumerate() {
                let Some((id, child)) = slot.and_then(|id| task.children.by_id.get_key_value(&id)) else {
                    continue;
                };
                let is_replaced = child.undone || node.slots.get(position).is_none_or(Option::is_none);
                let holds_target = self.rerun.is_some_and(|rerun| rerun.parent.is_within(id));
                let has_to_go_on =
                    child.is_partly_undone() || child.output().is_none() && !node.keeps_failures;
                if is_replaced {
                    let is_target = self.rerun.is_some_and(|rerun| rerun.step.as_ref() == Some(&node.id));
                    self.start_anew(id, is_target || !self.is_conditional(id));
                } else if holds_target || has_to_go_on {
                    self.reopen(id, node.recheck);
                } else if node.recheck {
                    self.start_anew(id, false);
                }
            }
        }
    }

    /// A new task takes this one's place, and knows nothing of what it did.
    fn start_anew(&mut self, id: &TaskId, is_certain: bool) {
        let Some(task) = self.task(id) else { return };
        let work = &task.assignment.work;
        let is_certain = is_certain && !matches!(work, Work::Agent(_));
        if matches!(work, Work::Emit(_)) && task.has_published {
            self.add(id, work.label(), &task.assignment.input(), is_certain);
        }
        for (call, record) in task.calls.iter().filter(|(_, record)| record.is_write()) {
            let is_current = match call.origin() {
                Some(CallOrigin::ToolStep) => *call == task.step_call(),
                origin => origin != Some(CallOrigin::Undo),
            };
            if let Some(sent) = &record.sent
                && is_current
            {
                self.add(id, sent.tool.to_string(), &sent.args, is_certain);
            }
        }
        for child in task.graph.nodes.iter().flat_map(|node| node.slots.iter().flatten()) {
            self.start_anew(child, is_certain && !self.is_conditional(child));
        }
        // These are the steps of a workflow that a fallback took over from.
        for (child, _) in task.children.by_id.iter().filter(|(_, child)| child.slot.is_none()) {
            self.start_anew(child, false);
        }
    }

    /// Whether other results decide if this task's step runs, or for which items.
    fn is_conditional(&self, id: &TaskId) -> bool {
        let step = self.task(id).and_then(|task| self.definitions.step(&task.assignment));
        step.is_some_and(|step| step.when.is_some() || step.for_each.is_some())
    }

    fn add(&mut self, task: &TaskId, name: String, args: &Value, is_certain: bool) {
        self.writes.push(RepeatedWrite { task: task.clone(), name, args: args.clone(), is_certain });
    }
}
