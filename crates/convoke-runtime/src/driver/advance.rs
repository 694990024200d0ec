//! Advances tasks in memory by calling the core's `decide`. Their decisions take effect after the round's commit.

use super::Driver;
use crate::Error;
use convoke_core::{DecisionContext, Event, Task, TaskId, decide};
use convoke_store::now;
use std::collections::VecDeque;

impl Driver<'_> {
    /// Queues a task to be advanced in this round.
    pub(super) fn mark_ready(&mut self, task: &TaskId) {
        if self.tasks.contains_key(task) && self.is_ready.insert(task.clone()) {
            self.ready.entry(task.lineage().count()).or_default().push_back(task.clone());
        }
    }

    /// Applies an event to a task. A task that has ended is not in memory, and will get the event from the journal if
    /// it is reopened.
    pub(super) fn apply(&mut self, id: &TaskId, event: &Event) {
        if let Some(task) = self.tasks.get_mut(id) {
            task.apply(event, &self.definitions);
        }
        self.mark_ready(id);
    }

    /// Fires the timers that are due, and advances tasks until none is ready. One task's decision can make its parent
    /// or its children ready.
    pub(super) async fn advance_all(&mut self) -> Result<(), Error> {
        let current_time = now();
        while self.timers.first().is_some_and(|(time, _)| *time <= current_time) {
            if let Some((_, task)) = self.timers.pop_first() {
                self.mark_ready(&task);
            }
        }
        while let Some(task) = self.next_task() {
            self.advance(task).await?;
        }
        Ok(())
    }

    /// Ready tasks go first. After them comes a task that is waiting for a slot, if one is free.
    fn next_task(&mut self) -> Option<TaskId> {
        match self.ready.values_mut().find_map(VecDeque::pop_front) {
            Some(task) => self.is_ready.take(&task),
            None if self.slots.len() < self.ledger.parallel() => self.slot_queue.pop_front(),
            None => None,
        }
    }

    /// Lets one task decide, and adds its decision to the round. This is the only way that a task advances.
    async fn advance(&mut self, id: TaskId) -> Result<(), Error> {
        let Some(mut task) = self.tasks.remove(&id) else { return Ok(()) };
        let has_slot = self.slots.remove(&id) || self.slots.len() < self.ledger.parallel();
        let decision_context = DecisionContext {
            run: self.lease.run(),
            request: &self.request,
            stored_definitions: &self.definitions,
            current_definitions: &self.runtime.shared.cluster.definitions,
            catalog: &self.catalog,
            context_window: &|model| self.runtime.shared.models.context_window(model),
            author: task.author().and_then(|author| self.tasks.get(&author)).map(Box::as_ref),
            has_slot,
            is_assigned: &|name| self.assigned.contains(name),
            only_new_messages: false,
            now: now(),
        };
        let decision = decide(&mut task, &mut self.ledger, &decision_context);
        if has_slot && task.is_busy() {
            self.slots.insert(id.clone());
        } else if decision.wants_slot {
            self.slot_queue.push_back(id.clone());
        }
        self.tasks.insert(id.clone(), task);
        self.for_other_workers.remove(&id);
        if let Some(name) = decision.wants_worker {
            self.for_other_workers.insert(id.clone(), name);
        }
        if decision.abort {
            self.abort(&id);
            self.pending_effects.retain(|(task, effect)| *task != id || effect.is_write());
        }
        for (to, event) in decision.events {
            if to != id {
                self.deliver(&to, &event).await?;
            }
            self.uncommitted.events.push((to, event));
        }
        self.uncommitted.blobs.extend(decision.blobs);
        self.uncommitted.expired.extend(decision.expired);
        self.pending_effects.extend(decision.effects.into_iter().map(|effect| (id.clone(), effect)));
        if decision.wakes_all {
            let mut others: Vec<_> = self.tasks.keys().filter(|task| **task != id).cloned().collect();
            others.sort();
            for task in others {
                self.mark_ready(&task);
            }
        }
        for task in &decision.wakes {
            self.mark_ready(task);
        }
        if let Some(time) = decision.wake_at {
            self.timers.insert((time, id));
        }
        Ok(())
    }

    /// Applies an event that one task addresses to another. The recipient is created or reloaded first if need be.
    async fn deliver(&mut self, to: &TaskId, event: &Event) -> Result<(), Error> {
        let task = match event {
            Event::TaskCreated { .. } => Task::fold(to.clone(), [event], &self.definitions),
            Event::Reopened { .. } if !self.tasks.contains_key(to) => {
                let records = self.runtime.shared.retrying_store.task_events(self.lease.run(), to).await?;
                let undelivered = self.undelivered.remove(to).unwrap_or_default();
                Task::fold(
                    to.clone(),
                    records.iter().map(|record| &record.event).chain(&undelivered),
                    &self.definitions,
                )
            }
            Event::UndoneBelow { .. } if !self.tasks.contains_key(to) => {
                self.undelivered.entry(to.clone()).or_default().push(event.clone());
                None
            }
            _ => None,
        };
        if let Some(task) = task {
            self.tasks.insert(to.clone(), Box::new(task));
        }
        self.apply(to, event);
        Ok(())
    }
}
