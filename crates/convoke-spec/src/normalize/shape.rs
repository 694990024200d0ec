//! Validates a YAML tree against a JSON Schema, and converts it to the struct that the schema describes.
//!
//! Unlike an ordinary validator, it accepts what has only one possible meaning, such as another letter case,
//! a quoted number, or one value in place of a list. It also drops each invalid value, so that the rest of
//! the file can still be checked.
//!
//! A *form* is one alternative of a schema. A key that takes a name or a map has two forms.

use crate::diagnostic::{Diagnostics, KeyPath, suggestion};
use crate::file::{parse_duration, parse_token_count};
use crate::normalize::pasted::is_other_hosts_key;
use crate::syntax::yaml::{Entry, Node, NodeKind, normalize_key};
use convoke_core::data::text::{clip, listed, nearest};
use convoke_core::data::value::to_text;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().into()
}

/// Converts as much of the tree as is valid, and reports the rest. `schema` must be the schema of `T`.
pub(crate) fn deserialize_tree<T: DeserializeOwned + Default>(
    tree: &Node,
    schema: &Value,
    diagnostics: &mut Diagnostics,
) -> T {
    let json = Validator { root: schema, diagnostics }.convert_value(tree, schema, &KeyPath::default());
    serde_json::from_value(json.unwrap_or(json!({}))).unwrap_or_else(|error| {
        if !diagnostics.has_errors() {
            diagnostics.error(&KeyPath::default(), error.to_string(), None);
        }
        T::default()
    })
}

struct Validator<'a> {
    /// The whole schema, which `$ref`s point into.
    root: &'a Value,
    diagnostics: &'a mut Diagnostics,
}

impl<'a> Validator<'a> {
    /// The forms that a value may take, with references followed and null left out.
    fn forms(&self, schema: &'a Value) -> Vec<&'a Value> {
        if let Some(target) = schema["$ref"].as_str().and_then(|path| self.root.pointer(&path[1..])) {
            return self.forms(target);
        }
        match ["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema[key].as_array()) {
            Some(forms) => forms.iter().flat_map(|form| self.forms(form)).collect(),
            None if schema["type"] == "null" => Vec::new(),
            None => vec![schema],
        }
    }

    /// Converts a node to the JSON that `schema` expects. Returns `None` if the value is invalid or empty.
    fn convert_value(&mut self, node: &Node, schema: &'a Value, at: &KeyPath) -> Option<Value> {
        let forms = self.forms(schema);
        if forms.iter().any(|form| type_of(form).is_empty()) {
            return Some(node.to_json());
        }
        let form_of_type = |expected: &str| forms.iter().copied().find(|form| type_of(form) == expected);
        let scalar = forms.iter().copied().find(|form| !matches!(type_of(form), "object" | "array"));
        match (&node.kind, form_of_type("object"), form_of_type("array"), scalar) {
            (NodeKind::Scalar(Value::Null), ..) => None,
            (NodeKind::Map(entries), Some(form), ..) => self.convert_map(entries, form, at),
            (NodeKind::List(items), _, Some(form), _) => Some(self.convert_list(items, form, at)),
            (NodeKind::Scalar(value), _, _, Some(form)) => self.convert_scalar(value, node, form, &forms, at),
            (NodeKind::Scalar(_), _, Some(form), _) => {
                Some(self.convert_list(std::slice::from_ref(node), form, at))
            }
            (NodeKind::Map(_), _, Some(form), _) => {
                self.convert_value(node, &form["items"], at).map(|item| json!([item]))
            }
            _ => {
                self.report_wrong_kind(node, &forms, at);
                None
            }
        }
    }

    /// Reports a map, a list or a scalar where no form takes one.
    fn report_wrong_kind(&mut self, node: &Node, forms: &[&Value], at: &KeyPath) {
        let mut expected: Vec<_> = forms.iter().map(|form| describe(form)).collect();
        // Each value of an enum is a form of its own, and all are described alike.
        expected.dedup();
        let found = match node.kind {
            NodeKind::Map(_) => "a map",
            NodeKind::List(_) => "a list",
            NodeKind::Scalar(_) => "a single value",
        };
        let object_form = forms.iter().find(|form| type_of(form) == "object");
        let help = match (&node.kind, object_form.and_then(|form| form["properties"].as_object())) {
            (NodeKind::Map(_), _) => Some("If this is meant as text, put it in quotes.".into()),
            (_, Some(keys)) => Some(format!("Its keys are {}.", listed(keys.keys()))),
            _ => None,
        };
        self.diagnostics.error(at, format!("expected {}, and found {found}", expected.join(" or ")), help);
    }

    fn convert_list(&mut self, items: &[Node], form: &'a Value, at: &KeyPath) -> Value {
        items
            .iter()
            .enumerate()
            .filter_map(|(index, item)| self.convert_value(item, &form["items"], &at.key(index)))
            .collect()
    }

    /// Converts a map whose keys the user chooses, such as `agents` or `headers`.
    fn convert_open_map(&mut self, entries: &[Entry], value_schema: &'a Value, at: &KeyPath) -> Value {
        let holds_structs = self.forms(value_schema).iter().any(|form| form["properties"].is_object());
        let mut fields = Map::new();
        for Entry { key, value, .. } in entries {
            let at = at.key(key);
            if let Some(value) = self.convert_value(value, value_schema, &at) {
                fields.insert(key.clone(), value);
            } else if holds_structs {
                // A broken agent or step keeps its name, so that references to it are not reported too.
                fields.insert(key.clone(), json!({}));
            } else {
                self.diagnostics.incomplete(
                    &at,
                    format!("`{key}` has no value"),
                    "Give it one, or remove it.",
                );
            }
        }
        fields.into()
    }

    fn convert_map(&mut self, entries: &[Entry], form: &'a Value, at: &KeyPath) -> Option<Value> {
        let Some(known) = form["properties"].as_object() else {
            return Some(self.convert_open_map(entries, &form["additionalProperties"], at));
        };
        let mut fields = Map::new();
        for Entry { key, value, .. } in entries {
            let at = at.key(key);
            match known.iter().find(|(name, _)| normalize_key(name) == normalize_key(key)) {
                Some((name, _)) if fields.contains_key(name) => {
                    self.diagnostics.error(
                        &at.on_key(),
                        format!("`{name}` is given twice"),
                        Some("Keep one.".into()),
                    );
                }
                Some((name, schema)) => {
                    fields.extend(self.convert_value(value, schema, &at).map(|value| (name.clone(), value)))
                }
                None => self.report_unknown_key(key, form, &at),
            }
        }
        let required = form["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let missing: Vec<_> = required.filter(|key| !fields.contains_key(*key)).collect();
        if !missing.is_empty() {
            self.diagnostics.incomplete(at, format!("this needs {}", listed(&missing)), "Add it.");
            return None;
        }
        Some(fields.into())
    }

    /// An unknown key is an error, except in an MCP server's entry, which may be pasted from another host.
    /// Even there, a likely misspelling of one of Convoke's keys is an error.
    fn report_unknown_key(&mut self, key: &str, form: &Value, at: &KeyPath) {
        let allows_other_keys = form["additionalProperties"] != false;
        if allows_other_keys && is_other_hosts_key(key) {
            return;
        }
        let known = || form["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        let shown = clip(key, 80);
        if allows_other_keys && nearest(key, known()).is_none() {
            self.diagnostics.warn(
                &at.on_key(),
                format!("`{shown}` means nothing to Convoke, and is ignored"),
                None,
            );
        } else {
            self.diagnostics.error(
                &at.on_key(),
                format!("unknown key `{shown}`"),
                Some(suggestion(key, known())),
            );
        }
    }

    /// `form` is the first of `forms` that takes a scalar.
    fn convert_scalar(
        &mut self,
        value: &Value,
        node: &Node,
        form: &Value,
        forms: &[&Value],
        at: &KeyPath,
    ) -> Option<Value> {
        // `3.10` and `True` are taken as they were typed, and not as YAML understood them.
        let text = match self.diagnostics.text.get(node.span.clone()) {
            Some(typed) if !value.is_string() => typed.to_owned(),
            _ => to_text(value).into_owned(),
        };
        let choices: Vec<_> = forms
            .iter()
            .flat_map(|form| form["enum"].as_array().into_iter().flatten().chain(form.get("const")))
            .filter_map(Value::as_str)
            .collect();
        let word = text.trim().to_lowercase();
        let flag = match &*word {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        };
        if !choices.is_empty() && type_of(form) == "boolean" && flag.is_none() {
            let choice = choices.iter().find(|choice| normalize_key(choice) == normalize_key(&text));
            if choice.is_none() {
                let message =
                    format!("expected {}, true or false, and found `{}`", listed(&choices), clip(&text, 80));
                self.diagnostics.error(at, message, None);
            }
            return choice.map(|choice| Value::from(*choice));
        } else if !choices.is_empty() && type_of(form) != "boolean" {
            return self.convert_choice(&text, &choices, at);
        }
        let converted = match type_of(form) {
            "string" if form["format"] == "duration-text" && parse_duration(&text).is_err() => None,
            "string" => Some(Value::from(text.as_str())),
            "integer" => parse_number(value, &word, form)
                .filter(|number| number.fract() == 0.0)
                .map(|number| Value::from(number as i64)),
            "number" => parse_number(value, &word, form).map(Value::from),
            _ => flag.map(Value::from),
        };
        if converted.is_none() {
            let message = format!("expected {}, and found `{}`", describe(form), clip(&text, 80));
            self.diagnostics.error(at, message, None);
        }
        converted
    }

    /// Finds the value of an enum that `text` spells.
    fn convert_choice(&mut self, text: &str, choices: &[&str], at: &KeyPath) -> Option<Value> {
        if let Some(choice) = choices.iter().find(|choice| normalize_key(choice) == normalize_key(text)) {
            return Some(Value::from(*choice));
        }
        let help = suggestion(text, choices.iter().copied());
        self.diagnostics.error(at, format!("`{}` is not allowed here", clip(text, 80)), Some(help));
        None
    }
}

/// Reads a number in the range that `form` allows. `word` is the value's text, trimmed and in lower case.
fn parse_number(value: &Value, word: &str, form: &Value) -> Option<f64> {
    /// Every whole number up to this one is exact in an `f64`.
    const MAX_EXACT: f64 = 9e15;
    let mut number = value.as_f64();
    if number.is_none() && is_grouped(word) {
        number = word.replace(['_', ','], "").parse().ok();
    }
    if number.is_none() && form["format"] == "token-count" {
        number = parse_token_count(word);
    }
    let type_max = if form["format"] == "uint32" { f64::from(u32::MAX) } else { MAX_EXACT };
    let min = form["minimum"].as_f64().unwrap_or(f64::MIN);
    let max = form["maximum"].as_f64().unwrap_or(type_max);
    number.filter(|number| (min..=max).contains(number))
}

/// Whether any commas in a number separate thousands, as in `10,000`. In `0,27` they do not, and it is
/// refused.
fn is_grouped(number: &str) -> bool {
    !number.starts_with("0,") && number.split(',').skip(1).all(|group| group.len() == 3)
}

/// The JSON type that a form takes. It is empty if the form takes any value.
fn type_of(form: &Value) -> &str {
    form["type"].as_str().or_else(|| form["type"][0].as_str()).unwrap_or_default()
}

/// Describes a form for a message, after the word "expected".
fn describe(form: &Value) -> String {
    let least = form["minimum"].as_f64().map(|least| format!(" of {least} or more")).unwrap_or_default();
    match type_of(form) {
        "string" if form["format"] == "duration-text" => {
            "a length of time, such as 500ms, 30s, 2m, 1h or 7d".into()
        }
        "string" => "text".into(),
        "integer" if form["format"] == "token-count" => "a number of tokens, such as 8192 or 128k".into(),
        "integer" => format!("a whole number{least}"),
        "number" => format!("a number{least}"),
        "boolean" => "true or false".into(),
        "array" => "a list".into(),
        _ => "a map of keys and values".into(),
    }
}
