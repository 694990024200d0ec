//! What the servers of one run share on this machine: its workspace, its private network, its background processes
//! and its copies of skills.

use crate::error::StartError;
use crate::network::PrivateNetwork;
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::ProcessName;
use convoke_core::config::skill_package::{PackagedFile, SkillPackage, folder_name};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use tempfile::TempDir;

/// Where a workspace is on this machine. Both paths are absolute, and lead through no link.
#[derive(Clone)]
pub struct WorkspacePaths {
    pub root: PathBuf,
    /// A folder beside it, for what is not saved.
    pub scratch: PathBuf,
    pub max_bytes: u64,
}

/// Each part is made when it is first needed. Dropping the environment ends the processes and removes the copies.
#[derive(Default)]
pub struct RunEnvironment {
    #[cfg(unix)]
    pub(crate) processes: crate::processes::ProcessTable,
    workspace: OnceLock<WorkspacePaths>,
    network: OnceLock<io::Result<PrivateNetwork>>,
    skills: OnceLock<io::Result<TempDir>>,
    /// The stand-in for a workspace outside a run.
    temporary: Option<TempDir>,
}

impl RunEnvironment {
    /// An environment with an empty workspace, for listing a server's tools or calling one outside a run.
    pub fn temporary() -> io::Result<RunEnvironment> {
        let folder = tempfile::tempdir()?;
        let scratch = folder.path().canonicalize()?;
        let root = scratch.join("files");
        std::fs::create_dir(&root)?;
        let mut environment = RunEnvironment::default();
        environment.set_workspace(WorkspacePaths { root, scratch, max_bytes: u64::MAX });
        environment.temporary = Some(folder);
        Ok(environment)
    }

    pub fn set_workspace(&self, paths: WorkspacePaths) {
        self.workspace.get_or_init(|| paths);
    }

    pub fn workspace(&self) -> Result<&WorkspacePaths, StartError> {
        self.workspace.get().ok_or_else(|| {
            StartError::new("works in a workspace, and this run began without one. Start a new run")
        })
    }

    /// Makes the command start in the run's private network.
    pub fn join_network(&self, command: &mut tokio::process::Command) -> Result<(), StartError> {
        let network = self.network().map_err(|error| {
            StartError::new(format!(
                "cannot be given a private network on this machine: {error}. To give it the machine's own, set \
                 `network: true`"
            ))
        })?;
        network.join(command);
        Ok(())
    }

    pub(crate) fn network(&self) -> Result<&PrivateNetwork, &io::Error> {
        self.network.get_or_init(PrivateNetwork::create).as_ref()
    }

    /// A new folder that no other run's commands can read.
    pub(crate) fn temporary_folder(&self) -> io::Result<TempDir> {
        match self.workspace.get() {
            Some(workspace) => tempfile::tempdir_in(&workspace.scratch),
            None => tempfile::tempdir(),
        }
    }

    /// The folder that holds a folder for each skill.
    pub(crate) fn skills_folder(&self) -> io::Result<&Path> {
        let folder = self.skills.get_or_init(|| self.temporary_folder()).as_ref();
        folder.map(TempDir::path).map_err(|error| io::Error::new(error.kind(), error.to_string()))
    }

    pub(crate) fn skill_folder(&self, skill: &str) -> io::Result<PathBuf> {
        Ok(self.skills_folder()?.join(folder_name(skill)))
    }

    pub fn has_skill(&self, skill: &str) -> bool {
        self.skill_folder(skill).is_ok_and(|folder| folder.exists())
    }

    /// Writes out a skill's folder. It appears whole or not at all.
    pub fn add_skill(&self, skill: &str, package: &SkillPackage) -> io::Result<()> {
        let draft = tempfile::tempdir_in(self.skills_folder()?)?;
        let root = draft.path().join("skill");
        std::fs::create_dir(&root)?;
        let stays_inside =
            |path: &str| Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        for (path, file) in package.iter().filter(|(path, _)| stays_inside(path)) {
            write_packaged(&root.join(path), file)?;
        }
        match std::fs::rename(root, self.skill_folder(skill)?) {
            // Another call has added it meanwhile.
            Err(_) if self.has_skill(skill) => Ok(()),
            result => result,
        }
    }

    /// The background processes that have been started and not stopped, whether or not they still run.
    pub fn process_names(&self) -> Vec<ProcessName> {
        #[cfg(unix)]
        return self.processes.names();
        #[cfg(not(unix))]
        Vec::new()
    }

    pub fn kill_processes(&self) {
        #[cfg(unix)]
        self.processes.kill_all();
    }
}

fn write_packaged(path: &Path, file: &PackagedFile) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        std::fs::create_dir_all(parent)?;
    }
    if let PackagedFile::File { base64, .. } = file {
        std::fs::write(path, BASE64_STANDARD.decode(base64).map_err(io::Error::other)?)?;
    }
    #[cfg(unix)]
    match file {
        PackagedFile::Link { target } => std::os::unix::fs::symlink(target, path)?,
        PackagedFile::File { is_executable: true, .. } => {
            std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        }
        PackagedFile::File { .. } => {}
    }
    Ok(())
}
