//! Sessions with an MCP server at a URL: who shares one, and what happens when it ends.

use crate::lab::*;
use crate::oauth::login;
use crate::served::Served;
use crate::team::*;
use convoke_testkit::{Project, Reply, wait_until};
use serde_json::{Value, json};

#[test]
fn after_a_restart_and_a_404_a_write_succeeds_once() {
    let (project, _server) = lab_at_url("PLAIN", "rules: {token: write}", BEFORE_AND_AFTER);
    run_with_change(&project, "session", "second").exits(0);
    assert_eq!((logged(&project, "initialize"), logged(&project, "tools/call token")), (2, 2));
}

#[test]
fn an_unknown_session_that_is_reported_with_400_and_another_id_is_replaced() {
    let replies = [
        (Value::Null, -32000, "Bad Request: No valid session ID provided"),
        (Value::Null, -32000, "Bad Request: Server not initialized"),
        (json!("server-error"), -32600, "Bad Request: No valid session ID provided"),
    ];
    for (id, code, message) in replies {
        let (project, _lab) = lab_at_url("PLAIN", "rules: {token: write}", BEFORE_AND_AFTER);
        let reply = json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}});
        project.write("unknown", json!([400, reply]).to_string());
        run_with_change(&project, "session", "second").exits(0);
        assert_eq!(
            (logged(&project, "initialize"), logged(&project, "tools/call token")),
            (2, 2),
            "{message}"
        );
    }
}

#[test]
fn a_read_that_only_an_unknown_session_fails_is_resent_in_a_new_one() {
    for reply in [json!([500]), json!([503]), json!([400, unknown_session_under_own_id()])] {
        let (project, _lab) = lab_at_url("PLAIN", "", BEFORE_AND_AFTER);
        project.write("unknown", reply.to_string());
        assert_eq!(run_with_change(&project, "session", "second").exits(0).json()["warnings"], 1, "{reply}");
    }
}

/// The lab fills the id in.
fn unknown_session_under_own_id() -> Value {
    json!({"jsonrpc": "2.0", "error": {"code": -32000, "message": "Bad Request: No valid session ID provided"}})
}

#[test]
fn a_write_is_not_resent_after_an_error_under_its_own_id() {
    let (project, _lab) = lab_at_url("PLAIN", "rules: {token: write}", BEFORE_AND_AFTER);
    project.write("unknown", json!([200, unknown_session_under_own_id()]).to_string());
    run_with_change(&project, "session", "second").exits(3).says(&["uncertain", "No valid session ID"]);
    assert_eq!(logged(&project, "tools/call token"), 1);
}

#[test]
fn no_write_is_sent_while_old_and_new_sessions_both_fail() {
    let (project, _lab) = lab_at_url("PLAIN", "rules: {token: write}", "a: {tool: lab.token}");
    let server = Served::start(&project, &[]);
    run_for(&server, "张三", "completed");
    project.write("failing", "");
    run_for(&server, "张三", "input_required");
    server.call(&server.token, "POST /v1/runs", json!({"input": "Go.", "user": "张三"})).is(503);
    std::fs::remove_file(project.path("failing")).unwrap();
    run_for(&server, "张三", "completed");
}

#[test]
fn any_other_error_with_no_id_makes_a_write_uncertain_and_is_quoted() {
    for (code, message) in
        [(-32603, "Bad Request from a backend"), (-32600, "Invalid response from upstream")]
    {
        let (project, _lab) = lab_at_url("PLAIN", "rules: {token: write}", BEFORE_AND_AFTER);
        let reply = json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": message}});
        project.write("unknown", json!([502, reply]).to_string());
        run_with_change(&project, "session", "second").exits(3).says(&["uncertain", message]);
        assert_eq!(logged(&project, "unknown session tools/call"), 1);
    }
}

#[test]
fn a_session_is_replaced_only_if_it_fails_where_a_new_one_works() {
    let (project, _lab) = lab_at_url("PLAIN", "", "a: {tool: lab.token}");
    let server = Served::start(&project, &[]);
    let warnings = |state| {
        // A user's connection is not the one that the server probes.
        let run = server.submit(json!({"input": "Go.", "user": "张三", "thread": "chat"}));
        server.rests(&run, state)["warnings"].as_u64().unwrap_or(0)
    };
    assert_eq!(warnings("completed"), 0);
    project.write("failing", "");
    assert_eq!(warnings("failed"), 0);
    std::fs::remove_file(project.path("failing")).unwrap();
    assert_eq!(warnings("completed"), 0);

    let reply = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": "Who are you?"}});
    project.write("unknown", json!([400, reply]).to_string());
    project.write("session", "second");
    assert_eq!([warnings("failed"), warnings("completed")], [0, 1]);
}

#[test]
fn a_run_is_told_when_the_server_has_ended_its_session() {
    for scope in ["scope: run", ""] {
        let (project, _server) = lab_at_url("PLAIN", scope, BEFORE_AND_AFTER);
        let quiet = run_with_change(&project, "other", "").exits(0).json();
        assert_eq!(quiet.get("warnings"), None, "{scope}");
        let run = run_with_change(&project, "session", "second").exits(0).json();
        assert_eq!(run["warnings"], 1, "{scope}");
        contains(&json!(project.events()).to_string(), &["`lab` was lost"]);
    }
}

/// An agent that calls the lab once in each turn, and answers with the result.
fn agent_that_repeats_a_result() -> Project {
    scripted_lab("", "agents: {a: {instructions: A., tools: [lab]}}", |request| {
        match request.results.last() {
            None => Reply::call("lab__token", json!({})),
            Some(result) => Reply::text(result),
        }
    })
}

/// Takes a turn in the thread, and returns whether the model and the person were told of a loss.
#[track_caller]
fn is_told_of_loss(server: &Served, user: &str, thread: &str) -> bool {
    let run = server.submit(json!({"input": "Go.", "user": user, "thread": thread}));
    let run = server.rests(&run, "completed");
    let has_note = run["output"].to_string().contains("`lab` was lost");
    assert_eq!(run.get("warnings").is_some(), has_note, "{run}");
    has_note
}

#[test]
fn each_thread_that_used_an_ended_session_is_told_once() {
    let project = agent_that_repeats_a_result();
    let _lab = serve_lab(&project, "PLAIN", "");
    let server = Served::start(&project, &[]);
    let is_told = |thread| is_told_of_loss(&server, "张三", thread);
    assert_eq!(["first", "second", "first"].map(is_told), [false; 3]);
    project.write("session", "second");
    assert_eq!(["new", "first", "first", "second"].map(is_told), [false, true, false, true]);
    assert!(!is_told_of_loss(&server, "李四", "first"));
}

#[test]
fn a_thread_is_told_that_a_reload_has_restarted_its_server() {
    let project = agent_that_repeats_a_result();
    let server = Served::start(&project, &[]);
    assert!(!is_told_of_loss(&server, "张三", "first"));
    project.edit("instructions: A.", "instructions: B.");
    wait_until("the file is reloaded", || server.log().contains("reloaded"));
    assert!(is_told_of_loss(&server, "张三", "first"));
}

/// An agent that calls the lab, calls it again once that is approved, and answers with the second result.
fn agent_that_waits_between_calls() -> Project {
    let agents = "agents: {a: {instructions: A., tools: [lab], rules: {lab.token: ask}}}";
    scripted_lab("", agents, |request| match request.results.as_slice() {
        [] => Reply::call("lab__pid", json!({})),
        [_] => Reply::call("lab__token", json!({})),
        [.., result] => Reply::text(result),
    })
}

#[test]
fn a_model_is_told_when_another_process_resumes_its_run_in_a_new_session() {
    for (mode, is_told) in [(None, true), (Some("PLAIN"), true), (Some("MODERN"), false)] {
        let project = agent_that_waits_between_calls();
        let _lab = mode.map(|mode| serve_lab(&project, mode, ""));
        project.run(3);
        let run = project.json(0, &["resume", "last", "--yes"]);
        assert_eq!(text(&run["output"]).contains("`lab` was lost"), is_told, "{mode:?}: {run}");
        assert_eq!(run.get("warnings"), None, "{mode:?}");
    }
}

#[test]
fn a_run_that_is_resumed_by_the_process_that_began_it_is_told_nothing() {
    let project = agent_that_waits_between_calls();
    let server = Served::start(&project, &[]);
    let approve = |run: String| {
        let item = text(&server.rests(&run, "input_required")["inbox"][0]["id"]);
        server.call(&server.token, &format!("POST /v1/inbox/{item}/approve"), json!({})).is(200);
        text(&server.rests(&run, "completed")["output"])
    };
    assert_eq!(approve(server.submit(json!({"input": "Go."}))), "got None");
    contains(&approve(text(&project.run(3)["run"])), &["`lab` was lost"]);
}

#[test]
fn a_run_that_another_process_resumes_gets_one_warning_if_it_had_written_to_the_server() {
    let later = "b: {needs: a, tool: lab.pid, approve: true}, c: {needs: b, tool: lab.pid}";
    for (first, warnings) in [("lab.token", json!(1)), ("lab.pid", Value::Null), ("shop.echo", Value::Null)] {
        let steps = format!("a: {{tool: {first}}}, {later}");
        let (project, _lab) = lab_at_url("PLAIN", "rules: {token: write}", &steps);
        project.run(3);
        assert_eq!(project.json(0, &["resume", "last", "--yes"])["warnings"], warnings, "{first}");
    }
}

#[test]
fn a_run_that_returns_to_its_first_process_is_warned_again() {
    let steps = "a: {tool: lab.token}, b: {needs: a, tool: lab.token, approve: true}, \
                 wait: {needs: b, wait_for: {event: go}}, c: {needs: wait, tool: lab.token}";
    let (project, _lab) = lab_at_url("PLAIN", "rules: {token: write}", steps);
    let busy = "busy: {steps: {hold: {tool: shop.echo, args: {hold: go}}}}";
    project.edit("workflows: {", &format!("entry: w\nworkflows: {{{busy}, "));
    let server = Served::start(&project, &["--workers", "1"]);
    let run = server.submit(json!({"input": "Go."}));
    server.rests(&run, "input_required");
    // An idle server could take the run as soon as it is approved.
    server.submit(json!({"to": "busy", "input": "Go."}));
    project.wait_for_calls("echo", 1);
    let resumed = project.once_free(&["resume", &run, "--yes", "--no-wait", "--json"]).exits(3).json();
    assert_eq!(resumed["warnings"], 1);
    project.write("go", "");
    project.convoke(&["emit", "go"]).exits(0);
    assert_eq!(server.rests(&run, "completed")["warnings"], 2);
}

#[test]
fn the_note_does_not_make_a_repeated_read_differ() {
    let agents = "agents: {a: {instructions: A., tools: [lab]}}";
    for scope in ["", "scope: run, "] {
        let keys = format!("{scope}rules: {{token: write}}");
        let project = scripted_lab(&keys, agents, |request| match request.results.len() {
            0 => Reply::call("lab__fault", json!({})),
            1 => Reply::call("lab__token", json!({})),
            _ => Reply::text("Done."),
        });
        let run = project.json(3, &["run", "--dry-run", "Go."]);
        project.json(0, &["approve", &text(&run["inbox"][0]["id"])]);
        project.json(0, &["resume", "last"]);
        assert_eq!((logged(&project, "tools/call fault"), logged(&project, "tools/call token")), (2, 1));
    }
}

/// An agent that makes these calls, one a turn, and answers with the last result.
fn agent_that_calls(rules: &str, tools: &'static [&str]) -> Project {
    let keys = format!("env: {{MORE_TOOLS: refuse}}, rules: {{{rules}}}");
    scripted_lab(&keys, "agents: {a: {instructions: A., tools: [lab]}}", |request| {
        match tools.get(request.results.len()) {
            Some(tool) => Reply::call(tool, json!({})),
            None => Reply::text(request.results.last().expect("it has made a call")),
        }
    })
}

/// Approves the open inbox item, and resumes the run in a new process.
fn approve_and_resume(project: &Project, exit_code: i32) -> Value {
    project.json(0, &["approve", &text(&project.inbox()[0]["id"])]);
    project.resume(exit_code)
}

#[test]
fn the_note_on_a_failed_read_does_not_make_its_repeat_differ() {
    let calls = &["lab__fault", "lab__pid", "await_changes", "lab__refuse", "lab__token"];
    let project = agent_that_calls("pid: write, token: write", calls);
    project.json(3, &["run", "--dry-run", "Go."]);
    approve_and_resume(&project, 3);
    contains(&project.model.requests().last().unwrap().results[3], &["`lab` was lost", "the cart is empty"]);
    approve_and_resume(&project, 0);
    assert_eq!((logged(&project, "tools/call refuse"), logged(&project, "tools/call token")), (2, 1));
}

#[test]
fn the_note_is_not_saved_in_a_test_case() {
    let project = agent_that_calls("refuse: ask", &["lab__pid", "lab__refuse"]);
    project.run(3);
    contains(&text(&approve_and_resume(&project, 0)["output"]), &["`lab` was lost"]);
    project.convoke(&["eval", "add", "last"]).exits(0);
    contains(&project.read("tests/test_cases.yaml"), &[r#""error":"the cart is empty""#]);
}

#[test]
fn a_model_is_told_of_the_loss_when_its_held_write_fails() {
    let calls = &["lab__token", "await_changes", "lab__refuse", "await_changes"];
    let project = agent_that_calls("token: write, refuse: write", calls);
    project.json(3, &["run", "--dry-run", "Go."]);
    approve_and_resume(&project, 3);
    let report = text(&approve_and_resume(&project, 0)["output"]);
    contains(&report, &["not_done", "`lab` was lost", "the cart is empty"]);
}

#[test]
fn a_write_that_was_in_flight_in_a_crash_counts_as_made_in_the_lost_session() {
    let project = agent_that_calls("hang: write", &["lab__hang", "lab__pid"]);
    let running = project.spawn(&["run", "Go."]);
    wait_until("the write has been sent", || logged(&project, "tools/call hang") == 1);
    running.kill();
    project.resume(3);
    project.json(0, &["answer", &project.item("uncertain"), "added"]);
    let run = project.resume(0);
    contains(&text(&run["output"]), &["`lab` was lost"]);
    assert_eq!(run["warnings"], 1);
}

#[test]
fn a_call_that_gets_no_result_leaves_the_loss_to_be_told_by_the_next() {
    let project = agent_that_repeats_a_result();
    project.edit("agents:", "entry: a\nworkflows: {w: {steps: {s: {tool: lab.task}}}}\nagents:");
    let _lab = serve_lab(&project, "PLAIN", "");
    let server = Served::start(&project, &[]);
    assert!(!is_told_of_loss(&server, "张三", "first"));
    project.write("session", "second");
    let run = server.submit(json!({"to": "w", "input": "Go.", "user": "张三", "thread": "first"}));
    wait_until("the task is polled", || logged(&project, "tasks/get") > 0);
    server.call(&server.token, &format!("POST /v1/runs/{run}/cancel"), json!({}));
    server.rests(&run, "canceled");
    assert!(is_told_of_loss(&server, "张三", "first"));
}

#[test]
fn a_loss_that_several_steps_meet_gives_one_warning() {
    let steps = format!("{BEFORE_AND_AFTER}, c: {{needs: b, tool: lab.token}}");
    let (project, _lab) = lab_at_url("PLAIN", "", &steps);
    assert_eq!(run_with_change(&project, "session", "second").exits(0).json()["warnings"], 1);
}

#[test]
fn after_an_outage_a_session_is_kept_only_if_it_still_works() {
    let project = agent_that_repeats_a_result();
    project.edit("agents:", "server: {probe: 1s}\nagents:");
    let _lab = serve_lab(&project, "PLAIN", "headers: {Authorization: Bearer everyone}");
    let server = Served::start(&project, &[]);
    assert!(!is_told_of_loss(&server, "张三", "first"));
    let health_is =
        |ok: bool| server.health_checks().iter().any(|check| check["name"] == "lab" && check["ok"] == ok);
    project.write("refuse-tools-list", "502");
    wait_until("a probe is refused", || !project.path("refuse-tools-list").exists());
    let listed = logged(&project, "tools/list");
    wait_until("a later probe is answered", || logged(&project, "tools/list") > listed && health_is(true));
    assert!(!is_told_of_loss(&server, "张三", "first"));

    project.write("unknown", "[502]");
    project.write("session", "second");
    wait_until("a probe fails", || health_is(false));
    project.write("unknown", "[500]");
    assert!(is_told_of_loss(&server, "张三", "first"));
    assert_eq!(logged(&project, "unknown session tools/call"), 0);
}

#[test]
fn a_new_connection_that_has_no_session_is_no_loss() {
    let project = agent_that_repeats_a_result();
    let _lab = serve_lab(&project, "MODERN", "");
    project.write("needs-login", "");
    login(&project, &["--user", "张三"]);
    let server = Served::start(&project, &[]);
    assert!(!is_told_of_loss(&server, "张三", "first"));
    let opened = logged(&project, "server/discover");
    project.write("refuse-tools-call", "404");
    assert!(!is_told_of_loss(&server, "张三", "first"));
    assert!(logged(&project, "server/discover") > opened);
}

#[test]
fn a_runs_own_connection_has_a_session_if_the_server_offers_one() {
    let (project, _server) = lab_at_url("MODERN", "scope: run", "a: {tool: lab.pid}");
    project.convoke(&["doctor"]).says(&["2026-07-28"]);
    project.write("has-sessions", "");
    project.convoke(&["doctor"]).says(&["2025-11-25"]);
    project.edit("scope: run", "scope: shared");
    project.convoke(&["doctor"]).says(&["2026-07-28"]);
}

fn cancel_a_listing_and_run_again(ends_session: bool) {
    let (project, _lab) = lab_at_url("PLAIN", "", BEFORE_AND_AFTER);
    let server = Served::start(&project, &[]);
    let run = server.submit(json!({"input": "Go.", "user": "张三"}));
    project.wait_for_calls("echo", 1);
    let listed = logged(&project, "tools/list");
    for file in ["session", "hold-list", "go"] {
        project.write(file, "second");
    }
    wait_until("the new connection lists its tools", || logged(&project, "tools/list") > listed);
    server.call(&server.token, &format!("POST /v1/runs/{run}/cancel"), json!({}));
    server.rests(&run, "canceled");
    std::fs::remove_file(project.path("hold-list")).expect("the file was written");
    if ends_session {
        project.write("session", "third");
    }
    server.rests(&server.submit(json!({"input": "Go.", "user": "张三"})), "completed");
}

#[test]
fn a_run_that_is_canceled_while_tools_are_listed_leaves_the_connection_usable() {
    cancel_a_listing_and_run_again(false);
}

#[test]
fn a_listing_that_finds_its_session_ended_reconnects() {
    cancel_a_listing_and_run_again(true);
}

#[test]
fn a_poll_that_finds_its_session_ended_reconnects_at_once() {
    let (project, _lab) = lab_at_url("PLAIN", "", "a: {tool: lab.task}");
    let running = project.spawn(&["run"]);
    wait_until("the task is polled", || logged(&project, "tasks/get") > 0);
    project.write("session", "second");
    wait_until("a new session begins", || logged(&project, "initialize") > 1);
    project.write("task", "completed");
    running.wait().exits(0);
    assert_eq!((logged(&project, "unknown session tasks/get"), logged(&project, "tools/call task")), (1, 1));
}

/// Runs the only workflow for this user, and returns the run, which must end in `state`.
#[track_caller]
fn run_for(server: &Served, user: &str, state: &str) -> Value {
    server.rests(&server.submit(json!({"input": "Go.", "user": user})), state)
}

#[test]
fn users_without_a_login_share_a_connection_that_has_no_session() {
    let (project, _lab) = lab_at_url("MODERN", "", "a: {tool: lab.token}");
    let server = Served::start(&project, &[]);
    run_for(&server, "张三", "completed");
    let opened = logged(&project, "server/discover");
    run_for(&server, "李四", "completed");
    run_for(&server, "王五", "completed");
    assert_eq!(logged(&project, "server/discover"), opened);

    project.write("needs-login", "");
    let refused = run_for(&server, "李四", "failed").to_string();
    contains(&refused, &["needs a login", "`--user` 李四"]);
    login(&project, &["--user", "李四"]);
    std::fs::remove_file(project.path("needs-login")).unwrap();
    for (user, sent) in [("张三", "got "), ("李四", "got Bearer [secret]"), ("王五", "got ")] {
        assert_eq!(run_for(&server, user, "completed")["output"]["a"], sent, "{user}");
    }
}

#[test]
fn one_users_refusal_does_not_end_the_task_of_another_on_their_shared_connection() {
    let (project, _lab) = lab_at_url("MODERN", "rules: {task: write}", "a: {tool: lab.task}");
    let server = Served::start(&project, &[]);
    let run = server.submit(json!({"input": "Go.", "user": "张三"}));
    wait_until("the task is polled", || logged(&project, "tasks/get") > 0);
    project.write("calls-need-login", "");
    run_for(&server, "李四", "failed");
    project.write("down", "");
    wait_until("a poll fails", || logged(&project, "refused a poll") > 0);
    project.write("task", "completed");
    std::fs::remove_file(project.path("down")).unwrap();
    server.rests(&run, "completed");
}

#[test]
fn each_user_has_a_session_and_only_the_latest_and_the_unfinished_are_kept() {
    let steps = "a: {tool: lab.pid}, b: {needs: a, when: \"input == 'Wait.'\", tool: lab.pid, approve: true}";
    let (project, _lab) = lab_at_url("PLAIN", "", steps);
    let server = Served::start(&project, &[]);
    server.rests(&server.submit(json!({"input": "Wait.", "user": "waiting"})), "input_required");
    let opens_and_warns = |user: &str| {
        let before = logged(&project, "initialize");
        let run = server.submit(json!({"input": "Go.", "user": user, "thread": "chat"}));
        let has_warning = server.rests(&run, "completed").get("warnings").is_some();
        (logged(&project, "initialize") > before, has_warning)
    };
    let (first, kept, replaced) = ((true, false), (false, false), (true, true));
    assert_eq!(opens_and_warns("regular"), first);
    for number in 1..256 {
        assert_eq!(opens_and_warns(&number.to_string()), first);
    }
    // A connection becomes idle just after its run ends. The run of `waiting` leaves time for that, and adds no idle one.
    assert_eq!(["regular", "waiting"].map(opens_and_warns), [kept, kept]);
    assert_eq!(opens_and_warns("256"), first);
    assert_eq!(["regular", "2", "1", "waiting"].map(opens_and_warns), [kept, kept, replaced, kept]);
}

#[test]
fn each_user_is_offered_the_tools_of_their_own_login() {
    let project = scripted_lab("", "agents: {a: {instructions: A., tools: [lab]}}", |request| {
        if request.results.is_empty() {
            Reply::call("lab__pid", json!({}))
        } else {
            Reply::text(request.tools.iter().any(|tool| tool == "lab__private").to_string())
        }
    });
    let _lab = serve_lab(&project, "PLAIN", "");
    project.write("needs-login", "");
    login(&project, &["--user", "李四"]);
    std::fs::remove_file(project.path("needs-login")).unwrap();
    let server = Served::start(&project, &[]);
    let offered =
        ["张三", "李四", "张三", "李四"].map(|user| run_for(&server, user, "completed")["output"].take());
    assert_eq!(offered, ["false", "true", "false", "true"]);
}
