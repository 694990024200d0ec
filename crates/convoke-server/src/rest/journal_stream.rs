//! `/v1/runs/{id}/events`: a run's journal and live text as server-sent events. The journal is read a page at a
//! time, so a slow client never delays a run.

use crate::error::{ApiError, Result};
use crate::http::extract::{Query, header_text};
use crate::http::route::Route;
use crate::service::Service;
use crate::service::auth::Caller;
use crate::service::live_text::TextFollower;
use crate::service::subscriptions::{RunNotification, RunSubscription};
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use convoke_core::RunId;
use convoke_runtime::{LiveText, TextChange};
use convoke_store::Scope;
use futures::{StreamExt, stream};
use schemars::{JsonSchema, json_schema};
use serde::Deserialize;
use serde_json::json;

const PAGE_SIZE: u32 = 64;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/runs/{id}/events", "streamEvents", stream_events)
            .summary("Follow a run's journal until it ends. Each event's id is its `seq`")
            .scopes(&[Scope::Read])
            .query::<StreamQuery>()
            .header("Last-Event-ID", json_schema!({"type": "integer"}))
            .returns_text("text/event-stream"),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StreamQuery {
    #[serde(default)]
    after: i64,
    #[schemars(extend("default" = true))]
    follow: Option<bool>,
    /// Also send models' text as it streams, in events named `reply_started`, `text`, `reply_withdrawn` and
    /// `reply_ended`.
    #[serde(default)]
    text: bool,
}

type EventResult = std::result::Result<Event, axum::Error>;

struct JournalReader {
    service: Service,
    run: RunId,
    /// Its `after` advances as events are sent.
    query: StreamQuery,
    subscription: RunSubscription,
    /// The journal may have events that have not been sent.
    is_behind: bool,
    /// Set if the client asked for live text.
    follower: Option<TextFollower>,
    has_ended: bool,
}

impl JournalReader {
    /// Returns `None` at the end, and also if the store fails. The client can then resume with
    /// `Last-Event-ID`.
    async fn next_page(&mut self) -> Option<Vec<EventResult>> {
        if self.has_ended {
            return None;
        }
        while !self.is_behind {
            match self.subscription.next().await? {
                RunNotification::EventsRecorded | RunNotification::Changed => self.is_behind = true,
                RunNotification::Text => {
                    if let Some(follower) = &mut self.follower {
                        return Some(follower.take().await.iter().map(text_event).collect());
                    }
                }
            }
        }
        let store = &self.service.store;
        let run_has_ended = store.summary(self.run.as_str()).await.ok()??.state.is_final();
        let records = store.events_page(&self.run, self.query.after, PAGE_SIZE).await.ok()?;
        self.is_behind = !records.is_empty();
        match records.last() {
            Some(last) => self.query.after = last.seq,
            None => self.has_ended = run_has_ended || self.query.follow == Some(false),
        }
        // The text is taken after the page is read and is sent before it, so that a reply comes before the entry
        // that records it.
        let text = match &mut self.follower {
            Some(follower) if run_has_ended => follower.take_last().await,
            Some(follower) => follower.take().await,
            None => Vec::new(),
        };
        let entries =
            records.iter().map(|record| Event::default().id(record.seq.to_string()).json_data(record));
        Some(text.iter().map(text_event).chain(entries).collect())
    }
}

/// These events have no id, so a client's `Last-Event-ID` stays that of a journal entry.
fn text_event(LiveText { task, reply, change }: &LiveText) -> EventResult {
    let name = match change {
        TextChange::Grew(text) => {
            return Event::default()
                .event("text")
                .json_data(json!({"task": task, "reply": reply, "text": text}));
        }
        TextChange::Started => "reply_started",
        TextChange::Withdrawn => "reply_withdrawn",
        TextChange::Ended => "reply_ended",
    };
    Event::default().event(name).json_data(json!({"type": name, "task": task, "reply": reply}))
}

async fn stream_events(
    State(service): State<Service>,
    caller: Caller,
    Path(id): Path<String>,
    Query(mut query): Query<StreamQuery>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let run = service.find_run_to_read(&caller, &id).await?.run;
    if let Some(last) = header_text(&headers, "last-event-id").filter(|id| !id.is_empty()) {
        query.after = last.parse().map_err(|_| ApiError::usage("`Last-Event-ID` is an event's `seq`"))?;
    }
    let revoked = service.clone().wait_for_revocation(caller);
    let subscription = service.subscribe_to_run(&run);
    let follower = query.text.then(|| service.follow_text(&run));
    let reader =
        JournalReader { service, run, query, subscription, is_behind: true, follower, has_ended: false };
    let pages =
        stream::unfold(reader, async |mut reader| Some((stream::iter(reader.next_page().await?), reader)));
    Ok(Sse::new(pages.flatten().take_until(revoked)).keep_alive(KeepAlive::default()))
}
