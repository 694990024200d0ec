//! Tool schemas in forms that providers and grammars accept. Arguments are still checked against the original.

mod aliases;
mod drafts;
mod grammar;

pub(crate) use aliases::Aliases;
pub(crate) use grammar::closed;

use serde_json::{Map, Value, json};
use std::collections::HashSet;

const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

/// Applies `change` to the schema and then to each schema inside it.
fn each(schema: &mut Value, change: &mut impl FnMut(&mut Map<String, Value>)) {
    let Value::Object(fields) = schema else { return };
    change(fields);
    for (keyword, value) in fields {
        match (keyword.as_str(), value) {
            (
                "properties" | "patternProperties" | "dependentSchemas" | "dependencies" | "$defs"
                | "definitions",
                Value::Object(named),
            ) => named.values_mut().for_each(|inner| each(inner, change)),
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(all)) => {
                all.iter_mut().for_each(|inner| each(inner, change))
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
            ) => each(inner, change),
            _ => {}
        }
    }
}

/// What `schema` refers to in `root`, or else itself.
fn resolved<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
    schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?)).unwrap_or(schema)
}

/// Folds each `allOf` of plain schemas into one, so that a branch that narrows a field neither replaces nor
/// shuts out the others' fields.
fn joined(original: &Value) -> Value {
    let mut schema = original.clone();
    // References are followed only at the top, since one further in may lead back to itself.
    for branch in schema.get_mut("allOf").and_then(Value::as_array_mut).into_iter().flatten() {
        *branch = resolved(branch, original).clone();
    }
    each(&mut schema, &mut |fields| {
        let is_plain = |all: &&Vec<Value>| {
            let with = |keyword| all.iter().filter(|branch| branch.get(keyword).is_some()).count();
            all.iter().all(Value::is_object) && with("$ref") == 0 && with("anyOf") < 2 && with("oneOf") < 2
        };
        if let Some(branches) = fields.get("allOf").and_then(Value::as_array).filter(is_plain).cloned() {
            fields.shift_remove("allOf");
            branches.iter().for_each(|branch| narrow(fields, branch));
        }
    });
    schema
}

/// Where two keywords cannot be joined, the first stays. The value is still checked against both.
fn narrow(fields: &mut Map<String, Value>, by: &Value) {
    for (keyword, new) in by.as_object().into_iter().flatten() {
        match (keyword.as_str(), fields.entry(keyword).or_insert_with(|| new.clone())) {
            (_, old) if old == new => {}
            ("properties", Value::Object(named)) => {
                for (name, schema) in new.as_object().into_iter().flatten() {
                    named
                        .entry(name)
                        .or_insert(json!({}))
                        .as_object_mut()
                        .into_iter()
                        .for_each(|field| narrow(field, schema));
                }
            }
            ("items", Value::Object(item)) => narrow(item, new),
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

/// The schemas that `root` reaches through references and combinators alone. Each comes with whether every value
/// must fit it.
fn parts_at_top(root: &Value) -> Vec<(bool, &Value)> {
    let mut parts = vec![(true, root)];
    let mut seen = HashSet::new();
    let mut next = 0;
    while let Some(&(is_binding, part)) = parts.get(next) {
        next += 1;
        if part["$ref"].as_str().is_some_and(|path| seen.insert(path)) {
            parts.push((is_binding, resolved(part, root)));
        }
        for keyword in COMBINATORS {
            let branches = part[keyword].as_array().into_iter().flatten();
            parts.extend(branches.map(|branch| (is_binding && keyword == "allOf", branch)));
        }
    }
    parts.split_off(1)
}

/// Draft 2020-12, with an object that has `properties` and no combinator at the top, and `items` on every array.
pub(crate) fn portable(original: &Value) -> Value {
    let original = &joined(&drafts::current(original));
    let mut top = original.as_object().cloned().unwrap_or_default();
    let parts = parts_at_top(original);
    top.retain(|keyword, _| keyword != "$ref" && !COMBINATORS.contains(&keyword.as_str()));
    top.retain(|keyword, _| !matches!(keyword.as_str(), "enum" | "const" | "not"));
    let mut properties = top.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut required = top.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    for (is_binding, part) in parts {
        for (name, schema) in part["properties"].as_object().into_iter().flatten() {
            let merged = match properties.get(name) {
                Some(known) if known != schema && !is_binding => json!({"anyOf": [known, schema]}),
                _ => schema.clone(),
            };
            properties.insert(name.clone(), merged);
        }
        let demanded = part["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|name| is_binding && !required.contains(name));
        required.extend(demanded.cloned().collect::<Vec<_>>());
    }
    top.insert("type".into(), "object".into());
    top.insert("properties".into(), properties.into());
    if !required.is_empty() {
        top.insert("required".into(), required.into());
    }
    let mut schema = top.into();
    each(&mut schema, &mut |fields| {
        let is_array = |kind: &Value| {
            kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&"array".into()))
        };
        fields.shift_remove("x-quote");
        if fields.get("type").is_some_and(is_array) {
            fields.entry("items").or_insert(json!({}));
        }
    });
    schema
}

#[cfg(test)]
mod tests {
    use super::*;
    use convoke_core::schema::Schema;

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
    fn a_narrowed_schema_may_have_references() {
        let part = json!({
            "properties": {"tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}}},
            "$defs": {"tag": {"type": "string"}},
        });
        let narrow = json!({"properties": {"tags": {"maxItems": 1}}});
        let both = Schema::all_of(vec![Schema::new(part), Schema::new(narrow)]).unwrap();
        for sent in [portable(both.json()), closed(both.json())].map(Schema::new) {
            assert_eq!(sent.fault(), None);
            let fits = |tags: Value| sent.check(&json!({"tags": tags})).is_ok();
            assert_eq!([json!(["a"]), json!([1]), json!(["a", "b"])].map(fits), [true, false, false]);
        }
    }
}
