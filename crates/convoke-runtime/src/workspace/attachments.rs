//! Puts a run's attachments in its workspace, under their own names.

use super::{OpenWorkspace, WorkspaceError};
use convoke_core::{FileRef, RunId};
use std::collections::HashSet;

/// File systems allow 255 bytes, and a name may get a number.
const MAX_STEM_BYTES: usize = 200;
const MAX_EXTENSION_BYTES: usize = 20;

/// The path for each of one message's attachments. A name loses its folders, and a repeated name gets a number.
pub(crate) fn workspace_paths<'n>(names: impl Iterator<Item = &'n str>) -> Vec<String> {
    let mut taken = HashSet::new();
    let path_for = |name: &str| {
        let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
        let name = name.replace(|c: char| c.is_control() || c == ':', "_");
        let (stem, extension) =
            split_extension(if name.trim_matches(['.', ' ']).is_empty() { "file" } else { name.trim() });
        let stem = &stem[..stem.floor_char_boundary(MAX_STEM_BYTES)];
        let numbered = (2..).map(|number| format!("{stem}-{number}{extension}"));
        let mut paths = std::iter::once(format!("{stem}{extension}")).chain(numbered);
        paths.find(|path| taken.insert(path.to_lowercase())).unwrap_or_default()
    };
    names.map(path_for).collect()
}

fn split_extension(name: &str) -> (&str, &str) {
    name.split_at(
        name.rfind('.')
            .filter(|dot| *dot > 0 && name.len() - dot <= MAX_EXTENSION_BYTES)
            .unwrap_or(name.len()),
    )
}

/// Renames a file that is about to be replaced, and returns its new path.
pub(super) fn keep_earlier(root: &cap_std::fs::Dir, path: &str) -> std::io::Result<String> {
    let (stem, extension) = split_extension(path);
    let mut names = (1..).map(|number| format!("{stem}.earlier-{number}{extension}"));
    let kept = names.find(|name| root.symlink_metadata(name).is_err()).unwrap_or_default();
    root.rename(path, root, &kept)?;
    Ok(kept)
}

impl OpenWorkspace {
    /// A different file that already has an attachment's path is kept under another name. The attachments are saved
    /// even if the workspace then exceeds its limit, since their sender has been told that they arrived.
    pub(crate) fn add_attachments(&mut self, run: &RunId, files: &[FileRef]) -> Result<(), WorkspaceError> {
        for file in files {
            let Some(path) = &file.path else { continue };
            let bytes = self.executor.block_on(self.store.blob(run, &file.file))?;
            let bytes = bytes
                .ok_or_else(|| convoke_store::Error::Damaged(format!("the attachment {path} is missing")))?;
            if let Ok(existing) = self.root.symlink_metadata(path) {
                if existing.is_file()
                    && existing.len() == bytes.len() as u64
                    && self.root.read(path)? == bytes
                {
                    continue;
                }
                let kept = keep_earlier(&self.root, path)?;
                self.notes.push(format!(
                    "`{path}` is the new attachment. The earlier file of that name is now `{kept}`"
                ));
            }
            self.root.write(path, bytes)?;
        }
        self.save_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_the_name_alone_and_is_not_repeated() {
        let names = ["销售 2026.csv", "../../etc/a.txt", "C:\\Users\\A.TXT", "..", "12:30.png", ".env"];
        assert_eq!(
            workspace_paths(names.into_iter()),
            ["销售 2026.csv", "a.txt", "A-2.TXT", "file", "12_30.png", ".env"]
        );
    }
}
