//! Starting a run, and steering one from outside: cancel and retry.

use crate::append::Appender;
use crate::clusters::{accessible, check_own, in_cluster};
use crate::db::{Db, present};
use crate::{Access, Claimed, Error, Lease, Result, Store, decode, encode, now};
use convoke_core::definition::Definitions;
use convoke_core::tool::Catalog;
use convoke_core::{Assignment, Event, Exchange, Request, Rerun, RunId, TaskId, digest, value};
use std::sync::Arc;

/// Definitions or tools as runs keep them. Runs with the same ones share a row.
#[derive(Clone, Debug)]
pub struct Kept {
    hash: String,
    body: Arc<str>,
}

impl Kept {
    pub fn new(what: &impl serde::Serialize) -> Kept {
        let body = encode(what);
        Kept { hash: digest(body.as_bytes()), body: body.into() }
    }

    pub fn hash(&self) -> &str {
        &self.hash
    }

    pub(crate) fn store(&self, db: &Db) -> Result<()> {
        match db.value::<i64>("SELECT 1 FROM definitions WHERE hash = ?1", [&self.hash])? {
            Some(_) => Ok(()),
            None => db.execute(
                "INSERT INTO definitions VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                (&self.hash, &*self.body),
            ),
        }
    }
}

pub struct Submission {
    pub request: Request,
    pub root: Assignment,
    pub key: Option<String>,
    /// It is left for a worker to claim, and is not this process's from the start.
    pub queued: bool,
    /// It hears the signals after this one, and by default those from now on.
    pub signal: Option<i64>,
    pub kept: Kept,
    pub catalog: Kept,
    /// The attachments, by hash.
    pub blobs: Vec<(String, Vec<u8>)>,
}

impl Store {
    /// Records a new run, owned by this process. If its key is known, gives the earlier run instead.
    pub async fn submit(&self, submission: Submission) -> Result<std::result::Result<Claimed, RunId>> {
        let owner = if submission.queued { None } else { Some(self.owner().await?) };
        let Submission { request, root, key, kept, catalog, blobs, signal, .. } = submission;
        let (bells, request, root) = (self.inner.bells.clone(), Arc::new(request), Arc::new(root));
        let cluster = self.cluster();
        self.write(move |db| {
            if let Some(run) = with_key(db, &cluster, &request, key.as_deref())? {
                return Ok(Err(run));
            }
            [&kept, &catalog].into_iter().try_for_each(|it| it.store(db))?;
            let run = new_id();
            let sql = "INSERT INTO runs (id, caller, target, key, fingerprint, thread, definitions,
                created_at, owner, catalog, hops, status_at, due_at, state, signal_id, cluster)
                VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?8, ?8, 'pending',
                coalesce(?12, (SELECT max(id) FROM signals), 0), ?13)
                ON CONFLICT (caller, key, cluster) WHERE key IS NOT NULL DO NOTHING";
            let Request { caller, to, thread, hops, .. } = &*request;
            let (id, asked, time, hops) =
                (run.as_str(), key.as_ref().map(|_| fingerprint(&request)), now().0, *hops as i64);
            let row = (
                id,
                caller,
                to,
                &key,
                asked,
                thread,
                &kept.hash,
                time,
                &owner,
                &catalog.hash,
                hops,
                signal,
                &cluster,
            );
            // Another process may have used the key just now.
            if !db.changes(sql, row)? {
                return present(with_key(db, &cluster, &request, key.as_deref())?).map(Err);
            }
            let mut appender = Appender::open(db, &run)?;
            blobs.iter().try_for_each(|(hash, bytes)| appender.add_blob(hash, bytes))?;
            let journal = vec![
                appender.push(TaskId::root(), Event::RunStarted { request: request.clone() })?,
                appender.push(TaskId::root(), Event::TaskCreated { assignment: root.clone() })?,
            ];
            let lease = Lease {
                bell: owner.as_ref().map(|_| bells.hang(&run)),
                run,
                fence: appender.fence,
                seen: appender.seq,
            };
            appender.finish(0)?;
            Ok(Ok(Claimed { lease, definitions: kept.hash.clone(), catalog: catalog.hash.clone(), journal }))
        })
        .await
    }

    /// The caller's earlier run with this key. Refused if that run was asked something else.
    pub async fn with_key(&self, request: &Request, key: Option<&str>) -> Result<Option<RunId>> {
        let Some(key) = key else { return Ok(None) };
        let (cluster, request, key) = (self.cluster(), request.clone(), key.to_owned());
        self.read(move |db| with_key(db, &cluster, &request, Some(&key))).await
    }

    /// The definitions and the tools that the run began with.
    pub async fn beginnings(&self, run: &RunId) -> Result<(Definitions, Catalog)> {
        let hashes =
            self.rows("SELECT definitions, catalog FROM runs WHERE id = ?1", [run.to_string()]).await?.pop();
        let (definitions, catalog): (String, String) = present(hashes)?;
        Ok((self.kept(&definitions).await?, self.kept(&catalog).await?))
    }

    pub async fn kept<T: serde::de::DeserializeOwned>(&self, hash: &str) -> Result<T> {
        let body: String =
            present(self.value("SELECT body FROM definitions WHERE hash = ?1", [hash.to_owned()]).await?)?;
        if digest(body.as_bytes()) != hash {
            return Err(Error::Damaged("a run's definitions do not match their hash".into()));
        }
        decode(&body)
    }

    /// The thread's latest `count` completed runs, oldest first. A run with no thread begins the one named by its id.
    pub async fn exchanges(&self, access: &Access, thread: &str, count: u32) -> Result<Vec<Exchange>> {
        let sql = concat!(
            "SELECT first.body, last.body FROM runs JOIN tasks ON tasks.run = runs.id
            AND tasks.id = 'main' JOIN events first ON first.run = runs.id AND first.seq = 1
            JOIN events last ON last.run = runs.id AND last.seq = tasks.ended_seq WHERE runs.id IN
            (SELECT id FROM runs WHERE caller = ?2 AND thread = ?4 UNION SELECT id FROM runs
            WHERE id = ?4 AND thread IS NULL) AND runs.state = 'completed' AND ",
            accessible!(),
            " ORDER BY runs.id DESC LIMIT ?5"
        );
        let (cluster, caller, targets) = access.params(self);
        let rows = self.rows(sql, (cluster, caller, targets, thread.to_owned(), count)).await?;
        let exchange = |(first, last): &(String, String)| match (decode(first)?, decode(last)?) {
            (Event::RunStarted { request }, Event::TaskEnded { ending, .. }) => {
                Ok(Exchange { request: request.input.clone(), answer: (*ending.output).clone() })
            }
            _ => Err(Error::Damaged("a run's index does not match its events".into())),
        };
        rows.iter().rev().map(exchange).collect()
    }

    /// Asks an unfinished run to stop. Its owner, or whoever claims it next, winds it down.
    pub async fn cancel(&self, run: &RunId, by: &str) -> Result<()> {
        let event = Event::CancelRequested { by: Some(by.to_owned()) };
        self.steer(run, event, false, format!("run {run} has already ended")).await
    }

    /// Adds a warning to the run's journal. It gives a worker nothing to do, so it wakes none.
    pub async fn warn(&self, run: &RunId, message: String) -> Result<()> {
        let run = run.clone();
        self.write(move |db| {
            let mut journal = Appender::open(db, &run)?;
            let sql = "UPDATE runs SET seen_seq = seen_seq + 1 WHERE id = ?1 AND owner IS NULL AND seen_seq = last_seq";
            db.execute(sql, [run.as_str()])?;
            journal.post_quietly(TaskId::root(), Event::Warned { message: message.clone() })?;
            journal.finish(0).map(drop)
        })
        .await
    }

    /// Reopens an ended run. `feedback` is for the model of its root task.
    pub async fn retry(
        &self,
        run: &RunId,
        by: &str,
        rerun: Option<Rerun>,
        feedback: Option<String>,
    ) -> Result<()> {
        let event = Event::Reopened { by: Some(by.to_owned()), rerun, assignment: None, feedback };
        self.steer(run, event, true, format!("run {run} has not ended. `convoke resume {run}` carries it on"))
            .await
    }

    async fn steer(&self, run: &RunId, event: Event, if_ended: bool, refusal: String) -> Result<()> {
        let (cluster, run) = (self.cluster(), run.clone());
        self.write(move |db| {
            check_own(db, &cluster, &run)?;
            let mut journal = Appender::open(db, &run)?;
            if journal.has_ended != if_ended {
                return Err(Error::Refused(refusal.clone()));
            }
            journal.post(TaskId::root(), event.clone())?;
            journal.finish(0).map(drop)
        })
        .await
    }
}

fn with_key(db: &Db, cluster: &str, request: &Request, key: Option<&str>) -> Result<Option<RunId>> {
    let Some(key) = key else { return Ok(None) };
    let sql = concat!(
        "SELECT id, fingerprint, target FROM runs WHERE caller = ?2 AND key = ?3 AND ",
        in_cluster!()
    );
    let earlier: Option<(String, String, String)> = db.row(sql, (cluster, &request.caller, key))?;
    match earlier {
        None => Ok(None),
        Some((run, asked, _)) if asked == fingerprint(request) => Ok(Some(RunId::new(run))),
        // The caller's token may not be allowed to see that run, so its id is left out.
        Some((.., target)) if target != request.to => Err(Error::Refused(format!(
            "the key `{key}` belongs to a run of another agent or workflow. Use a new key"
        ))),
        Some((run, ..)) => Err(Error::Refused(format!(
            "the key `{key}` belongs to run {run}, which had other input. Use a new key"
        ))),
    }
}

fn fingerprint(request: &Request) -> String {
    value::fingerprint(serde_json::json!([request.to, request.input, request.thread, request.attachments]))
}

const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// When the run was submitted, as its id says.
pub fn birth(run: &RunId) -> convoke_core::Time {
    let digits =
        run.as_str().bytes().take(9).filter_map(|digit| DIGITS.iter().position(|known| *known == digit));
    convoke_core::Time(digits.fold(0, |time, digit| time << 5 | digit as i64))
}

/// 45 bits of time, then 35 random ones, so that ids sort by age and new rows go at the end of an index.
fn new_id() -> RunId {
    let bits = (now().0 as u128) << 35 | fastrand::u128(..1 << 35);
    RunId::new(
        (0..16)
            .rev()
            .map(|place| char::from(DIGITS[(bits >> (5 * place)) as usize % 32]))
            .collect::<String>(),
    )
}
