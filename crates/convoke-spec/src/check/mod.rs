//! Checks the meaning of a cluster file, and builds the [`Cluster`]: it resolves names, compiles templates,
//! fills in defaults and refuses keys that conflict.
//!
//! Each child module adds the methods of [`Checker`] for one part of the file. A method that finds a problem
//! reports it and continues. When it returns `None`, the reason has been reported.

mod agents;
mod models;
mod outreach;
mod plain_text;
mod servers;
mod service;
mod skills;
mod task_keys;
mod templates;
mod triggers;
mod workflows;
mod workspace;

pub(crate) use crate::check::servers::tools::check_against_tools;

use crate::check::task_keys::{PERSON, build_limits};
use crate::cluster::Cluster;
use crate::diagnostic::{Diagnostics, KeyPath};
use crate::file::ClusterFile;
use crate::normalize::environment::Environment;
use crate::options::{LoadOptions, LoadPurpose};
use crate::service::ServiceSettings;
use crate::syntax::text_file::read_text;
use convoke_core::Work;
use convoke_core::config::definition::Definitions;
use convoke_core::config::settings::{Model, RemoteAgentSettings};
use convoke_core::data::text::is_name;
use convoke_skills::{SkillCatalog, SkillProblem};
use indexmap::IndexMap;
use jiff::tz::TimeZone;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The file that is being checked, and the parts of the cluster that have been built from it so far.
struct Checker<'a> {
    file: &'a ClusterFile,
    file_name: &'a str,
    /// The cluster file's folder, which relative paths start from.
    folder: &'a Path,
    options: &'a LoadOptions,
    environment: Environment,
    diagnostics: Diagnostics,
    timezone: Option<TimeZone>,
    models: IndexMap<String, Model>,
    /// For a server that names none of its own.
    embeddings_for_knowledge: Option<Model>,
    peers: IndexMap<String, RemoteAgentSettings>,
    skills: SkillCatalog,
    skill_problems: Vec<SkillProblem>,
    definitions: Definitions,
}

/// Expands a leading `~` to the home folder, as a shell does.
fn expand_home(text: &str) -> String {
    match (text.strip_prefix('~'), dirs::home_dir()) {
        (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with(['/', '\\']) => {
            format!("{}{rest}", home.display())
        }
        _ => text.into(),
    }
}

/// The path of a top-level key.
fn section(name: &str) -> KeyPath {
    KeyPath::default().key(name)
}

/// Builds the cluster, with its problems in its `diagnostics`. If any of them is an error, the cluster is
/// incomplete and must not be used.
pub(crate) fn build_cluster(
    file: &ClusterFile,
    path: &Path,
    folder: &Path,
    options: &LoadOptions,
    environment: Environment,
    diagnostics: Diagnostics,
) -> Cluster {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut checker = Checker {
        file,
        file_name: &file_name,
        folder,
        options,
        environment,
        diagnostics,
        timezone: None,
        models: IndexMap::new(),
        embeddings_for_knowledge: None,
        peers: IndexMap::new(),
        skills: SkillCatalog::default(),
        skill_problems: Vec::new(),
        definitions: Definitions {
            constraints: file.constraints.clone(),
            limits: build_limits(&file.limits),
            ..Definitions::default()
        },
    };
    checker.check_version();
    if let Some(name) = &file.timezone {
        checker.timezone = checker.resolve_timezone(name, &section("timezone"));
    }
    checker.read_models();
    let embeddings = checker.read_embeddings();
    checker.read_skill_sources();
    let servers = checker.read_servers();
    let workspace = checker.read_workspace();
    // An unset variable in the `server` section matters only to `serve`, so it does not fail the load.
    let service_error = checker.environment.missing(&section("server"));
    let service = if service_error.is_none() { checker.read_service() } else { ServiceSettings::default() };

    let mut entry: Option<String> = None;
    let mut triggers = IndexMap::new();
    let mut notify = Vec::new();
    let mut channels = IndexMap::new();
    match &options.purpose {
        LoadPurpose::Team => {
            checker.check_names();
            checker.read_agents();
            checker.read_embedded();
            checker.read_workflows();
            checker.check_descriptions();
            checker.check_isolated_agents();
            checker.check_plain_text();
            entry = checker.resolve_entry();
            triggers = checker.read_triggers(entry.as_deref());
            notify = checker.read_notify();
            channels = checker.read_channels(entry.as_deref());
        }
        LoadPurpose::TestSkill(test) => checker.add_skill_test_agents(test),
        LoadPurpose::Skills | LoadPurpose::UpdateSkills => {}
    }
    checker.check_prices();
    checker.definitions.citing = checker
        .definitions
        .find_citing(|name| servers.get(name).is_some_and(|server| server.knowledge().is_some()));

    let folder_name = || Some(folder.file_name()?.to_string_lossy().into_owned());
    Cluster {
        name: file.name.clone().or_else(folder_name).unwrap_or_default(),
        path: path.to_owned(),
        model: options.model.clone(),
        exposed: checker.exposed_names(entry.as_deref()),
        entry,
        timezone: checker.timezone,
        triggers,
        notify,
        channels,
        service,
        service_error,
        peers: checker.peers,
        definitions: Arc::new(checker.definitions),
        models: checker.models,
        knowledge_embeddings: checker.embeddings_for_knowledge,
        embeddings,
        servers,
        workspace,
        skills: checker.skills,
        skill_problems: checker.skill_problems,
        secrets: checker.environment.secrets,
        diagnostics: checker.diagnostics,
    }
}

impl<'a> Checker<'a> {
    /// The names of all agents and workflows.
    fn work_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.file.agents.keys().chain(self.file.workflows.keys()).map(String::as_str)
    }

    /// Resolves a path in the file against the file's folder, or against the home folder if it starts with
    /// `~`.
    fn resolve_path(&self, raw: &str) -> PathBuf {
        self.folder.join(expand_home(raw.trim()))
    }

    /// Reads a file that the cluster file names at `at`.
    fn read_file(&mut self, path: &str, at: &KeyPath) -> Option<String> {
        let path = path.trim().replace('\\', "/");
        match read_text(&self.resolve_path(&path)) {
            Ok(text) => Some(text),
            Err(error) => {
                let help = "This is the path of a file, relative to the cluster file.";
                self.diagnostics.error(at, format!("cannot read {path}: {error}"), Some(help.into()));
                None
            }
        }
    }

    fn check_version(&mut self) {
        if let Some(version) = self.file.version
            && version != 1
        {
            let help = "This Convoke reads version 1. Upgrade it, or write `version: 1`.";
            self.diagnostics.error(
                &section("version"),
                format!("version {version} is not known"),
                Some(help.into()),
            );
        }
    }

    fn check_names(&mut self) {
        let file = self.file;
        for name in file.agents.keys() {
            self.check_name(name, &section("agents").key(name).on_key());
        }
        for name in file.workflows.keys() {
            let at = section("workflows").key(name).on_key();
            let is_valid = self.check_name(name, &at);
            if is_valid && file.agents.contains_key(name) {
                self.diagnostics.error(
                    &at,
                    format!("an agent is also named `{name}`"),
                    Some("Rename one of them.".into()),
                );
            }
        }
        if self.work_names().next().is_none() {
            let help = "Add `agents:` with one that has `instructions`. `convoke init` writes such a file.";
            self.diagnostics.incomplete(&KeyPath::default(), "the file declares no agent or workflow", help);
        }
    }

    /// Returns whether `name` is valid for an agent or a workflow, and reports it if not.
    fn check_name(&mut self, name: &str, at: &KeyPath) -> bool {
        if !is_name(name) {
            self.diagnostics.error(
                at,
                "this cannot be a name",
                Some("Use 1 to 64 letters, digits, `_` or `-`.".into()),
            );
            return false;
        }
        if name.eq_ignore_ascii_case(PERSON) {
            self.diagnostics.error(
                at,
                "`person` means a human reviewer",
                Some("Choose another name.".into()),
            );
            return false;
        }
        true
    }

    /// Finds the agent or workflow of this name.
    fn resolve_work(&mut self, name: &str, at: &KeyPath) -> Option<Work> {
        let name = name.trim();
        if self.file.agents.contains_key(name) {
            Some(Work::Agent(name.into()))
        } else if self.file.workflows.contains_key(name) {
            Some(Work::Workflow(name.into()))
        } else {
            self.diagnostics.unknown_name(at, "agent or workflow", name, self.work_names());
            None
        }
    }

    fn resolve_timezone(&mut self, name: &str, at: &KeyPath) -> Option<TimeZone> {
        let zone = TimeZone::get(name.trim()).ok();
        if zone.is_none() {
            // The nearest name is often a zone in another country, so none is suggested.
            let help = "Give an IANA name, such as Asia/Shanghai for all of China, Europe/Berlin or UTC.";
            self.diagnostics.error(at, format!("there is no time zone `{}`", name.trim()), Some(help.into()));
        }
        zone
    }

    /// Returns the `entry`, or else the only agent or workflow.
    fn resolve_entry(&mut self) -> Option<String> {
        match (&self.file.entry, self.work_names().count()) {
            (Some(name), _) => self.resolve_work(name, &section("entry")).map(|work| work.label()),
            (None, 0 | 1) => self.work_names().next().map(Into::into),
            (None, _) => {
                let help = "Add `entry:` with the agent or workflow that gets requests.";
                let at = section(if self.file.agents.is_empty() { "workflows" } else { "agents" });
                self.diagnostics.warn(
                    &at.on_key(),
                    "there is no `entry`, so each run needs `--to`",
                    Some(help.into()),
                );
                None
            }
        }
    }
}
