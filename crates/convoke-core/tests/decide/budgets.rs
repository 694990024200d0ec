//! Limits on turns, tokens and tasks.

use crate::assert_contains;
use crate::harness::Harness;
use crate::model::{ScriptedReply, SeenPrompt, call};
use convoke_core::FailureKind;
use serde_json::json;

const THREE_AGENTS: &str = "
    entry: w
    agents: {a: {instructions: Loop., tools: [shop.echo]}}
    workflows: {w: {steps: {each: {for_each: [1, 2, 3], agent: a, task: Go round.}}}}
    limits: {}";

fn loop_forever(_: &SeenPrompt) -> ScriptedReply {
    call("shop__echo", json!({"value": 1})).with_usage(400, 100)
}

#[test]
fn with_no_budget_set_a_looping_run_still_ends() {
    let mut harness = Harness::new(THREE_AGENTS, loop_forever);
    assert_eq!(harness.run().failed().kind, FailureKind::Turns);
    assert!(harness.prompts.len() <= 3 * 30);
}

#[test]
fn an_agents_own_budget_stops_only_its_task() {
    let mut harness = Harness::new(THREE_AGENTS, loop_forever);
    harness.edit("tools: [shop.echo]", "tools: [shop.echo], limits: {tokens: 1000}");
    harness.edit("task: Go round.", "task: Go round., on_failure: continue");
    assert_eq!(harness.run().completed(), json!([null, null, null]));
    assert_eq!(harness.prompts.len(), 6);
}

#[test]
fn too_many_tasks_are_refused_before_any_starts() {
    let mut harness = Harness::new(THREE_AGENTS, loop_forever);
    harness.edit("limits: {}", "limits: {tasks: 3}");
    assert_contains(&harness.run().failed().message, &["would need 4 tasks", "limits.tasks"]);
    assert!(harness.prompts.is_empty());
}
