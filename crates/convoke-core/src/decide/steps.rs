//! The scheduler that plans and workflows share. A step starts as soon as the steps that it depends on have
//! ended.
//!
//! In this file, `declared` is a step's definition in a workflow. It is `None` for a step that a model
//! planned.

use super::{Decider, Progress};
use crate::config::definition::{OnFailure, Step, Work, Workflow};
use crate::data::value;
use crate::journal::assignment::Assignment;
use crate::journal::event::Event;
use crate::journal::failure::{Failure, FailureKind};
use crate::journal::plan::{PlanStep, resolve_references};
use crate::journal::state::State;
use crate::task::Slot;
use crate::task::graph::StepPhase;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;

impl<'a> Decider<'a> {
    /// Advances every step as far as it can go. Fails if a workflow's step fails and is not allowed to.
    pub(super) fn run_steps(&mut self, workflow: Option<&'a Workflow>) -> Progress<()> {
        loop {
            let before = self.decision.events.len();
            let mut start = 0;
            while let Some(index) = self.next_step(start) {
                start = index + 1;
                let declared =
                    workflow.and_then(|workflow| workflow.steps.get_index(index)).map(|(_, step)| step);
                if let Err(failure) = self.advance_step(index, declared) {
                    let node = &self.task.graph.nodes[index];
                    let in_step = failure.in_step(&node.id);
                    if node.open == 0 && node.ended().is_none() {
                        self.end_step(index, State::Failed, Some(failure));
                    }
                    if declared.is_some() {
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
        self.task.graph.worklist.take(start, has_room)
    }

    fn advance_step(&mut self, index: usize, declared: Option<&Step>) -> Result<(), Failure> {
        if self.has_stopped_for_planner(index) {
            self.end_step(index, State::Canceled, None);
        }
        if self.task.graph.nodes[index].phase == StepPhase::Pending {
            self.begin_step(index, declared)?;
        }
        if self.task.graph.nodes[index].phase != StepPhase::Running {
            return Ok(());
        }
        let may_fail = declared.is_none_or(|step| step.on_failure == OnFailure::Continue);
        let failure = self.step_failure(index);
        if let Some(failure) = &failure {
            if !may_fail {
                return Err(failure.clone());
            }
            // With the run's own budget gone, continuing would only turn every later result into null.
            if declared.is_some() && matches!(failure.kind, FailureKind::Budget | FailureKind::Time) {
                self.ledger.check_budget(&self.task.id, self.decision_context.now)?;
            }
        }
        self.start_tasks(index, declared)?;
        let node = &self.task.graph.nodes[index];
        if !node.todo.is_empty() {
            self.task.graph.worklist.queued.insert(index);
            return Ok(());
        }
        if node.open > 0 {
            return Ok(());
        }
        let endings =
            node.slots.iter().flatten().filter_map(|id| self.task.children.by_id.get(id)?.ending.as_ref());
        let dropped = endings.filter(|ending| ending.state == State::Skipped).count();
        let was_dropped = dropped > 0 && dropped == node.slots.len();
        match (failure, declared.and_then(|step| step.redo.as_ref())) {
            _ if was_dropped => self.end_step(index, State::Skipped, None),
            (Some(failure), _) if node.items.is_none() => self.end_step(index, State::Failed, Some(failure)),
            (None, Some(redo)) => match self.follow_judge(index, redo) {
                Err(failure) if may_fail => self.end_step(index, State::Failed, Some(failure)),
                other => other?,
            },
            (failure, _) => self.end_step(index, State::Completed, failure),
        }
        Ok(())
    }

    /// Whether the planner has canceled the step, and it has no task at work. One that completed first is kept.
    fn has_stopped_for_planner(&self, index: usize) -> bool {
        let node = &self.task.graph.nodes[index];
        let has_completed =
            node.phase == StepPhase::Running && node.todo.is_empty() && node.failed.is_empty();
        self.task.agent.canceled_nodes.contains(&index)
            && node.ended().is_none()
            && node.open == 0
            && !has_completed
    }

    /// Starts or skips a pending step, if everything before it has ended.
    fn begin_step(&mut self, index: usize, declared: Option<&Step>) -> Result<(), Failure> {
        let graph = &self.task.graph;
        // Steps tend to end in order, so the last is the likeliest to be unsettled.
        if graph.before(index).rev().any(|before| graph.unsettled.contains(&before)) {
            return Ok(());
        }
        let node = &graph.nodes[index];
        let mut should_run = node.needs.iter().all(|&need| graph.nodes[need].output().is_some());
        let mut items = None;
        if should_run && let Some(step) = declared {
            let scope = self.workflow_scope();
            if let Some(condition) = &step.when {
                should_run =
                    condition.is_true(&scope).map_err(|error| FailureKind::Template.because(error))?;
            }
            if should_run && let Some(for_each) = &step.for_each {
                let value = for_each.value(&scope).map_err(|error| FailureKind::Template.because(error))?;
                let Value::Array(list) = value else {
                    let message = format!("`for_each` needs a list, and `{}` is not one", for_each.0);
                    return Err(FailureKind::Template.because(message));
                };
                let existing_tasks = node.slots.iter().flatten().count();
                self.ledger.check_task_limit(&self.task.id, list.len().saturating_sub(existing_tasks))?;
                items = Some(list);
            }
        }
        if should_run {
            self.record(Event::StepStarted { step: node.id.clone(), node: index, items });
        } else {
            self.end_step(index, State::Skipped, None);
        }
        Ok(())
    }

    /// Starts or reopens as many of the step's tasks as `parallel` allows.
    fn start_tasks(&mut self, index: usize, declared: Option<&Step>) -> Result<(), Failure> {
        let mut scope = None;
        while let Some(&position) = self.task.graph.nodes[index].todo.first() {
            if !self.has_room(index) {
                break;
            }
            let node = &self.task.graph.nodes[index];
            let assignment = match (declared, &node.planned) {
                (Some(step), _) => {
                    let scope = scope.get_or_insert_with(|| self.workflow_scope());
                    self.workflow_step_assignment(index, position, step, scope)?
                }
                (None, Some(step)) => self.planned_assignment(index, step)?,
                (None, None) => return Err(FailureKind::Setup.because("the step has no definition")),
            };
            let input_hash = match declared {
                Some(step) => assignment.input_hash(&self.shared_by_items(index, step).by_item, position),
                None => assignment.input_hash(&[], position),
            };
            let mut earlier = node.slots[position].clone();
            // After a person's retry of an earlier step, a completed task is reused only if its inputs are the same.
            if node.recheck
                && let Some(id) = &node.slots[position]
            {
                let child = &self.task.children.by_id[id];
                if child.output().is_some() && !child.is_partly_undone() {
                    if child.input_hash == input_hash || assignment.has_format_1_hash(&child.input_hash) {
                        self.record(Event::ChildKept { child: id.clone() });
                        continue;
                    }
                    earlier = None;
                }
            }
            let id = match earlier {
                Some(id) => id,
                None => {
                    self.ledger.check_task_limit(&self.task.id, 1)?;
                    let name = if node.items.is_some() {
                        format!("{}[{position}]", node.id)
                    } else {
                        node.id.clone()
                    };
                    self.free_id(&name)
                }
            };
            let feedback = node.feedback.clone();
            self.start_child(id, Some(Slot { node: index, position }), assignment, input_hash, feedback);
        }
        Ok(())
    }

    /// A step's own `parallel` bounds its items, and an agent's or workflow's bounds all its children.
    fn has_room(&self, index: usize) -> bool {
        let node = &self.task.graph.nodes[index];
        let step = match &self.task.assignment.work {
            Work::Workflow(name) => self
                .decision_context
                .current_definitions
                .workflows
                .get(name)
                .and_then(|workflow| workflow.steps.get(&node.id)),
            _ => None,
        };
        // Held writes are sent one at a time anyway, and a limit would only split their review.
        if let Some(Work::Tool(name)) = step.map(|step| &step.work)
            && self.is_holding()
            && !self.is_test()
            && self.decision_context.catalog.get(name).is_some_and(|tool| tool.writes_outside(tool.rule))
        {
            return true;
        }
        let limit = step.and_then(|step| step.contract.limits.parallel);
        limit.is_none_or(|limit| (node.open as u64) < limit) && self.has_room_for_child()
    }

    fn has_room_for_child(&self) -> bool {
        let limit = self
            .decision_context
            .current_definitions
            .contract(&self.task.assignment.work)
            .and_then(|contract| contract.limits.parallel);
        limit.is_none_or(|limit| (self.task.children.open.len() as u64) < limit)
    }

    fn planned_assignment(&self, index: usize, step: &PlanStep) -> Result<Assignment, Failure> {
        let work = self.decision_context.stored_definitions.work(&step.agent);
        let work =
            work.ok_or_else(|| FailureKind::Setup.because(format!("there is no agent `{}`", step.agent)))?;
        let graph = &self.task.graph;
        let needs = graph.nodes[index].needs.iter().map(|&need| &graph.nodes[need]);
        let outputs: HashMap<_, _> =
            needs.filter_map(|need| Some((need.id.as_str(), &**need.output()?))).collect();
        let output = |id: &str| outputs.get(id).copied();
        let mut args = None;
        if let Some(planned) = &step.args {
            let resolved =
                resolve_references(planned, &output).map_err(|error| FailureKind::Input.because(error))?;
            let resolved = value::check_depth(resolved).map_err(|error| FailureKind::Input.because(error))?;
            // Models often send `args: {}` to say that there are none.
            if resolved != json!({})
                || self.decision_context.stored_definitions.input_of(&step.agent).is_some()
            {
                args = Some(resolved);
            }
        }
        let inherited = self.assignment_for(work);
        Ok(Assignment {
            step: Some(step.id.clone()),
            text: Some(step.task.clone()).filter(|task| !task.trim().is_empty()),
            args,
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
            let child = self.task.children.by_id.get(node.slots[position].as_ref()?)?;
            let error = child.ending.as_ref()?.error.as_ref()?;
            Some(match node.items {
                Some(_) => error.kind.because(format!("item {position}: {error}")),
                None => error.clone(),
            })
        })
    }

    pub(super) fn end_step(&mut self, index: usize, state: State, error: Option<Failure>) {
        let node = &self.task.graph.nodes[index];
        let had_tasks = node.slots.iter().any(Option::is_some);
        let listed_as = if had_tasks { None } else { Some((self.free_id(&node.id), self.step_label(index))) };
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
            if node.phase != StepPhase::Running {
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
