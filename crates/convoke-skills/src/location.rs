//! Reads a skill's files, on disk or in the starter library. No path or symlink can lead out of the skill's
//! folder.

use cap_std::{ambient_authority, fs::Dir};
use convoke_core::data::text::decode;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// The largest file of a skill that is read.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The folder that holds a skill's files. `convoke eval` uses one for the folder of a file of test cases.
#[derive(Clone, Debug)]
pub enum SkillFolder {
    /// A folder on disk.
    Folder(PathBuf),
    /// A folder of the starter library, which is compiled into the program.
    BuiltIn(&'static include_dir::Dir<'static>),
}

/// Why one of a skill's files cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("there is no such file")]
    NotFound,
    #[error("{0}")]
    Io(io::Error),
    /// The file's bytes are not text. This holds the decoder's explanation.
    #[error("{0}")]
    NotText(String),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> ReadError {
        match error.kind() {
            io::ErrorKind::NotFound => ReadError::NotFound,
            _ => ReadError::Io(error),
        }
    }
}

/// Whether to look inside a folder of this name. The folders that tools generate hold nothing of a skill's
/// own.
pub(crate) fn is_searched(name: &std::ffi::OsStr) -> bool {
    ![".git", ".convoke", "node_modules", "__pycache__", ".venv"].iter().any(|skipped| name == *skipped)
}

impl SkillFolder {
    /// The path to show in messages. For a built-in skill it is not a real path.
    pub fn path(&self) -> PathBuf {
        match self {
            SkillFolder::Folder(folder) => folder.clone(),
            SkillFolder::BuiltIn(folder) => Path::new("(built in)").join(folder.path()),
        }
    }

    pub(crate) fn folder_name(&self) -> Option<String> {
        Some(std::path::absolute(self.path()).ok()?.file_name()?.to_string_lossy().into_owned())
    }

    /// Reads a text file by its path inside the folder.
    pub fn read(&self, path: &str) -> Result<String, ReadError> {
        let text = match self {
            SkillFolder::Folder(folder) => decode(&read_inside(folder, path)?),
            SkillFolder::BuiltIn(folder) => {
                let file = folder.get_file(folder.path().join(path.trim_start_matches("./")));
                decode(file.ok_or(ReadError::NotFound)?.contents())
            }
        };
        text.map_err(|error| ReadError::NotText(error.to_string()))
    }

    /// Whether `path` exists inside the folder.
    pub(crate) fn has(&self, path: &str) -> bool {
        match self {
            SkillFolder::Folder(folder) => {
                Dir::open_ambient_dir(folder, ambient_authority()).is_ok_and(|dir| dir.exists(path))
            }
            SkillFolder::BuiltIn(folder) => {
                folder.contains(folder.path().join(path.trim_start_matches("./")))
            }
        }
    }

    /// The relative paths of all files and symlinks, sorted. Hidden files on disk are left out.
    pub fn list(&self) -> Vec<String> {
        let relative = |path: &Path, root: &Path| {
            Some(path.strip_prefix(root).ok()?.to_str()?.replace(std::path::MAIN_SEPARATOR, "/"))
        };
        match self {
            SkillFolder::Folder(folder) => {
                let is_shown = |entry: &DirEntry| {
                    is_searched(entry.file_name()) && !entry.file_name().as_encoded_bytes().starts_with(b".")
                };
                let entries =
                    WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_shown);
                entries
                    .flatten()
                    .filter(|entry| !entry.file_type().is_dir())
                    .filter_map(|entry| relative(entry.path(), folder))
                    .collect()
            }
            SkillFolder::BuiltIn(root) => {
                let mut paths = Vec::new();
                let mut folders = vec![*root];
                while let Some(folder) = folders.pop() {
                    folders.extend(
                        folder.dirs().filter(|folder| folder.path().file_name().is_some_and(is_searched)),
                    );
                    paths.extend(folder.files().filter_map(|file| relative(file.path(), root.path())));
                }
                paths.sort();
                paths
            }
        }
    }
}

/// Reads a file through `cap_std`, which refuses any path or symlink that leaves `folder`.
fn read_inside(folder: &Path, path: &str) -> io::Result<Vec<u8>> {
    let dir = Dir::open_ambient_dir(folder, ambient_authority())?;
    let metadata = dir.metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("it is not a file of at most 1 MiB"));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    dir.open(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}
