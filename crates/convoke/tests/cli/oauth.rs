//! Logins, refreshes, and whose token is used.

use crate::lab::*;
use crate::served::Served;
use crate::team::*;
use convoke_testkit::{Project, python, wait_until};
use serde_json::json;
use std::os::unix::fs::PermissionsExt;

pub(crate) fn login(project: &Project, more: &[&str]) {
    project.write(
        "browser.py",
        "import sys, urllib.request as r\nr.build_opener(r.ProxyHandler({})).open(sys.argv[1])",
    );
    let mut command = project.command(&[&["mcp", "login", "lab"], more].concat());
    command.env("BROWSER", format!("{} browser.py", python()));
    Running::start(command).wait().exits(0).says(&["code_challenge_method=S256", "Logged in"]);
}

#[test]
fn a_401_mid_run_is_met_by_one_refresh_and_then_by_a_clear_message() {
    let (project, _server) = lab_at_url("OAUTH", "rules: {token: write}", BEFORE_AND_AFTER);
    project.convoke(&["run"]).exits(1).says(&["needs a login. Run `convoke mcp login lab`"]);
    login(&project, &[]);
    let run = run_with_change(&project, "revoked", "access-token-1").exits(0).json();
    assert_eq!(
        (&*text(&run["output"]["b"]), logged(&project, "grant refresh_token")),
        ("got Bearer [secret]", 1)
    );

    run_with_change(&project, "revoked", "access-token-2 access-token-3")
        .exits(1)
        .says(&["log in again: `convoke mcp login lab`"]);
    assert_eq!(
        (
            logged(&project, "grant refresh_token"),
            logged(&project, "tools/call token"),
            project.inbox().len()
        ),
        (2, 3, 0)
    );
    login(&project, &[]);
    project.json(0, &["retry", "last"]);
    assert!(!project.dump_store().contains("access-token"));
}

#[test]
fn a_token_with_no_refresh_token_is_reused_and_only_its_owner_can_read_it() {
    let (project, _server) = lab_at_url("OAUTH", "", "a: {tool: lab.pid}");
    project.write("no-refresh", "");
    login(&project, &[]);
    project.run(0);
    project.run(0);
    assert_eq!(project.read("log").matches("grant ").count(), 1);
    if project.store.is_some() {
        assert!(!project.dump_store().contains("access-token") && !project.path(".convoke/tokens").exists());
        let mut stranger = project.command(&["run"]);
        stranger.env("CONVOKE_STORE_KEY", "another key, of 32 characters or more");
        Running::start(stranger).wait().exits(1).says(&["needs a login"]);
        project.run(0);
        return;
    }
    let files =
        std::fs::read_dir(project.path(".convoke/tokens")).unwrap().map(|entry| entry.unwrap().path());
    let holding: Vec<_> =
        files.filter(|path| std::fs::read_to_string(path).unwrap().contains("access-token-1")).collect();
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((holding.len(), mode(&holding[0]), mode(&project.path(".convoke/tokens"))), (1, 0o600, 0o700));
}

#[test]
fn a_callers_login_serves_nobody_else_unless_it_is_shared() {
    let (project, _server) = lab_at_url("OAUTH", "oauth: {shared: false}", "a: {tool: lab.pid}");
    login(&project, &["--caller", "another"]);
    project.convoke(&["run"]).exits(1).says(&["needs a login"]);
    project.edit("shared: false", "shared: true");
    project.convoke(&["run"]).exits(1).says(&["needs a login"]);
    login(&project, &["--caller", "another"]);
    project.run(0);
    project.edit("shared: true", "shared: false");
    project.convoke(&["run"]).exits(1).says(&["needs a login"]);
}

#[test]
fn a_users_login_serves_no_other_user_of_the_same_caller() {
    let (project, _server) = lab_at_url("OAUTH", "", "a: {tool: lab.pid}");
    login(&project, &["--user", "张三"]);
    project.json(0, &["run", "--user", "张三"]);
    project.convoke(&["run", "--user", "李四"]).exits(1).says(&["needs a login", "`--user` 李四"]);
    project.convoke(&["run"]).exits(1).says(&["needs a login"]);
}

const CLIENT: &str = "oauth: {grant: client_credentials, client_id: client, client_secret: client-secret}";

#[test]
fn the_connections_of_runs_share_a_clients_token_until_it_is_revoked() {
    let (project, _lab) = lab_at_url("OAUTH", &format!("scope: run, {CLIENT}"), "a: {tool: lab.token}");
    let server = Served::start(&project, &[]);
    let grants_after_a_run = || {
        server.rests(&server.submit(json!({"input": "Go."})), "completed");
        logged(&project, "grant client_credentials")
    };
    assert_eq!([grants_after_a_run(), grants_after_a_run()], [1, 1]);
    project.write("revoked", "access-token-1");
    assert_eq!([grants_after_a_run(), grants_after_a_run()], [2, 2]);
}

#[test]
fn a_task_is_polled_in_its_session_when_the_clients_token_expires() {
    let (project, _lab) = lab_at_url("OAUTH", CLIENT, "a: {tool: lab.task}");
    project.write("lifetime", "10");
    let running = project.spawn(&["run"]);
    wait_until("the task is polled", || logged(&project, "tasks/get") > 0);
    let grants = logged(&project, "grant client_credentials");
    wait_until("a new token is requested", || logged(&project, "grant client_credentials") > grants);
    project.write("task", "completed");
    running.wait().exits(0);
    assert_eq!((logged(&project, "initialize"), logged(&project, "tools/call task")), (1, 1));
}

#[test]
fn servers_that_ask_for_different_scopes_keep_their_own_tokens() {
    let steps = "a: {tool: lab.token}, b: {tool: other.token}";
    let (project, _lab) = lab_at_url("OAUTH", CLIENT, steps);
    let url = format!("http://127.0.0.1:{}/mcp", project.read("port").trim());
    let oauth = CLIENT.replace("grant:", "scopes: [read], grant:");
    project.edit("lab: {url", &format!("other: {{url: '{url}', {oauth}}}, lab: {{url"));
    project.run(0);
    assert_eq!([1, 2].map(|number| logged(&project, &format!("sent Bearer access-token-{number}"))), [1, 1]);
}

#[test]
fn client_credentials_need_no_person_even_when_the_token_is_revoked() {
    let (project, _server) = lab_at_url("OAUTH", CLIENT, BEFORE_AND_AFTER);
    run_with_change(&project, "revoked", "access-token-1").exits(0);
    assert_eq!((logged(&project, "grant client_credentials"), logged(&project, "initialize")), (2, 1));
    project.edit("client-secret", "wrong-secret");
    project.convoke(&["run"]).exits(1).says(&["cannot be signed in to", "invalid_client"]);
}
