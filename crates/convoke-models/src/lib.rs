//! Model providers behind one call, with retries, fallbacks, usage and cost.
//! Internal to Convoke: nothing here is a stable API.

mod chat;
mod embedded;
mod fault;
mod hosted;
mod http;
mod json_mode;
mod schemas;
mod usage;

use backon::{BackoffBuilder, ExponentialBuilder};
use convoke_core::prompt::{Message, Offer, Prompt, Reply};
use convoke_core::settings::{Model, Wire};
use convoke_core::{Failure, FailureKind, Millis, Usage};
use fault::Fault;
use futures::future::BoxFuture;
use indexmap::IndexMap;
use serde_json::Value;
use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A provider that asks for a longer wait than this has, for our purposes, failed.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const RAN_OUT: &str =
    "The reply was cut off at the limit on its length, so nothing in it was used. Give a shorter one.";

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
    pub warning: Option<String>,
}

/// A place among a model's requests in flight.
pub struct Permit(Option<OwnedSemaphorePermit>);

pub struct Models(IndexMap<String, Arc<Endpoint>>);

struct Endpoint {
    settings: Model,
    in_flight: Option<Arc<Semaphore>>,
    client: OnceLock<Result<reqwest::Client, String>>,
    embedded: embedded::Embedded,
}

/// What a wire is asked.
struct Call<'a> {
    prompt: &'a Prompt,
    /// The JSON Schema that the reply's text is held to.
    format: Option<&'a Value>,
    listener: Listener<'a>,
}

/// What a wire gives back.
#[derive(Default)]
struct Heard {
    reply: Reply,
    tokens: Option<usage::Tokens>,
}

impl Models {
    pub fn new(models: &IndexMap<String, Model>) -> Models {
        let mut endpoints = IndexMap::<String, Arc<Endpoint>>::new();
        for (name, settings) in models {
            // Two names for one model share its limit on requests and, if it is embedded, its weights.
            let twin = endpoints.values().find(|other| {
                let other = &other.settings;
                (other.wire, &other.base_url, &other.model, &other.api_key, other.parallel)
                    == (
                        settings.wire,
                        &settings.base_url,
                        &settings.model,
                        &settings.api_key,
                        settings.parallel,
                    )
            });
            let (in_flight, embedded) = match twin {
                Some(twin) => (twin.in_flight.clone(), twin.embedded.clone()),
                None => (
                    settings.parallel.map(|count| Arc::new(Semaphore::new(count))),
                    embedded::Embedded::new(settings),
                ),
            };
            endpoints.insert(
                name.clone(),
                Arc::new(Endpoint {
                    settings: settings.clone(),
                    in_flight,
                    client: OnceLock::new(),
                    embedded,
                }),
            );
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
                    .map_err(|fault| fault.into_failure(name, &endpoint.settings).message),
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

    /// Asks this model alone for a word, with a tool on offer. An embedded model is not loaded.
    pub fn probe<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<String, String>> {
        Box::pin(async move {
            self.check(name)?;
            let Some((_, endpoint)) = self.chain(name).next() else { return Ok(String::new()) };
            if endpoint.settings.wire == Wire::Local {
                return endpoint
                    .embedded
                    .status()
                    .map_err(|fault| fault.into_failure(name, &endpoint.settings).message);
            }
            let tool = Offer {
                name: "wait".into(),
                description: "Does nothing.".into(),
                parameters: serde_json::json!({"type": "object"}).into(),
            };
            let prompt = Prompt {
                system: "Reply with one word.".into(),
                messages: vec![Message::User("Ready?".into())],
                tools: vec![tool],
                ..Prompt::default()
            };
            let (began, settings) = (
                std::time::Instant::now(),
                Model {
                    retries: 0,
                    timeout: endpoint.settings.timeout.min(Millis(60_000)),
                    ..endpoint.settings.clone()
                },
            );
            let once = Endpoint {
                settings,
                in_flight: None,
                client: OnceLock::new(),
                embedded: endpoint.embedded.clone(),
            };
            once.ask_with_retries(name, &prompt, &|_| ())
                .await
                .map_err(|fault| fault.into_failure(name, &once.settings).message)?;
            Ok(format!("{} answered in {}", once.settings.model, Millis::from(began.elapsed())))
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
                match endpoint.ask_with_retries(name, prompt, listener).await {
                    Ok(answer) => return Ok(answer),
                    // Old turns can be summarised, which is better than changing the model.
                    Err(fault @ Fault::TooLong(_))
                        if prompt.messages.iter().any(|message| matches!(message, Message::Assistant(_))) =>
                    {
                        return Err(fault.into_failure(name, &endpoint.settings));
                    }
                    Err(fault) => {
                        let latest = fault.into_failure(name, &endpoint.settings);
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

impl Endpoint {
    async fn ask_with_retries(
        &self,
        name: &str,
        prompt: &Prompt,
        listener: Listener<'_>,
    ) -> Result<Answer, Fault> {
        let json = (self.settings.json_tools && !prompt.tools.is_empty()).then(|| json_mode::rewrite(prompt));
        let streamed = std::sync::Mutex::new(String::new());
        let listener: Listener = &|progress| {
            if let (Progress::Text(piece), Ok(mut text)) = (&progress, streamed.lock()) {
                *text += piece;
            }
            listener(progress);
        };
        let call = Call {
            prompt: json.as_ref().map_or(prompt, |json| &json.0),
            format: json.as_ref().map(|json| &json.1),
            listener,
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(30));
        let mut pauses = pauses.with_jitter().with_max_times(self.settings.retries as usize).build();
        let Heard { mut reply, tokens } = loop {
            let fault = match self.send(&call).await {
                Ok(heard) => break heard,
                Err(fault) => fault,
            };
            let text = std::mem::take(&mut *streamed.lock().unwrap_or_else(|poisoned| poisoned.into_inner()));
            if !text.is_empty() || fault.came_mid_reply() {
                let (usage, _) = usage::account(
                    name,
                    &self.settings,
                    call.prompt,
                    &Reply { text, ..Reply::default() },
                    None,
                );
                listener(Progress::Wasted { model: name.into(), usage });
            }
            let Some(pause) =
                pauses.next().and_then(|usual| fault.pause(usual)).filter(|pause| *pause <= LONGEST_WAIT)
            else {
                return Err(fault);
            };
            listener(Progress::Setback(format!(
                "the model `{name}` {}. Trying again in {}",
                fault.cause(&self.settings),
                Millis::from(pause)
            )));
            tokio::time::sleep(pause).await;
        };
        let (usage, warning) = usage::account(name, &self.settings, call.prompt, &reply, tokens);
        if json.is_some() {
            reply = json_mode::read(reply);
        }
        name_calls(&mut reply, prompt);
        Ok(Answer { model: name.to_owned(), reply, usage, warning })
    }

    async fn send(&self, call: &Call<'_>) -> Result<Heard, Fault> {
        let client = || {
            self.client
                .get_or_init(|| http::client(&self.settings))
                .as_ref()
                .map_err(|why| Fault::Setup(why.clone()))
        };
        match self.settings.wire {
            Wire::Local => self.embedded.send(&self.settings, call).await,
            Wire::Chat => chat::send(client()?, &self.settings, call).await,
            Wire::Responses | Wire::Anthropic | Wire::Gemini => {
                // Its future is large, and every call in flight would have room for it.
                Box::pin(hosted::send(client()?, &self.settings, call)).await
            }
        }
    }
}

/// Gives each call an id that no other call in the conversation has. Some servers send none, or count from
/// zero in every reply.
fn name_calls(reply: &mut Reply, prompt: &Prompt) {
    let earlier = prompt.messages.iter().filter_map(|message| match message {
        Message::Assistant(reply) => Some(reply.calls.iter().map(|call| call.id.as_str())),
        _ => None,
    });
    let mut taken = HashSet::new();
    for (position, call) in reply.calls.iter_mut().enumerate() {
        if call.id.is_empty()
            || taken.contains(call.id.as_str())
            || earlier.clone().flatten().any(|id| id == call.id)
        {
            call.id = format!("call_{}_{position}", prompt.messages.len());
        }
        taken.insert(call.id.as_str());
    }
}

/// Each image's name, media type and base64, for a model that takes images.
fn images<'a>(
    files: &'a [convoke_core::File],
    prompt: &'a Prompt,
    model: &'a Model,
) -> impl Iterator<Item = (&'a str, &'a str, String)> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    files.iter().filter(|_| model.takes_images).filter_map(|file| {
        Some((&*file.name, &*file.media_type, BASE64_STANDARD.encode(prompt.blobs.get(&file.file)?)))
    })
}

/// Marks provider data with who may be sent it: another model would refuse a signature that is not its own.
fn issuer(model: &Model) -> String {
    format!("{:?} {}", model.wire, model.model)
}

fn own_opaque<'a>(reply: &'a Reply, model: &Model) -> Option<&'a Value> {
    reply.opaque.as_ref().filter(|opaque| opaque["issuer"] == issuer(model))
}

/// A past call's name as providers will take it back, whatever the model made up.
fn sendable(name: &str) -> Cow<'_, str> {
    let is_refused = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    match convoke_core::text::prefix(name, 64) {
        "" => "_".into(),
        name if name.contains(is_refused) => name.replace(is_refused, "_").into(),
        name => name.into(),
    }
}
