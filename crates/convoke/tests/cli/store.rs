//! A store that is old, newer, damaged or out of room.

use crate::served::Served;
use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::json;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

pub(crate) const JOURNAL: &str = ".convoke/journal.sqlite";

fn sql(project: &Project, statement: &str) {
    let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
    assert!(
        Command::new(convoke_testkit::python())
            .args(["-c", script])
            .arg(project.path(JOURNAL))
            .arg(statement)
            .status()
            .is_ok_and(|status| status.success())
    );
}

fn waiting() -> Project {
    let project = unscripted("workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 1}}}}}");
    project.run(3);
    project
}

/// Each folder in `stores` was written by the release that brought in its format, and is never written again.
/// This gives a project for each that has `file`, and that file's path.
pub(crate) fn released(file: &str) -> Vec<(Project, PathBuf)> {
    let folders =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores")).expect("it is in the repository");
    let paths = folders.flatten().map(|entry| entry.path().join(file)).filter(|path| path.exists());
    let with_project = |path: PathBuf| {
        let cluster = fs::read_to_string(path.with_file_name("cluster.yaml")).expect("each has one");
        let project = Project::new(&cluster, |seen| {
            // A result's first line may be the note that its server was restarted.
            let results: Vec<_> = seen.results.iter().filter_map(|result| result.lines().last()).collect();
            Reply::text(results.join(" "))
        });
        project.write("receipt.j2", "Runs keep the template that they began with, so this one is not used.");
        (project, path)
    };
    let all: Vec<_> = paths.map(with_project).collect();
    assert!(!all.is_empty());
    all
}

#[test]
fn every_released_format_opens_and_its_runs_finish() {
    for (project, journal) in released("journal.sqlite") {
        project.write(JOURNAL, fs::read(journal).unwrap());
        finish_released_runs(&project);
    }
}

fn project_of_format_1() -> Project {
    let is_format_1 = |(_, journal): &(Project, PathBuf)| {
        journal.parent().is_some_and(|folder| folder.ends_with("format-1"))
    };
    let (project, journal) = released("journal.sqlite").into_iter().find(is_format_1).expect("format 1");
    project.write(JOURNAL, fs::read(journal).expect("its journal"));
    project
}

#[test]
fn a_run_of_format_1_waits_to_be_named_if_its_folder_has_two_cluster_files() {
    let project = project_of_format_1();
    project.write("other.yaml", "agents: {a: {instructions: Work.}}");
    let waiting = &list(&project.json(0, &["runs"]))[1];
    project.json(0, &["approve", &text(&waiting["inbox"][0]["id"])]);
    project.convoke(&["resume"]).says(&["which of this folder's cluster files began it"]);
    assert!(project.paid().is_empty());
    project.json(0, &["resume", &text(&waiting["run"])]);
    assert_eq!(project.paid(), ["refund 2"]);

    let uncertain = text(&list(&project.json(0, &["runs"]))[0]["run"]);
    let server = Served::start(&project, &[]);
    server.call(&server.token, &format!("POST /v1/runs/{uncertain}/cancel"), json!({})).is(200);
    server.rests(&uncertain, "canceled");
}

#[test]
fn a_thread_of_format_1_continues() {
    let project = project_of_format_1();
    sql(&project, "UPDATE runs SET thread = 't'");
    project.convoke(&["run", "--thread", "t", "--to", "clerk", "And now?"]);
    let history = crate::threads::conversation(&project.model.requests()[0]).join("\n");
    contains(
        &history,
        &["assistant: finished\n", r#""turn.1/result.1": shop__get_order"#, "turn.3/", "user: And now?"],
    );
    assert_eq!(history.matches("[This turn has not ended yet.]").count(), 2);
}

pub(crate) fn finish_released_runs(project: &Project) {
    let runs = list(&project.json(0, &["runs"]));
    let [uncertain, waiting, finished] = [0, 1, 2].map(|newest| text(&runs[newest]["run"]));
    assert_eq!(
        runs.iter().map(|run| text(&run["state"])).collect::<Vec<_>>(),
        ["input_required", "input_required", "completed"]
    );
    project.json(0, &["show", &finished, "--out", "out"]);
    assert_eq!(project.read("out/receipt.md"), "收据：finished\n");
    assert_eq!(list(&project.json(0, &["audit"])).len(), 4);

    project.json(0, &["approve", &text(&runs[1]["inbox"][0]["id"])]);
    project.json(0, &["answer", &text(&runs[0]["inbox"][0]["id"]), "it happened"]);
    project.json(0, &["resume", "--out", "out"]);
    assert_eq!(project.read(&format!("out/{waiting}/receipt.md")), "收据：{\"done\":2}\n");
    assert_eq!(project.json(0, &["show", &uncertain])["output"], "it happened");
    assert_eq!((project.paid(), project.model.requests().len()), (vec!["refund 2".into()], 2));
}

#[test]
fn a_refusal_in_the_words_of_an_earlier_release_replays() {
    let cluster = "agents: {a: {instructions: Work., output: {properties: {n: {anyOf: [{const: 1}]}}}}}";
    let project = Project::new(cluster, |seen| Reply::call("finish", json!({"n": seen.turn})));
    project.run(0);
    let reword = "UPDATE events SET body = replace(body, 'fits none of the choices (at /n: 1 was expected)', \
        'is not valid under any of the schemas listed in the ''anyOf'' keyword')";
    sql(&project, reword);
    project.convoke(&["events", "last"]).says(&["0 is not valid under any"]);
    assert_eq!(project.json(0, &["replay", "last"])["replies"], 2);
    sql(&project, "UPDATE events SET body = replace(body, '0 is not valid', '7 is not valid')");
    assert_eq!(project.json(1, &["replay", "last"])["difference"]["kind"], "step");
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_alone() {
    let project = waiting();
    sql(&project, "UPDATE format SET version = 99, written_by = '7.1.0'");
    let before = fs::read(project.path(JOURNAL)).unwrap();
    for command in ["runs", "run", "prune"] {
        project
            .convoke(&[command])
            .exits(1)
            .says(&["format 99, written by Convoke 7.1.0", "Upgrade Convoke"]);
    }
    assert!(fs::read(project.path(JOURNAL)).unwrap() == before);
}

#[test]
fn a_damaged_file_is_reported_and_left_alone() {
    let project = waiting();
    let whole = fs::read(project.path(JOURNAL)).unwrap();
    let scrambled = [&whole[..8192], &vec![0x5a; whole.len() - 8192]].concat();
    for damaged in [
        b"not a database, but long enough to be taken for one".repeat(9),
        whole[..whole.len() / 2].to_vec(),
        scrambled,
    ] {
        project.write(JOURNAL, &damaged);
        for command in ["runs", "resume", "run"] {
            project.convoke(&[command]).exits(1).says(&["the store is damaged", "backup"]);
        }
        assert!(fs::read(project.path(JOURNAL)).unwrap() == damaged);
    }
}

#[test]
fn a_run_with_a_lost_or_garbled_event_is_not_worked_on_and_the_others_are() {
    for damage in ["DELETE FROM events WHERE seq = 4", "UPDATE events SET body = '{\"type\":' WHERE seq = 4"]
    {
        let project = waiting();
        sql(&project, damage);
        project.run(3);
        project.convoke(&["resume", "--yes"]).exits(1).says(&["the store is damaged"]);
        assert_eq!(project.paid(), ["refund 1"]);
    }
}

/// A limit on file size fails a write as a full disk does, and needs no privileges.
#[test]
fn a_full_disk_stops_the_run_and_loses_nothing_acknowledged() {
    let cluster = "workflows: {w: {steps: {a: {for_each: range(30) | list, tool: shop.pay, args: {amount: \
        '{{ item }}'}, limits: {parallel: 1}}}}}";
    let project = unscripted(cluster);
    project.json(0, &["runs"]);
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 1200; exec \"$0\" run", env!("CARGO_BIN_EXE_convoke")])
        .current_dir(project.folder());
    Running::start(limited).wait().exits(1).says(&["the store cannot be written", "Free some space"]);
    let sent = project.paid().len();
    assert!((1..30).contains(&sent), "{sent}");
    assert_eq!(list(&project.json(0, &["audit"])).len(), sent);
    project.resume(3);
    project.json(0, &["answer", &project.item("uncertain"), &json!({"done": sent - 1}).to_string()]);
    project.resume(0);
    assert_eq!(project.paid(), (0..30).map(|amount| amount.to_string()).collect::<Vec<_>>());
}

#[test]
fn an_emptied_cut_or_missing_journal_is_not_taken_for_a_new_one() {
    let project = waiting();
    let whole = fs::read(project.path(JOURNAL)).unwrap();
    for length in [0, 1, whole.len() - 100] {
        project.write(JOURNAL, &whole[..length]);
        project.convoke(&["run"]).exits(1).says(&["the store is damaged"]);
        assert_eq!(fs::read(project.path(JOURNAL)).unwrap().len(), length);
    }
    fs::remove_file(project.path(JOURNAL)).unwrap();
    project.convoke(&["run"]).exits(1).says(&["missing or empty"]);
}
