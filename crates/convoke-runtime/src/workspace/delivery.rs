//! Reads the files that `deliver` names. Each keeps its path in the workspace as its name, so that their links to
//! each other still work.

use super::references::{embedded_paths, resolve};
use super::tree;
use cap_std::fs::{Dir, Metadata};
use convoke_core::data::text::{clip, is_inner_path, listed};
use convoke_core::{MAX_TRANSFER_BYTES, Secrets};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

const MAX_FILES: usize = 1_000;
/// How many paths a result or an error names.
const MAX_NAMED: usize = 50;
/// Tools make these, and can make them again.
const GENERATED: [&str; 6] =
    [".git", ".venv", "node_modules", "__pycache__", ".pytest_cache", ".playwright-mcp"];

/// Why nothing was delivered. The message is for the model.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct DeliveryError(pub(crate) String);

/// The files of one delivery.
#[derive(Default)]
pub(crate) struct Delivery {
    pub(crate) files: BTreeMap<String, Vec<u8>>,
    /// Each path that was not delivered, with the reason.
    left_out: BTreeMap<String, String>,
    /// The files in which a secret was masked.
    pub(crate) masked: Vec<String>,
    /// What a document or a chart lacks.
    pub(crate) notes: Vec<String>,
    pub(crate) has_changed_workspace: bool,
    bytes: usize,
}

impl Delivery {
    /// `given` is the path of a file or a folder under `workspace`, as a model wrote it.
    pub(crate) fn read(workspace: &Path, given: &str, secrets: &Secrets) -> Result<Delivery, DeliveryError> {
        let (root, path, metadata) = locate(workspace, given)?;
        let mut delivery = Delivery::default();
        let mut queue = if metadata.is_dir() { delivery.list_folder(&root, &path)? } else { vec![path] };
        while let Some(path) = queue.pop() {
            if delivery.files.contains_key(&path) {
                continue;
            }
            if !is_inner_path(&path) {
                let why = "rename it, since a name may not hold `:` or `\\`, or have more than 255 bytes";
                delivery.left_out.insert(path, why.into());
                continue;
            }
            delivery.add_file(&root, &path, secrets)?;
            for reference in embedded_paths(&path, &delivery.files[&path]) {
                match resolve(&path, &reference) {
                    Some(target) if root.is_file(&target) => queue.push(target),
                    // An app's own server gives these a meaning.
                    None if metadata.is_dir() && reference.starts_with('/') => {}
                    _ => {
                        let why =
                            format!("{path} shows it, but it is not at that path relative to that file");
                        delivery.left_out.insert(reference, why);
                    }
                }
            }
        }
        if delivery.files.is_empty() {
            let reasons: String = delivery
                .left_out
                .iter()
                .take(MAX_NAMED)
                .map(|(path, why)| format!(" `{path}`: {why}."))
                .collect();
            return Err(DeliveryError(format!("`{given}` has no file to deliver.{reasons}")));
        }
        Ok(delivery)
    }

    /// One file's path from the top of the workspace, and its bytes.
    pub(crate) fn read_one(
        workspace: &Path,
        given: &str,
        secrets: &Secrets,
    ) -> Result<(String, Vec<u8>), DeliveryError> {
        let (root, path, metadata) = locate(workspace, given)?;
        if metadata.is_dir() {
            return Err(DeliveryError(format!("`{}` is a folder. Name a file", clip(given, 200))));
        }
        let mut delivery = Delivery::default();
        delivery.add_file(&root, &path, secrets)?;
        Ok(delivery.files.pop_first().unwrap_or_default())
    }

    fn list_folder(&mut self, root: &Dir, folder: &str) -> Result<Vec<String>, DeliveryError> {
        let is_delivered = |path: &Path, metadata: &Metadata| {
            let why = if GENERATED.iter().any(|name| path.ends_with(name)) {
                "tools can make it again"
            } else if metadata.is_symlink() && !root.is_file(path) {
                "it is a link, and not to a file in the workspace"
            } else if path.to_str().is_none() {
                "rename it, since its name is not UTF-8"
            } else {
                return Ok(true);
            };
            self.left_out.insert(path.display().to_string(), why.into());
            Ok(false)
        };
        let listing = tree::list(root, folder.as_ref(), is_delivered).map_err(unreadable(folder))?;
        let files = listing.into_iter().filter(|(_, metadata)| !metadata.is_dir());
        Ok(files.map(|(path, _)| path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")).collect())
    }

    fn add_file(&mut self, root: &Dir, path: &str, secrets: &Secrets) -> Result<(), DeliveryError> {
        let too_much = || {
            DeliveryError(format!(
                "one delivery may have {MAX_FILES} files and {} MiB. Deliver a part, or an archive",
                MAX_TRANSFER_BYTES >> 20
            ))
        };
        let file = tree::open_file(root, path.as_ref()).map_err(unreadable(path))?;
        let size = file.metadata().map_err(unreadable(path))?.len();
        if self.files.len() == MAX_FILES || size > (MAX_TRANSFER_BYTES - self.bytes) as u64 {
            return Err(too_much());
        }
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes).map_err(unreadable(path))?;
        if secrets.occurs_in(&bytes) {
            self.masked.push(path.into());
            bytes = secrets.mask_bytes(bytes);
        }
        self.bytes += bytes.len();
        self.files.insert(path.into(), bytes);
        Ok(())
    }

    /// The call's result.
    pub(crate) fn describe(&self) -> Value {
        let mut result = json!({"delivered": self.files.keys().take(MAX_NAMED).collect::<Vec<_>>()});
        if self.files.len() > MAX_NAMED {
            result["more"] = (self.files.len() - MAX_NAMED).into();
        }
        if !self.notes.is_empty() {
            result["notes"] = json!(self.notes);
        }
        if !self.left_out.is_empty() {
            result["left_out"] =
                self.left_out.iter().take(MAX_NAMED).map(|(path, why)| (path, why.as_str())).collect();
        }
        result
    }
}

fn locate(workspace: &Path, given: &str) -> Result<(Dir, String, Metadata), DeliveryError> {
    let root = Dir::open_ambient_dir(workspace, cap_std::ambient_authority()).map_err(unreadable(given))?;
    let given = given.trim();
    let inside = Path::new(given).strip_prefix(workspace).ok().and_then(Path::to_str).unwrap_or(given);
    let path = resolve("", inside).ok_or_else(|| outside(given))?;
    let metadata = match root.metadata(Path::new(".").join(&path)) {
        Ok(metadata) => metadata,
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(outside(given)),
        Err(_) => return Err(missing(&root, given)),
    };
    Ok((root, path, metadata))
}

fn unreadable(path: &str) -> impl Fn(io::Error) -> DeliveryError {
    move |error| DeliveryError(format!("`{path}` cannot be read: {error}"))
}

fn outside(path: &str) -> DeliveryError {
    DeliveryError(format!(
        "`{}` is outside the workspace. Copy it there, and give its path from there",
        clip(path, 200)
    ))
}

fn missing(root: &Dir, path: &str) -> DeliveryError {
    let mut names: Vec<_> =
        root.entries().into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
    names.sort();
    let names = listed(names.iter().take(MAX_NAMED).map(|name| name.to_string_lossy()));
    DeliveryError(format!("there is no `{}` in the workspace. At its top are: {names}", clip(path, 200)))
}
