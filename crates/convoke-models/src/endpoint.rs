//! Sends a prompt to one model, retries failed requests, and remembers the request format that it accepts.

use crate::embedded::EmbeddedModel;
use crate::error::ProviderError;
use crate::reply::{self, Completion};
use crate::wire::{self, RequestFormat, WireRequest};
use crate::{ModelResponse, Progress, ProgressListener, adjust, http, json_mode, usage};
use backon::{BackoffBuilder, ExponentialBuilder};
use convoke_core::Millis;
use convoke_core::config::provider::Wire;
use convoke_core::config::settings::Model;
use convoke_core::prompt::Prompt;
use serde_json::Value;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use tokio::sync::Semaphore;

/// A provider that asks for a longer wait than this is treated as having failed.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// How many times one prompt may be sent again in another format.
const MAX_ADJUSTMENTS: usize = 8;

/// One model from the cluster file, with its HTTP client and what has been learned about its provider.
pub(crate) struct Endpoint {
    pub(crate) name: String,
    pub(crate) settings: Model,
    /// Enforces the model's `parallel` setting, if it has one.
    pub(crate) request_limit: Option<Arc<Semaphore>>,
    pub(crate) embedded: EmbeddedModel,
    client: OnceLock<Result<reqwest::Client, http::ClientError>>,
    /// This starts with the values in the provider table, and is adjusted when the provider rejects a field.
    format: Mutex<RequestFormat>,
}

impl Endpoint {
    pub(crate) fn new(name: &str, settings: Model) -> Endpoint {
        Endpoint {
            name: name.to_owned(),
            request_limit: settings.parallel.map(|count| Arc::new(Semaphore::new(count))),
            embedded: EmbeddedModel::new(&settings),
            client: OnceLock::new(),
            format: Mutex::new(RequestFormat::of(&settings)),
            settings,
        }
    }

    pub(crate) fn client(&self) -> Result<&reqwest::Client, ProviderError> {
        let client = self.client.get_or_init(|| http::client(&self.settings));
        client.as_ref().map_err(|why| ProviderError::Setup(why.to_string()))
    }

    pub(crate) fn format(&self) -> RequestFormat {
        *self.format.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn ask(
        &self,
        prompt: &Prompt,
        listener: ProgressListener<'_>,
    ) -> Result<ModelResponse, ProviderError> {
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
        listener: ProgressListener<'_>,
    ) -> Result<ModelResponse, ProviderError> {
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(30))
            .with_jitter()
            .with_max_times(self.settings.retries as usize)
            .build();
        let initial_format = self.format();
        let mut request = WireRequest::new(&self.settings, initial_format, prompt, reply_schema);
        let mut adjustments = 0;
        loop {
            let error = match self.ask_once(&request, listener).await {
                Ok(mut answer) => {
                    answer.warnings.extend(self.remember_format(initial_format, request.format));
                    return Ok(answer);
                }
                Err(error) => error,
            };
            if adjustments < MAX_ADJUSTMENTS
                && let Some(adjusted) = adjust::adjust_after_rejection(&request, &error)
            {
                adjustments += 1;
                request = adjusted;
                continue;
            }
            let delay = delays.next().and_then(|backoff| error.retry_delay(backoff));
            let Some(delay) = delay.filter(|delay| *delay <= LONGEST_WAIT) else { return Err(error) };
            listener(Progress::RecoverableError(format!(
                "the model `{}` {}. Trying again in {}",
                self.name,
                error.describe(&self.settings),
                Millis::from(delay)
            )));
            tokio::time::sleep(delay).await;
        }
    }

    /// Remembers a format that worked. Returns a warning if it overrides what the user set.
    fn remember_format(&self, before: RequestFormat, accepted: RequestFormat) -> Option<String> {
        if accepted == before {
            return None;
        }
        // A rejection of saved parts concerns only one conversation, so the next request sends them again.
        let remembered = RequestFormat { sends_saved_parts: true, ..accepted };
        *self.format.lock().unwrap_or_else(PoisonError::into_inner) = remembered;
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
        if before.quirks.temperature && !accepted.quirks.temperature {
            return Some(format!(
                "the model `{}` refused its `temperature`, so it uses the provider's default",
                self.name
            ));
        }
        None
    }

    /// Makes one attempt. A provider also charges for a reply that cannot be used, so the usage of such a
    /// reply is reported to the listener.
    async fn ask_once(
        &self,
        request: &WireRequest<'_>,
        listener: ProgressListener<'_>,
    ) -> Result<ModelResponse, ProviderError> {
        // In `tool_mode: json`, the listener gets only the answer that is inside the JSON.
        let json_answer = Mutex::new(json_mode::StreamedAnswer::new());
        let decode_json = |progress: Progress| match progress {
            Progress::Text(piece) => {
                let text = json_answer.lock().unwrap_or_else(PoisonError::into_inner).push(&piece);
                if !text.is_empty() {
                    listener(Progress::Text(text));
                }
            }
            other => listener(other),
        };
        let text_listener: ProgressListener<'_> =
            if request.reply_schema.is_some() { &decode_json } else { listener };
        let mut live_text = reply::LiveText::new(text_listener);
        let mut reported = None;
        let sent = match request.format.wire {
            Wire::Local => Box::pin(self.embedded.send(request, text_listener)).await,
            _ => wire::send(self.client()?, request, &mut live_text, &mut reported).await,
        };
        let completion = match sent {
            Ok(completion) => completion,
            Err(ProviderError::InvalidToolCall(why)) => Completion::invalid_tool_call(&why),
            Err(error) => {
                if reported.is_some() || !live_text.received().is_empty() {
                    let text = live_text.received().into();
                    let partial = Completion { text, tokens: reported, ..Completion::default() };
                    let usage = usage::measure(request, &partial);
                    listener(Progress::Wasted { model: self.name.clone(), usage });
                }
                return Err(error);
            }
        };
        let usage = usage::measure(request, &completion);
        let truncated_prompt = usage::detect_truncation(request, &completion);
        let reply = match &truncated_prompt {
            Some(cut) if cut.is_certain => Err(ProviderError::PromptTooLong(cut.what.clone())),
            _ => request.build_reply(completion),
        };
        let reply = reply.inspect_err(|_| listener(Progress::Wasted { model: self.name.clone(), usage }))?;
        let warning = truncated_prompt.map(|usage::TruncatedPrompt { what, .. }| {
            format!(
                "the model `{}` {what}. Raise the server's context: --ctx-size for llama.cpp, or \
                 --max-model-len for vLLM",
                self.name
            )
        });
        Ok(ModelResponse { model: self.name.clone(), reply, usage, warnings: warning.into_iter().collect() })
    }
}
