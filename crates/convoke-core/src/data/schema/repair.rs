//! Repairs a model's nearly valid value where the schema leaves only one interpretation: JSON inside a
//! string, "5" for an integer, or null for a field that may be left out.

use crate::data::value;
use jsonschema::error::{TypeKind, ValidationErrorKind};
use jsonschema::{JsonType, ValidationError, Validator};
use serde_json::Value;

/// Each round can uncover the next level of JSON inside strings.
const MAX_ROUNDS: usize = 6;

/// A JSON pointer, and the value to put there. `None` removes the field.
type Edit = (String, Option<Value>);

/// What cannot be fixed stays as it is, for the check to report.
pub(super) fn repair(validator: &Validator, mut value: Value) -> Value {
    for _ in 0..MAX_ROUNDS {
        if validator.is_valid(&value) {
            break;
        }
        let edits: Vec<_> =
            validator.iter_errors(&value).filter_map(|error| edits_for(&error)).flatten().collect();
        let mut edited = value.clone();
        for edit in edits {
            apply(&mut edited, edit);
        }
        match value::check_depth(edited) {
            Ok(edited) if edited != value => value = edited,
            _ => break,
        }
    }
    value
}

fn edits_for(error: &ValidationError<'_>) -> Option<Vec<Edit>> {
    let given = error.instance();
    let replacement = match error.kind() {
        // In a map with free keys, null may mean "clear this entry".
        _ if given.is_null() && is_of_map_entry(error) => return None,
        _ if given.is_null() => None,
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            let for_choice = |errors: &Vec<ValidationError>| {
                Some(errors.iter().map(edits_for).collect::<Option<Vec<_>>>()?.concat())
            };
            return unanimous(context.iter().filter_map(for_choice));
        }
        ValidationErrorKind::Type { kind } => {
            let is_wanted = |wanted: JsonType| match kind {
                TypeKind::Single(single) => *single == wanted,
                TypeKind::Multiple(set) => set.contains(wanted),
            };
            Some(reinterpret(given).filter(|reading| types_of(reading).iter().copied().any(is_wanted))?)
        }
        ValidationErrorKind::Enum { options } => Some(
            reinterpret(given)
                .filter(|reading| options.as_array().is_some_and(|all| all.contains(reading)))?,
        ),
        ValidationErrorKind::Constant { expected_value } => {
            Some(reinterpret(given).filter(|reading| *reading == **expected_value)?)
        }
        _ => return None,
    };
    Some(vec![(error.instance_path().as_str().to_owned(), replacement)])
}

fn is_of_map_entry(error: &ValidationError<'_>) -> bool {
    let keywords: Vec<_> = error.evaluation_path().as_str().split('/').collect();
    let mut keywords = keywords.iter().rev();
    keywords.find(|keyword| keyword.ends_with("roperties")).is_some_and(|keyword| *keyword != "properties")
}

/// The edits that every choice asks for. `None` if the choices disagree.
fn unanimous(mut readings: impl Iterator<Item = Vec<Edit>>) -> Option<Vec<Edit>> {
    let first = readings.next()?;
    readings.all(|other| other == first).then_some(first)
}

/// A string as the JSON that it holds, or a whole number as its digits. A fraction may have lost zeros, so it
/// is never made text.
fn reinterpret(given: &Value) -> Option<Value> {
    match given {
        Value::String(text) if matches!(text.trim(), "True" | "False") => {
            Some((text.trim() == "True").into())
        }
        Value::String(text) => {
            value::parse(text.strip_suffix(".0").unwrap_or(text)).ok().filter(|parsed| !parsed.is_string())
        }
        Value::Number(number) if !number.is_f64() => Some(number.to_string().into()),
        _ => None,
    }
}

fn types_of(value: &Value) -> &'static [JsonType] {
    match value {
        Value::Null => &[JsonType::Null],
        Value::Bool(_) => &[JsonType::Boolean],
        Value::Number(number) if number.is_f64() => &[JsonType::Number],
        Value::Number(_) => &[JsonType::Number, JsonType::Integer],
        Value::String(_) => &[JsonType::String],
        Value::Array(_) => &[JsonType::Array],
        Value::Object(_) => &[JsonType::Object],
    }
}

fn apply(value: &mut Value, (pointer, replacement): Edit) {
    match replacement {
        Some(replacement) => {
            if let Some(place) = value.pointer_mut(&pointer) {
                *place = replacement;
            }
        }
        None => {
            if let Some((parent, name)) = pointer.rsplit_once('/')
                && let Some(Value::Object(fields)) = value.pointer_mut(parent)
            {
                fields.shift_remove(&name.replace("~1", "/").replace("~0", "~"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::data::schema::Schema;
    use serde_json::json;

    fn schema() -> Schema {
        Schema::new(json!({
            "type": "object",
            "properties": {
                "数量": {"type": "integer"},
                "id": {"type": "string"},
                "on": {"type": "boolean"},
                "set": {"additionalProperties": {"type": "string"}},
                "size": {"enum": [1, 2]},
                "due": {"type": ["string", "null"]},
                "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
                "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}},
                "either": {"anyOf": [
                    {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "string"}}},
                    {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "integer"}}},
                ]},
            },
            "$defs": {"row": {"type": "object", "properties": {"n": {"type": "number"}}}},
        }))
    }

    #[test]
    fn a_value_with_one_reading_is_fixed() {
        for (given, fixed) in [
            (json!({"数量": "5", "on": "True", "size": "2"}), json!({"数量": 5, "on": true, "size": 2})),
            (json!({"id": 1001, "limit": "7.0"}), json!({"id": "1001", "limit": 7})),
            (json!({"数量": null, "size": null, "due": null}), json!({"due": null})),
            (json!({"rows": "[{\"n\": \"2.5\"}, \"{}\"]"}), json!({"rows": [{"n": 2.5}, {}]})),
        ] {
            assert_eq!(schema().repair(given), fixed);
        }
    }

    #[test]
    fn a_valid_or_ambiguous_value_stays_as_it_is() {
        for given in [
            json!({"id": "5", "due": "null"}),
            json!({"id": 3.10}),
            json!({"数量": "5.5"}),
            json!({"数量": "007"}),
            json!({"数量": "1,000"}),
            json!({"数量": "123456789012345678901234"}),
            json!({"on": "1"}),
            json!({"set": {"email": null}}),
            json!({"rows": [null]}),
            json!({"either": {"a": "1", "b": "2"}}),
        ] {
            assert_eq!(schema().repair(given.clone()), given);
        }
    }
}
