//! The tables behind the search of runs and the report of usage. Both can be made again from the journal.

use super::{EventType, Record, type_is_one_of};
use crate::db::Db;
use crate::{Result, encode};
use convoke_core::data::value::{leaves, to_text};
use convoke_core::journal::inbox::InboxDecision;
use convoke_core::{Event, RunId, TaskId};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

const FIRST_FORMAT: usize = 5;
/// A search uses no more of its words than this.
const MAX_WORDS: usize = 32;

/// Small letters of the usual width, without the marks that rendered Markdown does not show.
fn searchable(text: &str) -> String {
    // This runs inside a transaction, and normalising is slow.
    let folded = if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.nfkc().flat_map(char::to_lowercase).collect()
    };
    folded.replace(['*', '`', '\0'], "")
}

/// Finds the runs whose text has all the words of a query.
pub(crate) struct TextSearch {
    /// A query for the runs' ids.
    pub(crate) select: String,
    /// The value of its one parameter.
    pub(crate) words: String,
}

impl TextSearch {
    /// `parameter` is a name such as `$6`. A blank query is no search.
    pub(crate) fn new(db: &Db, query: Option<&str>, parameter: &str) -> Option<TextSearch> {
        let query = searchable(query.filter(|query| !query.trim().is_empty())?);
        let words = query.split_whitespace().take(MAX_WORDS);
        let (condition, words): (_, Vec<String>) = if db.is_postgres() {
            let pattern = |word: &str| {
                format!("%{}%", word.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"))
            };
            (format!("text LIKE ALL ((SELECT texts({parameter}))::text[])"), words.map(pattern).collect())
        } else {
            (format!("has_words({parameter}, text)"), words.map(Into::into).collect())
        };
        Some(TextSearch {
            select: format!("SELECT run FROM run_texts WHERE {condition}"),
            words: encode(&words),
        })
    }
}

/// `agent` is the one that the task has at this event.
pub(super) fn add(db: &Db, run: &RunId, task: &TaskId, agent: &str, event: &Event) -> Result<()> {
    match event {
        Event::RunStarted { request } => {
            add_text(db, run, &request.input, request.attachments.iter().map(|file| &*file.value.name))
        }
        Event::MessageReceived { message } => {
            add_text(db, run, &message.input, message.attachments.iter().map(|file| &*file.value.name))
        }
        Event::Decided { decision: InboxDecision::Answered { answer }, .. } => {
            add_text(db, run, answer, [].into_iter())
        }
        Event::TaskEnded { ending, .. } if task.is_root() => {
            add_text(db, run, &ending.output, ending.error.iter().map(|error| &*error.message))
        }
        Event::ModelReplied { model, usage, .. }
        | Event::Summarised { model, usage, .. }
        | Event::Wasted { model, usage } => {
            let sql = "INSERT INTO model_usage VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (run, agent, model)
                DO UPDATE SET tokens = model_usage.tokens + $4, unpriced_calls = model_usage.unpriced_calls + $6,
                cost = coalesce(model_usage.cost + $5, model_usage.cost, $5)";
            let tokens = usage.tokens().min(u32::MAX.into()) as i64;
            db.execute(sql, (run.as_str(), agent, model, tokens, usage.cost, i64::from(usage.cost.is_none())))
        }
        _ => Ok(()),
    }
}

fn add_text<'a>(db: &Db, run: &RunId, value: &'a Value, more: impl Iterator<Item = &'a str>) -> Result<()> {
    let values = leaves(value).filter(|leaf| !leaf.is_null()).map(to_text);
    let text: String = values.chain(more.map(Into::into)).map(|part| searchable(&part) + "\n").collect();
    let sql =
        "INSERT INTO run_texts VALUES ($1, $2) ON CONFLICT (run) DO UPDATE SET text = run_texts.text || $2";
    db.execute(sql, (run.as_str(), text))
}

/// Fills the tables for the runs of a store whose format did not have them.
pub(crate) fn fill(db: &Db, earlier_format: usize) -> Result<()> {
    use EventType::*;
    if earlier_format >= FIRST_FORMAT {
        return Ok(());
    }
    let types = type_is_one_of(
        db,
        &[RunStarted, MessageReceived, Decided, TaskEnded, ModelReplied, Summarised, Wasted],
    );
    let sql = format!("SELECT * FROM events WHERE run = $1 AND {types} ORDER BY seq");
    for run in db.values::<String>("SELECT id FROM runs ORDER BY id", ())? {
        // A damaged event is reported when its run is read. It must not keep the whole store from opening.
        let records = db.map_rows(&sql, [run], |row| Ok(Record::read(row).ok()))?;
        for Record { run, task, agent, event, .. } in records.into_iter().flatten() {
            add(db, &run, &task, &agent, &event)?;
        }
    }
    Ok(())
}
