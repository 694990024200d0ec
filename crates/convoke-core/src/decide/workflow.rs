//! What only a declared workflow has: its templates' variables, its result, and its judges.

use super::{Decider, Progress, Stop};
use crate::config::definition::{Check, OnFailure, Redo, Step, Work, Workflow};
use crate::data::template::{Scope, TemplateError, to_template_value};
use crate::data::text::listed;
use crate::data::value::to_text;
use crate::journal::assignment::{Assignment, Role};
use crate::journal::event::Event;
use crate::journal::failure::{Failure, FailureKind};
use crate::journal::needs::Needs;
use crate::journal::state::State;
use crate::task::graph::SharedByItems;
use indexmap::IndexMap;
use minijinja::Value as TemplateValue;
use serde_json::Value;
use std::sync::Arc;

impl<'a> Decider<'a> {
    pub(super) fn own_workflow(&self) -> Option<&'a Workflow> {
        match &self.task.assignment.work {
            Work::Workflow(name) => self.decision_context.stored_definitions.workflows.get(name),
            _ => None,
        }
    }

    pub(super) fn run_workflow(&mut self, name: &str) -> Progress<Arc<Value>> {
        let workflow = self.own_workflow();
        let workflow =
            workflow.ok_or_else(|| FailureKind::Setup.because(format!("there is no workflow `{name}`")))?;
        self.run_steps(Some(workflow))?;
        if !self.task.graph.unsettled.is_empty() {
            return Err(Stop::Wait);
        }
        let Some(result) = &workflow.result else {
            let last_step = self.task.graph.nodes.last();
            return Ok(last_step.and_then(|node| node.output().cloned()).unwrap_or_default());
        };
        let output = result
            .value(&self.workflow_scope())
            .map_err(|error| FailureKind::Template.because(format!("the `result` of `{name}`: {error}")))?;
        Ok(Arc::new(output))
    }

    /// The variables that templates can read: `input`, `request`, `today` and `attachments`, and `steps`,
    /// `states` and `errors` for the steps that have ended.
    pub(super) fn workflow_scope(&self) -> Scope {
        let ended =
            || self.task.graph.nodes.iter().filter_map(|node| Some((node.id.as_str(), node.ended()?)));
        let steps = TemplateValue::from_pairs(ended().map(|(id, ended)| (id, ended.for_templates.clone())));
        let states = TemplateValue::from_pairs(ended().map(|(id, ended)| (id, ended.state.as_str())));
        let errors =
            TemplateValue::from_pairs(ended().map(|(id, ended)| (id, to_template_value(&ended.error))));
        let attachments: Vec<_> =
            self.decision_context.request.attachments.iter().map(|attachment| &attachment.value).collect();
        Scope::default()
            .with_converted("input", self.task.template_input.clone())
            .with_converted("request", self.decision_context.request.input_for_templates())
            .with("today", &self.decision_context.request.today.as_ref().map(|today| &today.date))
            .with("attachments", &attachments)
            .with_converted("steps", steps)
            .with_converted("states", states)
            .with_converted("errors", errors)
    }

    /// Computes what all the items of a step have in common, once for the step.
    pub(super) fn shared_by_items(&self, index: usize, step: &Step) -> Arc<SharedByItems> {
        let graph = &self.task.graph;
        let node = &graph.nodes[index];
        node.shared.get(&(), || {
            // Only a model reads the outputs of `needs`. Other steps get what their templates pick out.
            let reads_needs = step.works().any(|work| matches!(work, Work::Agent(_)));
            let needed: Vec<_> = if reads_needs {
                node.needs.iter().map(|&need| &graph.nodes[need]).collect()
            } else {
                Vec::new()
            };
            let needs: Needs = needed
                .iter()
                .filter_map(|need| Some((need.id.clone(), Value::clone(need.output()?))))
                .collect();
            let mut hidden = self.hidden_from_children();
            let shows_item = node.items.as_ref().zip(step.for_each.as_ref()).is_some_and(|(items, list)| {
                hidden.hide_list(
                    items,
                    &list.values_read(&self.workflow_scope()),
                    &self.decision_context.request.input,
                    &needs,
                )
            });
            let by_item = needed.iter().filter(|need| need.items.is_some() && need.items == node.items);
            let by_item = by_item.map(|need| need.id.clone()).collect();
            SharedByItems { needs: Arc::new(needs), hidden, shows_item: shows_item && reads_needs, by_item }
        })
    }

    /// The assignment for the task at `position` of the step at `index`.
    pub(super) fn workflow_step_assignment(
        &self,
        index: usize,
        position: usize,
        step: &Step,
        scope: &Scope,
    ) -> Result<Assignment, Failure> {
        let node = &self.task.graph.nodes[index];
        let scope = match &node.items {
            Some(items) => scope.clone().with("item", &items[position]).with("index", &position),
            None => scope.clone(),
        };
        let shared = self.shared_by_items(index, step);
        let mut assignment = Assignment {
            step: Some(node.id.clone()),
            workflow: Some(self.task.assignment.work.label()),
            needs: shared.needs.clone(),
            hidden: shared.hidden.clone(),
            item: match &node.items {
                Some(items) if shared.shows_item => Some(items[position].clone()),
                _ => None,
            },
            scope: scope.excerpt(&step.contract.checks.iter().flat_map(Check::names).collect()),
            role: if step.redo.is_some() { Role::Judge } else { Role::Worker },
            ..self.assignment_for(step.work.clone())
        };
        if let Err(error) = fill_templates(&mut assignment, step, &scope) {
            // Failing here starts none of the step's later items.
            if step.on_failure == OnFailure::Fail {
                let message = if node.items.is_some() {
                    format!("item {position}: {error}")
                } else {
                    error.to_string()
                };
                return Err(FailureKind::Template.because(message));
            }
            assignment.fault = Some(FailureKind::Template.because(error));
        }
        Ok(assignment)
    }

    /// Acts on the verdict of the judge at `index`: its step completes, or the steps that it names are done
    /// again.
    pub(super) fn follow_judge(&mut self, index: usize, redo: &Redo) -> Result<(), Failure> {
        let node = &self.task.graph.nodes[index];
        let verdict = node
            .slots
            .iter()
            .flatten()
            .find_map(|id| self.task.children.by_id.get(id)?.output().cloned())
            .unwrap_or_default();
        if verdict["approved"] == true {
            self.end_step(index, State::Completed, None);
            return Ok(());
        }
        let mut notes: IndexMap<String, Vec<_>> = IndexMap::new();
        for note in verdict["feedback"].as_array().into_iter().flatten() {
            notes.entry(to_text(&note["step"]).into_owned()).or_default().push(to_text(&note["message"]));
        }
        if node.redos + 1 >= redo.rounds || notes.is_empty() {
            let messages: Vec<_> = notes.values().flatten().map(|message| &**message).collect();
            return Err(FailureKind::Rejected.because(format!(
                "{} still did not pass in round {}: {}",
                listed(notes.keys()),
                node.redos + 1,
                messages.join("; ")
            )));
        }
        let feedback = notes.into_iter().map(|(step, messages)| {
            (step, format!("`{}` sent the work back: {}", node.id, messages.join("\n")))
        });
        let feedback = feedback.collect();
        self.record(Event::Redone { judge: index, feedback });
        Ok(())
    }
}

/// Fills in the step's `task`, `args` and `lock`, and stops at the first that cannot be evaluated.
fn fill_templates(assignment: &mut Assignment, step: &Step, scope: &Scope) -> Result<(), TemplateError> {
    let in_key = |key: &str, error: TemplateError| TemplateError::new(format!("its `{key}`: {error}"));
    if let Some(task) = &step.task {
        assignment.text = Some(task.text(scope).map_err(|error| in_key("task", error))?);
    }
    if let Some(args) = &step.args {
        let args = args.value(scope).map_err(|error| in_key("args", error))?;
        assignment.args = if args.is_null() { None } else { Some(args) };
    }
    if let Some(lock) = &step.lock {
        assignment.lock = Some(lock.text(scope).map_err(|error| in_key("lock", error))?);
    }
    Ok(())
}
