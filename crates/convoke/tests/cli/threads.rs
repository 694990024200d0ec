//! A thread's history, and listing and deleting threads.

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Gate, Project, ReceivedRequest, Reply, wait_until};
use serde_json::json;

const AGENT: &str = "agents: {a: {instructions: A., tools: [shop.echo, shop.pay, shop.refund]}}";

/// The request's messages as `role: text`, without the system message.
pub(crate) fn conversation(seen: &ReceivedRequest) -> Vec<String> {
    let messages = list(&seen.body["messages"]).into_iter().filter(|message| message["role"] != "system");
    messages
        .map(|message| {
            format!("{}: {}", text(&message["role"]), message["content"].as_str().unwrap_or_default())
        })
        .collect()
}

fn latest(project: &Project) -> Vec<String> {
    conversation(project.model.requests().last().expect("the model was called"))
}

fn say(project: &Project, code: i32, words: &str) -> serde_json::Value {
    project.json(code, &["run", "--thread", "t", words])
}

#[test]
fn earlier_turns_of_its_own_thread_come_as_messages_before_the_new_one() {
    let project = Project::new(AGENT, |seen| Reply::text(format!("re {}", seen.last_message)));
    for (thread, input) in [("t", "一"), ("other", "secret"), ("t", "二"), ("t", "三")] {
        project.json(0, &["run", "--thread", thread, input]);
    }
    assert_eq!(
        latest(&project),
        ["user: 一", "assistant: re 一", "user: 二", "assistant: re 二", "user: 三"]
    );
    assert_eq!(list(&project.json(0, &["runs", "--thread", "t"])).len(), 3);
    project.json(0, &["replay", "last"]);

    let alone = project.json(0, &["run", "Alone."]);
    assert_eq!(alone["thread"], alone["run"]);
    project.json(0, &["run", "--thread", &text(&alone["run"]), "More."]);
    assert_eq!(latest(&project), ["user: Alone.", "assistant: re Alone.", "user: More."]);
}

#[test]
fn failed_and_canceled_turns_are_in_the_history_and_marked() {
    let project = Project::new(AGENT, |seen| match seen.last_message.as_str() {
        "Break." => Reply::error(400, "bad request"),
        "Refund 7." => Reply::call("shop__refund", json!({"amount": 7})),
        _ => Reply::text("ok"),
    });
    say(&project, 1, "Break.");
    say(&project, 3, "Refund 7.");
    project.json(0, &["cancel", "last"]);
    // After a cancel, a message stays in the history and starts nothing.
    assert_eq!(project.json(0, &["tell", "last", "Never mind."])["state"], "canceled");
    say(&project, 0, "Carry on, but add a due date.");
    let history = latest(&project).join("\n");
    contains(
        &history,
        &[
            "user: Break.\nassistant: [This turn failed",
            "user: Refund 7.\nassistant: [This turn was canceled",
            "Never mind.",
        ],
    );
    assert_eq!(list(&project.json(0, &["runs"])).len(), 3);
}

#[test]
fn a_follow_up_reads_an_earlier_result_and_file_without_calling_again() {
    let project = Project::new(AGENT, |seen| match seen.last_message.as_str() {
        first if first.starts_with("Look.") => Reply::call("shop__echo", json!({"value": "库存 42"})),
        last if last.ends_with("Again?") => Reply::call("read_result", json!({"handle": "turn.1/result.1"}))
            .and_call("read_result", json!({"handle": "turn.1/file.1", "search": "THE END"}))
            .and_call("read_result", json!({"handle": "turn.2"})),
        _ if seen.results.len() == 3 => Reply::text(seen.results.join("\n")),
        _ => Reply::text("seen"),
    });
    project.write("notes.txt", "word ".repeat(5_000) + "THE END");
    project.json(0, &["run", "--thread", "t", "Look.", "--attach", "notes.txt"]);
    let answer = text(&say(&project, 0, "Again?")["output"]);
    contains(&answer, &["库存 42", "word THE END", "there is no result with the handle \"turn.2\""]);
    contains(
        &latest(&project).join("\n"),
        &[r#""turn.1/result.1": shop__echo {"value":"库存 42"}"#, "turn.1/file.1"],
    );
    assert_eq!(project.calls("echo"), 1);
    project.json(0, &["replay", "last"]);
}

#[test]
fn an_image_that_a_provider_refused_is_not_sent_with_later_turns() {
    let project = Project::new(AGENT, |seen| {
        let has_image = seen.body.to_string().contains("image_url");
        if has_image && seen.last_message.contains("bad.png") {
            Reply::error(400, "no")
        } else {
            Reply::text(has_image.to_string())
        }
    });
    project.edit("model: scripted", "model: scripted, images: true");
    for (thread, code, is_resent) in [("good", 0, "true"), ("bad", 1, "false")] {
        let name = format!("{thread}.png");
        project.write(&name, b"\x89PNG\r\n\x1a\n\0");
        project.json(code, &["run", "--thread", thread, "Look.", "--attach", &name]);
        assert_eq!(project.json(0, &["run", "--thread", thread, "And?"])["output"], is_resent);
    }
}

fn is_summary(seen: &ReceivedRequest) -> bool {
    seen.system.starts_with("You write notes")
}

#[test]
fn turns_that_outgrow_the_window_are_summarised_once_and_stay_in_reach() {
    let project = Project::new(AGENT, |seen| match seen.last_message.as_str() {
        _ if is_summary(seen) => Reply::text("NOTES"),
        "First?" => Reply::call("read_result", json!({"handle": "request.1"})),
        _ if !seen.results.is_empty() => Reply::text(&seen.results[0]),
        _ => Reply::text("answer ".repeat(200)),
    });
    project.edit("model: scripted", "model: scripted, context: 8000");
    for turn in 1..=24 {
        say(&project, 0, &format!("Question {turn}."));
    }
    let summaries: Vec<_> = project.model.requests().into_iter().filter(is_summary).collect();
    assert!((1..=4).contains(&summaries.len()), "{} summaries", summaries.len());
    for turn in 1..=24 {
        let question = format!("Question {turn}.");
        let summarised = summaries.iter().filter(|seen| seen.task.contains(&question)).count();
        let shown = latest(&project).iter().filter(|message| message.ends_with(&question)).count();
        assert_eq!(summarised + shown, 1, "{question}");
    }
    contains(&latest(&project)[0], &["Notes on turns 1 to", "NOTES"]);
    contains(&text(&say(&project, 0, "First?")["output"]), &["Question 1."]);
}

#[test]
fn a_long_thread_costs_no_more_for_each_turn_than_one_of_a_hundred() {
    let project = Project::new(AGENT, |seen| Reply::text(if is_summary(seen) { "NOTES" } else { "ok" }));
    let served = Served::start(&project, &[]);
    for _ in 0..210 {
        let sent = served
            .call(&served.token, "POST /v1/threads/t/messages", json!({"input": "Next."}))
            .is(202)
            .json();
        served.rests(&text(&sent["run"]), "completed");
    }
    let sizes: Vec<_> = project
        .model
        .requests()
        .iter()
        .filter(|seen| !is_summary(seen))
        .map(|seen| conversation(seen).len())
        .collect();
    assert_eq!((sizes.len(), sizes[100]), (210, 201));
    assert!(sizes.iter().all(|size| *size <= 202), "{sizes:?}");
    assert_eq!(project.model.requests().iter().filter(|seen| is_summary(seen)).count(), 3);
}

#[test]
fn a_workflows_agents_get_the_thread_as_text_and_a_plans_delegates_get_none() {
    let cluster = "agents: {lead: {instructions: Lead., delegates: [a]}, a: {instructions: A.}}
workflows: {w: {steps: {s: {agent: a, task: Do it.}}}}";
    let project = Project::new(cluster, |seen| match role(seen).0 {
        "Lead" => Reply::call(
            "plan",
            json!({"steps": [{"id": "s", "agent": "a", "task": "Do it."}], "result": "s"}),
        ),
        _ => Reply::text("done"),
    });
    for (to, input) in [("w", "One."), ("w", "Two."), ("lead", "Three.")] {
        project.json(0, &["run", "--thread", "t", "--to", to, input]);
    }
    let tasks: Vec<_> = asked(&project, "A.").into_iter().map(|seen| seen.task).collect();
    assert!(tasks[1].ends_with("Earlier in this conversation:\nRequest: One.\nAnswer: done"), "{}", tasks[1]);
    assert_eq!(tasks[2], "Do it.\n\nThe original request: Three.");
}

#[test]
fn threads_are_listed_shown_and_deleted_with_all_that_they_hold() {
    let gate = Gate::new();
    let held = gate.clone();
    let project = Project::new(AGENT, move |seen| match seen.last_message.as_str() {
        "Slow." => Reply::text("ok").held_until(&held),
        _ => Reply::text("ok"),
    });
    let served = Served::start(&project, &[]);
    let post = |thread: &str, body| {
        served.call(&served.token, &format!("POST /v1/threads/{thread}/messages"), body).is(202).json()
    };
    let file = json!([{"name": "a.txt", "base64": "UFJJVkFURS1GSUxF"}]);
    served.rests(
        &text(&post("周报", json!({"input": "PRIVATE-WORDS", "attachments": file}))["run"]),
        "completed",
    );
    served.rests(&text(&post("other", json!({"input": "Kept."}))["run"]), "completed");
    let slow = text(&post("周报", json!({"input": "Slow."}))["run"]);
    wait_until("the model has it", || project.model.requests().len() == 3);

    let listed = list(&served.get("/v1/threads"));
    let rows: Vec<_> =
        listed.iter().map(|thread| json!([thread["thread"], thread["turns"], thread["title"]])).collect();
    assert_eq!(rows, [json!(["周报", 2, "PRIVATE-WORDS"]), json!(["other", 1, "Kept."])]);
    assert_eq!(list(&served.get(&format!("/v1/threads?before={slow}"))).len(), 1);
    assert_eq!(served.get("/v1/threads/周报")["runs"][1]["run"], slow);
    project.convoke(&["threads"]).exits(0).says(&["周报", "PRIVATE-WORDS"]);
    project.convoke(&["threads", "周报"]).exits(0).says(&["> PRIVATE-WORDS\nok"]);

    contains(
        &served.call(&served.token, "DELETE /v1/threads/周报", json!(null)).is(409).text,
        &["Cancel it first"],
    );
    gate.open();
    served.rests(&slow, "completed");
    assert_eq!(
        list(&served.call(&served.token, "DELETE /v1/threads/周报", json!(null)).is(200).json()["deleted"])
            .len(),
        2
    );
    served.call(&served.token, "GET /v1/threads/周报", json!(null)).is(404);
    served.rests(&text(&post("周报", json!({"input": "New."}))["run"]), "completed");
    assert_eq!(latest(&project), ["user: New."]);
    project.json(0, &["threads", "other", "--delete"]);
    assert_eq!(list(&project.json(0, &["runs"])).len(), 1);
}

#[test]
fn deleting_a_thread_removes_the_results_that_it_cached() {
    let project = unscripted("workflows: {w: {steps: {a: {tool: shop.echo, cache: 1h}}}}");
    say(&project, 0, "One.");
    say(&project, 0, "Two.");
    assert_eq!(project.calls("echo"), 1);
    project.json(0, &["threads", "t", "--delete"]);
    say(&project, 0, "Three.");
    assert_eq!(project.calls("echo"), 2);
}
