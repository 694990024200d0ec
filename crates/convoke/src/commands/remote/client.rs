//! The HTTP client for a running `convoke serve`, which commands use when `--server` is given.

use crate::exit::{CommandError, CommandResult, ErrorKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::journal::inbox::InboxDecision;
use convoke_store::Run;
use futures::{Stream, StreamExt};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long a GET request is retried while the server is restarting or busy.
const RETRY_PERIOD: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// A client for the server's `/v1` routes. It authenticates with the token in `CONVOKE_TOKEN`.
pub(crate) struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
    /// The person whom every request is for.
    user: Option<String>,
    /// Requests are retried only after the server has answered once, so that a wrong URL fails at once.
    has_answered: Cell<bool>,
}

/// A file as a request's `attachments` hold it.
pub(crate) fn attachment_json(file: &convoke_runtime::Upload) -> Value {
    json!({"name": file.name, "media_type": file.media_type, "base64": BASE64_STANDARD.encode(&file.bytes)})
}

fn unusable_reply(error: reqwest::Error) -> CommandError {
    CommandError::setup(format!(
        "the server gave no reply that can be used: {}",
        convoke_core::data::text::root_cause(&error)
    ))
}

impl Client {
    pub(crate) fn new(url: &str, user: Option<String>) -> CommandResult<Client> {
        let base = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base
            .ok_or_else(|| CommandError::usage("`--server` is a whole URL, such as http://127.0.0.1:8700"))?;
        let mut builder = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none());
        if matches!(base.host_str(), Some("127.0.0.1" | "[::1]" | "localhost")) {
            builder = builder.no_proxy();
        }
        Ok(Client {
            http: builder.build().map_err(unusable_reply)?,
            base,
            token: std::env::var("CONVOKE_TOKEN").ok(),
            user,
            has_answered: Cell::new(false),
        })
    }

    /// Builds a request. `path` holds the segments that follow `/v1`.
    pub(crate) fn request(&self, method: Method, path: &[&str], query: &[(&str, String)]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut request = self.http.request(method, url);
        if let Some(user) = &self.user {
            request = request.header("convoke-user", user.as_bytes());
        }
        match &self.token {
            Some(token) => request.bearer_auth(token.trim()),
            None => request,
        }
    }

    /// Builds a POST that the server carries out only once for each `key`.
    pub(crate) fn post_once(&self, path: &[&str], body: &Value, key: Option<&str>) -> RequestBuilder {
        let request = self.request(Method::POST, path, &[]).json(body);
        match key {
            Some(key) => request.header("idempotency-key", key.as_bytes()),
            None => request,
        }
    }

    async fn send_with_retries(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        let mut request = request.build()?;
        let started = Instant::now();
        loop {
            let may_retry = request.method() == Method::GET
                && self.has_answered.get()
                && started.elapsed() < RETRY_PERIOD;
            let copy = if may_retry { request.try_clone() } else { None };
            let result = self.http.execute(request).await;
            let is_unavailable = match &result {
                Ok(response) => matches!(response.status().as_u16(), 429 | 502 | 503),
                Err(_) => true,
            };
            match copy {
                Some(copy) if is_unavailable => request = copy,
                _ => return result,
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Sends a request, and turns any status other than success into an error.
    async fn send(&self, request: RequestBuilder) -> CommandResult<Response> {
        let response = self.send_with_retries(request).await.map_err(unusable_reply)?;
        self.has_answered.set(true);
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value = response.json().await.unwrap_or_default();
        let message = body["error"]["message"]
            .as_str()
            .map_or_else(|| format!("the server answered {status}"), Into::into);
        Err(match status.as_u16() {
            400 | 413 => CommandError::usage(message),
            401 => CommandError::new(ErrorKind::Unauthorized, message).with_advice("Put it in CONVOKE_TOKEN"),
            403 | 404 | 409 | 429 => CommandError::refused(message),
            _ => CommandError::setup(message),
        })
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, request: RequestBuilder) -> CommandResult<T> {
        self.send(request).await?.json().await.map_err(unusable_reply)
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> CommandResult<T> {
        self.read(self.request(Method::GET, path, query)).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &[&str], body: Value) -> CommandResult<T> {
        self.read(self.request(Method::POST, path, &[]).json(&body)).await
    }

    pub(crate) async fn bytes(&self, path: &[&str]) -> CommandResult<Vec<u8>> {
        Ok(self
            .send(self.request(Method::GET, path, &[]))
            .await?
            .bytes()
            .await
            .map_err(unusable_reply)?
            .into())
    }

    pub(crate) async fn decide(&self, id: &str, decision: InboxDecision) -> CommandResult<Run> {
        let (verb, body) = match decision {
            InboxDecision::Approved { args, note } => {
                let given = [("args", args), ("note", note.map(Into::into))];
                ("approve", given.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
            }
            InboxDecision::Answered { answer } => ("answer", json!({"answer": answer})),
            InboxDecision::Rejected { reason } => ("reject", json!({"reason": reason})),
            InboxDecision::Expired | InboxDecision::Withdrawn => ("reject", json!({})),
        };
        self.post(&["inbox", id.trim(), verb], body).await
    }

    /// Streams a run's events and live text until the run ends, or the connection breaks.
    pub(crate) async fn events_with_text(
        &self,
        run: &str,
        after: i64,
    ) -> CommandResult<impl Stream<Item = sse_stream::Sse> + Unpin> {
        let query = [("after", after.to_string()), ("text", true.to_string())];
        let response = self.send(self.request(Method::GET, &["runs", run, "events"], &query)).await?;
        let events = Box::pin(sse_stream::SseStream::from_bytes_stream(response.bytes_stream()));
        Ok(events.scan((), |(), event| std::future::ready(event.ok())))
    }

    /// Streams the sequence number and JSON of each event. The stream ends early if the connection breaks.
    pub(crate) async fn events(
        &self,
        run: &str,
        after: i64,
        follow: bool,
    ) -> CommandResult<impl Stream<Item = (i64, String)> + Unpin> {
        let query = [("after", after.to_string()), ("follow", follow.to_string())];
        let response = self.send(self.request(Method::GET, &["runs", run, "events"], &query)).await?;
        let events = Box::pin(sse_stream::SseStream::from_bytes_stream(response.bytes_stream()));
        let events = events.scan((), |(), event| std::future::ready(event.ok()));
        Ok(events
            .filter_map(|event| std::future::ready(event.id.and_then(|id| id.parse().ok()).zip(event.data))))
    }
}
