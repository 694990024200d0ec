//! The `shell` server: runs commands and skills' scripts in a folder. On Linux the kernel confines them.

mod background;
mod launch;
mod python;
#[cfg(target_os = "linux")]
mod sandbox;
mod scripts;

use super::ServerSetup;
use crate::error::{StartError, ToolError};
use crate::meta::read_bounds;
use crate::processes::{CapturedOutput, exit_code};
use convoke_core::Millis;
use convoke_core::config::settings;
use convoke_core::config::skills::{BuiltinCallContext, RUN_SCRIPT};
use convoke_core::data::text::listed;
use futures::FutureExt;
use launch::{Launched, Launcher};
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::ServerConfig;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// Runs before every command. In the sandbox, the `timeout` program cannot make its own process group, so without
/// `--foreground` it would signal the shell too.
const PRELUDE: &str = r#"timeout() { command timeout --foreground "$@"; }; "#;
/// How long to wait for the pipes to close after the group is killed. Only an unconfined command can keep them open.
const PIPE_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct ShellServer {
    name: String,
    launcher: Arc<Launcher>,
    timeout: Duration,
    tools: ToolRouter<ShellServer>,
}

#[derive(Deserialize, JsonSchema)]
struct RunArgs {
    /// For sh
    command: String,
    /// Its $1, $2 and so on. Data is safe here, and is not inside `command`
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    stdin: String,
}

fn shell_command(command: &str, args: &[String]) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(format!("{PRELUDE}{command}")).arg("sh").args(args);
    shell
}

// The descriptions of these tools depend on the settings, so `ShellServer::new` sets them.
#[tool_router]
impl ShellServer {
    #[tool]
    async fn run(
        &self,
        Parameters(RunArgs { command, args, stdin }): Parameters<RunArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, ToolError> {
        self.execute(shell_command(&command, &args), stdin, &read_bounds(&context)?, &context).await
    }

    #[tool]
    async fn run_script(
        &self,
        Parameters(script): Parameters<scripts::ScriptArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, ToolError> {
        let mut bounds = read_bounds(&context)?;
        let command = script.prepare_command(&self.launcher.environment, &mut bounds.skills)?;
        self.execute(command, script.stdin(), &bounds, &context).await
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for ShellServer {
    fn get_info(&self) -> ServerConfig {
        super::tool_server_info("shell")
    }
}

impl ShellServer {
    /// Fails if commands must be confined and cannot be.
    pub(super) fn new(
        settings: &settings::Shell,
        setup: ServerSetup,
        has_skills: bool,
    ) -> Result<ShellServer, StartError> {
        let launcher = Launcher::new(settings, &setup)?;
        let mut tools = ShellServer::tool_router() + ShellServer::background_tools();
        let network = if settings.network || settings.unconfined { "may use the" } else { "has no outside" };
        let limits = format!(
            "It {network} network, and is stopped after {}. Whatever it starts ends with it.",
            Millis::from(setup.timeout)
        );
        let run = "Runs a shell command in the workspace, and returns its exit code and output.";
        super::set_description(&mut tools, "run", format!("{run} {limits}"));
        let run_script = "Runs a script of a skill that you have loaded, in the workspace.";
        super::set_description(&mut tools, RUN_SCRIPT, format!("{run_script} {limits}"));
        if !has_skills {
            tools.remove_route(RUN_SCRIPT);
        }
        Ok(ShellServer { name: setup.name, launcher: Arc::new(launcher), timeout: setup.timeout, tools })
    }

    async fn execute(
        &self,
        command: Command,
        stdin: String,
        bounds: &BuiltinCallContext,
        context: &RequestContext<RoleServer>,
    ) -> Result<String, ToolError> {
        let result = self.wait_for_result(self.launcher.launch(command, bounds)?, stdin);
        context.ct.run_until_cancelled(result).await.unwrap_or_else(|| Err(ToolError::new("canceled")))
    }

    /// Feeds the command its input and captures its output, until it ends or times out. Then kills its group.
    async fn wait_for_result(&self, launched: Launched, stdin: String) -> Result<String, ToolError> {
        let Launched { mut child, group, home: _home, network_note } = launched;
        let stdin_pipe = child.stdin.take();
        let stdout_pipe = child.stdout.take();
        let stderr_pipe = child.stderr.take();
        let feed = async {
            if let Some(mut pipe) = stdin_pipe {
                // A command is free to end without reading its input.
                pipe.write_all(stdin.as_bytes()).await.ok();
            }
        };
        let stdout = CapturedOutput::default();
        let stderr = CapturedOutput::default();
        let mut pipes = std::pin::pin!(futures::future::maybe_done(async {
            tokio::join!(stdout.read_from(stdout_pipe), stderr.read_from(stderr_pipe), feed)
        }));
        // The second branch only keeps the pipes flowing. It never completes.
        let status = tokio::select! {
            status = tokio::time::timeout(self.timeout, child.wait()) => status,
            never = pipes.as_mut().then(|()| std::future::pending()) => never,
        };
        let left_behind: BTreeSet<_> = group.members().into_iter().map(|(_, program)| program).collect();
        // The pipes close only once the whole group has ended, background jobs included.
        drop(group);
        if tokio::time::timeout(PIPE_CLOSE_TIMEOUT, pipes).await.is_err() {
            tracing::debug!("a process outside the command's group still has its pipes open");
        }
        let mut result = json!({"exit_code": null, "stdout": stdout.to_text(), "stderr": stderr.to_text()});
        let Ok(status) = status else {
            return Err(ToolError::new(format!(
                "the command was stopped after {}: {result}",
                Millis::from(self.timeout)
            )));
        };
        let status = status.map_err(ToolError::new)?;
        result["exit_code"] = exit_code(status).into();
        let mut notes = Vec::new();
        if !left_behind.is_empty() {
            notes.push(format!(
                "What the command left running has been ended: {}. Use `start` for something that must keep running.",
                listed(left_behind)
            ));
        }
        if !status.success() {
            notes.extend(network_note);
        }
        if !notes.is_empty() {
            result["note"] = notes.join(" ").into();
        }
        if status.success() { Ok(result.to_string()) } else { Err(ToolError::new(result)) }
    }
}
