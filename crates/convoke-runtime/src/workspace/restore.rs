//! Fills the local copy: from the store, or from the seed folder.

use super::tree::{self, Listing, Stamp};
use super::{OpenWorkspace, WorkspaceError};
use cap_std::fs::Dir;
use convoke_store::WorkspaceEntry;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

impl OpenWorkspace {
    /// Makes the local copy what was last saved. `present` lists what it holds now.
    pub(super) fn restore(&mut self, present: &Listing) -> Result<(), WorkspaceError> {
        for (path, metadata) in present.iter().filter(|(path, metadata)| !self.is_unchanged(path, metadata)) {
            let removed =
                if metadata.is_dir() { self.root.remove_dir_all(path) } else { self.root.remove_file(path) };
            tree::unless_gone(removed)?;
        }
        let is_intact =
            |path: &Path| present.get(path).is_some_and(|metadata| self.is_unchanged(path, metadata));
        let mut stamps = Vec::new();
        for (path, saved) in
            self.saved.iter().filter(|(path, _)| !path.as_os_str().is_empty() && !is_intact(path))
        {
            self.write_entry(path, &saved.entry)?;
            stamps.push((path.clone(), Stamp::of(&self.root.symlink_metadata(path)?)));
        }
        if let Some((_, latest)) = stamps.last() {
            latest.settle();
        }
        for (path, stamp) in stamps {
            self.saved.entry(path).and_modify(|saved| saved.stamp = Some(stamp));
        }
        Ok(())
    }

    fn write_entry(&self, path: &Path, entry: &WorkspaceEntry) -> Result<(), WorkspaceError> {
        match entry {
            WorkspaceEntry::Folder => self.root.create_dir_all(path)?,
            WorkspaceEntry::Link { target } => tree::make_link(&self.root, path, target.as_ref())?,
            WorkspaceEntry::File { mode, modified, chunks, .. } => {
                let mut file = self.root.create(path)?.into_std();
                for hash in chunks {
                    file.write_all(&self.executor.block_on(self.store.workspace_chunk(&self.id, hash))?)?;
                }
                file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_millis(modified.0.unsigned_abs()))?;
                tree::set_mode(&self.root, path, *mode | 0o400)?;
            }
        }
        Ok(())
    }

    /// Copies everything but the `private` paths, stores and `.env` files. Links are copied as links.
    pub(super) fn copy_seed(&self, seed: &Path, private: &[PathBuf]) -> io::Result<()> {
        let in_seed = |error: io::Error| io::Error::other(format!("its `seed`, {}: {error}", seed.display()));
        let seed = seed.canonicalize().map_err(in_seed)?;
        let private: Vec<_> = private.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let source = Dir::open_ambient_dir(&seed, cap_std::ambient_authority()).map_err(in_seed)?;
        let is_copied = |path: &Path, _: &_| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            let is_private_name = name == ".convoke" || name == ".env" || name.starts_with(".env.");
            Ok(!is_private_name && !private.contains(&seed.join(path)))
        };
        let listing = tree::list(&source, Path::new(""), is_copied).map_err(in_seed)?;
        if let Some(reason) = self.reason_to_refuse(&listing) {
            return Err(in_seed(io::Error::other(reason)));
        }
        for (path, metadata) in listing.iter().skip(1) {
            if metadata.is_dir() {
                self.root.create_dir(path)?;
            } else if metadata.is_symlink() {
                tree::make_link(&self.root, path, &source.read_link_contents(path)?)?;
            } else {
                io::copy(&mut source.open(path).map_err(in_seed)?, &mut self.root.create(path)?)?;
                tree::set_mode(&self.root, path, tree::mode(metadata) | 0o600)?;
            }
        }
        Ok(())
    }
}
