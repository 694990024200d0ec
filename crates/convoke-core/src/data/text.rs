//! Clipping, paging, searching and listing text for models and people. Lengths count characters, so no
//! character is cut in half.

mod encoding;
mod preview;

pub use encoding::{decode, decode_as};
pub(crate) use preview::{preview, preview_for_history, room_for_each};

use std::borrow::Cow;

/// A text of up to this many characters is shown whole, unless the window itself has no room for it.
const LONG_CHARS: usize = 8_000;
pub(crate) const PAGE_CHARS: usize = 6_000;
const MAX_MATCHES: usize = 12;
const CHARS_AROUND_MATCH: usize = 160;

/// The first `chars` characters.
pub fn prefix(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// At most `chars` characters, then an ellipsis if there were more.
pub fn clip(text: &str, chars: usize) -> Cow<'_, str> {
    match prefix(text, chars) {
        head if head.len() == text.len() => text.into(),
        head => format!("{head}…").into(),
    }
}

/// Escapes the characters that control a terminal or reorder displayed text. The escapes are JSON's, so JSON
/// text still has the same value.
pub fn escape_controls(text: &str) -> String {
    let is_command = |c: char| {
        c.is_control() && c != '\n' && c != '\t'
            || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
    };
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_command(c) { shown += &format!("\\u{:04x}", c as u32) } else { shown.push(c) }
    }
    shown
}

/// Estimates the number of tokens. Four bytes a token fits English, and also Chinese at three bytes a
/// character.
pub fn tokens(text: &str) -> u64 {
    text.len().div_ceil(4) as u64
}

/// The start of `text` that fits in about `tokens` tokens.
pub(crate) fn clip_tokens(text: &str, tokens: u64) -> &str {
    &text[..text.floor_char_boundary(tokens.saturating_mul(4).try_into().unwrap_or(usize::MAX))]
}

pub(crate) fn is_long(text: &str) -> bool {
    prefix(text, LONG_CHARS).len() < text.len()
}

/// One page of `text`, starting `offset` characters in.
pub(crate) fn page(text: &str, offset: usize, size: usize) -> String {
    let total = text.chars().count();
    let shown = prefix(&text[prefix(text, offset).len()..], size);
    match offset.saturating_add(size) {
        _ if shown.is_empty() => format!("[Nothing at offset {offset}. There are {total} characters.]"),
        next if next < total => format!("{shown}\n[{total} characters in all. Continue with offset {next}.]"),
        _ => shown.to_owned(),
    }
}

/// The places from `offset` on where `needle` occurs, ignoring ASCII case, each with its surroundings.
pub(crate) fn search(text: &str, needle: &str, offset: usize) -> String {
    let start = prefix(text, offset).len();
    let haystack = text[start..].to_ascii_lowercase();
    let wanted = needle.to_ascii_lowercase();
    let mut lines = Vec::new();
    for (at, _) in haystack.match_indices(&wanted).take(MAX_MATCHES + 1) {
        let before = &text[..start + at];
        let position = before.chars().count();
        lines.push(if lines.len() == MAX_MATCHES {
            format!("[More matches. Search again with offset {position}.]")
        } else {
            let from =
                before.char_indices().rev().take(CHARS_AROUND_MATCH).last().map_or(before.len(), |(i, _)| i);
            format!("[offset {position}] {}", prefix(&text[from..], 2 * CHARS_AROUND_MATCH))
        });
    }
    if lines.is_empty() { format!("[No match for \"{}\".]", clip(needle, 80)) } else { lines.join("\n") }
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| prefix(name.trim(), 100).to_lowercase().replace(['-', '_', ' '], "");
    let wanted = plain(name);
    candidates
        .into_iter()
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&wanted, &plain(candidate)), candidate))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Whether the text is mainly in Chinese. One ideograph counts as four Latin letters.
pub(crate) fn is_chinese(text: &str) -> bool {
    let ideographs = text.chars().filter(|c| ('\u{4e00}'..='\u{9fff}').contains(c)).count();
    4 * ideographs > text.chars().filter(char::is_ascii_alphabetic).count()
}

/// Formats names for a message, as "`a`, `b`, `c`" or "none".
pub fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// Whether `name` has 1 to 64 characters, each a letter of any script, a digit, `_` or `-`.
pub fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.chars().count())
        && name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
}

/// Whether `name` is a relative path that stays inside any folder it is joined to, on every system.
pub fn is_inner_path(name: &str) -> bool {
    name.len() <= 255
        && !name.contains(|c: char| c.is_control() || c == '\\' || c == ':')
        && name.split('/').all(|part| !matches!(part.trim(), "" | "." | ".."))
}

/// A file name's extension in small letters. It is empty if there is none.
pub fn extension(name: &str) -> String {
    let extension = std::path::Path::new(name).extension().unwrap_or_default();
    extension.to_string_lossy().to_ascii_lowercase()
}

/// Puts a backslash before each character that is in `special`.
pub(crate) fn escape_with_backslash(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// The innermost cause, which is the one that says what went wrong. The outer ones may hold a URL.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Whether `claim` occurs in `text` and is not just part of a longer word or number there. `SKU-X1` is not in
/// `SKU-X12`, nor `25` in `25.5`. Scripts without spaces have no word boundaries to check.
pub(crate) fn occurs_whole(claim: &str, text: &str) -> bool {
    fn joined(edge: Option<char>, mut beyond: impl Iterator<Item = char>) -> bool {
        let in_word = |c: Option<char>| c.is_some_and(|c| c.is_alphanumeric() && c < '\u{0E00}');
        in_word(edge)
            && match beyond.next() {
                Some('-' | '_' | '.') => in_word(beyond.next()),
                next => in_word(next),
            }
    }
    !claim.is_empty()
        && text.match_indices(claim).any(|(at, _)| {
            !joined(claim.chars().next(), text[..at].chars().rev())
                && !joined(claim.chars().last(), text[at + claim.len()..].chars())
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_another_script_does_not_change_a_texts_language() {
        assert!(is_chinese("已取消订单 A1001，并通知了 Acme。"));
        assert!(!is_chinese("The order from 上海 has been canceled."));
    }

    #[test]
    fn pages_of_chinese_text_join_up_to_the_whole() {
        let text = "周报汇总🙂".repeat(3_000);
        let pages: String = (0..3)
            .map(|n| page(&text, n * PAGE_CHARS, PAGE_CHARS).split("\n[").next().unwrap().to_owned())
            .collect();
        assert_eq!(pages, text);
        assert_eq!(clip("周报汇总", 3), "周报汇…");
    }

    #[test]
    fn search_gives_offsets_in_characters() {
        assert_eq!(search("项目甲 Late", "late", 0), "[offset 4] 项目甲 Late");
        assert_eq!(search("项目甲 Late", "late", 5), "[No match for \"late\".]");
    }

    #[test]
    fn inner_paths_cannot_leave_their_folder() {
        assert!(is_inner_path("报告/a.md"));
        for bad in ["", "/etc/x", "../x", "a/../../x", "a//b", "C:x", "a\\b", "a\nb"] {
            assert!(!is_inner_path(bad), "{bad:?}");
        }
    }
}
