//! The schema that constrains a reply in `tool_mode: json`.
//!
//! It is narrower than the tools' own schemas: it leaves out the choices that lead a small model astray. The
//! prompt still describes each tool in full, so this affects only a model whose server enforces the schema.

use super::REPLY;
use super::quotes::with_quote_choices;
use crate::schema::closed;
use convoke_core::config::builtin_tool::BuiltinTool;
use convoke_core::data::schema::{compose, nest};
use convoke_core::prompt::{Delegate, NextCall, SkillStatus, TaskFacts, ToolSpec};
use indexmap::IndexSet;
use serde_json::{Map, Value, json};
use std::sync::Arc;

const MAX_CALLS: usize = 8;

/// One form that a call may take. A tool can have several forms, or none.
struct CallForm {
    tool: String,
    parameters: Arc<Value>,
}

/// A reply is the one call that `must_use` asks for. Without one, it is several calls that do not end the task,
/// or a single call that does.
pub(super) fn build(tools: &[ToolSpec], facts: &TaskFacts) -> Value {
    compose(|definitions| {
        let mut choices = Vec::new();
        if let Some(next) = &facts.next_call {
            choices.extend(call_list(&required_forms(next, tools, facts), 1, definitions));
        } else {
            let forms = tools.iter().flat_map(|tool| useful_forms(tool, facts));
            let (ending, others): (Vec<_>, Vec<_>) =
                forms.partition(|form| form.tool == BuiltinTool::Finish.name() || form.tool == REPLY);
            choices.extend(call_list(&others, MAX_CALLS, definitions));
            choices.extend(call_list(&ending, 1, definitions));
        }
        json!({
            "type": "object",
            "properties": {"calls": {"anyOf": choices}},
            "required": ["calls"],
            "additionalProperties": false,
        })
    })
}

/// The schema of a list of up to `max_calls` calls in these forms. `None` if there are no forms.
fn call_list(forms: &[CallForm], max_calls: usize, definitions: &mut Map<String, Value>) -> Option<Value> {
    if forms.is_empty() {
        return None;
    }
    let mut calls = Vec::new();
    for form in forms {
        let fields = json!({
            "tool": {"enum": [form.tool]},
            "args": nest(&closed(&form.parameters), definitions),
        });
        calls.push(json!({
            "type": "object",
            "properties": fields,
            "required": ["tool", "args"],
            "additionalProperties": false,
        }));
    }
    Some(json!({"type": "array", "items": {"anyOf": calls}, "minItems": 1, "maxItems": max_calls}))
}

/// The forms of the call that `must_use` asks for next.
fn required_forms(next: &NextCall, tools: &[ToolSpec], facts: &TaskFacts) -> Vec<CallForm> {
    let forms_of = |builtin: BuiltinTool| -> Vec<CallForm> {
        let matching = tools.iter().filter(|tool| tool.name == builtin.name());
        matching.flat_map(|tool| useful_forms(tool, facts)).collect()
    };
    match next {
        NextCall::Plan => forms_of(BuiltinTool::Plan),
        NextCall::Finish => forms_of(BuiltinTool::Finish),
        NextCall::LoadSkill { name, takes_input } => {
            let parameters = skill_to_load(json!({"type": "string", "enum": [name]}), *takes_input);
            vec![CallForm { tool: BuiltinTool::LoadSkill.name().into(), parameters: parameters.into() }]
        }
        NextCall::Tool { tool, arguments } => {
            let parameters = with_fixed_arguments(&tool.parameters, arguments);
            vec![CallForm { tool: tool.name.clone(), parameters: parameters.into() }]
        }
    }
}

/// The forms in which a call to `tool` could be useful now.
fn useful_forms(tool: &ToolSpec, facts: &TaskFacts) -> Vec<CallForm> {
    let narrowed: Option<Vec<Value>> = match BuiltinTool::named(&tool.name) {
        Some(BuiltinTool::Plan) if !facts.delegates.is_empty() => {
            Some(vec![explicit_plan(&tool.parameters, &facts.delegates)])
        }
        Some(BuiltinTool::LoadSkill) => {
            facts.skills.as_ref().map(|skills| skills.iter().filter_map(unread_part).collect())
        }
        Some(BuiltinTool::Finish) => {
            let sources = facts.quote_sources.as_ref();
            sources
                .and_then(|sources| with_quote_choices(&tool.parameters, sources))
                .map(|schema| vec![schema])
        }
        _ => None,
    };
    let form = |parameters: Arc<Value>| CallForm { tool: tool.name.clone(), parameters };
    match narrowed {
        Some(schemas) => schemas.into_iter().map(Arc::new).map(form).collect(),
        None => vec![form(tool.parameters.clone())],
    }
}

/// Requires `result` and each step's `needs`, and allows `args` only for a delegate that declares an input. Left
/// free, a small model skips the first two, and invents `args` in place of the outputs that a step would receive.
fn explicit_plan(parameters: &Value, delegates: &[Delegate]) -> Value {
    let mut steps = Vec::new();
    for takes_input in [false, true] {
        let matching = delegates.iter().filter(|delegate| delegate.takes_input == takes_input);
        let names: Vec<_> = matching.map(|delegate| &delegate.name).collect();
        if names.is_empty() {
            continue;
        }
        let mut step = parameters["properties"]["steps"]["items"].clone();
        step["properties"]["agent"]["enum"] = json!(names);
        step["required"] = json!(["id", "agent", "task", "needs"]);
        if !takes_input && let Some(fields) = step["properties"].as_object_mut() {
            fields.shift_remove("args");
        }
        steps.push(step);
    }
    let mut plan = parameters.clone();
    plan["properties"]["steps"]["items"] = json!({"anyOf": steps});
    plan["properties"]["result"] = json!({"anyOf": [parameters["properties"]["result"], {"type": "null"}]});
    plan["required"] = json!(["steps", "result"]);
    plan
}

/// The parameters of `load_skill` for what the model has not read of this skill, if anything. A small model that
/// may ask for what it already has will do so at every turn.
fn unread_part(skill: &SkillStatus) -> Option<Value> {
    let name = json!({"enum": [skill.name]});
    if !skill.is_loaded {
        return Some(skill_to_load(name, skill.takes_input));
    }
    if skill.unread_files.is_empty() {
        return None;
    }
    let mut fields = json!({"name": name, "file": {"enum": skill.unread_files}});
    if skill.has_paged_files {
        fields["offset"] = json!({"type": "integer", "minimum": 0});
    }
    Some(json!({"type": "object", "properties": fields, "required": ["name", "file"]}))
}

/// The parameters of `load_skill` for loading a skill whose name fits `name_schema`.
fn skill_to_load(name_schema: Value, takes_input: bool) -> Value {
    let mut fields = json!({"name": name_schema});
    if takes_input {
        fields["input"] = json!({"type": "object"});
    }
    json!({"type": "object", "properties": fields, "required": ["name"]})
}

/// Requires each of `arguments`, with exactly its value.
fn with_fixed_arguments(parameters: &Value, arguments: &Map<String, Value>) -> Value {
    let already_required = parameters["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let required: IndexSet<&str> = already_required.chain(arguments.keys().map(String::as_str)).collect();
    let mut fixed = parameters.clone();
    fixed["required"] = json!(required);
    if let Some(fields) = fixed.get_mut("properties").and_then(Value::as_object_mut) {
        fields.extend(arguments.iter().map(|(name, value)| (name.clone(), json!({"enum": [value]}))));
    }
    fixed
}
