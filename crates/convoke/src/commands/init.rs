//! `init`: copies an example, and overwrites nothing.

use crate::exit::{Exit, Outcome, Trouble};
use crate::output;
use crate::place::{Place, flag};
use convoke_core::text::listed;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Each file's path under `examples/`, and its bytes.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/examples.rs"));

pub(crate) fn examples() -> BTreeSet<&'static str> {
    FILES.iter().filter_map(|(path, _)| Some(path.split_once('/')?.0)).collect()
}

pub(crate) fn init(place: &Place, example: &str, folder: &Path) -> Outcome<Exit> {
    let all = FILES.iter().filter_map(|(path, bytes)| Some((path.split_once('/')?, *bytes)));
    let own = all.filter(|((name, _), _)| name.eq_ignore_ascii_case(example.trim()));
    // A project that the example is added to keeps its own README.
    let own = own.filter(|((_, path), _)| *path != "README.md" || !folder.join(path).exists());
    let files: Vec<_> = own.map(|((_, path), bytes)| (folder.join(path), bytes)).collect();
    if files.is_empty() {
        return Err(Trouble::usage(format!(
            "there is no example `{example}`. There are {}. A folder goes after the example's name",
            listed(examples())
        )));
    }
    let paths = write_new(&files, &format!("Name another folder: convoke init {example} DIR"))?;
    if place.json {
        output::json(&serde_json::json!({"example": example, "files": paths}))?;
    } else {
        output::line(&paths.join("\n"))?;
        let here = flag("-f", Some(folder).filter(|folder| *folder != Path::new(".")));
        // An example with a README may need a service, a stronger model or an input of its own shape.
        output::note(&match paths.iter().find(|path| path.ends_with("README.md")) {
            Some(readme) => format!("\nNext: {readme} says how to run it."),
            None => format!("\nNext: convoke check{here}\n      convoke run{here} \"YOUR REQUEST\""),
        });
    }
    Ok(Exit::Done)
}

/// Writes all the files, or none if one exists. Gives their paths.
pub(super) fn write_new(files: &[(PathBuf, &[u8])], advice: &str) -> Outcome<Vec<String>> {
    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        return Err(Trouble::refused(format!(
            "{} already exists, so nothing was written. {advice}",
            path.display()
        )));
    }
    for (path, bytes) in files {
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes));
        written.map_err(|error| Trouble::failed(format!("cannot write {}: {error}", path.display())))?;
    }
    Ok(files.iter().map(|(path, _)| path.strip_prefix(".").unwrap_or(path).display().to_string()).collect())
}
