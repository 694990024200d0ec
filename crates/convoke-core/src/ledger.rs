//! What a run has spent against its limits, which versions of files its tasks have seen, and which writes it holds.
//!
//! A task's spending counts towards the run and towards each ancestor that has limits of its own. The ledger
//! is rebuilt from the journal, so budgets survive restarts.

pub(crate) mod holds;

use crate::config::definition::{Definitions, Work};
use crate::config::limits::Limits;
use crate::data::id::{CallId, CallOrigin, TaskId};
use crate::data::time::{Millis, Time};
use crate::journal::assignment::Assignment;
use crate::journal::event::Event;
use crate::journal::failure::{Failure, FailureKind};
use crate::journal::inbox::InboxItemKind;
use indexmap::IndexMap;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Tracks one run's tokens, cost, time and tasks, and says when a limit is reached.
pub struct Ledger {
    /// The current definitions, because a person may have raised a limit since the run began.
    definitions: Arc<Definitions>,
    run: Account,
    /// Only tasks with limits of their own have an account.
    accounts: HashMap<TaskId, Account>,
    /// The latest version of each file that a task has seen. What a tool step sees counts for its workflow.
    file_versions: HashMap<TaskId, IndexMap<String, String>>,
    /// Whether the root task is dealing with a message, during which the tasks below it make no writes.
    pub(crate) defers_writes: bool,
    /// What each task has asked of a person and not yet acted on, for a planner that a message interrupts.
    pub(crate) open_requests: BTreeMap<TaskId, String>,
    pub(crate) holds: holds::Holds,
}

/// The limits and the spending of the run, or of one task and its descendants.
#[derive(Default)]
struct Account {
    /// How messages name the holder.
    holder: String,
    limits: Limits,
    /// The limits that stay when a fallback takes over from the step's agent.
    step_limits: Limits,
    /// The holder's own hop count, from which its limit on hops is measured.
    hops: u64,
    /// Whether its time limit is a remote agent's `timeout`.
    is_remote: bool,
    tokens: u64,
    cost: f64,
    tasks: u64,
    clock: Clock,
}

/// Measures working time. It runs while at least one model or tool call is in flight under its account.
#[derive(Default)]
struct Clock {
    calls: usize,
    since: Time,
    spent: u64,
    /// Calls read back from the journal, not yet merged into `spent`.
    past: Vec<(Time, Time)>,
}

impl Clock {
    fn spent(&self, now: Time) -> u64 {
        self.spent + if self.calls > 0 { now.since(self.since).0 } else { 0 }
    }

    fn merge_past(&mut self) {
        let mut past = std::mem::take(&mut self.past);
        past.sort();
        let mut covered = Time(i64::MIN);
        for (start, end) in past {
            self.spent += end.since(start.max(covered)).0;
            covered = covered.max(end);
        }
    }

    fn restart(&mut self) {
        self.spent = 0;
        self.past.clear();
    }
}

impl Ledger {
    pub fn from_journal<'a>(
        definitions: Arc<Definitions>,
        journal: impl IntoIterator<Item = (&'a TaskId, Time, &'a Event)>,
    ) -> Self {
        let run = Account {
            holder: "the run".into(),
            limits: definitions.limits.or_defaults(),
            ..Account::default()
        };
        let mut ledger = Ledger {
            definitions,
            run,
            accounts: HashMap::new(),
            file_versions: HashMap::new(),
            defers_writes: false,
            open_requests: BTreeMap::new(),
            holds: holds::Holds::default(),
        };
        for (task, time, event) in journal {
            ledger.record(task, event);
            if let Some(ms) = event.duration() {
                ledger.charge(task, |account| account.clock.past.push((time - ms, time)));
            }
        }
        for account in ledger.accounts.values_mut().chain([&mut ledger.run]) {
            account.clock.merge_past();
        }
        ledger
    }

    /// Counts an event of `task`. Time is counted separately, by [`Ledger::call_began`] and
    /// [`Ledger::call_ended`].
    pub fn record(&mut self, task: &TaskId, event: &Event) {
        self.holds.record(task, event);
        if let Some(usage) = event.usage() {
            self.charge(task, |account| {
                account.tokens = account.tokens.saturating_add(usage.tokens());
                account.cost += usage.cost.unwrap_or(0.0);
            });
        }
        match event {
            Event::Asked { ask, .. } => {
                self.open_requests.insert(task.clone(), ask.subject());
            }
            Event::CallStarted { .. }
            | Event::ModelReplied { .. }
            | Event::ChildStarted { .. }
            | Event::TaskEnded { .. } => {
                self.open_requests.remove(task);
            }
            _ => {}
        }
        match event {
            Event::TaskCreated { assignment } => {
                self.charge(task, |account| account.tasks += 1);
                self.open_account(task, assignment);
            }
            Event::CallEnded { call, version: Some(version), .. } => {
                let file_versions = self.file_versions.entry(receiver_of(task, call)).or_default();
                file_versions.insert(version.path.clone(), version.content.clone());
            }
            Event::Interrupted { .. } => self.defers_writes = true,
            Event::WritesReleased => self.defers_writes = false,
            Event::AttemptStarted { .. } | Event::Reopened { .. } => {
                if task.is_root() {
                    self.run.clock.restart();
                }
                if let Event::AttemptStarted { fallback: Some(work) } = event {
                    let limits = self.own_limits(work);
                    let is_remote = self.is_remote(work);
                    let account = self.accounts.entry(task.clone()).or_default();
                    account.limits = limits.tightened_by(account.step_limits);
                    account.is_remote = is_remote;
                    account.holder = format!("`{}`", work.label());
                }
                if let Some(account) = self.accounts.get_mut(task) {
                    account.clock.restart();
                }
            }
            _ => {}
        }
    }

    pub(crate) fn file_versions(&self, task: &TaskId, call: &CallId) -> IndexMap<String, String> {
        self.file_versions.get(&receiver_of(task, call)).cloned().unwrap_or_default()
    }

    fn own_limits(&self, work: &Work) -> Limits {
        self.definitions.contract(work).map(|contract| contract.limits).unwrap_or_default()
    }

    fn is_remote(&self, work: &Work) -> bool {
        let Work::Agent(name) = work else { return false };
        self.definitions.agents.get(name).is_some_and(|agent| agent.remote.is_some())
    }

    fn open_account(&mut self, task: &TaskId, assignment: &Assignment) {
        let step = self.definitions.step(assignment);
        let step_limits = step.map(|step| step.contract.limits).unwrap_or_default();
        let limits = self.own_limits(&assignment.work).tightened_by(step_limits);
        if limits != Limits::default() || step.is_some_and(|step| step.fallback.is_some()) {
            let holder = format!("`{}`", assignment.work.label());
            let account = Account {
                holder,
                limits,
                step_limits,
                hops: assignment.hops,
                is_remote: self.is_remote(&assignment.work),
                ..Account::default()
            };
            self.accounts.insert(task.clone(), account);
        }
    }

    fn charge(&mut self, task: &TaskId, change: impl Fn(&mut Account)) {
        change(&mut self.run);
        for id in task.lineage() {
            if let Some(account) = self.accounts.get_mut(id) {
                change(account);
            }
        }
    }

    /// The accounts that `task` is charged to, nearest first.
    fn accounts_above<'a>(&'a self, task: &'a TaskId) -> impl Iterator<Item = &'a Account> {
        task.lineage().filter_map(|id| self.accounts.get(id)).chain([&self.run])
    }

    pub fn call_began(&mut self, task: &TaskId, now: Time) {
        self.charge(task, |Account { clock, .. }| {
            if clock.calls == 0 {
                clock.since = now;
            }
            clock.calls += 1;
        });
    }

    pub fn call_ended(&mut self, task: &TaskId, now: Time) {
        self.charge(task, |Account { clock, .. }| {
            clock.spent = clock.spent(now);
            clock.since = now;
            clock.calls = clock.calls.saturating_sub(1);
        });
    }

    /// How long `task` may still work, and its failure once that time is up.
    pub fn time_left(&self, task: &TaskId, now: Time) -> (Millis, Failure) {
        let tightest =
            self.accounts_above(task).min_by_key(|account| account.time_left(now)).unwrap_or(&self.run);
        let limit = tightest.limits.time.unwrap_or_default();
        let failure = if tightest.is_remote {
            FailureKind::Timeout
                .because(format!("{} did not finish within {limit}. Raise its `timeout`", tightest.holder))
        } else {
            tightest.limit_reached(FailureKind::Time, format!("{limit} of working time"), "time")
        };
        (tightest.time_left(now), failure)
    }

    pub(crate) fn check_time(&self, task: &TaskId, now: Time) -> Result<(), Failure> {
        if self.accounts_above(task).all(|account| account.time_left(now) > Millis(0)) {
            return Ok(());
        }
        let (_, failure) = self.time_left(task, now);
        Err(failure)
    }

    /// Whether `task` may call a model now.
    pub fn check_budget(&self, task: &TaskId, now: Time) -> Result<(), Failure> {
        for account in self.accounts_above(task) {
            if let Some(limit) = account.limits.tokens.filter(|limit| account.tokens >= *limit) {
                return Err(account.limit_reached(FailureKind::Budget, format!("{limit} tokens"), "tokens"));
            }
            if let Some(limit) = account.limits.cost.filter(|limit| account.cost >= *limit) {
                return Err(account.limit_reached(FailureKind::Budget, format!("{limit} in cost"), "cost"));
            }
        }
        self.check_time(task, now)
    }

    /// Whether `task` may start `count` more tasks.
    pub(crate) fn check_task_limit(&self, task: &TaskId, count: usize) -> Result<(), Failure> {
        for account in self.accounts_above(task) {
            let wanted = account.tasks + count as u64;
            if let Some(limit) = account.limits.tasks.filter(|limit| wanted > *limit) {
                return Err(FailureKind::Budget.because(format!(
                    "{} would need {wanted} tasks, and its limit is {limit}. Raise `limits.tasks`",
                    account.holder
                )));
            }
        }
        Ok(())
    }

    /// Whether a task that is `hops` delegations from the root may delegate again.
    pub(crate) fn may_hop(&self, task: &TaskId, hops: u64) -> bool {
        self.accounts_above(task)
            .all(|account| account.limits.hops.is_none_or(|limit| hops.saturating_sub(account.hops) < limit))
    }

    /// A task's own limit on turns replaces the run's, which is only a default.
    pub(crate) fn turns(&self, task: &TaskId) -> u64 {
        let own = self.accounts.get(task).and_then(|account| account.limits.turns);
        own.or(self.run.limits.turns).unwrap_or(u64::MAX)
    }

    pub(crate) fn expiry(&self, task: &TaskId, kind: InboxItemKind) -> Option<Millis> {
        self.accounts_above(task).find_map(|account| match kind {
            InboxItemKind::Approval => account.limits.expiry.approval,
            InboxItemKind::Question => account.limits.expiry.question,
            InboxItemKind::Uncertain => account.limits.expiry.uncertain,
        })
    }

    /// How many of the run's tasks may work at once.
    pub fn parallel(&self) -> usize {
        self.run.limits.parallel.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
    }
}

/// The task that receives a call's result.
fn receiver_of(task: &TaskId, call: &CallId) -> TaskId {
    match (call.origin(), task.parent()) {
        (Some(CallOrigin::ToolStep), Some(workflow)) => workflow,
        _ => task.clone(),
    }
}

impl Account {
    fn time_left(&self, now: Time) -> Millis {
        Millis(self.limits.time.map_or(u64::MAX, |limit| limit.0.saturating_sub(self.clock.spent(now))))
    }

    fn limit_reached(&self, kind: FailureKind, limit: String, key: &str) -> Failure {
        kind.because(format!("{} reached its limit of {limit}. Raise `limits.{key}`", self.holder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_counts_overlapping_calls_once_and_waits_not_at_all() {
        let limits = Limits { time: Some(Millis(100)), ..Limits::default() };
        let task = TaskId::root();
        let lost = |ms| Event::CallLost {
            call: CallId::new("1.1"),
            reason: String::new(),
            ms: Millis(ms),
            ours: false,
        };
        let journal = [(Time(20), lost(10)), (Time(30), lost(30)), (Time(9_000), lost(20))];
        let mut ledger = Ledger::from_journal(
            Arc::new(Definitions { limits, ..Definitions::default() }),
            journal.iter().map(|(time, event)| (&task, *time, event)),
        );
        assert_eq!(ledger.time_left(&task, Time(50_000)).0, Millis(50));
        ledger.call_began(&task, Time(50_000));
        ledger.call_began(&task, Time(50_010));
        ledger.call_ended(&task, Time(50_020));
        assert_eq!(ledger.time_left(&task, Time(50_030)).0, Millis(20));
    }
}
