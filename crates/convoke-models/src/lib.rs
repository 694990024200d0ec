//! Sends prompts to any model provider, with retries, fallbacks, and accounting of tokens and cost.
//! Internal to Convoke: nothing here is a stable API.
//!
//! [`Models::ask`] tries a model and then its fallbacks. For each one, `endpoint` handles retries, `wire` writes
//! the HTTP request and reads the response, and `reply` decides whether the response can be used.

mod adjust;
mod embedded;
mod embedder;
mod endpoint;
mod error;
mod http;
mod json_mode;
mod probe;
mod reply;
mod schema;
mod usage;
mod wire;

pub use embedder::Embedder;
pub use error::ModelSetupError;

use convoke_core::config::provider::Wire;
use convoke_core::config::settings::Model;
use convoke_core::prompt::{Message, Prompt, Reply};
use convoke_core::{Failure, FailureKind, Usage};
use endpoint::Endpoint;
use error::ProviderError;
use futures::future::BoxFuture;
use indexmap::IndexMap;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A notice about a request that is still in progress.
#[derive(Clone, Debug)]
pub enum Progress {
    /// The next piece of the reply's text.
    Text(String),
    /// Something failed without ending the task, such as a request that will be retried. The message says what
    /// happens next. Any text that has been streamed so far must be discarded.
    RecoverableError(String),
    /// The usage of a reply that broke off or could not be used, which the provider still charges for. Any text
    /// that has been streamed so far must be discarded. This is the only notice before a request is sent again
    /// without a field that the provider refused.
    Wasted { model: String, usage: Usage },
    /// The embedded model is being downloaded.
    Downloading { bytes: u64, total: Option<u64> },
    /// The embedded model's weights are being converted to 8 bits.
    Quantising,
}

/// A callback that receives [`Progress`] notices.
pub type ProgressListener<'a> = &'a (dyn Fn(Progress) + Sync);

/// A model's reply, with what it cost.
#[derive(Debug)]
pub struct ModelResponse {
    /// The name of the model that replied, which may be a fallback.
    pub model: String,
    pub reply: Reply,
    pub usage: Usage,
    pub warnings: Vec<String>,
}

/// Permission to have one request in flight, under a model's `parallel` limit. Dropping it frees the slot.
pub struct RequestPermit {
    /// `None` if the model has no limit.
    slot: Option<OwnedSemaphorePermit>,
}

/// The models of a cluster, by their names in the cluster file.
pub struct Models {
    endpoints: IndexMap<String, Arc<Endpoint>>,
}

impl Models {
    pub fn new(models: &IndexMap<String, Model>) -> Models {
        let mut endpoints = IndexMap::<String, Arc<Endpoint>>::new();
        for (name, settings) in models {
            let mut endpoint = Endpoint::new(name, settings.clone());
            // Two names for one model share its limit on requests and, if it is embedded, its weights.
            if let Some(same_model) =
                endpoints.values().find(|other| is_same_model(&other.settings, settings))
            {
                endpoint.request_limit = same_model.request_limit.clone();
                endpoint.embedded = same_model.embedded.clone();
            }
            endpoints.insert(name.clone(), Arc::new(endpoint));
        }
        Models { endpoints }
    }

    /// Returns the model and its fallbacks, in the order in which they are tried.
    fn with_fallbacks<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = (&'a String, &'a Arc<Endpoint>)> + use<'a> {
        let next = |(_, endpoint): &(_, &Arc<Endpoint>)| {
            self.endpoints.get_key_value(endpoint.settings.fallback.as_ref()?)
        };
        std::iter::successors(self.endpoints.get_key_value(name), next).take(self.endpoints.len())
    }

    /// Checks that the cluster file gives this model and its fallbacks everything that they need, such as a key.
    pub fn check(&self, name: &str) -> Result<(), ModelSetupError> {
        if !self.endpoints.contains_key(name) {
            return Err(ModelSetupError::new(format!(
                "the model `{name}` is no longer in the cluster file. Put it back"
            )));
        }
        for (name, endpoint) in self.with_fallbacks(name) {
            if let Some(why) = &endpoint.settings.unusable {
                return Err(ModelSetupError::new(format!("the model `{name}` cannot be used: {why}")));
            }
        }
        Ok(())
    }

    /// Downloads and loads an embedded model now, so that this does not count against a task's time limit.
    pub fn prepare<'a>(
        &'a self,
        name: &'a str,
        listener: ProgressListener<'a>,
    ) -> BoxFuture<'a, Result<(), ModelSetupError>> {
        Box::pin(async move {
            match self.endpoints.get(name) {
                Some(endpoint) if endpoint.settings.wire == Wire::Local => {
                    let prepared = endpoint.embedded.prepare(listener).await;
                    prepared.map_err(|error| error.into_setup_error(name, &endpoint.settings))
                }
                _ => Ok(()),
            }
        })
    }

    /// Returns the smallest known context window among the model and its fallbacks, in tokens.
    pub fn context_window(&self, name: &str) -> Option<u64> {
        self.with_fallbacks(name)
            .filter_map(|(_, endpoint)| endpoint.settings.context.or(endpoint.embedded.context_window()))
            .min()
    }

    /// Tests the capabilities that agents need from this model, and describes what works. Its fallbacks are
    /// not tested, and an embedded model is not loaded.
    pub fn probe<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<String, ModelSetupError>> {
        Box::pin(async move {
            self.check(name)?;
            let Some((_, endpoint)) = self.with_fallbacks(name).next() else { return Ok(String::new()) };
            if endpoint.settings.wire == Wire::Local {
                return endpoint
                    .embedded
                    .status()
                    .map_err(|error| error.into_setup_error(name, &endpoint.settings));
            }
            probe::probe(name, &endpoint.settings).await
        })
    }

    /// Returns `None` if the model is at its limit on concurrent requests.
    pub fn try_permit(&self, name: &str) -> Option<RequestPermit> {
        let slot = match self.request_limit(name) {
            Some(limit) => Some(limit.try_acquire_owned().ok()?),
            None => None,
        };
        Some(RequestPermit { slot })
    }

    /// Waits until the model is below its limit on concurrent requests.
    pub async fn permit(&self, name: &str) -> RequestPermit {
        let slot = match self.request_limit(name) {
            Some(limit) => limit.acquire_owned().await.ok(),
            None => None,
        };
        RequestPermit { slot }
    }

    fn request_limit(&self, name: &str) -> Option<Arc<Semaphore>> {
        self.endpoints.get(name)?.request_limit.clone()
    }

    /// Sends a prompt to the model `name`, and then to each of its fallbacks until one replies. `permit` must
    /// be for `name`. It is exchanged for the fallback's own if one takes over.
    pub fn ask<'a>(
        &'a self,
        name: &'a str,
        permit: &'a mut RequestPermit,
        prompt: &'a Prompt,
        listener: ProgressListener<'a>,
    ) -> BoxFuture<'a, Result<ModelResponse, Failure>> {
        Box::pin(async move {
            let mut failure: Option<Failure> = None;
            for (name, endpoint) in self.with_fallbacks(name) {
                if let Some(failure) = &failure {
                    listener(Progress::RecoverableError(format!("{failure}. Falling back to `{name}`")));
                    // The old slot is freed first, because the fallback may share the same limit.
                    permit.slot.take();
                    *permit = self.permit(name).await;
                }
                match endpoint.ask(prompt, listener).await {
                    Ok(answer) => return Ok(answer),
                    // The caller can summarise the earlier turns, which is better than changing the model.
                    Err(error @ ProviderError::PromptTooLong(_))
                        if prompt.messages.iter().any(|message| matches!(message, Message::Assistant(_))) =>
                    {
                        return Err(error.into_failure(name, &endpoint.settings));
                    }
                    Err(error) => {
                        let latest = error.into_failure(name, &endpoint.settings);
                        failure = Some(match failure {
                            Some(earlier) => latest.kind.because(format!("{earlier}. Then {latest}")),
                            None => latest,
                        });
                    }
                }
            }
            Err(failure.unwrap_or_else(|| FailureKind::Setup.because(format!("there is no model `{name}`"))))
        })
    }
}

fn is_same_model(a: &Model, b: &Model) -> bool {
    a.wire == b.wire
        && a.base_url == b.base_url
        && a.model == b.model
        && a.api_key == b.api_key
        && a.parallel == b.parallel
}
