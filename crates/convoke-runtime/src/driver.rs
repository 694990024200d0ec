//! Drives one run until it ends or no task in it can make progress.
//!
//! Each round advances every task that has new events, commits all their decisions together, and only then starts
//! their calls. All of the driver's state can be rebuilt from the journal, so a crash loses only the calls in flight.

mod advance;
mod auto_approve;
mod launch;
mod lost_processes;
mod workspace;

use crate::calls::in_flight::InFlightCalls;
use crate::role::AssignedAgents;
use crate::{DriveOutcome, Error, Notice, Runtime};
use convoke_core::config::definition::Definitions;
use convoke_core::config::tool::Catalog;
use convoke_core::{Effect, Event, Ledger, Request, State, Task, TaskId, Time};
use convoke_store::{Claimed, Commit, Lease, Record, ResumeConditions, now};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use workspace::WorkspaceState;

/// What was worked out for a new run when it was submitted, so that its driver need not do so again.
pub(crate) struct Preparation {
    pub(crate) catalog: Catalog,
    pub(crate) assigned: AssignedAgents,
}

/// The in-memory state of a run whose lease this process holds.
pub(crate) struct Driver<'a> {
    runtime: &'a Runtime,
    lease: Lease,
    request: Arc<Request>,
    /// The definitions that the run started with. The cluster file may have changed since.
    definitions: Arc<Definitions>,
    definitions_hash: String,
    catalog: Catalog,
    assigned: AssignedAgents,
    /// The tasks whose next call another worker must make, each with the agent or workflow that the call is for.
    for_other_workers: HashMap<TaskId, String>,
    ledger: Ledger,
    /// The unfinished tasks, and those whose end is not yet committed. They are boxed, since a map keeps spare room.
    tasks: HashMap<TaskId, Box<Task>>,
    /// The tasks that have new events to decide on, by depth. Parents go first, so that a cancel reaches a child
    /// before the child acts.
    ready: BTreeMap<usize, VecDeque<TaskId>>,
    /// The same tasks as a set, so that none is queued twice.
    is_ready: HashSet<TaskId>,
    /// The tasks that count towards `limits.parallel`.
    slots: HashSet<TaskId>,
    /// The tasks that are waiting for a slot.
    slot_queue: VecDeque<TaskId>,
    timers: BTreeSet<(Time, TaskId)>,
    /// The sequence number at which each task was last reopened. Older external events no longer apply to it.
    reopened: HashMap<TaskId, i64>,
    /// What this round will commit.
    uncommitted: Commit,
    /// The events in `uncommitted` for tasks that have ended. A task that is reopened before the commit needs them.
    undelivered: HashMap<TaskId, Vec<Event>>,
    /// The calls that will start once this round is committed.
    pending_effects: Vec<(TaskId, Effect)>,
    in_flight: InFlightCalls,
    workspace: WorkspaceState,
}

impl<'a> Driver<'a> {
    /// Drives a claimed run, and gives its lease up before returning. `preparation` is given for a new run.
    pub(crate) async fn drive(
        runtime: &'a Runtime,
        claimed: Claimed,
        preparation: Option<Preparation>,
    ) -> Result<DriveOutcome, Error> {
        let catalog_hash = claimed.catalog.clone();
        let processes = lost_processes::running_processes(&claimed.journal, runtime.cluster());
        // The brief steps are boxed, so that a run does not hold their memory while it waits for a model.
        let mut driver = Box::pin(Driver::load(runtime, claimed)).await?;
        let result = match Box::pin(driver.prepare(preparation, &catalog_hash)).await {
            Ok(()) => {
                driver.report_lost_processes(processes);
                driver.run_rounds().await
            }
            Err(error) => Err(error),
        };
        let error = match result {
            Ok(outcome) => return Ok(outcome),
            Err(error) => error,
        };
        // The copy may be ahead of what was committed.
        driver.discard_copy().await;
        // If this fails too, dropping the lease frees the run for this process, and the end of this process frees it
        // for others.
        if let Err(cause) = runtime.shared.store.abandon(&driver.lease).await {
            tracing::debug!(run = %driver.lease.run(), error = %cause, "cannot give up the run's lease");
        }
        match error {
            Error::Stopped => Ok(DriveOutcome::Stopped),
            error => Err(error),
        }
    }

    /// Rebuilds the run's unfinished tasks from its journal.
    async fn load(
        runtime: &'a Runtime,
        Claimed { lease, definitions: definitions_hash, journal, .. }: Claimed,
    ) -> Result<Driver<'a>, Error> {
        let shared = &runtime.shared;
        let current_definitions = &shared.cluster.definitions;
        let definitions = if definitions_hash == shared.encoded_definitions.hash() {
            current_definitions.clone()
        } else {
            let mut stored: Definitions = shared.retrying_store.stored_definitions(&definitions_hash).await?;
            stored.drop_embedded_changes(|model| shared.cluster.is_embedded(model));
            Arc::new(stored)
        };
        let Some(Event::RunStarted { request }) = journal.first().map(|record| &record.event) else {
            return Err(convoke_store::Error::Damaged(format!("run {} has no beginning", lease.run())).into());
        };
        let workspace = WorkspaceState::load(runtime, lease.run(), request, &journal).await?;
        runtime.detect_lost_connections(lease.run(), &journal);
        let events = journal.iter().map(|record| (&record.task, record.time, &record.event));
        let mut driver = Driver {
            runtime,
            lease,
            request: request.clone(),
            catalog: Catalog::default(),
            assigned: AssignedAgents::All,
            for_other_workers: HashMap::new(),
            ledger: Ledger::from_journal(current_definitions.clone(), events),
            tasks: unfinished_tasks(&journal, &definitions),
            definitions,
            definitions_hash,
            ready: BTreeMap::new(),
            is_ready: HashSet::new(),
            slots: HashSet::new(),
            slot_queue: VecDeque::new(),
            timers: BTreeSet::new(),
            reopened: HashMap::new(),
            uncommitted: Commit::default(),
            undelivered: HashMap::new(),
            pending_effects: Vec::new(),
            in_flight: InFlightCalls::default(),
            workspace,
        };
        for record in &journal {
            driver.mark_ready(&record.task);
        }
        Ok(driver)
    }

    /// Works out which calls are this process's to make, and which tools the run has.
    async fn prepare(&mut self, preparation: Option<Preparation>, stored_hash: &str) -> Result<(), Error> {
        if let Some(Preparation { catalog, assigned }) = preparation {
            self.catalog = catalog;
            self.assigned = assigned;
            return Ok(());
        }
        let runtime = self.runtime;
        self.assigned = runtime.assigned_agents(&runtime.shared.retrying_store).await?;
        // A run that is about to be canceled or to fail must not depend on its servers and models starting.
        let is_ending =
            self.tasks.get(&TaskId::root()).is_some_and(|root| root.is_canceled() || root.fails_at_start());
        if !is_ending {
            self.catalog = runtime
                .preflight_resumed(&self.lease, stored_hash, &self.definitions, &self.request, &self.assigned)
                .await?;
        }
        Ok(())
    }

    /// The main loop: decide, commit, start calls, and wait for something to happen.
    async fn run_rounds(&mut self) -> Result<DriveOutcome, Error> {
        let shared = &self.runtime.shared;
        loop {
            self.advance_all().await?;
            self.prepare_workspace().await?;
            self.commit().await?;
            if !self.tasks.contains_key(&TaskId::root()) {
                return Ok(DriveOutcome::Ended);
            }
            if !self.is_ready.is_empty() {
                continue;
            }
            self.launch_pending();
            // A model call that is over budget fails at launch, which makes its task ready again.
            if !self.is_ready.is_empty() {
                continue;
            }
            let until =
                self.timers.iter().find(|(_, task)| self.tasks.contains_key(task)).map(|(time, _)| *time);
            if self.in_flight.is_empty() {
                Box::pin(self.save_background_work()).await?;
                if !self.is_ready.is_empty() {
                    continue;
                }
                self.discard_copy_if_many().await;
                let for_person = self.for_other_workers.is_empty() && self.needs_person();
                let wanted_agents: BTreeSet<_> = self.for_other_workers.values().cloned().collect();
                let pause = ResumeConditions {
                    needs_person: for_person,
                    until,
                    wants: wanted_agents.into_iter().collect(),
                    is_home: shared.servers.has_state_for(self.lease.run()),
                };
                if shared.retrying_store.release(&self.lease, pause).await? {
                    return Ok(DriveOutcome::Waiting { for_person, until });
                }
                // The store refused the release, because an external event arrived in the meantime.
                self.read_external_events().await?;
                continue;
            }
            let wait = until.map_or(Duration::MAX, |time| time.since(now()).into());
            tokio::select! {
                biased;
                () = shared.stop.cancelled() => return Box::pin(self.stop()).await,
                // A message that came before a call ended must be known before the model's next turn.
                () = self.lease.wait_for_wakeup() => {
                    self.read_external_events().await?;
                    self.record_finished_calls(None).await?;
                }
                finished = self.in_flight.next() => self.record_finished_calls(Some(finished)).await?,
                () = tokio::time::sleep(wait) => {}
            }
        }
    }

    /// Writes this round's events. The store returns any external events that arrived since the last commit.
    async fn commit(&mut self) -> Result<(), Error> {
        self.add_workspace_change();
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        let (records, external_events) = self
            .runtime
            .shared
            .retrying_store
            .commit(&mut self.lease, std::mem::take(&mut self.uncommitted))
            .await?;
        self.runtime.notify(Notice::Recorded(&self.request, &records));
        self.runtime.count_connection_calls(&records);
        self.undelivered.clear();
        for Record { task, event, seq, .. } in records {
            match event {
                Event::TaskEnded { .. } if self.tasks.get(&task).is_some_and(|task| task.has_ended()) => {
                    self.tasks.remove(&task);
                    self.runtime.close_connections(self.lease.run(), &task);
                }
                Event::Reopened { .. } => {
                    self.reopened.insert(task, seq);
                }
                Event::Asked { item, ask, .. } => self.runtime.auto_approve(&item, &ask).await?,
                _ => {}
            }
        }
        self.apply_external_events(external_events);
        Ok(())
    }

    /// Reads the events that were appended from outside the driver, such as approvals and cancels.
    async fn read_external_events(&mut self) -> Result<(), Error> {
        let external_events =
            self.runtime.shared.retrying_store.external_events(self.lease.run(), self.lease.seen).await?;
        if let Some(last) = external_events.last() {
            self.lease.seen = last.seq;
        }
        self.apply_external_events(external_events);
        Ok(())
    }

    fn apply_external_events(&mut self, external_events: Vec<Record>) {
        if !external_events.is_empty() {
            self.runtime.notify(Notice::Recorded(&self.request, &external_events));
        }
        for Record { task, event, seq, .. } in external_events {
            if matches!(event, Event::MessageReceived { .. })
                && self.definitions.reads_messages(&self.request.to)
            {
                self.take_back_pending_writes();
            }
            let is_outdated = self.reopened.get(&task).is_some_and(|reopened_at| seq <= *reopened_at);
            if !is_outdated || matches!(event, Event::Decided { .. }) {
                self.apply(&task, &event);
            }
        }
    }

    /// Whether the run can continue only after a person acts. A task that waits for a lock does not count as another
    /// way forward if a task of this same run holds the lock.
    fn needs_person(&self) -> bool {
        let held_locks: HashSet<_> = self
            .tasks
            .values()
            .filter_map(|task| task.lock())
            .filter(|(_, is_held)| *is_held)
            .map(|(name, _)| name)
            .collect();
        let waits_for_outside = |task: &Task| {
            let waits_for_own_lock =
                task.lock().is_some_and(|(name, is_held)| !is_held && held_locks.contains(name));
            task.state() == State::WaitingEvent && !waits_for_own_lock
        };
        self.tasks.values().any(|task| task.state() == State::InputRequired)
            && !self.tasks.values().any(|task| waits_for_outside(task))
    }

    /// Records the calls that have finished, aborts the reads, and waits for the writes. It starts nothing new.
    async fn stop(&mut self) -> Result<DriveOutcome, Error> {
        self.record_finished_calls(None).await?;
        for task in self.in_flight.tasks() {
            self.abort(&task);
        }
        loop {
            self.commit().await?;
            if self.in_flight.is_empty() {
                self.save_background_work().await?;
                return Err(Error::Stopped);
            }
            let finished = self.in_flight.next().await;
            self.record_finished_calls(Some(finished)).await?;
        }
    }
}

fn unfinished_tasks(journal: &[Record], definitions: &Definitions) -> HashMap<TaskId, Box<Task>> {
    let mut events_by_task: HashMap<&TaskId, Vec<&Event>> = HashMap::new();
    for record in journal {
        events_by_task.entry(&record.task).or_default().push(&record.event);
    }
    events_by_task
        .into_iter()
        .filter_map(|(id, events)| Some((id.clone(), Box::new(Task::fold(id.clone(), events, definitions)?))))
        .filter(|(_, task)| !task.has_ended())
        .collect()
}
