//! Limits, time-outs and cancelling.

use crate::team::*;
use convoke_testkit::{Gate, Project, ReceivedRequest, Reply, wait_until};
use serde_json::json;
use std::time::Duration;

const THREE: &str = "
    entry: w
    agents: {a: {instructions: Loop., tools: [shop.echo]}}
    workflows: {w: {steps: {each: {for_each: [1, 2, 3], agent: a, task: Go round.}}}}
    limits: {}";

fn for_ever(_: &ReceivedRequest) -> Reply {
    Reply::call("shop__echo", json!({"value": 1})).usage(400, 100)
}

fn limited(limits: &str, script: impl Fn(&ReceivedRequest) -> Reply + Send + Sync + 'static) -> Project {
    Project::new(&THREE.replace("limits: {}", &format!("limits: {limits}")), script)
}

#[test]
fn a_token_budget_holds_across_three_agents_and_a_restart() {
    let restarted = Gate::new();
    let gate = restarted.clone();
    let project = limited("{tokens: 10000}", move |seen| {
        if seen.turn == 3 { for_ever(seen).held_until(&gate) } else { for_ever(seen) }
    });
    let running = project.spawn(&["run"]);
    wait_until("all three are in their fourth call", || project.model.requests().len() == 12);
    running.kill();
    restarted.open();
    let run = project.resume(1);
    assert_eq!(run["error"]["kind"], "budget");
    let spent =
        run["usage"]["input_tokens"].as_u64().unwrap() + run["usage"]["output_tokens"].as_u64().unwrap();
    assert!((10_000..10_000 + 3 * 500).contains(&spent), "{spent}");
    assert!(project.model.requests().len() <= 20 + 2 + 3);
}

#[test]
fn a_cost_budget_is_checked_after_the_queue_and_can_be_raised() {
    let project =
        limited(
            "{cost: 0.001}",
            |seen| if seen.turn == 0 { for_ever(seen) } else { Reply::text("ok").usage(1, 1) },
        );
    project.edit("retries: 0", "parallel: 1");
    contains(&text(&project.run(1)["error"]["message"]), &["Raise `limits.cost`"]);
    assert_eq!(project.model.requests().len(), 2);
    project.edit("cost: 0.001", "cost: 1");
    assert_eq!(project.json(0, &["retry", "last"])["output"], json!(["ok", "ok", "ok"]));
    assert_eq!((project.model.requests().len(), project.model.peak_in_flight()), (6, 1));
}

#[test]
fn the_time_limit_cuts_a_model_call_and_a_read_short() {
    let never = Gate::new();
    let project = limited("{time: 300ms}", move |_| Reply::text("late").held_until(&never));
    assert_eq!(project.run(1)["error"]["kind"], "time");
    project.set_cluster(
        "workflows: {w: {steps: {a: {tool: shop.echo, args: {hold: never}, limits: {time: 100ms}}}}}",
    );
    assert_eq!(project.run(1)["error"]["kind"], "time");
}

#[test]
fn waiting_for_a_person_is_not_working_time() {
    let project = unscripted(
        "limits: {time: 1500ms}\nworkflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 1}}}}}",
    );
    project.run(3);
    let asked = std::time::Instant::now();
    wait_until("the limit has passed on the wall clock", || asked.elapsed() > Duration::from_millis(1600));
    project.json(0, &["resume", "last", "--yes"]);
    assert_eq!(project.paid(), ["refund 1"]);
}

#[test]
fn after_a_time_out_a_read_is_repeated_once_and_a_write_is_not() {
    let project = unscripted(
        "entry: r\
         \nworkflows: {r: {steps: {a: {tool: shop.echo, args: {hold: never}}}}, w: {steps: {a: {tool: \
         shop.pay, args: {amount: 1, hold: never}, retries: 3}}}}",
    );
    project.edit("rules:", "timeout: 500ms, rules:");
    contains(&text(&project.run(1)["error"]["message"]), &["no reply came within 500ms"]);
    assert_eq!(project.json(3, &["run", "--to", "w"])["inbox"][0]["kind"], "uncertain");
    assert_eq!((project.calls("echo"), project.paid()), (2, vec!["1".into()]));
}

#[test]
fn a_cancel_stops_three_streaming_agents() {
    let never = Gate::new();
    let project = Project::new(THREE, move |seen| for_ever(seen).held_until(&never));
    let running = project.spawn(&["run", "--json"]);
    wait_until("all three are streaming", || project.model.requests().len() == 3);
    project.json(0, &["cancel", "last"]);
    assert_eq!(running.wait().exits(1).json()["state"], "canceled");
    assert_eq!(
        project.states(),
        ["main canceled", "main/each[0] canceled", "main/each[1] canceled", "main/each[2] canceled"]
    );
    assert_eq!(project.model.requests().len(), 3);
}

#[test]
fn a_reply_that_breaks_off_is_paid_for() {
    let project = Project::new(
        "limits: {tokens: 100}\nentry: w\nagents: {a: {instructions: A.}}\
         \nworkflows: {w: {steps: {s: {agent: a, retries: 9}}}}",
        |_| Reply::text("words ".repeat(500)).cut(),
    );
    assert_eq!((&project.run(1)["error"]["kind"], project.model.requests().len()), (&json!("budget"), 1));
}
