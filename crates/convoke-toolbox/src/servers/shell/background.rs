//! The `start`, `logs` and `stop` tools, for commands that keep running, such as a development server.

use super::launch::Launched;
use super::{ShellServer, shell_command};
use crate::error::ToolError;
use crate::meta::read_bounds;
use crate::processes::BackgroundProcess;
use convoke_core::ProcessName;
use convoke_core::data::text::is_name;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use rustix::process::Signal;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::Instant;

/// How long `start` watches a process that names no port, so that one that fails at once is reported as failed.
const SETTLING_TIME: Duration = Duration::from_millis(500);
const PORT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a process has to end by itself after `stop`.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const DEFAULT_LOG_LINES: usize = 100;

#[derive(Deserialize, JsonSchema)]
struct StartArgs {
    /// For sh
    command: String,
    /// For `logs` and `stop`. Default: main
    name: Option<String>,
    /// Waits until it listens on this port
    port: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
struct LogsArgs {
    /// Default: main
    name: Option<String>,
    /// How many of the last lines. Default: 100
    lines: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct StopArgs {
    /// Default: main
    name: Option<String>,
}

#[tool_router(router = background_tools, vis = "pub(super)")]
impl ShellServer {
    /// Starts a command that keeps running, such as a server on 127.0.0.1, until `stop` or the end of this request.
    #[tool]
    async fn start(
        &self,
        Parameters(StartArgs { command, name, port }): Parameters<StartArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, ToolError> {
        let name = self.process_name(name)?;
        let bounds = read_bounds(&context)?;
        let processes = &self.launcher.environment.processes;
        let mut note = None;
        let process = processes.add(&name, || {
            let Launched { child, group, home, network_note } =
                self.launcher.launch(shell_command(&command, &[]), &bounds)?;
            note = network_note;
            Ok(BackgroundProcess::watch(child, group, home))
        })?;
        let is_listening = || port.is_some_and(|port| listens(&process, port));
        let patience = if port.is_some() { PORT_TIMEOUT.min(self.timeout) } else { SETTLING_TIME };
        wait_until(patience, || process.exit_code().is_some() || is_listening()).await;

        let mut result = describe(&name, &process, DEFAULT_LOG_LINES);
        let has_failed = process.exit_code().is_some_and(|code| code != 0 || port.is_some());
        if port.is_some() {
            result["listening"] = is_listening().into();
        }
        if let Some(note) = note {
            result["note"] = note.into();
        }
        if has_failed { Err(ToolError::new(result)) } else { Ok(result.to_string()) }
    }

    /// Returns a started command's latest output, and whether it still runs.
    #[tool(annotations(read_only_hint = true))]
    async fn logs(
        &self,
        Parameters(LogsArgs { name, lines }): Parameters<LogsArgs>,
    ) -> Result<String, ToolError> {
        let name = self.process_name(name)?;
        let process = self.launcher.environment.processes.get(&name)?;
        Ok(describe(&name, &process, lines.unwrap_or(DEFAULT_LOG_LINES)).to_string())
    }

    /// Stops a started command.
    #[tool(annotations(idempotent_hint = true))]
    async fn stop(&self, Parameters(StopArgs { name }): Parameters<StopArgs>) -> Result<String, ToolError> {
        let name = self.process_name(name)?;
        let processes = &self.launcher.environment.processes;
        let process = processes.get(&name)?;
        for signal in [Signal::TERM, Signal::KILL] {
            process.group.signal(signal);
            wait_until(STOP_TIMEOUT, || process.exit_code().is_some()).await;
        }
        processes.remove(&name);
        Ok(describe(&name, &process, DEFAULT_LOG_LINES).to_string())
    }

    fn process_name(&self, name: Option<String>) -> Result<ProcessName, ToolError> {
        let name = name.filter(|name| !name.is_empty()).unwrap_or_else(|| "main".into());
        if !is_name(&name) {
            return Err(ToolError::new("`name` has 1 to 64 letters, digits, `_` or `-`"));
        }
        Ok(ProcessName { server: self.name.clone(), name })
    }
}

async fn wait_until(patience: Duration, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + patience;
    while !condition() && Instant::now() < deadline {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn describe(name: &ProcessName, process: &BackgroundProcess, lines: usize) -> Value {
    let exit_code = process.exit_code();
    let output = process.output.to_text();
    let all: Vec<_> = output.split_inclusive('\n').collect();
    let (earlier, latest) = all.split_at(all.len().saturating_sub(lines));
    let mut result = json!({"name": name.name, "running": exit_code.is_none(), "exit_code": exit_code, "output": latest.concat()});
    if !earlier.is_empty() {
        result["earlier_lines"] = earlier.len().into();
    }
    result
}

/// Whether one of the process's own sockets listens on the port. Another server may have that port already.
#[cfg(target_os = "linux")]
fn listens(process: &BackgroundProcess, port: u16) -> bool {
    const LISTENING: &str = "0A";
    let suffix = format!(":{port:04X}");
    let listener = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] if local.ends_with(&suffix) => {
            Some(format!("socket:[{inode}]"))
        }
        _ => None,
    };
    process.group.members().into_iter().any(|(id, _)| {
        let read_table = |name| std::fs::read_to_string(format!("/proc/{id}/net/{name}")).unwrap_or_default();
        let listeners: Vec<_> =
            ["tcp", "tcp6"].map(read_table).concat().lines().filter_map(listener).collect();
        let files = std::fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten().flatten();
        files
            .filter_map(|file| file.path().read_link().ok())
            .any(|file| listeners.iter().any(|socket| file == *socket))
    })
}

#[cfg(not(target_os = "linux"))]
fn listens(_: &BackgroundProcess, port: u16) -> bool {
    std::net::TcpStream::connect(("localhost", port)).is_ok()
}
