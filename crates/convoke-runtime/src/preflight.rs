//! Before a run spends anything, everything that it can reach is made ready.

use crate::station::Share;
use crate::{Error, Notice, Runtime};
use convoke_core::Request;
use convoke_core::definition::Definitions;
use convoke_core::schema::Schema;
use convoke_core::text::{clip, listed};
use convoke_core::tool::{Card, Catalog};
use convoke_mcp::Servers;
use convoke_store::Kept;
use std::collections::BTreeSet;

use std::sync::{Arc, PoisonError};

/// How much of a remote agent's card a planner is shown.
const CARD_CHARS: usize = 1_000;

/// The tools of the servers that start, and why the others do not.
pub async fn catalog<'a>(
    servers: &Servers,
    caller: &str,
    names: impl Iterator<Item = &'a str>,
) -> (Catalog, Vec<(String, String)>) {
    let lists = names.map(|name| async move {
        (name.to_owned(), servers.about(name, caller).await.map(|about| about.tools))
    });
    let (mut catalog, mut failed) = (Catalog::default(), Vec::new());
    for (name, tools) in futures::future::join_all(lists).await {
        match tools {
            Ok(tools) => drop(catalog.servers.insert(name, tools)),
            Err(why) => failed.push((name, why)),
        }
    }
    (catalog, failed)
}

impl Runtime {
    /// The tools as a run to `to` stores them, encoded again only when a server's list has changed.
    pub(crate) fn kept_catalog(&self, to: &str, catalog: &Catalog) -> Kept {
        let mut known = self.0.catalogs.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |last: &Catalog| {
            last.agents == catalog.agents
                && last.servers.values().zip(catalog.servers.values()).all(|(a, b)| Arc::ptr_eq(a, b))
        };
        match known.get(to).filter(|(last, _)| is_same(last)) {
            Some((_, kept)) => kept.clone(),
            None => {
                known.entry(to.into()).insert_entry((catalog.clone(), Kept::new(catalog))).get().1.clone()
            }
        }
    }

    /// An agent that is down holds up no run: it may not be needed, or be back by then, or have a fallback.
    async fn card(&self, name: &str) -> Option<(String, Card)> {
        let read = |card: &convoke_a2a::card::Card| {
            let skills = card
                .skills()
                .filter(|(_, about)| *about != card.description())
                .map(|(name, about)| format!(" {name}: {about}"));
            let description = card.description().to_owned() + &skills.collect::<String>();
            let input = card.input().filter(|schema| schema.to_string().len() <= 8 * CARD_CHARS);
            Card {
                description: self.mask(clip(&description, CARD_CHARS).into()),
                input: input.map(|schema| Schema::new(self.0.cluster.secrets.mask_value(schema.clone()))),
            }
        };
        Some((name.into(), self.peer(name).ok()?.card(read).await.ok()?))
    }

    /// A new run is refused if it names a tool that does not exist. One under way is told so when it calls.
    pub(crate) async fn preflight(
        &self,
        kept: &Definitions,
        request: &Request,
        is_new: bool,
        share: &Share,
    ) -> Result<Catalog, Error> {
        let (shared, reach) = (&self.0, kept.reach_for([request.to.as_str()], |name| share.takes(name)));
        // A planner is shown the cards of agents that other workers call.
        let remotes = kept.reach([request.to.as_str()]).remotes;
        let servers: BTreeSet<_> = reach.tools.iter().map(|(_, tool)| tool.server.as_str()).collect();
        reach.models.iter().try_for_each(|name| shared.models.check(name)).map_err(Error::Unset)?;
        servers.iter().try_for_each(|name| shared.servers.check(name)).map_err(Error::Unset)?;
        for name in &reach.remotes {
            if let Some(why) = shared.cluster.peers.get(*name).and_then(|peer| peer.unusable.as_ref()) {
                return Err(Error::Unset(format!("the agent `{name}` cannot be used: {why}")));
            }
        }
        let ready = async {
            let ((mut catalog, failed), cards) = tokio::join!(
                catalog(&shared.servers, request.account(), servers.iter().copied()),
                futures::future::join_all(remotes.iter().map(|name| self.card(name)))
            );
            catalog.agents = cards.into_iter().flatten().collect();
            if !failed.is_empty() {
                return Err(Error::Unready(
                    self.mask(failed.into_iter().map(|(_, why)| why).collect::<Vec<_>>().join("\n")),
                ));
            }
            let absent = reach
                .tools
                .iter()
                .find(|(_, tool)| is_new && catalog.matching(std::slice::from_ref(tool)).is_empty());
            if let Some((user, tool)) = absent {
                let there = listed(catalog.of_server(&tool.server).iter().map(|tool| &tool.name.name));
                return Err(Error::Unset(self.mask(format!(
                    "`{user}` uses {tool}, and that server has no such tool. Its tools: {there}"
                ))));
            }
            for name in &reach.models {
                let tell = |progress| self.tell(Notice::Progress(None, progress));
                shared.models.prepare(name, &tell).await.map_err(|why| Error::Unready(self.mask(why)))?;
            }
            Ok(catalog)
        };
        shared.stop.run_until_cancelled(ready).await.unwrap_or(Err(Error::Stopped))
    }
}
