//! `shell`: runs a command in a workspace, confined by the kernel.

#[cfg(target_os = "linux")]
mod confine;
mod scripts;

use super::real;
use crate::Surroundings;
use crate::process::guard;
use convoke_core::Millis;
use convoke_core::settings;
use convoke_core::skills::{Bounds, RUN_SCRIPT};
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
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

/// Of stdout and of stderr. The rest is read and dropped.
const OUTPUT_BYTES: usize = 1 << 20;
/// `timeout` cannot make a process group of its own here, and would otherwise signal the shell too.
const PRELUDE: &str = r#"timeout() { command timeout --foreground "$@"; }; "#;
/// How long the pipes may stay open after the command, which only an unconfined one can bring about.
const GRACE: Duration = Duration::from_secs(1);
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone)]
pub(super) struct Shell {
    settings: settings::Shell,
    timeout: Duration,
    private: Vec<PathBuf>,
    tools: ToolRouter<Shell>,
}

#[derive(Deserialize, JsonSchema)]
struct Run {
    /// For sh
    command: String,
    /// Its $1, $2 and so on. Data is safe here, and is not inside `command`
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    stdin: String,
}

/// Ends the command and everything that it started, when dropped.
struct Group {
    id: Pid,
    _guard: Child,
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.id, Signal::KILL);
    }
}

#[tool_router]
impl Shell {
    #[tool]
    async fn run(
        &self,
        Parameters(Run { command, args, stdin }): Parameters<Run>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        let scratch = tempfile::tempdir().map_err(|error| error.to_string())?;
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("{PRELUDE}{command}")).arg("sh").args(args);
        self.perform(shell, stdin, scratch.path(), &super::bounds(&context)?, &context).await
    }

    #[tool]
    async fn run_script(
        &self,
        Parameters(script): Parameters<scripts::Script>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        let (scratch, bounds) =
            (tempfile::tempdir().map_err(|error| error.to_string())?, super::bounds(&context)?);
        let command = script.command(&bounds.files, scratch.path())?;
        self.perform(command, script.stdin(), scratch.path(), &bounds, &context).await
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for Shell {
    fn get_info(&self) -> ServerConfig {
        super::with_tools("shell")
    }
}

impl Shell {
    /// An error follows "the server `x`".
    pub(super) fn new(
        settings: &settings::Shell,
        timeout: Duration,
        surroundings: &Surroundings,
        has_skills: bool,
    ) -> Result<Shell, String> {
        let root = real(&settings.root);
        std::fs::create_dir_all(&root)
            .map_err(|error| format!("cannot make its workspace {}: {error}", root.display()))?;
        let private: Vec<_> = surroundings.private.iter().map(|path| real(path)).collect();
        if !settings.unconfined {
            // The kernel grants a folder whole or not at all.
            let mut guarded =
                private.iter().cloned().chain(surroundings.protected.iter().map(|path| real(path)));
            if let Some(inside) = guarded.find(|path| path.starts_with(&root) || root.starts_with(path)) {
                return Err(format!(
                    "has a workspace that would let commands change {}. Give it a `root` of its own",
                    inside.display()
                ));
            }
            #[cfg(target_os = "linux")]
            let confinable = confine::check();
            #[cfg(not(target_os = "linux"))]
            let confinable = Err::<(), _>("this system has no Landlock");
            confinable.map_err(|why| {
                format!(
                    "cannot confine commands here: {why}. To run them with all \
                your own rights, set `unconfined: true`"
                )
            })?;
        }
        let mut tools = Shell::tool_router();
        let network = if settings.network || settings.unconfined { "may use the" } else { "has no" };
        let limits = format!(
            "It {network} network, and is stopped after {}. Whatever it starts ends with it.",
            Millis::from(timeout)
        );
        let run = "Runs a shell command in the workspace, and returns its exit code and output.";
        super::describe(&mut tools, "run", format!("{run} {limits}"));
        let run_script = "Runs a script of a skill that you have loaded, in the workspace.";
        super::describe(&mut tools, RUN_SCRIPT, format!("{run_script} {limits}"));
        if !has_skills {
            tools.remove_route(RUN_SCRIPT);
        }
        Ok(Shell { settings: settings::Shell { root, ..settings.clone() }, timeout, private, tools })
    }

    /// A command cannot be held to some domains, so under a skill that lists any it gets no network.
    async fn perform(
        &self,
        command: Command,
        stdin: String,
        scratch: &Path,
        bounds: &Bounds,
        context: &RequestContext<RoleServer>,
    ) -> Result<String, String> {
        let network = self.settings.network && bounds.domains.is_none();
        let settings = settings::Shell { network, ..self.settings.clone() };
        context
            .ct
            .run_until_cancelled(self.execute(command, &settings, stdin, scratch))
            .await
            .unwrap_or(Err("canceled".into()))
    }

    /// `scratch` is its home and its place for temporary files.
    async fn execute(
        &self,
        mut command: Command,
        settings: &settings::Shell,
        stdin: String,
        scratch: &Path,
    ) -> Result<String, String> {
        let own_path = std::env::var_os("PATH").unwrap_or_default();
        let is_readable = |folder: &PathBuf| {
            settings.unconfined || settings.read.iter().any(|read| real(folder).starts_with(real(read)))
        };
        let path = std::env::join_paths(
            std::env::split_paths(&own_path).filter(is_readable).chain(std::env::split_paths(SYSTEM_PATH)),
        );
        command
            .env_clear()
            .env("PATH", path.unwrap_or_default())
            .env("HOME", scratch)
            .env("TMPDIR", scratch)
            .env("LANG", "C.UTF-8")
            .envs(&settings.env);
        command
            .current_dir(&settings.root)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let group = guard(&mut command).and_then(|guard| {
            Some(Group { id: Pid::from_raw(guard.id()?.try_into().ok()?)?, _guard: guard })
        });
        let group = group.ok_or("the command cannot be given a process group")?;
        let mut child = match settings.unconfined {
            #[cfg(target_os = "linux")]
            false => confine::spawn(command, settings, scratch, &self.private, group.id),
            _ => command.spawn().map_err(|error| error.to_string()),
        }?;
        let (input, output, errors) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            if let Some(mut input) = input {
                drop(input.write_all(stdin.as_bytes()).await);
            }
        };
        // The pipes close once the whole group has ended, background jobs included.
        let (mut stdout, mut stderr) = Default::default();
        let status = {
            let mut pipes = std::pin::pin!(futures::future::maybe_done(async {
                tokio::join!(capture(output, &mut stdout), capture(errors, &mut stderr), feed)
            }));
            let status = tokio::select! {
                status = tokio::time::timeout(self.timeout, child.wait()) => status,
                never = pipes.as_mut().then(|()| std::future::pending()) => never,
            };
            drop(group);
            drop(tokio::time::timeout(GRACE, pipes).await);
            status
        };
        let (stdout, stderr) = (shown(stdout), shown(stderr));
        match status {
            Ok(Ok(status)) => {
                let result = json!({
                    "exit_code": status.code().or(status.signal().map(|signal| 128 + signal)),
                    "stdout": stdout,
                    "stderr": stderr,
                })
                .to_string();
                if status.success() { Ok(result) } else { Err(result) }
            }
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!(
                "the command was stopped after {}: {}",
                Millis::from(self.timeout),
                json!({"stdout": stdout, "stderr": stderr})
            )),
        }
    }
}

/// The start of an output, and how many bytes came after it.
type Captured = (Vec<u8>, usize);

async fn capture(pipe: Option<impl AsyncRead + Unpin>, (kept, dropped): &mut Captured) {
    let (Some(mut pipe), mut buffer) = (pipe, vec![0; 1 << 16]) else { return };
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        let room = count.min(OUTPUT_BYTES - kept.len());
        kept.extend(&buffer[..room]);
        *dropped += count - room;
    }
}

fn shown((kept, dropped): Captured) -> String {
    let text = String::from_utf8_lossy(&kept);
    if dropped == 0 { text.into_owned() } else { format!("{text}\n[{dropped} more bytes]") }
}
