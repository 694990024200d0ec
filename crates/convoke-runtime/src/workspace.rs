//! A thread's workspace while a run uses it. The store has the workspace itself, and the tools work in a local copy.
//!
//! The copy is written out when a run first needs it, and removed when the run ends. After each call, what has changed
//! in it is saved. All of this blocks, so the driver calls it on a thread that may.

mod attachments;
pub(crate) mod conversion;
pub(crate) mod delivery;
mod local_folder;
mod references;
mod restore;
mod save;
mod tree;

pub(crate) use attachments::workspace_paths;
pub use local_folder::remove_abandoned_copies;
pub(crate) use save::SaveOutcome;

use cap_std::fs::Dir;
use convoke_core::Secrets;
use convoke_core::config::settings::WorkspaceSettings;
use convoke_mcp::WorkspacePaths;
use convoke_store::{Store, WorkspaceChange, WorkspaceEntry};
use local_folder::LocalFolder;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use tokio::runtime::Handle;
use tree::Stamp;

/// Why a workspace could not be opened or saved.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WorkspaceError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Store(#[from] convoke_store::Error),
    #[error("something else removed its local copy")]
    CopyRemoved,
}

/// A workspace that has a local copy.
pub(crate) struct OpenWorkspace {
    id: String,
    store: Store,
    executor: Handle,
    secrets: Secrets,
    max_bytes: u64,
    root: Dir,
    folder: LocalFolder,
    /// The list of files as it was last saved.
    saved: BTreeMap<PathBuf, SavedEntry>,
    /// The hashes of the chunks that the store has.
    stored_chunks: HashSet<String>,
    /// The changes to `saved` that have not been committed.
    uncommitted: BTreeMap<Vec<u8>, Option<WorkspaceEntry>>,
    /// What to tell the next task that uses the workspace.
    pub(crate) notes: Vec<String>,
    /// How many `workspace_saved` events its run had when the copy was last up to date.
    pub(crate) saves: usize,
}

struct SavedEntry {
    entry: WorkspaceEntry,
    /// If the local file still has this stamp, it has not changed.
    stamp: Option<Stamp>,
}

impl OpenWorkspace {
    /// Writes out a copy under `copies`. A workspace that has never been saved starts from the seed folder, less the
    /// `private` paths.
    pub(crate) fn open(
        id: String,
        store: Store,
        settings: &WorkspaceSettings,
        secrets: Secrets,
        copies: &Path,
        private: &[PathBuf],
        lease_check: impl Future<Output = convoke_store::Result<()>>,
    ) -> Result<OpenWorkspace, WorkspaceError> {
        let executor = Handle::current();
        let entries = executor.block_on(store.workspace_entries(&id))?;
        let stored_chunks = executor.block_on(store.workspace_chunk_hashes(&id))?.into_iter().collect();
        let saved =
            entries.into_iter().map(|(path, entry)| (tree::path_of(path), SavedEntry { entry, stamp: None }));
        let (folder, root) = LocalFolder::claim(copies, &id, || executor.block_on(lease_check))?;
        let mut workspace = OpenWorkspace {
            root,
            id,
            store,
            executor,
            secrets,
            max_bytes: settings.max_bytes,
            folder,
            saved: saved.collect(),
            stored_chunks,
            uncommitted: BTreeMap::new(),
            notes: Vec::new(),
            saves: 0,
        };
        if workspace.saved.is_empty() {
            if let Some(seed) = &settings.seed {
                workspace.copy_seed(seed, private)?;
            }
            workspace.save_all()?;
        } else {
            workspace.restore(&BTreeMap::new())?;
        }
        Ok(workspace)
    }

    pub(crate) fn paths(&self) -> WorkspacePaths {
        WorkspacePaths { root: self.folder.root(), scratch: self.folder.scratch(), max_bytes: self.max_bytes }
    }

    /// False once the copy has been removed, or another process on this machine has made its own in the same place.
    pub(crate) fn has_its_folder(&self) -> bool {
        self.folder.is_ours()
    }

    /// The size of the workspace as it was last saved.
    pub(crate) fn bytes(&self) -> u64 {
        let size = |saved: &SavedEntry| match saved.entry {
            WorkspaceEntry::File { size, .. } => size,
            _ => 0,
        };
        self.saved.values().map(size).sum()
    }

    /// What the next commit must change in the store.
    pub(crate) fn take_change(&mut self) -> WorkspaceChange {
        let mut change = WorkspaceChange { workspace: self.id.clone(), ..WorkspaceChange::default() };
        if self.uncommitted.is_empty() {
            return change;
        }
        change.entries = std::mem::take(&mut self.uncommitted);
        let mut used = HashSet::new();
        for saved in self.saved.values() {
            if let WorkspaceEntry::File { chunks, .. } = &saved.entry {
                used.extend(chunks);
            }
        }
        change.unused_chunks = self.stored_chunks.extract_if(|hash| !used.contains(hash)).collect();
        change
    }
}
