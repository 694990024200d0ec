//! The inbox's page, and the card of one item.

use crate::console::forms;
use crate::console::markdown::{References, to_html};
use crate::console::page::PageRequest;
use crate::error::Result;
use convoke_core::RunId;
use convoke_core::data::schema::Schema;
use convoke_core::journal::inbox::{InboxItemKind, InboxRequest};
use convoke_store::{EventType, InboxItem, Scope, Store};
use serde_json::{Value, json};

/// The oldest items are the ones shown.
const MAX_ITEMS: usize = 100;

pub(in crate::console) async fn inbox(request: PageRequest) -> Result<Value> {
    let items = request.service.list_inbox(&request.caller).await?;
    let shown = &items[..items.len().min(MAX_ITEMS)];
    let version = request
        .version(json!(shown.iter().map(|item| (&item.id, item.run_has_ended)).collect::<Vec<_>>()))?;
    let mut cards = Vec::new();
    for item in shown {
        let Some(head) = request.service.store.summary(item.run.as_str()).await? else { continue };
        let mut values = card(&request, &head.caller, item);
        if request.caller.has_scope(Scope::Read) {
            values["origin"] = origin(&request.service.store, &head.run).await?;
        }
        cards.push(values);
    }
    Ok(json!({"items": cards, "more": items.len() - shown.len(), "version": version}))
}

/// Who asked for what, and the later messages that the run has not read.
async fn origin(store: &Store, id: &RunId) -> Result<Value> {
    let run = store.run(id).await?;
    const TYPES: &[EventType] =
        &[EventType::MessageReceived, EventType::MessagesRead, EventType::MessagesMoved];
    let mut unread = super::turn::entries(&run, &store.events_of_types(id, TYPES).await?);
    unread.retain(|entry| entry["is_unread"] == true);
    let who = run.author.as_ref().or(run.user.as_ref()).unwrap_or(&run.caller);
    Ok(json!({"who": who, "input": run.input, "unread": unread}))
}

/// The values for `parts/card.html`. `owner` is the caller of the item's run.
pub(super) fn card(request: &PageRequest, owner: &str, item: &InboxItem) -> Value {
    let form =
        |schema: Option<&Schema>, value| json!(forms::build(schema.map(|schema| &**schema.json()), value));
    let mut values = json!(item);
    values["form"] = match &*item.ask {
        InboxRequest::Call { args, schema, .. } => form(Some(schema), Some(args)),
        InboxRequest::Start { args: Some(args), schema, .. }
        | InboxRequest::Uncertain { args, schema, .. } => form(schema.as_ref(), Some(args)),
        InboxRequest::Form { schema: Some(schema), .. } => form(Some(schema), None),
        _ => Value::Null,
    };
    if let InboxRequest::Question { question: text }
    | InboxRequest::Review { output: Value::String(text), .. } = &*item.ask
    {
        values["html"] = to_html(text, References::default()).into();
    }
    if let InboxRequest::Changes(changes) = &*item.ask {
        for (position, write) in changes.writes.iter().enumerate() {
            values["writes"][position]["form"] = form(write.schema.as_ref(), Some(&write.args));
        }
    }
    let may_answer = item.kind == InboxItemKind::Question && request.may_change_runs_of(owner);
    values["may_decide"] = (may_answer || request.caller.has_scope(Scope::Approve)).into();
    values
}
