//! Acting on a run without holding its lease: cancel, retry and warn. Each appends an external event.

use crate::clusters::check_own;
use crate::db::Db;
use crate::journal::append::Appender;
use crate::{Error, Result, Store};
use convoke_core::{Event, Rerun, RunId, TaskId};

/// What must be true of a run for an event to be accepted.
#[derive(Clone, Copy)]
enum Precondition {
    Unfinished,
    Ended,
}

impl Store {
    /// Asks an unfinished run to stop. Its owner, or whoever claims it next, winds it down.
    pub async fn cancel(&self, run: &RunId, by: &str) -> Result<()> {
        let event = Event::CancelRequested { by: Some(by.to_owned()) };
        self.append_if(Precondition::Unfinished, run, event).await
    }

    /// Adds a warning to the run's journal. That gives a worker nothing to do, so none is woken.
    pub async fn warn(&self, run: &RunId, message: String) -> Result<()> {
        let run = run.clone();
        self.write(move |db| add_warning(db, &run, &message)?.finish()).await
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
        self.append_if(Precondition::Ended, run, event).await
    }

    async fn append_if(&self, precondition: Precondition, run: &RunId, event: Event) -> Result<()> {
        let cluster = self.cluster();
        let run = run.clone();
        self.write(move |db| {
            check_own(db, &cluster, &run)?;
            let mut journal = Appender::open(db, &run)?;
            match precondition {
                Precondition::Unfinished if journal.has_ended => {
                    Err(Error::Refused(format!("run {run} has already ended")))
                }
                Precondition::Ended if !journal.has_ended => Err(Error::Refused(format!(
                    "run {run} has not ended. `convoke resume {run}` carries it on"
                ))),
                _ => {
                    journal.append_external(TaskId::root(), event.clone())?;
                    journal.finish()
                }
            }
        })
        .await
    }
}

pub(crate) fn add_warning<'c>(db: &'c Db, run: &RunId, message: &str) -> Result<Appender<'c>> {
    let mut journal = Appender::open(db, run)?;
    let sql =
        "UPDATE runs SET seen_seq = seen_seq + 1 WHERE id = $1 AND owner IS NULL AND seen_seq = last_seq";
    db.execute(sql, [run.as_str()])?;
    journal.append_external_quietly(TaskId::root(), Event::Warned { message: message.into() })?;
    Ok(journal)
}
