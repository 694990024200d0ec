//! Converts an MCP result to the JSON value that Convoke stores.
//!
//! The value is the result's structured content if it has any, or else its only text parsed as JSON, or else its text.
//! Images and other binary content become file values, and a result with files is a list of its parts. A model is
//! shown all the parts, with the text as it was sent.

use crate::outcome::ToolOutcome;
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::data::value;
use convoke_core::{FileRef, FileVersion};
use convoke_toolbox::{NAME_META_KEY, VERSION_META_KEY};
use serde::Deserialize;
use serde_json::{Value, json};

/// The outcome for a value that the client has put together itself, such as a list of resources.
pub(super) fn from_value(value: Value) -> ToolOutcome {
    match value::check_depth(value) {
        Ok(value) => ToolOutcome::Value { value, verbatim: None, version: None, blobs: Vec::new() },
        Err(error) => ToolOutcome::Error(error.to_string()),
    }
}

/// The outcome for the result of calling a tool, reading a resource or getting a prompt.
pub(super) fn from_result(mut result: Value, tool: &str) -> ToolOutcome {
    let mut parts = Vec::new();
    let mut blobs = Vec::new();
    for block in content_blocks(&result) {
        parts.push(convert_block(block, tool, &mut blobs));
    }
    if let Some(bare) = bare_value(&result) {
        parts.push(value::to_text(bare).into());
    }
    let structured = match result.get_mut("structuredContent").map(Value::take) {
        None | Some(Value::Null) => None,
        Some(content) => value::check_depth(content).ok(),
    };
    let parsed = if let [Value::String(text)] = &parts[..] { value::parse_lossless(text) } else { None };
    if let Some(content) = &structured
        && !duplicates_parts(content, &parts)
    {
        parts.push(content.clone());
    }
    let text = parts.iter().map(value::to_text).collect::<Vec<_>>().join("\n");
    if result["isError"] == true {
        return ToolOutcome::Error(if text.is_empty() {
            "the tool failed, and gave no reason".into()
        } else {
            text
        });
    }
    let version = FileVersion::deserialize(&result["_meta"][VERSION_META_KEY]).ok();
    if !blobs.is_empty() {
        let value = if parts.len() == 1 { parts.remove(0) } else { parts.into() };
        return ToolOutcome::Value { value, verbatim: None, version, blobs };
    }
    // If a long number was rounded in the structured content, the text is preferred, since it has all the digits.
    let structured = structured.filter(|content| parsed.is_none() || !value::has_rounded_number(content));
    let Some(value) = structured.or(parsed) else {
        return ToolOutcome::Value { value: text.into(), verbatim: None, version, blobs };
    };
    let verbatim = if value::to_text(&value) == text { None } else { Some(text) };
    ToolOutcome::Value { value, verbatim, version, blobs }
}

/// A tool's result has its blocks in `content`, a resource's in `contents`, and a prompt's in `messages`.
fn content_blocks(result: &Value) -> Vec<&Value> {
    let items = |key: &str| result[key].as_array().into_iter().flatten();
    items("content")
        .chain(items("contents"))
        .chain(items("messages").map(|message| &message["content"]))
        .collect()
}

/// Some servers send a bare value where the protocol requires a list of blocks.
fn bare_value(result: &Value) -> Option<&Value> {
    let bare = if result.is_object() {
        result.get("content").filter(|content| !content.is_array()).or(result.get("toolResult"))?
    } else {
        result
    };
    if bare.is_null() { None } else { Some(bare) }
}

/// Converts one content block to text or to a file value. A file's hash and content are added to `blobs`.
fn convert_block(block: &Value, tool: &str, blobs: &mut Vec<(String, Vec<u8>)>) -> Value {
    let block = block.get("resource").unwrap_or(block);
    if !block.is_object() {
        return value::to_text(block).into();
    }
    if !block["text"].is_null() {
        return value::to_text(&block["text"]).into();
    }
    let Some(data) = block.get("data").or(block.get("blob")).and_then(Value::as_str) else {
        // This is a link to a resource, or a kind of block that Convoke does not know.
        let name = value::to_text(block.get("name").unwrap_or(&block["type"]));
        let description = block["description"].as_str().map(|text| format!(" {text}")).unwrap_or_default();
        return format!("[{name}: {}]{description}", value::to_text(&block["uri"])).into();
    };
    let Ok(bytes) = BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")) else {
        return "[Binary content that is not valid base64]".into();
    };
    let media_type = block["mimeType"].as_str().unwrap_or("application/octet-stream").to_ascii_lowercase();
    let mut file = FileRef::new(String::new(), media_type, &bytes);
    file.name = file_name(block, tool, &file);
    blobs.push((file.file.clone(), bytes));
    json!(file)
}

/// Whether the structured content only repeats the parts. The specification tells servers to send it as text too, and
/// the Python SDK wraps any result that is not an object in `result`.
fn duplicates_parts(structured: &Value, parts: &[Value]) -> bool {
    let is_same = |content: &Value, part: &Value| {
        content == part
            || part.as_str().is_some_and(|text| {
                let is_content = |parsed: Value| parsed == *content;
                serde_json::from_str(text).is_ok_and(is_content) || value::parse(text).is_ok_and(is_content)
            })
    };
    let wrapped =
        structured.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.get("result"));
    let is_each_part = |items: &Vec<Value>| {
        !parts.is_empty()
            && items.len() == parts.len()
            && items.iter().zip(parts).all(|(item, part)| is_same(item, part))
    };
    parts.iter().any(|part| is_same(structured, part) || wrapped.is_some_and(|inner| is_same(inner, part)))
        || wrapped.and_then(Value::as_array).is_some_and(is_each_part)
}

/// Names a file after the last part of its URI or the name in its `_meta`, or else after the tool and the file's hash.
fn file_name(block: &Value, tool: &str, file: &FileRef) -> String {
    let given = block["uri"]
        .as_str()
        .or(block["_meta"][NAME_META_KEY].as_str())
        .and_then(|uri| uri.rsplit('/').next())
        .filter(|name| name.contains('.') && convoke_core::data::text::is_inner_path(name));
    let extension = file
        .media_type
        .rsplit('/')
        .next()
        .and_then(|kind| kind.split(['+', ';']).next())
        .filter(|kind| convoke_core::data::text::is_name(kind) && kind.len() <= 4);
    let stem =
        convoke_core::data::text::prefix(tool, 40).replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
    given.map_or_else(|| format!("{stem}-{}.{}", &file.file[..8], extension.unwrap_or("bin")), Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_outside_the_protocols_list_of_parts_is_kept() {
        for (result, expected) in [
            (json!({"content": "done"}), json!("done")),
            (json!({"content": ["done"]}), json!("done")),
            (json!("done"), json!("done")),
            (json!({"toolResult": {"id": 7}}), json!({"id": 7})),
            (json!({"content": [{"type": "text", "text": 5}]}), json!(5)),
        ] {
            assert!(
                matches!(from_result(result, "tool"), ToolOutcome::Value { value, .. } if value == expected)
            );
        }
    }
}
