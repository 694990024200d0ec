//! What a caller can do with runs, whichever protocol it speaks. Scopes and ownership are checked here.
//!
//! A run or inbox item that the caller may not see is reported as not found.

use crate::error::{ApiError, Result};
use crate::service::Service;
use crate::service::auth::Caller;
use crate::service::pool::Slot;
use convoke_core::data::text::clip;
use convoke_core::journal::inbox::{InboxDecision, InboxItemKind, InboxRequest};
use convoke_core::{ItemId, RunId, State};
use convoke_runtime::RunRequest;
use convoke_spec::service::TriggerCause;
use convoke_store::{Access, InboxItem, Run, RunFilter, RunHead, Scope};
use serde_json::Value;
use std::time::Duration;

/// The limit for an event's name, and for its idempotency key.
const MAX_LABEL_CHARS: usize = 256;
/// How long a request to cancel waits for the run to end.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

/// An inbox item, and the run that it belongs to.
pub(crate) struct FoundItem {
    pub(crate) head: RunHead,
    pub(crate) item: InboxItem,
}

/// An event that a caller has sent.
pub(crate) struct SentEvent {
    pub(crate) id: i64,
    /// The runs that were waiting for it.
    pub(crate) runs: Vec<RunId>,
}

fn require_visible(caller: &Caller, head: Option<RunHead>, noun: &str, id: &str) -> Result<RunHead> {
    match head {
        Some(head) if caller.can_see(&head) => Ok(head),
        _ => Err(ApiError::not_found(format!("there is no {noun} `{}`", clip(id, 80)))),
    }
}

fn is_valid_label(label: &str) -> bool {
    (1..=MAX_LABEL_CHARS).contains(&label.chars().count())
}

impl Service {
    /// Starts a run, which is on disk when this returns. Text input is parsed as the command line parses it.
    pub(crate) async fn start_run(&self, caller: &Caller, mut request: RunRequest) -> Result<RunId> {
        caller.require_scope(Scope::Run)?;
        let current = self.current();
        caller.require_agent(&current.runtime.target(request.to.as_deref())?.label())?;
        if request.input.is_string() || request.input.is_null() {
            request.input =
                current.runtime.read_input(request.to.as_deref(), request.input.as_str().map(Into::into))?;
        }
        request.caller.clone_from(&caller.name);
        request.user.clone_from(&caller.user);
        request.visible = self.run_access(caller).targets;
        // A run that an event triggers was admitted when the event was sent.
        if request.signal.is_some() {
            let run = current.runtime.submit(RunRequest { queued: true, ..request }).await?.run;
            self.wake_run(&run, &caller.name);
            return Ok(run);
        }
        let reservation = match (self.admit(&caller.name), &request.key) {
            (Ok(reservation), _) => Some(reservation),
            // A repeated request starts nothing, so it needs no room.
            (Err(_), Some(key))
                if self
                    .store
                    .summary_with_key(&caller.name, caller.user.as_deref(), key)
                    .await?
                    .is_some() =>
            {
                None
            }
            (Err(error), _) => return Err(error),
        };
        request.queued = reservation.as_ref().is_none_or(|reservation| reservation.slot == Slot::Queue);
        // This is spawned, so that a stored run reaches its worker even if the caller disconnects now.
        let started = tokio::spawn(async move {
            let submitted = current.runtime.submit(request).await?;
            let run = submitted.run.clone();
            if let Some(reservation) = reservation {
                reservation.schedule(current, submitted);
            }
            Ok(run)
        });
        started.await.map_err(ApiError::unavailable)?
    }

    /// Finds a run that the caller may see. It checks no scope.
    pub(crate) async fn find_run(&self, caller: &Caller, id: &str) -> Result<RunHead> {
        require_visible(caller, self.store.summary(&id.trim().to_lowercase()).await?, "run", id)
    }

    pub(crate) async fn find_run_to_read(&self, caller: &Caller, id: &str) -> Result<RunHead> {
        caller.require_scope(Scope::Read)?;
        self.find_run(caller, id).await
    }

    pub(crate) async fn find_run_to_change(&self, caller: &Caller, id: &str) -> Result<RunHead> {
        caller.require_scope(Scope::Run)?;
        let head = self.find_run(caller, id).await?;
        if !caller.acts_for(&head.caller) {
            return Err(ApiError::forbidden("this token may only read and approve another caller's runs"));
        }
        self.store.adopt_named_run(&head.run).await?;
        Ok(head)
    }

    pub(crate) async fn list_runs(&self, caller: &Caller, filter: RunFilter) -> Result<Vec<Run>> {
        caller.require_scope(Scope::Read)?;
        Ok(self.store.runs(&RunFilter { access: self.run_access(caller), ..filter }).await?)
    }

    /// Returns the run once it has ended or is `input_required`, or as it is after `timeout`.
    pub(crate) async fn wait_for_end_or_input(&self, run: &RunId, timeout: Duration) -> Result<Run> {
        self.wait_for_state(run, timeout, |state| state.is_final() || state == State::InputRequired).await
    }

    /// Waits, with no timeout, until the run has ended or has stopped with an item in the inbox.
    pub(crate) async fn wait_for_end_or_inbox_item(&self, run: &RunId) -> Result<()> {
        let mut subscription = self.subscribe_to_run(run);
        loop {
            let state = self.run_state(run).await?;
            let is_done = state.is_final()
                || state == State::InputRequired
                || self.store.is_waiting_on_inbox(run).await?;
            if is_done || !subscription.wait_for_state_change().await {
                return Ok(());
            }
        }
    }

    async fn wait_for_state(
        &self,
        run: &RunId,
        timeout: Duration,
        is_done: fn(State) -> bool,
    ) -> Result<Run> {
        let mut subscription = self.subscribe_to_run(run);
        let waiting = async {
            while !is_done(self.run_state(run).await?) && subscription.wait_for_state_change().await {}
            Ok::<_, ApiError>(())
        };
        if !timeout.is_zero() {
            tokio::time::timeout(timeout, waiting).await.unwrap_or(Ok(()))?;
        }
        Ok(self.store.run(run).await?)
    }

    async fn run_state(&self, run: &RunId) -> Result<State> {
        let (state, _) = self.store.poll_state(run).await?;
        Ok(state)
    }

    /// A write in flight must finish first, so the run may not have ended when this returns.
    pub(crate) async fn cancel_run(&self, caller: &Caller, id: &str) -> Result<Run> {
        let run = self.find_run_to_change(caller, id).await?.run;
        self.store.cancel(&run, &caller.audit_name).await?;
        // Ending a canceled run is quick and makes room for others, so it skips the queue.
        let current = self.current();
        let service = self.clone();
        let canceled = run.clone();
        tokio::spawn(async move {
            if let Err(error) = current.runtime.resume(canceled.clone().into()).await {
                // The request is stored, so whichever worker next resumes the run ends it.
                tracing::debug!(run = %canceled, error = error.to_string(), "a canceled run has not ended yet");
            }
            service.subscriptions.notify_changed(&canceled);
        });
        self.wait_for_state(&run, CANCEL_WAIT, State::is_final).await
    }

    pub(crate) async fn retry_run(&self, caller: &Caller, id: &str, step: Option<&str>) -> Result<RunId> {
        let head = self.find_run_to_change(caller, id).await?;
        let reservation = self.admit(&head.caller)?;
        let current = self.current();
        current.runtime.retry(&head.run, step, &caller.audit_name).await?;
        reservation.schedule(current, head.run.clone().into());
        Ok(head.run)
    }

    /// The `approve` scope is enough, since an approver must see what there is to approve.
    pub(crate) async fn list_inbox(&self, caller: &Caller) -> Result<Vec<InboxItem>> {
        caller.require_any_scope(&[Scope::Read, Scope::Approve])?;
        Ok(self.store.inbox_of(&self.run_access(caller)).await?)
    }

    /// Finds an open inbox item that the caller may see. It checks no scope.
    pub(crate) async fn find_item(&self, caller: &Caller, id: &str) -> Result<FoundItem> {
        let normalized = id.trim().to_lowercase();
        let head = require_visible(caller, self.store.summary_of_item(&normalized).await?, "item", id)?;
        let item = self.store.item(&ItemId::new(normalized)).await?;
        Ok(FoundItem { head, item })
    }

    /// Records a decision on an inbox item. Without the `approve` scope, a caller may only decide questions.
    ///
    /// `message_id` identifies the A2A message that carried the decision, if one did.
    pub(crate) async fn decide_item(
        &self,
        caller: &Caller,
        id: &str,
        message_id: Option<String>,
        make_decision: impl FnOnce(&InboxRequest) -> InboxDecision,
    ) -> Result<RunId> {
        caller.require_any_scope(&[Scope::Approve, Scope::Run])?;
        let FoundItem { head, item } = self.find_item(caller, id).await?;
        if item.kind != InboxItemKind::Question || !caller.acts_for(&head.caller) {
            caller.require_scope(Scope::Approve)?;
        }
        let decision =
            make_decision(&item.ask).masked(&self.current().cluster().secrets).map_err(ApiError::usage)?;
        item.ask
            .check_decision(&decision)
            .map_err(|reason| ApiError::usage(format!("{} is still open, because {reason}", item.id)))?;
        self.store.decide_by_message(&item.id, decision, &caller.audit_name, message_id).await?;
        self.wake_run(&head.run, &head.caller);
        Ok(head.run)
    }

    /// Sends a named event to the triggers, and to the caller's runs that wait for it.
    pub(crate) async fn send_event(
        &self,
        caller: &Caller,
        name: &str,
        payload: Value,
        key: Option<String>,
    ) -> Result<SentEvent> {
        caller.require_scope(Scope::Run)?;
        if !is_valid_label(name) || !key.as_deref().is_none_or(is_valid_label) {
            return Err(ApiError::usage(format!(
                "an event's name or key has 1 to {MAX_LABEL_CHARS} characters"
            )));
        }
        let current = self.current();
        let mut starts_runs = false;
        for trigger in current.cluster().triggers.values() {
            if matches!(&trigger.cause, TriggerCause::Event(event) if event == name) {
                caller.require_agent(&trigger.to)?;
                starts_runs = true;
            }
        }
        // An event that starts a run is refused when a new run would be. The slot is held until that run is
        // queued.
        let reservation = if starts_runs { Some(self.admit(&caller.name)?) } else { None };
        let audience = Access { caller: Some(caller.name.clone()), callers: None, ..self.run_access(caller) };
        let payload = current.cluster().secrets.mask_value(payload);
        let (id, runs) = self.store.emit(audience, name, payload, key).await?;
        for run in &runs {
            self.wake_run(run, &caller.name);
        }
        if reservation.is_some() {
            self.trigger_progress.notify_and_wait(id).await;
        }
        Ok(SentEvent { id, runs })
    }
}
