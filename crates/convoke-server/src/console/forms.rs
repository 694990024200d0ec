//! Turns a JSON Schema and a value into a form's fields: for a run's input, a call's arguments or a server's question.
//! `parts/fields.html` shows them, and `fields.js` reads them back. What fits no field is edited as JSON.

use convoke_core::data::text::escape_controls;
use convoke_core::data::value::to_text;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// An object below this depth is edited as JSON, which also ends a schema that refers to itself.
const MAX_DEPTH: usize = 3;
const MAX_REFERENCES: usize = 16;
const MAX_FIELDS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Text,
    Number,
    Integer,
    /// One of `choices`.
    Choice,
    /// Any number of `choices`.
    Choices,
    /// A list of texts, one on each line.
    Lines,
    Group,
    Json,
}

#[derive(Debug, Serialize)]
pub(super) struct Field {
    name: String,
    /// The name as JSON, since a page would not give back every character of it.
    key: String,
    title: Option<String>,
    help: Option<String>,
    kind: Kind,
    is_required: bool,
    is_nullable: bool,
    /// The value as JSON. It is sent as it is unless the person changes the field.
    original: Option<String>,
    /// What the field shows at first.
    text: String,
    minimum: Option<f64>,
    maximum: Option<f64>,
    pattern: Option<String>,
    choices: Vec<Choice>,
    fields: Vec<Field>,
}

#[derive(Debug, Serialize)]
struct Choice {
    json: String,
    label: String,
    is_chosen: bool,
}

/// With no `value`, the form is a new one that starts with the schema's defaults.
pub(super) fn build(schema: Option<&Value>, value: Option<&Value>) -> Field {
    let root = schema.unwrap_or(&Value::Null);
    Builder { root, room: MAX_FIELDS }.field(
        "",
        root,
        value,
        Place { is_required: true, uses_defaults: value.is_none(), depth: 0 },
    )
}

/// How a field stands in its form.
struct Place {
    is_required: bool,
    uses_defaults: bool,
    depth: usize,
}

struct Builder<'a> {
    root: &'a Value,
    /// How many more fields there may be.
    room: usize,
}

impl Builder<'_> {
    /// Follows references, and takes `null` out of the alternatives. Returns the schema, and whether it allowed `null`.
    fn simplify(&self, schema: &Value) -> (Value, bool) {
        let mut own = schema.as_object().cloned().unwrap_or_default();
        let mut is_nullable = own.get("nullable") == Some(&Value::Bool(true));
        for _ in 0..MAX_REFERENCES {
            for key in ["type", "enum", "anyOf", "oneOf"] {
                let Some(Value::Array(options)) = own.get_mut(key) else { continue };
                let is_null = |option: &Value| {
                    option.is_null() || option["type"] == "null" || key == "type" && option == "null"
                };
                is_nullable |= options.extract_if(.., |option| is_null(option)).count() > 0;
            }
            if let Some(Value::Array(types)) = own.get("type")
                && let [only] = &types[..]
            {
                own.insert("type".into(), only.clone());
            }
            let Some(inner) = self.take_inner(&mut own) else { break };
            for (key, value) in inner.as_object().into_iter().flatten().filter(|(key, _)| *key != "title") {
                own.entry(key).or_insert_with(|| value.clone());
            }
        }
        (own.into(), is_nullable)
    }

    /// Removes a reference, or a list with one alternative, and returns what it stands for.
    fn take_inner(&self, schema: &mut Map<String, Value>) -> Option<Value> {
        if let Some(reference) = schema.remove("$ref") {
            return self.root.pointer(reference.as_str()?.strip_prefix('#')?).cloned();
        }
        let has_one =
            |key: &&str| schema.get(*key).and_then(Value::as_array).is_some_and(|options| options.len() == 1);
        let key = ["anyOf", "oneOf", "allOf"].into_iter().find(has_one)?;
        Some(schema.remove(key)?[0].take())
    }

    fn field(
        &mut self,
        name: &str,
        schema: &Value,
        value: Option<&Value>,
        Place { is_required, uses_defaults, depth }: Place,
    ) -> Field {
        let (schema, is_nullable) = self.simplify(schema);
        let value = value.or(if uses_defaults { schema.get("default") } else { None });
        let given = value.filter(|value| !value.is_null());
        let items = self.simplify(&schema["items"]).0;
        let options = choices_of(if schema["type"] == "array" { &items } else { &schema });
        let mut kind = kind_of(&schema, &items, !options.is_empty(), given);
        let described = schema["properties"].as_object().into_iter().flat_map(Map::keys);
        let others = given.and_then(Value::as_object).into_iter().flat_map(Map::keys);
        let names: Vec<_> =
            described.chain(others.filter(|name| schema["properties"].get(name).is_none())).collect();
        let is_too_large = depth > MAX_DEPTH || names.is_empty() || names.len() > self.room;
        if kind == Kind::Group && is_too_large || !given.is_none_or(|given| can_show(kind, &options, given)) {
            kind = Kind::Json;
        }
        let mut fields = Vec::new();
        if kind == Kind::Group {
            self.room -= names.len();
            // Any other group that is left as it is sends its own value, so it must not show its fields' defaults.
            let uses_defaults = uses_defaults && is_required && !is_nullable && value.is_none();
            for name in names {
                let is_needed =
                    schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
                let own = given.and_then(|given| given.get(name));
                fields.push(self.field(
                    name,
                    &schema["properties"][name],
                    own,
                    Place { is_required: is_needed, uses_defaults, depth: depth + 1 },
                ));
            }
        }
        let choice = |(option, label): (Value, String)| Choice {
            is_chosen: given.is_some_and(|given| {
                *given == option || given.as_array().is_some_and(|all| all.contains(&option))
            }),
            json: option.to_string(),
            label,
        };
        Field {
            name: name.into(),
            key: json!(name).to_string(),
            title: schema["title"].as_str().map(Into::into),
            help: schema["description"].as_str().map(Into::into),
            kind,
            is_required,
            is_nullable,
            original: value.map(Value::to_string),
            text: given.map(|given| text_of(kind, given)).unwrap_or_default(),
            minimum: schema["minimum"].as_f64(),
            maximum: schema["maximum"].as_f64(),
            pattern: schema["pattern"].as_str().map(Into::into),
            choices: options.into_iter().map(choice).collect(),
            fields,
        }
    }
}

/// Each allowed value and its label, if the schema lists them.
fn choices_of(schema: &Value) -> Vec<(Value, String)> {
    let labelled = |value: &Value, label: &Value| {
        (value.clone(), to_text(if label.is_string() { label } else { value }).into_owned())
    };
    if let Some(values) = schema["enum"].as_array() {
        return values
            .iter()
            .enumerate()
            .map(|(index, value)| labelled(value, &schema["enumNames"][index]))
            .collect();
    }
    if let Some(options) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
        let constant = |option: &Value| Some(labelled(option.get("const")?, &option["title"]));
        return options.iter().map(constant).collect::<Option<_>>().unwrap_or_default();
    }
    match schema.get("const") {
        Some(value) => vec![labelled(value, &Value::Null)],
        None if schema["type"] == "boolean" => {
            [true, false].map(|flag| (flag.into(), flag.to_string())).into()
        }
        None => Vec::new(),
    }
}

/// Where the schema names no single type, the value's own type counts.
fn kind_of(schema: &Value, items: &Value, has_choices: bool, given: Option<&Value>) -> Kind {
    match (schema["type"].as_str(), given) {
        (Some("array"), _) if has_choices => Kind::Choices,
        _ if has_choices => Kind::Choice,
        (Some("array"), _) if items["type"] == "string" => Kind::Lines,
        (Some("integer"), _) => Kind::Integer,
        (Some("number"), _) | (None, Some(Value::Number(_))) => Kind::Number,
        (Some("string"), _) | (None, Some(Value::String(_))) => Kind::Text,
        (Some("object"), _) | (None, Some(Value::Object(_))) => Kind::Group,
        (None, None) if schema["properties"].is_object() => Kind::Group,
        _ => Kind::Json,
    }
}

/// Whether a field of this kind shows exactly the value, and hides no part of it.
fn can_show(kind: Kind, options: &[(Value, String)], value: &Value) -> bool {
    let is_option = |value: &Value| options.iter().any(|(option, _)| option == value);
    let is_plain = |text: &str| escape_controls(text) == text;
    let is_line =
        |text: &str| is_plain(text) && !text.is_empty() && !text.contains('\n') && text.trim() == text;
    match (kind, value) {
        (Kind::Text, Value::String(text)) => is_plain(text),
        (Kind::Choice, value) => is_option(value),
        (Kind::Choices, Value::Array(items)) => {
            items.iter().enumerate().all(|(index, item)| is_option(item) && !items[..index].contains(item))
        }
        (Kind::Lines, Value::Array(items)) => items.iter().all(|item| item.as_str().is_some_and(is_line)),
        (Kind::Number | Kind::Integer, Value::Number(_))
        | (Kind::Group, Value::Object(_))
        | (Kind::Json, _) => true,
        _ => false,
    }
}

fn text_of(kind: Kind, value: &Value) -> String {
    match (kind, value) {
        (Kind::Json, _) => format!("{value:#}"),
        (Kind::Lines, Value::Array(items)) => items.iter().map(to_text).collect::<Vec<_>>().join("\n"),
        (Kind::Group, _) => String::new(),
        _ => to_text(value).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;

    fn kinds(form: &Field) -> Vec<(Kind, bool)> {
        form.fields.iter().map(|field| (field.kind, field.is_nullable)).collect()
    }

    #[test]
    fn references_and_nullable_types_get_their_own_fields() {
        let schema = json!({"$defs": {"Size": {"enum": ["S", "M"]}, "Loop": {"$ref": "#/$defs/Loop"}}, "properties": {
            "a": {"anyOf": [{"$ref": "#/$defs/Size"}, {"type": "null"}]},
            "b": {"type": ["number", "null"]},
            "c": {"type": "array", "items": {"$ref": "#/$defs/Size"}},
            "d": {"oneOf": [{"const": 1, "title": "One"}, {"const": 2}]},
            "e": {"$ref": "#/$defs/Loop"},
            "f": {"allOf": [{"$ref": "#"}]},
        }});
        let expected = [
            (Choice, true),
            (Number, true),
            (Choices, false),
            (Choice, false),
            (Json, false),
            (Group, false),
        ];
        assert_eq!(kinds(&build(Some(&schema), None)), expected);
    }

    #[test]
    fn no_part_of_a_value_is_hidden() {
        let schema = json!({"properties": {
            "a": {"enum": ["S"]}, "b": {"type": "string"}, "c": {"type": "array", "items": {"type": "string"}},
        }});
        let form =
            build(Some(&schema), Some(&json!({"a": "XL", "b": "x\u{202e}y", "c": ["a\nb"], "unlisted": 7})));
        assert_eq!(kinds(&form), [(Json, false), (Json, false), (Json, false), (Number, false)]);
    }

    #[test]
    fn a_group_shows_only_the_defaults_that_it_would_send() {
        let group =
            |kind: Value| json!({"type": kind, "properties": {"retries": {"type": "integer", "default": 3}}});
        let schema = json!({"required": ["a", "b"], "properties": {"a": group(json!("object")), "b": group(json!(["object", "null"]))}});
        let form = build(Some(&schema), None);
        assert_eq!(Vec::from_iter(form.fields.iter().map(|group| &*group.fields[0].text)), ["3", ""]);
    }
}
