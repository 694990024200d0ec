//! Gives every error on this endpoint's routes OpenAI's shape, whichever layer raised it.

use crate::error::ApiError;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

const PATH_PREFIXES: [&str; 3] = ["/v1/models", "/v1/chat/", "/v1/downloads/"];

/// An error in the format of OpenAI's API.
#[derive(Serialize, JsonSchema)]
pub(super) struct OpenAiError {
    error: OpenAiErrorDetails,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct OpenAiErrorDetails {
    message: String,
    #[serde(rename = "type")]
    class: &'static str,
    /// Always null. The message names the field.
    param: Option<String>,
    code: &'static str,
}

impl From<&ApiError> for OpenAiError {
    fn from(error: &ApiError) -> OpenAiError {
        let (class, code) = match error.status {
            401 => ("authentication_error", "invalid_api_key"),
            403 => ("permission_error", error.kind),
            429 => ("rate_limit_error", "rate_limit_exceeded"),
            422 | 500.. => ("server_error", error.kind),
            _ => ("invalid_request_error", error.kind),
        };
        OpenAiError { error: OpenAiErrorDetails { message: error.message.clone(), class, param: None, code } }
    }
}

impl OpenAiError {
    pub(super) fn to_json(&self) -> String {
        json!(self).to_string()
    }
}

/// A middleware. It must be the outermost, so that it also sees the refusals of `Host` and `Origin`.
pub(crate) async fn reshape_errors(request: Request, next: Next) -> Response {
    let is_ours = PATH_PREFIXES.iter().any(|prefix| request.uri().path().starts_with(prefix));
    let mut response = next.run(request).await;
    if is_ours && let Some(error) = response.extensions_mut().remove::<ApiError>() {
        *response.body_mut() = Body::from(OpenAiError::from(&error).to_json());
        let headers = response.headers_mut();
        headers.remove(header::CONTENT_LENGTH);
        // The SDKs obey this header. Without it they would retry a 409, for example.
        if error.retry_after.is_none() && error.status != 408 {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
    }
    response
}
