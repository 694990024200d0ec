//! A model's plan: read from the `plan` tool's arguments and checked whole before any of it runs.

use crate::definition::{Agent, Definitions};
use crate::graph::{Graph, find_cycle};
use crate::text::{clip, is_name, listed};
use crate::{State, Task, value};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Marks a chain: a plan whose steps run in order, and have no ids or needs until it is read.
pub(crate) const IN_ORDER: &str = "in_order";
/// As a chain's `result`, its last step.
pub(crate) const LAST: &str = "last";
/// Also the most steps that one of them needs, so that its brief stays small however many plans came before.
pub(crate) const LONGEST_CHAIN: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub steps: Vec<PlanStep>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<PlanResult>,
}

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "`result` must be a step's id, or a map of names to ids")]
pub enum PlanResult {
    Step(String),
    Named(IndexMap<String, String>),
}

impl PlanResult {
    fn steps(&self) -> Vec<&str> {
        match self {
            PlanResult::Step(step) => vec![step],
            PlanResult::Named(steps) => steps.values().map(String::as_str).collect(),
        }
    }

    /// The answer, if every step that it names has completed.
    pub(crate) fn answer(&self, graph: &Graph) -> Option<Value> {
        let output = |step: &str| graph.output_of(step).map(|output| Value::clone(output));
        match self {
            PlanResult::Step(step) => output(step),
            PlanResult::Named(steps) => {
                steps.iter().map(|(name, step)| Some((name.clone(), output(step)?))).collect()
            }
        }
    }
}

/// `("step", "field")`, if `value` is `{from: "step.field"}`.
fn source(value: &Value) -> Option<(&str, &str)> {
    let from = value.as_object().filter(|fields| fields.len() == 1)?.get("from")?.as_str()?;
    Some(from.split_once('.').unwrap_or((from, "")))
}

fn sources<'a>(value: &'a Value, found: &mut IndexSet<&'a str>) {
    match (source(value), value) {
        (Some((step, _)), _) => drop(found.insert(step)),
        (_, Value::Array(items)) => items.iter().for_each(|item| sources(item, found)),
        (_, Value::Object(fields)) => fields.values().for_each(|field| sources(field, found)),
        _ => {}
    }
}

/// Replaces each `{from: …}` in `args` with the value that it names.
pub(crate) fn resolve<'a>(
    args: &Value,
    output: &impl Fn(&str) -> Option<&'a Value>,
) -> Result<Value, String> {
    match (source(args), args) {
        (Some((step, path)), _) => output(step)
            .and_then(|output| value::at(output, path))
            .cloned()
            .ok_or_else(|| format!("the output of step `{step}` has no `{path}`")),
        (_, Value::Array(items)) => items.iter().map(|item| resolve(item, output)).collect(),
        (_, Value::Object(fields)) => {
            fields.iter().map(|(key, field)| Ok((key.clone(), resolve(field, output)?))).collect()
        }
        _ => Ok(args.clone()),
    }
}

impl PlanStep {
    fn sources(&self) -> IndexSet<&str> {
        let mut found = IndexSet::new();
        self.args.iter().for_each(|args| sources(args, &mut found));
        found
    }

    /// The steps that must complete first: its `needs`, and those that its `args` draw on.
    pub(crate) fn waits_on(&self) -> IndexSet<&str> {
        self.needs.iter().flatten().map(String::as_str).chain(self.sources()).collect()
    }
}

impl Plan {
    /// Reads a plan, or lists everything that is wrong with it.
    pub(crate) fn read(
        mut args: Value,
        planner: &Agent,
        definitions: &Definitions,
        task: &Task,
    ) -> Result<Plan, String> {
        let is_chain = args[IN_ORDER] == true;
        if let Some(fields) = args.as_object_mut().filter(|_| is_chain) {
            fields.shift_remove(IN_ORDER);
        }
        let mut plan: Plan = serde_json::from_value(args).map_err(|error| error.to_string())?;
        if planner.route {
            let [step] = plan.steps.as_mut_slice() else { return Err("give exactly one step".into()) };
            if step.id.is_empty() {
                step.id = step.agent.clone();
            }
            plan.result = Some(PlanResult::Step(step.id.clone()));
        } else if is_chain {
            plan.wire(task)?;
        }
        for step in plan.steps.iter_mut().filter(|step| step.sources().is_empty()) {
            if let Some(schema) = definitions.input_of(&step.agent) {
                step.args = step.args.take().map(|args| schema.repair(args));
            }
        }
        let faults = plan.faults(planner, definitions, &task.graph);
        if faults.is_empty() { Ok(plan) } else { Err(faults.join("; ")) }
    }

    /// Gives a chain's steps numbers that are no output's handle yet. Each needs those before it, in earlier
    /// plans too.
    fn wire(&mut self, task: &Task) -> Result<(), String> {
        if !(1..=LONGEST_CHAIN).contains(&self.steps.len()) {
            return Err(format!("give 1 to {LONGEST_CHAIN} steps"));
        }
        if self.steps.iter().any(|step| !step.id.is_empty() || step.needs.is_some()) {
            return Err(format!("with `{IN_ORDER}`, steps have no `id` or `needs`"));
        }
        let mut before: Vec<_> = task.graph.usable().map(str::to_owned).collect();
        let is_free = |id: &String| task.graph.index(id).is_none() && task.assignment.needs.get(id).is_none();
        let free = (1..).map(|number: usize| number.to_string()).filter(is_free);
        for (step, id) in self.steps.iter_mut().zip(free) {
            before.drain(..before.len().saturating_sub(LONGEST_CHAIN));
            (step.id, step.needs) = (id.clone(), Some(before.clone()));
            before.push(id);
        }
        if self.result == Some(PlanResult::Step(LAST.into())) {
            self.result = before.pop().map(PlanResult::Step);
        }
        Ok(())
    }

    fn faults(&self, planner: &Agent, definitions: &Definitions, earlier: &Graph) -> Vec<String> {
        let mut faults = Vec::new();
        let mut ids = IndexSet::new();
        for PlanStep { id, .. } in &self.steps {
            if !is_name(id) {
                faults
                    .push(format!("step id `{}` must be 1 to 64 letters, digits, `_` or `-`", clip(id, 70)));
            } else if !ids.insert(id.as_str()) {
                faults.push(format!("two steps have the id `{id}`"));
            } else if earlier.node(id).is_some_and(|node| node.ended().is_none()) {
                faults.push(format!("step `{id}` of another plan is still running, so its id is taken"));
            }
        }
        let unusable = |step: &str| match earlier.node(step).map(|node| node.ended().map(|ended| ended.state))
        {
            _ if ids.contains(step) => None,
            Some(None | Some(State::Completed)) => None,
            Some(Some(state)) => Some(format!("`{step}`, which ended as {state}")),
            None => Some(format!("`{step}`, which is not a step (the steps are {})", listed(&ids))),
        };
        for step in &self.steps {
            let PlanStep { id, agent, .. } = step;
            faults.extend(
                step.waits_on()
                    .into_iter()
                    .filter_map(unusable)
                    .map(|why| format!("step `{id}` needs {why}")),
            );
            if !planner.delegates.contains(agent) {
                faults.push(format!(
                    "step `{id}` names the unknown agent `{agent}` (the valid names are {})",
                    listed(&planner.delegates)
                ));
            } else if step.task.trim().is_empty() && step.args.is_none() {
                faults.push(format!("step `{id}` has no `task`"));
            } else if let Some(schema) = definitions.input_of(agent).filter(|_| step.sources().is_empty())
                && let Err(fault) =
                    schema.check(&step.args.clone().unwrap_or_else(|| step.task.as_str().into()))
            {
                faults.push(format!("the `args` of step `{id}` do not fit the input of `{agent}`: {fault}"));
            }
        }
        let results = self.result.iter().flat_map(PlanResult::steps);
        faults.extend(results.filter_map(unusable).map(|why| format!("`result` names {why}")));
        let edges =
            self.steps.iter().map(|step| (step.id.as_str(), step.waits_on().into_iter().collect())).collect();
        if let Some(cycle) = find_cycle(&edges) {
            faults.push(format!("the steps form a cycle: {}", cycle.join(" → ")));
        }
        if self.steps.is_empty() && self.result.is_none() {
            faults.push("it has no steps".into());
        }
        faults
    }
}
