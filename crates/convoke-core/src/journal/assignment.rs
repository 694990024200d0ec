//! What a run and each of its tasks are asked to do. These types are stored in events.

use crate::config::definition::{Definitions, Step, Work};
use crate::data::citations::Passage;
use crate::data::file::Attachment;
use crate::data::id::{RunId, TaskId, digest};
use crate::data::memo::Memo;
use crate::data::template::to_template_value;
use crate::data::value;
use crate::journal::changes::{HoldCause, TestSetup};
use crate::journal::failure::Failure;
use crate::journal::needs::{HiddenInputs, Needs, json_pointer};
use crate::journal::thread::{History, PastTurn, UserMessage};
use crate::journal::turn_record::TurnRecord;
use crate::journal::usage::is_zero;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::sync::Arc;
use wildmatch::WildMatch;

/// The caller of every test case's run has a name that starts with this.
pub const TEST_CALLER_PREFIX: &str = "test case ";

/// The request that started a run: its target, input and caller, and how it arrived.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The name of the agent or workflow to run.
    pub to: String,
    pub input: Value,
    pub caller: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// The person whom the caller acts for. Threads, memory and logins are each user's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Who wrote it, if it came from a chat channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// Runs from before store format 3 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// The history holds only the runs of these agents and workflows, as the caller's token allows. `None` is all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub visible: Option<Vec<String>>,
    /// A chat app's system message, for the agent that is addressed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// Patterns of `SERVER.TOOL`, `AGENT.send` and `emit EVENT`. Such a write needs approval, because this run may be a
    /// repeat of one that has already made it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub confirm_writes: Vec<String>,
    /// The turns that were brought from elsewhere, such as a chat app, to begin the thread. Before store format 3,
    /// it held the thread's latest completed runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<ImportedTurn>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The id of the thread's workspace, if the run may use it. The store fills it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// The thread that this run's new thread branches from, as after an edit in a chat app. They share a workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branched_from: Option<String>,
    /// What the run was told to use for the `default` model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How often the request had been delegated before it reached this cluster.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub hops: u64,
    /// The W3C `traceparent` that it came with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// The id of the A2A message that it came in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// For a test case, the caller who runs the tests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tested_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<TestSetup>,
    /// Whether its outside writes are held until a person approves them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// Runs from store format 1 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub today: Option<Today>,
    #[serde(skip)]
    pub(crate) for_templates: Memo<(), minijinja::Value>,
    #[serde(skip)]
    pub(crate) fingerprint: Memo<(), String>,
    #[serde(skip)]
    pub(crate) past_turns: Memo<(), Vec<PastTurn>>,
    /// The request as agents see it, cached by the list of hidden parts.
    #[serde(skip)]
    pub(crate) shown: Memo<Vec<String>, Request>,
}

/// The day on which a run began, in its cluster's time zone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Today {
    /// Such as 2026-12-29.
    pub date: String,
    /// In English.
    pub weekday: String,
    /// Such as "Asia/Shanghai, UTC+08:00".
    pub zone: String,
}

impl Request {
    pub fn new(
        to: String,
        input: Value,
        caller: String,
        thread: Option<String>,
        earlier: Vec<ImportedTurn>,
    ) -> Self {
        Request { to, input, caller, thread, earlier, ..Request::default() }
    }

    /// The caller whose logins the run uses. An eval case has a caller of its own, but uses the logins of
    /// whoever runs it.
    pub fn account(&self) -> String {
        account(self.tested_by.as_deref().unwrap_or(&self.caller), self.user.as_deref())
    }

    /// Why the whole run's writes are held, if they are.
    pub(crate) fn hold_cause(&self) -> Option<HoldCause> {
        match &self.test {
            Some(test) if !test.is_live => Some(HoldCause::Test),
            _ => self.dry_run.then_some(HoldCause::DryRun),
        }
    }

    /// Whether the write of this name needs approval, because the run may be a repeat.
    pub fn confirms_write(&self, name: &str) -> bool {
        self.confirm_writes.iter().any(|pattern| WildMatch::new(pattern).matches(name))
    }

    /// The earlier turns that come after the thread's summary, oldest first.
    pub(crate) fn past_turns(&self) -> Arc<Vec<PastTurn>> {
        let stored = self.history.as_ref().map(|history| history.turns.clone()).unwrap_or_default();
        if self.earlier.is_empty() {
            return stored;
        }
        self.past_turns.get(&(), || {
            let brought = TurnRecord::of_imported(&self.earlier);
            brought.iter().map(TurnRecord::to_past_turn).chain(stored.iter().cloned()).collect()
        })
    }

    /// The passages that those turns cited.
    pub fn past_passages(&self) -> impl Iterator<Item = &Arc<Passage>> {
        self.history.iter().flat_map(|history| history.turns.iter()).flat_map(|turn| &turn.passages)
    }

    /// The `traceparent` for a task's calls: the run's own trace, unless it came with one.
    pub fn traceparent(&self, run: &RunId, task: &TaskId) -> String {
        let own = digest(run.as_str().as_bytes());
        let span = digest(format!("{run}/{task}").as_bytes());
        let given = self.traceparent.as_ref().and_then(|given| given.get(3..35).zip(given.get(53..55)));
        let (trace, flags) = given.unwrap_or((&own[..32], "01"));
        format!("00-{trace}-{}-{flags}", &span[..16])
    }

    pub fn trace_id(&self, run: &RunId) -> String {
        self.traceparent(run, &TaskId::root())[3..35].into()
    }

    /// A hash of everything in the request that a task can be shown.
    pub(crate) fn fingerprint(&self) -> Arc<String> {
        let visible =
            || serde_json::json!([self.input, self.earlier, self.attachments, self.today, self.history]);
        self.fingerprint.get(&(), || value::fingerprint(visible()))
    }

    pub(crate) fn input_for_templates(&self) -> minijinja::Value {
        minijinja::Value::clone(&self.for_templates.get(&(), || to_template_value(&self.input)))
    }
}

/// The name under which a person's memory and logins are kept. A user's name has no control characters, so no two
/// people share one.
pub fn account(caller: &str, user: Option<&str>) -> String {
    match user {
        Some(user) => format!("{caller}\u{1f}{user}"),
        None => caller.to_owned(),
    }
}

/// The caller and the user that [`account`] was given.
pub fn account_parts(account: &str) -> (&str, Option<&str>) {
    account.rsplit_once('\u{1f}').map_or((account, None), |(caller, user)| (caller, Some(user)))
}

/// An earlier turn that a request brings with it, as a chat app's does. `answer` is null if it had none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImportedTurn {
    pub request: Value,
    pub answer: Value,
}

/// What a task is to do, with every template already filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub work: Work,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The workflow that declares `step`. A planned step has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    #[serde(default, skip_serializing_if = "Needs::is_empty")]
    pub needs: Arc<Needs>,
    #[serde(default, skip_serializing_if = "HiddenInputs::is_nothing")]
    pub hidden: HiddenInputs,
    /// The messages that the run's agent had read when this task began. It sees them beside the request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<UserMessage>,
    /// The passages that its text, arguments and needs cite.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passages: Vec<Arc<Passage>>,
    /// Its item of a `for_each`, if the list itself is hidden from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Value>,
    /// The parts of the workflow's scope that the step's checks read.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub scope: Map<String, Value>,
    /// A root task's lock is its workspace's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock: Option<String>,
    /// The locks that its ancestors hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locks_above: Vec<String>,
    /// Whether a person has asked for this work to be done again, in which case no cached result is used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub afresh: bool,
    /// Why its templates could not be filled in. The task fails with this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Failure>,
    /// Where writes are held: the planner above it that answers for its model's writes, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answerer: Option<TaskId>,
    /// How many delegations lie between the original request and this task.
    #[serde(default)]
    pub hops: u64,
    #[serde(default)]
    pub role: Role,
}

impl Assignment {
    pub fn new(work: Work) -> Self {
        Assignment {
            work,
            step: None,
            workflow: None,
            text: None,
            args: None,
            needs: Arc::default(),
            hidden: HiddenInputs::default(),
            messages: Vec::new(),
            passages: Vec::new(),
            item: None,
            afresh: false,
            fault: None,
            answerer: None,
            scope: Map::new(),
            lock: None,
            locks_above: Vec::new(),
            hops: 0,
            role: Role::Worker,
        }
    }

    /// The assignment of a run's root task.
    pub fn root(work: Work, input: &Value) -> Self {
        match input {
            Value::String(text) => Assignment { text: Some(text.clone()), ..Assignment::new(work) },
            args => Assignment {
                args: Some(args.clone()).filter(|args| !args.is_null()),
                ..Assignment::new(work)
            },
        }
    }

    /// A hash of its text, its arguments and what it is shown of its needs. `by_item` names the needs that
    /// have one result for each item, and of those only the result at `position` counts.
    pub(crate) fn input_hash(&self, by_item: &[String], position: usize) -> String {
        let own: Vec<_> = by_item.iter().map(|step| self.needs.get(step)?.get(position)).collect();
        let others = by_item.iter().map(|step| json_pointer("", step));
        let needs = &self.needs.shown(&self.hidden.in_needs.iter().cloned().chain(others).collect()).hash;
        digest(&serde_json::to_vec(&(&self.text, &self.args, needs, own)).unwrap_or_default())[..20].into()
    }

    /// Whether `given` is its hash in store format 1, which is shorter and covers all of its needs.
    pub(crate) fn has_format_1_hash(&self, given: &str) -> bool {
        let whole = || serde_json::to_vec(&(&self.text, &self.args, &self.needs)).unwrap_or_default();
        given.len() == 16 && digest(&whole()).starts_with(given)
    }

    /// What templates call `input`: the arguments or, without any, the text.
    pub(crate) fn input(&self) -> Value {
        self.args.clone().or_else(|| self.text.clone().map(Value::from)).unwrap_or_default()
    }
}

/// Whether a task does work or gives a verdict on other work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Worker,
    /// Reviews its parent's answer.
    Reviewer,
    /// A step with `redo`, which may send earlier steps back.
    Judge,
}

impl Definitions {
    /// The workflow step that a task was made for.
    pub fn step(&self, assignment: &Assignment) -> Option<&Step> {
        self.workflows.get(assignment.workflow.as_ref()?)?.steps.get(assignment.step.as_ref()?)
    }
}
