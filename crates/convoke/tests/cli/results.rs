//! What a server sends reaches the right call, whole and unchanged.

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply, wait_until};
use serde_json::{Value, json};

fn odd(rest: &str, script: impl Fn(&ReceivedRequest) -> Reply + Send + Sync + 'static) -> Project {
    let servers = "mcp_servers:\n  odd: {command: '${PYTHON}', args: [-IS, odd.py], repeats: 0}";
    let project = Project::new(&format!("{servers}\n{rest}"), script);
    project.write("odd.py", include_str!("odd.py"));
    project
}

#[test]
fn a_model_is_shown_every_part_of_a_result_as_it_was_sent() {
    let project = odd("agents: {a: {instructions: Work., tools: [odd.raw]}}", |seen| match seen.turn {
        0 => Reply::call("odd__raw", json!({"result": seen.task})),
        _ => Reply::text(&seen.last_message),
    });
    let words = |text: &str| json!([{"type": "text", "text": text}]);
    let image = json!([{"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}]);
    for (result, shown) in [
        (json!({"content": words("3.10")}).to_string(), "3.10"),
        (
            json!({"content": words(r#"{"a": 1.50}"#), "structuredContent": {"a": 1.5}}).to_string(),
            r#"{"a": 1.50}"#,
        ),
        (json!({"content": words("Oak"), "structuredContent": {"result": "Oak"}}).to_string(), "Oak"),
        (json!({"content": words("Oak"), "structuredContent": {"n": 2}}).to_string(), "Oak\n{\"n\":2}"),
        (
            json!({"content": [], "isError": true, "structuredContent": {"why": "quota"}}).to_string(),
            r#"Error: {"why":"quota"}"#,
        ),
        (r#"{"content": [{"type": "text", "text": "Notes \ud83d"}]}"#.into(), "Notes \u{fffd}"),
        (r#"{"content": [], "structuredContent": {"mean": NaN}}"#.into(), r#"{"mean":"NaN"}"#),
    ] {
        assert_eq!(project.json(0, &["run", &result])["output"], shown);
    }
    let beside_image = json!({"content": image, "structuredContent": {"total": "seventy"}}).to_string();
    contains(&text(&project.json(0, &["run", &beside_image])["output"]), &["image/png", "seventy"]);
    contains(&text(&project.json(0, &["run", "{'content': []}"])["output"]), &["not valid JSON"]);
}

#[test]
fn a_step_gets_a_number_only_where_no_digit_is_lost() {
    let project = unscripted(
        r#"workflows: {w: {steps: {a: {for_each: ["3.10", "3.1", '{"n": 0.123456789012345678, "m": 2.5}'], tool: shop.text, args: {text: '{{ item }}'}}}}}"#,
    );
    assert_eq!(project.run(0)["output"], json!(["3.10", 3.1, {"n": "0.123456789012345678", "m": 2.5}]));
}

/// Two runs, each with one call in flight.
fn two_calls(first: Value, second: Value) -> (Project, Served, [String; 2]) {
    let workflow =
        "workflows: {w: {input: {type: object}, steps: {a: {tool: odd.ask, args: '{{ input }}'}}}}";
    let project = odd(workflow, |_| Reply::text("unused"));
    let served = Served::start(&project, &[]);
    let runs = [(1, first), (2, second)].map(|(count, input)| {
        let run = served.submit(json!({"input": input}));
        wait_until("the call is in flight", || project.lines("started").len() == count);
        run
    });
    (project, served, runs)
}

#[test]
fn a_question_reaches_the_call_that_raised_it_and_not_the_newest() {
    let (project, served, [asker, other]) =
        two_calls(json!({"after": "a", "question": "Pay?"}), json!({"after": "b"}));
    project.write("a", "");
    wait_until("the server has asked", || project.lines("asked").len() == 1);
    project.write("b", "");
    assert_eq!(served.rests(&other, "completed")["output"], "nothing to ask");
    assert_eq!(served.rests(&asker, "input_required")["inbox"][0]["question"], "Pay?");
}

#[test]
fn questions_that_cannot_be_told_apart_go_to_nobody_and_the_retries_get_their_own() {
    let (project, served, runs) =
        two_calls(json!({"after": "a", "question": "0?"}), json!({"after": "a", "question": "1?"}));
    project.write("a", "");
    for run in &runs {
        contains(&text(&served.rests(run, "failed")["error"]["message"]), &["the question was canceled"]);
    }
    runs.iter().for_each(|run| {
        _ = served.call(&served.token, &format!("POST /v1/runs/{run}/retry"), json!({})).is(202)
    });
    for (number, run) in runs.iter().enumerate() {
        assert_eq!(served.rests(run, "input_required")["inbox"][0]["question"], format!("{number}?"));
    }
}

#[test]
fn a_server_that_hangs_is_shown_as_down_and_delays_no_other() {
    let rest = "  shop: {command: '${PYTHON}', args: [-IS, shop.py]}\nworkflows: {w: {steps: {a: {tool: shop.echo}}}}";
    let project = odd(rest, |_| Reply::text("unused"));
    project.write("hang", "");
    let served = Served::start(&project, &[]);
    let shows = |name: &str, ok: bool| {
        list(&served.get("/readyz")["checks"]).contains(&json!({"kind": "server", "name": name, "ok": ok}))
    };
    wait_until("both are shown", || shows("shop", true) && shows("odd", false));
    std::fs::remove_file(project.path("hang")).unwrap();
    wait_until("it is up again", || shows("odd", true));
}

#[test]
fn a_secret_is_masked_in_streamed_text_across_chunks() {
    let gate = convoke_testkit::Gate::default();
    let held = gate.clone();
    let cluster = "entry: w\nagents: {a: {instructions: Work.}}\n\
        workflows: {w: {steps: {say: {agent: a, task: Go.}, stay: {after: [say], wait_for: never}}}}";
    let project = odd(cluster, move |_| {
        let piece = |text| json!({"choices": [{"delta": {"content": text}}]});
        let end = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
        Reply::frames(vec![piece(""), piece("It is blue"), piece("$sky"), piece("42, or blue"), end])
            .held_until(&held)
    });
    project.edit("repeats: 0", "env: {A_KEY: '${A}'}");
    project.write(".env", project.read(".env") + "\nA=blue$sky42\n");
    let served = Served::start(&project, &[]);
    let run = served.submit(json!({"input": "Go."}));
    let request =
        served.request(&served.token, &format!("GET /v1/runs/{run}/events?text=true"), &Value::Null);
    let request = request.timeout(std::time::Duration::from_secs(60));
    let mut response = EXECUTOR.block_on(async { request.send().await }).unwrap();
    gate.open();
    let (mut received, mut streamed) = (String::new(), String::new());
    while !streamed.ends_with("or blue") {
        received += &String::from_utf8_lossy(&EXECUTOR.block_on(response.chunk()).unwrap().unwrap());
        let whole = received.rsplit_once("\n\n").unwrap_or_default().0;
        let stream = Answer { status: 200, headers: Default::default(), text: whole.into() };
        let pieces = stream.events().into_iter().filter(|event| event["type"].is_null());
        streamed = pieces.map(|event| text(&event["text"])).collect();
    }
    assert_eq!(streamed, "It is [secret], or blue");
}
