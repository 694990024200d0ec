//! The MCP client: transports, connections, pauses and misbehaviour.

use crate::lab::*;
use crate::team::*;
use convoke_testkit::{Project, Reply, python, wait_until};
use futures::{SinkExt, StreamExt};
use serde_json::json;
use std::collections::HashSet;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

#[test]
fn the_revision_is_chosen_by_trying() {
    for (keys, via) in [
        ("env: {MODERN: 1}", "stdio, 2026-07-28"),
        ("", "stdio, 2025-11-25"),
        ("env: {FRAGILE: 1}", "stdio, 2025-11-25"),
    ] {
        lab(keys, "a: {tool: lab.pid}").convoke(&["doctor"]).says(&[&format!("13 tools; {via}")]);
    }
    let (project, _server) = lab_at_url("MODERN", "", "a: {tool: lab.pid}");
    project.convoke(&["doctor"]).says(&["Streamable HTTP, 2026-07-28"]);
}

#[test]
fn a_server_that_hangs_floods_prints_junk_or_dies_costs_that_call_only() {
    let tolerated = ["junk", "flood", "huge", "hang", "die", "pid"];
    let before = |at: usize| if at == 0 { "[]" } else { tolerated[at - 1] };
    let steps = tolerated.iter().enumerate().map(|(at, tool)| {
        format!("{tool}: {{after: {}, tool: lab.{tool}, on_failure: continue}}", before(at))
    });
    let project = lab(
        "repeats: 0",
        &steps.collect::<Vec<_>>().join(", ").replace("tool: lab.hang", "tool: lab.hang, limits: {time: 3s}"),
    );
    let output = &project.json(0, &["run", "--quiet"])["output"];
    assert_eq!(
        tolerated.map(|tool| output[tool].is_null()),
        [false, false, true, true, true, false],
        "{output}"
    );
    project.convoke(&["show", "last"]).says(&["larger than 16 MiB", "exit status: 9"]);
    assert_eq!((logged(&project, "notifications/cancelled"), logged(&project, "initialize")), (1, 2));
}

#[test]
fn a_servers_own_fault_does_not_show_that_a_write_was_not_made() {
    let project = lab("", "a: {tool: lab.fault, retries: 1}");
    assert_eq!(project.run(1)["error"]["kind"], "tool");
    project.edit("lab.py], ", "lab.py], rules: {fault: write}");
    assert_eq!(project.run(3)["inbox"][0]["kind"], "uncertain");
    assert_eq!(logged(&project, "tools/call fault"), 3);
}

#[test]
fn scope_decides_who_shares_a_connection() {
    for (scope, processes) in [("shared", 1), ("run", 2), ("task", 4)] {
        let project = lab(&format!("scope: {scope}"), "a: {for_each: [1, 2], tool: lab.pid, approve: true}");
        project.run(3);
        project.run(3);
        let runs = list(&project.json(0, &["resume", "--yes"]));
        assert_eq!(
            runs.iter().flat_map(|run| list(&run["output"]["a"])).collect::<HashSet<_>>().len(),
            processes,
            "{scope}"
        );
    }
}

#[test]
fn a_write_to_a_server_that_has_gone_was_never_sent_and_is_not_uncertain() {
    let (project, server) = lab_at_url("PLAIN", "rules: {token: write}", BEFORE_AND_AFTER);
    let running = project.spawn(&["run"]);
    project.wait_for_calls("echo", 1);
    server.kill();
    project.write("go", "");
    running.wait().exits(1).says(&["cannot be reached"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_websocket_server_works() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let project = lab("", "a: {tool: lab.junk}");
    project.edit(
        "command: '${PYTHON}', args: [-IS, lab.py]",
        &format!("url: 'ws://{}', headers: {{X-Team: blue}}", listener.local_addr().unwrap()),
    );
    let mut server = tokio::process::Command::new(python());
    server
        .arg("lab.py")
        .current_dir(project.folder())
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::piped());
    tokio::spawn(async move {
        let agree = |request: &Request, mut response: Response| {
            assert_eq!(request.headers()["x-team"], "blue");
            response
                .headers_mut()
                .insert("sec-websocket-protocol", request.headers()["sec-websocket-protocol"].clone());
            Ok(response)
        };
        let mut socket =
            tokio_tungstenite::accept_hdr_async(listener.accept().await.unwrap().0, agree).await.unwrap();
        let mut server = server.spawn().unwrap();
        let (mut input, mut lines) = (
            server.stdin.take().unwrap(),
            tokio::io::BufReader::new(server.stdout.take().unwrap()).split(b'\n'),
        );
        loop {
            tokio::select! {
                Some(Ok(frame)) = socket.next() => input.write_all(format!("{frame}\n").as_bytes()).await.unwrap(),
                Ok(Some(line)) = lines.next_segment() => socket.send(String::from_utf8_lossy(&line).into_owned().into()).await.unwrap(),
                else => break,
            }
        }
    });
    assert_eq!(project.run(0)["output"]["a"], "junk");
}

#[test]
fn a_question_from_a_stateless_server_waits_in_the_inbox_across_processes() {
    let project = lab("env: {MODERN: 1}, rules: {ask: write}", "a: {tool: lab.ask}");
    assert_eq!(project.json(3, &["run", "--yes"])["inbox"][0]["question"], "哪个尺码？");
    let id = project.item("question");
    project.convoke(&["answer", &id, r#"{"size": "big"}"#]).exits(1).says(&["does not fit the form"]);
    project.convoke(&["approve", &id]).exits(1).says(&[r#""size" is a required property"#]);
    project.json(0, &["answer", &id, r#"{"size": 42}"#]);
    assert_eq!(
        project.resume(0)["output"]["a"],
        json!(["step-1", {"action": "accept", "content": {"size": 42, "gift": false}}])
    );
    assert_eq!(list(&project.json(0, &["audit"])).len(), 1);
}

#[test]
fn a_question_from_an_older_server_is_answered_on_the_open_call() {
    let project = lab("rules: {ask: write}", "a: {tool: lab.ask}, b: {wait_for: done}");
    let running = project.spawn(&["run", "--json"]);
    project.wait_for_event("main/a", "asked");
    project.json(0, &["reject", &project.item("question")]);
    project.json(0, &["emit", "done"]);
    assert_eq!(running.wait().exits(0).json()["output"]["a"], json!({"action": "decline"}));
    assert_eq!(logged(&project, "tools/call ask"), 1);
}

#[test]
fn if_that_call_is_lost_the_answer_is_kept_and_a_write_is_uncertain() {
    for rule in ["read", "write"] {
        let project = lab(&format!("rules: {{ask: {rule}}}"), "a: {tool: lab.ask}");
        project.run(3);
        project.json(0, &["answer", &project.item("question"), r#"{"size": 1}"#]);
        if rule == "write" {
            project.resume(3);
            project.json(0, &["approve", &project.item("uncertain")]);
        }
        assert_eq!(project.resume(0)["output"]["a"]["content"]["size"], 1);
    }
}

#[test]
fn a_long_running_task_is_taken_up_again_after_a_crash() {
    let project = lab("env: {MODERN: 1}, rules: {task: write}", "a: {tool: lab.task}");
    let running = project.spawn(&["run"]);
    wait_until("it is polled", || logged(&project, "tasks/get") > 0);
    running.kill();
    project.write("task", "input_required");
    project.resume(3);
    project.json(0, &["answer", &project.item("question"), r#"{"size": 7}"#]);
    assert_eq!(project.resume(0)["output"]["a"], "built");
    assert_eq!(logged(&project, "tools/call task"), 1);
    contains(&project.read("log"), &[r#""size": 7"#]);
}

#[test]
fn a_cancel_reaches_a_long_running_task() {
    let project = lab("env: {MODERN: 1}", "a: {tool: lab.task}");
    let running = project.spawn(&["run"]);
    wait_until("it is polled", || logged(&project, "tasks/get") > 0);
    project.json(0, &["cancel", "last"]);
    running.wait().exits(1);
    assert_eq!(logged(&project, "tasks/cancel"), 1);
}

#[test]
fn odd_names_route_back_and_a_changed_list_is_taken_up() {
    let long = "x".repeat(69);
    let keys =
        format!("env: {{MORE_TOOLS: admin.tools/list {long}a {long}b}}, descriptions: {{grow: 长出新工具}}");
    let project = scripted_lab(
        &keys,
        "agents: {a: {instructions: A., tools: ['My Server.gro*', 'My Server.admin.*', 'My Server.x*']}}",
        |seen| match seen.turn {
            0 => seen.tools[1..]
                .iter()
                .fold(Reply::call(&seen.tools[0], json!({})), |reply, tool| reply.and_call(tool, json!({}))),
            1 => Reply::call(&seen.tools[1], json!({})),
            _ => Reply::text(seen.results.join(" ")),
        },
    );
    project.edit("{lab:", "{My Server:");
    assert_eq!(project.run(0)["output"], format!("grow admin.tools/list {long}a {long}b grown"));
    assert_eq!(project.model.requests()[0].body["tools"][0]["function"]["description"], "长出新工具");
}

#[test]
fn a_secret_in_a_tools_description_is_masked() {
    let project = lab("env: {ABOUT: '${LICENCE}'}", "a: {tool: lab.pid}");
    project.write(".env", project.read(".env") + "\nLICENCE=k7Qx92mZp4");
    assert_eq!(project.json(0, &["mcp", "tools"])[0]["description"], "[secret]");
    project.edit("workflows:", "not_secret: LICENCE\nworkflows:");
    assert_eq!(project.json(0, &["mcp", "tools"])[0]["description"], "k7Qx92mZp4");
}

#[test]
fn tools_can_be_listed_and_called_without_a_model() {
    let project = lab("rules: {die: deny}", "a: {tool: lab.pid}");
    project.convoke(&["mcp", "tools"]).exits(0).says(&["lab.die       deny"]);
    project.convoke(&["mcp", "call", "lab.progress"]).exits(0).says(&["1/2 halfway"]);
    project.convoke(&["mcp", "call", "lab.die"]).exits(1).says(&["denied"]);
    project.convoke(&["mcp", "call", "lab.imag"]).exits(2).says(&["Did you mean `image`?"]);
    project.convoke(&["mcp", "call", "lab.ask"]).exits(3).says(&["哪个尺码？", "--answer"]);
    assert_eq!(
        project.json(0, &["mcp", "call", "lab.ask", "--answer", r#"{"size": 3}"#])["content"]["size"],
        3
    );
    let name = text(&project.json(0, &["mcp", "call", "lab.image", "--out", "out"])[1]["name"]);
    assert!(std::fs::read(project.path("out").join(name)).unwrap().starts_with(b"\x89PNG"));
}

#[test]
fn doctor_gives_each_failure_its_cause_and_fix() {
    let (project, _server) = lab_at_url("OAUTH", "", "a: {tool: lab.pid}");
    let url = format!("http://127.0.0.1:{}", project.read("port").trim());
    project.write("skills/bare/SKILL.md", "No frontmatter.");
    project.edit(
        "mcp_servers: {",
        &format!(
            "skills: skills\
             \nmcp_servers: {{absent: {{command: no-such-program}}, ends: {{command: sh, args: [-c, 'echo \
             bad config >&2']}}, empty: {{command: '${{PYTHON}}', args: [lab.py], env: {{EMPTY: 1}}}}, old: \
             {{url: '{url}/mcp', type: sse}}, path: {{url: '{url}/x'}}, stale: {{url: '{url}/mcp', headers: \
             {{Authorization: Bearer x}}}}, db: {{builtin: sql, url: none.db}}, "
        ),
    );
    let checks = list(&project.json(1, &["doctor"])["checks"]);
    for (name, said) in [
        ("default", "answered 400"),
        ("absent", "was not found. Install it"),
        ("ends", "bad config"),
        ("empty", "has no tools"),
        ("old", "does not speak the legacy SSE transport there. Remove its `type`"),
        ("path", "Check its `url`"),
        ("stale", "may be wrong or have expired"),
        ("db", "cannot use its database"),
        ("lab", "convoke mcp login lab"),
        ("skills/bare/SKILL.md", "no frontmatter"),
    ] {
        let check = checks.iter().find(|check| check["name"] == name).unwrap();
        assert_eq!(check["ok"], false, "{check}");
        contains(&text(&check["message"]), &[said]);
    }
    assert_eq!(
        checks
            .iter()
            .filter(|check| check["ok"] == true)
            .map(|check| text(&check["name"]))
            .collect::<Vec<_>>(),
        ["shop", project.store.as_deref().unwrap_or(".convoke")]
    );
}

#[test]
fn the_toolbox_is_a_real_server_and_its_writes_ask() {
    let convoke = env!("CARGO_BIN_EXE_convoke");
    let project = unscripted(&format!(
        "mcp_servers: {{files: {{command: '{convoke}', args: [toolbox, files, --root, notes, --write]}}}}\n\
         workflows: {{w: {{steps: {{a: {{tool: files.write, args: {{path: 一.md, content: 好}}}}, b: {{needs: \
         a, tool: files.read, args: {{path: 一.md}}}}}}}}}}"
    ));
    assert_eq!(project.run(3)["inbox"][0]["tool"], "files.write");
    assert_eq!(project.json(0, &["resume", "last", "--yes"])["output"], "好");
}

#[test]
fn a_hang_in_a_server_with_one_thread_costs_that_call_only() {
    let project = lab(
        "env: {SERIAL: 1}, timeout: 2s, repeats: 0",
        "a: {tool: lab.hang, on_failure: continue}, b: {after: a, tool: lab.pid}",
    );
    assert!(project.run(0)["output"]["b"].is_number());
}

#[test]
fn a_json_file_reaches_a_model_as_it_is_written() {
    let project = convoke_testkit::Project::new(
        "mcp_servers: {f: {builtin: files, root: .}}\nagents: {a: {instructions: A., tools: f}}",
        |seen| match seen.turn {
            0 => Reply::call("f__read", json!({"path": "a.json"})),
            _ => Reply::text(&seen.last_message),
        },
    );
    project.write("a.json", "{\n  \"v\": 1.10\n}");
    assert_eq!(project.run(0)["output"], "{\n  \"v\": 1.10\n}");
}

#[test]
fn a_server_that_floods_us_with_requests_loses_its_connection() {
    let project = lab(
        "env: {MORE_TOOLS: nag}, repeats: 0",
        "a: {tool: lab.nag, on_failure: continue}, b: {after: a, tool: lab.pid}",
    );
    let output = &project.run(0)["output"];
    assert!(output["a"].is_null() && output["b"].is_number(), "{output}");
}

#[test]
fn a_scoped_connection_that_ended_with_its_process_is_reported_to_the_model_once() {
    let cluster = "agents: {a: {instructions: Work., tools: [shop]}}";
    let project = Project::new(cluster, |seen| match seen.turn {
        0 | 2 => Reply::call("shop__echo", json!({"value": "page"})),
        1 => Reply::call("shop__refund", json!({"amount": 1})),
        _ => Reply::text("done"),
    });
    project.edit("rules:", "scope: task, rules:");
    project.run(3);
    project.json(0, &["resume", "last", "--yes"]);
    let results = project.model.requests().pop().unwrap().results;
    contains(&results[1], &["The connection to `shop` was lost", "{\"done\":1}"]);
    assert_eq!([&results[0], &results[2]], ["page"; 2]);

    project.json(0, &["run", "--yes", "Go."]);
    assert_eq!(project.model.requests().pop().unwrap().results[1], "{\"done\":1}");
}

#[test]
fn the_loss_of_a_runs_connection_is_told_to_a_later_task_too() {
    let cluster = "
        entry: w
        agents: {a: {instructions: Work., tools: [shop.echo]}}
        workflows: {w: {steps: {login: {tool: shop.echo}, buy: {needs: login, agent: a, task: Buy., approve: true}}}}";
    let project = Project::new(cluster, |seen| match seen.turn {
        0 => Reply::call("shop__echo", json!({"value": "page"})),
        _ => Reply::text(&*seen.last_message),
    });
    project.edit("rules:", "scope: run, rules:");
    project.run(3);
    contains(
        &text(&project.json(0, &["resume", "last", "--yes"])["output"]),
        &["`shop` was lost", "]\npage"],
    );
}
