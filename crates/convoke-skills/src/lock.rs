//! Reads and writes `skills.lock`, which pins each git source to a commit so that every machine runs the same
//! skills.

use crate::git::{GitSource, is_commit};
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::path::Path;

/// The lock file's name. It is in the same folder as the cluster file.
pub const LOCK_FILE: &str = "skills.lock";
const VERSION: u32 = 1;
const DEFAULT_CLUSTER_FILE: &str = "cluster.yaml";

/// The contents of `skills.lock`. All the cluster files in a folder share one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LockFile {
    version: u32,
    pub sources: Vec<PinnedSource>,
}

/// The commit that one git source of one cluster file is pinned to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PinnedSource {
    /// The repository's URL, without credentials.
    pub git: String,
    #[serde(rename = "ref")]
    pub reference: String,
    pub commit: String,
    /// The name of the cluster file that declares the source. `None` means `cluster.yaml`.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

/// Why the lock file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error(transparent)]
    Io(std::io::Error),
    #[error("{0}")]
    NotText(String),
    #[error(transparent)]
    Json(serde_json::Error),
    #[error("it has version {0}, which needs a newer Convoke")]
    NewerVersion(u32),
    #[error("the entry for {url} names no commit")]
    NoCommit { url: String },
}

impl PinnedSource {
    /// Whether the cluster file of this name declares the source.
    pub fn belongs_to(&self, cluster_file: &str) -> bool {
        self.file.as_deref().unwrap_or(DEFAULT_CLUSTER_FILE) == cluster_file
    }

    fn is_for_source(&self, source: &GitSource) -> bool {
        self.git == source.public_url() && self.reference == source.reference
    }
}

impl LockFile {
    /// Reads the lock file. A missing file counts as an empty one.
    pub fn read(path: &Path) -> Result<LockFile, LockError> {
        let bytes = match std::fs::read(path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(LockFile::default()),
            Err(error) => return Err(LockError::Io(error)),
        };
        let text = convoke_core::data::text::decode(&bytes)
            .map_err(|error| LockError::NotText(error.to_string()))?;
        let lock: LockFile = serde_json::from_str(&text).map_err(LockError::Json)?;
        if lock.version > VERSION {
            return Err(LockError::NewerVersion(lock.version));
        }
        if let Some(pin) = lock.sources.iter().find(|pin| !is_commit(&pin.commit)) {
            return Err(LockError::NoCommit { url: pin.git.clone() });
        }
        Ok(lock)
    }

    /// The commit that `source` is pinned to. A cluster file with no pin of its own, such as a new or renamed
    /// one, uses another file's pin for the same source.
    pub fn pinned_commit(&self, cluster_file: &str, source: &GitSource) -> Option<&str> {
        let pins = self.sources.iter().filter(|pin| pin.is_for_source(source));
        pins.min_by_key(|pin| !pin.belongs_to(cluster_file)).map(|pin| pin.commit.as_str())
    }

    /// Returns a copy without the pins of this cluster file.
    pub fn without(&self, cluster_file: &str) -> LockFile {
        LockFile {
            sources: self.sources.iter().filter(|pin| !pin.belongs_to(cluster_file)).cloned().collect(),
            ..*self
        }
    }

    /// Pins `source` to `commit`, unless this cluster file has already pinned it.
    pub fn pin(&mut self, cluster_file: &str, source: &GitSource, commit: String) {
        self.version = VERSION;
        if !self.sources.iter().any(|pin| pin.belongs_to(cluster_file) && pin.is_for_source(source)) {
            let file = if cluster_file == DEFAULT_CLUSTER_FILE { None } else { Some(cluster_file.into()) };
            self.sources.push(PinnedSource {
                git: source.public_url(),
                reference: source.reference.clone(),
                commit,
                file,
            });
            self.sources.sort_by(|a, b| a.file.cmp(&b.file));
        }
    }

    /// Writes the file atomically, by renaming a temporary file.
    pub fn write(&self, path: &Path) -> std::io::Result<()> {
        let temporary = path.with_extension(format!("lock.{}", std::process::id()));
        writeln!(std::fs::File::create(&temporary)?, "{}", serde_json::to_string_pretty(self)?)?;
        std::fs::rename(temporary, path)
    }
}
