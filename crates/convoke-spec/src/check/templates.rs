//! Compiles templates and expressions, and checks that they read only the names that will exist when they are
//! rendered.

use crate::check::Checker;
use crate::diagnostic::{KeyPath, suggestion};
use convoke_core::data::template::{Expression, Template};
use convoke_core::data::text::listed;
use regex::{Captures, Regex};
use serde_json::Value;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::LazyLock;

/// The names that every template of an agent or a workflow can read.
const RUN_NAMES: [&str; 4] = ["input", "request", "attachments", "today"];
/// The names of the maps whose keys are step ids.
const STEP_MAPS: [&str; 3] = ["steps", "states", "errors"];

/// The names that a template may read at one position in the file.
#[derive(Clone)]
pub(crate) struct TemplateScope<'a> {
    names: Vec<&'static str>,
    /// `None` outside a workflow. A planner's steps are named by its model, so they cannot be checked.
    steps: Option<StepIds<'a>>,
}

#[derive(Clone, Copy)]
struct StepIds<'a> {
    /// The steps that are sure to have ended when the template is rendered.
    ended: &'a BTreeSet<&'a str>,
    all: &'a BTreeSet<&'a str>,
}

impl<'a> TemplateScope<'a> {
    pub(crate) fn only(name: &'static str) -> Self {
        TemplateScope { names: vec![name], steps: None }
    }

    /// The scope of an agent's checks and artifacts. An agent with delegates can also read the steps of its
    /// plans.
    pub(crate) fn for_agent(has_delegates: bool) -> Self {
        let mut names = RUN_NAMES.to_vec();
        names.extend(["needs", "calls"]);
        if has_delegates {
            names.extend(STEP_MAPS);
        }
        TemplateScope { names, steps: None }
    }

    pub(crate) fn in_workflow(ended: &'a BTreeSet<&'a str>, all: &'a BTreeSet<&'a str>) -> Self {
        TemplateScope {
            names: RUN_NAMES.into_iter().chain(STEP_MAPS).collect(),
            steps: Some(StepIds { ended, all }),
        }
    }

    /// Returns this scope with one more name.
    pub(crate) fn and(&self, name: &'static str) -> Self {
        TemplateScope { names: self.names.iter().copied().chain([name]).collect(), steps: self.steps }
    }
}

impl Checker<'_> {
    pub(crate) fn compile_expression(
        &mut self,
        source: &str,
        at: &KeyPath,
        scope: &TemplateScope,
    ) -> Expression {
        let expression = Expression::new(source);
        self.check_template_names(expression.names(), at, scope, "");
        expression
    }

    /// Checks every string in `value` as a template, and inlines the files that they include.
    pub(crate) fn compile_template(
        &mut self,
        value: &Value,
        at: &KeyPath,
        scope: &TemplateScope,
    ) -> Template {
        Template(match value {
            Value::Object(fields) => fields
                .iter()
                .map(|(key, field)| (key, self.compile_template(field, &at.key(key), scope).0))
                .collect(),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| self.compile_template(item, &at.key(index), scope).0)
                .collect(),
            leaf => {
                let leaf = leaf
                    .as_str()
                    .map_or_else(|| leaf.clone(), |source| self.inline_includes(source, at).into());
                self.check_template_names(Template(leaf.clone()).names(), at, scope, "");
                leaf
            }
        })
    }

    /// Replaces each `{% include %}` with the file's text now, so that runs store that text.
    pub(crate) fn inline_includes(&mut self, source: &str, at: &KeyPath) -> String {
        static INCLUDE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"\{%\s*include\s+["']([^"']+)["']\s*%\}"#).expect("the pattern is covered by tests")
        });
        let inlined =
            INCLUDE.replace_all(source, |found: &Captures| self.read_file(&found[1], at).unwrap_or_default());
        if INCLUDE.is_match(&inlined) {
            self.diagnostics.error(
                at,
                "an included file cannot include another",
                Some("Include both here.".into()),
            );
        }
        inlined.into()
    }

    /// Checks the dotted names that a template reads, or reports why it does not parse. `prefix` starts each
    /// message, to name the file of a template that is in another file.
    pub(crate) fn check_template_names(
        &mut self,
        names: Result<BTreeSet<String>, impl Display>,
        at: &KeyPath,
        scope: &TemplateScope,
        prefix: &str,
    ) {
        let names = names.unwrap_or_else(|error| {
            self.diagnostics.error(at, format!("{prefix}this is not valid Jinja: {error}"), None);
            BTreeSet::new()
        });
        for name in &names {
            let mut parts = name.split('.');
            let root = parts.next().unwrap_or_default();
            if !scope.names.contains(&root) {
                let help = match scope.steps {
                    Some(StepIds { all, .. }) if all.contains(root) => format!("Write `steps.{root}`."),
                    _ if root == "item" || root == "index" => {
                        "Only a step with `for_each` has it, and not in its `when`.".into()
                    }
                    _ => format!("It can use {}.", listed(&scope.names)),
                };
                self.diagnostics.error(at, format!("{prefix}`{root}` is not defined here"), Some(help));
            } else if STEP_MAPS.contains(&root)
                && let Some(step) = parts.next()
                && let Some(StepIds { ended, all }) = scope.steps
            {
                if !all.contains(step) {
                    self.diagnostics.error(
                        at,
                        format!("{prefix}there is no step `{step}`"),
                        Some(suggestion(step, all.iter().copied())),
                    );
                } else if !ended.contains(step) {
                    let help = format!("Add `{step}` to this step's `needs` or `after`.");
                    self.diagnostics.error(
                        at,
                        format!("{prefix}`{step}` may not have ended by then"),
                        Some(help),
                    );
                }
            }
        }
    }
}
