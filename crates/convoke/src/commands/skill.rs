//! `skill list`, `check` and `update`.

mod new;
mod test;
mod versions;

use crate::arguments::Skill;
use crate::exit::{Exit, Outcome, Trouble};
use crate::output::{self, brief, counted};
use crate::place::{CALLER, Place};
use convoke_core::text::nearest;
use convoke_skills::lint::{self, Finding, Setting};
use convoke_skills::lock::{self, Lock};
use convoke_skills::{Found, Links, Problem};
use convoke_spec::{Cluster, Focus, Options};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use wildmatch::WildMatch;

pub(crate) async fn skill(place: &Place, command: Skill) -> Outcome<Exit> {
    match command {
        Skill::List { skills } => list(place, &Selection::of(place, &skills)?),
        Skill::Check { skills, strict, offline } => {
            check(place, &Selection::of(place, &skills)?, strict, offline).await
        }
        Skill::Test { skills, against, testing } => {
            test::test(place, &Selection::of(place, &skills)?, against, testing).await
        }
        Skill::New { name, dir, from } => new::new(place, name.trim(), dir, from),
        Skill::Update => update(place),
    }
}

pub(crate) fn warn_of_left_out(cluster: &Cluster) {
    let mut left_out = cluster.skill_problems.iter().filter(|problem| problem.is_fatal);
    if let Some(Problem { path, message, .. }) = left_out.next() {
        let more = Some(left_out.count())
            .filter(|more| *more > 0)
            .map(|more| format!(". `convoke check` shows {more} more"));
        output::note(&format!("warning: {}: {message}{}", path.display(), more.unwrap_or_default()));
    }
}

/// The skills that a command's arguments mean.
struct Selection {
    cluster: Cluster,
    skills: Vec<Found>,
    problems: Vec<Problem>,
    /// Those from folders on the command line, which the cluster file may not know.
    given: Vec<Found>,
}

impl Selection {
    fn of(place: &Place, arguments: &[String]) -> Outcome<Selection> {
        let (folders, names): (Vec<_>, Vec<_>) =
            arguments.iter().partition(|argument| Path::new(argument).exists());
        let (mut given, mut problems) = (Vec::new(), Vec::new());
        for argument in folders {
            let path = Path::new(argument).canonicalize().map_err(Trouble::usage)?;
            let (skills, faults) = convoke_skills::find(
                path.parent().filter(|_| path.is_file()).unwrap_or(&path),
                Links::Followed,
            );
            if skills.is_empty() && faults.is_empty() {
                return Err(Trouble::usage(format!("there is no SKILL.md in {argument}")));
            }
            given.extend(skills);
            problems.extend(faults);
        }
        let cluster = place.cluster_with(&Options {
            skills: given.clone(),
            focus: Focus::Skills,
            ..Options::default()
        })?;
        let mut skills = given.clone();
        for name in names {
            let (pattern, count) = (WildMatch::new(name.trim()), skills.len() + problems.len());
            // A skill that does not load has only its folder's name.
            let is_meant = |problem: &&Problem| {
                problem.path.iter().rev().take(2).any(|part| pattern.matches(&part.to_string_lossy()))
            };
            problems.extend(cluster.skill_problems.iter().filter(is_meant).cloned());
            skills.extend(cluster.skills.iter().filter(|skill| pattern.matches(&skill.name)).cloned());
            if skills.len() + problems.len() == count {
                let near =
                    nearest(name, cluster.skills.names()).map(|near| format!(" Did you mean `{near}`?"));
                warn_of_left_out(&cluster);
                return Err(Trouble::usage(format!(
                    "there is no skill or folder `{name}`.{}",
                    near.unwrap_or_default()
                )));
            }
        }
        if arguments.is_empty() {
            (skills, problems) = (cluster.skills.iter().cloned().collect(), cluster.skill_problems.clone());
        }
        Ok(Selection { cluster, skills, problems, given })
    }

    fn warn(&self) {
        for Problem { path, message, .. } in &self.problems {
            output::note(&format!("warning: {}: {message}", nearby(path).display()));
        }
    }
}

/// From the current folder, if it lies inside that.
fn nearby(path: &Path) -> PathBuf {
    std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path).into()
}

fn list(place: &Place, selection: &Selection) -> Outcome<Exit> {
    let (skills, mask) = (&selection.skills, |text: &str| selection.cluster.secrets.mask(text.into()));
    selection.warn();
    if place.json {
        let row = |skill: &Found| {
            let origin = skill.origin.as_ref();
            json!({
                "name": skill.name,
                "description": mask(&skill.description),
                "version": skill.version(),
                "dependencies": skill.dependencies,
                "path": skill.home.path().to_string_lossy(),
                "git": origin.map(|source| source.public_url()),
                "ref": origin.map(|source| &source.reference),
            })
        };
        output::json(&skills.iter().map(row).collect::<Value>())?;
    } else if skills.is_empty() {
        output::note(
            "There are no skills. `convoke skill new NAME` writes one, and `skills: [{builtin: starter}]` \
             adds the starter library.",
        );
    } else {
        let row = |skill: &Found| {
            let from = skill.origin.as_ref().map_or_else(
                || nearby(&skill.home.path()).display().to_string(),
                |source| format!("{source:?}"),
            );
            [
                brief(&skill.name, 64),
                brief(&skill.version().unwrap_or_default(), 16),
                brief(&from, 70),
                brief(&mask(&skill.description), 70),
            ]
        };
        output::table(["SKILL", "VERSION", "FROM", "DESCRIPTION"], skills.iter().map(row))?;
    }
    Ok(Exit::Done)
}

async fn check(
    place: &Place,
    Selection { cluster, skills, problems, .. }: &Selection,
    strict: bool,
    offline: bool,
) -> Outcome<Exit> {
    let mut tools = None;
    if !offline && place.file.exists() && skills.iter().any(Found::limits_tools) {
        let servers = convoke_runtime::servers(cluster, &place.site().await?);
        let (catalog, failed) =
            convoke_runtime::catalog(&servers, CALLER, cluster.servers.keys().map(String::as_str)).await;
        servers.close().await;
        failed.iter().for_each(|(_, why)| {
            output::note(&format!("warning: `allowed-tools` is not checked, because {why}"))
        });
        tools = failed.is_empty().then_some(catalog);
    }
    let setting = Setting { skills: &cluster.skills, secrets: &cluster.secrets, tools: tools.as_ref() };
    let mut findings: Vec<_> = problems.iter().map(Finding::from).collect();
    findings.extend(skills.iter().flat_map(|skill| lint::check(skill, &setting)));
    for finding in &mut findings {
        (finding.file, finding.message) =
            (nearby(&finding.file), cluster.secrets.mask(std::mem::take(&mut finding.message)));
    }
    let errors = findings.iter().filter(|finding| finding.severity == "error").count();
    let ok = errors == 0 && (findings.is_empty() || !strict);
    if place.json {
        output::json(&json!({"ok": ok, "skills": skills.len(), "diagnostics": findings}))?;
    } else {
        for Finding { file, line, severity, message } in &findings {
            output::line(&format!("{}:{line}: {severity}: {message}", file.display()))?;
        }
        output::line(&format!(
            "{}: {}, {}",
            counted(skills.len(), "skill"),
            counted(errors, "error"),
            counted(findings.len() - errors, "warning")
        ))?;
    }
    Ok(if ok { Exit::Done } else { Exit::Usage })
}

fn update(place: &Place) -> Outcome<Exit> {
    let name = place.file.file_name().unwrap_or_default().to_string_lossy();
    let read = || -> (Vec<_>, Vec<_>) {
        let lock = Lock::read(&place.file.with_file_name(lock::FILE)).unwrap_or_default();
        lock.sources.into_iter().partition(|pin| pin.is_of(&name))
    };
    let (before, others) = read();
    let cluster = place.cluster_with(&Options { focus: Focus::Update, ..Options::default() })?;
    warn_of_left_out(&cluster);
    let (after, mut rows) = (read().0, Vec::new());
    for pin in &after {
        // A file with no pin of its own has been using another's.
        let same =
            before.iter().chain(&others).find(|old| old.git == pin.git && old.reference == pin.reference);
        let previous = same.or(before.iter().find(|old| old.git == pin.git)).map(|old| &old.commit);
        rows.push(json!({"git": pin.git, "ref": pin.reference, "commit": pin.commit, "previous": previous}));
        let change = match previous {
            Some(previous) if *previous == pin.commit => format!("still at {}", &pin.commit[..12]),
            Some(previous) => format!("{} → {}", &previous[..12], &pin.commit[..12]),
            None => format!("at {}", &pin.commit[..12]),
        };
        if !place.json {
            output::line(&format!("{} {}: {change}", pin.git, pin.reference))?;
        }
    }
    match rows.len() {
        _ if place.json => output::json(&rows)?,
        0 => output::note("The cluster has no git source of skills."),
        _ => {}
    }
    Ok(Exit::Done)
}
