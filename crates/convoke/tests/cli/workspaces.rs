//! Each thread's workspace: files go in, work happens, and files come out.

mod delivery;
mod documents;
mod durability;
mod processes;
mod skills;
mod table_headers;
mod tables;
mod writing;

use crate::served::*;
use crate::team::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_testkit::{Gate, Project, ReceivedRequest, Reply, wait_until};
use serde_json::{Value, json};

const CLUSTER: &str = "\
mcp_servers:
  files: {builtin: files}
  shell: {builtin: shell, rules: {run: write, run_script: write}}
  db: {builtin: sql}
agents: {a: {instructions: Work., tools: [files, shell, db], ask_user: true}}
";

/// The model makes the calls that its latest request lists, one in each reply, and answers with their results. A call is
/// a tool and its arguments, or a list of those for one reply. See also [`held`].
fn follow_request(seen: &ReceivedRequest, gate: &Gate) -> Reply {
    let messages = list(&seen.body["messages"]);
    let is_request = |message: &Value| message["content"].as_str().is_some_and(|text| text.contains("Do: "));
    let start = messages.iter().rposition(is_request).expect("a request");
    let request = text(&messages[start]["content"]);
    let line = request.split("Do: ").nth(1).and_then(|rest| rest.lines().next()).expect("a list of calls");
    let calls: Vec<Value> = serde_json::from_str(line).expect("a list of calls");
    let with_role =
        |role: &'static str| messages[start..].iter().filter(move |message| message["role"] == role);
    let position = with_role("assistant").count();
    let is_held = calls.get(position).is_some_and(|call| call[2] == "hold");
    let reply = match calls.get(position) {
        Some(call) if call[0].is_string() => Reply::call(&text(&call[0]), call[1].clone()),
        Some(several) => {
            let several = list(several);
            several
                .iter()
                .fold(Reply::text(""), |reply, call| reply.and_call(&text(&call[0]), call[1].clone()))
        }
        None => Reply::text(
            with_role("tool").map(|message| message["content"].clone()).collect::<Value>().to_string(),
        ),
    };
    if is_held { reply.held_until(gate) } else { reply }
}

fn team_with_gate(more: &str) -> (Project, Gate) {
    let gate = Gate::new();
    let held = gate.clone();
    (Project::new(&format!("{CLUSTER}{more}"), move |seen| follow_request(seen, &held)), gate)
}

fn team(more: &str) -> Project {
    team_with_gate(more).0
}

fn sh(command: &str) -> Value {
    json!(["shell__run", {"command": command}])
}

fn deliver(path: &str) -> Value {
    json!(["deliver", {"path": path}])
}

/// The model makes this call only once the gate is open.
fn held(call: Value) -> Value {
    json!([call[0], call[1], "hold"])
}

fn request(calls: &[Value]) -> String {
    format!("Do: {}", json!(calls))
}

#[track_caller]
fn results(run: &Value) -> Vec<String> {
    serde_json::from_str(&text(&run["output"])).expect("a list of results")
}

/// Runs one turn of the thread `t`, and returns what the model was shown for each call.
#[track_caller]
fn turn(project: &Project, flags: &[&str], calls: &[Value]) -> Vec<String> {
    results(&project.json(0, &[&["run", "--thread", "t", &request(calls)], flags].concat()))
}

#[track_caller]
fn stdout(result: &str) -> String {
    let result: Value = serde_json::from_str(result).unwrap_or_else(|_| panic!("{result}"));
    assert_eq!(result["exit_code"], 0, "{result}");
    text(&result["stdout"])
}

fn local_copies(project: &Project) -> Vec<std::path::PathBuf> {
    let entries = project.path(".convoke/workspaces").read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}

#[test]
fn two_callers_at_once_get_their_own_numbers_and_files_and_cannot_reach_each_others() {
    let (project, gate) = team_with_gate("");
    let server = Served::start(&project, &[]);
    let others = "for other in $(cat paths); do [ $other = $PWD ] || echo $other; done";
    let calls = [
        json!(["db__query", {"sql": "SELECT sum(amount) AS total FROM sales"}]),
        sh("tail -n 1 sales.csv > chart.svg"),
        held(sh(&format!(
            "other=$({others}); ln -s $other/chart.svg link; ln -s $other/sales.csv theirs.csv; \
             cat $other/chart.svg; cat link; ls $other; echo x > $other/chart.svg; ln $other/chart.svg hard; echo $other"
        ))),
        json!(["files__read", {"path": "link"}]),
        json!(["db__query", {"sql": "SELECT * FROM theirs"}]),
        deliver("link"),
        deliver("chart.svg"),
    ];
    let callers = [("ann", 1111), ("bob", 2222)].map(|(name, amount)| {
        let token = token(&project, &[name, "--scope", "run", "--scope", "read"]);
        let file = BASE64_STANDARD.encode(format!("item,amount\ntea,1\ncake,{amount}\n"));
        let body = json!({"input": request(&calls), "thread": "t", "attachments": [{"name": "sales.csv", "base64": file}]});
        (text(&server.call(&token, "POST /v1/runs", body).is(202).json()["run"]), token, amount)
    });
    wait_until("both have made their charts", || project.model.requests().len() == 6);
    let roots: Vec<_> =
        local_copies(&project).iter().map(|copy| copy.join("files").canonicalize().unwrap()).collect();
    assert_eq!(roots.len(), 2);
    for root in &roots {
        std::fs::write(root.join("paths"), format!("{} {}", roots[0].display(), roots[1].display())).unwrap();
    }
    gate.open();
    for (run, token, amount) in &callers {
        let ended = server.rests(run, "completed");
        let shown = results(&ended);
        contains(&shown[0], &[&format!(r#"{{"total":{}}}"#, amount + 1)]);
        assert_eq!(stdout(&shown[2]).lines().count(), 1, "{}", shown[2]);
        assert!(shown[3..6].iter().all(|result| result.starts_with("Error: ")), "{shown:?}");
        assert!(!shown.concat().contains(&format!("cake,{}", 3333 - amount)));
        assert_eq!(ended["artifacts"].as_array().unwrap().len(), 1);
        let chart =
            server.call(token, &format!("GET /v1/runs/{run}/artifacts/chart.svg"), Value::Null).is(200);
        assert_eq!(chart.text, format!("cake,{amount}\n"));
    }
    assert!(local_copies(&project).is_empty());
}

#[test]
fn a_workspace_belongs_to_one_thread_of_one_user_and_starts_from_its_seed() {
    let project = team("workspace: {seed: start}");
    project.write("start/src/a.txt", "seed");
    project.write("start/.env", "KEY=value");
    assert_eq!(stdout(&turn(&project, &[], &[sh("ls -A; cat src/a.txt; rm -r src")])[0]), "src\nseed");
    assert_eq!(stdout(&turn(&project, &[], &[sh("ls -A")])[0]), "");
    assert_eq!(stdout(&turn(&project, &["--user", "ann"], &[sh("ls -A")])[0]), "src\n");
    assert_eq!(stdout(&results(&project.json(0, &["run", &request(&[sh("ls -A")])]))[0]), "src\n");
    assert_eq!(project.read("start/src/a.txt"), "seed");
}

#[test]
fn runs_of_one_thread_take_turns() {
    let (project, gate) = team_with_gate("");
    let server = Served::start(&project, &[]);
    let submit = |calls: &[Value]| server.submit(json!({"input": request(calls), "thread": "t"}));
    submit(&[sh("echo one > log"), held(sh("echo two >> log"))]);
    wait_until("the first run is held", || project.model.requests().len() == 2);
    let second = submit(&[sh("cat log")]);
    wait_until("the second run waits", || {
        let tasks = server.get(&format!("/v1/runs/{second}/tasks"));
        tasks[0]["waiting_for"].to_string().contains("its turn in the thread's workspace, held by")
    });
    gate.open();
    wait_until("the second run ends", || server.get(&format!("/v1/runs/{second}"))["state"] == "completed");
    assert_eq!(stdout(&results(&server.rests(&second, "completed"))[0]), "one\ntwo\n");
}

#[test]
fn an_attachment_has_its_own_name_and_replaces_no_file() {
    let project = team("");
    project.write("销售.csv", "old\n");
    project.write("scan.bin", b"\0\x01");
    turn(&project, &["--attach", "销售.csv", "--attach", "scan.bin"], &[]);
    contains(
        &project.model.requests()[0].task,
        &["(in the workspace at `销售.csv`)", "You cannot read this file as it is", "at `scan.bin`"],
    );
    project.write("销售.csv", "new\n");
    let shown =
        turn(&project, &["--attach", "销售.csv"], &[sh("cat 销售.csv 销售.earlier-1.csv; wc -c < scan.bin")]);
    contains(&shown[0], &["is now `销售.earlier-1.csv`", r#""new\nold\n2\n""#]);
}

#[test]
fn a_file_that_comes_with_a_message_is_there_when_the_model_reads_it() {
    let project = team("");
    project.json(3, &["run", &request(&[json!(["ask_user", {"question": "Which file?"}])])]);
    project.write("late.txt", "here");
    project.convoke(&["tell", "last", "--attach", "late.txt", &request(&[sh("cat late.txt")])]).exits(0);
    assert_eq!(stdout(&results(&project.resume(0))[0]), "here");
}

#[test]
fn calls_in_one_reply_keep_their_order() {
    let project = team("");
    let together = json!([
        sh("sleep 0.3; echo one > a"),
        ["files__edit", {"path": "a", "old": "one", "new": "two"}],
        deliver("a"),
    ]);
    turn(&project, &["--out", "out"], &[together]);
    assert_eq!(project.read("out/a"), "two\n");
}

#[test]
fn a_full_workspace_undoes_the_call_and_keeps_what_it_had() {
    let project = team("workspace: {max_size: 100KB}");
    let shown = turn(
        &project,
        &[],
        &[
            sh("head -c 60000 /dev/zero > data; echo kept > notes"),
            sh("rm notes; cp data copy"),
            sh("yes > data"),
            json!(["files__write", {"path": "small", "content": "fits"}]),
        ],
    );
    for result in &shown[1..3] {
        contains(result, &["Error: [The workspace is full", "`workspace.max_size`"]);
    }
    assert_eq!(
        stdout(&turn(&project, &[], &[sh("ls; cat notes; wc -c < data")])[0]),
        "data\nnotes\nsmall\nkept\n60000\n"
    );
    project.write("big.bin", [0; 200_000]);
    project.convoke(&["run", "Go.", "--attach", "big.bin"]).exits(2).says(&["`workspace.max_size` is"]);
}

#[test]
fn a_workflow_is_told_the_path_and_never_reuses_a_result_from_another_workspace() {
    let project = unscripted(
        "mcp_servers: {shell: {builtin: shell, rules: {run: read}}}
workflows:
  w:
    steps: {show: {tool: shell.run, args: {command: 'tee copy.txt < \"$1\"', args: ['{{ attachments[0].path }}']}, cache: 1h}}
    result: '{{ steps.show.stdout }}'
    deliver: [copy.txt]",
    );
    for content in ["first", "second"] {
        project.write("my notes.txt", content);
        assert_eq!(project.json(0, &["run", "--attach", "my notes.txt", "--out", "out"])["output"], content);
        assert_eq!(project.read("out/copy.txt"), content);
    }
}

#[test]
fn a_stdio_server_is_given_the_workspace() {
    let project = team("");
    let server = format!(
        "  shop: {{command: '${{PYTHON}}', args: [-IS, '{}'], workspace: true}}\n  db:",
        project.path("shop.py").display()
    );
    project.edit("  db:", &server);
    project.edit("shell, db]", "shell, shop.pay]");
    let calls = [json!(["shop__pay", {"amount": 7}]), json!(["files__read", {"path": "paid"}])];
    assert_eq!(turn(&project, &["--yes"], &calls)[1].trim(), "7");
    assert_eq!(project.paid(), [""; 0]);
}

#[test]
fn check_warns_of_an_isolated_agent_in_the_workspace_and_refuses_a_bad_size() {
    let project = team("workspace: {max_size: lots}");
    project.edit("ask_user: true", "isolated: true");
    project.convoke(&["check"]).exits(2).says(&["is isolated, but has tools", "this is not a size"]);
}

#[test]
fn results_are_sized_for_the_window() {
    let project = team("");
    project.edit("retries: 0", "retries: 0, context: 128k");
    let failing = "seq 200000 | sed 's/$/ passed/'; echo 1 FAILED; echo KeyError >&2; exit 3";
    let shown = turn(
        &project,
        &[],
        &[
            sh("seq 6200 > source"),
            json!(["files__read", {"path": "source"}]),
            sh(failing),
            json!(["files__read", {"path": "source", "lines": "7-8"}]),
            json!(["files__search", {"query": "^61(0|5)0$", "regex": true}]),
        ],
    );
    assert_eq!(shown[1].lines().count(), 6200);
    contains(&shown[2], &[r#""exit_code":3"#, r#""1 passed"#, "1 FAILED", "KeyError", "read_result"]);
    assert!(shown[2].len() < 70_000);
    assert_eq!(shown[3], "7\n8\n[Lines 7 to 8 of 6200.]");
    contains(
        &shown[4],
        &[r#""line":6100,"text":"6100","before":["6099"],"after":["6101"]"#, r#""line":6150"#],
    );
}

#[test]
fn a_workspace_that_cannot_be_opened_fails_the_run_and_keeps_the_models_reply() {
    let project = team("workspace: {seed: start, max_size: 1KB}");
    project.write("start/data", [0; 2_000]);
    let run = project.json(1, &["run", &request(&[sh("ls")])]);
    contains(&run["error"].to_string(), &["the workspace cannot be opened", "`workspace.max_size`"]);
    assert_ne!(run["usage"]["input_tokens"], 0);
    project.write("a.txt", "a");
    project.json(1, &["run", "Go.", "--attach", "a.txt"]);
    assert_eq!(project.model.requests().len(), 1);
}

#[test]
fn a_later_turn_is_not_told_of_a_file_that_never_reached_the_workspace() {
    let project = team("");
    let first =
        project.json(3, &["run", "--thread", "t", &request(&[json!(["ask_user", {"question": "Now?"}])])]);
    project.write("a.txt", "a");
    project
        .convoke(&["run", "--thread", "t", "--no-wait", "--attach", "a.txt", "Wait."])
        .says(&["workspace"]);
    project.json(0, &["cancel", "last"]);
    project.json(0, &["cancel", &text(&first["run"])]);
    turn(&project, &[], &[]);
    contains(&project.model.requests().pop().unwrap().body.to_string(), &["Attached, `a.txt`:"]);
}

#[test]
fn a_retried_run_reads_its_own_attachment() {
    let project = unscripted(
        "mcp_servers: {files: {builtin: files}}
workflows: {w: {steps: {s: {tool: files.read, args: {path: '{{ attachments[0].path }}'}}}}}",
    );
    let runs = ["one", "two"].map(|content| {
        project.write("data.txt", content);
        text(&project.json(0, &["run", "--thread", "t", "--attach", "data.txt"])["run"])
    });
    assert_eq!(project.json(0, &["retry", &runs[0], "--step", "s"])["output"], "one");
}

#[test]
fn an_edit_in_a_chat_app_keeps_the_conversations_files() {
    let project = team("");
    let server = Served::start(&project, &[]);
    let say = |texts: &[&str]| {
        let roles = ["user", "assistant"].into_iter().cycle();
        let messages: Vec<_> =
            roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})).collect();
        let reply = server.call(
            &server.token,
            "POST /v1/chat/completions",
            json!({"model": "a", "messages": messages}),
        );
        text(&reply.is(200).json()["choices"][0]["message"]["content"])
    };
    let first = request(&[sh("echo made > a"), json!(["deliver", {"path": "a"}])]);
    let reply = say(&[&first]);
    say(&[&first, &reply, &request(&[])]);
    let read = request(&[json!(["files__read", {"path": "a"}])]);
    contains(&say(&[&first, &reply, &read]), &["made"]);
    let (without_marker, _) = reply.split_once("[//]: #").unwrap();
    contains(&say(&[&first, without_marker, &read]), &["made"]);
}
