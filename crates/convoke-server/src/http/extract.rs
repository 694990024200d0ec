//! Reads a request's headers, query string and body, within limits on size and time.

use crate::error::{ApiError, Result};
use crate::service::Service;
use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri};
use convoke_core::data::{text, value};
use convoke_runtime::RunRequest;
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Any route takes this in its query. It is read with the credentials, and not by the route.
pub(crate) const USER_PARAMETER: &str = "user";

pub(crate) const MAX_BODY_BYTES: usize = 16 << 20;
/// A limit on bytes is not enough, since a parsed value can take a hundred times the memory of its text.
const MAX_BODY_VALUES: usize = 500_000;

/// Why a body could not be parsed as JSON.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BodyParseError {
    #[error("it has more than {} values", MAX_BODY_VALUES)]
    TooManyValues,
    #[error("{0}")]
    Malformed(String),
}

impl From<BodyParseError> for ApiError {
    fn from(error: BodyParseError) -> ApiError {
        ApiError::usage(format!("the body is not JSON that can be taken: {error}"))
    }
}

/// A header's trimmed value. `None` if it is missing or not UTF-8.
pub(crate) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok().map(str::trim)
}

/// An unreadable key is an error, since ignoring it could carry out the request twice.
pub(crate) fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    if !headers.contains_key("idempotency-key") {
        return Ok(None);
    }
    match header_text(headers, "idempotency-key") {
        Some(key) => Ok(Some(key.into())),
        None => Err(ApiError::usage("`Idempotency-Key` is not UTF-8")),
    }
}

/// A run request that has only what the headers give: the idempotency key, the hop count and the trace
/// context.
pub(crate) fn run_request_from_headers(headers: &HeaderMap) -> Result<RunRequest> {
    let key = idempotency_key(headers)?;
    let hops = match header_text(headers, convoke_a2a::HOPS_HEADER) {
        Some(hops) => hops.parse().map_err(|_| ApiError::usage("`Convoke-Hops` is a whole number"))?,
        None => 0,
    };
    Ok(RunRequest {
        key,
        hops,
        traceparent: header_text(headers, "traceparent").map(Into::into),
        ..RunRequest::default()
    })
}

pub(crate) async fn read_body(service: &Service, body: Body) -> Result<Vec<u8>> {
    let too_large = || ApiError::new(413, "too_large", "a request may have 16 MiB");
    if axum::body::HttpBody::size_hint(&body).lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let chunks =
        body.into_data_stream().map_err(|error| ApiError::usage(format!("the request broke off: {error}")));
    let reading = chunks.try_fold(Vec::new(), async |mut bytes, chunk| {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_BODY_BYTES { Err(too_large()) } else { Ok(bytes) }
    });
    let timeout = service.current().settings().client_timeout;
    tokio::time::timeout(timeout.into(), reading)
        .await
        .map_err(|_| ApiError::new(408, "timeout", format!("the request did not arrive within {timeout}")))?
}

/// Estimates how many values a JSON text holds, without parsing it.
fn count_values(json: &[u8]) -> usize {
    let mut count = 0;
    let mut in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => {
                // Skip the escaped character.
                bytes.next();
            }
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// An empty body is parsed as `{}`.
pub(crate) fn parse_json(bytes: &[u8]) -> std::result::Result<Value, BodyParseError> {
    if count_values(bytes) > MAX_BODY_VALUES {
        return Err(BodyParseError::TooManyValues);
    }
    let decoded = text::decode(bytes).map_err(|error| BodyParseError::Malformed(error.to_string()))?;
    let json = if decoded.trim().is_empty() { "{}" } else { decoded.as_str() };
    value::parse_user_input(json).map_err(|error| BodyParseError::Malformed(error.to_string()))
}

/// Extracts a JSON body, whatever its `Content-Type` says.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequest<Service> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, service: &Service) -> Result<Self> {
        let json = parse_json(&read_body(service, request.into_body()).await?)?;
        serde_json::from_value(json).map(JsonBody).map_err(|error| {
            ApiError::usage(format!("the body is wrong: {}", text::clip(&error.to_string(), 300)))
        })
    }
}

pub(crate) fn parse_query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    let pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let own = pairs.filter(|(name, _)| name != USER_PARAMETER);
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(own).finish();
    let uri: Uri = format!("/?{query}").parse().map_err(ApiError::usage)?;
    match axum::extract::Query::try_from_uri(&uri) {
        Ok(axum::extract::Query(query)) => Ok(query),
        Err(rejection) => Err(ApiError::usage(rejection.body_text())),
    }
}

/// Extracts the query string. Unlike axum's extractor, it fails with an [`ApiError`].
pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequestParts<Service> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &Service) -> Result<Self> {
        parse_query(&request.uri).map(Query)
    }
}
