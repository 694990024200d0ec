//! The calls in flight on one connection, and which of them a server's question belongs to.
//!
//! Before 2026-07-28, only Streamable HTTP says which call has raised a question. A call cannot end until its
//! question is answered, so on the other transports the question waits until only one of the calls is left. A server
//! that has asked in this way is then sent one call at a time.

use super::Heard;
use crate::lock;
use convoke_core::RunId;
use rmcp::model::{ProgressToken, RequestId};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::{RwLock, mpsc};

/// For this long after a call is canceled, its server may still ask a question for it.
const AFTER_CANCEL: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

pub(crate) struct InFlight {
    pub(crate) id: RequestId,
    pub(crate) token: ProgressToken,
    pub(crate) run: Option<RunId>,
    pub(crate) sender: mpsc::Sender<Heard>,
    /// It has been given a question, and has not yet had the answer.
    pub(crate) is_paused: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Calls {
    /// Oldest first.
    in_flight: Mutex<Vec<Arc<InFlight>>>,
    canceled: Mutex<Vec<(Instant, Option<RunId>)>>,
    /// Held for reading from when a call is sent until it is in `in_flight`.
    pub(crate) sending: RwLock<()>,
    has_asked: AtomicBool,
    turn: tokio::sync::Mutex<()>,
    /// The questions that wait to be matched with a call.
    unmatched: AtomicUsize,
}

impl Calls {
    pub(crate) fn add(&self, call: Arc<InFlight>) {
        let mut calls = lock(&self.in_flight);
        calls.retain(|call| !call.sender.is_closed());
        calls.push(call);
    }

    pub(crate) fn note_canceled(&self, call: &InFlight) {
        if !call.is_paused.load(SeqCst) {
            let mut canceled = lock(&self.canceled);
            canceled.retain(|(when, _)| when.elapsed() < AFTER_CANCEL);
            canceled.push((Instant::now(), call.run.clone()));
        }
    }

    pub(super) fn find(&self, is_it: impl Fn(&InFlight) -> bool) -> Option<Arc<InFlight>> {
        lock(&self.in_flight).iter().find(|call| is_it(call)).cloned()
    }

    /// To be held while a call is at work.
    pub(crate) async fn take_turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        if self.has_asked.load(SeqCst) { Some(self.turn.lock().await) } else { None }
    }

    /// The call that has raised a question, marked as paused. `None` if that cannot be told.
    pub(super) async fn asker(&self, origin: Option<&RequestId>) -> Option<Arc<InFlight>> {
        let asked = Instant::now();
        drop(self.sending.write().await);
        if let Some(id) = origin {
            return self.find(|call| call.id == *id).inspect(|call| call.is_paused.store(true, SeqCst));
        }
        self.has_asked.store(true, SeqCst);
        let mut candidates = lock(&self.in_flight).clone();
        self.unmatched.fetch_add(1, SeqCst);
        loop {
            {
                // The lock also keeps two questions from choosing at once.
                let canceled = lock(&self.canceled);
                candidates.retain(|call| !call.sender.is_closed() && !call.is_paused.load(SeqCst));
                if candidates.len() <= self.unmatched.load(SeqCst) {
                    self.unmatched.fetch_sub(1, SeqCst);
                    let lately = canceled.iter().filter(|(when, _)| *when + AFTER_CANCEL > asked);
                    return choose(&candidates, lately.map(|(_, run)| run));
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Each of the candidates waits on some question. Within one run, the same person sees them all, and each answer
/// reaches the right request. No question ever goes to a run that may not have raised it.
fn choose<'a>(
    candidates: &'a [Arc<InFlight>],
    canceled: impl Iterator<Item = &'a Option<RunId>>,
) -> Option<Arc<InFlight>> {
    let oldest = candidates.first()?;
    if candidates.iter().map(|call| &call.run).chain(canceled).all(|run| *run == oldest.run) {
        oldest.is_paused.store(true, SeqCst);
        return Some(oldest.clone());
    }
    for call in candidates {
        // It is then no candidate for the other questions.
        call.is_paused.store(true, SeqCst);
        _ = call.sender.try_send(Heard::UnmatchedQuestion);
    }
    None
}
