//! From a chat to a completion: ChatML in, and tokens out under the schema's grammar.

use crate::download::Files;
use crate::llama::Llama;
use crate::reader::Reader;
use crate::sampler::Sampler;
use crate::weights::{Config, Weights};
use crate::{Chat, Completion, Error, file_error};
use llguidance::api::TopLevelGrammar;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use tokenizers::Tokenizer;
use tokio::sync::mpsc::UnboundedSender;
use toktrie_hf_tokenizers::ByteTokenizer;

pub(crate) struct Engine {
    model: Llama,
    tokenizer: Tokenizer,
    grammars: ParserFactory,
    turn_start: u32,
    turn_end: u32,
}

impl Engine {
    pub(crate) fn load(files: &Files) -> Result<Engine, Error> {
        let config = Config::read(&files.folder)?;
        let path = files.folder.join("tokenizer.json");
        let mut tokenizer = Tokenizer::from_file(&path).map_err(file_error(&path))?;
        // Text that spells a control token stays text.
        tokenizer.set_encode_special_tokens(true);
        let id = |token| {
            tokenizer
                .token_to_id(token)
                .ok_or_else(|| Error::Unsuitable(format!("its tokenizer has no {token}")))
        };
        let (turn_start, turn_end) = (id("<|im_start|>")?, id("<|im_end|>")?);
        let mut bytes = ByteTokenizer::from_tokenizer(tokenizer.clone()).map_err(file_error(&path))?;
        bytes.set_eos_token(turn_end);
        let vocabulary = bytes.into_tok_env(Some(config.vocab_size)).map_err(file_error(&path))?;
        let mut grammars = ParserFactory::new_simple(&vocabulary).map_err(file_error(&path))?;
        grammars.quiet();
        let model = Llama::load(config, &mut Weights::open(&files.quantised)?)
            .map_err(file_error(&files.quantised))?;
        Ok(Engine { model, tokenizer, grammars, turn_start, turn_end })
    }

    pub(crate) fn context(&self) -> usize {
        self.model.config.max_position_embeddings
    }

    fn encode(&self, chat: &Chat) -> Result<Vec<u32>, Error> {
        let text = |text: &str| match self.tokenizer.encode_fast(text, false) {
            Ok(encoding) => Ok(encoding.get_ids().to_vec()),
            Err(error) => Err(Error::Compute(error.to_string())),
        };
        let mut tokens = Vec::new();
        for (role, content) in &chat.turns {
            tokens.extend(
                [
                    vec![self.turn_start],
                    text(&format!("{role}\n{content}"))?,
                    vec![self.turn_end],
                    text("\n")?,
                ]
                .concat(),
            );
        }
        tokens.push(self.turn_start);
        tokens.extend(text("assistant\n")?);
        Ok(tokens)
    }

    fn matcher(&self, schema: &Value) -> Result<Matcher, Error> {
        let mut schema = schema.clone();
        // Given free white space, a small model can write it for ever. Keywords that the grammar cannot
        // express are passed over here, and enforced when the reply is checked.
        schema["x-guidance"] = json!({
            "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": ",
            "coerce_one_of": true, "lenient": true, "json_allowed_escapes": "n\"\\",
        });
        let matcher = Matcher::new(self.grammars.create_parser(TopLevelGrammar::from_json_schema(schema)));
        matcher.get_error().map_or(Ok(matcher), |error| Err(Error::Grammar(error)))
    }

    /// Sends the text to `listener` as it comes, and gives up once nobody listens.
    pub(crate) fn complete(
        &mut self,
        chat: &Chat,
        listener: &UnboundedSender<String>,
    ) -> Result<Completion, Error> {
        let prompt = self.encode(chat)?;
        let context = self.context();
        if prompt.len() >= context {
            return Err(Error::TooLong { tokens: prompt.len(), context });
        }
        let room = chat.max_tokens.min(context - prompt.len());
        let mut matcher = chat.schema.as_ref().map(|schema| self.matcher(schema)).transpose()?;
        let cached_tokens = self.model.rewind_to(&prompt)?;
        let mut reader = Reader::new(&mut self.model);
        let (mut unread, mut written) = (prompt[cached_tokens..].to_vec(), Vec::new());
        let vocabulary = self.grammars.tok_env().clone();
        let (mut sampler, mut sent) = (Sampler::new(vocabulary.tok_trie(), chat.temperature), 0);
        let ran_out = loop {
            if let Some(matcher) = &mut matcher {
                // Where the grammar leaves no choice, the model only has to read.
                let forced = matcher.consume_ff_tokens();
                unread.extend(&forced);
                written.extend(forced);
            }
            if let Ok(text) = String::from_utf8(vocabulary.tok_trie().decode_ext(&written[sent..], false)) {
                sent = written.len();
                drop(listener.send(text));
            }
            if matcher.as_ref().is_some_and(|matcher| matcher.is_stopped() && !matcher.is_error()) {
                break false;
            }
            if written.len() >= room {
                break true;
            }
            let Some(logits) = reader.read(&unread, || listener.is_closed())? else {
                return Ok(Completion::default());
            };
            let token = sampler.pick(logits, &written, matcher.as_mut())?;
            if token == self.turn_end {
                break false;
            }
            unread = vec![token];
            written.push(token);
        };
        Ok(Completion {
            text: String::from_utf8_lossy(&vocabulary.tok_trie().decode_ext(&written, false)).into_owned(),
            prompt_tokens: prompt.len(),
            cached_tokens,
            output_tokens: written.len(),
            ran_out,
        })
    }
}
