//! Removes a model's thinking from its answer, for servers that leave it in the text between tags.

use crate::{Progress, ProgressListener};

const TAGS: [(&str, &str); 4] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<seed:think>", "</seed:think>"),
];
/// A text that names the closing tag more often than this is about the tag.
const MAX_MENTIONS: usize = 16;

/// Returns the answer in `text`. If the thinking was opened and never closed, the answer is empty.
pub(crate) fn without_thinking(text: &str, has_separate_thinking: bool) -> &str {
    for (opening, closing) in TAGS {
        if let Some(rest) = text.trim_start().strip_prefix(opening) {
            return rest.split_once(closing).map_or("", |(_, answer)| answer.trim_start());
        }
    }
    // A server's chat template may end the prompt with the opening tag, so that only the closing one comes.
    let (opening, closing) = TAGS[0];
    let splits = text.match_indices(closing).take(MAX_MENTIONS);
    let mut splits = splits.map(|(at, _)| (&text[..at], &text[at + closing.len()..]));
    match splits.find(|(before, after)| !is_written_about(before, after)) {
        Some((before, answer)) if !has_separate_thinking && !before.contains(opening) => answer.trim_start(),
        _ => text,
    }
}

/// Whether the tag between these texts stands in code, in quotes or in the middle of a sentence.
fn is_written_about(before: &str, after: &str) -> bool {
    let is_between = |mark: &str, before: &str, after: &str| {
        before.matches(mark).count() % 2 == 1 && after.matches(mark).count() % 2 == 1
    };
    let left = before.rsplit('\n').next().unwrap_or_default();
    let right = after.split('\n').next().unwrap_or_default();
    let continues_sentence =
        |last: char| last == ' ' || last.is_alphabetic() && !last.is_ascii() || "“「(（，、：".contains(last);
    is_between("```", before, after)
        || ["`", "\""].iter().any(|mark| is_between(mark, left, right))
        || left.ends_with('\'') && right.starts_with('\'')
        || !right.trim().is_empty() && left.chars().last().is_some_and(continues_sentence)
}

/// Passes a reply's text to a listener as it arrives, without any thinking at its start.
pub(crate) struct LiveText<'a> {
    listener: ProgressListener<'a>,
    received: String,
    state: State,
}

enum State {
    /// The text so far may be the start of an opening tag.
    Undecided,
    Thinking {
        closing: &'static str,
    },
    /// The thinking has ended, and only white space has followed it.
    BeforeAnswer,
    Answering,
}

impl<'a> LiveText<'a> {
    pub(crate) fn new(listener: ProgressListener<'a>) -> Self {
        LiveText { listener, received: String::new(), state: State::Undecided }
    }

    pub(crate) fn received(&self) -> &str {
        &self.received
    }

    pub(crate) fn push(&mut self, piece: &str) {
        let mut shown_from = self.received.len();
        self.received += piece;
        if let State::Undecided = self.state {
            let start = self.received.trim_start();
            if let Some((_, closing)) = TAGS.into_iter().find(|(opening, _)| start.starts_with(opening)) {
                self.state = State::Thinking { closing };
            } else if TAGS.iter().any(|(opening, _)| opening.starts_with(start)) {
                return;
            } else {
                self.state = State::Answering;
            }
            shown_from = 0;
        }
        if let State::Thinking { closing } = self.state {
            let from = self.received.floor_char_boundary(shown_from.saturating_sub(closing.len()));
            let Some(found) = self.received[from..].find(closing) else { return };
            shown_from = from + found + closing.len();
            self.state = State::BeforeAnswer;
        }
        if let State::BeforeAnswer = self.state {
            let answer = self.received[shown_from..].trim_start();
            if answer.is_empty() {
                return;
            }
            shown_from = self.received.len() - answer.len();
            self.state = State::Answering;
        }
        if shown_from < self.received.len() {
            (self.listener)(Progress::Text(self.received[shown_from..].into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;

    #[test]
    fn thinking_is_cut_and_a_tag_that_is_written_about_stays() {
        for (text, answer) in [
            ("<think>Lyon?</think>\n\nParis", "Paris"),
            ("\n<thought>嗯</thought>巴黎", "巴黎"),
            ("Lyon? No.\n</think>\n\nParis", "Paris"),
            ("里昂？不对。</think>巴黎", "巴黎"),
            ("<think>It could be", ""),
            ("They want 'Paris'</think>Paris", "Paris"),
            ("It is 5\" wide\n</think>\nParis", "Paris"),
            ("Try:\n```sql\nSELECT 1\n</think>\nParis", "Paris"),
            ("I end with `</think>`.\n</think>\nParis", "Paris"),
        ] {
            assert_eq!(without_thinking(text, false), answer);
        }
        for text in [
            "Qwen ends its thinking with `</think>`.",
            "Split the text at </think> and keep the rest.",
            "Use this:\n```\n</think>\n```",
            r#"{"tag": "a.</think>"}"#,
            "It writes <think>a.</think> first.",
            "推理模型用</think>标签结束思考。",
            "Strip the closing tag, </think>, before parsing.",
        ] {
            assert_eq!(without_thinking(text, false), text);
        }
        assert_eq!(without_thinking("a\n</think>\nb", true), "a\n</think>\nb");
    }

    #[test]
    fn live_text_leaves_out_thinking_wherever_the_chunks_end() {
        for (text, shown) in [("<think>想一想</think>\n\n巴 黎", "巴 黎"), ("<table>巴黎", "<table>巴黎")]
        {
            for size in 1..=text.chars().count() {
                let received = Mutex::new(String::new());
                let listener = |progress| {
                    if let Progress::Text(piece) = progress {
                        *received.lock().unwrap() += &piece;
                    }
                };
                let mut live = LiveText::new(&listener);
                for chunk in text.chars().collect::<Vec<_>>().chunks(size) {
                    live.push(&String::from_iter(chunk));
                }
                assert_eq!(*received.lock().unwrap(), shown, "in chunks of {size}");
            }
        }
    }
}
