//! Compares the connection that a call went over with the one that the calls before it used.

use convoke_core::{Request, RunId, TaskId};
use convoke_mcp::{ConnectionId, UsedConnection};
use convoke_store::{Record, ThreadKey};
use hashlink::LruCache;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, PoisonError};

/// How many pairs of a shared server and a thread are remembered, and as many for runs. Each takes about 70 bytes.
const MAX_PAIRS: usize = 100_000;

/// A tool call that has reached its server.
pub(crate) struct ReturnedCall<'a> {
    pub(crate) run: &'a RunId,
    pub(crate) request: &'a Request,
    pub(crate) task: &'a TaskId,
    pub(crate) server: &'a str,
    pub(crate) connection: &'a UsedConnection,
    /// It is false if the call has paused, or got no reply.
    pub(crate) has_result: bool,
}

/// Which session a call was in, as seen from the calls before it.
#[derive(PartialEq)]
pub(super) enum SessionChange {
    /// The same one, or there was none to lose.
    Unchanged,
    Replaced,
    /// One that had already been replaced when the call ended.
    Outdated,
}

/// Compares a call with the `known` session, and updates that. A replaced session stays known until a call has a
/// result, since only a result can report the loss.
pub(super) fn compare_session(known: &mut Option<ConnectionId>, call: &ReturnedCall) -> SessionChange {
    let used = call.connection;
    let change = match *known {
        Some(known) if used.id < known => return SessionChange::Outdated,
        Some(known) if used.id > known => SessionChange::Replaced,
        _ => SessionChange::Unchanged,
    };
    if call.has_result || change == SessionChange::Unchanged {
        *known = used.has_session.then_some(used.id);
    }
    change
}

/// What this process remembers of its calls to shared servers.
pub struct SharedSessions {
    /// The session of a thread's latest call, by the hash of the server and the thread.
    sessions: Mutex<LruCache<u64, ConnectionId>>,
    /// The sequence number of the record that started a run's latest call, by the hash of the server and the run.
    latest_calls: Mutex<LruCache<u64, i64>>,
    hasher: RandomState,
}

impl Default for SharedSessions {
    fn default() -> SharedSessions {
        SharedSessions {
            sessions: Mutex::new(LruCache::new(MAX_PAIRS)),
            latest_calls: Mutex::new(LruCache::new(MAX_PAIRS)),
            hasher: RandomState::new(),
        }
    }
}

impl SharedSessions {
    /// Remembers that this process starts the call in `record`.
    pub(super) fn remember_call(&self, server: &str, record: &Record) {
        let key = self.hasher.hash_one((server, &record.run));
        self.latest_calls.lock().unwrap_or_else(PoisonError::into_inner).insert(key, record.seq);
    }

    /// Whether the call in `record` is later than every call that this process made to the server for that run.
    pub(super) fn is_from_other_process(&self, server: &str, record: &Record) -> bool {
        let key = self.hasher.hash_one((server, &record.run));
        let latest_calls = self.latest_calls.lock().unwrap_or_else(PoisonError::into_inner);
        latest_calls.peek(&key).is_none_or(|latest| record.seq > *latest)
    }

    pub(super) fn compare(&self, call: &ReturnedCall) -> SessionChange {
        let thread = ThreadKey::of(call.run, call.request);
        let key = self.hasher.hash_one((call.server, thread.caller, thread.user, thread.name));
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = sessions.remove(&key);
        let change = compare_session(&mut known, call);
        if let Some(known) = known {
            sessions.insert(key, known);
        }
        change
    }
}
