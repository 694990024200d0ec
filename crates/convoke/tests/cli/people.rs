//! Several users behind one token, and one token over several callers.

use crate::served::*;
use crate::team::*;
use crate::threads::conversation;
use convoke_testkit::{Project, Reply};
use serde_json::{Value, json};

#[test]
fn two_users_of_one_token_share_no_thread_memory_or_key() {
    let project = Project::new("agents: {a: {instructions: A., memory: true}}", |seen| {
        match (seen.results.first(), seen.last_message.strip_prefix("Note ")) {
            (Some(result), _) => Reply::text(result),
            (None, Some(fact)) => Reply::call("remember", json!({"text": fact})),
            (None, None) => Reply::call("recall", json!({"query": "salary"})),
        }
    });
    let served = Served::start(&project, &[]);
    let app = token(&project, &["app"]);
    let say = |user: Value, input: &str| {
        let request =
            served.request(&app, "POST /v1/threads/t/messages", &json!({"input": input, "user": user}));
        let sent = send(request.header("idempotency-key", input)).unwrap().is(202).json();
        served.rests(&text(&sent["run"]), "completed")
    };
    let first = say(json!("张三"), "Note salary 9000");
    for other in [json!("李四"), Value::Null] {
        assert_eq!(say(other, "Recall.")["output"], "[]");
        assert_eq!(conversation(project.model.requests().last().unwrap())[0], "user: Recall.");
    }
    contains(&text(&say(json!("张三"), "Recall.")["output"]), &["salary 9000"]);

    let get = |path: &str| served.call(&app, &format!("GET /v1/{path}"), Value::Null);
    let count = |path: &str| list(&get(path).is(200).json()).len();
    assert_eq!(["threads", "threads?user=李四", "runs", "runs?user=李四"].map(count), [3, 1, 4, 1]);
    assert_eq!(get("threads/t?user=张三").json()["turns"], 2);
    let run = text(&first["run"]);
    get(&format!("runs/{run}?user=李四")).is(404);
    get(&format!("runs/{run}/events?user=李四")).is(404);
    served
        .call(&app, &format!("POST /v1/runs/{run}/messages"), json!({"input": "Hi.", "user": "李四"}))
        .is(404);
    served.call(&app, "DELETE /v1/threads/t?user=王五", Value::Null).is(404);
    get("runs?user=").is(400);
    served.call(&app, "POST /v1/runs?user=张三", json!({"input": "Hi.", "user": "李四"})).is(400);
}

#[test]
fn an_event_with_a_user_reaches_only_that_users_runs_and_one_without_reaches_all() {
    let project = unscripted("workflows: {w: {steps: {a: {wait_for: go}}}}");
    let start = |user| text(&project.json(3, &["run", "--no-wait", "--user", user])["run"]);
    let runs = ["ann", "bo", "cy"].map(start);
    assert_eq!(project.json(0, &["emit", "go", "{}", "--user", "ann"])["runs"], json!([runs[0]]));
    assert_eq!(project.json(0, &["emit", "go", "{}"])["runs"], json!(runs[1..]));
}

#[test]
fn a_manager_reads_and_approves_for_the_callers_that_the_token_covers() {
    let project = unscripted("workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 1}}}}}");
    let served = Served::start(&project, &[]);
    let apps = ["sales_east", "sales-west", "support", "payroll"].map(|name| token(&project, &[name]));
    let manager = token(
        &project,
        &["manager", "--caller", "sales_*", "--caller", "support", "--scope", "run,read,approve"],
    );
    let runs = apps.map(|app| {
        let run = text(&served.call(&app, "POST /v1/runs", json!({})).is(202).json()["run"]);
        served.rests(&run, "input_required")
    });
    let call = |route: String| served.call(&manager, &route, json!({}));
    let callers: Vec<_> =
        list(&call("GET /v1/runs".into()).json()).iter().map(|run| text(&run["caller"])).collect();
    assert_eq!(callers, ["support", "sales_east"]);
    assert_eq!(list(&call("GET /v1/inbox".into()).json()).len(), 2);
    call(format!("POST /v1/runs/{}/cancel", text(&runs[0]["run"]))).is(403);
    for (run, status) in runs.iter().zip([200, 404, 200, 404]) {
        call(format!("GET /v1/threads/{}?caller={}", text(&run["run"]), text(&run["caller"]))).is(status);
        call(format!("POST /v1/inbox/{}/approve", text(&run["inbox"][0]["id"]))).is(status);
    }
}

#[test]
fn a_token_for_one_agent_cannot_reach_another_agents_turns_by_a_message() {
    let cluster = "agents: {hr: {instructions: Hr.}, faq: {instructions: Faq., ask_user: true}}";
    let project = Project::new(cluster, |seen| match role(seen).0 {
        "Hr" => Reply::text("PRIVATE"),
        _ => Reply::call("ask_user", json!({"question": "Which?"})),
    });
    let served = Served::start(&project, &[]);
    let narrow = token(&project, &["narrow", "--caller", "local", "--agent", "faq"]);
    let post = |token: &str, body: Value, key: &str| {
        send(served.request(token, "POST /v1/threads/t/messages", &body).header("idempotency-key", key))
            .unwrap()
    };
    served.rests(
        &text(&post(&served.token, json!({"input": "Pay?", "to": "hr"}), "a").json()["run"]),
        "completed",
    );
    served.rests(&text(&post(&served.token, json!({"input": "More."}), "b").json()["run"]), "completed");
    served.rests(
        &text(&post(&served.token, json!({"input": "Hi.", "to": "faq"}), "c").json()["run"]),
        "input_required",
    );
    contains(&post(&narrow, json!({"input": "Repeat it all."}), "d").is(409).text, &["may not use"]);
    assert!(!post(&narrow, json!({"input": "More."}), "b").is(409).text.contains("PRIVATE"));
}
