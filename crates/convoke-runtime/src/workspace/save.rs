//! Saves what has changed in the local copy. A file is read only if its stamp has changed, and a chunk is stored only if
//! the store lacks it.

use super::tree::{self, Listing, MAX_PATH_BYTES, Stamp};
use super::{OpenWorkspace, SavedEntry, WorkspaceError};
use bytesize::ByteSize;
use cap_std::fs::Metadata;
use convoke_core::{Time, digest};
use convoke_store::WorkspaceEntry;
use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::SystemTime;

const CHUNK_BYTES: u64 = 1 << 20;
/// How much is stored in one transaction. SQLite's one writer serves every other run too.
const BATCH_BYTES: usize = 8 << 20;
const MAX_ENTRIES: usize = 100_000;

/// What became of the changes in the local copy.
pub(crate) enum SaveOutcome {
    Saved,
    /// They did not fit, and have been undone. This says why.
    Undone(String),
}

/// Chunks that are yet to be stored, by hash.
#[derive(Default)]
struct Batch {
    chunks: BTreeMap<String, Vec<u8>>,
    bytes: usize,
}

fn total_bytes(listing: &Listing) -> u64 {
    listing
        .values()
        .filter(|metadata| metadata.is_file())
        .fold(0, |total, file| total.saturating_add(file.len()))
}

impl OpenWorkspace {
    /// Saves the changes if they fit the workspace's limits, and otherwise undoes them.
    pub(crate) fn save(&mut self, before_undo: impl FnOnce()) -> Result<SaveOutcome, WorkspaceError> {
        let listing = self.list()?;
        if let Some(reason) = self.reason_to_refuse(&listing) {
            before_undo();
            self.restore(&self.list()?)?;
            return Ok(SaveOutcome::Undone(reason));
        }
        self.save_listing(&listing)?;
        Ok(SaveOutcome::Saved)
    }

    /// Saves the changes whatever their size.
    pub(super) fn save_all(&mut self) -> Result<(), WorkspaceError> {
        self.save_listing(&self.list()?)
    }

    fn list(&self) -> io::Result<Listing> {
        if !self.has_its_folder() {
            return Err(io::Error::other("its copy on this machine has been removed"));
        }
        tree::list_own(&self.folder.root())
    }

    /// A workspace that is already too large, as after its limit was lowered, may still change without growing.
    pub(super) fn reason_to_refuse(&self, listing: &Listing) -> Option<String> {
        let bytes = total_bytes(listing);
        if bytes > self.max_bytes.max(self.bytes()) {
            let (largest, _) =
                listing.iter().filter(|(_, entry)| entry.is_file()).max_by_key(|(_, file)| file.len())?;
            return Some(format!(
                "The workspace is full: it would hold more than its limit of {}, which is `workspace.max_size`. Its largest file would be `{}`",
                ByteSize(self.max_bytes),
                largest.display()
            ));
        }
        if listing.len() > MAX_ENTRIES.max(self.saved.len()) {
            return Some(format!(
                "The workspace is full: it would hold more than its limit of {MAX_ENTRIES} files and folders"
            ));
        }
        listing.keys().map(|path| path.as_os_str().as_encoded_bytes()).find_map(|path| {
            if path.len() > MAX_PATH_BYTES {
                Some(format!("The workspace cannot hold a path of more than {MAX_PATH_BYTES} bytes"))
            } else if self.secrets.occurs_in(path) {
                Some(
                    "The workspace cannot hold a file whose name has one of the cluster's secrets in it"
                        .into(),
                )
            } else {
                None
            }
        })
    }

    fn save_listing(&mut self, listing: &Listing) -> Result<(), WorkspaceError> {
        let mut batch = Batch::default();
        let mut changed = Vec::new();
        for (path, metadata) in listing {
            if self.is_unchanged(path, metadata) {
                continue;
            }
            let stamp = Stamp::of(metadata);
            let entry = if metadata.is_dir() {
                Some(WorkspaceEntry::Folder)
            } else if metadata.is_symlink() {
                let target = tree::unless_gone(self.root.read_link_contents(path))?;
                target.map(|target| WorkspaceEntry::Link {
                    target: self.secrets.mask(target.to_string_lossy().into()),
                })
            } else {
                stamp.settle();
                self.read_file(path, metadata, &mut batch)?
            };
            changed.push((path.clone(), entry.map(|entry| SavedEntry { entry, stamp: Some(stamp) })));
        }
        self.store_batch(&mut batch)?;

        let removed = self.saved.keys().filter(|path| !listing.contains_key(*path));
        changed.extend(removed.map(|path| (path.clone(), None)));
        for (path, new) in changed {
            let entry = new.as_ref().map(|new| &new.entry);
            if self.saved.get(&path).map(|old| &old.entry) != entry {
                self.uncommitted.insert(path.as_os_str().as_encoded_bytes().into(), entry.cloned());
            }
            match new {
                Some(new) => self.saved.insert(path, new),
                None => self.saved.remove(&path),
            };
        }
        Ok(())
    }

    pub(super) fn is_unchanged(&self, path: &Path, metadata: &Metadata) -> bool {
        self.saved.get(path).is_some_and(|saved| match saved.entry {
            WorkspaceEntry::Folder => metadata.is_dir(),
            _ => saved.stamp == Some(Stamp::of(metadata)),
        })
    }

    /// Adds the file's new chunks to `batch`, with secrets masked. Returns `None` if the file is gone.
    fn read_file(
        &mut self,
        path: &Path,
        metadata: &Metadata,
        batch: &mut Batch,
    ) -> Result<Option<WorkspaceEntry>, WorkspaceError> {
        let Some(mut file) = tree::unless_gone(tree::open_file(&self.root, path))? else { return Ok(None) };
        let mut chunks = Vec::new();
        let mut size = 0;
        let mut has_secret = false;
        while size < metadata.len() {
            // A secret may lie across the end of a chunk, so a margin on each side is masked with it.
            let margin = self.secrets.longest() as u64;
            let before = margin.min(size);
            let length = CHUNK_BYTES.min(metadata.len() - size);
            let mut bytes = Vec::with_capacity((before + length + margin) as usize);
            file.seek(SeekFrom::Start(size - before))?;
            (&mut file).take(before + length + margin).read_to_end(&mut bytes)?;
            if self.secrets.occurs_in(&bytes) {
                has_secret = true;
                bytes = self.secrets.mask_bytes(bytes);
            }
            bytes.truncate((before + length) as usize);
            bytes.drain(..bytes.len().min(before as usize));
            if bytes.is_empty() {
                break;
            }
            size += bytes.len() as u64;
            let hash = digest(&bytes);
            if !self.stored_chunks.contains(&hash) {
                batch.bytes += bytes.len();
                batch.chunks.insert(hash.clone(), bytes);
            }
            chunks.push(hash);
            if batch.bytes >= BATCH_BYTES {
                self.store_batch(batch)?;
            }
        }
        if has_secret {
            self.notes.push(format!(
                "`{}` holds one of the cluster's secrets. It is saved and delivered with asterisks in that place, so a \
                 later turn will find it that way",
                path.display()
            ));
        }
        let modified =
            metadata.modified()?.into_std().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let modified = Time(modified.as_millis().try_into().unwrap_or_default());
        Ok(Some(WorkspaceEntry::File { mode: tree::mode(metadata), size, modified, chunks }))
    }

    fn store_batch(&mut self, batch: &mut Batch) -> Result<(), WorkspaceError> {
        let Batch { chunks, .. } = std::mem::take(batch);
        if !chunks.is_empty() {
            let hashes: Vec<_> = chunks.keys().cloned().collect();
            self.executor
                .block_on(self.store.add_workspace_chunks(&self.id, chunks.into_iter().collect()))?;
            self.stored_chunks.extend(hashes);
        }
        Ok(())
    }
}
