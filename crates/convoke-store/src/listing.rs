//! Runs and tasks as listings show them. The serialized names are what users' programs read.

use crate::clusters::{accessible, in_cluster};
use crate::db::{Db, Params, Row, text};
use crate::error::no_run;
use crate::{Access, Error, Item, Result, Store, clock, decode, encode, inbox};
use convoke_core::{Ending, Event, Failure, RunId, State, TaskId, Time, Usage};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub run: RunId,
    pub state: State,
    pub output: Arc<Value>,
    pub error: Option<Failure>,
    pub usage: Usage,
    pub artifacts: Vec<StoredArtifact>,
    pub inbox: Vec<Item>,
    /// How many `warned` events it has.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub warnings: i64,
    pub to: String,
    pub input: Value,
    pub caller: String,
    pub key: Option<String>,
    pub thread: Option<String>,
    #[serde(with = "clock")]
    pub started: Time,
    #[serde(with = "clock::optional")]
    pub ended: Option<Time>,
    /// What it was told to use for the `default` model.
    #[serde(skip)]
    pub model: Option<String>,
}

fn is_zero(count: &i64) -> bool {
    *count == 0
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredArtifact {
    pub name: String,
    pub size: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskRow {
    pub id: TaskId,
    pub parent: Option<TaskId>,
    pub step: Option<String>,
    pub agent: String,
    pub state: State,
    pub waiting_for: Option<String>,
    /// When it entered its state.
    #[serde(with = "clock")]
    pub since: Time,
    #[serde(with = "clock")]
    pub started: Time,
    pub attempt: i64,
    pub output: Arc<Value>,
    pub error: Option<Failure>,
    pub usage: Usage,
}

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// Any of these. Empty is all.
    pub states: Vec<State>,
    pub access: Access,
    pub to: Option<String>,
    /// A run with no thread counts as one of its own, named by its id.
    pub thread: Option<String>,
    /// Older than this run.
    pub before: Option<String>,
    pub limit: u32,
}

/// What it takes to say who may see a run, and whether it has moved.
#[derive(Clone, Debug)]
pub struct Head {
    pub run: RunId,
    pub caller: String,
    pub to: String,
    pub state: State,
    pub last_seq: i64,
}

macro_rules! matching {
    ($columns:literal, $rest:literal) => {
        concat!(
            "SELECT ",
            $columns,
            " FROM runs WHERE ",
            accessible!(),
            " AND (?4 = '[]' OR instr(?4, '\"' || state || '\"')) AND (?5 IS NULL OR target = ?5)
            AND (?6 IS NULL OR coalesce(thread, id) = ?6) ",
            $rest
        )
    };
}

macro_rules! head_where {
    ($condition:literal) => {
        concat!(
            "SELECT id, caller, target, state, last_seq FROM runs WHERE ",
            in_cluster!(),
            " AND ",
            $condition
        )
    };
}

impl Store {
    /// The run that a person means: by its id in any letter case, or `last` for this cluster's newest.
    pub async fn find(&self, name: &str) -> Result<RunId> {
        let name = name.trim().to_lowercase();
        let id: Option<String> = match name.as_str() {
            "last" => {
                let sql = concat!("SELECT id FROM runs WHERE ", in_cluster!(), " ORDER BY id DESC LIMIT 1");
                self.value(sql, [self.cluster()]).await?
            }
            _ => self.value("SELECT id FROM runs WHERE id = ?1", [name.clone()]).await?,
        };
        id.map(RunId::new).ok_or_else(|| no_run(&name))
    }

    pub async fn run(&self, id: &RunId) -> Result<Run> {
        let id = id.clone();
        self.read(move |db| run(db, &id)).await
    }

    /// The run's state, and whether anything has happened since it last came to rest.
    pub async fn pulse(&self, id: &RunId) -> Result<(State, bool)> {
        let row = self
            .rows("SELECT state, last_seq > seen_seq FROM runs WHERE id = ?1", [id.to_string()])
            .await?
            .pop();
        let (name, has_news): (String, bool) = row.ok_or_else(|| no_run(id.as_str()))?;
        Ok((state(&name)?, has_news))
    }

    /// For each of these runs, a mark that changes whenever it moves. PostgreSQL only.
    pub async fn marks(&self, runs: &[RunId]) -> Result<Vec<(RunId, String)>> {
        let sql = "SELECT id, concat(last_seq, state) FROM runs WHERE id = ANY (texts(?1))";
        let rows: Vec<(String, String)> = self.rows(sql, [encode(&runs)]).await?;
        Ok(rows.into_iter().map(|(run, mark)| (RunId::new(run), mark)).collect())
    }

    /// Newest first.
    pub async fn runs(&self, filter: &RunFilter) -> Result<Vec<Run>> {
        let sql = matching!("id", "AND id < coalesce(?7, '~') ORDER BY id DESC LIMIT ?8");
        let (cluster, caller, targets) = filter.access.params(self);
        let RunFilter { states, to, thread, before, limit, .. } = filter.clone();
        let params = (cluster, caller, targets, encode(&states), to, thread, before, limit);
        self.read(move |db| db.all(sql, &params, |row| run(db, &RunId::new(text(row, 0)?)))).await
    }

    /// Runs by their latest change of status, newest first: a page that starts below `below`, and how many
    /// match in all.
    pub async fn by_status(
        &self,
        filter: &RunFilter,
        since: Time,
        below: Option<(Time, String)>,
    ) -> Result<(Vec<(Time, RunId)>, i64)> {
        let (cluster, caller, targets) = filter.access.params(self);
        let RunFilter { states, to, thread, limit, .. } = filter.clone();
        let states = encode(&states);
        let (time, id) = below.unwrap_or((Time(i64::MAX), String::new()));
        self.read(move |db| {
            let total = db.value(
                matching!("count(*)", "AND status_at >= ?7"),
                (&cluster, &caller, &targets, &states, &to, &thread, since.0),
            )?;
            let sql = matching!(
                "status_at, id",
                "AND status_at >= ?7 AND (status_at, id) < (?8, ?9) ORDER BY status_at DESC, id DESC LIMIT ?10"
            );
            let read = |row: &Row| Ok((Time(row.get(0)?), RunId::new(text(row, 1)?)));
            Ok((
                db.all(sql, (&cluster, &caller, &targets, &states, &to, &thread, since.0, time.0, &id, limit), read)?,
                total.unwrap_or(0),
            ))
        })
        .await
    }

    pub async fn head(&self, id: &str) -> Result<Option<Head>> {
        self.one_head(head_where!("id = ?2"), (self.cluster(), id.to_owned())).await
    }

    pub async fn head_of_item(&self, item: &str) -> Result<Option<Head>> {
        self.one_head(
            head_where!("id = (SELECT run FROM inbox WHERE id = ?2)"),
            (self.cluster(), item.to_owned()),
        )
        .await
    }

    pub async fn head_with_key(&self, caller: &str, key: &str) -> Result<Option<Head>> {
        self.one_head(
            head_where!("caller = ?2 AND key = ?3"),
            (self.cluster(), caller.to_owned(), key.to_owned()),
        )
        .await
    }

    async fn one_head(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Option<Head>> {
        let head = |(id, caller, to, name, last_seq): (String, _, _, String, _)| {
            Ok(Head { run: RunId::new(id), caller, to, state: state(&name)?, last_seq })
        };
        self.rows(sql, params).await?.pop().map(head).transpose()
    }

    /// Oldest first.
    pub async fn unfinished(&self) -> Result<Vec<RunId>> {
        let sql = concat!("SELECT id FROM runs WHERE ended_at IS NULL AND ", in_cluster!(), " ORDER BY id");
        let cluster = self.cluster();
        self.read(move |db| db.all(sql, [&cluster], |row| text(row, 0).map(RunId::new))).await
    }

    /// In the order in which they were made.
    pub async fn tasks(&self, run: &RunId) -> Result<Vec<TaskRow>> {
        let sql = "SELECT tasks.*, events.body, (
                SELECT holder.task || ' of run ' || holder.run FROM locks waiter
                JOIN locks holder ON holder.name = waiter.name AND holder.granted
                WHERE waiter.run = tasks.run AND waiter.task = tasks.id AND NOT waiter.granted
            ) AS holder
            FROM tasks LEFT JOIN events ON events.run = tasks.run AND events.seq = tasks.ended_seq
            WHERE tasks.run = ?1 ORDER BY tasks.seq";
        let run = run.to_string();
        self.read(move |db| {
            let mut tasks = db.all(sql, [&run], task)?;
            crate::roster::explain_waits(db, &run, &mut tasks).map(|()| tasks)
        })
        .await
    }
}

fn run(db: &Db, id: &RunId) -> Result<Run> {
    let sql = "SELECT state, key, created_at, ended_at, input_tokens, output_tokens, cached_tokens, cost,
        cache_write_tokens, reasoning_tokens, unpriced_calls, warnings,
        (SELECT body FROM events WHERE run = ?1 AND seq = 1) AS first, (SELECT body FROM events
        WHERE run = ?1 AND seq = (SELECT ended_seq FROM tasks WHERE run = ?1
        AND id = 'main')) AS last FROM runs WHERE id = ?1";
    let read = |row: &Row| {
        let Some(Event::RunStarted { request }) = event(row, "first")? else {
            return Err(Error::Damaged(format!("the first event of run {id} is missing")));
        };
        let ending = ending(row, "last")?;
        let artifacts =
            db.rows("SELECT name, size FROM artifacts WHERE run = ?1 ORDER BY name", [id.as_str()])?;
        Ok(Some(Run {
            run: id.clone(),
            state: state(text(row, "state")?)?,
            output: ending.as_ref().map(|ending| ending.output.clone()).unwrap_or_default(),
            error: ending.and_then(|ending| ending.error.clone()),
            usage: usage(row)?,
            artifacts: artifacts.into_iter().map(|(name, size)| StoredArtifact { name, size }).collect(),
            inbox: inbox::of_run(db, id)?,
            warnings: row.get("warnings")?,
            to: request.to.clone(),
            input: request.input.clone(),
            caller: request.caller.clone(),
            key: row.get("key")?,
            thread: request.thread.clone(),
            started: Time(row.get("created_at")?),
            ended: row.get::<_, Option<i64>>("ended_at")?.map(Time),
            model: request.model.clone(),
        }))
    };
    db.find(sql, [id.as_str()], read)?.ok_or_else(|| no_run(id.as_str()))
}

fn task(row: &Row) -> Result<TaskRow> {
    let id = TaskId::new(text(row, "id")?);
    let waiting_for = match (row.get("waiting_for")?, row.get::<_, Option<String>>("holder")?) {
        (Some(what), Some(holder)) => Some(format!("{what}, held by {holder}")),
        (what, _) => what,
    };
    Ok(TaskRow {
        parent: id.parent(),
        id,
        step: row.get("step")?,
        agent: row.get("agent")?,
        state: state(text(row, "state")?)?,
        waiting_for,
        since: Time(row.get("since")?),
        started: Time(row.get("created_at")?),
        attempt: row.get("attempt")?,
        output: ending(row, "body")?.map(|ending| ending.output.clone()).unwrap_or_default(),
        error: row.get::<_, Option<String>>("error")?.as_deref().map(decode).transpose()?,
        usage: usage(row)?,
    })
}

fn event(row: &Row, column: &str) -> Result<Option<Event>> {
    row.get::<_, Option<String>>(column)?.as_deref().map(decode).transpose()
}

fn ending(row: &Row, column: &str) -> Result<Option<Arc<Ending>>> {
    Ok(match event(row, column)? {
        Some(Event::TaskEnded { ending, .. }) => Some(ending),
        _ => None,
    })
}

fn state(name: &str) -> Result<State> {
    name.parse().map_err(Error::Damaged)
}

fn usage(row: &Row) -> Result<Usage> {
    let count = |column| row.get(column).map(i64::unsigned_abs);
    let cost: Option<f64> = row.get("cost")?;
    Ok(Usage {
        input_tokens: count("input_tokens")?,
        output_tokens: count("output_tokens")?,
        cached_tokens: count("cached_tokens")?,
        cache_write_tokens: count("cache_write_tokens")?,
        reasoning_tokens: count("reasoning_tokens")?,
        cost,
        cost_is_partial: cost.is_some() && count("unpriced_calls")? > 0,
    })
}
