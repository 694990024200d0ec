//! Saves the attention keys and values of recent conversations. A team's agents take turns on one model,
//! and would otherwise have their whole prompts processed again at each turn.

use candle_core::{DType, Result, Tensor};
use std::collections::VecDeque;

/// For the default model, this holds about 5,500 tokens.
const CAPACITY_BYTES: usize = 1 << 30;
/// A conversation is not saved if fewer tokens than this would be lost.
const MIN_TOKENS_TO_SAVE: usize = 32;

/// The key-value caches of conversations other than the active one.
#[derive(Default)]
pub(crate) struct PrefixCache {
    /// The least recently used conversation comes first.
    saved: VecDeque<SavedConversation>,
}

struct SavedConversation {
    tokens: Vec<u32>,
    /// Each has the shape heads × tokens × head size, in 16-bit floats.
    caches: Vec<Tensor>,
    bytes: usize,
}

pub(crate) fn common_prefix_len(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

impl PrefixCache {
    /// Saves what the model's `caches` hold for `active_tokens`. If a saved conversation has a longer prefix
    /// in common with `prompt` than the active one has, this copies that prefix into `caches` and returns its
    /// length.
    pub(crate) fn swap(
        &mut self,
        active_tokens: &[u32],
        caches: &[&Tensor],
        prompt: &[u32],
    ) -> Result<Option<usize>> {
        let active_match = common_prefix_len(active_tokens, prompt);
        let best = self.take_longest_match(prompt, active_match);
        // The active conversation is copied out before the best match overwrites it.
        let outgoing = if active_tokens.len() - active_match >= MIN_TOKENS_TO_SAVE {
            SavedConversation::copy_from(active_tokens, caches)?
        } else {
            None
        };
        let mut restored_len = None;
        if let Some((length, conversation)) = best {
            // Caches never shrink, so what they once held still fits.
            for (cache, saved) in caches.iter().zip(&conversation.caches) {
                cache.slice_set(&saved.narrow(1, 0, length)?.to_dtype(DType::F32)?, 1, 0)?;
            }
            // If nearly all of it was restored, the model's caches now hold it and no copy is needed here.
            if conversation.tokens.len() - length >= MIN_TOKENS_TO_SAVE {
                self.saved.push_back(conversation);
            }
            restored_len = Some(length);
        }
        if let Some(outgoing) = outgoing {
            self.saved.retain(|saved| !active_tokens.starts_with(&saved.tokens));
            self.saved.push_back(outgoing);
        }
        while self.saved.iter().map(|saved| saved.bytes).sum::<usize>() > CAPACITY_BYTES {
            self.saved.pop_front();
        }
        Ok(restored_len)
    }

    /// Removes the saved conversation that has the longest prefix in common with `prompt`, if that prefix is longer
    /// than `length_to_beat`. Returns it with the length of the prefix.
    fn take_longest_match(
        &mut self,
        prompt: &[u32],
        length_to_beat: usize,
    ) -> Option<(usize, SavedConversation)> {
        let matches = self
            .saved
            .iter()
            .enumerate()
            .map(|(index, saved)| (common_prefix_len(&saved.tokens, prompt), index));
        let (length, index) = matches.max()?;
        if length <= length_to_beat {
            return None;
        }
        Some((length, self.saved.remove(index)?))
    }
}

impl SavedConversation {
    /// Copies what `caches` hold for `tokens`. Returns `None` if the copy alone would exceed the capacity.
    fn copy_from(tokens: &[u32], caches: &[&Tensor]) -> Result<Option<SavedConversation>> {
        let mut values_per_token = 0;
        for cache in caches {
            values_per_token += cache.elem_count() / cache.dim(1)?;
        }
        let bytes = DType::F16.size_in_bytes() * tokens.len() * values_per_token;
        if bytes > CAPACITY_BYTES {
            return Ok(None);
        }
        let copies = caches.iter().map(|cache| cache.narrow(1, 0, tokens.len())?.to_dtype(DType::F16));
        let caches = copies.collect::<Result<Vec<_>>>()?;
        Ok(Some(SavedConversation { tokens: tokens.to_vec(), caches, bytes }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use candle_core::Device;

    #[test]
    fn a_conversation_comes_back_after_another_has_used_the_cache() -> Result<()> {
        let first: Vec<u32> = (0..40).collect();
        let second: Vec<u32> = (100..140).collect();
        let of =
            |tokens: &[u32]| Tensor::new(tokens, &Device::Cpu)?.to_dtype(DType::F32)?.reshape((1, (), 1));
        let mut prefix_cache = PrefixCache::default();
        let cache = of(&first)?;
        assert_eq!(prefix_cache.swap(&first, &[&cache], &second)?, None);
        cache.slice_set(&of(&second)?, 1, 0)?;
        assert_eq!(prefix_cache.swap(&second, &[&cache], &[0, 1, 2, 9])?, Some(3));
        assert_eq!(cache.flatten_all()?.to_vec1::<f32>()?[..4], [0.0, 1.0, 2.0, 103.0]);
        assert_eq!(prefix_cache.swap(&[0, 1, 2], &[&cache], &second)?, Some(40));
        assert_eq!(cache.to_vec3::<f32>()?, of(&second)?.to_vec3::<f32>()?);
        Ok(())
    }
}
