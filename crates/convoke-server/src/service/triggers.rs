//! Starts runs on a schedule, or when an event is sent. A run's idempotency key names its tick or event, so a
//! crash between starting the run and advancing the trigger's cursor does not start a second one.

use crate::error::{ApiError, Result};
use crate::service::Service;
use crate::service::auth::Caller;
use convoke_core::data::template::Scope;
use convoke_core::{Failure, FailureKind, Millis, RunId, TEST_CALLER_PREFIX, Time};
use convoke_runtime::RunRequest;
use convoke_spec::service::{Schedule, Trigger, TriggerCause};
use convoke_store::StoredTriggerCause;
use convoke_store::{RunHead, Signal, TriggerCursor, now, rfc3339};
use std::collections::HashMap;
use std::time::{Duration, Instant};
use tokio::sync::watch;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The wait after a temporary error, such as a full queue.
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// How long an event's sender waits for the triggers to handle it.
const SENDER_WAIT: Duration = Duration::from_secs(2);
/// A tick that is noticed later than this counts as missed, as when the machine has slept.
const MAX_LATENESS: Millis = Millis(60_000);

/// How far the triggers have got with the events that were sent to this process.
#[derive(Default)]
pub(crate) struct TriggerProgress {
    last_sent: watch::Sender<i64>,
    last_handled: watch::Sender<i64>,
}

impl TriggerProgress {
    /// Tells the triggers about an event, and waits briefly for its runs to be queued. The sender holds a
    /// slot in the queue until then, so that nobody else takes the room.
    pub(crate) async fn notify_and_wait(&self, event_id: i64) {
        self.last_sent.send_modify(|latest| *latest = event_id.max(*latest));
        let mut last_handled = self.last_handled.subscribe();
        let handled = async {
            // The channel cannot close, since `self` holds its sender.
            last_handled.wait_for(|handled| *handled >= event_id).await.ok();
        };
        if tokio::time::timeout(SENDER_WAIT, handled).await.is_err() {
            tracing::debug!(event_id, "the triggers have not handled an event yet");
        }
    }
}

/// One trigger, with the cursor that says which ticks or events it has handled.
struct TriggerRunner<'a> {
    service: &'a Service,
    name: &'a str,
    trigger: &'a Trigger,
    cursor: &'a mut TriggerCursor,
}

/// The trigger's cause, as it is stored. A trigger whose cause changes gets a new cursor.
fn stored_cause(trigger: &Trigger) -> StoredTriggerCause {
    match &trigger.cause {
        TriggerCause::Cron(schedule) => StoredTriggerCause::Cron(schedule.identity().to_string()),
        TriggerCause::Event(event) => StoredTriggerCause::Event(event.to_string()),
    }
}

/// Fires the cluster's triggers for as long as the server runs. The outer loop turns once for each reload.
pub(crate) async fn run_triggers(service: Service) {
    let mut reloads = service.subscribe_to_reloads();
    let server_started = now();
    loop {
        let triggers = reloads.borrow_and_update().cluster().triggers.clone();
        let causes = triggers.iter().map(|(name, trigger)| (name.clone(), stored_cause(trigger))).collect();
        // The conversion logs an unexpected error.
        let Ok(mut cursors) = service.store.set_triggers(causes).await.map_err(ApiError::from) else {
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        };
        let mut failed_at: HashMap<String, Instant> = HashMap::new();
        let poll_interval = if triggers.is_empty() { Duration::MAX } else { POLL_INTERVAL };
        let mut last_sent = service.trigger_progress.last_sent.subscribe();
        loop {
            tokio::select! {
                _ = reloads.changed() => break,
                _ = tokio::time::timeout(poll_interval, last_sent.changed()) => {}
            }
            let latest_event = *last_sent.borrow_and_update();
            failed_at.retain(|_, time| time.elapsed() < RETRY_DELAY);
            for (name, trigger) in &triggers {
                if failed_at.contains_key(name) || service.draining.is_cancelled() {
                    continue;
                }
                let Some(cursor) = cursors.get_mut(name) else { continue };
                let mut runner = TriggerRunner { service: &service, name, trigger, cursor };
                let result = match &trigger.cause {
                    TriggerCause::Cron(schedule) => runner.handle_tick(schedule, server_started).await,
                    TriggerCause::Event(event) => runner.handle_events(event).await,
                };
                if let Err(error) = result {
                    tracing::warn!(trigger = name, error = error.message, "a trigger will be tried again");
                    failed_at.insert(name.clone(), Instant::now());
                }
            }
            service.trigger_progress.last_handled.send_replace(latest_event);
        }
    }
}

impl TriggerRunner<'_> {
    /// Starts a run for the schedule's latest tick, or records why not. Earlier ticks never run.
    async fn handle_tick(&mut self, schedule: &Schedule, server_started: Time) -> Result<()> {
        let Some((tick, tick_text)) = self.unhandled_tick(schedule, now()) else { return Ok(()) };
        let is_unfinished = self.latest_run().await?.is_some_and(|run| !run.state.is_final());
        let was_missed = tick < server_started.max(now() - MAX_LATENESS);
        let warning = if was_missed && !schedule.runs_missed {
            Some(self.missed_ticks_message(&tick_text))
        } else if is_unfinished && !schedule.may_overlap {
            Some(format!(
                "the trigger `{}` skipped its tick of {tick_text}, because this run was unfinished",
                self.name
            ))
        } else {
            // An earlier tick that is still unhandled came while no server was running.
            let earlier = self.unhandled_tick(schedule, tick - Millis(1_000));
            let warning = earlier.map(|(_, until)| self.missed_ticks_message(&until));
            let variables = Scope::default().with("time", &tick_text);
            self.start_run(&schedule.caller, &tick_text, variables, None).await?;
            warning
        };
        match warning {
            Some(message) => self.record_skip(&schedule.caller, tick, &tick_text, message).await,
            None => self.advance_cursor(tick.0).await,
        }
    }

    /// The latest tick up to `time`, with its text, unless the cursor has passed it.
    fn unhandled_tick(&self, schedule: &Schedule, time: Time) -> Option<(Time, String)> {
        schedule.latest_tick(time).filter(|(tick, _)| tick.0 > self.cursor.at)
    }

    fn missed_ticks_message(&self, until: &str) -> String {
        let name = self.name;
        let since = rfc3339(Time(self.cursor.at));
        format!(
            "the trigger `{name}` skipped its ticks after {since} and up to {until}, because no server was running or awake"
        )
    }

    async fn latest_run(&self) -> Result<Option<RunHead>> {
        Ok(self.service.store.summary(self.cursor.run.as_ref().map_or("", RunId::as_str)).await?)
    }

    /// Records a skipped tick as a warning on the trigger's latest run or, if it has none, on a failed run.
    async fn record_skip(&mut self, caller: &str, time: Time, tick: &str, message: String) -> Result<()> {
        tracing::warn!(trigger = self.name, tick, why = message, "a tick is skipped");
        if self.latest_run().await?.is_none() {
            self.cursor.run = None;
            let request = self.request_without_input(tick, None);
            self.record_failed_run(caller, request, FailureKind::Setup.because(&message)).await?;
        }
        self.cursor.at = time.0;
        Ok(self.service.store.skip_tick(self.name, self.cursor, message).await?)
    }

    async fn record_failed_run(&mut self, caller: &str, request: RunRequest, failure: Failure) -> Result<()> {
        let request = RunRequest { caller: caller.into(), failure: Some(failure), queued: true, ..request };
        let run = match self.service.current().runtime.submit(request).await {
            // Another server has handled the same tick or event.
            Err(convoke_runtime::Error::Store(convoke_store::Error::Refused(_))) => return Ok(()),
            submitted => submitted?.run,
        };
        self.service.wake_run(&run, caller);
        self.cursor.run = Some(run);
        Ok(())
    }

    /// `occasion` is the tick's time or the event's id.
    fn request_without_input(&self, occasion: &str, event: Option<&Signal>) -> RunRequest {
        RunRequest {
            to: Some(self.trigger.to.clone()),
            hops: event.map_or(0, |event| event.hops),
            user: event.and_then(|event| event.user.clone()),
            signal: event.map(|event| event.id),
            key: Some(format!("trigger {} {occasion}", self.name)),
            ..RunRequest::default()
        }
    }

    /// Starts a run for each event of this name that the cursor has not passed. Events from eval cases start
    /// none.
    async fn handle_events(&mut self, name: &str) -> Result<()> {
        loop {
            let (events, last_id) = self.service.store.signals(name, self.cursor.at).await?;
            if last_id == self.cursor.at {
                return Ok(());
            }
            for event in events {
                if event.caller.starts_with(TEST_CALLER_PREFIX) {
                    continue;
                }
                let variables = Scope::default().with("event", &event.payload);
                self.start_run(&event.caller, &event.id.to_string(), variables, Some(&event)).await?;
            }
            self.advance_cursor(last_id).await?;
        }
    }

    /// A temporary error is returned, for a retry. A run that can never start is stored as failed, so that a
    /// person sees it and the trigger can go on.
    async fn start_run(
        &mut self,
        caller: &str,
        occasion: &str,
        variables: Scope,
        event: Option<&Signal>,
    ) -> Result<()> {
        let started = match self.trigger.input.value(&variables) {
            Ok(input) => {
                let request = RunRequest { input, ..self.request_without_input(occasion, event) };
                self.service
                    .start_run(&Caller { user: request.user.clone(), ..Caller::admin(caller) }, request)
                    .await
            }
            Err(error) => Err(ApiError::usage(error)),
        };
        match started {
            Ok(run) => self.cursor.run = Some(run),
            Err(error) if error.retry_after.is_some() => return Err(error),
            Err(error) => {
                tracing::error!(
                    trigger = self.name,
                    occasion,
                    error = error.message,
                    "a trigger's run cannot start"
                );
                let message =
                    format!("the trigger `{}` could not start its run: {}", self.name, error.message);
                let input = event.map(|event| event.payload.clone()).unwrap_or_default();
                let request = RunRequest { input, ..self.request_without_input(occasion, event) };
                self.record_failed_run(caller, request, FailureKind::Input.because(message)).await?;
            }
        }
        Ok(())
    }

    async fn advance_cursor(&mut self, position: i64) -> Result<()> {
        self.cursor.at = position;
        Ok(self.service.store.advance_trigger(self.name, self.cursor).await?)
    }
}
