//! The examples, as `init` writes them.

use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply};
use serde_json::{Value, json};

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

fn requirements_team(seen: &ReceivedRequest) -> Reply {
    let case = |kind: &str| json!({"type": kind, "action": "点击导出", "expected": "得到文件"});
    match (seen.system.split(['.']).next().unwrap_or_default(), seen.turn) {
        ("You lead a requirements team", _) => {
            Reply::call("plan", json!({"steps": [{"agent": "specify", "task": "Specify it."}]}))
        }
        ("You are a product manager who opens a requirements report", _) => {
            let keys =
                list(&seen.body["tools"][0]["function"]["parameters"]["properties"]["labels"]["required"]);
            let words = "概述 需求 编号 诉求 优先级 验收标准 假设 风险 测试用例 类型 操作 预期结果 正常 异常 边界 待定问题";
            let labels: Value = keys.iter().map(text).zip(words.split(' ')).collect();
            let scope = json!({
                "title": "周报工具",
                "summary": "供经理使用。",
                "needs": ["导出报告", "按项目分组", "导出报告"],
                "open_questions": ["谁能导出？"],
                "labels": labels,
            });
            Reply::call("finish", scope)
        }
        ("You are a requirements analyst", 0) => Reply::call("reports__read", json!({"path": "platform.md"})),
        ("You are a requirements analyst", turn) => {
            let requirement = json!({
                "description": format!("导出 a|b 的报告。这是第 {turn} 稿。"),
                "priority": "P0",
                "acceptance_criteria": ["点击后得到文件。"],
                "risks": ["可能很慢。"],
            });
            Reply::call("finish", requirement)
        }
        ("You review requirements", _) => {
            Reply::call("finish", json!({"approved": seen.task.contains("第 2 稿"), "feedback": "Say more."}))
        }
        (_, 0) => Reply::call("finish", json!({"cases": [case("normal")]})),
        _ => Reply::call("finish", json!({"cases": (["normal", "error", "boundary"].map(case))})),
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
    insta::assert_snapshot!(without_dates(&project.read("out/report.md")));
    let reader = unscripted(&format!(
        "mcp_servers: {{f: {{builtin: files, root: '{}'}}}}\nagents: {{a: {{instructions: A.}}}}",
        project.path("out").display()
    ));
    let read = |path| reader.convoke(&["mcp", "call", "f.read", &json!({"path": path}).to_string()]);
    read("report.docx").says(&["# 周报工具"]);
    read("cases.xlsx")
        .says(&["<!-- sheet 测试用例 -->", "| T2.3 | 按项目分组 | P0 | 边界 | 点击导出 | 得到文件 |"]);
    contains(
        &asked(&project, "You are a requirements analyst").pop().unwrap().results[0],
        &["an outside service was down"],
    );
    for seen in project.model.requests() {
        let request = seen.body.to_string();
        assert!(!request.contains("The system shall") && !request.contains("you must use"), "{request}");
    }
}
