//! A workspace survives crashes and moves, stores only what changed, and goes with its thread.

use super::*;
use convoke_store::{Address, Store};

#[test]
fn a_run_that_is_killed_before_its_delivery_resumes_on_a_worker_with_another_disk() {
    let (project, gate) = team_with_gate("");
    let make = "mkdir -p empty ro; echo report > 报告.md; printf '#!/bin/sh\\necho ran' > run; chmod +x run; \
        ln -s /etc/passwd link; echo x > ro/$(printf 'gbk\\326\\320'); chmod 0 ro; seq 400000 > long";
    let look = "./run; readlink link; ls -d empty; cat ro/*; seq 400000 | cmp - long";
    let running = project.spawn(&["run", &request(&[sh(make), held(deliver("报告.md")), sh(look)])]);
    wait_until("the file is written", || project.model.requests().len() == 2);
    running.kill();
    gate.open();
    std::fs::write(local_copies(&project)[0].join("files/报告.md"), "never saved").unwrap();

    let mut resumed = None;
    wait_until("the other worker gets the run", || {
        let mut command = project.command(&["resume", "last", "--out", "out", "--json"]);
        command.env("CONVOKE_WORKSPACES", project.path("other-disk"));
        resumed.insert(Running::start(command).wait()).code == Some(0)
    });
    assert_eq!(stdout(&results(&resumed.unwrap().json())[2]), "ran\n/etc/passwd\nempty\nx\n");
    assert_eq!(project.read("out/报告.md"), "report\n");
}

#[test]
fn a_local_copy_that_is_removed_is_rebuilt_and_not_saved_as_empty() {
    let (project, gate) = team_with_gate("");
    let calls = [sh("echo whole > a"), held(json!(["files__list", {}])), sh("cat a")];
    let running = project.spawn(&["run", "--json", &request(&calls)]);
    wait_until("the file is written", || project.model.requests().len() == 2);
    std::fs::remove_dir_all(&local_copies(&project)[0]).unwrap();
    gate.open();
    let shown = results(&running.wait().exits(0).json());
    contains(&shown[1], &["something else removed its local copy"]);
    assert_eq!(stdout(&shown[2]), "whole\n");
}

#[test]
fn a_command_that_is_cut_off_leaves_no_half_of_its_work() {
    let project = team("");
    let calls = [sh("echo whole > a"), sh("echo half > a; touch begun; sleep 600"), sh("cat a; ls")];
    let running = project.spawn(&["run", &request(&calls)]);
    wait_until("the command has begun", || {
        local_copies(&project).iter().any(|copy| copy.join("files/begun").exists())
    });
    running.kill();
    project.resume(3);
    contains(&project.inbox()[0].to_string(), &["the workspace is back as it was last saved"]);
    project.json(0, &["reject", &project.item("uncertain")]);
    assert_eq!(stdout(&results(&project.resume(0))[2]), "whole\na\n");
}

#[test]
fn what_has_not_changed_is_not_stored_again() {
    let project = team("");
    turn(&project, &[], &[sh("head -c 4000000 /dev/urandom > data")]);
    let before = project.dump_store().len();
    turn(&project, &[], &[sh("cp data copy"), sh("mv data moved"), sh("ls")]);
    let saved = |event: &Value| {
        if event["type"] == "workspace_saved" { Some(event["changed"].clone()) } else { None }
    };
    assert_eq!(project.events().iter().filter_map(saved).collect::<Vec<_>>(), [1, 2]);
    assert!(project.dump_store().len() < before + before / 4);
}

#[test]
fn a_secret_in_a_file_is_not_stored_even_across_the_end_of_a_chunk() {
    let project = team("");
    project.write(".env", project.read(".env") + "SHOP_TOKEN=tok_0123456789abcdefghij\n");
    project.edit("builtin: shell,", "builtin: shell, env: {TOKEN: '${SHOP_TOKEN}'},");
    let shown = turn(
        &project,
        &["--out", "out"],
        &[sh("head -c 1048570 /dev/zero > f; printf %s. $TOKEN >> f"), deliver("f")],
    );
    contains(&shown[0], &["`f` holds one of the cluster's secrets"]);
    let named = turn(&project, &[], &[sh("ln -s $TOKEN link"), sh("touch $TOKEN")]);
    contains(&named[1], &["Error: ", "whose name has one of the cluster's secrets"]);
    assert!(!project.dump_store().contains("tok_0123"));
    let masked = format!("{}.", "*".repeat(24));
    assert!(project.read("out/f").ends_with(&masked));
    assert_eq!(stdout(&turn(&project, &[], &[sh("tail -c 25 f")])[0]), masked);
}

#[test]
fn prune_removes_a_workspace_with_its_threads_last_run() {
    let project = team("");
    let workspace = text(&project.json(0, &["run", "--thread", "t", &request(&[sh("seq 3 > a")])])["run"]);
    let address = Address::new(Some(project.store_address().as_ref()), &project.path("cluster.yaml"));
    let store = EXECUTOR.block_on(Store::open(address)).unwrap();
    let stored = || {
        let entries = EXECUTOR.block_on(store.workspace_entries(&workspace)).unwrap();
        (entries.len(), EXECUTOR.block_on(store.workspace_chunk_hashes(&workspace)).unwrap().len())
    };
    let waiting = request(&[json!(["ask_user", {"question": "Now?"}]), sh("wc -c < a; seq 4 > a")]);
    project.json(3, &["run", "--thread", "t", &waiting]);
    assert_eq!(list(&project.json(0, &["prune", "--older-than", "0s"])["runs"]).len(), 1);
    project.json(0, &["answer", &project.item("question"), "Yes."]);
    assert_eq!(stdout(&results(&project.resume(0))[1]), "6\n");
    assert_eq!(stored(), (2, 1));
    project.json(0, &["prune", "--older-than", "0s"]);
    assert_eq!(stored(), (0, 0));
}

#[test]
fn a_path_that_is_too_long_is_undone() {
    let project = team("");
    let deep =
        sh("python3 -c \"import os; [(os.mkdir('d' * 200), os.chdir('d' * 200)) for _ in range(25)]\"");
    let shown = turn(&project, &[], &[deep, sh("ls")]);
    contains(&shown[0], &["cannot hold a path of more than 2000 bytes"]);
    assert_eq!(stdout(&shown[1]), "");
}
