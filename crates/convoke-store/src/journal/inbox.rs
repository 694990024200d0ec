//! The inbox: the approvals and questions that wait for a person. A decision is a compare-and-set, so exactly
//! one of two concurrent decisions counts.

use crate::clusters::{Access, accessible, check_own, in_cluster};
use crate::db::{Db, Row, text};
use crate::journal::Record;
use crate::journal::append::Appender;
use crate::{Error, Result, Store, clock, decode};
use convoke_core::journal::inbox::{InboxDecision, InboxItemKind, InboxRequest};
use convoke_core::{CallId, Event, ItemId, RunId, State, TaskId, Time};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The name that is recorded as the decider of an item that expires.
const DECIDED_BY_EXPIRY: &str = "expiry";
/// The same for an approval that a message withdraws.
pub(crate) const DECIDED_BY_MESSAGE: &str = "a new message";

/// One approval or question that waits for a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InboxItem {
    pub id: ItemId,
    pub kind: InboxItemKind,
    pub run: RunId,
    pub task: TaskId,
    pub agent: String,
    #[serde(with = "clock")]
    pub since: Time,
    #[serde(with = "clock::optional")]
    pub expires: Option<Time>,
    /// Its run has ended, so deciding it sends nothing unless the run is retried.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub run_has_ended: bool,
    #[serde(flatten)]
    pub ask: Arc<InboxRequest>,
}

impl InboxItem {
    /// The item that an `asked` event opened, whatever has become of it.
    pub fn as_asked(record: &Record) -> Option<InboxItem> {
        let Event::Asked { item, ask, expires } = &record.event else { return None };
        Some(InboxItem {
            id: item.clone(),
            kind: ask.kind(),
            run: record.run.clone(),
            task: record.task.clone(),
            agent: record.agent.clone(),
            since: record.time,
            expires: *expires,
            run_has_ended: false,
            ask: ask.clone(),
        })
    }
}

macro_rules! select_items {
    ($($rest:expr),*) => {
        concat!(
            "SELECT inbox.*, events.agent, events.time, events.body, runs.ended_at IS NOT NULL AS run_has_ended
             FROM inbox JOIN events ON events.run = inbox.run AND events.seq = inbox.seq
             CROSS JOIN runs WHERE runs.id = inbox.run AND ",
            $($rest),*
        )
    };
}

impl Store {
    /// The open items of one run, or of all this cluster's. The oldest run comes first.
    pub async fn inbox(&self, run: Option<&RunId>) -> Result<Vec<InboxItem>> {
        match run.cloned() {
            Some(run) => self.read(move |db| open_items_of_run(db, &run)).await,
            None => self.inbox_of(&Access::default()).await,
        }
    }

    /// The open items of the runs that `access` may see.
    pub async fn inbox_of(&self, access: &Access) -> Result<Vec<InboxItem>> {
        let sql = select_items!("status = 'open' AND ", accessible!(), " ORDER BY inbox.run, inbox.seq");
        let params = access.params(self, ());
        self.read(move |db| db.map_rows(sql, &params, read_item)).await
    }

    /// The open items of this agent's tasks.
    pub async fn inbox_of_agent(&self, agent: &str) -> Result<Vec<InboxItem>> {
        let sql = select_items!("status = 'open' AND events.agent = $2 AND ", in_cluster!());
        let params = (self.cluster(), agent.to_owned());
        self.read(move |db| db.map_rows(sql, &params, read_item)).await
    }

    /// The item, if it is still open.
    pub async fn item(&self, id: &ItemId) -> Result<InboxItem> {
        let id = id.clone();
        self.read(move |db| open_item(db, &id)).await
    }

    /// Records the decision of the person `by`, and returns the item. Refused unless the item is open.
    pub async fn decide(&self, id: &ItemId, decision: InboxDecision, by: &str) -> Result<InboxItem> {
        self.decide_by_message(id, decision, by, None).await
    }

    /// As [`Store::decide`], and also records the id of the A2A message that carried the decision.
    pub async fn decide_by_message(
        &self,
        id: &ItemId,
        decision: InboxDecision,
        by: &str,
        message: Option<String>,
    ) -> Result<InboxItem> {
        let cluster = self.cluster();
        let id = id.clone();
        let by = by.to_owned();
        self.write(move |db| {
            let mut journal = Appender::open(db, &open_item(db, &id)?.run)?;
            // Read it again. It is sure to stay open only now that its run's row is locked.
            let item = open_item(db, &id)?;
            check_own(db, &cluster, &item.run)?;
            let state: Option<String> = db.value("SELECT state FROM runs WHERE id = $1", [item.run.as_str()])?;
            if state.as_deref() == Some(State::Canceled.as_str()) && matches!(decision, InboxDecision::Approved { .. }) {
                return Err(Error::Refused(format!(
                    "{id} is still open, because its run is canceled and sends nothing. To send it again, first \
                     run `convoke retry {}`",
                    item.run
                )));
            }
            if item.expires.is_some_and(|time| time <= journal.time) {
                let run = &item.run;
                return Err(Error::Refused(format!(
                    "{id} has expired. `convoke resume {run}` continues without it"
                )));
            }
            item.ask
                .check_decision(&decision)
                .map_err(|why| Error::Refused(format!("{id} is still open, because {why}")))?;
            record_decision(&mut journal, &id, decision.clone(), by.clone(), message.clone())?;
            journal.finish()?;
            Ok(item)
        })
        .await
    }
}

pub(crate) fn open_items_of_run(db: &Db, run: &RunId) -> Result<Vec<InboxItem>> {
    db.map_rows(
        select_items!("status = 'open' AND inbox.run = $1 ORDER BY inbox.seq"),
        [run.as_str()],
        read_item,
    )
}

/// Returns the item if it is open, and otherwise a refusal that says what became of it.
fn open_item(db: &Db, id: &ItemId) -> Result<InboxItem> {
    let read = |row: &Row| {
        if text(row, "status")? == "open" {
            return read_item(row).map(Some);
        }
        let decided_by: Option<String> = row.get("decided_by")?;
        Err(Error::Refused(match decided_by.as_deref() {
            Some(DECIDED_BY_MESSAGE) => {
                format!("{id} was withdrawn, because its run has been sent a new message")
            }
            Some(DECIDED_BY_EXPIRY) => format!("{id} has expired"),
            Some(by) => format!("{id} has already been decided by {by}"),
            None => format!("{id} needs no decision any more, because its task has moved on"),
        }))
    };
    db.find_map(select_items!("inbox.id = $1"), [id.as_str()], read)?
        .ok_or_else(|| Error::Refused(format!("there is no item `{id}`. `convoke inbox` lists them")))
}

fn read_item(row: &Row) -> Result<InboxItem> {
    let Event::Asked { item: id, ask, .. } = decode(text(row, "body")?)? else {
        return Err(Error::Damaged("an inbox item has no question".into()));
    };
    Ok(InboxItem {
        id,
        kind: ask.kind(),
        run: RunId::new(text(row, "run")?),
        task: TaskId::new(text(row, "task")?),
        agent: row.get("agent")?,
        since: Time(row.get("time")?),
        expires: row.get::<_, Option<i64>>("expires_at")?.map(Time),
        run_has_ended: row.get("run_has_ended")?,
        ask,
    })
}

pub(crate) fn record_decision(
    journal: &mut Appender,
    id: &ItemId,
    decision: InboxDecision,
    by: String,
    message: Option<String>,
) -> Result<()> {
    let sql = "UPDATE inbox SET status = 'decided', decided_by = $2 WHERE id = $1 AND status = 'open'
        RETURNING task";
    match journal.db.values::<String>(sql, (id.as_str(), &by))?.pop() {
        Some(task) => journal
            .append_external(TaskId::new(task), Event::Decided { item: id.clone(), decision, by, message }),
        None => Ok(()),
    }
}

/// Marks the item as expired, unless a person has already decided it.
pub(crate) fn expire(journal: &mut Appender, id: &ItemId) -> Result<()> {
    record_decision(journal, id, InboxDecision::Expired, DECIDED_BY_EXPIRY.into(), None)
}

pub(crate) fn add_item(
    journal: &Appender,
    task: &TaskId,
    id: &ItemId,
    ask: &InboxRequest,
    expires: Option<Time>,
) -> Result<()> {
    let call = match ask {
        InboxRequest::Call { call, .. } | InboxRequest::Form { call, .. } => Some(call.as_str()),
        _ => None,
    };
    let row = (
        id.as_str(),
        journal.run.as_str(),
        task.as_str(),
        journal.seq,
        call,
        ask.kind().as_str(),
        expires.map(|time| time.0),
    );
    journal.db.execute("INSERT INTO inbox VALUES ($1, $2, $3, $4, $5, $6, $7, 'open', NULL)", row)
}

/// Withdraws the open items about one tool call.
pub(crate) fn withdraw_call(journal: &Appender, task: &TaskId, call: &CallId) -> Result<()> {
    let sql = "UPDATE inbox SET status = 'withdrawn' WHERE run = $1 AND task = $2 AND call = $3
        AND status = 'open'";
    journal.db.execute(sql, (journal.run.as_str(), task.as_str(), call.as_str()))
}

/// Withdraws the task's open items. With `keep_uncertain`, those about calls with an unknown outcome stay open.
/// They no longer expire, since no task waits for them.
pub(crate) fn withdraw(journal: &Appender, task: &TaskId, keep_uncertain: bool) -> Result<()> {
    let sql =
        "UPDATE inbox SET status = iif($3 AND kind = 'uncertain', 'open', 'withdrawn'), expires_at = NULL
               WHERE run = $1 AND task = $2 AND status = 'open'";
    journal.db.execute(sql, (journal.run.as_str(), task.as_str(), keep_uncertain))
}

/// Withdraws one item, if it is still open.
pub(crate) fn withdraw_item(journal: &Appender, id: &ItemId) -> Result<()> {
    journal
        .db
        .execute("UPDATE inbox SET status = 'withdrawn' WHERE id = $1 AND status = 'open'", [id.as_str()])
}
