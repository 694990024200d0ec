//! Parses Markdown, but keeps the text that its rules would hide or take for a mark, as in `30*40*50` and `3~5`.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use std::ops::Range;

fn parser(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH)
}

/// A line such as `[note]: text` would define a link, and not be shown.
pub(super) fn with_definitions_shown(text: &str) -> String {
    let parser = parser(text);
    let mut starts: Vec<_> = parser.reference_definitions().iter().map(|(_, own)| own.span.start).collect();
    starts.sort_unstable();
    let mut shown = String::with_capacity(text.len() + starts.len());
    let mut end = 0;
    for start in starts {
        shown.extend([&text[end..start], "\\"]);
        end = start;
    }
    shown + &text[end..]
}

pub(super) fn events(text: &str) -> impl Iterator<Item = Event<'_>> {
    let mut cell_end = 0;
    parser(text).into_offset_iter().flat_map(move |(event, range)| {
        let end = match &event {
            Event::Start(tag) => tag.to_end(),
            Event::End(end) => *end,
            _ => return vec![event],
        };
        if let Some(mark) = mark_that_is_text(text, end, &range) {
            return vec![Event::Text(mark.into())];
        }
        match event {
            Event::End(TagEnd::TableCell) => cell_end = range.end,
            // A row with more cells than the header would lose them.
            Event::End(TagEnd::TableRow) => {
                let rest = text.get(cell_end..range.end).unwrap_or_default().trim().trim_matches('|').trim();
                if !rest.is_empty() {
                    let cell = [
                        Event::Start(Tag::TableCell),
                        Event::Text(rest.into()),
                        Event::End(TagEnd::TableCell),
                    ];
                    return cell.into_iter().chain([event]).collect();
                }
            }
            _ => {}
        }
        vec![event]
    })
}

fn mark_that_is_text(text: &str, kind: TagEnd, range: &Range<usize>) -> Option<&'static str> {
    let marked = &text[range.clone()];
    let is_operand = |c: char| c.is_ascii_alphanumeric() || c == ')';
    let is_operator = |mark: &str| {
        text[..range.start].ends_with(is_operand)
            && marked.strip_prefix(mark).is_some_and(|rest| rest.starts_with(|c| is_operand(c) || c == '('))
            && text[range.end..].starts_with(|c: char| c.is_ascii_alphanumeric() || c == '(')
    };
    match kind {
        TagEnd::Strikethrough if !marked.starts_with("~~") => Some("~"),
        TagEnd::Emphasis if is_operator("*") => Some("*"),
        TagEnd::Strong if is_operator("**") => Some("**"),
        _ => None,
    }
}
