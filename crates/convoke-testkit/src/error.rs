//! The errors with which the mock answers a request.

use serde_json::Value;

/// Why a provider would refuse a request's body. It is sent as an HTTP 400.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct InvalidRequestError(String);

impl InvalidRequestError {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

pub(crate) type CheckResult = Result<(), InvalidRequestError>;

/// An HTTP error, before a wire gives it the provider's error body.
pub(crate) struct HttpError {
    pub(crate) status: u16,
    pub(crate) message: String,
    /// The provider's own code for the error.
    pub(crate) code: Option<&'static str>,
    pub(crate) retry_after: Option<u64>,
    /// A scripted body, sent in place of the wire's own.
    pub(crate) body: Option<Box<Value>>,
}

impl HttpError {
    pub(crate) fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), code: None, retry_after: None, body: None }
    }

    pub(crate) fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }
}

impl From<InvalidRequestError> for HttpError {
    fn from(error: InvalidRequestError) -> Self {
        Self::new(400, error.to_string())
    }
}
