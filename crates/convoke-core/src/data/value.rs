//! Parsing and inspecting the JSON values that travel between tasks, without losing the digits of long
//! numbers.

use crate::data::error::message_error;
use crate::data::id::digest;
use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;
use std::borrow::Cow;

/// The deepest value taken from outside. It leaves the journal room to wrap a value and still read it back.
pub const MAX_DEPTH: usize = 64;
/// The most significant digits that a float is ever written with.
const F64_DIGITS: usize = 17;

message_error! {
    /// Text is not valid JSON, or a value is nested too deeply.
    pub struct ValueError;
}

/// Returns a string as it is, and any other value as JSON.
pub fn to_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// Returns a string as it is, and any other value as indented JSON.
pub fn to_pretty_text(value: &Value) -> String {
    value.as_str().map_or_else(|| format!("{value:#}"), Into::into)
}

/// Parses JSON from a person, a model or a tool. A whole number too long for 64 bits, such as a parcel's
/// tracking number, becomes text rather than lose its digits.
pub fn parse(text: &str) -> Result<Value, ValueError> {
    let value = check_depth(serde_json::from_str(text).map_err(ValueError::new)?)?;
    if !has_rounded_number(&value) {
        return Ok(value);
    }
    let is_whole = |number: &str| !number.contains(['.', 'e', 'E']);
    serde_json::from_str(text).and_then(|raw| parse_raw(raw, &is_whole)).map_err(ValueError::new)
}

/// Like [`parse`], for JSON that a person typed. The error has a hint for the punctuation of a Chinese input
/// method.
pub fn parse_user_input(text: &str) -> Result<Value, ValueError> {
    let hint = if text.contains(['“', '”', '：', '，']) {
        ". Its quotes, colons and commas must be the plain ASCII ones"
    } else {
        ""
    };
    parse(text).map_err(|error| ValueError::new(format!("{error}{hint}")))
}

/// Parses text as a value only if writing that value gives the same text again, so `3.10` and `1e5` give
/// `None`. A list or a map is always parsed, since templates need its parts. Inside one, a number that would
/// lose digits becomes a string.
pub fn parse_lossless(text: &str) -> Option<Value> {
    let value = parse(text).ok().filter(|value| !value.is_number() || to_text(value) == text.trim())?;
    if !leaves(&value).any(Value::is_f64) {
        return Some(value);
    }
    parse_raw(serde_json::from_str(text).ok()?, &loses_digits).ok()
}

/// Whether the nearest float, written with as many digits, is another number.
fn loses_digits(number: &str) -> bool {
    let digits = |number: &str| {
        number
            .split(['e', 'E'])
            .next()
            .unwrap_or_default()
            .replace(['-', '.'], "")
            .trim_matches('0')
            .to_owned()
    };
    let written = digits(number);
    let float = number.parse::<f64>().unwrap_or_default();
    let decimals = written.len().saturating_sub(1);
    !number.contains(['.', 'e', 'E'])
        || written.len() > F64_DIGITS
        || digits(&format!("{float:.decimals$e}")) != written
}

/// Whether `value` holds a number too large for 64 bits, which parsing has rounded to a float.
pub fn has_rounded_number(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_rounded_number),
        Value::Object(fields) => fields.values().any(has_rounded_number),
        leaf => leaf.is_f64() && leaf.as_f64().is_some_and(|number| number.abs() >= i64::MAX as f64),
    }
}

/// Parses `raw`. A number that would become a float stays a string where `keeps_text` says so.
fn parse_raw(raw: &RawValue, keeps_text: &dyn Fn(&str) -> bool) -> serde_json::Result<Value> {
    let text = raw.get();
    match text.as_bytes().first() {
        Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(text)?
            .into_iter()
            .map(|item| parse_raw(item, keeps_text))
            .collect(),
        Some(b'{') => serde_json::from_str::<IndexMap<String, &RawValue>>(text)?
            .into_iter()
            .map(|(key, field)| Ok((key, parse_raw(field, keeps_text)?)))
            .collect(),
        _ => {
            let value: Value = serde_json::from_str(text)?;
            Ok(if value.is_f64() && keeps_text(text) { text.into() } else { value })
        }
    }
}

/// Returns `value`, unless it is nested more than [`MAX_DEPTH`] levels deep.
pub fn check_depth(value: Value) -> Result<Value, ValueError> {
    fn fits(value: &Value, room: usize) -> bool {
        match value {
            Value::Array(items) => room > 0 && items.iter().all(|item| fits(item, room - 1)),
            Value::Object(fields) => room > 0 && fields.values().all(|field| fits(field, room - 1)),
            _ => true,
        }
    }
    if fits(&value, MAX_DEPTH) {
        Ok(value)
    } else {
        Err(ValueError::new(format!("it is nested more than {MAX_DEPTH} levels deep")))
    }
}

/// The value at a dotted path of field names and list positions. The empty path is the value itself.
pub fn at<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').filter(|part| !part.is_empty()).try_fold(value, |value, part| match value {
        Value::Array(items) => items.get(part.parse::<usize>().ok()?),
        other => other.get(part),
    })
}

/// Everything in `value` that is not a list or a map.
pub fn leaves(value: &Value) -> Box<dyn Iterator<Item = &Value> + '_> {
    match value {
        Value::Array(items) => Box::new(items.iter().flat_map(leaves)),
        Value::Object(fields) => Box::new(fields.values().flat_map(leaves)),
        leaf => Box::new(std::iter::once(leaf)),
    }
}

/// A hash that does not depend on the order of keys.
pub fn fingerprint(mut value: Value) -> String {
    value.sort_all_objects();
    digest(value.to_string().as_bytes())
}

/// The name that a variant without fields has in JSON.
pub fn variant_name(choice: &impl serde::Serialize) -> String {
    to_text(&serde_json::json!(choice)).into_owned()
}

/// Deserializes an optional field so that an explicit null is `Some(Value::Null)`, and not `None`.
pub fn even_if_null<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Option<Value>, D::Error> {
    serde::Deserialize::deserialize(field).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_a_float_would_change_is_read_as_text() {
        let read = parse_lossless("[99999999999999.99, 0.10000000000000001, 19.90, 0.0, 1e-7]").unwrap();
        assert_eq!(read, serde_json::json!(["99999999999999.99", 0.1, 19.9, 0.0, 1e-7]));
    }
}
