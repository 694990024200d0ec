//! Reopening a run that has ended, to do again what failed or the step that a person names.

use crate::{Error, Runtime};
use convoke_core::text::listed;
use convoke_core::{Rerun, RunId, State, TaskId, Work};
use convoke_store::TaskRow;
use std::collections::{BTreeMap, BTreeSet};

const AGAIN: &str = "A person has asked for this task to be done again. Do it afresh.";

impl Runtime {
    /// `step` is a step's id, or a task's. An item's id, such as `pay[2]`, names that item alone.
    pub async fn retry(&self, run: &RunId, step: Option<&str>, by: &str) -> Result<(), Error> {
        let store = &self.0.store;
        let tasks = store.tasks(run).await?;
        let Some(wanted) = step.map(str::trim) else {
            if tasks.iter().all(|task| matches!(task.state, State::Completed | State::Skipped)) {
                let refusal = format!("nothing in run {run} failed. Name a step to run again with `--step`");
                return Err(convoke_store::Error::Refused(refusal).into());
            }
            return Ok(store.retry(run, by, None, None).await?);
        };
        let root = tasks.iter().find(|task| task.id.as_str() == wanted && task.id.is_root());
        let (rerun, feedback) = match (find_step(run, &tasks, wanted), root) {
            (Ok(rerun), _) => (Some(rerun), None),
            (Err(error), None) => return Err(error),
            // The finished writes of a run that failed stand.
            (Err(_), Some(root)) if root.state != State::Completed => (None, None),
            (Err(_), Some(root)) => match store.beginnings(run).await?.0.work(&root.agent) {
                Some(Work::Workflow(_)) => {
                    (Some(Rerun { parent: TaskId::root(), step: None, item: None }), None)
                }
                _ => (None, Some(AGAIN.into())),
            },
        };
        Ok(store.retry(run, by, rerun, feedback).await?)
    }
}

fn find_step(run: &RunId, tasks: &[TaskRow], wanted: &str) -> Result<Rerun, Error> {
    let steps =
        || tasks.iter().filter_map(|task| Some((task.parent.as_ref()?, task.step.as_deref()?, &task.id)));
    let named = steps().filter_map(|(parent, step, id)| {
        let item = id.step().1;
        let is_this_task =
            id.as_str() == wanted || item.is_some_and(|item| wanted == format!("{step}[{item}]"));
        let is_its_step = step == wanted || parent.child(step).as_str() == wanted;
        (is_this_task || is_its_step).then(|| ((parent, step, item.filter(|_| is_this_task)), id))
    });
    let found: BTreeMap<_, _> = named.collect();
    match found.keys().collect::<Vec<_>>()[..] {
        [&(parent, step, item)] => Ok(Rerun { parent: parent.clone(), step: Some(step.into()), item }),
        [] => {
            let names: BTreeSet<_> = steps().map(|(_, step, _)| step).collect();
            Err(Error::Usage(format!(
                "run {run} has reached no step `{wanted}`. Its steps: {}",
                listed(names)
            )))
        }
        _ => {
            let ids = found.iter().map(|((parent, step, item), id)| match item {
                Some(_) => id.to_string(),
                None => parent.child(step).to_string(),
            });
            Err(Error::Usage(format!("several steps are named `{wanted}`. Give one of {}", listed(ids))))
        }
    }
}
