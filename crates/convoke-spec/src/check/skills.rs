//! The skills that agents and checks use, copied into the definitions that runs keep.

use super::models::DEFAULT;
use super::templates::Visible;
use super::{Checker, section};
use crate::diagnostic::{At, Findings, suggestion};
use crate::{Cluster, Trial, file};
use convoke_core::Secrets;
use convoke_core::definition::{Agent, Skill, ToolUse};
use convoke_core::skills::{RUN_SCRIPT, names_tool};
use convoke_core::text::listed;
use convoke_core::tool::{Catalog, ToolName};
use convoke_skills::{Found, Problem};
use indexmap::IndexSet;
use rayon::prelude::*;
use serde_json::{Value, json};
use std::collections::HashMap;
use wildmatch::WildMatch;

/// What a run would keep of the skill, unless that holds a secret.
fn snapshot(found: &Found, secrets: &Secrets) -> Result<Skill, String> {
    let skill = found.snapshot()?;
    let head = json!([
        found.name,
        skill.description,
        skill.allowed_tools,
        skill.allowed_domains,
        skill.input,
        skill.output
    ])
    .to_string();
    let files = skill.files.iter().map(|(path, text)| (path.as_str(), text));
    let leak = [("SKILL.md", &head), ("SKILL.md", &skill.body)]
        .into_iter()
        .chain(files)
        .find(|(_, text)| secrets.occurs_in(text));
    match leak {
        Some((path, _)) => Err(format!(
            "its {path} holds one of the cluster's secrets. Take it out or, if it is no secret, list its \
             variable under `not_secret`"
        )),
        None => Ok(skill),
    }
}

impl Checker<'_> {
    /// Names and patterns. A named skill that cannot be used is an error, and one that only matches is left
    /// out with a warning.
    pub(super) fn use_skills(&mut self, written: &[String], at: &At) -> Vec<String> {
        let mut names = IndexSet::new();
        for (index, text) in written.iter().map(|text| text.trim()).enumerate() {
            match text.contains(['*', '?']) {
                true => names.extend(self.use_matching(text, &at.key(index))),
                false => names.extend(self.use_skill(text, &at.key(index))),
            }
        }
        names.into_iter().collect()
    }

    fn use_matching(&mut self, pattern: &str, at: &At) -> Vec<String> {
        let (matcher, secrets) = (WildMatch::new(pattern), &self.environment.secrets);
        let matching: Vec<_> = self.skills.iter().filter(|skill| matcher.matches(&skill.name)).collect();
        if matching.is_empty() {
            self.findings.warn(
                at,
                format!("`{pattern}` matches no skill"),
                Some(suggestion(pattern, self.skills.names())),
            );
        }
        let unread = matching.par_iter().filter(|skill| !self.definitions.skills.contains_key(&skill.name));
        let mut read: HashMap<_, _> =
            unread.map(|skill| (skill.name.clone(), snapshot(skill, secrets))).collect();
        let mut names: Vec<_> =
            matching.into_iter().map(|skill| (skill.name.clone(), skill.home.path())).collect();
        names.retain(|(name, path)| {
            let fault = |why| Problem {
                path: path.clone(),
                message: format!("it is left out, because {why}"),
                is_fatal: true,
            };
            self.keep(name, &mut read).map_err(|why| self.skill_problem(fault(why), at)).is_ok()
        });
        names.into_iter().map(|(name, _)| name).collect()
    }

    fn use_skill(&mut self, name: &str, at: &At) -> Option<String> {
        if self.skills.get(name).is_none() {
            let help = match convoke_skills::library().iter().any(|skill| skill.name == name) {
                true => "It is in the starter library. Add `{builtin: starter}` to `skills` at the top of \
                    the file."
                    .into(),
                false => suggestion(name, self.skills.names()),
            };
            self.findings.error(at, format!("there is no skill `{name}`"), Some(help));
            return None;
        }
        if let Err(why) = self.keep(name, &mut HashMap::new()) {
            self.findings.error(at, format!("the skill `{name}` cannot be used: {why}"), None);
        }
        Some(name.into())
    }

    /// Keeps the skill and what it depends on, or none of them. `read` holds snapshots that are already made.
    fn keep(&mut self, name: &str, read: &mut HashMap<String, Result<Skill, String>>) -> Result<(), String> {
        let kept = &mut self.definitions.skills;
        let Some(found) = self.skills.get(name).filter(|_| !kept.contains_key(name)) else { return Ok(()) };
        let copies = self.skills.closure(found, |name| kept.contains_key(name))?.into_iter().map(|found| {
            let skill =
                read.remove(&found.name).unwrap_or_else(|| snapshot(found, &self.environment.secrets));
            let blame = |why| {
                if found.name == name { why } else { format!("it depends on `{}`, and {why}", found.name) }
            };
            Ok((found.name.clone(), skill.map_err(blame)?))
        });
        kept.extend(copies.collect::<Result<Vec<_>, String>>()?);
        Ok(())
    }

    fn is_shell(&self, server: &str) -> bool {
        self.file.mcp_servers.get(server).is_some_and(|server| {
            server.builtin == Some(file::Builtin::Shell) && server.disabled != Some(true)
        })
    }

    /// A step or a check that runs a skill's script needs that skill kept.
    pub(super) fn use_script(&mut self, tool: &ToolName, args: Option<&Value>, at: &At) {
        let literal = |key: &str| args?[key].as_str().filter(|text| !text.contains('{'));
        let Some(name) = literal("skill").filter(|_| tool.name == RUN_SCRIPT && self.is_shell(&tool.server))
        else {
            return;
        };
        let skill = self.use_skill(name, at).and_then(|name| self.definitions.skills.get(&name));
        if let Some((skill, script)) = skill.zip(literal("script")) {
            let path = format!("scripts/{}", script.trim_start_matches("./").trim_start_matches("scripts/"));
            if !skill.files.contains_key(&path) {
                self.findings.error(
                    at,
                    format!("the skill `{name}` has no {path}"),
                    Some(suggestion(&path, skill.scripts())),
                );
            }
        }
    }

    /// A check's `script`, spelled out as the call that it stands for.
    pub(super) fn script_check(
        &mut self,
        path: &str,
        args: Option<&Value>,
        at: &At,
        visible: &Visible,
    ) -> Option<ToolUse> {
        let shells: Vec<_> = self.file.mcp_servers.keys().filter(|server| self.is_shell(server)).collect();
        let ((skill, script), server) = match (path.trim().split_once('/'), &shells[..]) {
            (Some(parts), [server]) => (parts, server),
            (parts, _) => {
                let help = match (parts, shells.len()) {
                    (None, _) => "Write SKILL/scripts/FILE.",
                    (_, 0) => {
                        "Add a server to run it: `shell: {builtin: shell, root: ./work, rules: {run_script: \
                         read}}`."
                    }
                    _ => {
                        "There are several `shell` servers. Write `tool: SERVER.run_script`, with `args: \
                         {skill, script, stdin}`."
                    }
                };
                self.findings.error(&at.key("script"), "this script cannot be run", Some(help.into()));
                return None;
            }
        };
        let words = args.into_iter().flat_map(convoke_core::value::leaves).map(convoke_core::value::to_text);
        let args = json!({
            "skill": skill,
            "script": script,
            "args": words.collect::<Vec<_>>(),
            "stdin": "{{ output }}",
        });
        self.tool_use(&format!("{server}.{RUN_SCRIPT}"), Some(&args), at, visible)
    }

    /// The two agents that a skill's tests are put to. They have the tools of the first agent that has the skill.
    pub(super) fn read_trial(&mut self, trial: &Trial) {
        let at = section("skills").on_key();
        let has_skill = |agent: &&file::Agent| {
            agent
                .skills
                .iter()
                .chain(&agent.preload)
                .any(|pattern| WildMatch::new(pattern.trim()).matches(&trial.skill))
        };
        let host = self.file.agents.values().find(has_skill);
        let written = file::Agent {
            instructions: Some("Do what you are asked.".into()),
            tools: trial.tools.clone().or(host.map(|host| host.tools.clone())).unwrap_or_default(),
            rules: host.map(|host| host.rules.clone()).unwrap_or_default(),
            model: Some(
                host.and_then(|host| host.model.clone())
                    .filter(|_| self.options.model.is_none())
                    .unwrap_or_else(|| DEFAULT.into()),
            ),
            ..file::Agent::default()
        };
        let preloaded = file::Agent { preload: vec![trial.skill.clone()], ..written };
        let given = self.agent(Trial::PRELOADED, &preloaded, &at);
        if trial.is_offered {
            let offered = self.agent(
                Trial::OFFERED,
                &file::Agent { preload: Vec::new(), skills: vec!["*".into()], ..preloaded },
                &at,
            );
            self.definitions.agents.insert(Trial::OFFERED.into(), offered);
        }
        self.definitions.agents.insert(Trial::PRELOADED.into(), given);
        if let Some((skill, answer)) =
            self.definitions.skills.get_mut(&trial.skill).zip(trial.withheld.as_ref())
        {
            skill.files.shift_remove(answer);
        }
    }
}

/// Holds each skill's `allowed-tools` against the tools of the servers that were started.
pub(super) fn tools(cluster: &Cluster, catalog: &Catalog, findings: &mut Findings) {
    let users = |name: &String, agent: &Agent| agent.skills.contains(name) || agent.preload.contains(name);
    for (name, skill) in
        cluster.definitions.skills.iter().filter(|_| catalog.servers.len() == cluster.servers.len())
    {
        let is_unknown = |entry: &&String| !catalog.tools().any(|tool| names_tool(entry, &tool.name));
        let unknown: Vec<_> = skill.allowed_tools.iter().flatten().filter(is_unknown).collect();
        if !unknown.is_empty() {
            let user = cluster.definitions.agents.iter().find(|(_, agent)| users(name, agent));
            let at = user.map_or(section("skills"), |(user, _)| section("agents").key(user).key("skills"));
            let help = "Other hosts' names are ignored. `convoke skill check` says more.";
            findings.warn(
                &at.on_key(),
                format!("the skill `{name}` allows tools that no server here has: {}", listed(unknown)),
                Some(help.into()),
            );
        }
    }
}
