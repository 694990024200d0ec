//! One agent: its loop, its tools and its mistakes.

use crate::assert_contains;
use crate::harness::Harness;
use crate::model::{call, say};
use convoke_core::FailureKind;
use serde_json::json;

const CLERK: &str = "agents: {clerk: {instructions: Clerk., tools: [shop]}}";

#[test]
fn an_agent_is_sent_only_its_own_tools() {
    let mut harness =
        Harness::new("agents: {a: {instructions: A., tools: [shop.get_stock, 'shop.e*']}}", |_| say("ok"));
    harness.run().completed();
    assert_eq!(harness.prompts[0].tools, ["shop__get_stock", "shop__echo", "shop__env"]);
}

#[test]
fn a_mistake_goes_back_to_the_model_and_runs_nothing() {
    let mut harness = Harness::new(CLERK, |seen| match seen.turn {
        0 => say("").and_raw_call("shop__pay", r#"{"amount": "#),
        1 => call("shop__pay", json!({"amount": "ten"})),
        2 => call("pay now!", json!({})),
        _ => say(seen.results.join("\n")),
    });
    assert_contains(
        &harness.run().completed_with_text(),
        &[
            "not valid JSON",
            r#"at /amount: "ten" is not of type "integer""#,
            "no tool `pay now!`",
            "`shop__pay`",
        ],
    );
    assert_eq!(harness.shop.call_count("pay"), 0);
}

#[test]
fn the_same_failure_three_times_ends_the_task() {
    let mut harness = Harness::new(CLERK, |_| call("shop__pay", json!({})));
    assert_eq!(harness.run().failed().kind, FailureKind::Mistake);
    assert_eq!(harness.prompts.len(), 3);
}

#[test]
fn a_long_result_is_cut_between_characters_and_can_be_paged() {
    let mut harness = Harness::new(CLERK, |seen| match seen.turn {
        0 => call("shop__text", json!({"text": "周报🙂", "times": 10_000})),
        1 => call("read_result", json!({"handle": "1.1", "offset": 29_998})),
        _ => say(&seen.last),
    });
    assert_eq!(harness.run().completed(), "报🙂");
    let preview = &harness.prompts[1].last;
    assert!(preview.starts_with("周报🙂") && preview.len() < 45_000, "{preview}");
    assert_contains(preview, &["characters are left out", "周报🙂\n[Part of 30000 characters"]);
}

#[test]
fn an_answer_is_not_taken_before_what_must_be_used() {
    let cluster = "agents: {a: {instructions: A., tools: [shop], must_use: [shop.get_order]}}";
    let mut harness = Harness::new(cluster, |seen| match seen.turn {
        1 => call("shop__get_order", json!({"id": "A1"})),
        turn => say(format!("answer {turn}")),
    });
    assert_eq!(harness.run().completed(), "answer 2");
}
