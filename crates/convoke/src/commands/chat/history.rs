//! The file of lines that the user has typed in earlier chats. Only its owner can read it, and it has no secrets.

use convoke_core::Secrets;
use convoke_store::{Store, private_file};
use std::fs::OpenOptions;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// It has one JSON string on each line, so an entry may have several lines.
const FILE_NAME: &str = "chat-history.jsonl";
const MAX_ENTRIES: usize = 1_000;
/// A longer entry is a pasted document, which is not worth keeping.
const MAX_ENTRY_BYTES: usize = 16_000;

pub(super) struct HistoryFile {
    path: PathBuf,
    secrets: Secrets,
}

impl HistoryFile {
    /// Returns the file with its entries, oldest first. The oldest are deleted once there are too many.
    pub(super) fn open(folder: &Path, secrets: Secrets) -> io::Result<(HistoryFile, Vec<String>)> {
        Store::make_folder(folder).map_err(io::Error::other)?;
        let path = folder.join(FILE_NAME);
        let text = match std::fs::read(&path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            Err(error) => return Err(error),
        };
        let lines: Vec<&str> = text.lines().collect();
        let kept = &lines[lines.len().saturating_sub(MAX_ENTRIES)..];
        if kept.len() < lines.len() {
            private_file(folder, (kept.join("\n") + "\n").as_bytes())?.persist(&path)?;
        }
        let entries = kept.iter().filter_map(|line| serde_json::from_str(line).ok()).collect();
        Ok((HistoryFile { path, secrets }, entries))
    }

    /// A line that starts with a space is left out, as it is in a shell.
    pub(super) fn append(&self, line: &str) -> io::Result<()> {
        if line.is_empty() || line.starts_with(' ') || line.len() > MAX_ENTRY_BYTES {
            return Ok(());
        }
        let entry = serde_json::to_string(&self.secrets.mask(line.to_owned()))? + "\n";
        let mut options = OpenOptions::new();
        options.create(true).append(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.open(&self.path)?.write_all(entry.as_bytes())
    }
}
