//! Probes the cluster's MCP servers and remote agents in the background, and remembers the results.

use crate::service::{LoadedCluster, Service, lock};
use convoke_core::{Millis, Time};
use convoke_runtime::doctor::Finding;
use convoke_runtime::{StoreLocation, remove_abandoned_copies};
use convoke_store::now;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::{AbortHandle, JoinSet};

/// A dependency that takes longer than this to answer a probe is shown as down, until it answers.
const SLOW_PROBE: Duration = Duration::from_secs(5);

/// The kind (`server` or `agent`) and the name of something that is probed.
type ProbeTarget = (&'static str, String);

/// What `/readyz`, `/metrics` and the console report about the cluster's dependencies.
#[derive(Default)]
pub(crate) struct Health {
    latest: BTreeMap<ProbeTarget, Probe>,
    /// The state of each channel and each address of `notify`, as the work on it has found it.
    pub(crate) reported: BTreeMap<ProbeTarget, Probe>,
    /// Why the cluster file on disk is not the one in use.
    pub(crate) reload_error: Option<String>,
}

/// What one probe found, and when.
pub(crate) struct Probe {
    pub(crate) findings: Vec<Finding>,
    pub(crate) started: Time,
    pub(crate) length: Millis,
}

impl Health {
    /// The latest probes, with servers before agents.
    pub(crate) fn probes(&self) -> impl Iterator<Item = &Probe> {
        let (servers, agents): (Vec<_>, Vec<_>) =
            self.latest.iter().partition(|((kind, _), _)| *kind == "server");
        servers.into_iter().chain(agents).chain(&self.reported).map(|(_, probe)| probe)
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.probes().flat_map(|probe| &probe.findings)
    }
}

/// Each server and agent is probed in its own task, so that one that hangs does not delay the others.
pub(crate) async fn probe_periodically(service: Service) {
    let mut reloads = service.subscribe_to_reloads();
    let mut probes = JoinSet::new();
    let mut handles: HashMap<ProbeTarget, AbortHandle> = HashMap::new();
    loop {
        let current = reloads.borrow_and_update().clone();
        // Register again, since a reload may change which workflows this process takes.
        if let Err(error) = current.runtime.register_worker().await {
            // If the store is down, `poll_due_runs` reports that.
            tracing::debug!(error = error.to_string(), "the worker could not be registered again");
        }
        current.runtime.close_connections_of_ended_runs().await;
        let copies = StoreLocation::of(&service.store).workspaces();
        tokio::task::spawn_blocking(move || remove_abandoned_copies(&copies));
        let targets = current.runtime.probe_targets().await;
        lock(&service.health).latest.retain(|target, _| targets.contains(target));
        while probes.try_join_next().is_some() {}
        for target in targets {
            if handles.get(&target).is_none_or(AbortHandle::is_finished) {
                let handle = probes.spawn(probe_once(service.clone(), current.clone(), target.clone()));
                handles.insert(target, handle);
            }
        }
        let interval = current.settings().probe;
        drop(current);
        let was_reloaded = tokio::time::timeout(interval.into(), reloads.changed()).await.is_ok();
        if was_reloaded {
            probes.abort_all();
            handles.clear();
        }
    }
}

async fn probe_once(service: Service, current: Arc<LoadedCluster>, (kind, name): ProbeTarget) {
    let started = now();
    let mut probe = current.runtime.probe(kind, &name);
    let findings = match tokio::time::timeout(SLOW_PROBE, &mut probe).await {
        Ok(findings) => findings,
        Err(_) => {
            let reason = format!("the {kind} `{name}` has not answered for {} seconds", SLOW_PROBE.as_secs());
            let finding = Finding { kind, name: name.clone(), result: Err(reason) };
            record_findings(&service, (kind, name.clone()), started, vec![finding]);
            probe.await
        }
    };
    record_findings(&service, (kind, name.clone()), started, findings);
    if kind == "agent" {
        // Someone may have answered the remote agent's questions over there.
        for item in service.store.inbox_of_agent(&name).await.unwrap_or_default() {
            if let Err(error) = current.runtime.withdraw_if_settled(&item).await {
                // The next probe tries again.
                tracing::debug!(item = %item.id, error = error.to_string(), "an item could not be withdrawn");
            }
        }
    }
}

/// Stores a probe's results.
fn record_findings(service: &Service, target: ProbeTarget, started: Time, findings: Vec<Finding>) {
    let probe = Probe { findings, started, length: now().since(started) };
    replace_probe(&mut lock(&service.health).latest, target, probe);
}

impl Service {
    /// Records whether a channel or an address of `notify` works.
    pub(crate) fn report_health(&self, kind: &'static str, name: &str, result: Result<String, String>) {
        let result = result.map_err(|why| self.current().cluster().secrets.mask(why));
        let probe = Probe {
            findings: vec![Finding { kind, name: name.into(), result }],
            started: now(),
            length: Millis(0),
        };
        replace_probe(&mut lock(&self.health).reported, (kind, name.into()), probe);
    }
}

/// Logs the findings that have changed.
fn replace_probe(probes: &mut BTreeMap<ProbeTarget, Probe>, target: ProbeTarget, probe: Probe) {
    let previous = probes.get(&target).map_or(&[][..], |probe| &probe.findings);
    for Finding { kind, name, result } in probe.findings.iter().filter(|finding| !previous.contains(finding))
    {
        match result {
            Ok(via) => tracing::info!(kind, name, via, "reachable"),
            Err(error) => tracing::warn!(kind, name, error, "not reachable"),
        }
    }
    probes.insert(target, probe);
}
