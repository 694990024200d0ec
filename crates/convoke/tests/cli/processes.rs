//! Several processes on one store.

use crate::team::*;
use convoke_testkit::{Project, Reply, wait_until};
use rustix::process::Signal;
use serde_json::json;
use std::time::{Duration, Instant};

const HELD: &str = "workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 1, hold: go}}, b: {needs: \
    [a], tool: shop.pay, args: {amount: 2}}}}}";

fn with_lease(project: &Project, args: &[&str]) -> Running {
    let mut command = project.command(args);
    command.env("CONVOKE_LEASE", "1s");
    Running::start(command)
}

#[test]
fn of_many_decisions_at_once_one_counts_and_of_many_resumes_one_works() {
    let project = unscripted(HELD);
    project.run(3);
    let id = project.item("approval");
    let deciders: Vec<_> = (0..6).map(|_| project.spawn(&["approve", &id])).collect();
    let mut codes: Vec<_> = deciders.into_iter().map(|decider| decider.wait().code.unwrap()).collect();
    codes.sort();
    assert_eq!(codes, [0, 1, 1, 1, 1, 1]);

    let workers: Vec<_> = (0..4).map(|_| project.spawn(&["resume"])).collect();
    project.wait_for_calls("refund", 1);
    project.convoke(&["resume", "last"]).exits(1).says(&["another process is working on run"]);
    project.write("go", "");
    workers.into_iter().for_each(|worker| drop(worker.wait().exits(0)));
    assert_eq!(project.paid(), ["refund 1", "2"]);
}

#[test]
fn a_tool_that_outlasts_the_lease_is_not_taken_over() {
    let project = unscripted(HELD);
    let mut command = project.command(&["run", "--yes"]);
    command.env("CONVOKE_LEASE", "5s");
    let first = Running::start(command);
    project.wait_for_calls("refund", 1);
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(8) {
        assert_eq!(project.json(0, &["resume"]), json!([]));
        std::thread::sleep(Duration::from_millis(200));
    }
    project.write("go", "");
    first.wait().exits(0);
    assert_eq!(project.paid(), ["refund 1", "2"]);
}

#[test]
fn a_frozen_worker_loses_its_run_and_its_late_write_is_refused() {
    let project = unscripted(HELD);
    let frozen = with_lease(&project, &["run", "--yes"]);
    project.wait_for_calls("refund", 1);
    frozen.signal(Signal::STOP);
    wait_until("another worker takes the run", || project.convoke(&["resume", "last"]).code == Some(3));
    project.json(0, &["answer", &project.item("uncertain"), "{}"]);
    project.resume(0);
    let events = project.events();
    project.write("go", "");
    frozen.signal(Signal::CONT);
    frozen.wait().exits(1).says(&["took run", "over"]);
    assert_eq!((project.paid(), project.events()), (vec!["refund 1".into(), "2".into()], events));
}

#[test]
fn one_key_gives_one_run_even_on_a_new_store() {
    let project = Project::new("agents: {a: {instructions: A.}}", |_| Reply::text("once"));
    let callers: Vec<_> = (0..5).map(|_| project.spawn(&["run", "--json", "--key", "k", "Go."])).collect();
    let runs: Vec<_> = callers.into_iter().map(|caller| caller.wait().exits(0).json()).collect();
    assert!(runs.iter().all(|run| *run == runs[0] && run["output"] == "once"));
    assert_eq!(project.model.requests().len(), 1);
    project.convoke(&["run", "--key", "k", "Something else."]).exits(1).says(&["had other input"]);
}
