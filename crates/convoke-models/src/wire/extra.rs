//! Merges a model's `extra` setting, which holds raw fields for the provider's API, into a request.

use convoke_core::config::provider::Wire;
use serde_json::{Map, Value};

/// The lists that `extra` adds to. It replaces any other list.
const ADDED_TO: [&str; 2] = ["tools", "include"];

/// Where other wires keep the fields that Chat Completions also has. People often write `extra` from that
/// API's documentation.
const MOVED: &[(Wire, &str, &[&str])] = &[
    (Wire::Responses, "reasoning_effort", &["reasoning", "effort"]),
    (Wire::Responses, "verbosity", &["text", "verbosity"]),
    (Wire::Responses, "response_format", &["text", "format"]),
    (Wire::Responses, "max_tokens", &["max_output_tokens"]),
    (Wire::Responses, "max_completion_tokens", &["max_output_tokens"]),
    (Wire::Ollama, "reasoning_effort", &["think"]),
    (Wire::Ollama, "max_tokens", &["options", "num_predict"]),
    (Wire::Ollama, "temperature", &["options", "temperature"]),
    (Wire::Ollama, "top_p", &["options", "top_p"]),
    (Wire::Ollama, "seed", &["options", "seed"]),
    (Wire::Ollama, "stop", &["options", "stop"]),
    (Wire::Ollama, "frequency_penalty", &["options", "frequency_penalty"]),
    (Wire::Ollama, "presence_penalty", &["options", "presence_penalty"]),
];

/// A field that is null in either `settings` or `extra` is left out.
pub(super) fn merge(mut settings: Value, extra: &Map<String, Value>, wire: Wire) -> Value {
    for (key, value) in extra {
        let moved = MOVED.iter().find(|(to, from, _)| *to == wire && from == key);
        let own_path = [key.as_str()];
        let path = moved.map_or(&own_path[..], |(.., path)| path);
        let value = match (path, value) {
            (["think"], Value::String(effort)) if effort == "none" => false.into(),
            (["options", "stop"], Value::String(_)) => vec![value.clone()].into(),
            (["text", "format"], _) if value["json_schema"].is_object() => {
                let mut format = value["json_schema"].clone();
                format["type"] = "json_schema".into();
                format
            }
            _ => value.clone(),
        };
        let nested = path.iter().rev().fold(value, |inner, key| Value::from_iter([(*key, inner)]));
        merge_into(&mut settings, nested, "");
    }
    if let Some(fields) = settings.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    settings
}

fn merge_into(ours: &mut Value, theirs: Value, key: &str) {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for (key, value) in theirs {
                if value.is_null() {
                    ours.shift_remove(&key);
                } else {
                    merge_into(ours.entry(&key).or_insert(Value::Null), value, &key);
                }
            }
        }
        (Value::Array(ours), Value::Array(mut theirs)) if ADDED_TO.contains(&key) => {
            theirs.retain(|item| !ours.contains(item));
            ours.extend(theirs);
        }
        (ours, theirs) => *ours = theirs,
    }
}
