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
    /// It does all the work of each run that it takes.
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
    /// Where it takes work from, and how many runs at once. `None` on a front end.
    pub work: Option<(String, usize)>,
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

    pub(crate) async fn share(&self) -> Result<Share, Error> {
        Ok(Share(match &self.0.options.station {
            Station::Worker(crew) => Some((crew.clone(), self.0.patient.roster().await?)),
            Station::Alone | Station::Front => None,
        }))
    }

    /// The servers that this process may come to call.
    pub(crate) async fn own_servers(&self) -> BTreeSet<&str> {
        let cluster = &self.0.cluster;
        match &self.0.options.station {
            Station::Alone => cluster.servers.keys().map(String::as_str).collect(),
            Station::Front => BTreeSet::new(),
            Station::Worker(_) => {
                let share = self.share().await;
                servers_of(&cluster.definitions, |name| share.as_ref().is_ok_and(|share| share.takes(name)))
            }
        }
    }

    /// The tools of a run that is taken up: this process's own as they are, and other workers' as those last saw them.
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
