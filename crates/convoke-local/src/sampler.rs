//! Picks the next token among those that the grammar allows, and steers a small model off its ruts.

use crate::Error;
use llguidance::Matcher;
use llguidance::toktrie::TokTrie;

/// In tokens.
const LONGEST_LOOP: usize = 64;

pub(crate) struct Sampler<'a> {
    vocabulary: &'a TokTrie,
    temperature: f32,
    random: fastrand::Rng,
}

impl<'a> Sampler<'a> {
    pub(crate) fn new(vocabulary: &'a TokTrie, temperature: f32) -> Sampler<'a> {
        Sampler { vocabulary, temperature, random: fastrand::Rng::new() }
    }

    /// The token to follow `written`, which `matcher` then consumes. Adding Gumbel noise and taking the largest
    /// is the same as sampling.
    pub(crate) fn pick(
        &mut self,
        mut logits: Vec<f32>,
        written: &[u32],
        matcher: Option<&mut Matcher>,
    ) -> Result<u32, Error> {
        if let Some(token) = next_in_loop(written) {
            logits[token as usize] = f32::MIN;
        }
        if self.temperature > 0.0 {
            for logit in &mut logits {
                *logit -= self.temperature * (-self.random.f32().max(f32::MIN_POSITIVE).ln()).ln();
            }
        }
        let grammar = |error: &dyn ToString| Error::Grammar(error.to_string());
        let stuck = || grammar(&"no token fits");
        let Some(matcher) = matcher else { return best(&logits, |_| true).ok_or_else(stuck) };
        let allowed = matcher.compute_mask().map_err(|error| grammar(&error))?;
        let fits = |token| allowed.is_allowed(token);
        let is_in_string = ends_in_string(&self.vocabulary.decode_ext(written, false));
        let token = is_in_string.then(|| self.in_string(&logits, fits)).flatten();
        let token = token.or_else(|| best(&logits, fits)).ok_or_else(stuck)?;
        matcher.consume_token(token).map_err(|error| grammar(&error))?;
        Ok(token)
    }

    /// Here the best token that fits would often end the string too soon, or run on in nonsense.
    fn in_string(&self, logits: &[f32], fits: impl Fn(u32) -> bool) -> Option<u32> {
        let text = |token| self.vocabulary.token(token);
        // By a quote after a space, the model means to open a quotation. JSON would end the string there.
        let is_meant = |token| !text(token).starts_with(b" \"");
        let wanted = best(logits, is_meant)?;
        let can_be_respelled = text(wanted).iter().any(|byte| byte.is_ascii_control() || *byte == b'\\');
        if !fits(wanted) && !can_be_respelled {
            // It cannot go on as it wants, so the string ends: where the model would have closed it, or here.
            let rest = before_quote(text(wanted)).unwrap_or_default();
            let ending = best(logits, |token| fits(token) && before_quote(text(token)) == Some(rest));
            if ending.is_some() {
                return ending;
            }
        }
        best(logits, |token| fits(token) && is_meant(token))
    }
}

fn before_quote(text: &[u8]) -> Option<&[u8]> {
    Some(&text[..text.iter().position(|byte| *byte == b'"')?])
}

fn best(logits: &[f32], fits: impl Fn(u32) -> bool) -> Option<u32> {
    let fitting = (0..).zip(logits).filter(|(token, _)| fits(*token));
    fitting.max_by(|a, b| a.1.total_cmp(b.1)).map(|(token, _)| token)
}

/// Not in the middle of an escape.
fn ends_in_string(json: &[u8]) -> bool {
    let (mut is_inside, mut bytes) = (false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if bytes.next().is_none() => return false,
            b'"' => is_inside = !is_inside,
            _ => {}
        }
    }
    is_inside
}

/// A small model that falls into repeating a few tokens never stops by itself. This is the token that would go
/// on with it, once the same ones have come at least 4 times over at least 32 tokens.
fn next_in_loop(written: &[u32]) -> Option<u32> {
    (1..=LONGEST_LOOP).find_map(|period| {
        let tail = &written[written.len().checked_sub(32.max(4 * period))?..];
        (tail[period..] == tail[..tail.len() - period]).then(|| tail[tail.len() - period])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use llguidance::ParserFactory;
    use llguidance::api::TopLevelGrammar;
    use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo};
    use serde_json::{Value, json};
    use std::sync::Arc;

    /// What follows `written`, for a model that likes the tokens in `likes` best, in that order.
    fn next(mut schema: Value, written: &str, likes: &[&str]) -> String {
        let mut tokens: Vec<_> = (0..=255).map(|byte| vec![byte]).collect();
        tokens.extend([&b" \""[..], b".\"", b".\",", b"\xff<end>"].map(Vec::from));
        let count = tokens.len() as u32;
        let trie = TokTrie::from(&TokRxInfo::new(count, count - 1), &tokens);
        let vocabulary: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        schema["x-guidance"] = json!({"whitespace_flexible": false});
        let grammars = ParserFactory::new_simple(&vocabulary).unwrap();
        let mut matcher = Matcher::new(grammars.create_parser(TopLevelGrammar::from_json_schema(schema)));
        let written: Vec<u32> = written.bytes().map(u32::from).collect();
        matcher.consume_tokens(&written).unwrap();
        let rank = |token: &Vec<u8>| likes.iter().position(|liked| liked.as_bytes() == token).unwrap_or(99);
        let logits = tokens.iter().map(|token| -(rank(token) as f32)).collect();
        let token = Sampler::new(vocabulary.tok_trie(), 0.0).pick(logits, &written, Some(&mut matcher));
        String::from_utf8(tokens.swap_remove(token.unwrap() as usize)).unwrap()
    }

    #[test]
    fn a_string_ends_where_its_next_token_is_refused() {
        let one_word = || json!({"type": "string", "pattern": "^[a-z]{2,9}$"});
        assert_eq!(next(one_word(), "\"ab", &[" ", "c"]), "\"");
        let sentence = json!({"type": "string", "pattern": "^[a-z.]+$"});
        assert_eq!(next(sentence, "\"ab.", &[" ", ".\""]), "\"", "nothing is added");
        assert_eq!(next(one_word(), "\"a", &[" ", "c"]), "c", "it is too short to end");
        assert_eq!(next(one_word(), "\"ab", &["\n", "c"]), "c", "a line break has another spelling");
        assert_eq!(next(json!({"type": "string"}), "\"ab", &[" ", "c"]), " ");
        assert_eq!(next(json!({"type": "array"}), r#"["\"","#, &[" ", "1"]), "1", "no string is open");
    }

    #[test]
    fn a_string_that_cannot_close_in_one_way_closes_in_another() {
        let one_item = json!({"type": "array", "items": {"type": "string"}, "maxItems": 1});
        assert_eq!(next(one_item, "[\"Done", &[".\",", "}", ".\""]), ".\"");
    }

    #[test]
    fn an_opening_quote_does_not_end_a_string() {
        assert_eq!(next(json!({"type": "string"}), "\"Type", &[" \"", " ", "\""]), " ");
    }

    #[test]
    fn only_a_long_repetition_is_a_loop() {
        assert_eq!(next_in_loop(&[7; 31]), None);
        assert_eq!(next_in_loop(&[&[1, 2][..], &[7; 32]].concat()), Some(7));
        let phrase: Vec<u32> = (0..20).collect();
        assert_eq!(next_in_loop(&phrase.repeat(3)), None);
        assert_eq!(next_in_loop(&[phrase.repeat(4), vec![0, 1]].concat()), Some(2));
    }
}
