//! The one scheduler for plans and workflows. A step starts the moment that its own needs are done.

use super::{Decider, Progress};
use crate::definition::{OnFailure, Step, Workflow};
use crate::graph::Phase;
use crate::plan::{self, PlanStep};
use crate::{Assignment, Event, Failure, FailureKind, State};
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;

impl<'a> Decider<'a> {
    /// Moves every step on as far as it can go. Fails if a workflow's step does and may not.
    pub(super) fn run_steps(&mut self, workflow: Option<&'a Workflow>) -> Progress<()> {
        loop {
            let before = self.decision.events.len();
            let mut start = 0;
            while let Some(index) = self.next_step(start) {
                start = index + 1;
                let written =
                    workflow.and_then(|workflow| workflow.steps.get_index(index)).map(|(_, step)| step);
                if let Err(failure) = self.step(index, written) {
                    let node = &self.task.graph.nodes[index];
                    let in_step = failure.in_step(&node.id);
                    if node.open == 0 && node.ended().is_none() {
                        self.end_step(index, State::Failed, Some(failure));
                    }
                    if written.is_some() {
                        return Err(in_step.into());
                    }
                }
            }
            if self.decision.events.len() == before {
                return Ok(());
            }
        }
    }

    fn next_step(&mut self, start: usize) -> Option<usize> {
        let has_room = self.has_room_for_child();
        self.task.graph.agenda.take(start, has_room)
    }

    fn step(&mut self, index: usize, written: Option<&Step>) -> Result<(), Failure> {
        if self.task.graph.nodes[index].phase == Phase::Pending {
            self.begin_step(index, written)?;
        }
        if self.task.graph.nodes[index].phase != Phase::Running {
            return Ok(());
        }
        let tolerant = written.is_none_or(|step| step.on_failure == OnFailure::Continue);
        let failure = self.step_failure(index);
        if let Some(failure) = &failure {
            if !tolerant {
                return Err(failure.clone());
            }
            // With the run's own budget gone, carrying on would only turn every later result into null.
            if written.is_some() && matches!(failure.kind, FailureKind::Budget | FailureKind::Time) {
                self.ledger.check_budget(&self.task.id, self.world.now)?;
            }
        }
        self.start_tasks(index, written)?;
        let node = &self.task.graph.nodes[index];
        if !node.todo.is_empty() {
            self.task.graph.agenda.queued.insert(index);
            return Ok(());
        }
        if node.open > 0 {
            return Ok(());
        }
        match (failure, written.and_then(|step| step.redo.as_ref())) {
            (Some(failure), _) if node.items.is_none() => self.end_step(index, State::Failed, Some(failure)),
            (None, Some(redo)) => match self.follow_judge(index, redo) {
                Err(failure) if tolerant => self.end_step(index, State::Failed, Some(failure)),
                other => other?,
            },
            (failure, _) => self.end_step(index, State::Completed, failure),
        }
        Ok(())
    }

    fn begin_step(&mut self, index: usize, written: Option<&Step>) -> Result<(), Failure> {
        let graph = &self.task.graph;
        // Steps tend to end in order, so the last is the likeliest to be unsettled.
        if graph.before(index).rev().any(|before| graph.unsettled.contains(&before)) {
            return Ok(());
        }
        let node = &graph.nodes[index];
        let mut runs = node.needs.iter().all(|&need| graph.nodes[need].output().is_some());
        let mut items = None;
        if let Some(step) = written.filter(|_| runs) {
            let scope = self.workflow_scope();
            let template = |message| FailureKind::Template.because(message);
            runs = step.when.as_ref().map_or(Ok(true), |when| when.holds(&scope)).map_err(template)?;
            if let Some(list) = step.for_each.as_ref().filter(|_| runs) {
                let Value::Array(list) = list.value(&scope).map_err(template)? else {
                    return Err(template(format!("`for_each` needs a list, and `{}` is not one", list.0)));
                };
                self.ledger.check_room(
                    &self.task.id,
                    list.len().saturating_sub(node.slots.iter().flatten().count()),
                )?;
                items = Some(list);
            }
        }
        match runs {
            true => self.record(Event::StepStarted { step: node.id.clone(), node: index, items }),
            false => self.end_step(index, State::Skipped, None),
        }
        Ok(())
    }

    fn start_tasks(&mut self, index: usize, written: Option<&Step>) -> Result<(), Failure> {
        let mut scope = None;
        while let Some(&position) = self.task.graph.nodes[index].todo.first().filter(|_| self.has_room(index))
        {
            let node = &self.task.graph.nodes[index];
            let assignment = match (written, &node.planned) {
                (Some(step), _) => self.written_assignment(
                    index,
                    position,
                    step,
                    scope.get_or_insert_with(|| self.workflow_scope()),
                )?,
                (None, Some(step)) => self.planned_assignment(index, step)?,
                (None, None) => return Err(FailureKind::Setup.because("the step has no definition")),
            };
            let shared = written.map(|step| self.shared_by_items(index, step));
            let given = assignment.given(shared.as_ref().map_or(&[], |shared| &shared.by_item), position);
            let mut earlier = node.slots[position].clone();
            let finished = earlier
                .as_ref()
                .map(|id| (id, &self.task.children[id]))
                .filter(|(_, child)| node.recheck && child.output().is_some() && !child.is_partly_undone());
            match finished {
                Some((id, child))
                    if child.given == given || assignment.was_given_in_format_1(&child.given) =>
                {
                    self.record(Event::ChildKept { child: id.clone() });
                    continue;
                }
                Some(_) => earlier = None,
                None => {}
            }
            let id = match earlier {
                Some(id) => id,
                None => {
                    self.ledger.check_room(&self.task.id, 1)?;
                    self.free_id(&if node.items.is_some() {
                        format!("{}[{position}]", node.id)
                    } else {
                        node.id.clone()
                    })
                }
            };
            let feedback = node.feedback.clone();
            self.start_child(id, Some((index, position)), (assignment, given), feedback);
        }
        Ok(())
    }

    /// A step's own `parallel` bounds its items, and an agent's or workflow's bounds all its children.
    fn has_room(&self, index: usize) -> bool {
        let (fresh, own, node) = (self.world.fresh, &self.task.assignment, &self.task.graph.nodes[index]);
        let step = match &own.work {
            crate::Work::Workflow(name) => {
                fresh.workflows.get(name).and_then(|workflow| workflow.steps.get(&node.id))
            }
            _ => None,
        };
        let limit = step.and_then(|step| step.terms.limits.parallel);
        limit.is_none_or(|limit| (node.open as u64) < limit) && self.has_room_for_child()
    }

    fn has_room_for_child(&self) -> bool {
        let limit =
            self.world.fresh.terms(&self.task.assignment.work).and_then(|terms| terms.limits.parallel);
        limit.is_none_or(|limit| (self.task.open_children.len() as u64) < limit)
    }

    fn planned_assignment(&self, index: usize, step: &PlanStep) -> Result<Assignment, Failure> {
        let work = self.world.kept.work(&step.agent);
        let work =
            work.ok_or_else(|| FailureKind::Setup.because(format!("there is no agent `{}`", step.agent)))?;
        let graph = &self.task.graph;
        let needs = graph.nodes[index].needs.iter().map(|&need| &graph.nodes[need]);
        let outputs: HashMap<_, _> =
            needs.filter_map(|need| Some((need.id.as_str(), &**need.output()?))).collect();
        let output = |id: &str| outputs.get(id).copied();
        let args = step
            .args
            .as_ref()
            .map(|args| plan::resolve(args, &output).and_then(crate::value::bounded))
            .transpose();
        let inherited = self.assignment_for(work);
        Ok(Assignment {
            step: Some(step.id.clone()),
            text: Some(step.task.clone()).filter(|task| !task.trim().is_empty()),
            // Models often send `args: {}` to say that there are none.
            args: args.map_err(|fault| FailureKind::Input.because(fault))?.filter(|args| {
                *args != serde_json::json!({}) || self.world.kept.input_of(&step.agent).is_some()
            }),
            needs: Arc::new(
                step.needs
                    .iter()
                    .flatten()
                    .filter_map(|id| Some((id.clone(), output(id)?.clone())))
                    .collect(),
            ),
            hops: inherited.hops + 1,
            ..inherited
        })
    }

    /// The failure of the step's task, or of the first of its items that failed.
    fn step_failure(&self, index: usize) -> Option<Failure> {
        let node = &self.task.graph.nodes[index];
        node.failed.iter().find_map(|&position| {
            let error =
                self.task.children.get(node.slots[position].as_ref()?)?.ending.as_ref()?.error.as_ref()?;
            Some(match node.items {
                Some(_) => error.kind.because(format!("item {position}: {error}")),
                None => error.clone(),
            })
        })
    }

    pub(super) fn end_step(&mut self, index: usize, state: State, error: Option<Failure>) {
        let node = &self.task.graph.nodes[index];
        let listed_as =
            node.slots.iter().all(Option::is_none).then(|| (self.free_id(&node.id), self.step_label(index)));
        self.record(Event::StepEnded { step: node.id.clone(), node: index, state, error, listed_as });
    }

    fn step_label(&self, index: usize) -> String {
        let planned = self.task.graph.nodes[index].planned.as_ref().map(|step| step.agent.clone());
        planned
            .or_else(|| Some(self.own_workflow()?.steps.get_index(index)?.1.work.label()))
            .unwrap_or_default()
    }

    /// Ends the steps that were under way when the task began to wind down. Those not begun stay pending.
    pub(super) fn close_running_steps(&mut self) {
        for index in self.task.graph.unsettled.clone() {
            let node = &self.task.graph.nodes[index];
            if node.phase != Phase::Running {
                continue;
            }
            let is_judge = self
                .own_workflow()
                .and_then(|workflow| workflow.steps.get_index(index)?.1.redo.as_ref())
                .is_some();
            match self.step_failure(index) {
                Some(failure) => self.end_step(index, State::Failed, Some(failure)),
                None if node.todo.is_empty() && node.failed.is_empty() && !is_judge => {
                    self.end_step(index, State::Completed, None)
                }
                None => self.end_step(index, State::Canceled, None),
            }
        }
    }
}
