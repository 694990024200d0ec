//! Work that must be done exactly as often as it is asked for: waits, undos, locks, retries and artifacts.

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Project, Reply, wait_until};
use serde_json::json;

#[test]
fn one_event_ends_waits_side_by_side_but_not_two_in_a_row() {
    let project = unscripted(
        "workflows:
          w:
            steps:
              first: {wait_for: signed}
              second: {needs: [first], wait_for: signed}
              other: {wait_for: ready}
              beside: {needs: [other], wait_for: signed}
            result: ['{{ steps.first.by }}', '{{ steps.second.by }}', '{{ steps.beside.by }}']",
    );
    project.json(3, &["run", "--no-wait"]);
    for (event, by, code) in [("signed", "a", 3), ("ready", "x", 3), ("signed", "b", 0)] {
        project.json(0, &["emit", event, &json!({"by": by}).to_string()]);
        project.json(code, &["resume", "last", "--no-wait"]);
    }
    assert_eq!(project.json(0, &["show", "last"])["output"], json!(["a", "b", "a"]));
}

const NESTED: &str = "
    entry: outer
    workflows:
      outer:
        steps:
          charge: {agent: middle, task: Go.}
          ship: {needs: [charge], tool: shop.flaky, args: {until: mended}}
      middle: {steps: {bill: {agent: inner, task: Go.}}}
      inner:
        steps:
          note: {tool: shop.pay, args: {amount: 1}}
          pay: {needs: [note], tool: shop.pay, args: {amount: 5}, undo: {tool: shop.pay, args: {amount: '{{ 0 - output.done }}'}}}";

#[test]
fn a_failure_undoes_an_inner_workflows_steps_and_a_retry_repeats_only_those() {
    let project = unscripted(NESTED);
    project.run(1);
    assert_eq!(project.paid(), ["1", "5", "-5"]);
    project.write("mended", "");
    project.json(0, &["retry", "last"]);
    assert_eq!(project.paid(), ["1", "5", "-5", "5"]);
    assert_eq!(project.json(0, &["replay", "last"])["difference"], json!(null));
}

#[test]
fn an_automatic_retry_repeats_an_inner_step_that_it_has_just_undone() {
    let top = "entry: top\n    workflows:\n      top: {steps: {all: {agent: outer, task: Go., retries: 1}}}";
    let project = unscripted(
        &NESTED
            .replace("entry: outer\n    workflows:", top)
            .replace("until: mended", "until: mended, mend: true"),
    );
    project.run(0);
    assert_eq!(project.paid(), ["1", "5", "-5", "5"]);
}

#[test]
fn a_deadlock_fails_the_run_that_would_close_it_and_the_other_goes_on() {
    let project = unscripted(
        "entry: transfer
workflows:
  transfer: {input: {type: object}, steps: {s: {agent: inner, lock: '{{ input.from }}', args: '{{ input }}'}}}
  inner:
    input: {type: object}
    steps:
      think: {tool: shop.echo, args: {hold: go}}
      move: {needs: [think], tool: shop.pay, args: {amount: 1}, lock: '{{ input.to }}'}",
    );
    let served = Served::start(&project, &[]);
    let runs =
        [("A", "B"), ("B", "A")].map(|(from, to)| served.submit(json!({"input": {"from": from, "to": to}})));
    project.wait_for_calls("echo", 2);
    project.write("go", "");
    let mut kinds =
        runs.map(|run| served.get(&format!("/v1/runs/{run}?wait=60"))["error"]["kind"].to_string());
    kinds.sort();
    assert_eq!((kinds, project.paid()), (["\"deadlock\"", "null"].map(String::from), vec!["1".into()]));
}

#[test]
fn retrying_an_item_repeats_that_item_alone_and_main_repeats_all() {
    let project = unscripted(
        "workflows:
          w:
            steps:
              pay: {for_each: [1, 2, 3], tool: shop.pay, args: {amount: '{{ item }}'}, limits: {parallel: 1}}
              tell: {needs: [pay], for_each: steps.pay, tool: shop.echo, args: {value: '{{ item.done }}'}}",
    );
    project.run(0);
    for item in ["pay[1]", "main/pay[1]~2"] {
        assert_eq!(project.json(0, &["retry", "last", "--step", item])["output"], json!([1, 2, 3]));
    }
    assert_eq!((project.paid().join(" "), project.calls("echo")), ("1 2 3 2 2".into(), 3));
    project.json(0, &["retry", "last", "--step", "main"]);
    assert_eq!((project.paid()[5..].join(" "), project.calls("echo")), ("1 2 3".into(), 6));
}

#[test]
fn retrying_a_failed_item_leaves_the_other_failed_ones() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {for_each: [x, y], tool: shop.flaky, args: {until: mended}, on_failure: continue}}}}",
    );
    project.run(0);
    project.write("mended", "");
    assert_eq!(project.json(0, &["retry", "last", "--step", "a[1]"])["output"], json!([null, "mended"]));
}

#[test]
fn main_runs_an_agent_again() {
    let project =
        Project::new("agents: {a: {instructions: Work.}}", |seen| Reply::text(format!("turn {}", seen.turn)));
    project.run(0);
    assert_eq!(project.json(0, &["retry", "last", "--step", "main"])["output"], "turn 1");
}

#[test]
fn a_canceled_run_does_not_offer_to_send_again_and_null_arguments_are_refused() {
    let project = unscripted("workflows: {w: {steps: {a: {tool: shop.pay, args: {amount: 1, die: true}}}}}");
    project.run(3);
    let item = project.item("uncertain");
    project.convoke(&["approve", &item, "--args", "null"]).exits(1).says(&["arguments are null"]);
    let served = Served::start(&project, &[]);
    served.call(&served.token, &format!("POST /v1/inbox/{item}/approve"), json!({"args": null})).is(400);
    drop(served);
    project.json(0, &["cancel", "last"]);
    assert!(!project.convoke(&["inbox"]).says(&["it happened"]).stdout.contains("send it again"));
    project.convoke(&["approve", &item]).exits(1).says(&["its run is canceled"]);
    assert_eq!(project.paid(), ["1"]);
}

#[test]
fn artifacts_of_one_name_are_all_kept() {
    let cluster = "
        entry: w
        agents: {a: {instructions: Work., artifacts: {report.md: r.j2}}}
        workflows:
          w:
            steps:
              each: {for_each: [one, two], agent: a, task: '{{ item }}'}
              draft: {after: [each], agent: a, task: drf}
              final: {after: [draft], agent: a, task: fin}";
    let project = Project::new(cluster, |seen| Reply::text(&seen.task[..3]));
    project.write("r.j2", "{{ output }}");
    assert_eq!(list(&project.json(0, &["run", "--out", "out"])["artifacts"]).len(), 4);
    let read = ["report.each-0", "report.each-1", "report.draft", "report"]
        .map(|name| project.read(&format!("out/{name}.md")));
    assert_eq!(read, ["one", "two", "drf", "fin"]);
}

#[test]
fn a_skipped_tick_and_an_event_that_starts_nothing_are_shown_among_the_runs() {
    let project = unscripted(
        "entry: w
workflows:
  w: {steps: {a: {tool: shop.refund, args: {amount: 1}}}}
  strict: {input: {type: object, required: [id]}, steps: {a: {tool: shop.echo}}}
triggers:
  often: {cron: '* * * * * *', input: Go.}
  ordered: {event: order, to: strict}",
    );
    let served = Served::start(&project, &[]);
    wait_until("a tick is skipped", || served.get("/v1/runs")[0]["warnings"].as_u64() > Some(0));
    project.convoke(&["show", "last"]).says(&["`often` skipped its tick"]);
    project.convoke(&["runs"]).says(&["warning"]);

    served.call(&served.token, "POST /v1/events/order", json!({"di": 7})).is(202);
    wait_until("the event has a run", || served.get("/v1/runs?to=strict") != json!([]));
    let failed = served.rests(&text(&served.get("/v1/runs?to=strict")[0]["run"]), "failed");
    assert_eq!(failed["input"], json!({"di": 7}));
    contains(&text(&failed["error"]["message"]), &["`ordered` could not start", "id"]);
}
