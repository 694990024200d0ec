//! Calling another cluster's agent over A2A.

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Gate, Project, Reply, wait_until};
use serde_json::json;

fn far(server: &Served, keys: &str) -> String {
    format!("far: {{a2a: '{}', token: {}, {keys}}}", server.url, server.token)
}

#[test]
fn a_question_from_two_levels_down_is_answered_in_the_same_task_after_restarts() {
    let warehouse = desk("");
    let server = Served::start(&warehouse, &[]);
    let cluster = format!(
        "entry: lead\
         \nagents: {{lead: {{instructions: Lead., delegates: [middle]}}, middle: {{description: Ships \
         things., instructions: Middle., delegates: [far]}}, {}}}",
        far(&server, "")
    );
    let project = Project::new(&cluster, |seen| {
        let agent = if role(seen).0 == "Lead" { "middle" } else { "far" };
        Reply::call("plan", json!({"steps": [{"id": "s", "agent": agent, "task": "ask"}], "result": "s"}))
    });
    assert_eq!(project.json(3, &["run", "A secret request."])["inbox"][0]["question"], "发到哪个城市？");
    contains(&asked(&project, "Middle")[0].system, &["Takes orders and ships them."]);
    let server = server.restart(&warehouse);
    project.resume(3);
    project.json(0, &["answer", &project.item("question"), "杭州"]);
    contains(&text(&project.resume(0)["output"]), &["杭州"]);
    let runs = list(&server.get("/v1/runs"));
    assert_eq!((runs.len(), &runs[0]["input"]), (1, &json!("ask")));
    assert_eq!(project.json(0, &["replay", "last"])["difference"], json!(null));
}

#[test]
fn we_attach_again_after_a_kill_and_a_cancel_or_time_out_reaches_the_agent() {
    let gate = Gate::new();
    let holder = gate.clone();
    let warehouse =
        Project::new("agents: {a: {instructions: A.}}", move |_| Reply::text("shipped").held_until(&holder));
    let server = Served::start(&warehouse, &[]);
    let project = unscripted(&format!("agents: {{{}}}", far(&server, "timeout: 1h")));
    let interrupted = || {
        let (count, running) = (list(&server.get("/v1/runs")).len(), project.spawn(&["run", "x"]));
        wait_until("the agent has it", || list(&server.get("/v1/runs")).len() > count);
        project.wait_for_event("main", "remote_moved");
        running.kill();
    };
    interrupted();
    project.json(0, &["cancel", "last"]);
    assert_eq!(server.get("/v1/runs")[0]["state"], "canceled");
    project.edit("timeout: 1h", "timeout: 2s");
    contains(&project.run(1)["error"].to_string(), &["timeout", "2s"]);
    assert_eq!(server.get("/v1/runs")[0]["state"], "canceled");
    project.edit("timeout: 2s", "timeout: 1h");
    interrupted();
    gate.open();
    assert_eq!(
        (project.resume(0)["output"].take(), list(&server.get("/v1/runs")).len()),
        (json!("shipped"), 3)
    );
}

#[test]
fn work_goes_to_a_standby_and_then_to_the_fallback() {
    let warehouse = desk("");
    let (server, dead) = (Served::start(&warehouse, &[]), format!("http://127.0.0.1:{}", free_port()));
    let entry = far(&server, "retries: 1, fallback: near")
        .replace(&format!("'{}'", server.url), &format!("['{dead}', '{}']", server.url));
    let project =
        Project::new(&format!("entry: far\nagents: {{{entry}, near: {{instructions: Near.}}}}"), |_| {
            Reply::text("near")
        });
    assert_eq!(project.run(0)["output"], "好的 Go.");
    project.convoke(&["doctor"]).exits(1).says(&[&dead, "A2A 1.0 over JSON-RPC"]);
    let front = Served::start(&project, &[]);
    wait_until("the probe is done", || front.get("/readyz")["status"] == "degraded");
    let checks = list(&front.get("/readyz")["checks"]);
    assert_eq!(
        checks
            .iter()
            .filter(|check| check["kind"] == "agent")
            .map(|check| check["ok"] == true)
            .collect::<Vec<_>>(),
        [false, true]
    );
    drop(server);
    assert_eq!(project.run(0)["output"], "near");
}

#[test]
fn data_and_files_travel_both_ways() {
    let warehouse = unscripted(
        "workflows: {label: {input: {type: object, required: [n]}, steps: {a: {tool: shop.echo, args: \
         {value: {n: '{{ input.n }}', got: '{{ attachments[0].name }}'}}}}, artifacts: {标签.txt: label.j2}}}",
    );
    warehouse.write("label.j2", "第 {{ output.n }} 号");
    let server = Served::start(&warehouse, &[]);
    let project = unscripted(&format!("agents: {{{}}}", far(&server, "input: {type: object}")));
    project.write("订单.txt", "X1");
    let output = json!({"n": 42, "got": "订单.txt"});
    assert_eq!(
        project.json(0, &["run", "--attach", "订单.txt", "--out", "one", r#"{"n": 42}"#])["output"],
        output
    );
    assert_eq!(
        project.json(
            0,
            &["a2a", "send", "far", "--attach", "订单.txt", "--out", "two", "--data", r#"{"n": 42}"#]
        )["output"],
        output
    );
    assert_eq!([project.read("one/标签.txt"), project.read("two/标签.txt")], ["第 42 号"; 2]);
    contains(&project.json(1, &["run", "{}"])["error"].to_string(), &["is a required property"]);
    assert_eq!(project.json(0, &["a2a", "card", &server.url])["name"], "label");
}

#[test]
fn two_clusters_that_call_each_other_stop_at_the_hop_limit() {
    let addresses = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
    let projects =
        [1, 0].map(|other| unscripted(&format!("agents: {{far: {{a2a: 'http://{}'}}}}", addresses[other])));
    let servers =
        [0, 1].map(|own| Served::start(&projects[own], &["--no-auth", "--listen", &addresses[own]]));
    let run = servers[0].submit(json!({"input": "x"}));
    contains(&servers[0].rests(&run, "failed")["error"].to_string(), &["hop limit"]);
    assert_eq!(servers.each_ref().map(|server| list(&server.get("/v1/runs")).len()), [2, 2]);
}

fn refunds() -> Project {
    unscripted(
        "workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 1}}, b: {needs: a, tool: \
         shop.refund, args: {amount: 9999}}}}}",
    )
}

#[test]
fn a_remote_approval_needs_the_scope_here_and_covers_only_what_was_shown() {
    let warehouse = refunds();
    let server = Served::start(&warehouse, &[]);
    let project = unscripted(&format!("agents: {{{}}}", far(&server, "")));
    project.run(3);
    let first = project.item("approval");
    project.json(1, &["answer", &first, "approve"]);
    project.json(0, &["approve", &first]);
    let approve_over_there = |state| {
        warehouse.json(0, &["approve", &warehouse.item("approval")]);
        server.rests(&text(&server.get("/v1/runs")[0]["run"]), state);
    };
    approve_over_there("input_required");
    contains(&project.resume(3)["inbox"].to_string(), &["9999"]);
    assert_eq!(warehouse.paid(), ["refund 1"]);
    approve_over_there("completed");
    assert_eq!(project.resume(0)["output"], json!({"done": 9999}));
}

#[test]
fn an_approval_that_is_sent_twice_approves_once() {
    let warehouse = refunds();
    let server = Served::start(&warehouse, &[]);
    let mut approval = message("approve");
    approval["taskId"] =
        server.rpc("w", "SendMessage", json!({"message": message("x")}))["result"]["task"]["id"].take();
    for _ in 0..2 {
        contains(
            &server.rpc("w", "SendMessage", json!({"message": approval}))["result"]["task"]["status"]
                .to_string(),
            &["9999"],
        );
    }
    assert_eq!(warehouse.paid(), ["refund 1"]);
}

#[test]
fn an_agent_that_is_busy_or_restarting_is_waited_for() {
    let warehouse = desk("server: {rate: 2/s}");
    let server = Served::start(&warehouse, &[]);
    let (project, address) =
        (unscripted(&format!("agents: {{{}}}", far(&server, ""))), server.address().to_owned());
    (0..3).for_each(|_| drop(project.run(0)));
    project.json(3, &["run", "ask"]);
    drop(server);
    project.json(0, &["answer", &project.item("question"), "杭州"]);
    let running = project.spawn(&["resume", "last"]);
    wait_until("the answer is on its way", || list(&project.json(0, &["audit", "--run", "last"])).len() == 2);
    let _server = Served::start(&warehouse, &["--listen", &address]);
    running.wait().exits(0).says(&["好的 杭州"]);
}
