//! Background processes and a run's private network. Every socket here is one that the test set up.

use super::*;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// A web server whose command line has the project's folder in it, by which [`is_running`] finds it.
fn start_server(project: &Project) -> Value {
    let command = format!("python3 -X {} -m http.server 8000 --bind 127.0.0.1", project.folder().display());
    json!(["shell__start", {"command": command, "name": "web", "port": 8000}])
}

fn is_running(project: &Project) -> bool {
    let marker = format!("-X\0{}\0", project.folder().display());
    let processes = std::fs::read_dir("/proc").expect("the system lists its processes").flatten();
    processes
        .filter_map(|entry| std::fs::read_to_string(entry.path().join("cmdline")).ok())
        .any(|line| line.contains(&marker))
}

fn get(port: u16) -> Value {
    sh(&format!(
        "bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port} && printf \"GET /page HTTP/1.0\\r\\n\\r\\n\" >&3 && tail -n 1 <&3'"
    ))
}

/// A command like `command`, with another program.
fn with_program(command: &Command, program: impl AsRef<std::ffi::OsStr>, first_args: &[&str]) -> Command {
    let mut new = Command::new(program);
    new.args(first_args)
        .args(command.get_args())
        .env_clear()
        .current_dir(command.get_current_dir().expect("it has a folder"));
    new.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    new
}

/// Another user may not be able to read root's build folder, so that user gets a link to the program.
fn as_ordinary_user(project: &Project, command: Command) -> Command {
    const NOBODY: u32 = 65534;
    if !rustix::process::geteuid().is_root() {
        return command;
    }
    let program = project.path("convoke");
    if std::fs::hard_link(command.get_program(), &program).is_err() {
        std::fs::copy(command.get_program(), &program).expect("the program is copied");
    }
    std::os::unix::fs::chown(project.folder(), Some(NOBODY), Some(NOBODY))
        .expect("root may give a folder away");
    let mut command = with_program(&command, program, &[]);
    command.uid(NOBODY).gid(NOBODY).env("PATH", "/usr/bin:/bin");
    command
}

#[test]
fn an_ordinary_users_server_answers_its_own_run_and_reaches_nothing_else() {
    let project = team("");
    let outside = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let calls = [
        sh("echo hello > page; mkdir locked; touch locked/f; chmod 0 locked/f locked"),
        start_server(&project),
        get(8000),
        get(outside.local_addr().unwrap().port()),
        json!(["shell__logs", {"name": "web"}]),
        json!(["shell__stop", {"name": "web"}]),
        get(8000),
        start_server(&project),
        sh("sleep 600 & sleep 0.2"),
    ];
    let command = as_ordinary_user(&project, project.command(&["run", "--json", &request(&calls)]));
    let shown = results(&Running::start(command).wait().exits(0).json());
    contains(&shown[1], &[r#""running":true"#, r#""listening":true"#]);
    assert_eq!(stdout(&shown[2]), "hello\n");
    contains(&shown[3], &["Connection refused"]);
    contains(&shown[4], &["GET /page"]);
    contains(&shown[5], &[r#""running":false"#]);
    contains(&shown[6], &["Connection refused"]);
    contains(&shown[8], &["has been ended: `sleep`"]);
    assert!(local_copies(&project).is_empty());
    wait_until("the server has ended with its run", || !is_running(&project));
}

#[test]
fn another_run_cannot_reach_a_server_and_a_cancel_ends_it() {
    let project = team("");
    let server = Served::start(&project, &[]);
    let ask = json!(["ask_user", {"question": "Go on?"}]);
    let first = server.submit(json!({"input": request(&[start_server(&project), ask])}));
    server.rests(&first, "input_required");
    let second = server.submit(json!({"input": request(&[get(8000)])}));
    contains(&results(&server.rests(&second, "completed"))[0], &["Connection refused"]);
    assert!(is_running(&project));
    server.call(&server.token, &format!("POST /v1/runs/{first}/cancel"), Value::Null).is(200);
    wait_until("the server has ended with its run", || !is_running(&project));
}

#[test]
fn a_server_ends_when_convoke_is_killed_and_the_model_is_told() {
    let (project, gate) = team_with_gate("");
    let running = project
        .spawn(&["run", &request(&[start_server(&project), held(json!(["shell__logs", {"name": "web"}]))])]);
    wait_until("the server has started", || project.model.requests().len() == 2);
    assert!(is_running(&project));
    running.kill();
    wait_until("the server has ended", || !is_running(&project));
    gate.open();
    contains(&results(&project.resume(0))[1], &["no process `web` is running"]);
    contains(&project.model.requests()[2].last_message, &["no longer running: `web`"]);
    project.convoke(&["replay", "last"]).exits(0);
}

#[test]
fn where_no_network_can_be_made_the_error_says_what_listening_needs() {
    let project = team("");
    // The limit holds only inside the user namespace that this test makes.
    let script = "echo 0 > /proc/sys/user/max_net_namespaces && exec \"$0\" \"$@\"";
    let command = project.command(&["run", "--json", &request(&[start_server(&project), sh("echo works")])]);
    let first_args = ["--map-root-user", "sh", "-c", script, env!("CARGO_BIN_EXE_convoke")];
    let shown =
        results(&Running::start(with_program(&command, "unshare", &first_args)).wait().exits(0).json());
    contains(&shown[0], &["Error: ", "needs `network: true`"]);
    assert_eq!(stdout(&shown[1]), "works\n");
}

#[test]
fn start_is_at_least_as_strict_as_run_unless_it_is_named() {
    for (rules, expected) in [
        ("{}", "ask"),
        ("{run: write}", "write"),
        ("{'*': write, run: deny}", "deny"),
        ("{run: deny, start: ask}", "ask"),
    ] {
        let project = team("");
        project.edit("{run: write, run_script: write}", rules);
        let tools = list(&project.json(0, &["mcp", "tools", "shell"]));
        assert_eq!(tools.iter().find(|tool| tool["name"] == "start").unwrap()["rule"], expected, "{rules}");
    }
}

#[test]
fn a_python_environment_under_read_is_the_commands_python() {
    let project = team("");
    let mut make = Command::new(convoke_testkit::python());
    make.args(["-m", "venv", "--without-pip", "venv"]).current_dir(project.folder());
    Running::start(make).wait().exits(0);
    let version = project.path("venv/lib").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(version.join("site-packages/shop_rates.py"), "VAT = 13").unwrap();
    project.edit("builtin: shell,", "builtin: shell, read: [venv],");
    assert_eq!(
        stdout(&turn(&project, &[], &[sh("python -c 'import json, shop_rates; print(shop_rates.VAT)'")])[0]),
        "13\n"
    );
}

#[test]
fn a_server_whose_port_is_taken_has_not_started() {
    let project = team("");
    let mut second = start_server(&project);
    second[1]["name"] = "second".into();
    contains(
        &turn(&project, &[], &[start_server(&project), second])[1],
        &["Error: ", "Address already in use"],
    );
}

#[test]
fn what_a_process_wrote_is_saved_before_the_run_waits_and_an_undo_stops_it() {
    let (project, gate) = team_with_gate("workspace: {max_size: 10KB}");
    let start = json!(["shell__start", {"command": "until [ -e go ]; do sleep 0.02; done; echo late > out; sleep 600"}]);
    let calls = [
        start.clone(),
        held(json!(["ask_user", {"question": "Go on?"}])),
        sh("cat out"),
        start,
        sh("yes > big"),
        json!(["shell__logs", {}]),
    ];
    let running = project.spawn(&["run", &request(&calls)]);
    wait_until("the process has started", || project.model.requests().len() == 2);
    let root = local_copies(&project)[0].join("files");
    std::fs::write(root.join("go"), "").unwrap();
    wait_until("it has written", || std::fs::read(root.join("out")).is_ok_and(|bytes| !bytes.is_empty()));
    gate.open();
    running.wait().exits(3);
    project.json(0, &["answer", &project.item("question"), "Yes."]);
    let shown = results(&project.resume(0));
    assert_eq!(stdout(&shown[2]), "late\n");
    contains(&shown[4], &["Its background processes were stopped"]);
    contains(&shown[5], &[r#""running":false"#]);
}
