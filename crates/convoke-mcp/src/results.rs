//! A result as a value: its structured content, else its lone text parsed as JSON, else its text. An image or
//! other binary content is a file value, and a result with files is a list of its parts. A model is shown all the
//! parts, with the text as it was sent.

use crate::Outcome;
use crate::toolbox::VERSION;
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::pause::{Pause, Question};
use convoke_core::schema::Schema;
use convoke_core::{File, FileVersion, Secrets, value};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) fn plain(value: Value) -> Outcome {
    value::bounded(value).map_or_else(Outcome::Error, |value| Outcome::Value {
        value,
        verbatim: None,
        version: None,
        blobs: Vec::new(),
    })
}

/// `result` is that of a tool, a resource or a prompt.
pub(crate) fn outcome(mut result: Value, tool: &str) -> Outcome {
    let listed = |key: &str| result[key].as_array().into_iter().flatten();
    let blocks = listed("content")
        .chain(listed("contents"))
        .chain(listed("messages").map(|message| &message["content"]));
    let (mut parts, mut blobs) = (Vec::new(), Vec::new());
    for block in blocks {
        let block = block.get("resource").unwrap_or(block);
        let bytes = block
            .get("data")
            .or(block.get("blob"))
            .and_then(Value::as_str)
            .map(|data| BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")));
        let text = block
            .get("text")
            .filter(|text| !text.is_null())
            .or(Some(block).filter(|block| !block.is_object()));
        parts.push(match (text, bytes) {
            (Some(text), _) => value::to_text(text).into(),
            (None, Some(Ok(bytes))) => {
                let media_type =
                    block["mimeType"].as_str().unwrap_or("application/octet-stream").to_ascii_lowercase();
                let mut file = File::new(String::new(), media_type, &bytes);
                file.name = name(block, tool, &file);
                blobs.push((file.file.clone(), bytes));
                json!(file)
            }
            (None, Some(Err(_))) => "[Binary content that is not valid base64]".into(),
            (None, None) => {
                let name = value::to_text(block.get("name").unwrap_or(&block["type"]));
                let about =
                    block["description"].as_str().map(|about| format!(" {about}")).unwrap_or_default();
                format!("[{name}: {}]{about}", value::to_text(&block["uri"])).into()
            }
        });
    }
    // Some servers send their value bare, where the protocol wants a list of parts.
    let bare = if result.is_object() {
        result.get("content").filter(|content| !content.is_array()).or(result.get("toolResult"))
    } else {
        Some(&result)
    };
    parts.extend(bare.filter(|bare| !bare.is_null()).map(|bare| value::to_text(bare).into()));
    let structured =
        result.get_mut("structuredContent").map(Value::take).filter(|content| !content.is_null());
    let structured = structured.and_then(|content| value::bounded(content).ok());
    let parsed = if let [Value::String(text)] = &parts[..] { value::read(text) } else { None };
    parts.extend(structured.clone().filter(|content| !repeats(content, &parts)));
    let text = parts.iter().map(value::to_text).collect::<Vec<_>>().join("\n");
    if result["isError"] == true {
        return Outcome::Error(if text.is_empty() {
            "the tool failed, and gave no reason".into()
        } else {
            text
        });
    }
    let version = FileVersion::deserialize(&result["_meta"][VERSION]).ok();
    if !blobs.is_empty() {
        let value = if parts.len() == 1 { parts.remove(0) } else { parts.into() };
        return Outcome::Value { value, verbatim: None, version, blobs };
    }
    // Its text has the digits that a long number has lost here.
    let structured = structured.filter(|content| parsed.is_none() || !value::has_rounded_number(content));
    let Some(value) = structured.or(parsed) else {
        return Outcome::Value { value: text.into(), verbatim: None, version, blobs };
    };
    Outcome::Value { verbatim: (value::to_text(&value) != text).then_some(text), value, version, blobs }
}

/// Whether the structured content says only what the parts do. Servers are told to send it as text too, and the
/// Python SDK wraps any result that is not an object in `result`.
fn repeats(structured: &Value, parts: &[Value]) -> bool {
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

/// The last part of its URI, or else a name made from the tool's.
fn name(block: &Value, tool: &str, file: &File) -> String {
    let given = block["uri"]
        .as_str()
        .and_then(|uri| uri.rsplit('/').next())
        .filter(|name| name.contains('.') && convoke_core::text::is_inner_path(name));
    let extension = file
        .media_type
        .rsplit('/')
        .next()
        .and_then(|kind| kind.split(['+', ';']).next())
        .filter(|kind| convoke_core::text::is_name(kind) && kind.len() <= 4);
    let stem = convoke_core::text::prefix(tool, 40).replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
    given.map_or_else(|| format!("{stem}-{}.{}", &file.file[..8], extension.unwrap_or("bin")), Into::into)
}

pub(crate) fn masked(outcome: Outcome, secrets: &Secrets) -> Outcome {
    match outcome {
        Outcome::Value { value, verbatim, version, blobs } => {
            // The mask keeps a file's length, so a format with offsets in it still opens.
            let blobs = blobs.into_iter().map(|(hash, bytes)| (hash, secrets.mask_bytes(bytes)));
            Outcome::Value {
                value: secrets.mask_value(value),
                verbatim: verbatim.map(|text| secrets.mask(text)),
                version,
                blobs: blobs.collect(),
            }
        }
        Outcome::Error(why) => Outcome::Error(secrets.mask(why)),
        Outcome::Fault(why) => Outcome::Fault(secrets.mask(why)),
        Outcome::Lost(why) => Outcome::Lost(secrets.mask(why)),
        Outcome::Gone => Outcome::Gone,
        Outcome::Paused(Pause { held, questions, state }) => {
            let mask = |Question { message, form }| Question {
                message: secrets.mask(message),
                form: form.map(|form| Schema::new(secrets.mask_value(Value::clone(form.json())))),
            };
            Outcome::Paused(Pause {
                held,
                questions: questions.into_iter().map(|(key, question)| (key, mask(question))).collect(),
                state: secrets.mask_value(state),
            })
        }
    }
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
            assert!(matches!(outcome(result, "tool"), Outcome::Value { value, .. } if value == expected));
        }
    }
}
