//! The inbox and the rules.

use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply, wait_until};
use serde_json::json;

const NESTED: &str = "
    entry: lead
    agents:
      lead: {instructions: Lead., tools: [shop.pay], delegates: [cashier]}
      cashier: {description: Sends money back to customers., instructions: Cashier., tools: [shop.refund], ask_user: true}";

fn delegate() -> serde_json::Value {
    json!({"steps": [{"id": "s", "agent": "cashier", "task": "Refund."}], "result": "s"})
}

fn refund_100(seen: &ReceivedRequest) -> Reply {
    match role(seen) {
        ("Lead", _) => Reply::call("plan", delegate()),
        (_, 0) => Reply::call("shop__refund", json!({"amount": 100})),
        _ => Reply::text(&seen.last_message),
    }
}

#[test]
fn an_approval_two_levels_down_runs_with_the_edited_arguments() {
    let project = Project::new(NESTED, refund_100);
    let run = project.run(3);
    assert_eq!(
        (&run["state"], &run["inbox"][0]["args"]),
        (&json!("input_required"), &json!({"amount": 100}))
    );
    let id = project.item("approval");
    project
        .convoke(&["show", "last"])
        .says(&[&format!("waits for approval to call shop.refund ({id}), since 20")]);
    project
        .convoke(&["approve", &id, "--args", r#"{"amount": "ten"}"#])
        .exits(1)
        .says(&["still open", "/amount"]);
    project.convoke(&["answer", &id, "yes"]).exits(1).says(&["approve or reject"]);
    project.resume(3);
    project.json(0, &["approve", &id, "--args", r#"{"amount": 10}"#, "--by", "会计"]);
    contains(&text(&project.resume(0)["output"]), &[r#"changed the arguments to {"amount":10}"#]);
    assert_eq!(project.paid(), ["refund 10"]);
    project.convoke(&["reject", &id]).exits(1).says(&["already been decided by 会计"]);
}

#[test]
fn yes_grants_approvals_and_leaves_questions() {
    let project = Project::new(NESTED, |seen| match role(seen) {
        ("Cashier", 1) => Reply::call("ask_user", json!({"question": "还有吗？"})),
        _ => refund_100(seen),
    });
    assert_eq!(project.json(3, &["run", "--yes", "Go."])["inbox"][0]["question"], "还有吗？");
    project.json(0, &["answer", &project.item("question"), "42"]);
    assert_eq!(project.resume(0)["output"], "42");
    assert_eq!(project.json(0, &["audit"])[0]["approved_by"], "tester (--yes)");
}

#[test]
fn a_tool_with_no_rule_asks_unless_it_is_read_only() {
    let project =
        unscripted("workflows: {w: {steps: {a: {tool: shop.echo}, b: {tool: shop.pay, args: {amount: 1}}}}}");
    project.edit("pay: write, ", "");
    assert_eq!(project.run(3)["inbox"][0]["tool"], "shop.pay");
    assert_eq!((project.calls("echo"), project.calls("pay")), (1, 0));
}

#[test]
fn an_expired_approval_cannot_be_granted_and_counts_as_no() {
    let project = Project::new(&format!("{NESTED}\n    limits: {{expiry: {{approval: 1s}}}}"), refund_100);
    let run = project.convoke(&["run", "Go."]);
    let asked = project
        .events()
        .into_iter()
        .find(|event| event["type"] == "asked")
        .unwrap_or_else(|| panic!("{run:?}"));
    wait_until("it has expired", || {
        jiff::Timestamp::now().as_millisecond() > asked["expires"].as_i64().unwrap()
    });
    project.convoke(&["approve", &text(&asked["item"])]).exits(1).says(&["has expired"]);
    contains(&text(&project.resume(0)["output"]), &["nobody decided on the call to shop.refund in time"]);
    assert_eq!(project.paid(), [""; 0]);
}

#[test]
fn a_live_run_notices_a_decision_from_another_process() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 1}}, b: {tool: shop.echo, args: \
         {hold: paid}}}}}",
    );
    let running = project.spawn(&["run"]);
    project.wait_for_event("main/a", "asked");
    assert_ne!(project.json(0, &["show", "last"])["state"], "input_required");
    project.convoke(&["approve", &project.item("approval")]).exits(0);
    running.wait().exits(0);
}

#[test]
fn a_cancel_withdraws_open_approvals() {
    let project = Project::new(NESTED, refund_100);
    project.run(3);
    let id = project.item("approval");
    assert_eq!(project.json(0, &["cancel", "last"])["state"], "canceled");
    project.convoke(&["approve", &id]).exits(1).says(&["needs no decision"]);
    project.convoke(&["cancel", "last"]).exits(1).says(&["already ended"]);
    assert_eq!(project.states(), ["main canceled", "main/s canceled"]);
}

#[test]
fn on_a_terminal_the_run_asks_in_place() {
    let project = Project::new(NESTED, refund_100);
    project.write("terminal.py", include_str!("terminal.py"));
    let typed = |keys: &[&str]| {
        let mut command = std::process::Command::new(convoke_testkit::python());
        command.current_dir(project.folder()).args(["terminal.py", env!("CARGO_BIN_EXE_convoke")]).args(keys);
        Running::start(command).wait()
    };
    typed(&["[l]ater?", "e", "one line:", r#"{"amount": 7}"#]).exits(0).says(&[
        r#"Call shop.refund with {"amount":100}?"#,
        "└─ s",
        "completed",
    ]);
    typed(&["[l]ater?", "later"]).exits(3).says(&["convoke approve"]);
    assert_eq!(project.paid(), ["refund 7"]);
}
