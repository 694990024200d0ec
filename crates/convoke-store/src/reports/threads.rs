//! Threads as listings show them. Users' programs read the serialized names, so those must not change.

use super::listing::{parse_state, read_run};
use crate::clusters::{accessible, in_cluster};
use crate::db::{Db, required, text};
use crate::journal::history::{ThreadKey, in_thread, is_visible, read_turns};
use crate::journal::report_tables::TextSearch;
use crate::{Access, Result, Run, Store, clock, decode};
use convoke_core::data::text::clip;
use convoke_core::data::value::{leaves, to_text};
use convoke_core::{Event, RunId, State, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ops::Range;

const TITLE_CHARS: usize = 80;

/// A conversation, by its latest run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thread {
    pub thread: String,
    pub caller: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The start of its first request.
    pub title: String,
    /// How many runs it has.
    pub turns: i64,
    /// Its latest run, which `to` and `state` are of.
    pub run: RunId,
    pub to: String,
    pub state: State,
    #[serde(with = "clock")]
    pub updated: Time,
}

/// A thread with a page of its runs, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThreadWithRuns {
    #[serde(flatten)]
    pub thread: Thread,
    pub runs: Vec<Run>,
    /// By run, what the user wrote after its request: messages, and answers to its questions.
    #[serde(default)]
    pub messages: BTreeMap<String, Vec<Value>>,
}

impl Store {
    /// The threads that `access` may see, with the latest begun turn first. `before` is the `run` of the last thread
    /// on the previous page. With `search`, a thread needs a run that has all its words.
    pub async fn threads(
        &self,
        access: &Access,
        search: Option<String>,
        before: Option<String>,
        limit: u32,
    ) -> Result<Vec<Thread>> {
        let sql = concat!(
            "SELECT caller, nullif(user_name, ''), thread FROM runs latest WHERE ",
            accessible!(),
            " AND ",
            crate::clusters::is_real!(),
            " AND id < coalesce($6, '~') AND NOT EXISTS (SELECT 1 FROM runs WHERE ",
            accessible!(),
            " AND caller = latest.caller AND user_name = latest.user_name AND thread = latest.thread
            AND turn > latest.turn)"
        );
        let access = access.clone();
        let cluster = self.cluster();
        self.read(move |db| {
            let search = TextSearch::new(db, search.as_deref(), "$8");
            let with_text = search.as_ref().map_or(String::new(), |TextSearch { select, .. }| {
                format!(
                    "AND (caller, user_name, thread) IN (SELECT caller, user_name, thread FROM runs WHERE {} AND id IN ({select}))",
                    accessible!()
                )
            });
            let sql = format!("{sql} {with_text} ORDER BY id DESC LIMIT $7");
            let params = access.params_in(cluster.clone(), (&before, limit, search.map(|search| search.words)));
            let mut threads = Vec::new();
            for (caller, user, name) in db.rows(&sql, &params)? {
                threads.extend(read_thread(
                    db,
                    &cluster,
                    &ThreadKey { caller, user, name, visible: access.targets.clone() },
                )?);
            }
            Ok(threads)
        })
        .await
    }

    /// Up to `limit` runs of the threads whose names are in this range, among those of `run`'s caller and user.
    pub async fn runs_of_threads(&self, run: &Run, names: Range<String>, limit: u32) -> Result<Vec<RunId>> {
        let sql = concat!(
            "SELECT id FROM runs WHERE ",
            in_cluster!(),
            " AND caller = $2 AND user_name = $3 AND thread >= $4 AND thread < $5 ORDER BY thread, turn LIMIT $6"
        );
        let user = run.user.clone().unwrap_or_default();
        let params = (self.cluster(), run.caller.clone(), user, names.start, names.end, limit);
        let runs = self.read(move |db| db.values::<String>(sql, &params)).await?;
        Ok(runs.into_iter().map(RunId::new).collect())
    }

    /// A text that changes whenever one of the thread's runs does.
    pub async fn thread_version(&self, key: &ThreadKey) -> Result<String> {
        let sql = concat!(
            "SELECT count(*), CAST(coalesce(sum(last_seq), 0) AS BIGINT), max(status_at) FROM runs WHERE ",
            in_thread!()
        );
        let params = (self.cluster(), key.caller.clone(), key.user_name().to_owned(), key.name.clone());
        Ok(format!("{:?}", self.rows::<(i64, i64, Option<i64>)>(sql, params).await?))
    }

    /// The thread and its latest `limit` runs, or those that come before the run `before`.
    pub async fn thread(
        &self,
        key: ThreadKey,
        before: Option<String>,
        limit: u32,
    ) -> Result<Option<ThreadWithRuns>> {
        let cluster = self.cluster();
        self.read(move |db| {
            let Some(thread) = read_thread(db, &cluster, &key)? else { return Ok(None) };
            let sql = concat!(
                "SELECT id FROM runs WHERE ",
                in_thread!(),
                " AND ",
                is_visible!(),
                " AND ($6 IS NULL OR turn < (SELECT turn FROM runs WHERE id = $6)) ORDER BY turn DESC LIMIT $7"
            );
            let params = (&cluster, &key.caller, key.user_name(), &key.name, key.visible_json(), &before, limit);
            let mut runs = db.map_rows(sql, params, |row| read_run(db, &RunId::new(text(row, 0)?)))?;
            runs.reverse();
            let mut messages = BTreeMap::new();
            for Run { run, .. } in &runs {
                let later = later_messages(db, run)?;
                if !later.is_empty() {
                    messages.insert(run.to_string(), later);
                }
            }
            Ok(Some(ThreadWithRuns { thread, runs, messages }))
        })
        .await
    }
}

/// Only a run that has had an external event can have any, so most journals need not be read.
fn later_messages(db: &Db, run: &RunId) -> Result<Vec<Value>> {
    if db.value("SELECT mail_seq > 0 FROM runs WHERE id = $1", [run.as_str()])? != Some(true) {
        return Ok(Vec::new());
    }
    let own_turn = read_turns(db, run.as_str(), 0, i64::MAX)?.pop();
    Ok(own_turn.iter().flat_map(|turn| turn.later_messages()).map(Value::from).collect())
}

fn read_thread(db: &Db, cluster: &str, key: &ThreadKey) -> Result<Option<Thread>> {
    macro_rules! select {
        ($columns:literal, $rest:literal) => {
            concat!("SELECT ", $columns, " FROM runs WHERE ", in_thread!(), " AND ", is_visible!(), $rest)
        };
    }
    let params = (cluster, &key.caller, key.user_name(), &key.name, key.visible_json());
    let sql = select!("id, target, state, status_at", " ORDER BY turn DESC LIMIT 1");
    let Some((run, to, state, updated)) = db.row::<(String, String, String, i64)>(sql, &params)? else {
        return Ok(None);
    };
    let sql = select!("(SELECT body FROM events WHERE run = runs.id AND seq = 1)", " ORDER BY turn LIMIT 1");
    // The thread may have been deleted just now.
    let Some(first_event) = db.value::<Option<String>>(sql, &params)?.flatten() else { return Ok(None) };
    let title = match decode(&first_event)? {
        Event::RunStarted { request } => {
            let first = request.earlier.first().map_or(&request.input, |brought| &brought.request);
            let values: Vec<_> =
                leaves(first).filter(|leaf| !leaf.is_null()).take(TITLE_CHARS).map(to_text).collect();
            clip(&values.join(" · "), TITLE_CHARS).into_owned()
        }
        _ => String::new(),
    };
    Ok(Some(Thread {
        thread: key.name.clone(),
        caller: key.caller.clone(),
        user: key.user.clone(),
        title,
        turns: required(db.value(select!("count(*)", ""), &params)?)?,
        run: RunId::new(run),
        to,
        state: parse_state(&state)?,
        updated: Time(updated),
    }))
}
