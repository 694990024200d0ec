//! Checks the `workflows` section: the order of the steps, and cycles among steps or workflows.

pub(crate) mod step_graph;
pub(crate) mod steps;

use crate::check::task_keys::TaskKeys;
use crate::check::templates::TemplateScope;
use crate::check::workflows::step_graph::StepGraph;
use crate::check::{Checker, section};
use crate::diagnostic::KeyPath;
use crate::file;
use convoke_core::config::definition::Workflow;
use convoke_core::{Work, find_cycle};
use indexmap::IndexMap;

const MAX_STEPS: usize = 2_000;

impl<'a> Checker<'a> {
    pub(crate) fn read_workflows(&mut self) {
        for (name, workflow) in &self.file.workflows {
            let workflow = self.build_workflow(name, workflow, &section("workflows").key(name));
            self.definitions.workflows.insert(name.clone(), workflow);
        }
        self.check_workflow_cycles();
    }

    fn check_workflow_cycles(&mut self) {
        let called_workflows = |workflow: &'_ Workflow| -> Vec<&str> {
            let works =
                workflow.steps.values().flat_map(|step| std::iter::once(&step.work).chain(&step.fallback));
            let names = works.filter(|work| matches!(work, Work::Workflow(_))).map(Work::label);
            names.filter_map(|name| Some(self.file.workflows.get_key_value(&name)?.0.as_str())).collect()
        };
        let edges = self
            .definitions
            .workflows
            .iter()
            .map(|(name, workflow)| (name.as_str(), called_workflows(workflow)));
        if let Some(cycle) = find_cycle(&edges.collect()) {
            let message = format!("these workflows call each other without end: {}", cycle.join(" → "));
            let help = "To repeat steps, use `for_each`, `retries` or `redo`.";
            self.diagnostics.error(&section("workflows").key(cycle[0]).on_key(), message, Some(help.into()));
        }
    }

    fn build_workflow(&mut self, name: &str, raw: &'a file::Workflow, at: &KeyPath) -> Workflow {
        if raw.steps.is_empty() {
            self.diagnostics.incomplete(
                at,
                format!("the workflow `{name}` has no `steps`"),
                "Add at least one.",
            );
        } else if raw.steps.len() > MAX_STEPS {
            self.diagnostics.error(
                &at.key("steps"),
                format!("a workflow has at most {MAX_STEPS} steps"),
                Some("Use `for_each`.".into()),
            );
            return Workflow::default();
        }
        let graph = self.build_step_graph(raw, &at.key("steps"));
        let all_steps = graph.steps().collect();
        let mut steps = IndexMap::new();
        for id in raw.steps.keys() {
            if let Some(step) = self.build_step(id, raw, &graph, &all_steps, &at.key("steps").key(id)) {
                steps.insert(id.clone(), step);
            }
        }
        let scope = TemplateScope::in_workflow(&all_steps, &all_steps);
        let file::Workflow { input, output, checks, review, artifacts, deliver, limits, approve, .. } = raw;
        let task_keys =
            TaskKeys { input, output, checks, review, artifacts, deliver, limits, approve: *approve };
        Workflow {
            description: raw.description.as_deref().unwrap_or_default().trim().into(),
            result: raw
                .result
                .as_ref()
                .map(|result| self.compile_template(result, &at.key("result"), &scope)),
            contract: self.build_task_keys(task_keys, at, &scope, &[]),
            steps,
        }
    }

    fn build_step_graph(&mut self, workflow: &'a file::Workflow, at: &KeyPath) -> StepGraph<'a> {
        let mut edges = IndexMap::new();
        for (id, step) in &workflow.steps {
            let mut predecessors = Vec::new();
            for (key, list) in [("needs", &step.needs), ("after", &step.after)] {
                for (index, other) in list.iter().enumerate() {
                    if workflow.steps.contains_key(other) {
                        predecessors.push(other.as_str());
                    } else {
                        let known = workflow.steps.keys().map(String::as_str);
                        self.diagnostics.unknown_name(&at.key(id).key(key).key(index), "step", other, known);
                    }
                }
            }
            edges.insert(id.as_str(), predecessors);
        }
        if let Some(cycle) = find_cycle(&edges) {
            let help = "Remove one of these from `needs` or `after`. To send work back, use `redo`.";
            self.diagnostics.error(
                &at.key(cycle[0]).on_key(),
                format!("the steps form a cycle: {}", cycle.join(" → ")),
                Some(help.into()),
            );
        }
        StepGraph { predecessors: edges }
    }
}
