//! The commands that a run has started: their process groups, their output, and the table of those in the background.

use crate::error::ToolError;
use crate::process_group::spawn_group_guard;
use convoke_core::ProcessName;
use convoke_core::data::text::listed;
use rustix::process::{Pid, Signal, kill_process_group};
use std::collections::{BTreeMap, VecDeque};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

/// How much is kept of the start of an output, and how much of its end.
const KEPT_BYTES: usize = 1 << 19;
const MAX_BACKGROUND_PROCESSES: usize = 16;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As a shell reports it.
pub(crate) fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}

/// The process group of one command. Dropping it kills the command and everything that the command started.
pub(crate) struct ProcessGroup {
    /// It is also the id of the group's guard.
    pub(crate) id: Pid,
    _guard: Child,
}

impl ProcessGroup {
    /// Creates a group, and sets `command` to join it.
    pub(crate) fn for_command(command: &mut Command) -> Option<ProcessGroup> {
        let guard = spawn_group_guard(command)?;
        let id = Pid::from_raw(guard.id()?.try_into().ok()?)?;
        Some(ProcessGroup { id, _guard: guard })
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if let Err(error) = kill_process_group(self.id, signal) {
            tracing::debug!(%error, "cannot signal a command's process group, which may have ended already");
        }
    }

    /// The id and the program's name of each live process but the guard. It is empty on a system without `/proc`.
    pub(crate) fn members(&self) -> Vec<(Pid, String)> {
        let member = |entry: std::fs::DirEntry| {
            let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let stat = std::fs::read(entry.path().join("stat")).ok()?;
            let stat = String::from_utf8_lossy(&stat);
            let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
            let group = Pid::from_raw(fields.split(' ').nth(2)?.parse().ok()?)?;
            (group == self.id && id != self.id && !fields.starts_with(['Z', 'X']))
                .then(|| (id, name.to_owned()))
        };
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(member).collect()
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// The start and the end of what a command has written.
#[derive(Default)]
pub(crate) struct CapturedOutput {
    kept: Mutex<KeptBytes>,
}

#[derive(Default)]
struct KeptBytes {
    start: Vec<u8>,
    end: VecDeque<u8>,
    /// How many bytes came between them.
    discarded: usize,
}

impl CapturedOutput {
    pub(crate) async fn read_from(&self, pipe: Option<impl AsyncRead + Unpin>) {
        let Some(mut pipe) = pipe else { return };
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
            let mut kept = lock(&self.kept);
            let fitting = count.min(KEPT_BYTES - kept.start.len());
            kept.start.extend(&buffer[..fitting]);
            kept.end.extend(&buffer[fitting..count]);
            let excess = kept.end.len().saturating_sub(KEPT_BYTES);
            kept.end.drain(..excess);
            kept.discarded += excess;
        }
    }

    pub(crate) fn to_text(&self) -> String {
        let mut kept = lock(&self.kept);
        let KeptBytes { start, end, discarded } = &mut *kept;
        let end = end.make_contiguous();
        if *discarded == 0 {
            return String::from_utf8_lossy(&[start, &*end].concat()).into();
        }
        // The end of a secret would not be masked, so a word that was cut is left out.
        let cut_word = end.iter().take(4_096).take_while(|byte| !byte.is_ascii_whitespace()).count();
        format!(
            "{}\n[… {} bytes were not kept …]\n{}",
            String::from_utf8_lossy(start),
            *discarded + cut_word,
            String::from_utf8_lossy(&end[cut_word..])
        )
    }
}

/// A command that runs in the background.
pub(crate) struct BackgroundProcess {
    pub(crate) group: ProcessGroup,
    /// Its stdout and stderr together.
    pub(crate) output: Arc<CapturedOutput>,
    exit_code: Arc<OnceLock<i32>>,
    _home: TempDir,
}

impl BackgroundProcess {
    pub(crate) fn watch(mut child: Child, group: ProcessGroup, home: TempDir) -> BackgroundProcess {
        let process =
            BackgroundProcess { group, output: Arc::default(), exit_code: Arc::default(), _home: home };
        let output = process.output.clone();
        let ending = process.exit_code.clone();
        tokio::spawn(async move {
            let stdout = child.stdout.take();
            let stderr = child.stderr.take();
            // Some development servers exit when their input closes, so it stays open.
            let _stdin = child.stdin.take();
            let wait = async {
                let code = child.wait().await.map_or(-1, exit_code);
                ending.get_or_init(|| code);
            };
            tokio::join!(output.read_from(stdout), output.read_from(stderr), wait);
        });
        process
    }

    /// `None` while the command, or anything that it started, is running.
    pub(crate) fn exit_code(&self) -> Option<i32> {
        let code = *self.exit_code.get()?;
        self.group.members().is_empty().then_some(code)
    }
}

/// One run's background processes.
#[derive(Default)]
pub(crate) struct ProcessTable {
    processes: Mutex<BTreeMap<ProcessName, Arc<BackgroundProcess>>>,
}

impl ProcessTable {
    /// Calls `start` unless the name is in use or the run has too many processes.
    pub(crate) fn add(
        &self,
        name: &ProcessName,
        start: impl FnOnce() -> Result<BackgroundProcess, ToolError>,
    ) -> Result<Arc<BackgroundProcess>, ToolError> {
        let mut processes = lock(&self.processes);
        if processes.get(name).is_some_and(|process| process.exit_code().is_none()) {
            return Err(ToolError::new(format!(
                "`{}` is already running. Stop it first, or give this one another `name`",
                name.name
            )));
        }
        if processes.len() >= MAX_BACKGROUND_PROCESSES && !processes.contains_key(name) {
            return Err(ToolError::new(format!(
                "a run may have {MAX_BACKGROUND_PROCESSES} background processes. Stop one first"
            )));
        }
        let process = Arc::new(start()?);
        processes.insert(name.clone(), process.clone());
        Ok(process)
    }

    pub(crate) fn get(&self, name: &ProcessName) -> Result<Arc<BackgroundProcess>, ToolError> {
        let processes = lock(&self.processes);
        processes.get(name).cloned().ok_or_else(|| {
            let others = processes.keys().filter(|other| other.server == name.server).map(|other| &other.name);
            ToolError::new(format!(
                "no process `{}` is running. A process ends with its run, and when Convoke restarts. Those that there \
                 are: {}",
                name.name,
                listed(others)
            ))
        })
    }

    pub(crate) fn remove(&self, name: &ProcessName) {
        if let Some(process) = lock(&self.processes).remove(name) {
            process.group.signal(Signal::KILL);
        }
    }

    pub(crate) fn names(&self) -> Vec<ProcessName> {
        lock(&self.processes).keys().cloned().collect()
    }

    pub(crate) fn kill_all(&self) {
        for process in lock(&self.processes).values() {
            process.group.signal(Signal::KILL);
        }
    }
}
