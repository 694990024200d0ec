//! `skill list`, `skill check` and `skill update`. The child modules hold `skill new` and `skill test`.

mod new;
mod test;
mod versions;

use crate::arguments::SkillCommand;
use crate::context::{CALLER, CommandContext};
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output::{self, counted, one_line};
use convoke_core::data::text::nearest;
use convoke_skills::lint::{self, LintContext, LintFinding};
use convoke_skills::lock::{self, LockFile};
use convoke_skills::{DiscoveredSkill, SkillProblem, SymlinkPolicy};
use convoke_spec::{Cluster, LoadOptions, LoadPurpose};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use wildmatch::WildMatch;

pub(crate) async fn skill(context: &CommandContext, command: SkillCommand) -> CommandResult<ExitCode> {
    match command {
        SkillCommand::List { skills } => list(context, &SkillSelection::from_arguments(context, &skills)?),
        SkillCommand::Check { skills, strict, offline } => {
            check(context, &SkillSelection::from_arguments(context, &skills)?, strict, offline).await
        }
        SkillCommand::Test { skills, against, eval_flags } => {
            test::test(context, &SkillSelection::from_arguments(context, &skills)?, against, eval_flags).await
        }
        SkillCommand::New { name, dir, from } => new::new(context, name.trim(), dir, from),
        SkillCommand::Update => update(context),
    }
}

/// Warns about the first skill that failed to load, and says how many more did.
pub(crate) fn warn_of_unloaded_skills(cluster: &Cluster) {
    let mut unloaded = cluster.skill_problems.iter().filter(|problem| problem.is_fatal);
    if let Some(SkillProblem { path, message, .. }) = unloaded.next() {
        let more = match unloaded.count() {
            0 => String::new(),
            more => format!(". `convoke check` shows {more} more"),
        };
        output::note(&format!("warning: {}: {message}{more}", path.display()));
    }
}

/// The skills that a command's arguments select by name, pattern or folder.
struct SkillSelection {
    cluster: Cluster,
    skills: Vec<DiscoveredSkill>,
    problems: Vec<SkillProblem>,
    /// The skills in the folders on the command line, which the cluster file may not list.
    given: Vec<DiscoveredSkill>,
}

impl SkillSelection {
    fn from_arguments(context: &CommandContext, arguments: &[String]) -> CommandResult<SkillSelection> {
        let (folders, names): (Vec<_>, Vec<_>) =
            arguments.iter().partition(|argument| Path::new(argument).exists());
        let mut given = Vec::new();
        let mut problems = Vec::new();
        for argument in folders {
            let path = Path::new(argument).canonicalize().map_err(CommandError::usage)?;
            let folder = match path.parent() {
                Some(parent) if path.is_file() => parent,
                _ => path.as_path(),
            };
            let found = convoke_skills::find_skills(folder, SymlinkPolicy::Follow);
            if found.skills.is_empty() && found.problems.is_empty() {
                return Err(CommandError::usage(format!("there is no SKILL.md in {argument}")));
            }
            given.extend(found.skills);
            problems.extend(found.problems);
        }
        let cluster = context.load_cluster_with(&LoadOptions {
            skills: given.clone(),
            purpose: LoadPurpose::Skills,
            ..LoadOptions::default()
        })?;
        let mut skills = given.clone();
        for name in names {
            let pattern = WildMatch::new(name.trim());
            let count_before = skills.len() + problems.len();
            // A skill that does not load has no name, so it is matched by the name of its folder.
            let is_selected = |problem: &&SkillProblem| {
                problem.path.iter().rev().take(2).any(|part| pattern.matches(&part.to_string_lossy()))
            };
            problems.extend(cluster.skill_problems.iter().filter(is_selected).cloned());
            skills.extend(cluster.skills.iter().filter(|skill| pattern.matches(&skill.name)).cloned());
            if skills.len() + problems.len() == count_before {
                let near =
                    nearest(name, cluster.skills.names()).map(|near| format!(" Did you mean `{near}`?"));
                warn_of_unloaded_skills(&cluster);
                return Err(CommandError::usage(format!(
                    "there is no skill or folder `{name}`. The cluster file's top-level `skills` lists where skills are.{}",
                    near.unwrap_or_default()
                )));
            }
        }
        if arguments.is_empty() {
            skills = cluster.skills.iter().cloned().collect();
            problems = cluster.skill_problems.clone();
        }
        Ok(SkillSelection { cluster, skills, problems, given })
    }

    fn warn_of_problems(&self) {
        for SkillProblem { path, message, .. } in &self.problems {
            output::note(&format!("warning: {}: {message}", relative_path(path).display()));
        }
    }
}

/// Makes a path relative to the current folder, if it is inside that folder.
fn relative_path(path: &Path) -> PathBuf {
    std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path).into()
}

fn list(context: &CommandContext, selection: &SkillSelection) -> CommandResult<ExitCode> {
    let skills = &selection.skills;
    let mask = |text: &str| selection.cluster.secrets.mask(text.into());
    selection.warn_of_problems();
    if context.json {
        let row = |skill: &DiscoveredSkill| {
            let origin = skill.origin.as_ref();
            json!({
                "name": skill.name,
                "description": mask(&skill.description),
                "version": skill.version(),
                "dependencies": skill.dependencies,
                "path": skill.location.path().to_string_lossy(),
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
        let row = |skill: &DiscoveredSkill| {
            let from = skill.origin.as_ref().map_or_else(
                || relative_path(&skill.location.path()).display().to_string(),
                |source| source.to_string(),
            );
            [
                one_line(&skill.name, 64),
                one_line(&skill.version().unwrap_or_default(), 16),
                one_line(&from, 70),
                one_line(&mask(&skill.description), 70),
            ]
        };
        output::table(["SKILL", "VERSION", "FROM", "DESCRIPTION"], skills.iter().map(row))?;
    }
    Ok(ExitCode::Success)
}

async fn check(
    context: &CommandContext,
    SkillSelection { cluster, skills, problems, .. }: &SkillSelection,
    strict: bool,
    offline: bool,
) -> CommandResult<ExitCode> {
    let mut tools = None;
    if !offline && context.file.exists() && skills.iter().any(DiscoveredSkill::limits_tools) {
        let servers = convoke_runtime::mcp_servers(cluster, &context.site().await?);
        let (catalog, failed) =
            convoke_runtime::list_tools(&servers, CALLER, cluster.servers.keys().map(String::as_str)).await;
        servers.close().await;
        for (_, why) in &failed {
            output::note(&format!("warning: `allowed-tools` is not checked, because {why}"));
        }
        if failed.is_empty() {
            tools = Some(catalog);
        }
    }
    let setting = LintContext { skills: &cluster.skills, secrets: &cluster.secrets, tools: tools.as_ref() };
    let mut findings: Vec<_> = problems.iter().map(LintFinding::from).collect();
    findings.extend(skills.iter().flat_map(|skill| lint::check(skill, &setting)));
    for finding in &mut findings {
        finding.file = relative_path(&finding.file);
        finding.message = cluster.secrets.mask(std::mem::take(&mut finding.message));
    }
    let errors = findings.iter().filter(|finding| finding.severity == lint::Severity::Error).count();
    let ok = errors == 0 && (findings.is_empty() || !strict);
    if context.json {
        output::json(&json!({"ok": ok, "skills": skills.len(), "diagnostics": findings}))?;
    } else {
        for LintFinding { file, line, severity, message } in &findings {
            output::line(&format!("{}:{line}: {severity}: {message}", file.display()))?;
        }
        output::line(&format!(
            "{}: {}, {}",
            counted(skills.len(), "skill"),
            counted(errors, "error"),
            counted(findings.len() - errors, "warning")
        ))?;
    }
    Ok(if ok { ExitCode::Success } else { ExitCode::Usage })
}

fn update(context: &CommandContext) -> CommandResult<ExitCode> {
    let name = context.file.file_name().unwrap_or_default().to_string_lossy();
    // Cluster files in one folder share the lock file. This returns this file's pins, and the others' pins.
    let read_pins = || -> (Vec<_>, Vec<_>) {
        let lock = LockFile::read(&context.file.with_file_name(lock::LOCK_FILE)).unwrap_or_default();
        lock.sources.into_iter().partition(|pin| pin.belongs_to(&name))
    };
    let (before, others) = read_pins();
    // Loading the cluster with this focus is what rewrites the lock file.
    let cluster = context
        .load_cluster_with(&LoadOptions { purpose: LoadPurpose::UpdateSkills, ..LoadOptions::default() })?;
    warn_of_unloaded_skills(&cluster);
    let (after, _) = read_pins();
    let mut rows = Vec::new();
    for pin in &after {
        // A cluster file that had no pin of its own was using the pin of another cluster file.
        let same =
            before.iter().chain(&others).find(|old| old.git == pin.git && old.reference == pin.reference);
        let previous = same.or(before.iter().find(|old| old.git == pin.git)).map(|old| &old.commit);
        rows.push(json!({"git": pin.git, "ref": pin.reference, "commit": pin.commit, "previous": previous}));
        let change = match previous {
            Some(previous) if *previous == pin.commit => format!("still at {}", &pin.commit[..12]),
            Some(previous) => format!("{} → {}", &previous[..12], &pin.commit[..12]),
            None => format!("at {}", &pin.commit[..12]),
        };
        if !context.json {
            output::line(&format!("{} {}: {change}", pin.git, pin.reference))?;
        }
    }
    if context.json {
        output::json(&rows)?;
    } else if rows.is_empty() {
        output::note("The cluster has no git source of skills.");
    }
    Ok(ExitCode::Success)
}
