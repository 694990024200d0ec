//! The `knowledge` server, citations, and `recall` by meaning.

mod citations;
mod index;

use crate::team::*;
use axum::http::StatusCode;
use convoke_testkit::{Project, ReceivedRequest, Reply, wait_until};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

/// Each is one dimension of the mock's vectors, with the words that mean it.
const MEANINGS: [&[&str]; 3] = [&["leave", "holiday", "年假"], &["hotel", "住宿"], &["coffee", "咖啡"]];

#[derive(Default)]
struct EmbeddingLog {
    texts: Vec<String>,
    /// A request with this word is refused.
    refused: Option<&'static str>,
    /// A request with this word gets no reply.
    stalled: Option<&'static str>,
}

/// Serves OpenAI's embeddings API until the tests end. Returns the `embeddings` key that names it.
fn embedding_model() -> (String, Arc<Mutex<EmbeddingLog>>) {
    let log = Arc::new(Mutex::new(EmbeddingLog::default()));
    let shared = log.clone();
    let embed = async move |body: String| {
        let texts: Vec<_> =
            list(&serde_json::from_str::<Value>(&body).expect("JSON")["input"]).iter().map(text).collect();
        let has = |word: Option<&str>| word.is_some_and(|word| body.contains(word));
        shared.lock().expect("the log").texts.extend(texts.clone());
        if has(shared.lock().expect("the log").stalled) {
            std::future::pending::<()>().await;
        }
        if has(shared.lock().expect("the log").refused) || texts.len() > 10 {
            return (StatusCode::BAD_REQUEST, json!({"error": {"message": "not today"}}).to_string());
        }
        let vector = |text: &String| {
            MEANINGS.map(|words| 0.01 + f32::from(words.iter().any(|word| text.contains(word))))
        };
        let data: Vec<_> = texts
            .iter()
            .enumerate()
            .rev()
            .map(|(index, text)| json!({"index": index, "embedding": vector(text)}))
            .collect();
        (StatusCode::OK, json!({"data": data}).to_string())
    };
    let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("a port");
    let key = format!(
        "embeddings: {{model: small, base_url: 'http://{}/v1'}}\n",
        listener.local_addr().expect("a port")
    );
    listener.set_nonblocking(true).expect("a port");
    std::thread::spawn(move || {
        let app = axum::Router::new().route("/v1/embeddings", axum::routing::post(embed));
        let serve =
            async { axum::serve(tokio::net::TcpListener::from_std(listener).expect("a port"), app).await };
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a server")
            .block_on(serve)
            .expect("a server");
    });
    (key, log)
}

/// A project with the server `docs` and two documents.
fn with_documents(
    cluster: &str,
    script: impl Fn(&ReceivedRequest) -> Reply + Send + Sync + 'static,
) -> Project {
    let project = Project::new(
        &format!(
            "mcp_servers: {{docs: {{builtin: knowledge, root: docs}}, files: {{builtin: files}}}}\n{cluster}"
        ),
        script,
    );
    project.write(
        "docs/hr/leave.md",
        "# Annual leave\n\nStaff get fifteen days of leave.\n\n# Form\n\nUse form HR-2041.",
    );
    project.write("docs/差旅.txt", "住宿标准为每晚 450 元。");
    project
}

#[test]
fn recall_finds_a_fact_in_other_words_and_embeds_it_once() {
    let (embeddings, log) = embedding_model();
    let project = Project::new(
        &format!("{embeddings}agents: {{a: {{instructions: A., memory: true}}}}"),
        |seen| match (seen.task.split_once(' ').unwrap(), seen.turn) {
            (("remember", fact), 0) => Reply::call("remember", json!({"text": fact})),
            ((_, query), 0) => Reply::call("recall", json!({"query": query})),
            _ => Reply::text(&seen.last_message),
        },
    );
    let say = |request| text(&project.json(0, &["run", request])["output"]);
    say("remember 她喝咖啡不加糖");
    say("remember The hotel must be quiet");
    for _ in 0..2 {
        assert!(say("recall coffee").starts_with(r#"[{"text":"她喝咖啡不加糖""#));
    }
    assert_eq!(log.lock().unwrap().texts.iter().filter(|text| text.contains("咖啡")).count(), 1);
    log.lock().unwrap().refused = Some("quiet");
    contains(&say("recall quiet"), &["by words alone", "not today", "The hotel must be quiet"]);
}

#[test]
fn the_example_answers_a_follow_up_and_writes_a_report_with_its_sources() {
    let project = Project::new("", |seen| {
        let finding = || format!("成都每晚 480 元 [{}]。", citations::first_id(seen));
        match (seen.system.starts_with("You write"), seen.results.len()) {
            (true, _) => Reply::text(format!("# 住宿\n\n{}", seen.task.lines().next().unwrap())),
            (_, 0) => Reply::call("handbook__search", json!({"query": "成都 住宿 上限"})),
            (_, 1) if seen.body.to_string().contains("写成报告") => {
                Reply::call("plan", json!({"steps": [{"id": "w", "agent": "writer", "task": finding()}]}))
            }
            _ => Reply::text(finding()),
        }
    });
    project.convoke(&["init", "knowledge", "team"]).exits(0);
    let model = format!("CONVOKE_MODEL=openai/scripted\nOPENAI_BASE_URL={}/v1\n", project.model.url());
    project.write("team/.env", model + "CONVOKE_EMBEDDINGS=none\n");
    assert_eq!(project.json(0, &["knowledge", "index", "-f", "team"])[0]["not_read"], json!([]));
    for request in ["去成都住宿多少钱？", "写成报告"] {
        let run = project.json(0, &["run", "-f", "team", "--thread", "t", "--out", "out", request]);
        assert_eq!(run["output"], "成都每晚 480 元 [1]。\n\n来源：\n- [1] 差旅报销制度.pdf，第 1 页");
    }
    project.set_cluster("mcp_servers: {f: {builtin: files, root: out}}\nagents: {a: {instructions: A.}}");
    project
        .convoke(&["mcp", "call", "f.read", r#"{"path": "report.docx"}"#])
        .says(&["## 来源", "差旅报销制度.pdf，第 1 页"]);
}
