//! The result of loading a cluster file.

use crate::diagnostic::{DiagnosticReport, Diagnostics};
use crate::outreach::{ChannelSettings, NotifySettings};
use crate::service::{ServiceSettings, Trigger};
use convoke_core::config::definition::Definitions;
use convoke_core::config::provider::Wire;
use convoke_core::config::settings::{Model, RemoteAgentSettings, Server, WorkspaceSettings};
use convoke_core::{Secrets, Today};
use convoke_skills::{SkillCatalog, SkillProblem};
use indexmap::IndexMap;
use jiff::tz::TimeZone;
use std::path::PathBuf;
use std::sync::Arc;

/// The caller that the command line acts as. Everyone who can open the store's folder is this one caller.
pub const LOCAL_CALLER: &str = "local";

/// A cluster file that has passed its checks. The default value is an empty cluster, which is enough to bring
/// a run to an end.
#[derive(Default)]
pub struct Cluster {
    pub name: String,
    /// The path of the cluster file.
    pub path: PathBuf,
    /// The model that the load options put in place of `default`, if any.
    pub model: Option<String>,
    /// The agent or workflow that receives a request that names none.
    pub entry: Option<String>,
    /// `None` means the machine's time zone.
    pub timezone: Option<TimeZone>,
    /// The agents, workflows and skills. Runs store these, so they hold no secrets.
    pub definitions: Arc<Definitions>,
    pub models: IndexMap<String, Model>,
    /// The top-level `embeddings`, if it is set.
    pub embeddings: Option<Model>,
    /// The same, but the embedded model if it is not set.
    pub knowledge_embeddings: Option<Model>,
    /// The MCP servers that are not disabled.
    pub servers: IndexMap<String, Server>,
    pub workspace: WorkspaceSettings,
    /// The connection settings of the remote agents.
    pub peers: IndexMap<String, RemoteAgentSettings>,
    /// The agents and workflows that can be called over A2A and MCP, with the entry first.
    pub exposed: Vec<String>,
    pub triggers: IndexMap<String, Trigger>,
    pub notify: Vec<NotifySettings>,
    pub channels: IndexMap<String, ChannelSettings>,
    /// The settings of `convoke serve`.
    pub service: ServiceSettings,
    /// Set if the `server` section uses an unset variable. `service` then holds only defaults, and must not
    /// be used to serve.
    pub service_error: Option<String>,
    /// The values to mask in everything that is stored or shown.
    pub secrets: Secrets,
    /// Every skill that was found, whether or not an agent has it.
    pub skills: SkillCatalog,
    pub skill_problems: Vec<SkillProblem>,
    pub(crate) diagnostics: Diagnostics,
}

impl Cluster {
    /// The current date in the cluster's time zone, which a new run stores.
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

    /// Whether the model of this name and all its fallbacks are embedded.
    pub fn is_embedded(&self, model: &str) -> bool {
        is_embedded(&self.models, model)
    }

    /// The warnings from loading the file.
    pub fn report(&self) -> DiagnosticReport {
        self.diagnostics.report(&self.secrets)
    }
}

/// The same test as [`Cluster::is_embedded`], for use before the cluster is built.
pub(crate) fn is_embedded(models: &IndexMap<String, Model>, name: &str) -> bool {
    let chain = std::iter::successors(models.get(name), |model| models.get(model.fallback.as_ref()?));
    // `take` ends the chain if the fallbacks form a cycle.
    models.contains_key(name) && chain.take(models.len()).all(|model| model.wire == Wire::Local)
}
