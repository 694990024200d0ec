//! Starts a command with its folder, its variables, its network and its sandbox.

use super::python::VirtualEnvironment;
use crate::environment::RunEnvironment;
use crate::error::{StartError, ToolError};
use crate::network::PrivateNetwork;
use crate::paths::{ProtectedPaths, resolve_links};
use crate::processes::ProcessGroup;
use crate::servers::ServerSetup;
use convoke_core::config::settings;
use convoke_core::config::skills::BuiltinCallContext;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use tempfile::TempDir;
use tokio::process::{Child, Command};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// How one `shell` server starts its commands.
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the sandbox reads some fields"))]
pub(super) struct Launcher {
    pub(super) environment: Arc<RunEnvironment>,
    settings: settings::Shell,
    root: PathBuf,
    /// In a workspace, no one file may be larger than the whole of it may be.
    max_file_bytes: Option<u64>,
    /// The folders under `read`, and those that their Python environments need.
    readable: Vec<PathBuf>,
    private: Vec<PathBuf>,
    search_path: OsString,
}

/// A command that has started.
pub(super) struct Launched {
    pub(super) child: Child,
    pub(super) group: ProcessGroup,
    /// Its home folder, which also holds its temporary files.
    pub(super) home: TempDir,
    /// What to tell the model if it fails, where it could be given no network at all.
    pub(super) network_note: Option<String>,
}

/// What a command's sockets can reach.
#[derive(Clone, Copy)]
pub(super) enum Network<'a> {
    Machine,
    Private(&'a PrivateNetwork),
    None,
}

impl Launcher {
    /// Creates the `root` if it is missing.
    pub(super) fn new(settings: &settings::Shell, setup: &ServerSetup) -> Result<Launcher, StartError> {
        let (root, max_file_bytes, protected) = match &settings.root {
            Some(root) => (resolve_links(root), None, setup.protected.resolved()),
            None => {
                let workspace = setup.environment.workspace()?;
                (workspace.root.clone(), Some(workspace.max_bytes), setup.protected.outside(&workspace.root))
            }
        };
        std::fs::create_dir_all(&root).map_err(|error| {
            StartError::new(format!("cannot make its folder {}: {error}", root.display()))
        })?;
        if !settings.unconfined {
            check_confinable(&root, &protected)?;
        }
        let pythons: Vec<_> =
            settings.read.iter().filter_map(|folder| VirtualEnvironment::at(folder)).collect();
        let interpreters = pythons.iter().flat_map(|python| python.interpreter.iter().cloned());
        Ok(Launcher {
            environment: setup.environment.clone(),
            readable: settings.read.iter().cloned().chain(interpreters).collect(),
            private: setup.protected.resolved().private,
            search_path: search_path(settings, &pythons),
            settings: settings.clone(),
            root,
            max_file_bytes,
        })
    }

    /// The sandbox cannot restrict a command to some domains, so under a skill that lists any it has no outside network.
    pub(super) fn has_machine_network(&self, bounds: &BuiltinCallContext) -> bool {
        self.settings.unconfined || self.settings.network && bounds.domains.is_none()
    }

    pub(super) fn launch(
        &self,
        mut command: Command,
        bounds: &BuiltinCallContext,
    ) -> Result<Launched, ToolError> {
        let home = self.environment.temporary_folder().map_err(ToolError::new)?;
        let skills = bounds.skills.iter().rev().map(|skill| self.environment.skill_folder(skill));
        let skills: Vec<_> = skills.collect::<io::Result<_>>().map_err(ToolError::new)?;
        self.set_variables(&mut command, home.path(), &skills).map_err(ToolError::new)?;
        command.current_dir(&self.root).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(bytes) = self.max_file_bytes {
            limit_file_size(&mut command, bytes.saturating_add(1));
        }

        let mut network_note = None;
        let network = match (!self.has_machine_network(bounds)).then(|| self.environment.network()) {
            None => Network::Machine,
            Some(Ok(network)) => Network::Private(network),
            Some(Err(error)) => {
                network_note = Some(format!(
                    "This machine cannot give commands a private network ({error}), so they can open no socket. To \
                     listen on a port, the shell needs `network: true` in the cluster file."
                ));
                Network::None
            }
        };
        if let Network::Private(network) = network {
            network.join(&mut command);
        }
        let group = ProcessGroup::for_command(&mut command)
            .ok_or_else(|| ToolError::new("the command cannot be given a process group"))?;

        // On other systems, `new` has already refused a server that is not `unconfined`.
        #[cfg(target_os = "linux")]
        if !self.settings.unconfined {
            let limits = super::sandbox::Limits {
                writable: [&self.root, home.path()],
                readable: &self.readable,
                private: &self.private,
                skills: &skills,
                network,
                group: group.id,
            };
            return Ok(Launched {
                child: super::sandbox::spawn(command, &limits)?,
                group,
                home,
                network_note,
            });
        }
        Ok(Launched { child: command.spawn().map_err(ToolError::new)?, group, home, network_note })
    }

    fn set_variables(&self, command: &mut Command, home: &Path, skills: &[PathBuf]) -> io::Result<()> {
        command
            .env_clear()
            .env("PATH", &self.search_path)
            .env("HOME", home)
            .env("TMPDIR", home)
            .env("LANG", "C.UTF-8")
            // Otherwise a background process's log would stay empty, and a killed one's output be lost.
            .env("PYTHONUNBUFFERED", "1")
            .envs(&self.settings.env);
        if !skills.is_empty() {
            let own = self.settings.env.get("PYTHONPATH").into_iter().flat_map(std::env::split_paths);
            let python_path =
                std::env::join_paths(skills.iter().cloned().chain(own)).map_err(io::Error::other)?;
            command.env("SKILLS", self.environment.skills_folder()?).env("PYTHONPATH", python_path);
        }
        Ok(())
    }
}

/// Keeps a runaway command from filling the disk before the workspace is next measured.
#[expect(unsafe_code, reason = "the closure makes one system call, and neither allocates nor takes a lock")]
fn limit_file_size(command: &mut Command, bytes: u64) {
    let bytes = getrlimit(Resource::Fsize).current.map_or(bytes, |current| current.min(bytes));
    let limit =
        move || Ok(setrlimit(Resource::Fsize, Rlimit { current: Some(bytes), maximum: Some(bytes) })?);
    unsafe { command.pre_exec(limit) };
}

/// Checks that this system has a sandbox, and that the root does not overlap a protected path.
fn check_confinable(root: &Path, protected: &ProtectedPaths) -> Result<(), StartError> {
    // Landlock grants access to a whole folder, so it cannot exclude one path inside the root.
    let mut paths = protected.private.iter().chain(&protected.read_only);
    if let Some(overlapping) = paths.find(|path| path.starts_with(root) || root.starts_with(path)) {
        return Err(StartError::new(format!(
            "has a `root` that would let commands change {}. Give it a `root` of its own, or none",
            overlapping.display()
        )));
    }
    #[cfg(target_os = "linux")]
    let unavailable = super::sandbox::unavailable_reason();
    #[cfg(not(target_os = "linux"))]
    let unavailable = Some("this system has no Landlock");
    match unavailable {
        Some(reason) => Err(StartError::new(format!(
            "cannot confine commands here: {reason}. To run them with all your own rights, set `unconfined: true`"
        ))),
        None => Ok(()),
    }
}

/// The command's `PATH`: its Python environments, the folders of our own `PATH` that it may read, and the system's.
fn search_path(settings: &settings::Shell, pythons: &[VirtualEnvironment]) -> OsString {
    let own_path = std::env::var_os("PATH").unwrap_or_default();
    let is_readable = |folder: &PathBuf| {
        settings.unconfined
            || settings.read.iter().any(|read| resolve_links(folder).starts_with(resolve_links(read)))
    };
    let folders = pythons
        .iter()
        .map(|python| python.programs.clone())
        .chain(std::env::split_paths(&own_path).filter(is_readable))
        .chain(std::env::split_paths(SYSTEM_PATH));
    std::env::join_paths(folders).unwrap_or_default()
}
