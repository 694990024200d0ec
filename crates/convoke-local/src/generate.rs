//! Generates a reply: encodes the chat as ChatML, and samples tokens under the grammar of the schema.

use crate::download::ModelFiles;
use crate::llama::Llama;
use crate::lookahead::LookaheadReader;
use crate::sampler::Sampler;
use crate::vocabulary::Vocabulary;
use crate::weights::{Config, Weights};
use crate::{ChatRequest, Completion, Error, Turn, file_error};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::TokEnv;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::sync::mpsc::UnboundedSender;

/// A loaded model, with its tokenizer and the compiler for grammars.
pub(crate) struct Engine {
    model: Llama,
    vocabulary: Arc<Vocabulary>,
    grammars: ParserFactory,
}

impl Engine {
    pub(crate) fn load(files: &ModelFiles) -> Result<Engine, Error> {
        let config = Config::read(&files.folder)?;
        let path = files.folder.join("tokenizer.json");
        let vocabulary = Arc::new(Vocabulary::load(&path, config.vocab_size)?);
        let for_grammars: TokEnv = vocabulary.clone();
        let mut grammars = ParserFactory::new_simple(&for_grammars).map_err(file_error(&path))?;
        grammars.quiet();
        let model = Llama::load(config, &mut Weights::open(&files.quantised)?)
            .map_err(file_error(&files.quantised))?;
        Ok(Engine { model, vocabulary, grammars })
    }

    pub(crate) fn context_window(&self) -> usize {
        self.model.config.max_position_embeddings
    }

    fn encode(&self, chat: &ChatRequest) -> Result<Vec<u32>, Error> {
        let text = |text: &str| self.vocabulary.encode(text);
        let mut tokens = Vec::new();
        for Turn { role, text: content } in &chat.turns {
            tokens.push(self.vocabulary.turn_start);
            tokens.extend(text(&format!("{role}\n{content}"))?);
            tokens.push(self.vocabulary.turn_end);
            tokens.extend(text("\n")?);
        }
        tokens.push(self.vocabulary.turn_start);
        tokens.extend(text("assistant\n")?);
        Ok(tokens)
    }

    fn matcher(&self, schema: &Value) -> Result<Matcher, Error> {
        let mut schema = schema.clone();
        // White space is fixed, because a small model may otherwise write it for ever. Keywords that the grammar
        // cannot express are ignored here, and are enforced when the reply is validated.
        schema["x-guidance"] = json!({
            "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": ",
            "coerce_one_of": true, "lenient": true, "json_allowed_escapes": "n\"\\",
        });
        let matcher = Matcher::new(self.grammars.create_parser(TopLevelGrammar::from_json_schema(schema)));
        matcher.get_error().map_or(Ok(matcher), |error| Err(Error::Grammar(error)))
    }

    /// Generates a reply and sends its text to `listener` as it is written. It stops early if the channel is
    /// closed.
    pub(crate) fn complete(
        &mut self,
        chat: &ChatRequest,
        listener: &UnboundedSender<String>,
    ) -> Result<Completion, Error> {
        let prompt = self.encode(chat)?;
        let context = self.context_window();
        if prompt.len() >= context {
            return Err(Error::TooLong { tokens: prompt.len(), context });
        }
        let room = chat.max_tokens.min(context - prompt.len());
        let mut matcher = chat.schema.as_ref().map(|schema| self.matcher(schema)).transpose()?;
        let cached_tokens = self.model.rewind_to(&prompt)?;
        let mut reader = LookaheadReader::new(&mut self.model);
        // The tokens that the model has yet to process, and the tokens of the reply so far.
        let mut unread = prompt[cached_tokens..].to_vec();
        let mut written = Vec::new();
        let vocabulary = self.grammars.tok_env().clone();
        let mut sampler = Sampler::new(vocabulary.tok_trie(), chat.temperature);
        let mut sent = 0;
        let hit_token_limit = loop {
            if let Some(matcher) = &mut matcher {
                // Where the grammar leaves no choice, its tokens are added without sampling.
                let forced = matcher.consume_ff_tokens();
                unread.extend(&forced);
                written.extend(forced);
            }
            if let Ok(text) = String::from_utf8(vocabulary.tok_trie().decode_ext(&written[sent..], false)) {
                sent = written.len();
                // A closed channel is noticed below, before the model processes any more tokens.
                listener.send(text).ok();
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
            if token == self.vocabulary.turn_end {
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
            hit_token_limit,
        })
    }
}
