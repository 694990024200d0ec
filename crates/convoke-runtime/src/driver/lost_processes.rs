//! Tells a run's agents of the background processes that ended with the Convoke process that had started them.

use super::Driver;
use convoke_core::config::tool::{START_PROCESS, STOP_PROCESS};
use convoke_core::data::text::listed;
use convoke_core::{Event, ProcessName, TaskId, Work};
use convoke_spec::Cluster;
use convoke_store::Record;
use std::collections::{BTreeSet, HashMap};

/// The processes that the journal shows as running.
pub(super) fn running_processes(journal: &[Record], cluster: &Cluster) -> BTreeSet<ProcessName> {
    let mut calls = HashMap::new();
    let mut running = BTreeSet::new();
    for Record { task, event, .. } in journal {
        match event {
            Event::CallStarted { call, tool, .. }
                if [START_PROCESS, STOP_PROCESS].contains(&&*tool.name)
                    && cluster.servers.get(&tool.server).is_some_and(|server| server.is_shell()) =>
            {
                calls.insert((task, call), &tool.server);
            }
            Event::CallEnded { call, value, .. } => {
                if let Some((server, name)) = calls.remove(&(task, call)).zip(value["name"].as_str()) {
                    let process = ProcessName { server: server.clone(), name: name.into() };
                    if value["running"] == true {
                        running.insert(process);
                    } else {
                        running.remove(&process);
                    }
                }
            }
            Event::ProcessesLost { processes } => running.retain(|process| !processes.contains(process)),
            _ => {}
        }
    }
    running
}

impl Driver<'_> {
    /// A server that this process has not started belongs to another worker, which still has its processes.
    pub(super) fn report_lost_processes(&mut self, running: BTreeSet<ProcessName>) {
        let servers = &self.runtime.shared.servers;
        let here =
            servers.existing_environment(self.lease.run()).map(|own| own.process_names()).unwrap_or_default();
        let is_lost =
            |process: &ProcessName| !here.contains(process) && servers.known_tools(&process.server).is_some();
        let processes: Vec<_> = running.into_iter().filter(is_lost).collect();
        if processes.is_empty() {
            return;
        }
        let names = listed(processes.iter().map(|process| &process.name));
        let message = format!("these background processes ended when Convoke stopped: {names}");
        self.record(&TaskId::root(), Event::Warned { message });
        let is_told =
            |id: &&TaskId| id.is_root() || matches!(self.tasks[*id].assignment().work, Work::Agent(_));
        for task in self.tasks.keys().filter(is_told).cloned().collect::<BTreeSet<_>>() {
            self.record(&task, Event::ProcessesLost { processes: processes.clone() });
        }
    }
}
