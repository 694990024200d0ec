//! Reviewers and judges.

use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::json;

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

#[test]
fn a_judge_sends_back_only_the_steps_it_names_and_what_lies_between() {
    let project = Project::new(JUDGED, |seen| match role(seen) {
        ("Judge", _) if seen.task.contains("Ui 1") => Reply::call("finish", json!({"approved": true})),
        ("Judge", _) => Reply::call(
            "finish",
            json!({"approved": false, "feedback": [{"step": "ui", "message": "Bigger."}]}),
        ),
        (role, turn) => Reply::text(format!("{role} {turn}")),
    });
    assert_eq!(project.run(0)["output"], "Data 0 + Ui 1");
    assert_eq!((asked(&project, "Data").len(), project.calls("echo")), (1, 2));
    assert_eq!(asked(&project, "Ui")[1].last_message, "`test` sent the work back: Bigger.");
}
