//! Workflows: the order of their steps, and what each step can therefore see.

use super::templates::Visible;
use super::terms::Written;
use super::{Checker, section};
use crate::diagnostic::At;
use crate::file;
use convoke_core::definition::Workflow;
use convoke_core::{Work, find_cycle};
use indexmap::IndexMap;
use std::collections::BTreeSet;

const MOST_STEPS: usize = 2_000;

/// For each step, the steps that it waits for directly.
pub(super) struct Order<'a>(IndexMap<&'a str, Vec<&'a str>>);

impl<'a> Order<'a> {
    pub(super) fn ancestors(&self, step: &str) -> BTreeSet<&'a str> {
        let (mut found, mut queue) = (BTreeSet::new(), self.0.get(step).cloned().unwrap_or_default());
        while let Some(step) = queue.pop() {
            if found.insert(step) {
                queue.extend(&self.0[step]);
            }
        }
        found
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }
}

impl<'a> Checker<'a> {
    pub(super) fn read_workflows(&mut self) {
        for (name, workflow) in &self.file.workflows {
            let workflow = self.workflow(name, workflow, &section("workflows").key(name));
            self.definitions.workflows.insert(name.clone(), workflow);
        }
        let called = |workflow: &'_ Workflow| -> Vec<&str> {
            let works =
                workflow.steps.values().flat_map(|step| std::iter::once(&step.work).chain(&step.fallback));
            let names = works.filter(|work| matches!(work, Work::Workflow(_))).map(Work::label);
            names.filter_map(|name| Some(self.file.workflows.get_key_value(&name)?.0.as_str())).collect()
        };
        let edges =
            self.definitions.workflows.iter().map(|(name, workflow)| (name.as_str(), called(workflow)));
        if let Some(cycle) = find_cycle(&edges.collect()) {
            let message = format!("these workflows call each other without end: {}", cycle.join(" → "));
            let help = "To repeat steps, use `for_each`, `retries` or `redo`.";
            self.findings.error(&section("workflows").key(cycle[0]).on_key(), message, Some(help.into()));
        }
    }

    fn workflow(&mut self, name: &str, written: &'a file::Workflow, at: &At) -> Workflow {
        if written.steps.is_empty() {
            self.findings.lacks(at, format!("the workflow `{name}` has no `steps`"), "Add at least one.");
        } else if written.steps.len() > MOST_STEPS {
            self.findings.error(
                &at.key("steps"),
                format!("a workflow has at most {MOST_STEPS} steps"),
                Some("Use `for_each`.".into()),
            );
            return Workflow::default();
        }
        let order = self.order(written, &at.key("steps"));
        let all = order.steps().collect();
        let mut steps = IndexMap::new();
        for id in written.steps.keys() {
            steps.extend(
                self.step(id, written, &order, &all, &at.key("steps").key(id)).map(|step| (id.clone(), step)),
            );
        }
        let visible = Visible::in_workflow(&all, &all);
        let file::Workflow { input, output, checks, review, artifacts, limits, approve, .. } = written;
        let terms = Written { input, output, checks, review, artifacts, limits, approve: *approve };
        Workflow {
            description: written.description.as_deref().unwrap_or_default().trim().into(),
            result: written.result.as_ref().map(|result| self.template(result, &at.key("result"), &visible)),
            terms: self.terms(terms, at, &visible, &[]),
            steps,
        }
    }

    fn order(&mut self, workflow: &'a file::Workflow, at: &At) -> Order<'a> {
        let mut edges = IndexMap::new();
        for (id, step) in &workflow.steps {
            let mut before = Vec::new();
            for (key, list) in [("needs", &step.needs), ("after", &step.after)] {
                for (index, other) in list.iter().enumerate() {
                    match workflow.steps.contains_key(other) {
                        true => before.push(other.as_str()),
                        false => self.findings.unknown(
                            &at.key(id).key(key).key(index),
                            "step",
                            other,
                            workflow.steps.keys().map(String::as_str),
                        ),
                    }
                }
            }
            edges.insert(id.as_str(), before);
        }
        if let Some(cycle) = find_cycle(&edges) {
            let help = "Remove one of these from `needs` or `after`. To send work back, use `redo`.";
            self.findings.error(
                &at.key(cycle[0]).on_key(),
                format!("the steps form a cycle: {}", cycle.join(" → ")),
                Some(help.into()),
            );
        }
        Order(edges)
    }
}
