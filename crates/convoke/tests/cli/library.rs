//! The Rust API.

use crate::served::EXECUTOR;
use crate::team::*;
use convoke::{Cluster, Tool};
use serde_json::{Value, json};

#[test]
fn a_function_passes_the_gate_like_any_tool_and_the_command_shares_the_store() {
    let project = unscripted(
        "mcp_servers: {app: {builtin: functions}}\
         \nworkflows: {w: {steps: {a: {tool: app.double, args: {n: 2}}, b: {needs: a, tool: app.save, args: \
         '{{ steps.a }}'}}}}",
    );
    project.convoke(&["run"]).exits(1).says(&["a Rust program"]);
    let tool = |name| {
        Tool::new(name, "Doubles.", json!({"type": "object"}), async |args: Value| {
            Ok(json!({"n": 2 * args["n"].as_i64().ok_or("no n")?}))
        })
    };
    let load = || Cluster::load(project.folder()).unwrap();
    contains(&load().tool("other", tool("x")).err().unwrap().to_string(), &["builtin: functions"]);
    EXECUTOR.block_on(async {
        let cluster =
            load().tool("app", tool("double").read_only()).unwrap().tool("app", tool("save")).unwrap();
        let team = cluster.open(project.store_address()).await.unwrap();
        let run = team.start("w", Value::Null).await.unwrap();
        let id = run.id().to_owned();
        assert_eq!(run.wait().await.unwrap()["inbox"][0]["args"], json!({"n": 4}));
        project.json(0, &["approve", &project.item("approval")]);
        let (mut run, mut events) = (team.resume(&id).await.unwrap(), Vec::new());
        while let Some(event) = run.next_event().await.unwrap() {
            events.push(event);
        }
        assert_eq!((events, run.wait().await.unwrap()["output"].take()), (project.events(), json!({"n": 8})));
        team.close().await;
    });
}
