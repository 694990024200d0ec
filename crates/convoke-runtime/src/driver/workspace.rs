//! Keeps a run's workspace in step with its journal. The workspace is opened before the commit that starts a call in
//! it, and its changes go into the commit that records the call's result.

use super::Driver;
use crate::calls::in_flight::FinishedCall;
use crate::calls::outcome::{CallOutcome, add_note};
use crate::store_location::StoreLocation;
use crate::workspace::{OpenWorkspace, SaveOutcome, WorkspaceError};
use crate::{Error, Runtime};
use convoke_core::config::tool::ToolName;
use convoke_core::{CallId, Effect, Event, FailureKind, FileRef, Millis, Request, RunId, Task, TaskId};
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
    /// Whether it could not be opened, so that the run is failing.
    has_failed: bool,
    /// When changes last had to be undone, and what a call that had started by then is told.
    latest_undo: Option<(Instant, String)>,
}

impl WorkspaceState {
    /// Also closes this process's copy, if another process has worked on the run since it was made.
    pub(super) async fn load(
        runtime: &Runtime,
        run: &RunId,
        request: &Request,
        journal: &[Record],
    ) -> Result<WorkspaceState, Error> {
        let mut state = WorkspaceState::default();
        if request.workspace.is_none() {
            return Ok(state);
        }
        let mut was_retried = false;
        for Record { task, event, .. } in journal {
            match event {
                Event::WorkspaceSaved { attachments, .. } => {
                    state.saves += 1;
                    state.attachments = *attachments;
                    was_retried = false;
                }
                Event::Reopened { .. } if task.is_root() => was_retried = true,
                _ => {}
            }
        }
        // A later turn may have put other files under the names of this run's attachments.
        if was_retried && runtime.shared.retrying_store.has_later_run_in_workspace(run).await? {
            state.attachments = 0;
        }
        state.saved_attachments = state.attachments;
        let open = runtime.lock_workspaces().get(run).cloned();
        let is_outdated = open.is_some_and(|open| {
            let workspace = open.lock().unwrap_or_else(PoisonError::into_inner);
            workspace.saves != state.saves || !workspace.has_its_folder()
        });
        if is_outdated {
            runtime.close_connections(run, &TaskId::root());
        }
        Ok(state)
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
            return Box::pin(self.close_workspace()).await;
        }
        let id = id.clone();
        let arrived = if self.workspace.has_failed { Vec::new() } else { self.new_attachments(root) };
        let has_call =
            self.pending_effects.iter().any(|(_, effect)| self.call_in_workspace(effect).is_some());
        if !has_call && arrived.is_empty() {
            return Ok(());
        }
        match Box::pin(self.open_and_add(id, arrived)).await {
            Ok(()) => Ok(()),
            Err(WorkspaceError::Store(error)) => Err(error.into()),
            Err(error) => {
                self.fail_run(self.runtime.mask(format!("the workspace cannot be opened: {error}")));
                Ok(())
            }
        }
    }

    fn call_in_workspace<'e>(&self, effect: &'e Effect) -> Option<&'e CallId> {
        match effect {
            Effect::Tool { call, tool, .. } if self.is_in_workspace(tool) => Some(call),
            Effect::Deliver { call, .. } => Some(call),
            _ => None,
        }
    }

    async fn open_and_add(&mut self, id: String, attachments: Vec<FileRef>) -> Result<(), WorkspaceError> {
        if self.open_workspace().is_none() {
            self.make_copy(id).await?;
        }
        let count = attachments.len();
        if count > 0 {
            let run = self.lease.run().clone();
            self.with_workspace(move |workspace| workspace.add_attachments(&run, &attachments)).await?;
            self.workspace.attachments += count;
        }
        Ok(())
    }

    /// Ends this round's calls in the workspace unsent. The rest of the round, such as a model's reply, is committed.
    fn fail_run(&mut self, message: String) {
        let root = TaskId::root();
        for (task, effect) in std::mem::take(&mut self.pending_effects) {
            if let Some(call) = self.call_in_workspace(&effect) {
                let ended = Event::CallEnded {
                    call: call.clone(),
                    value: Arc::default(),
                    verbatim: None,
                    version: None,
                    error: Some(message.clone()),
                    ms: Millis(0),
                };
                self.record(&task, ended);
            } else if task != root || effect.is_write() {
                self.pending_effects.push((task, effect));
            }
        }
        if !std::mem::replace(&mut self.workspace.has_failed, true) {
            self.abort(&root);
            self.record(&root, Event::AttemptFailed { error: FailureKind::Setup.because(message) });
        }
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
        let lease_check = runtime.shared.retrying_store.check_lease(&self.lease);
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
            OpenWorkspace::open(
                id,
                store,
                &cluster.workspace,
                cluster.secrets.clone(),
                &copies,
                &private,
                lease_check,
            )
        })
        .await?;
        workspace.saves = self.workspace.saves;
        self.runtime.shared.servers.environment(self.lease.run()).set_workspace(workspace.paths());
        self.runtime.lock_workspaces().insert(self.lease.run().clone(), Arc::new(Mutex::new(workspace)));
        Ok(())
    }

    /// Saves the workspace, and returns the notes on it. If the changes cannot be saved, `latest_undo` says why.
    async fn save_workspace(&mut self) -> Result<Vec<String>, Error> {
        let environment =
            self.runtime.shared.servers.existing_environment(self.lease.run()).unwrap_or_default();
        let save = move |workspace: &mut OpenWorkspace| {
            // A process that has a file open would go on writing to the one that an undo removes.
            let outcome = workspace.save(|| environment.kill_processes());
            // A copy that is gone would be saved as the deletion of every file.
            if !workspace.has_its_folder() {
                return Err(WorkspaceError::CopyRemoved);
            }
            Ok((outcome?, std::mem::take(&mut workspace.notes)))
        };
        let (failure, notes) = match self.with_workspace(save).await {
            Ok(None) => (None, Vec::new()),
            Ok(Some((SaveOutcome::Saved, notes))) => (None, notes),
            Ok(Some((SaveOutcome::Undone(why), notes))) => {
                let stopped =
                    if self.has_processes() { ". Its background processes were stopped" } else { "" };
                (
                    Some(format!(
                        "{why}. The latest changes to it were undone, and the earlier files are intact{stopped}"
                    )),
                    notes,
                )
            }
            Err(error @ WorkspaceError::CopyRemoved) => {
                self.discard_copy().await;
                let message = format!(
                    "The latest changes to the workspace were lost, because {error}. Its earlier files are intact. The run's \
                     own tool servers were restarted, and any background processes were stopped"
                );
                (Some(message), Vec::new())
            }
            Err(WorkspaceError::Io(error)) => {
                (Some(format!("The latest changes to the workspace could not be saved: {error}")), Vec::new())
            }
            Err(WorkspaceError::Store(error)) => return Err(error.into()),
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
            match &mut call.outcome {
                CallOutcome::ToolReturned { event, tool, started, .. } if self.is_in_workspace(tool) => {
                    results.push((
                        event,
                        self.catalog.get(tool).is_some_and(|tool| tool.read_only),
                        *started,
                    ));
                }
                // The chart is delivered even if its copy in the workspace is undone.
                CallOutcome::WroteInWorkspace { events, .. } => {
                    results.extend(events.last_mut().map(|event| (event, true, std::time::Instant::now())));
                }
                _ => {}
            }
        }
        if results.is_empty() {
            return Ok(());
        }
        let notes = Box::pin(self.save_workspace()).await?;
        for (event, only_reads, started) in results {
            for note in &notes {
                add_note(event, note);
            }
            let Some((_, message)) = self.workspace.latest_undo.as_ref().filter(|(time, _)| started < *time)
            else {
                continue;
            };
            add_note(event, message);
            if !only_reads && let Event::CallEnded { value, verbatim, version, error, .. } = event {
                *error = verbatim.take();
                *value = Arc::default();
                *version = None;
            }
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
        self.discard_copy().await;
        Ok(())
    }

    /// Removes this process's copy, with the connections and processes that work in it.
    pub(super) async fn discard_copy(&self) {
        if self.open_workspace().is_none() {
            return;
        }
        let runtime = self.runtime.clone();
        let run = self.lease.run().clone();
        if let Err(error) =
            tokio::task::spawn_blocking(move || runtime.close_connections(&run, &TaskId::root())).await
        {
            tracing::warn!(%error, "cannot remove the copy of a workspace");
        }
    }

    fn has_processes(&self) -> bool {
        let environment = self.runtime.shared.servers.existing_environment(self.lease.run());
        environment.is_some_and(|environment| !environment.process_names().is_empty())
    }

    /// Commits what background processes have written since the last call. It is called before the run waits or is
    /// stopped, since this process may then exit.
    pub(super) async fn save_background_work(&mut self) -> Result<(), Error> {
        if self.open_workspace().is_some() && self.has_processes() {
            self.save_workspace().await?;
            self.commit().await?;
        }
        Ok(())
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
    pub(super) async fn discard_copy_if_many(&self) {
        let open_count = self.runtime.lock_workspaces().len();
        if open_count > MAX_OPEN_WORKSPACES && !self.runtime.shared.servers.has_state_for(self.lease.run()) {
            self.discard_copy().await;
        }
    }
}
