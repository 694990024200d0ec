//! Durations and token counts, in the forms that people write them.

use convoke_core::Millis;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use std::borrow::Cow;

/// A length of time in the cluster file.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Duration {
    pub(crate) millis: Millis,
}

/// The error for a text that is not a duration.
#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not a length of time, such as 30s, 2m, 1h or 7d")]
pub struct DurationError {
    text: String,
}

impl TryFrom<String> for Duration {
    type Error = DurationError;

    fn try_from(text: String) -> Result<Self, DurationError> {
        Ok(Duration { millis: parse_duration(&text)? })
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A length of time, such as `500ms`, `1h 30m` or `7 days`. A bare number is seconds.",
            "type": ["string", "number"],
            "format": "duration-text",
            "examples": ["30s", "2m", "1h 30m", "7d"],
        })
    }
}

/// Parses a duration such as `500ms`, `1h 30m` or `7 days`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Millis, DurationError> {
    let text = text.trim().to_lowercase();
    let with_unit = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.clone() };
    let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    let signed = with_unit.parse::<jiff::Span>().and_then(|span| span.to_duration(days_are_24_hours)).ok();
    let duration = signed.and_then(|signed| std::time::Duration::try_from(signed).ok());
    duration.map(Millis::from).ok_or(DurationError { text })
}

/// A number of tokens in the cluster file. The `shape` stage has already turned `128k` into a number.
#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
pub(crate) struct TokenCount {
    pub(crate) count: u64,
}

impl JsonSchema for TokenCount {
    fn schema_name() -> Cow<'static, str> {
        "TokenCount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A number of tokens, such as `8192`, `128k` or `1m`. `128k` is 128,000.",
            "type": ["integer", "string"],
            "format": "token-count",
            "minimum": 1,
            "examples": [8192, "128k", "1m"],
        })
    }
}

/// Parses a lower-case count with a unit. `128k` is 128,000, which is on the safe side where a provider means
/// 131,072.
pub(crate) fn parse_token_count(text: &str) -> Option<f64> {
    let units = [("k", 1e3), ("m", 1e6), ("万", 1e4)];
    let (number, unit) = units.into_iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    Some((number.trim().parse::<f64>().ok()? * unit).round())
}
