//! Starting a thread's next turn from the messages that a run has not read when it ends. This happens in the commit
//! that ends the run, so a message that races that end is never lost.

use super::run_id::new_run_id;
use super::submit::RunRow;
use crate::db::{Db, required};
use crate::journal::append::Appender;
use crate::journal::history::ThreadKey;
use crate::journal::{Record, read_external_events};
use crate::{Error, Result};
use convoke_core::{Assignment, Event, Request, RunId, TaskId, UserMessage};
use std::sync::Arc;

/// A run that is to be made from unread messages. The first is its request, and it is sent the others.
pub(super) struct NextTurn {
    id: RunId,
    previous: RunId,
    messages: Vec<Arc<UserMessage>>,
}

impl NextTurn {
    /// Takes the unread messages from a run that is about to end. A canceled run keeps them, and starts nothing.
    pub(super) fn take_from(journal: &mut Appender) -> Result<Option<NextTurn>> {
        // A message is an external event.
        if journal.last_external_seq == 0 {
            return Ok(None);
        }
        let sql =
            "SELECT messages_taken FROM runs WHERE id = $1 AND messages > messages_taken AND canceled = 0";
        let Some(taken) = journal.db.value::<i64>(sql, [journal.run.as_str()])? else { return Ok(None) };
        let received =
            read_external_events(journal.db, &journal.run, 0)?.into_iter().filter_map(|record| match record
                .event
            {
                Event::MessageReceived { message } => Some(message),
                _ => None,
            });
        let mut messages: Vec<_> = received.collect();
        let count = messages.len();
        messages.drain(..count.min(taken as usize));
        let id = new_run_id();
        journal.append_external_quietly(TaskId::root(), Event::MessagesMoved { count, to: id.clone() })?;
        Ok(Some(NextTurn { id, previous: journal.run.clone(), messages }))
    }

    /// Stores the run for any worker to claim. The previous run has ended by now, so its outcome is in the history.
    pub(super) fn submit(self, db: &Db) -> Result<()> {
        let previous = self.previous.as_str();
        let start = db.map_rows(
            "SELECT * FROM events WHERE run = $1 AND seq <= 2 ORDER BY seq",
            [previous],
            Record::read,
        )?;
        let events: Vec<_> = start.into_iter().map(|record| record.event).collect();
        let ([Event::RunStarted { request: old }, Event::TaskCreated { assignment }], [first, later @ ..]) =
            (&events[..], &self.messages[..])
        else {
            return Err(Error::Damaged(format!("events of run {previous} are missing")));
        };
        let thread = ThreadKey::of(&self.previous, old);
        thread.lock(db)?;

        let mut request = Request::new(
            old.to.clone(),
            first.input.clone(),
            old.caller.clone(),
            Some(thread.name),
            Vec::new(),
        );
        request.attachments.clone_from(&first.attachments);
        request.message.clone_from(&first.id);
        request.today = Some(first.today.clone());
        request.user.clone_from(&old.user);
        request.author = old.author.is_some().then(|| first.by.clone());
        request.visible.clone_from(&old.visible);
        request.instructions.clone_from(&old.instructions);
        request.confirm_writes.clone_from(&old.confirm_writes);
        request.model.clone_from(&old.model);
        request.hops = old.hops;
        request.dry_run = old.dry_run;
        request.test.clone_from(&old.test);
        let root = Assignment { hops: old.hops, ..Assignment::root(assignment.work.clone(), &first.input) };
        let sql = "SELECT cluster, definitions, catalog FROM runs WHERE id = $1";
        let (cluster, definitions, catalog): (String, String, String) = required(db.row(sql, [previous])?)?;
        let row = RunRow {
            id: self.id.clone(),
            cluster: &cluster,
            request,
            root,
            key: None,
            definitions: &definitions,
            catalog: &catalog,
            owner: None,
            signal: None,
            uses_workspace: old.workspace.is_some(),
        };
        let (mut journal, _) = required(row.insert(db)?)?;
        for attachment in self.messages.iter().flat_map(|message| &message.attachments) {
            let sql = "INSERT INTO blobs SELECT $1, hash, bytes FROM blobs WHERE run = $2 AND hash = $3 ON CONFLICT DO NOTHING";
            db.execute(sql, (self.id.as_str(), previous, &attachment.value.file))?;
        }
        for message in later {
            journal.append_external(TaskId::root(), Event::MessageReceived { message: message.clone() })?;
        }
        journal.finish()
    }
}
