//! The cluster file, to checked definitions or diagnostics. Internal to Convoke: nothing here is a stable API.
//!
//! Loading goes `yaml` (a tree with positions), `environment` (variables), `shape` (keys and types), `file`
//! (plain structs), then `check` (meaning). Each stage reports what is wrong and hands on the rest.

pub mod cases;
mod check;
mod diagnostic;
mod dotenv;
mod environment;
mod file;
mod pasted;
mod secrecy;
pub mod service;
mod shape;
mod yaml;

pub use diagnostic::{Diagnostic, Report, Severity};
pub use file::parse_duration;

use convoke_core::definition::Definitions;
use convoke_core::settings::{Model, Peer, Server};
use convoke_core::tool::Catalog;
use convoke_core::{Secrets, Today};
use convoke_skills::{Catalogue, Found, Problem};
use diagnostic::{At, Findings};
use environment::Environment;
use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

/// Everyone who can open the store's folder is this one caller.
pub const LOCAL: &str = "local";
/// The largest cluster file, schema or template.
const FILE_BYTES: u64 = 4 << 20;

/// A checked cluster file. The default is empty, and is enough to wind a run down.
#[derive(Default)]
pub struct Cluster {
    pub name: String,
    pub path: PathBuf,
    /// What [`Options::model`] was.
    pub model: Option<String>,
    pub entry: Option<String>,
    /// The machine's, if `None`.
    pub timezone: Option<TimeZone>,
    pub definitions: Arc<Definitions>,
    pub models: IndexMap<String, Model>,
    pub servers: IndexMap<String, Server>,
    pub peers: IndexMap<String, Peer>,
    /// The agents and workflows that A2A and MCP reach, the entry first.
    pub exposed: Vec<String>,
    pub triggers: IndexMap<String, service::Trigger>,
    pub service: service::Service,
    /// Why `service` is not what the file asks for, such as an unset variable.
    pub service_fault: Option<String>,
    pub secrets: Secrets,
    /// Every skill that was found, whether or not an agent has it.
    pub skills: Catalogue,
    pub skill_problems: Vec<Problem>,
    findings: Findings,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Takes the place of the `default` model: another model's name, or `provider/model`.
    pub model: Option<String>,
    /// Variables that outrank the process's own.
    pub variables: IndexMap<String, String>,
    /// Skills that outrank those of the file's own sources.
    pub skills: Vec<Found>,
    pub focus: Focus,
}

/// What the file is read for. All but `Team` leave its agents and workflows out, and can do without a file.
#[derive(Clone, Debug, Default)]
pub enum Focus {
    #[default]
    Team,
    Skills,
    /// Its skills, with each git source moved to where its `ref` stands now.
    Update,
    Trial(Trial),
}

/// A skill under test.
#[derive(Clone, Debug)]
pub struct Trial {
    pub skill: String,
    pub tools: Option<Vec<String>>,
    /// Some case asks whether the model picks it.
    pub is_offered: bool,
    /// The skill's file that holds the answer to the case, which the model must not read.
    pub withheld: Option<String>,
}

impl Trial {
    /// The agent that has the skill from the start.
    pub const PRELOADED: &str = "skill-test";
    /// The agent that may choose among all the skills.
    pub const OFFERED: &str = "skill-pick";
}

/// The cluster file that `path` means: itself, or the one in that folder.
pub fn locate(path: &Path) -> PathBuf {
    if !path.is_dir() {
        return path.into();
    }
    let (usual, short) = (path.join("cluster.yaml"), path.join("cluster.yml"));
    if !usual.exists() && short.exists() { short } else { usual }
}

/// The `name` that the file itself gives, or else empty. `None` if the file cannot be read as YAML.
pub fn declared_name(path: &Path) -> Option<String> {
    let tree = yaml::parse(&read_text(path).ok()?).ok()?;
    let name = tree.child("name").map(|(node, _)| node.to_json()).filter(|name| !name.is_null());
    Some(name.map(|name| convoke_core::value::to_text(&name).into_owned()).unwrap_or_default())
}

/// Whether the file's folder has another cluster file.
pub fn has_siblings(path: &Path) -> bool {
    let is_cluster = |other: &PathBuf| {
        let tree = read_text(other).ok().and_then(|text| yaml::parse(&text).ok()).unwrap_or_default();
        tree.child("agents").or(tree.child("workflows")).is_some()
    };
    let Ok(path) = path.canonicalize() else { return false };
    let others = std::fs::read_dir(path.with_file_name("")).into_iter().flatten().flatten();
    let mut others =
        others.filter_map(|entry| entry.path().canonicalize().ok()).filter(|other| *other != path);
    others.any(|other| other.extension().is_some_and(|it| it == "yaml" || it == "yml") && is_cluster(&other))
}

/// The JSON Schema of the cluster file.
pub fn schema() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(shape::schema_of::<file::File>);
    &SCHEMA
}

impl Cluster {
    pub fn load(path: &Path, options: &Options) -> Result<Cluster, Report> {
        let path = locate(path);
        let folder = std::path::absolute(&path)
            .ok()
            .and_then(|path| Some(path.parent()?.to_owned()))
            .unwrap_or_default();
        let text = match path.exists() || matches!(options.focus, Focus::Team) {
            true => read_text(&path).map_err(|why| Report::unreadable(&path, why))?,
            false if folder.join("skills").is_dir() => "skills: [skills]".into(),
            false => "{}".into(),
        };
        let mut findings = Findings::new(&path, text);
        let Some(mut tree) = findings.parse() else { return Err(findings.report(&Secrets::default())) };
        let mut environment = Environment::read(&folder, options, &mut findings);
        pasted::tidy_servers(&mut tree, &mut findings);
        environment.expand(&mut tree, &mut findings);
        let file: file::File = shape::read(&tree, schema(), &mut findings);
        let cluster = check::cluster(
            &file,
            &path.file_name().unwrap_or_default().to_string_lossy(),
            &folder,
            options,
            environment,
            findings,
        );
        let cluster = Cluster { path, ..cluster };
        if cluster.findings.has_errors() { Err(cluster.report()) } else { Ok(cluster) }
    }

    /// The day that it is now, for a run that begins.
    pub fn today(&self) -> Today {
        let zone = self.timezone.clone().unwrap_or_else(TimeZone::system);
        let now = jiff::Timestamp::now().to_zoned_datetime(zone.clone());
        let offset = now.strftime("UTC%:z").to_string();
        Today {
            date: now.strftime("%F").to_string(),
            weekday: now.strftime("%A").to_string(),
            zone: match zone.iana_name() {
                Some(name) if !name.ends_with("UTC") => format!("{name}, {offset}"),
                _ => offset,
            },
        }
    }

    /// Whether only the embedded model can answer for the model of this name.
    pub fn is_embedded(&self, model: &str) -> bool {
        check::is_embedded(&self.models, model)
    }

    /// Its warnings.
    pub fn report(&self) -> Report {
        self.findings.report(&self.secrets)
    }

    /// Its warnings, and what else comes to light once servers have listed their tools or failed to.
    pub fn report_with(&self, catalog: &Catalog, failed: &[(String, String)]) -> Report {
        let mut findings = self.findings.clone();
        for (server, why) in failed {
            findings.warn(&At::default().key("mcp_servers").key(server).on_key(), why.clone(), None);
        }
        check::tools(self, catalog, &mut findings);
        findings.report(&self.secrets)
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    match std::fs::metadata(path) {
        Ok(about) if !about.is_file() => Err("it is not a file".into()),
        Ok(about) if about.len() > FILE_BYTES => Err("it is larger than 4 MiB".into()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err("there is no such file".into()),
        _ => Ok(convoke_core::text::decode(&std::fs::read(path).map_err(|error| error.to_string())?)?),
    }
}
