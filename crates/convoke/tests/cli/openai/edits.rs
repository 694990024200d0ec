//! Edits and regenerations: the work that they cancel, and the writes that they ask about.

use super::*;

#[test]
fn a_regeneration_or_an_edit_asks_before_it_repeats_a_write() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let assert_asks = |texts: &[&str]| {
        contains(&say(&server, texts), &["shop.pay", "edited or sent again"]);
        decide(&server, "reject");
    };
    say(&server, &["pay"]);
    assert_asks(&["pay"]);
    assert_eq!(project.paid().len(), 1);

    let first = say(&server, &["hello"]);
    say(&server, &["hello", &first, "pay"]);
    assert_asks(&["hello", &first, "pay"]);
    assert_asks(&["hello", &first, "pay now"]);
    assert_eq!(project.paid().len(), 2);

    // Here it is the first edit that writes, in a thread of its own.
    let first = say(&server, &["good day"]);
    say(&server, &["good day", &first, "wait"]);
    say(&server, &["good day", &first, "pay"]);
    assert_asks(&["good day", &first, "pay now"]);
    assert_eq!(project.paid().len(), 3);

    // Another person's identical words replace nothing.
    post(&server, with(request(&["pay"]), "user", json!("ann"))).is(200);
    assert_eq!(project.paid().len(), 4);
}

#[test]
fn an_edit_finds_the_writes_of_every_branch_after_its_marker() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let first = say(&server, &["hello"]);
    let with_key = |last: &str| {
        content(post_with_header(&server, &request(&["hello", &first, last]), "idempotency-key", last))
    };
    with_key("wait");
    with_key("pay");
    contains(&with_key("pay now"), &["edited or sent again"]);
    decide(&server, "reject");

    let first = say(&server, &["good day"]);
    let second = say(&server, &["good day", &first, "x"]);
    for last in ["y", "pay", "refund"] {
        say(&server, &["good day", &first, "x", &second, last]);
    }
    contains(&say(&server, &["good day", &first, "pay now"]), &["edited or sent again"]);
    assert_eq!(
        list(&server.get("/v1/inbox")).iter().map(|item| text(&item["tool"])).collect::<Vec<_>>(),
        ["shop.pay"]
    );
    assert_eq!(project.paid().len(), 2);
}

#[test]
fn neither_a_refused_edit_nor_a_message_from_elsewhere_gets_a_run_canceled() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let first = say(&server, &["hello"]);
    let waiting = say(&server, &["hello", &first, "refund"]);
    let run = text(&server.get("/v1/inbox")[0]["run"]);
    let mut edit = request(&["hello", &first, ""]);
    edit["messages"][2]["content"] =
        json!([{"type": "image_url", "image_url": {"url": "data:image/png;base64,!"}}]);
    post(&server, edit).is(400);

    server.call(&server.token, &format!("POST /v1/runs/{run}/messages"), json!({"input": "refund"})).is(202);
    wait_until("it asks again", || server.get("/v1/inbox")[0]["run"] == run);
    say(&server, &["hello", &first, "refund", &waiting, "status?"]);
    assert_eq!(server.get("/v1/inbox")[0]["run"], run);
}

#[test]
fn a_regeneration_asks_before_it_repeats_a_remote_task_or_an_event() {
    let warehouse = desk("");
    let remote = Served::start(&warehouse, &[]);
    let project = shop(&format!(
        "  far: {{a2a: '{}', token: {}, expose: true}}
workflows: {{announce: {{expose: true, steps: {{s: {{emit: order.paid}}}}}}}}",
        remote.url, remote.token
    ));
    let server = Served::start(&project, &[]);
    for (model, work) in [("far", "Start far?"), ("announce", "Start emit order.paid?")] {
        let tell = |texts: &[&str]| content(post(&server, with(request(texts), "model", json!(model))));
        assert!(!tell(&["ship"]).contains("approval"));
        contains(&tell(&["ship"]), &[work, "edited or sent again"]);
        decide(&server, "reject");
        let waiting = tell(&["ship"]);
        decide(&server, "approve");
        let report = tell(&["ship", &waiting, "well?"]);
        assert!(!tell(&["ship", &waiting, "well?", &report, "again"]).contains("approval"));
    }
    assert_eq!(list(&remote.get("/v1/runs")).len(), 3);
}

#[test]
fn the_turns_after_an_edit_ask_until_the_write_has_been_approved_once() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let first = say(&server, &["hello"]);
    say(&server, &["hello", &first, "pay"]);
    let second = say(&server, &["hello", &first, "did it?"]);
    let third = say(&server, &["hello", &first, "did it?", &second, "well?"]);
    let mut texts = vec!["hello", &first, "did it?", &second, "well?", &third, "pay"];
    let waiting = say(&server, &texts);
    contains(&waiting, &["shop.pay", "edited or sent again"]);
    assert_eq!(project.paid().len(), 1);

    decide(&server, "approve");
    texts.extend([waiting.as_str(), "pay now"]);
    say(&server, &texts);
    assert_eq!(project.paid().len(), 3);
}

#[test]
fn an_approval_clears_only_its_own_tool_when_every_write_must_ask() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    say(&server, &["refund"]);
    let abandoned = server.get("/v1/runs")[0]["run"].clone();
    let first = say(&server, &["refund"]);
    server.call(&server.token, &format!("POST /v1/runs/{}/cancel", text(&abandoned)), Value::Null).is(200);
    decide(&server, "approve");
    let second = say(&server, &["refund", &first, "pay"]);
    contains(&second, &["shop.pay", "edited or sent again"]);
    decide(&server, "approve");
    say(&server, &["refund", &first, "pay", &second, "pay now"]);
    assert_eq!(project.paid().len(), 3);
}

#[test]
fn an_edit_cancels_the_unfinished_run_that_its_marker_shows_it_to_replace() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let waiting_items = || list(&server.get("/v1/inbox")).len();
    let first = say(&server, &["hello"]);
    // The second time, the run that waits is in a thread of its own.
    for edit in ["不要了", "算了"] {
        say(&server, &["hello", &first, "refund"]);
        let run = text(&server.get("/v1/inbox")[0]["run"]);
        content(post(&server, with(request(&["hello", &first, "compare"]), "model", json!("porter"))));
        assert_eq!(waiting_items(), 1);
        contains(&say(&server, &["hello", &first, edit]), &[edit]);
        assert_eq!(server.get(&format!("/v1/runs/{run}"))["state"], "canceled");
        assert_eq!(waiting_items(), 0);
    }

    // With no marker, these may be two people.
    say(&server, &["refund"]);
    say(&server, &["不要了"]);
    assert_eq!(waiting_items(), 1);
    assert!(project.paid().is_empty());
}

#[test]
fn an_earlier_attempt_is_found_without_a_marker() {
    let project = shop("");
    let server = Served::start(&project, &[]);
    let assert_asks = |body: Value| {
        contains(&content(post(&server, body)), &["shop.pay", "edited or sent again"]);
        decide(&server, "reject");
    };
    let at = |time: &str| json!({"model": "clerk", "messages": [{"role": "system", "content": time}, {"role": "user", "content": "pay"}]});
    post(&server, at("It is 9:00.")).is(200);
    assert_asks(at("It is 9:01."));

    say(&server, &["hello", "A reply whose marker the app removed.", "pay"]);
    assert_asks(request(&["hello", "A reply whose marker the app removed.", "pay now"]));
    assert_eq!(project.paid().len(), 2);

    post_with_header(&server, &at("It is 9:00."), "idempotency-key", "second order").is(200);
    assert_eq!(project.paid().len(), 3);

    // An edit replaces the turns after it too, and the turn after the edit still asks.
    say(&server, &["hi", "One.", "chat"]);
    say(&server, &["hi", "One.", "chat", "Two.", "pay"]);
    say(&server, &["hi", "One.", "edited"]);
    assert_asks(request(&["hi", "One.", "edited", "Three.", "pay"]));
    assert_eq!(project.paid().len(), 4);
}
