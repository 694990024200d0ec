//! Makes sure that a child process, and everything that it starts, ends when this process does.

use tokio::process::{Child, Command};

/// Waits for the end of its stdin, then signals its own process group: first TERM, then KILL.
#[cfg(unix)]
const GUARD_SCRIPT: &str = "trap '' TERM; read _; sleep 1; kill -TERM 0; sleep 2; kill -KILL 0";

/// Starts a guard process that leads a new process group, and sets `command` to join that group. Returns the guard,
/// or `None` if it could not be started. Either way, Ctrl-C in the terminal does not reach the command.
///
/// The guard ends the group once its stdin closes. That happens when the returned `Child` is dropped, and also when
/// this process dies in any way. A parent-death signal would not work: it fires when the spawning *thread* ends, and
/// it misses the command's own children.
#[cfg(unix)]
pub fn spawn_group_guard(command: &mut Command) -> Option<Child> {
    use std::process::Stdio;

    let guard = Command::new("/bin/sh")
        .args(["-c", GUARD_SCRIPT, "convoke-server-guard"])
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .inspect_err(|error| tracing::warn!(%error, "cannot start the guard of a process group"))
        .ok();
    let group_id = guard.as_ref().and_then(Child::id).and_then(|id| i32::try_from(id).ok());
    // With 0, the command leads a new group itself.
    command.process_group(group_id.unwrap_or(0));
    guard
}

/// This system has no process groups, so there is no guard.
#[cfg(not(unix))]
pub fn spawn_group_guard(_: &mut Command) -> Option<Child> {
    None
}
