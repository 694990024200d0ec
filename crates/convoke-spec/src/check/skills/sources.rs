//! Finds the skills in the file's sources: folders, git repositories and the starter library. If two skills
//! have the same name, the first one is used.

use crate::check::{Checker, section};
use crate::diagnostic::KeyPath;
use crate::file::{SkillSource, TextOr};
use crate::options::LoadPurpose;
use convoke_skills::git::{GitCache, GitError, GitSource};
use convoke_skills::lock::{self, LockFile};
use convoke_skills::{SearchResult, SkillProblem, SymlinkPolicy};
use std::path::{Path, PathBuf};

/// The folders that are always searched, because other hosts keep a project's skills there.
const DEFAULT_FOLDERS: [&str; 2] = [".agents/skills", ".claude/skills"];

/// The lock file as it was read, and as this load will leave it.
struct LockUpdate {
    before: LockFile,
    after: LockFile,
    /// False if the lock file could not be read or a source failed. Writing `after` would then lose pins.
    is_complete: bool,
}

/// Why the skills of a git source cannot be loaded.
#[derive(Debug, thiserror::Error)]
enum GitSourceError {
    #[error("{0}")]
    UnsetVariable(String),
    #[error("cannot fetch {repository}: {error}")]
    Fetch { repository: String, error: GitError },
    #[error(transparent)]
    Git(#[from] GitError),
}

impl GitSourceError {
    fn fetch(source: &GitSource, error: GitError) -> GitSourceError {
        GitSourceError::Fetch { repository: source.to_string(), error }
    }
}

impl Checker<'_> {
    /// Fills the catalog of skills, in order of precedence: the load options, the listed sources, the default
    /// folders, and the starter library.
    pub(crate) fn read_skill_sources(&mut self) {
        let section_at = section("skills").on_key();
        for skill in &self.options.skills {
            self.skills.replace(skill.clone());
        }
        let lock_path = self.folder.join(lock::LOCK_FILE);
        // The lock file is read only if there is a git source.
        let mut lock_update: Option<LockUpdate> = None;
        let mut uses_starter_library = false;
        for (index, source) in self.file.skills.iter().enumerate() {
            let at = section("skills").key(index);
            match source {
                TextOr::Text(path)
                | TextOr::Map(SkillSource { path: Some(path), git: None, reference: None, builtin: None }) => {
                    self.add_folder_source(path, &at)
                }
                TextOr::Map(SkillSource { builtin: Some(_), git: None, reference: None, path: None }) => {
                    uses_starter_library = true;
                }
                TextOr::Map(raw @ SkillSource { git: Some(url), builtin: None, .. }) => {
                    let update = lock_update.get_or_insert_with(|| self.read_lock(&lock_path));
                    if let Err(error) = self.add_git_source(url, raw, update, &at) {
                        self.diagnostics.error(&at.key("git"), error.to_string(), None);
                        update.is_complete = false;
                    }
                }
                TextOr::Map(_) => self.diagnostics.incomplete(
                    &at,
                    "a source of skills is one of `path`, `git` and `builtin`",
                    "Give exactly one.",
                ),
            }
        }
        for name in DEFAULT_FOLDERS {
            let folder = self.folder.join(name);
            if folder.is_dir() {
                self.add_skills(convoke_skills::find_skills(&folder, SymlinkPolicy::Follow), &section_at);
            }
        }
        if uses_starter_library {
            for skill in convoke_skills::starter_skills() {
                // A project's own version of a starter skill is meant to replace it, so a clash is not
                // reported.
                self.skills.add(skill);
            }
        }
        let is_skill = |name: &str| self.skills.get(name).is_some();
        let problems: Vec<_> =
            self.skills.iter().filter_map(|skill| skill.ignored_dependency(is_skill)).collect();
        for problem in problems {
            self.report_skill_problem(problem, &section_at);
        }
        if let Some(update) = lock_update {
            self.write_lock(&update, &lock_path);
        }
    }

    fn add_folder_source(&mut self, path: &str, at: &KeyPath) {
        let folder: PathBuf = self.resolve_path(&path.replace('\\', "/")).components().collect();
        if folder.is_dir() {
            self.add_skills(convoke_skills::find_skills(&folder, SymlinkPolicy::Follow), at);
            return;
        }
        let help = if path.contains("://") || path.starts_with("git@") {
            "For a repository, write `{git: URL, ref: TAG}`."
        } else {
            "Paths are relative to this file."
        };
        self.diagnostics.error(at, format!("{} is not a folder", folder.display()), Some(help.into()));
    }

    fn add_skills(&mut self, search: SearchResult, at: &KeyPath) {
        let SearchResult { skills, mut problems } = search;
        // A default folder may be empty. It has no entry of its own, so its path is just `skills`.
        let is_listed_source = at.segments().len() > 1;
        if is_listed_source && skills.is_empty() && problems.is_empty() {
            self.diagnostics.warn(at, "there is no SKILL.md here", None);
        }
        for skill in skills {
            let is_overridden = self.options.skills.iter().any(|given| given.name == skill.name);
            if !is_overridden {
                problems.extend(self.skills.add(skill));
            }
        }
        for problem in problems {
            self.report_skill_problem(problem, at);
        }
    }

    /// Records a problem as a warning, with secrets masked and paths made relative to the cluster file.
    pub(crate) fn report_skill_problem(&mut self, problem: SkillProblem, at: &KeyPath) {
        let path = problem.path.strip_prefix(self.folder).unwrap_or(&problem.path).to_owned();
        let folder_prefix = self.folder.join("").display().to_string();
        let message = self.environment.secrets.mask(problem.message.replace(&folder_prefix, ""));
        self.diagnostics.warn(at, format!("{}: {message}", path.display()), None);
        self.skill_problems.push(SkillProblem { path, message, ..problem });
    }

    /// Whether this load is for `convoke skill update`, which ignores the existing pins.
    fn is_updating_skills(&self) -> bool {
        matches!(self.options.purpose, LoadPurpose::UpdateSkills)
    }

    fn read_lock(&mut self, path: &Path) -> LockUpdate {
        let mut is_complete = true;
        let before = match LockFile::read(path) {
            Ok(lock) => lock,
            // An update is how a broken lock file gets replaced.
            Err(_) if self.is_updating_skills() => LockFile::default(),
            Err(error) => {
                let message = format!("cannot read {}: {error}", path.display());
                let help = "`convoke skill update` writes it afresh.";
                self.diagnostics.error(&section("skills").on_key(), message, Some(help.into()));
                is_complete = false;
                LockFile::default()
            }
        };
        LockUpdate { is_complete, after: before.without(self.file_name), before }
    }

    fn write_lock(&mut self, update: &LockUpdate, path: &Path) {
        if !update.is_complete || update.after == update.before {
            return;
        }
        let Err(error) = update.after.write(path) else { return };
        let at = section("skills").on_key();
        let message = format!("cannot write {}: {error}", path.display());
        if self.is_updating_skills() {
            self.diagnostics.error(&at, message, None);
        } else {
            self.diagnostics.warn(&at, message, None);
        }
    }

    fn add_git_source(
        &mut self,
        url: &str,
        raw: &SkillSource,
        lock_update: &mut LockUpdate,
        at: &KeyPath,
    ) -> Result<(), GitSourceError> {
        if let Some(message) = self.environment.missing(at) {
            return Err(GitSourceError::UnsetVariable(message));
        }
        let source = GitSource::new(url, raw.reference.as_deref(), self.folder)?
            .with_subfolder(raw.path.as_deref())?;
        let cache = GitCache::open(self.environment.get("CONVOKE_CACHE"))?;
        let commit = match lock_update.before.pinned_commit(self.file_name, &source) {
            Some(commit) if !self.is_updating_skills() => commit.to_owned(),
            _ => self.resolve_commit(&source, &cache, at)?,
        };
        let checkout =
            cache.checkout(&source, &commit).map_err(|error| GitSourceError::fetch(&source, error))?;
        let folder = source.folder_in(&checkout)?;
        lock_update.after.pin(self.file_name, &source, commit);
        let mut search = convoke_skills::find_skills(&folder, SymlinkPolicy::Skip);
        for skill in &mut search.skills {
            skill.origin = Some(source.clone());
        }
        self.add_skills(search, at);
        Ok(())
    }

    /// Asks the repository for the commit. If that fails outside an update, the commit that this machine last
    /// saw is used, with a warning.
    fn resolve_commit(
        &mut self,
        source: &GitSource,
        cache: &GitCache,
        at: &KeyPath,
    ) -> Result<String, GitSourceError> {
        let error = match cache.resolve(source) {
            Ok(commit) => return Ok(commit),
            Err(error) => GitSourceError::fetch(source, error),
        };
        if self.is_updating_skills() {
            return Err(error);
        }
        let Some(commit) = cache.last_resolved(source) else { return Err(error) };
        self.diagnostics.warn(at, format!("{error}. The copy in the cache is used"), None);
        Ok(commit)
    }
}
