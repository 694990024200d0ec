//! The `shell` server: runs a command, or a skill's script, in a workspace folder. On Linux the kernel confines it.

#[cfg(target_os = "linux")]
mod sandbox;
mod scripts;

use crate::error::{StartError, ToolError};
use crate::meta::read_bounds;
use crate::paths::{ProtectedPaths, resolve_links};
use crate::process_group::spawn_group_guard;
use convoke_core::Millis;
use convoke_core::config::settings;
use convoke_core::config::skills::{BuiltinCallContext, RUN_SCRIPT};
use futures::FutureExt;
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::ServerConfig;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use rustix::process::{Pid, Signal, kill_process_group};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

/// How much is kept of stdout, and of stderr. The rest is read and discarded.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// Runs before every command. In the sandbox, the `timeout` program cannot make its own process group, so without
/// `--foreground` it would signal the shell too.
const PRELUDE: &str = r#"timeout() { command timeout --foreground "$@"; }; "#;
/// How long to wait for the pipes to close after the group is killed. Only an unconfined command can keep them open.
const PIPE_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone)]
pub(super) struct ShellServer {
    settings: settings::Shell,
    timeout: Duration,
    protected: ProtectedPaths,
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

/// The process group of one command. Dropping it kills the command and everything that the command started.
struct ProcessGroup {
    id: Pid,
    _guard: Child,
}

impl ProcessGroup {
    /// Creates a group, and sets `command` to join it.
    fn for_command(command: &mut Command) -> Option<ProcessGroup> {
        let guard = spawn_group_guard(command)?;
        let id = Pid::from_raw(guard.id()?.try_into().ok()?)?;
        Some(ProcessGroup { id, _guard: guard })
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Err(error) = kill_process_group(self.id, Signal::KILL) {
            tracing::debug!(%error, "cannot kill a command's process group, which may have ended already");
        }
    }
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
        let scratch = tempfile::tempdir().map_err(ToolError::new)?;
        let bounds = read_bounds(&context)?;
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("{PRELUDE}{command}")).arg("sh").args(args);
        self.execute_until_canceled(shell, stdin, scratch.path(), &bounds, &context).await
    }

    #[tool]
    async fn run_script(
        &self,
        Parameters(script): Parameters<scripts::ScriptArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, ToolError> {
        let scratch = tempfile::tempdir().map_err(ToolError::new)?;
        let bounds = read_bounds(&context)?;
        let command = script.prepare_command(&bounds.files, scratch.path())?;
        self.execute_until_canceled(command, script.stdin(), scratch.path(), &bounds, &context).await
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for ShellServer {
    fn get_info(&self) -> ServerConfig {
        super::tool_server_info("shell")
    }
}

impl ShellServer {
    /// Creates the workspace if it is missing. Fails if commands must be confined and cannot be.
    pub(super) fn new(
        settings: &settings::Shell,
        timeout: Duration,
        protected: &ProtectedPaths,
        has_skills: bool,
    ) -> Result<ShellServer, StartError> {
        let root = resolve_links(&settings.root);
        std::fs::create_dir_all(&root).map_err(|error| {
            StartError::new(format!("cannot make its workspace {}: {error}", root.display()))
        })?;
        let protected = protected.resolved();
        if !settings.unconfined {
            check_confinable(&root, &protected)?;
        }
        let mut tools = ShellServer::tool_router();
        let network = if settings.network || settings.unconfined { "may use the" } else { "has no" };
        let limits = format!(
            "It {network} network, and is stopped after {}. Whatever it starts ends with it.",
            Millis::from(timeout)
        );
        let run = "Runs a shell command in the workspace, and returns its exit code and output.";
        super::set_description(&mut tools, "run", format!("{run} {limits}"));
        let run_script = "Runs a script of a skill that you have loaded, in the workspace.";
        super::set_description(&mut tools, RUN_SCRIPT, format!("{run_script} {limits}"));
        if !has_skills {
            tools.remove_route(RUN_SCRIPT);
        }
        Ok(ShellServer { settings: settings::Shell { root, ..settings.clone() }, timeout, protected, tools })
    }

    async fn execute_until_canceled(
        &self,
        command: Command,
        stdin: String,
        scratch: &Path,
        bounds: &BuiltinCallContext,
        context: &RequestContext<RoleServer>,
    ) -> Result<String, ToolError> {
        // The sandbox cannot restrict a command to some domains, so under a skill that lists any it has no network.
        let network = self.settings.network && bounds.domains.is_none();
        let settings = settings::Shell { network, ..self.settings.clone() };
        context
            .ct
            .run_until_cancelled(self.execute(command, &settings, stdin, scratch))
            .await
            .unwrap_or_else(|| Err(ToolError::new("canceled")))
    }

    /// Runs the command with a clean environment. `scratch` is its home folder and holds its temporary files.
    async fn execute(
        &self,
        mut command: Command,
        settings: &settings::Shell,
        stdin: String,
        scratch: &Path,
    ) -> Result<String, ToolError> {
        command
            .env_clear()
            .env("PATH", search_path(settings))
            .env("HOME", scratch)
            .env("TMPDIR", scratch)
            .env("LANG", "C.UTF-8")
            .envs(&settings.env)
            .current_dir(&settings.root)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let group = ProcessGroup::for_command(&mut command)
            .ok_or_else(|| ToolError::new("the command cannot be given a process group"))?;
        let child = self.spawn(command, settings, scratch, group.id)?;
        self.wait_for_result(group, child, stdin).await
    }

    #[cfg_attr(not(target_os = "linux"), allow(unused_variables, reason = "only the sandbox needs them"))]
    fn spawn(
        &self,
        mut command: Command,
        settings: &settings::Shell,
        scratch: &Path,
        group: Pid,
    ) -> Result<Child, ToolError> {
        // On other systems, `new` has already refused a server that is not `unconfined`.
        #[cfg(target_os = "linux")]
        if !settings.unconfined {
            return sandbox::spawn(command, settings, scratch, &self.protected.private, group);
        }
        command.spawn().map_err(ToolError::new)
    }

    /// Feeds the command its input and captures its output, until it ends or times out. Then kills its group.
    async fn wait_for_result(
        &self,
        group: ProcessGroup,
        mut child: Child,
        stdin: String,
    ) -> Result<String, ToolError> {
        let stdin_pipe = child.stdin.take();
        let stdout_pipe = child.stdout.take();
        let stderr_pipe = child.stderr.take();
        let feed = async {
            if let Some(mut pipe) = stdin_pipe {
                // A command is free to end without reading its input.
                pipe.write_all(stdin.as_bytes()).await.ok();
            }
        };
        let mut stdout = CapturedOutput::default();
        let mut stderr = CapturedOutput::default();
        let status = {
            let mut pipes = std::pin::pin!(futures::future::maybe_done(async {
                tokio::join!(stdout.read_from(stdout_pipe), stderr.read_from(stderr_pipe), feed)
            }));
            // The second branch only keeps the pipes flowing. It never completes.
            let status = tokio::select! {
                status = tokio::time::timeout(self.timeout, child.wait()) => status,
                never = pipes.as_mut().then(|()| std::future::pending()) => never,
            };
            // The pipes close only once the whole group has ended, background jobs included.
            drop(group);
            if tokio::time::timeout(PIPE_CLOSE_TIMEOUT, pipes).await.is_err() {
                tracing::debug!("a process outside the command's group still has its pipes open");
            }
            status
        };
        let stdout = stdout.to_text();
        let stderr = stderr.to_text();
        let Ok(status) = status else {
            return Err(ToolError::new(format!(
                "the command was stopped after {}: {}",
                Millis::from(self.timeout),
                json!({"stdout": stdout, "stderr": stderr})
            )));
        };
        let status = status.map_err(ToolError::new)?;
        let exit_code = status.code().or(status.signal().map(|signal| 128 + signal));
        let result = json!({"exit_code": exit_code, "stdout": stdout, "stderr": stderr}).to_string();
        if status.success() { Ok(result) } else { Err(ToolError::new(result)) }
    }
}

/// Checks that this system has a sandbox, and that the workspace does not overlap a protected path.
fn check_confinable(root: &Path, protected: &ProtectedPaths) -> Result<(), StartError> {
    // Landlock grants access to a whole folder, so it cannot exclude one path inside the workspace.
    let mut paths = protected.private.iter().chain(&protected.read_only);
    if let Some(overlapping) = paths.find(|path| path.starts_with(root) || root.starts_with(path)) {
        return Err(StartError::new(format!(
            "has a workspace that would let commands change {}. Give it a `root` of its own",
            overlapping.display()
        )));
    }
    #[cfg(target_os = "linux")]
    let unavailable = sandbox::unavailable_reason();
    #[cfg(not(target_os = "linux"))]
    let unavailable = Some("this system has no Landlock");
    match unavailable {
        Some(reason) => Err(StartError::new(format!(
            "cannot confine commands here: {reason}. To run them with all your own rights, set `unconfined: true`"
        ))),
        None => Ok(()),
    }
}

/// The command's `PATH`: the folders of our own `PATH` that it may read, followed by the system's.
fn search_path(settings: &settings::Shell) -> OsString {
    let own_path = std::env::var_os("PATH").unwrap_or_default();
    let is_readable = |folder: &PathBuf| {
        settings.unconfined
            || settings.read.iter().any(|read| resolve_links(folder).starts_with(resolve_links(read)))
    };
    let folders =
        std::env::split_paths(&own_path).filter(is_readable).chain(std::env::split_paths(SYSTEM_PATH));
    std::env::join_paths(folders).unwrap_or_default()
}

/// The start of a command's stdout or stderr.
#[derive(Default)]
struct CapturedOutput {
    bytes: Vec<u8>,
    /// How many bytes came after the limit.
    discarded: usize,
}

impl CapturedOutput {
    async fn read_from(&mut self, pipe: Option<impl AsyncRead + Unpin>) {
        let Some(mut pipe) = pipe else { return };
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
            let fitting = count.min(MAX_OUTPUT_BYTES - self.bytes.len());
            self.bytes.extend(&buffer[..fitting]);
            self.discarded += count - fitting;
        }
    }

    fn to_text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        if self.discarded == 0 {
            text.into_owned()
        } else {
            format!("{text}\n[{} more bytes]", self.discarded)
        }
    }
}
