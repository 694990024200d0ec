//! One model: sending it a prompt, retrying, and remembering the form of request that it accepts.

use crate::embedded::Embedded;
use crate::error::ProviderError;
use crate::reply::{self, Completion};
use crate::wire::{self, Format, WireRequest};
use crate::{Answer, Listener, Progress, adjust, http, json_mode, usage};
use backon::{BackoffBuilder, ExponentialBuilder};
use convoke_core::Millis;
use convoke_core::prompt::Prompt;
use convoke_core::provider::Wire;
use convoke_core::settings::Model;
use serde_json::Value;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use tokio::sync::Semaphore;

/// A provider that asks for a longer wait than this is treated as having failed.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// How often one prompt may be sent again in another form.
const MAX_ADJUSTMENTS: usize = 8;

pub(crate) struct Endpoint {
    pub(crate) name: String,
    pub(crate) settings: Model,
    pub(crate) in_flight: Option<Arc<Semaphore>>,
    pub(crate) embedded: Embedded,
    client: OnceLock<Result<reqwest::Client, String>>,
    /// It starts as the provider table says, and follows what the provider has refused since.
    format: Mutex<Format>,
}

impl Endpoint {
    pub(crate) fn new(name: &str, settings: Model) -> Endpoint {
        Endpoint {
            name: name.to_owned(),
            in_flight: settings.parallel.map(|count| Arc::new(Semaphore::new(count))),
            embedded: Embedded::new(&settings),
            client: OnceLock::new(),
            format: Mutex::new(Format::of(&settings)),
            settings,
        }
    }

    pub(crate) fn client(&self) -> Result<&reqwest::Client, ProviderError> {
        let client = self.client.get_or_init(|| http::client(&self.settings));
        client.as_ref().map_err(|why| ProviderError::Setup(why.clone()))
    }

    pub(crate) fn format(&self) -> Format {
        *self.format.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn ask(&self, prompt: &Prompt, listener: Listener<'_>) -> Result<Answer, ProviderError> {
        let uses_json = self.settings.json_tools && !prompt.tools.is_empty();
        let rewritten = uses_json.then(|| json_mode::rewrite(prompt));
        let mut answer = match &rewritten {
            Some((prompt, schema)) => self.ask_with_retries(prompt, Some(schema), listener).await?,
            None => self.ask_with_retries(prompt, None, listener).await?,
        };
        if uses_json {
            answer.reply = json_mode::read(answer.reply);
        }
        reply::reject_call_in_text(&mut answer.reply, prompt);
        reply::give_calls_unique_ids(&mut answer.reply, prompt);
        Ok(answer)
    }

    async fn ask_with_retries(
        &self,
        prompt: &Prompt,
        reply_schema: Option<&Value>,
        listener: Listener<'_>,
    ) -> Result<Answer, ProviderError> {
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(30))
            .with_jitter()
            .with_max_times(self.settings.retries as usize)
            .build();
        let known = self.format();
        let mut request = WireRequest::new(&self.settings, known, prompt, reply_schema);
        let mut adjustments = 0;
        loop {
            let error = match self.ask_once(&request, listener).await {
                Ok(mut answer) => {
                    answer.warnings.extend(self.remember(known, request.format));
                    return Ok(answer);
                }
                Err(error) => error,
            };
            if adjustments < MAX_ADJUSTMENTS
                && let Some(adjusted) = adjust::after_refusal(&request, &error)
            {
                adjustments += 1;
                request = adjusted;
                continue;
            }
            let pause = pauses.next().and_then(|usual| error.pause(usual));
            let Some(pause) = pause.filter(|pause| *pause <= LONGEST_WAIT) else { return Err(error) };
            listener(Progress::Setback(format!(
                "the model `{}` {}. Trying again in {}",
                self.name,
                error.cause(&self.settings),
                Millis::from(pause)
            )));
            tokio::time::sleep(pause).await;
        }
    }

    /// Keeps a format that worked. Returns a warning if that overrides what the user set.
    fn remember(&self, before: Format, accepted: Format) -> Option<String> {
        if accepted == before {
            return None;
        }
        // Saved parts are refused because of one conversation, so the next request tries them again.
        let kept = Format { sends_saved_parts: true, ..accepted };
        *self.format.lock().unwrap_or_else(PoisonError::into_inner) = kept;
        if accepted.wire == Wire::Chat
            && accepted.quirks.cuts_prompts
            && (before.wire == Wire::Ollama || !before.quirks.cuts_prompts)
        {
            return Some(format!(
                "the model `{}` is served by Ollama, and `/api/chat` cannot be reached. Its other API cuts a long \
                 prompt without saying so, and Convoke cannot notice every cut. Let `/api/chat` through",
                self.name
            ));
        }
        (before.quirks.temperature && !accepted.quirks.temperature).then(|| {
            format!("the model `{}` refused its `temperature`, so it uses the provider's default", self.name)
        })
    }

    /// A provider charges for a reply that cannot be used, too, so the listener is told of those.
    async fn ask_once(
        &self,
        request: &WireRequest<'_>,
        listener: Listener<'_>,
    ) -> Result<Answer, ProviderError> {
        let mut live_text = reply::LiveText::new(listener);
        let mut reported = None;
        let sent = match request.format.wire {
            Wire::Local => self.embedded.send(request, listener).await,
            _ => wire::send(self.client()?, request, &mut live_text, &mut reported).await,
        };
        let completion = match sent {
            Ok(completion) => completion,
            Err(ProviderError::BadCall(why)) => Completion::bad_call(&why),
            Err(error) => {
                if reported.is_some() || !live_text.received().is_empty() {
                    let text = live_text.received().into();
                    let partial = Completion { text, tokens: reported, ..Completion::default() };
                    let usage = usage::of(request, &partial);
                    listener(Progress::Wasted { model: self.name.clone(), usage });
                }
                return Err(error);
            }
        };
        let usage = usage::of(request, &completion);
        let cut_prompt = usage::cut_prompt(request, &completion);
        let reply = match &cut_prompt {
            Some(cut) if cut.is_certain => Err(ProviderError::TooLong(cut.what.clone())),
            _ => completion.into_reply(request),
        };
        let reply = reply.inspect_err(|_| listener(Progress::Wasted { model: self.name.clone(), usage }))?;
        let warning = cut_prompt.map(|usage::CutPrompt { what, .. }| {
            format!(
                "the model `{}` {what}. Raise the server's context: --ctx-size for llama.cpp, or \
                 --max-model-len for vLLM",
                self.name
            )
        });
        Ok(Answer { model: self.name.clone(), reply, usage, warnings: warning.into_iter().collect() })
    }
}
