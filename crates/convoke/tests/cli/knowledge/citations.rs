//! Citing passages, and the `cited` check.

use super::*;
use crate::served::Served;

const ANSWER: &str = "You get 15 days [1].\n\nSources:\n- [1] hr/leave.md, Annual leave";

/// The first id that the model has been shown.
pub(super) fn first_id(seen: &ReceivedRequest) -> String {
    let shown = format!("{} {}", seen.results.concat(), seen.task);
    regex::Regex::new(r"\bp[0-9a-f]{6}\b").expect("a pattern").find(&shown).expect("an id").as_str().into()
}

fn search() -> Reply {
    Reply::call("docs__search", json!({"query": "leave days"}))
}

fn answer(seen: &ReceivedRequest) -> Reply {
    Reply::text(format!("You get 15 days [{}].", first_id(seen)))
}

#[test]
fn an_answer_is_sent_back_until_its_passage_supports_it() {
    let project = with_documents(
        "embeddings: none\nagents: {a: {instructions: A., tools: [docs], checks: [cited]}}",
        |seen| match seen.turn {
            0 => Reply::text("The documents do not say [not found]."),
            1 => search(),
            2 => Reply::text("You get 15 days."),
            3 => Reply::text("You get 15 days [p123456]."),
            4 => Reply::text(format!("You get 二十天 [{}].", first_id(seen))),
            _ => answer(seen),
        },
    );
    assert_eq!(project.run(0)["output"], ANSWER);
    let requests = project.model.requests();
    for (turn, part) in
        [(1, "Search before"), (3, "cites nothing"), (4, "`p123456`"), (5, "`二十` is not in")]
    {
        contains(&requests[turn].last_message, &[part]);
    }
    let ended = project.events().into_iter().rfind(|event| event["type"] == "task_ended").unwrap();
    contains(&text(&ended["passages"][0]["text"]), &["fifteen days"]);
    project.convoke(&["replay", "last"]).exits(0);
}

#[test]
fn citations_pass_from_a_researcher_to_a_writer_and_its_file_and_to_the_planner() {
    let cluster = "embeddings: none\nentry: lead\nagents:
  lead: {instructions: Lead., delegates: [finder, writer], checks: [{cited: true}]}
  finder: {description: Finds., instructions: Find., tools: [docs]}
  writer: {description: Writes., instructions: Write., tools: [files], checks: [cited], deliver: [r.md]}";
    let project = with_documents(cluster, |seen| match role(seen) {
        ("Lead", 0) => {
            let steps = json!([{"id": "a", "agent": "finder", "task": "Find."}, {"id": "b", "agent": "writer", "task": "Write.", "needs": ["a"]}]);
            Reply::call("plan", json!({"steps": steps}))
        }
        ("Find", 0) => search(),
        ("Write", 0) => Reply::call(
            "files__write",
            json!({"path": "r.md", "content": format!("15 days [{}]", first_id(seen))}),
        ),
        _ => answer(seen),
    });
    assert_eq!(project.json(0, &["run", "Go.", "--out", "out"])["output"], ANSWER);
    assert_eq!(project.read("out/r.md"), "15 days [1]\n\n## Sources\n\n- [1] hr/leave.md, Annual leave");
    contains(&asked(&project, "Write")[0].task, &["Staff get fifteen days"]);
}

#[test]
fn a_structured_answer_has_its_sources_in_place() {
    let cluster = "embeddings: none\nagents: {a: {instructions: A., tools: [docs], output: {type: object}, checks: [cited]}}";
    let project = with_documents(cluster, |seen| match seen.turn {
        0 => search(),
        turn => Reply::call("finish", json!({"days": 13 + turn, "source": format!("[{}]", first_id(seen))})),
    });
    assert_eq!(project.run(0)["output"], json!({"days": 15, "source": "[hr/leave.md Annual leave]"}));
}

#[test]
fn a_chat_app_is_streamed_numbers_and_then_the_sources() {
    let cluster = "embeddings: none\nagents: {a: {instructions: A., tools: [docs]}}";
    let project = with_documents(cluster, |seen| if seen.turn == 0 { search() } else { answer(seen) });
    let server = Served::start(&project, &[]);
    let body = json!({"model": "a", "stream": true, "messages": [{"role": "user", "content": "Days?"}]});
    let stream = server.call(&server.token, "POST /v1/chat/completions", body).is(200).text;
    let chunks =
        stream.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let content: String = chunks
        .filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str().map(String::from))
        .collect();
    assert!(content.starts_with(ANSWER), "{content}");
}

#[test]
fn a_later_turn_cites_and_delivers_what_an_earlier_one_found() {
    let cluster = "embeddings: none\nagents: {a: {instructions: A., tools: [docs, files], checks: [cited]}}";
    let project = with_documents(cluster, |seen| {
        let earlier = seen.body.to_string();
        let id = || regex::Regex::new(r"\bp[0-9a-f]{6}\b").unwrap().find(&earlier).unwrap().as_str();
        let write = |days| {
            Reply::call("files__write", json!({"path": "r.md", "content": format!("{days} days [{}]", id())}))
        };
        match (earlier.contains("Send it."), seen.results.len()) {
            (false, 0) => search(),
            (false, 1) => write(99),
            (true, 0 | 2) => Reply::call("deliver", json!({"path": "r.md"})),
            (true, 1) => write(15),
            _ => Reply::text(format!("You get 15 days [{}].", id())),
        }
    });
    for request in ["Write it down.", "Send it."] {
        assert_eq!(project.json(0, &["run", request, "--thread", "t", "--out", "out"])["output"], ANSWER);
    }
    contains(&project.model.requests()[4].results[0], &["was not delivered", "`99`"]);
    contains(&project.read("out/r.md"), &["15 days [1]", "hr/leave.md"]);
}

#[test]
fn finding_nothing_is_shown_with_what_could_not_be_searched() {
    let project = with_documents(
        "embeddings: none\nagents: {a: {instructions: A., tools: [docs], checks: [cited]}}",
        |seen| {
            if seen.turn == 0 { search() } else { Reply::text("They do not say [not found].") }
        },
    );
    project.write("docs/pensions.pdf", "%PDF-1.4");
    contains(&text(&project.run(0)["output"]), &["[not found].\n\nNot searched: ", "pensions.pdf"]);
}
