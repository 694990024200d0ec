//! The cluster's secrets, masked in everything that comes from outside before it is stored or shown.

use crate::data::text::escape_with_backslash;
use crate::data::value;
use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

pub(crate) const MASK: &str = "[secret]";
/// Masking a shorter value, such as `1` or `true`, would garble every result that happens to hold it.
const MIN_SECRET_CHARS: usize = 6;
/// This much of a token is masked even without the rest.
const MIN_FRAGMENT_BYTES: usize = 12;
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The set of secret values, with the means to mask them in text, bytes and JSON. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Every form in which a secret may appear: plain, escaped, encoded or truncated.
    forms: Arc<BTreeSet<String>>,
    /// Finds any of `forms`. `None` while there are none.
    finder: Option<AhoCorasick>,
}

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        self.add_all([secret]);
    }

    pub fn add_all<'a>(&mut self, secrets: impl IntoIterator<Item = &'a str>) {
        let known = self.forms.len();
        for secret in secrets {
            self.add_forms(secret);
        }
        if self.forms.len() > known {
            // One pass, longest first: a secret that contains another is masked whole, and no mask is masked again.
            self.finder =
                AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&*self.forms).ok();
        }
    }

    fn add_forms(&mut self, secret: &str) {
        let secret = secret.trim();
        if secret.chars().count() < MIN_SECRET_CHARS || self.forms.contains(secret) {
            return;
        }
        // Errors often quote JSON, where quotes and backslashes are escaped.
        let quoted = Value::from(secret).to_string();
        // A server that cuts a long line may leave the start of a token. Paths and URLs have harmless starts.
        let is_token =
            secret.len() <= 256 && secret.chars().all(|c| c.is_ascii_alphanumeric() || "-_.=+".contains(c));
        let start_lengths = if is_token { MIN_FRAGMENT_BYTES..secret.len() } else { 0..0 };
        let starts = start_lengths.map(|end| &secret[..end]);
        let quoted = &quoted[1..quoted.len() - 1];
        let in_url = utf8_percent_encode(secret, RESERVED_IN_URLS).to_string();
        let forms = Arc::make_mut(&mut self.forms);
        forms.extend([secret, quoted].into_iter().chain(starts).map(Into::into));
        forms.extend([quoted.replace('/', "\\/"), in_url].into_iter().chain(in_base64(secret)));
        // The text of a page or a document has Markdown's escapes, and each converter escapes other characters.
        for special in ["*_[]`<>\\", "*[]`<>\\", "*_", "*"] {
            forms.insert(escape_with_backslash(secret, special));
        }
    }

    /// Whether some text in `value` has been masked.
    pub(crate) fn has_mask(value: &Value) -> bool {
        value::leaves(value)
            .filter_map(Value::as_str)
            .any(|text| text.contains(MASK) || text.contains(&MASK.to_uppercase()))
    }

    /// Masks streamed text. Appends `piece` to `pending`, leaves there whatever may still turn out to be part
    /// of a secret, and returns the rest, masked.
    pub fn mask_stream_chunk(&self, pending: &mut String, piece: &str) -> String {
        *pending += piece;
        let longest = self.longest();
        let may_begin_secret = |at: &usize| {
            let rest = &pending[*at..];
            let mut longer = self.forms.range::<str, _>((Bound::Excluded(rest), Bound::Unbounded));
            longer.next().is_some_and(|form| form.starts_with(rest))
        };
        let mut ends =
            (pending.len().saturating_sub(longest)..pending.len()).filter(|at| pending.is_char_boundary(*at));
        let undecided = ends.find(may_begin_secret).unwrap_or(pending.len());
        let mut found = self.finder.iter().flat_map(|finder| finder.find_iter(pending.as_str()));
        let end = found
            .find(|secret| secret.range().contains(&undecided))
            .map_or(undecided, |secret| secret.start());
        self.mask(pending.drain(..end).collect())
    }

    /// The length in bytes of the longest form of any secret.
    pub fn longest(&self) -> usize {
        self.finder.as_ref().map_or(0, AhoCorasick::max_pattern_len)
    }

    pub fn occurs_in(&self, content: impl AsRef<[u8]>) -> bool {
        self.finder.as_ref().is_some_and(|finder| finder.is_match(content.as_ref()))
    }

    pub fn mask(&self, text: String) -> String {
        self.replace(text, |_| MASK.to_owned())
    }

    /// Masks with asterisks so that every byte offset stays the same, for a file that diagnostics point into.
    pub fn mask_keeping_length(&self, text: String) -> String {
        self.replace(text, |secret| "*".repeat(secret.len()))
    }

    /// Masks with asterisks, so that the length stays the same.
    pub fn mask_bytes(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let found: Vec<_> = self.finder.iter().flat_map(|finder| finder.find_iter(&bytes)).collect();
        for secret in found {
            bytes[secret.range()].fill(b'*');
        }
        bytes
    }

    fn replace(&self, text: String, mask: impl Fn(&str) -> String) -> String {
        let Some(finder) = self.finder.as_ref().filter(|finder| finder.is_match(&text)) else { return text };
        let mut masked = String::with_capacity(text.len());
        finder.replace_all_with(&text, &mut masked, |_, secret, masked| {
            *masked += &mask(secret);
            true
        });
        masked
    }

    pub fn mask_value(&self, value: Value) -> Value {
        match value {
            _ if self.forms.is_empty() => value,
            Value::String(text) => self.mask(text).into(),
            Value::Number(number) if self.forms.contains(&number.to_string()) => MASK.into(),
            Value::Array(items) => items.into_iter().map(|item| self.mask_value(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, field)| (self.mask(key), self.mask_value(field))).collect()
            }
            other => other,
        }
    }
}

/// The characters that stand for `secret` alone in base64, for each of the three places where it can start in a group.
fn in_base64(secret: &str) -> impl Iterator<Item = String> {
    let form = move |offset: usize| {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0, 0][..offset], secret.as_bytes()].concat());
        encoded[(offset * 4).div_ceil(3)..(offset + secret.len()) * 4 / 3].to_owned()
    };
    (0..3).map(form).filter(|form| form.len() >= MIN_FRAGMENT_BYTES)
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn masks_a_token_that_was_cut_short() {
        let mut secrets = Secrets::default();
        secrets.add("tok_0123456789abcdefghij");
        assert_eq!(secrets.mask("x tok_0123456789abc…".into()), "x [secret]…");
    }

    #[test]
    fn masks_encoded_copies() {
        let mut secrets = Secrets::default();
        secrets.add("p@ss/word+42");
        let in_base64 =
            ["", "a", "a:"].map(|before| BASE64_STANDARD_NO_PAD.encode(format!("{before}p@ss/word+42!")));
        for copy in ["p%40ss%2Fword%2B42".into(), "p@ss\\/word+42".into()].into_iter().chain(in_base64) {
            assert!(secrets.mask(copy.clone()).contains(MASK), "{copy}");
        }
    }

    #[test]
    fn text_in_pieces_is_masked_as_it_is_whole() {
        let mut secrets = Secrets::default();
        ["tok_0123456789abcdefghij", "密码是密码是芝麻"].into_iter().for_each(|secret| secrets.add(secret));
        let text: Vec<_> =
            "tok_01 tok_0123456789abcdefghij密码是密码是密码是芝麻 tok_0123456789ab tok".chars().collect();
        for size in 1..=text.len() {
            let mut pending = String::new();
            let shown: String = text
                .chunks(size)
                .map(|piece| secrets.mask_stream_chunk(&mut pending, &String::from_iter(piece)))
                .collect();
            assert_eq!(
                (shown.as_str(), pending.as_str()),
                ("tok_01 [secret]密码是[secret] [secret] ", "tok"),
                "{size}"
            );
        }
    }

    #[test]
    fn masks_every_form_but_not_short_values() {
        let mut secrets = Secrets::default();
        ["abc\"def", "abc\"def-longer", "12345678", "on"].into_iter().for_each(|secret| secrets.add(secret));
        assert_eq!(
            secrets.mask_value(
                json!({"abc\"def": ["x abc\"def-longer", "{\"k\":\"abc\\\"def\"}", 12345678, "on"]})
            ),
            json!({"[secret]": ["x [secret]", "{\"k\":\"[secret]\"}", "[secret]", "on"]})
        );
    }
}
