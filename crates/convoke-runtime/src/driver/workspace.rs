//! Keeps a run's workspace in step with its journal. The workspace is opened before the commit that starts a call in
//! it, and its changes go into the commit that records the call's result.

use super::Driver;
use crate::calls::in_flight::FinishedCall;
use crate::calls::outcome::{CallOutcome, add_note};
use crate::store_location::StoreLocation;
use crate::workspace::{OpenWorkspace, SaveOutcome, WorkspaceError};
use crate::{Error, Runtime};
use convoke_core::config::tool::ToolName;
use convoke_core::data::value;
use convoke_core::{Effect, Event, FileRef, RunId, Task, TaskId};
use convoke_store::Record;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

/// Each open workspace holds a few file handles. Past this many, a run that waits gives up its copy.
const MAX_OPEN_WORKSPACES: usize = 64;

/// What the driver knows of its run's workspace.
#[derive(Default)]
pub(super) struct WorkspaceState {
    /// How many `workspace_saved` events the run has.
    saves: usize,
    /// How many attachments those events count.
    saved_attachments: usize,
    /// How many have been put in the workspace, counting this round's.
    attachments: usize,
    /// When changes last had to be undone, and what a call that had started by then is told.
    latest_undo: Option<(Instant, String)>,
}

impl WorkspaceState {
    /// Also closes this process's copy, if another process has worked on the run since it was made.
    pub(super) fn load(runtime: &Runtime, run: &RunId, journal: &[Record]) -> WorkspaceState {
        let mut state = WorkspaceState::default();
        for record in journal {
            if let Event::WorkspaceSaved { attachments, .. } = record.event {
                state = WorkspaceState {
                    saves: state.saves + 1,
                    saved_attachments: attachments,
                    attachments,
                    ..state
                };
            }
        }
        let open = runtime.lock_workspaces().get(run).cloned();
        let is_outdated = open.is_some_and(|open| {
            let workspace = open.lock().unwrap_or_else(PoisonError::into_inner);
            workspace.saves != state.saves || !workspace.has_its_folder()
        });
        if is_outdated {
            runtime.close_connections(run, &TaskId::root());
        }
        state
    }
}

impl From<WorkspaceError> for Error {
    fn from(error: WorkspaceError) -> Error {
        match error {
            WorkspaceError::Store(error) => error.into(),
            WorkspaceError::Io(error) => {
                Error::StartupFailed(format!("the workspace cannot be opened: {error}"))
            }
        }
    }
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, WorkspaceError> + Send + 'static,
) -> Result<T, WorkspaceError> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
}

impl Driver<'_> {
    fn open_workspace(&self) -> Option<Arc<Mutex<OpenWorkspace>>> {
        self.request.workspace.as_ref()?;
        self.runtime.lock_workspaces().get(self.lease.run()).cloned()
    }

    /// Returns `None` if the workspace is not open.
    async fn with_workspace<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut OpenWorkspace) -> Result<T, WorkspaceError> + Send + 'static,
    ) -> Result<Option<T>, WorkspaceError> {
        let Some(open) = self.open_workspace() else { return Ok(None) };
        run_blocking(move || work(&mut open.lock().unwrap_or_else(PoisonError::into_inner)).map(Some)).await
    }

    fn is_in_workspace(&self, tool: &ToolName) -> bool {
        self.runtime.cluster().definitions.workspace_servers.contains(&tool.server)
    }

    /// Makes the workspace ready for this round's calls, or closes it if the run ends in this round.
    pub(super) async fn prepare_workspace(&mut self) -> Result<(), Error> {
        let (Some(id), Some(root)) = (&self.request.workspace, self.tasks.get(&TaskId::root())) else {
            return Ok(());
        };
        if root.has_ended() {
            return self.close_workspace().await;
        }
        let arrived = self.new_attachments(root);
        let has_call = self.pending_effects.iter().any(|(_, effect)| match effect {
            Effect::Tool { tool, .. } => self.is_in_workspace(tool),
            effect => matches!(effect, Effect::Deliver { .. }),
        });
        if (has_call || !arrived.is_empty()) && self.open_workspace().is_none() {
            self.make_copy(id.clone()).await?;
        }
        if !arrived.is_empty() {
            self.workspace.attachments += arrived.len();
            let run = self.lease.run().clone();
            self.with_workspace(move |workspace| workspace.add_attachments(&run, &arrived)).await?;
        }
        Ok(())
    }

    /// The attachments that are not in the workspace yet. None is put there before it is this run's turn.
    fn new_attachments(&self, root: &Task) -> Vec<FileRef> {
        if !matches!(root.lock(), Some((_, true))) {
            return Vec::new();
        }
        let all = self.request.attachments.iter().chain(root.later_attachments());
        all.skip(self.workspace.attachments).map(|attachment| attachment.value.clone()).collect()
    }

    async fn make_copy(&self, id: String) -> Result<(), WorkspaceError> {
        let runtime = self.runtime.clone();
        let mut workspace = run_blocking(move || {
            let cluster = runtime.cluster();
            let store = runtime.shared.retrying_store.clone();
            // On PostgreSQL, nothing may have needed the store's folder yet.
            let location = StoreLocation::of(&store);
            let copies = location.workspaces();
            if copies.starts_with(store.folder()) {
                convoke_store::Store::make_folder(store.folder())?;
            }
            let private = location.private_paths(cluster);
            OpenWorkspace::open(id, store, &cluster.workspace, cluster.secrets.clone(), &copies, &private)
        })
        .await?;
        workspace.saves = self.workspace.saves;
        self.runtime.shared.servers.environment(self.lease.run()).set_workspace(workspace.paths());
        self.runtime.lock_workspaces().insert(self.lease.run().clone(), Arc::new(Mutex::new(workspace)));
        Ok(())
    }

    /// Saves the workspace, and returns the notes on it. If the changes cannot be saved, `latest_undo` says why.
    async fn save_workspace(&mut self) -> Result<Vec<String>, Error> {
        let saved = self
            .with_workspace(|workspace| Ok((workspace.save()?, std::mem::take(&mut workspace.notes))))
            .await;
        let (failure, notes) = match saved {
            Ok(None) => (None, Vec::new()),
            Ok(Some((SaveOutcome::Saved, notes))) => (None, notes),
            Ok(Some((SaveOutcome::Undone(why), notes))) => (
                Some(format!(
                    "The workspace is full: {why}. The latest changes to it were undone, and the earlier files are intact"
                )),
                notes,
            ),
            Err(WorkspaceError::Io(error)) => {
                (Some(format!("The latest changes to the workspace could not be saved: {error}")), Vec::new())
            }
            Err(error) => return Err(error.into()),
        };
        let notes: Vec<_> = notes.into_iter().map(|note| self.runtime.mask(note)).collect();
        let failure = failure.map(|message| self.runtime.mask(message));
        for message in notes.iter().chain(&failure) {
            self.add_before_end(Event::Warned { message: message.clone() });
        }
        if let Some(message) = failure {
            self.workspace.latest_undo = Some((Instant::now(), message));
        }
        Ok(notes)
    }

    /// Saves what these calls have done in the workspace. A call whose changes may have been undone fails.
    pub(super) async fn save_changes_of(&mut self, calls: &mut [FinishedCall]) -> Result<(), Error> {
        let mut results = Vec::new();
        for call in calls {
            if let CallOutcome::ToolReturned { event, tool, started, .. } = &mut call.outcome
                && self.is_in_workspace(tool)
            {
                results.push((event, self.catalog.get(tool).is_some_and(|tool| tool.read_only), *started));
            }
        }
        if results.is_empty() {
            return Ok(());
        }
        let notes = self.save_workspace().await?;
        for (event, only_reads, started) in results {
            for note in &notes {
                add_note(event, note);
            }
            let Some((_, message)) = self.workspace.latest_undo.as_ref().filter(|(time, _)| started < *time)
            else {
                continue;
            };
            if !only_reads
                && let Event::CallEnded { value, verbatim, version, error: error @ None, .. } = event
            {
                *error = Some(verbatim.take().unwrap_or_else(|| value::to_text(value).into()));
                *value = Arc::default();
                *version = None;
            }
            add_note(event, message);
        }
        Ok(())
    }

    /// Saves what background processes have written. The copy is removed before the commit, which gives the thread's
    /// next run its turn.
    async fn close_workspace(&mut self) -> Result<(), Error> {
        if self.open_workspace().is_none() {
            return Ok(());
        }
        self.runtime.shared.servers.environment(self.lease.run()).kill_processes();
        self.save_workspace().await?;
        self.add_workspace_change();
        let runtime = self.runtime.clone();
        let run = self.lease.run().clone();
        let close = move || {
            runtime.close_connections(&run, &TaskId::root());
            Ok(())
        };
        Ok(run_blocking(close).await?)
    }

    /// Adds the changes that have been saved to this round's commit.
    pub(super) fn add_workspace_change(&mut self) {
        let Some(open) = self.open_workspace() else { return };
        let mut workspace = open.lock().unwrap_or_else(PoisonError::into_inner);
        let change = workspace.take_change();
        let state = &mut self.workspace;
        if change.entries.is_empty() && state.attachments == state.saved_attachments {
            return;
        }
        state.saves += 1;
        state.saved_attachments = state.attachments;
        workspace.saves = state.saves;
        let event = Event::WorkspaceSaved {
            changed: change.entries.len(),
            bytes: workspace.bytes(),
            attachments: state.attachments,
        };
        self.add_before_end(event);
        self.uncommitted.workspace = Some(change);
    }

    /// Adds an event of the root task that changes no state. Readers expect a run's end to be its last event.
    fn add_before_end(&mut self, event: Event) {
        let events = &mut self.uncommitted.events;
        let end = events
            .iter()
            .position(|(task, event)| task.is_root() && matches!(event, Event::TaskEnded { .. }));
        events.insert(end.unwrap_or(events.len()), (TaskId::root(), event));
    }

    /// Called before the run waits.
    pub(super) fn close_workspace_if_many(&self) {
        let run = self.lease.run();
        let open_count = self.runtime.lock_workspaces().len();
        if open_count > MAX_OPEN_WORKSPACES
            && self.open_workspace().is_some()
            && !self.runtime.shared.servers.has_state_for(run)
        {
            self.runtime.close_connections(run, &TaskId::root());
        }
    }
}
