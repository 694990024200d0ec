//! rmcp's Streamable HTTP client, with the messages that are not quite JSON corrected before it reads them.

use crate::malformed::{corrected, unreadable_reply};
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Response,
    StreamableHttpResponseLimits,
};
use serde_json::json;
use sse_stream::Sse;
use std::collections::HashMap;
use std::sync::Arc;

type Events = BoxStream<'static, Result<Sse, SseError>>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Outcome<T> = Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub(super) struct Correcting(pub(super) reqwest::Client);

fn corrected_events(events: Events) -> Events {
    events
        .map_ok(|event| Sse { data: event.data.as_deref().map(|data| corrected(data).into()), ..event })
        .boxed()
}

/// rmcp takes a JSON body that it cannot read for an acknowledgement, which no request may be answered with.
async fn checked(
    id: Option<serde_json::Value>,
    post: impl Future<Output = Outcome<Response>>,
) -> Outcome<Response> {
    Ok(match (post.await?, id) {
        (Response::Sse(events, session), _) => Response::Sse(corrected_events(events), session),
        (Response::Accepted, Some(id)) => {
            let why = "the body is empty or malformed, as with half of an emoji or NaN";
            Response::Json(serde_json::from_value(unreadable_reply(&id, why))?, None)
        }
        (Response::Json(message, session), Some(id)) if has_lost_digits(&json!(message)["result"]) => {
            let why = "its structured content has a number too long for 64 bits, and no text with its digits";
            Response::Json(serde_json::from_value(unreadable_reply(&id, why))?, session)
        }
        (response, _) => response,
    })
}

/// rmcp reads a plain JSON body itself, so a long number in it is already rounded.
fn has_lost_digits(result: &serde_json::Value) -> bool {
    result["content"].as_array().is_none_or(Vec::is_empty)
        && convoke_core::value::has_rounded_number(&result["structuredContent"])
}

/// Only calls are checked. Other requests have their own handling of a server that does not answer them.
fn call_id(message: &ClientJsonRpcMessage) -> Option<serde_json::Value> {
    let JsonRpcMessage::Request(request) = message else { return None };
    matches!(request.request.method(), "tools/call" | "tools/list" | "resources/read" | "prompts/get")
        .then(|| json!(request.id))
}

impl StreamableHttpClient for Correcting {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<Response> {
        checked(call_id(&message), self.0.post_message(uri, message, session, token, headers)).await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Outcome<Response> {
        let id = call_id(&message);
        checked(id, self.0.post_message_with_response_limits(uri, message, session, token, headers, limits))
            .await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<()> {
        self.0.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<Events> {
        self.get_stream_with_max_sse_event_size(
            uri,
            session,
            last_event,
            token,
            headers,
            crate::MESSAGE_BYTES,
        )
        .await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
        limit: usize,
    ) -> Outcome<Events> {
        let events =
            self.0.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, limit);
        events.await.map(corrected_events)
    }
}
