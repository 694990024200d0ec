//! Reviewers and judges.

use crate::assert_contains;
use crate::harness::Harness;
use crate::model::{ScriptedReply, SeenPrompt, call, say};
use convoke_core::FailureKind;
use serde_json::json;

const REVIEWED: &str = "
    entry: author
    agents:
      author: {instructions: Write., tools: [shop.echo], review: {by: critic, rounds: 2}, checks: [{expr: output != 'bad'}]}
      critic: {instructions: Criticise.}";

const JUDGED: &str = "
    entry: build
    agents: {data: {instructions: Data.}, ui: {instructions: Ui.}, judge: {instructions: Judge.}}
    workflows:
      build:
        steps:
          data: {agent: data, task: Make the data.}
          ui: {agent: ui, task: Make the page.}
          bundle: {needs: [data, ui], tool: shop.echo, args: {value: '{{ steps.data }} + {{ steps.ui }}'}}
          test: {needs: [bundle], agent: judge, task: Test it., redo: {steps: [data, ui], rounds: 2}}
        result: '{{ steps.bundle }}'";

fn author(seen: &SeenPrompt) -> ScriptedReply {
    match seen.turn {
        0 => say("my private thoughts").and_call("shop__echo", json!({"value": "the evidence"})),
        1 => say("bad"),
        turn => say(format!("draft {turn}")),
    }
}

fn send_back(step: &str, message: &str) -> ScriptedReply {
    call("finish", json!({"approved": false, "feedback": [{"step": step, "message": message}]}))
}

#[test]
fn a_rejection_goes_back_to_the_author_who_keeps_its_context() {
    let mut harness = Harness::new(REVIEWED, |seen| match (seen.role(), seen.turn) {
        ("Write", _) => author(seen),
        (_, 0) => call("read_result", json!({"handle": "author.1.1"})),
        _ => call(
            "finish",
            json!({"approved": seen.task.contains("draft 3"), "feedback": format!("Cite {}.", seen.last)}),
        ),
    });
    assert_eq!(harness.run().completed(), "draft 3");
    let last = harness.prompts_of("Write").pop().unwrap();
    assert_eq!(last.last, "critic sent the answer back: Cite the evidence.");
    assert_eq!(last.results, ["the evidence"]);
    assert!(harness.prompts_of("Criticise").iter().all(|seen| !seen.whole.contains("private thoughts")));
}

#[test]
fn work_still_rejected_after_the_last_round_fails_with_the_feedback() {
    let mut harness = Harness::new(REVIEWED, |seen| match seen.role() {
        "Write" => author(seen),
        _ => call("finish", json!({"approved": false, "feedback": "Too thin."})),
    });
    assert_eq!(harness.run().failed(), FailureKind::Rejected.because("critic rejected the work: Too thin."));
    assert_eq!(harness.prompts_of("Criticise").len(), 2);
}

#[test]
fn a_judge_sends_back_only_the_steps_it_names_and_what_lies_between() {
    let mut harness = Harness::new(JUDGED, |seen| match seen.role() {
        "Judge" if seen.task.contains("Ui 1") => call("finish", json!({"approved": true})),
        "Judge" => send_back("ui", "Bigger."),
        role => say(format!("{role} {}", seen.turn)),
    });
    assert_eq!(harness.run().completed(), "Data 0 + Ui 1");
    assert_eq!(harness.prompts_of("Data").len(), 1);
    assert_eq!(harness.shop.call_count("echo"), 2);
    assert_eq!(harness.prompts_of("Ui")[1].last, "`test` sent the work back: Bigger.");
}

#[test]
fn a_judge_out_of_rounds_fails() {
    let mut harness = Harness::new(JUDGED, |seen| match seen.role() {
        "Judge" => send_back("data", "Wrong."),
        _ => say("work"),
    });
    let failure = harness.run().failed();
    assert_eq!(failure.kind, FailureKind::Rejected);
    assert_contains(&failure.message, &["`data` still did not pass in round 2: Wrong."]);
}
