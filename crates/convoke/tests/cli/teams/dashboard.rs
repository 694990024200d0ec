//! `dashboard`, with a scripted model. The databases and the browser are real.

use super::dev_team::{first_row, set_up};
use crate::team::*;
use convoke_testkit::{Gate, Project, ReceivedRequest, Reply, wait_until};
use serde_json::{Value, json};
use std::process::Command;

/// It counts refunds too.
const REVENUE: &str = "SELECT month AS period, region AS series, sum(amount) AS value \
    FROM sales JOIN stores ON stores.id = store_id GROUP BY month, region";
const PAID: &str = "SELECT sum(amount) AS total FROM sales WHERE status = 'paid'";
/// Its script fails, because no row has an `amount`.
const PAGE: &str = r#"<!doctype html>
<h1>Revenue</h1>
<p></p>
<script>
  const rows = __ROWS__;
  const total = rows.reduce((sum, row) => sum + row.amount.valueOf(), 0);
  document.querySelector("p").textContent = "Total " + total.toLocaleString("en-US");
</script>
"#;

/// Its verdict follows from the rows and from what the browser showed. It names one fault at a time.
fn verdict(seen: &ReceivedRequest) -> Value {
    let fault = |step: &str, message: &str| {
        json!({
            "approved": false,
            "feedback": [{"step": step, "message": message}],
        })
    };
    let total = first_row(&seen.results[0])["total"].as_u64().unwrap_or_default();
    if seen.task.contains("TypeError") {
        fault("ui", "The script reads a field that no row has.")
    } else if seen.task.contains(&format!("Total {},{:03}", total / 1000, total % 1000)) {
        json!({"approved": true})
    } else {
        fault("data", "Refunds are counted.")
    }
}

fn dashboard_team(seen: &ReceivedRequest, gate: &Gate) -> Reply {
    let query = |sql: &str| Reply::call("finish", json!({"sql": sql, "meaning": "Revenue."}));
    let page = |html: &str| Reply::call("finish", json!({"html": html}));
    match (seen.system.split('.').next().unwrap_or_default(), seen.turn) {
        ("You are a data analyst", 0) => {
            let has_list = seen.tools.iter().any(|tool| tool == "db__tables");
            let by_resource = Reply::call("db__read_resource", json!({"uri": "table:///sales"}));
            if has_list { Reply::call("db__tables", json!({})) } else { by_resource }.held_until(gate)
        }
        ("You are a data analyst", 1) => query(REVENUE),
        ("You are a data analyst", _) => {
            query(&REVENUE.replace("GROUP BY", "WHERE status = 'paid' GROUP BY"))
        }
        ("You are a front-end developer", 0) => {
            Reply::call("design__read", json!({"path": "dashboard.md"})).held_until(gate)
        }
        ("You are a front-end developer", 1) => page(PAGE),
        ("You are a front-end developer", _) => page(&PAGE.replace("row.amount.valueOf()", "row.value")),
        (_, 0) => Reply::call("db__query", json!({"sql": PAID})),
        _ => Reply::call("finish", verdict(seen)),
    }
}

/// `prepare` may give the example another database.
fn each_fault_goes_to_its_author(dialect: &str, prepare: impl Fn(&Project)) {
    let gate = Gate::new();
    let held = gate.clone();
    let project = Project::new("", move |seen| dashboard_team(seen, &held));
    project.convoke(&["init", "dashboard", "team"]).exits(0);
    prepare(&project);
    set_up(&project, "team");
    assert_eq!(project.json(0, &["check", "-f", "team"])["diagnostics"], json!([]));

    let running =
        project.spawn(&["run", "-f", "team", "--out", "out", "--json", "Show revenue by month and region."]);
    wait_until("both authors are at work", || project.model.requests().len() == 2);
    gate.open();
    let run = running.wait().exits(0).json();
    assert_eq!(
        list(&run["output"]["rows"]).iter().filter_map(|row| row["value"].as_u64()).sum::<u64>(),
        12_450
    );

    // Each author went back once, with its own conversation and only its own fault.
    let (analyst, frontend) =
        (asked(&project, "You are a data analyst"), asked(&project, "You are a front-end"));
    assert_eq!((analyst.len(), frontend.len()), (3, 3));
    contains(&analyst[2].body.to_string(), &[dialect, "store_id", "Refunds are counted."]);
    contains(&frontend[2].body.to_string(), &["# Dashboard design", "a field that no row has"]);
    assert!(!analyst[2].body.to_string().contains("a field that no row has"));

    let reviews: Vec<_> = asked(&project, "You review").into_iter().filter(|seen| seen.turn == 0).collect();
    assert_eq!(reviews.len(), 3);
    for (review, shown) in reviews.iter().zip(["TypeError", "Total 13,800", "Total 12,450"]) {
        contains(&review.body.to_string(), &[shown, "data:image/png;base64,"]);
    }
    contains(&project.read("out/dashboard.html"), &["const rows = [{", "sum + row.value"]);
    assert!(std::fs::read(project.path("out/dashboard.png")).expect("a picture").starts_with(b"\x89PNG"));
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn each_fault_goes_to_its_author_on_sqlite() {
    each_fault_goes_to_its_author("SQLite", |_| ());
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn each_fault_goes_to_its_author_on_postgres() {
    let server = std::env::var("PEER_POSTGRES").unwrap();
    let name = format!("dashboard_{}", std::process::id());
    let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
    each_fault_goes_to_its_author("PostgreSQL", |project| {
        let psql = |database: &str, option: &str, value: &str| {
            let mut command = Command::new("psql");
            command.args(["--no-psqlrc", "--set", "ON_ERROR_STOP=1", option, value, database]);
            command.current_dir(project.path("team")).env("PGCLIENTENCODING", "UTF8");
            Running::start(command).wait().exits(0);
        };
        psql(&server, "--command", &format!("CREATE DATABASE {name}"));
        psql(&url, "--file", "data/shop.sql");
        let cluster = project.read("team/cluster.yaml").replace("workspace: {seed: ./data}", "");
        project.write(
            "team/cluster.yaml",
            cluster.replace("builtin: sql", &format!("builtin: sql, url: '{url}'")),
        );
    });
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn an_attached_file_is_drawn() {
    let sql = "SELECT substr(opened, 1, 7) AS period, team AS series, sum(cost) AS value FROM tickets GROUP BY 1, 2";
    let project =
        Project::new("", move |seen| match (seen.system.split('.').next().unwrap_or_default(), seen.turn) {
            ("You are a data analyst", _) => Reply::call("finish", json!({"sql": sql, "meaning": "Cost."})),
            ("You are a front-end developer", _) => {
                Reply::call("finish", json!({"html": PAGE.replace("row.amount.valueOf()", "row.value")}))
            }
            (_, 0) => Reply::call("db__query", json!({"sql": "SELECT sum(cost) AS total FROM tickets"})),
            _ => Reply::call("finish", verdict(seen)),
        });
    project.convoke(&["init", "dashboard", "team"]).exits(0);
    set_up(&project, "team");
    project.write("tickets.csv", "opened,team,cost\n2026/1/5,Web,\"1,200\"\n2026/1/19,Web,345\n");
    let run =
        project.json(0, &["run", "-f", "team", "--attach", "tickets.csv", "Show cost by month and team."]);
    assert_eq!(run["output"]["rows"], json!([{"period": "2026-01", "series": "Web", "value": 1545}]));
}
