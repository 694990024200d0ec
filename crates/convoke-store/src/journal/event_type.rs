//! Selecting events by type in SQL, so that a query need not fetch and decode the others.

use crate::db::Db;
use convoke_core::data::value::variant_name;

/// The variants of `Event` that queries select by.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EventType {
    Asked,
    CallEnded,
    CallLost,
    CallRefused,
    CallStarted,
    CallTakenBack,
    CancelRequested,
    Decided,
    ItemWithdrawn,
    MessageReceived,
    MessagesMoved,
    MessagesRead,
    ModelReplied,
    Reopened,
    RunStarted,
    RunWaiting,
    StateChanged,
    Summarised,
    TaskCreated,
    TaskEnded,
    UndoEnded,
    Warned,
    Wasted,
    WorkspaceMarked,
    WorkspaceSaved,
    WorkspaceUnmarked,
}

/// Returns the SQL condition that the event in the column `body` has one of these types.
pub(crate) fn type_is_one_of(db: &Db, types: &[EventType]) -> String {
    // PostgreSQL refuses to read any field of JSON that holds an escaped U+0000, so that escape is swapped first.
    let field = db.by_dialect("body ->> 'type'", r"replace(body, E'\\u0000', E'\\u0020')::json ->> 'type'");
    let names: Vec<String> =
        types.iter().map(|event_type| format!("'{}'", variant_name(event_type))).collect();
    format!("({field}) IN ({})", names.join(", "))
}

#[cfg(test)]
mod tests {
    use super::EventType::*;
    use convoke_core::Event;

    #[test]
    fn each_name_is_that_of_an_event() {
        let calls = [CallEnded, CallLost, CallRefused, CallStarted];
        let others = [Asked, Decided, RunStarted, RunWaiting, StateChanged, TaskCreated, TaskEnded, Warned];
        let more =
            [MessageReceived, MessagesMoved, MessagesRead, ModelReplied, Summarised, UndoEnded, Wasted];
        for event_type in calls.into_iter().chain(others).chain(more) {
            let without_fields = serde_json::json!({"type": event_type});
            let error = serde_json::from_value::<Event>(without_fields).unwrap_err().to_string();
            assert!(error.starts_with("missing field"), "{error}");
        }
    }
}
