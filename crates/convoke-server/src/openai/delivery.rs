//! Decides where a request goes, and sends it there. It joins the run of an earlier copy of itself, continues
//! the thread of its marker, or starts a new thread. A message that the marker's run cannot take goes nowhere.

use super::branches::{LaterWork, MAX_RUNS, branch_name, later_work, random_name};
use super::conversation::Conversation;
use super::downloads::linked_run;
use super::journal::{count_messages, has_chat_message, last_successor, latest_of_thread, thread_of};
use super::marker::{Marker, ReplyKind};
use super::outcome::reply_kind;
use super::replaced_work::{ReplacedWork, unconfirmed_writes};
use crate::error::{ApiError, Result};
use crate::http::extract::{header_text, idempotency_key, run_request_from_headers};
use crate::service::Service;
use crate::service::auth::Caller;
use axum::http::HeaderMap;
use convoke_core::{Millis, RunId, Time};
use convoke_runtime::{MessageRequest, RunRequest};
use convoke_store::{KeyedMessage, Run, now};

/// How long an identical request is taken for a retry.
pub(super) const REPEAT_WINDOW: Millis = Millis(3_600_000);
/// How many of a marker's uses are tracked, so that a copy of one can join its run.
const MAX_MARKER_USES: usize = 32;
/// How many earlier attempts at a request are searched for writes.
const MAX_ATTEMPTS: u32 = 20;
/// How often a request is placed again after another one has taken its marker's key.
const MAX_CONFLICTS: usize = 3;

/// Where the work for a request begins.
pub(super) struct WorkStart {
    pub(super) run: RunId,
    /// The run's events up to this one belong to earlier requests.
    pub(super) seq: i64,
}

/// What became of a request.
pub(super) struct Delivered {
    pub(super) start: WorkStart,
    /// The message was not passed on, so the reply only reports on the marker's run.
    pub(super) is_withheld: bool,
    /// A run that was waiting at the last reply and has ended since, whose result the chat has not seen.
    pub(super) unreported: Option<Run>,
}

enum Destination {
    /// The message is not passed on, and the reply reports on this run.
    Report(RunId),
    /// The request was sent before, and went to this run.
    Join(RunId),
    Continue {
        thread: String,
        key: String,
        confirm_writes: Vec<String>,
    },
    NewThread {
        key: String,
    },
}

/// A genuine marker of one of this caller's and user's runs.
struct Origin {
    marker: Marker,
    run: Run,
    is_in_last_reply: bool,
    /// The marker ends the last reply, nothing before it was edited, and the model is the same.
    fits_request: bool,
}

struct Incoming<'a> {
    service: &'a Service,
    caller: &'a Caller,
    headers: &'a HeaderMap,
    conversation: &'a Conversation,
    idempotency_key: Option<String>,
    origin: Option<Origin>,
}

/// A message that is passed on is on disk when this returns, and its run goes on even if the client disconnects.
pub(super) async fn deliver(
    service: &Service,
    caller: &Caller,
    headers: &HeaderMap,
    conversation: &Conversation,
) -> Result<Delivered> {
    let idempotency_key = idempotency_key(headers)?;
    let origin = find_origin(service, caller, conversation).await?;
    let incoming = Incoming { service, caller, headers, conversation, idempotency_key, origin };
    let mut conflicts = 0;
    let (run, is_withheld) = loop {
        let destination = incoming.choose_destination().await?;
        let is_withheld = matches!(destination, Destination::Report(_));
        match incoming.send(destination).await {
            Err(error) if error.status == 409 && conflicts < MAX_CONFLICTS => conflicts += 1,
            sent => break (sent?, is_withheld),
        }
    };
    let unreported = incoming.unreported_run(&run).await?;
    let start = WorkStart { seq: incoming.seq_before_request(&run), run };
    Ok(Delivered { start, is_withheld, unreported })
}

/// It is not enough that the caller may see the run, since an admin sees everyone's.
async fn own_run(service: &Service, caller: &Caller, run: &RunId) -> Result<Option<Run>> {
    match service.store.summary(run.as_str()).await? {
        Some(head) if head.caller == caller.name && head.user == caller.user => {
            Ok(Some(service.store.run(run).await?))
        }
        _ => Ok(None),
    }
}

async fn find_origin(
    service: &Service,
    caller: &Caller,
    conversation: &Conversation,
) -> Result<Option<Origin>> {
    let Some(found) = conversation.latest_token() else { return Ok(None) };
    let Some(marker) = Marker::unseal(&service.encryption_key, found.token) else { return Ok(None) };
    let Some(run) = own_run(service, caller, &marker.run).await? else { return Ok(None) };
    let fits_request = found.is_in_last_reply
        && run.to == conversation.model
        && marker.hash == conversation.hash_at_last_reply();
    Ok(Some(Origin { marker, run, is_in_last_reply: found.is_in_last_reply, fits_request }))
}

impl Incoming<'_> {
    async fn choose_destination(&self) -> Result<Destination> {
        if let Some(run) = self.run_of_idempotency_key().await? {
            return Ok(Destination::Join(run));
        }
        let store = &self.service.store;
        let since = now() - REPEAT_WINDOW;
        let user = self.caller.user.as_deref();
        let copies =
            store.messages_like(&self.caller.name, user, &self.conversation.fingerprint, since, 1).await?;
        let uses = self.marker_uses().await?;
        // A key that is new says that the request is new too.
        if self.idempotency_key.is_none()
            && let Some(run) = self.run_to_join(&copies, &uses).await?
        {
            return Ok(Destination::Join(run));
        }
        if let Some(origin) = &self.origin
            && self.must_withhold(origin).await?
        {
            return Ok(Destination::Report(origin.run.run.clone()));
        }

        let key = match (&self.idempotency_key, &self.origin) {
            (Some(key), _) => key.clone(),
            (None, Some(origin)) if uses.len() < MAX_MARKER_USES => origin.marker.message_key(uses.len()),
            (None, _) => random_name(),
        };
        if let Some(origin) = &self.origin
            && origin.fits_request
            && uses.is_empty()
            && copies.is_empty()
            && self.is_latest_turn(origin).await?
        {
            let confirm_writes = unconfirmed_writes(store, &origin.run.run).await?;
            return Ok(Destination::Continue { thread: thread_of(&origin.run), key, confirm_writes });
        }
        Ok(Destination::NewThread { key })
    }

    /// Whether the message would be taken for something that its writer cannot have meant: the input of another
    /// run, or the answer to a question that the chat has not shown.
    async fn must_withhold(&self, origin: &Origin) -> Result<bool> {
        let Origin { marker, run, .. } = origin;
        let current_kind = reply_kind(run);
        let is_settled = marker.kind == ReplyKind::Ended && current_kind == ReplyKind::Ended;
        if is_settled || !origin.is_in_last_reply || run.to != self.conversation.model {
            return Ok(false);
        }
        let has_question = matches!(current_kind, ReplyKind::Question(_));
        if has_question && current_kind == marker.kind {
            return Ok(false);
        }
        let store = &self.service.store;
        let (definitions, _) = store.definitions_of_run(&run.run).await?;
        if !definitions.reads_messages(&run.to) {
            return Ok(true);
        }
        Ok(has_question && count_messages(store, &run.run, marker.seq).await? == 0)
    }

    /// The marker's run, if it ended after the last reply and the message has gone to another run, `receiver`.
    async fn unreported_run(&self, receiver: &RunId) -> Result<Option<Run>> {
        let Some(Origin { marker, is_in_last_reply: true, .. }) = &self.origin else { return Ok(None) };
        if marker.kind == ReplyKind::Ended || marker.run == *receiver {
            return Ok(None);
        }
        let store = &self.service.store;
        // It is read again, since it may have ended while the message was on its way.
        let run = store.run(&marker.run).await?;
        // After another message, its result belongs to a branch of the conversation that this request replaces.
        let is_unreported = run.state.is_final() && count_messages(store, &run.run, marker.seq).await? == 0;
        Ok(if is_unreported { Some(run) } else { None })
    }

    async fn message_with_key(&self, key: &str) -> Result<Option<KeyedMessage>> {
        Ok(self.service.store.run_of_message(&self.caller.name, self.caller.user.as_deref(), key).await?)
    }

    async fn run_of_idempotency_key(&self) -> Result<Option<RunId>> {
        let Some(key) = &self.idempotency_key else { return Ok(None) };
        let Some(sent) = self.message_with_key(key).await? else { return Ok(None) };
        if sent.fingerprint != self.conversation.fingerprint {
            return Err(ApiError::new(409, "refused", "this `Idempotency-Key` was used for another request"));
        }
        Ok(Some(sent.run))
    }

    /// The messages that have followed the request's marker, oldest first.
    async fn marker_uses(&self) -> Result<Vec<KeyedMessage>> {
        let mut uses = Vec::new();
        let Some(origin) = &self.origin else { return Ok(uses) };
        while uses.len() < MAX_MARKER_USES {
            let key = origin.marker.message_key(uses.len());
            let Some(sent) = self.message_with_key(&key).await? else { break };
            uses.push(sent);
        }
        Ok(uses)
    }

    /// `copies` are the runs that identical requests went to, newest first.
    async fn run_to_join(&self, copies: &[RunId], uses: &[KeyedMessage]) -> Result<Option<RunId>> {
        let retries = header_text(self.headers, "x-stainless-retry-count");
        if retries.and_then(|count| count.parse::<u32>().ok()).is_some_and(|count| count > 0)
            && let Some(run) = copies.first()
        {
            return Ok(Some(run.clone()));
        }
        let Some(sent) = uses.iter().rfind(|sent| sent.fingerprint == self.conversation.fingerprint) else {
            return Ok(None);
        };
        let store = &self.service.store;
        if last_successor(store, &sent.run).await?.state.is_final() {
            return Ok(None);
        }
        // A run that has had later messages is no longer working on this one.
        let messages = count_messages(store, &sent.run, self.seq_before_request(&sent.run)).await?;
        Ok(if messages <= 1 { Some(sent.run.clone()) } else { None })
    }

    /// Whether the thread has had no message since the marker's reply, through this endpoint or another.
    async fn is_latest_turn(&self, origin: &Origin) -> Result<bool> {
        let store = &self.service.store;
        if count_messages(store, &origin.run.run, origin.marker.seq).await? > 0 {
            return Ok(false);
        }
        // A run that was waiting may since have ended, and passed on messages from before the reply.
        let last = last_successor(store, &origin.run.run).await?;
        let latest = latest_of_thread(store, &origin.run, 1).await?;
        Ok(latest.first().is_some_and(|run| run.run == last.run))
    }

    /// The work that came after the request's marker.
    async fn later_work(&self) -> Result<LaterWork> {
        let Some(origin) = &self.origin else { return Ok(Vec::new()) };
        Ok(later_work(&self.service.store, &origin.run.run, origin.marker.seq).await?)
    }

    /// Cancels the unfinished work on other messages that followed the same reply, so that nobody approves it.
    /// Returns whether there was any.
    async fn cancel_replaced_runs(&self, key: &str, later: &LaterWork) -> Result<bool> {
        if !self.origin.as_ref().is_some_and(|origin| origin.is_in_last_reply) {
            return Ok(false);
        }
        let store = &self.service.store;
        let mut replaced = Vec::new();
        for (run, seq) in later {
            if !run.state.is_final() && has_chat_message(store, &run.run, *seq).await? {
                replaced.push(run);
            }
        }
        // A concurrent copy of this request may have taken the key, and then one of these runs is its own.
        if replaced.is_empty() || self.message_with_key(key).await?.is_some() {
            return Ok(false);
        }
        // An app that compares models sends each of them the same messages, and none replaces another.
        for run in replaced.iter().filter(|run| run.to == self.conversation.model) {
            match self.service.cancel_run(self.caller, run.run.as_str()).await {
                Ok(_) => {}
                // It has ended meanwhile.
                Err(error) if error.status == 409 => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    async fn writes_to_confirm(&self, later: &LaterWork) -> Result<Vec<String>> {
        let store = &self.service.store;
        let mut replaced = ReplacedWork::new(store);
        if let Some(origin) = &self.origin {
            replaced.add_patterns(unconfirmed_writes(store, &origin.run.run).await?);
        }
        replaced.add_later_work(later).await?;
        // A program says with a new key that it means the same words as a new request.
        if self.idempotency_key.is_none() {
            let user = self.caller.user.as_deref();
            let start = &self.conversation.replaces;
            let mut runs = store.messages_like(&self.caller.name, user, start, Time(0), MAX_ATTEMPTS).await?;
            // Without a marker, the turns after the replaced one are found by how their conversation opens.
            if let (None, Some(opening)) = (&self.origin, &self.conversation.opening) {
                let turns =
                    store.messages_like(&self.caller.name, user, opening, Time(0), MAX_RUNS + 1).await?;
                if let Some(latest) = turns.first() {
                    replaced.add_patterns(unconfirmed_writes(store, latest).await?);
                }
                if let Some(earliest) = runs.last().cloned() {
                    runs.extend(turns.into_iter().take_while(|run| *run != earliest));
                }
            }
            for run in runs {
                replaced.add_run(&run).await?;
            }
        }
        Ok(replaced.into_patterns())
    }

    /// The thread whose files a new one starts with. Without a marker, a link to a delivered file shows it.
    async fn earlier_thread(&self) -> Result<Option<String>> {
        if let Some(origin) = &self.origin {
            return Ok(Some(thread_of(&origin.run)));
        }
        let key = &self.service.encryption_key;
        let Some(run) = self.conversation.replies().find_map(|reply| linked_run(key, reply)) else {
            return Ok(None);
        };
        Ok(own_run(self.service, self.caller, &run).await?.as_ref().map(thread_of))
    }

    fn seq_before_request(&self, run: &RunId) -> i64 {
        match &self.origin {
            Some(origin) if origin.marker.run == *run => origin.marker.seq,
            _ => 0,
        }
    }

    async fn send(&self, destination: Destination) -> Result<RunId> {
        let current = self.service.current();
        let RunRequest { hops, traceparent, .. } = run_request_from_headers(self.headers)?;
        let (content, thread, key) = match destination {
            Destination::Join(run) | Destination::Report(run) => {
                return Ok(self.service.find_run(self.caller, run.as_str()).await?.run);
            }
            Destination::Continue { thread, key, confirm_writes } => {
                let content = self.conversation.request_to_continue(&current.url_policy).await?;
                (RunRequest { confirm_writes, ..content }, thread, key)
            }
            Destination::NewThread { key } => {
                // The order matters. A request that is refused here cancels nothing, and what a run has written is
                // known only once it has ended.
                let content = self.conversation.request_for_new_thread(&current.url_policy).await?;
                let mut later = self.later_work().await?;
                if self.cancel_replaced_runs(&key, &later).await? {
                    later = self.later_work().await?;
                }
                let confirm_writes = self.writes_to_confirm(&later).await?;
                let thread =
                    self.origin.as_ref().map_or_else(random_name, |origin| branch_name(&origin.marker));
                let branched_from = self.earlier_thread().await?;
                (RunRequest { confirm_writes, branched_from, ..content }, thread, key)
            }
        };
        let request = RunRequest {
            thread: Some(thread),
            // With an id, an answer that came as a message differs from one that was given in the inbox.
            message: Some(key.clone()),
            key: Some(key),
            hops,
            traceparent,
            ..content
        };
        let message = MessageRequest {
            may_not_start: false,
            run: None,
            request,
            by: self.caller.audit_name.clone(),
            fingerprint: Some(self.conversation.fingerprint.clone()),
        };
        let (run, _) = self.service.send_message(self.caller, message).await?;
        Ok(run)
    }
}
