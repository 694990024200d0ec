//! Choosing who schedules a server's runs: the process itself, or Temporal where the build has it.

use crate::arguments;
use crate::exit::{Outcome, Trouble};
use crate::place::Place;
use convoke_core::text::listed;
use convoke_runtime::Handover;
use convoke_spec::Cluster;
use convoke_store::Crew;
use std::collections::BTreeSet;
use wildmatch::WildMatch;

pub(super) enum Scheduler {
    Own,
    #[cfg(feature = "temporal")]
    Temporal(Box<convoke_temporal::Temporal>),
}

impl Scheduler {
    pub(super) fn new(place: &Place, flags: &arguments::Temporal) -> Outcome<Scheduler> {
        match flags.address.as_deref().map(str::trim) {
            None | Some("") => Ok(Scheduler::Own),
            _ if place.address.url.is_none() => Err(Trouble::usage(
                "`--temporal` needs a store that all machines share. Give `--store` a postgres:// URL",
            )),
            #[cfg(feature = "temporal")]
            _ => Ok(Scheduler::Temporal(
                convoke_temporal::Temporal::new(flags.variables()).map_err(Trouble::usage)?.into(),
            )),
            #[cfg(not(feature = "temporal"))]
            _ => Err(Trouble::usage(
                "this build has no Temporal. Build or install Convoke with `--features temporal`",
            )),
        }
    }

    /// What `doctor` says of Temporal, if it is named.
    pub(super) async fn probe(&self) -> Option<Result<String, String>> {
        match self {
            Scheduler::Own => None,
            #[cfg(feature = "temporal")]
            Scheduler::Temporal(temporal) => Some(temporal.probe().await),
        }
    }

    pub(super) async fn crew(
        &self,
        place: &Place,
        cluster: &Cluster,
        patterns: &[String],
    ) -> Outcome<Option<Crew>> {
        if matches!(self, Scheduler::Own) {
            return if patterns.is_empty() {
                Ok(None)
            } else {
                Err(Trouble::usage("`--agents` needs `--temporal`"))
            };
        }
        let (mut named, names) = (BTreeSet::new(), || cluster.definitions.names());
        for pattern in patterns.iter().map(|pattern| pattern.trim()) {
            let matching: Vec<_> = names().filter(|name| WildMatch::new(pattern).matches(name)).collect();
            if matching.is_empty() {
                let all = listed(names());
                return Err(Trouble::usage(format!(
                    "`--agents` names `{pattern}`, and the cluster has only {all}"
                )));
            }
            named.extend(matching.into_iter().map(String::from));
        }
        let queue = Some(place.store().await?.queue_for(&named).await?);
        Ok(Some(Crew { named, queue, ..Crew::default() }))
    }

    pub(super) async fn schedule(self, handover: Option<Handover>) {
        match (self, handover) {
            #[cfg(feature = "temporal")]
            (Scheduler::Temporal(temporal), Some(handover)) => temporal.schedule(handover).await,
            (_, handover) => drop(handover),
        }
    }
}
