//! Feeds tokens to the model, with speculative lookahead.
//!
//! Processing one token costs a pass over all the weights, and processing four costs little more. Agents copy a lot
//! from their prompts, so each pass also processes the tokens that followed the same words earlier. A guess never
//! changes the output: it only has the logits ready in case those tokens are picked.

use crate::llama::Llama;
use candle_core::Result;
use std::collections::VecDeque;

/// A prompt is processed in chunks, which bounds both the memory for attention and the time to notice a
/// cancellation.
const CHUNK_TOKENS: usize = 128;
/// How many tokens the kernels multiply together.
const BATCH: usize = 4;
/// How many of the last tokens are looked for in the earlier text.
const MATCH_LENGTHS: std::ops::RangeInclusive<usize> = 2..=6;

/// Feeds tokens to a model, and fills each batch with a guess at the tokens that come next.
pub(crate) struct LookaheadReader<'a> {
    model: &'a mut Llama,
    /// Tokens that the model has read on a guess, each with the logits after it.
    guessed: VecDeque<(u32, Vec<f32>)>,
}

impl<'a> LookaheadReader<'a> {
    pub(crate) fn new(model: &'a mut Llama) -> LookaheadReader<'a> {
        LookaheadReader { model, guessed: VecDeque::new() }
    }

    /// Processes `tokens` and returns the logits after them, or `None` if `stopped` returns true first.
    pub(crate) fn read(
        &mut self,
        mut tokens: &[u32],
        stopped: impl Fn() -> bool,
    ) -> Result<Option<Vec<f32>>> {
        let mut logits = None;
        while let Some((_, ready)) = self.guessed.pop_front_if(|(guess, _)| tokens.first() == Some(guess)) {
            logits = Some(ready);
            tokens = &tokens[1..];
        }
        for piece in tokens.chunks(CHUNK_TOKENS) {
            if stopped() {
                return Ok(None);
            }
            self.model.discard_last(self.guessed.drain(..).len());
            let text = [self.model.cached_tokens(), piece].concat();
            let room = self.model.config.max_position_embeddings - text.len();
            let guess = continuation(&text, room.min(piece.len().next_multiple_of(BATCH) - piece.len()));
            let mut rows = self.model.read(&[piece, guess].concat(), 1 + guess.len())?.into_iter();
            logits = rows.next();
            self.guessed = guess.iter().copied().zip(rows).collect();
        }
        Ok(logits)
    }
}

/// Finds the longest ending of `text` that also occurs earlier in it, and returns the `count` tokens that
/// followed its latest such occurrence.
fn continuation(text: &[u32], count: usize) -> &[u32] {
    let after = |match_length: usize| {
        let ending = &text[text.len().checked_sub(match_length)?..];
        text.windows(match_length + count)
            .rfind(|earlier| earlier.starts_with(ending))
            .map(|earlier| &earlier[match_length..])
    };
    MATCH_LENGTHS.rev().find_map(after).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::weights::{Config, Weights};
    use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
    use candle_core::{Device, Tensor};

    /// One small layer of made-up weights.
    fn model() -> Llama {
        let parts = "self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj mlp.gate_proj \
            mlp.up_proj mlp.down_proj input_layernorm post_attention_layernorm";
        let names = parts
            .split(' ')
            .map(|part| format!("layers.0.{part}"))
            .chain(["embed_tokens".into(), "norm".into()]);
        let mut random = fastrand::Rng::with_seed(1);
        let tensors: Vec<_> = names
            .map(|name| {
                let shape: &[usize] = if name.ends_with("norm") { &[32] } else { &[32, 32] };
                let values = (0..shape.iter().product()).map(|_| random.f32() - 0.5).collect();
                let tensor = Tensor::from_vec::<_, f32>(values, shape, &Device::Cpu).unwrap();
                (format!("model.{name}.weight"), QTensor::quantize(&tensor, GgmlDType::F32).unwrap())
            })
            .collect();
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let named: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        gguf_file::write(&mut file, &[], &named).unwrap();
        let config = Config {
            hidden_size: 32,
            num_hidden_layers: 1,
            num_attention_heads: 2,
            num_key_value_heads: 2,
            max_position_embeddings: 60,
            rms_norm_eps: 1e-5,
            rope_theta: 1e4,
            vocab_size: 32,
        };
        Llama::load(config, &mut Weights::open(file.path()).unwrap()).unwrap()
    }

    #[test]
    fn guesses_right_or_wrong_change_no_logits() {
        let mut guessing = model();
        let mut plain = model();
        let mut random = fastrand::Rng::with_seed(2);
        let mut reader = LookaheadReader::new(&mut guessing);
        let mut right = 0;
        let mut wrong = 0;
        while plain.cached_tokens().len() < 59 {
            let tokens: Vec<_> = (0..random.usize(1..=2)).map(|_| random.u32(..2)).collect();
            if let Some((guess, _)) = reader.guessed.front() {
                if *guess == tokens[0] {
                    right += 1;
                } else {
                    wrong += 1;
                }
            }
            let quick = reader.read(&tokens, || false).unwrap().unwrap();
            let exact = plain.read(&tokens, 1).unwrap();
            assert!(quick.iter().zip(&exact[0]).all(|(quick, exact)| (quick - exact).abs() < 1e-3));
        }
        assert!(right > 5 && wrong > 5, "{right} right, {wrong} wrong");
    }

    #[test]
    fn a_cache_that_grew_gives_the_logits_of_one_that_did_not() {
        let tokens: Vec<u32> = (0..40).map(|n| n * 7 % 32).collect();
        let mut growing = model();
        let piecewise = tokens.chunks(3).map(|piece| growing.read(piece, 1).unwrap()).last().unwrap();
        let whole = model().read(&tokens, 1).unwrap();
        assert!(
            piecewise[0].iter().zip(&whole[0]).all(|(piecewise, whole)| (piecewise - whole).abs() < 1e-3)
        );
    }

    #[test]
    fn the_guess_follows_the_longest_earlier_match() {
        assert_eq!(continuation(&[1, 2, 3, 4, 5, 9, 2, 3, 7, 8, 1, 2, 3], 2), [4, 5]);
        assert_eq!(continuation(&[2, 3, 4, 2, 3, 7, 2, 3], 1), [7]);
        assert!(continuation(&[1, 2, 3, 4, 3], 2).is_empty());
        assert!(continuation(&[], 3).is_empty());
    }
}
