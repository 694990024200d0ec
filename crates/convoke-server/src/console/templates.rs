//! The console's templates and their filters. Every value is escaped, and only the `markdown` filter produces
//! HTML.

use crate::http::file_names::encode_segment;
use convoke_core::data::text::{clip, escape_controls};
use convoke_core::data::value::{to_pretty_text, to_text};
use convoke_core::{Millis, Time};
use jiff::Timestamp;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value as TemplateValue};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::{Value, json};
use std::sync::LazyLock;

/// The `pretty` filter truncates a longer value. Arguments to approve use `full_json`, and are never
/// truncated.
const MAX_SHOWN_CHARS: usize = 20_000;

static PAGES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut pages = Environment::new();
    macro_rules! add {
        ($($name:literal)*) => {$(
            let source = include_str!(concat!("pages/", $name));
            pages.add_template($name, source).expect("the pages are covered by tests");
        )*};
    }
    add!("layout.html" "parts.html" "signin.html" "problem.html" "runs.html" "new.html");
    add!("run.html" "task.html" "inbox.html" "cluster.html" "usage.html" "audit.html");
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
    pages.add_filter("clip", |value: TemplateValue, chars: usize| {
        if value.is_none() { String::new() } else { clip(&to_text(&json!(value)), chars).into_owned() }
    });
    pages.add_filter("words", |name: &str| name.replace('_', " "));
    pages.add_filter("url_segment", |text: &str| encode_segment(text));
    pages.add_filter("ms", |length: u64| Millis(length).to_string());
    pages.add_filter("count", group_digits);
    pages.add_filter("money", |cost: Option<f64>, is_partial: TemplateValue| {
        let suffix = if is_partial.is_true() { " (partial)" } else { "" };
        cost.map_or("–".into(), |cost| format!("{cost:.*}{suffix}", if cost < 1.0 { 4 } else { 2 }))
    });
    pages.add_filter("until", |start: &str, end: Option<&str>| {
        end.map_or_else(convoke_store::now, parse_time).since(parse_time(start)).to_string()
    });
    pages.add_filter("markdown", markdown);
    pages
});

pub(super) fn render(name: &str, values: &Value) -> Result<String, minijinja::Error> {
    PAGES.get_template(name)?.render(TemplateValue::from(Serde(values)))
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

/// Renders untrusted Markdown. HTML is shown as text. Links and images become their labels, so that nothing
/// is loaded or linked to.
fn markdown(text: &str) -> TemplateValue {
    let text = escape_controls(text);
    let events =
        Parser::new_ext(&text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).filter_map(|event| {
            match event {
                Event::InlineHtml(tag) if &*tag == "<br>" => Some(Event::HardBreak),
                Event::Html(html) | Event::InlineHtml(html) => Some(Event::Text(html)),
                Event::Start(Tag::Link { .. } | Tag::Image { .. })
                | Event::End(TagEnd::Link | TagEnd::Image) => None,
                // Alignment would be written as a style, which the page's policy forbids.
                Event::Start(Tag::Table(_)) => Some(Event::Start(Tag::Table(Vec::new()))),
                other => Some(other),
            }
        });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    TemplateValue::from_safe_string(html)
}
