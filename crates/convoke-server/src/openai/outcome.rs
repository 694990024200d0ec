//! Tells when a run has something to say to a chat: it has ended, or it waits for a person or an event.

use super::marker::ReplyKind;
use crate::error::{ApiError, Result};
use convoke_core::journal::inbox::InboxRequest;
use convoke_core::{Event, RunId, State};
use convoke_store::{Run, Store};

/// A run that has ended, or that cannot go on by itself.
pub(super) struct Outcome {
    pub(super) run: Run,
    /// Its last event.
    pub(super) seq: i64,
    /// The names of the events that it waits for.
    pub(super) awaited_events: Vec<String>,
}

/// What a reply would tell of the run as it stands.
pub(super) fn reply_kind(run: &Run) -> ReplyKind {
    if run.state.is_final() {
        return ReplyKind::Ended;
    }
    let question = run.inbox.iter().find(|item| matches!(*item.ask, InboxRequest::Question { .. }));
    question.map_or(ReplyKind::Waiting, |item| ReplyKind::Question(item.id.clone()))
}

/// Returns `None` while the run is at work, or waits for something that comes by itself, such as a lock.
pub(super) async fn read_outcome(store: &Store, id: &RunId) -> Result<Option<Outcome>> {
    let Some(head) = store.summary(id.as_str()).await? else {
        return Err(ApiError::not_found(format!("run {id} has been deleted")));
    };
    let mut awaited_events = Vec::new();
    if !head.state.is_final() {
        // Until a worker has read a new message, the run still shows what it was waiting for before.
        let (_, has_new_events) = store.poll_state(id).await?;
        if has_new_events {
            return Ok(None);
        }
        let needs_person = head.state == State::InputRequired || store.is_waiting_on_inbox(id).await?;
        awaited_events = read_awaited_events(store, id).await?;
        if !needs_person && awaited_events.is_empty() {
            return Ok(None);
        }
    }
    let run = store.run(id).await?;
    let is_unchanged = store.summary(id.as_str()).await?.is_some_and(|again| again.last_seq == head.last_seq);
    let has_news = run.state.is_final() || !run.inbox.is_empty() || !awaited_events.is_empty();
    Ok(if is_unchanged && has_news {
        Some(Outcome { run, seq: head.last_seq, awaited_events })
    } else {
        None
    })
}

async fn read_awaited_events(store: &Store, run: &RunId) -> Result<Vec<String>> {
    let tasks = store.tasks(run).await?;
    // The run is on its way to another worker, so it has more to do before it waits.
    if tasks.iter().any(|task| task.state == State::Pending) {
        return Ok(Vec::new());
    }
    let mut names = Vec::new();
    for task in &tasks {
        if task.state != State::WaitingEvent {
            continue;
        }
        for record in store.task_events(run, &task.id).await? {
            if let Event::Listening { listener, .. } = record.event
                && !names.contains(&listener.event)
            {
                names.push(listener.event);
            }
        }
    }
    Ok(names)
}
