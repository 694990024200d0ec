//! Dry runs and `approve: changes`: writes are held, reviewed together, and then sent as listed.

mod steps;

use crate::served::Served;
use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply};
use serde_json::{Value, json};
use std::time::Instant;

const DRY_RUN: [&str; 3] = ["run", "--dry-run", "Go."];

const THREE_DEPTHS: &str = "
    entry: lead
    agents:
      lead: {instructions: Lead., delegates: [manager], tools: [shop.pay]}
      manager: {instructions: Manager., delegates: [clerk], tools: [shop.pay]}
      clerk: {instructions: Clerk., tools: [shop.refund, shop.echo], memory: true}";

fn three_depths(seen: &ReceivedRequest) -> Reply {
    let write = |tool: &str, amount: u32| Reply::call(tool, json!({"amount": amount, "seconds": 0.03}));
    let delegate = |agent: &str| {
        Reply::call("plan", json!({"steps": [{"id": agent, "agent": agent, "task": "Do it."}]}))
    };
    match role(seen) {
        ("Lead", 0) => write("shop__pay", 1),
        ("Lead", 1) => delegate("manager"),
        ("Manager", 0) => write("shop__pay", 2),
        ("Manager", 1) => delegate("clerk"),
        ("Clerk", 0) => Reply::call("shop__echo", json!({"value": "stock"})),
        ("Clerk", 1) => {
            write("shop__refund", 3).and_call("remember", json!({"text": "Order 3 was refunded."}))
        }
        ("Lead", 2) => write("shop__pay", 4),
        ("Lead", 3) => Reply::text("All paid."),
        ("Lead", _) => Reply::text(format!("Heard: {}", seen.last_message)),
        _ => Reply::text("Done."),
    }
}

/// The run's only item, which must be its changes.
#[track_caller]
fn changes(run: &Value) -> &Value {
    assert!(list(&run["inbox"]).len() == 1 && run["inbox"][0]["about"] == "changes", "{run:#}");
    &run["inbox"][0]
}

fn listed(item: &Value) -> Vec<String> {
    list(&item["writes"])
        .iter()
        .map(|write| format!("{} {}", text(&write["tool"]), write["args"]["amount"]))
        .collect()
}

#[track_caller]
fn approve(project: &Project, run: &Value, more: &[&str]) {
    project.json(0, &[&["approve", &text(&changes(run)["id"])], more].concat());
}

fn memories(project: &Project) -> usize {
    list(&project.json(0, &["memory", "list"])).len()
}

#[test]
fn writes_at_three_depths_wait_for_one_approval() {
    let project = Project::new(THREE_DEPTHS, three_depths);
    let run = project.json(3, &["run", "--dry-run", "--yes", "Go."]);
    assert_eq!(
        listed(changes(&run)),
        ["shop.pay 1", "shop.pay 2", "shop.refund 3", "remember null", "shop.pay 4"]
    );
    assert_eq!(
        (&changes(&run)["draft"], &run["output"], &run["dry_run"]),
        (&json!("All paid."), &Value::Null, &json!(true))
    );
    assert_eq!((project.paid().len(), memories(&project)), (0, 0));
    contains(&asked(&project, "Lead")[1].last_message, &["Held:"]);

    let requests = project.model.requests().len();
    approve(&project, &run, &["--by", "ann"]);
    let run = project.resume(0);
    assert_eq!((&run["output"], &run["not_sent"]), (&json!("All paid."), &Value::Null));
    assert_eq!(project.paid(), ["1", "2", "refund 3", "4"]);
    assert_eq!((project.model.requests().len(), project.calls("echo"), memories(&project)), (requests, 2, 1));
    let refund = &project.json(0, &["audit", "--tool", "refund"])[0];
    assert_eq!([&refund["agent"], &refund["approved_by"], &refund["outcome"]], ["clerk", "ann", "ok"]);
    project.convoke(&["replay", "last"]).exits(0);
}

#[test]
fn under_random_kills_exactly_the_listed_writes_are_made_once_and_in_order() {
    let wanted = std::env::var("KILLS").map_or(8, |count| count.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(22);
    let (mut kills, mut runs, mut uncertain) = (0, 0, 0);
    while kills < wanted {
        let project = Project::new(THREE_DEPTHS, three_depths);
        let began = Instant::now();
        let run = project.json(3, &DRY_RUN);
        let (longest, requests) = (began.elapsed(), project.model.requests().len());
        approve(&project, &run, &[]);
        loop {
            let running = project.spawn(&["resume", "last"]);
            if kills < wanted {
                std::thread::sleep(longest.mul_f64(random.f64()));
                running.signal(rustix::process::Signal::KILL);
            }
            let done = running.wait();
            project.wait_for_shops_to_end();
            match done.code {
                None => kills += 1,
                Some(3) => uncertain += crate::kills::settle(&project),
                _ if done.stderr.contains("another process is working") => {}
                _ => break drop(done.exits(0)),
            }
        }
        assert_eq!(project.paid(), ["1", "2", "refund 3", "4"]);
        assert_eq!((project.model.requests().len(), memories(&project)), (requests, 1));
        runs += 1;
    }
    println!("{kills} kills over {runs} runs; {uncertain} writes went to the inbox");
}

#[test]
fn after_a_drop_or_an_edit_the_planner_answers_again() {
    let project = Project::new(THREE_DEPTHS, three_depths);
    let run = project.json(3, &DRY_RUN);
    let id = text(&changes(&run)["id"]);
    project.convoke(&["approve", &id, "--drop", "9"]).exits(1).says(&["no write 9"]);
    project
        .convoke(&["approve", &id, "--edit", r#"1={"amount": "x"}"#])
        .exits(1)
        .says(&["write 1", "schema"]);
    approve(&project, &run, &["--drop", "2,4", "--edit", r#"3={"amount": 30}"#]);
    let run = project.resume(0);
    assert_eq!(
        (project.paid(), memories(&project)),
        (vec!["1".to_owned(), "refund 30".into(), "4".into()], 0)
    );
    contains(
        &text(&run["output"]),
        &[
            "Heard: Your answer was not given",
            "tester dropped it",
            r#"{"done":30}"#,
            "Not done:\n- `shop.pay",
        ],
    );
    assert_eq!(list(&run["not_sent"]).len(), 2);
    let audit = list(&project.json(0, &["audit", "--approver", "tester"]));
    let outcomes: Vec<_> = audit.iter().map(|call| text(&call["outcome"])).collect();
    assert_eq!(outcomes, ["rejected", "rejected", "ok", "ok", "ok"]);
    assert_eq!(audit[3]["proposed_args"]["amount"], 3);
}

/// One agent that makes these calls, one a turn, and then repeats what it was last told.
fn calling(more: &str, calls: Vec<(&'static str, Value)>) -> Project {
    let cluster = format!(
        "mcp_servers:
  shop: {{command: '${{PYTHON}}', args: [-IS, shop.py], rules: {{flaky: write}}}}
  disk: {{builtin: files, root: disk, write: true}}
  files: {{builtin: files}}
agents: {{clerk: {{instructions: Clerk., tools: [shop, disk, files], {more}}}}}"
    );
    let project = Project::new(&cluster, move |seen| match calls.get(seen.results.len()) {
        Some((tool, args)) if is_at_work(seen) => Reply::call(tool, args.clone()),
        None if is_at_work(seen) => Reply::text("Finished."),
        _ if seen.last_message == "Look." => Reply::call("files__read", json!({"path": "note.txt"})),
        _ if seen.last_message == "Write." => {
            Reply::call("files__write", json!({"path": "note.txt", "content": "first"}))
        }
        _ => Reply::text(format!("Heard: {}", seen.last_message)),
    });
    project.write("disk/stock.txt", "X1 25\nY2 3\n");
    project
}

/// Whether the latest message is the request `Go.`, or a result that follows it.
fn is_at_work(seen: &ReceivedRequest) -> bool {
    let messages = list(&seen.body["messages"]);
    messages
        .iter()
        .rfind(|message| message["role"] == "user")
        .is_some_and(|said| text(&said["content"]).ends_with("Go."))
}

fn pay(amount: u32) -> (&'static str, Value) {
    ("shop__pay", json!({"amount": amount}))
}

#[test]
fn a_failed_write_stops_the_rest_and_the_agent_is_told() {
    let project = calling("", vec![pay(1), ("shop__flaky", json!({"until": "never"})), pay(2)]);
    approve(&project, &project.json(3, &DRY_RUN), &[]);
    let run = project.resume(0);
    assert_eq!(project.paid(), ["1"]);
    contains(
        &text(&run["output"]),
        &["Heard:", "it failed: no: out of order", "an earlier write, to shop.flaky, did not succeed"],
    );
}

#[test]
fn a_stock_level_that_changes_after_the_look_stops_the_writes() {
    let project = calling("", vec![("disk__read", json!({"path": "stock.txt"})), pay(1)]);
    let run = project.json(3, &DRY_RUN);
    project.write("disk/stock.txt", "X1 0\nY2 3\n");
    approve(&project, &run, &[]);
    let again = project.json(3, &["resume", "last", "--yes"]);
    let read = &changes(&again)["changed"][0];
    assert!(text(&read["before"]).contains("X1 25") && text(&read["after"]).contains("X1 0"), "{read}");
    assert_eq!(project.paid().len(), 0);
    project.convoke(&["inbox"]).exits(0).says(&["What was read has changed", "was: X1 25", "now: X1 0"]);

    project.write("disk/stock.txt", "X1 7\n");
    approve(&project, &again, &[]);
    assert_eq!((project.resume(0)["output"].as_str(), project.paid().len()), (Some("Finished."), 1));
}

#[test]
fn a_file_is_shown_as_a_difference_and_is_not_written_over_a_later_change() {
    let edit = ("disk__edit", json!({"path": "stock.txt", "old": "X1 25", "new": "X1 24"}));
    let write = ("disk__write", json!({"path": "new.txt", "content": "hello\n"}));
    let project = calling("", vec![edit, write]);
    let run = project.json(3, &DRY_RUN);
    contains(&text(&changes(&run)["writes"][0]["diff"]), &["-X1 25\n+X1 24\n Y2 3"]);
    contains(&text(&changes(&run)["writes"][1]["diff"]), &["+hello"]);
    assert!(project.read("disk/stock.txt").contains("X1 25") && !project.path("disk/new.txt").exists());
    let moved = r#"2={"path": "stock.txt", "content": ""}"#;
    project
        .convoke(&["approve", &text(&changes(&run)["id"]), "--edit", moved])
        .exits(1)
        .says(&["keep its `path`"]);
    project.write("disk/new.txt", "someone else's");
    approve(&project, &run, &[]);
    contains(&text(&project.resume(0)["output"]), &["has changed since it was read"]);
    assert_eq!(
        [project.read("disk/stock.txt"), project.read("disk/new.txt")],
        ["X1 24\nY2 3\n", "someone else's"]
    );
}

#[test]
fn a_rejection_sends_nothing_and_restores_the_workspace() {
    let project =
        calling("", vec![("files__write", json!({"path": "note.txt", "content": "second"})), pay(1)]);
    project.json(0, &["run", "--thread", "t", "Write."]);
    let run = project.json(3, &["run", "--thread", "t", "--dry-run", "Go."]);
    assert_eq!(listed(changes(&run)), ["shop.pay 1"]);
    project.json(0, &["reject", &text(&changes(&run)["id"]), "--reason", "too much"]);
    let run = project.resume(1);
    assert_eq!(
        [&run["error"]["message"], &run["not_sent"][0]["tool"]],
        ["tester rejected the changes: too much", "shop.pay"]
    );
    assert_eq!(project.json(0, &["run", "--thread", "t", "Look."])["output"], "Heard: first");
    project.convoke(&["retry", &text(&run["run"])]).exits(1).says(&["Start a new run"]);
    assert_eq!(project.paid().len(), 0);
}

#[test]
fn a_retry_after_a_rejection_does_not_give_the_draft() {
    let project = calling("", vec![pay(1)]);
    project.json(0, &["reject", &text(&changes(&project.json(3, &DRY_RUN))["id"]), "--reason", "too much"]);
    project.resume(1);
    contains(&text(&project.json(0, &["retry", "last"])["output"]), &["Heard:", "too much"]);
    assert_eq!(project.paid().len(), 0);
}

#[test]
fn a_call_that_only_its_agents_rules_make_a_write_is_not_repeated() {
    let project = calling("rules: {shop.echo: write}", vec![("shop__echo", json!({"die": true}))]);
    approve(&project, &project.json(3, &DRY_RUN), &[]);
    assert_eq!(
        (project.resume(3)["inbox"][0]["kind"].as_str(), project.calls("echo")),
        (Some("uncertain"), 1)
    );
}

#[test]
fn the_held_check_of_an_answer_that_a_message_replaces_is_not_listed_again() {
    let project = calling("checks: [{tool: shop.pay, args: {amount: '{{ output | length }}'}}]", Vec::new());
    project.json(3, &DRY_RUN);
    project.convoke(&["tell", "last", "Again."]).exits(0);
    let run = project.resume(3);
    assert_eq!(listed(changes(&run)).len(), 1);
    approve(&project, &run, &[]);
    project.resume(0);
    assert_eq!(project.paid().len(), 1);
}

#[test]
fn a_model_can_wait_for_a_result_and_what_follows_is_a_further_batch() {
    let project = calling("approve: changes", vec![pay(1), ("await_changes", json!({})), pay(2)]);
    approve(&project, &project.run(3), &[]);
    let second = project.resume(3);
    contains(&project.model.requests()[2].last_message, &[r#""sent_with_result":{"done":1}"#]);
    assert_eq!(
        (listed(changes(&second)), project.paid()),
        (vec!["shop.pay 2".to_owned()], vec!["1".to_owned()])
    );
    assert_eq!(project.json(0, &["run", "--yes", "Go."])["output"], "Finished.");
    assert_eq!(project.paid(), ["1", "1", "2"]);
}

#[test]
fn a_message_withdraws_the_changes() {
    let project = calling("", vec![pay(1)]);
    let id = text(&changes(&project.json(3, &DRY_RUN))["id"]);
    project.convoke(&["tell", "last", "Do not pay."]).exits(0);
    project.convoke(&["approve", &id]).exits(1).says(&["withdrawn"]);
    contains(&text(&project.resume(0)["output"]), &["a new message came before it was sent"]);
    assert_eq!(project.paid().len(), 0);
}

#[test]
fn a_write_that_is_asked_for_after_each_message_is_reported_only_as_it_last_ended() {
    for (copies_at_last, not_sent) in [(2, 0), (1, 1)] {
        let project = Project::new("agents: {a: {instructions: Pay., tools: [shop.pay]}}", move |seen| {
            let once = Reply::call("shop__pay", json!({"amount": 1}));
            match seen.turn {
                4 if copies_at_last == 1 => once,
                0 | 2 | 4 => once.and_call("shop__pay", json!({"amount": 1})),
                _ => Reply::text("Paid."),
            }
        });
        let mut run = project.json(3, &DRY_RUN);
        for _ in 0..2 {
            project.convoke(&["tell", "last", "Again."]).exits(0);
            run = project.resume(3);
        }
        approve(&project, &run, &[]);
        let answer = text(&project.resume(0)["output"]);
        assert_eq!(
            (project.paid().len(), answer.matches("shop.pay").count()),
            (copies_at_last, not_sent),
            "{answer}"
        );
    }
}

#[test]
fn a_dry_request_never_reaches_a_run_that_would_act_on_it() {
    let project = calling("", vec![pay(1)]);
    let server = Served::start(&project, &[]);
    server.rests(&server.submit(json!({"input": "Go.", "thread": "t"})), "input_required");
    server
        .call(&server.token, "POST /v1/threads/t/messages", json!({"input": "More.", "dry_run": true}))
        .is(400);
    project.json(3, &["run", "--key", "k", "Go."]);
    project.convoke(&["run", "--key", "k", "--dry-run", "--yes", "Go."]).exits(1);
    let run = server.rests(&server.submit(json!({"input": "Go.", "dry_run": true})), "input_required");
    let route = format!("POST /v1/inbox/{}/approve", text(&changes(&run)["id"]));
    server.call(&server.token, &route, json!({"args": {"edit": {"1": {"amount": 5}}}})).is(200);
    server.rests(&text(&run["run"]), "completed");
    assert_eq!(project.paid(), ["5"]);
}

#[test]
fn on_a_terminal_writes_are_dropped_and_edited_in_place() {
    let project = calling("approve: changes", vec![pay(1), pay(2), pay(3)]);
    let mut command = std::process::Command::new(convoke_testkit::python());
    command.current_dir(project.folder()).args([
        "-c",
        include_str!("terminal.py"),
        env!("CARGO_BIN_EXE_convoke"),
    ]);
    for typed in ["drop 7", "d 2", r#"e 3 {"amount": 30}"#, "y"] {
        command.args(["[l]ater?", typed]);
    }
    Running::start(command).wait().exits(0).says(&[
        "Send 3 writes?",
        r#"2. shop.pay {"amount":2}"#,
        "no write 7",
        "Send 2 writes?",
    ]);
    assert_eq!(project.paid(), ["1", "30"]);
}
