//! Replays a recorded run under the current definitions, to find the first point where they behave differently.
//! The replies of models and tools come from the journal, so nothing is called.
//!
//! The journal holds no prompts. They are rebuilt by simulating the run under the definitions that it started with.

mod action;
mod simulation;
pub mod survey;

use convoke_core::config::definition::Definitions;
use convoke_core::config::tool::Catalog;
use convoke_core::prompt::{Message, Prompt};
use convoke_core::{Assignment, Event, RunId, TaskId};
use convoke_models::Models;
use convoke_spec::Cluster;
use convoke_store::{Record, Store};
use futures::future::BoxFuture;
use serde::Serialize;
use simulation::{Mismatch, Simulation};
use std::sync::Arc;

/// The result of replaying a run.
#[derive(Debug, Serialize)]
pub struct Replay {
    pub run: RunId,
    /// How many recorded replies were used before the run ended or a difference was found.
    pub replies: usize,
    pub difference: Option<Difference>,
}

/// The first point where the current definitions depart from the recording.
#[derive(Debug, Serialize)]
pub struct Difference {
    /// The sequence number of the recorded event that shows the difference.
    pub seq: i64,
    pub task: TaskId,
    pub agent: String,
    pub kind: DifferenceKind,
    /// The prompt or the action in the recording.
    pub recorded: String,
    /// The prompt or the action under the current definitions.
    pub today: String,
}

/// What it is that differs from the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum DifferenceKind {
    /// The task sends its model a different prompt.
    #[serde(rename = "prompt")]
    Prompt,
    /// The task does something else.
    #[serde(rename = "step")]
    Action,
}

/// Why a run cannot be replayed.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    /// The run's agent or workflow was removed from the cluster file.
    #[error("run {run} was for `{target}`, which the file no longer has")]
    TargetRemoved { run: RunId, target: String },
    #[error(transparent)]
    Store(#[from] convoke_store::Error),
}

/// Replays a run. Without `compare_prompts`, only the actions of tasks are compared.
pub fn replay<'a>(
    cluster: &'a Cluster,
    store: &'a Store,
    run: &'a RunId,
    compare_prompts: bool,
) -> BoxFuture<'a, Result<Replay, ReplayError>> {
    Box::pin(async move {
        let (definitions, catalog) = store.definitions_of_run(run).await?;
        let journal = store.events(run, 0).await?;
        let [
            Record { event: Event::RunStarted { request }, .. },
            Record { event: Event::TaskCreated { assignment }, .. },
            ..,
        ] = &journal[..]
        else {
            return Err(convoke_store::Error::Damaged(format!("run {run} has no beginning")).into());
        };
        let Some(work) = cluster.definitions.work(&request.to) else {
            return Err(ReplayError::TargetRemoved { run: run.clone(), target: request.to.clone() });
        };
        let root = |work| Assignment { work, ..Assignment::clone(assignment) };
        let models = Models::new(&cluster.models);
        let context_size = |model: &str| models.context_window(model);
        let mut current = Simulation::new(
            run,
            request,
            root(work),
            cluster.definitions.clone(),
            with_current_settings(&catalog, cluster),
            &context_size,
        );
        let mut original = None;
        if compare_prompts && let Some(work) = definitions.work(&request.to) {
            original = Some(Simulation::new(
                run,
                request,
                root(work),
                Arc::new(definitions),
                catalog,
                &context_size,
            ));
        }

        let mut replies = 0;
        for (position, record) in journal.iter().enumerate() {
            let recorded_prompt = match original.as_mut().map(|original| original.follow(&journal, position))
            {
                Some(Ok(prompt)) => prompt,
                // The original definitions can depart from the journal too, because they lack any limit that was
                // raised during the run. From there on, prompts cannot be compared.
                Some(Err(_)) => {
                    original = None;
                    None
                }
                None => None,
            };
            let found = match current.follow(&journal, position) {
                Err(mismatch) => Some((DifferenceKind::Action, mismatch)),
                Ok(prompt) => prompt_mismatch(&record.task, recorded_prompt, prompt)
                    .map(|mismatch| (DifferenceKind::Prompt, mismatch)),
            };
            if let Some((kind, Mismatch { task, recorded, current: today })) = found {
                let agent = journal.iter().find(|other| other.task == task).unwrap_or(record).agent.clone();
                let difference = Difference { seq: record.seq, task, agent, kind, recorded, today };
                return Ok(Replay { run: run.clone(), replies, difference: Some(difference) });
            }
            if current.used_reply(&record.event) {
                replies += 1;
            }
        }
        Ok(Replay { run: run.clone(), replies, difference: None })
    })
}

/// Returns the two prompts as text, if both exist and they differ.
fn prompt_mismatch(task: &TaskId, recorded: Option<Prompt>, current: Option<Prompt>) -> Option<Mismatch> {
    let recorded = prompt_text(&recorded?);
    let current = prompt_text(&current?);
    if recorded == current {
        return None;
    }
    Some(Mismatch { task: task.clone(), recorded, current })
}

/// Rebuilds the prompts of a run.
///
/// `visit` gets each prompt with the record of its reply, and then each unanswered prompt with `None`. This stops
/// early if the simulation departs from the journal, as it does after a limit was raised.
pub(crate) fn visit_prompts(
    models: &Models,
    definitions: Arc<Definitions>,
    catalog: Catalog,
    journal: &[Record],
    only_new_messages: bool,
    mut visit: impl FnMut(&TaskId, Option<&Record>, &Prompt),
) {
    let [
        Record { run, event: Event::RunStarted { request }, .. },
        Record { event: Event::TaskCreated { assignment }, .. },
        ..,
    ] = journal
    else {
        return;
    };
    let context_size = |model: &str| models.context_window(model);
    let root = Assignment::clone(assignment);
    let mut simulation = Simulation::new(run, request, root, definitions, catalog, &context_size);
    simulation.only_new_messages = only_new_messages;
    for (position, record) in journal.iter().enumerate() {
        match simulation.follow(journal, position) {
            Ok(Some(prompt)) => visit(&record.task, Some(record), &prompt),
            Ok(None) => {}
            Err(_) => return,
        }
    }
    for (task, prompt) in simulation.unanswered_prompts(journal) {
        visit(task, None, prompt);
    }
}

/// Rebuilds the prompt for the task's first model reply at or after the event `seq`. If there is no such reply, it
/// returns the prompt that the task is waiting on.
pub fn find_prompt<'a>(
    store: &'a Store,
    models: &'a Models,
    run: &'a RunId,
    task: &'a TaskId,
    seq: i64,
) -> BoxFuture<'a, convoke_store::Result<Option<Prompt>>> {
    Box::pin(async move {
        let (definitions, catalog) = store.definitions_of_run(run).await?;
        let journal = store.events(run, 0).await?;
        let mut found = None;
        visit_prompts(models, Arc::new(definitions), catalog, &journal, false, |sender, reply, prompt| {
            if found.is_none() && sender == task && reply.is_none_or(|reply| reply.seq >= seq) {
                found = Some(prompt.clone());
            }
        });
        Ok(found)
    })
}

/// The recorded tools, with the rules and descriptions that the cluster file gives them now.
fn with_current_settings(recorded: &Catalog, cluster: &Cluster) -> Catalog {
    let servers = recorded.servers.iter().filter_map(|(name, tools)| {
        let server = cluster.servers.get(name)?;
        Some((name.clone(), tools.iter().map(|tool| tool.clone().with_settings(server)).collect()))
    });
    Catalog { servers: servers.collect(), agents: recorded.agents.clone() }
}

/// Renders a prompt as lines for a diff.
fn prompt_text(prompt: &Prompt) -> String {
    let mut text = format!("[system]\n{}\n", prompt.system);
    for tool in &prompt.tools {
        text += &format!("[tool {}]\n{}\n{}\n", tool.name, tool.description, tool.parameters);
    }
    for message in &prompt.messages {
        match message {
            Message::User(content) => text += &format!("[user]\n{content}\n"),
            Message::Results(results) => {
                for result in results.iter() {
                    text += &format!("[result of {}]\n{}\n", result.name, result.display_text());
                }
            }
            // These come from the recording, so they are the same on both sides.
            Message::Assistant(_) | Message::Images(_) => {}
        }
    }
    text
}
