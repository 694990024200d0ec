//! What follows a failed step: retries, the fallback, undo, a person, and `retry`.

use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::json;

#[test]
fn retries_apply_by_item() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {for_each: [shop.py, x], tool: shop.flaky, args: {until: '{{ item }}', \
         mend: true}, retries: 1}}}}",
    );
    assert_eq!(project.run(0)["output"], json!(["mended", "mended"]));
    assert_eq!(project.calls("flaky"), 3);
}

#[test]
fn the_fallback_follows_the_retries_and_finished_writes_stand() {
    let cluster = "
        entry: w
        agents: {first: {instructions: First., tools: [shop.pay]}, second: {instructions: Second.}}
        workflows: {w: {steps: {a: {agent: first, task: Pay., retries: 2, fallback: second}}}}";
    let project = Project::new(cluster, |seen| match role(seen) {
        ("First", 0) => Reply::call("shop__pay", json!({"amount": 5})),
        ("First", _) => Reply::error(500, "down"),
        _ => Reply::text(&seen.last_message),
    });
    contains(
        &text(&project.run(0)["output"]),
        &["take this task over from `first`", r#"not to be repeated: shop.pay {"amount":5}"#],
    );
    assert_eq!((asked(&project, "First").len(), project.paid()), (4, vec!["5".into()]));
}

const SAGA: &str = "
    workflows:
      w:
        steps:
          a: {tool: shop.pay, args: {amount: 1}, undo: {tool: shop.put, args: {amount: '{{ 0 - output.done }}'}}}
          b: {needs: [a], tool: shop.pay, args: {amount: 2}, undo: {tool: shop.refund, args: {amount: '{{ steps.b.done }}'}}}
          slow: {tool: shop.echo, args: {hold: mended}}
          c: {needs: [b], tool: shop.flaky, args: {until: mended}}";

#[test]
fn a_failure_cancels_its_siblings_and_undoes_newest_first_through_the_gate() {
    let project = unscripted(SAGA);
    project.run(3);
    assert_eq!(project.paid(), ["1", "2"]);
    project.json(0, &["approve", &project.item("approval")]);
    assert_eq!(project.resume(1)["error"]["kind"], "tool");
    assert_eq!(project.paid(), ["1", "2", "refund 2", "put -1"]);
    assert!(project.states().contains(&"main/slow canceled".into()));

    project.write("mended", "");
    project.json(0, &["retry", "last"]);
    assert_eq!(project.paid()[4..], ["1", "2"]);
}

#[test]
fn an_undo_that_fails_goes_to_the_inbox() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {tool: shop.echo, undo: {tool: shop.flaky, args: {until: mended}}}, b: \
         {needs: [a], tool: shop.get_order, args: {id: A9}}}}}",
    );
    assert_eq!(project.run(3)["inbox"][0]["about"], "undo");
    project.write("mended", "");
    project.json(0, &["approve", &project.item("approval")]);
    project.resume(1);
    assert_eq!((project.calls("flaky"), project.inbox().len()), (2, 0));
}

#[test]
fn a_person_can_retry_replace_or_accept_a_failure() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {tool: shop.flaky, args: {until: mended}, on_failure: ask}}}}",
    );
    assert_eq!(project.json(3, &["run", "--yes"])["inbox"][0]["error"]["kind"], "tool");
    project.json(0, &["answer", &project.item("approval"), r#"{"by": "hand"}"#]);
    assert_eq!(project.resume(0)["output"], json!({"by": "hand"}));

    project.run(3);
    project.json(0, &["reject", &project.item("approval")]);
    project.resume(1);

    project.run(3);
    project.write("mended", "");
    project.json(0, &["approve", &project.item("approval")]);
    assert_eq!(project.resume(0)["output"], "mended");
}

#[test]
fn continue_leaves_null_and_the_error_for_later_steps() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {tool: shop.flaky, args: {until: x}, on_failure: continue}, b: {after: \
         [a], tool: shop.echo, args: {value: ['{{ steps.a }}', '{{ errors.a.kind }}']}}}}}",
    );
    assert_eq!(project.run(0)["output"], json!([null, "tool"]));
}

#[test]
fn retry_runs_what_failed_or_one_step_and_what_follows() {
    let project = unscripted(
        "
        workflows:
          w:
            steps:
              first: {tool: shop.pay, args: {amount: 1}}
              middle: {needs: [first], tool: shop.flaky, args: {until: mended}}
              last: {needs: [middle], tool: shop.pay, args: {amount: 2}}",
    );
    let id = project.run(1)["run"].clone();
    project.resume(1);
    project.write("mended", "");
    assert_eq!(project.json(0, &["retry", "last"])["run"], id);
    assert_eq!(project.paid(), ["1", "2"]);
    project.convoke(&["retry", "last"]).exits(1).says(&["nothing in run", "--step"]);
    project.convoke(&["retry", "last", "--step", "midle"]).exits(2).says(&["`first`, `last`, `middle`"]);
    project.json(0, &["retry", "last", "--step", "middle"]);
    assert_eq!((project.paid(), project.calls("flaky")), (vec!["1".into(), "2".into(), "2".into()], 3));
}

#[test]
fn retrying_a_planned_step_gives_the_planner_the_new_result() {
    let cluster = "entry: lead\
        \nagents: {lead: {instructions: Lead., delegates: [w]}, w: {description: Counts how often it ran., \
        instructions: Work.}}";
    let count = std::sync::atomic::AtomicUsize::new(0);
    let project = Project::new(cluster, move |seen| match role(seen) {
        ("Lead", 0) => Reply::call("plan", json!({"steps": [{"id": "s", "agent": "w", "task": "x"}]})),
        ("Lead", _) => Reply::text(&seen.last_message),
        _ => Reply::text(format!("run {}", count.fetch_add(1, std::sync::atomic::Ordering::SeqCst))),
    });
    contains(&text(&project.run(0)["output"]), &["run 0"]);
    contains(&text(&project.json(0, &["retry", "last", "--step", "s"])["output"]), &["run 1"]);
}

#[test]
fn a_run_keeps_its_agents_but_reads_models_afresh() {
    let project = Project::new("agents: {a: {instructions: Old.}}", |seen| match &*seen.model {
        "scripted" => Reply::error(500, "down"),
        _ => Reply::text(&seen.system),
    });
    project.run(1);
    project.edit("Old.", "New.");
    project.edit("model: scripted", "model: mended");
    assert_eq!(project.json(0, &["retry", "last"])["output"], "Old.");
}

#[test]
fn a_write_that_lands_while_its_step_is_stopped_is_undone() {
    let project = unscripted(
        "
        workflows:
          w:
            steps:
              racing: {tool: shop.pay, args: {amount: 1, hold: go}, undo: {tool: shop.put, args: {amount: '{{ output.done }}'}}}
              checked: {tool: shop.pay, args: {amount: 2}, checks: {expr: 'false'}, undo: {tool: shop.put, args: {amount: 2}}}",
    );
    let running = project.spawn(&["run"]);
    project.wait_for_event("main/racing", "cancel_requested");
    project.write("go", "");
    running.wait().exits(1);
    assert_eq!(project.paid()[2..], ["put 1", "put 2"]);
}

#[test]
fn a_retry_repeats_a_finished_write_only_if_it_would_now_differ() {
    let project = unscripted(
        "
        workflows:
          w:
            steps:
              list: {for_each: [shop.py, mended], tool: shop.flaky, args: {until: '{{ item }}'}, on_failure: continue}
              same: {needs: list, tool: shop.pay, args: {amount: 5}}
              count: {needs: same, tool: shop.put, args: {amount: '{{ steps.list | select | list | length }}'}}
              last: {needs: count, tool: shop.flaky, args: {until: mended}}",
    );
    project.run(1);
    project.json(1, &["retry", "last"]);
    assert_eq!(project.paid(), ["5", "put 1"]);
    project.write("mended", "");
    project.json(0, &["retry", "last"]);
    assert_eq!(project.paid(), ["5", "put 1", "put 2"]);
}

#[test]
fn a_named_step_runs_again_despite_its_cache_and_a_changed_server_misses_it() {
    let project = unscripted("workflows: {w: {steps: {a: {tool: shop.echo, cache: 1h}}}}");
    project.run(0);
    project.json(0, &["retry", "last", "--step", "a"]);
    project.run(0);
    assert_eq!(project.calls("echo"), 2);
    project.edit("rules: {", "rules: {echo: deny, ");
    assert_eq!(project.run(1)["error"]["kind"], "refused");
}

#[test]
fn a_template_fault_in_one_item_follows_on_failure() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {for_each: [{n: 1}, {}], tool: shop.pay, args: {amount: '{{ item.n \
         }}'}, on_failure: fail}}}}",
    );
    contains(&text(&project.run(1)["error"]["message"]), &["item 1", "`item.n` is undefined"]);
    project.edit("on_failure: fail", "on_failure: continue");
    assert_eq!(project.run(0)["output"], json!([{"done": 1}, null]));
}

#[test]
fn a_planner_cannot_replan_a_write_that_nobody_settled() {
    let cluster = "entry: lead\nlimits: {expiry: 0s}\
        \nagents: {lead: {instructions: Lead., delegates: w}, w: {instructions: Work., tools: shop}}";
    let project = Project::new(cluster, |seen| match role(seen).0 {
        "Lead" => Reply::call("plan", json!({"steps": [{"id": "s", "agent": "w", "task": "x"}]})),
        _ => Reply::call("shop__pay", json!({"amount": 5, "die": true})),
    });
    assert_eq!((&project.run(1)["error"]["kind"], project.paid()), (&json!("uncertain"), vec!["5".into()]));
}

#[test]
fn a_run_keeps_the_model_that_it_was_given() {
    let project =
        Project::new("agents: {a: {instructions: A., approve: true}}", |seen| Reply::text(&seen.model));
    project.edit("models:", "models:\n  other: {model: chosen, base_url: '${MOCK}/v1'}");
    project.json(3, &["run", "--model", "other", "Go."]);
    project.run(3);
    let outputs: Vec<_> =
        list(&project.json(0, &["resume", "--yes"])).iter().map(|run| text(&run["output"])).collect();
    assert_eq!(outputs, ["chosen", "scripted"]);
}
