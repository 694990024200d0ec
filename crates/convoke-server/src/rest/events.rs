//! A run's journal as server-sent events. It is read a page at a time, so a slow reader holds up no run.

use crate::auth::Caller;
use crate::guard::{Query, header_text};
use crate::problem::{Problem, Result};
use crate::service::Service;
use crate::watch::{Pulse, Watch};
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use convoke_core::RunId;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;

const PAGE: u32 = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    #[serde(default)]
    after: i64,
    follow: Option<bool>,
    #[serde(default)]
    text: bool,
}

struct Reader {
    service: Service,
    run: RunId,
    options: Options,
    watch: Watch,
    is_behind: bool,
}

impl Reader {
    /// `None` at the end. A client that is cut off early resumes by `Last-Event-ID`.
    async fn next(&mut self) -> Option<Vec<std::result::Result<Event, axum::Error>>> {
        while !self.is_behind {
            match self.watch.next().await? {
                Pulse::Moved | Pulse::Changed => self.is_behind = true,
                Pulse::Text(task, text) if self.options.text => {
                    return Some(vec![
                        Event::default().event("text").json_data(json!({"task": task, "text": text})),
                    ]);
                }
                Pulse::Text(..) => {}
            }
        }
        let store = &self.service.store;
        let head = store.head(self.run.as_str()).await.ok()??;
        let is_last = self.options.follow == Some(false) || head.state.is_final();
        let records = store.some_events(&self.run, self.options.after, PAGE).await.ok()?;
        self.is_behind = !records.is_empty();
        self.options.after = records.last().map_or(self.options.after, |record| record.seq);
        let events =
            records.iter().map(|record| Event::default().id(record.seq.to_string()).json_data(record));
        (self.is_behind || !is_last).then(|| events.collect())
    }
}

pub(super) async fn stream(
    State(service): State<Service>,
    who: Caller,
    Path(id): Path<String>,
    Query(mut options): Query<Options>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let run = service.readable(&who, &id).await?.run;
    if let Some(last) = header_text(&headers, "last-event-id").filter(|id| !id.is_empty()) {
        options.after = last.parse().map_err(|_| Problem::usage("`Last-Event-ID` is an event's `seq`"))?;
    }
    let lapse = service.clone().lapse(who);
    let reader = Reader { watch: service.watch(&run), service, run, options, is_behind: true };
    let pages = stream::unfold(reader, async |mut reader| Some((stream::iter(reader.next().await?), reader)));
    Ok(Sse::new(pages.flatten().take_until(lapse)).keep_alive(KeepAlive::default()))
}
