//! Advancing tasks in memory. What they decide waits for the round's commit.

use super::Driver;
use crate::Error;
use convoke_core::{Event, Task, TaskId, World, decide};
use convoke_store::now;
use std::collections::VecDeque;

impl Driver<'_> {
    pub(super) fn notify(&mut self, task: &TaskId) {
        if self.tasks.contains_key(task) && self.has_news.insert(task.clone()) {
            self.news.entry(task.lineage().count()).or_default().push_back(task.clone());
        }
    }

    /// An ended task is not in memory, and has no use for an event until it is reopened from the journal.
    pub(super) fn apply(&mut self, id: &TaskId, event: &Event) {
        self.tasks.get_mut(id).into_iter().for_each(|task| task.apply(event, &self.kept));
        self.notify(id);
    }

    /// Goes on until every task has had its say on the latest news, its relatives' included.
    pub(super) async fn advance_all(&mut self) -> Result<(), Error> {
        let present = now();
        while self.timers.first().is_some_and(|(time, _)| *time <= present) {
            self.timers.pop_first().into_iter().for_each(|(_, task)| self.notify(&task));
        }
        while let Some(task) = self.next_task() {
            self.advance(task).await?;
        }
        Ok(())
    }

    fn next_task(&mut self) -> Option<TaskId> {
        match self.news.values_mut().find_map(VecDeque::pop_front) {
            Some(task) => self.has_news.take(&task),
            None if self.slots.len() < self.ledger.parallel() => self.queue.pop_front(),
            None => None,
        }
    }

    /// The one path by which a task moves: it decides, and its decision is taken in.
    async fn advance(&mut self, id: TaskId) -> Result<(), Error> {
        let Some(mut task) = self.tasks.remove(&id) else { return Ok(()) };
        let has_slot = self.slots.remove(&id) || self.slots.len() < self.ledger.parallel();
        let world = World {
            run: self.lease.run(),
            request: &self.request,
            kept: &self.kept,
            fresh: &self.runtime.0.cluster.definitions,
            catalog: &self.catalog,
            context: &|model| self.runtime.0.models.context(model),
            author: task.author().and_then(|author| self.tasks.get(&author)),
            has_slot,
            takes: &|name| self.share.takes(name),
            only_new_messages: false,
            now: now(),
        };
        let decision = decide(&mut task, &mut self.ledger, &world);
        if has_slot && task.is_busy() {
            self.slots.insert(id.clone());
        } else if decision.wants_slot {
            self.queue.push_back(id.clone());
        }
        self.tasks.insert(id.clone(), task);
        self.elsewhere.remove(&id);
        self.elsewhere.extend(decision.wants_worker.map(|name| (id.clone(), name)));
        if decision.abort {
            self.abort(&id);
            self.unlaunched.retain(|(task, effect)| *task != id || effect.is_write());
        }
        for (to, event) in decision.events {
            if to != id {
                self.deliver(&to, &event).await?;
            }
            self.uncommitted.events.push((to, event));
        }
        self.uncommitted.blobs.extend(decision.blobs);
        self.uncommitted.expired.extend(decision.expired);
        self.unlaunched.extend(decision.effects.into_iter().map(|effect| (id.clone(), effect)));
        self.timers.extend(decision.wake_at.map(|time| (time, id)));
        Ok(())
    }

    async fn deliver(&mut self, to: &TaskId, event: &Event) -> Result<(), Error> {
        let task = match event {
            Event::TaskCreated { .. } => Task::fold(to.clone(), [event], &self.kept),
            Event::Reopened { .. } if !self.tasks.contains_key(to) => {
                let records = self.runtime.0.patient.task_events(self.lease.run(), to).await?;
                let undelivered = self.undelivered.remove(to).unwrap_or_default();
                Task::fold(
                    to.clone(),
                    records.iter().map(|record| &record.event).chain(&undelivered),
                    &self.kept,
                )
            }
            Event::UndoneBelow { .. } if !self.tasks.contains_key(to) => {
                self.undelivered.entry(to.clone()).or_default().push(event.clone());
                None
            }
            _ => None,
        };
        self.tasks.extend(task.map(|task| (to.clone(), task)));
        self.apply(to, event);
        Ok(())
    }
}
