//! Wraps rmcp's Streamable HTTP client, to repair malformed messages before rmcp reads them.

use crate::transport::MAX_MESSAGE_BYTES;
use crate::transport::malformed::{repair, unreadable_reply};
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, JsonRpcMessage, RequestId};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Response,
    StreamableHttpResponseLimits,
};
use serde_json::json;
use sse_stream::Sse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The specification asks for HTTP 404 when a session is unknown. The SDKs and their examples send these with 400
/// instead, under generic codes.
const UNKNOWN_SESSION_MESSAGES: [&str; 2] =
    ["Bad Request: No valid session ID provided", "Bad Request: Server not initialized"];

pub(super) type Events = BoxStream<'static, Result<Sse, SseError>>;
pub(super) type Headers = HashMap<HeaderName, HeaderValue>;
pub(super) type HttpResult<T> = Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub(super) struct RepairingClient {
    inner: reqwest::Client,
    /// rmcp does not say whether the server has begun a session, so that is noted here.
    has_session: Arc<AtomicBool>,
}

impl RepairingClient {
    pub(super) fn new(inner: reqwest::Client) -> RepairingClient {
        RepairingClient { inner, has_session: Arc::default() }
    }

    pub(super) fn has_session(&self) -> bool {
        self.has_session.load(Ordering::SeqCst)
    }

    fn note_session(&self, response: &Response) {
        if let Response::Json(_, Some(_)) | Response::Sse(_, Some(_)) = response {
            self.has_session.store(true, Ordering::SeqCst);
        }
    }
}

fn repair_events(events: Events) -> Events {
    events
        .map_ok(|event| Sse { data: event.data.as_deref().map(|data| repair(data).into()), ..event })
        .boxed()
}

/// Repairs the response to a POST, or replaces it with an error. rmcp reports a JSON body that it cannot read as
/// `Accepted`. That is never a valid answer to a request, so for the request `id` it becomes an error.
///
/// rmcp parses a plain JSON body itself. By then an overlong whole number looks like any large float, so both pass.
async fn check_response(
    id: Option<RequestId>,
    post: impl Future<Output = HttpResult<Response>>,
) -> HttpResult<Response> {
    Ok(match (post.await?, id) {
        (Response::Sse(events, session), _) => Response::Sse(repair_events(events), session),
        (Response::Json(JsonRpcMessage::Error(mut reply), session), Some(id)) => {
            let has_own_id = reply.id.as_ref() == Some(&id);
            if UNKNOWN_SESSION_MESSAGES.contains(&&*reply.error.message) {
                // rmcp has dropped the status, and "HTTP 400" is how it reports one that comes with any other body.
                // Under the request's id, a gateway may be passing the error on after part of its work is done.
                let why = if has_own_id { reply.error.message } else { "HTTP 400".into() };
                return Err(StreamableHttpError::UnexpectedServerResponse(why));
            }
            // Under another id, rmcp would drop the error, and the request would wait for its time-out. Such an error
            // may be a proxy's, so its code does not show that the tool has not run.
            if !has_own_id {
                reply.id = Some(id);
                reply.error.code = ErrorCode::INTERNAL_ERROR;
            }
            Response::Json(JsonRpcMessage::Error(reply), session)
        }
        (Response::Accepted, Some(id)) => {
            let reason = "the body is empty or malformed, as with half of an emoji or NaN";
            Response::Json(serde_json::from_value(unreadable_reply(&json!(id), reason))?, None)
        }
        (response, _) => response,
    })
}

/// The id of a request whose response must be checked. Other requests already cope with getting no answer.
fn id_to_check(message: &ClientJsonRpcMessage) -> Option<RequestId> {
    let JsonRpcMessage::Request(request) = message else { return None };
    let is_checked = matches!(
        request.request.method(),
        "tools/call"
            | "tools/list"
            | "resources/read"
            | "resources/list"
            | "prompts/get"
            | "prompts/list"
            | "tasks/get"
    );
    is_checked.then(|| request.id.clone())
}

impl StreamableHttpClient for RepairingClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> HttpResult<Response> {
        check_response(id_to_check(&message), self.inner.post_message(uri, message, session, token, headers))
            .await
            .inspect(|response| self.note_session(response))
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> HttpResult<Response> {
        let id = id_to_check(&message);
        check_response(
            id,
            self.inner.post_message_with_response_limits(uri, message, session, token, headers, limits),
        )
        .await
        .inspect(|response| self.note_session(response))
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        self.inner.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> HttpResult<Events> {
        self.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, MAX_MESSAGE_BYTES)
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
    ) -> HttpResult<Events> {
        let events =
            self.inner.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, limit);
        events.await.map(repair_events)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_large_float_in_a_plain_reply_is_passed_on() {
        let result = json!({"content": [], "structuredContent": {"kg": 5.972e24}});
        let reply = serde_json::from_value(json!({"jsonrpc": "2.0", "id": 1, "result": result})).unwrap();
        let checked =
            check_response(Some(RequestId::Number(1)), async { Ok(Response::Json(reply, None)) }).await;
        let Ok(Response::Json(message, _)) = checked else { panic!("the reply was lost") };
        assert_eq!(json!(message)["result"]["structuredContent"], json!({"kg": 5.972e24}));
    }
}
