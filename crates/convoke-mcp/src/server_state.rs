//! Keeps one server's connections, and decides which calls share one.

use crate::connection::Connection;
use crate::oauth::ClientToken;
use crate::request::CallOwner;
use crate::settings::SharedSettings;
use crate::{lock, oauth};
use convoke_core::config::settings::{Scope, Server, Transport};
use convoke_core::config::tool::Tool;
use convoke_core::{RunId, account_parts};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

/// How many users keep a connection to one server between their runs. Each takes over 100 kB, and may hold a socket.
const MAX_IDLE_USERS: usize = 256;

/// It stays locked while the connection opens, so that two concurrent calls do not start two servers.
pub(crate) type ConnectionSlot = tokio::sync::Mutex<Option<Arc<Connection>>>;

/// One server's settings, tools and connections.
pub(crate) struct ServerState {
    pub(crate) settings: Server,
    pub(crate) client_token: Option<Arc<ClientToken>>,
    /// The tools as any connection last listed them.
    latest_tools: Mutex<Option<Arc<[Tool]>>>,
    /// Keyed by [`ServerState::connection_key`].
    slots: Mutex<HashMap<CallOwner, UsedSlot>>,
    /// The connection that everyone without a login shares, if the server cannot tell them apart anyway.
    anonymous: Mutex<Weak<Connection>>,
}

struct UsedSlot {
    slot: Arc<ConnectionSlot>,
    last_used: Instant,
    /// For a user's own connection, the unfinished runs that have made a call on it.
    runs: HashSet<RunId>,
}

impl ServerState {
    pub(crate) fn new(settings: Server, shared: &SharedSettings) -> ServerState {
        let client_token = match &settings.transport {
            Transport::Remote(remote) => ClientToken::new(remote, shared).map(Arc::new),
            _ => None,
        };
        ServerState {
            settings,
            client_token,
            latest_tools: Mutex::default(),
            slots: Mutex::default(),
            anonymous: Mutex::default(),
        }
    }

    /// Keeps only those parts of `owner` that need a separate connection, given the server's `scope` and its login.
    fn connection_key(&self, owner: &CallOwner) -> CallOwner {
        let scope = self.settings.scope;
        let is_personal =
            matches!(&self.settings.transport, Transport::Remote(remote) if oauth::is_personal(remote));
        CallOwner {
            caller: if is_personal { owner.caller.clone() } else { String::new() },
            run: if scope == Scope::Shared { None } else { owner.run.clone() },
            task: if scope == Scope::Task { owner.task.clone() } else { None },
        }
    }

    pub(crate) fn slot_for(&self, owner: &CallOwner) -> Arc<ConnectionSlot> {
        let key = self.connection_key(owner);
        let mut slots = lock(&self.slots);
        if let Some(used) = slots.get_mut(&key) {
            used.last_used = Instant::now();
            return used.slot.clone();
        }
        if belongs_to_user(&key) {
            make_room_for_user(&mut slots);
        }
        // A connection that was opened only to list the tools is handed to the first run that needs one, unless
        // it would have to be opened in that run's environment.
        let listing_key = CallOwner::outside_runs(&key.caller);
        let slot = if self.settings.belongs_to_run() {
            Arc::default()
        } else {
            slots.remove(&listing_key).map(|used| used.slot).unwrap_or_default()
        };
        slots.insert(key, UsedSlot { slot: slot.clone(), last_used: Instant::now(), runs: HashSet::new() });
        slot
    }

    pub(crate) fn latest_tools(&self) -> Option<Arc<[Tool]>> {
        lock(&self.latest_tools).clone()
    }

    /// Returns the list to keep. Most connections get the same one, and they then share a copy.
    pub(crate) fn record_tools(&self, listed: Arc<[Tool]>) -> Arc<[Tool]> {
        let mut latest = lock(&self.latest_tools);
        match &*latest {
            Some(same) if *same == listed => same.clone(),
            _ => latest.insert(listed).clone(),
        }
    }

    /// Until the run is forgotten, its user's connection does not make way for another user's.
    pub(crate) fn keep_open_for(&self, run: &RunId, owner: &CallOwner) {
        let key = self.connection_key(owner);
        if belongs_to_user(&key)
            && let Some(used) = lock(&self.slots).get_mut(&key)
        {
            used.runs.insert(run.clone());
        }
    }

    pub(crate) fn forget_run(&self, run: &RunId) {
        for used in lock(&self.slots).values_mut() {
            used.runs.remove(run);
        }
    }

    pub(crate) fn runs_of_users(&self) -> Vec<RunId> {
        lock(&self.slots).values().flat_map(|used| used.runs.iter().cloned()).collect()
    }

    /// Another person's connection that this caller can use too.
    pub(crate) fn anonymous_connection_for(&self, caller: &str) -> Option<Arc<Connection>> {
        let connection = lock(&self.anonymous).upgrade()?;
        (connection.is_alive() && !connection.has_login_for(caller)).then_some(connection)
    }

    pub(crate) fn share_if_anonymous(&self, connection: &Arc<Connection>) {
        if connection.is_anonymous && self.settings.scope == Scope::Shared {
            *lock(&self.anonymous) = Arc::downgrade(connection);
        }
    }

    pub(crate) fn has_connection(&self, is_owner: impl Fn(&CallOwner) -> bool) -> bool {
        lock(&self.slots).keys().any(is_owner)
    }

    /// Each of these connections closes once its calls have ended.
    pub(crate) fn drop_connections(&self, is_owner: impl Fn(&CallOwner) -> bool) {
        lock(&self.slots).retain(|owner, _| !is_owner(owner));
    }

    pub(crate) fn take_slots(&self) -> Vec<Arc<ConnectionSlot>> {
        lock(&self.slots).drain().map(|(_, used)| used.slot).collect()
    }
}

/// No run's end closes such a connection, and a token may name any number of users.
fn belongs_to_user(key: &CallOwner) -> bool {
    let (_, user) = account_parts(&key.caller);
    user.is_some() && key.run.is_none()
}

/// At the limit, drops the idle connections that have gone unused for longest.
fn make_room_for_user(slots: &mut HashMap<CallOwner, UsedSlot>) {
    // Whoever else holds a slot is opening its connection, and has not yet said which run needs it.
    let is_idle = |used: &UsedSlot| used.runs.is_empty() && Arc::strong_count(&used.slot) == 1;
    let mut idle: Vec<_> = slots.iter().filter(|(key, used)| belongs_to_user(key) && is_idle(used)).collect();
    idle.sort_by_key(|(_, used)| Reverse(used.last_used));
    let oldest: Vec<_> = idle.into_iter().skip(MAX_IDLE_USERS - 1).map(|(key, _)| key.clone()).collect();
    for key in oldest {
        slots.remove(&key);
    }
}
