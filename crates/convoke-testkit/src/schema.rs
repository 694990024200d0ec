//! Checks a JSON Schema against each provider's restrictions.

use serde_json::Value;

use crate::error::CheckResult;
use crate::json::list;

/// The schema and every schema inside it.
fn subschemas(schema: &Value) -> Vec<&Value> {
    let mut found = vec![schema];
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let children: Vec<&Value> = match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => named.values().collect(),
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(all)) => all.iter().collect(),
            ("items" | "additionalProperties", Value::Object(_)) => vec![value],
            _ => Vec::new(),
        };
        found.extend(children.into_iter().flat_map(subschemas));
    }
    found
}

fn has_type(schema: &Value, name: &str) -> bool {
    let matches = |kind: &Value| kind.as_str().is_some_and(|kind| kind.eq_ignore_ascii_case(name));
    matches(&schema["type"]) || list(&schema["type"]).iter().any(matches)
}

/// Refuses a schema that has any of the space-separated `keywords`.
fn forbid(schema: &Value, keywords: &str, place: &str) -> CheckResult {
    for keyword in keywords.split(' ') {
        refuse_if!(schema.get(keyword).is_some(), "Invalid schema: '{keyword}' is not permitted {place}");
    }
    Ok(())
}

fn check_closed(node: &Value) -> CheckResult {
    let allows_extra_properties = has_type(node, "object") && node["additionalProperties"] != false;
    refuse_if!(
        allows_extra_properties,
        "Invalid schema: a strict object must set 'additionalProperties' to false"
    );
    Ok(())
}

pub(crate) fn check_object_root(schema: &Value) -> CheckResult {
    refuse_if!(schema["type"] != "object", "Invalid schema: the root must have type 'object'");
    Ok(())
}

/// Function parameters and output formats; strict mode follows OpenAI's Structured Outputs guide.
pub(crate) fn check_openai(schema: &Value, strict: bool) -> CheckResult {
    check_object_root(schema)?;
    forbid(schema, "oneOf anyOf allOf enum not", "at the top level")?;
    refuse_if!(!schema["properties"].is_object(), "Invalid schema: object schema missing properties");
    for node in subschemas(schema) {
        let lacks_items = has_type(node, "array") && node["items"].is_null();
        refuse_if!(lacks_items, "Invalid schema: array schema missing items");
        if !strict {
            continue;
        }
        check_closed(node)?;
        forbid(node, "oneOf allOf not if then else dependentRequired dependentSchemas", "in strict mode")?;
        let typed = ["type", "anyOf", "$ref"].iter().any(|keyword| node.get(*keyword).is_some());
        refuse_if!(!typed, "Invalid schema: a strict schema must have a 'type'");
        for (name, _) in node["properties"].as_object().into_iter().flatten() {
            let required = list(&node["required"]).iter().any(|entry| entry.as_str() == Some(name.as_str()));
            refuse_if!(!required, "Invalid schema: in strict mode 'required' must list '{name}'");
        }
    }
    Ok(())
}

pub(crate) fn check_anthropic_tool(schema: &Value) -> CheckResult {
    check_object_root(schema)?;
    forbid(schema, "oneOf anyOf allOf", "at the top level of input_schema")
}

/// Strict tools and output formats, after Anthropic's "Structured outputs schema rules".
pub(crate) fn check_anthropic_strict(schema: &Value) -> CheckResult {
    for node in subschemas(schema) {
        check_closed(node)?;
        forbid(node, "oneOf not minLength maxLength maxItems uniqueItems", "in strict mode")?;
        forbid(node, "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf", "in strict mode")?;
        refuse_if!(node["minItems"].as_u64() > Some(1), "Invalid schema: 'minItems' must be 0 or 1");
        if node.get("anyOf").is_some() {
            forbid(node, "type properties", "beside 'anyOf'")?;
        }
    }
    Ok(())
}

/// Gemini's `parameters` and `responseSchema`, which are protobuf `Schema` messages, not JSON Schema.
pub(crate) fn check_gemini(schema: &Value) -> CheckResult {
    const FIELDS: &str = "type format title description nullable enum items minItems maxItems properties \
        required minProperties maxProperties minimum maximum minLength maxLength pattern example anyOf \
        propertyOrdering default";
    for node in subschemas(schema) {
        for (keyword, _) in node.as_object().into_iter().flatten() {
            let known = FIELDS.split(' ').any(|field| field == keyword.as_str());
            refuse_if!(!known, "Invalid JSON payload received. Unknown name \"{keyword}\" in a schema");
        }
        refuse_if!(!node["type"].is_string() && node["anyOf"].is_null(), "schema.type: must be one type");
        refuse_if!(!list(&node["enum"]).iter().all(Value::is_string), "schema.enum: takes only strings");
        refuse_if!(has_type(node, "array") && node["items"].is_null(), "schema.items: missing field");
        let empty = node["properties"].as_object().is_none_or(|named| named.is_empty());
        refuse_if!(has_type(node, "object") && empty, "schema.properties: an OBJECT needs at least one");
    }
    Ok(())
}
