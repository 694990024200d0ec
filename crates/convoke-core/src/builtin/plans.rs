//! What `plan` takes.

use super::{Toolbox, object};
use crate::Task;
use crate::plan::{IN_ORDER, LAST, LONGEST_CHAIN};
use crate::prompt::Offer;
use crate::schema::{Schema, compose, nest};
use serde_json::{Value, json};

impl Toolbox<'_> {
    fn input_of(&self, name: &str) -> Option<&Schema> {
        self.world.kept.input_of(name).or(self
            .world
            .catalog
            .agents
            .get(name)
            .and_then(|card| card.input.as_ref()))
    }

    /// For a model that is held to the schema. Where it may, a small one skips `needs` and `result`, and
    /// makes up `args` in place of the outputs that it would have had.
    pub(super) fn narrow_plan(&self, task: &Task, offer: Offer) -> Offer {
        if self.agent.route {
            return offer;
        }
        // Told what is wrong with its graph, a small model sends the same one again. But `args` need ids to draw on.
        if task.transcript.has_refused_plan
            && self.agent.delegates.iter().all(|name| self.input_of(name).is_none())
        {
            return Offer { parameters: self.chain_schema().into(), ..offer };
        }
        let mut plan = self.plan_schema();
        let step = |takes_args: bool| {
            let names =
                self.agent.delegates.iter().filter(|name| self.input_of(name).is_some() == takes_args);
            let (names, mut step) = (Vec::from_iter(names), plan["properties"]["steps"]["items"].clone());
            step["properties"]["agent"]["enum"] = json!(names);
            step["required"] = json!(["id", "agent", "task", "needs"]);
            if !takes_args {
                step["properties"].as_object_mut()?.shift_remove("args");
            }
            (!names.is_empty()).then_some(step)
        };
        let steps: Vec<_> = [false, true].into_iter().filter_map(step).collect();
        plan["properties"]["steps"]["items"] = json!({"anyOf": steps});
        plan["properties"]["result"] = json!({"anyOf": [plan["properties"]["result"], {"type": "null"}]});
        plan["required"] = json!(["steps", "result"]);
        Offer { parameters: plan.into(), ..offer }
    }

    fn chain_schema(&self) -> Value {
        // The model expects a field to follow `task`. Where none may, it never closes the text.
        let step =
            json!({"task": {"type": "string"}, "agent": {"type": "string", "enum": self.agent.delegates}});
        let fields = json!({
            "steps": {
                "type": "array",
                "minItems": 1,
                "maxItems": LONGEST_CHAIN,
                "items": object(step, &["task", "agent"]),
            },
            "result": {"anyOf": [{"type": "string", "enum": [LAST]}, {"type": "null"}]},
            IN_ORDER: {"type": "boolean", "enum": [true]},
        });
        object(fields, &["steps", "result", IN_ORDER])
    }

    pub(super) fn plan_schema(&self) -> Value {
        let text = json!({"type": "string"});
        let step = json!({
            "id": text,
            "agent": {"type": "string", "enum": self.agent.delegates},
            "task": text,
            "args": {"type": "object"},
            "needs": {"type": "array", "items": text},
        });
        let fields = json!({
            "steps": {"type": "array", "items": object(step, &["id", "agent", "task"])},
            "result": {"anyOf": [text, {"type": "object", "additionalProperties": text}]},
        });
        object(fields, &["steps"])
    }

    /// One step, whose `args` are spelled out for each delegate that declares an `input`.
    pub(super) fn route_schema(&self) -> Value {
        compose(|defs| {
            let mut choices: Vec<Value> = Vec::new();
            for name in &self.agent.delegates {
                let agent = json!({"type": "string", "enum": [name]});
                choices.push(match self.input_of(name) {
                    Some(input) => {
                        object(json!({"agent": agent, "args": nest(input.json(), defs)}), &["agent", "args"])
                    }
                    None => object(json!({"agent": agent, "task": {"type": "string"}}), &["agent", "task"]),
                });
            }
            let steps = json!({"type": "array", "minItems": 1, "maxItems": 1, "items": {"anyOf": choices}});
            object(json!({"steps": steps}), &["steps"])
        })
    }
}
