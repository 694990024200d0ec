//! A server that runs as a child process. It gets a minimal environment, and ends when Convoke does. The end of its
//! stderr is kept for error messages.

use super::malformed::repair_lines;
use super::{Handshake, HandshakeMode, Service, TransportKind, handshake};
use crate::error::{ConnectError, TransportError};
use crate::lock;
use convoke_core::config::settings;
use convoke_toolbox::{RunEnvironment, spawn_group_guard};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex as SyncMutex};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;

const WORKSPACE_PLACEHOLDER: &str = "{workspace}";
const STDERR_TAIL_BYTES: usize = 4_000;
const STDERR_TAIL_LINES: usize = 20;
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// The environment variables that a server inherits. Programs need them to find their files, their language and the
/// network. API keys and everything else are left out.
const INHERITED_VARIABLES: &str = "PATH HOME USER LOGNAME SHELL TERM LANG LC_ALL LC_CTYPE TZ TMPDIR \
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR \
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy SSL_CERT_FILE SSL_CERT_DIR \
    NODE_EXTRA_CA_CERTS SYSTEMROOT SYSTEMDRIVE COMSPEC PATHEXT TEMP APPDATA LOCALAPPDATA USERPROFILE \
    PROGRAMFILES";

/// Servers start one at a time. On macOS, one could otherwise inherit a pipe that is just being made for another.
static SPAWNING: SyncMutex<()> = SyncMutex::new(());

type StderrTail = Arc<SyncMutex<VecDeque<u8>>>;

/// A running server. Dropping it ends the server and whatever the server started.
pub(crate) struct ServerProcess {
    child: Mutex<Child>,
    stderr_tail: StderrTail,
    stderr_reader: Mutex<JoinHandle<()>>,
    _guard: Option<Child>,
}

/// Starts the server and performs the handshake. The process is put in `process` before the handshake, so that the
/// caller has it even if that times out.
pub(crate) async fn connect(
    command: &settings::Command,
    environment: &RunEnvironment,
    process: &mut Option<ServerProcess>,
) -> Result<Handshake, ConnectError> {
    let mut result = start_and_handshake(command, environment, process, HandshakeMode::Negotiate).await?;
    if result.is_err() {
        // Some older servers exit, or send garbage, when the first message is not `initialize`.
        result = start_and_handshake(command, environment, process, HandshakeMode::InitializeOnly).await?;
    }
    Ok(Handshake::new(TransportKind::Stdio, result))
}

/// The outer error means that the process did not start, and the inner one that the handshake failed.
async fn start_and_handshake(
    command: &settings::Command,
    environment: &RunEnvironment,
    process: &mut Option<ServerProcess>,
    mode: HandshakeMode,
) -> Result<Result<Service, TransportError>, ConnectError> {
    let (started, stdout, stdin) = ServerProcess::start(command, environment).await?;
    *process = Some(started);
    Ok(handshake((repair_lines(stdout), stdin), mode).await)
}

impl ServerProcess {
    async fn start(
        settings: &settings::Command,
        environment: &RunEnvironment,
    ) -> Result<(ServerProcess, ChildStdout, ChildStdin), ConnectError> {
        let settings::Command { program, args, env, folder, workspace } = settings;
        if !folder.is_dir() {
            return Err(ConnectError::new(format!(
                "cannot start in {}, which is not a folder. Check its `cwd`",
                folder.display()
            )));
        }
        let mut command =
            Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
        let inherited =
            INHERITED_VARIABLES.split(' ').filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.current_dir(folder).env_clear().envs(inherited);
        if let Some(access) = workspace {
            let root = &environment.workspace().map_err(ConnectError::new)?.root;
            let fill = |text: &String| text.replace(WORKSPACE_PLACEHOLDER, &root.to_string_lossy());
            command.args(args.iter().map(fill)).envs(env.iter().map(|(name, value)| (name, fill(value))));
            if access.starts_there {
                command.current_dir(root);
            }
            if !access.network {
                environment.join_network(&mut command).map_err(ConnectError::new)?;
            }
        } else {
            command.args(args).envs(env);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Starting a process takes milliseconds, in which this thread would serve no other run. If this future is
        // dropped meanwhile, so is the task's result, which ends the process.
        let spawning = tokio::task::spawn_blocking(move || {
            let _turn = lock(&SPAWNING);
            let guard = spawn_group_guard(&mut command);
            command.kill_on_drop(guard.is_none()).spawn().map(|child| (child, guard))
        });
        let spawned = spawning.await.unwrap_or_else(|error| Err(std::io::Error::other(error)));
        let (mut child, guard) = spawned.map_err(|error| spawn_error(program, &error))?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(ConnectError::new("cannot be given pipes"));
        };
        let stderr_tail = StderrTail::default();
        let stderr_reader = Mutex::new(tokio::spawn(read_stderr(stderr, stderr_tail.clone())));
        let process = ServerProcess { child: Mutex::new(child), stderr_tail, stderr_reader, _guard: guard };
        Ok((process, stdout, stdin))
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.child.try_lock().is_ok_and(|mut child| !matches!(child.try_wait(), Ok(None)))
    }

    /// Returns the exit status, if the process has exited or does so within half a second.
    pub(crate) async fn wait_briefly(&self) -> Option<ExitStatus> {
        timeout(EXIT_TIMEOUT, self.child.lock().await.wait()).await.ok()?.ok()
    }

    /// The last lines of stderr, formatted to be appended to an error message. It is empty if there are none.
    pub(crate) async fn stderr_excerpt(&self) -> String {
        let mut reader = self.stderr_reader.lock().await;
        if !reader.is_finished() {
            // This times out if the server is still running, and what has been read so far will do.
            timeout(Duration::from_millis(100), &mut *reader).await.ok();
        }
        let bytes: Vec<u8> = lock(&self.stderr_tail).iter().copied().collect();
        let text = String::from_utf8_lossy(&bytes);
        // A first line that was cut could start with the end of a secret, which would not be masked.
        let is_first_line_cut = bytes.len() == STDERR_TAIL_BYTES;
        let lines: Vec<_> = text
            .lines()
            .skip(usize::from(is_first_line_cut))
            .filter(|line| !line.trim().is_empty())
            .collect();
        match &lines[lines.len().saturating_sub(STDERR_TAIL_LINES)..] {
            [] => String::new(),
            lines => format!(". Its stderr:\n    {}", lines.join("\n    ")),
        }
    }
}

fn spawn_error(program: &str, error: &std::io::Error) -> ConnectError {
    ConnectError::new(match error.kind() {
        ErrorKind::NotFound if program.contains(' ') => format!(
            "cannot start: `{program}` was not found. Put only the program in `command`, and the rest in `args`"
        ),
        ErrorKind::NotFound => {
            format!("cannot start: the command `{program}` was not found. Install it, or give its full path")
        }
        _ => format!("cannot start `{program}`: {error}. Check that it is a program that you may run"),
    })
}

/// Reads stderr to its end, and keeps the last [`STDERR_TAIL_BYTES`].
async fn read_stderr(mut stderr: ChildStderr, tail: StderrTail) {
    let mut buffer = vec![0; 8192];
    while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
        let mut tail = lock(&tail);
        tail.extend(&buffer[..count]);
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }
}
