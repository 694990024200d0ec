//! Plans made by a model.

use crate::assert_contains;
use crate::harness::Harness;
use crate::model::{call, say};
use serde_json::{Value, json};

const TEAM: &str = "
    entry: lead
    agents:
      lead: {instructions: Lead., delegates: [researcher, looper, clerk]}
      researcher: {description: Finds facts about one topic., instructions: Research.}
      looper: {description: Goes round in circles., instructions: Loop., tools: [shop.echo], limits: {turns: 2}}
      clerk:
        description: Looks up one order by its id.
        instructions: Clerk.
        input: {type: object, required: [id], properties: {id: {type: string}}}
        output: {type: object, required: [next]}";

/// A step for the researcher, whose task is its id.
fn step(id: &str, needs: &[&str]) -> Value {
    json!({"id": id, "agent": "researcher", "task": id, "needs": needs})
}

#[test]
fn a_step_starts_as_soon_as_its_own_needs_are_done() {
    let mut harness = Harness::new(TEAM, |seen| match (seen.role(), &seen.task[..1]) {
        ("Lead", _) => {
            let steps = [step("A", &[]), step("B", &["A"]), step("C", &[]), step("D", &["B", "C"])];
            call("plan", json!({"steps": steps, "result": "D"}))
        }
        (_, "C") => say("out-C").held(),
        (_, id) => say(format!("out-{id}")),
    });
    harness.run().waits_for_a_held_reply();
    assert_eq!(
        harness.states(),
        ["main waiting_subagent", "main/A completed", "main/C running", "main/B completed"]
    );
    assert_eq!(harness.release_replies().completed(), "out-D");
    let mut last = harness.prompts_of("Research");
    last.retain(|seen| seen.task.starts_with('D'));
    assert_eq!(last.len(), 1);
    assert_eq!(harness.prompts_of("Lead").len(), 1);
    assert_eq!(
        last[0].task,
        "D\n\nThe original request: Go.\n\nOutput of `B`:\nout-B\n\nOutput of `C`:\nout-C"
    );
}

#[test]
fn a_wrong_plan_runs_nothing_and_the_model_is_told_why() {
    let mut harness = Harness::new(TEAM, |seen| {
        let steps = match seen.turn {
            0 => json!([
                step("ok", &[]),
                {"id": "a", "agent": "Researcher ", "task": "x"},
                {"id": "b", "agent": "nobody", "task": "x"},
            ]),
            1 => json!([step("a", &["b"]), step("b", &["a"]), step("c", &["ghost"])]),
            2 => json!([{"id": "a", "agent": "clerk", "task": "x", "args": {"id": [1]}}]),
            _ => return say(seen.results.join("\n")),
        };
        call("plan", json!({"steps": steps}))
    });
    assert_contains(
        &harness.run().completed_with_text(),
        &[
            "`Researcher `",
            "`nobody`",
            "valid names are `researcher`, `looper`, `clerk`",
            "a → b → a",
            "`ghost`",
            "do not fit the input of `clerk`",
        ],
    );
    assert_eq!(harness.states(), ["main completed"]);
}

#[test]
fn one_step_at_its_turn_limit_leaves_the_other_and_the_planner_can_replan() {
    let mut harness = Harness::new(TEAM, |seen| match (seen.role(), seen.turn) {
        ("Lead", 0) => {
            let steps =
                json!([{"id": "a", "agent": "looper", "task": "x"}, step("b", &[]), step("c", &["a"])]);
            call("plan", json!({"steps": steps, "result": "c"}))
        }
        ("Lead", _) => {
            call("plan", json!({"steps": [step("d", &["b"])], "result": {"first": "b", "second": "d"}}))
        }
        ("Loop", turn) => call("shop__echo", json!({"value": turn})),
        _ => say(format!("out-{}", &seen.task[..1])),
    });
    assert_eq!(harness.run().completed(), json!({"first": "out-b", "second": "out-d"}));
    let report: Value = serde_json::from_str(&harness.prompts_of("Lead")[1].last).unwrap();
    assert_eq!(report["a"]["state"], "failed");
    assert_eq!(report["a"]["error"]["kind"], "turns");
    assert_eq!(report["b"], json!({"state": "completed", "output": "out-b"}));
    assert_eq!(report["c"], json!({"state": "skipped"}));
}

#[test]
fn from_carries_a_value_that_no_model_retypes() {
    let mut harness = Harness::new(TEAM, |seen| match seen.role() {
        "Lead" => call(
            "plan",
            json!({"result": "b", "steps": [
                {"id": "a", "agent": "clerk", "task": "first", "args": {"id": "A1"}},
                {"id": "b", "agent": "clerk", "task": "second", "args": {"id": {"from": "a.next"}}},
            ]}),
        ),
        _ => call("finish", json!({"next": "{{ 7 * 7 }} 订单"})),
    });
    harness.run().completed();
    assert_contains(&harness.prompts_of("Clerk")[1].task, &[r#"Arguments: {"id":"{{ 7 * 7 }} 订单"}"#]);
}

#[test]
fn delegation_stops_at_the_hop_limit() {
    let cluster = "limits: {hops: 2}\
        \nagents: {a: {description: Passes every job further down., instructions: Pass., delegates: [a]}}";
    let mut harness = Harness::new(cluster, |seen| match seen.tools.len() {
        0 => say("did it myself"),
        _ => call("plan", json!({"steps": [{"id": "s", "agent": "a", "task": "x"}], "result": "s"})),
    });
    assert_eq!(harness.run().completed(), "did it myself");
    assert_eq!(harness.states(), ["main completed", "main/s completed", "main/s/s completed"]);
}
