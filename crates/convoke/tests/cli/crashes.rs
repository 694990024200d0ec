//! `kill -9`, Ctrl-C and a server that dies.

use crate::team::*;
use convoke_testkit::{Gate, Project, Reply, wait_until};
use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::json;

fn payer(tool: &'static str) -> Project {
    Project::new("agents: {a: {instructions: A., tools: [shop]}}", move |seen| match seen.turn {
        0 => Reply::call(tool, json!({"amount": 1, "hold": "go"})),
        _ => Reply::text(&seen.last_message),
    })
}

fn killed_inside(tool: &'static str) -> Project {
    let project = payer(tool);
    let running = project.spawn(&["run", "Go."]);
    project.wait_for_calls(&tool["shop__".len()..], 1);
    running.kill();
    project.write("go", "");
    project
}

#[test]
fn a_write_without_a_reply_is_uncertain_until_a_person_says() {
    for (verdict, told, paid) in [
        (&["answer", "receipt 7"][..], "receipt 7", 1),
        (&["approve"], r#"{"done":1}"#, 2),
        (&["reject"], "counted it as failed", 1),
    ] {
        let project = killed_inside("shop__pay");
        let runs = project.once_free(&["resume", "--yes", "--json"]).exits(3).json();
        assert_eq!(runs[0]["inbox"][0]["args"]["amount"], 1);
        project.json(3, &["resume", "last", "--yes"]);
        assert_eq!(project.paid(), ["1"]);
        project.json(0, &[&[verdict[0], &project.item("uncertain")], &verdict[1..]].concat());
        contains(&text(&project.resume(0)["output"]), &[told]);
        assert_eq!((project.paid().len(), project.model.requests().len()), (paid, 2));
    }
}

#[test]
fn a_read_and_an_idempotent_write_are_simply_sent_again() {
    for tool in ["shop__echo", "shop__put"] {
        let project = killed_inside(tool);
        project.resume(0);
        assert_eq!((project.lines("calls").len(), project.model.requests().len()), (2, 2));
    }
}

#[test]
fn an_uncertain_call_outlives_a_cancel_and_a_prune() {
    let project = killed_inside("shop__pay");
    assert_eq!(project.json(0, &["cancel", "last"])["state"], "canceled");
    assert_eq!(project.json(0, &["prune", "--older-than", "0s"])["runs"], json!([]));
    project.json(3, &["retry", "last", "--yes"]);
    project.json(0, &["answer", &project.item("uncertain"), "it went through"]);
    assert_eq!(project.resume(0)["output"], "it went through");
    assert_eq!(project.paid(), ["1"]);
    assert_eq!(project.json(0, &["audit"])[0]["decided_by"], "tester");
}

#[test]
fn a_server_that_dies_in_a_write_costs_that_call_only() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {tool: shop.pay, args: {amount: 1, die: true}}, b: {needs: [a], tool: \
         shop.pay, args: {amount: 2}}}}}",
    );
    contains(&text(&project.run(3)["inbox"][0]["reason"]), &["exit status: 7", "the shop has burnt down"]);
    project.json(0, &["answer", &project.item("uncertain"), "{}"]);
    project.resume(0);
    assert_eq!(project.paid(), ["1", "2"]);
}

#[test]
fn ctrl_c_waits_for_a_write_and_says_how_to_carry_on() {
    let project = payer("shop__pay");
    let running = project.spawn(&["run", "-f", ".", "--out", "my out", "Go."]);
    project.wait_for_calls("pay", 1);
    running.signal(Signal::INT);
    // By the time another command has run, the signal has long been taken.
    let id = text(&project.json(0, &["runs"])[0]["run"]);
    project.write("go", "");
    running.wait().exits(130).says(&[&format!("convoke resume {id} -f . --out 'my out'")]);
    assert_eq!(project.resume(0)["output"], r#"{"done":1}"#);
    assert_eq!(project.paid(), ["1"]);
}

#[test]
fn ctrl_c_does_not_wait_for_a_model() {
    let gate = Gate::new();
    let held = gate.clone();
    let project =
        Project::new("agents: {a: {instructions: A.}}", move |_| Reply::text("ok").held_until(&held));
    let running = project.spawn(&["run", "Go."]);
    wait_until("the model is asked", || project.model.requests().len() == 1);
    running.signal(Signal::TERM);
    running.wait().exits(130);
    gate.open();
    assert_eq!(project.resume(0)["output"], "ok");
}

#[test]
fn a_server_that_ignores_the_end_of_its_input_does_not_outlive_us() {
    let project = payer("shop__pay");
    project.edit("rules:", "env: {STUBBORN: 1}, rules:");
    let running = project.spawn(&["run", "Go."]);
    project.wait_for_calls("pay", 1);
    let pid = project.lines("pids")[0].parse().unwrap();
    running.kill();
    let is_zombie =
        || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "));
    wait_until("the server has ended", || {
        test_kill_process(Pid::from_raw(pid).unwrap()).is_err() || is_zombie()
    });
}
