//! Why a call to a model failed, sorted by what fixes it: waiting, a shorter prompt, the model, or the user.

mod classify;

pub(crate) use classify::{error_in_event, from_response};

use convoke_core::provider::Wire;
use convoke_core::settings::Model;
use convoke_core::{Failure, FailureKind, Millis};
use std::time::Duration;

/// A limit for each minute outlasts the usual pauses, so they are this many times as long.
const RATE_LIMIT_FACTOR: u32 = 16;
const LONGEST_RATE_LIMIT_PAUSE: Duration = Duration::from_secs(60);

/// Each text follows "the model `x`", unless its variant says otherwise.
#[derive(Debug, PartialEq)]
pub(crate) enum ProviderError {
    /// The text is the network's own error.
    Unreachable(String),
    /// Overload, a lost connection, or a reply that did not finish.
    Temporary {
        what: String,
        wait: Option<Duration>,
    },
    RateLimit {
        what: String,
        wait: Option<Duration>,
    },

    TooLong(String),

    /// The provider checked the model's tool call and rejected it. The text is its reason.
    BadCall(String),

    /// The model or a filter declined the content.
    Refusal(String),
    Key(String),
    Balance(String),
    NotFound(String),
    BadRequest(String),
    /// The text is a sentence of its own.
    Setup(String),

    /// A Chat Completions server turned out to be Ollama, whose own API must be used.
    IsOllama,
}

impl ProviderError {
    pub(crate) fn temporary(what: impl Into<String>) -> ProviderError {
        ProviderError::Temporary { what: what.into(), wait: None }
    }

    pub(crate) fn of_network(error: &reqwest::Error) -> ProviderError {
        // The outer errors repeat the URL, which may hold a secret.
        let cause = std::error::Error::source(error)
            .map_or_else(|| "the request could not be made".into(), convoke_core::text::root_cause);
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

    /// How long to wait before another try, if one could help.
    pub(crate) fn pause(&self, usual: Duration) -> Option<Duration> {
        match self {
            ProviderError::Unreachable(_) => Some(usual),
            ProviderError::Temporary { wait, .. } => Some(wait.unwrap_or(usual)),
            ProviderError::RateLimit { wait, .. } => {
                Some(wait.unwrap_or((usual * RATE_LIMIT_FACTOR).min(LONGEST_RATE_LIMIT_PAUSE)))
            }
            ProviderError::TooLong(_)
            | ProviderError::BadCall(_)
            | ProviderError::Refusal(_)
            | ProviderError::Key(_)
            | ProviderError::Balance(_)
            | ProviderError::NotFound(_)
            | ProviderError::BadRequest(_)
            | ProviderError::Setup(_)
            | ProviderError::IsOllama => None,
        }
    }

    /// Follows "the model `x`".
    pub(crate) fn cause(&self, model: &Model) -> String {
        match self {
            ProviderError::Unreachable(why) => format!("cannot be reached at {}: {why}", address(model)),
            ProviderError::Temporary { what, wait: Some(wait) }
            | ProviderError::RateLimit { what, wait: Some(wait) } => {
                format!("{what}, and asked for a wait of {}", Millis::from(*wait))
            }
            ProviderError::BadCall(why) => format!("made a call that its provider rejected: {why}"),
            ProviderError::Setup(why) => format!("cannot be used: {why}"),
            ProviderError::IsOllama => "is served by Ollama, and needs `provider: ollama`".into(),
            ProviderError::Temporary { what, .. }
            | ProviderError::RateLimit { what, .. }
            | ProviderError::TooLong(what)
            | ProviderError::Refusal(what)
            | ProviderError::Key(what)
            | ProviderError::Balance(what)
            | ProviderError::NotFound(what)
            | ProviderError::BadRequest(what) => what.clone(),
        }
    }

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
            ProviderError::TooLong(_) if model.quirks.cuts_prompts => (
                Context,
                ". Set a larger `context` on the model, up to the most that it has, or split the task".into(),
            ),
            ProviderError::TooLong(_) => {
                (Context, ". Use a model with a larger context, or split the task".into())
            }
            ProviderError::Key(_) => (Setup, format!(". Check {}", model.key_source)),
            ProviderError::Balance(_) => (Setup, ". Check the account's balance".into()),
            ProviderError::NotFound(_) => (
                Setup,
                format!(
                    ". Check that {} serves `{}`; many addresses end in /v1",
                    address(model),
                    model.model
                ),
            ),
            ProviderError::BadRequest(what) if !model.json_tools && refuses_tools(what) => {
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
            ProviderError::BadCall(_) | ProviderError::Refusal(_) | ProviderError::BadRequest(_) => {
                (Model, String::new())
            }
        };
        kind.because(format!("the model `{name}` {}{next_step}", self.cause(model)))
    }
}

fn refuses_tools(message: &str) -> bool {
    let message = message.to_lowercase();
    (message.contains("tool") || message.contains("function call"))
        && (message.contains("support") || message.contains("requires"))
}

/// Without the login and the query.
fn address(model: &Model) -> String {
    reqwest::Url::parse(&model.base_url)
        .map_or_else(|_| "its address".into(), |url| url.origin().ascii_serialization() + url.path())
}
