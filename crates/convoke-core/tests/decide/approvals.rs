//! The inbox and the rules.

use crate::assert_contains;
use crate::harness::Harness;
use crate::model::{ScriptedReply, SeenPrompt, call, say};
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::{Event, FailureKind};
use serde_json::{Value, json};

const NESTED: &str = "
    entry: lead
    agents:
      lead: {instructions: Lead., tools: [shop.pay], delegates: [cashier]}
      cashier: {description: Sends money back to customers., instructions: Cashier., tools: [shop.refund], ask_user: true}";

fn approve() -> InboxDecision {
    InboxDecision::approved(None)
}

fn reject(reason: &str) -> InboxDecision {
    InboxDecision::Rejected { reason: Some(reason.into()) }
}

fn delegation() -> Value {
    json!({"steps": [{"id": "s", "agent": "cashier", "task": "Refund."}], "result": "s"})
}

fn refund_100(seen: &SeenPrompt) -> ScriptedReply {
    match (seen.role(), seen.turn) {
        ("Lead", _) => call("plan", delegation()),
        (_, 0) => call("shop__refund", json!({"amount": 100})),
        _ => say(&seen.last),
    }
}

fn tools_awaiting_approval(harness: &Harness) -> Vec<String> {
    let inbox = harness.inbox();
    let tools = inbox.iter().map(|item| match &*item.request {
        InboxRequest::Call { tool, .. } => tool.to_string(),
        other => panic!("{other:?} is not about a call"),
    });
    tools.collect()
}

#[test]
fn a_rejection_runs_nothing_and_the_model_sees_the_reason() {
    let mut harness = Harness::new(NESTED, refund_100);
    harness.run().waits_for_a_person();
    harness.decide_approval(reject("太多了"));
    assert_contains(
        &harness.resume().completed_with_text(),
        &["tester rejected the call to shop.refund: 太多了"],
    );
    assert!(harness.shop.paid.is_empty());
}

#[test]
fn a_write_beside_a_delegation_that_waits_is_sent_once() {
    let mut harness = Harness::new(NESTED, |seen| match (seen.role(), seen.turn) {
        ("Lead", 0) => call("shop__pay", json!({"amount": 1})).and_call("plan", delegation()),
        ("Lead", _) => say("done"),
        _ => refund_100(seen),
    });
    harness.run().waits_for_a_person();
    harness.decide_approval(approve());
    harness.resume().completed();
    assert_eq!(harness.shop.paid, ["1", "refund 100"]);
}

#[test]
fn three_approvals_in_a_turn_are_settled_in_any_order_across_restarts() {
    let mut harness =
        Harness::new("agents: {a: {instructions: A., tools: [shop.refund]}}", |seen| match seen.turn {
            0 => call("shop__refund", json!({"amount": 1}))
                .and_call("shop__refund", json!({"amount": 2}))
                .and_call("shop__refund", json!({"amount": 3})),
            _ => say(seen.results.concat()),
        });
    harness.run().waits_for_a_person();
    let items = harness.inbox();
    harness.decide_item(&items[2], approve());
    harness.resume().waits_for_a_person();
    assert_eq!(harness.shop.paid, ["refund 3"]);
    harness.decide_item(&items[0], approve());
    harness.decide_item(&items[1], approve());
    assert_eq!(harness.resume().completed(), r#"{"done":1}{"done":2}{"done":3}"#);
    assert_eq!(harness.shop.paid.len(), 3);
    assert_eq!(harness.prompts.len(), 2);
}

#[test]
fn the_rules_are_read_again_when_an_approved_call_runs() {
    let mut harness = Harness::new(NESTED, refund_100);
    harness.run().waits_for_a_person();
    harness.decide_approval(approve());
    harness.edit("refund: ask", "refund: deny");
    assert_contains(&harness.resume().completed_with_text(), &["denied by a rule"]);
    assert!(harness.shop.paid.is_empty());
}

#[test]
fn an_agents_rules_only_tighten() {
    let cluster = "agents: {a: {instructions: A., tools: [shop], rules: {shop.refund: read, shop.echo: ask, \
        shop.pay: deny}}}";
    let mut harness = Harness::new(cluster, |_| {
        call("shop__refund", json!({"amount": 1}))
            .and_call("shop__echo", json!({}))
            .and_call("shop__pay", json!({"amount": 1}))
    });
    harness.run().waits_for_a_person();
    assert_eq!(tools_awaiting_approval(&harness), ["shop.refund", "shop.echo"]);
    assert!(!harness.prompts[0].tools.contains(&"shop__pay".into()));
    assert!(harness.shop.calls.is_empty());
}

#[test]
fn a_tool_with_no_rule_asks_unless_it_is_read_only() {
    let mut harness = Harness::without_model(
        "workflows: {w: {steps: {a: {tool: shop.echo}, b: {tool: shop.pay, args: {amount: 1}}}}}",
    );
    harness.edit("pay: write, ", "");
    harness.run().waits_for_a_person();
    assert_eq!(tools_awaiting_approval(&harness), ["shop.pay"]);
    assert_eq!(harness.shop.calls, ["echo"]);
}

#[test]
fn approve_on_a_step_asks_once_before_it_starts() {
    let mut harness = Harness::without_model(
        "workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 9}, approve: true}}}}",
    );
    harness.run().waits_for_a_person();
    harness.decide_approval(InboxDecision::approved(Some(json!({"amount": 3}))));
    harness.resume().completed();
    assert_eq!(harness.shop.paid, ["refund 3"]);
    let approver = harness.journal.iter().find_map(|(_, event)| match event {
        Event::CallStarted { approved_by, .. } => approved_by.as_deref(),
        _ => None,
    });
    assert_eq!(approver, Some("tester"));

    harness.run().waits_for_a_person();
    harness.decide_approval(InboxDecision::Rejected { reason: None });
    assert_eq!(harness.resume().failed().kind, FailureKind::Refused);
}

#[test]
fn a_person_reviews_and_sends_back() {
    let mut harness = Harness::new("agents: {a: {instructions: A., review: {by: person}}}", |seen| {
        say(format!("draft after: {}", seen.last))
    });
    harness.run().waits_for_a_person();
    let request = harness.inbox().remove(0).request;
    assert!(
        matches!(&*request, InboxRequest::Review { output, .. } if *output == "draft after: Go."),
        "{request:?}"
    );
    harness.decide_approval(reject("Shorter."));
    harness.resume().waits_for_a_person();
    harness.decide_approval(approve());
    assert_eq!(harness.resume().completed(), "draft after: tester sent the answer back: Shorter.");
}
