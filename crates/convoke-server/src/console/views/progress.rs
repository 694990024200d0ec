//! What a run's events say beyond its tasks' states: the calls under way, a pending cancel, and what has been undone.

use convoke_analysis::outline::Step;
use convoke_core::config::tool::Rule;
use convoke_core::{CallId, Event, State, TaskId};
use convoke_store::{Record, Run};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashSet};

#[derive(Serialize)]
pub(super) struct Call {
    pub(super) task: TaskId,
    pub(super) tool: String,
    is_write: bool,
    pub(super) state: State,
}

#[derive(Default)]
pub(super) struct Progress {
    /// In the order in which they were sent.
    pub(super) calls: Vec<Call>,
    undone: HashSet<String>,
    is_canceled: bool,
}

impl Progress {
    pub(super) fn of(events: &[Record]) -> Progress {
        let mut progress = Progress::default();
        let mut open = BTreeMap::<(&TaskId, &CallId), usize>::new();
        for Record { task, event, .. } in events {
            let (call, state) = match event {
                Event::CallStarted { call, tool, rule, resumed: false, .. } => {
                    let started = Call {
                        task: task.clone(),
                        tool: tool.to_string(),
                        is_write: *rule > Rule::Read,
                        state: State::Running,
                    };
                    // A call that is sent again after a crash keeps its place.
                    if *open.entry((task, call)).or_insert(progress.calls.len()) == progress.calls.len() {
                        progress.calls.push(started);
                    }
                    continue;
                }
                Event::CallEnded { call, error: None, .. } => (call, State::Completed),
                Event::CallEnded { call, .. } | Event::CallLost { call, .. } => (call, State::Failed),
                Event::CallTakenBack { call } => (call, State::Canceled),
                // A read that is abandoned has no event of its own.
                Event::TaskEnded { .. } => {
                    for (_, position) in open.extract_if(.., |(own, _), _| *own == task) {
                        progress.calls[position].state = State::Canceled;
                    }
                    continue;
                }
                Event::UndoEnded { child, undone: true } => {
                    progress.undone.insert(child.to_string());
                    continue;
                }
                Event::CancelRequested { .. } | Event::Reopened { .. } if task.is_root() => {
                    progress.is_canceled = matches!(event, Event::CancelRequested { .. });
                    continue;
                }
                _ => continue,
            };
            if let Some(position) = open.remove(&(task, call)) {
                progress.calls[position].state = state;
            }
        }
        progress
    }

    /// Whether the task, or a step that it is part of, has been undone.
    pub(super) fn is_undone(&self, task: &TaskId) -> bool {
        task.lineage().any(|id| self.undone.contains(id))
    }

    /// The name of the step's state, or `undone`.
    pub(super) fn state_of(&self, step: &Step) -> &'static str {
        let is_undone = !step.tasks.is_empty() && step.tasks.iter().all(|task| self.is_undone(task));
        if is_undone { "undone" } else { step.state.as_str() }
    }

    /// If the run is canceled and has not ended, this names the writes that it waits for.
    pub(super) fn cancellation(&self, run: &Run) -> Option<Value> {
        let writes = self.calls.iter().filter(|call| call.is_write && call.state == State::Running);
        (self.is_canceled && run.ended.is_none())
            .then(|| json!({"writes": writes.map(|call| &call.tool).collect::<Vec<_>>()}))
    }
}
