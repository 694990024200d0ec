//! Updating the tables that are derived from the journal, as each event is appended.

use crate::journal::append::Appender;
use crate::journal::artifacts;
use crate::journal::inbox;
use crate::journal::locks;
use crate::journal::memory;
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

    fn set_state(&self, task: &TaskId, state: State, waiting_for: Option<&str>) -> Result<()> {
        let sql = "UPDATE tasks SET state = $3, waiting_for = $4, since = $5 WHERE run = $1 AND id = $2";
        self.db.execute(sql, (self.run.as_str(), task.as_str(), state.as_str(), waiting_for, self.time.0))?;
        if !task.is_root() {
            return Ok(());
        }
        // The root task's state is also the run's, with one exception. Other tasks may still be working while
        // the root waits for a person, so the run becomes `input_required` only when its owner releases it.
        let state = if state == State::InputRequired { State::Running } else { state };
        let sql = "UPDATE runs SET state = $2, ended_at = $3, owner = iif($3 IS NULL, owner, NULL),
                   due_at = iif($3 IS NULL, due_at, NULL), status_at = coalesce($3, status_at) WHERE id = $1";
        self.db.execute(sql, (self.run.as_str(), state.as_str(), state.is_final().then_some(self.time.0)))
    }

    fn add_usage(&self, task: &TaskId, usage: &Usage) -> Result<()> {
        macro_rules! add_to {
            ($table:literal, $row:literal) => {
                concat!(
                    "UPDATE ",
                    $table,
                    " SET input_tokens = input_tokens + $3, output_tokens = output_tokens + $4,
                    cached_tokens = cached_tokens + $5, cache_write_tokens = cache_write_tokens + $6,
                    reasoning_tokens = reasoning_tokens + $7, cost = coalesce(cost + $8, cost, $8),
                    unpriced_calls = unpriced_calls + $9 WHERE ",
                    $row
                )
            };
        }
        // No real call comes near this limit, which keeps the sums from overflowing.
        let count = |tokens: u64| tokens.min(u32::MAX.into()) as i64;
        let row = (
            self.run.as_str(),
            task.as_str(),
            count(usage.input_tokens),
            count(usage.output_tokens),
            count(usage.cached_tokens),
            count(usage.cache_write_tokens),
            count(usage.reasoning_tokens),
            usage.cost,
            i64::from(usage.cost.is_none()),
        );
        self.db.execute(add_to!("tasks", "run = $1 AND id = $2"), row)?;
        self.db.execute(add_to!("runs", "id = $1"), row)
    }

    fn start_attempt(&mut self, task: &TaskId, agent: Option<String>) -> Result<()> {
        self.agents.remove(task);
        let sql = "UPDATE tasks SET attempt = attempt + 1, agent = coalesce($3, agent), ended_seq = NULL,
            error = NULL WHERE run = $1 AND id = $2";
        self.db.execute(sql, (self.run.as_str(), task.as_str(), agent))
    }

    /// Withdraws the task's open inbox items, and ends its wait for a signal.
    fn clear_waits(&self, task: &TaskId, keep_uncertain: bool) -> Result<()> {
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
        self.set_state(task, ending.state, None)?;
        self.clear_waits(task, ending.uncertain)?;
        locks::release(self, task)?;
        let db = self.db;
        let run = self.run.as_str();
        let sql = "UPDATE tasks SET ended_seq = $3, error = $4 WHERE run = $1 AND id = $2";
        db.execute(sql, (run, task.as_str(), self.seq, ending.error.as_ref().map(encode)))?;
        for artifact in artifacts {
            artifacts::add(self, task, artifact)?;
        }
        if task.is_root() {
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
