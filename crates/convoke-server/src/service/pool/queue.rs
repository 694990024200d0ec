//! Decides which new runs are admitted and which run gets the next worker, fairly among callers. The store is
//! the durable queue, and this only orders its runs within one process.

use convoke_core::RunId;
use std::collections::{HashMap, HashSet, VecDeque};

/// How many runs have a worker, and how many wait for one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Load {
    pub(crate) working: usize,
    pub(crate) waiting: usize,
}

/// What an admitted run occupies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slot {
    Worker,
    Queue,
}

#[derive(Debug, PartialEq)]
pub(super) struct QueuedRun {
    pub(super) run: RunId,
    pub(super) caller: String,
}

#[derive(Default)]
pub(super) struct Queue {
    callers: HashMap<String, CallerQueue>,
    queued: HashSet<RunId>,
    /// This includes slots that are reserved for runs not yet stored.
    pub(super) load: Load,
    /// How many runs have been popped so far.
    turns: u64,
}

/// One caller's part of the queue.
#[derive(Default)]
struct CallerQueue {
    runs: VecDeque<RunId>,
    /// How many of the caller's waiting runs are only in the store, for other machines to take.
    stored: usize,
    load: Load,
    last_turn: u64,
}

impl Load {
    fn count_mut(&mut self, slot: Slot) -> &mut usize {
        match slot {
            Slot::Worker => &mut self.working,
            Slot::Queue => &mut self.waiting,
        }
    }
}

impl Queue {
    /// Takes a slot for a new run, if there is one. A full queue grows up to twice its size for callers who
    /// have less than an equal share of it.
    pub(super) fn admit(&mut self, caller: &str, workers: usize, size: usize) -> Option<Slot> {
        let own_waiting = self.callers.get(caller).map(|queue| queue.load.waiting);
        let caller_count = self.callers.len() + usize::from(own_waiting.is_none());
        let is_below_share = own_waiting.unwrap_or(0) < size.div_ceil(caller_count);
        let Load { working, waiting } = self.load;
        let slot = if waiting == 0 && working < workers {
            Slot::Worker
        } else if waiting < size || (waiting < 2 * size && is_below_share) {
            Slot::Queue
        } else {
            return None;
        };
        self.take(caller, slot);
        Some(slot)
    }

    fn take(&mut self, caller: &str, slot: Slot) -> &mut CallerQueue {
        *self.load.count_mut(slot) += 1;
        let queue = self.callers.entry(caller.into()).or_default();
        *queue.load.count_mut(slot) += 1;
        queue
    }

    pub(super) fn release(&mut self, caller: &str, slot: Slot) {
        let Some(queue) = self.callers.get_mut(caller) else { return };
        *self.load.count_mut(slot) -= 1;
        *queue.load.count_mut(slot) -= 1;
        if queue.load == Load::default() {
            self.callers.remove(caller);
        }
    }

    /// Takes a worker, whatever the limit.
    pub(super) fn take_worker(&mut self, caller: &str) {
        self.take(caller, Slot::Worker);
    }

    /// Counts runs that wait in the store for other machines.
    pub(super) fn add_stored(&mut self, caller: &str, count: usize) {
        let queue = self.callers.entry(caller.into()).or_default();
        queue.stored += count;
        queue.load.waiting += count;
        self.load.waiting += count;
    }

    /// Replaces the counts of runs that wait in the store with the store's own count for each caller.
    pub(super) fn set_stored(&mut self, backlog: Vec<(String, i64)>) {
        self.callers.retain(|_, queue| {
            self.load.waiting -= queue.stored;
            queue.load.waiting -= std::mem::take(&mut queue.stored);
            queue.load != Load::default()
        });
        for (caller, count) in backlog {
            self.add_stored(&caller, count as usize);
        }
    }

    /// Queues a run even if the queue is full, since the run is on disk already.
    pub(super) fn push(&mut self, run: RunId, caller: &str) {
        if self.queued.insert(run.clone()) {
            self.take(caller, Slot::Queue).runs.push_back(run);
        }
    }

    /// If a worker is free, takes it for the next run of the caller who has the fewest workers.
    pub(super) fn pop(&mut self, workers: usize) -> Option<QueuedRun> {
        if self.load.working >= workers {
            return None;
        }
        let waiting = self.callers.iter_mut().filter(|(_, queue)| !queue.runs.is_empty());
        let (caller, queue) = waiting.min_by_key(|(_, queue)| (queue.load.working, queue.last_turn))?;
        self.turns += 1;
        queue.last_turn = self.turns;
        let run = queue.runs.pop_front()?;
        let caller = caller.clone();
        self.queued.remove(&run);
        self.take(&caller, Slot::Worker);
        self.release(&caller, Slot::Queue);
        Some(QueuedRun { run, caller })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_who_fills_the_queue_does_not_block_or_delay_others() {
        let mut queue = Queue::default();
        let mut submit = |caller: &str, number: usize| {
            let slot = queue.admit(caller, 1, 4);
            if slot == Some(Slot::Queue) {
                queue.push(RunId::new(format!("{caller}{number}")), caller);
                queue.release(caller, Slot::Queue);
            }
            slot.is_some()
        };
        let admitted = ["a", "b"].map(|caller| (0..10).filter(|number| submit(caller, *number)).count());
        assert_eq!(admitted, [5, 2]);
        assert_eq!(queue.pop(1), None);
        let order: Vec<_> = std::iter::from_fn(|| queue.pop(3)).map(|next| next.run.to_string()).collect();
        assert_eq!(order, ["b0", "a1"]);
    }
}
