//! The official A2A and MCP SDKs as peers. Run these with
//! `scripts/with-peers cargo test --workspace sdks:: -- --ignored`.

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Project, wait_until};
use serde_json::{Value, json};
use std::process::Command;

/// Each SDK's interpreter, and the ending of its scripts.
const VERSIONS: [(&str, &str); 2] = [("PEER_A2A_1", "v1"), ("PEER_A2A_03", "v03")];
const BINDINGS: [&str; 2] = ["jsonrpc", "rest"];

fn script(project: &Project, interpreter: &str, name: &str, args: &[&str]) -> Command {
    let mut command = Command::new(std::env::var(interpreter).unwrap_or_else(|_| interpreter.into()));
    command
        .arg(format!("{}/tests/cli/sdk/{name}.py", env!("CARGO_MANIFEST_DIR")))
        .args(args)
        .current_dir(project.folder());
    command
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn the_a2a_sdks_call_us() {
    for (interpreter, version) in VERSIONS {
        for (binding, mode) in
            BINDINGS.into_iter().flat_map(|binding| [(binding, "stream"), (binding, "poll")])
        {
            let project = desk("");
            let server = Served::start(&project, &[]);
            let mut client = script(
                &project,
                interpreter,
                &format!("client_{version}"),
                &[&server.url, binding, mode, "ask", "杭州"],
            );
            client.env("TOKEN", &server.token);
            let seen = Running::start(client).wait().exits(0).json();
            assert_eq!(
                [&seen["question"], &seen["state"], &seen["text"]],
                ["发到哪个城市？", "completed", "好的 杭州"],
                "{version} {binding} {mode}"
            );
        }
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn we_call_the_a2a_sdks() {
    for ((interpreter, version), binding) in
        VERSIONS.into_iter().flat_map(|version| BINDINGS.map(|binding| (version, binding)))
    {
        println!("{version} {binding}");
        let project = unscripted("");
        let _agent = Running::start(script(&project, interpreter, &format!("agent_{version}"), &[binding]));
        wait_until("the agent listens", || project.read("port").ends_with('\n'));
        project.set_cluster(&format!(
            "agents: {{far: {{a2a: 'http://127.0.0.1:{}'}}}}",
            project.read("port").trim()
        ));

        assert_eq!(project.json(3, &["run", "ask 请发货"])["inbox"][0]["question"], "发到哪个城市？");
        project.json(0, &["answer", &project.item("question"), "杭州"]);
        assert_eq!(project.resume(0)["output"], "已发往杭州");
        let heard: Vec<Value> =
            project.lines("heard").iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!([&heard[0]["task"], &heard[0]["context"]], [&heard[1]["task"], &heard[1]["context"]]);
        assert!(
            heard[0]["text"] == "ask 请发货"
                && heard[0]["hops"] == "1"
                && heard[0]["traceparent"].is_string(),
            "{heard:?}"
        );

        let run = project.json(0, &["run", "data"]);
        assert_eq!(
            (&run["output"], list(&run["artifacts"]).len()),
            (&json!({"count": 42, "city": "上海"}), 1)
        );
        assert_eq!(project.json(0, &["run", "direct"])["output"], "直接回答");
        contains(&project.json(1, &["run", "fail"])["error"].to_string(), &["out of stock"]);
        let running = project.spawn(&["run", "slow"]);
        wait_until("the agent has it", || project.read("heard").contains("slow"));
        project.json(0, &["cancel", "last"]);
        running.wait().exits(1);
        assert!(project.path("canceled").exists());
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn the_mcp_sdk_calls_us_in_both_eras() {
    for (mode, revision) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let project = desk("");
        let server = Served::start(&project, &[]);
        let mut client = script(&project, "python3", "client_mcp", &[&format!("{}/mcp", server.url), mode]);
        client.env("TOKEN", &server.token);
        let seen = Running::start(client).wait().exits(0).json();
        assert_eq!(
            seen,
            json!({
                "revision": revision,
                "tools": ["clerk", "convoke_answer"],
                "text": "好的 你好",
                "progressed": true,
            })
        );
        wait_until("the call that it gave up is canceled", || {
            server.get("/v1/runs")[0]["state"] == "canceled"
        });
    }
}
