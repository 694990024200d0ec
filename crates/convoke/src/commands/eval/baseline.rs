//! Finds the version of the cluster that `eval --against` names.

use super::folder_of;
use crate::context::CommandContext;
use crate::exit::{CommandError, CommandResult};
use convoke_skills::git::{GitCache, GitError, GitSource};
use convoke_spec::{Cluster, LoadOptions};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// The version that the current one is compared with.
pub(super) struct Baseline {
    pub(super) name: String,
    file: PathBuf,
    /// A checkout has no `.env`, so it gets the current one.
    dotenv_folder: Option<PathBuf>,
    /// What the cluster's folder has and the checkout lacks, such as data that git ignores.
    pub(super) missing_files: Vec<String>,
}

impl Baseline {
    pub(super) fn find(context: &CommandContext, name: String) -> CommandResult<Baseline> {
        let file = convoke_spec::locate_cluster_file(Path::new(&name));
        if file.is_file() {
            return Ok(Baseline { name, file, dotenv_folder: None, missing_files: Vec::new() });
        }
        let folder = folder_of(&context.file);
        let checkout = check_out(folder, &name).map_err(|why| {
            CommandError::usage(format!(
                "`{name}` is no cluster file, and git cannot give that version: {why}"
            ))
        })?;
        let file = checkout.join(context.file.file_name().unwrap_or_default());
        Ok(Baseline {
            name,
            file,
            dotenv_folder: Some(folder.into()),
            missing_files: missing_from(&checkout, folder),
        })
    }

    pub(super) fn load(&self, options: &LoadOptions) -> CommandResult<Cluster> {
        let options = LoadOptions { dotenv_folder: self.dotenv_folder.clone(), ..options.clone() };
        Cluster::load(&self.file, &options).map_err(CommandError::InvalidFile)
    }
}

fn check_out(folder: &Path, reference: &str) -> Result<PathBuf, GitError> {
    let source = GitSource::of_folder(folder)?.at_local_revision(reference)?;
    let cache = GitCache::open(std::env::var("CONVOKE_CACHE").ok())?;
    source.folder_in(&cache.checkout(&source, &cache.resolve(&source)?)?)
}

/// Hidden names and Python's caches are left out, since they are never committed. So is what a missing folder holds.
fn missing_from(checkout: &Path, folder: &Path) -> Vec<String> {
    let mut missing = Vec::new();
    let entries = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    let mut entries = entries.filter_entry(|entry| {
        let name = entry.file_name();
        !name.as_encoded_bytes().starts_with(b".") && name != "__pycache__"
    });
    while let Some(entry) = entries.next() {
        let Ok(entry) = entry else { continue };
        let path = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        if checkout.join(path).symlink_metadata().is_err() {
            missing.push(path.display().to_string());
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
        }
    }
    missing
}
