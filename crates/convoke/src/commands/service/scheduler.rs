//! Chooses what schedules a server's runs: the process itself, or Temporal if the build includes it.

use crate::arguments;
use crate::context::CommandContext;
use crate::exit::{CommandError, CommandResult};
use convoke_core::data::text::listed;
use convoke_runtime::SchedulerContext;
use convoke_spec::Cluster;
use convoke_store::WorkerAgents;
use std::collections::BTreeSet;
use wildmatch::WildMatch;

/// What decides which process drives a run, and when.
pub(crate) enum Scheduler {
    InProcess,
    #[cfg(feature = "temporal")]
    Temporal(Box<convoke_temporal::Temporal>),
}

impl Scheduler {
    pub(crate) fn new(
        context: &CommandContext,
        flags: &arguments::TemporalFlags,
    ) -> CommandResult<Scheduler> {
        match flags.address.as_deref().map(str::trim) {
            None | Some("") => Ok(Scheduler::InProcess),
            _ if context.store_address.url.is_none() => Err(CommandError::usage(
                "`--temporal` needs a store that all machines share. Give `--store` a postgres:// URL",
            )),
            #[cfg(feature = "temporal")]
            _ => Ok(Scheduler::Temporal(
                convoke_temporal::Temporal::new(flags.variables()).map_err(CommandError::usage)?.into(),
            )),
            #[cfg(not(feature = "temporal"))]
            _ => Err(CommandError::usage(
                "this build has no Temporal. Build or install Convoke with `--features temporal`",
            )),
        }
    }

    /// Tests the connection to Temporal, if it is in use. The result is that of a `doctor` finding.
    pub(crate) async fn probe(&self) -> Option<Result<String, String>> {
        match self {
            Scheduler::InProcess => None,
            #[cfg(feature = "temporal")]
            Scheduler::Temporal(temporal) => Some(temporal.probe().await.map_err(|error| error.to_string())),
        }
    }

    /// Resolves the `--agents` patterns into the agents and the task queue that this worker serves. Returns `None`
    /// without Temporal, where every process serves all agents.
    pub(crate) async fn worker_agents(
        &self,
        context: &CommandContext,
        cluster: &Cluster,
        patterns: &[String],
    ) -> CommandResult<Option<WorkerAgents>> {
        if matches!(self, Scheduler::InProcess) {
            return if patterns.is_empty() {
                Ok(None)
            } else {
                Err(CommandError::usage("`--agents` needs `--temporal`"))
            };
        }
        let names = || cluster.definitions.names();
        let mut named = BTreeSet::new();
        for pattern in patterns.iter().map(|pattern| pattern.trim()) {
            let matching: Vec<_> = names().filter(|name| WildMatch::new(pattern).matches(name)).collect();
            if matching.is_empty() {
                let all = listed(names());
                return Err(CommandError::usage(format!(
                    "`--agents` names `{pattern}`, and the cluster has only {all}"
                )));
            }
            named.extend(matching.into_iter().map(String::from));
        }
        let queue = Some(context.store().await?.queue_for(&named).await?);
        Ok(Some(WorkerAgents { named, queue, ..WorkerAgents::default() }))
    }

    /// Runs Temporal's scheduler until the server stops. It returns at once if the process schedules its own runs.
    pub(crate) async fn schedule(self, handover: Option<SchedulerContext>) {
        match (self, handover) {
            #[cfg(feature = "temporal")]
            (Scheduler::Temporal(temporal), Some(handover)) => temporal.schedule(handover).await,
            (_, handover) => drop(handover),
        }
    }
}
