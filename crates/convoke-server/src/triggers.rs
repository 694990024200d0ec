//! Runs that start by the clock or by an event. Each has its tick or event as its key, so a crash between
//! starting it and moving the trigger's cursor starts no second one.

use crate::auth::Caller;
use crate::problem::{Problem, Result};
use crate::service::Service;
use convoke_core::template::Scope;
use convoke_core::{Failure, FailureKind, Millis, RunId, Time};
use convoke_runtime::Order;
use convoke_runtime::trial::TEST_CALLER;
use convoke_spec::service::{Cause, Schedule, Trigger};
use convoke_store::{Cursor, Signal, now, rfc3339};
use std::collections::HashMap;
use std::time::{Duration, Instant};
use tokio::sync::watch;

const POLL: Duration = Duration::from_millis(200);
/// After a setback that may pass, such as a full queue.
const PAUSE: Duration = Duration::from_secs(2);
/// A tick that is noticed later than this was missed, as when the machine has slept.
const LATE: Millis = Millis(60_000);

/// The latest event that was sent here, and the latest that the triggers have looked at.
#[derive(Default)]
pub(crate) struct Signals {
    sent: watch::Sender<i64>,
    seen: watch::Sender<i64>,
}

impl Signals {
    /// Waits a moment for the event's runs to be queued, so that its sender's place in the queue passes to them.
    pub(crate) async fn fire(&self, id: i64) {
        self.sent.send_modify(|latest| *latest = id.max(*latest));
        drop(
            tokio::time::timeout(PAUSE, async {
                drop(self.seen.subscribe().wait_for(|seen| *seen >= id).await)
            })
            .await,
        );
    }
}

struct Firing<'a> {
    service: &'a Service,
    name: &'a str,
    trigger: &'a Trigger,
    cursor: &'a mut Cursor,
}

pub(crate) async fn fire(service: Service) {
    let (mut generations, started) = (service.generations(), now());
    loop {
        let triggers = generations.borrow_and_update().cluster().triggers.clone();
        let cause = |trigger: &Trigger| match &trigger.cause {
            Cause::Cron(schedule) => format!("cron {}", schedule.identity()),
            Cause::Event(event) => format!("event {event}"),
        };
        let causes = triggers.iter().map(|(name, trigger)| (name.clone(), cause(trigger))).collect();
        let Ok(mut cursors) = service.store.set_triggers(causes).await.map_err(Problem::from) else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        let mut setbacks: HashMap<String, Instant> = HashMap::new();
        let patience = if triggers.is_empty() { Duration::MAX } else { POLL };
        let mut sent = service.signals.sent.subscribe();
        loop {
            tokio::select! {
                _ = generations.changed() => break,
                _ = tokio::time::timeout(patience, sent.changed()) => {}
            }
            let latest = *sent.borrow_and_update();
            setbacks.retain(|_, since| since.elapsed() < PAUSE);
            for (name, trigger) in &triggers {
                let Some(cursor) = cursors
                    .get_mut(name)
                    .filter(|_| !setbacks.contains_key(name) && !service.draining.is_cancelled())
                else {
                    continue;
                };
                let mut firing = Firing { service: &service, name, trigger, cursor };
                let fired = match &trigger.cause {
                    Cause::Cron(schedule) => firing.on_tick(schedule, started).await,
                    Cause::Event(event) => firing.on_events(event).await,
                };
                if let Err(problem) = fired {
                    tracing::warn!(trigger = name, error = problem.message, "a trigger will be tried again");
                    setbacks.insert(name.clone(), Instant::now());
                }
            }
            service.signals.seen.send_replace(latest);
        }
    }
}

impl Firing<'_> {
    async fn on_tick(&mut self, schedule: &Schedule, started: Time) -> Result<()> {
        let Some((tick, written)) = schedule.latest(now()).filter(|(tick, _)| tick.0 > self.cursor.at) else {
            return Ok(());
        };
        let last = self.service.store.head(self.cursor.run.as_ref().map_or("", RunId::as_str)).await?;
        let unfinished = last.as_ref().filter(|last| !last.state.is_final());
        // Ticks that came while no server was running. Only the latest is ever run.
        let earlier = schedule.latest(tick - Millis(1_000)).filter(|(tick, _)| tick.0 > self.cursor.at);
        let missed = |until: &str| {
            let (name, since) = (self.name, rfc3339(Time(self.cursor.at)));
            format!(
                "the trigger `{name}` skipped its ticks after {since} and up to {until}, because no server was running"
            )
        };
        let skipped = if !schedule.runs_missed && tick < started.max(now() - LATE) {
            Some(missed(&written))
        } else if !schedule.may_overlap && unfinished.is_some() {
            Some(format!(
                "the trigger `{}` skipped its tick of {written}, because this run was unfinished",
                self.name
            ))
        } else {
            let skipped = earlier.map(|(_, until)| missed(&until));
            self.start(&schedule.caller, &written, Scope::default().with("time", &written), None).await?;
            skipped
        };
        if let Some(message) = skipped {
            self.record_skip(&schedule.caller, &written, message).await?;
        }
        self.advance(tick.0).await
    }

    /// On the trigger's latest run or, if it has none, as a failed run.
    async fn record_skip(&mut self, caller: &str, occasion: &str, message: String) -> Result<()> {
        tracing::warn!(trigger = self.name, tick = occasion, why = message, "a tick is skipped");
        match self.service.store.head(self.cursor.run.as_ref().map_or("", RunId::as_str)).await? {
            Some(last) => Ok(self.service.store.warn(&last.run, message).await?),
            None => {
                self.record_failure(caller, self.order(occasion, None), FailureKind::Setup.because(message))
                    .await
            }
        }
    }

    async fn record_failure(&mut self, caller: &str, order: Order, fault: Failure) -> Result<()> {
        let order = Order { caller: caller.into(), fault: Some(fault), queued: true, ..order };
        let run = match self.service.current().runtime.start(order).await {
            // Another server has dealt with the same tick or event.
            Err(convoke_runtime::Error::Store(convoke_store::Error::Refused(_))) => return Ok(()),
            ticket => ticket?.run,
        };
        self.service.wake(&run, caller);
        self.cursor.run = Some(run);
        Ok(())
    }

    /// It has no input yet.
    fn order(&self, occasion: &str, signal: Option<&Signal>) -> Order {
        Order {
            to: Some(self.trigger.to.clone()),
            hops: signal.map_or(0, |signal| signal.hops),
            signal: signal.map(|signal| signal.id),
            key: Some(format!("trigger {} {occasion}", self.name)),
            ..Order::default()
        }
    }

    async fn on_events(&mut self, event: &str) -> Result<()> {
        loop {
            let (signals, last) = self.service.store.signals(event, self.cursor.at).await?;
            if last == self.cursor.at {
                return Ok(());
            }
            for signal in signals.into_iter().filter(|signal| !signal.caller.starts_with(TEST_CALLER)) {
                self.start(
                    &signal.caller,
                    &signal.id.to_string(),
                    Scope::default().with("event", &signal.payload),
                    Some(&signal),
                )
                .await?;
            }
            self.advance(last).await?;
        }
    }

    /// What can never start is stored as a failed run, so that a person sees it and it holds up nothing.
    async fn start(
        &mut self,
        caller: &str,
        occasion: &str,
        scope: Scope,
        signal: Option<&Signal>,
    ) -> Result<()> {
        let started = match self.trigger.input.value(&scope) {
            Ok(input) => {
                self.service
                    .start(&Caller::trusted(caller), Order { input, ..self.order(occasion, signal) })
                    .await
            }
            Err(why) => Err(Problem::usage(why)),
        };
        match started {
            Ok(run) => self.cursor.run = Some(run),
            Err(problem) if problem.retry_after.is_some() => return Err(problem),
            Err(problem) => {
                tracing::error!(
                    trigger = self.name,
                    occasion,
                    error = problem.message,
                    "a trigger's run cannot start"
                );
                let message =
                    format!("the trigger `{}` could not start its run: {}", self.name, problem.message);
                let input = signal.map(|signal| signal.payload.clone()).unwrap_or_default();
                let order = Order { input, ..self.order(occasion, signal) };
                self.record_failure(caller, order, FailureKind::Input.because(message)).await?;
            }
        }
        Ok(())
    }

    async fn advance(&mut self, to: i64) -> Result<()> {
        self.cursor.at = to;
        Ok(self.service.store.advance_trigger(self.name, self.cursor).await?)
    }
}
