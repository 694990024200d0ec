//! What a caller can do with runs, whichever protocol it speaks. Scopes and ownership are checked here.
//!
//! A run or item that the token may not see reads as one that does not exist.

use crate::auth::Caller;
use crate::pool::Place;
use crate::problem::{Problem, Result};
use crate::service::Service;
use convoke_core::inbox::{Ask, Kind, Ruling};
use convoke_core::text::clip;
use convoke_core::{ItemId, RunId, State};
use convoke_runtime::Order;
use convoke_spec::service::Cause;
use convoke_store::{Head, Item, Run, RunFilter, Scope};
use serde_json::Value;
use std::time::Duration;

const LABEL_CHARS: usize = 256;

fn visible(who: &Caller, head: Option<Head>, what: &str, id: &str) -> Result<Head> {
    let head = head.filter(|head| who.sees(head));
    head.ok_or_else(|| Problem::not_found(format!("there is no {what} `{}`", clip(id, 80))))
}

impl Service {
    /// The run is on disk when this returns. Text as the input is read as the command line reads it.
    pub(crate) async fn start(&self, who: &Caller, mut order: Order) -> Result<RunId> {
        who.needs(Scope::Run)?;
        let current = self.current();
        who.calls(&current.runtime.target(order.to.as_deref())?.label())?;
        if order.input.is_string() || order.input.is_null() {
            order.input =
                current.runtime.read_input(order.to.as_deref(), order.input.as_str().map(Into::into))?;
        }
        order.caller.clone_from(&who.name);
        order.visible = self.access(who).targets;
        // An event was admitted when it was sent.
        if order.signal.is_some() {
            let run = current.runtime.start(Order { queued: true, ..order }).await?.run;
            self.wake(&run, &who.name);
            return Ok(run);
        }
        let seat = match (self.admit(&who.name), &order.key) {
            (Ok(seat), _) => Some(seat),
            (Err(_), Some(key)) if self.store.head_with_key(&who.name, key).await?.is_some() => None,
            (Err(problem), _) => return Err(problem),
        };
        order.queued = seat.as_ref().is_none_or(|seat| seat.place == Place::Queue);
        // If the caller hangs up now, a run that has been stored must still reach its worker.
        let started = tokio::spawn(async move {
            let ticket = current.runtime.start(order).await?;
            let run = ticket.run.clone();
            if let Some(seat) = seat {
                seat.work(current, ticket);
            }
            Ok(run)
        });
        started.await.map_err(Problem::unavailable)?
    }

    /// It checks no scope.
    pub(crate) async fn own(&self, who: &Caller, id: &str) -> Result<Head> {
        visible(who, self.store.head(&id.trim().to_lowercase()).await?, "run", id)
    }

    pub(crate) async fn readable(&self, who: &Caller, id: &str) -> Result<Head> {
        who.needs(Scope::Read)?;
        self.own(who, id).await
    }

    pub(crate) async fn steerable(&self, who: &Caller, id: &str) -> Result<Head> {
        who.needs(Scope::Run)?;
        self.own(who, id).await
    }

    pub(crate) async fn runs(&self, who: &Caller, filter: RunFilter) -> Result<Vec<Run>> {
        who.needs(Scope::Read)?;
        Ok(self.store.runs(&RunFilter { access: self.access(who), ..filter }).await?)
    }

    /// The run once it has ended or waits for a person, or as it stands after `patience`.
    pub(crate) async fn settled(&self, run: &RunId, patience: Duration) -> Result<Run> {
        self.wait(run, patience, |state| state.is_final() || state == State::InputRequired).await
    }

    /// Waits until the run has ended, or has come to rest with something for a person to decide.
    pub(crate) async fn ended_or_asking(&self, run: &RunId) -> Result<()> {
        let mut watch = self.watch(run);
        loop {
            let (state, _) = self.store.pulse(run).await?;
            let is_settled =
                state.is_final() || state == State::InputRequired || self.store.is_asking(run).await?;
            if is_settled || !watch.changed().await {
                return Ok(());
            }
        }
    }

    async fn wait(&self, run: &RunId, patience: Duration, is_done: fn(State) -> bool) -> Result<Run> {
        let mut watch = self.watch(run);
        let waited = async {
            while !is_done(self.store.pulse(run).await?.0) && watch.changed().await {}
            Ok::<_, Problem>(())
        };
        if !patience.is_zero() {
            tokio::time::timeout(patience, waited).await.unwrap_or(Ok(()))?;
        }
        Ok(self.store.run(run).await?)
    }

    /// A write in flight is seen through first, so the run may not have ended when this returns.
    pub(crate) async fn cancel(&self, who: &Caller, id: &str) -> Result<Run> {
        let Head { run, .. } = self.steerable(who, id).await?;
        self.store.cancel(&run, &who.signature).await?;
        // Winding down is short and frees a place, so it does not queue.
        let (current, service, ticket) = (self.current(), self.clone(), run.clone());
        tokio::spawn(async move {
            drop(current.runtime.carry_on(ticket.clone().into()).await);
            service.watchers.moved(&ticket);
        });
        self.wait(&run, Duration::from_secs(5), State::is_final).await
    }

    pub(crate) async fn retry(&self, who: &Caller, id: &str, step: Option<&str>) -> Result<RunId> {
        let Head { run, caller, .. } = self.steerable(who, id).await?;
        let (seat, current) = (self.admit(&caller)?, self.current());
        current.runtime.retry(&run, step, &who.signature).await?;
        seat.work(current, run.clone().into());
        Ok(run)
    }

    /// Whoever may approve may see what there is to approve.
    pub(crate) async fn inbox(&self, who: &Caller) -> Result<Vec<Item>> {
        who.needs_one_of(&[Scope::Read, Scope::Approve])?;
        Ok(self.store.inbox_of(&self.access(who)).await?)
    }

    /// It checks no scope.
    pub(crate) async fn item(&self, who: &Caller, id: &str) -> Result<(Head, Item)> {
        let plain = id.trim().to_lowercase();
        let head = visible(who, self.store.head_of_item(&plain).await?, "item", id)?;
        Ok((head, self.store.item(&ItemId::new(plain)).await?))
    }

    /// Without `approve`, a caller settles only its runs' questions.
    pub(crate) async fn decide(
        &self,
        who: &Caller,
        id: &str,
        message: Option<String>,
        ruling: impl FnOnce(&Ask) -> Ruling,
    ) -> Result<RunId> {
        who.needs_one_of(&[Scope::Approve, Scope::Run])?;
        let (head, item) = self.item(who, id).await?;
        if item.kind != Kind::Question {
            who.needs(Scope::Approve)?;
        }
        let ruling = ruling(&item.ask).masked(&self.current().cluster().secrets).map_err(Problem::usage)?;
        item.ask
            .admits(&ruling)
            .map_err(|why| Problem::usage(format!("{} is still open, because {why}", item.id)))?;
        self.store.decide_by_message(&item.id, ruling, &who.signature, message).await?;
        self.wake(&head.run, &head.caller);
        Ok(head.run)
    }

    /// Returns the runs that were waiting for it.
    pub(crate) async fn emit(
        &self,
        who: &Caller,
        name: &str,
        payload: Value,
        key: Option<String>,
    ) -> Result<(i64, Vec<RunId>)> {
        who.needs(Scope::Run)?;
        if std::iter::once(name)
            .chain(key.as_deref())
            .any(|label| !(1..=LABEL_CHARS).contains(&label.chars().count()))
        {
            return Err(Problem::usage(format!("an event's name or key has 1 to {LABEL_CHARS} characters")));
        }
        let current = self.current();
        let triggered: Vec<_> = current
            .cluster()
            .triggers
            .values()
            .filter(|trigger| matches!(&trigger.cause, Cause::Event(event) if event == name))
            .collect();
        triggered.iter().try_for_each(|trigger| who.calls(&trigger.to))?;
        // An event that starts a run is refused when a submission would be.
        let seat = triggered.first().map(|_| self.admit(&who.name)).transpose()?;
        let (id, runs) = self
            .store
            .emit(
                &who.name,
                self.access(who).targets.as_deref(),
                name,
                current.cluster().secrets.mask_value(payload),
                key,
            )
            .await?;
        runs.iter().for_each(|run| self.wake(run, &who.name));
        if seat.is_some() {
            self.signals.fire(id).await;
        }
        Ok((id, runs))
    }
}
