//! Which run gets the next worker, and whose submission is let in. The store is the durable queue: this is
//! its order in one process.

use convoke_core::RunId;
use std::collections::{HashMap, HashSet, VecDeque};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Load {
    pub(crate) working: usize,
    pub(crate) waiting: usize,
}

/// What a submission holds while it is being stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    Worker,
    Queue,
}

#[derive(Default)]
pub(super) struct Queue {
    lanes: HashMap<String, Lane>,
    queued: HashSet<RunId>,
    /// Places that are held count too.
    pub(super) load: Load,
    turns: u64,
}

/// One caller's part.
#[derive(Default)]
struct Lane {
    runs: VecDeque<RunId>,
    /// How many of its waiting runs are only in the store, for other machines to take.
    stored: usize,
    load: Load,
    last_turn: u64,
}

impl Load {
    fn at(&mut self, place: Place) -> &mut usize {
        if place == Place::Worker { &mut self.working } else { &mut self.waiting }
    }
}

impl Queue {
    /// A full queue still lets in a caller who has less than an equal share of it, up to twice its size.
    pub(super) fn admit(&mut self, caller: &str, workers: usize, size: usize) -> Option<Place> {
        let own = self.lanes.get(caller).map(|lane| lane.load.waiting);
        let share = size.div_ceil(self.lanes.len() + usize::from(own.is_none()));
        let place = match self.load {
            Load { working, waiting: 0 } if working < workers => Place::Worker,
            Load { waiting, .. } if waiting < size || waiting < 2 * size && own.unwrap_or(0) < share => {
                Place::Queue
            }
            _ => return None,
        };
        self.take(caller, place);
        Some(place)
    }

    fn take(&mut self, caller: &str, place: Place) -> &mut Lane {
        *self.load.at(place) += 1;
        let lane = self.lanes.entry(caller.into()).or_default();
        *lane.load.at(place) += 1;
        lane
    }

    pub(super) fn leave(&mut self, caller: &str, place: Place) {
        let Some(lane) = self.lanes.get_mut(caller) else { return };
        *self.load.at(place) -= 1;
        *lane.load.at(place) -= 1;
        if lane.load == Load::default() {
            self.lanes.remove(caller);
        }
    }

    pub(super) fn occupy(&mut self, caller: &str) {
        self.take(caller, Place::Worker);
    }

    pub(super) fn add_stored(&mut self, caller: &str, count: usize) {
        let lane = self.lanes.entry(caller.into()).or_default();
        lane.stored += count;
        lane.load.waiting += count;
        self.load.waiting += count;
    }

    /// Takes the store's word for how many runs wait there.
    pub(super) fn recount(&mut self, backlog: Vec<(String, i64)>) {
        self.lanes.retain(|_, lane| {
            self.load.waiting -= lane.stored;
            lane.load.waiting -= std::mem::take(&mut lane.stored);
            lane.load != Load::default()
        });
        backlog.into_iter().for_each(|(caller, count)| self.add_stored(&caller, count as usize));
    }

    /// A run that is on disk is never turned away.
    pub(super) fn push(&mut self, run: RunId, caller: &str) {
        if self.queued.insert(run.clone()) {
            self.take(caller, Place::Queue).runs.push_back(run);
        }
    }

    /// Takes a worker for the caller who has the fewest.
    pub(super) fn pop(&mut self, workers: usize) -> Option<(RunId, String)> {
        let waiting = self
            .lanes
            .iter_mut()
            .take_while(|_| self.load.working < workers)
            .filter(|(_, lane)| !lane.runs.is_empty());
        let (caller, lane) = waiting.min_by_key(|(_, lane)| (lane.load.working, lane.last_turn))?;
        self.turns += 1;
        lane.last_turn = self.turns;
        let (run, caller) = (lane.runs.pop_front()?, caller.clone());
        self.queued.remove(&run);
        self.take(&caller, Place::Worker);
        self.leave(&caller, Place::Queue);
        Some((run, caller))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_who_fills_the_queue_keeps_nobody_out_or_behind() {
        let mut queue = Queue::default();
        let mut submit = |caller: &str, number: usize| {
            let place = queue.admit(caller, 1, 4);
            if place == Some(Place::Queue) {
                queue.push(RunId::new(format!("{caller}{number}")), caller);
                queue.leave(caller, Place::Queue);
            }
            place.is_some()
        };
        let admitted = ["a", "b"].map(|caller| (0..10).filter(|number| submit(caller, *number)).count());
        assert_eq!(admitted, [5, 2]);
        assert_eq!(queue.pop(1), None);
        let order: Vec<_> = std::iter::from_fn(|| queue.pop(3)).map(|(run, _)| run.to_string()).collect();
        assert_eq!(order, ["b0", "a1"]);
    }
}
