//! Why a request to a model failed, classified by what fixes it: waiting, a shorter prompt, the model, or the user.

mod classify;

pub(crate) use classify::{error_in_event, from_response};

use convoke_core::config::provider::Wire;
use convoke_core::config::settings::Model;
use convoke_core::{Failure, FailureKind, Millis};
use std::time::Duration;

/// A per-minute rate limit outlasts the usual backoff, so the delays after one are this many times as long.
const RATE_LIMIT_FACTOR: u32 = 16;
const LONGEST_RATE_LIMIT_DELAY: Duration = Duration::from_secs(60);

/// Why a model is not ready for use. The message names the model, the cause and, if possible, the fix.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ModelSetupError {
    message: String,
}

impl ModelSetupError {
    pub(crate) fn new(message: String) -> ModelSetupError {
        ModelSetupError { message }
    }
}

/// Why one request to a provider failed. Unless a variant says otherwise, its text completes a sentence that
/// starts with "the model `x`".
#[derive(Debug, PartialEq)]
pub(crate) enum ProviderError {
    /// No connection could be made. The text is the network's own error.
    Unreachable(String),
    /// The provider is overloaded, the connection was lost, or the reply did not finish.
    Temporary { what: String, wait: Option<Duration> },
    /// `wait` is the delay that the provider asked for.
    RateLimit { what: String, wait: Option<Duration> },
    /// The prompt does not fit the model's context window.
    PromptTooLong(String),
    /// The provider validated the model's tool call and rejected it. The text is the provider's reason.
    InvalidToolCall(String),
    /// The model or a content filter declined the content.
    Refusal(String),
    /// The API key is wrong, or lacks permission.
    Unauthorized(String),
    /// The account has no credit left.
    NoBalance(String),
    /// The address or the model's name is wrong.
    NotFound(String),
    /// The provider rejected something in the request.
    BadRequest(String),
    /// The request could not be made with the model's settings. The text is a sentence of its own.
    Setup(String),
    /// A Chat Completions server turned out to be Ollama, whose own API must be used.
    IsOllama,
}

impl ProviderError {
    pub(crate) fn temporary(what: impl Into<String>) -> ProviderError {
        ProviderError::Temporary { what: what.into(), wait: None }
    }

    pub(crate) fn from_network(error: &reqwest::Error) -> ProviderError {
        // The outer errors repeat the URL, which may hold a secret.
        let cause = std::error::Error::source(error)
            .map_or_else(|| "the request could not be made".into(), convoke_core::data::text::root_cause);
        if error.is_connect() {
            ProviderError::Unreachable(cause)
        } else if error.is_timeout() {
            ProviderError::temporary("stayed silent for longer than its `timeout`")
        } else if error.is_builder() {
            ProviderError::Setup(format!("its key or a header cannot be sent: {cause}"))
        } else {
            ProviderError::temporary(format!("lost its connection ({cause})"))
        }
    }

    /// Returns how long to wait before retrying, or `None` if a retry cannot help.
    pub(crate) fn retry_delay(&self, backoff: Duration) -> Option<Duration> {
        match self {
            ProviderError::Unreachable(_) => Some(backoff),
            ProviderError::Temporary { wait, .. } => Some(wait.unwrap_or(backoff)),
            ProviderError::RateLimit { wait, .. } => {
                Some(wait.unwrap_or((backoff * RATE_LIMIT_FACTOR).min(LONGEST_RATE_LIMIT_DELAY)))
            }
            ProviderError::PromptTooLong(_)
            | ProviderError::InvalidToolCall(_)
            | ProviderError::Refusal(_)
            | ProviderError::Unauthorized(_)
            | ProviderError::NoBalance(_)
            | ProviderError::NotFound(_)
            | ProviderError::BadRequest(_)
            | ProviderError::Setup(_)
            | ProviderError::IsOllama => None,
        }
    }

    /// Returns text that completes a sentence starting with "the model `x`".
    pub(crate) fn describe(&self, model: &Model) -> String {
        match self {
            ProviderError::Unreachable(why) => {
                format!("cannot be reached at {}: {why}", public_address(model))
            }
            ProviderError::Temporary { what, wait: Some(wait) }
            | ProviderError::RateLimit { what, wait: Some(wait) } => {
                format!("{what}, and asked for a wait of {}", Millis::from(*wait))
            }
            ProviderError::InvalidToolCall(why) => format!("made a call that its provider rejected: {why}"),
            ProviderError::Setup(why) => format!("cannot be used: {why}"),
            ProviderError::IsOllama => "is served by Ollama, and needs `provider: ollama`".into(),
            ProviderError::Temporary { what, .. }
            | ProviderError::RateLimit { what, .. }
            | ProviderError::PromptTooLong(what)
            | ProviderError::Refusal(what)
            | ProviderError::Unauthorized(what)
            | ProviderError::NoBalance(what)
            | ProviderError::NotFound(what)
            | ProviderError::BadRequest(what) => what.clone(),
        }
    }

    pub(crate) fn into_setup_error(self, name: &str, model: &Model) -> ModelSetupError {
        ModelSetupError::new(self.into_failure(name, model).message)
    }

    /// Converts this into the failure that a task stores, with advice on what the user can do.
    pub(crate) fn into_failure(self, name: &str, model: &Model) -> Failure {
        use FailureKind::{Context, Model, Setup};
        let (kind, next_step) = match &self {
            ProviderError::Unreachable(_) => {
                (Setup, ". Check that its server is running, and its `base_url`".into())
            }
            ProviderError::Temporary { .. } | ProviderError::RateLimit { .. } => (
                Model,
                if model.fallback.is_some() { "" } else { ". Try again later, or give it a `fallback`" }
                    .into(),
            ),
            ProviderError::PromptTooLong(_) if model.quirks.cuts_prompts => (
                Context,
                ". Set a larger `context` on the model, up to the most that it has, or split the task".into(),
            ),
            ProviderError::PromptTooLong(_) => {
                (Context, ". Use a model with a larger context, or split the task".into())
            }
            ProviderError::Unauthorized(_) => (Setup, format!(". Check {}", model.key_source)),
            ProviderError::NoBalance(_) => (Setup, ". Check the account's balance".into()),
            ProviderError::NotFound(_) => (
                Setup,
                format!(
                    ". Check that {} serves `{}`; many addresses end in /v1",
                    public_address(model),
                    model.model
                ),
            ),
            ProviderError::BadRequest(what) if !model.json_tools && rejects_tools(what) => {
                (Setup, ". For a model without tool calling, set `tool_mode: json`".into())
            }
            ProviderError::BadRequest(what)
                if model.wire == Wire::Responses && model.extra.keys().any(|key| what.contains(key)) =>
            {
                (
                    Setup,
                    ". Remove that from `extra`, or use Chat Completions with `provider: openai-chat`".into(),
                )
            }
            ProviderError::Setup(_) | ProviderError::IsOllama => (Setup, String::new()),
            ProviderError::InvalidToolCall(_) | ProviderError::Refusal(_) | ProviderError::BadRequest(_) => {
                (Model, String::new())
            }
        };
        kind.because(format!("the model `{name}` {}{next_step}", self.describe(model)))
    }
}

fn rejects_tools(message: &str) -> bool {
    let message = message.to_lowercase();
    (message.contains("tool") || message.contains("function call"))
        && (message.contains("support") || message.contains("requires"))
}

/// Returns the model's address without its credentials and query, which may hold secrets.
fn public_address(model: &Model) -> String {
    reqwest::Url::parse(&model.base_url)
        .map_or_else(|_| "its address".into(), |url| url.origin().ascii_serialization() + url.path())
}
