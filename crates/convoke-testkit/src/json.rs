//! Lenient readers for a request's JSON. A value that is missing or of the wrong type reads as empty.

use serde_json::Value;

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub(crate) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The text of a message's content, which is either a string or a list of parts.
pub(crate) fn content_text(content: &Value) -> String {
    content.as_str().map_or_else(|| join_text_parts(list(content)), str::to_owned)
}

pub(crate) fn join_text_parts(parts: &[Value]) -> String {
    parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
}
