//! Recording a new run. A submission with a key is idempotent: repeating it returns the first run.

use crate::clusters::in_cluster;
use crate::db::{Db, required};
use crate::journal::append::Appender;
use crate::runs::lease::{Claimed, Lease};
use crate::runs::run_id::new_run_id;
use crate::runs::snapshots::DefinitionSnapshot;
use crate::{Error, Result, Store, now};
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
}

impl Store {
    /// Records a new run. If its key has been used, the inner `Err` holds the earlier run and nothing is recorded.
    pub async fn submit(&self, submission: Submission) -> Result<std::result::Result<Claimed, RunId>> {
        let owner = if submission.queued { None } else { Some(self.owner().await?) };
        let definitions = submission.definitions;
        let Submission { request, root, key, catalog, blobs, signal, .. } = submission;
        let request = Arc::new(request);
        let root = Arc::new(root);
        let wakeups = self.inner.wakeups.clone();
        let cluster = self.cluster();
        self.write(move |db| {
            if let Some(run) = run_with_key(db, &cluster, &request, key.as_deref())? {
                return Ok(Err(run));
            }
            definitions.save(db)?;
            catalog.save(db)?;
            let run = new_run_id();
            let sql = "INSERT INTO runs (id, caller, target, key, fingerprint, thread, definitions,
                created_at, owner, catalog, hops, status_at, due_at, state, signal_id, cluster)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $8, $8, 'pending',
                coalesce($12, (SELECT max(id) FROM signals), 0), $13)
                ON CONFLICT (caller, key, cluster) WHERE key IS NOT NULL DO NOTHING";
            let Request { caller, to, thread, hops, .. } = &*request;
            let request_hash = if key.is_some() { Some(fingerprint(&request)) } else { None };
            let row = (
                run.as_str(),
                caller,
                to,
                &key,
                request_hash,
                thread,
                definitions.hash(),
                now().0,
                &owner,
                catalog.hash(),
                *hops as i64,
                signal,
                &cluster,
            );
            // Another process may have used the key just now.
            if !db.changes(sql, row)? {
                return required(run_with_key(db, &cluster, &request, key.as_deref())?).map(Err);
            }
            let mut appender = Appender::open(db, &run)?;
            for (hash, bytes) in &blobs {
                appender.add_blob(hash, bytes)?;
            }
            let journal = vec![
                appender.append(TaskId::root(), Event::RunStarted { request: request.clone() })?,
                appender.append(TaskId::root(), Event::TaskCreated { assignment: root.clone() })?,
            ];
            let wakeup = if owner.is_some() { Some(wakeups.register(&run)) } else { None };
            let lease = Lease { run, fence: appender.fence, seen: appender.seq, wakeup };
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

fn run_with_key(db: &Db, cluster: &str, request: &Request, key: Option<&str>) -> Result<Option<RunId>> {
    let Some(key) = key else { return Ok(None) };
    let sql = concat!(
        "SELECT id, fingerprint, target FROM runs WHERE caller = $2 AND key = $3 AND ",
        in_cluster!()
    );
    let earlier: Option<(String, String, String)> = db.row(sql, (cluster, &request.caller, key))?;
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
    value::fingerprint(serde_json::json!([request.to, request.input, request.thread, request.attachments]))
}
