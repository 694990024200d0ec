//! Repairs messages that are not quite valid JSON. rmcp would drop them, and the call would wait until its time-out.
//!
//! JavaScript writes half of an emoji when it cuts a string, and Python writes `NaN`. Such a message is repaired.
//! A reply that still cannot be read becomes an error that gives the cause.

use super::MAX_MESSAGE_BYTES;
use convoke_core::data::value;
use serde_json::{Value, json};
use std::borrow::Cow;
use std::io::Cursor;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::io::StreamReader;

/// JSON has no such numbers, so they become text.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Returns the message as rmcp should see it. A valid one is unchanged, unless rmcp would round one of its numbers.
pub(super) fn repair(message: &str) -> Cow<'_, str> {
    if !message.trim_start().starts_with('{') {
        return message.into();
    }
    if let Ok(parsed) = serde_json::from_str::<Value>(message) {
        // rmcp would round a whole number that is too long for 64 bits, so it is passed on as text.
        if value::has_rounded_number(&parsed["result"]["structuredContent"])
            && let Ok(exact) = value::parse(message)
        {
            return exact.to_string().into();
        }
        return message.into();
    }
    let Scan { json, id, has_method } = scan(message);
    match (serde_json::from_str::<Value>(&json), id) {
        (Err(reason), Some(id)) if !has_method => {
            unreadable_reply(&id, &reason.to_string()).to_string().into()
        }
        _ => json.into(),
    }
}

/// A JSON-RPC error to stand in for a reply that cannot be read.
pub(super) fn unreadable_reply(id: &Value, reason: &str) -> Value {
    let error = json!({"code": -32603, "message": format!("its reply is not valid JSON-RPC: {reason}")});
    json!({"jsonrpc": "2.0", "id": id, "error": error})
}

/// Repairs each line of a server's stdout. A line that is too long passes unchanged, for rmcp to refuse.
pub(super) fn repair_lines(output: impl AsyncRead + Send + Unpin + 'static) -> impl AsyncRead + Send + Unpin {
    let lines =
        futures::stream::try_unfold((BufReader::new(output), true), async |(mut output, at_line_start)| {
            let mut line = Vec::new();
            if (&mut output).take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
                return Ok::<_, std::io::Error>(None);
            }
            let at_line_end = line.ends_with(b"\n");
            if at_line_start && at_line_end {
                line = format!("{}\n", repair_line(&line)).into_bytes();
            }
            Ok(Some((Cursor::new(line), (output, at_line_end))))
        });
    StreamReader::new(Box::pin(lines))
}

fn repair_line(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    if std::str::from_utf8(line).is_err()
        && text.starts_with('{')
        && let Scan { id: Some(id), has_method: false, .. } = scan(&text)
    {
        return unreadable_reply(&id, "it is not UTF-8").to_string();
    }
    repair(text.trim_end()).into()
}

/// What [`scan`] makes of an invalid message.
#[derive(Default)]
struct Scan {
    /// The repaired text, which may still be invalid.
    json: String,
    /// The `id` of the outermost object.
    id: Option<Value>,
    /// Whether the outermost object has a `method`, and so is not a reply.
    has_method: bool,
}

/// Copies a message one character at a time, and repairs its strings and its non-finite numbers.
fn scan(mut rest: &str) -> Scan {
    let mut scan = Scan::default();
    let mut depth = 0_usize;
    while let Some(c) = rest.chars().next() {
        if let Some(word) = NOT_FINITE.iter().find(|word| rest.starts_with(**word)) {
            scan.json.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        let start = scan.json.len();
        scan.json.push(c);
        rest = &rest[c.len_utf8()..];
        match c {
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            '"' => rest = copy_string(rest, &mut scan.json),
            _ => {}
        }
        match (&scan.json[start..], rest.trim_start().strip_prefix(':')) {
            ("\"id\"", Some(value)) if depth == 1 => {
                scan.id = value.split([',', '}']).next().and_then(|id| serde_json::from_str(id).ok());
            }
            ("\"method\"", Some(_)) if depth == 1 => scan.has_method = true,
            _ => {}
        }
    }
    scan
}

/// Copies a string up to its closing quote, and returns the text after that. It replaces lone surrogates and escapes
/// control characters.
fn copy_string<'a>(mut rest: &'a str, json: &mut String) -> &'a str {
    let escaped_unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(c) = rest.chars().next() {
        let (length, replacement) = match (c, escaped_unit(rest)) {
            (_, Some(0xD800..=0xDBFF)) if matches!(escaped_unit(&rest[6..]), Some(0xDC00..=0xDFFF)) => {
                (12, None)
            }
            (_, Some(0xD800..=0xDFFF)) => (6, Some(char::REPLACEMENT_CHARACTER.to_string())),
            ('\\', _) => (1 + rest[1..].chars().next().map_or(0, char::len_utf8), None),
            (..' ', _) => (1, Some(format!("\\u{:04x}", c as u32))),
            _ => (c.len_utf8(), None),
        };
        *json += replacement.as_deref().unwrap_or(&rest[..length]);
        rest = &rest[length..];
        if c == '"' {
            break;
        }
    }
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(message: &str) -> Value {
        serde_json::from_str(&repair(message)).unwrap()
    }

    #[test]
    fn an_unambiguous_mistake_is_repaired() {
        let message = "{\"id\": 1, \"result\": [\"\\ud83d\\ude00 a\\ud83d\", \"NaN \\\" \t\\\\ud83d\", NaN, -Infinity]}";
        assert_eq!(read(message)["result"], json!(["😀 a\u{fffd}", "NaN \" \t\\ud83d", "NaN", "-Infinity"]));
    }

    #[test]
    fn a_reply_in_another_encoding_is_an_error() {
        assert!(repair_line(b"{\"id\": 1, \"result\": \"\xb5\xda\"}\n").contains("it is not UTF-8"));
    }

    #[test]
    fn any_other_reply_fails_its_own_call() {
        let deep = format!(r#"{{"result": {}{}, "id": "x"}}"#, "[".repeat(200), "]".repeat(200));
        for (message, id) in [(r#"{"result": {"id": 9, "a": 'b'}, "id": 7}"#, json!(7)), (&deep, json!("x"))]
        {
            let reply = read(message);
            assert_eq!(reply["id"], id);
            assert!(reply["error"]["message"].as_str().unwrap().contains("not valid JSON"));
        }
    }

    #[test]
    fn a_long_number_in_structured_content_keeps_its_digits() {
        let reply = read(
            r#"{"id": 1, "result": {"structuredContent": {"parcel": 12345678901234567890123, "kg": 1e30}}}"#,
        );
        assert_eq!(
            reply["result"]["structuredContent"],
            json!({"parcel": "12345678901234567890123", "kg": 1e30})
        );
    }
}
