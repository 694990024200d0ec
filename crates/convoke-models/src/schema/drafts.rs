//! Rewrites a schema of any draft as draft 2020-12, which is the only one that some providers accept.

use super::visit_schemas;
use indexmap::IndexSet;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

/// Every reference in the result is to an entry of its `$defs`, so its other parts may be moved or renamed.
pub(super) fn to_draft_2020_12(original: &Value) -> Value {
    // The JSON pointers that references name, in the order of their entries.
    let mut targets = IndexSet::new();
    let rewrite = |part: &Value, targets: &mut IndexSet<String>| {
        let mut part = part.clone();
        visit_schemas(&mut part, &mut |fields| {
            rewrite_ref(fields, original, targets);
            upgrade_keywords(fields);
        });
        part
    };
    let mut schema = rewrite(original, &mut targets);
    let mut definitions = Map::new();
    while let Some(pointer) = targets.get_index(definitions.len()).cloned() {
        let target = original.pointer(&pointer).unwrap_or(&Value::Null);
        definitions.insert(entry_name(&pointer, definitions.len()), rewrite(target, &mut targets));
    }
    if !definitions.is_empty() {
        schema["$defs"] = definitions.into();
    }
    schema
}

/// A definition keeps its name, which tells a model what it is for. A number keeps the other names apart.
fn entry_name(pointer: &str, position: usize) -> String {
    let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match pointer.strip_prefix("/$defs/").filter(is_plain) {
        Some(name) => name.to_owned(),
        None => format!("{}-{position}", pointer.rsplit('/').next().filter(is_plain).unwrap_or("part")),
    }
}

/// Points a `$ref` at its new entry in `$defs`. One that cannot be followed is removed, so any value is
/// allowed there.
fn rewrite_ref(fields: &mut Map<String, Value>, root: &Value, targets: &mut IndexSet<String>) {
    let Some(reference) = fields.get("$ref").and_then(Value::as_str) else { return };
    let own_id = root["$id"].as_str().unwrap_or_default();
    let fragment = reference.strip_prefix(own_id).unwrap_or(reference).strip_prefix('#');
    let pointer = fragment.map(|fragment| percent_decode_str(fragment).decode_utf8_lossy().into_owned());
    let pointer = pointer
        .filter(|pointer| root.pointer(pointer).is_some())
        .or_else(|| find_by_id_or_anchor(reference, root));
    match pointer {
        Some(pointer) => {
            let (position, _) = targets.insert_full(pointer.clone());
            fields["$ref"] = format!("#/$defs/{}", entry_name(&pointer, position)).into();
        }
        None => {
            fields.shift_remove("$ref");
        }
    }
}

/// Returns the JSON pointer of the definition that has `reference` as its id or its anchor.
fn find_by_id_or_anchor(reference: &str, root: &Value) -> Option<String> {
    ["$defs", "definitions"].into_iter().find_map(|keyword| {
        let (name, _) = root[keyword].as_object()?.iter().find(|(_, definition)| {
            definition["$id"] == reference
                || definition["id"] == reference
                || reference.strip_prefix('#').is_some_and(|anchor| definition["$anchor"] == anchor)
        })?;
        Some(format!("/{keyword}/{}", name.replace('~', "~0").replace('/', "~1")))
    })
}

fn upgrade_keywords(fields: &mut Map<String, Value>) {
    const LEFT_OUT: [&str; 10] = [
        "$schema",
        "$id",
        "id",
        "$anchor",
        "$defs",
        "definitions",
        "$recursiveRef",
        "$recursiveAnchor",
        "$dynamicRef",
        "$dynamicAnchor",
    ];
    fields.retain(|keyword, _| !LEFT_OUT.contains(&keyword.as_str()));
    // Draft 7 writes a tuple as a list under `items`.
    if fields.get("items").is_some_and(Value::is_array) {
        let tuple = fields.shift_remove("items").unwrap_or_default();
        fields.insert("prefixItems".into(), tuple);
        if let Some(rest) = fields.shift_remove("additionalItems") {
            fields.insert("items".into(), rest);
        }
    }
    // Not every provider takes `true` or `false` for a schema.
    if let Some(Value::Bool(allows_more)) = fields.get("items") {
        if !allows_more {
            let length = fields.get("prefixItems").and_then(Value::as_array).map_or(0, Vec::len);
            fields.entry("maxItems").or_insert(length.into());
        }
        fields.shift_remove("items");
    }
    // Draft 4 marks a bound as exclusive with a flag beside it.
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(&Value::Bool(is_exclusive)) = fields.get(flag) {
            fields.shift_remove(flag);
            if is_exclusive && let Some(limit) = fields.shift_remove(bound) {
                fields.insert(flag.into(), limit);
            }
        }
    }
    if fields.get("required").is_some_and(|required| !required.is_array()) {
        fields.shift_remove("required");
    }
    let Some(Value::Object(properties)) = fields.get_mut("properties") else { return };
    properties.retain(|_, property| *property != false);
    properties.values_mut().filter(|property| **property == true).for_each(|property| *property = json!({}));
    // Draft 3 marks a property as required on the property itself.
    let marked = properties.iter().filter(|(_, property)| property["required"] == true);
    let marked: Vec<Value> = marked.map(|(name, _)| name.as_str().into()).collect();
    if !marked.is_empty() {
        fields.entry("required").or_insert(marked.into());
    }
}

#[cfg(test)]
mod tests {
    use crate::schema::portable;
    use convoke_core::data::schema::Schema;
    use serde_json::json;

    #[test]
    fn an_older_draft_becomes_valid_2020_12_and_admits_the_same_values() {
        let original = json!({
            "$schema": "http://json-schema.org/draft-04/schema#",
            "type": "object",
            "properties": {
                "坐标": {"type": "array", "items": [{"$ref": "#/definitions/正数"}, {"type": "string"}], "additionalItems": false},
                "again": {"$ref": "#/properties/%E5%9D%90%E6%A0%87/items/0"},
                "id": {"$ref": "#"},
            },
            "definitions": {"正数": {"type": "number", "minimum": 0, "exclusiveMinimum": true}},
        });
        let sent = Schema::new(portable(&original));
        assert_eq!(sent.compile_error(), None, "{}", sent.json());
        for (value, fits) in [
            (json!({"坐标": [1, "a"], "again": 2, "id": {"again": 3}}), true),
            (json!({"坐标": [0, "a"]}), false),
            (json!({"坐标": [1, 2]}), false),
            (json!({"坐标": [1, "a", 3]}), false),
            (json!({"again": 0}), false),
            (json!({"id": {"again": 0}}), false),
        ] {
            assert_eq!(sent.check(&value).is_ok(), fits, "{value} in {}", sent.json());
        }
    }
}
