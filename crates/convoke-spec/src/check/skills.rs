//! Resolves the skills that agents, steps and checks use, and copies them into the definitions that runs
//! store.

pub(crate) mod sources;
pub(crate) mod test_agents;

use crate::check::Checker;
use crate::check::templates::TemplateScope;
use crate::diagnostic::{KeyPath, suggestion};
use crate::file;
use crate::options::LoadPurpose;
use convoke_core::Secrets;
use convoke_core::config::definition::{Skill, ToolUse};
use convoke_core::config::skill_package::PackageRef;
use convoke_core::config::skills::RUN_SCRIPT;
use convoke_core::config::tool::ToolName;
use convoke_skills::{DiscoveredSkill, SkillError, SkillProblem};
use indexmap::IndexSet;
use rayon::prelude::*;
use serde_json::{Value, json};
use std::collections::HashMap;
use wildmatch::WildMatch;

/// Snapshots that were read ahead of time, by the skill's name.
type Snapshots = HashMap<String, Result<Skill, SkillError>>;

/// Reads the copies of skills that runs store.
#[derive(Clone, Copy)]
struct SkillReader<'a> {
    secrets: &'a Secrets,
    /// Whether the cluster has a shell, which needs each skill's whole folder.
    has_shell: bool,
    purpose: &'a LoadPurpose,
}

impl SkillReader<'_> {
    /// A skill that contains one of the cluster's secrets is refused.
    fn read(self, discovered: &DiscoveredSkill) -> Result<Skill, SkillError> {
        let mut skill = discovered.snapshot()?;
        check_for_secrets(discovered, &skill, self.secrets)?;
        if self.has_shell {
            let mut package = discovered.location.package(self.secrets)?;
            if let LoadPurpose::TestSkill(test) = self.purpose {
                // These would give the answers away.
                package.retain(|path, _| {
                    !path.starts_with("tests/") && Some(path) != test.hidden_answer_file.as_ref()
                });
            }
            skill.package = Some(PackageRef::new(&package));
        }
        Ok(skill)
    }
}

fn check_for_secrets(
    discovered: &DiscoveredSkill,
    skill: &Skill,
    secrets: &Secrets,
) -> Result<(), SkillError> {
    let frontmatter = json!([
        discovered.name,
        skill.description,
        skill.allowed_tools,
        skill.allowed_domains,
        skill.input,
        skill.output
    ])
    .to_string();
    let files = skill.files.iter().map(|(path, text)| (path.as_str(), text));
    let leak = [("SKILL.md", &frontmatter), ("SKILL.md", &skill.body)]
        .into_iter()
        .chain(files)
        .find(|(_, text)| secrets.occurs_in(text));
    match leak {
        Some((path, _)) => Err(SkillError::holds_secret(path)),
        None => Ok(()),
    }
}

impl Checker<'_> {
    /// Resolves a list of names and patterns, and adds those skills to the definitions. A skill that cannot
    /// be used is an error if it is named, and is left out with a warning if it only matches a pattern.
    pub(crate) fn use_skills(&mut self, raw: &[String], at: &KeyPath) -> Vec<String> {
        let mut names = IndexSet::new();
        for (index, text) in raw.iter().map(|text| text.trim()).enumerate() {
            if text.contains(['*', '?']) {
                names.extend(self.use_matching_skills(text, &at.key(index)));
            } else {
                names.extend(self.use_skill(text, &at.key(index)));
            }
        }
        names.into_iter().collect()
    }

    fn use_matching_skills(&mut self, pattern: &str, at: &KeyPath) -> Vec<String> {
        let matcher = WildMatch::new(pattern);
        let matching: Vec<_> = self.skills.iter().filter(|skill| matcher.matches(&skill.name)).collect();
        if matching.is_empty() {
            let help = suggestion(pattern, self.skills.names());
            self.diagnostics.warn(at, format!("`{pattern}` matches no skill"), Some(help));
        }
        // A pattern can match very many skills, so they are read in parallel.
        let reader = self.skill_reader();
        let unread = matching.par_iter().filter(|skill| !self.definitions.skills.contains_key(&skill.name));
        let mut snapshots: Snapshots = unread.map(|skill| (skill.name.clone(), reader.read(skill))).collect();
        let candidates: Vec<_> =
            matching.into_iter().map(|skill| (skill.name.clone(), skill.location.path())).collect();
        let mut names = Vec::new();
        for (name, path) in candidates {
            match self.add_to_definitions(&name, &mut snapshots) {
                Ok(()) => names.push(name),
                Err(error) => {
                    let message = format!("it is left out, because {error}");
                    self.report_skill_problem(SkillProblem { path, message, is_fatal: true }, at);
                }
            }
        }
        names
    }

    fn use_skill(&mut self, name: &str, at: &KeyPath) -> Option<String> {
        if self.skills.get(name).is_none() {
            let help = if convoke_skills::starter_skills().iter().any(|skill| skill.name == name) {
                "It is in the starter library. Add `{builtin: starter}` to `skills` at the top of the file."
                    .into()
            } else {
                suggestion(name, self.skills.names())
            };
            self.diagnostics.error(at, format!("there is no skill `{name}`"), Some(help));
            return None;
        }
        if let Err(error) = self.add_to_definitions(name, &mut Snapshots::new()) {
            self.diagnostics.error(at, format!("the skill `{name}` cannot be used: {error}"), None);
        }
        Some(name.into())
    }

    /// Adds the skill and everything that it depends on or, on an error, none of them.
    fn add_to_definitions(&mut self, name: &str, snapshots: &mut Snapshots) -> Result<(), SkillError> {
        if self.definitions.skills.contains_key(name) {
            return Ok(());
        }
        let Some(root) = self.skills.get(name) else { return Ok(()) };
        let needed =
            self.skills.with_dependencies(root, |name| self.definitions.skills.contains_key(name))?;
        let mut copies = Vec::new();
        for skill in needed {
            let snapshot = snapshots.remove(&skill.name).unwrap_or_else(|| self.skill_reader().read(skill));
            match snapshot {
                Ok(snapshot) => copies.push((skill.name.clone(), snapshot)),
                Err(error) if skill.name == name => return Err(error),
                Err(error) => {
                    return Err(SkillError::new(format!("it depends on `{}`, and {error}", skill.name)));
                }
            }
        }
        self.definitions.skills.extend(copies);
        Ok(())
    }

    fn skill_reader(&self) -> SkillReader<'_> {
        SkillReader {
            secrets: &self.environment.secrets,
            has_shell: self.file.mcp_servers.keys().any(|server| self.is_shell(server)),
            purpose: &self.options.purpose,
        }
    }

    fn is_shell(&self, server: &str) -> bool {
        self.file.mcp_servers.get(server).is_some_and(|server| {
            server.builtin == Some(file::BuiltinServer::Shell) && server.disabled != Some(true)
        })
    }

    /// If a step's or a check's tool call runs a skill's script, adds that skill to the definitions and
    /// checks that it has the script. A name that is a template is not known yet, and is skipped.
    pub(crate) fn use_script(&mut self, tool: &ToolName, args: Option<&Value>, at: &KeyPath) {
        if tool.name != RUN_SCRIPT || !self.is_shell(&tool.server) {
            return;
        }
        let literal = |key: &str| args?[key].as_str().filter(|text| !text.contains('{'));
        let Some(name) = literal("skill") else { return };
        let skill = self.use_skill(name, at).and_then(|name| self.definitions.skills.get(&name));
        let Some(skill) = skill else { return };
        let Some(script) = literal("script") else { return };
        let path = format!("scripts/{}", script.trim_start_matches("./").trim_start_matches("scripts/"));
        if !skill.files.contains_key(&path) {
            let help = suggestion(&path, skill.scripts());
            self.diagnostics.error(at, format!("the skill `{name}` has no {path}"), Some(help));
        }
    }

    /// Turns a check's `script` into the call to the `shell` server's `run_script` that it stands for.
    pub(crate) fn build_script_check(
        &mut self,
        path: &str,
        args: Option<&Value>,
        at: &KeyPath,
        scope: &TemplateScope,
    ) -> Option<ToolUse> {
        let Some((skill, script)) = path.trim().split_once('/') else {
            self.report_unrunnable_script("Write SKILL/scripts/FILE.", at);
            return None;
        };
        let shells: Vec<_> = self.file.mcp_servers.keys().filter(|server| self.is_shell(server)).collect();
        let [server] = &shells[..] else {
            let help = if shells.is_empty() {
                "Add a server to run it: `shell: {builtin: shell, rules: {run_script: read}}`."
            } else {
                "There are several `shell` servers. Write `tool: SERVER.run_script`, with `args: \
                 {skill, script, stdin}`."
            };
            self.report_unrunnable_script(help, at);
            return None;
        };
        let words = args
            .into_iter()
            .flat_map(convoke_core::data::value::leaves)
            .map(convoke_core::data::value::to_text);
        let args = json!({
            "skill": skill,
            "script": script,
            "args": words.collect::<Vec<_>>(),
            "stdin": "{{ output }}",
        });
        self.build_tool_use(&format!("{server}.{RUN_SCRIPT}"), Some(&args), at, scope)
    }

    fn report_unrunnable_script(&mut self, help: &str, at: &KeyPath) {
        self.diagnostics.error(&at.key("script"), "this script cannot be run", Some(help.into()));
    }
}
