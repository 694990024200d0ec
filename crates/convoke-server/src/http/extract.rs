//! Reads a request's headers, query string and body, within limits on size and time.

use crate::error::{ApiError, Result};
use crate::service::Service;
use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri};
use convoke_core::MAX_TRANSFER_BYTES;
use convoke_core::data::{text, value};
use convoke_runtime::RunRequest;
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::time::Duration;

/// Any route takes this in its query. It is read with the credentials, and not by the route.
pub(crate) const USER_PARAMETER: &str = "user";

pub(crate) const MAX_BODY_BYTES: usize = 16 << 20;
/// A request that can carry files also has room for them, in base64.
const MAX_BODY_BYTES_WITH_FILES: usize = MAX_BODY_BYTES + MAX_TRANSFER_BYTES / 3 * 4;
/// The keys under which the HTTP, A2A and OpenAI requests have their files' bytes.
const FILE_KEYS: [&str; 5] = ["base64", "raw", "bytes", "url", "file_data"];
/// A body gets one more second to arrive for each this many bytes.
const MIN_BYTES_PER_SECOND: usize = 64 << 10;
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

fn too_large() -> ApiError {
    ApiError::new(413, "too_large", "a request may have 16 MiB, and 256 MiB of attachments besides")
}

pub(crate) async fn read_body(service: &Service, body: Body) -> Result<Vec<u8>> {
    read_up_to(service, body, MAX_BODY_BYTES).await
}

/// Pass what is parsed from it to [`check_size_without_files`].
pub(crate) async fn read_body_with_files(service: &Service, body: Body) -> Result<Vec<u8>> {
    read_up_to(service, body, MAX_BODY_BYTES_WITH_FILES).await
}

async fn read_up_to(service: &Service, body: Body, max_bytes: usize) -> Result<Vec<u8>> {
    if axum::body::HttpBody::size_hint(&body).lower() > max_bytes as u64 {
        return Err(too_large());
    }
    let timeout = service.current().settings().client_timeout;
    let started = tokio::time::Instant::now();
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    loop {
        let allowed =
            Duration::from(timeout) + Duration::from_secs((bytes.len() / MIN_BYTES_PER_SECOND) as u64);
        let patience = allowed.saturating_sub(started.elapsed()).min(timeout.into());
        let chunk = tokio::time::timeout(patience, chunks.try_next())
            .await
            .map_err(|_| {
                ApiError::new(408, "timeout", format!("the request did not arrive within {timeout}"))
            })?
            .map_err(|error| ApiError::usage(format!("the request broke off: {error}")))?;
        let Some(chunk) = chunk else { return Ok(bytes) };
        bytes.extend_from_slice(&chunk);
        if bytes.len() > max_bytes {
            return Err(too_large());
        }
    }
}

/// `body_bytes` is the size of the body that `json` was parsed from.
pub(crate) fn check_size_without_files(json: &Value, body_bytes: usize) -> Result<()> {
    fn file_bytes(json: &Value) -> usize {
        let of_field = |(key, field): (&String, &Value)| match field {
            Value::String(text) if FILE_KEYS.contains(&key.as_str()) => text.len(),
            _ if key == "input" || key == "data" => 0,
            field => file_bytes(field),
        };
        match json {
            Value::Object(fields) => fields.iter().map(of_field).sum(),
            Value::Array(items) => items.iter().map(file_bytes).sum(),
            _ => 0,
        }
    }
    if body_bytes.saturating_sub(file_bytes(json)) > MAX_BODY_BYTES { Err(too_large()) } else { Ok(()) }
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
        deserialize(parse_json(&read_body(service, request.into_body()).await?)?).map(JsonBody)
    }
}

/// The same for a body that may carry attachments.
pub(crate) struct JsonBodyWithFiles<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequest<Service> for JsonBodyWithFiles<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, service: &Service) -> Result<Self> {
        let bytes = read_body_with_files(service, request.into_body()).await?;
        let json = parse_json(&bytes)?;
        check_size_without_files(&json, bytes.len())?;
        deserialize(json).map(JsonBodyWithFiles)
    }
}

fn deserialize<T: DeserializeOwned>(json: Value) -> Result<T> {
    serde_json::from_value(json).map_err(|error| {
        ApiError::usage(format!("the body is wrong: {}", text::clip(&error.to_string(), 300)))
    })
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
