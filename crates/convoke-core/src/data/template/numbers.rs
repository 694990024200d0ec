//! Numbers that arrive as text, as they do from a CSV file or a database's decimal column.

use super::invalid;
use crate::data::text::clip;
use minijinja::{Error, Value};

/// What may stand before or after the digits of an amount.
const UNITS: &str = "$ € £ ¥ ￥ ₹ ₩ ₽ 元 万 亿 円 % USD EUR GBP CNY RMB JPY HKD CAD AUD CHF INR";

/// What a value is, as far as comparisons and arithmetic are concerned.
pub(super) enum Reading {
    /// A number, or text that spells one.
    Number(Value),
    /// Text such as `$9.50` or `1,200`. It is never converted, because separators differ between countries and
    /// units may differ between values.
    Formatted,
    /// Null or blank text.
    Blank,
    /// Other text with a digit, such as a date, a version or an id.
    Code,
    /// Text with no digit, such as `N/A`, or a value that is not text.
    Other,
}

impl Reading {
    pub(super) fn of(value: &Value) -> Reading {
        match value.as_str().map(str::trim) {
            None if value.is_number() => Reading::Number(value.clone()),
            None if value.is_none() => Reading::Blank,
            Some("") => Reading::Blank,
            Some(text) if text.contains(|c: char| c.is_ascii_digit()) => match parse(text) {
                Some(number) => Reading::Number(number),
                None if is_formatted(text) => Reading::Formatted,
                None => Reading::Code,
            },
            _ => Reading::Other,
        }
    }
}

fn parse(text: &str) -> Option<Value> {
    if let Ok(whole) = text.parse::<i128>() {
        return Some(whole.into());
    }
    text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from)
}

fn is_formatted(text: &str) -> bool {
    let bare = UNITS.split(' ').fold(text.to_owned(), |text, unit| text.replace(unit, ""));
    let bare = bare.trim_matches(|c: char| c.is_whitespace() || "+-−()".contains(c));
    let is_separator = |c: char| ",'’\u{a0}\u{202f}".contains(c);
    // With only dots and spaces between its digits, text may be a date, a version or a phone number.
    let is_marked = bare.len() < text.len() || bare.contains(is_separator);
    is_marked && bare.chars().all(|c| c.is_ascii_digit() || is_separator(c) || c == '.' || c == ' ')
}

/// The error for a value that is used where a number is needed.
pub(super) fn not_a_number(value: &Value) -> Error {
    let shown = clip(&format!("{value:?}"), 40).into_owned();
    match Reading::of(value) {
        Reading::Formatted => {
            invalid(format!("{shown} is not a plain number. Remove its unit and separators with `replace`"))
        }
        _ => invalid(format!("{shown} cannot be used as a number")),
    }
}
