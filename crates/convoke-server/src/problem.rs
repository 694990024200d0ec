//! Why a request is not carried out, as its caller is told.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

pub(crate) type Result<T> = std::result::Result<T, Problem>;

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) status: u16,
    pub(crate) kind: &'static str,
    pub(crate) message: String,
    /// In seconds. Set where the same request may succeed later.
    pub(crate) retry_after: Option<u64>,
}

impl Problem {
    pub(crate) fn new(status: u16, kind: &'static str, message: impl ToString) -> Problem {
        Problem { status, kind, message: message.to_string(), retry_after: None }
    }

    pub(crate) fn usage(message: impl ToString) -> Problem {
        Problem::new(400, "usage", message)
    }

    pub(crate) fn unauthorized(message: impl ToString) -> Problem {
        Problem::new(401, "unauthorized", message)
    }

    pub(crate) fn forbidden(message: impl ToString) -> Problem {
        Problem::new(403, "forbidden", message)
    }

    pub(crate) fn not_found(message: impl ToString) -> Problem {
        Problem::new(404, "not_found", message)
    }

    pub(crate) fn busy(message: impl ToString, seconds: u64) -> Problem {
        Problem { retry_after: Some(seconds), ..Problem::new(429, "busy", message) }
    }

    pub(crate) fn unavailable(message: impl ToString) -> Problem {
        Problem { retry_after: Some(5), ..Problem::new(503, "unavailable", message) }
    }

    pub(crate) fn stopping() -> Problem {
        Problem::unavailable("the server is stopping")
    }

    pub(crate) fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response =
            (self.status(), Json(json!({"error": {"kind": self.kind, "message": self.message}})))
                .into_response();
        let headers = response.headers_mut();
        headers.extend(self.retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
        headers.extend(
            (self.status == 401).then(|| (header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        );
        response
    }
}

impl From<convoke_store::Error> for Problem {
    fn from(error: convoke_store::Error) -> Problem {
        if let convoke_store::Error::Refused(why) = error {
            return Problem::new(409, "refused", why);
        }
        // Where the server is, is no caller's business, and the sweep has logged that it is lost.
        if let convoke_store::Error::Unreachable(_) = error {
            return Problem::unavailable("the store, on PostgreSQL, cannot be reached");
        }
        tracing::error!(error = error.to_string(), "the store failed");
        Problem::unavailable(error)
    }
}

impl From<convoke_runtime::Error> for Problem {
    fn from(error: convoke_runtime::Error) -> Problem {
        match error {
            convoke_runtime::Error::Usage(why) => Problem::usage(why),
            convoke_runtime::Error::Unset(why) | convoke_runtime::Error::Unready(why) => {
                Problem::unavailable(why)
            }
            convoke_runtime::Error::Stopped => Problem::stopping(),
            convoke_runtime::Error::Store(error) => error.into(),
        }
    }
}
