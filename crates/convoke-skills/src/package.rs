//! Reads a skill's whole folder, for the shell to use.

use crate::error::SkillError;
use crate::location::{SkillFolder, is_searched};
use convoke_core::Secrets;
use convoke_core::config::skill_package::{PackagedFile, SkillPackage};
use std::fs::Metadata;
use std::path::Path;
use walkdir::{DirEntry, WalkDir};

/// The most that one skill's folder may hold. It is limited because the store keeps a copy.
const MAX_PACKAGE_BYTES: u64 = 100 << 20;

impl SkillFolder {
    /// Links are kept as links, and never followed. A file that holds one of the `secrets` is refused.
    pub fn package(&self, secrets: &Secrets) -> Result<SkillPackage, SkillError> {
        match self {
            SkillFolder::Folder(folder) => read_folder(folder, secrets),
            SkillFolder::BuiltIn(folder) => {
                let read = |path: String| {
                    let file = folder.get_file(folder.path().join(&path))?;
                    Some((path, PackagedFile::new(file.contents(), false)))
                };
                Ok(self.list().into_iter().filter_map(read).collect())
            }
        }
    }
}

/// A skill's scripts need its `node_modules`. An `.env` file holds its author's own settings.
fn is_packaged(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    name == "node_modules"
        || is_searched(name) && name != ".env" && !name.as_encoded_bytes().starts_with(b".env.")
}

fn read_folder(folder: &Path, secrets: &Secrets) -> Result<SkillPackage, SkillError> {
    let mut package = SkillPackage::new();
    let mut total_bytes = 0;
    for entry in WalkDir::new(folder).min_depth(1).into_iter().filter_entry(is_packaged) {
        let entry = entry.map_err(|error| SkillError::new(format!("its folder cannot be read: {error}")))?;
        let relative = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        let path = relative.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        let cannot_read =
            |error: std::io::Error| SkillError::new(format!("its {path} cannot be read: {error}"));
        let metadata = entry.path().symlink_metadata().map_err(cannot_read)?;
        if metadata.is_symlink() {
            let target = entry.path().read_link().map_err(cannot_read)?;
            package.insert(path, PackagedFile::Link { target: target.to_string_lossy().into() });
        } else if metadata.is_file() {
            total_bytes += metadata.len();
            if total_bytes > MAX_PACKAGE_BYTES {
                return Err(SkillError::new("its folder holds more than 100 MiB"));
            }
            let bytes = std::fs::read(entry.path()).map_err(cannot_read)?;
            if secrets.occurs_in(&bytes) {
                return Err(SkillError::holds_secret(&path));
            }
            package.insert(path, PackagedFile::new(&bytes, is_executable(&metadata)));
        }
    }
    Ok(package)
}

#[cfg(unix)]
fn is_executable(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0
}

#[cfg(not(unix))]
fn is_executable(_: &Metadata) -> bool {
    false
}
