//! Model providers behind one call, with retries, fallbacks, usage and cost.
//! Internal to Convoke: nothing here is a stable API.

mod adjust;
mod embedded;
mod endpoint;
mod error;
mod http;
mod json_mode;
mod probe;
mod reply;
mod schema;
mod usage;
mod wire;

use convoke_core::prompt::{Message, Prompt, Reply};
use convoke_core::provider::Wire;
use convoke_core::settings::Model;
use convoke_core::{Failure, FailureKind, Usage};
use endpoint::Endpoint;
use error::ProviderError;
use futures::future::BoxFuture;
use indexmap::IndexMap;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// What happens on the way to a reply. None of it is stored.
#[derive(Clone, Debug)]
pub enum Progress {
    Text(String),
    /// A call failed, and what is done about it. Text so far is void.
    Setback(String),
    /// A provider charges for a reply that broke off, too.
    Wasted {
        model: String,
        usage: Usage,
    },
    Downloading {
        bytes: u64,
        total: Option<u64>,
    },
    Quantising,
}

pub type Listener<'a> = &'a (dyn Fn(Progress) + Sync);

#[derive(Debug)]
pub struct Answer {
    /// The model that gave it, which may be a fallback.
    pub model: String,
    pub reply: Reply,
    pub usage: Usage,
    pub warnings: Vec<String>,
}

/// A place among a model's requests in flight.
pub struct Permit(Option<OwnedSemaphorePermit>);

pub struct Models(IndexMap<String, Arc<Endpoint>>);

impl Models {
    pub fn new(models: &IndexMap<String, Model>) -> Models {
        let mut endpoints = IndexMap::<String, Arc<Endpoint>>::new();
        for (name, settings) in models {
            let mut endpoint = Endpoint::new(name, settings.clone());
            // Two names for one model share its limit on requests and, if it is embedded, its weights.
            if let Some(twin) = endpoints.values().find(|other| is_same_model(&other.settings, settings)) {
                endpoint.in_flight = twin.in_flight.clone();
                endpoint.embedded = twin.embedded.clone();
            }
            endpoints.insert(name.clone(), Arc::new(endpoint));
        }
        Models(endpoints)
    }

    /// The model and its fallbacks, in order.
    fn chain<'a>(&'a self, name: &str) -> impl Iterator<Item = (&'a String, &'a Arc<Endpoint>)> + use<'a> {
        let next =
            |(_, endpoint): &(_, &Arc<Endpoint>)| self.0.get_key_value(endpoint.settings.fallback.as_ref()?);
        std::iter::successors(self.0.get_key_value(name), next).take(self.0.len())
    }

    /// Whether the file gives this model and its fallbacks all that they need.
    pub fn check(&self, name: &str) -> Result<(), String> {
        self.0
            .get(name)
            .ok_or_else(|| format!("the model `{name}` is no longer in the cluster file. Put it back"))?;
        self.chain(name).try_for_each(|(name, endpoint)| match &endpoint.settings.unusable {
            Some(why) => Err(format!("the model `{name}` cannot be used: {why}")),
            None => Ok(()),
        })
    }

    /// Does an embedded model's download and loading now, so that no task's time is spent on them.
    pub fn prepare<'a>(&'a self, name: &'a str, listener: Listener<'a>) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            match self.0.get(name).filter(|endpoint| endpoint.settings.wire == Wire::Local) {
                Some(endpoint) => endpoint
                    .embedded
                    .prepare(listener)
                    .await
                    .map_err(|error| error.into_failure(name, &endpoint.settings).message),
                None => Ok(()),
            }
        })
    }

    /// The smallest known context among the model and its fallbacks, in tokens.
    pub fn context(&self, name: &str) -> Option<u64> {
        self.chain(name)
            .filter_map(|(_, endpoint)| endpoint.settings.context.or(endpoint.embedded.context()))
            .min()
    }

    /// Tries what agents need of this model, without its fallbacks. An embedded model is not loaded.
    pub fn probe<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<String, String>> {
        Box::pin(async move {
            self.check(name)?;
            let Some((_, endpoint)) = self.chain(name).next() else { return Ok(String::new()) };
            if endpoint.settings.wire == Wire::Local {
                return endpoint
                    .embedded
                    .status()
                    .map_err(|error| error.into_failure(name, &endpoint.settings).message);
            }
            probe::probe(name, &endpoint.settings).await
        })
    }

    /// `None` if there would be a wait.
    pub fn try_permit(&self, name: &str) -> Option<Permit> {
        let limit = self.0.get(name).and_then(|endpoint| endpoint.in_flight.clone());
        limit.map(Semaphore::try_acquire_owned).transpose().ok().map(Permit)
    }

    pub async fn permit(&self, name: &str) -> Permit {
        match self.0.get(name).and_then(|endpoint| endpoint.in_flight.clone()) {
            Some(limit) => Permit(limit.acquire_owned().await.ok()),
            None => Permit(None),
        }
    }

    /// `permit` is for the model `name`. It is exchanged for a fallback's if one takes over.
    pub fn ask<'a>(
        &'a self,
        name: &'a str,
        permit: &'a mut Permit,
        prompt: &'a Prompt,
        listener: Listener<'a>,
    ) -> BoxFuture<'a, Result<Answer, Failure>> {
        Box::pin(async move {
            let mut failure: Option<Failure> = None;
            for (name, endpoint) in self.chain(name) {
                if let Some(failure) = &failure {
                    listener(Progress::Setback(format!("{failure}. Falling back to `{name}`")));
                    permit.0.take();
                    *permit = self.permit(name).await;
                }
                match endpoint.ask(prompt, listener).await {
                    Ok(answer) => return Ok(answer),
                    // Old turns can be summarised, which is better than changing the model.
                    Err(error @ ProviderError::TooLong(_))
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
