//! JSON Schema validation, with errors worded for the model or person who must fix the value.

mod repair;

use crate::data::error::message_error;
use crate::data::text::clip;
use jsonschema::Validator;
use jsonschema::error::ValidationErrorKind::{AnyOf, OneOfNotValid};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::sync::{Arc, OnceLock};

message_error! {
    /// A value does not fit its schema, or the schema itself is invalid.
    pub struct SchemaError;
}

const MAX_ERRORS_SHOWN: usize = 8;
/// The longest explanation of why a value fits no choice of an `anyOf` or `oneOf`. Choices may nest, and each
/// has its own error.
const MAX_CHOICES_CHARS: usize = 600;

/// A JSON Schema. It is compiled at its first use, and clones share the result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema {
    json: Arc<Value>,
    #[serde(skip)]
    compiled: Arc<Compiled>,
}

#[derive(Debug, Default)]
struct Compiled {
    as_written: OnceLock<Result<Validator, SchemaError>>,
    without_formats: OnceLock<Result<Validator, SchemaError>>,
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl Schema {
    pub fn new(json: impl Into<Arc<Value>>) -> Self {
        Self { json: json.into(), compiled: Arc::default() }
    }

    /// A schema for the values that fit every one of `schemas`. `None` if there are none.
    pub fn all_of(mut schemas: Vec<Schema>) -> Option<Schema> {
        schemas.dedup();
        if schemas.len() < 2 {
            return schemas.pop();
        }
        let mut all = compose(|defs| {
            serde_json::json!({
                "allOf": schemas.iter().map(|schema| nest(&schema.json, defs)).collect::<Value>(),
            })
        });
        if schemas.iter().all(Schema::is_object) {
            all["type"] = "object".into();
        }
        Some(Schema::new(all))
    }

    pub fn json(&self) -> &Arc<Value> {
        &self.json
    }

    fn validator(&self) -> &Result<Validator, SchemaError> {
        let compile =
            || jsonschema::validator_for(&self.json).map_err(|error| SchemaError::new(describe(&error)));
        self.compiled.as_written.get_or_init(compile)
    }

    fn validator_without_formats(&self) -> &Result<Validator, SchemaError> {
        self.compiled.without_formats.get_or_init(|| {
            let options = jsonschema::options().should_validate_formats(false);
            options.build(&self.json).map_err(|error| SchemaError::new(describe(&error)))
        })
    }

    /// Why this is not a valid schema, if it is not.
    pub fn compile_error(&self) -> Option<&str> {
        self.validator().as_ref().err().map(|error| error.message.as_str())
    }

    /// A schema that does not compile passes everything: the cluster file's are refused at load, and a
    /// server that publishes a broken one is left to judge its own arguments.
    pub fn check(&self, value: &Value) -> Result<(), SchemaError> {
        check(self.validator(), value)
    }

    /// Like [`Schema::check`], but leaves `format` to the tool's server. Servers differ in what they accept
    /// as a URL or a date.
    pub fn check_arguments(&self, arguments: &Value) -> Result<(), SchemaError> {
        check(self.validator_without_formats(), arguments)
    }

    /// Fixes the small mistakes in a model's value that have only one possible meaning, such as "5" for 5.
    pub fn repair(&self, value: Value) -> Value {
        match self.validator_without_formats() {
            Ok(validator) => repair::repair(validator, value),
            Err(_) => value,
        }
    }

    /// Whether it can be a tool's parameters as it stands.
    pub(crate) fn is_object(&self) -> bool {
        match self.json.get("type") {
            Some(kind) => kind == "object",
            None => self.json.get("properties").is_some(),
        }
    }
}

fn check(validator: &Result<Validator, SchemaError>, value: &Value) -> Result<(), SchemaError> {
    match validator {
        Ok(validator) if !validator.is_valid(value) => {
            let errors = validator.iter_errors(value).take(MAX_ERRORS_SHOWN).map(|error| describe(&error));
            Err(SchemaError::new(errors.collect::<Vec<_>>().join("; ")))
        }
        _ => Ok(()),
    }
}

fn describe(error: &jsonschema::ValidationError<'_>) -> String {
    let value = error.instance().to_string();
    let value = clip(&value, 60);
    let what = match error.kind() {
        AnyOf { context } | OneOfNotValid { context } => {
            let mut choices: Vec<_> = context.iter().collect();
            choices.sort_by_key(|errors| errors.len());
            let errors =
                choices.iter().filter_map(|errors| errors.first()).take(MAX_ERRORS_SHOWN).map(describe);
            let errors = errors.collect::<Vec<_>>().join("; or ");
            format!("{value} fits none of the choices ({})", clip(&errors, MAX_CHOICES_CHARS))
        }
        _ => error.masked_with(value).to_string(),
    };
    match error.instance_path().as_str() {
        "" => what,
        path => format!("at {path}: {what}"),
    }
}

/// Makes `schema` fit to stand inside another. If it refers to its own parts, it moves into `definitions`,
/// which the caller puts at the outer schema's `$defs`.
pub fn nest(schema: &Value, definitions: &mut Map<String, Value>) -> Value {
    fn repoint(value: &mut Value, home: &str) -> bool {
        match value {
            Value::Array(items) => items.iter_mut().fold(false, |any, item| any | repoint(item, home)),
            Value::Object(fields) => fields.iter_mut().fold(false, |any, (key, field)| match field {
                Value::String(target) if key == "$ref" && (target == "#" || target.starts_with("#/")) => {
                    target.replace_range(..1, home);
                    true
                }
                field => any | repoint(field, home),
            }),
            _ => false,
        }
    }
    let mut schema = schema.clone();
    if let Some(fields) = schema.as_object_mut() {
        fields.shift_remove("$schema");
        fields.shift_remove("$id");
    }
    let name = format!("part{}", definitions.len());
    let home = format!("#/$defs/{name}");
    if !repoint(&mut schema, &home) {
        return schema;
    }
    definitions.insert(name, schema);
    serde_json::json!({"$ref": home})
}

/// Builds a schema from parts that [`nest`] has prepared.
pub fn compose(build: impl FnOnce(&mut Map<String, Value>) -> Value) -> Value {
    let mut definitions = Map::new();
    let mut schema = build(&mut definitions);
    if !definitions.is_empty() {
        schema["$defs"] = definitions.into();
    }
    schema
}

/// Whether `schema` itself is marked `x-quote: true`, which says that the string must be quoted from a source.
pub fn is_marked_as_quote(schema: &Value) -> bool {
    schema["x-quote"] == true
}

/// Whether any part of `schema` is marked `x-quote: true`.
pub(crate) fn has_quote_marks(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => is_marked_as_quote(schema) || fields.values().any(has_quote_marks),
        Value::Array(items) => items.iter().any(has_quote_marks),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_value_that_fits_no_choice_is_told_why_for_each() {
        for keyword in ["anyOf", "oneOf"] {
            let choices =
                json!([{"type": "object", "required": ["a", "b"]}, {"properties": {"n": {"minimum": 2}}}]);
            assert_eq!(
                Schema::new(json!({keyword: choices})).check(&json!({"n": 1})).unwrap_err().to_string(),
                r#"{"n":1} fits none of the choices (at /n: 1 is less than the minimum of 2; or "a" is a required property)"#
            );
        }
    }

    #[test]
    fn a_quote_mark_is_found_at_any_depth() {
        assert!(has_quote_marks(&json!({"anyOf": [{"properties": {"a": {"x-quote": true}}}]})));
        assert!(!has_quote_marks(&json!({"type": "string"})));
    }

    #[test]
    fn a_nested_schema_keeps_its_references() {
        let inner =
            json!({"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}});
        let outer = Schema::new(compose(|defs| json!({"properties": {"a": nest(&inner, defs)}})));
        assert_eq!(outer.compile_error(), None);
        assert_eq!(outer.check(&json!({"a": [1]})), Ok(()));
        assert_eq!(
            outer.check(&json!({"a": ["x"]})).unwrap_err().to_string(),
            "at /a/0: \"x\" is not of type \"integer\""
        );
    }
}
