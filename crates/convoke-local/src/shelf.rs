//! Keeps the keys and values of recent conversations, since a team's agents take turns on one model.

use candle_core::{DType, Result, Tensor};
use std::collections::VecDeque;

/// In bytes. For the default model, that is about 5,500 tokens.
const ROOM: usize = 1 << 30;
/// A conversation that would lose fewer tokens than this is not put away.
const WORTH_KEEPING: usize = 32;

#[derive(Default)]
pub(crate) struct Shelf {
    /// The least recently used comes first.
    kept: VecDeque<Conversation>,
}

struct Conversation {
    tokens: Vec<u32>,
    /// Heads × tokens × head size, in 16 bits.
    caches: Vec<Tensor>,
    bytes: usize,
}

pub(crate) fn shared(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

impl Shelf {
    /// Puts away what `caches` hold for `seen`. If a kept conversation shares more with `prompt` than `seen`
    /// does, copies that part into them and gives its length.
    pub(crate) fn swap(&mut self, seen: &[u32], caches: &[&Tensor], prompt: &[u32]) -> Result<Option<usize>> {
        let here = shared(seen, prompt);
        let best = (0..self.kept.len()).map(|at| (shared(&self.kept[at].tokens, prompt), at)).max();
        let best = best.filter(|(length, _)| *length > here);
        let best = best.and_then(|(length, at)| Some((length, self.kept.remove(at)?)));
        let bytes = 2
            * seen.len()
            * caches.iter().map(|cache| Ok(cache.elem_count() / cache.dim(1)?)).sum::<Result<usize>>()?;
        let narrow = |cache: &&Tensor| cache.narrow(1, 0, seen.len())?.to_dtype(DType::F16);
        let copies = (seen.len() - here >= WORTH_KEEPING && bytes <= ROOM)
            .then(|| caches.iter().map(narrow).collect())
            .transpose()?;
        let length = best.as_ref().map(|(length, _)| *length);
        if let Some((length, conversation)) = best {
            // Caches never shrink, so what they once held still fits.
            for (cache, kept) in caches.iter().zip(&conversation.caches) {
                cache.slice_set(&kept.narrow(1, 0, length)?.to_dtype(DType::F32)?, 1, 0)?;
            }
            // One that is carried on from its end is in the caches now, and needs no room here.
            self.kept.extend(Some(conversation).filter(|kept| kept.tokens.len() - length >= WORTH_KEEPING));
        }
        if let Some(caches) = copies {
            self.kept.retain(|kept| !seen.starts_with(&kept.tokens));
            self.kept.push_back(Conversation { tokens: seen.to_vec(), caches, bytes });
        }
        while self.kept.iter().map(|kept| kept.bytes).sum::<usize>() > ROOM {
            self.kept.pop_front();
        }
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use candle_core::Device;

    #[test]
    fn a_conversation_comes_back_after_another_has_used_the_cache() -> Result<()> {
        let (first, second): (Vec<u32>, Vec<u32>) = ((0..40).collect(), (100..140).collect());
        let of =
            |tokens: &[u32]| Tensor::new(tokens, &Device::Cpu)?.to_dtype(DType::F32)?.reshape((1, (), 1));
        let (mut shelf, cache) = (Shelf::default(), of(&first)?);
        assert_eq!(shelf.swap(&first, &[&cache], &second)?, None);
        cache.slice_set(&of(&second)?, 1, 0)?;
        assert_eq!(shelf.swap(&second, &[&cache], &[0, 1, 2, 9])?, Some(3));
        assert_eq!(cache.flatten_all()?.to_vec1::<f32>()?[..4], [0.0, 1.0, 2.0, 103.0]);
        assert_eq!(shelf.swap(&[0, 1, 2], &[&cache], &second)?, Some(40));
        assert_eq!(cache.to_vec3::<f32>()?, of(&second)?.to_vec3::<f32>()?);
        Ok(())
    }
}
