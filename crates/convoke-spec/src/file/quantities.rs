//! Lengths of time and counts of tokens, as people write them.

use convoke_core::Millis;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use std::borrow::Cow;

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Duration(pub(crate) Millis);

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).map(Duration)
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "number"],
            "format": "duration-text",
            "examples": ["30s", "2m", "1h 30m", "7d"],
        })
    }
}

/// `500ms`, `1h 30m`, `7 days`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Millis, String> {
    let text = text.trim().to_lowercase();
    let spelled = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.clone() };
    let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    let length = spelled.parse::<jiff::Span>().and_then(|span| span.to_duration(days_are_24_hours)).ok();
    let length = length.and_then(|length| std::time::Duration::try_from(length).ok());
    length
        .map(Millis::from)
        .ok_or_else(|| format!("`{text}` is not a length of time, such as 30s, 2m, 1h or 7d"))
}

/// The shape check has already turned `128k` into a number.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct TokenCount(pub(crate) u64);

impl JsonSchema for TokenCount {
    fn schema_name() -> Cow<'static, str> {
        "TokenCount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["integer", "string"],
            "format": "token-count",
            "minimum": 1,
            "examples": [8192, "128k", "1m"],
        })
    }
}

/// `128k` is 128,000, which is on the safe side where a provider means 131,072. `text` is in lower case.
pub(crate) fn parse_token_count(text: &str) -> Option<f64> {
    let units = [("k", 1e3), ("m", 1e6), ("万", 1e4)];
    let (number, unit) = units.into_iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    Some((number.trim().parse::<f64>().ok()? * unit).round())
}
