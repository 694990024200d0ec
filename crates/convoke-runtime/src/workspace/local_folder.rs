//! The folder on this machine that holds a workspace's copy.
//!
//! Its path depends only on the workspace, because files such as a Python environment's hold their own paths. Several
//! processes may share the place, so a folder has an `owner` file, which its process keeps locked.

use super::{WorkspaceError, tree};
use cap_std::fs::Dir;
use convoke_store::{Store, random_bytes};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const PREFIX: &str = "workspace-";
const OWNER_FILE: &str = "owner";

/// Dropping it removes the folder.
pub(super) struct LocalFolder {
    path: PathBuf,
    /// What the `owner` file holds.
    token: [u8; 16],
    _owner: File,
}

impl LocalFolder {
    /// Makes an empty folder, in place of any that another process has left, and opens its root.
    ///
    /// A process that froze and lost its run must not remove the copy of the one that took over. So if a live process
    /// already has a copy of this workspace, `check_lease` must pass first.
    pub(super) fn claim(
        copies: &Path,
        workspace: &str,
        check_lease: impl FnOnce() -> convoke_store::Result<()>,
    ) -> Result<(LocalFolder, Dir), WorkspaceError> {
        Store::make_folder(copies).map_err(io::Error::other)?;
        let copies = copies.canonicalize()?;
        let _lock = lock(&copies)?;
        remove_unowned(&copies)?;
        let path = copies.join(format!("{PREFIX}{workspace}"));
        if path.exists() {
            check_lease()?;
            remove(&path)?;
        }
        fs::create_dir_all(path.join("files"))?;
        fs::create_dir(path.join("scratch"))?;
        let token = random_bytes();
        let mut owner = File::create(path.join(OWNER_FILE))?;
        owner.write_all(&token)?;
        owner.lock_shared()?;
        let root = Dir::open_ambient_dir(path.join("files"), cap_std::ambient_authority())?;
        Ok((LocalFolder { path, token, _owner: owner }, root))
    }

    pub(super) fn root(&self) -> PathBuf {
        self.path.join("files")
    }

    pub(super) fn scratch(&self) -> PathBuf {
        self.path.join("scratch")
    }

    pub(super) fn is_ours(&self) -> bool {
        fs::read(self.path.join(OWNER_FILE)).is_ok_and(|token| token == self.token)
    }
}

impl Drop for LocalFolder {
    fn drop(&mut self) {
        let Some(copies) = self.path.parent() else { return };
        let removed = lock(copies).and_then(|_lock| if self.is_ours() { remove(&self.path) } else { Ok(()) });
        if let Err(error) = removed {
            tracing::debug!(%error, "a workspace's copy is left for a later run to remove");
        }
    }
}

/// Processes take turns to make and remove folders. The lock lasts until the file is dropped.
fn lock(copies: &Path) -> io::Result<File> {
    let file = File::create(copies.join("workspaces.lock"))?;
    file.lock()?;
    Ok(file)
}

/// Removes the copies that killed processes have left in the folder `copies`.
pub fn remove_abandoned_copies(copies: &Path) {
    if copies.exists()
        && let Err(error) = lock(copies).and_then(|_lock| remove_unowned(copies))
    {
        tracing::warn!(%error, "cannot look for abandoned copies of workspaces");
    }
}

fn remove_unowned(copies: &Path) -> io::Result<()> {
    for entry in copies.read_dir()? {
        let entry = entry?;
        let is_owned =
            || File::open(entry.path().join(OWNER_FILE)).is_ok_and(|owner| owner.try_lock().is_err());
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && !is_owned()
            && let Err(error) = remove(&entry.path())
        {
            tracing::warn!(%error, folder = %entry.path().display(), "cannot remove a workspace's copy");
        }
    }
    Ok(())
}

fn remove(folder: &Path) -> io::Result<()> {
    if fs::remove_dir_all(folder).is_ok() {
        return Ok(());
    }
    // A command may have made its folders read-only.
    tree::list_own(folder)?;
    fs::remove_dir_all(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_holder_of_the_lease_replaces_a_live_copy() {
        let copies = tempfile::tempdir().unwrap();
        let (first, files) = LocalFolder::claim(copies.path(), "w", || Ok(())).unwrap();
        files.write("a", "kept").unwrap();
        let lost = || Err(convoke_store::Error::LeaseLost(convoke_core::RunId::new("r")));
        assert!(LocalFolder::claim(copies.path(), "w", lost).is_err());
        assert!(first.is_ours() && first.root().join("a").exists());

        let (second, _) = LocalFolder::claim(copies.path(), "w", || Ok(())).unwrap();
        assert!(!first.is_ours());
        drop(first);
        assert!(second.is_ours());
    }
}
