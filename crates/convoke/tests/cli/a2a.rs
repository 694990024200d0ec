//! Being called over A2A and MCP.

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Gate, Project, Reply, wait_until};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

fn answer(task: &Value, text: &str) -> Value {
    let mut message = message(text);
    message["taskId"] = task["id"].clone();
    json!({"message": message})
}

#[test]
fn a_question_and_its_webhook_survive_a_restart() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (log, socket) =
        (heard.clone(), EXECUTOR.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap());
    let hook = json!({
        "url": format!("http://{}/", socket.local_addr().unwrap()),
        "authentication": {"scheme": "Bearer", "credentials": "hook-secret"},
    });
    let receive = async move |headers: axum::http::HeaderMap, axum::Json(update): axum::Json<Value>| {
        assert_eq!(headers["authorization"], "Bearer hook-secret");
        log.lock().unwrap().push(update);
    };
    EXECUTOR.spawn(axum::serve(socket, axum::Router::new().fallback(receive)).into_future());
    let project = desk("");
    let server = Served::start(&project, &[]);
    let request = json!({"message": message("ask"), "configuration": {"taskPushNotificationConfig": hook}});
    contains(&server.rpc("clerk", "SendMessage", request.clone()).to_string(), &["private address"]);

    project.edit("entry:", "server: {allow: [127.0.0.1]}\nentry:");
    let server = server.restart(&project);
    let task = server.rpc("clerk", "SendMessage", request)["result"]["task"].take();
    assert_eq!(
        (&task["status"]["state"], &task["status"]["message"]["parts"]),
        (&json!("TASK_STATE_INPUT_REQUIRED"), &json!([{"text": "发到哪个城市？"}]))
    );
    let server = server.restart(&project);
    assert_eq!(server.rpc("clerk", "GetTask", json!({"id": task["id"]}))["result"], task);
    let events = server.call(&server.token, "POST /a2a/clerk/message:stream", answer(&task, "杭州")).events();
    contains(&events[1]["artifactUpdate"].to_string(), &["杭州"]);
    assert_eq!(
        (events.len(), &events[2]["statusUpdate"]["status"]["state"]),
        (3, &json!("TASK_STATE_COMPLETED"))
    );
    wait_until("the end is pushed", || heard.lock().unwrap().last() == events.last());
    assert!(!project.dump_store().contains("hook-secret"));

    let mut next = message("again");
    next["contextId"] = task["contextId"].clone();
    server.rpc("clerk", "SendMessage", json!({"message": next}));
    contains(
        &crate::threads::conversation(&project.model.requests().pop().unwrap()).join("\n"),
        &["again", "杭州"],
    );
    assert_eq!(
        server.rpc(
            "clerk",
            "ListTasks",
            json!({
                "contextId": task["contextId"],
                "pageSize": 1,
            })
        )["result"]["totalSize"],
        2
    );
}

#[test]
fn a_caller_who_drops_its_stream_finds_the_task_finished() {
    let gate = Gate::new();
    let holder = gate.clone();
    let project =
        Project::new("agents: {a: {instructions: A.}}", move |_| Reply::text("done").held_until(&holder));
    let server = Served::start(&project, &[]);
    let request = server.request(
        &server.token,
        "POST /a2a/a",
        &rpc("SendStreamingMessage", json!({"message": message("x")})),
    );
    let first = EXECUTOR.block_on(async { request.send().await.unwrap().chunk().await.unwrap().unwrap() });
    let first: Value = serde_json::from_str(
        String::from_utf8_lossy(&first).lines().next().unwrap().trim_start_matches("data:"),
    )
    .unwrap();
    gate.open();
    let task = || server.rpc("a", "tasks/get", json!({"id": first["result"]["task"]["id"]}))["result"].take();
    wait_until("it completes", || task()["status"]["state"] == "completed");
    assert_eq!(task()["artifacts"][0]["parts"], json!([{"text": "done", "kind": "text"}]));
}

#[test]
fn only_the_approve_scope_and_the_exact_word_approve_a_write() {
    let project = desk("");
    let (server, plain) = (Served::start(&project, &[]), token(&project, &["plain", "--caller", "local"]));
    let task =
        server.rpc("clerk", "SendMessage", json!({"message": message("refund")}))["result"]["task"].take();
    server.call(&plain, "POST /a2a/clerk/message:send", answer(&task, "approve")).is(403);
    // Any other words go to the agent, and withdraw the approval.
    let steered =
        server.call(&server.token, "POST /a2a/clerk/message:send", answer(&task, "I would not approve"));
    assert_eq!(steered.is(200).json()["task"]["status"]["state"], "TASK_STATE_COMPLETED");
    assert!(project.paid().is_empty());
    let mut again = message("refund");
    again["messageId"] = "again".into();
    let task = server.rpc("clerk", "SendMessage", json!({"message": again}))["result"]["task"].take();
    server.call(&server.token, "POST /a2a/clerk/message:send", answer(&task, "Approve")).is(200);
    assert_eq!(project.paid(), ["refund 100"]);
}

#[test]
fn an_mcp_host_calls_an_agent_and_answers_its_question_on_either_transport() {
    let project = desk("");
    let server = Served::start(&project, &[]);
    let over_http =
        format!("{{url: '{}/mcp', headers: {{Authorization: Bearer {}}}}}", server.url, server.token);
    let on_stdio = format!(
        "{{command: '{}', args: [mcp, serve, -f, '{}', --store, '{}']}}",
        env!("CARGO_BIN_EXE_convoke"),
        project.folder().display(),
        project.store_address()
    );
    for entry in [over_http, on_stdio] {
        let host =
            unscripted(&format!("mcp_servers: {{team: {entry}}}\nagents: {{a: {{instructions: A.}}}}"));
        host.convoke(&["mcp", "call", "team.clerk", r#"{"request": "你好"}"#])
            .exits(0)
            .says(&["好的 你好", "clerk is"]);
        host.convoke(&["mcp", "call", "team.clerk", r#"{"request": "ask"}"#])
            .exits(1)
            .says(&["发到哪个城市？", "convoke_answer"]);
        let reply = json!({"id": project.item("question"), "answer": "杭州"});
        contains(
            &text(&host.json(0, &["mcp", "call", "team.convoke_answer", &reply.to_string()])),
            &["杭州"],
        );
    }
}

#[test]
fn a_canceled_mcp_call_cancels_its_run() {
    let project = desk("");
    let server = Served::start(&project, &[]);
    let entry = format!(
        "{{url: '{}/mcp', headers: {{Authorization: Bearer {}}}, rules: {{clerk: read}}}}",
        server.url, server.token
    );
    let host = unscripted(&format!(
        "mcp_servers: {{team: {entry}}}\
         \nworkflows: {{w: {{steps: {{a: {{tool: team.clerk, args: {{request: refund}}}}}}}}}}"
    ));
    let running = host.spawn(&["run"]);
    wait_until("it waits for approval", || project.inbox().len() == 1);
    host.json(0, &["cancel", "last"]);
    running.wait().exits(1);
    wait_until("the run is canceled", || server.get("/v1/runs")[0]["state"] == "canceled");
}

#[test]
fn a_message_that_is_sent_again_is_the_same_task() {
    let project = unscripted("workflows: {w: {steps: {a: {tool: shop.pay, args: {amount: 5}}}}}");
    let served = Served::start(&project, &[]);
    let task = |words| {
        served.rpc("w", "SendMessage", json!({"message": message(words)}))["result"]["task"]["id"].clone()
    };
    assert_eq!(task("Pay."), task("Pay."));
    assert_eq!(project.paid(), ["5"]);
    assert_ne!(task("Pay."), task("Pay again."));
}

#[test]
fn an_approval_shows_while_another_step_waits_for_an_event() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 5}}, b: {wait_for: settled}}}}",
    );
    let served = Served::start(&project, &[]);
    let task = served.rpc("w", "SendMessage", json!({"message": message("Go.")}))["result"]["task"].clone();
    assert_eq!(task["status"]["state"], "TASK_STATE_INPUT_REQUIRED");
    let mut answer = message("approve");
    answer["taskId"] = task["id"].clone();
    served.rpc("w", "SendMessage", json!({"message": answer, "configuration": {"returnImmediately": true}}));
    project.wait_for_calls("refund", 1);
}
