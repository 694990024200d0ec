//! The notices that are owed to each address of `notify`. A notice is added in the commit of the event that it tells of,
//! and stays until it has been delivered.

use super::append::Appender;
use super::{Record, read_records};
use crate::clusters::is_real;
use crate::db::required;
use crate::{Result, Store, decode, encode, now};
use convoke_core::config::notice::NoticeKind;
use convoke_core::data::value::variant_name;
use convoke_core::{Event, State, TaskId, Time};

/// An address, and which notices it wants.
#[derive(Clone)]
pub struct NoticeAddress {
    /// A hash, since the address itself is a secret.
    pub id: String,
    pub kinds: Vec<NoticeKind>,
    /// Only those about these agents and workflows. `None` is all.
    pub targets: Option<Vec<String>>,
}

pub struct OwedNotice {
    pub kind: NoticeKind,
    /// The event that it tells of.
    pub record: Record,
    /// How often the address has refused it.
    pub refusals: u32,
}

/// Adds the notices of an event that has just been appended.
pub(super) fn add_for(journal: &Appender, task: &TaskId, agent: &str, event: &Event) -> Result<()> {
    let kind = match event {
        Event::Asked { .. } => NoticeKind::Waiting,
        Event::TaskEnded { ending, .. } if task.is_root() && ending.state == State::Failed => {
            NoticeKind::Failed
        }
        Event::TaskEnded { ending, .. } if task.is_root() && ending.state == State::Completed => {
            NoticeKind::Completed
        }
        _ => return Ok(()),
    };
    add(journal, kind, agent)
}

/// Adds a notice of the run's latest event.
pub(crate) fn add(journal: &Appender, kind: NoticeKind, agent: &str) -> Result<()> {
    let sql = concat!(
        r#"INSERT INTO notices SELECT cluster, address, id, $2, $3, $4, 0 FROM runs JOIN notice_addresses USING (cluster)
        WHERE id = $1 AND instr(kinds, $3)
        AND (targets IS NULL OR instr(targets, '"' || target || '"') OR instr(targets, '"' || $5 || '"')) AND "#,
        is_real!()
    );
    journal.db.execute(sql, (journal.run.as_str(), journal.seq, variant_name(&kind), journal.time.0, agent))
}

impl Store {
    /// Replaces the cluster's addresses. A new one takes over the notices of a removed one that had its place in the list
    /// and wanted the same ones, so that none is lost when a wrong URL is corrected. Other notices wait for their address.
    pub async fn set_notice_addresses(&self, addresses: Vec<NoticeAddress>) -> Result<()> {
        let cluster = self.cluster();
        self.write(move |db| {
            let sql =
                "DELETE FROM notice_addresses WHERE cluster = $1 RETURNING address, place, kinds, targets";
            let earlier: Vec<(String, i64, String, Option<String>)> = db.rows(sql, [&cluster])?;
            for (place, NoticeAddress { id, kinds, targets }) in (0_i64..).zip(&addresses) {
                let (kinds, targets) = (encode(kinds), targets.as_ref().map(encode));
                db.execute(
                    "INSERT INTO notice_addresses VALUES ($1, $2, $3, $4, $5)",
                    (&cluster, id, place, &kinds, &targets),
                )?;
                let is_new = earlier.iter().all(|(other, ..)| other != id);
                let replaced =
                    earlier.iter().find(|old| (old.1, &old.2, &old.3) == (place, &kinds, &targets));
                if let Some((removed, ..)) = replaced
                    && is_new
                    && addresses.iter().all(|address| address.id != *removed)
                {
                    let sql = "UPDATE notices SET address = $3 WHERE cluster = $1 AND address = $2";
                    db.execute(sql, (&cluster, removed, id))?;
                }
            }
            // The change may be what a refused notice needed.
            db.execute(
                "UPDATE notices SET due_at = $2 WHERE cluster = $1 AND due_at > $2",
                (&cluster, now().0),
            )
        })
        .await
    }

    /// The notice that has been due to the address for longest.
    pub async fn next_notice(&self, address: &str) -> Result<Option<OwedNotice>> {
        let params = (self.cluster(), address.to_owned(), now().0);
        self.read(move |db| {
            let sql = "SELECT run, seq, kind, refusals FROM notices WHERE cluster = $1 AND address = $2 AND due_at <= $3
                ORDER BY due_at, run, seq LIMIT 1";
            let Some((run, seq, kind, refusals)) = db.row::<(String, i64, String, u32)>(sql, &params)? else { return Ok(None) };
            let record = required(read_records(db, "SELECT * FROM events WHERE run = $1 AND seq = $2", (run, seq))?.pop())?;
            Ok(Some(OwedNotice { kind: decode(&encode(&kind))?, record, refusals }))
        })
        .await
    }

    /// Whether the address is still owed a notice that it did not take.
    pub async fn has_refused_notice(&self, address: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM notices WHERE cluster = $1 AND address = $2 AND refusals > 0 LIMIT 1";
        Ok(self.value::<i64>(sql, (self.cluster(), address.to_owned())).await?.is_some())
    }

    pub async fn remove_notice(&self, address: &str, notice: &OwedNotice) -> Result<()> {
        let sql = "DELETE FROM notices WHERE run = $1 AND seq = $2 AND address = $3";
        self.execute(sql, (notice.record.run.to_string(), notice.record.seq, address.to_owned())).await
    }

    /// Lets the other notices go ahead of one that the address has refused.
    pub async fn postpone_notice(&self, address: &str, notice: &OwedNotice, until: Time) -> Result<()> {
        let sql = "UPDATE notices SET due_at = $4, refusals = refusals + 1 WHERE run = $1 AND seq = $2 AND address = $3";
        self.execute(sql, (notice.record.run.to_string(), notice.record.seq, address.to_owned(), until.0))
            .await
    }
}
