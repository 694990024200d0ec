//! Prepares schemas for constrained decoding, in which a server enforces the schema token by token.

use super::{COMBINATORS, drafts, merge_all_of, visit_schemas};
use serde_json::Value;

/// Returns the schema with unnamed keys forbidden, because a small model invents keys if it is allowed
/// to.
pub(crate) fn closed(schema: &Value) -> Value {
    let mut schema = merge_all_of(drafts::to_draft_2020_12(schema));
    visit_schemas(&mut schema, &mut |fields| {
        let extended = COMBINATORS
            .iter()
            .chain(&["$ref", "patternProperties"])
            .any(|keyword| fields.contains_key(*keyword));
        let required =
            fields.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        let complete = fields
            .get("properties")
            .is_some_and(|named| required.into_iter().all(|name| named.get(name).is_some()));
        if complete && !extended {
            fields.entry("additionalProperties").or_insert(false.into());
        }
        if let Some(Value::String(pattern)) = fields.get_mut("pattern") {
            *pattern = exclude_escaped_characters(pattern);
        }
    });
    schema
}

/// Narrows a pattern's `.` and `[^…]` to the characters that JSON writes as they are. Grammar engines mishandle
/// the others: llama.cpp lets a quote end the string in mid-pattern, and llguidance lets a barred backslash by.
fn exclude_escaped_characters(pattern: &str) -> String {
    const ESCAPED: &str = r#"[^\x00-\x1f\\""#;
    let mut narrowed = String::new();
    let mut rest = pattern;
    let mut in_class = false;
    while let Some(first) = rest.chars().next() {
        // A backslash and the character after it are copied together.
        let mut width = first.len_utf8();
        if first == '\\' {
            width += rest[width..].chars().next().map_or(0, char::len_utf8);
        }
        let (length, written) = match rest.as_bytes() {
            [b'.', ..] if !in_class => (1, format!("{ESCAPED}]")),
            [b'[', b'^', b'-', ..] if !in_class => (3, format!(r"{ESCAPED}\x2d")),
            [b'[', b'^', ..] if !in_class => (2, ESCAPED.into()),
            _ => (width, rest[..width].into()),
        };
        in_class = first == '[' || in_class && first != ']';
        narrowed += &written;
        rest = &rest[length..];
    }
    narrowed
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_grammars_pattern_admits_nothing_that_json_escapes() {
        let narrowed = |pattern: &str| closed(&json!({"pattern": pattern}))["pattern"].clone();
        assert_eq!(narrowed("^甲.+$"), r#"^甲[^\x00-\x1f\\"]+$"#);
        assert_eq!(narrowed("[^,.][^-a]"), r#"[^\x00-\x1f\\",.][^\x00-\x1f\\"\x2da]"#);
        for plain in [r"\d\.\d", r"[.\]^.]\[^", r"\"] {
            assert_eq!(narrowed(plain), plain);
        }
    }
}
