//! Renders Markdown for a terminal while it streams in. A line is rendered as soon as it is complete, so it can be
//! printed for good. Only a table waits for its end, because its columns depend on all its rows.

use super::wrap::{Span, wrap};
use console::{Alignment, Style, colors_enabled, measure_text_width, pad_str, strip_ansi_codes};
use convoke_core::data::text::escape_controls;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use std::ops::Range;

/// A table's columns are narrowed to fit the terminal, but not below this.
const NARROWEST_COLUMN: usize = 8;
const ZERO_WIDTH_SPACE: char = '\u{200b}';
const CHINESE_PUNCTUATION: &str = "，。、；：！？（）【】《》「」『』“”‘’";

#[derive(Clone, Default)]
pub(super) struct MarkdownStream {
    /// The line that has not ended yet.
    partial: String,
    /// The marks that opened the code block, while one is open.
    fence: Option<String>,
    /// The lines of what may be a table.
    table: Vec<String>,
}

impl MarkdownStream {
    /// Takes the next piece of text, and returns the lines that it completes.
    pub(super) fn push(&mut self, text: &str, width: usize) -> Vec<String> {
        let mut lines = Vec::new();
        for piece in text.split_inclusive('\n') {
            self.partial += piece;
            if piece.ends_with('\n') {
                self.end_line(width, &mut lines);
            }
        }
        lines
    }

    /// Returns the remaining lines.
    pub(super) fn finish(mut self, width: usize) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.partial.is_empty() {
            self.end_line(width, &mut lines);
        }
        lines.extend(render_table(&self.table, width));
        lines
    }

    fn end_line(&mut self, width: usize, lines: &mut Vec<String>) {
        let line = escape_controls(std::mem::take(&mut self.partial).trim_end()).replace('\t', "    ");
        let text = line.trim_start();
        if let Some(fence) = &self.fence {
            if text.starts_with(fence.as_str()) && text.chars().all(|c| fence.contains(c)) {
                self.fence = None;
                lines.push(Style::new().dim().apply_to(&line).to_string());
            } else {
                lines.push(Style::new().cyan().apply_to(&line).to_string());
            }
        } else if text.starts_with('|') {
            self.table.push(text.to_owned());
        } else {
            lines.extend(render_table(&std::mem::take(&mut self.table), width));
            self.fence = opening_fence(text);
            if self.fence.is_some() {
                lines.push(Style::new().dim().apply_to(&line).to_string());
            } else {
                lines.extend(render_line(&line, width));
            }
        }
    }
}

fn opening_fence(text: &str) -> Option<String> {
    let mark = text.chars().next().filter(|c| matches!(c, '`' | '~'))?;
    let language = text.trim_start_matches(mark);
    let fence = &text[..text.len() - language.len()];
    (fence.len() >= 3 && !language.contains('`')).then(|| fence.to_owned())
}

/// Renders a heading, a rule, a quote, a list's item or a line of a paragraph.
fn render_line(line: &str, width: usize) -> Vec<String> {
    let text = line.trim_start();
    let indent = &line[..line.len() - text.len()];
    if text.len() >= 3 && ['-', '*', '_'].iter().any(|mark| text.chars().all(|c| c == *mark)) {
        return vec![Style::new().dim().apply_to("─".repeat(width.min(40))).to_string()];
    }
    let (mark, rest) = text.split_once(' ').unwrap_or((text, ""));
    let is_number = mark.strip_suffix(['.', ')']).is_some_and(|digits| digits.parse::<u32>().is_ok());
    let (marker, body, style) = match mark {
        "#" | "##" => (String::new(), rest, Style::new().bold().underlined()),
        "###" | "####" | "#####" | "######" => (String::new(), rest, Style::new().bold()),
        "-" | "*" | "+" => ("• ".to_owned(), rest, Style::new()),
        ">" => ("│ ".to_owned(), rest, Style::new().italic()),
        _ if is_number => (format!("{mark} "), rest, Style::new()),
        _ => (String::new(), text, Style::new()),
    };
    let hanging = if mark == ">" { marker.clone() } else { " ".repeat(measure_text_width(&marker)) };
    let room = width.saturating_sub(indent.len() + measure_text_width(&marker)).max(NARROWEST_COLUMN);
    let rows = wrap(&parse_inline(body, style), room).into_iter().enumerate();
    rows.map(|(index, row)| format!("{indent}{}{row}", if index == 0 { &marker } else { &hanging })).collect()
}

/// Parses emphasis, code and links.
fn parse_inline(text: &str, base: Style) -> Vec<Span> {
    // The leading word makes the parser read the text as a paragraph, whatever it starts with.
    let source = format!("x {}", separate_emphasis(text));
    let mut spans = Vec::new();
    let mut styles = vec![base];
    let mut links = Vec::new();
    for (event, range) in Parser::new_ext(&source, Options::ENABLE_STRIKETHROUGH).into_offset_iter() {
        let style = styles.last().cloned().unwrap_or_default();
        if let Some(mark) = mark_to_keep(&event, &source, &range) {
            spans.push(span(style, mark));
            continue;
        }
        match event {
            Event::Start(Tag::Strong) => styles.push(style.bold()),
            Event::Start(Tag::Emphasis) => styles.push(style.italic()),
            Event::Start(Tag::Strikethrough) => styles.push(style.strikethrough()),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                links.push(dest_url);
                styles.push(style.underlined());
            }
            Event::End(TagEnd::Strong | TagEnd::Emphasis | TagEnd::Strikethrough) => {
                styles.pop();
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                styles.pop();
                // The address is shown, so that a link cannot pass for another.
                if let Some(url) = links.pop()
                    && spans.last().is_none_or(|label: &Span| label.text != *url)
                {
                    spans.push(span(Style::new().dim(), &format!(" ({url})")));
                }
            }
            Event::Code(code) => spans.push(span(style.cyan(), &code)),
            Event::Text(text) if spans.is_empty() => {
                spans.push(span(style, text.strip_prefix('x').unwrap_or(&text).trim_start()));
            }
            Event::InlineHtml(tag) if is_break_tag(&tag) => spans.push(span(style, "\n")),
            Event::Text(text) | Event::InlineHtml(text) => spans.push(span(style, &text)),
            _ => {}
        }
    }
    // The line ends here anyway.
    spans.pop_if(|last| last.is_line_break());
    spans
}

/// The mark that the event stands for, if turning it into a style would change what the text says.
fn mark_to_keep(event: &Event, source: &str, range: &Range<usize>) -> Option<&'static str> {
    let is_in_word =
        || are_asterisks_in_word(source, range.start) || are_asterisks_in_word(source, range.end);
    match event {
        Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) if is_in_word() => Some("*"),
        Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if is_in_word() => Some("**"),
        Event::Start(Tag::Strikethrough) | Event::End(TagEnd::Strikethrough) if !colors_enabled() => {
            Some(if source[range.start..].starts_with("~~") { "~~" } else { "~" })
        }
        _ => None,
    }
}

/// Whether the asterisks that touch `position` join two operands, as in `2*3`, `(a)*(b)` or `长*宽`.
fn are_asterisks_in_word(source: &str, position: usize) -> bool {
    let before = source[..position].trim_end_matches('*');
    let after = source[position..].trim_start_matches('*');
    let is_single = before.len() + 1 + after.len() == source.len();
    // Chinese has no spaces between words, so its bold text always touches other letters.
    let is_operand = |c: char| c.is_ascii_alphanumeric() || is_single && c.is_alphanumeric();
    before.ends_with(|c: char| is_operand(c) || c == ')')
        && after.starts_with(|c: char| is_operand(c) || c == '(')
}

fn is_break_tag(tag: &str) -> bool {
    tag.trim_matches(['<', '>', '/', ' ']).eq_ignore_ascii_case("br")
}

/// The text is escaped once more, because the parser turns an entity such as `&#27;` into its character.
fn span(style: Style, text: &str) -> Span {
    Span { style, text: escape_controls(text).replace(ZERO_WIDTH_SPACE, "") }
}

/// CommonMark sees no emphasis in `**注意：**请`, because it expects a space after the punctuation.
fn separate_emphasis(text: &str) -> String {
    let mut separated = String::with_capacity(text.len());
    let mut previous = ' ';
    for c in text.chars() {
        if c == '*' && CHINESE_PUNCTUATION.contains(previous)
            || previous == '*' && CHINESE_PUNCTUATION.contains(c)
        {
            separated.push(ZERO_WIDTH_SPACE);
        }
        separated.push(c);
        previous = c;
    }
    separated
}

/// Lines that turn out not to be a table are rendered as they are.
fn render_table(lines: &[String], width: usize) -> Vec<String> {
    let is_divider = |line: &String| line.contains('-') && line.chars().all(|c| "|-: ".contains(c));
    if !lines.get(1).is_some_and(is_divider) {
        return lines.iter().flat_map(|line| render_line(line, width)).collect();
    }
    let mut rows = vec![parse_cells(&lines[0], &Style::new().bold())];
    rows.extend(lines[2..].iter().map(|line| parse_cells(line, &Style::new())));
    render_columns(&rows, width).unwrap_or_else(|| render_stacked(&rows[0], &rows[1..], width))
}

/// Returns `None` if the columns do not fit the terminal, or a word does not fit its column.
fn render_columns(rows: &[Vec<Vec<Span>>], width: usize) -> Option<Vec<String>> {
    let widths = column_widths(rows, width)?;
    let mut rendered = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| wrap(cell, *width)).collect();
        let overflows = |(cell, width): (&Vec<String>, &usize)| {
            cell.iter().any(|line| measure_text_width(strip_ansi_codes(line).trim_end()) > *width)
        };
        if cells.iter().zip(&widths).any(overflows) {
            return None;
        }
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let padded = cells.iter().zip(&widths).map(|(cell, width)| {
                pad_str(cell.get(line).map_or("", String::as_str), *width, Alignment::Left, None).into_owned()
            });
            rendered.push(padded.collect::<Vec<_>>().join("  ").trim_end().to_owned());
        }
        if index == 0 {
            let rules: Vec<_> = widths.iter().map(|width| "─".repeat(*width)).collect();
            rendered.push(Style::new().dim().apply_to(rules.join("  ")).to_string());
        }
    }
    Some(rendered)
}

/// Gives each cell a line of its own, as `heading: value`, with a blank line between rows.
fn render_stacked(headings: &[Vec<Span>], rows: &[Vec<Vec<Span>>], width: usize) -> Vec<String> {
    if rows.is_empty() {
        return headings.iter().flat_map(|heading| wrap(heading, width)).collect();
    }
    let mut rendered = Vec::new();
    for row in rows {
        if !rendered.is_empty() {
            rendered.push(String::new());
        }
        for (column, cell) in row.iter().enumerate() {
            let mut spans = headings.get(column).cloned().unwrap_or_default();
            if spans.iter().any(|heading| !heading.text.is_empty()) {
                spans.push(span(Style::new(), ": "));
            }
            spans.extend_from_slice(cell);
            rendered.extend(wrap(&spans, width));
        }
    }
    rendered
}

fn parse_cells(line: &str, style: &Style) -> Vec<Vec<Span>> {
    // A line holds no line break, so one can stand for an escaped bar while the cells are split.
    let line = line.replace("\\|", "\n");
    let inner = line.strip_prefix('|').unwrap_or(&line);
    let cells = inner.strip_suffix('|').unwrap_or(inner).split('|');
    cells.map(|cell| parse_inline(cell.replace('\n', "|").trim(), style.clone())).collect()
}

fn column_widths(rows: &[Vec<Vec<Span>>], width: usize) -> Option<Vec<usize>> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows {
        for (cell, column) in row.iter().zip(&mut widths) {
            for line in cell.split(Span::is_line_break) {
                let needed: usize = line.iter().map(|span| measure_text_width(&span.text)).sum();
                *column = needed.min(width).max(*column);
            }
        }
    }
    let room = width.saturating_sub(2 * widths.len().saturating_sub(1));
    while widths.iter().sum::<usize>() > room {
        match widths.iter_mut().max() {
            Some(widest) if *widest > NARROWEST_COLUMN => *widest -= 1,
            _ => return None,
        }
    }
    Some(widths)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text is streamed a character at a time, and the styles are left out of the comparison.
    #[track_caller]
    fn check(markdown: &str, expected: &str) {
        let mut stream = MarkdownStream::default();
        let mut lines: Vec<_> = markdown.chars().flat_map(|c| stream.push(&c.to_string(), 20)).collect();
        lines.extend(stream.finish(20));
        assert_eq!(strip_ansi_codes(&lines.join("\n")), expected);
    }

    #[test]
    fn marks_become_styles_except_in_code() {
        check("# Plan\n\n**a** `b` [c](d)", "Plan\n\na b c (d)");
        check("**注意：**请看", "注意：请看");
        check("```sh\n# **a**\n```\n*b*", "```sh\n# **a**\n```\nb");
        check("[a]: b\n<div>", "[a]: b\n<div>");
    }

    #[test]
    fn lines_wrap_under_their_marker_and_by_their_width() {
        check("- one two three four five", "• one two three four\n  five");
        check("一二三四五六七八九十，好", "一二三四五六七八九\n十，好");
    }

    #[test]
    fn a_table_is_aligned_and_other_bars_are_kept() {
        check("| 名称 | n |\n|---|--:|\n| a | 10 |\nEnd", "名称  n\n────  ──\na     10\nEnd");
        check("| a\n| b", "| a\n| b");
    }

    #[test]
    fn asterisks_inside_a_word_or_number_stay() {
        for text in ["2*3*4 = 24", "a**2 + b**2", "长*宽*高", "(a)*(b)*(c)"] {
            check(text, text);
        }
        check("**2*3*4** *a*", "2*3*4 a");
        check("共**3**件", "共3件");
    }

    #[test]
    fn without_styles_struck_out_text_keeps_its_marks() {
        console::set_colors_enabled(false);
        check("~~作废~~ **a**", "~~作废~~ a");
    }

    #[test]
    fn a_break_tag_starts_a_line() {
        check("- a<br>b<BR />", "• a\n  b");
        check("`<br>`", "<br>");
        check("| h | n |\n|-|-|\n| a<br/>b | 1 |", "h  n\n─  ─\na  1\nb");
    }

    #[test]
    fn a_table_that_does_not_fit_is_stacked() {
        check(
            "| a | b | c |\n|-|-|-|\n| one two | two six | six ten |\n| 1 | 2 | 3 |",
            "a: one two\nb: two six\nc: six ten\n\na: 1\nb: 2\nc: 3",
        );
        check("| a | b |\n|-|-|\n| 12345678901234 | 12345678 |", "a: 12345678901234\nb: 12345678");
    }

    #[test]
    fn no_control_character_gets_through() {
        check("\u{1b}[2J", "\\u001b[2J");
        check("&#27;c", "\\u001bc");
    }
}
