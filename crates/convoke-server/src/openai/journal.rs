//! The questions that this endpoint asks of runs and their journals.

use crate::error::ApiError;
use convoke_core::journal::inbox::InboxDecision;
use convoke_core::{Event, Request, RunId};
use convoke_store::{Access, Result, Run, RunFilter, Store};
use std::sync::Arc;

const PAGE_SIZE: u32 = 256;

/// Calls `visit` with each of the run's events after `seq`. It holds only a page of them at a time.
pub(super) async fn visit_events(
    store: &Store,
    run: &RunId,
    mut seq: i64,
    mut visit: impl FnMut(&Event) + Send,
) -> Result<()> {
    loop {
        let page = store.events_page(run, seq, PAGE_SIZE).await?;
        for record in &page {
            visit(&record.event);
            seq = record.seq;
        }
        if page.len() < PAGE_SIZE as usize {
            return Ok(());
        }
    }
}

/// How many messages have reached the run after `seq`, counting its request and the answers to its questions.
/// A decision in the inbox is not a message.
pub(super) async fn count_messages(store: &Store, run: &RunId, seq: i64) -> Result<usize> {
    let mut count = 0;
    visit_events(store, run, seq, |event| {
        count += usize::from(matches!(
            event,
            Event::RunStarted { .. }
                | Event::MessageReceived { .. }
                | Event::Decided { decision: InboxDecision::Answered { .. }, message: Some(_), .. }
        ));
    })
    .await?;
    Ok(count)
}

/// Whether a message from a chat has reached the run after `seq`. One from the console or the command line has no id.
pub(super) async fn has_chat_message(store: &Store, run: &RunId, seq: i64) -> Result<bool> {
    let mut is_found = false;
    visit_events(store, run, seq, |event| {
        is_found |= match event {
            Event::RunStarted { request } => request.message.is_some(),
            Event::MessageReceived { message } => message.id.is_some(),
            Event::Decided { message, .. } => message.is_some(),
            _ => false,
        };
    })
    .await?;
    Ok(is_found)
}

/// Follows `next` to the run that has taken over this one's unread messages, if any has.
pub(super) async fn last_successor(store: &Store, run: &RunId) -> Result<Run> {
    let mut run = store.run(run).await?;
    while let Some(next) = run.next.clone() {
        run = store.run(&next).await?;
    }
    Ok(run)
}

/// The latest runs of the thread that `run` belongs to, newest first.
pub(super) async fn latest_of_thread(store: &Store, run: &Run, limit: u32) -> Result<Vec<Run>> {
    let access = Access { user: run.user.clone(), ..Access::of_caller(&run.caller) };
    store.runs(&RunFilter { access, thread: Some(thread_of(run)), limit, ..RunFilter::default() }).await
}

pub(super) fn thread_of(run: &Run) -> String {
    run.thread.clone().unwrap_or_else(|| run.run.to_string())
}

pub(super) async fn read_request(store: &Store, run: &RunId) -> crate::error::Result<Arc<Request>> {
    match store.events_page(run, 0, 1).await?.pop().map(|record| record.event) {
        Some(Event::RunStarted { request }) => Ok(request),
        _ => Err(ApiError::not_found(format!("run {run} has been deleted"))),
    }
}
