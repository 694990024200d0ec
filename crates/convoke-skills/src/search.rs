//! Finding the skills in a folder, at any depth.

use crate::home::is_searched;
use crate::{FILE, Found, Home, Problem};
use rayon::prelude::*;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

static LIBRARY: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/library");

/// Whether a link to a folder is followed. One inside a skill never is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Links {
    Followed,
    Left,
}

/// The starter library.
pub fn library() -> Vec<Found> {
    let read =
        |folder| Found::read(Home::BuiltIn(folder), FILE.into()).expect("a test reads the whole library");
    LIBRARY.dirs().map(read).collect()
}

struct Candidate {
    folder: PathBuf,
    file: String,
    /// It lies inside another skill, so it may be only that skill's template or sample.
    is_nested: bool,
}

/// Every skill in or below `folder`, by path.
pub fn find(folder: &Path, links: Links) -> (Vec<Found>, Vec<Problem>) {
    let (files, mut problems) = skill_files(folder, links);
    let read = |at: &Candidate| Found::read(Home::Folder(at.folder.clone()), at.file.clone());
    let found: Vec<_> = files.par_iter().map(read).collect();
    let outer: HashSet<_> = files
        .iter()
        .zip(&found)
        .filter(|(at, _)| !at.is_nested)
        .filter_map(|(_, skill)| Some(skill.as_ref().ok()?.name.clone()))
        .collect();
    let mut skills = Vec::with_capacity(files.len());
    for (Candidate { folder, file, is_nested }, skill) in files.into_iter().zip(found) {
        let why = match skill {
            Ok(skill) if is_nested && outer.contains(&skill.name) => {
                format!("it lies inside a skill, and another is named `{}`", skill.name)
            }
            Ok(skill) => {
                skills.push(skill);
                continue;
            }
            Err(why) => why,
        };
        let message = format!("it was not loaded, because {why}");
        problems.push(Problem { path: folder.join(file), message, is_fatal: !is_nested });
    }
    (skills, problems)
}

fn skill_files(root: &Path, links: Links) -> (Vec<Candidate>, Vec<Problem>) {
    let (mut files, mut problems) = (Vec::new(), Vec::new());
    let mut note = |path: PathBuf, message: String| problems.push(Problem { path, message, is_fatal: false });
    let mut followed: HashSet<_> = root.canonicalize().into_iter().collect();
    let mut folders = vec![(root.to_owned(), false)];
    while let Some((folder, mut in_skill)) = folders.pop() {
        let mut entries: Vec<_> = match folder.read_dir() {
            Ok(entries) => entries
                .flatten()
                .filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?)))
                .collect(),
            Err(error) => {
                note(folder, format!("it was not searched: {error}"));
                continue;
            }
        };
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        let is_nested = in_skill;
        for (name, _) in
            entries.iter().filter(|(name, kind)| name.eq_ignore_ascii_case(FILE) && !kind.is_dir())
        {
            if name != FILE {
                note(folder.join(name), format!("other hosts look only for {FILE}. Rename it"));
            }
            in_skill = true;
            files.push(Candidate { folder: folder.clone(), file: name.to_string_lossy().into(), is_nested });
        }
        for (name, kind) in
            entries.into_iter().rev().filter(|(name, kind)| is_searched(name) && !kind.is_file())
        {
            let path = folder.join(name);
            match kind.is_symlink().then(|| path.canonicalize()) {
                None if kind.is_dir() => folders.push((path, in_skill)),
                Some(Err(error)) => note(path, format!("this link leads nowhere: {error}")),
                Some(Ok(target)) if target.is_dir() && (in_skill || links == Links::Left) => {
                    note(path, "a link to a folder is not followed inside a skill or a git source".into());
                }
                Some(Ok(target)) if target.is_dir() && followed.insert(target.clone()) => {
                    folders.push((path, false))
                }
                _ => {}
            }
        }
    }
    (files, problems)
}
