//! Templates and conditions are compiled at load, and may name only what they will be able to see.

use super::Checker;
use crate::diagnostic::{At, suggestion};
use convoke_core::template::{Expression, Template};
use convoke_core::text::listed;
use regex::{Captures, Regex};
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::LazyLock;

const BY_STEP: [&str; 3] = ["steps", "states", "errors"];

#[derive(Clone)]
pub(super) struct Visible<'a> {
    names: Vec<&'static str>,
    /// The steps that will have ended, and all of the workflow's. `None` where a model names the steps.
    steps: Option<(&'a BTreeSet<&'a str>, &'a BTreeSet<&'a str>)>,
}

impl<'a> Visible<'a> {
    pub(super) fn only(name: &'static str) -> Self {
        Visible { names: vec![name], steps: None }
    }

    pub(super) fn to_agent(plans: bool) -> Self {
        let by_step = BY_STEP.into_iter().filter(|_| plans);
        Visible {
            names: ["input", "request", "attachments", "today", "needs", "calls"]
                .into_iter()
                .chain(by_step)
                .collect(),
            steps: None,
        }
    }

    pub(super) fn in_workflow(ended: &'a BTreeSet<&'a str>, all: &'a BTreeSet<&'a str>) -> Self {
        Visible {
            names: ["input", "request", "attachments", "today"].into_iter().chain(BY_STEP).collect(),
            steps: Some((ended, all)),
        }
    }

    pub(super) fn and(&self, name: &'static str) -> Self {
        Visible { names: self.names.iter().copied().chain([name]).collect(), steps: self.steps }
    }
}

impl Checker<'_> {
    pub(super) fn expression(&mut self, source: &str, at: &At, visible: &Visible) -> Expression {
        let expression = Expression::new(source);
        self.check_reads(expression.names(), at, visible, "");
        expression
    }

    pub(super) fn template(&mut self, value: &Value, at: &At, visible: &Visible) -> Template {
        Template(match value {
            Value::Object(fields) => fields
                .iter()
                .map(|(key, field)| (key, self.template(field, &at.key(key), visible).0))
                .collect(),
            Value::Array(items) => {
                (0..).zip(items).map(|(index, item)| self.template(item, &at.key(index), visible).0).collect()
            }
            leaf => {
                let leaf = leaf
                    .as_str()
                    .map_or_else(|| leaf.clone(), |source| self.with_included(source, at).into());
                self.check_reads(Template(leaf.clone()).names(), at, visible, "");
                leaf
            }
        })
    }

    /// Puts each included file's text in its place now, so that a run keeps it.
    pub(super) fn with_included(&mut self, source: &str, at: &At) -> String {
        static INCLUDE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"\{%\s*include\s+["']([^"']+)["']\s*%\}"#).expect("the pattern is covered by tests")
        });
        let whole =
            INCLUDE.replace_all(source, |found: &Captures| self.read(&found[1], at).unwrap_or_default());
        if INCLUDE.is_match(&whole) {
            self.findings.error(
                at,
                "an included file cannot include another",
                Some("Include both here.".into()),
            );
        }
        whole.into()
    }

    /// `origin` starts each message, for a template that is in another file.
    pub(super) fn check_reads(
        &mut self,
        names: Result<BTreeSet<String>, String>,
        at: &At,
        visible: &Visible,
        origin: &str,
    ) {
        let names = names.unwrap_or_else(|fault| {
            self.findings.error(at, format!("{origin}this is not valid Jinja: {fault}"), None);
            BTreeSet::new()
        });
        for name in &names {
            let mut parts = name.split('.');
            let (top, step) = (parts.next().unwrap_or_default(), parts.next());
            if !visible.names.contains(&top) {
                let help = match visible.steps {
                    Some((_, all)) if all.contains(top) => format!("Write `steps.{top}`."),
                    _ if top == "item" || top == "index" => {
                        "Only a step with `for_each` has it, and not in its `when`.".into()
                    }
                    _ => format!("It can use {}.", listed(&visible.names)),
                };
                self.findings.error(at, format!("{origin}`{top}` is not defined here"), Some(help));
            } else if let (Some(step), Some((ended, all)), true) =
                (step, visible.steps, BY_STEP.contains(&top))
            {
                if !all.contains(step) {
                    self.findings.error(
                        at,
                        format!("{origin}there is no step `{step}`"),
                        Some(suggestion(step, all.iter().copied())),
                    );
                } else if !ended.contains(step) {
                    let help = format!("Add `{step}` to this step's `needs` or `after`.");
                    self.findings.error(
                        at,
                        format!("{origin}`{step}` may not have ended by then"),
                        Some(help),
                    );
                }
            }
        }
    }
}
