//! Selecting events by type in SQL, so that a query need not fetch and decode the others.

use crate::db::Db;

/// The variants of `Event` that queries select by.
#[derive(Clone, Copy)]
pub(crate) enum EventType {
    Asked,
    CallEnded,
    CallLost,
    CallRefused,
    CallStarted,
    CallTakenBack,
    Decided,
    RunStarted,
    RunWaiting,
    StateChanged,
    TaskCreated,
    TaskEnded,
    Warned,
}

impl EventType {
    /// The `type` field of the stored JSON.
    fn as_str(self) -> &'static str {
        match self {
            EventType::Asked => "asked",
            EventType::CallEnded => "call_ended",
            EventType::CallLost => "call_lost",
            EventType::CallRefused => "call_refused",
            EventType::CallStarted => "call_started",
            EventType::CallTakenBack => "call_taken_back",
            EventType::Decided => "decided",
            EventType::RunStarted => "run_started",
            EventType::RunWaiting => "run_waiting",
            EventType::StateChanged => "state_changed",
            EventType::TaskCreated => "task_created",
            EventType::TaskEnded => "task_ended",
            EventType::Warned => "warned",
        }
    }
}

/// Returns the SQL condition that the event in the column `body` has one of these types.
pub(crate) fn type_is_one_of(db: &Db, types: &[EventType]) -> String {
    // PostgreSQL refuses to read any field of JSON that holds an escaped U+0000, so that escape is swapped first.
    let field = db.by_dialect("body ->> 'type'", r"replace(body, E'\\u0000', E'\\u0020')::json ->> 'type'");
    let names: Vec<String> = types.iter().map(|event_type| format!("'{}'", event_type.as_str())).collect();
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
        for event_type in calls.into_iter().chain(others) {
            let without_fields = serde_json::json!({"type": event_type.as_str()});
            let error = serde_json::from_value::<Event>(without_fields).unwrap_err().to_string();
            assert!(error.starts_with("missing field"), "{error}");
        }
    }
}
