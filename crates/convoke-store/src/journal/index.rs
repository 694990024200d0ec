//! Updating the tables that are derived from the journal, as each event is appended.

use crate::db::Joined;
use crate::journal::append::Appender;
use crate::journal::artifacts;
use crate::journal::inbox;
use crate::journal::locks;
use crate::journal::memory;
use crate::journal::run_changes::{UsageColumns, add_usage};
use crate::journal::{signals, workspaces};
use crate::{Result, encode};
use convoke_core::{Artifact, CacheEntry, Event, Failure, State, SummarySubject, TaskId, TaskOutcome, Usage};

impl Appender<'_> {
    pub(crate) fn index(&mut self, task: &TaskId, event: &Event) -> Result<()> {
        match event {
            Event::TaskCreated { assignment } => self.insert_task(
                task,
                assignment.step.as_deref(),
                &assignment.work.label(),
                State::Pending,
                None,
            ),
            Event::StepEnded { step, state, error, listed_as: Some((id, label)), .. } => {
                self.insert_task(id, Some(step), label, *state, error.as_ref())
            }
            Event::StateChanged { state, waiting_for } => {
                self.set_state(task, *state, waiting_for.as_deref())
            }
            Event::Summarised { of: SummarySubject::Thread(through), text, usage, .. } => {
                super::history::save_summary(self, *through, text)?;
                self.add_usage(task, usage)
            }
            Event::ModelReplied { usage, .. }
            | Event::Summarised { usage, .. }
            | Event::Wasted { usage, .. } => self.add_usage(task, usage),
            Event::Remembered { memory, text } => memory::remember(self, task, memory, text),
            Event::Delivered { artifacts } => {
                artifacts.iter().try_for_each(|artifact| artifacts::add_delivered(self, task, artifact))
            }
            Event::Asked { item, ask, expires } => inbox::add_item(self, task, item, ask, *expires),
            Event::CallRefused { call, .. } => inbox::withdraw_call(self, task, call),
            Event::LockRequested { lock } => locks::request(self, task, lock),
            Event::Listening { listener, until } => signals::listen(self, task, listener, *until),
            Event::Emitted { event, payload } => signals::emit_from_run(self, event, payload),
            Event::Warned { .. } => {
                self.db.execute("UPDATE runs SET warnings = warnings + 1 WHERE id = $1", [self.run.as_str()])
            }
            Event::AttemptFailed { .. } => self.clear_waits(task, true),
            Event::AttemptStarted { fallback } => {
                self.start_attempt(task, fallback.as_ref().map(|work| work.label()))
            }
            Event::MessageReceived { .. } => {
                self.db.execute("UPDATE runs SET messages = messages + 1 WHERE id = $1", [self.run.as_str()])
            }
            Event::MessagesRead { count } => self.db.execute(
                "UPDATE runs SET messages_taken = $2 WHERE id = $1",
                (self.run.as_str(), *count as i64),
            ),
            Event::MessagesMoved { count, to } => {
                let sql = "UPDATE runs SET messages_taken = $2, next_run = $3 WHERE id = $1";
                self.db.execute(sql, (self.run.as_str(), *count as i64, to.as_str()))
            }
            Event::WorkspaceMarked => workspaces::mark(self.db, &self.run),
            Event::WorkspaceUnmarked { is_restored: true } => workspaces::restore(self.db, &self.run),
            Event::WorkspaceUnmarked { is_restored: false } => {
                workspaces::unmark(self.db, &self.run).map(drop)
            }
            Event::ItemWithdrawn { item } => inbox::withdraw_item(self, item),
            Event::CancelRequested { .. } if task.is_root() => {
                self.db.execute("UPDATE runs SET canceled = 1 WHERE id = $1", [self.run.as_str()])
            }
            Event::Reopened { .. } => {
                if task.is_root() {
                    let sql = "UPDATE runs SET canceled = 0, next_run = NULL WHERE id = $1";
                    self.db.execute(sql, [self.run.as_str()])?;
                }
                self.start_attempt(task, None)?;
                self.set_state(task, State::Pending, None)
            }
            Event::TaskEnded { ending, artifacts, cache } => {
                self.end_task(task, ending, artifacts, cache.as_ref())
            }
            _ => Ok(()),
        }
    }

    /// Adds the task's row. A step that was listed as skipped may get a real task in a later attempt, which
    /// replaces the row.
    fn insert_task(
        &mut self,
        task: &TaskId,
        step: Option<&str>,
        agent: &str,
        state: State,
        error: Option<&Failure>,
    ) -> Result<()> {
        self.agents.insert(task.clone(), agent.to_owned());
        let sql = "INSERT INTO tasks (run, id, seq, step, agent, state, error, since, created_at)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $8)
            ON CONFLICT (run, id) DO UPDATE SET seq = $3, step = $4,
            agent = $5, state = $6, error = $7, since = $8, created_at = $8, waiting_for = NULL, attempt = 1,
            ended_seq = NULL, input_tokens = 0, output_tokens = 0, cached_tokens = 0, cost = NULL,
            cache_write_tokens = 0, reasoning_tokens = 0, unpriced_calls = 0";
        self.db.execute(
            sql,
            (
                self.run.as_str(),
                task.as_str(),
                self.seq,
                step,
                agent,
                state.as_str(),
                error.map(encode),
                self.time.0,
            ),
        )
    }

    fn set_state(&mut self, task: &TaskId, state: State, waiting_for: Option<&str>) -> Result<()> {
        if task.is_root() {
            // The root task's state is also the run's, with one exception. Other tasks may still be working while
            // the root waits for a person, so the run becomes `input_required` only when its owner releases it.
            self.changes.state = Some(if state == State::InputRequired { State::Running } else { state });
        }
        let sql = "UPDATE tasks SET state = $3, waiting_for = $4, since = $5 WHERE run = $1 AND id = $2";
        self.db.execute(sql, (self.run.as_str(), task.as_str(), state.as_str(), waiting_for, self.time.0))
    }

    fn add_usage(&mut self, task: &TaskId, usage: &Usage) -> Result<()> {
        self.changes.usage.add(usage);
        let mut own = UsageColumns::default();
        own.add(usage);
        let sql = concat!("UPDATE tasks SET ", add_usage!(), " WHERE run = $8 AND id = $9");
        self.db.execute(sql, Joined(own.params(), (self.run.as_str(), task.as_str())))
    }

    fn start_attempt(&mut self, task: &TaskId, agent: Option<String>) -> Result<()> {
        self.agents.remove(task);
        let sql = "UPDATE tasks SET attempt = attempt + 1, agent = coalesce($3, agent), ended_seq = NULL,
            error = NULL WHERE run = $1 AND id = $2";
        self.db.execute(sql, (self.run.as_str(), task.as_str(), agent))
    }

    /// Withdraws the task's open inbox items, and ends its wait for a signal.
    fn clear_waits(&self, task: &TaskId, keep_uncertain: bool) -> Result<()> {
        if !self.may_have_waits {
            return Ok(());
        }
        inbox::withdraw(self, task, keep_uncertain)?;
        self.db
            .execute("DELETE FROM listeners WHERE run = $1 AND task = $2", (self.run.as_str(), task.as_str()))
    }

    fn end_task(
        &mut self,
        task: &TaskId,
        ending: &TaskOutcome,
        artifacts: &[Artifact],
        cache: Option<&CacheEntry>,
    ) -> Result<()> {
        let db = self.db;
        let sql = "UPDATE tasks SET state = $3, waiting_for = NULL, since = $4, ended_seq = $5, error = $6
            WHERE run = $1 AND id = $2";
        let error = ending.error.as_ref().map(encode);
        db.execute(
            sql,
            (self.run.as_str(), task.as_str(), ending.state.as_str(), self.time.0, self.seq, error),
        )?;
        self.clear_waits(task, ending.uncertain)?;
        if self.may_have_waits {
            locks::release(self, task)?;
        }
        for artifact in artifacts {
            artifacts::add(self, task, artifact)?;
        }
        if task.is_root() {
            self.changes.state = Some(ending.state);
            artifacts::add_files_in(self, &ending.output)?;
        }
        if let Some(CacheEntry { key, until }) = cache {
            let sql = "INSERT INTO cache VALUES ($1, $2, $3)
                ON CONFLICT (key) DO UPDATE SET value = $2, until = $3";
            db.execute(sql, (key, encode(&ending.output), until.0))?;
        }
        Ok(())
    }
}
