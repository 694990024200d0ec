//! A run's journal: the list of its events. This file reads events, blobs and cached results back.
//!
//! `append` writes events, and `index` updates the tables that are derived from them, in the same transaction.

pub(crate) mod append;
pub(crate) mod artifacts;
mod event_type;
pub(crate) mod history;
pub(crate) mod inbox;
pub(crate) mod index;
pub(crate) mod locks;
pub(crate) mod memory;
pub(crate) mod notices;
pub(crate) mod report_tables;
mod run_changes;
pub(crate) mod signals;
pub(crate) mod workspaces;

pub use event_type::EventType;
pub(crate) use event_type::type_is_one_of;

use crate::db::{Db, Params, Row, text};
use crate::{Result, Store, clock, decode};
use convoke_core::{Assignment, Event, RunId, TaskId, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{collections::HashMap, sync::Arc};

/// An event with its position in a run's journal, its time and its task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub seq: i64,
    #[serde(with = "clock")]
    pub time: Time,
    pub run: RunId,
    pub task: TaskId,
    pub agent: String,
    #[serde(flatten)]
    pub event: Event,
}

impl Record {
    /// Reads a row that starts with the columns of `events`.
    pub(crate) fn read(row: &Row) -> Result<Record> {
        Ok(Record {
            run: RunId::new(text(row, 0)?),
            seq: row.get(1)?,
            time: Time(row.get(2)?),
            task: TaskId::new(text(row, 3)?),
            agent: row.get(4)?,
            event: decode(text(row, 6)?)?,
        })
    }
}

impl Store {
    /// The run's events after `seq`. Only here does its request come with the thread's earlier turns. They are needed
    /// to resume or replay a run, and not to follow one.
    pub async fn events(&self, run: &RunId, seq: i64) -> Result<Vec<Record>> {
        let run = run.clone();
        self.read(move |db| {
            let sql = "SELECT * FROM events WHERE run = $1 AND seq > $2 ORDER BY seq";
            let mut records = read_records(db, sql, (run.as_str(), seq))?;
            if let Some(Record { event: Event::RunStarted { request }, .. }) = records.first_mut()
                && let Some(history) = &mut Arc::make_mut(request).history
            {
                history::load_turns(db, history)?;
            }
            Ok(records)
        })
        .await
    }

    /// At most `limit` of the run's events after `seq`.
    pub async fn events_page(&self, run: &RunId, seq: i64, limit: u32) -> Result<Vec<Record>> {
        let sql = "SELECT * FROM events WHERE run = $1 AND seq > $2 ORDER BY seq LIMIT $3";
        self.read_records(sql, (run.to_string(), seq, limit)).await
    }

    /// The events in a range that may change the run's status as its caller sees it: external events, new inbox
    /// items, and the changes of the root task's state.
    pub async fn status_events(&self, run: &RunId, after: i64, until: i64) -> Result<Vec<Record>> {
        let run = run.clone();
        self.read(move |db| {
            let types =
                [EventType::RunStarted, EventType::RunWaiting, EventType::StateChanged, EventType::TaskEnded];
            let sql = format!(
                "SELECT * FROM events WHERE run = $1 AND seq > $2 AND seq <= $3
                AND (outside OR seq IN (SELECT seq FROM inbox WHERE run = $1) OR task = 'main' AND {})
                ORDER BY seq",
                type_is_one_of(db, &types)
            );
            read_records(db, &sql, (run.as_str(), after, until))
        })
        .await
    }

    /// The run's events of these types. An item comes without its `needs`.
    pub async fn events_of_types(&self, run: &RunId, types: &'static [EventType]) -> Result<Vec<Record>> {
        let run = run.to_string();
        self.read(move |db| {
            let sql =
                format!("SELECT * FROM events WHERE run = $1 AND {} ORDER BY seq", type_is_one_of(db, types));
            db.map_rows(&sql, [&run], Record::read)
        })
        .await
    }

    /// The messages of the run's latest warnings, oldest first.
    pub async fn warnings(&self, run: &RunId, limit: u32) -> Result<Vec<String>> {
        let run = run.clone();
        let newest_first = move |db: &Db| {
            let is_warning = type_is_one_of(db, &[EventType::Warned]);
            let sql =
                format!("SELECT * FROM events WHERE run = $1 AND {is_warning} ORDER BY seq DESC LIMIT $2");
            read_records(db, &sql, (run.as_str(), limit))
        };
        let records = self.read(newest_first).await?;
        let message = |record: Record| match record.event {
            Event::Warned { message } => Some(message),
            _ => None,
        };
        Ok(records.into_iter().rev().filter_map(message).collect())
    }

    pub async fn task_events(&self, run: &RunId, task: &TaskId) -> Result<Vec<Record>> {
        let sql = if self.is_postgres() {
            "SELECT * FROM events WHERE run = $1 AND task = $2 ORDER BY seq"
        } else {
            "SELECT * FROM events INDEXED BY events_by_task WHERE run = $1 AND task = $2 ORDER BY seq"
        };
        self.read_records(sql, (run.to_string(), task.to_string())).await
    }

    async fn read_records(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Vec<Record>> {
        self.read(move |db| read_records(db, sql, &params)).await
    }

    /// The bytes that the run stored under this hash.
    pub async fn blob(&self, run: &RunId, hash: &str) -> Result<Option<Vec<u8>>> {
        let run = run.clone();
        let hash = hash.to_owned();
        self.read(move |db| blob(db, &run, &hash)).await
    }

    /// The run's external events after `seq`.
    pub async fn external_events(&self, run: &RunId, seq: i64) -> Result<Vec<Record>> {
        let run = run.clone();
        self.read(move |db| read_external_events(db, &run, seq)).await
    }

    pub async fn artifact(&self, run: &RunId, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT bytes FROM artifacts JOIN blobs USING (run, hash) WHERE run = $1 AND name = $2";
        self.value(sql, (run.to_string(), name.to_owned())).await
    }

    /// The step result that is cached under this key, unless it has expired.
    pub async fn cached(&self, key: &str) -> Result<Option<Value>> {
        let sql = "SELECT value FROM cache WHERE key = $1 AND until > $2";
        self.value::<String>(sql, (key.to_owned(), clock::now().0)).await?.as_deref().map(decode).transpose()
    }
}

/// Runs a query on `events`. The `needs` of a `for_each` item are stored apart from its event, and are put back here.
pub(crate) fn read_records(db: &Db, sql: &str, params: impl Params) -> Result<Vec<Record>> {
    let mut needs_by_hash = HashMap::new();
    db.map_rows(sql, params, |row| {
        let mut record = Record::read(row)?;
        if let Some((assignment, hash)) =
            assignment_mut(&mut record.event).zip(row.get::<_, Option<String>>(7)?)
        {
            if !needs_by_hash.contains_key(&hash) {
                let bytes = blob(db, &record.run, &hash)?.unwrap_or_default();
                needs_by_hash.insert(hash.clone(), Arc::new(decode(&String::from_utf8_lossy(&bytes))?));
            }
            Arc::make_mut(assignment).needs = Arc::clone(&needs_by_hash[&hash]);
        }
        Ok(record)
    })
}

fn blob(db: &Db, run: &RunId, hash: &str) -> Result<Option<Vec<u8>>> {
    db.value("SELECT bytes FROM blobs WHERE run = $1 AND hash = $2", (run.as_str(), hash))
}

pub(crate) fn read_external_events(db: &Db, run: &RunId, seq: i64) -> Result<Vec<Record>> {
    let sql = "SELECT * FROM events WHERE run = $1 AND seq > $2 AND seq <= (SELECT mail_seq FROM runs
        WHERE id = $1) AND outside ORDER BY seq";
    db.map_rows(sql, (run.as_str(), seq), Record::read)
}

pub(crate) fn assignment_mut(event: &mut Event) -> Option<&mut Arc<Assignment>> {
    match event {
        Event::TaskCreated { assignment } => Some(assignment),
        Event::Reopened { assignment, .. } => assignment.as_mut(),
        _ => None,
    }
}
