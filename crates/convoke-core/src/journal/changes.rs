//! Writes that are held and not sent, as in a dry run or a test, and the list of them that a person reviews.

use crate::config::skills::{BuiltinCallContext, names_tool};
use crate::config::tool::ToolName;
use crate::data::id::{CallId, TaskId};
use crate::data::schema::Schema;
use crate::data::value;
use crate::journal::remote::send_tool;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// What stands in place of a file's difference once that is out of date.
const EDITED: &str = "(A person has edited this write.)";

/// What a held write would go to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteTarget {
    Tool(ToolName),
    RemoteAgent(String),
    Event(String),
    Memory(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldWrite {
    pub target: WriteTarget,
    pub args: Value,
    /// The agent that made the call or, for a step, its workflow.
    pub agent: String,
    /// For a model's call, the task whose answer is a draft until the call has succeeded. Any other write has none: its own
    /// task waits, and sends it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answerer: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<BuiltinCallContext>,
}

/// Why a run's writes are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldCause {
    DryRun,
    /// An agent or workflow has `approve: changes`.
    Setting,
    Test,
}

/// The writes that wait for one decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub cause: HoldCause,
    /// In the order in which they would be sent.
    pub writes: Vec<ListedWrite>,
    /// The reads that gave another result after a first approval. Only a second item has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<ChangedRead>,
    /// The answer that stands once every write has succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft: Option<Value>,
}

/// A held write as a person is shown it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedWrite {
    /// It counts the run's held writes from 1.
    pub number: usize,
    pub task: TaskId,
    /// The id under which it will be sent.
    pub call: CallId,
    pub agent: String,
    /// `SERVER.TOOL`, `AGENT.send`, `emit EVENT` or `remember`.
    pub tool: String,
    pub args: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Schema>,
    /// For a write to a file, how that would change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedRead {
    pub tool: ToolName,
    pub args: Value,
    pub before: Value,
    pub after: Value,
}

/// The `args` of an approval of [`Changes`]. Writes are named by their numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Choices {
    pub drop: Vec<usize>,
    /// The new arguments of each write that is edited.
    pub edit: BTreeMap<usize, Value>,
}

/// A held write that did not take place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnsentWrite {
    pub tool: String,
    pub args: Value,
    pub why: String,
}

/// How a test case's run differs from a real one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestSetup {
    /// Whether its writes are sent.
    pub is_live: bool,
    /// Whether a write that needs approval asks for it before it is held, since the case expects that.
    pub keeps_approvals: bool,
    pub mocks: Vec<Mock>,
}

/// Picks out some calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallPattern {
    /// A tool's name or a pattern, or a server's name.
    pub tool: String,
    /// The call's arguments must have these fields, and may have more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
}

/// A result that a test gives in a tool's place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mock {
    pub calls: CallPattern,
    pub result: Result<Value, String>,
}

impl WriteTarget {
    /// A message to a remote agent counts as a call to its tool `send`.
    pub fn tool(&self) -> Option<ToolName> {
        match self {
            WriteTarget::Tool(tool) => Some(tool.clone()),
            WriteTarget::RemoteAgent(agent) => Some(send_tool(agent)),
            WriteTarget::Event(_) | WriteTarget::Memory(_) => None,
        }
    }

    pub fn name(&self) -> String {
        match self {
            WriteTarget::Tool(tool) => tool.to_string(),
            WriteTarget::RemoteAgent(agent) => send_tool(agent).to_string(),
            WriteTarget::Event(event) => format!("emit {event}"),
            WriteTarget::Memory(_) => "remember".into(),
        }
    }
}

impl CallPattern {
    pub fn matches(&self, tool: &ToolName, args: &Value) -> bool {
        names_tool(&self.tool, tool) && self.args.as_ref().is_none_or(|wanted| includes(args, wanted))
    }
}

fn includes(value: &Value, wanted: &Value) -> bool {
    match (value, wanted) {
        (Value::Object(own), Value::Object(wanted)) => {
            wanted.iter().all(|(name, wanted)| own.get(name).is_some_and(|own| includes(own, wanted)))
        }
        (Value::Array(own), Value::Array(wanted)) => {
            own.len() == wanted.len() && own.iter().zip(wanted).all(|(own, wanted)| includes(own, wanted))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => value == wanted,
    }
}

impl Choices {
    /// An approval with no `args` keeps every write as it is.
    pub fn of(args: Option<&Value>) -> Result<Choices, serde_json::Error> {
        args.map_or(Ok(Choices::default()), Choices::deserialize)
    }

    pub fn into_args(self) -> Option<Value> {
        (!self.drop.is_empty() || !self.edit.is_empty()).then(|| serde_json::json!(self))
    }
}

impl Changes {
    /// Returns what is wrong with an approval that has these `args`.
    pub fn problem_with_approval(&self, args: Option<&Value>) -> Option<String> {
        if self.cause == HoldCause::Test {
            return Some("it belongs to a test, which sends no writes".into());
        }
        let Ok(choices) = Choices::of(args) else {
            return Some(r#"its `args` must look like {"drop": [2], "edit": {"3": {"amount": 10}}}"#.into());
        };
        let listed: BTreeMap<_, _> = self.writes.iter().map(|write| (write.number, write)).collect();
        if let Some(number) =
            choices.drop.iter().chain(choices.edit.keys()).find(|number| !listed.contains_key(number))
        {
            return Some(format!("it has no write {number}"));
        }
        choices.edit.iter().find_map(|(number, args)| match &listed[number].schema {
            _ if choices.drop.contains(number) => Some(format!("write {number} is both dropped and edited")),
            _ if listed[number].diff.is_some() && args["path"] != listed[number].args["path"] => Some(
                format!("write {number} must keep its `path`, since no other file's difference was shown"),
            ),
            Some(schema) => {
                let error = schema.check_arguments(args).err()?;
                Some(format!("the new arguments of write {number} do not fit the schema: {error}"))
            }
            None => None,
        })
    }

    /// The writes that these choices leave, with their new arguments.
    pub fn remaining(&self, choices: &Choices) -> Vec<ListedWrite> {
        let kept = self.writes.iter().filter(|write| !choices.drop.contains(&write.number)).cloned();
        kept.map(|write| match choices.edit.get(&write.number) {
            Some(args) if *args != write.args => {
                ListedWrite { args: args.clone(), diff: write.diff.as_ref().map(|_| EDITED.into()), ..write }
            }
            _ => write,
        })
        .collect()
    }

    /// Each changed read and each write, with all its arguments.
    pub fn details(&self) -> String {
        let reads = self.changed.iter().map(|ChangedRead { tool, args, before, after }| {
            format!("{tool} {args}\n  was: {}\n  now: {}", value::to_text(before), value::to_text(after))
        });
        let writes = self.writes.iter().map(|ListedWrite { number, tool, args, diff, .. }| {
            let diff: String =
                diff.iter().flat_map(|diff| diff.lines()).map(|line| format!("\n   {line}")).collect();
            format!("{number}. {tool} {args}{diff}")
        });
        reads.chain(writes).collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn subject(&self) -> String {
        match self.writes.len() {
            1 => "1 write".into(),
            count => format!("{count} writes"),
        }
    }
}
