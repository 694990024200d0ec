//! Undoing a failed workflow's completed steps, newest first, through the usual gate.
//!
//! A step without an `undo` of its own stands for the undos of the steps below it. Each task hands those to its
//! parent when it ends, so the workflow that fails makes all the calls itself.

use super::{Decider, Progress, Stop};
use crate::inbox::{Ask, Ruling};
use crate::task::{Child, Outcome};
use crate::template::Scope;
use crate::{CallId, Event, TaskId, Undo, Work};
use indexmap::IndexSet;
use serde_json::Value;

/// What there is to undo: the step's output, or what its write returned before it was stopped.
fn made(child: &Child) -> Option<&Value> {
    child
        .output()
        .or(child.ending.as_ref()?.written.as_ref().map(|written| &written.value))
        .map(|value| &**value)
}

impl Decider<'_> {
    pub(super) fn undo(&mut self) -> Progress<()> {
        while let Some(undo) = self.own_workflow().and_then(|_| self.next_undo()) {
            if !self.task.attempt.undoing {
                self.record(Event::UndoBegan);
            }
            let undone = self.undo_one(&undo)?;
            let between = undo.task.lineage().skip(1).take_while(|above| *above != self.task.id.as_str());
            for above in between.map(TaskId::new).collect::<Vec<_>>().into_iter().filter(|_| undone) {
                self.send(above, Event::UndoneBelow { step_task: undo.task.clone() });
            }
            self.record(Event::UndoEnded { child: undo.task, undone });
        }
        Ok(())
    }

    fn next_undo(&self) -> Option<Undo> {
        self.task.completed.iter().rev().find_map(|id| self.undos_of(id, &mut None).pop())
    }

    /// All that is still to be undone below this task, oldest first.
    pub(super) fn undos(&self) -> Vec<Undo> {
        // A child that has been reopened is in the list once for each time that it ended.
        let newest_first: IndexSet<_> = self.task.completed.iter().rev().collect();
        let mut scope = None;
        newest_first.into_iter().rev().flat_map(|id| self.undos_of(id, &mut scope)).collect()
    }

    /// `scope` is the workflow's, made when it is first needed.
    fn undos_of(&self, id: &TaskId, scope: &mut Option<Scope>) -> Vec<Undo> {
        let ended = &self.task.attempt.undo_ended;
        let Some(child) = self.task.children.get(id).filter(|child| !child.undone && !ended.contains(id))
        else {
            return Vec::new();
        };
        let Some(ending) = &child.ending else { return Vec::new() };
        let step = self.own_workflow().and_then(|workflow| Some(workflow.steps.get_index(child.slot?.0)?.1));
        let Some((step, undo)) = step.and_then(|step| Some((step, step.undo.as_ref()?))) else {
            let is_due =
                |undo: &&Undo| !ended.contains(&undo.task) && !child.undone_below.contains(&undo.task);
            return ending.undos.iter().filter(is_due).cloned().collect();
        };
        // A tool that returned an error has nothing to undo. An agent may have made some of its writes.
        let is_partial = made(child).is_none();
        if is_partial && !(ending.wrote && matches!(step.work, Work::Agent(_))) {
            return Vec::new();
        }
        let scope = scope.get_or_insert_with(|| self.workflow_scope()).clone();
        let position = child.slot.map(|(_, position)| position);
        let scope = scope.with("output", &made(child)).with("item", &child.item).with("index", &position);
        vec![Undo {
            task: id.clone(),
            workflow: self.task.assignment.work.label(),
            tool: undo.tool.clone(),
            args: undo.args.value(&scope),
            is_partial,
        }]
    }

    /// Whether the step was undone, by its tool or by a person's hand.
    fn undo_one(&mut self, undo: &Undo) -> Progress<bool> {
        let name = &undo.task.as_str()[self.task.id.as_str().len() + 1..];
        for round in 1.. {
            let call = CallId::new(format!("undo.{name}.{round}"));
            let args = match round {
                1 if undo.is_partial => {
                    Err("it was not tried, because the step stopped after making only some of its writes"
                        .into())
                }
                _ => undo.args.clone(),
            };
            self.worker = Some(undo.workflow.clone());
            let outcome = args.map(|args| self.gate(&call, &undo.tool, args, None));
            self.worker = None;
            let error = match outcome {
                Ok(Ok(Outcome::Value(_))) => break,
                Ok(Err(Stop::Wait)) => return Err(Stop::Wait),
                Ok(Err(Stop::Fail(failure))) => failure.message,
                Ok(Ok(Outcome::Error(error) | Outcome::Refused(_, error))) | Err(error) => error,
            };
            let key = format!("{call} {}", self.task.attempt.number);
            match self.ask(&key, || Ask::Undo { step: name.to_owned(), error })?.0 {
                Ruling::Approved { .. } => {}
                Ruling::Answered { .. } => break,
                Ruling::Rejected { .. } | Ruling::Expired | Ruling::Withdrawn => return Ok(false),
            }
        }
        Ok(true)
    }
}
