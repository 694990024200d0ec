//! What is particular to a written workflow: its templates' scope, its result, and following a judge.

use super::{Decider, Progress, Stop};
use crate::definition::{Check, OnFailure, Redo, Step, Workflow};
use crate::graph::SharedByItems;
use crate::template::{Scope, view};
use crate::text::listed;
use crate::value::to_text;
use crate::{Assignment, Event, Failure, FailureKind, Role, State, Work};
use indexmap::IndexMap;
use minijinja::Value as View;
use serde_json::Value;
use std::sync::Arc;

impl<'a> Decider<'a> {
    pub(super) fn own_workflow(&self) -> Option<&'a Workflow> {
        match &self.task.assignment.work {
            Work::Workflow(name) => self.world.kept.workflows.get(name),
            _ => None,
        }
    }

    pub(super) fn workflow(&mut self, name: &str) -> Progress<Arc<Value>> {
        let workflow = self.own_workflow();
        let workflow =
            workflow.ok_or_else(|| FailureKind::Setup.because(format!("there is no workflow `{name}`")))?;
        self.run_steps(Some(workflow))?;
        if !self.task.graph.unsettled.is_empty() {
            return Err(Stop::Wait);
        }
        let Some(result) = &workflow.result else {
            return Ok(self
                .task
                .graph
                .nodes
                .last()
                .and_then(|node| node.output().cloned())
                .unwrap_or_default());
        };
        let result = result.value(&self.workflow_scope());
        Ok(Arc::new(
            result.map_err(|fault| {
                FailureKind::Template.because(format!("the `result` of `{name}`: {fault}"))
            })?,
        ))
    }

    /// `input`, `request`, and `steps`, `states` and `errors` for the steps that have ended.
    pub(super) fn workflow_scope(&self) -> Scope {
        let ended =
            || self.task.graph.nodes.iter().filter_map(|node| Some((node.id.as_str(), node.ended()?)));
        Scope::default()
            .with_view("input", self.task.input.clone())
            .with_view("request", self.world.request.view())
            .with("today", &self.world.request.today.as_ref().map(|today| &today.date))
            .with(
                "attachments",
                &self
                    .world
                    .request
                    .attachments
                    .iter()
                    .map(|attachment| &attachment.value)
                    .collect::<Vec<_>>(),
            )
            .with_view("steps", View::from_pairs(ended().map(|(id, ended)| (id, ended.view.clone()))))
            .with_view("states", View::from_pairs(ended().map(|(id, ended)| (id, ended.state.as_str()))))
            .with_view("errors", View::from_pairs(ended().map(|(id, ended)| (id, view(&ended.error)))))
    }

    pub(super) fn shared_by_items(&self, index: usize, step: &Step) -> Arc<SharedByItems> {
        let (graph, node) = (&self.task.graph, &self.task.graph.nodes[index]);
        node.shared.get(&(), || {
            // Only a model reads the outputs of `needs`. Other steps get what their templates pick out.
            let reads_needs =
                std::iter::once(&step.work).chain(&step.fallback).any(|work| matches!(work, Work::Agent(_)));
            let needs = node.needs.iter().map(|&need| &graph.nodes[need]).filter(|_| reads_needs);
            let needs =
                needs.filter_map(|need| Some((need.id.clone(), Value::clone(need.output()?)))).collect();
            let mut hidden = self.hidden_from_children();
            let shows_item = node.items.as_ref().zip(step.for_each.as_ref()).is_some_and(|(items, list)| {
                hidden.hide_list(
                    items,
                    &list.values_read(&self.workflow_scope()),
                    &self.world.request.input,
                    &needs,
                )
            });
            let by_item = node.needs.iter().map(|&need| &graph.nodes[need]);
            let by_item =
                by_item.filter(|need| reads_needs && need.items.is_some() && need.items == node.items);
            let by_item = by_item.map(|need| need.id.clone()).collect();
            SharedByItems { needs: Arc::new(needs), hidden, shows_item: shows_item && reads_needs, by_item }
        })
    }

    pub(super) fn written_assignment(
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
            item: node.items.as_ref().filter(|_| shared.shows_item).map(|items| items[position].clone()),
            scope: scope.excerpt(&step.terms.checks.iter().flat_map(Check::names).collect()),
            role: if step.redo.is_some() { Role::Judge } else { Role::Worker },
            ..self.assignment_for(step.work.clone())
        };
        let mut fill = || -> Result<(), String> {
            let under = |key: &'static str| move |fault| format!("its `{key}`: {fault}");
            assignment.text =
                step.task.as_ref().map(|task| task.text(&scope)).transpose().map_err(under("task"))?;
            assignment.args = step
                .args
                .as_ref()
                .map(|args| args.value(&scope))
                .transpose()
                .map_err(under("args"))?
                .filter(|args| !args.is_null());
            assignment.lock =
                step.lock.as_ref().map(|lock| lock.text(&scope)).transpose().map_err(under("lock"))?;
            Ok(())
        };
        match fill() {
            // Failing here starts none of the step's items.
            Err(fault) if step.on_failure == OnFailure::Fail => Err(FailureKind::Template
                .because(if node.items.is_some() { format!("item {position}: {fault}") } else { fault })),
            filled => Ok(Assignment {
                fault: filled.err().map(|fault| FailureKind::Template.because(fault)),
                ..assignment
            }),
        }
    }

    /// The judge at `index` has given its verdict: its step completes, or the steps that it names go again.
    pub(super) fn follow_judge(&mut self, index: usize, redo: &Redo) -> Result<(), Failure> {
        let node = &self.task.graph.nodes[index];
        let verdict = node
            .slots
            .iter()
            .flatten()
            .find_map(|id| self.task.children.get(id)?.output().cloned())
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
