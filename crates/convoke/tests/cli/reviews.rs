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

#[test]
fn a_reviewers_prompt_has_the_draft_last_so_that_its_rounds_share_a_prefix() {
    let cluster = "
        entry: report
        agents: {writer: {instructions: Write., review: editor}, editor: {instructions: Edit.}}
        workflows:
          report:
            steps:
              facts: {tool: shop.echo, args: {value: The facts.}}
              draft: {needs: [facts], agent: writer, task: Write it up.}";
    let project = Project::new(cluster, |seen| match role(seen) {
        ("Edit", _) => {
            Reply::call("finish", json!({"approved": seen.task.contains("Draft 1"), "feedback": "More."}))
        }
        (_, turn) => Reply::text(format!("Draft {turn}")),
    });
    assert_eq!(project.run(0)["output"], "Draft 1");
    let rounds = asked(&project, "Edit");
    let shared = rounds[0].task.strip_suffix("Draft 0").unwrap();
    assert_eq!(rounds[1].task, format!("{shared}Draft 1"));
    contains(shared, &["The facts.", "Write it up."]);
}
