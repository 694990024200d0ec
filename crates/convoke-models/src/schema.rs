//! Rewrites tool schemas into forms that providers and grammars accept. A call's arguments are still validated
//! against the original schema.

mod aliases;
mod drafts;
mod grammar;

pub(crate) use aliases::PropertyAliases;
pub(crate) use grammar::closed;

use serde_json::{Map, Value, json};
use std::collections::HashSet;
use std::mem::take;

const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

/// Applies `change` to the schema and then to each schema inside it.
fn visit_schemas(schema: &mut Value, change: &mut impl FnMut(&mut Map<String, Value>)) {
    let Value::Object(fields) = schema else { return };
    change(fields);
    for (keyword, value) in fields {
        match (keyword.as_str(), value) {
            (
                "properties" | "patternProperties" | "dependentSchemas" | "dependencies" | "$defs"
                | "definitions",
                Value::Object(named),
            ) => named.values_mut().for_each(|inner| visit_schemas(inner, change)),
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(all)) => {
                all.iter_mut().for_each(|inner| visit_schemas(inner, change))
            }
            (
                "items"
                | "additionalItems"
                | "unevaluatedItems"
                | "contains"
                | "additionalProperties"
                | "unevaluatedProperties"
                | "propertyNames"
                | "not"
                | "if"
                | "then"
                | "else",
                inner,
            ) => visit_schemas(inner, change),
            _ => {}
        }
    }
}

/// Returns the schema in `root` that `schema` refers to, or `schema` itself if it is not a reference.
fn resolve_ref<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
    schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?)).unwrap_or(schema)
}

/// Merges each `allOf` of plain schemas into one schema, so that a branch that narrows one field neither
/// replaces nor forbids the other branches' fields.
fn merge_all_of(mut schema: Value) -> Value {
    // References are followed only at the top, since one further in may lead back to itself.
    if let Some(branches) = schema["allOf"].as_array() {
        schema["allOf"] = branches.iter().map(|branch| resolve_ref(branch, &schema).clone()).collect();
    }
    visit_schemas(&mut schema, &mut |fields| {
        let is_plain = |all: &&Vec<Value>| {
            let with = |keyword| all.iter().filter(|branch| branch.get(keyword).is_some()).count();
            all.iter().all(Value::is_object) && with("$ref") == 0 && with("anyOf") < 2 && with("oneOf") < 2
        };
        if let Some(branches) = fields.get("allOf").and_then(Value::as_array).filter(is_plain).cloned() {
            fields.shift_remove("allOf");
            branches.iter().for_each(|branch| intersect(fields, branch));
        }
    });
    schema
}

/// Adds the constraints of `by` to `fields`. If two keywords cannot be merged, the first stays, and the
/// value is still validated against both later.
fn intersect(fields: &mut Map<String, Value>, by: &Value) {
    for (keyword, new) in by.as_object().into_iter().flatten() {
        match (keyword.as_str(), fields.entry(keyword).or_insert_with(|| new.clone())) {
            (_, old) if old == new => {}
            ("properties", Value::Object(named)) => {
                for (name, schema) in new.as_object().into_iter().flatten() {
                    if let Some(field) = named.entry(name).or_insert(json!({})).as_object_mut() {
                        intersect(field, schema);
                    }
                }
            }
            ("items", Value::Object(item)) => intersect(item, new),
            ("required", Value::Array(names)) => names.extend(
                new.as_array()
                    .into_iter()
                    .flatten()
                    .filter(|name| !names.contains(name))
                    .cloned()
                    .collect::<Vec<_>>(),
            ),
            ("enum", Value::Array(choices)) => {
                choices.retain(|choice| new.as_array().is_some_and(|others| others.contains(choice)))
            }
            (bound, old)
                if bound.starts_with("max") && new.as_f64() < old.as_f64()
                    || bound.starts_with("min") && new.as_f64() > old.as_f64() =>
            {
                *old = new.clone()
            }
            _ => {}
        }
    }
}

/// A schema that applies to the same value as the root schema does.
#[derive(Clone, Copy)]
struct TopLevelPart<'a> {
    schema: &'a Value,
    /// Whether every value must match it, as opposed to its being one of several alternatives.
    is_binding: bool,
}

/// Returns the schemas that `root` reaches through references and combinators alone.
fn parts_at_top(root: &Value) -> Vec<TopLevelPart<'_>> {
    let mut parts = vec![TopLevelPart { schema: root, is_binding: true }];
    let mut seen = HashSet::new();
    let mut next = 0;
    while let Some(&TopLevelPart { schema, is_binding }) = parts.get(next) {
        next += 1;
        if schema["$ref"].as_str().is_some_and(|path| seen.insert(path)) {
            parts.push(TopLevelPart { schema: resolve_ref(schema, root), is_binding });
        }
        for keyword in COMBINATORS {
            for branch in schema[keyword].as_array().into_iter().flatten() {
                parts.push(TopLevelPart { schema: branch, is_binding: is_binding && keyword == "allOf" });
            }
        }
    }
    parts.split_off(1)
}

/// Returns the fields that all the alternatives at the top of `root` require.
fn required_by_all_alternatives(root: &Value) -> Vec<Value> {
    let mut names = Vec::new();
    for alternatives in ["anyOf", "oneOf"].into_iter().filter_map(|keyword| root[keyword].as_array()) {
        let mut lists = alternatives
            .iter()
            .map(|branch| resolve_ref(branch, root)["required"].as_array().map_or(&[][..], Vec::as_slice));
        let first = lists.next().unwrap_or_default();
        names.extend(first.iter().filter(|name| lists.clone().all(|list| list.contains(name))).cloned());
    }
    names
}

/// Returns a schema that every provider accepts. It is in draft 2020-12, its top level is an object with
/// `properties` and no combinator, and every array has `items`.
pub(crate) fn portable(original: &Value) -> Value {
    let merged = merge_all_of(drafts::to_draft_2020_12(original));
    let mut parts: Vec<_> =
        parts_at_top(&merged).iter().map(|part| (part.schema.clone(), part.is_binding)).collect();
    let always_required = required_by_all_alternatives(&merged);
    if !always_required.is_empty() {
        parts.push((json!({"required": always_required}), true));
    }
    // This runs for every tool at every turn, so the schema's fields are moved and not copied.
    let mut top = if let Value::Object(fields) = merged { fields } else { Map::new() };
    top.retain(|keyword, _| keyword != "$ref" && !COMBINATORS.contains(&keyword.as_str()));
    top.retain(|keyword, _| !matches!(keyword.as_str(), "enum" | "const" | "not"));
    let mut properties =
        top.get_mut("properties").and_then(Value::as_object_mut).map(take).unwrap_or_default();
    let mut required = top.get_mut("required").and_then(Value::as_array_mut).map(take).unwrap_or_default();
    for (part, is_binding) in parts {
        for (name, schema) in part["properties"].as_object().into_iter().flatten() {
            let merged = match properties.get(name) {
                Some(known) if known != schema && !is_binding => json!({"anyOf": [known, schema]}),
                _ => schema.clone(),
            };
            properties.insert(name.clone(), merged);
        }
        let newly_required = part["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|name| is_binding && !required.contains(name));
        required.extend(newly_required.cloned().collect::<Vec<_>>());
    }
    top.insert("type".into(), "object".into());
    top.insert("properties".into(), properties.into());
    if !required.is_empty() {
        top.insert("required".into(), required.into());
    }
    let mut schema = top.into();
    visit_schemas(&mut schema, &mut |fields| {
        let is_array = |kind: &Value| {
            kind == "array" || kind.as_array().is_some_and(|kinds| kinds.iter().any(|kind| kind == "array"))
        };
        fields.shift_remove("x-quote");
        if fields.get("type").is_some_and(is_array) {
            fields.entry("items").or_insert_with(|| json!({}));
        }
    });
    schema
}

#[cfg(test)]
mod tests {
    use super::*;
    use convoke_core::data::schema::Schema;

    #[test]
    fn a_schema_that_narrows_another_keeps_the_fields_of_both() {
        let wide = json!({
            "properties": {"name": {"type": "string"}, "tags": {"type": "array", "maxItems": 9}},
            "required": ["name"],
        });
        let both = json!({"allOf": [wide, {"properties": {"tags": {"maxItems": 4}}, "required": ["tags"]}]});
        let fields = json!({"name": {"type": "string"}, "tags": {"type": "array", "maxItems": 4}});
        assert_eq!(
            closed(&both),
            json!({"properties": fields, "required": ["name", "tags"], "additionalProperties": false})
        );
        assert_eq!(
            portable(&both)["properties"]["tags"],
            json!({"type": "array", "maxItems": 4, "items": {}})
        );
    }

    #[test]
    fn every_branch_of_a_union_at_the_top_keeps_its_fields() {
        let field = |name: &str| json!({"properties": {name: {"type": "string"}}, "required": [name]});
        let union = json!({"anyOf": [field("a"), {"anyOf": [field("b"), {"$ref": "#/$defs/union"}]}]});
        let groups = json!({"allOf": [{"oneOf": [field("a")]}, {"oneOf": [field("b")]}]});
        for schema in [json!({"$ref": "#/$defs/union", "$defs": {"union": union}}), groups] {
            let sent = portable(&schema);
            assert_eq!(sent["properties"], json!({"a": {"type": "string"}, "b": {"type": "string"}}));
            assert_eq!(sent.get("required"), None);
        }
    }

    #[test]
    fn a_field_that_every_branch_requires_stays_required() {
        let branches = json!([{"required": ["kind", "id"]}, {"$ref": "#/$defs/mail"}]);
        let schema = json!({"oneOf": branches, "$defs": {"mail": {"required": ["mail", "kind"]}}});
        assert_eq!(portable(&schema)["required"], json!(["kind"]));
    }

    #[test]
    fn a_narrowed_schema_may_have_references() {
        let part = json!({
            "properties": {"tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}}},
            "$defs": {"tag": {"type": "string"}},
        });
        let narrow = json!({"properties": {"tags": {"maxItems": 1}}});
        let both = Schema::all_of(vec![Schema::new(part), Schema::new(narrow)]).unwrap();
        for sent in [portable(both.json()), closed(both.json())].map(Schema::new) {
            assert_eq!(sent.compile_error(), None);
            let fits = |tags: Value| sent.check(&json!({"tags": tags})).is_ok();
            assert_eq!([json!(["a"]), json!([1]), json!(["a", "b"])].map(fits), [true, false, false]);
        }
    }
}
