//! Messages to runs that have begun, and the idempotency keys of all messages.

use super::submit::NotSubmitted;
use crate::clusters::{check_own, in_cluster};
use crate::db::{Db, required};
use crate::journal::append::Appender;
use crate::journal::history::{ThreadKey, in_thread, is_visible};
use crate::journal::inbox::{self, DECIDED_BY_MESSAGE};
use crate::{Error, InboxItem, Result, Store, decode, now};
use convoke_core::config::definition::Definitions;
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::{Event, RunId, TaskId, Time, UserMessage};
use serde_json::Value;
use std::sync::Arc;

/// A message's idempotency key. Each sender has their own keys.
#[derive(Clone, Debug)]
pub struct MessageKey {
    pub caller: String,
    pub user: Option<String>,
    pub key: String,
    /// A hash of the message, which tells a repeat from a reused key.
    pub fingerprint: String,
}

/// The message that a key was used for.
#[derive(Clone, Debug)]
pub struct KeyedMessage {
    pub run: RunId,
    pub fingerprint: String,
}

/// What a new run must know of the message that it is made from.
pub struct MessageClaim {
    pub key: Option<MessageKey>,
    /// The agent or workflow that the message named, if it named one.
    pub to: Option<String>,
}

/// A message for a run that has begun.
pub struct NewMessage {
    pub message: UserMessage,
    /// The input as the run's target takes it, for a run that cannot read the message and so passes it to its next
    /// turn. `None` if the target would refuse it.
    pub next_input: Option<Value>,
    /// The attachments, by hash.
    pub blobs: Vec<(String, Vec<u8>)>,
    pub key: Option<MessageKey>,
    /// It was sent to the run's thread and not to the run. It then answers an open question, and is not left with a
    /// canceled run.
    pub is_for_thread: bool,
    /// The agents and workflows whose runs its sender may see. `None` is all.
    pub visible: Option<Vec<String>>,
}

/// What became of a [`NewMessage`].
#[derive(Debug, PartialEq)]
pub enum MessageOutcome {
    Appended,
    Answered,
    /// Its key has been used, for a message that went to this run.
    Repeated(RunId),
    /// The run can take no message, so this one must start the thread's next turn.
    TooLate,
    /// It would begin a turn, and has no `next_input`.
    DoesNotFit,
}

/// Where a thread stands.
pub struct ThreadHead {
    /// Its latest run that is neither ended nor canceled, with that run's target.
    pub active: Option<(RunId, String)>,
    /// The target of its latest run.
    pub latest_target: Option<String>,
}

impl Store {
    /// With `to`, only a run of that agent or workflow counts as active.
    pub async fn thread_head(&self, thread: ThreadKey, to: Option<String>) -> Result<ThreadHead> {
        let cluster = self.cluster();
        self.read(move |db| {
            let sql = concat!(
                "SELECT target FROM runs WHERE ",
                in_thread!(),
                " AND ",
                is_visible!(),
                " ORDER BY turn DESC LIMIT 1"
            );
            let params = (&cluster, &thread.caller, thread.user_name(), &thread.name, thread.visible_json());
            let latest_target = db.value(sql, params)?;
            Ok(ThreadHead { active: active_run(db, &cluster, &thread, to.as_deref())?, latest_target })
        })
        .await
    }

    /// Gives a message to a run.
    pub async fn append_message(&self, run: &RunId, new: NewMessage) -> Result<MessageOutcome> {
        let cluster = self.cluster();
        let run = run.clone();
        self.write(move |db| {
            check_own(db, &cluster, &run)?;
            append(Appender::open(db, &run)?, &cluster, &new)
        })
        .await
    }

    /// The run that an earlier message with this key went to. Refused if that message was a different one.
    pub async fn repeated_message(&self, key: &MessageKey) -> Result<Option<RunId>> {
        let cluster = self.cluster();
        let key = key.clone();
        self.read(move |db| key.earlier_use(db, &cluster)).await
    }

    pub async fn run_of_message(
        &self,
        caller: &str,
        user: Option<&str>,
        key: &str,
    ) -> Result<Option<KeyedMessage>> {
        let cluster = self.cluster();
        let key = MessageKey {
            caller: caller.into(),
            user: user.map(Into::into),
            key: key.into(),
            fingerprint: String::new(),
        };
        self.read(move |db| key.find(db, &cluster)).await
    }

    /// The runs that the sender's messages have gone to since that time, newest first. Only messages whose
    /// fingerprint, which is in hex, starts with `start` count.
    pub async fn messages_like(
        &self,
        caller: &str,
        user: Option<&str>,
        start: &str,
        since: Time,
        limit: u32,
    ) -> Result<Vec<RunId>> {
        let sql = concat!(
            "SELECT run FROM message_keys WHERE ",
            in_cluster!(),
            " AND caller = $2 AND user_name = $3 AND fingerprint >= $4 AND fingerprint < $4 || 'g' AND time >= $5
            ORDER BY time DESC, run DESC LIMIT $6"
        );
        let params = (
            self.cluster(),
            caller.to_owned(),
            user.unwrap_or_default().to_owned(),
            start.to_owned(),
            since.0,
            limit,
        );
        let runs = self.read(move |db| db.values::<String>(sql, &params)).await?;
        Ok(runs.into_iter().map(RunId::new).collect())
    }
}

fn active_run(
    db: &Db,
    cluster: &str,
    thread: &ThreadKey,
    to: Option<&str>,
) -> Result<Option<(RunId, String)>> {
    let sql = concat!(
        "SELECT id, target FROM runs WHERE ",
        in_thread!(),
        " AND ",
        is_visible!(),
        " AND ended_at IS NULL AND canceled = 0 AND ($6 IS NULL OR target = $6) ORDER BY turn DESC LIMIT 1"
    );
    let params = (cluster, &thread.caller, thread.user_name(), &thread.name, thread.visible_json(), to);
    Ok(db.row::<(String, String)>(sql, params)?.map(|(run, target)| (RunId::new(run), target)))
}

/// The transaction of [`Store::append_message`]. The run's row is locked, so the run cannot end meanwhile.
fn append(mut journal: Appender, cluster: &str, new: &NewMessage) -> Result<MessageOutcome> {
    let db = journal.db;
    let sql = "SELECT canceled = 1, messages > messages_taken, target, body FROM runs
        JOIN definitions ON hash = runs.definitions WHERE id = $1";
    let (is_canceled, has_unread, target, definitions): (bool, bool, String, String) =
        required(db.row(sql, [journal.run.as_str()])?)?;
    let is_too_late = if is_canceled { new.is_for_thread } else { journal.has_ended };
    if is_too_late {
        return Ok(MessageOutcome::TooLate);
    }
    if let Some(visible) = &new.visible
        && has_hidden_history(db, &journal.run, visible)?
    {
        return Err(Error::Refused(
            "the run's history has turns of agents that this token may not use, so it cannot be sent a message".into(),
        ));
    }
    let reads_messages = decode::<Definitions>(&definitions)?.reads_messages(&target);
    let open_items = inbox::open_items_of_run(db, &journal.run)?;
    // A message that is still unread is about to withdraw the root task's question, and the answer with it.
    let can_be_answered = |item: &&InboxItem| {
        let is_obsolete = has_unread && reads_messages && item.task.is_root();
        let has_expired = item.expires.is_some_and(|time| time <= journal.time);
        matches!(*item.ask, InboxRequest::Question { .. }) && !is_obsolete && !has_expired
    };
    // An answer cannot carry files, so an agent that can read a message gets one with files as a message.
    let may_answer = new.is_for_thread && (new.message.attachments.is_empty() || !reads_messages);
    let question = if may_answer { open_items.iter().find(can_be_answered) } else { None };
    if question.is_some() && !new.message.attachments.is_empty() {
        return Err(Error::Refused(
            "the run waits for the answer to a question, and an answer cannot carry files".into(),
        ));
    }
    let input = match &new.next_input {
        _ if question.is_some() || is_canceled => &new.message.input,
        Some(input) => input,
        None if reads_messages => &new.message.input,
        None => return Ok(MessageOutcome::DoesNotFit),
    };
    if let Some(key) = &new.key
        && let Some(earlier) = key.take(db, cluster, &journal.run)?
    {
        return Ok(MessageOutcome::Repeated(earlier));
    }

    if let Some(question) = question {
        let answer = InboxDecision::Answered { answer: input.clone() };
        inbox::record_decision(
            &mut journal,
            &question.id,
            answer,
            new.message.by.clone(),
            new.message.id.clone(),
        )?;
        journal.finish()?;
        return Ok(MessageOutcome::Answered);
    }
    for (hash, bytes) in &new.blobs {
        journal.add_blob(hash, bytes)?;
    }
    let message = Arc::new(UserMessage { input: input.clone(), ..new.message.clone() });
    journal.append_external(TaskId::root(), Event::MessageReceived { message })?;
    // The run would withdraw these itself, but it may have no process now. Nobody should approve them meanwhile.
    if reads_messages && !is_canceled {
        for item in open_items
            .iter()
            .filter(|item| matches!(*item.ask, InboxRequest::Call { .. } | InboxRequest::Changes(_)))
        {
            inbox::record_decision(
                &mut journal,
                &item.id,
                InboxDecision::Withdrawn,
                DECIDED_BY_MESSAGE.into(),
                None,
            )?;
        }
    }
    journal.finish()?;
    Ok(MessageOutcome::Appended)
}

/// Whether the run may have been shown a turn that went to none of `visible`. A message could have it repeat that.
fn has_hidden_history(db: &Db, run: &RunId, visible: &[String]) -> Result<bool> {
    let sql = "SELECT DISTINCT other.target FROM runs own JOIN runs other USING (caller, user_name, thread)
        WHERE own.id = $1 AND (own.visible = '' OR instr(own.visible, '\"' || other.target || '\"'))";
    Ok(db.values::<String>(sql, [run.as_str()])?.iter().any(|target| !visible.contains(target)))
}

impl MessageClaim {
    /// Records that the message begins `run`, or returns why it must not. The caller holds the thread's lock.
    pub(super) fn take_for_new_run(
        &self,
        db: &Db,
        cluster: &str,
        thread: &ThreadKey,
        run: &RunId,
    ) -> Result<Option<NotSubmitted>> {
        if active_run(db, cluster, thread, self.to.as_deref())?.is_some() {
            return Ok(Some(NotSubmitted::ThreadIsBusy));
        }
        let Some(key) = &self.key else { return Ok(None) };
        Ok(key.take(db, cluster, run)?.map(NotSubmitted::Repeated))
    }
}

impl MessageKey {
    fn find(&self, db: &Db, cluster: &str) -> Result<Option<KeyedMessage>> {
        let sql = concat!(
            "SELECT run, fingerprint FROM message_keys WHERE ",
            in_cluster!(),
            " AND caller = $2 AND user_name = coalesce($3, '') AND key = $4"
        );
        let row: Option<(String, String)> = db.row(sql, (cluster, &self.caller, &self.user, &self.key))?;
        Ok(row.map(|(run, fingerprint)| KeyedMessage { run: RunId::new(run), fingerprint }))
    }

    fn earlier_use(&self, db: &Db, cluster: &str) -> Result<Option<RunId>> {
        match self.find(db, cluster)? {
            Some(earlier) if earlier.fingerprint != self.fingerprint => Err(Error::Refused(format!(
                "the key `{}` belongs to another message. Use a new key",
                self.key
            ))),
            earlier => Ok(earlier.map(|earlier| earlier.run)),
        }
    }

    /// Records that the key's message went to `run`. If the key has been used, this returns that message's run.
    fn take(&self, db: &Db, cluster: &str, run: &RunId) -> Result<Option<RunId>> {
        let sql = "INSERT INTO message_keys VALUES ($1, $2, coalesce($3, ''), $4, $5, $6, $7) ON CONFLICT DO NOTHING";
        if db.changes(
            sql,
            (cluster, &self.caller, &self.user, &self.key, &self.fingerprint, run.as_str(), now().0),
        )? {
            return Ok(None);
        }
        self.earlier_use(db, cluster)
    }
}
