//! Breaks styled text into lines: between words, and between the characters of scripts such as Chinese.

use console::{Style, measure_text_width};

/// Chinese and Japanese punctuation that may not start a line.
const CLOSING_MARKS: &str = "，。、；：！？）】》」』”’";

/// A stretch of text in one style. It has no control characters but whitespace.
#[derive(Clone)]
pub(super) struct Span {
    pub(super) style: Style,
    pub(super) text: String,
}

impl Span {
    pub(super) fn is_line_break(&self) -> bool {
        self.text == "\n"
    }
}

/// Returns at least one line. A word that is wider than `width`, such as a URL, is left whole.
pub(super) fn wrap(spans: &[Span], width: usize) -> Vec<String> {
    spans.split(Span::is_line_break).flat_map(|line| wrap_line(line, width)).collect()
}

fn wrap_line(spans: &[Span], width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    let mut used = 0;
    for Span { style, text } in spans {
        let mut piece = String::new();
        for word in split_words(text) {
            if used > 0 && used + measure_text_width(word.trim_end()) > width {
                line += &paint(style, std::mem::take(&mut piece).trim_end());
                lines.push(std::mem::take(&mut line));
                used = 0;
            }
            if used > 0 || !word.trim().is_empty() {
                used += measure_text_width(&word);
                piece += &word;
            }
        }
        line += &paint(style, &piece);
    }
    lines.push(line);
    lines
}

fn paint(style: &Style, text: &str) -> String {
    if text.is_empty() { String::new() } else { style.apply_to(text).to_string() }
}

/// Splits text wherever a line may end. A word keeps the spaces that follow it.
fn split_words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut may_break = false;
    for c in text.replace(['\t', '\n'], " ").chars() {
        let columns = if c.is_ascii() { 1 } else { measure_text_width(c.encode_utf8(&mut [0; 4])) };
        let stays_behind = c == ' ' || columns == 0 || CLOSING_MARKS.contains(c);
        match words.last_mut() {
            Some(word) if stays_behind || !may_break && columns == 1 => word.push(c),
            _ => words.push(c.into()),
        }
        may_break = c == ' ' || columns > 1;
    }
    words
}
