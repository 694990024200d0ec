//! Test cases that touch nothing, cases made from runs, and comparisons of two versions.

use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply};
use serde_json::json;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

const CASES: &str = "tests/test_cases.yaml";
const SHOP: &str = "
    agents:
      clerk: {instructions: Clerk. Check the order first., tools: [shop.get_order, shop.pay, shop.refund], memory: true}";

fn clerk(seen: &ReceivedRequest) -> Reply {
    if seen.tools == ["verdict"] {
        let is_met = seen.last_message.contains("shop.get_order");
        return Reply::call("verdict", json!({"reason": "By its calls.", "is_met": is_met}));
    }
    let is_request = seen.last_message.contains("Refund A1");
    match seen.results.len() {
        0 if !is_request => Reply::text("Hello."),
        _ if is_request && !seen.system.contains("Check the order") => {
            Reply::call("shop__refund", json!({"amount": 999, "why": "<b>"}))
        }
        _ if is_request => Reply::call("shop__get_order", json!({"id": "A1"})),
        _ if seen.last_message.contains(r#""paid""#) => {
            Reply::call("shop__refund", json!({"amount": 10, "why": "late"}))
                .and_call("remember", json!({"text": "A1 is refunded."}))
        }
        _ if seen.last_message.contains("unpaid") => Reply::text("It is not paid."),
        _ => Reply::text("Refunded."),
    }
}

const REFUND: &str = "cases:
- name: refund
  input: Refund A1.
  expect: {contains: Refunded, calls: [{tool: shop.refund, args: {amount: 10}}], never_calls: [{tool: refund, args: {amount: 999}}]}
- {name: greeting, input: Good day., expect: {contains: Hello}}
";

#[test]
fn a_test_sends_no_write_and_is_listed_apart() {
    let project = Project::new(SHOP, clerk);
    project.write(CASES, REFUND);
    for flags in [&["eval"][..], &["eval", "--yes"]] {
        assert_eq!(project.json(0, flags)["cases"][0]["attempts"][0]["writes"][0]["args"]["amount"], 10);
    }
    assert_eq!(project.paid().len(), 0);
    for listing in [&["runs"][..], &["threads"], &["memory", "list"]] {
        assert_eq!(project.json(0, listing), json!([]), "{listing:?}");
    }
    assert_eq!(project.json(0, &["runs", "--tests"])[0]["test"], true);
    project.convoke(&["eval", "--live", "--yes"]).exits(0);
    assert_eq!(project.paid(), ["refund 10"]);
    project.write(
        CASES,
        "cases: [{input: Refund A1., expect: {calls: [{tool: shop.refund, args: {amount: 11}}]}}]",
    );
    project
        .convoke(&["eval"])
        .exits(1)
        .says(&[r#"was not called with {"amount":11}, but with `{"amount":10"#]);
}

#[test]
fn a_mock_stands_in_for_a_tool_and_a_step_gets_no_invented_result() {
    let project = Project::new(
        &format!(
            "{SHOP}\n    workflows: {{w: {{result: '{{{{ steps.a }}}}', steps: {{a: {{tool: shop.pay, args: {{amount: 1}}}}}}}}}}"
        ),
        clerk,
    );
    project.write(
        CASES,
        "cases:
- {to: clerk, input: Refund A1., mocks: {shop.get_order: {status: unpaid}}, expect: {contains: not paid}}
- {to: w, mocks: [{tool: pay, args: {amount: 2}, result: 2}, {tool: pay, args: {amount: 1}, result: 7}], expect: {expr: output == 7}}
- {to: w, mocks: [{tool: pay, error: declined}], expect: {state: failed}}",
    );
    project.convoke(&["eval"]).exits(0);
    project.write(CASES, "cases: [{to: w, mocks: {shop.pya: 1}, expect: {state: completed}}]");
    project
        .convoke(&["eval", "--yes"])
        .exits(1)
        .says(&["Give `shop.pay` one under `mocks`", "`mocks` names `shop.pya`"]);
    // Nothing reads the result now, so the step needs none.
    project.edit("{{ steps.a }}", "{{ states.a }}");
    project.write(
        CASES,
        "cases: [{to: w, expect: {contains: completed, calls: [{tool: pay, args: {amount: 1}}]}}]",
    );
    project.convoke(&["eval"]).exits(0);
    assert_eq!((project.lines("calls").len(), project.inbox().len()), (0, 0));
}

#[test]
fn arguments_that_no_call_can_have_fail_the_case() {
    let project = Project::new(SHOP, clerk);
    let calls = "[{tool: shop.refund, args: {amout: 10}}, {tool: shop.refund, args: {amount: '10'}}]";
    project.write(CASES, format!("cases: [{{input: Refund A1., expect: {{never_calls: {calls}}}}}]"));
    project
        .convoke(&["eval"])
        .exits(1)
        .says(&["Did you mean `amount`?", r#"is sent as 10, and never as "10""#]);
}

#[test]
fn a_run_becomes_a_case_with_its_thread_files_and_results() {
    let project = Project::new(SHOP, clerk);
    project.write("订单.txt", "no: 1001 # late");
    project.json(0, &["run", "--thread", "t", "--attach", "订单.txt", "Good day."]);
    let run = project.json(0, &["run", "--thread", "t", "--yes", "Refund A1: \"迟到\"\n- now"]);
    assert_eq!(run["definitions"], project.json(0, &["check"])["definitions"]);
    project.write(CASES, format!("# Ours.\n{REFUND}"));
    project.convoke(&["eval", "add", "last", "--name", "real", "--judge", "It looks the order up."]).exits(0);
    contains(&project.read(CASES), &["# Ours.", "\n- name: \"real\""]);
    project.convoke(&["eval", "--case", "real"]).exits(2).says(&["--judge MODEL"]);

    let calls = project.lines("calls");
    let attempt =
        &project.json(0, &["eval", "--case", "real", "--judge", "default"])["cases"][0]["attempts"][0];
    assert_eq!([&attempt["output"], &attempt["judgements"][0]["reason"]], ["Refunded.", "By its calls."]);
    assert_eq!(project.lines("calls"), calls);
    contains(
        &project.convoke(&["events", &text(&attempt["run"])]).stdout,
        &["Good day.", "Hello.", "no: 1001 # late"],
    );
    project.edit("Check the order first.", "");
    project
        .convoke(&["eval", "--case", "real", "--judge", "default"])
        .exits(1)
        .says(&["is not met: By its calls."]);
}

#[test]
fn a_case_has_several_turns_in_one_conversation() {
    let project = Project::new(SHOP, clerk);
    project.write(CASES, "cases: [{turns: [Good day., Refund A1.], expect: {contains: Refunded}}]");
    project.convoke(&["eval"]).exits(0);
    let runs = list(&project.json(0, &["runs", "--tests"]));
    assert_eq!(
        (runs.len(), &runs[0]["caller"], &runs[0]["thread"]),
        (2, &runs[1]["caller"], &runs[1]["thread"])
    );
}

fn git(project: &Project, args: &[&str]) {
    let mut command = Command::new("git");
    command
        .current_dir(project.folder())
        .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
        .args(args);
    Running::start(command).wait().exits(0);
}

#[test]
fn a_worse_prompt_is_caught_and_an_unchanged_one_is_not_different() {
    let project = Project::new(SHOP, clerk);
    project.write(CASES, REFUND);
    git(&project, &["init", "-q"]);
    git(&project, &["add", "cluster.yaml", "shop.py"]);
    git(&project, &["commit", "-qm", "First"]);
    project.convoke(&["eval", "--against", "HEAD"]).exits(0).says(&["No case has changed."]);
    project.convoke(&["eval", "--against", "nowhere"]).exits(2);

    project.edit("Check the order first.", "");
    let flags = ["eval", "--against", "HEAD~0", "--min-pass-rate", "0", "--html", "out/page.html"];
    project.convoke(&flags).exits(1).says(&[
        "WORSE",
        "refund  (5/5 before, 0/5 now)",
        "TOKENS",
        "The current version is worse.",
    ]);
    let page = project.read("out/page.html");
    contains(&page, &["HEAD~0", "999", "late", "&lt;b&gt;"]);
    assert!(!page.contains("\"<b>") && project.paid().is_empty());
}

#[test]
fn a_case_that_no_judge_decides_is_not_called_unchanged() {
    let project = Project::new(SHOP, |_| Reply::text("Hello."));
    project.write(CASES, "cases: [{input: Well?, judge: It is polite.}]");
    project.write("before.yaml", project.read("cluster.yaml"));
    let flags = ["eval", "--against", "before.yaml", "--judge", "default", "--min-pass-rate", "0"];
    let comparison = &project.json(1, &flags)["comparison"];
    assert_eq!([&comparison["verdict"], &comparison["cases"][0]["verdict"]], ["not_compared"; 2]);
}

#[test]
fn a_gain_names_the_files_that_the_other_version_lacks() {
    let project = Project::new(
        "mcp_servers: {files: {builtin: files, root: handbook}}\nagents: {a: {instructions: A., tools: [files.read]}}",
        |seen| match seen.turn {
            0 => Reply::call("files__read", json!({"path": "policy.md"})),
            _ => Reply::text(&seen.last_message),
        },
    );
    project.write(CASES, "cases: [{input: Leave?, expect: {contains: 25 days}}]");
    project.write("handbook/.keep", "");
    git(&project, &["init", "-q"]);
    git(&project, &["add", "cluster.yaml", "shop.py", "handbook", "tests"]);
    git(&project, &["commit", "-qm", "First"]);
    project.write("handbook/policy.md", "25 days");
    let done = project.convoke(&["eval", "--against", "HEAD"]).exits(0);
    done.says(&["is better. The other version ran without", "`handbook/policy.md`"]);
}

#[test]
fn a_model_that_is_unsteady_on_both_versions_is_within_chance() {
    let count = AtomicUsize::new(0);
    let project =
        Project::new(SHOP, move |_| Reply::text(["yes", "no"][count.fetch_add(1, Ordering::Relaxed) % 2]));
    project.write(CASES, "cases: [{input: Well?, expect: {contains: 'yes'}}]");
    project.write("before.yaml", project.read("cluster.yaml"));
    let comparison = &project.json(0, &["eval", "--against", "before.yaml"])["comparison"];
    assert_eq!([&comparison["verdict"], &comparison["cases"][0]["verdict"]], ["within_chance"; 2]);
}

#[test]
fn todays_rules_are_tried_on_all_stored_runs() {
    let project = Project::new(SHOP, clerk);
    let runs = ["Refund A1.", "Good day.", "Refund A1 too."]
        .map(|input| text(&project.json(0, &["run", "--yes", input])["run"]));
    project.convoke(&["replay", "--since", "30d"]).exits(0).says(&["0 of 3 runs"]);
    let requests = project.model.requests().len();
    project.edit("memory: true", "memory: true, rules: {shop.refund: deny}");
    let said = project.convoke(&["replay", "--since", "30d"]).exits(1);
    let said = said.says(&[
        "The rule of `clerk` for shop.refund would have stopped 2 calls, in 2 runs",
        &runs[0],
        &runs[2],
        "2 of 3 runs",
    ]);
    assert!(!said.stdout.contains(&runs[1]) && project.model.requests().len() == requests);
}
