//! Finds the writes that an edit or a regeneration might repeat, so that the new run asks before it does.

use super::branches::{LaterWork, MAX_RUNS};
use super::journal::{read_request, visit_events};
use convoke_core::config::definition::{Definitions, Work};
use convoke_core::config::tool::{Catalog, Rule};
use convoke_core::journal::remote::send_tool;
use convoke_core::{Event, RunId};
use convoke_store::{Result, Run, Store};
use std::collections::{BTreeSet, HashSet};

const EVERY_TOOL: &str = "*";

/// The runs that a request replaces, reduced to the tools that they wrote with.
pub(super) struct ReplacedWork<'a> {
    store: &'a Store,
    seen: HashSet<RunId>,
    tools: BTreeSet<String>,
    /// Some of the work is unfinished or was not read, so it may write with any tool.
    is_unknown: bool,
}

impl<'a> ReplacedWork<'a> {
    pub(super) fn new(store: &'a Store) -> ReplacedWork<'a> {
        ReplacedWork { store, seen: HashSet::new(), tools: BTreeSet::new(), is_unknown: false }
    }

    /// Adds the tools that an earlier turn of the conversation still had to ask about.
    pub(super) fn add_patterns(&mut self, patterns: Vec<String>) {
        self.tools.extend(patterns);
    }

    /// Adds the whole run, unless a part of it has been added already.
    pub(super) async fn add_run(&mut self, id: &RunId) -> Result<()> {
        if !self.is_unknown && !self.seen.contains(id) {
            let run = self.store.run(id).await?;
            self.add_events(&run, 0).await?;
        }
        Ok(())
    }

    pub(super) async fn add_later_work(&mut self, work: &LaterWork) -> Result<()> {
        for (run, seq) in work {
            self.add_events(run, *seq).await?;
        }
        Ok(())
    }

    async fn add_events(&mut self, run: &Run, seq: i64) -> Result<()> {
        self.seen.insert(run.run.clone());
        if !run.state.is_final() || self.seen.len() > MAX_RUNS as usize {
            self.is_unknown = true;
        }
        if self.is_unknown {
            return Ok(());
        }
        let tools = &mut self.tools;
        visit_events(self.store, &run.run, seq, |event| tools.extend(write_name(event))).await
    }

    /// The new run's `confirm_writes`.
    pub(super) fn into_patterns(self) -> Vec<String> {
        if self.is_unknown { vec![EVERY_TOOL.into()] } else { self.tools.into_iter().collect() }
    }
}

/// The name of the write that an event records. A write counts once it is sent, since one that failed or got no reply
/// may still have happened.
fn write_name(event: &Event) -> Option<String> {
    match event {
        Event::CallStarted { tool, rule: Rule::Write | Rule::Ask, .. } => Some(tool.to_string()),
        Event::Emitted { event, .. } => Some(Work::Emit(event.clone()).label()),
        _ => None,
    }
}

/// The `confirm_writes` for the turn after `run`: its own, without the tools that a person has approved since.
pub(super) async fn unconfirmed_writes(store: &Store, run: &RunId) -> crate::error::Result<Vec<String>> {
    let request = read_request(store, run).await?;
    let mut patterns = request.confirm_writes.clone();
    let mut next = Some(run.clone());
    while let Some(run) = next
        && !patterns.is_empty()
    {
        // These runs had the patterns, so each write that matches one was approved before it was sent.
        let mut approved = Vec::new();
        visit_events(store, &run, 0, |event| approved.extend(write_name(event))).await?;
        if !approved.is_empty() {
            let (definitions, catalog) = store.definitions_of_run(&run).await?;
            for name in &approved {
                patterns = without_write(patterns, name, &definitions, &catalog);
            }
        }
        next = store.run(&run).await?.next;
    }
    Ok(patterns)
}

/// A pattern cannot exclude a name, so a wildcard that covers the write is replaced by the rest of what it covers.
fn without_write(
    patterns: Vec<String>,
    name: &str,
    definitions: &Definitions,
    catalog: &Catalog,
) -> Vec<String> {
    let mut remaining: BTreeSet<String> = patterns.into_iter().collect();
    if remaining.remove(EVERY_TOOL) {
        remaining.extend(catalog.servers.keys().map(|server| format!("{server}.*")));
        let remotes = definitions.agents.iter().filter(|(_, agent)| agent.remote.is_some());
        remaining.extend(remotes.map(|(agent, _)| send_tool(agent).to_string()));
        let steps = definitions.workflows.values().flat_map(|workflow| workflow.steps.values());
        remaining
            .extend(steps.filter(|step| matches!(step.work, Work::Emit(_))).map(|step| step.work.label()));
    }
    if let Some((server, _)) = name.split_once('.')
        && remaining.remove(&format!("{server}.*"))
    {
        remaining.extend(catalog.of_server(server).iter().map(|other| other.name.to_string()));
    }
    remaining.remove(name);
    remaining.into_iter().collect()
}
