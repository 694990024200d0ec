//! A stdio server's process: a minimal environment, the end of its stderr, and no life beyond ours.

use convoke_core::settings;
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::process::Stdio;
use std::sync::{Arc, Mutex as SyncMutex};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;

const STDERR_BYTES: usize = 4_000;
const GRACE: Duration = Duration::from_millis(500);

/// What programs need to find their files, their language and the network. None of it is a credential of ours.
const INHERITED: &str = "PATH HOME USER LOGNAME SHELL TERM LANG LC_ALL LC_CTYPE TZ TMPDIR \
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR \
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy SSL_CERT_FILE SSL_CERT_DIR \
    NODE_EXTRA_CA_CERTS SYSTEMROOT SYSTEMDRIVE COMSPEC PATHEXT TEMP APPDATA LOCALAPPDATA USERPROFILE \
    PROGRAMFILES";

pub(crate) struct Process {
    child: Mutex<Child>,
    stderr: Arc<SyncMutex<VecDeque<u8>>>,
    stderr_reader: Mutex<JoinHandle<()>>,
    _guard: Option<Child>,
}

impl Process {
    /// An error follows "the server `x`".
    pub(crate) fn start(settings: &settings::Command) -> Result<(Process, ChildStdout, ChildStdin), String> {
        let settings::Command { program, args, env, folder } = settings;
        if !folder.is_dir() {
            return Err(format!(
                "cannot start in {}, which is not a folder. Check its `cwd`",
                folder.display()
            ));
        }
        let mut command =
            Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
        let inherited = INHERITED.split(' ').filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.args(args).current_dir(folder).env_clear().envs(inherited).envs(env);
        let guard = guard(&mut command);
        let spawned = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(guard.is_none())
            .spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound if program.contains(' ') => format!(
                "cannot start: `{program}` was not \
                found. Put only the program in `command`, and the rest in `args`"
            ),
            ErrorKind::NotFound => format!(
                "cannot start: the command `{program}` was not found. Install \
                it, or give its full path"
            ),
            _ => format!("cannot start `{program}`: {error}. Check that it is a program that you may run"),
        })?;
        let (Some(input), Some(output), Some(mut errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("cannot be given pipes".into());
        };
        let stderr = Arc::<SyncMutex<VecDeque<u8>>>::default();
        let tail = stderr.clone();
        let stderr_reader = Mutex::new(tokio::spawn(async move {
            let mut buffer = vec![0; 8192];
            while let Ok(count @ 1..) = errors.read(&mut buffer).await {
                let Ok(mut tail) = tail.lock() else { return };
                tail.extend(&buffer[..count]);
                let excess = tail.len().saturating_sub(STDERR_BYTES);
                tail.drain(..excess);
            }
        }));
        Ok((Process { child: Mutex::new(child), stderr, stderr_reader, _guard: guard }, output, input))
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.child.try_lock().is_ok_and(|mut child| !matches!(child.try_wait(), Ok(None)))
    }

    /// How it ended, if it has or does so in a moment.
    pub(crate) async fn exit(&self) -> Option<std::process::ExitStatus> {
        timeout(GRACE, self.child.lock().await.wait()).await.ok()?.ok()
    }

    /// The last of its stderr, as lines to go under a message.
    pub(crate) async fn last_words(&self) -> String {
        let mut reader = self.stderr_reader.lock().await;
        if !reader.is_finished() {
            drop(timeout(Duration::from_millis(100), &mut *reader).await);
        }
        let bytes: Vec<u8> =
            self.stderr.lock().map(|tail| tail.iter().copied().collect()).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        // A first line that was cut could hold the end of a secret, which would not be masked.
        let lines: Vec<_> = text
            .lines()
            .skip(usize::from(bytes.len() == STDERR_BYTES))
            .filter(|line| !line.trim().is_empty())
            .collect();
        match &lines[lines.len().saturating_sub(20)..] {
            [] => String::new(),
            lines => format!(". Its stderr:\n    {}", lines.join("\n    ")),
        }
    }
}

/// Puts the server in a process group of its own, out of Ctrl-C's reach, led by a shell that ends the group
/// once our end of its pipe closes. The system closes that however we die. A parent-death signal would not
/// do: it comes when the spawning *thread* ends, and it misses the server's own children.
#[cfg(unix)]
pub(crate) fn guard(server: &mut Command) -> Option<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args([
        "-c",
        "trap '' TERM; read _; sleep 1; kill -TERM 0; sleep 2; kill -KILL 0",
        "convoke-server-guard",
    ]);
    shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).current_dir("/");
    let guard =
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().ok();
    server.process_group(guard.as_ref().and_then(|guard| guard.id()?.try_into().ok()).unwrap_or(0));
    guard
}

#[cfg(not(unix))]
fn guard(_: &mut Command) -> Option<Child> {
    None
}
