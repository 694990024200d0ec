//! The parameters of the `plan` tool, for a planner and for a router.

use super::{AgentContext, object};
use crate::data::schema::{Schema, compose, nest};
use serde_json::{Value, json};

impl AgentContext<'_> {
    /// The `input` schema of a delegate, from its definition or else from its A2A card.
    pub(crate) fn delegate_input(&self, name: &str) -> Option<&Schema> {
        self.decision_context
            .stored_definitions
            .input_of(name)
            .or_else(|| self.decision_context.catalog.agents.get(name)?.input.as_ref())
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
        let mut fields = json!({
            "steps": {"type": "array", "items": object(step, &["id", "agent", "task"])},
            "result": {"anyOf": [text, {"type": "object", "additionalProperties": text}]},
        });
        if self.may_cancel {
            fields["cancel"] = json!({"type": "array", "items": text});
        }
        object(fields, &["steps"])
    }

    /// One step, whose `args` are spelled out for each delegate that declares an `input`.
    pub(super) fn route_schema(&self) -> Value {
        compose(|defs| {
            let mut choices: Vec<Value> = Vec::new();
            for name in &self.agent.delegates {
                let agent = json!({"type": "string", "enum": [name]});
                choices.push(match self.delegate_input(name) {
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
