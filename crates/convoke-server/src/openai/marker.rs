//! The marker that ends each reply, by which the next request finds its thread.
//!
//! It is a link definition that nothing refers to, so Markdown shows nothing for it. Its token is sealed, so a
//! client can neither read nor forge one.

use super::request::ChatRole;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use convoke_core::data::value::variant_name;
use convoke_core::{ItemId, RunId, digest};
use convoke_store::SealingKey;

const PURPOSE: &str = "chat marker";
const OPENING: &str = "[//]: # (convoke:";
/// Half of a SHA-256, which keeps the marker short.
const HASH_DIGITS: usize = 32;

/// A hash of what the user and the assistant have said. It leaves out white space, which apps trim and
/// rewrite.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub(super) struct ConversationHash(String);

impl ConversationHash {
    /// The hash after one more message, whose text has no markers.
    pub(super) fn followed_by(self, role: ChatRole, text: &str) -> ConversationHash {
        let visible: String = text.split_whitespace().collect();
        if visible.is_empty() {
            return self;
        }
        let hash = digest(format!("{} {} {visible}", self.0, variant_name(&role)).as_bytes());
        ConversationHash(hash[..HASH_DIGITS].into())
    }
}

/// What a reply told the user of its run.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ReplyKind {
    Ended,
    /// The run asks this question, which the next message answers.
    Question(ItemId),
    /// The run waits for something that a message cannot give, such as an approval.
    Waiting,
}

/// What a reply's marker says.
pub(super) struct Marker {
    pub(super) run: RunId,
    /// The run's last event at the time of the reply. A run that was waiting goes on from there.
    pub(super) seq: i64,
    /// The conversation up to and including the reply.
    pub(super) hash: ConversationHash,
    pub(super) kind: ReplyKind,
}

impl Marker {
    fn plain_text(&self) -> String {
        let fields = format!("{} {} {}", self.run, self.seq, self.hash.0);
        match &self.kind {
            ReplyKind::Ended => fields,
            ReplyKind::Question(item) => format!("{fields} question {}", item.as_str()),
            ReplyKind::Waiting => format!("{fields} waiting"),
        }
    }

    pub(super) fn to_line(&self, key: &SealingKey) -> String {
        let sealed = key.seal(PURPOSE, self.plain_text().into_bytes());
        format!("{OPENING}{})", BASE64_URL_SAFE_NO_PAD.encode(sealed))
    }

    /// Returns `None` unless this key sealed the token.
    pub(super) fn unseal(key: &SealingKey, token: &str) -> Option<Marker> {
        let sealed = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let plain_text = String::from_utf8(key.unseal(PURPOSE, &sealed)?).ok()?;
        let fields: Vec<_> = plain_text.split(' ').collect();
        let (run, seq, hash, kind) = match fields[..] {
            [run, seq, hash] => (run, seq, hash, ReplyKind::Ended),
            [run, seq, hash, "question", item] => (run, seq, hash, ReplyKind::Question(ItemId::new(item))),
            [run, seq, hash, "waiting"] => (run, seq, hash, ReplyKind::Waiting),
            _ => return None,
        };
        Some(Marker {
            run: RunId::new(run),
            seq: seq.parse().ok()?,
            hash: ConversationHash(hash.into()),
            kind,
        })
    }

    /// The idempotency key of a message that follows this marker. The first such message has the number 0,
    /// and each edit or regeneration has the next, so that a later one can find them all.
    pub(super) fn message_key(&self, number: usize) -> String {
        format!("chat {} {number}", &digest(self.plain_text().as_bytes())[..HASH_DIGITS])
    }
}

/// Returns the text without its markers, and the token of the last one.
pub(super) fn remove_markers(text: &str) -> (String, Option<String>) {
    let mut kept = String::new();
    let mut last_token = None;
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(OPENING) {
        kept.push_str(before);
        let tail = after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        if let Some(after_marker) = tail.strip_prefix(')') {
            last_token = Some(&after[..after.len() - tail.len()]);
            rest = after_marker;
        } else {
            kept.push_str(OPENING);
            rest = after;
        }
    }
    kept.push_str(rest);
    (kept, last_token.map(Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_markers_are_removed_and_the_last_one_counts() {
        for (text, kept, token) in [
            ("你好\n\n[//]: # (convoke:a-_9)", "你好\n\n", Some("a-_9")),
            ("a[//]: # (convoke:x)b[//]: # (convoke:y)c", "abc", Some("y")),
            ("[//]: # (convoke:cut", "[//]: # (convoke:cut", None),
            ("[//]: # (convoke:两个 字)", "[//]: # (convoke:两个 字)", None),
        ] {
            assert_eq!(remove_markers(text), (kept.into(), token.map(Into::into)));
        }
    }

    #[test]
    fn a_hash_ignores_white_space_but_not_who_spoke() {
        let hash = |role, text| ConversationHash::default().followed_by(role, text);
        assert_eq!(hash(ChatRole::User, " a\r\n b"), hash(ChatRole::User, "a b"));
        assert_ne!(hash(ChatRole::User, "a"), hash(ChatRole::Assistant, "a"));
    }
}
