//! Works one run until it ends or nothing in it can move.
//!
//! Each round advances every task that has news, puts all their events on disk in one commit, and only then
//! starts their calls. The driver holds nothing that the journal does not, so a crash loses only what was in
//! flight.

mod advance;
mod launch;

use crate::flights::Flights;
use crate::station::Share;
use crate::{Error, Notice, Rest, Runtime};
use convoke_core::definition::Definitions;
use convoke_core::tool::Catalog;
use convoke_core::{Effect, Event, Ledger, Request, State, Task, TaskId, Time};
use convoke_store::{Claimed, Commit, Lease, Pause, Record, now};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct Driver<'a> {
    runtime: &'a Runtime,
    lease: Lease,
    request: Arc<Request>,
    kept: Arc<Definitions>,
    kept_hash: String,
    catalog: Catalog,
    share: Share,
    /// The tasks whose next call is another worker's to make, each with the agent or workflow that it is for.
    elsewhere: HashMap<TaskId, String>,
    ledger: Ledger,
    /// The unfinished tasks, and those whose end is not yet on disk.
    tasks: HashMap<TaskId, Task>,
    /// Tasks with news, by depth. Parents go first, so that a cancel reaches a child before it acts.
    news: BTreeMap<usize, VecDeque<TaskId>>,
    has_news: HashSet<TaskId>,
    /// The tasks that count towards `limits.parallel`, and those that wait to.
    slots: HashSet<TaskId>,
    queue: VecDeque<TaskId>,
    timers: BTreeSet<(Time, TaskId)>,
    /// Where each task was last reopened. Mail from before then was meant for its earlier life.
    reopened: HashMap<TaskId, i64>,
    uncommitted: Commit,
    /// Mail in `uncommitted` for tasks that have ended. One that is reopened before the commit must be given it.
    undelivered: HashMap<TaskId, Vec<Event>>,
    unlaunched: Vec<(TaskId, Effect)>,
    flights: Flights,
}

impl<'a> Driver<'a> {
    pub(crate) async fn drive(
        runtime: &'a Runtime,
        claimed: Claimed,
        catalog: Option<Catalog>,
    ) -> Result<Rest, Error> {
        let stored = claimed.catalog.clone();
        let mut driver = Driver::load(runtime, claimed).await?;
        let outcome = async {
            driver.share = runtime.share(&runtime.0.patient).await?;
            driver.catalog = match catalog {
                Some(catalog) => catalog,
                None if driver
                    .tasks
                    .get(&TaskId::root())
                    .is_some_and(|root| root.is_canceled() || root.is_doomed()) =>
                {
                    Catalog::default()
                }
                None => {
                    runtime
                        .take_stock((&driver.lease, &stored), &driver.kept, &driver.request, &driver.share)
                        .await?
                }
            };
            driver.work().await
        };
        match outcome.await {
            Ok(rest) => Ok(rest),
            Err(error) => {
                // If the store cannot take this either, dropping the lease frees the run for this process, and
                // this process's end frees it for others.
                drop(runtime.0.store.abandon(&driver.lease).await);
                if let Error::Stopped = error { Ok(Rest::Stopped) } else { Err(error) }
            }
        }
    }

    async fn load(
        runtime: &'a Runtime,
        Claimed { lease, definitions, journal, .. }: Claimed,
    ) -> Result<Driver<'a>, Error> {
        let fresh = &runtime.0.cluster.definitions;
        let kept = if definitions == runtime.0.kept.hash() {
            fresh.clone()
        } else {
            let mut stored: Definitions = runtime.0.patient.kept(&definitions).await?;
            stored.drop_embedded_changes(|model| runtime.0.cluster.is_embedded(model));
            Arc::new(stored)
        };
        let Some(Event::RunStarted { request }) = journal.first().map(|record| &record.event) else {
            return Err(convoke_store::Error::Damaged(format!("run {} has no beginning", lease.run())).into());
        };
        runtime.check_sessions(lease.run(), &journal);
        let mut by_task: HashMap<&TaskId, Vec<&Event>> = HashMap::new();
        journal.iter().for_each(|record| by_task.entry(&record.task).or_default().push(&record.event));
        let tasks = by_task
            .into_iter()
            .filter_map(|(id, events)| Some((id.clone(), Task::fold(id.clone(), events, &kept)?)));
        let mut driver = Driver {
            runtime,
            lease,
            request: request.clone(),
            catalog: Catalog::default(),
            share: Share::default(),
            elsewhere: HashMap::new(),
            ledger: Ledger::from_journal(
                fresh.clone(),
                journal.iter().map(|record| (&record.task, record.time, &record.event)),
            ),
            tasks: tasks.filter(|(_, task)| !task.has_ended()).collect(),
            kept,
            kept_hash: definitions,
            news: BTreeMap::new(),
            has_news: HashSet::new(),
            slots: HashSet::new(),
            queue: VecDeque::new(),
            timers: BTreeSet::new(),
            reopened: HashMap::new(),
            uncommitted: Commit::default(),
            undelivered: HashMap::new(),
            unlaunched: Vec::new(),
            flights: Flights::default(),
        };
        journal.iter().for_each(|record| driver.notify(&record.task));
        Ok(driver)
    }

    async fn work(&mut self) -> Result<Rest, Error> {
        let shared = &self.runtime.0;
        loop {
            self.advance_all().await?;
            self.commit().await?;
            if !self.tasks.contains_key(&TaskId::root()) {
                return Ok(Rest::Ended);
            }
            if !self.has_news.is_empty() {
                continue;
            }
            self.launch_all();
            if !self.has_news.is_empty() {
                continue;
            }
            let until =
                self.timers.iter().find(|(_, task)| self.tasks.contains_key(task)).map(|(time, _)| *time);
            if self.flights.is_empty() {
                let for_person = self.elsewhere.is_empty() && self.needs_person();
                let wants = BTreeSet::from_iter(self.elsewhere.values().cloned()).into_iter().collect();
                let pause = Pause {
                    needs_person: for_person,
                    until,
                    wants,
                    is_home: shared.servers.holds(self.lease.run()),
                };
                if shared.patient.release(&self.lease, pause).await? {
                    return Ok(Rest::Waiting { for_person, until });
                }
                self.read_mail().await?;
                continue;
            }
            let wait = until.map_or(Duration::MAX, |time| time.since(now()).into());
            tokio::select! {
                biased;
                () = shared.stop.cancelled() => return self.stop().await,
                landed = self.flights.next() => {
                    self.land(landed)?;
                    self.land_ready()?;
                }
                () = self.lease.rung() => self.read_mail().await?,
                () = tokio::time::sleep(wait) => {}
            }
        }
    }

    async fn commit(&mut self) -> Result<(), Error> {
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        let (records, mail) =
            self.runtime.0.patient.commit(&mut self.lease, std::mem::take(&mut self.uncommitted)).await?;
        self.runtime.tell(Notice::Recorded(&self.request, &records));
        self.runtime.count_calls(&records);
        self.undelivered.clear();
        for Record { task, event, seq, .. } in records {
            match event {
                Event::TaskEnded { .. } if self.tasks.get(&task).is_some_and(Task::has_ended) => {
                    self.tasks.remove(&task);
                    self.runtime.release(self.lease.run(), &task);
                }
                Event::Reopened { .. } => drop(self.reopened.insert(task, seq)),
                Event::Asked { item, ask, .. } => self.runtime.grant(&item, &ask).await?,
                _ => {}
            }
        }
        self.receive(mail);
        Ok(())
    }

    async fn read_mail(&mut self) -> Result<(), Error> {
        let mail = self.runtime.0.patient.mail(self.lease.run(), self.lease.seen).await?;
        self.lease.seen = mail.last().map_or(self.lease.seen, |record| record.seq);
        self.receive(mail);
        Ok(())
    }

    fn receive(&mut self, mail: Vec<Record>) {
        if !mail.is_empty() {
            self.runtime.tell(Notice::Recorded(&self.request, &mail));
        }
        for Record { task, event, seq, .. } in mail {
            if matches!(event, Event::Decided { .. })
                || self.reopened.get(&task).is_none_or(|since| seq > *since)
            {
                self.apply(&task, &event);
            }
        }
    }

    /// Whether only a person can move the run on. A lock that one of its own tasks holds is no other way.
    fn needs_person(&self) -> bool {
        let held: HashSet<_> = self
            .tasks
            .values()
            .filter_map(Task::lock)
            .filter(|(_, held)| *held)
            .map(|(name, _)| name)
            .collect();
        let is_outside = |task: &Task| {
            task.state() == State::WaitingEvent
                && !task.lock().is_some_and(|(name, own)| !own && held.contains(name))
        };
        self.tasks.values().any(|task| task.state() == State::InputRequired)
            && !self.tasks.values().any(is_outside)
    }

    /// Records what has come back and what the writes in flight come to, and starts nothing.
    async fn stop(&mut self) -> Result<Rest, Error> {
        self.land_ready()?;
        self.flights.tasks().iter().for_each(|task| self.abort(task));
        loop {
            self.commit().await?;
            if self.flights.is_empty() {
                return Err(Error::Stopped);
            }
            let landed = self.flights.next().await;
            self.land(landed)?;
        }
    }
}
