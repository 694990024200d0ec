//! Talks to chat platforms, and knows nothing of runs. Internal to Convoke: nothing here is a stable API.
//!
//! A [`Platform`] is a bot on one platform. To add one, implement that trait in a new module. A [`Webhook`] only posts
//! notices to a group or a program.

mod feishu;
mod http;
mod markdown;
mod platform;
mod slack;
mod webhook;

pub use feishu::Feishu;
pub use platform::{Buttons, Click, Event, Incoming, Outgoing, Person, Place, Platform, RemoteFile};
pub use slack::Slack;
pub use webhook::Webhook;

use std::time::Duration;

/// Why a platform did not do what was asked, by who must act next.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The same request may succeed later. It may also have taken effect.
    #[error("{why}")]
    Temporary { why: String, wait: Option<Duration> },
    /// The app's credentials or address seem to be wrong, which an operator must fix.
    #[error("{0}")]
    Setup(String),
    /// An operator must give the app a permission.
    #[error("{0}")]
    Permission(String),
    /// The platform will not take this request.
    #[error("{0}")]
    Refused(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn temporary(why: impl ToString) -> Error {
        Error::Temporary { why: why.to_string(), wait: None }
    }
}

/// The message leaves out the URL, which may be a secret.
impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Error {
        Error::temporary(convoke_core::data::text::root_cause(&error.without_url()))
    }
}
