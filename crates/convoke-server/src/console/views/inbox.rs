//! The inbox's page, and the card of one item.

use crate::console::forms;
use crate::console::markdown::{References, to_html};
use crate::console::page::PageRequest;
use crate::error::Result;
use convoke_core::data::schema::Schema;
use convoke_core::journal::inbox::{InboxItemKind, InboxRequest};
use convoke_store::{InboxItem, Scope};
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
        let owner = request.service.store.summary(item.run.as_str()).await?;
        cards.extend(owner.map(|head| card(&request, &head.caller, item)));
    }
    Ok(json!({"items": cards, "more": items.len() - shown.len(), "version": version}))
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
    let may_answer = item.kind == InboxItemKind::Question && request.may_change_runs_of(owner);
    values["may_decide"] = (may_answer || request.caller.has_scope(Scope::Approve)).into();
    values
}
