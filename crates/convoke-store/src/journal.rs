//! Reading events, blobs and cached results back.

use crate::db::{Db, Params, Row, text};
use crate::{Result, Store, clock, decode};
use convoke_core::{Assignment, Event, RunId, TaskId, Time};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{collections::HashMap, sync::Arc};

/// An event in its place in a run's journal.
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
    /// From a row that starts with the columns of `events`.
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
    /// The run's events after `seq`.
    pub async fn events(&self, run: &RunId, seq: i64) -> Result<Vec<Record>> {
        self.some_events(run, seq, u32::MAX).await
    }

    /// At most `limit` of them.
    pub async fn some_events(&self, run: &RunId, seq: i64, limit: u32) -> Result<Vec<Record>> {
        let sql = "SELECT * FROM events WHERE run = ?1 AND seq > ?2 ORDER BY seq LIMIT ?3";
        self.whole(sql, (run.to_string(), seq, limit)).await
    }

    /// The events in a range that change how the run stands to its caller. Each event's JSON starts with its
    /// type, so the others need not be parsed.
    pub async fn milestones(&self, run: &RunId, after: i64, until: i64) -> Result<Vec<Record>> {
        let sql = r#"SELECT * FROM events WHERE run = ?1 AND seq > ?2 AND seq <= ?3
            AND (outside OR body LIKE '{"type":"asked"%'
            OR task = 'main' AND (body LIKE '{"type":"run%' OR body LIKE '{"type":"state%'
                OR body LIKE '{"type":"task_ended"%'))
            ORDER BY seq"#;
        self.whole(sql, (run.to_string(), after, until)).await
    }

    /// The messages of the run's latest warnings, oldest first.
    pub async fn warnings(&self, run: &RunId, limit: u32) -> Result<Vec<String>> {
        let sql = r#"SELECT * FROM events WHERE run = ?1 AND body LIKE '{"type":"warned"%' ORDER BY seq DESC LIMIT ?2"#;
        let records = self.whole(sql, (run.to_string(), limit)).await?;
        let message = |record: Record| match record.event {
            Event::Warned { message } => Some(message),
            _ => None,
        };
        Ok(records.into_iter().rev().filter_map(message).collect())
    }

    pub async fn task_events(&self, run: &RunId, task: &TaskId) -> Result<Vec<Record>> {
        let sql = match self.is_postgres() {
            true => "SELECT * FROM events WHERE run = ?1 AND task = ?2 ORDER BY seq",
            false => {
                "SELECT * FROM events INDEXED BY events_by_task WHERE run = ?1 AND task = ?2 ORDER BY seq"
            }
        };
        self.whole(sql, (run.to_string(), task.to_string())).await
    }

    async fn whole(&self, sql: &'static str, params: impl Params + Send + 'static) -> Result<Vec<Record>> {
        self.read(move |db| whole(db, sql, &params)).await
    }

    pub async fn blob(&self, run: &RunId, hash: &str) -> Result<Option<Vec<u8>>> {
        let (run, hash) = (run.clone(), hash.to_owned());
        self.read(move |db| blob(db, &run, &hash)).await
    }

    /// The events after `seq` that did not come from the run's owner.
    pub async fn mail(&self, run: &RunId, seq: i64) -> Result<Vec<Record>> {
        let run = run.clone();
        self.read(move |db| mail(db, &run, seq)).await
    }

    pub async fn artifact(&self, run: &RunId, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT bytes FROM artifacts JOIN blobs USING (run, hash) WHERE run = ?1 AND name = ?2";
        self.value(sql, (run.to_string(), name.to_owned())).await
    }

    pub async fn cached(&self, key: &str) -> Result<Option<Value>> {
        let sql = "SELECT value FROM cache WHERE key = ?1 AND until > ?2";
        self.value::<String>(sql, (key.to_owned(), clock::now().0)).await?.as_deref().map(decode).transpose()
    }
}

/// The records, with the `needs` that are stored apart put back.
pub(crate) fn whole(db: &Db, sql: &str, params: impl Params) -> Result<Vec<Record>> {
    let mut shared = HashMap::new();
    db.all(sql, params, |row| {
        let mut record = Record::read(row)?;
        if let Some((assignment, hash)) = assignment(&mut record.event).zip(row.get::<_, Option<String>>(7)?)
        {
            if !shared.contains_key(&hash) {
                let bytes = blob(db, &record.run, &hash)?.unwrap_or_default();
                shared.insert(hash.clone(), Arc::new(decode(&String::from_utf8_lossy(&bytes))?));
            }
            Arc::make_mut(assignment).needs = Arc::clone(&shared[&hash]);
        }
        Ok(record)
    })
}

fn blob(db: &Db, run: &RunId, hash: &str) -> Result<Option<Vec<u8>>> {
    db.value("SELECT bytes FROM blobs WHERE run = ?1 AND hash = ?2", (run.as_str(), hash))
}

pub(crate) fn mail(db: &Db, run: &RunId, seq: i64) -> Result<Vec<Record>> {
    let sql = "SELECT * FROM events WHERE run = ?1 AND seq > ?2 AND seq <= (SELECT mail_seq FROM runs
        WHERE id = ?1) AND outside ORDER BY seq";
    db.all(sql, (run.as_str(), seq), Record::read)
}

pub(crate) fn assignment(event: &mut Event) -> Option<&mut Arc<Assignment>> {
    match event {
        Event::TaskCreated { assignment } => Some(assignment),
        Event::Reopened { assignment, .. } => assignment.as_mut(),
        _ => None,
    }
}
