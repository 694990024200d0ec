//! The public JSON shapes of the store's and the core's types, for the OpenAPI document.
//!
//! Handlers serialize the original types, whose crates do not depend on `schemars`. The test below compares
//! the fields of the two. Doc comments here become descriptions in the document. `skip_serializing_if` marks
//! a field that may be absent, and the function that it names is never called.

#![allow(dead_code, reason = "these types are never built, and only their schemas are used")]

use schemars::JsonSchema;
use serde_json::Value;

/// One request, and all the work that is done for it.
#[derive(JsonSchema)]
pub(crate) struct Run {
    run: String,
    state: State,
    /// The run's result, or null.
    output: Value,
    error: Option<Failure>,
    usage: Usage,
    artifacts: Vec<Artifact>,
    inbox: Vec<Item>,
    /// The number of its `warned` events. Absent when 0.
    #[schemars(skip_serializing_if = "is_zero")]
    warnings: i64,
    /// The held writes that did not take place, each as `{tool, args, why}`. Absent when there are none.
    #[schemars(skip_serializing_if = "Vec::is_empty")]
    not_sent: Vec<Value>,
    /// Absent when false.
    #[schemars(skip_serializing_if = "is_false")]
    dry_run: bool,
    /// Whether it is a test case's. Absent when false.
    #[schemars(skip_serializing_if = "is_false")]
    test: bool,
    /// The version of the definitions that it began with.
    definitions: String,
    to: String,
    /// The input that the run was started with.
    input: Value,
    caller: String,
    /// The person whom the caller acts for. Absent if there is none.
    #[schemars(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    /// Who wrote the request, if it came from a chat channel.
    #[schemars(skip_serializing_if = "Option::is_none")]
    author: Option<String>,
    key: Option<String>,
    /// The run's own id, unless it named a thread.
    thread: Option<String>,
    /// The thread's next turn, if this run ended with messages unread. Absent otherwise.
    #[schemars(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
    started: Timestamp,
    ended: Option<Timestamp>,
}

/// A conversation.
#[derive(JsonSchema)]
pub(crate) struct Thread {
    thread: String,
    caller: String,
    /// Absent if it has none.
    #[schemars(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    /// The start of its first request.
    title: String,
    /// How many runs it has.
    turns: i64,
    /// Its latest run, which `to` and `state` are of.
    run: String,
    to: String,
    state: State,
    updated: Timestamp,
}

#[derive(JsonSchema)]
pub(crate) struct ThreadWithRuns {
    #[schemars(flatten)]
    thread: Thread,
    /// Oldest first.
    runs: Vec<Run>,
    /// By run, what the user wrote after its request: messages, and answers to its questions.
    messages: std::collections::BTreeMap<String, Vec<String>>,
}

/// One piece of work within a run.
#[derive(JsonSchema)]
pub(crate) struct Task {
    id: String,
    parent: Option<String>,
    step: Option<String>,
    agent: String,
    state: State,
    waiting_for: Option<String>,
    since: Timestamp,
    started: Timestamp,
    attempt: i64,
    /// The task's result, or null.
    output: Value,
    error: Option<Failure>,
    usage: Usage,
}

/// The other fields, such as `tool`, `args` and `question`, depend on `about`.
#[derive(JsonSchema)]
pub(crate) struct Item {
    id: String,
    kind: ItemKind,
    about: ItemSubject,
    run: String,
    task: String,
    agent: String,
    since: Timestamp,
    expires: Option<Timestamp>,
    #[doc = "True if the item's run has ended, so that nothing is sent unless the run is retried. \
        Absent when false."]
    #[schemars(skip_serializing_if = "is_false")]
    run_has_ended: bool,
}

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "snake_case")]
enum ItemKind {
    Approval,
    Question,
    Uncertain,
}

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "snake_case")]
enum ItemSubject {
    Call,
    Start,
    Changes,
    Review,
    Failure,
    Undo,
    Remote,
    Question,
    Form,
    Uncertain,
}

#[derive(JsonSchema)]
#[schemars(extend("enum" = convoke_core::State::ALL))]
struct State(String);

#[derive(JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
struct Timestamp(String);

#[derive(JsonSchema)]
#[schemars(inline)]
struct Artifact {
    name: String,
    size: i64,
}

#[derive(JsonSchema)]
struct Usage {
    input_tokens: u64,
    output_tokens: u64,
    cached_tokens: u64,
    #[schemars(skip_serializing_if = "is_zero")]
    cache_write_tokens: u64,
    #[schemars(skip_serializing_if = "is_zero")]
    reasoning_tokens: u64,
    cost: Option<f64>,
    /// The cost leaves out a model that has no price.
    #[schemars(skip_serializing_if = "is_false")]
    cost_is_partial: bool,
}

#[derive(JsonSchema)]
struct Failure {
    #[doc = "For a run or a task: setup, budget, time, turns, model, context, mistake, tool, input, template, \
        check, rejected, refused, uncertain, timeout, remote, hops or deadlock. Releases may add kinds."]
    kind: String,
    message: String,
}

#[derive(JsonSchema)]
#[schemars(inline)]
pub(crate) struct ErrorBody {
    error: Failure,
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde::Serialize;
    use serde::de::DeserializeOwned;
    use serde_json::json;
    use std::collections::BTreeSet;

    /// Passes `sample` through the original type, and compares the fields that come out with those of the
    /// schema. Ignores the fields in `undocumented`.
    fn assert_same_fields<Original, Documented>(sample: &Value, undocumented: &[&str])
    where
        Original: Serialize + DeserializeOwned,
        Documented: JsonSchema,
    {
        let original: Original = serde_json::from_value(sample.clone()).unwrap();
        let sent = serde_json::to_value(original).unwrap();
        let schema = schemars::schema_for!(Documented).to_value();
        let names = |object: &Value| -> BTreeSet<String> {
            let keys = object.as_object().unwrap().keys();
            keys.filter(|name| !undocumented.contains(&name.as_str())).cloned().collect()
        };
        assert_eq!(names(&sent), names(&schema["properties"]));
    }

    #[test]
    fn the_schemas_have_the_fields_that_handlers_send() {
        let time = "2026-01-01T00:00:00Z";
        let usage = json!({
            "input_tokens": 1, "output_tokens": 1, "cache_write_tokens": 1, "reasoning_tokens": 1,
            "cost_is_partial": true,
        });
        let failure = json!({"kind": "tool", "message": ""});
        let artifact = json!({"name": "a", "size": 1});
        let item = json!({
            "id": "i", "kind": "question", "about": "question", "question": "", "run": "r", "task": "t",
            "agent": "a", "since": time, "expires": null, "run_has_ended": true,
        });
        let task = json!({
            "id": "t", "agent": "a", "state": "failed", "since": time, "started": time, "attempt": 1,
            "output": null, "usage": usage,
        });
        let run = json!({
            "run": "r", "state": "failed", "output": null, "usage": usage, "artifacts": [], "inbox": [],
            "warnings": 1, "to": "a", "input": null, "caller": "c", "started": time, "ended": null,
            "user": "u", "next": "n", "author": "a", "dry_run": true, "test": true, "definitions": "d",
            "not_sent": [{"tool": "t", "args": {}, "why": "w"}],
        });
        let thread = json!({
            "thread": "t", "caller": "c", "user": "u", "title": "", "turns": 1, "run": "r", "to": "a",
            "state": "failed", "updated": time, "runs": [],
        });
        assert_same_fields::<convoke_store::ThreadWithRuns, ThreadWithRuns>(&thread, &[]);
        assert_same_fields::<convoke_core::Usage, Usage>(&usage, &[]);
        assert_same_fields::<convoke_core::Failure, Failure>(&failure, &[]);
        assert_same_fields::<convoke_store::ArtifactInfo, Artifact>(&artifact, &[]);
        assert_same_fields::<convoke_store::InboxItem, Item>(&item, &["question"]);
        assert_same_fields::<convoke_store::TaskRow, Task>(&task, &[]);
        assert_same_fields::<convoke_store::Run, Run>(&run, &[]);
    }
}
