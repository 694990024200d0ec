//! Picks the answer out of a JSON reply while it streams, so that a reader sees text and never tool calls.

/// How a plain answer begins, without white space. An answer in any other form is known only once it is whole.
const OPENING: &str = r#"{"calls":[{"tool":"reply","args":{"text":""#;
/// The length of the longest escape, which is a surrogate pair such as `\ud83d\ude9a`.
const MAX_ESCAPE_BYTES: usize = 12;

/// Decodes the `text` of a call to `reply`, from JSON that arrives in pieces.
pub(crate) enum StreamedAnswer {
    /// The reply so far matches this many bytes of [`OPENING`].
    Opening { matched: usize },
    /// The reply is inside the answer's string. `escape` holds an escape that is not yet whole.
    Text { escape: String },
    /// The answer has ended, or the reply is something else.
    Done,
}

impl StreamedAnswer {
    pub(crate) fn new() -> Self {
        StreamedAnswer::Opening { matched: 0 }
    }

    /// Returns the part of the answer that this piece of JSON adds.
    pub(crate) fn push(&mut self, piece: &str) -> String {
        piece.chars().filter_map(|character| self.read(character)).collect()
    }

    fn read(&mut self, character: char) -> Option<char> {
        match self {
            StreamedAnswer::Opening { matched } => {
                let is_fence = *matched == 0 && "`json".contains(character);
                if OPENING[*matched..].starts_with(character) {
                    *matched += 1;
                    if *matched == OPENING.len() {
                        *self = StreamedAnswer::Text { escape: String::new() };
                    }
                } else if !character.is_whitespace() && !is_fence {
                    *self = StreamedAnswer::Done;
                }
            }
            StreamedAnswer::Text { escape } => {
                if !escape.is_empty() || character == '\\' {
                    escape.push(character);
                    if let Ok(decoded) = serde_json::from_str::<char>(&format!("\"{escape}\"")) {
                        escape.clear();
                        return Some(decoded);
                    }
                    if escape.len() >= MAX_ESCAPE_BYTES {
                        *self = StreamedAnswer::Done;
                    }
                } else if character == '"' {
                    *self = StreamedAnswer::Done;
                } else {
                    return Some(character);
                }
            }
            StreamedAnswer::Done => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_answer_is_streamed_wherever_the_chunks_end() {
        for (json, answer) in [
            (r#"{"calls": [{"tool": "reply", "args": {"text": " 明天 到"}}]}"#, " 明天 到"),
            (r#"{"calls":[{"tool":"reply","args":{"text":"a\n\"\\\u5468\ud83d\ude9a"}}]}"#, "a\n\"\\周🚚"),
            ("```json\n{\"calls\": [{\"tool\": \"reply\", \"args\": {\"text\": \"Hi\"}}]}\n```", "Hi"),
            (r#"{"calls": [{"tool": "reply", "args": {"text": "a\q and much more"}}]}"#, "a"),
            (r#"{"calls": [{"tool": "shop__echo", "args": {"text": "Hi"}}]}"#, ""),
            ("No JSON at all", ""),
        ] {
            let characters: Vec<char> = json.chars().collect();
            for size in 1..=characters.len() {
                let mut stream = StreamedAnswer::new();
                let pieces = characters.chunks(size).map(|chunk| stream.push(&String::from_iter(chunk)));
                assert_eq!(pieces.collect::<String>(), answer, "{json} in chunks of {size}");
            }
        }
    }
}
