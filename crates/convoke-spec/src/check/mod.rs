//! From the file as written to checked definitions: names resolved, templates compiled, and nonsense refused.

mod agents;
mod embedded;
mod models;
mod peers;
mod plain_text;
mod servers;
mod service;
mod skills;
mod sources;
mod steps;
mod templates;
mod terms;
mod transports;
mod workflows;

pub(crate) use embedded::is_embedded;
pub(crate) use peers::PEER_KEYS;
pub(crate) use servers::tools;

use crate::diagnostic::{At, Findings};
use crate::environment::Environment;
use crate::file::File;
use crate::{Cluster, Focus, Options};
use convoke_core::Work;
use convoke_core::definition::Definitions;
use convoke_core::settings::{Model, Peer};
use convoke_core::text::is_name;
use convoke_skills::{Catalogue, Problem};
use indexmap::IndexMap;
use jiff::tz::TimeZone;
use std::path::{Path, PathBuf};
use std::sync::Arc;

struct Checker<'a> {
    file: &'a File,
    file_name: &'a str,
    folder: &'a Path,
    options: &'a Options,
    environment: Environment,
    findings: Findings,
    timezone: Option<TimeZone>,
    models: IndexMap<String, Model>,
    peers: IndexMap<String, Peer>,
    skills: Catalogue,
    has_library: bool,
    skill_problems: Vec<Problem>,
    definitions: Definitions,
}

/// `~` and `~/…` as a shell reads them.
fn with_home(text: &str) -> String {
    match (text.strip_prefix('~'), dirs::home_dir()) {
        (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with(['/', '\\']) => {
            format!("{}{rest}", home.display())
        }
        _ => text.into(),
    }
}

fn section(name: &str) -> At {
    At::default().key(name)
}

pub(crate) fn cluster(
    file: &File,
    file_name: &str,
    folder: &Path,
    options: &Options,
    environment: Environment,
    findings: Findings,
) -> Cluster {
    let definitions = Definitions {
        constraints: file.constraints.clone(),
        limits: terms::limits(&file.limits),
        ..Definitions::default()
    };
    let (models, peers, skills, skill_problems) = Default::default();
    let mut checker = Checker {
        file,
        file_name,
        folder,
        options,
        environment,
        findings,
        timezone: None,
        models,
        peers,
        skills,
        has_library: false,
        skill_problems,
        definitions,
    };
    if let Some(version) = file.version.filter(|version| *version != 1) {
        let help = "This Convoke reads version 1. Upgrade it, or write `version: 1`.";
        checker.findings.error(
            &section("version"),
            format!("version {version} is not known"),
            Some(help.into()),
        );
    }
    if let Some(name) = &file.timezone {
        checker.timezone = checker.timezone(name, &section("timezone"));
    }
    checker.read_models();
    checker.find_skills();
    let (servers, service) = (checker.read_servers(), checker.read_service());
    let (mut entry, mut triggers) = Default::default();
    match &options.focus {
        Focus::Team => {
            checker.check_names();
            checker.read_agents();
            checker.read_embedded();
            checker.read_workflows();
            checker.check_descriptions();
            checker.check_plain_text();
            entry = checker.entry();
            triggers = checker.read_triggers(Option::as_deref(&entry));
        }
        Focus::Trial(trial) => checker.read_trial(trial),
        Focus::Skills | Focus::Update => {}
    }
    checker.check_prices();
    let folder_name = || Some(folder.file_name()?.to_string_lossy().into_owned());
    Cluster {
        name: file.name.clone().or_else(folder_name).unwrap_or_default(),
        path: Default::default(),
        model: options.model.clone(),
        exposed: checker.exposed(entry.as_deref()),
        entry,
        timezone: checker.timezone,
        triggers,
        service: service.clone().unwrap_or_default(),
        service_fault: service.err(),
        peers: checker.peers,
        definitions: Arc::new(checker.definitions),
        models: checker.models,
        servers,
        skills: checker.skills,
        skill_problems: checker.skill_problems,
        secrets: checker.environment.secrets,
        findings: checker.findings,
    }
}

impl<'a> Checker<'a> {
    fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.file.agents.keys().chain(self.file.workflows.keys()).map(String::as_str)
    }

    /// A path in the file is relative to the file, or to the home folder after `~`.
    fn path(&self, written: &str) -> PathBuf {
        self.folder.join(with_home(written.trim()))
    }

    fn check_names(&mut self) {
        for (kind, name) in self
            .file
            .agents
            .keys()
            .map(|name| ("agents", name))
            .chain(self.file.workflows.keys().map(|name| ("workflows", name)))
        {
            let at = section(kind).key(name).on_key();
            if !is_name(name) {
                self.findings.error(
                    &at,
                    "this cannot be a name",
                    Some("Use 1 to 64 letters, digits, `_` or `-`.".into()),
                );
            } else if name.eq_ignore_ascii_case(terms::PERSON) {
                self.findings.error(
                    &at,
                    "`person` means a human reviewer",
                    Some("Choose another name.".into()),
                );
            } else if kind == "workflows" && self.file.agents.contains_key(name) {
                self.findings.error(
                    &at,
                    format!("an agent is also named `{name}`"),
                    Some("Rename one of them.".into()),
                );
            }
        }
        if self.names().next().is_none() {
            let help = "Add `agents:` with one that has `instructions`. `convoke init` writes such a file.";
            self.findings.lacks(&At::default(), "the file declares no agent or workflow", help);
        }
    }

    /// The agent or workflow of this name.
    fn work(&mut self, name: &str, at: &At) -> Option<Work> {
        let name = name.trim();
        if self.file.agents.contains_key(name) {
            Some(Work::Agent(name.into()))
        } else if self.file.workflows.contains_key(name) {
            Some(Work::Workflow(name.into()))
        } else {
            self.findings.unknown(at, "agent or workflow", name, self.names());
            None
        }
    }

    fn timezone(&mut self, name: &str, at: &At) -> Option<TimeZone> {
        let zone = TimeZone::get(name.trim()).ok();
        if zone.is_none() {
            // The nearest name is often a zone in another country, so none is suggested.
            let help = "Give an IANA name, such as Asia/Shanghai for all of China, Europe/Berlin or UTC.";
            self.findings.error(at, format!("there is no time zone `{}`", name.trim()), Some(help.into()));
        }
        zone
    }

    fn entry(&mut self) -> Option<String> {
        match (&self.file.entry, self.names().count()) {
            (Some(name), _) => self.work(name, &section("entry")).map(|work| work.label()),
            (None, 0 | 1) => self.names().next().map(Into::into),
            (None, _) => {
                let help = "Add `entry:` with the agent or workflow that gets requests.";
                let at = section(if self.file.agents.is_empty() { "workflows" } else { "agents" });
                self.findings.warn(
                    &at.on_key(),
                    "there is no `entry`, so each run needs `--to`",
                    Some(help.into()),
                );
                None
            }
        }
    }
}
