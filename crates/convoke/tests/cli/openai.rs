//! The OpenAI-compatible endpoint, over plain HTTP. Run the tests with real clients with
//! `scripts/with-peers cargo test --workspace openai:: -- --ignored`.

mod edits;

use crate::served::*;
use crate::team::*;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use convoke_store::{Address, Store};
use convoke_testkit::{Gate, Project, Reply, wait_until};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

const COMPLETIONS: &str = "POST /v1/chat/completions";
const MARKER: &str = "\n\n[//]: # (convoke:";
const CLUSTER: &str = "\
entry: clerk
agents:
  clerk: {description: Takes orders., instructions: Clerk., ask_user: true, tools: [shop.pay, shop.refund]}
  porter: {instructions: Porter., expose: true}
  checked: {instructions: Checked., expose: true, checks: [{expr: \"'好的' in output\"}]}
  hidden: {instructions: Hidden.}
";

/// The model acts on the first line of the last message, and otherwise echoes the message. `slow` and
/// `slow failure` wait for the gate.
fn shop_with_gate(more: &str) -> (Project, Gate) {
    let gate = Gate::new();
    let held = gate.clone();
    let has_broken_off = AtomicBool::new(false);
    let project = Project::new(&format!("{CLUSTER}{more}"), move |seen| {
        let reply = match seen.last_message.lines().next().unwrap_or_default() {
            "ask" => Reply::call("ask_user", json!({"question": "发到哪个城市？"})),
            "pay" | "pay now" => Reply::call("shop__pay", json!({"amount": 100})),
            "refund" => Reply::call("shop__refund", json!({"amount": 100})),
            "fail" => Reply::error(400, "the model is out of order"),
            "slow" => Reply::text("好的 at last").held_until(&held),
            "slow failure" => Reply::error(400, "the model is out of order").held_until(&held),
            "break off" if !has_broken_off.swap(true, Ordering::Relaxed) => {
                Reply::text("This reply never gets to its end.").cut().held_until(&held)
            }
            "draft" => Reply::text("A first draft."),
            "json" => Reply::text("```json\n{\"city\": \"杭州\"}\n```"),
            _ => Reply::text(format!("好的 {}", seen.last_message)),
        };
        reply.usage(10, 2)
    });
    (project, gate)
}

fn shop(more: &str) -> Project {
    shop_with_gate(more).0
}

/// A request whose messages alternate between the user and the assistant.
fn request(texts: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages: Vec<_> =
        roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})).collect();
    json!({"model": "clerk", "messages": messages})
}

fn with(mut body: Value, field: &str, value: Value) -> Value {
    body[field] = value;
    body
}

fn post(server: &Served, body: Value) -> Answer {
    server.call(&server.token, COMPLETIONS, body)
}

fn post_with_header(server: &Served, body: &Value, name: &str, value: &str) -> Answer {
    send(server.request(&server.token, COMPLETIONS, body).header(name, value)).expect("the server answers")
}

/// Returns once the response has begun.
fn open(server: &Served, body: &Value) -> reqwest::Response {
    let request = server.request(&server.token, COMPLETIONS, body);
    EXECUTOR.block_on(async { request.send().await }).expect("the server answers")
}

fn rest_of(response: reqwest::Response) -> reqwest::Result<Answer> {
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Ok(Answer { status, headers, text: EXECUTOR.block_on(response.text())? })
}

#[track_caller]
fn content(answer: Answer) -> String {
    text(&answer.is(200).json()["choices"][0]["message"]["content"])
}

fn streamed_content(answer: &Answer) -> String {
    answer.events().iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect()
}

#[track_caller]
fn say(server: &Served, texts: &[&str]) -> String {
    content(post(server, request(texts)))
}

/// The reply as a Markdown reader shows it.
#[track_caller]
fn visible(reply: &str) -> &str {
    reply.split_once(MARKER).expect("the reply has a marker").0
}

/// How many runs and how many threads there are.
fn counts(server: &Served) -> (usize, usize) {
    let runs = list(&server.get("/v1/runs"));
    let threads: BTreeSet<_> = runs.iter().map(|run| text(&run["thread"])).collect();
    (runs.len(), threads.len())
}

fn last_prompt(project: &Project) -> String {
    project.model.requests().last().expect("the model has been called").body.to_string()
}

fn decide(server: &Served, decision: &str) {
    let item = server.get("/v1/inbox")[0].clone();
    server
        .call(&server.token, &format!("POST /v1/inbox/{}/{decision}", text(&item["id"])), Value::Null)
        .is(200);
    wait_until("the run ends", || {
        server.get(&format!("/v1/runs/{}", text(&item["run"])))["ended"].is_string()
    });
}

#[track_caller]
fn assert_error(answer: Answer, status: u16, code: &str, part: &str) {
    let error = answer.is(status).json()["error"].clone();
    let fields: Vec<_> = error.as_object().expect("an error object").keys().collect();
    assert_eq!(fields, ["message", "type", "param", "code"]);
    assert_eq!(error["code"], code);
    contains(&text(&error["message"]), &[part]);
}

#[test]
fn the_models_are_the_exposed_names_that_the_token_may_call() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let names = |token: &str| -> Vec<String> {
        let models = server.call(token, "GET /v1/models", Value::Null).is(200).json();
        list(&models["data"]).iter().map(|model| text(&model["id"])).collect()
    };
    assert_eq!(names(&server.token), ["clerk", "porter", "checked"]);
    assert_eq!(server.get("/v1/models/clerk")["description"], "Takes orders.");
    let narrow = token(&project, &["narrow", "--agent", "porter"]);
    assert_eq!(names(&narrow), ["porter"]);
    assert_error(server.call(&narrow, COMPLETIONS, request(&["hi"])), 404, "model_not_found", "`clerk`");
    let hidden = with(request(&["hi"]), "model", json!("hidden"));
    assert_error(post(&server, hidden), 404, "model_not_found", "`hidden`");
}

#[test]
fn a_conversation_continues_its_thread_across_a_restart_and_changes_of_white_space() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let mut body = with(request(&["一"]), "temperature", json!(0.2));
    body["tools"] = json!([]);
    body["messages"].as_array_mut().unwrap().insert(0, json!({"role": "developer", "content": "Be brief."}));
    let completion = post(&server, body).is(200).json();
    assert_eq!(
        [&completion["object"], &completion["choices"][0]["finish_reason"]],
        ["chat.completion", "stop"]
    );
    assert_eq!(completion["usage"]["total_tokens"], 12);
    contains(&project.model.requests()[0].system, &["Clerk.", "Be brief."]);
    let first = text(&completion["choices"][0]["message"]["content"]);
    assert_eq!(visible(&first), "好的 一");

    let server = server.restart(&project);
    let second = say(&server, &["一", &first, "二"]);
    say(&server, &[" 一\n", &first.replace('\n', "\r\n"), "二", &format!("{second}\n"), "三"]);
    assert_eq!(counts(&server), (3, 1));
    assert_eq!(project.model.requests()[2].turn, 2);
    assert!(!last_prompt(&project).contains("convoke:"));
}

#[test]
fn anything_but_the_latest_unedited_turn_of_the_same_person_starts_a_new_thread() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let other = token(&project, &["other"]);
    for case in ["edited", "no marker", "forged", "model", "user", "caller", "used", "moved on"] {
        let first = say(&server, &[case]);
        let mut body = request(&[case, &first, "next"]);
        let mut token = &server.token;
        match case {
            "edited" => body["messages"][0]["content"] = json!("edited since"),
            "no marker" => body["messages"][1]["content"] = json!(visible(&first)),
            "forged" => body["messages"][1]["content"] = json!(first.replace("convoke:", "convoke:AAAA")),
            "model" => body["model"] = json!("porter"),
            "user" => body["safety_identifier"] = json!("ann"),
            "caller" => token = &other,
            "used" => drop(say(&server, &[case, &first, "aside"])),
            _ => {
                let thread = server.get("/v1/runs")[0]["thread"].clone();
                server.rests(&server.submit(json!({"input": "aside", "thread": thread})), "completed");
            }
        }
        let (runs, threads) = counts(&server);
        server.call(token, COMPLETIONS, body).is(200);
        assert_eq!(counts(&server), (runs + 1, threads + 1), "{case}");
        let prompt = last_prompt(&project);
        contains(&prompt, &[&format!("好的 {case}"), "next"]);
        assert!(!prompt.contains("convoke:") && !prompt.contains("aside"), "{case}: {prompt}");
    }
}

#[test]
fn a_question_is_the_reply_and_the_next_message_answers_it() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let question = say(&server, &["ask"]);
    assert_eq!(visible(&question), "发到哪个城市？");
    let answer = post(&server, request(&["ask", &question, "杭州"]));
    // The call that asked the question was counted in the first reply.
    assert_eq!(answer.json()["usage"]["total_tokens"], 12);
    contains(&content(answer), &["好的", "杭州"]);
    assert_eq!(counts(&server), (1, 1));

    contains(&say(&server, &["ask", &question, "上海"]), &["好的 上海"]);
    assert_eq!(counts(&server), (2, 2));
}

#[test]
fn an_approval_is_linked_and_the_thread_continues_once_it_is_settled() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let waiting = say(&server, &["refund"]);
    let link = format!("{}/inbox#item-{}", server.url, text(&server.get("/v1/inbox")[0]["id"]));
    contains(&waiting, &["shop.refund", "{\"amount\":100}", &link]);
    assert!(!waiting.contains("twice"));
    decide(&server, "approve");
    say(&server, &["refund", &waiting, "thanks"]);
    assert_eq!(counts(&server), (2, 1));

    let for_ann = |texts: &[&str]| content(post(&server, with(request(texts), "user", json!("ann"))));
    let waiting = for_ann(&["refund"]);
    for_ann(&["refund", &waiting, "approve"]);
    assert_eq!(project.paid(), ["refund 100"]);
}

#[test]
fn a_message_to_a_waiting_workflow_gets_a_report_and_starts_no_run() {
    for (decision, result) in [("approve", "[receipt.txt]("), ("reject", "The run ")] {
        let project = shop(
            "workflows: {back: {expose: true, steps: {a: {tool: shop.refund, args: {amount: 100}}}, \
             artifacts: {receipt.txt: a.j2}}}",
        );
        project.write("a.j2", "Refunded.");
        let server = Served::start(&project, &[]);
        let say = |texts: &[&str]| content(post(&server, with(request(texts), "model", json!("back"))));
        let waiting = say(&["go"]);
        let still_waiting = say(&["go", &waiting, "别写了"]);
        contains(&still_waiting, &["not passed on", "shop.refund"]);

        decide(&server, decision);
        let mut texts = vec!["go", &waiting, "别写了", &still_waiting, "好了"];
        // A regeneration gets the report too.
        say(&texts);
        let report = say(&texts);
        contains(&report, &["not passed on", result, "starts a new one"]);
        assert_eq!(counts(&server), (1, 1));

        texts.extend([report.as_str(), "again"]);
        assert!(!say(&texts).contains("not passed on"));
        assert_eq!(counts(&server), (2, 1));
    }
}

#[test]
fn an_agents_approved_run_is_reported_once_before_the_next_answer() {
    let project = shop("");
    project.edit("ask_user: true,", "ask_user: true, artifacts: {receipt.txt: a.j2},");
    project.write("a.j2", "Refunded.");
    let server = Served::start(&project, &[]);
    let waiting = say(&server, &["refund"]);
    decide(&server, "approve");
    let answer = text(&server.get("/v1/runs")[0]["output"]);
    let body = with(request(&["refund", &waiting, "批准了"]), "stream", json!(true));
    let reply = streamed_content(&post(&server, body));
    let (earlier, _) = reply.split_once("好的 批准了").unwrap();
    contains(earlier, &[answer.trim(), "[receipt.txt]("]);

    let next = say(&server, &["refund", &waiting, "批准了", &reply, "thanks"]);
    assert!(next.starts_with("好的 thanks"), "{next}");
    assert_eq!(counts(&server), (3, 1));
}

#[test]
fn a_retry_joins_its_first_run_and_a_failure_is_not_to_be_retried() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let first = say(&server, &["pay"]);
    let retried = content(post_with_header(&server, &request(&["pay"]), "x-stainless-retry-count", "1"));
    assert_eq!(visible(&retried), visible(&first));
    assert_eq!((counts(&server), project.paid().len()), ((1, 1), 1));

    for _ in 0..2 {
        post_with_header(&server, &request(&["hi"]), "idempotency-key", "k").is(200);
    }
    assert_error(
        post_with_header(&server, &request(&["ho"]), "idempotency-key", "k"),
        409,
        "refused",
        "another",
    );
    assert_eq!(counts(&server), (2, 2));

    let failed = post(&server, request(&["fail"]));
    assert_eq!(failed.headers["x-should-retry"], "false");
    assert_error(failed, 422, "run_failed", "out of order");
    let streamed = post(&server, with(request(&["fail"]), "stream", json!(true))).is(200);
    assert_eq!(streamed.events().last().unwrap()["error"]["code"], "run_failed");
}

#[test]
fn a_run_outlives_its_connection_and_a_repeat_joins_it() {
    let (project, gate) = shop_with_gate("");
    let server = Served::start(&project, &[]);
    let first = say(&server, &["hello"]);
    let body = with(request(&["hello", &first, "slow"]), "stream", json!(true));
    drop(open(&server, &body));
    let repeat = open(&server, &body);
    assert_eq!(counts(&server), (2, 1));
    gate.open();
    assert_eq!(visible(&streamed_content(&rest_of(repeat).unwrap())), "好的 at last");
}

#[test]
fn a_stream_has_openais_chunks_and_its_marker_continues_the_thread() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let body = with(request(&["一"]), "stream", json!(true));
    let answer = post(&server, with(body, "stream_options", json!({"include_usage": true}))).is(200);
    assert!(answer.text.ends_with("data: [DONE]\n\n"), "{}", answer.text);
    let chunks = answer.events();
    let [opening, .., stop, usage] = &chunks[..] else { panic!("{chunks:?}") };
    assert!(
        chunks.iter().all(|chunk| chunk["id"] == opening["id"] && chunk["object"] == "chat.completion.chunk")
    );
    assert_eq!(opening["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(stop["choices"][0]["finish_reason"], "stop");
    assert_eq!((&usage["choices"], &usage["usage"]["total_tokens"]), (&json!([]), &json!(12)));
    let first = streamed_content(&answer);
    assert_eq!(visible(&first), "好的 一");

    let answer = post(&server, with(request(&["一", &first, "二"]), "stream", json!(true)));
    assert!(answer.events().iter().all(|chunk| chunk["usage"].is_null()));
    assert_eq!(counts(&server), (2, 1));
}

#[test]
fn text_that_breaks_off_is_marked_and_text_that_may_be_sent_back_is_not_streamed() {
    let (project, gate) = shop_with_gate("");
    project.edit("retries: 0", "retries: 1");
    let server = Served::start(&project, &[]);
    let response = open(&server, &with(request(&["break off"]), "stream", json!(true)));
    gate.open();
    let reply = streamed_content(&rest_of(response).unwrap());
    // Between machines, a reply that is withdrawn at once may never be relayed.
    if !project.is_on_postgres() || reply.starts_with("This") {
        assert!(reply.starts_with("This") && reply.contains("is withdrawn"), "{reply}");
    }
    assert!(visible(&reply).ends_with("好的 break off") && reply.matches("好的").count() == 1, "{reply}");
    say(&server, &["break off", &reply, "next"]);
    assert_eq!(counts(&server), (2, 1));

    let body = with(with(request(&["draft"]), "stream", json!(true)), "model", json!("checked"));
    let reply = streamed_content(&post(&server, body));
    assert!(reply.starts_with("好的"), "{reply}");
}

#[test]
fn structured_output_is_fenced_unless_json_is_asked_for_and_a_wait_is_said() {
    let project = shop(
        "workflows:\n  order: {expose: true, steps: {a: {tool: shop.get_order, args: {id: A2}}}}\
         \n  later: {expose: true, steps: {a: {wait_for: shipped}}}",
    );
    let server = Served::start(&project, &[]);
    let to = |model: &str| with(request(&["json"]), "model", json!(model));
    let as_json = |model: &str| -> Value {
        let reply =
            content(post(&server, with(to(model), "response_format", json!({"type": "json_object"}))));
        serde_json::from_str(&reply).unwrap()
    };
    assert!(content(post(&server, to("order"))).starts_with("```json\n{\n  \"status\": \"unpaid\""));
    assert_eq!(as_json("order"), json!({"status": "unpaid", "skus": []}));
    assert_eq!(as_json("clerk"), json!({"city": "杭州"}));
    contains(&content(post(&server, to("later"))), &["waiting for the event `shipped`"]);
    assert_eq!(as_json("later")["run"], server.get("/v1/runs")[0]["run"]);
}

#[test]
fn files_become_attachments_and_a_new_thread_gets_the_earlier_ones() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let data = format!("data:text/plain;base64,{}", BASE64_STANDARD.encode("发票 42"));
    let mut body = request(&["", "I have read it.", "Again."]);
    body["messages"][0]["content"] = json!([
        {"type": "text", "text": "Read this."},
        {"type": "file", "file": {"filename": "note.txt", "file_data": data}},
    ]);
    post(&server, body).is(200);
    contains(&last_prompt(&project), &["Read this.", "note.txt", "发票 42", "Again."]);

    // The URL is the server's own, so it is private unless `allow` lists it.
    let by_url = |server: &Served| {
        let mut body = request(&[""]);
        body["messages"][0]["content"] =
            json!([{"type": "image_url", "image_url": {"url": format!("{}/healthz", server.url)}}]);
        post(server, body)
    };
    assert_error(by_url(&server), 400, "usage", "cannot be fetched");
    let project = shop("server: {allow: [127.0.0.1]}");
    let server = Served::start(&project, &[]);
    contains(&content(by_url(&server)), &["image-1"]);
}

#[test]
fn an_artifact_comes_as_a_link_that_needs_no_token_and_expires() {
    let project = shop(
        "workflows: {report: {expose: true, steps: {a: {tool: shop.echo, args: {value: 好}}}, \
         artifacts: {'报告 1.html': a.j2}}}",
    );
    project.write("a.j2", "<p>{{ output }}</p>");
    let server = Served::start(&project, &[]);
    let reply = content(post(&server, with(request(&["go"]), "model", json!("report"))));
    let (_, rest) = reply.split_once(&format!("[报告 1.html]({}", server.url)).unwrap();
    let path = rest.split(')').next().unwrap();
    let get = |path: &str| server.call("", &format!("GET {path}"), Value::Null);
    let file = get(path).is(200);
    assert_eq!(file.text, "<p>好</p>");
    assert!(file.headers["content-disposition"].to_str().unwrap().starts_with("attachment"));
    assert_error(get(&path[..path.len() - 4]), 404, "not_found", "link");

    let address =
        Address { folder: project.path(".convoke"), url: project.store.clone(), key: None, lease: None };
    let key = EXECUTOR.block_on(async {
        let store = Store::open(address).await.unwrap();
        store.close().await;
        store.sealing_key().unwrap()
    });
    let fields = json!([server.get("/v1/runs")[0]["run"], "报告 1.html", 0]);
    let expired = BASE64_URL_SAFE_NO_PAD.encode(key.seal("download link", fields.to_string().into_bytes()));
    assert_error(get(&format!("/v1/downloads/{expired}")), 410, "expired", "console");
}

#[test]
fn every_refusal_has_openais_shape_and_starts_nothing() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let user = |content: Value| json!([{"role": "user", "content": content}]);
    for (field, value, code, part) in [
        ("tools", json!([{"type": "function", "function": {"name": "f"}}]), "unsupported", "`tools`"),
        ("functions", json!([{"name": "f"}]), "unsupported", "`functions`"),
        ("n", json!(2), "unsupported", "`n`"),
        ("messages", json!([{"role": "tool", "content": "1"}]), "unsupported", "tool call"),
        ("messages", user(json!([{"type": "input_audio"}])), "unsupported", "input_audio"),
        ("messages", json!([]), "usage", "must end with"),
        ("messages", json!("hi"), "usage", "the body is wrong"),
        ("messages", user(json!(1)), "usage", "messages[0]"),
        ("messages", user(json!([{"type": "file", "file": {"file_id": "f"}}])), "usage", "file_data"),
        ("messages", user(json!([{"type": "file", "file": {"file_data": "?"}}])), "usage", "base64"),
    ] {
        assert_error(post(&server, with(request(&["hi"]), field, value)), 400, code, part);
    }
    assert_error(server.call("", COMPLETIONS, request(&["hi"])), 401, "invalid_api_key", "token");
    assert_error(server.call(&server.token, "GET /v1/chat/completions", Value::Null), 405, "usage", "method");
    let cross_site = post_with_header(&server, &request(&["hi"]), "origin", "https://chat.example");
    assert_error(cross_site, 403, "forbidden", "other sites");
    assert_eq!(counts(&server), (0, 0));

    let project = shop("server: {rate: 1/h}");
    let server = Served::start(&project, &[]);
    server.get("/v1/models");
    let limited = post(&server, request(&["hi"]));
    assert!(limited.headers.contains_key("retry-after") && !limited.headers.contains_key("x-should-retry"));
    assert_error(limited, 429, "rate_limit_exceeded", "requests");
}

#[test]
#[ignore = "the first keep-alive of a whole reply comes after 45 seconds"]
fn long_work_keeps_the_connection_alive_and_a_late_failure_is_not_taken_for_an_answer() {
    let (project, gate) = shop_with_gate("");
    let server = Served::start(&project, &[]);
    let streamed = open(&server, &with(request(&["slow"]), "stream", json!(true)));
    let (whole, failing) = std::thread::scope(|scope| {
        let failing = scope.spawn(|| open(&server, &request(&["slow failure"])));
        (open(&server, &request(&["slow"])), failing.join().unwrap())
    });
    gate.open();
    contains(&rest_of(streamed).unwrap().text, &[": keep-alive"]);
    assert_eq!(visible(&content(rest_of(whole).unwrap())), "好的 at last");
    assert!(rest_of(failing).is_err());
    let retried = post_with_header(&server, &request(&["slow failure"]), "x-stainless-retry-count", "1");
    assert_error(retried, 422, "run_failed", "out of order");
    assert_eq!(counts(&server), (3, 3));
}

fn peer(variable: &str) -> String {
    std::env::var(variable).expect("scripts/with-peers sets it")
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn the_official_sdks_hold_a_conversation() {
    for (program, extension) in [(peer("PEER_OPENAI"), "py"), ("node".into(), "mjs")] {
        for mode in ["whole", "stream"] {
            println!("{program} {mode}");
            let project = shop("");
            let server = Served::start(&project, &[]);
            let mut client = Command::new(&program);
            client
                .arg(format!("{}/tests/cli/sdk/client_openai.{extension}", env!("CARGO_MANIFEST_DIR")))
                .args([mode, "你好", "ask", "杭州"])
                .env("OPENAI_BASE_URL", format!("{}/v1", server.url))
                .env("OPENAI_API_KEY", &server.token);
            let seen = Running::start(client).wait().exits(0).json();
            assert_eq!(seen["models"], json!(["clerk", "porter", "checked"]));
            assert_eq!(visible(&text(&seen["replies"][0])), "好的 你好");
            assert_eq!(visible(&text(&seen["replies"][1])), "发到哪个城市？");
            contains(&text(&seen["replies"][2]), &["好的", "杭州"]);
            assert_eq!((&seen["tokens"], &seen["code"]), (&json!([12, 12, 12]), &json!("run_failed")));
            // The three turns are two runs of one thread, and the failure was not retried.
            assert_eq!(counts(&server), (3, 2));
        }
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn the_llm_program_holds_a_conversation() {
    for flags in [&[][..], &["--no-stream"]] {
        let project = shop("");
        let server = Served::start(&project, &[]);
        let model = json!({
            "model_id": "team",
            "model_name": "clerk",
            "api_base": format!("{}/v1", server.url),
            "api_key_name": "convoke",
        });
        project.write("llm/extra-openai-models.yaml", json!([model]).to_string());
        project.write("llm/keys.json", json!({"convoke": server.token}).to_string());
        project.write("typed", "你好\nask\n杭州\nexit\n");
        let mut chat = Command::new(peer("PEER_LLM"));
        chat.args(["chat", "--model", "team"])
            .args(flags)
            .env("LLM_USER_PATH", project.path("llm"))
            .stdin(std::fs::File::open(project.path("typed")).unwrap());
        Running::start(chat).wait().exits(0).says(&["好的 你好", "发到哪个城市？", "杭州"]);
        assert_eq!(counts(&server), (2, 1));
    }
}
