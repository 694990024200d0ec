//! Live text in a run's event stream: replies start, grow, and end or are withdrawn.

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Gate, Project, Reply, new_database, psql, wait_until};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

const WRITER: &str = "agents: {a: {instructions: Write., tools: [shop.text]}}";

/// A client of a run's event stream, with `text=true`.
struct Reader {
    response: reqwest::Response,
    received: Vec<u8>,
}

impl Reader {
    fn join(served: &Served, run: &str) -> Reader {
        let route = format!("GET /v1/runs/{run}/events?text=true");
        let request = served.request(&served.token, &route, &Value::Null).timeout(Duration::from_secs(90));
        let response = EXECUTOR.block_on(async { request.send().await }).expect("the server answers");
        Reader { response, received: Vec::new() }
    }

    /// Returns false at the end of the stream.
    fn read_more(&mut self) -> bool {
        let chunk = EXECUTOR.block_on(self.response.chunk()).expect("the stream goes on");
        self.received.extend(chunk.as_deref().unwrap_or_default());
        chunk.is_some()
    }

    #[track_caller]
    fn wait_for(&mut self, replies: &[&str]) {
        while self.replies() != replies {
            assert!(self.read_more(), "the stream ended with {:?}", self.replies());
        }
    }

    fn read_to_end(&mut self) -> Vec<String> {
        while self.read_more() {}
        self.replies()
    }

    /// The data of the events that have arrived whole.
    fn events(&self) -> Vec<Value> {
        let received = String::from_utf8_lossy(&self.received);
        let whole = received.rsplit_once("\n\n").unwrap_or_default().0;
        Answer { status: 200, headers: Default::default(), text: whole.into() }.events()
    }

    /// Each reply's text, followed by `[ended]` or `[withdrawn]` once it has closed.
    fn replies(&self) -> Vec<String> {
        let mut replies = indexmap::IndexMap::<String, String>::new();
        for event in self.events() {
            let addition = match event["type"].as_str() {
                Some("reply_started") => {
                    assert_eq!(replies.insert(text(&event["reply"]), String::new()), None);
                    continue;
                }
                Some("reply_ended") => "[ended]".to_owned(),
                Some("reply_withdrawn") => "[withdrawn]".to_owned(),
                Some(_) => continue,
                None => text(&event["text"]),
            };
            replies.get_mut(&text(&event["reply"])).expect("the reply has started").push_str(&addition);
        }
        replies.into_values().collect()
    }
}

fn piece(text: &str) -> Value {
    json!({"choices": [{"delta": {"content": text}}]})
}

/// A reply in exactly these pieces. `held_until` holds back all but the first.
fn in_pieces(pieces: &[&str]) -> Reply {
    let end = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    Reply::frames(pieces.iter().copied().map(piece).chain([end]).collect())
}

/// A reply that fails with this message after its text.
fn broken(text: &str, status: u16, message: &str) -> Reply {
    Reply::frames(vec![piece(text), json!({"error": {"code": status, "message": message}})])
}

/// A project whose model gives these replies in order.
fn writer(replies: Vec<Reply>) -> Project {
    let count = AtomicUsize::new(0);
    Project::new(WRITER, move |_| replies[count.fetch_add(1, SeqCst)].clone())
}

/// Starts a run, opens the gate once a reader has joined, and returns that reader after the run has completed.
fn watch(project: &Project, gate: &Gate) -> Reader {
    let served = Served::start(project, &[]);
    let run = served.submit(json!({"input": "Go."}));
    let mut reader = Reader::join(&served, &run);
    gate.open();
    reader.read_to_end();
    served.rests(&run, "completed");
    reader
}

#[test]
fn a_reply_is_withdrawn_whenever_the_model_is_asked_again() {
    let fallback = "fallback: spare, retries: 0, price: {input: 1, output: 2}}\
        \n  spare: {provider: openai, model: spare, base_url: '${MOCK}/v1', retries: 0";
    let refusal = "Unsupported parameter: 'temperature' is not supported with this model.";
    let cut_off = json!({"choices": [{"delta": {}, "finish_reason": "length"}]});
    for (settings, first) in [
        ("retries: 1", broken("Refund is 10", 503, "Overloaded.")),
        (fallback, broken("Refund is 10", 503, "Overloaded.")),
        ("retries: 0, temperature: 0.5", broken("Refund is 10", 400, refusal)),
        ("retries: 0", Reply::frames(vec![piece("Refund is 10"), cut_off])),
    ] {
        let gate = Gate::new();
        let project = writer(vec![first.held_until(&gate), Reply::text("Refund is 25.")]);
        project.edit("retries: 0", settings);
        let replies = watch(&project, &gate).replies();
        assert_eq!(replies, ["Refund is 10[withdrawn]", "Refund is 25.[ended]"], "with {settings}");
    }
}

#[test]
fn a_canceled_call_withdraws_its_reply() {
    let project = writer(vec![in_pieces(&["Refund is", " 25."]).held_until(&Gate::new())]);
    let served = Served::start(&project, &[]);
    let run = served.submit(json!({"input": "Go."}));
    let mut reader = Reader::join(&served, &run);
    reader.wait_for(&["Refund is"]);
    served.call(&served.token, &format!("POST /v1/runs/{run}/cancel"), Value::Null).is(200);
    assert_eq!(reader.read_to_end(), ["Refund is[withdrawn]"]);
}

#[test]
fn a_summary_is_not_streamed() {
    let gate = Gate::new();
    let held = gate.clone();
    let summaries = AtomicUsize::new(0);
    let project = Project::new(WRITER, move |seen| {
        if seen.system.starts_with("You write notes") {
            summaries.fetch_add(1, SeqCst);
            Reply::text("Notes so far.")
        } else if summaries.load(SeqCst) == 0 {
            let page = format!("Page {}. ", seen.turn);
            Reply::call("shop__text", json!({"text": page, "times": 250})).held_until(&held)
        } else {
            Reply::text("Done.")
        }
    });
    project.edit("retries: 0", "context: 4000");
    assert_eq!(watch(&project, &gate).replies(), ["Done.[ended]"]);
}

#[test]
fn a_late_reader_gets_the_open_reply_so_far_and_no_finished_one() {
    let gate = Gate::new();
    let project = writer(vec![
        Reply::text("Let me look.").and_call("shop__text", json!({"text": "25", "times": 1})),
        in_pieces(&["退款是", " 25 元。"]).held_until(&gate),
    ]);
    let served = Served::start(&project, &[]);
    let run = served.submit(json!({"input": "Go."}));
    wait_until("the second reply is asked for", || project.model.requests().len() == 2);
    Reader::join(&served, &run).wait_for(&["退款是"]);

    let mut late = Reader::join(&served, &run);
    late.wait_for(&["退款是"]);
    gate.open();
    assert_eq!(late.read_to_end(), ["退款是 25 元。[ended]"]);
    let events = late.events();
    let last = |kind: &str| events.iter().rposition(|event| event["type"] == kind).unwrap();
    assert!(last("reply_ended") < last("model_replied"));
    assert!(Reader::join(&served, &run).read_to_end().is_empty());
}

#[test]
fn a_secret_is_masked_across_pieces_and_a_withdrawn_reply_keeps_its_start_back() {
    let gate = Gate::new();
    let project = writer(vec![
        broken("It is blue$sk", 503, "Overloaded.").held_until(&gate),
        in_pieces(&["It is blue", "$sky", "42, or blue"]),
    ]);
    project.edit("retries: 0", "retries: 1, api_key: '${KEY}'");
    project.write(".env", project.read(".env") + "KEY='blue$sky42'\n");
    assert_eq!(watch(&project, &gate).replies(), ["It is [withdrawn]", "It is [secret], or blue[ended]"]);
}

#[test]
fn in_json_mode_only_the_answer_is_streamed() {
    let gate = Gate::new();
    let call = r#"{"calls": [{"tool": "shop__text", "args": {"text": "25", "times": 1}}]}"#;
    let project = writer(vec![
        Reply::text(call).held_until(&gate),
        Reply::text(r#"{"calls": [{"tool": "reply", "args": {"text": "It is \"25\"."}}]}"#),
    ]);
    project.edit("retries: 0", "retries: 0, tool_mode: json");
    assert_eq!(watch(&project, &gate).replies(), ["It is \"25\".[ended]"]);
}

#[test]
fn thinking_without_an_opening_tag_is_replaced_by_the_answer() {
    let gate = Gate::new();
    let project = writer(vec![in_pieces(&["Lyon? No.\n", "</think>\nParis"]).held_until(&gate)]);
    assert_eq!(watch(&project, &gate).replies(), ["Lyon? No.\n</think>\nParis[withdrawn]", "Paris[ended]"]);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn text_crosses_machines_and_a_killed_workers_reply_is_withdrawn() {
    let gate = Gate::new();
    let mut project = writer(vec![
        in_pieces(&["Refund is 10", "."]).held_until(&Gate::new()),
        in_pieces(&["退款是", " 25 元。"]).held_until(&gate),
    ]);
    let database = new_database();
    project.store = Some(database.clone());
    let front = Served::start(&project, &["--workers", "0"]);
    let killed = Served::of("worker", &project, &[], &[]);
    let run = front.submit(json!({"input": "Go."}));
    let mut early = Reader::join(&front, &run);
    early.wait_for(&["Refund is 10"]);

    drop(killed);
    let _replacement = Served::of("worker", &project, &[], &[]);
    early.wait_for(&["Refund is 10[withdrawn]", "退款是"]);
    // The late reader must join clearly after the second reply's start, by the database's clock.
    let age = "SELECT extract(epoch FROM now()) * 1000 - max(time) > 1000 FROM convoke.live_text";
    wait_until("the rows are a second old", || psql(&database, age) == "t");
    let mut late = Reader::join(&front, &run);
    late.wait_for(&["退款是"]);

    gate.open();
    assert_eq!(early.read_to_end(), ["Refund is 10[withdrawn]", "退款是 25 元。[ended]"]);
    assert_eq!(late.read_to_end(), ["退款是 25 元。[ended]"]);
}
