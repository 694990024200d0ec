//! Picks the next token among those that the grammar allows, and corrects a small model's typical
//! mistakes.

use crate::Error;
use llguidance::Matcher;
use llguidance::toktrie::TokTrie;

/// The longest repeating sequence that is detected as a loop.
const MAX_LOOP_TOKENS: usize = 64;

/// Picks tokens from logits, at a given temperature.
pub(crate) struct Sampler<'a> {
    vocabulary: &'a TokTrie,
    temperature: f32,
    random: fastrand::Rng,
}

impl<'a> Sampler<'a> {
    pub(crate) fn new(vocabulary: &'a TokTrie, temperature: f32) -> Sampler<'a> {
        Sampler { vocabulary, temperature, random: fastrand::Rng::new() }
    }

    /// Picks the token to follow `written`, and advances `matcher` past it. Adding Gumbel noise to the logits
    /// and taking the largest is equivalent to sampling from them.
    pub(crate) fn pick(
        &mut self,
        mut logits: Vec<f32>,
        written: &[u32],
        matcher: Option<&mut Matcher>,
    ) -> Result<u32, Error> {
        if let Some(token) = next_token_in_loop(written) {
            logits[token as usize] = f32::MIN;
        }
        if self.temperature > 0.0 {
            for logit in &mut logits {
                *logit -= self.temperature * (-self.random.f32().max(f32::MIN_POSITIVE).ln()).ln();
            }
        }
        let grammar = |error: &dyn ToString| Error::Grammar(error.to_string());
        let stuck = || grammar(&"no token fits");
        let Some(matcher) = matcher else { return best_token(&logits, |_| true).ok_or_else(stuck) };
        let allowed = matcher.compute_mask().map_err(|error| grammar(&error))?;
        let fits = |token| allowed.is_allowed(token);
        let is_in_string = ends_in_string(&self.vocabulary.decode_ext(written, false));
        let token = if is_in_string { self.pick_in_string(&logits, fits) } else { None };
        let token = token.or_else(|| best_token(&logits, fits)).ok_or_else(stuck)?;
        matcher.consume_token(token).map_err(|error| grammar(&error))?;
        Ok(token)
    }

    /// Picks a token inside a JSON string, where the best allowed token would often end the string too soon
    /// or continue it with nonsense.
    fn pick_in_string(&self, logits: &[f32], fits: impl Fn(u32) -> bool) -> Option<u32> {
        let text = |token| self.vocabulary.token(token);
        // A quote after a space is meant to open a quotation, but in JSON it would end the string.
        let is_not_opening_quote = |token| !text(token).starts_with(b" \"");
        let wanted = best_token(logits, is_not_opening_quote)?;
        let can_be_respelled = text(wanted).iter().any(|byte| byte.is_ascii_control() || *byte == b'\\');
        if !fits(wanted) && !can_be_respelled {
            // The grammar forbids the token that the model wants, so the string ends instead. If that token has a
            // closing quote, the text before the quote is kept.
            let rest = before_quote(text(wanted)).unwrap_or_default();
            let ending = best_token(logits, |token| fits(token) && before_quote(text(token)) == Some(rest));
            if ending.is_some() {
                return ending;
            }
        }
        best_token(logits, |token| fits(token) && is_not_opening_quote(token))
    }
}

fn before_quote(text: &[u8]) -> Option<&[u8]> {
    Some(&text[..text.iter().position(|byte| *byte == b'"')?])
}

fn best_token(logits: &[f32], fits: impl Fn(u32) -> bool) -> Option<u32> {
    let fitting = (0..).zip(logits).filter(|(token, _)| fits(*token));
    fitting.max_by(|a, b| a.1.total_cmp(b.1)).map(|(token, _)| token)
}

/// Whether the JSON text ends inside a string, and not in the middle of an escape sequence.
fn ends_in_string(json: &[u8]) -> bool {
    let mut is_inside = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if bytes.next().is_none() => return false,
            b'"' => is_inside = !is_inside,
            _ => {}
        }
    }
    is_inside
}

/// Returns the token that would continue a loop, once a sequence has occurred at least 4 times in a row
/// over at least 32 tokens. A small model that starts repeating itself never stops on its own.
fn next_token_in_loop(written: &[u32]) -> Option<u32> {
    (1..=MAX_LOOP_TOKENS).find_map(|period| {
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

    /// What follows `written`, for a model that likes the tokens in `preferences` best, in that order.
    fn next(mut schema: Value, written: &str, preferences: &[&str]) -> String {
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
        let rank =
            |token: &Vec<u8>| preferences.iter().position(|liked| liked.as_bytes() == token).unwrap_or(99);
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
        assert_eq!(next_token_in_loop(&[7; 31]), None);
        assert_eq!(next_token_in_loop(&[&[1, 2][..], &[7; 32]].concat()), Some(7));
        let phrase: Vec<u32> = (0..20).collect();
        assert_eq!(next_token_in_loop(&phrase.repeat(3)), None);
        assert_eq!(next_token_in_loop(&[phrase.repeat(4), vec![0, 1]].concat()), Some(2));
    }
}
