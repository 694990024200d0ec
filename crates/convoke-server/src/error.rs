//! The crate's errors: [`Error`] when a process cannot start, and [`ApiError`] when a request fails.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

/// Why a server or a worker could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user must fix the flags or the cluster file.
    #[error("{0}")]
    Usage(String),
    /// Something that the process needs, such as its port, is not available.
    #[error("{0}")]
    Setup(String),
    #[error(transparent)]
    Store(#[from] convoke_store::Error),
}

pub(crate) type Result<T> = std::result::Result<T, ApiError>;

/// Why a request failed, as its caller is told.
#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    /// The HTTP status.
    pub(crate) status: u16,
    /// The documented name for this class of error, such as `not_found`.
    pub(crate) kind: &'static str,
    pub(crate) message: String,
    /// The seconds to wait before a retry. It is set only if the same request may succeed later.
    pub(crate) retry_after: Option<u64>,
}

impl ApiError {
    pub(crate) fn new(status: u16, kind: &'static str, message: impl ToString) -> ApiError {
        ApiError { status, kind, message: message.to_string(), retry_after: None }
    }

    pub(crate) fn usage(message: impl ToString) -> ApiError {
        ApiError::new(400, "usage", message)
    }

    pub(crate) fn unauthorized(message: impl ToString) -> ApiError {
        ApiError::new(401, "unauthorized", message)
    }

    pub(crate) fn forbidden(message: impl ToString) -> ApiError {
        ApiError::new(403, "forbidden", message)
    }

    pub(crate) fn not_found(message: impl ToString) -> ApiError {
        ApiError::new(404, "not_found", message)
    }

    pub(crate) fn busy(message: impl ToString, seconds: u64) -> ApiError {
        ApiError { retry_after: Some(seconds), ..ApiError::new(429, "busy", message) }
    }

    pub(crate) fn unavailable(message: impl ToString) -> ApiError {
        ApiError { retry_after: Some(5), ..ApiError::new(503, "unavailable", message) }
    }

    pub(crate) fn stopping() -> ApiError {
        ApiError::unavailable("the server is stopping")
    }

    pub(crate) fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = json!({"error": {"kind": self.kind, "message": self.message}});
        let mut response = (self.status(), Json(body)).into_response();
        let headers = response.headers_mut();
        if let Some(seconds) = self.retry_after {
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        if self.status == 401 {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // A front end with another format for errors rewrites the body from this.
        response.extensions_mut().insert(self);
        response
    }
}

impl From<convoke_store::Error> for ApiError {
    fn from(error: convoke_store::Error) -> ApiError {
        if let convoke_store::Error::Refused(reason) = error {
            return ApiError::new(409, "refused", reason);
        }
        // The error names the database's address, which callers must not learn. `poll_due_runs` logs it.
        if let convoke_store::Error::Unreachable(_) = error {
            return ApiError::unavailable("the store, on PostgreSQL, cannot be reached");
        }
        tracing::error!(error = error.to_string(), "the store failed");
        ApiError::unavailable(error)
    }
}

impl From<convoke_runtime::Error> for ApiError {
    fn from(error: convoke_runtime::Error) -> ApiError {
        match error {
            convoke_runtime::Error::Usage(reason) => ApiError::usage(reason),
            convoke_runtime::Error::Misconfigured(reason) | convoke_runtime::Error::StartupFailed(reason) => {
                ApiError::unavailable(reason)
            }
            error @ convoke_runtime::Error::NoRoom => ApiError::busy(error, 1),
            convoke_runtime::Error::Stopped => ApiError::stopping(),
            convoke_runtime::Error::Store(error) => error.into(),
        }
    }
}
