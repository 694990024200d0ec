//! Where skills come from: folders, git repositories and the starter library. Of two with one name, the first
//! stands.

use super::{Checker, section};
use crate::Focus;
use crate::diagnostic::At;
use crate::file::{Short, SkillSource};
use convoke_skills::git::{Cache, Source};
use convoke_skills::lock::{self, Lock};
use convoke_skills::{Found, Links, Problem};
use std::path::{Path, PathBuf};

/// Where other hosts keep a project's skills.
const USUAL: [&str; 2] = [".agents/skills", ".claude/skills"];

/// The lock file as it was found, and as this load leaves it.
struct Pins {
    before: Lock,
    after: Lock,
    is_whole: bool,
}

impl Checker<'_> {
    pub(super) fn find_skills(&mut self) {
        let whole = section("skills").on_key();
        for skill in &self.options.skills {
            self.skills.replace(skill.clone());
        }
        let (path, mut pins) = (self.folder.join(lock::FILE), None);
        for (index, source) in self.file.skills.iter().enumerate() {
            let at = section("skills").key(index);
            match source {
                Short::Text(path)
                | Short::Full(SkillSource { path: Some(path), git: None, reference: None, builtin: None }) => {
                    self.listed_folder(path, &at)
                }
                Short::Full(SkillSource { builtin: Some(_), git: None, reference: None, path: None }) => {
                    // A project's own version of a starter skill is meant to take its place.
                    self.has_library = true;
                }
                Short::Full(written @ SkillSource { git: Some(url), builtin: None, .. }) => {
                    let pins = pins.get_or_insert_with(|| self.read_lock(&path));
                    let found = self
                        .repository(url, written, pins, &at)
                        .map_err(|why| self.findings.error(&at.key("git"), why, None));
                    pins.is_whole &= found.is_ok();
                }
                Short::Full(_) => self.findings.lacks(
                    &at,
                    "a source of skills is one of `path`, `git` and `builtin`",
                    "Give exactly one.",
                ),
            }
        }
        for folder in USUAL.map(|usual| self.folder.join(usual)).iter().filter(|folder| folder.is_dir()) {
            self.take_skills(convoke_skills::find(folder, Links::Followed), &whole);
        }
        for skill in self.has_library.then(convoke_skills::library).into_iter().flatten() {
            self.skills.add(skill);
        }
        for problem in
            self.skills.iter().filter_map(|skill| skill.ignored_dependency(&self.skills)).collect::<Vec<_>>()
        {
            self.skill_problem(problem, &whole);
        }
        if let Some(Err(error)) =
            pins.filter(|pins| pins.is_whole && pins.after != pins.before).map(|pins| pins.after.write(&path))
        {
            let message = format!("cannot write {}: {error}", path.display());
            match self.options.focus {
                Focus::Update => self.findings.error(&whole, message, None),
                _ => self.findings.warn(&whole, message, None),
            }
        }
    }

    fn listed_folder(&mut self, path: &str, at: &At) {
        let folder: PathBuf = self.path(&path.replace('\\', "/")).components().collect();
        if folder.is_dir() {
            return self.take_skills(convoke_skills::find(&folder, Links::Followed), at);
        }
        let help = if path.contains("://") || path.starts_with("git@") {
            "For a repository, write `{git: URL, ref: TAG}`."
        } else {
            "Paths are relative to this file."
        };
        self.findings.error(at, format!("{} is not a folder", folder.display()), Some(help.into()));
    }

    fn take_skills(&mut self, (skills, mut problems): (Vec<Found>, Vec<Problem>), at: &At) {
        if skills.is_empty() && problems.is_empty() && at.path().len() > 1 {
            self.findings.warn(at, "there is no SKILL.md here", None);
        }
        let is_given = |skill: &Found| self.options.skills.iter().any(|given| given.name == skill.name);
        problems.extend(
            skills.into_iter().filter(|skill| !is_given(skill)).filter_map(|skill| self.skills.add(skill)),
        );
        for problem in problems {
            self.skill_problem(problem, at);
        }
    }

    pub(super) fn skill_problem(&mut self, problem: Problem, at: &At) {
        let path = problem.path.strip_prefix(self.folder).unwrap_or(&problem.path).to_owned();
        let message = self
            .environment
            .secrets
            .mask(problem.message.replace(&self.folder.join("").display().to_string(), ""));
        self.findings.warn(at, format!("{}: {message}", path.display()), None);
        self.skill_problems.push(Problem { path, message, ..problem });
    }

    fn read_lock(&mut self, path: &Path) -> Pins {
        let before = Lock::read(path).or_else(|why| match self.options.focus {
            Focus::Update => Ok(Lock::default()),
            _ => {
                let help = "`convoke skill update` writes it afresh.";
                self.findings.error(
                    &section("skills").on_key(),
                    format!("cannot read {}: {why}", path.display()),
                    Some(help.into()),
                );
                Err(())
            }
        });
        let (is_whole, before) = (before.is_ok(), before.unwrap_or_default());
        Pins { is_whole, after: before.without(self.file_name), before }
    }

    fn repository(
        &mut self,
        url: &str,
        written: &SkillSource,
        pins: &mut Pins,
        at: &At,
    ) -> Result<(), String> {
        self.environment.missing(at).map_or(Ok(()), Err)?;
        let source =
            Source::new(url, written.reference.as_deref(), self.folder)?.within(written.path.as_deref())?;
        let (cache, is_update) = (
            Cache::open(self.environment.get("CONVOKE_CACHE"))?,
            matches!(self.options.focus, Focus::Update),
        );
        let unreachable = |why| format!("cannot fetch {source:?}: {why}");
        let commit = match pins.before.commit(self.file_name, &source).filter(|_| !is_update) {
            Some(commit) => commit.to_owned(),
            None => cache.resolve(&source).or_else(|why| {
                let commit =
                    cache.recall(&source).filter(|_| !is_update).ok_or_else(|| unreachable(why.clone()))?;
                self.findings.warn(at, format!("{}. The copy in the cache is used", unreachable(why)), None);
                Ok::<_, String>(commit)
            })?,
        };
        let folder = source.folder_in(&cache.checkout(&source, &commit).map_err(unreachable)?)?;
        pins.after.pin(self.file_name, &source, commit);
        let (mut skills, problems) = convoke_skills::find(&folder, Links::Left);
        skills.iter_mut().for_each(|skill| skill.origin = Some(source.clone()));
        self.take_skills((skills, problems), at);
        Ok(())
    }
}
