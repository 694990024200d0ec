//! The console's templates and their filters. Every value is escaped. The only HTML that a template is given comes from
//! `markdown`, under a key that ends in `html`.

use super::assets;
use super::language::Language;
use crate::error::{ApiError, Result};
use crate::http::file_names::encode_segment;
use convoke_core::data::text::{clip, escape_controls};
use convoke_core::data::value::{to_pretty_text, to_text};
use convoke_core::{Millis, Time, format_cost};
use jiff::Timestamp;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, HtmlEscape, UndefinedBehavior, Value as TemplateValue};
use serde_json::{Value, json};
use std::sync::LazyLock;

/// The `pretty` filter truncates a longer value. Arguments to approve use `full_json`, and are never
/// truncated.
const MAX_SHOWN_CHARS: usize = 20_000;

macro_rules! sources {
    ($($name:literal)*) => { [$((concat!($name, ".html"), include_str!(concat!("pages/", $name, ".html")))),*] };
}

pub(super) const SOURCES: &[(&str, &str)] = &sources!(
    "audit" "chat" "cluster" "inbox" "layout" "new" "problem" "run" "runs" "signin" "usage"
    "parts/answer" "parts/basics" "parts/card" "parts/changes" "parts/fields" "parts/graph" "parts/preview" "parts/retry" "parts/task" "parts/turn"
);

static ENGLISH: LazyLock<Environment<'static>> = LazyLock::new(|| environment(Language::English));
static CHINESE: LazyLock<Environment<'static>> = LazyLock::new(|| environment(Language::Chinese));

fn environment(language: Language) -> Environment<'static> {
    let mut pages = Environment::new();
    for (name, source) in SOURCES {
        pages.add_template(name, source).expect("the pages are covered by tests");
    }
    pages.add_global("language", TemplateValue::from(Serde(language)));
    pages.add_global("assets", TemplateValue::from_safe_string(assets::FOLDER.clone()));
    pages.add_function("t", move |text: &str, values: Kwargs| translate(language, text, &values));
    pages.set_undefined_behavior(UndefinedBehavior::Chainable);
    pages.set_formatter(|out, state, value| match value.as_str() {
        Some(text) if !value.is_safe() => {
            minijinja::escape_formatter(out, state, &escape_controls(text).into())
        }
        _ if value.is_none() => Ok(()),
        _ => minijinja::escape_formatter(out, state, value),
    });
    pages.add_filter("pretty", |value: TemplateValue| {
        clip(&to_pretty_text(&json!(value)), MAX_SHOWN_CHARS).into_owned()
    });
    pages.add_filter("full_json", |value: TemplateValue| format!("{:#}", json!(value)));
    pages.add_filter("one_line_json", |value: TemplateValue| json!(value).to_string());
    pages.add_filter("clip", |value: TemplateValue, chars: usize| {
        if value.is_none() { String::new() } else { clip(&to_text(&json!(value)), chars).into_owned() }
    });
    pages.add_filter("url_segment", |text: &str| encode_segment(text));
    pages.add_filter("ms", |length: u64| Millis(length).to_string());
    pages.add_filter("count", group_digits);
    pages.add_filter("cost", |cost: f64| if cost < 1.0 { format_cost(cost) } else { format!("{cost:.2}") });
    pages.add_filter("until", |start: &str, end: Option<&str>| {
        end.map_or_else(convoke_store::now, parse_time).since(parse_time(start)).to_string()
    });
    pages
}

pub(super) fn render(language: Language, name: &str, values: &Value) -> Result<String> {
    let pages = if language == Language::Chinese { &*CHINESE } else { &*ENGLISH };
    let html = pages.get_template(name).and_then(|page| page.render(TemplateValue::from(Serde(values))));
    html.map_err(|error| ApiError::new(500, "internal", format!("the page cannot be made: {error:#}")))
}

/// The function `t`. It translates a text and fills in its `{names}`. In English, `one` is the text for a `count` of 1.
fn translate(
    language: Language,
    text: &str,
    values: &Kwargs,
) -> std::result::Result<TemplateValue, minijinja::Error> {
    let is_one = values.peek::<TemplateValue>("count").is_ok_and(|count| count.to_string() == "1");
    let singular =
        if is_one && language == Language::English { values.peek::<Option<&str>>("one")? } else { None };
    let mut html = String::new();
    for (position, part) in singular.unwrap_or(language.translate(text)).split(['{', '}']).enumerate() {
        let value = if position % 2 == 0 { part.into() } else { values.peek::<TemplateValue>(part)? };
        let text = value.to_string();
        html += &if value.is_safe() { text } else { HtmlEscape(&escape_controls(&text)).to_string() };
    }
    Ok(TemplateValue::from_safe_string(html))
}

fn parse_time(text: &str) -> Time {
    Time(text.parse::<Timestamp>().map_or(0, Timestamp::as_millisecond))
}

fn group_digits(count: u64) -> String {
    if count < 1_000 {
        count.to_string()
    } else {
        format!("{},{:03}", group_digits(count / 1_000), count % 1_000)
    }
}
