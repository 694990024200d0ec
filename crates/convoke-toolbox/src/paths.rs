//! The paths that the `files` and `shell` servers must protect.

use std::path::{Path, PathBuf};

/// Convoke's own files, which a server must protect even when they lie under its root.
#[derive(Clone, Debug, Default)]
pub struct ProtectedPaths {
    /// Files and folders that may be neither read nor written, such as the store.
    pub private: Vec<PathBuf>,
    /// Files that may be read but not written, such as the cluster file.
    pub read_only: Vec<PathBuf>,
}

impl ProtectedPaths {
    /// The paths to protect from a server that works in this workspace. A workspace lies in a private folder, which has no other
    /// private path inside it.
    pub(crate) fn outside(&self, workspace: &Path) -> ProtectedPaths {
        let mut paths = self.resolved();
        paths.private.retain(|private| !workspace.starts_with(private));
        paths
    }

    /// Applies [`resolve_links`] to every path.
    pub(crate) fn resolved(&self) -> ProtectedPaths {
        ProtectedPaths {
            private: self.private.iter().map(|path| resolve_links(path)).collect(),
            read_only: self.read_only.iter().map(|path| resolve_links(path)).collect(),
        }
    }
}

/// Makes a path absolute and follows its symbolic links as far as it exists, so that it can be compared with others.
pub(crate) fn resolve_links(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolved = path.ancestors().find_map(|ancestor| {
        let existing = ancestor.canonicalize().ok()?;
        Some(existing.join(path.strip_prefix(ancestor).ok()?))
    });
    resolved.unwrap_or(path).components().collect()
}
