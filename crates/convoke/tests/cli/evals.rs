//! `eval` and `replay`.

use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::json;

const TEAM: &str = "
    entry: ship
    models:
      default: {model: strong, base_url: '${MOCK}/v1', price: {input: 1, output: 2}}
      cheap: {model: weak, base_url: '${MOCK}/v1'}
    agents: {clerk: {instructions: Look it up., tools: shop.get_order}}
    workflows:
      ship:
        limits: {turns: 5}
        steps:
          status: {agent: clerk, task: '{{ input }}', cache: 1h}
          each: {needs: status, when: steps.status == 'paid', for_each: [1, 2, 3], tool: shop.pay, args: {amount: '{{ item }}'}}
        result: '{{ steps.status }}'
    limits: {parallel: 2}";

fn team() -> Project {
    Project::new(TEAM, |seen| {
        let reply = match (seen.turn, seen.model.as_str()) {
            (0, "strong") => Reply::call("shop__get_order", json!({"id": seen.task})),
            _ => Reply::text(if seen.last_message.contains("\"paid") { "paid" } else { "unpaid" }),
        };
        reply.usage(100, 10)
    })
}

#[test]
fn eval_reports_the_rate_tokens_and_cost_of_each_model_and_uses_no_cache() {
    let project = team();
    project.write(
        "tests/test_cases.yaml",
        "cases:\n- {input: A1, expect: {matches: ^paid, calls: pay}}\
        \n- {input: A2, to: clerk, expect: {contains: unpaid}}",
    );
    let report = project.json(1, &["eval", "--repeat", "2", "--model", "default", "--model", "cheap"]);
    let summary = |at: usize| {
        ["/model", "/pass_rate", "/usage/input_tokens"]
            .map(|path| report["variants"][at].pointer(path).cloned())
    };
    assert_eq!(json!([summary(0), summary(1)]), json!([["default", 1.0, 800], ["cheap", 0.5, 400]]));
    assert!((report["variants"][0]["usage"]["cost"].as_f64().unwrap() - 0.00096).abs() < 1e-9);
    project.convoke(&["eval"]).exits(0).says(&["2/2 (100%)", "440"]);
    project.convoke(&["eval", "gone.yaml"]).exits(2).says(&["gone.yaml", "no such file"]);
    project.edit("{instructions: Look", "{model: cheap, instructions: Look");
    project.convoke(&["eval", "--model", "default"]).exits(1).says(&["no agent runs on `--model default`"]);
    project.convoke(&["run", "--model", "default", "Go."]).says(&["no agent runs on `--model default`"]);
    project.convoke(&["eval", "--case", "nope"]).exits(2).says(&["none has `nope` in its name"]);
}

#[test]
fn replay_calls_nothing_and_shows_the_first_difference() {
    let project = team();
    project.json(0, &["run", "A1"]);
    let outside = || (project.model.requests().len(), project.lines("pids").len());
    let before = outside();
    assert_eq!(project.json(0, &["replay", "last"])["replies"], 6);

    project.edit("Look it up.", "Look the order up.");
    project
        .convoke(&["replay", "last"])
        .exits(1)
        .says(&["main/status (clerk) sends its model another prompt", "-Look it up.\n+Look the order up."]);
    project.json(0, &["replay", "last", "--ignore-prompts"]);
    for (from, to, task, today) in [
        ("result: '", "result: 'Is ", "main", "Is paid"),
        ("pay: write", "pay: ask", "main/each[0]", "waits for approval to call shop.pay"),
        ("[1, 2, 3]", "[1, 7, 3]", "main/each[1]", "\"amount\": 7"),
        ("== 'paid'", "== 'sent'", "main/each[0]", "ends the step each as skipped"),
        ("tools: shop.get_order", "tools: shop.echo", "main/status", "there is no tool"),
    ] {
        project.edit(from, to);
        let difference = &project.json(1, &["replay", "last", "--ignore-prompts"])["difference"];
        assert!(difference["task"] == task && text(&difference["today"]).contains(today), "{difference}");
    }
    assert_eq!(outside(), before);
}

#[test]
fn a_case_cannot_forbid_what_does_not_exist() {
    let project = convoke_testkit::Project::new("agents: {a: {instructions: A., tools: [shop]}}", |_| {
        convoke_testkit::Reply::text("ok")
    });
    project.write(
        "tests/test_cases.yaml",
        "cases: [{input: x, expect: {never_calls: [shop.pey, shop.pay], not_picked: nothing}}]",
    );
    let done = project
        .convoke(&["eval"])
        .exits(1)
        .says(&["`shop.pey`, and there is no such tool", "`nothing`, and there is no such skill"]);
    assert!(!done.stdout.contains("`shop.pay`"));
}

#[test]
fn a_case_wakes_no_real_run() {
    let project =
        unscripted("workflows: {wait: {steps: {a: {wait_for: go}}}, tell: {steps: {a: {emit: go}}}}");
    let run = text(&project.json(3, &["run", "--to", "wait", "--no-wait"])["run"]);
    project.write("tests/test_cases.yaml", "cases: [{to: tell, input: Go., expect: {state: completed}}]");
    project.json(0, &["eval"]);
    project.json(3, &["resume", &run, "--no-wait"]);
}
