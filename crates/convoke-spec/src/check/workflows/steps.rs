//! Checks one step of a workflow, and builds its definition.

use crate::check::Checker;
use crate::check::task_keys::{DEFAULT_ROUNDS, TaskKeys};
use crate::check::templates::TemplateScope;
use crate::check::workflows::step_graph::StepGraph;
use crate::diagnostic::KeyPath;
use crate::file::{self, TextOr};
use convoke_core::Work;
use convoke_core::config::definition::{OnFailure, Redo, Step};
use convoke_core::data::template::Expression;
use indexmap::IndexMap;
use serde_json::Value;
use std::collections::BTreeSet;
use std::num::NonZeroU32;

impl Checker<'_> {
    pub(crate) fn build_step(
        &mut self,
        id: &str,
        workflow: &file::Workflow,
        graph: &StepGraph,
        all_steps: &BTreeSet<&str>,
        at: &KeyPath,
    ) -> Option<Step> {
        let raw = &workflow.steps[id];
        if !convoke_core::data::text::is_name(id)
            || id.contains('-')
            || id.starts_with(|c: char| c.is_numeric())
        {
            let help =
                "Templates write it as `steps.ID`. Start with a letter, and use letters, digits and `_`.";
            self.diagnostics.error(&at.on_key(), "this cannot be a step's id", Some(help.into()));
        }
        let ancestors = graph.ancestors(id);
        let step_scope = TemplateScope::in_workflow(&ancestors, all_steps);
        // `when` and `for_each` are evaluated once for the step, so they cannot read `item` and `index`.
        let scope =
            if raw.for_each.is_some() { step_scope.and("item").and("index") } else { step_scope.clone() };
        let work = self.resolve_step_work(raw, at);
        if let Some(Work::Tool(tool)) = &work {
            self.use_script(tool, raw.args.as_ref(), at);
        }
        let fallback = raw.fallback.as_ref().and_then(|name| self.resolve_work(name, &at.key("fallback")));
        let authors: Vec<_> =
            [&raw.agent, &raw.fallback].into_iter().flatten().map(|name| name.trim()).collect();
        let file::Step { checks, review, limits, approve, .. } = raw;
        let task_keys = TaskKeys {
            input: &None,
            output: &None,
            checks,
            review,
            artifacts: &IndexMap::new(),
            deliver: &[],
            limits,
            approve: file::Approval::Start(*approve),
        };
        let mut compile_text = |key, text: &Option<String>| {
            text.as_deref().map(|text| self.compile_template(&text.into(), &at.key(key), &scope))
        };
        let task = compile_text("task", &raw.task);
        let lock = compile_text("lock", &raw.lock);
        let args = match &raw.wait_for {
            Some(TextOr::Map(file::WaitFor { fields: Some(fields), .. })) => {
                Some(self.compile_template(&fields.clone().into(), &at.key("wait_for").key("match"), &scope))
            }
            _ => raw.args.as_ref().map(|args| self.compile_template(args, &at.key("args"), &scope)),
        };
        // A step's `undo` runs after it, so it may also read the step itself.
        let with_itself = ancestors.iter().copied().chain([id]).collect();
        let undo_scope =
            TemplateScope::in_workflow(&with_itself, all_steps).and("output").and("item").and("index");
        Some(Step {
            when: raw
                .when
                .as_ref()
                .map(|source| self.compile_expression(source, &at.key("when"), &step_scope)),
            for_each: raw
                .for_each
                .as_ref()
                .map(|list| self.compile_for_each(list, &at.key("for_each"), &step_scope)),
            contract: self.build_task_keys(task_keys, at, &scope, &authors),
            undo: raw.undo.as_ref().and_then(|undo| {
                self.build_tool_use(&undo.tool, undo.args.as_ref(), &at.key("undo"), &undo_scope)
            }),
            redo: raw.redo.as_ref().map(|redo| self.build_redo(id, redo, workflow, graph, &at.key("redo"))),
            needs: raw.needs.clone(),
            after: raw.after.clone(),
            retries: raw.retries,
            on_failure: match raw.on_failure {
                None | Some(file::OnFailure::Fail) => OnFailure::Fail,
                Some(file::OnFailure::Continue) => OnFailure::Continue,
                Some(file::OnFailure::Ask) => OnFailure::Ask,
            },
            cache: raw.cache.map(|duration| duration.millis),
            work: work?,
            task,
            args,
            fallback,
            lock,
        })
    }

    /// Finds what the step does, and reports the keys that do not apply to that kind of step.
    fn resolve_step_work(&mut self, raw: &file::Step, at: &KeyPath) -> Option<Work> {
        let (work, kind, forbidden_keys): (_, _, &[&str]) =
            match (&raw.agent, &raw.tool, &raw.emit, &raw.wait_for) {
                (Some(name), None, None, None) => (self.resolve_work(name, &at.key("agent")), "agent", &[]),
                (None, Some(tool), None, None) => {
                    (self.resolve_tool(tool, &at.key("tool")).map(Work::Tool), "tool", &["task"])
                }
                (None, None, Some(event), None) => {
                    (Some(Work::Emit(event.trim().into())), "emit", &["task", "checks", "review", "cache"])
                }
                (None, None, None, Some(wait)) => {
                    let (event, timeout) = match wait {
                        TextOr::Text(event) => (event, None),
                        TextOr::Map(wait) => (&wait.event, wait.timeout.map(|duration| duration.millis)),
                    };
                    (
                        Some(Work::WaitFor { event: event.trim().into(), timeout }),
                        "wait_for",
                        &["task", "args", "cache"],
                    )
                }
                _ => {
                    self.diagnostics.incomplete(
                        at,
                        "a step is one of `agent`, `tool`, `emit` and `wait_for`",
                        "Give exactly one.",
                    );
                    return None;
                }
            };
        let given = [
            ("task", raw.task.is_some()),
            ("args", raw.args.is_some()),
            ("checks", !raw.checks.is_empty()),
            ("review", raw.review.is_some()),
            ("cache", raw.cache.is_some()),
        ];
        for (key, _) in given.into_iter().filter(|(key, given)| *given && forbidden_keys.contains(key)) {
            self.diagnostics.error(
                &at.key(key).on_key(),
                format!("`{key}` means nothing on a step with `{kind}`"),
                Some("Remove it.".into()),
            );
        }
        work
    }

    fn compile_for_each(&mut self, list: &Value, at: &KeyPath, scope: &TemplateScope) -> Expression {
        match list {
            Value::String(source) => self.compile_expression(source, at, scope),
            // A list's JSON is also a Jinja literal, unless it holds null. A template inside it would not be
            // rendered.
            Value::Array(_)
                if !convoke_core::data::value::leaves(list)
                    .any(|leaf| leaf.is_null() || leaf.as_str().is_some_and(|text| text.contains("{{"))) =>
            {
                self.compile_expression(&list.to_string(), at, scope)
            }
            _ => {
                let help = "Write an expression such as `steps.order.items`, or a list of plain values.";
                self.diagnostics.error(at, "this cannot be looped over", Some(help.into()));
                Expression::new("[]")
            }
        }
    }

    /// Checks that the step `judge` can send back the steps that it names.
    fn build_redo(
        &mut self,
        judge: &str,
        raw: &file::Redo,
        workflow: &file::Workflow,
        graph: &StepGraph,
        at: &KeyPath,
    ) -> Redo {
        let file = self.file;
        let is_one_agent = |step: &file::Step| {
            step.for_each.is_none()
                && step.agent.as_ref().is_some_and(|name| !file.workflows.contains_key(name))
        };
        if !is_one_agent(&workflow.steps[judge]) || raw.steps.is_empty() {
            self.diagnostics.error(
                at,
                "a judge is one agent, without `for_each`, and names at least one step",
                None,
            );
        }
        let before_judge = graph.ancestors(judge);
        for (index, id) in raw.steps.iter().enumerate() {
            let at = at.key("steps").key(index);
            match workflow.steps.get(id) {
                None => self.diagnostics.unknown_name(&at, "step", id, graph.steps()),
                Some(_) if !before_judge.contains(id.as_str()) => {
                    self.diagnostics.error(
                        &at,
                        format!("`{id}` does not come before its judge"),
                        Some(format!("Add it to the `needs` of `{judge}`.")),
                    );
                }
                Some(step) if !is_one_agent(step) => {
                    self.diagnostics.error(
                        &at,
                        format!("`{id}` cannot take feedback"),
                        Some("Name a step that is one agent, without `for_each`.".into()),
                    );
                }
                Some(step) if step.agent == workflow.steps[judge].agent => {
                    self.diagnostics.error(
                        &at,
                        "an agent cannot judge its own work",
                        Some("Give the judge another agent.".into()),
                    );
                }
                Some(_) => {}
            }
        }
        // A step that uses the judged work must run before or after the judge, and not beside it.
        for other in graph.steps().filter(|other| *other != judge && !before_judge.contains(other)) {
            let before_other = graph.ancestors(other);
            if before_other.contains(judge) {
                continue;
            }
            if let Some(id) = raw.steps.iter().find(|id| before_other.contains(id.as_str())) {
                let help = format!("Add `{judge}` to the `needs` of `{other}`, or the other way round.");
                self.diagnostics.error(
                    at,
                    format!("`{other}` could use work of `{id}` that is later sent back"),
                    Some(help),
                );
            }
        }
        Redo { steps: raw.steps.clone(), rounds: raw.rounds.map_or(DEFAULT_ROUNDS, NonZeroU32::get) }
    }
}
