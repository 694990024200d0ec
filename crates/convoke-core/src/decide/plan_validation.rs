//! Parses the arguments of the `plan` tool, and validates the whole plan before any of it runs.

use crate::config::definition::{Agent, Definitions};
use crate::data::cycle::find_cycle;
use crate::data::schema::Schema;
use crate::data::text::{clip, is_name, listed};
use crate::journal::plan::{Plan, PlanError, PlanResult, PlanStep};
use crate::journal::state::State;
use crate::task::graph::StepGraph;
use indexmap::IndexSet;
use serde_json::Value;
use std::collections::BTreeSet;

/// Parses a plan, or lists everything that is wrong with it. `earlier` holds the steps of the task's other plans,
/// and `suspended` those of them that a message has interrupted.
pub(super) fn parse_plan(
    mut args: Value,
    planner: &Agent,
    definitions: &Definitions,
    earlier: &StepGraph,
    suspended: &BTreeSet<usize>,
) -> Result<Plan, PlanError> {
    if (!suspended.is_empty() || args.get("cancel").is_some()) && args.get("steps").is_none() {
        args["steps"] = Value::Array(Vec::new());
    }
    let mut plan: Plan = serde_json::from_value(args).map_err(PlanError::new)?;
    if planner.route {
        let [step] = plan.steps.as_mut_slice() else { return Err(PlanError::new("give exactly one step")) };
        if step.id.is_empty() {
            step.id = step.agent.clone();
        }
        plan.result = Some(PlanResult::Step(step.id.clone()));
    }
    for step in &mut plan.steps {
        if let Some(schema) = checkable_input(step, definitions) {
            step.args = step.args.take().map(|args| schema.repair(args));
        }
    }
    let mut problems = find_problems(&plan, planner, definitions, earlier);
    if plan.steps.is_empty() && plan.result.is_none() && plan.cancel.is_empty() && suspended.is_empty() {
        problems.push("it has no steps".into());
    }
    for step in plan.cancel.iter().filter(|step| earlier.node(step).is_none()) {
        problems.push(format!("`cancel` names `{}`, which is not a step of an earlier plan", clip(step, 70)));
    }
    if problems.is_empty() { Ok(plan) } else { Err(PlanError::new(problems.join("; "))) }
}

/// The schema for the step's `args`, unless they refer to outputs that do not exist yet.
fn checkable_input<'a>(step: &PlanStep, definitions: &'a Definitions) -> Option<&'a Schema> {
    if step.referenced_steps().is_empty() { definitions.input_of(&step.agent) } else { None }
}

fn find_problems(
    plan: &Plan,
    planner: &Agent,
    definitions: &Definitions,
    earlier: &StepGraph,
) -> Vec<String> {
    let mut problems = Vec::new();
    let mut ids = IndexSet::new();
    for PlanStep { id, .. } in &plan.steps {
        if !is_name(id) {
            problems.push(format!("step id `{}` must be 1 to 64 letters, digits, `_` or `-`", clip(id, 70)));
        } else if !ids.insert(id.as_str()) {
            problems.push(format!("two steps have the id `{id}`"));
        } else if earlier.node(id).is_some_and(|node| node.ended().is_none()) {
            problems.push(format!("step `{id}` of another plan is still running, so its id is taken"));
        }
    }
    for step in &plan.steps {
        let PlanStep { id, agent, .. } = step;
        for need in step.waits_on() {
            if let Some(why) = why_unusable(need, &ids, earlier) {
                problems.push(format!("step `{id}` needs {why}"));
            }
        }
        if !planner.delegates.contains(agent) {
            problems.push(format!(
                "step `{id}` names the unknown agent `{agent}` (the valid names are {})",
                listed(&planner.delegates)
            ));
        } else if step.task.trim().is_empty() && step.args.is_none() {
            problems.push(format!("step `{id}` has no `task`"));
        } else if let Some(schema) = checkable_input(step, definitions)
            && let Err(error) = schema.check(&step.args.clone().unwrap_or_else(|| step.task.as_str().into()))
        {
            problems.push(format!("the `args` of step `{id}` do not fit the input of `{agent}`: {error}"));
        }
    }
    for step in plan.result.iter().flat_map(PlanResult::steps) {
        if let Some(why) = why_unusable(step, &ids, earlier) {
            problems.push(format!("`result` names {why}"));
        }
    }
    let edges =
        plan.steps.iter().map(|step| (step.id.as_str(), step.waits_on().into_iter().collect())).collect();
    if let Some(cycle) = find_cycle(&edges) {
        problems.push(format!("the steps form a cycle: {}", cycle.join(" → ")));
    }
    problems
}

/// Why a plan whose own steps are `ids` cannot use the output of `step`, if it cannot.
fn why_unusable(step: &str, ids: &IndexSet<&str>, earlier: &StepGraph) -> Option<String> {
    if ids.contains(step) {
        return None;
    }
    let Some(node) = earlier.node(step) else {
        return Some(format!("`{step}`, which is not a step (the steps are {})", listed(ids)));
    };
    match node.ended()?.state {
        State::Completed => None,
        state => Some(format!("`{step}`, which ended as {state}")),
    }
}
