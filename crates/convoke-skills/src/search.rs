//! Finds the skills in a folder, at any depth, and in the starter library.

use crate::location::{SkillFolder, is_searched};
use crate::skill::{DiscoveredSkill, SKILL_FILE, SkillProblem};
use rayon::prelude::*;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::FileType;
use std::path::{Path, PathBuf};

static LIBRARY: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/library");

/// Whether a search follows symlinks to folders. A symlink inside a skill is never followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SymlinkPolicy {
    Follow,
    /// Used for git checkouts, whose symlinks could lead anywhere on this machine.
    Skip,
}

/// Returns the skills of the starter library, which is compiled into the program.
pub fn starter_skills() -> Vec<DiscoveredSkill> {
    let read = |folder| {
        DiscoveredSkill::read(SkillFolder::BuiltIn(folder), SKILL_FILE.into())
            .expect("a test reads the whole library")
    };
    LIBRARY.dirs().map(read).collect()
}

/// The skills that a search loaded, and the problems that it met.
pub struct SearchResult {
    pub skills: Vec<DiscoveredSkill>,
    pub problems: Vec<SkillProblem>,
}

/// A `SKILL.md` that has not been read yet.
struct Candidate {
    folder: PathBuf,
    file_name: String,
    /// Whether it is inside another skill, in which case it may be only that skill's template or sample.
    is_nested: bool,
}

/// Loads every skill in or below `folder`, in the order of their paths.
pub fn find_skills(folder: &Path, symlinks: SymlinkPolicy) -> SearchResult {
    let mut problems = Vec::new();
    let candidates = find_candidates(folder, symlinks, &mut problems);
    let results: Vec<_> = candidates
        .par_iter()
        .map(|candidate| {
            DiscoveredSkill::read(SkillFolder::Folder(candidate.folder.clone()), candidate.file_name.clone())
        })
        .collect();
    let top_level_names: HashSet<_> = candidates
        .iter()
        .zip(&results)
        .filter(|(candidate, _)| !candidate.is_nested)
        .filter_map(|(_, result)| Some(result.as_ref().ok()?.name.clone()))
        .collect();
    let mut skills = Vec::with_capacity(candidates.len());
    for (Candidate { folder, file_name, is_nested }, result) in candidates.into_iter().zip(results) {
        let reason = match result {
            Ok(skill) if is_nested && top_level_names.contains(&skill.name) => {
                format!("it lies inside a skill, and another is named `{}`", skill.name)
            }
            Ok(skill) => {
                skills.push(skill);
                continue;
            }
            Err(error) => error.to_string(),
        };
        let message = format!("it was not loaded, because {reason}");
        problems.push(SkillProblem { path: folder.join(file_name), message, is_fatal: !is_nested });
    }
    SearchResult { skills, problems }
}

/// Walks `root` depth first, and returns each `SKILL.md` in it.
fn find_candidates(root: &Path, symlinks: SymlinkPolicy, problems: &mut Vec<SkillProblem>) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    let mut warn =
        |path: PathBuf, message: String| problems.push(SkillProblem { path, message, is_fatal: false });
    // Each symlink target is searched once, so that a loop of links ends.
    let mut followed: HashSet<_> = root.canonicalize().into_iter().collect();
    let mut pending = vec![(root.to_owned(), false)];
    while let Some((folder, is_nested)) = pending.pop() {
        let entries = match sorted_entries(&folder) {
            Ok(entries) => entries,
            Err(error) => {
                warn(folder, format!("it was not searched: {error}"));
                continue;
            }
        };
        let mut in_skill = is_nested;
        for (name, file_type) in &entries {
            if !name.eq_ignore_ascii_case(SKILL_FILE) || file_type.is_dir() {
                continue;
            }
            if name != SKILL_FILE {
                warn(folder.join(name), format!("other hosts look only for {SKILL_FILE}. Rename it"));
            }
            in_skill = true;
            let file_name = name.to_string_lossy().into();
            candidates.push(Candidate { folder: folder.clone(), file_name, is_nested });
        }
        // `pending` is a stack, so folders are pushed in reverse to be visited in order.
        for (name, file_type) in entries.into_iter().rev().filter(|(name, _)| is_searched(name)) {
            let path = folder.join(name);
            if file_type.is_dir() {
                pending.push((path, in_skill));
            } else if file_type.is_symlink() {
                match path.canonicalize() {
                    Err(error) => warn(path, format!("this link leads nowhere: {error}")),
                    Ok(target) if !target.is_dir() => {}
                    Ok(_) if in_skill || symlinks == SymlinkPolicy::Skip => {
                        warn(
                            path,
                            "a link to a folder is not followed inside a skill or a git source".into(),
                        );
                    }
                    Ok(target) => {
                        let is_first_visit = followed.insert(target);
                        if is_first_visit {
                            pending.push((path, false));
                        }
                    }
                }
            }
        }
    }
    candidates
}

fn sorted_entries(folder: &Path) -> std::io::Result<Vec<(OsString, FileType)>> {
    let entries = folder.read_dir()?.flatten();
    let mut entries: Vec<_> =
        entries.filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?))).collect();
    entries.sort_by(|(left, _), (right, _)| left.cmp(right));
    Ok(entries)
}
