//! The examples, as `init` writes them.

use crate::team::*;
use convoke_testkit::{Project, Reply, Seen};
use serde_json::json;

#[test]
fn every_example_is_written_once_and_has_no_warning() {
    let project = unscripted("");
    for example in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap() {
        let name = example.unwrap().file_name().into_string().unwrap();
        project.convoke(&["init", &name, &name]).exits(0);
        // The tests of those with a browser start its server.
        let has_browser = project.read(&format!("{name}/cluster.yaml")).contains("playwright");
        let check = ["check", "-f", &name, "--offline"];
        assert_eq!(
            project.json(0, &check[..3 + usize::from(has_browser)])["diagnostics"],
            json!([]),
            "{name}"
        );
        project.convoke(&["init", &name, &name]).exits(1).says(&["already exists"]);
    }
    project.convoke(&["init", "nothing"]).exits(2).says(&["`requirements`", "`starter`"]);
}

fn requirements_team(seen: &Seen) -> Reply {
    let requirement = |id: &str| {
        json!({
            "id": id,
            "description": format!("导出 a|b 的报告，第 {} 稿", seen.turn),
            "priority": "P0",
            "risks": ["The system might be slow."],
            "acceptance_criteria": ["When a user asks, a file appears."],
        })
    };
    let case = |action: &str| json!({action: "The tester presses it.", "expected": "The system responds."});
    let tests = |id: &str| {
        let cases = json!({
            "requirement": id,
            "normal": case("action_with_valid_data"),
            "error": case("action_with_invalid_data"),
            "boundary": case("action_at_the_limit"),
        });
        Reply::call("finish", cases)
    };
    let skill = |name: &str| Reply::call("load_skill", json!({"name": name}));
    match (seen.system.split(['.']).next().unwrap_or_default(), seen.turn) {
        ("You lead a requirements team", _) => {
            Reply::call("plan", json!({"steps": [{"agent": "specify", "task": "Specify it."}]}))
        }
        ("You are a requirements analyst", 0) => Reply::call("reports__read", json!({"path": "platform.md"})),
        ("You are a requirements analyst", 1) => {
            skill("risk-assessment").and_call("load_skill", json!({"name": "requirement-analysis"}))
        }
        ("You are a requirements analyst", 2) => Reply::call("finish", requirement("R1")),
        ("You are a requirements analyst", _) => {
            Reply::call("finish", requirement(&seen.task["Write requirement ".len()..][..2]))
        }
        (scoper, _) if scoper.starts_with("List every") => {
            Reply::call("finish", json!({"features": ["导出报告", "按项目分组", "导出报告"]}))
        }
        ("You review requirements", _) => {
            Reply::call("finish", json!({"approved": seen.task.contains("第 3 稿"), "feedback": "Say more."}))
        }
        (_, 0) => skill("test-design"),
        (_, 1) => tests("R1"),
        (_, 2) => tests("R9"),
        _ => tests("R2"),
    }
}

#[test]
fn the_requirements_team_checks_reviews_and_renders_its_report() {
    let project = Project::new("", requirements_team);
    project.convoke(&["init", "requirements", "team"]).exits(0);
    project.write(
        "team/.env",
        format!("CONVOKE_MODEL=openai/scripted\nOPENAI_BASE_URL={}/v1\n", project.model.url()),
    );
    project.json(0, &["run", "-f", "team", "--out", "out", "我们要按项目分组，并导出报告"]);
    insta::assert_snapshot!(project.read("out/report.md"));
    contains(
        &asked(&project, "You are a requirements analyst").pop().unwrap().results[0],
        &["an outside service was down"],
    );
    let designer = asked(&project, "You are a test designer");
    assert!(!designer[0].task.contains("original request") && designer.len() == 6, "{designer:?}");
}
