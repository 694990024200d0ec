//! The keys of the `workflows` section.

use super::{Check, Duration, Limits, Review, TextOr, ToolUse, optional_keys};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::num::NonZeroU32;

optional_keys! {
    /// A fixed graph of steps. Each step starts as soon as the steps that it waits for have ended.
    struct Workflow {
        /// What the workflow takes and what it returns. Agents that delegate work choose by this text.
        description: Option<String>,
        /// The steps by id, of which there must be 1 to 2,000. An id has letters, digits and `_`, and does
        /// not start with a digit.
        steps: IndexMap<String, Step>,
        /// Whether other programs can call the workflow over A2A and MCP. Default: true for the `entry`, and
        /// false for the rest.
        expose: Option<bool>,
        /// A template for the workflow's output. Default: the value of the step that is written last.
        result: Option<Value>,
        /// A JSON Schema that the workflow's input must match, inline or as the path of a JSON or YAML file.
        /// Default: any input.
        input: Option<TextOr<Map<String, Value>>>,
        /// A JSON Schema that the workflow's output must match, inline or as the path of a JSON or YAML file.
        /// Default: any output.
        output: Option<TextOr<Map<String, Value>>>,
        /// Checks that the output must pass. If one fails, the workflow fails.
        checks: Vec<TextOr<Check>>,
        /// Who must approve the output after it has passed its checks: an agent's name, `person`, or
        /// `{by, rounds}`. Default: no review.
        review: Option<TextOr<Review>>,
        /// Files to render once the output is accepted, each as `file name: path of a Jinja template`.
        artifacts: IndexMap<String, String>,
        /// Files or folders of the workspace that become artifacts once the output is accepted. Each is a
        /// path or `{path, as}`, and a template.
        deliver: Vec<TextOr<super::Delivery>>,
        /// The limits for the workflow's task and all the tasks below it.
        limits: Limits,
        /// If true, a person must approve before the workflow starts. With `changes`, its outside writes are held, and a
        /// person approves them together. Default: false.
        approve: super::Approval,
    }

    /// One step of a workflow. It has exactly one of `agent`, `tool`, `emit` and `wait_for`.
    struct Step {
        /// The agent or workflow to run. Its output is the step's value.
        agent: Option<String>,
        /// The tool to call with `args`, as `server.tool`. Its result is the step's value.
        tool: Option<String>,
        /// The name of an event to send, with `args` as its payload.
        emit: Option<String>,
        /// The event to wait for, as a name or as `{event, match, timeout}`. Its payload is the step's value.
        wait_for: Option<TextOr<WaitFor>>,
        /// For an `agent` step, a template for the text of the task.
        task: Option<String>,
        /// A template for the agent's input, the tool's arguments or the event's payload.
        args: Option<Value>,
        /// The steps that must complete before this one starts, and whose outputs an agent is shown. If one
        /// of them does not complete, this step is skipped.
        needs: Vec<String>,
        /// The steps that must end, in any state, before this one starts. An agent is not shown their
        /// outputs.
        after: Vec<String>,
        /// A Jinja condition. If it is false, the step is skipped.
        when: Option<String>,
        /// A list, or a Jinja expression that gives one. The step runs once for each `item`, and its value is
        /// the list of their outputs.
        for_each: Option<Value>,
        /// Checks that the step's output must pass, in addition to the agent's own.
        checks: Vec<TextOr<Check>>,
        /// Who must approve the step's output: an agent's name, `person`, or `{by, rounds}`. Default: no
        /// review.
        review: Option<TextOr<Review>>,
        /// The limits for the step's task and all the tasks below it.
        limits: Limits,
        /// If true, a person must approve before the step starts. Default: false.
        approve: bool,
        /// How many times to retry the step after a failure. Default: 0.
        retries: u32,
        /// The agent or workflow that takes over when the retries are used up.
        fallback: Option<String>,
        /// What happens if the step still fails after its `retries` and `fallback`. Default: `fail`.
        on_failure: Option<OnFailure>,
        /// A tool call that reverses the step. It is made if the workflow fails after this step has
        /// completed.
        undo: Option<ToolUse>,
        /// Makes this step a judge, which can send earlier steps back with feedback.
        redo: Option<Redo>,
        /// A template for the name of a lock to hold while the step runs. Among all runs, only one task holds
        /// a lock at a time.
        lock: Option<String>,
        /// How long to reuse the step's result for the same input. A step that wrote anything is not cached.
        /// Default: no caching.
        cache: Option<Duration>,
    }
}

/// The event that a step waits for.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WaitFor {
    /// The name of the event. Required.
    pub(crate) event: String,
    /// Fields of the payload, with dots for nested ones, and templates for the values that they must have.
    /// Default: any payload matches.
    #[serde(rename = "match")]
    pub(crate) fields: Option<Map<String, Value>>,
    /// How long to wait before the step fails. Default: no limit.
    pub(crate) timeout: Option<Duration>,
}

/// The steps that a judge may send back, and how often.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Redo {
    /// The earlier steps that may be sent back, each an agent step without `for_each`. Required.
    pub(crate) steps: Vec<String>,
    /// The most times that the judge gives a verdict. A rejection in the last round fails the judge's step.
    /// Default: 2.
    pub(crate) rounds: Option<NonZeroU32>,
}

/// What a workflow does when a step fails.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnFailure {
    /// Cancels the running steps, and fails the workflow.
    Fail,
    /// Uses null as the step's value, and continues.
    Continue,
    /// Asks a person, who may retry the step, supply its value, or let it fail.
    Ask,
}
