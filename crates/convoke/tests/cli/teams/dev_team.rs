//! `dev-team`, with a scripted model. The shell, the app and the browser are real.

use crate::served::Served;
use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply};
use serde_json::{Value, json};

const TOTALS: &str = "SELECT project, sum(hours) AS hours FROM reports WHERE NOT is_draft GROUP BY project";
const SKETCH: &str = r#"<svg width="1280" height="720"><text x="40" y="60">Weekly reports</text></svg>"#;
/// It counts drafts too.
const API: &str = r#"
import sqlite3

def handle(method: str, path: str, body: dict[str, str]) -> tuple[int, object]:
    with sqlite3.connect("reports.db") as db:
        if method == "POST":
            db.execute("INSERT INTO reports VALUES (NULL, '2026-W12', :project, :hours, '', 0)", body)
        return 200, db.execute("SELECT project, sum(hours) FROM reports GROUP BY project").fetchall()
"#;
const PAGE: &str = r#"<!doctype html>
<title>Weekly reports</title>
<form>
  <label>Project <input name="project"></label> <label>Hours <input name="hours"></label> <button>Send</button>
</form>
<table></table>
<p></p>
<script>
  const [form, table, note] = document.querySelectorAll("form, table, p");
  form.onsubmit = async (event) => {
    event.preventDefault();
    const body = JSON.stringify(Object.fromEntries(new FormData(form)));
    for (const values of await (await fetch("/api/reports", { method: "POST", body })).json()) {
      const row = table.insertRow();
      for (const value of values) row.insertCell().textContent = value;
    }
    note.textContent = "Saved";
  };
</script>
"#;

/// Gives the cluster in `folder` the scripted model, with images, and the browser on the path.
pub(super) fn set_up(project: &Project, folder: &str) {
    let file = format!("{folder}/cluster.yaml");
    let model =
        format!("{{model: scripted, base_url: '{}/v1', images: true, retries: 0}}", project.model.url());
    project.write(&file, project.read(&file).replace("${CONVOKE_MODEL:-local}", &model));
    let path = std::env::var_os("PATH").expect("a path");
    let mut places = std::env::split_paths(&path).map(|folder| folder.join("chromium"));
    let chromium = places.find(|program| program.is_file()).expect("chromium is on the path");
    let sandbox = !rustix::process::geteuid().is_root();
    project.write(
        &format!("{folder}/.env"),
        format!("CHROMIUM='{}'\nCHROMIUM_SANDBOX={sandbox}\n", chromium.display()),
    );
}

/// The first row that a query gave.
pub(super) fn first_row(result: &str) -> Value {
    serde_json::from_str::<Value>(result).unwrap_or_default()["rows"][0].clone()
}

fn lead(seen: &ReceivedRequest) -> Reply {
    let step = |id: &str, agent: &str, task: &str, needs: &[&str]| {
        json!({
            "id": id,
            "agent": agent,
            "task": task,
            "needs": needs,
        })
    };
    match seen.turn {
        0 => {
            let steps = [
                step("totals", "analyst", "Find the hours on each project.", &[]),
                step("design", "designer", "Draw a form and a table of hours.", &[]),
                step("api", "backend", "Write POST /api/reports.", &["totals"]),
                step("page", "frontend", "Write the page.", &["design"]),
                step("test", "tester", "Send a report, and check the totals.", &["api", "page"]),
            ];
            Reply::call("plan", json!({"steps": steps, "result": "test"}))
        }
        1 => Reply::call("finish", json!({"passed": true, "tried": ["It is good enough."], "faults": []})),
        _ => {
            let owner = if seen.results[0].contains(r#""owner":"backend""#) { "backend" } else { "frontend" };
            let steps = [
                step("mend", owner, "Mend the fault.", &["test"]),
                step("retest", "tester", "Send a report, and check the totals.", &["mend"]),
            ];
            Reply::call("plan", json!({"steps": steps, "result": "retest"}))
        }
    }
}

/// Its verdict follows from what the browser and the database say.
fn tester(seen: &ReceivedRequest) -> Reply {
    let field = |name: &str, value: &str| {
        json!({
            "name": name,
            "type": "textbox",
            "target": format!("input[name={name}]"),
            "value": value,
        })
    };
    match seen.turn {
        0 => Reply::call("shell__start", json!({"command": seen.system.split('`').nth(1), "port": 8000})),
        1 => Reply::call("browser__browser_navigate", json!({"url": "http://127.0.0.1:8000"})),
        2 => Reply::call(
            "browser__browser_fill_form",
            json!({"fields": [field("project", "Billing"), field("hours", "5")]}),
        ),
        3 => Reply::call("browser__browser_click", json!({"target": "button"})),
        4 => Reply::call("browser__browser_wait_for", json!({"text": "Saved"})),
        5 => Reply::call("browser__browser_snapshot", json!({})),
        6 => Reply::call("db__query", json!({"sql": format!("{TOTALS} HAVING project = 'Billing'")})),
        7 => Reply::call("shell__stop", json!({})),
        _ => {
            let shown = &seen.results[5];
            let expected =
                (first_row(&seen.results[6])["hours"].as_f64().unwrap_or_default() + 5.0).to_string();
            let passed = shown.contains(&format!("cell \"{expected}\""));
            let faults = if passed {
                json!([])
            } else {
                json!([{"owner": "backend", "saw": shown, "expected": expected}])
            };
            Reply::call("finish", json!({"passed": passed, "tried": ["Sent 5 hours."], "faults": faults}))
        }
    }
}

fn dev_team(seen: &ReceivedRequest) -> Reply {
    let write =
        |path: &str, content: &str| Reply::call("files__write", json!({"path": path, "content": content}));
    match (seen.system.split([',', '.']).next().unwrap_or_default(), seen.turn) {
        ("You lead a development team", _) => lead(seen),
        ("You are a tester", _) => tester(seen),
        ("You are a visual designer", 0) => write("design/mockup.svg", SKETCH),
        ("You are a visual designer", _) => Reply::text("Black on white."),
        ("You are a data analyst", 0) => Reply::call("db__query", json!({"sql": TOTALS})),
        ("You are a data analyst", _) => {
            Reply::call("finish", json!({"sql": TOTALS, "notes": "One is a draft."}))
        }
        ("You are a front-end developer", 0) => write("public/index.html", PAGE),
        ("You are a back-end developer", 0) if seen.task.starts_with("Mend") => Reply::call(
            "files__edit",
            json!({"path": "api.py", "old": "GROUP BY", "new": "WHERE NOT is_draft GROUP BY"}),
        ),
        ("You are a back-end developer", 0) => write("api.py", API),
        _ => Reply::text("Written."),
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_fault_found_in_the_browser_goes_to_its_owner_and_is_tested_again() {
    let project = Project::new("", dev_team);
    project.convoke(&["init", "dev-team", "team"]).exits(0);
    set_up(&project, "team");
    assert_eq!(project.json(0, &["check", "-f", "team"])["diagnostics"], json!([]));

    let run = project.json(0, &["run", "-f", "team", "--out", "out", "Build the weekly-report app."]);
    assert_eq!(run["output"], json!({"passed": true, "tried": ["Sent 5 hours."], "faults": []}));

    // The app is delivered as it was last tested, without the tester's entries.
    contains(&project.read("out/api.py"), &["WHERE NOT is_draft"]);
    assert_eq!(
        [project.read("out/public/index.html"), project.read("out/design/mockup.svg")],
        [PAGE, SKETCH]
    );
    let database = |folder: &str| std::fs::read(project.path(folder).join("reports.db")).unwrap();
    assert_eq!(database("out"), database("team/workspace"));
    assert!(!project.path("team/workspace/api.py").exists());

    // The front-end developer was not called back.
    let frontend = asked(&project, "You are a front-end developer");
    contains(&frontend[0].task, &["Black on white."]);
    assert_eq!(frontend.len(), 2);

    // Billing has 56 hours and a draft of 40, and a test adds 5.
    let mending = asked(&project, "You are a back-end developer").pop().unwrap();
    contains(&mending.task, &["Mend the fault.", r#"cell \"101\""#, r#""expected":"61""#]);
    contains(&asked(&project, "You are a tester").pop().unwrap().results[5], &[r#"cell "61""#]);
    contains(
        &asked(&project, "You lead").pop().unwrap().last_message,
        &["Only the tester can pass the app."],
    );
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn the_designer_in_another_cluster_sends_a_picture() {
    let project =
        Project::new("", |_| Reply::call("finish", json!({"svg": SKETCH, "notes": "Black on white."})));
    project.convoke(&["init", "dev-team", "team"]).exits(0);
    set_up(&project, "team/designer");
    let designer = Served::start(&project, &["-f", "team/designer"]);
    project.set_cluster(&format!(
        "agents: {{designer: {{a2a: '{}', token: {}}}}}",
        designer.url, designer.token
    ));
    let run = project.json(0, &["run", "--out", "out", "Draw a form."]);
    contains(&run["output"].to_string(), &["Black on white."]);
    assert!(std::fs::read(project.path("out/mockup.png")).unwrap().starts_with(b"\x89PNG"));
}
