//! Compares the connection that a call went over with the one that the calls before it used.

use convoke_core::{Request, RunId, TaskId};
use convoke_mcp::{ConnectionId, UsedConnection};
use convoke_store::ThreadKey;
use hashlink::LruCache;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, PoisonError};

/// How many pairs of a thread and a shared server are remembered. Each takes about 80 bytes.
const MAX_THREAD_SESSIONS: usize = 100_000;

/// A tool call that has reached its server.
pub(crate) struct ReturnedCall<'a> {
    pub(crate) run: &'a RunId,
    pub(crate) request: &'a Request,
    pub(crate) task: &'a TaskId,
    pub(crate) server: &'a str,
    pub(crate) connection: &'a UsedConnection,
    /// It is false if the call has paused, or got no reply.
    pub(crate) has_result: bool,
    /// Whether the server had given the run a result before the run was last resumed.
    pub(crate) has_result_before_resume: bool,
    /// Whether it is a workflow's step, whose result no model is shown.
    pub(crate) is_step: bool,
}

/// Which session a call was in, as seen from the calls before it.
#[derive(PartialEq)]
pub(super) enum SessionChange {
    /// The same one, or there was none to lose.
    Unchanged,
    Replaced,
    /// The run's earlier calls were made by another process, so their session is not this one.
    OtherProcess,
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

/// The session of each thread's latest call to each shared server.
pub struct ThreadSessions {
    /// Keyed by the hash of the server and the thread.
    sessions: Mutex<LruCache<u64, LatestCall>>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
struct LatestCall {
    session: ConnectionId,
    run_hash: u64,
}

impl Default for ThreadSessions {
    fn default() -> ThreadSessions {
        ThreadSessions {
            sessions: Mutex::new(LruCache::new(MAX_THREAD_SESSIONS)),
            hasher: RandomState::new(),
        }
    }
}

impl ThreadSessions {
    pub(super) fn compare(&self, call: &ReturnedCall) -> SessionChange {
        let thread = ThreadKey::of(call.run, call.request);
        let key = self.hasher.hash_one((call.server, thread.caller, thread.user, thread.name));
        let run_hash = self.hasher.hash_one(call.run);
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        let latest = sessions.get(&key).copied();
        let mut known = latest.map(|latest| latest.session);
        let change = compare_session(&mut known, call);

        let has_called_here = latest.is_some_and(|latest| latest.run_hash == run_hash);
        let has_moved = call.has_result_before_resume && call.connection.has_session && !has_called_here;
        if has_moved && !call.has_result {
            return SessionChange::OtherProcess;
        }
        match known {
            Some(session) => sessions.insert(key, LatestCall { session, run_hash }),
            None => sessions.remove(&key),
        };
        if has_moved && change == SessionChange::Unchanged {
            return SessionChange::OtherProcess;
        }
        change
    }
}
