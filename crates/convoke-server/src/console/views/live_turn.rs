//! Streams an unfinished turn to the chat page as server-sent events. `turn` and `reply` carry HTML, and `end` says that
//! the run has ended. Each is whole, so a page that reconnects misses nothing.

use super::turn;
use crate::console::markdown::{References, to_html};
use crate::console::page::PageRequest;
use crate::error::Result;
use crate::service::live_text::TextFollower;
use crate::service::subscriptions::RunSubscription;
use axum::extract::Path;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use convoke_core::data::citations::Numbering;
use convoke_core::{RunId, State, TaskId};
use convoke_runtime::TextChange;
use futures::{StreamExt, stream};
use serde_json::json;
use std::convert::Infallible;
use std::time::{Duration, Instant};

const MIN_GAP: Duration = Duration::from_millis(50);
/// A stream rests this many times as long as it has worked, so that a large run does not keep a core busy.
const REST_FACTOR: u32 = 4;

struct LiveTurn {
    request: PageRequest,
    run: RunId,
    subscription: RunSubscription,
    follower: TextFollower,
    /// The length of the journal and the state that the page has been sent.
    shown: Option<(i64, State)>,
    reply: String,
    rest: Duration,
}

impl LiveTurn {
    /// Returns `None` at the end, and also if the store fails. The browser then connects again.
    async fn next(&mut self) -> Option<Vec<Event>> {
        if let Some((_, state)) = self.shown {
            if state.is_final() {
                return None;
            }
            tokio::time::sleep(self.rest).await;
            self.subscription.next().await?;
        }
        let started = Instant::now();
        let head = self.request.service.store.summary(self.run.as_str()).await.ok()??;
        let mut events = Vec::new();
        let is_first = self.shown.is_none();
        if self.shown.replace((head.last_seq, head.state)) != Some((head.last_seq, head.state)) {
            let values = json!({"turn": turn::read(&self.request, &self.run).await.ok()??});
            events.push(
                Event::default().event("turn").data(self.request.fragment("parts/turn.html", values).ok()?),
            );
        }
        if is_first {
            self.reply = self.recorded_reply(head.state).await.unwrap_or_default();
        }
        if self.take_text().await || is_first {
            events.push(
                Event::default()
                    .event("reply")
                    .data(format!("<div>{}</div>", to_html(&self.reply, References::default()))),
            );
        }
        if head.state.is_final() {
            events.push(Event::default().event("end").data(head.state.as_str()));
        }
        self.rest = MIN_GAP.max(REST_FACTOR * started.elapsed());
        Some(events)
    }

    /// What the agent said before its latest calls, or the answer that is being reviewed.
    async fn recorded_reply(&self, state: State) -> Option<String> {
        let events = self.request.service.store.task_events(&self.run, &TaskId::root()).await.ok()?;
        let reply = events.iter().rev().find_map(|record| match &record.event {
            convoke_core::Event::ModelReplied { reply, .. } => Some(reply),
            _ => None,
        })?;
        if reply.calls.is_empty() && !matches!(state, State::InputRequired | State::Reviewing) {
            return None;
        }
        let mut numbering = Numbering::default();
        Some(numbering.push(&reply.text) + &numbering.finish())
    }

    /// Returns whether the reply of the agent that was addressed has changed.
    async fn take_text(&mut self) -> bool {
        let mut has_changed = false;
        for text in self.follower.take().await.into_iter().filter(|text| text.task.is_root()) {
            match text.change {
                TextChange::Started => self.reply.clear(),
                TextChange::Grew(piece) => self.reply += &piece,
                // What was written before a person stopped it stays on their page.
                TextChange::Ended | TextChange::Withdrawn => continue,
            }
            has_changed = true;
        }
        has_changed
    }
}

pub(in crate::console) async fn stream(
    request: PageRequest,
    Path(id): Path<String>,
) -> Result<impl IntoResponse> {
    let service = request.service.clone();
    let run = service.find_run_to_read(&request.caller, &id).await?.run;
    let revoked = service.clone().wait_for_revocation(request.caller.clone());
    let subscription = service.subscribe_to_run(&run);
    let follower = service.follow_text(&run);
    let turn =
        LiveTurn { request, run, subscription, follower, shown: None, reply: String::new(), rest: MIN_GAP };
    let events = stream::unfold(turn, async |mut turn| Some((stream::iter(turn.next().await?), turn)));
    Ok(Sse::new(events.flatten().map(Ok::<_, Infallible>).take_until(revoked))
        .keep_alive(KeepAlive::default()))
}
