//! Prepares everything that a run can reach before the run spends anything. It starts the MCP servers, lists their
//! tools, fetches the cards of remote agents and loads the embedded model.

use crate::role::AssignedAgents;
use crate::{Error, Notice, Runtime};
use convoke_a2a::card::AgentCard;
use convoke_core::Request;
use convoke_core::config::definition::Definitions;
use convoke_core::config::settings::Model;
use convoke_core::config::tool::{Catalog, RemoteAgentInfo};
use convoke_core::data::schema::Schema;
use convoke_core::data::text::{clip, listed};
use convoke_mcp::Servers;
use convoke_models::{Embedder, Progress};
use convoke_store::{DefinitionSnapshot, Lease};
use futures::future::join_all;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock, PoisonError};

/// How much of a remote agent's description a planner is shown.
const MAX_DESCRIPTION_CHARS: usize = 1_000;
/// A remote agent's input schema is left out if it is larger than this.
const MAX_SCHEMA_BYTES: usize = 8_000;

/// The catalog that a run is stored with until a worker has listed its tools.
static EMPTY_CATALOG: LazyLock<DefinitionSnapshot> =
    LazyLock::new(|| DefinitionSnapshot::new(&Catalog::default()));

/// A tool catalog with its encoding for the store.
pub(crate) struct CachedCatalog {
    catalog: Catalog,
    encoded: DefinitionSnapshot,
}

/// Starts the named servers and lists their tools. It also returns the name and the error of each server that did
/// not start.
pub async fn list_tools<'a>(
    servers: &Servers,
    caller: &str,
    names: impl Iterator<Item = &'a str>,
) -> (Catalog, Vec<(String, String)>) {
    let listings = names.map(|name| async move {
        (name.to_owned(), servers.describe(name, caller).await.map(|about| about.tools))
    });
    let mut available = Catalog::default();
    let mut failed = Vec::new();
    for (name, listing) in join_all(listings).await {
        match listing {
            Ok(tools) => {
                available.servers.insert(name, tools);
            }
            Err(error) => failed.push((name, error.to_string())),
        }
    }
    (available, failed)
}

impl Runtime {
    /// Encodes the catalog of a new run to `target`. The last encoding is reused until a list of tools changes.
    pub(crate) fn encode_catalog(&self, target: &str, catalog: &Catalog) -> DefinitionSnapshot {
        let mut cache = self.shared.catalogs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached) = cache.get(target)
            && cached.catalog.agents == catalog.agents
            && cached.catalog.servers.keys().eq(catalog.servers.keys())
            && cached.catalog.servers.values().zip(catalog.servers.values()).all(|(a, b)| Arc::ptr_eq(a, b))
        {
            return cached.encoded.clone();
        }
        let encoded = DefinitionSnapshot::new(catalog);
        cache.insert(target.into(), CachedCatalog { catalog: catalog.clone(), encoded: encoded.clone() });
        encoded
    }

    /// Fetches a remote agent's card, and summarizes it for planners. An agent that is down does not block the run,
    /// because it may not be needed, may be back in time, or may have a fallback.
    async fn fetch_card(&self, name: &str) -> Option<(String, RemoteAgentInfo)> {
        let summarize = |card: &AgentCard| {
            let mut description = card.description().to_owned();
            for (skill, skill_description) in card.skills() {
                if skill_description != card.description() {
                    description += &format!(" {skill}: {skill_description}");
                }
            }
            let input = card.input().filter(|schema| schema.to_string().len() <= MAX_SCHEMA_BYTES);
            RemoteAgentInfo {
                description: self.mask(clip(&description, MAX_DESCRIPTION_CHARS).into()),
                input: input
                    .map(|schema| Schema::new(self.shared.cluster.secrets.mask_value(schema.clone()))),
            }
        };
        let agent = self.remote_agent(name).ok()?;
        let card = agent.card(summarize).await.ok()?;
        Some((name.into(), card))
    }

    /// Prepares what this process needs for a run, and returns the run's tools.
    ///
    /// A new run is refused if it names a tool that does not exist. A resumed run is not: its task gets the error
    /// when it calls the tool.
    pub(crate) async fn preflight(
        &self,
        definitions: &Definitions,
        request: &Request,
        is_new: bool,
        assigned: &AssignedAgents,
    ) -> Result<Catalog, Error> {
        let shared = &self.shared;
        let reach = definitions.assigned_dependencies([request.to.as_str()], |name| assigned.contains(name));
        // A planner needs the cards of all remote agents, including those that other workers call.
        let remotes = definitions.dependencies([request.to.as_str()]).remotes;
        let servers: BTreeSet<_> = reach.tools.iter().map(|(_, tool)| tool.server.as_str()).collect();
        for name in &reach.models {
            shared.models.check(name).map_err(|error| Error::Misconfigured(error.to_string()))?;
        }
        for name in &servers {
            shared.servers.check(name).map_err(|error| Error::Misconfigured(error.to_string()))?;
        }
        for name in &reach.remotes {
            if let Some(why) = shared.cluster.peers.get(*name).and_then(|peer| peer.unusable.as_ref()) {
                return Err(Error::Misconfigured(format!("the agent `{name}` cannot be used: {why}")));
            }
        }
        let prepare = async {
            let account = request.account();
            let listing = list_tools(&shared.servers, &account, servers.iter().copied());
            let cards = join_all(remotes.iter().map(|name| self.fetch_card(name)));
            let ((mut available, failed), cards) = tokio::join!(listing, cards);
            available.agents = cards.into_iter().flatten().collect();
            if !failed.is_empty() {
                let reasons: Vec<_> = failed.into_iter().map(|(_, why)| why).collect();
                return Err(Error::StartupFailed(self.mask(reasons.join("\n"))));
            }
            if is_new {
                for (user, tool) in &reach.tools {
                    if available.matching(std::slice::from_ref(*tool)).is_empty() {
                        let existing =
                            listed(available.of_server(&tool.server).iter().map(|tool| &tool.name.name));
                        return Err(Error::Misconfigured(self.mask(format!(
                            "`{user}` uses {tool}, and that server has no such tool. Its tools: {existing}"
                        ))));
                    }
                }
            }
            for name in &reach.models {
                let on_progress = |progress| self.notify(Notice::Progress(None, progress));
                if let Err(error) = shared.models.prepare(name, &on_progress).await {
                    return Err(Error::StartupFailed(self.mask(error.to_string())));
                }
            }
            let of_servers = servers
                .iter()
                .filter_map(|name| shared.cluster.servers.get(*name)?.knowledge()?.embeddings.as_ref());
            let has_memory = reach.agents.iter().any(|name| definitions.agents[*name].memory.is_some());
            let for_memory = if has_memory { shared.cluster.embeddings.as_ref() } else { None };
            let embedding_models: Vec<_> = of_servers.chain(for_memory).collect();
            for model in embedding_models {
                self.download_embedding_model(model).await;
            }
            Ok(available)
        };
        shared.stop.run_until_cancelled(prepare).await.unwrap_or(Err(Error::Stopped))
    }

    /// A short run would end before a download in the background does. Without the model, searches still work by words.
    async fn download_embedding_model(&self, model: &Model) {
        let has_failed = &self.shared.embedding_download_failed;
        let on_progress = |progress| self.notify(Notice::Progress(None, progress));
        if !has_failed.load(Ordering::Relaxed)
            && let Err(error) = Embedder::new(model.clone()).prepare(&on_progress).await
        {
            has_failed.store(true, Ordering::Relaxed);
            on_progress(Progress::RecoverableError(
                self.mask(format!("{error}. Searches are by words alone")),
            ));
        }
    }

    /// Prepares a resumed run and returns its tools. `stored_hash` identifies the catalog that is stored with it.
    ///
    /// This process lists the tools of its own servers. When the work is divided, the tools of the other servers
    /// come from the stored catalog, which is then updated for the other workers.
    pub(crate) async fn preflight_resumed(
        &self,
        lease: &Lease,
        stored_hash: &str,
        definitions: &Definitions,
        request: &Request,
        assigned: &AssignedAgents,
    ) -> Result<Catalog, Error> {
        let shared = &self.shared;
        let mut catalog = self.preflight(definitions, request, false, assigned).await?;
        if stored_hash != EMPTY_CATALOG.hash() {
            if matches!(assigned, AssignedAgents::All) {
                return Ok(catalog);
            }
            let stored: Catalog = shared.retrying_store.stored_definitions(stored_hash).await?;
            for (name, tools) in stored.servers {
                if let Some(server) = shared.cluster.servers.get(&name) {
                    let with_current_settings =
                        || tools.iter().map(|tool| tool.clone().with_settings(server)).collect();
                    catalog.servers.entry(name).or_insert_with(with_current_settings);
                }
            }
            for (name, card) in stored.agents {
                catalog.agents.entry(name).or_insert(card);
            }
            catalog.servers.sort_keys();
        }
        let encoded = DefinitionSnapshot::new(&catalog);
        if encoded.hash() != stored_hash {
            shared.retrying_store.replace_catalog(lease, encoded).await?;
        }
        Ok(catalog)
    }
}
