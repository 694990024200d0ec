//! Runs and tasks as listings show them. Users' programs read the serialized names, so those must not change.

use crate::clusters::{Access, accessible, in_cluster, is_real};
use crate::db::{Db, Params, Row, required, text};
use crate::error::unknown_run;
use crate::journal::inbox::{InboxItem, open_items_of_run};
use crate::journal::report_tables::TextSearch;
use crate::workers::registry::WorkerRegistry;
use crate::{Error, Result, Store, clock, decode, encode, now};
use convoke_core::journal::changes::UnsentWrite;
use convoke_core::{Event, Failure, RunId, State, TEST_CALLER_PREFIX, TaskId, TaskOutcome, Time, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;

/// A run with its request, state and result, as the command and the HTTP API show it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub run: RunId,
    pub state: State,
    pub output: Arc<Value>,
    pub error: Option<Failure>,
    pub usage: Usage,
    pub artifacts: Vec<ArtifactInfo>,
    pub inbox: Vec<InboxItem>,
    /// How many `warned` events it has.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub warnings: i64,
    /// The held writes that did not take place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_sent: Vec<UnsentWrite>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// Whether it is a test case's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub test: bool,
    /// The version of the definitions that it began with.
    #[serde(default)]
    pub definitions: String,
    pub to: String,
    pub input: Value,
    pub caller: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Who wrote the request, if it came from a chat channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    pub key: Option<String>,
    /// Every run has one. An older server's reply may leave it out.
    pub thread: Option<String>,
    /// The thread's next turn, if this run ended with messages unread and they began one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<RunId>,
    #[serde(with = "clock")]
    pub started: Time,
    #[serde(with = "clock::optional")]
    pub ended: Option<Time>,
    /// The model that the request named in place of `default`.
    #[serde(skip)]
    pub model: Option<String>,
}

/// The short form of the hash of some definitions, by which people tell versions apart.
pub fn version_of(hash: &str) -> String {
    hash.chars().take(12).collect()
}

fn is_zero(count: &i64) -> bool {
    *count == 0
}

/// A file that a run produced. [`Store::artifact`] reads its content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArtifactInfo {
    pub name: String,
    pub size: i64,
    #[serde(skip)]
    pub hash: String,
}

/// One task, as a listing of a run's tasks shows it.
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

/// Which runs a listing includes.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// Runs in any of these states. If it is empty, runs in every state.
    pub states: Vec<State>,
    pub access: Access,
    pub to: Option<String>,
    pub thread: Option<String>,
    /// Only the runs of the threads that have this name in any letter case.
    pub thread_in_any_case: Option<String>,
    /// Only the runs that this agent or workflow had a task in.
    pub agent: Option<String>,
    /// Only the runs whose request, messages and answer have all these words between them.
    pub search: Option<String>,
    /// Only the runs that are older than the one with this id.
    pub before: Option<String>,
    /// Lists the runs of test cases, and not the real ones.
    pub tests: bool,
    pub limit: u32,
}

/// The few columns of a run that show who may see it and whether it has changed. It is cheaper than a [`Run`].
#[derive(Clone, Debug)]
pub struct RunHead {
    pub run: RunId,
    pub caller: String,
    pub user: Option<String>,
    pub thread: String,
    pub to: String,
    pub state: State,
    pub last_seq: i64,
}

/// A query for the runs that match a [`RunFilter`], which takes `$1` to `$8`.
macro_rules! select_matching {
    ($columns:literal, $rest:literal) => {
        concat!(
            "SELECT ",
            $columns,
            " FROM runs WHERE ",
            accessible!(),
            " AND ($6 = '[]' OR instr($6, '\"' || state || '\"')) AND ($7 IS NULL OR target = $7)
            AND ($8 IS NULL OR thread = $8) ",
            $rest
        )
    };
}

macro_rules! summary_where {
    ($condition:literal) => {
        concat!(
            "SELECT id, caller, target, state, last_seq, nullif(user_name, ''), thread FROM runs WHERE ",
            in_cluster!(),
            " AND ",
            $condition
        )
    };
}

impl Store {
    /// Finds the run that a person named: by its id in any letter case, or `last` for this cluster's newest.
    pub async fn find(&self, name: &str) -> Result<RunId> {
        let name = name.trim().to_lowercase();
        let id: Option<String> = match name.as_str() {
            "last" => {
                let sql = concat!("SELECT id FROM runs WHERE ", in_cluster!(), " ORDER BY id DESC LIMIT 1");
                self.value(sql, [self.cluster()]).await?
            }
            _ => self.value("SELECT id FROM runs WHERE id = $1", [name.clone()]).await?,
        };
        id.map(RunId::new).ok_or_else(|| unknown_run(&name))
    }

    pub async fn run(&self, id: &RunId) -> Result<Run> {
        let id = id.clone();
        self.read(move |db| read_run(db, &id)).await
    }

    /// The run's state, and whether it has had events since it was last released.
    pub async fn poll_state(&self, id: &RunId) -> Result<(State, bool)> {
        let row = self
            .rows("SELECT state, last_seq > seen_seq FROM runs WHERE id = $1", [id.to_string()])
            .await?
            .pop();
        let (name, has_new_events): (String, bool) = row.ok_or_else(|| unknown_run(id.as_str()))?;
        Ok((parse_state(&name)?, has_new_events))
    }

    /// For each of these runs, a text that changes whenever the run or its live text does. PostgreSQL only.
    pub async fn change_markers(&self, runs: &[RunId]) -> Result<Vec<(RunId, String)>> {
        let sql = "SELECT id, concat(last_seq, state, (SELECT max(live_text.id) FROM live_text WHERE run = runs.id))
            FROM runs WHERE id = ANY (texts($1))";
        let rows: Vec<(String, String)> = self.rows(sql, [encode(&runs)]).await?;
        Ok(rows.into_iter().map(|(run, mark)| (RunId::new(run), mark)).collect())
    }

    /// The runs that match the filter, newest first.
    pub async fn runs(&self, filter: &RunFilter) -> Result<Vec<Run>> {
        let filter = filter.clone();
        let cluster = self.cluster();
        self.read(move |db| {
            let RunFilter { states, access, to, thread, thread_in_any_case, agent, search, before, tests, limit } = &filter;
            let not = if *tests { "NOT" } else { "" };
            let search = TextSearch::new(db, search.as_deref(), "$13");
            // The database can then start from the few runs that match.
            let with_text = search.as_ref().map(|search| format!("AND id IN ({})", search.select)).unwrap_or_default();
            let sql = format!(
                "{} AND {not} {} {with_text} ORDER BY id DESC LIMIT $10",
                select_matching!(
                    "id",
                    "AND id < coalesce($9, '~') AND ($11 IS NULL OR lower(thread) = lower($11)) AND ($12 IS NULL OR id IN (
                        SELECT run FROM tasks WHERE lower(agent) = lower($12) AND state != 'skipped'
                        UNION SELECT run FROM model_usage WHERE lower(agent) = lower($12)))"
                ),
                is_real!()
            );
            let agent = agent.as_deref().map(str::trim);
            let words = search.map(|search| search.words);
            let own = (encode(states), to, thread, before, limit, thread_in_any_case, agent, words);
            db.map_rows(&sql, access.params_in(cluster.clone(), own), |row| read_run(db, &RunId::new(text(row, 0)?)))
        })
        .await
    }

    /// Lists the matching runs whose status changed since `since`, latest change first. Returns the page that
    /// follows `below`, and the number of matches on all pages.
    pub async fn runs_by_status_time(
        &self,
        filter: &RunFilter,
        since: Time,
        below: Option<(Time, String)>,
    ) -> Result<(Vec<(Time, RunId)>, i64)> {
        let cluster = self.cluster();
        let RunFilter { states, access, to, thread, limit, .. } = filter.clone();
        let states = encode(&states);
        let (time, id) = below.unwrap_or((Time(i64::MAX), String::new()));
        self.read(move |db| {
            let total = db.value(
                select_matching!("count(*)", "AND status_at >= $9"),
                access.params_in(cluster.clone(), (&states, &to, &thread, since.0)),
            )?;
            let sql = select_matching!(
                "status_at, id",
                "AND status_at >= $9 AND (status_at, id) < ($10, $11) ORDER BY status_at DESC, id DESC LIMIT $12"
            );
            let read = |row: &Row| Ok((Time(row.get(0)?), RunId::new(text(row, 1)?)));
            Ok((
                db.map_rows(sql, access.params_in(cluster.clone(), (&states, &to, &thread, since.0, time.0, &id, limit)), read)?,
                total.unwrap_or(0),
            ))
        })
        .await
    }

    /// The summary of this cluster's run with this id.
    pub async fn summary(&self, id: &str) -> Result<Option<RunHead>> {
        self.one_summary(summary_where!("id = $2"), (self.cluster(), id.to_owned())).await
    }

    /// The summary of the run that this inbox item belongs to.
    pub async fn summary_of_item(&self, item: &str) -> Result<Option<RunHead>> {
        self.one_summary(
            summary_where!("id = (SELECT run FROM inbox WHERE id = $2)"),
            (self.cluster(), item.to_owned()),
        )
        .await
    }

    /// The summary of the caller's run with this idempotency key.
    pub async fn summary_with_key(
        &self,
        caller: &str,
        user: Option<&str>,
        key: &str,
    ) -> Result<Option<RunHead>> {
        self.one_summary(
            summary_where!("caller = $2 AND key = $3 AND user_name = $4"),
            (self.cluster(), caller.to_owned(), key.to_owned(), user.unwrap_or_default().to_owned()),
        )
        .await
    }

    async fn one_summary(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Option<RunHead>> {
        let summary = |(id, caller, to, name, last_seq, user, thread): (String, _, _, String, _, _, _)| {
            Ok(RunHead {
                run: RunId::new(id),
                caller,
                user,
                thread,
                to,
                state: parse_state(&name)?,
                last_seq,
            })
        };
        self.rows(sql, params).await?.pop().map(summary).transpose()
    }

    /// This cluster's unfinished runs, oldest first.
    pub async fn unfinished(&self) -> Result<Vec<RunId>> {
        let sql = concat!("SELECT id FROM runs WHERE ended_at IS NULL AND ", in_cluster!(), " ORDER BY id");
        let cluster = self.cluster();
        self.read(move |db| db.map_rows(sql, [&cluster], |row| text(row, 0).map(RunId::new))).await
    }

    /// The run's tasks, in the order of their creation.
    pub async fn tasks(&self, run: &RunId) -> Result<Vec<TaskRow>> {
        let sql = "SELECT tasks.*, events.body, (
                SELECT holder.task || ' of run ' || holder.run FROM locks waiter
                JOIN locks holder ON holder.name = waiter.name AND holder.granted
                WHERE waiter.run = tasks.run AND waiter.task = tasks.id AND NOT waiter.granted
            ) AS holder
            FROM tasks LEFT JOIN events ON events.run = tasks.run AND events.seq = tasks.ended_seq
            WHERE tasks.run = $1 ORDER BY tasks.seq";
        let run = run.to_string();
        self.read(move |db| {
            let mut tasks = db.map_rows(sql, [&run], read_task)?;
            note_missing_workers(db, &run, &mut tasks)?;
            Ok(tasks)
        })
        .await
    }
}

pub(super) fn read_run(db: &Db, id: &RunId) -> Result<Run> {
    let sql = "SELECT state, key, created_at, ended_at, input_tokens, output_tokens, cached_tokens, cost,
        cache_write_tokens, reasoning_tokens, unpriced_calls, warnings, thread, next_run, definitions,
        (SELECT body FROM events WHERE run = $1 AND seq = 1) AS first, (SELECT body FROM events
        WHERE run = $1 AND seq = (SELECT ended_seq FROM tasks WHERE run = $1
        AND id = 'main')) AS last, EXISTS (SELECT 1 FROM artifacts WHERE run = $1) AS has_artifacts,
        EXISTS (SELECT 1 FROM inbox WHERE run = $1 AND status = 'open') AS has_items FROM runs WHERE id = $1";
    let read = |row: &Row| {
        let Some(Event::RunStarted { request }) = read_event(row, "first")? else {
            return Err(Error::Damaged(format!("the first event of run {id} is missing")));
        };
        let ending = read_ending(row, "last")?;
        let artifacts = if row.get("has_artifacts")? {
            db.rows("SELECT name, size, hash FROM artifacts WHERE run = $1 ORDER BY name", [id.as_str()])?
        } else {
            Vec::new()
        };
        Ok(Some(Run {
            run: id.clone(),
            state: parse_state(text(row, "state")?)?,
            output: ending.as_ref().map(|ending| ending.output.clone()).unwrap_or_default(),
            not_sent: ending.as_ref().map(|ending| ending.not_sent.clone()).unwrap_or_default(),
            dry_run: request.dry_run,
            test: request.caller.starts_with(TEST_CALLER_PREFIX),
            definitions: version_of(text(row, "definitions")?),
            error: ending.and_then(|ending| ending.error.clone()),
            usage: read_usage(row)?,
            artifacts: artifacts
                .into_iter()
                .map(|(name, size, hash)| ArtifactInfo { name, size, hash })
                .collect(),
            inbox: if row.get("has_items")? { open_items_of_run(db, id)? } else { Vec::new() },
            warnings: row.get("warnings")?,
            to: request.to.clone(),
            input: request.input.clone(),
            caller: request.caller.clone(),
            key: row.get("key")?,
            user: request.user.clone(),
            author: request.author.clone(),
            thread: row.get("thread")?,
            next: row.get::<_, Option<String>>("next_run")?.map(RunId::new),
            started: Time(row.get("created_at")?),
            ended: row.get::<_, Option<i64>>("ended_at")?.map(Time),
            model: request.model.clone(),
        }))
    };
    db.find_map(sql, [id.as_str()], read)?.ok_or_else(|| unknown_run(id.as_str()))
}

fn read_task(row: &Row) -> Result<TaskRow> {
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
        state: parse_state(text(row, "state")?)?,
        waiting_for,
        since: Time(row.get("since")?),
        started: Time(row.get("created_at")?),
        attempt: row.get("attempt")?,
        output: read_ending(row, "body")?.map(|ending| ending.output.clone()).unwrap_or_default(),
        error: row.get::<_, Option<String>>("error")?.as_deref().map(decode).transpose()?,
        usage: read_usage(row)?,
    })
}

/// If the run waits for a worker that is not running, says so in the `waiting_for` of the tasks concerned.
fn note_missing_workers(db: &Db, run: &str, tasks: &mut [TaskRow]) -> Result<()> {
    if !db.is_postgres() {
        return Ok(());
    }
    let sql = "SELECT coalesce(wants, '[]'), cluster FROM runs WHERE id = $1 AND (due_at <= $2 OR wants IS NOT NULL)
        AND (owner IS NULL OR owner NOT IN (SELECT id FROM alive))";
    let Some((wants, cluster)) = db.row::<(String, String)>(sql, (run, now().0))? else { return Ok(()) };
    let registry = WorkerRegistry::read(db, &cluster)?;
    let wants: Vec<String> = decode(&wants)?;
    for task in tasks {
        if !matches!(task.state, State::Pending | State::Planning | State::Running) {
            continue;
        }
        let wanted = wanted_by_task(db, run, task, &wants)?;
        let is_unserved = !wanted.is_empty() && !wanted.iter().any(|name| registry.has_live_worker_for(name));
        if is_unserved && let Some(waiting_for) = &mut task.waiting_for {
            waiting_for.push_str(", and none that takes it is running");
        } else if !registry.has_live_workers() {
            task.waiting_for = Some("a worker, and none is running".into());
        }
    }
    Ok(())
}

/// Those of the run's `wants` that the task may be waiting for. A pending task waits only for a worker or for a
/// `parallel` slot. A run has `wants` only after a release, when all slots are free, so then it is a worker.
fn wanted_by_task(db: &Db, run: &str, task: &TaskRow, wants: &[String]) -> Result<Vec<String>> {
    if wants.is_empty() || task.state != State::Pending || task.waiting_for.is_none() {
        return Ok(Vec::new());
    }
    if wants.contains(&task.agent) {
        return Ok(vec![task.agent.clone()]);
    }
    // A tool step needs the worker of its workflow.
    let sql =
        "SELECT body FROM events WHERE run = $1 AND seq = (SELECT seq FROM tasks WHERE run = $1 AND id = $2)";
    let body: String = required(db.value(sql, (run, task.id.as_str()))?)?;
    if let Event::TaskCreated { assignment } = decode::<Event>(&body)?
        && assignment.work.name().is_none()
        && let Some(workflow) = &assignment.workflow
        && wants.contains(workflow)
    {
        return Ok(vec![workflow.clone()]);
    }
    // A workflow that undoes a nested workflow's step needs that one's worker, whose name is not recorded here.
    Ok(wants.to_vec())
}

fn read_event(row: &Row, column: &str) -> Result<Option<Event>> {
    row.get::<_, Option<String>>(column)?.as_deref().map(decode).transpose()
}

fn read_ending(row: &Row, column: &str) -> Result<Option<Arc<TaskOutcome>>> {
    Ok(match read_event(row, column)? {
        Some(Event::TaskEnded { ending, .. }) => Some(ending),
        _ => None,
    })
}

pub(super) fn parse_state(name: &str) -> Result<State> {
    name.parse::<State>().map_err(|error| Error::Damaged(error.to_string()))
}

fn read_usage(row: &Row) -> Result<Usage> {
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
