//! Requests to a running `convoke serve`.

use crate::exit::{Exit, Outcome, Trouble};
use futures::{Stream, StreamExt};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long a read is tried again while the server restarts or is busy.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
    /// Once the server has answered, its silence is taken for a restart.
    has_answered: Cell<bool>,
}

fn broken(error: reqwest::Error) -> Trouble {
    Trouble::failed(format!(
        "the server gave no reply that can be used: {}",
        convoke_core::text::root_cause(&error)
    ))
}

impl Client {
    pub(crate) fn new(url: &str) -> Outcome<Client> {
        let base = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base =
            base.ok_or_else(|| Trouble::usage("`--server` is a whole URL, such as http://127.0.0.1:8700"))?;
        let http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none());
        let http = if matches!(base.host_str(), Some("127.0.0.1" | "[::1]" | "localhost")) {
            http.no_proxy()
        } else {
            http
        };
        Ok(Client {
            http: http.build().map_err(broken)?,
            base,
            token: std::env::var("CONVOKE_TOKEN").ok(),
            has_answered: Cell::new(false),
        })
    }

    /// `path` lies under `/v1`.
    pub(crate) fn request(&self, method: Method, path: &[&str], query: &[(&str, String)]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.token
            .iter()
            .fold(self.http.request(method, url), |request, token| request.bearer_auth(token.trim()))
    }

    async fn send(&self, request: RequestBuilder) -> Outcome<Response> {
        let (mut request, began) = (request.build().map_err(broken)?, Instant::now());
        let response = loop {
            let again = request.try_clone().filter(|request| {
                request.method() == Method::GET && self.has_answered.get() && began.elapsed() < PATIENCE
            });
            match (self.http.execute(request).await, again) {
                (sent, Some(again))
                    if !sent
                        .as_ref()
                        .is_ok_and(|response| !matches!(response.status().as_u16(), 429 | 502 | 503)) =>
                {
                    request = again
                }
                (sent, _) => break sent.map_err(broken)?,
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        };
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
            400 | 413 => Trouble::usage(message),
            401 => {
                Trouble::Message(Exit::Failed, "unauthorized", format!("{message}. Put it in CONVOKE_TOKEN"))
            }
            403 | 404 | 409 | 429 => Trouble::refused(message),
            _ => Trouble::failed(message),
        })
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, request: RequestBuilder) -> Outcome<T> {
        self.send(request).await?.json().await.map_err(broken)
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> Outcome<T> {
        self.read(self.request(Method::GET, path, query)).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &[&str], body: Value) -> Outcome<T> {
        self.read(self.request(Method::POST, path, &[]).json(&body)).await
    }

    pub(crate) async fn bytes(&self, path: &[&str]) -> Outcome<Vec<u8>> {
        Ok(self.send(self.request(Method::GET, path, &[])).await?.bytes().await.map_err(broken)?.into())
    }

    /// Each event's `seq` and JSON. It ends early if the connection breaks.
    pub(crate) async fn events(
        &self,
        run: &str,
        after: i64,
        follow: bool,
    ) -> Outcome<impl Stream<Item = (i64, String)> + Unpin> {
        let query = [("after", after.to_string()), ("follow", follow.to_string())];
        let response = self.send(self.request(Method::GET, &["runs", run, "events"], &query)).await?;
        let events = Box::pin(sse_stream::SseStream::from_bytes_stream(response.bytes_stream()));
        let events = events.scan((), |(), event| std::future::ready(event.ok()));
        Ok(events
            .filter_map(|event| std::future::ready(event.id.and_then(|id| id.parse().ok()).zip(event.data))))
    }
}
