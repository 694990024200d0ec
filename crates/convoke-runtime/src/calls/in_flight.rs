//! Tracks the calls that one run has in flight. Each call runs as a Tokio task.

use crate::calls::outcome::CallOutcome;
use convoke_core::TaskId;
use futures::FutureExt;
use std::collections::HashMap;
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};

/// The calls that a run has started and whose outcomes it has not yet taken. Dropping this aborts them all.
#[derive(Default)]
pub(crate) struct InFlightCalls {
    running: JoinSet<(TaskId, CallOutcome)>,
    by_task: HashMap<TaskId, Vec<InFlightCall>>,
}

struct InFlightCall {
    handle: AbortHandle,
    kind: CallKind,
}

/// Whether a call counts towards its task's time limit, and whether it may be aborted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    /// An internal wait, such as for the store or for a model's permit. It counts towards no time limit.
    Untimed,
    /// A call with no side effects, which includes a model call.
    Read,
    /// A call with side effects. Canceling or stopping waits for it, so that its outcome is known.
    Write,
}

/// A call that has ended.
pub(crate) struct FinishedCall {
    pub(crate) task: TaskId,
    pub(crate) kind: CallKind,
    pub(crate) outcome: CallOutcome,
}

impl InFlightCalls {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_task.is_empty()
    }

    /// The tasks that have a call in flight.
    pub(crate) fn tasks(&self) -> Vec<TaskId> {
        self.by_task.keys().cloned().collect()
    }

    pub(crate) fn spawn(
        &mut self,
        task: &TaskId,
        kind: CallKind,
        call: impl Future<Output = CallOutcome> + Send + 'static,
    ) {
        let id = task.clone();
        // An async block would reserve room for the call twice.
        let handle = self.running.spawn(call.map(move |outcome| (id, outcome)));
        self.by_task.entry(task.clone()).or_default().push(InFlightCall { handle, kind });
    }

    /// Aborts all of a task's calls except its writes, and returns the kinds of the aborted calls.
    pub(crate) fn abort(&mut self, task: &TaskId) -> Vec<CallKind> {
        let aborted = self.remove(task, |call| call.kind != CallKind::Write);
        for call in &aborted {
            call.handle.abort();
        }
        aborted.into_iter().map(|call| call.kind).collect()
    }

    /// Waits for the next call to end. It never returns if nothing is in flight.
    pub(crate) async fn next(&mut self) -> FinishedCall {
        while let Some(joined) = self.running.join_next_with_id().await {
            if let Some(finished) = self.finish(joined) {
                return finished;
            }
        }
        std::future::pending().await
    }

    /// Returns a call that has already ended, without waiting.
    pub(crate) fn try_next(&mut self) -> Option<FinishedCall> {
        while let Some(joined) = self.running.try_join_next_with_id() {
            if let Some(finished) = self.finish(joined) {
                return Some(finished);
            }
        }
        None
    }

    /// Returns `None` for a call that was aborted, even if it had ended by then. A call's panic is resumed here.
    fn finish(&mut self, joined: Result<(Id, (TaskId, CallOutcome)), JoinError>) -> Option<FinishedCall> {
        let (id, (task, outcome)) = match joined {
            Ok(output) => output,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => return None,
        };
        let call = self.remove(&task, |call| call.handle.id() == id).pop()?;
        Some(FinishedCall { task, kind: call.kind, outcome })
    }

    fn remove(&mut self, task: &TaskId, should_remove: impl Fn(&InFlightCall) -> bool) -> Vec<InFlightCall> {
        let calls = self.by_task.remove(task).unwrap_or_default();
        let (removed, remaining): (Vec<_>, Vec<_>) = calls.into_iter().partition(should_remove);
        if !remaining.is_empty() {
            self.by_task.insert(task.clone(), remaining);
        }
        removed
    }
}
