//! The held writes of workflows, whose steps wait for their results.

use super::{DRY_RUN, approve, changes, listed};
use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::{Value, json};

#[test]
fn forty_refunds_take_one_look() {
    let project = unscripted(
        "workflows:
  refunds:
    steps:
      each: {for_each: 'range(1, 41) | list', tool: shop.refund, args: {amount: '{{ item }}'}, limits: {parallel: 4}}
      tell: {emit: refunding}
      total: {needs: [each], tool: shop.pay, args: {amount: '{{ steps.each | select | map(attribute=\"done\") | sum }}'}}",
    );
    let run = project.json(3, &DRY_RUN);
    let writes = list(&changes(&run)["writes"]);
    assert_eq!((writes.len(), project.paid().len()), (41, 0));
    assert!(project.events().iter().all(|event| event["type"] != "emitted"));
    let second = writes.iter().find(|write| write["args"]["amount"] == 2).unwrap();
    approve(&project, &run, &["--drop", &second["number"].to_string()]);

    let run = project.resume(3);
    assert_eq!(
        project.paid(),
        Vec::from_iter((1..=40).filter(|amount| *amount != 2).map(|amount| format!("refund {amount}")))
    );
    assert_eq!(listed(changes(&run)), ["shop.pay 818"]);
    approve(&project, &run, &[]);
    let run = project.resume(0);
    assert_eq!((&run["output"], list(&run["not_sent"]).len()), (&json!({"done": 818}), 1));
    assert_eq!(project.events().iter().filter(|event| event["type"] == "emitted").count(), 1);
    project.convoke(&["replay", "last"]).exits(0);
}

#[test]
fn a_dropped_step_is_skipped_with_those_that_need_it() {
    let project = unscripted(
        "workflows: {w: {result: '{{ states }}', steps: {
          a: {tool: shop.pay, args: {amount: 1}}, b: {needs: [a], tool: shop.pay, args: {amount: 2}}}}}",
    );
    approve(&project, &project.json(3, &DRY_RUN), &["--drop", "1"]);
    assert_eq!(project.resume(0)["output"], json!({"a": "skipped", "b": "skipped"}));
    assert_eq!(project.paid().len(), 0);
}

#[test]
fn a_workflows_answer_names_an_edit_and_a_step_with_no_item_left_is_skipped() {
    let project = unscripted(
        "workflows: {w: {result: 'Paid 100, {{ states.c }}', steps: {a: {tool: shop.pay, args: {amount: 100}},
          b: {for_each: [1, 2], tool: shop.refund, args: {amount: '{{ item }}'}}, c: {needs: [b], tool: shop.echo}}}}",
    );
    approve(&project, &project.json(3, &DRY_RUN), &["--edit", r#"1={"amount": 10}"#, "--drop", "2,3"]);
    contains(&text(&project.resume(0)["output"]), &["skipped", r#"sent with {"amount":10} instead"#]);
    assert_eq!(project.paid(), ["10"]);
}

#[test]
fn an_undo_is_held_too_and_only_for_what_was_sent() {
    let project = unscripted(
        "mcp_servers: {shop: {command: '${PYTHON}', args: [-IS, shop.py], rules: {flaky: write}}}
workflows:
  w:
    approve: changes
    steps:
      a: {tool: shop.pay, args: {amount: 1}, undo: {tool: shop.refund, args: {amount: 1}}}
      b: {tool: shop.flaky, args: {until: never}}
      c: {tool: shop.pay, args: {amount: 3}, undo: {tool: shop.refund, args: {amount: 3}}}",
    );
    approve(&project, &project.run(3), &[]);
    let run = project.resume(3);
    assert_eq!(
        (listed(changes(&run)), project.paid()),
        (vec!["shop.refund 1".to_owned()], vec!["1".to_owned()])
    );
    approve(&project, &run, &[]);
    contains(&text(&project.resume(1)["error"]["message"]), &["out of order"]);
    assert_eq!(project.paid(), ["1", "refund 1"]);
}

#[test]
fn a_step_gets_no_agents_answer_until_its_writes_are_settled() {
    let cluster = "entry: w
agents: {clerk: {instructions: Clerk., tools: [shop.refund], approve: changes}}
workflows: {w: {steps: {a: {agent: clerk, task: Refund.}, b: {needs: [a], tool: shop.echo, args: {value: '{{ steps.a }}'}}}}}";
    let project = Project::new(cluster, |seen| match seen.turn {
        0 => Reply::call("shop__refund", json!({"amount": 5})),
        1 => Reply::text("Refunded."),
        _ => Reply::text("Not refunded."),
    });
    for start in [&["run", "Go."][..], &DRY_RUN] {
        approve(&project, &project.json(3, start), &["--drop", "1"]);
        contains(&text(&project.resume(0)["output"]), &["Not refunded.", "Not done:"]);
    }
    assert_eq!(project.paid().len(), 0);
}

#[test]
fn a_cancel_sends_nothing_and_a_retry_asks_again() {
    let project = unscripted("workflows: {w: {steps: {a: {tool: shop.pay, args: {amount: 1}}}}}");
    project.json(3, &DRY_RUN);
    project.convoke(&["cancel", "last"]).exits(0);
    assert_eq!((project.inbox().len(), project.paid().len()), (0, 0));
    approve(&project, &project.json(3, &["retry", "last"]), &[]);
    assert_eq!((&project.resume(0)["not_sent"], project.paid().len()), (&Value::Null, 1));
}
