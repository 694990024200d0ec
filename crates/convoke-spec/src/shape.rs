//! Holds the tree to the file's JSON Schema. Unlike a validator, it forgives what has only one meaning (letter
//! case, a quoted number, one value for a list), and it drops what is wrong so that the rest can be checked.

use crate::diagnostic::{At, Findings, suggestion};
use crate::yaml::{Entry, Kind, Node, plain_key};
use convoke_core::text::{clip, listed, nearest};
use convoke_core::value::to_text;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().into()
}

/// As much of the tree as fits `schema`, which is that of `T`.
pub(crate) fn read<T: DeserializeOwned + Default>(tree: &Node, schema: &Value, findings: &mut Findings) -> T {
    let shaped = Walker { root: schema, findings }.value(tree, schema, &At::default());
    serde_json::from_value(shaped.unwrap_or(json!({}))).unwrap_or_else(|error| {
        if !findings.has_errors() {
            findings.error(&At::default(), error.to_string(), None);
        }
        T::default()
    })
}

struct Walker<'a> {
    root: &'a Value,
    findings: &'a mut Findings,
}

impl<'a> Walker<'a> {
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

    /// `None` where the value is wrong or is left empty.
    fn value(&mut self, node: &Node, schema: &'a Value, at: &At) -> Option<Value> {
        let forms = self.forms(schema);
        if forms.iter().any(|form| type_of(form).is_empty()) {
            return Some(node.to_json());
        }
        let of = |wanted: &str| forms.iter().copied().find(|form| type_of(form) == wanted);
        let scalar = forms.iter().copied().find(|form| !matches!(type_of(form), "object" | "array"));
        match (&node.kind, of("object"), of("array"), scalar) {
            (Kind::Scalar(Value::Null), ..) => None,
            (Kind::Map(entries), Some(form), ..) => self.map(entries, form, at),
            (Kind::List(items), _, Some(form), _) => Some(self.list(items, form, at)),
            (Kind::Scalar(value), _, _, Some(form)) => self.scalar(value, node, form, &forms, at),
            (Kind::Scalar(_), _, Some(form), _) => Some(self.list(std::slice::from_ref(node), form, at)),
            (Kind::Map(_), _, Some(form), _) => {
                self.value(node, &form["items"], at).map(|item| json!([item]))
            }
            _ => {
                let wanted: Vec<_> = forms.iter().map(|form| describe(form)).collect();
                let found = match node.kind {
                    Kind::Map(_) => "a map",
                    Kind::List(_) => "a list",
                    Kind::Scalar(_) => "a single value",
                };
                let help = match (&node.kind, of("object").and_then(|form| form["properties"].as_object())) {
                    (Kind::Map(_), _) => Some("If this is meant as text, put it in quotes.".into()),
                    (_, Some(keys)) => Some(format!("Its keys are {}.", listed(keys.keys()))),
                    _ => None,
                };
                self.findings.error(at, format!("expected {}, and found {found}", wanted.join(" or ")), help);
                None
            }
        }
    }

    fn list(&mut self, items: &[Node], form: &'a Value, at: &At) -> Value {
        (0..)
            .zip(items)
            .filter_map(|(index, item)| self.value(item, &form["items"], &at.key(index)))
            .collect()
    }

    fn map(&mut self, entries: &[Entry], form: &'a Value, at: &At) -> Option<Value> {
        let mut fields = Map::new();
        let Some(known) = form["properties"].as_object() else {
            for Entry { key, value, .. } in entries {
                let (values, at) = (&form["additionalProperties"], at.key(key));
                // A broken agent or step keeps its name, so that what refers to it is not reported too.
                let named = self.forms(values).iter().any(|form| form["properties"].is_object());
                let value = self.value(value, values, &at).or_else(|| named.then(|| json!({})));
                if value.is_none() {
                    self.findings.lacks(&at, format!("`{key}` has no value"), "Give it one, or remove it.");
                }
                fields.extend(value.map(|value| (key.clone(), value)));
            }
            return Some(fields.into());
        };
        for Entry { key, value, .. } in entries {
            let at = at.key(key);
            match known.iter().find(|(name, _)| plain_key(name) == plain_key(key)) {
                Some((name, _)) if fields.contains_key(name) => {
                    self.findings.error(
                        &at.on_key(),
                        format!("`{name}` is given twice"),
                        Some("Keep one.".into()),
                    );
                }
                Some((name, schema)) => {
                    fields.extend(self.value(value, schema, &at).map(|value| (name.clone(), value)))
                }
                None => self.stranger(key, form, &at),
            }
        }
        let required = form["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let absent: Vec<_> = required.filter(|key| !fields.contains_key(*key)).collect();
        if !absent.is_empty() {
            self.findings.lacks(at, format!("this needs {}", listed(&absent)), "Add it.");
        }
        absent.is_empty().then(|| fields.into())
    }

    /// An entry pasted from another host keeps that host's keys, but a slip for one of ours is still an error.
    fn stranger(&mut self, key: &str, form: &Value, at: &At) {
        let known = || form["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        let shown = clip(key, 80);
        if form["additionalProperties"] != false
            && nearest(key, known()).is_none_or(|_| crate::file::is_foreign(key))
        {
            if !crate::file::is_foreign(key) {
                self.findings.warn(
                    &at.on_key(),
                    format!("`{shown}` means nothing to Convoke, and is ignored"),
                    None,
                );
            }
        } else {
            self.findings.error(
                &at.on_key(),
                format!("unknown key `{shown}`"),
                Some(suggestion(key, known())),
            );
        }
    }

    fn scalar(
        &mut self,
        value: &Value,
        node: &Node,
        form: &Value,
        forms: &[&Value],
        at: &At,
    ) -> Option<Value> {
        // `3.10` and `True` are text as they were typed, not as YAML understood them.
        let typed = self.findings.text.get(node.span.clone()).filter(|_| !value.is_string());
        let text = typed.map_or_else(|| to_text(value).into_owned(), str::to_owned);
        let word = text.trim().to_lowercase();
        let choices = forms
            .iter()
            .flat_map(|form| form["enum"].as_array().into_iter().flatten().chain(form.get("const")));
        let choices: Vec<_> = choices.filter_map(Value::as_str).collect();
        if !choices.is_empty() {
            let choice = choices.iter().find(|choice| plain_key(choice) == plain_key(&text));
            if choice.is_none() {
                self.findings.error(
                    at,
                    format!("`{}` is not allowed here", clip(&text, 80)),
                    Some(suggestion(&text, choices.clone())),
                );
            }
            return choice.map(|choice| (*choice).into());
        }
        let number = value
            .as_f64()
            .or_else(|| word.replace(['_', ','], "").parse().ok().filter(|_| is_grouped(&word)));
        let number = match form["format"].as_str() {
            Some("token-count") => number.or_else(|| crate::file::parse_token_count(&word)),
            _ => number,
        };
        let range = form["minimum"].as_f64().unwrap_or(f64::MIN)
            ..=form["maximum"].as_f64().unwrap_or(if form["format"] == "uint32" {
                u32::MAX.into()
            } else {
                9e15
            });
        let number = number.filter(|number| range.contains(number));
        let read = match type_of(form) {
            "string" if form["format"] == "duration-text" => {
                crate::parse_duration(&text).ok().map(|_| text.clone().into())
            }
            "string" => Some(text.clone().into()),
            "integer" => number.filter(|number| number.fract() == 0.0).map(|number| (number as i64).into()),
            "number" => number.map(Value::from),
            _ => match &*word {
                "true" | "yes" | "on" => Some(true.into()),
                "false" | "no" | "off" => Some(false.into()),
                _ => None,
            },
        };
        if read.is_none() {
            self.findings.error(
                at,
                format!("expected {}, and found `{}`", describe(form), clip(&text, 80)),
                None,
            );
        }
        read
    }
}

/// `10,000` is a number. `0,27` is not guessed at.
fn is_grouped(number: &str) -> bool {
    !number.starts_with("0,") && number.split(',').skip(1).all(|group| group.len() == 3)
}

/// Empty if any value will do.
fn type_of(form: &Value) -> &str {
    form["type"].as_str().or_else(|| form["type"][0].as_str()).unwrap_or_default()
}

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
