//! Decides when a client that signs in as itself needs a new token. All of a server's connections use the same one.

use std::time::{Duration, Instant};

/// How long calls go on with the old token after a new one could not be had.
const RETRY_DELAY: Duration = Duration::from_secs(60);

/// What this process knows of the token that it last got with one client's credentials.
#[derive(Default)]
pub(crate) enum ClientToken {
    #[default]
    Missing,
    /// `renew_at` is `None` if it does not expire.
    Received { renew_at: Option<Instant> },
}

impl ClientToken {
    /// It is renewed halfway through its lifetime, so that no session ends for lack of a token.
    pub(crate) fn received(lifetime: Option<Duration>) -> ClientToken {
        ClientToken::Received {
            renew_at: lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime / 2)),
        }
    }

    pub(crate) fn postpone_renewal(&mut self) {
        *self = ClientToken::Received { renew_at: Some(Instant::now() + RETRY_DELAY) };
    }

    pub(crate) fn is_fresh(&self) -> bool {
        match self {
            ClientToken::Missing => false,
            ClientToken::Received { renew_at } => renew_at.is_none_or(|renew_at| Instant::now() < renew_at),
        }
    }
}
