//! What an agent is shown of its run's request: `isolated`, and the items of a `for_each`.

use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::json;

#[test]
fn an_isolated_agent_and_its_delegates_cannot_reach_the_request_by_any_path() {
    let cluster = "
        entry: w
        agents:
          blind:
            instructions: Blind.
            isolated: true
            summary_model: default
            delegates: [helper]
            checks: [{grounded: output}]
          helper: {instructions: Help., description: Helps with one question at a time.}
        workflows:
          w:
            steps:
              long: {tool: shop.text, args: {text: 'fine ', times: 30000}}
              b: {needs: [long], agent: blind}";
    let attached = format!("PRIVATE {}", "x".repeat(90_000));
    let handle = format!("file.{}", &convoke_core::digest(attached.as_bytes())[..8]);
    let project = Project::new(cluster, move |seen| match role(seen) {
        ("Blind", 0) => Reply::call("read_result", json!({"handle": handle})),
        ("Blind", 1) => {
            Reply::call("plan", json!({"steps": [{"id": "h", "agent": "helper", "task": "Tell."}]}))
        }
        ("Blind", 2) => Reply::text("Lisbon"),
        _ => Reply::text("fine"),
    });
    project.write("notes.txt", attached);
    project.json(0, &["run", "PRIVATE: Lisbon", "--attach", "notes.txt"]);
    let seen = project.model.requests();
    assert!(seen.iter().all(|seen| !seen.body.to_string().contains("PRIVATE")));
    let last = seen.last().unwrap();
    assert_eq!((asked(&project, "Help").len(), seen.len()), (1, 6));
    contains(&last.results[0], &["there is no result"]);
    contains(&last.last_message, &["Not in the request", "`Lisbon`"]);
}

#[test]
fn an_item_sees_the_rest_of_the_request_and_of_its_needs_but_not_its_list() {
    let cluster = "
        entry: w
        agents: {a: {instructions: Work., checks: [{expr: 'request.rows | length == 2'}]}}
        workflows:
          w:
            input: {type: object}
            steps:
              rows: {for_each: input.rows, agent: a, task: 'Do {{ item.id }}.'}
              order: {tool: shop.get_order, args: {id: A1}}
              skus: {needs: [order], for_each: steps.order.skus, agent: a, task: 'Pack {{ item }}.'}";
    let project = Project::new(cluster, |_| Reply::text("done"));
    project.json(0, &["run", r#"{"tone": "dry", "rows": [{"id": "r1"}, {"id": "r2"}]}"#]);
    let task =
        |start| project.model.requests().into_iter().find(|seen| seen.task.starts_with(start)).unwrap().task;
    contains(&task("Do r1."), &["dry", "Left out"]);
    contains(&task("Pack X1."), &["paid", "Left out"]);
    assert!(!task("Do r1.").contains("r2") && !task("Pack X1.").contains("Y2"));
}

#[test]
fn the_end_of_a_long_earlier_answer_can_be_read() {
    let project =
        Project::new("agents: {a: {instructions: Work.}}", |seen| match seen.last_message.as_str() {
            "Long." => Reply::text(format!("{}THE END", "x".repeat(90_000))),
            "More." => Reply::call("read_result", json!({"handle": "answer.1", "offset": 90_000})),
            _ => Reply::text(&seen.last_message),
        });
    project.json(0, &["run", "Long.", "--thread", "t"]);
    assert_eq!(project.json(0, &["run", "More.", "--thread", "t"])["output"], "THE END");
}
