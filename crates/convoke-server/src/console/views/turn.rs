//! One run as a turn of a conversation: what was said and decided, what the team is doing, and its answer.

use super::progress::Progress;
use super::{files, inbox};
use crate::console::markdown::{References, to_html};
use crate::console::page::PageRequest;
use crate::error::Result;
use convoke_analysis::outline;
use convoke_core::data::citations::cited_ids;
use convoke_core::data::value::leaves;
use convoke_core::{Attachment, Event, RunId, State};
use convoke_store::{EventType, Record, Run, RunHead, Store, rfc3339};
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};

/// The events that a turn and its [`Progress`] are made from.
pub(super) const EVENTS: &[EventType] = {
    use EventType::*;
    &[
        RunStarted,
        MessageReceived,
        MessagesRead,
        MessagesMoved,
        ItemWithdrawn,
        Asked,
        Decided,
        CallStarted,
        CallEnded,
        CallLost,
        CallTakenBack,
        CancelRequested,
        Reopened,
        UndoEnded,
        TaskEnded,
    ]
};
/// A turn lists no more of its agent's latest calls than this.
const MAX_CALLS: usize = 30;
/// An answer with more values is shown as JSON.
const MAX_LISTED_VALUES: usize = 500;

/// The values for `parts/turn.html`, unless the run has been deleted.
pub(super) async fn read(request: &PageRequest, id: &RunId) -> Result<Option<Value>> {
    let store = &request.service.store;
    // This is read first, so that the rest is at least as new. The page uses it to ignore an older copy.
    let Some(RunHead { last_seq: seq, .. }) = store.summary(id.as_str()).await? else { return Ok(None) };
    let run = &store.run(id).await?;
    let events = store.events_of_types(&run.run, EVENTS).await?;
    let progress = Progress::of(&events);
    let own_calls: Vec<_> = progress.calls.iter().filter(|call| call.task.is_root()).collect();
    let running: BTreeSet<_> =
        progress.calls.iter().filter(|call| call.state == State::Running).map(|call| &call.tool).collect();
    Ok(Some(json!({
        "run": run,
        "seq": seq,
        "entries": entries(run, &events),
        "reads_messages": request.service.current().cluster().definitions.reads_messages(&run.to),
        "steps": steps(store, run, &progress).await?,
        "calls": own_calls[own_calls.len().saturating_sub(MAX_CALLS)..],
        "call_count": progress.calls.len(),
        "running_tools": running,
        "canceling": progress.cancellation(run),
        "items": run.inbox.iter().map(|item| inbox::card(request, &run.caller, item)).collect::<Value>(),
        "answer": answer(run, &events),
        "artifacts": files::artifacts(run),
        "may_change": request.may_change_runs_of(&run.caller),
    })))
}

/// The person's messages, and the decisions that have been made, in their order.
pub(super) fn entries(run: &Run, events: &[Record]) -> Vec<Value> {
    let mut entries = Vec::new();
    let mut asked = HashMap::new();
    let mut later_messages = Vec::new();
    let mut taken = 0;
    for Record { seq, time, event, .. } in events {
        let message = |input: &Value, attachments: &[Attachment]| {
            let files: Value = attachments.iter().map(|file| files::attached(run, &file.value)).collect();
            json!({"seq": seq, "time": rfc3339(*time), "input": input, "files": files})
        };
        match event {
            Event::RunStarted { request } => entries.push(message(&request.input, &request.attachments)),
            Event::MessageReceived { message: sent } => {
                later_messages.push(entries.len());
                entries.push(message(&sent.input, &sent.attachments));
            }
            Event::MessagesRead { count } => taken = *count,
            // The next turn shows these as its request.
            Event::MessagesMoved { count, .. } => {
                for &position in later_messages.iter().take(*count).skip(taken) {
                    entries[position] = Value::Null;
                }
                taken = *count;
            }
            Event::Asked { item, ask, .. } => {
                asked.insert(item, ask);
            }
            Event::ItemWithdrawn { item } if asked.contains_key(item) => {
                entries.push(
                    json!({"seq": seq, "ask": asked.remove(item), "decided": {"decision": "withdrawn"}}),
                );
            }
            Event::Decided { item, decision, by, .. } => {
                entries.push(json!({"seq": seq, "ask": asked.remove(item), "decided": decision, "by": by}));
            }
            _ => {}
        }
    }
    for &position in later_messages.iter().skip(taken) {
        entries[position]["is_unread"] = true.into();
    }
    entries.retain(|entry| !entry.is_null());
    entries
}

/// The steps of the run's own plan or workflow.
async fn steps(store: &Store, run: &Run, progress: &Progress) -> Result<Vec<Value>> {
    let tasks = store.tasks(&run.run).await?;
    let [root, _, ..] = &tasks[..] else { return Ok(Vec::new()) };
    let (definitions, _) = store.definitions_of_run(&run.run).await?;
    let failed: BTreeSet<_> =
        tasks.iter().filter(|task| task.state == State::Failed).map(|task| &task.id).collect();
    let step = |step: outline::Step| {
        json!({
            "id": step.id,
            "agent": step.agent,
            "text": step.text,
            "state": progress.state_of(&step),
            "failed_items": step.tasks.iter().filter(|task| failed.contains(task)).count(),
            "is_at_work": !step.state.is_final() && step.state != State::Pending,
            "items": step.tasks.len(),
            "ended_items": step.ended,
        })
    };
    Ok(outline::steps(store, &run.run, &definitions, root, &tasks).await?.into_iter().map(step).collect())
}

/// The values for `parts/answer.html`: the whole answer, and the passages that it cites.
pub(super) fn answer(run: &Run, events: &[Record]) -> Value {
    let Value::String(text) = &*run.output else {
        return json!({"data": run.output, "is_long": leaves(&run.output).nth(MAX_LISTED_VALUES).is_some()});
    };
    let ending = events.iter().rev().find_map(|record| match &record.event {
        Event::TaskEnded { ending, .. } if record.task.is_root() => Some(ending),
        _ => None,
    });
    let as_written = ending.and_then(|ending| ending.as_written.as_deref()?.as_str()).unwrap_or_default();
    // Citations are numbered in the order of their first use.
    let mut seen = BTreeSet::new();
    let numbered = (1..).zip(cited_ids(as_written).filter(|id| seen.insert(*id)));
    let passage = |id: &str| ending?.passages.iter().find(|passage| passage.id == id);
    let cited: Vec<(usize, _)> = numbered.filter_map(|(number, id)| Some((number, passage(id)?))).collect();
    let citations: Vec<_> = cited.iter().map(|(number, _)| *number).collect();
    let passages = cited.iter().map(|(number, passage)| {
        let html = to_html(&passage.text, References::default());
        json!({"number": number, "source": passage.source, "location": passage.location, "html": html})
    });
    json!({
        "html": to_html(text, References { run: Some(run), citations: &citations }),
        "text": text,
        "passages": passages.collect::<Value>(),
    })
}
