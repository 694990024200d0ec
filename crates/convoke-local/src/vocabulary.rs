//! A chat model's tokenizer, with the bytes of each token, which grammars need.

use crate::{Error, file_error};
use llguidance::toktrie::{TokRxInfo, TokTrie, TokenId, TokenizerEnv};
use std::path::Path;
use tokenizers::Tokenizer;

pub(crate) struct Vocabulary {
    tokenizer: Tokenizer,
    trie: TokTrie,
    pub(crate) turn_start: TokenId,
    pub(crate) turn_end: TokenId,
}

impl Vocabulary {
    /// `size` is the number of the model's logits, which may exceed the number of tokens.
    pub(crate) fn load(path: &Path, size: usize) -> Result<Vocabulary, Error> {
        let json = std::fs::read(path).map_err(file_error(path))?;
        let mut tokenizer = Tokenizer::from_bytes(&json).map_err(file_error(path))?;
        // Text that spells out a control token is encoded as ordinary text, so a prompt cannot fake a turn.
        tokenizer.set_encode_special_tokens(true);
        let id = |token| {
            tokenizer
                .token_to_id(token)
                .ok_or_else(|| Error::UnsupportedModel(format!("its tokenizer has no {token}")))
        };
        let turn_start = id("<|im_start|>")?;
        let turn_end = id("<|im_end|>")?;

        let json = serde_json::from_slice(&json).map_err(file_error(path))?;
        let mut tokens = llguidance::token_bytes_from_tokenizer_json(&json).map_err(file_error(path))?;
        if tokens.len() > size {
            return Err(Error::UnsupportedModel("its tokenizer has more tokens than its weights".into()));
        }
        // Some tokenizers do not flag tokens such as `<tool_call>` as control tokens.
        for (id, added) in tokenizer.get_added_tokens_decoder() {
            let is_tag = added.content.starts_with('<') && added.content.ends_with('>');
            if is_tag
                && !added.special
                && let Some(bytes) = tokens.get_mut(id as usize)
            {
                bytes.insert(0, TokTrie::SPECIAL_TOKEN_MARKER);
            }
        }
        // A logit without a token counts as a control token, so that no grammar allows it.
        let unused = |id| [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<[{id}]>").as_bytes()].concat();
        tokens.extend((tokens.len()..size).map(unused));
        let trie = TokTrie::from(&TokRxInfo::new(size as u32, turn_end), &tokens);
        Ok(Vocabulary { tokenizer, trie, turn_start, turn_end })
    }

    pub(crate) fn encode(&self, text: &str) -> Result<Vec<TokenId>, Error> {
        match self.tokenizer.encode_fast(text, false) {
            Ok(encoding) => Ok(encoding.get_ids().to_vec()),
            Err(error) => Err(Error::Compute(error.to_string())),
        }
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// Encodes text that a grammar forces. It continues the reply, so it must not get the leading space that some
    /// tokenizers add.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<TokenId> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| match self.encode(text) {
            Ok(tokens) if self.trie.decode_raw(&tokens) == text.as_bytes() => tokens,
            _ => self.trie.greedy_tokenize(text.as_bytes()),
        })
    }
}
