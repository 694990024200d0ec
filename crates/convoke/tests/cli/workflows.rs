//! Workflows: order, conditions, loops, locks, the cache and events.

use crate::team::*;
use convoke_testkit::{Project, Reply, wait_until};
use serde_json::json;

#[test]
fn items_run_side_by_side_and_keep_their_order() {
    let project = unscripted(
        "
        workflows:
          w:
            steps:
              each: {for_each: [b, a, calls], tool: shop.flaky, args: {until: '{{ item }}', hold: go}, on_failure: continue}",
    );
    project.write("a", "");
    let running = project.spawn(&["run", "--json"]);
    project.wait_for_calls("flaky", 3);
    project.write("go", "");
    let output = &running.wait().exits(0).json()["output"];
    assert_eq!((&output[0], &output[1]), (&json!(null), &json!("mended")));
}

#[test]
fn data_is_never_rendered_again() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {tool: shop.echo, args: {value: '<{{ input }}>'}}, b: {needs: [a], \
         tool: shop.echo, args: {value: '{{ steps.a }}'}}}}}",
    );
    assert_eq!(
        project.json(0, &["run", "{{ 6 * 7 }} {% x %} ${MOCK}"])["output"],
        "<{{ 6 * 7 }} {% x %} ${MOCK}>"
    );
}

const LOCKED: &str = "workflows: {w: {steps: {a: {lock: till, tool: shop.echo, args: {value: '{{ input }}', \
    hold: '{{ input }}'}}}}}";

#[test]
fn a_lock_has_one_holder_across_processes() {
    let project = unscripted(LOCKED);
    let first = project.spawn(&["run", "first"]);
    project.wait_for_calls("echo", 1);
    let holder = text(&project.json(0, &["runs"])[0]["run"]);
    project.write("second", "");
    let second = project.spawn(&["run", "second"]);
    project.wait_for_event("main/a", "lock_requested");
    wait_until("the second run waits", || {
        project
            .convoke(&["show", "last"])
            .stdout
            .contains(&format!("the lock `till`, held by main/a of run {holder}"))
    });
    assert_eq!(project.calls("echo"), 1);
    project.write("first", "");
    assert_eq!(
        (first.wait().exits(0).stdout, second.wait().exits(0).stdout),
        ("first\n".into(), "second\n".into())
    );
}

#[test]
fn a_lock_outlives_a_crash_and_is_freed_by_a_cancel() {
    let project = unscripted(LOCKED);
    let first = project.spawn(&["run", "first"]);
    project.wait_for_calls("echo", 1);
    first.kill();
    let holder = text(&project.json(0, &["runs"])[0]["run"]);
    project.write("second", "");
    assert_eq!(project.json(3, &["run", "--no-wait", "second"])["state"], "waiting_subagent");
    project.json(0, &["cancel", &holder]);
    assert_eq!(project.resume(0)["output"], "second");
}

#[test]
fn a_run_whose_lock_holder_waits_for_a_person_is_input_required() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {lock: l, for_each: [1, 2], tool: shop.refund, args: {amount: '{{ item \
         }}'}}}}}",
    );
    assert_eq!(list(&project.run(3)["inbox"]).len(), 1);
    project.json(0, &["resume", "last", "--yes"]);
    assert_eq!(project.paid(), ["refund 1", "refund 2"]);
}

#[test]
fn the_cache_serves_only_the_same_write_free_work() {
    let cluster = "
        entry: w
        agents: {a: {instructions: Think.}}
        workflows:
          w:
            steps:
              think: {agent: a, task: '{{ input }}', cache: 1h}
              brief: {tool: shop.echo, cache: 0s}
              pay: {tool: shop.pay, args: {amount: 1}, cache: 1h}";
    let project = Project::new(cluster, |_| Reply::text("thought"));
    let asked_after = |input: &str| {
        project.json(0, &["run", input]);
        project.model.requests().len()
    };
    assert_eq!([asked_after("x"), asked_after("x"), asked_after("y")], [1, 1, 2]);
    project.edit("Think.", "Think harder.");
    assert_eq!(asked_after("x"), 3);
    project.edit("model: scripted", "model: other");
    assert_eq!(asked_after("x"), 4);
    assert_eq!((project.paid().len(), project.calls("echo")), (5, 5));
}

const LISTENER: &str = "
    entry: wait
    workflows:
      wait: {steps: {heard: {wait_for: {event: order.paid, match: {order.id: '{{ input }}'}}}}}
      send: {steps: {told: {emit: order.paid, args: {order: {id: '{{ input }}'}}}}}
      own: {steps: {told: {emit: ping, args: {n: 1}}, heard: {needs: [told], wait_for: ping}}}
      late: {steps: {heard: {wait_for: {event: never, timeout: 50ms}}}}";

#[test]
fn a_wait_hears_a_matching_event_from_another_process() {
    let project = unscripted(LISTENER);
    project.json(0, &["run", "--to", "send", "A1"]);
    let waiting = project.spawn(&["run", "--json", "A1"]);
    project.wait_for_event("main/heard", "listening");
    project.convoke(&["show", "last"]).says(&["waits for the event `order.paid`, since 20"]);
    assert_eq!(project.json(0, &["emit", "order.paid", r#"{"order": {"id": "A2"}}"#])["runs"], json!([]));
    project.json(0, &["emit", "order.paid", r#"{"order": {"id": "A1"}, "late": true}"#]);
    assert_eq!(waiting.wait().exits(0).json()["output"]["late"], true);
}

#[test]
fn a_wait_sees_events_since_its_run_began_and_can_time_out() {
    let project = unscripted(LISTENER);
    assert_eq!(project.json(0, &["run", "--to", "own"])["output"], json!({"n": 1}));
    assert_eq!(project.json(1, &["run", "--to", "late"])["error"]["kind"], "timeout");
    project.json(3, &["run", "--no-wait", "A1"]);
    project.json(0, &["run", "--to", "send", "A1"]);
    assert_eq!(project.json(0, &["resume"])[0]["output"], json!({"order": {"id": "A1"}}));
}

#[test]
fn long_numbers_keep_their_digits() {
    let project = unscripted("workflows: {w: {steps: {a: {tool: shop.text, args: {text: '{{ input }}'}}}}}");
    for (text, value) in [
        ("94001118992233445566778", json!("94001118992233445566778")),
        ("1234e56", json!("1234e56")),
        ("[1.5, 123456789012345678901234]", json!([1.5, "123456789012345678901234"])),
    ] {
        assert_eq!(project.json(0, &["run", text])["output"], value);
    }
}

#[test]
fn items_share_one_stored_copy_of_what_they_need() {
    let cluster = "
        entry: w
        agents: {a: {instructions: A., approve: true}}
        workflows: {w: {steps: {long: {tool: shop.text, args: {text: 字, times: 7000}}, each: {needs: long, for_each: range(60) | list, agent: a}}}}";
    let project = Project::new(cluster, |seen| Reply::text(seen.task.matches('字').count().to_string()));
    project.run(3);
    assert!(project.dump_store().len() < 60 * 21_000 / 2);
    assert_eq!(project.json(0, &["resume", "last", "--yes"])["output"], json!(vec!["7000"; 60]));
}

#[test]
fn a_template_includes_a_file_and_check_finds_a_missing_argument() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {tool: shop.echo, args: {value: '{% include \"note.j2\" %}'}}}}}",
    );
    project.write("note.j2", "订单 {{ input }}");
    assert_eq!(project.run(0)["output"], "订单 Go.");
    project.edit("shop.echo", "shop.pay");
    project.convoke(&["check"]).exits(2).says(&["shop.pay needs the argument `amount`"]);
}
