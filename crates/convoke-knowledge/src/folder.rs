//! Finds the files that were added, changed or deleted, and reads one into the index.

use crate::index::FileRecord;
use crate::{Error, Shared, passages};
use convoke_core::digest;
use convoke_documents::{Document, MAX_DOCUMENT_BYTES, ReadError};
use std::fs::Metadata;
use std::path::PathBuf;
use walkdir::{DirEntry, WalkDir};

pub(crate) struct ChangedFile {
    source: String,
    stamp: String,
    /// Where to read it, or why it cannot be read.
    path: Result<PathBuf, String>,
}

pub(crate) struct Changes {
    pub(crate) changed: Vec<ChangedFile>,
    pub(crate) deleted: Vec<String>,
}

/// Hidden files, and those that Office and Windows leave beside documents.
fn is_ignored(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name.starts_with('.')
        || name.starts_with("~$")
        || ["Thumbs.db", "desktop.ini", "__MACOSX", "node_modules"].contains(&&*name)
}

fn stamp(metadata: &Metadata) -> String {
    // A copy can keep a file's time of modification, but not its time of change.
    #[cfg(unix)]
    let time = {
        use std::os::unix::fs::MetadataExt;
        format!(
            "{}.{} {}.{}",
            metadata.mtime(),
            metadata.mtime_nsec(),
            metadata.ctime(),
            metadata.ctime_nsec()
        )
    };
    #[cfg(not(unix))]
    let time = format!("{:?}", metadata.modified().ok());
    format!("{} {time}", metadata.len())
}

impl Shared {
    pub(crate) fn find_changes(&self) -> Result<Changes, Error> {
        let root = &self.settings.root;
        // A share that is not mounted must not look like a folder whose files were all deleted.
        root.read_dir().map_err(|cause| Error::Folder { path: root.clone(), cause })?;
        let mut known = self.index.stamps()?;
        let is_wanted = |entry: &DirEntry| {
            !is_ignored(entry) && !self.settings.private.iter().any(|private| private == entry.path())
        };
        let mut changed = Vec::new();
        for entry in WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_wanted) {
            let (path, found) = match entry {
                Ok(entry) if entry.file_type().is_dir() => continue,
                Ok(entry) if entry.file_type().is_file() => {
                    (entry.path().into(), entry.metadata().map_err(|error| error.to_string()))
                }
                Ok(entry) => (
                    entry.into_path(),
                    Err("it is a link or a special file, and those are not followed".into()),
                ),
                Err(error) => (
                    error.path().unwrap_or(root).into(),
                    Err(error.io_error().map(ToString::to_string).unwrap_or_default()),
                ),
            };
            let relative = path
                .strip_prefix(root)
                .unwrap_or(&path)
                .to_string_lossy()
                .replace(std::path::MAIN_SEPARATOR, "/");
            let source = self.settings.secrets.mask(relative);
            let stamp = found.as_ref().map_or_else(String::clone, stamp);
            if known.remove(&source).as_ref() != Some(&stamp) {
                let path = match found {
                    Ok(metadata) if metadata.len() > MAX_DOCUMENT_BYTES as u64 => {
                        Err(ReadError::TooLarge(MAX_DOCUMENT_BYTES >> 20).to_string())
                    }
                    found => found.map(|_| path),
                };
                changed.push(ChangedFile { source, stamp, path });
            }
        }
        Ok(Changes { changed, deleted: known.into_keys().collect() })
    }

    pub(crate) fn read_into_index(
        &self,
        ChangedFile { source, stamp, path }: ChangedFile,
    ) -> Result<(), Error> {
        let mut record = FileRecord { source, stamp, hash: String::new(), unread: None };
        let bytes = match path.map(std::fs::read) {
            Ok(Ok(bytes)) => bytes,
            // With no stamp, it is tried again at the next search.
            Ok(Err(error)) => {
                return self.index.replace(
                    &FileRecord { stamp: String::new(), unread: Some(error.to_string()), ..record },
                    &[],
                );
            }
            Err(why) => return self.index.replace(&FileRecord { unread: Some(why), ..record }, &[]),
        };
        record.hash = digest(&bytes);
        if self.index.has_content(&record.source, &record.hash)? {
            return self.index.set_stamp(&record.source, &record.stamp);
        }
        let mut document = convoke_documents::read_file(&record.source, &bytes).unwrap_or_else(|error| {
            if matches!(error, ReadError::Process(_) | ReadError::NotBuilt | ReadError::NotEnabled) {
                record.stamp.clear();
                record.hash.clear();
            }
            let why = match error {
                ReadError::NotText(_) if bytes.contains(&0) => "it is neither text nor a document".into(),
                error => error.to_string(),
            };
            Document { sections: Vec::new(), notes: vec![why] }
        });
        let mask = |text| self.settings.secrets.mask(text);
        for section in &mut document.sections {
            section.text = mask(std::mem::take(&mut section.text));
        }
        record.unread = Some(mask(document.all_notes().join(" "))).filter(|notes| !notes.is_empty());
        self.index.replace(&record, &passages::split(&document))
    }
}
