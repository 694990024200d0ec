//! The `competitors` example, with its sample sites served over HTTP and the skill's real script.

use crate::team::*;
use convoke_testkit::{Gate, Project, ReceivedRequest, Reply, python, wait_until};
use serde_json::json;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

const ANALYST: &str = "You analyse";

/// The sample sites, on a free port until this is dropped.
struct Sites {
    server: Child,
    url: String,
}

impl Sites {
    fn serve(project: &Project) -> Sites {
        let server = Command::new(python())
            .args(["-u", "-m", "http.server", "--bind", "127.0.0.1", "--directory", "team/sites", "0"])
            .current_dir(project.folder())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("python starts");
        let mut sites = Sites { server, url: String::new() };
        // Once it listens, it prints "Serving HTTP on 127.0.0.1 port N (http://127.0.0.1:N/) ...".
        let mut line = String::new();
        let stdout = sites.server.stdout.as_mut().expect("stdout is piped");
        BufReader::new(stdout).read_line(&mut line).expect("a line of text");
        sites.url = line.split(['(', ')']).nth(1).expect("an address").trim_end_matches('/').to_owned();
        sites
    }
}

impl Drop for Sites {
    fn drop(&mut self) {
        drop((self.server.kill(), self.server.wait()));
    }
}

/// Each site's first analysis has a fault: one for the script, one for the reviewer and one for `grounded`.
fn script(seen: &ReceivedRequest) -> Reply {
    if seen.system.starts_with("You write up") {
        return Reply::call("finish", json!({"takeaways": ["Ledgerleaf is the cheapest."]}));
    }
    if seen.system.starts_with("You review") {
        let approved = !seen.task.contains("\"Payroll\"");
        let verdict = json!({"approved": approved, "feedback": "Payroll is only coming soon."});
        return Reply::call("finish", verdict);
    }
    let claim = |value: &str, evidence: &str| json!({"value": value, "evidence": evidence});
    let quoted = |words: &str| claim(words, words);
    let is_first = seen.turn == 0;
    let (name, feature, price) = if seen.task.contains("ledgerleaf/") {
        let price = if is_first { "$5 per month" } else { "$9 per month" };
        ("Ledgerleaf", quoted("Export to PDF"), claim(price, "$9 per month"))
    } else if seen.task.contains("billfinch/") {
        let feature = if is_first { claim("Payroll", "payroll") } else { quoted("Client portal") };
        ("Billfinch", feature, quoted("$29 per month"))
    } else {
        let feature = if is_first { "Free support" } else { "Single sign-on" };
        ("Tallyport", quoted(feature), quoted("Contact sales"))
    };
    let absent = claim("not stated", "");
    let site = json!({
        "name": quoted(name),
        "positioning": absent,
        "audience": absent,
        "features": [feature],
        "pricing": [price],
    });
    Reply::call("finish", json!({"site": site}))
}

/// The example in `team`. Its model answers once the gate is open.
fn example(gate: &Gate) -> (Project, Sites) {
    let gate = gate.clone();
    let project = Project::new("", move |seen: &ReceivedRequest| script(seen).held_until(&gate));
    project.convoke(&["init", "competitors", "team"]).exits(0);
    project.write(
        "team/.env",
        format!("CONVOKE_MODEL=openai/scripted\nOPENAI_BASE_URL={}/v1\n", project.model.url()),
    );
    let sites = Sites::serve(&project);
    (project, sites)
}

#[test]
fn three_sites_are_analysed_side_by_side_and_their_faults_sent_back() {
    let gate = Gate::new();
    let (project, sites) = example(&gate);
    let input = json!({"base_url": sites.url}).to_string();
    let running = project.spawn(&["run", "-q", "-f", "team", "--out", "out", &input]);
    wait_until("three analysts are at work at once", || asked(&project, ANALYST).len() == 3);
    gate.open();
    running.wait().exits(0);

    let again = asked(&project, ANALYST).into_iter().filter(|seen| seen.turn == 1);
    let told = again.map(|seen| seen.last_message).collect::<Vec<String>>().join("\n");
    contains(&told, &["the evidence lacks 5", "Payroll is only coming soon.", "Free support"]);

    let (comparison, slides) = (project.read("out/comparison.md"), project.read("out/slides.md"));
    contains(
        &comparison,
        &[
            "Sites analysed: 3 / 3",
            "| Ledgerleaf | not stated | not stated | Export to PDF | $9 per month |",
            "| Billfinch | not stated | not stated | Client portal | $29 per month |",
            "| Tallyport | not stated | not stated | Single sign-on | Contact sales |",
            "- Ledgerleaf is the cheapest.",
        ],
    );
    assert!(!comparison.contains("Left out"), "{comparison}");
    contains(&slides, &["## Ledgerleaf", "## Billfinch", "## Tallyport", "- Ledgerleaf is the cheapest."]);
    contains(&project.read("team/data/findings.json"), &["Single sign-on"]);
}

#[test]
fn a_dead_site_is_named_in_the_report_and_only_all_dead_fail_the_run() {
    let gate = Gate::new();
    gate.open();
    let (project, sites) = example(&gate);
    let (alive, dead) = (format!("{}/ledgerleaf/", sites.url), format!("{}/closed-down/", sites.url));

    let input = json!({"sites": [alive, dead]}).to_string();
    project.json(0, &["run", "-f", "team", "--out", "out", &input]);
    let left_out = format!("- {dead}. Could not be read");
    contains(&project.read("out/comparison.md"), &["1 / 2", "| Ledgerleaf |", &left_out, "404"]);
    contains(&project.read("out/slides.md"), &[&format!("Left out: {dead}")]);

    let input = json!({"sites": [dead]}).to_string();
    let run = project.json(1, &["run", "-f", "team", &input]);
    contains(&text(&run["error"]["message"]), &["No site could be analysed", "404"]);
}
