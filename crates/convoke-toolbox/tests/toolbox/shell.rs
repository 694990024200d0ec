//! The `shell` server. Every file and socket that a command is refused is one that the test set up.

use crate::{CallError, SERVER, builtin_with, call};
use convoke_core::Millis;
use convoke_core::config::settings::{Builtin, Shell};
use convoke_core::config::tool::Rule;
use convoke_mcp::{ClientSettings, Servers};
use serde_json::{Value, json};
use std::fs;
use std::path::Path;

fn shell_server(folder: &Path, timeout_ms: u64, change: impl FnOnce(&mut Shell)) -> Servers {
    let mut shell = Shell {
        root: Some(folder.join("work")),
        read: Vec::new(),
        env: Default::default(),
        network: false,
        unconfined: false,
    };
    change(&mut shell);
    builtin_with(
        Builtin::Shell(shell),
        Millis(timeout_ms),
        ClientSettings { private: vec![folder.join("store")], ..Default::default() },
    )
}

/// Returns the command's stdout.
async fn run(servers: &Servers, command: &str) -> Result<Value, CallError> {
    call(servers, "run", json!({"command": command})).await.map(|result| result["stdout"].clone())
}

#[tokio::test]
async fn a_command_works_in_its_workspace_and_reaches_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("store")).unwrap();
    for name in ["store/journal", "notes"] {
        fs::write(folder.path().join(name), "kept").unwrap();
    }
    let servers = shell_server(folder.path(), 60_000, |_| ());
    let tools = servers.describe(SERVER, "").await.unwrap().tools;
    let rules: Vec<_> = tools.iter().map(|tool| (tool.name.name.as_str(), tool.rule)).collect();
    assert_eq!(
        rules,
        [
            ("logs", Rule::Read),
            ("run", Rule::Ask),
            ("run_script", Rule::Ask),
            ("start", Rule::Ask),
            ("stop", Rule::Write)
        ]
    );
    let result = call(
        &servers,
        "run",
        json!({
            "command": "cat > a; cat a; echo \"$1\" > $TMPDIR/t; cat $TMPDIR/t >&2",
            "stdin": "你好",
            "args": ["$(ls)"],
        }),
    )
    .await;
    assert_eq!(result, Ok(json!({"exit_code": 0, "stdout": "你好", "stderr": "$(ls)\n"})));
    assert_eq!(run(&servers, "timeout 0.1 sleep 9; echo $?").await, Ok(json!("124\n")));
    assert!(run(&servers, "exit 3").await.unwrap_err().contains(r#""exit_code":3"#));
    assert_eq!(run(&servers, "echo ${CARGO_MANIFEST_DIR:-unset}").await, Ok(json!("unset\n")));
    let long = run(&servers, "echo first; yes | head -c 9000000; echo last").await.unwrap();
    let long = long.as_str().unwrap();
    assert!(long.starts_with("first\n") && long.ends_with("last\n") && long.contains(" bytes were not kept"));

    let reading = shell_server(folder.path(), 60_000, |shell| shell.read = vec![folder.path().into()]);
    assert_eq!(
        (run(&servers, "cat ../notes").await.is_err(), run(&reading, "cat ../notes").await),
        (true, Ok(json!("kept")))
    );
    for command in [
        "cat ../store/journal",
        "ln -s ../store/journal l; cat l",
        "ln ../store/journal h",
        "echo > ../notes",
        "truncate -s 0 ../notes",
        "rm ../notes",
        "touch ../new",
    ] {
        assert!(run(&reading, command).await.is_err(), "{command}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("notes")).unwrap(), "kept");
}

#[tokio::test]
async fn a_workspace_that_holds_the_store_is_refused_unless_unconfined() {
    let folder = tempfile::tempdir().unwrap();
    let refusal =
        run(&shell_server(folder.path(), 60_000, |shell| shell.root = Some(folder.path().into())), "true")
            .await
            .unwrap_err();
    assert!(refusal.contains("a `root` of its own"), "{refusal}");
    assert_eq!(
        run(&shell_server(folder.path(), 60_000, |shell| shell.unconfined = true), "ls ..").await,
        Ok(json!("work\n"))
    );
}

#[tokio::test]
async fn there_is_no_network_unless_the_file_gives_it() {
    let folder = tempfile::tempdir().unwrap();
    let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    tcp.set_nonblocking(true).unwrap();
    let [tcp_port, udp_port] = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port());
    let send = |word: &str| {
        format!(
            "bash -c 'printf {word} > /dev/udp/127.0.0.1/{udp_port}; echo > /dev/tcp/127.0.0.1/{tcp_port}'"
        )
    };
    run(&shell_server(folder.path(), 60_000, |_| ()), &send("confined")).await.unwrap_err();
    assert_eq!(tcp.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    run(&shell_server(folder.path(), 60_000, |shell| shell.network = true), &send("allowed")).await.unwrap();
    let mut first = [0; 8];
    let length = udp.recv(&mut first).unwrap();
    assert_eq!(&first[..length], b"allowed");
}

#[tokio::test]
async fn a_time_out_ends_everything_that_the_command_started() {
    let folder = tempfile::tempdir().unwrap();
    let command = "trap '' TERM; sleep 600 & echo $! > pids; setsid sleep 600 & echo $! >> pids; bash -c \
        'set -m; sleep 600 & echo $! >> pids'; echo begun; sleep 600";
    let stopped = run(&shell_server(folder.path(), 4_500, |_| ()), command).await.unwrap_err();
    assert!(stopped.contains("stopped after 4.5s") && stopped.contains("begun"), "{stopped}");
    let pids = fs::read_to_string(folder.path().join("work/pids")).unwrap();
    assert_eq!(pids.lines().count(), 3);
    for pid in pids.lines() {
        convoke_testkit::wait_until("it has ended", || {
            fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
        });
    }
}
