//! A plan: the graph of steps that a model writes with the `plan` tool. Accepted plans are stored in events.

use crate::data::error::message_error;
use crate::data::value;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The steps that a model delegates, and which of their outputs are its answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub steps: Vec<PlanStep>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<PlanResult>,
    /// The steps of a suspended plan to stop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cancel: Vec<String>,
}

/// One step of a plan, which gives a task to an agent or a workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanStep {
    #[serde(default)]
    pub id: String,
    pub agent: String,
    #[serde(default)]
    pub task: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Vec<String>>,
}

/// The steps whose outputs become the planner's answer without another model call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "`result` must be a step's id, or a map of names to ids")]
pub enum PlanResult {
    Step(String),
    Named(IndexMap<String, String>),
}

message_error! {
    /// What is wrong with a plan, worded for the model that wrote it.
    pub(crate) struct PlanError;
}

impl PlanResult {
    pub(crate) fn steps(&self) -> Vec<&str> {
        match self {
            PlanResult::Step(step) => vec![step],
            PlanResult::Named(steps) => steps.values().map(String::as_str).collect(),
        }
    }

    /// The answer, if `output` has a value for every step that it names.
    pub(crate) fn answer(&self, output: impl Fn(&str) -> Option<Value>) -> Option<Value> {
        match self {
            PlanResult::Step(step) => output(step),
            PlanResult::Named(steps) => {
                steps.iter().map(|(name, step)| Some((name.clone(), output(step)?))).collect()
            }
        }
    }
}

/// `("step", "field")`, if `value` is `{from: "step.field"}`.
fn as_reference(value: &Value) -> Option<(&str, &str)> {
    let from = value.as_object().filter(|fields| fields.len() == 1)?.get("from")?.as_str()?;
    Some(from.split_once('.').unwrap_or((from, "")))
}

fn collect_references<'a>(value: &'a Value, found: &mut IndexSet<&'a str>) {
    match (as_reference(value), value) {
        (Some((step, _)), _) => {
            found.insert(step);
        }
        (_, Value::Array(items)) => items.iter().for_each(|item| collect_references(item, found)),
        (_, Value::Object(fields)) => fields.values().for_each(|field| collect_references(field, found)),
        _ => {}
    }
}

/// Replaces each `{from: …}` in `args` with the value that it names.
pub(crate) fn resolve_references<'a>(
    args: &Value,
    output: &impl Fn(&str) -> Option<&'a Value>,
) -> Result<Value, PlanError> {
    match (as_reference(args), args) {
        (Some((step, path)), _) => output(step)
            .and_then(|output| value::at(output, path))
            .cloned()
            .ok_or_else(|| PlanError::new(format!("the output of step `{step}` has no `{path}`"))),
        (_, Value::Array(items)) => items.iter().map(|item| resolve_references(item, output)).collect(),
        (_, Value::Object(fields)) => {
            fields.iter().map(|(key, field)| Ok((key.clone(), resolve_references(field, output)?))).collect()
        }
        _ => Ok(args.clone()),
    }
}

impl PlanStep {
    /// The steps that its `args` refer to with `{from: …}`.
    pub(crate) fn referenced_steps(&self) -> IndexSet<&str> {
        let mut found = IndexSet::new();
        self.args.iter().for_each(|args| collect_references(args, &mut found));
        found
    }

    /// The steps that must complete first: its `needs`, and those that its `args` draw on.
    pub(crate) fn waits_on(&self) -> IndexSet<&str> {
        self.needs.iter().flatten().map(String::as_str).chain(self.referenced_steps()).collect()
    }
}
