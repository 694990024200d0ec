//! What `plan` takes.

use super::{Toolbox, object};
use crate::Task;
use crate::plan::{LAST, LONGEST_CHAIN};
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

    /// For a model that is held to the schema. Where it may, a small one skips `needs` and `result`, and makes up
    /// `args` in place of the outputs that it would have had.
    pub(super) fn narrow_plan(&self, task: &Task, offer: Offer) -> Offer {
        if self.agent.route {
            return offer;
        }
        // Told what is wrong with its graph, a small model sends the same one again. A chain cannot be miswired.
        let is_chain = task.transcript.has_refused_plan;
        let mut plan = self.plan_schema();
        let step = |takes_args: bool| {
            let names =
                self.agent.delegates.iter().filter(|name| self.input_of(name).is_some() == takes_args);
            let (names, mut step) = (Vec::from_iter(names), plan["properties"]["steps"]["items"].clone());
            let required: &[&str] =
                if is_chain { &["agent", "task"] } else { &["id", "agent", "task", "needs"] };
            step["properties"]["agent"]["enum"] = json!(names);
            step["required"] = json!(required);
            let is_kept = |key: &str| required.contains(&key) || (takes_args && key == "args");
            let fields = step["properties"].as_object_mut()?;
            fields.retain(|key, _| is_kept(key));
            if is_chain {
                // The model expects `needs` to follow. Where no comma may, it never closes the task's text.
                let agent = fields.shift_remove("agent")?;
                fields.shift_insert(1, "agent".into(), agent);
            }
            (!names.is_empty()).then_some(step)
        };
        let steps: Vec<_> = [false, true].into_iter().filter_map(step).collect();
        if is_chain {
            plan["properties"]["steps"]["maxItems"] = json!(LONGEST_CHAIN);
            plan["properties"]["result"] = json!({"type": "string", "enum": [LAST]});
        }
        plan["properties"]["steps"]["items"] = json!({"anyOf": steps});
        plan["properties"]["result"] = json!({"anyOf": [plan["properties"]["result"], {"type": "null"}]});
        plan["required"] = json!(["steps", "result"]);
        Offer { parameters: plan.into(), ..offer }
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
