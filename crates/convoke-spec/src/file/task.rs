//! The keys that agents, workflows and steps have in common: checks, reviews, limits and tool calls.

use super::{Duration, TokenCount, optional_keys};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::num::{NonZeroU32, NonZeroU64};

optional_keys! {
    /// A test of an output that calls no model. It has exactly one of `expr`, `grounded`, `cited`, `tool`
    /// and `script`. The word `cited` alone stands for `{cited: output}`.
    struct Check {
        /// A Jinja condition on `output`. The check passes if it is true.
        expr: Option<String>,
        /// A Jinja expression, such as `output.skus`. The check passes if every string and number in its
        /// value appears whole in the request, an earlier step's output or a tool result.
        grounded: Option<String>,
        /// A Jinja expression, such as `output`. The check passes if its text cites passages that were retrieved, and
        /// those have its numbers and quotations.
        cited: Option<String>,
        /// A tool to call, as `server.tool`. The check passes if the call returns no error.
        tool: Option<String>,
        /// A skill's script, as `SKILL/scripts/FILE`, which the `shell` server runs with the output on stdin.
        /// The check passes if it exits with 0.
        script: Option<String>,
        /// A template for the arguments of `tool` or `script`.
        args: Option<Value>,
        /// A template for what the agent is told if the check fails.
        message: Option<String>,
    }

    /// Limits on a run, or on one task and the tasks below it. Except for `turns` and `expiry`, an inner
    /// limit cannot loosen an outer one.
    struct Limits {
        /// The most tokens to use, counting input and output together. Default: 2,000,000 for a run.
        tokens: Option<TokenCount>,
        /// The most to spend, in the currency of the models' prices. Every model that can be reached then
        /// needs a `price`. Default: no limit.
        #[schemars(range(min = 0))]
        cost: Option<f64>,
        /// The most time to spend with a model or tool call in progress. Default: 1h for a run.
        time: Option<Duration>,
        /// The most model calls in one attempt at a task. Default: 30.
        turns: Option<NonZeroU64>,
        /// How many levels deep agents may delegate. Default: 3.
        hops: Option<u64>,
        /// The most tasks to create, including steps, items and reviews. Default: 1,000 for a run.
        tasks: Option<NonZeroU64>,
        /// The most tasks that may work at once. On an agent or workflow it counts the direct subtasks, and
        /// on a step its items. Default: 16 for a run.
        parallel: Option<NonZeroU64>,
        /// How long an inbox item waits for a person, as one duration or as
        /// `{approval, question, uncertain}`. Default: no limit.
        expiry: Option<Expiry>,
    }

    /// How long each kind of inbox item waits for a person.
    struct ExpiryByKind {
        /// How long an approval waits before it counts as refused. Default: no limit.
        approval: Option<Duration>,
        /// How long a question waits before the model is told that nobody answered. Default: no limit.
        question: Option<Duration>,
        /// How long a write with an unknown outcome waits for a decision before its task fails. Default: no
        /// limit.
        uncertain: Option<Duration>,
    }
}

/// How long an inbox item waits for a person.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Expiry {
    /// One duration for every kind of item.
    All(Duration),
    /// A separate duration for each kind of item.
    ByKind(ExpiryByKind),
}

/// A review of an output by another agent or by a person.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Review {
    /// The name of the reviewing agent, or `person`. Required.
    pub(crate) by: String,
    /// The most times that the output is reviewed. A rejection in the last round fails the task. Default: 2.
    pub(crate) rounds: Option<NonZeroU32>,
}

/// A tool and its arguments, for `undo` and `must_use`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolUse {
    /// The tool, as `server.tool`. Required.
    pub(crate) tool: String,
    /// For `undo`, a template for the call's arguments. For `must_use`, values that the call must have among
    /// its arguments.
    pub(crate) args: Option<Value>,
}

/// A file of the workspace, and the document to make of it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Delivery {
    /// The path of a Markdown file or, for `xlsx`, of a file with rows. Required.
    pub(crate) path: String,
    /// `docx`, `pdf`, `pptx` or `xlsx`, or a name that ends in one of those. Default: the file as it is.
    #[serde(rename = "as")]
    pub(crate) format: Option<String>,
}
