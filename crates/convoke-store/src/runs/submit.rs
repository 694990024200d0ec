//! Recording a new run. A submission with a key is idempotent: repeating it returns the first run.

use super::messages::MessageClaim;
use crate::Record;
use crate::clusters::in_cluster;
use crate::db::{Db, required};
use crate::journal::append::Appender;
use crate::journal::history::{self, ThreadKey};
use crate::journal::workspaces;
use crate::runs::lease::{Claimed, Lease};
use crate::runs::run_id::new_run_id;
use crate::runs::snapshots::DefinitionSnapshot;
use crate::{Error, Result, Store, now};
use convoke_core::History;
use convoke_core::data::value;
use convoke_core::{Assignment, Event, Request, RunId, TaskId};
use std::sync::Arc;

/// Everything that is recorded when a run is created.
pub struct Submission {
    pub request: Request,
    /// The assignment of the run's root task.
    pub root: Assignment,
    /// The caller's idempotency key.
    pub key: Option<String>,
    /// If true, the run is left for a worker to claim. If false, this process owns it from the start.
    pub queued: bool,
    /// The run receives the signals after this id. By default it receives those sent from now on.
    pub signal: Option<i64>,
    /// The cluster's definitions.
    pub definitions: DefinitionSnapshot,
    /// The tools that the run's servers offer.
    pub catalog: DefinitionSnapshot,
    /// The attachments, by hash.
    pub blobs: Vec<(String, Vec<u8>)>,
    pub uses_workspace: bool,
    /// Set if the run is made from a message to its thread. It is then refused while a run could take the message.
    pub as_message: Option<MessageClaim>,
}

/// Why a submission made no run.
#[derive(Debug, PartialEq)]
pub enum NotSubmitted {
    /// Its key has been used, for this run.
    Repeated(RunId),
    /// The message belongs to a run that has just begun in its thread.
    ThreadIsBusy,
}

/// What the `runs` table needs of a new run.
pub(crate) struct RunRow<'a> {
    pub(crate) id: RunId,
    pub(crate) cluster: &'a str,
    pub(crate) request: Request,
    pub(crate) root: Assignment,
    pub(crate) key: Option<&'a str>,
    pub(crate) definitions: &'a str,
    pub(crate) catalog: &'a str,
    pub(crate) owner: Option<&'a str>,
    pub(crate) signal: Option<i64>,
    pub(crate) uses_workspace: bool,
}

impl Store {
    /// Records a new run, unless the inner `Err` says why not.
    pub async fn submit(&self, submission: Submission) -> Result<std::result::Result<Claimed, NotSubmitted>> {
        let owner = if submission.queued { None } else { Some(self.owner().await?) };
        let Submission {
            request,
            root,
            key,
            definitions,
            catalog,
            blobs,
            signal,
            as_message,
            uses_workspace,
            ..
        } = submission;
        let wakeups = self.inner.wakeups.clone();
        let cluster = self.cluster();
        self.write(move |db| {
            let id = new_run_id();
            let thread = ThreadKey::of(&id, &request);
            if request.thread.is_some() {
                thread.lock(db)?;
            }
            if let Some(run) = run_with_key(db, &cluster, &request, key.as_deref())? {
                return Ok(Err(NotSubmitted::Repeated(run)));
            }
            if let Some(claim) = &as_message
                && let Some(reason) = claim.take_for_new_run(db, &cluster, &thread, &id)?
            {
                return Ok(Err(reason));
            }
            let sql = "SELECT count(*) FROM definitions WHERE hash IN ($1, $2)";
            if db.value(sql, (definitions.hash(), catalog.hash()))? != Some(2) {
                definitions.save(db)?;
                catalog.save(db)?;
            }
            let row = RunRow {
                id,
                cluster: &cluster,
                request: request.clone(),
                root: root.clone(),
                key: key.as_deref(),
                definitions: definitions.hash(),
                catalog: catalog.hash(),
                owner: owner.as_deref(),
                signal,
                uses_workspace,
            };
            let Some((appender, journal)) = row.insert(db)? else {
                // Another process has used the key just now.
                let run = required(run_with_key(db, &cluster, &request, key.as_deref())?)?;
                return Ok(Err(NotSubmitted::Repeated(run)));
            };
            for (hash, bytes) in &blobs {
                appender.add_blob(hash, bytes)?;
            }
            let run = appender.run.clone();
            let wakeup = if owner.is_some() { Some(wakeups.register(&run)) } else { None };
            let mut lease = Lease::new(run, appender.fence, appender.seq, wakeup);
            lease.remember_agents(&journal);
            appender.finish()?;
            Ok(Ok(Claimed {
                lease,
                definitions: definitions.hash().to_owned(),
                catalog: catalog.hash().to_owned(),
                journal,
            }))
        })
        .await
    }

    /// The caller's earlier run with this key. Refused if that run had a different request.
    pub async fn find_by_key(&self, request: &Request, key: Option<&str>) -> Result<Option<RunId>> {
        let Some(key) = key else { return Ok(None) };
        let cluster = self.cluster();
        let request = request.clone();
        let key = key.to_owned();
        self.read(move |db| run_with_key(db, &cluster, &request, Some(&key))).await
    }
}

impl RunRow<'_> {
    /// Adds the run as its thread's next turn, and returns its open journal and first events. Returns `None` if its
    /// key is taken. The caller holds the thread's lock.
    pub(crate) fn insert(self, db: &Db) -> Result<Option<(Appender<'_>, Vec<Record>)>> {
        let RunRow {
            id,
            cluster,
            mut request,
            mut root,
            key,
            definitions,
            catalog,
            owner,
            signal,
            uses_workspace,
        } = self;
        let thread = ThreadKey::of(&id, &request);
        let mut history = match request.thread {
            Some(_) => history::for_next_turn(db, cluster, &thread)?,
            None => History { turn: 1, ..History::default() },
        };
        // Turns from elsewhere can only begin a thread.
        if history.turn > 1 {
            request.earlier.clear();
        }
        history.turn += request.earlier.len() as u64;
        if uses_workspace {
            let workspace =
                workspaces::for_new_run(db, cluster, &thread, &id, request.branched_from.as_deref())?;
            root.lock = Some(format!("workspace {workspace}"));
            request.workspace = Some(workspace);
        }
        let sql = "INSERT INTO runs (id, caller, target, key, fingerprint, thread, definitions, created_at, owner, catalog,
            hops, status_at, due_at, state, signal_id, cluster, user_name, visible, turn, workspace)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $8, $8, 'pending',
            coalesce($12, (SELECT max(id) FROM signals), 0), $13, $14, $15, $16, $17)
            ON CONFLICT (caller, key, cluster, user_name) WHERE key IS NOT NULL DO NOTHING";
        let row = (
            id.as_str(),
            &request.caller,
            &request.to,
            key,
            key.map(|_| fingerprint(&request)),
            &thread.name,
            definitions,
            now().0,
            owner,
            catalog,
            request.hops as i64,
            signal,
            cluster,
            thread.user_name(),
            thread.visible_json(),
            history.turn as i64,
            &request.workspace,
        );
        if !db.changes(sql, row)? {
            return Ok(None);
        }
        // A run with no owner is read again by whoever claims it.
        if owner.is_some() {
            history::load_turns(db, &mut history)?;
        }
        request.history = Some(history);
        let mut appender = Appender::for_new_run(db, &id, &request.to);
        let journal = vec![
            appender.append(TaskId::root(), Event::RunStarted { request: Arc::new(request) })?,
            appender.append(TaskId::root(), Event::TaskCreated { assignment: Arc::new(root) })?,
        ];
        Ok(Some((appender, journal)))
    }
}

fn run_with_key(db: &Db, cluster: &str, request: &Request, key: Option<&str>) -> Result<Option<RunId>> {
    let Some(key) = key else { return Ok(None) };
    let sql = concat!(
        "SELECT id, fingerprint, target FROM runs WHERE caller = $2 AND key = $3 AND user_name = coalesce($4, '') AND ",
        in_cluster!()
    );
    let earlier: Option<(String, String, String)> =
        db.row(sql, (cluster, &request.caller, key, &request.user))?;
    match earlier {
        None => Ok(None),
        Some((run, request_hash, _)) if request_hash == fingerprint(request) => Ok(Some(RunId::new(run))),
        // The caller's token may not be allowed to see that run, so its id is left out.
        Some((.., target)) if target != request.to => Err(Error::Refused(format!(
            "the key `{key}` belongs to a run of another agent or workflow. Use a new key"
        ))),
        Some((run, ..)) => Err(Error::Refused(format!(
            "the key `{key}` belongs to run {run}, which had other input. Use a new key"
        ))),
    }
}

/// A hash of the request, which tells a repeated submission from a reused key.
fn fingerprint(request: &Request) -> String {
    let hash = value::fingerprint(serde_json::json!([
        request.to,
        request.input,
        request.thread,
        request.attachments
    ]));
    if request.dry_run { format!("dry {hash}") } else { hash }
}
