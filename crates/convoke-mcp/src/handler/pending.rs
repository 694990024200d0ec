//! Tracks the requests on one connection that await a reply, and works out which of them raised a server's question.
//!
//! Before the 2026-07-28 revision, only Streamable HTTP says which request raised a question. On other transports the
//! client finds out by elimination: a request cannot finish until its question is answered, so the client waits until
//! no more requests are left than there are questions. From then on, it sends that server one call at a time.

use super::InterimMessage;
use crate::lock;
use convoke_core::RunId;
use rmcp::model::{ProgressToken, RequestId};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::{RwLock, mpsc};

/// For this long after a call is canceled, its server may still ask a question for it.
const LATE_QUESTION_WINDOW: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A request that awaits its reply, as the handler sees it.
pub(crate) struct PendingRequest {
    pub(crate) id: RequestId,
    pub(crate) progress_token: ProgressToken,
    pub(crate) run: Option<RunId>,
    /// Its receiver is dropped when the request finishes or is canceled.
    pub(crate) sender: mpsc::Sender<InterimMessage>,
    /// Whether it has been matched with a question that is not yet answered.
    pub(crate) is_paused: AtomicBool,
}

/// The pending requests of one connection.
#[derive(Default)]
pub(crate) struct PendingRequests {
    /// By the numbers that `add` gave them, so the oldest is first.
    requests: Mutex<BTreeMap<u64, Arc<PendingRequest>>>,
    next_number: AtomicU64,
    canceled: Mutex<Vec<CanceledRequest>>,
    /// Read-locked from when a request is sent until it is in `requests`. Taking the write lock waits for that.
    pub(crate) sending: RwLock<()>,
    /// Set once the server has asked a question without naming its request.
    must_serialize_calls: AtomicBool,
    serial_lock: tokio::sync::Mutex<()>,
    /// How many questions are waiting to be matched with a request.
    unmatched_questions: AtomicUsize,
}

struct CanceledRequest {
    at: Instant,
    run: Option<RunId>,
}

impl PendingRequests {
    /// Returns the number with which the request must later be removed.
    pub(crate) fn add(&self, request: Arc<PendingRequest>) -> u64 {
        let number = self.next_number.fetch_add(1, SeqCst);
        lock(&self.requests).insert(number, request);
        number
    }

    pub(crate) fn remove(&self, number: u64) {
        lock(&self.requests).remove(&number);
    }

    /// Remembers a canceled request for a while, since a late question from it must not go to another run.
    pub(crate) fn record_canceled(&self, request: &PendingRequest) {
        if !request.is_paused.load(SeqCst) {
            let mut canceled = lock(&self.canceled);
            canceled.retain(|earlier| earlier.at.elapsed() < LATE_QUESTION_WINDOW);
            canceled.push(CanceledRequest { at: Instant::now(), run: request.run.clone() });
        }
    }

    pub(super) fn find(&self, predicate: impl Fn(&PendingRequest) -> bool) -> Option<Arc<PendingRequest>> {
        lock(&self.requests).values().find(|request| predicate(request)).cloned()
    }

    /// If this server must get one call at a time, waits for the lock that a call holds while it runs.
    pub(crate) async fn lock_if_serialized(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        if self.must_serialize_calls.load(SeqCst) { Some(self.serial_lock.lock().await) } else { None }
    }

    /// Finds the request that raised a question, and marks it as paused. `origin` is its id, if the transport gives
    /// one. Returns `None` if the request cannot be determined.
    pub(super) async fn match_question(&self, origin: Option<&RequestId>) -> Option<Arc<PendingRequest>> {
        let received_at = Instant::now();
        // Waits until every request that has been sent is in `requests`.
        drop(self.sending.write().await);
        if let Some(id) = origin {
            return self
                .find(|request| request.id == *id)
                .inspect(|request| request.is_paused.store(true, SeqCst));
        }
        self.must_serialize_calls.store(true, SeqCst);
        let mut candidates: Vec<_> = lock(&self.requests).values().cloned().collect();
        self.unmatched_questions.fetch_add(1, SeqCst);
        loop {
            {
                // The lock also keeps two questions from choosing at once.
                let canceled = lock(&self.canceled);
                candidates.retain(|request| !request.sender.is_closed() && !request.is_paused.load(SeqCst));
                if candidates.len() <= self.unmatched_questions.load(SeqCst) {
                    self.unmatched_questions.fetch_sub(1, SeqCst);
                    let recent =
                        canceled.iter().filter(|earlier| earlier.at + LATE_QUESTION_WINDOW > received_at);
                    return choose_request(&candidates, recent.map(|earlier| &earlier.run));
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Picks the request for a question, when every candidate is waiting on some question.
///
/// If all belong to one run, any choice will do: the same person sees every question, and each answer still reaches the
/// right elicitation. Otherwise the question is canceled, so that it never goes to a run that did not raise it.
fn choose_request<'a>(
    candidates: &'a [Arc<PendingRequest>],
    canceled: impl Iterator<Item = &'a Option<RunId>>,
) -> Option<Arc<PendingRequest>> {
    let oldest = candidates.first()?;
    if candidates.iter().map(|request| &request.run).chain(canceled).all(|run| *run == oldest.run) {
        oldest.is_paused.store(true, SeqCst);
        return Some(oldest.clone());
    }
    for request in candidates {
        // This takes it out of the candidates for the other questions.
        request.is_paused.store(true, SeqCst);
        if request.sender.try_send(InterimMessage::UnmatchedQuestion).is_err() {
            tracing::debug!("a call could not be told that its question was canceled");
        }
    }
    None
}
