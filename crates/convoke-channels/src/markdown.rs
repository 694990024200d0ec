//! Makes a model's Markdown safe for a chat platform, whose own tags could mention everyone.

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag};
use regex::{Captures, Regex};
use std::ops::Range;
use std::sync::LazyLock;

/// It cannot be seen, and keeps the characters around it from being read as a tag.
const BREAK: char = '\u{200b}';

static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i-u)<(?:at|person)\b|<@|<!(?:channel|here|everyone|group|subteam)|@(?:here|channel|everyone|_?all)\b";
    Regex::new(pattern).expect("the pattern is covered by tests")
});

/// Keeps any text from being read as a mention, on every platform, and leaves it looking the same.
pub(crate) fn break_mentions(text: &str) -> String {
    MENTION
        .replace_all(text, |found: &Captures| {
            found[0].replace('<', &format!("<{BREAK}")).replace('@', &format!("@{BREAK}"))
        })
        .into()
}

/// Outside code, each `<` becomes `less_than`, and a picture becomes a link, which the platform does not fetch. The tables
/// after the first `max_tables` become code.
pub(crate) fn for_platform(markdown: &str, less_than: &str, max_tables: usize) -> String {
    let markdown = break_mentions(markdown);
    let prose = |text: &str| text.replace("![", &format!("!{BREAK}[")).replace('<', less_than);
    let mut written = String::new();
    let mut done = 0;
    let mut tables = 0;
    for (event, Range { start, end }) in Parser::new_ext(&markdown, Options::ENABLE_TABLES).into_offset_iter()
    {
        let source = &markdown[start..end];
        let literal = match event {
            _ if start < done => continue,
            Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => source.to_owned(),
            Event::Start(Tag::Link { link_type: LinkType::Autolink, dest_url, .. }) => {
                prose(&format!("[{dest_url}]({dest_url})"))
            }
            Event::Start(Tag::Table(_)) if tables == max_tables => {
                format!("```\n{}\n```\n", source.trim_end().replace("```", "'"))
            }
            Event::Start(Tag::Table(_)) => {
                tables += 1;
                continue;
            }
            _ => continue,
        };
        written += &prose(&markdown[done..start]);
        written += &literal;
        done = end;
    }
    written + &prose(&markdown[done..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mix_of_marks_leaves_a_mention() {
        let pieces = [
            "<",
            "at id=all>",
            "!channel>",
            "@",
            "here",
            "`",
            "```",
            "\n",
            "\\",
            "|a|\n|-|\n",
            "[",
            "!",
            "中",
        ];
        let mut random = fastrand::Rng::with_seed(21);
        for _ in 0..3_000 {
            let text: String = (0..8).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let safe = for_platform(&text, "&lt;", 1);
            assert!(
                !["<at ", "<!channel", "<@", "@here\n", "@here`", "@here中"]
                    .iter()
                    .any(|mention| safe.contains(mention)),
                "{text:?} gives {safe:?}"
            );
        }
    }

    #[test]
    fn code_is_kept_and_pictures_and_extra_tables_are_not() {
        let code = "`<!DOCTYPE html><attr> a@allianz.example`";
        assert_eq!(for_platform(code, "&lt;", 1), code);
        let text = "a < b `c < d` ![e](f)\n\n|g|\n|-|\n\n|h|\n|-|\n";
        assert_eq!(
            for_platform(text, "&lt;", 1),
            "a &lt; b `c < d` !\u{200b}[e](f)\n\n|g|\n|-|\n\n```\n|h|\n|-|\n```\n"
        );
    }
}
