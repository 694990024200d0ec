//! The client's errors.

mod transport;

pub(crate) use transport::TransportError;

use std::fmt::Display;

/// Why a server cannot be used or logged in to. The message is complete, and has its secrets masked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ServerError(String);

impl ServerError {
    pub(crate) fn new(message: impl Display) -> ServerError {
        ServerError(message.to_string())
    }
}

/// Why a server could not be connected to, or did not list its tools. The message continues a sentence that begins
/// "the server `x`", and may still hold secrets.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ConnectError(String);

impl ConnectError {
    pub(crate) fn new(message: impl Display) -> ConnectError {
        ConnectError(message.to_string())
    }
}
