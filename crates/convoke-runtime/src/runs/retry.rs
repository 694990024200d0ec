//! Reopens a run that has ended, to repeat what failed or the step that a person names.

use crate::{Error, Runtime};
use convoke_core::data::text::listed;
use convoke_core::{Event, RepeatedWrite, Rerun, RunId, State, TaskId, Work, repeated_writes};
use convoke_store::{EventType, Record, TaskRow};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// What an agent is told when a person retries a run that it completed.
const REDO_FEEDBACK: &str = "A person has asked for this task to be done again. Do it afresh.";

/// A step of one task's plan or workflow, or a single `for_each` item of that step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StepRef<'a> {
    parent: &'a TaskId,
    step: &'a str,
    item: Option<usize>,
}

/// What a retry does again. The default is whatever failed.
#[derive(Default)]
struct RetryScope {
    rerun: Option<Rerun>,
    /// The root's agent has completed, and is asked to do its task again.
    is_afresh: bool,
}

const WORKSPACE_EVENTS: &[EventType] =
    &[EventType::WorkspaceMarked, EventType::WorkspaceSaved, EventType::WorkspaceUnmarked];

/// Whether the workspace was put back to before some of the run's work. What the mark's own commit saved is still there.
fn has_lost_files(events: &[Record]) -> bool {
    let mut since_mark = events.iter().rev().take_while(|record| record.event != Event::WorkspaceMarked);
    let mark = events.iter().rfind(|record| record.event == Event::WorkspaceMarked);
    since_mark.clone().any(|record| record.event == Event::WorkspaceUnmarked { is_restored: true })
        && since_mark.any(|record| {
            matches!(record.event, Event::WorkspaceSaved { .. })
                && mark.is_some_and(|mark| mark.time != record.time)
        })
}

impl Runtime {
    /// Reopens a run, without driving it. `step` is the id of a step or of a task. The id of an item, such as
    /// `pay[2]`, repeats only that item. With no `step`, whatever failed is repeated.
    pub async fn retry(&self, run: &RunId, step: Option<&str>, by: &str) -> Result<(), Error> {
        let RetryScope { rerun, is_afresh } = self.retry_scope(run, step).await?;
        let feedback = is_afresh.then(|| REDO_FEEDBACK.into());
        Ok(self.store().retry(run, by, rerun, feedback).await?)
    }

    /// The writes that [`Runtime::retry`] would make again. It changes nothing.
    pub async fn writes_of_retry(
        &self,
        run: &RunId,
        step: Option<&str>,
    ) -> Result<Vec<RepeatedWrite>, Error> {
        let RetryScope { rerun, is_afresh } = self.retry_scope(run, step).await?;
        let (definitions, _) = self.store().definitions_of_run(run).await?;
        let mut journal = HashMap::<_, Vec<_>>::new();
        for record in self.store().events(run, 0).await? {
            journal.entry(record.task).or_default().push(record.event);
        }
        Ok(repeated_writes(&journal, &definitions, rerun.as_ref(), is_afresh))
    }

    async fn retry_scope(&self, run: &RunId, step: Option<&str>) -> Result<RetryScope, Error> {
        let store = self.store();
        if has_lost_files(&store.events_of_types(run, WORKSPACE_EVENTS).await?) {
            let refusal = format!(
                "the files that run {run} made were removed when its changes were turned down. Start a new run"
            );
            return Err(convoke_store::Error::Refused(refusal).into());
        }
        let tasks = store.tasks(run).await?;
        let Some(wanted) = step.map(str::trim) else {
            if tasks.iter().all(|task| matches!(task.state, State::Completed | State::Skipped)) {
                let refusal = format!("nothing in run {run} failed. Name a step to run again with `--step`");
                return Err(convoke_store::Error::Refused(refusal).into());
            }
            return Ok(RetryScope::default());
        };
        let not_a_step = match find_step(run, &tasks, wanted) {
            Ok(rerun) => return Ok(RetryScope { rerun: Some(rerun), is_afresh: false }),
            Err(error) => error,
        };
        let Some(root) = tasks.iter().find(|task| task.id.as_str() == wanted && task.id.is_root()) else {
            return Err(not_a_step);
        };
        if root.state != State::Completed {
            // Only what failed is repeated, so that finished writes are not made twice.
            return Ok(RetryScope::default());
        }
        let (definitions, _) = store.definitions_of_run(run).await?;
        if matches!(definitions.work(&root.agent), Some(Work::Workflow(_))) {
            let all_steps = Rerun { parent: TaskId::root(), step: None, item: None };
            Ok(RetryScope { rerun: Some(all_steps), is_afresh: false })
        } else {
            Ok(RetryScope { rerun: None, is_afresh: true })
        }
    }
}

/// Finds the one step that `wanted` names, among those that the run has reached.
fn find_step(run: &RunId, tasks: &[TaskRow], wanted: &str) -> Result<Rerun, Error> {
    let mut step_names = BTreeSet::new();
    let mut matches = BTreeMap::new();
    for task in tasks {
        let (Some(parent), Some(step)) = (task.parent.as_ref(), task.step.as_deref()) else { continue };
        step_names.insert(step);
        let (_, item) = task.id.step();
        if task.id.as_str() == wanted || item.is_some_and(|item| wanted == format!("{step}[{item}]")) {
            matches.insert(StepRef { parent, step, item }, &task.id);
        } else if step == wanted || parent.child(step).as_str() == wanted {
            matches.insert(StepRef { parent, step, item: None }, &task.id);
        }
    }
    if matches.len() > 1 {
        let ids = matches.iter().map(|(found, task)| match found.item {
            Some(_) => task.to_string(),
            None => found.parent.child(found.step).to_string(),
        });
        return Err(Error::Usage(format!("several steps are named `{wanted}`. Give one of {}", listed(ids))));
    }
    match matches.into_keys().next() {
        Some(StepRef { parent, step, item }) => {
            Ok(Rerun { parent: parent.clone(), step: Some(step.into()), item })
        }
        None => Err(Error::Usage(format!(
            "run {run} has reached no step `{wanted}`. Its steps: {}",
            listed(step_names)
        ))),
    }
}
