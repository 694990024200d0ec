//! What any model is told, and how its slips and its cost are handled.

use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::json;

#[test]
fn an_agent_knows_the_day_on_which_its_run_began_even_after_the_zone_changes() {
    let cluster = "
        timezone: Pacific/Kiritimati
        agents: {a: {instructions: Work., tools: [shop.refund]}}";
    let project = Project::new(cluster, |seen| match seen.turn {
        0 => Reply::call("shop__refund", json!({"amount": 5})),
        _ => Reply::text("done"),
    });
    let today = || {
        let zone = jiff::tz::TimeZone::get("Pacific/Kiritimati").unwrap();
        let now = jiff::Timestamp::now().to_zoned_datetime(zone);
        now.strftime("%A, %F (Pacific/Kiritimati, UTC+14:00).").to_string()
    };
    let before = today();
    project.run(3);
    let days = [before, today()];
    // It is always another day there.
    project.edit("Pacific/Kiritimati", "Pacific/Pago_Pago");
    project.convoke(&["approve", &project.item("approval")]).exits(0);
    project.resume(0);
    let seen = project.model.requests();
    assert!(days.contains(&seen[0].today) && seen[1].today == seen[0].today, "{seen:?}");
    assert_eq!(project.json(0, &["replay", "last"])["difference"], json!(null));
}

#[test]
fn after_a_plain_answer_the_model_is_made_to_call_finish() {
    let cluster =
        "agents: {a: {instructions: Work., output: {type: object, properties: {n: {type: integer}}}}}";
    let project = Project::new(cluster, |seen| match seen.body["tool_choice"]["function"]["name"].as_str() {
        Some(tool) => Reply::call(tool, json!({"n": "5"})),
        None => Reply::text("It is 5."),
    });
    assert_eq!(project.run(0)["output"], json!({"n": 5}));
    assert_eq!(project.model.requests().len(), 2);
}

#[test]
fn a_person_approves_the_repaired_arguments_and_those_are_sent() {
    let project =
        Project::new("agents: {a: {instructions: Work., tools: [shop.refund]}}", |seen| match seen.turn {
            0 => Reply::call("shop__refund", json!(r#"{"amount": "5"}"#)),
            _ => Reply::text(&seen.last_message),
        });
    project.run(3);
    assert_eq!(project.inbox()[0]["args"], json!({"amount": 5}));
    project.convoke(&["approve", &project.item("approval")]).exits(0);
    assert!(!text(&project.resume(0)["output"]).contains("A person changed"));
    assert_eq!(project.paid(), ["refund 5"]);
}

#[test]
fn a_plan_inside_a_string_is_run() {
    let cluster = "
        entry: lead
        agents:
          lead: {instructions: Lead., delegates: [adder]}
          adder:
            description: Given a count, returns the next one.
            instructions: Add.
            input: {type: object, properties: {n: {type: integer}}}";
    let project = Project::new(cluster, |seen| match role(seen) {
        ("Lead", _) => {
            let steps =
                json!([{"id": "s", "agent": "adder", "task": "Add one.", "args": {"n": "4"}, "needs": null}]);
            Reply::call("plan", json!({"steps": steps.to_string(), "result": "s"}))
        }
        _ => Reply::text(&seen.task),
    });
    contains(&text(&project.run(0)["output"]), &[r#"Arguments: {"n":4}"#]);
}

#[test]
fn a_cost_that_leaves_out_a_model_is_marked_wherever_it_is_shown() {
    let cluster = r#"
        entry: both
        models:
          default: {model: scripted, base_url: "${MOCK}/v1", price: {input: 1000, output: 0}}
          free: {model: scripted, base_url: "${MOCK}/v1"}
        agents: {a: {instructions: Work.}, b: {instructions: Work., model: free}}
        workflows: {both: {steps: {one: {agent: a, task: Go.}, two: {agent: b, task: Go.}}}}"#;
    let project = Project::new(cluster, |_| Reply::text("done").usage(500, 1));
    project.convoke(&["run", "Go."]).exits(0).says(&["cost 0.5000 (partial)"]);
    project.convoke(&["show", "last"]).exits(0).says(&["cost 0.5000 (partial)"]);
    assert_eq!(project.json(0, &["show", "last"])["usage"]["cost_is_partial"], true);
    let priced = project.json(0, &["run", "--to", "a", "Go."]);
    assert_eq!(
        priced["usage"],
        json!({"input_tokens": 500, "output_tokens": 1, "cached_tokens": 0, "cost": 0.5})
    );
}

#[test]
fn a_socks_proxy_is_used() {
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    let project = unscripted(&format!(
        "models: {{default: {{model: m, base_url: 'http://{}/v1'}}}}\nagents: {{a: {{instructions: Work.}}}}",
        server.local_addr().unwrap()
    ));
    let mut command = project.command(&["run", "Go."]);
    command.env("ALL_PROXY", format!("socks5h://{}", proxy.local_addr().unwrap()));
    let _running = Running::start(command);
    proxy.set_nonblocking(true).unwrap();
    let mut version = [0];
    convoke_testkit::wait_until("the proxy is greeted", || {
        proxy
            .accept()
            .is_ok_and(|(mut client, _)| std::io::Read::read_exact(&mut client, &mut version).is_ok())
    });
    assert_eq!(version, [5]);
}

#[test]
fn run_says_first_that_the_embedded_model_cannot_write_the_requests_script() {
    // The missing server ends the run before the model would be downloaded.
    let project = unscripted(
        "
        models: {default: local}
        mcp_servers: {gone: {command: no-such-command}}
        agents: {a: {instructions: Work., tools: [gone]}}",
    );
    let warns = |args: &[&str]| project.convoke(args).stderr.contains("--model deepseek");
    assert!(warns(&["run", "汇总周报并导出 PDF"]) && warns(&["run", "Собери отчёты"]));
    assert!(!warns(&["run", "Résumé the weekly reports of 北京, please."]));
    assert!(!warns(&["run", "汇总周报", "--model", "ollama/any"]));
}

#[test]
fn a_terminal_is_shown_the_report_and_a_pipe_the_data() {
    let project = unscripted(
        "workflows: {w: {steps: {s: {emit: e}}, result: '{{ range(20) | list }}', artifacts: {report.md: report.j2}}}",
    );
    project.write("report.j2", "# {{ output | length }} findings");
    let mut command = std::process::Command::new(convoke_testkit::python());
    command
        .args(["-c", include_str!("terminal.py"), env!("CARGO_BIN_EXE_convoke")])
        .current_dir(project.folder());
    let screen = Running::start(command).wait().exits(0).stdout;
    assert!(screen.trim_end().ends_with("# 20 findings") && !screen.contains("18,"), "{screen}");
    assert_eq!(list(&project.convoke(&["run", "Go."]).exits(0).json()).len(), 20);
}

#[test]
fn an_implied_default_model_can_be_named_and_is_tested_once() {
    let project = Project::new("agents: {a: {instructions: Answer.}}", |seen| {
        probe_reply(seen).unwrap_or(Reply::text("Yes."))
    });
    project.edit("  default: {", "  only: {");
    assert_eq!(project.json(0, &["run", "--model", "default", "Go."])["output"], "Yes.");
    let checks = list(&project.json(0, &["doctor"])["checks"]);
    assert_eq!(checks.iter().filter(|check| check["kind"] == "model").count(), 1, "{checks:?}");
}
