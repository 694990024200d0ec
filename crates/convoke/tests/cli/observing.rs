//! `stats`, `show --graph`, metrics, logs and traces.

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Project, Reply, wait_until};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

#[test]
fn stats_add_up_and_name_the_tools_that_are_unused_or_misused() {
    let cluster = "
        entry: clerk
        skills: skills
        agents:
          clerk: {instructions: Clerk., tools: [shop.pay, shop.echo, shop.text], skills: [paying], review: judge}
          judge: {instructions: Judge.}";
    let project = Project::new(cluster, |seen| {
        match role(seen) {
            ("Judge", _) => {
                Reply::call("finish", json!({"approved": seen.task.contains("second"), "feedback": "Again."}))
            }
            (_, 0) => Reply::call("shop__pay", json!({"amount": "ten"})).and_call("shop_pay", json!({})),
            (_, 1) => Reply::call("load_skill", json!({"name": "paying"}))
                .and_call("shop__pay", json!({"amount": 10})),
            (_, 2) => Reply::text("first"),
            _ => Reply::text("second"),
        }
        .usage(100, 10)
    });
    skill(&project, "paying", "", "Pay.");
    (0..2).for_each(|_| drop(project.run(0)));
    let stats = project.json(0, &["stats"]);
    let tally = |kind: &str, name: &str| {
        ["count", "input_tokens", "rejected_reviews"].map(|key| stats[kind][name][key].as_u64().unwrap())
    };
    assert_eq!(
        [tally("agents", "clerk"), tally("agents", "judge"), tally("models", "default")],
        [[2, 800, 2], [4, 400, 0], [12, 1200, 0]]
    );
    assert_eq!([tally("skills", "paying"), tally("tools", "shop.pay")], [[2, 800, 2], [2, 0, 0]]);
    assert_eq!(stats["unused_tools"], json!({"clerk": ["shop.echo", "shop.text"]}));
    let wrong: Vec<_> = list(&stats["wrong_calls"])
        .iter()
        .map(|it| json!([it["tool"], it["why"], it["count"], it["examples"][0]["args"]]))
        .collect();
    assert_eq!(
        json!(wrong),
        json!([
            ["shop.pay", "bad_arguments", 2, r#"{"amount":"ten"}"#],
            ["shop_pay", "unknown_tool", 2, "{}"]
        ])
    );
    let share = |key: &str| stats["prompts"]["clerk"][key].as_u64().unwrap();
    assert!(
        share("measured") == 8
            && 0 < share("skill_descriptions")
            && share("skill_descriptions") < share("tool_descriptions")
            && share("tool_descriptions") < share("tokens")
    );
    project.convoke(&["stats", "--run", "last"]).exits(0).says(&[
        "1 run\n",
        "TOOLS NEVER USED",
        "unknown_tool",
    ]);
}

#[test]
fn a_graph_has_every_step_and_its_needs() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {tool: shop.echo, for_each: [1, 2]}, 退款: {needs: a, tool: shop.refund, \
         args: {amount: 1}}, c: {after: 退款, emit: 'x\"]'}}}}",
    );
    project.run(3);
    insta::assert_snapshot!(project.convoke(&["show", "last", "--graph"]).exits(0).stdout);
}

#[test]
fn escape_codes_from_a_model_reach_no_terminal() {
    const CODES: &str = "\u{1b}[2K\u{9b}1A\r\u{202e}";
    let project = Project::new("agents: {a: {instructions: A., tools: [shop.refund]}}", |_| {
        Reply::call("shop__refund", json!({"amount": 1, "note": CODES})).and_call(CODES, json!({}))
    });
    for command in [
        &["run", CODES][..],
        &["inbox"],
        &["show", "last"],
        &["runs"],
        &["events", "last"],
        &["audit"],
        &["stats"],
        &["stats", "--json"],
    ] {
        let Done { stdout, stderr, .. } = project.convoke(command);
        assert!(!(stdout + &stderr).contains(['\u{1b}', '\u{9b}', '\r', '\u{202e}']), "{command:?}");
    }
    project.convoke(&["inbox"]).says(&[r"\u001b[2K\u009b1A\r\u202e"]);
}

#[test]
fn metrics_and_logs_follow_the_runs() {
    let project = desk("");
    let server = Served::start(&project, &[]);
    let run = server.submit(json!({"input": "a private word"}));
    let tokens = server.rests(&run, "completed")["usage"]["input_tokens"].take();
    server.rests(&server.submit(json!({"input": "refund"})), "input_required");
    let metrics = server.call(&server.token, "GET /metrics", Value::Null).is(200).text;
    let tokens =
        tokens.as_u64().unwrap() + server.get("/v1/runs")[0]["usage"]["input_tokens"].as_u64().unwrap();
    let lines = [
        "convoke_queue_depth 0",
        r#"convoke_tasks{state="input_required"} 1"#,
        r#"convoke_inbox_items{kind="approval"} 1"#,
        r#"convoke_run_seconds_count{to="clerk",state="completed"} 1"#,
        r#"convoke_run_seconds_bucket{le="40.96",to="clerk",state="completed"} 1"#,
        &format!(r#"convoke_tokens_total{{agent="clerk",model="default",direction="input"}} {tokens}"#),
    ];
    contains(&metrics, &lines);
    let logged: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let own: Vec<_> = logged
        .iter()
        .filter(|line| line["run"] == run && line["task"] == "main" && text(&line["trace_id"]).len() == 32)
        .collect();
    assert!(own.len() == 2 && !server.log().contains("private"), "{logged:?}");
}

fn collector() -> (String, Arc<Mutex<Vec<Span>>>) {
    let (spans, socket) = (
        Arc::new(Mutex::new(Vec::new())),
        EXECUTOR.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("a free port"),
    );
    let (url, kept) = (format!("http://{}", socket.local_addr().expect("it is bound")), spans.clone());
    let receive = async move |body: axum::body::Bytes| {
        let resources = ExportTraceServiceRequest::decode(body).expect("the body is OTLP").resource_spans;
        kept.lock()
            .expect("no test has panicked")
            .extend(resources.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans));
    };
    EXECUTOR.spawn(
        axum::serve(socket, axum::Router::new().route("/v1/traces", axum::routing::post(receive)))
            .into_future(),
    );
    (url, spans)
}

#[test]
fn one_trace_covers_two_clusters_and_a_restart() {
    let ((url, spans), warehouse) = (collector(), desk(""));
    let server = Served::with(&warehouse, &[], &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url)]);
    let far = format!("agents: {{far: {{a2a: '{}', token: {}}}}}", server.url, server.token);
    let project = unscripted(&format!(
        "entry: w\n{far}\
         \nworkflows: {{w: {{steps: {{a: {{tool: shop.echo}}, b: {{needs: a, agent: far, task: ask}}}}}}}}"
    ));
    let traced = |args: &[&str], code| {
        let mut command = project.command(args);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &url);
        Running::start(command).wait().exits(code);
    };
    traced(&["run"], 3);
    project.json(0, &["answer", &project.item("question"), "a private word"]);
    traced(&["resume"], 0);
    wait_until("the other cluster has exported", || {
        spans.lock().unwrap().iter().any(|span| span.name == "invoke_agent clerk")
    });
    let spans = spans.lock().unwrap();
    let parent = |span: &Span| {
        spans
            .iter()
            .find(|other| other.span_id == span.parent_span_id && other.trace_id == span.trace_id)
            .map_or("", |other| &other.name)
    };
    let mut edges: Vec<_> = spans.iter().map(|span| format!("{} > {}", parent(span), span.name)).collect();
    edges.sort();
    let wanted = [
        " > invoke_workflow w",
        "invoke_agent clerk > chat scripted",
        "invoke_agent clerk > chat scripted",
        "invoke_agent far > invoke_agent clerk",
        "invoke_workflow w > invoke_agent far",
        "invoke_workflow w > step shop.echo",
        "step shop.echo > execute_tool shop.echo",
    ];
    assert_eq!(edges, wanted);
    assert!(
        format!("{spans:?}").contains("gen_ai.usage.input_tokens")
            && !format!("{spans:?}").contains("private")
    );
}

#[test]
fn prompts_are_in_a_trace_when_they_are_asked_for() {
    let ((url, spans), project) = (collector(), desk(""));
    let mut command = project.command(&["run", "a private word"]);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        .env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
    Running::start(command).wait().exits(0);
    contains(
        &format!("{:?}", spans.lock().unwrap()),
        &["gen_ai.input.messages", r#"\"content\":\"a private word\""#, "Clerk."],
    );
}
