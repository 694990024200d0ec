//! Undoes a failed workflow's completed steps, newest first, through the usual gate.
//!
//! A step without an `undo` of its own is undone by the undos of the steps below it. Each task hands those to
//! its parent when it ends, so the workflow that fails makes all the calls itself.

use super::{Decider, Progress, Stop};
use crate::config::definition::Work;
use crate::data::id::{CallId, TaskId};
use crate::data::template::Scope;
use crate::journal::event::Event;
use crate::journal::inbox::{InboxDecision, InboxRequest};
use crate::journal::outcome::Undo;
use crate::task::{CallResult, Child};
use indexmap::IndexSet;
use serde_json::Value;

/// What there is to undo: the step's output, or what its write returned before it was stopped.
fn value_to_undo(child: &Child) -> Option<&Value> {
    child
        .output()
        .or(child.ending.as_ref()?.written.as_ref().map(|written| &written.value))
        .map(|value| &**value)
}

impl Decider<'_> {
    pub(super) fn undo(&mut self) -> Progress<()> {
        if self.own_workflow().is_none() {
            return Ok(());
        }
        while let Some(undo) = self.next_undo() {
            if !self.task.attempt.undoing {
                self.record(Event::UndoBegan);
            }
            let undone = self.undo_one(&undo)?;
            if undone {
                let between = undo.task.lineage().skip(1).take_while(|above| *above != self.task.id.as_str());
                let between: Vec<_> = between.map(TaskId::new).collect();
                for above in between {
                    self.send(above, Event::UndoneBelow { step_task: undo.task.clone() });
                }
            }
            self.record(Event::UndoEnded { child: undo.task, undone });
        }
        Ok(())
    }

    fn next_undo(&self) -> Option<Undo> {
        self.task.children.undo_candidates.iter().rev().find_map(|id| self.undos_of(id, &mut None).pop())
    }

    /// All that is still to be undone below this task, oldest first.
    pub(super) fn undos(&self) -> Vec<Undo> {
        // A child that has been reopened is in the list once for each time that it ended.
        let newest_first: IndexSet<_> = self.task.children.undo_candidates.iter().rev().collect();
        let mut scope = None;
        newest_first.into_iter().rev().flat_map(|id| self.undos_of(id, &mut scope)).collect()
    }

    /// What is still to be undone for the child `id`. `scope` caches the workflow's scope, which is built
    /// when first needed.
    fn undos_of(&self, id: &TaskId, scope: &mut Option<Scope>) -> Vec<Undo> {
        let ended = &self.task.attempt.undo_ended;
        let Some(child) =
            self.task.children.by_id.get(id).filter(|child| !child.undone && !ended.contains(id))
        else {
            return Vec::new();
        };
        let Some(ending) = &child.ending else { return Vec::new() };
        let step =
            self.own_workflow().and_then(|workflow| Some(workflow.steps.get_index(child.slot?.node)?.1));
        let Some((step, undo)) = step.and_then(|step| Some((step, step.undo.as_ref()?))) else {
            let is_due =
                |undo: &&Undo| !ended.contains(&undo.task) && !child.undone_below.contains(&undo.task);
            return ending.undos.iter().filter(is_due).cloned().collect();
        };
        // A tool that returned an error has nothing to undo. An agent may have made some of its writes.
        let is_partial = value_to_undo(child).is_none();
        if is_partial && !(ending.wrote && matches!(step.work, Work::Agent(_))) {
            return Vec::new();
        }
        let scope = scope.get_or_insert_with(|| self.workflow_scope()).clone();
        let position = child.slot.map(|slot| slot.position);
        let scope =
            scope.with("output", &value_to_undo(child)).with("item", &child.item).with("index", &position);
        vec![Undo {
            task: id.clone(),
            workflow: self.task.assignment.work.label(),
            tool: undo.tool.clone(),
            args: undo.args.value(&scope).map_err(String::from),
            is_partial,
        }]
    }

    /// Calls the undo until it succeeds or a person settles it. Returns whether the step counts as undone.
    fn undo_one(&mut self, undo: &Undo) -> Progress<bool> {
        let name = &undo.task.as_str()[self.task.id.as_str().len() + 1..];
        for round in 1.. {
            let call = CallId::of_undo(name, round);
            let error = match &undo.args {
                _ if round == 1 && undo.is_partial => {
                    "it was not tried, because the step stopped after making only some of its writes"
                        .to_owned()
                }
                Err(message) => message.clone(),
                Ok(args) => {
                    self.worker = Some(undo.workflow.clone());
                    let progress = self.call_tool(&call, &undo.tool, args.clone(), None);
                    self.worker = None;
                    match progress {
                        Ok(CallResult::Value(_)) => break,
                        Ok(CallResult::Error(message) | CallResult::Refused(_, message)) => message,
                        Err(Stop::Fail(failure)) => failure.message,
                        Err(Stop::Wait) => return Err(Stop::Wait),
                    }
                }
            };
            let key = format!("{call} {}", self.task.attempt.number);
            match self.ask_person(&key, || InboxRequest::Undo { step: name.to_owned(), error })?.decision {
                InboxDecision::Approved { .. } => {}
                InboxDecision::Answered { .. } => break,
                InboxDecision::Rejected { .. } | InboxDecision::Expired | InboxDecision::Withdrawn => {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
