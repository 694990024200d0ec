//! Shortens a long text for a model. It shows the start and the end, since a failure is usually reported last.

use super::{is_long, tokens};
use serde_json::{Map, Value};

/// The size of a preview in a thread's history, which every later request pays for.
const HISTORY_TOKENS: u64 = 1_000;
/// A command's result may follow a note of up to this length.
const MAX_NOTE_BYTES: usize = 2_000;

/// About `room` tokens of `text`, and a note on how to read the rest by `handle`.
pub(crate) fn preview(text: &str, handle: &str, room: u64) -> String {
    let shown = command_result(text, room).unwrap_or_else(|| start_and_end(text, room));
    format!(
        "{shown}\n[Part of {} characters. Call read_result with handle \"{handle}\" for more.]",
        text.chars().count()
    )
}

/// Returns `None` if the text is short enough to stay whole.
pub(crate) fn preview_for_history(text: &str, handle: &str) -> Option<String> {
    is_long(text).then(|| preview(text, handle, HISTORY_TOKENS))
}

/// The most that each of several texts may take, so that they take at most `total` together. What the short ones do
/// not need goes to the long ones.
pub(crate) fn room_for_each(sizes: impl IntoIterator<Item = u64>, total: u64) -> u64 {
    let mut sizes: Vec<_> = sizes.into_iter().collect();
    sizes.sort_unstable();
    let mut left = total;
    for (position, size) in sizes.iter().enumerate() {
        let share = left / (sizes.len() - position) as u64;
        if *size > share {
            return share;
        }
        left -= size;
    }
    total
}

fn start_and_end(text: &str, room: u64) -> String {
    if tokens(text) <= room {
        return text.into();
    }
    // A token is about four bytes, so this is half of the room.
    let half = room as usize * 2;
    let start = &text[..text.floor_char_boundary(half)];
    let end = text.ceil_char_boundary(text.len() - half);
    let left_out = text[start.len()..end].chars().count();
    format!("{start}\n[… {left_out} characters are left out …]\n{}", &text[end..])
}

/// Shortens each stream of a command's result by itself, so that neither hides the other or the exit code.
fn command_result(text: &str, room: u64) -> Option<String> {
    let start = text[..text.floor_char_boundary(MAX_NOTE_BYTES)].find("{\"exit_code\":")?;
    let mut fields: Map<String, Value> = serde_json::from_str(&text[start..]).ok()?;
    let each = room_for_each(fields.values().filter_map(Value::as_str).map(tokens), room);
    for field in fields.values_mut() {
        if let Value::String(stream) = field {
            *stream = start_and_end(stream, each);
        }
    }
    let shown = format!("{}{}", &text[..start], Value::from(fields));
    (tokens(&shown) <= 2 * room).then_some(shown)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_preview_has_both_ends_and_counts_what_lies_between() {
        assert_eq!(
            preview(&format!("甲乙{}丙丁", "🙂".repeat(96)), "1.1", 3),
            "甲乙\n[… 96 characters are left out …]\n丙丁\n\
             [Part of 100 characters. Call read_result with handle \"1.1\" for more.]"
        );
    }

    #[test]
    fn a_long_stream_hides_neither_the_other_nor_the_exit_code() {
        let stdout = format!("{}1 failed", "ok\n".repeat(9_000));
        let stderr = format!("Traceback{}KeyError", " at".repeat(9_000));
        let shown =
            preview(&json!({"exit_code": 1, "stdout": stdout, "stderr": stderr}).to_string(), "h", 200);
        for part in ["\"exit_code\":1", "1 failed", "Traceback", "KeyError"] {
            assert!(shown.contains(part), "{shown}");
        }
        assert!(tokens(&shown) < 400);
    }

    #[test]
    fn long_texts_share_what_short_ones_leave() {
        assert_eq!(room_for_each([10, 500, 900], 110), 50);
        assert_eq!(room_for_each([10, 20], 110), 110);
    }
}
