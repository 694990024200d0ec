//! A process's part in a deployment: which of a run's calls are its to make.

use crate::{Error, Rest, Runtime};
use convoke_core::definition::Definitions;
use convoke_core::tool::Catalog;
use convoke_core::{Request, RunId};
use convoke_store::{Crew, Kept, Lease, Roster, Store};
use futures::future::BoxFuture;
use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

/// What a run keeps until a worker has listed its tools.
pub(crate) static NO_TOOLS: LazyLock<Kept> = LazyLock::new(|| Kept::new(&Catalog::default()));

#[derive(Clone, Default, PartialEq)]
pub enum Station {
    /// It starts its runs itself.
    #[default]
    Alone,
    /// It stores runs for others, and needs no model or server.
    Front,
    /// It leaves to other workers what is not its crew's.
    Worker(Crew),
}

/// What a scheduler outside the process is given.
pub struct Handover {
    pub store: Store,
    /// Where it takes work from, and how many runs at once from each. A front end has none.
    pub queues: Vec<String>,
    pub slots: usize,
    /// Works on a run until it ends or must wait.
    pub advance: Arc<dyn Fn(RunId) -> BoxFuture<'static, Result<Rest, Error>> + Send + Sync>,
    /// This process may have made a run due.
    pub news: Arc<Notify>,
    pub is_reachable: watch::Sender<bool>,
    pub draining: CancellationToken,
    /// The drain is over.
    pub closed: CancellationToken,
}

/// The agents and workflows that are this process's now. By default, all.
#[derive(Default)]
pub(crate) struct Share(Option<(Crew, Roster)>);

impl Share {
    pub(crate) fn takes(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|(crew, roster)| roster.lets(crew, name))
    }
}

fn servers_of(definitions: &Definitions, takes: impl Fn(&str) -> bool) -> BTreeSet<&str> {
    definitions
        .reach_for(definitions.names(), takes)
        .tools
        .iter()
        .map(|(_, tool)| tool.server.as_str())
        .collect()
}

impl Station {
    /// Works out the workflows that a worker can take besides those that it names.
    pub(crate) fn under(self, definitions: &Definitions) -> Station {
        match self {
            Station::Worker(crew) if !crew.named.is_empty() => {
                let own = servers_of(definitions, |name| crew.named.contains(name));
                let is_able =
                    |workflow: &&String| servers_of(definitions, |name| name == *workflow).is_subset(&own);
                Station::Worker(Crew {
                    able: definitions.workflows.keys().filter(is_able).cloned().collect(),
                    ..crew
                })
            }
            other => other,
        }
    }
}

impl Runtime {
    /// Tells the store what this process takes.
    pub async fn enlist(&self) -> Result<(), Error> {
        match &self.0.options.station {
            Station::Alone => self.0.store.enlist(&Crew::default()).await?,
            Station::Worker(crew) => self.0.store.enlist(crew).await?,
            Station::Front => {}
        }
        Ok(())
    }

    /// Even a command on somebody's laptop keeps off the agents that a worker has named.
    pub(crate) async fn share(&self, store: &Store) -> Result<Share, Error> {
        let crew = match &self.0.options.station {
            Station::Worker(crew) => crew.clone(),
            Station::Alone if store.is_postgres() => Crew::default(),
            Station::Alone | Station::Front => return Ok(Share(None)),
        };
        let roster = store.roster().await?;
        Ok(Share((roster.is_divided() || !crew.named.is_empty()).then_some((crew, roster))))
    }

    /// Whether the run would lose a connection if another process carried it on.
    pub fn is_home_of(&self, run: &RunId) -> bool {
        self.0.servers.holds(run)
    }

    /// The servers that this process may come to call.
    pub(crate) async fn own_servers(&self) -> BTreeSet<&str> {
        let cluster = &self.0.cluster;
        match self.share(&self.0.store).await {
            Ok(_) if self.0.options.station == Station::Front => BTreeSet::new(),
            Ok(Share(None)) => cluster.servers.keys().map(String::as_str).collect(),
            Ok(share) => servers_of(&cluster.definitions, |name| share.takes(name)),
            Err(_) => BTreeSet::new(),
        }
    }

    /// The tools of a run that is taken up: this process's own as they are, and other workers' as those last
    /// saw them.
    pub(crate) async fn take_stock(
        &self,
        (lease, stored): (&Lease, &str),
        kept: &Definitions,
        request: &Request,
        share: &Share,
    ) -> Result<Catalog, Error> {
        let (shared, mut catalog) = (&self.0, self.preflight(kept, request, false, share).await?);
        if stored != NO_TOOLS.hash() {
            if share.0.is_none() {
                return Ok(catalog);
            }
            let Catalog { servers, agents } = shared.patient.kept(stored).await?;
            for (name, tools) in servers {
                if let Some(server) = shared.cluster.servers.get(&name) {
                    let today = || tools.iter().map(|tool| tool.clone().under(server)).collect();
                    catalog.servers.entry(name).or_insert_with(today);
                }
            }
            agents.into_iter().for_each(|(name, card)| _ = catalog.agents.entry(name).or_insert(card));
            catalog.servers.sort_keys();
        }
        let whole = Kept::new(&catalog);
        if whole.hash() != stored {
            shared.patient.keep_catalog(lease, whole).await?;
        }
        Ok(catalog)
    }
}
