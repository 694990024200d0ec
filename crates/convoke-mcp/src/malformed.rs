//! Messages from a server that are not quite JSON. rmcp drops those, and the call would then wait until its time-out.
//!
//! JavaScript writes half of an emoji when it cuts a string, and Python writes `NaN`. Such a message is corrected.
//! A reply that still cannot be read becomes an error that gives the cause.

use crate::MESSAGE_BYTES;
use convoke_core::value;
use serde_json::{Value, json};
use std::borrow::Cow;
use std::io::Cursor;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::io::StreamReader;

/// JSON has no such numbers, so they become text.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

pub(crate) fn corrected(message: &str) -> Cow<'_, str> {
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
        (Err(why), Some(id)) if !has_method => unreadable_reply(&id, &why.to_string()).to_string().into(),
        _ => json.into(),
    }
}

pub(crate) fn unreadable_reply(id: &Value, why: &str) -> Value {
    let error = json!({"code": -32603, "message": format!("its reply is not valid JSON-RPC: {why}")});
    json!({"jsonrpc": "2.0", "id": id, "error": error})
}

/// A server's output with each line corrected. A line that is too long passes as it is, for rmcp to refuse.
pub(crate) fn corrected_lines(
    output: impl AsyncRead + Send + Unpin + 'static,
) -> impl AsyncRead + Send + Unpin {
    let lines =
        futures::stream::try_unfold((BufReader::new(output), true), async |(mut output, is_start)| {
            let mut line = Vec::new();
            if (&mut output).take(MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
                return Ok::<_, std::io::Error>(None);
            }
            let is_end = line.ends_with(b"\n");
            if is_start && is_end {
                line = format!("{}\n", corrected_line(&line)).into_bytes();
            }
            Ok(Some((Cursor::new(line), (output, is_end))))
        });
    StreamReader::new(Box::pin(lines))
}

fn corrected_line(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    if std::str::from_utf8(line).is_err()
        && text.starts_with('{')
        && let Scan { id: Some(id), has_method: false, .. } = scan(&text)
    {
        return unreadable_reply(&id, "it is not UTF-8").to_string();
    }
    corrected(text.trim_end()).into()
}

#[derive(Default)]
struct Scan {
    json: String,
    /// These two are of the outermost object.
    id: Option<Value>,
    has_method: bool,
}

fn scan(mut rest: &str) -> Scan {
    let (mut scan, mut depth) = (Scan::default(), 0_usize);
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

/// Copies up to the closing quote, and returns what follows it.
fn copy_string<'a>(mut rest: &'a str, json: &mut String) -> &'a str {
    let code = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(c) = rest.chars().next() {
        let (length, replacement) = match (c, code(rest)) {
            (_, Some(0xD800..=0xDBFF)) if matches!(code(&rest[6..]), Some(0xDC00..=0xDFFF)) => (12, None),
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
        serde_json::from_str(&corrected(message)).unwrap()
    }

    #[test]
    fn what_has_one_reading_is_corrected() {
        let message = "{\"id\": 1, \"result\": [\"\\ud83d\\ude00 a\\ud83d\", \"NaN \\\" \t\\\\ud83d\", NaN, -Infinity]}";
        assert_eq!(read(message)["result"], json!(["😀 a\u{fffd}", "NaN \" \t\\ud83d", "NaN", "-Infinity"]));
    }

    #[test]
    fn a_reply_in_another_encoding_is_an_error() {
        assert!(corrected_line(b"{\"id\": 1, \"result\": \"\xb5\xda\"}\n").contains("it is not UTF-8"));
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
