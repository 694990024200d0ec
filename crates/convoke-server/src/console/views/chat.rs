//! The front page: the reader's threads, and one of them as a conversation. A thread's address names any of its runs.

use super::{runs, turn};
use crate::console::page::PageRequest;
use crate::error::Result;
use convoke_store::{Access, Scope, ThreadKey};
use serde::Deserialize;
use serde_json::{Value, json};

const THREADS_PER_PAGE: u32 = 50;
const TURNS_PER_PAGE: u32 = 20;
const MAX_PAGES: u32 = 50;

#[derive(Deserialize)]
struct ChatQuery {
    q: Option<String>,
    to: Option<String>,
    /// How many pages of threads are shown.
    threads: Option<u32>,
    /// How many pages of turns are shown.
    turns: Option<u32>,
}

pub(in crate::console) async fn chat(request: PageRequest) -> Result<Value> {
    let PageRequest { service, caller, .. } = &request;
    caller.require_scope(Scope::Read)?;
    let query = request.query::<ChatQuery>()?;
    let [thread_pages, turn_pages] =
        [query.threads, query.turns].map(|pages| pages.unwrap_or(1).clamp(1, MAX_PAGES));
    // An admin sees everyone's runs, but lists only their own conversations.
    let user = caller.user.clone().unwrap_or_default();
    let own = Access {
        caller: Some(caller.name.clone()),
        callers: None,
        user: Some(user),
        ..service.run_access(caller)
    };
    let threads = service.store.threads(&own, query.q.clone(), None, thread_pages * THREADS_PER_PAGE).await?;

    let mut key = None;
    let mut thread_version = None;
    if let Some(id) = request.uri.path().strip_prefix("/chat/") {
        let head = service.find_run_to_read(caller, id).await?;
        let named =
            ThreadKey { caller: head.caller, user: head.user, name: head.thread, visible: own.targets };
        thread_version = Some(service.store.thread_version(&named).await?);
        key = Some(named);
    }
    let version = request.version(json!([threads, thread_version]))?;
    let is_own = key.as_ref().is_none_or(|key| key.caller == caller.name && key.user == caller.user);
    let thread = match key {
        Some(key) => service.store.thread(key, None, turn_pages * TURNS_PER_PAGE).await?,
        None => None,
    };
    let mut turns = Vec::new();
    for run in thread.iter().flat_map(|thread| &thread.runs) {
        turns.extend(turn::read(&request, &run.run).await?);
    }
    let thread = thread.map(|thread| thread.thread);
    let may_write = is_own && caller.has_scope(Scope::Run);
    let preferred = thread.as_ref().map(|thread| thread.to.clone()).or(query.to);
    Ok(json!({
        "version": version,
        "q": query.q,
        "more_threads": (threads.len() == (thread_pages * THREADS_PER_PAGE) as usize && thread_pages < MAX_PAGES)
            .then(|| format!("?threads={}&{}", thread_pages + 1, request.query_without(&["threads"]))),
        "more_turns": (thread.as_ref().is_some_and(|thread| thread.turns > turns.len() as i64) && turn_pages < MAX_PAGES)
            .then(|| format!("?turns={}&{}", turn_pages + 1, request.query_without(&["turns"]))),
        "threads": threads,
        "thread": thread,
        "turns": turns,
        "is_own": is_own,
        "targets": if may_write { runs::targets(&request, preferred) } else { None },
    }))
}
