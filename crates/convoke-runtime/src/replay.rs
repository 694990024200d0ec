//! Runs today's definitions against a recorded run's replies, calling nothing, to find the first difference.
//!
//! The journal holds no prompts. So the run's own definitions are played beside today's, and supply them.

mod rehearsal;
mod step;

use crate::{Error, Runtime};
use convoke_core::definition::Definitions;
use convoke_core::prompt::{Message, Prompt};
use convoke_core::tool::Catalog;
use convoke_core::{Assignment, Event, RunId, TaskId};
use convoke_models::Models;
use convoke_spec::Cluster;
use convoke_store::{Record, Store};
use futures::future::BoxFuture;
use rehearsal::Rehearsal;
use serde::Serialize;
use std::sync::Arc;

#[derive(Debug, Serialize)]
pub struct Replay {
    pub run: RunId,
    /// The replies that were played before the end or the difference.
    pub replies: usize,
    pub difference: Option<Difference>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    /// The recorded event at which it shows.
    pub seq: i64,
    pub task: TaskId,
    pub agent: String,
    /// `prompt`, or `step` for what the task does.
    pub kind: &'static str,
    pub recorded: String,
    pub today: String,
}

pub fn replay<'a>(
    cluster: &'a Cluster,
    store: &'a Store,
    run: &'a RunId,
    with_prompts: bool,
) -> BoxFuture<'a, Result<Replay, Error>> {
    Box::pin(async move {
        let ((kept, catalog), journal) = (store.beginnings(run).await?, store.events(run, 0).await?);
        let [
            Record { event: Event::RunStarted { request }, .. },
            Record { event: Event::TaskCreated { assignment }, .. },
            ..,
        ] = &journal[..]
        else {
            return Err(convoke_store::Error::Damaged(format!("run {run} has no beginning")).into());
        };
        let work = cluster.definitions.work(&request.to);
        let work = work.ok_or_else(|| {
            Error::Usage(format!("run {run} was for `{}`, which the file no longer has", request.to))
        })?;
        let root = |work| Assignment { work, ..Assignment::clone(assignment) };
        let models = Models::new(&cluster.models);
        let context = |model: &str| models.context(model);
        let mut today = Rehearsal::new(
            run,
            request,
            root(work),
            cluster.definitions.clone(),
            as_today(&catalog, cluster),
            &context,
        );
        let then = kept.work(&request.to).filter(|_| with_prompts);
        let mut then =
            then.map(|work| Rehearsal::new(run, request, root(work), Arc::new(kept), catalog, &context));
        let mut replies = 0;
        for (position, Record { seq, task, agent, event, .. }) in journal.iter().enumerate() {
            let recorded = then.as_mut().map(|then| then.follow(&journal, position));
            // A limit that was raised while the run was under way is not among its definitions.
            then.take_if(|_| matches!(recorded, Some(Err(_))));
            let (kind, task, recorded, today) = match (today.follow(&journal, position), recorded) {
                (Err((task, recorded, today)), _) => ("step", task, recorded, today),
                (Ok(Some(new)), Some(Ok(Some(old)))) if shown(&old) != shown(&new) => {
                    ("prompt", task.clone(), shown(&old), shown(&new))
                }
                _ => {
                    replies += usize::from(today.took_reply(event));
                    continue;
                }
            };
            let agent = journal
                .iter()
                .find(|record| record.task == task)
                .map_or(agent, |record| &record.agent)
                .clone();
            return Ok(Replay {
                run: run.clone(),
                replies,
                difference: Some(Difference { seq: *seq, task, agent, kind, recorded, today }),
            });
        }
        Ok(Replay { run: run.clone(), replies, difference: None })
    })
}

/// Gives `each` the prompt that every model reply in the journal answered, and then the prompts that are still out,
/// with no record. It stops where the journal can no longer be followed, as after a limit was raised.
pub(crate) fn prompts(
    models: &Models,
    (kept, catalog): (Arc<Definitions>, Catalog),
    journal: &[Record],
    only_new_messages: bool,
    mut each: impl FnMut(&TaskId, Option<&Record>, &Prompt),
) {
    let [
        Record { run, event: Event::RunStarted { request }, .. },
        Record { event: Event::TaskCreated { assignment }, .. },
        ..,
    ] = journal
    else {
        return;
    };
    let context = |model: &str| models.context(model);
    let mut rehearsal = Rehearsal::new(run, request, Assignment::clone(assignment), kept, catalog, &context);
    rehearsal.only_new_messages = only_new_messages;
    for (position, record) in journal.iter().enumerate() {
        match rehearsal.follow(journal, position) {
            Ok(prompt) => prompt.iter().for_each(|prompt| each(&record.task, Some(record), prompt)),
            Err(_) => return,
        }
    }
    rehearsal.unanswered(journal).for_each(|(task, prompt)| each(task, None, prompt));
}

impl Runtime {
    /// The prompt that the event `seq` of `task` answered or, if there is no such event, the one that the
    /// task has out.
    pub fn prompt<'a>(
        &'a self,
        run: &'a RunId,
        task: &'a TaskId,
        seq: i64,
    ) -> BoxFuture<'a, Result<Option<Prompt>, Error>> {
        Box::pin(async move {
            let ((kept, catalog), journal) =
                (self.0.store.beginnings(run).await?, self.0.store.events(run, 0).await?);
            let mut found = None;
            prompts(&self.0.models, (kept.into(), catalog), &journal, false, |of, record, prompt| {
                if found.is_none() && of == task && record.is_none_or(|record| record.seq >= seq) {
                    found = Some(prompt.clone());
                }
            });
            Ok(found)
        })
    }
}

/// The recorded tools, under today's rules and descriptions.
fn as_today(recorded: &Catalog, cluster: &Cluster) -> Catalog {
    let servers = recorded.servers.iter().filter_map(|(name, tools)| {
        let server = cluster.servers.get(name)?;
        Some((name.clone(), tools.iter().map(|tool| tool.clone().under(server)).collect()))
    });
    Catalog { servers: servers.collect(), agents: recorded.agents.clone() }
}

/// A prompt as lines to compare.
fn shown(prompt: &Prompt) -> String {
    let mut text = format!("[system]\n{}\n", prompt.system);
    for tool in &prompt.tools {
        text += &format!("[tool {}]\n{}\n{}\n", tool.name, tool.description, tool.parameters);
    }
    for message in &prompt.messages {
        match message {
            Message::User(said) => text += &format!("[user]\n{said}\n"),
            Message::Results(results) => results
                .iter()
                .for_each(|result| text += &format!("[result of {}]\n{}\n", result.name, result.shown())),
            // These are the recording's own, and the same on both sides.
            Message::Assistant(_) | Message::Images(_) => {}
        }
    }
    text
}
