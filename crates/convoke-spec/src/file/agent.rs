//! The keys of the `agents` and `embedded` sections.

use super::{Check, Duration, Limits, Review, TextOr, ToolRule, ToolUse, optional_keys};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

/// The keys that only a local agent takes.
pub(crate) const LOCAL_AGENT_KEYS: &[&str] = &[
    "instructions",
    "model",
    "tools",
    "rules",
    "skills",
    "preload",
    "max_skills",
    "delegates",
    "route",
    "must_use",
    "ask_user",
    "chart",
    "isolated",
    "memory",
    "max_tools",
    "summary_model",
];
/// The keys that only a remote agent takes.
pub(crate) const REMOTE_AGENT_KEYS: &[&str] =
    &["a2a", "token", "headers", "allow", "ca", "client_cert", "timeout", "retries", "fallback"];

optional_keys! {
    /// An agent: a model with instructions and tools or, with `a2a`, a remote agent.
    struct Agent {
        /// What the agent takes and what it returns. Agents that delegate work choose by this text.
        description: Option<String>,
        /// The text that opens the agent's system message. Required, except for a remote agent.
        instructions: Option<String>,
        /// The agent's model: a name under `models`, or `provider/model`. Default: the model named `default`.
        model: Option<String>,
        /// The tools that the agent may call, each as `server`, `server.tool` or `server.pattern`, where `*`
        /// and `?` are wildcards. Default: none.
        tools: Vec<String>,
        /// Tool rules for this agent, by `server.pattern`. They can only tighten the server's own rules.
        rules: IndexMap<String, ToolRule>,
        /// The skills that the agent may load, as names or patterns. It sees their descriptions, and loads
        /// the ones that it needs.
        skills: Vec<String>,
        /// The skills that are loaded from the start, as names or patterns.
        preload: Vec<String>,
        /// If the agent has more `skills` than this, they are not listed in its prompt and it searches for
        /// them. Default: 20.
        max_skills: Option<u32>,
        /// The agents and workflows that this agent may give work to, by making a plan.
        delegates: Vec<String>,
        /// If true, the agent hands its whole task to one of its `delegates`, whose output becomes the
        /// answer. Default: false.
        route: bool,
        /// What the agent must use before it may answer: skills, `server.tool`, `{tool, args}` or `plan`.
        /// With `tool_mode: json` or the embedded model the order is enforced too, and a last entry of
        /// `finish` forces the answer.
        must_use: Vec<TextOr<ToolUse>>,
        /// If true, the agent may ask a person questions through the inbox. Default: false.
        ask_user: bool,
        /// If true, the agent has the tool `chart`, which draws a result or a file as a picture. Default: false.
        chart: bool,
        /// If true, the agent sees only its own task and inputs, and not the run's request, thread or
        /// attachments, unless the run starts with it. Default: false.
        isolated: bool,
        /// Lets the agent save and recall facts across runs. `true` gives it the shared memory, and a name
        /// gives it a memory that is shared only by agents that use that name. Default: no memory.
        memory: Option<NameOrBool>,
        /// If the agent has more tools than this, it searches for them instead of seeing them all. Default:
        /// 20.
        max_tools: Option<u32>,
        /// Makes this a remote agent, called over A2A at this URL or at the URL of its agent card. Further
        /// URLs are standbys.
        a2a: Vec<String>,
        /// For a remote agent, the bearer token to send. Write it as `${NAME}` to keep it out of the file.
        token: Option<String>,
        /// For a remote agent, extra HTTP headers to send.
        headers: IndexMap<String, String>,
        /// For a remote agent, the other hosts that its card may point to, and the private addresses that its
        /// files may be fetched from. Default: none.
        allow: Vec<String>,
        /// For a remote agent, the path of a PEM file with the only certificate authorities to trust for it.
        ca: Option<String>,
        /// For a remote agent, the path of a PEM file with the client certificate and its key, for mutual
        /// TLS.
        client_cert: Option<String>,
        /// For a remote agent, how long it may work, not counting waits for a person. Default: the agent's
        /// `limits.time`, or else 5m.
        timeout: Option<Duration>,
        /// For a remote agent, how many times to retry after a failure, each time as a new remote task.
        /// Default: 0.
        retries: u32,
        /// For a remote agent, the agent or workflow that takes over when the retries are used up.
        fallback: Option<String>,
        /// Whether other programs can call the agent over A2A and MCP. Default: true for the `entry`, and
        /// false for the rest.
        expose: Option<bool>,
        /// The model that summarizes the agent's old turns. Setting it also turns on summaries of long
        /// outputs from the steps that the agent needs. Default: the agent's own model.
        summary_model: Option<String>,
        /// A JSON Schema that the agent's input must match, inline or as the path of a JSON or YAML file.
        /// Default: any input.
        input: Option<TextOr<Map<String, Value>>>,
        /// A JSON Schema that the agent's output must match, inline or as the path of a JSON or YAML file.
        /// Default: any output.
        output: Option<TextOr<Map<String, Value>>>,
        /// Checks that the output must pass. If one fails, the agent is told and gets another turn.
        checks: Vec<TextOr<Check>>,
        /// Who must approve the output after it has passed its checks: an agent's name, `person`, or
        /// `{by, rounds}`. Default: no review.
        review: Option<TextOr<Review>>,
        /// Files to render once the output is accepted, each as `file name: path of a Jinja template`.
        artifacts: IndexMap<String, String>,
        /// Files or folders of the workspace that become artifacts once the output is accepted. Each is a
        /// path or `{path, as}`, and a template.
        deliver: Vec<TextOr<super::Delivery>>,
        /// The limits for the agent's task and all the tasks below it.
        limits: Limits,
        /// If true, a person must approve before the agent starts. With `changes`, its outside writes are held, and a
        /// person approves them together. Default: false.
        approve: super::Approval,
    }

    /// Keys that replace an agent's own when its model and all that model's fallbacks are embedded. A key
    /// that is left out keeps the agent's own value.
    struct EmbeddedAgent {
        /// Replaces the agent's `instructions` on the embedded model.
        instructions: Option<String>,
        /// Replaces the agent's `tools` on the embedded model.
        tools: Option<Vec<String>>,
        /// Replaces the agent's `skills` on the embedded model.
        skills: Option<Vec<String>>,
        /// Replaces the agent's `preload` on the embedded model.
        preload: Option<Vec<String>>,
        /// Replaces the agent's `must_use` on the embedded model.
        must_use: Option<Vec<TextOr<ToolUse>>>,
        /// Replaces the agent's `isolated` on the embedded model.
        isolated: Option<bool>,
        /// Replaces the agent's `output` schema on the embedded model.
        output: Option<TextOr<Map<String, Value>>>,
    }
}

// The value of `memory`. The `shape` stage reads a scalar as the first form that fits, so even `true` arrives
// as a `Name`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum NameOrBool {
    Name(String),
    #[expect(dead_code, reason = "only lets the schema accept a boolean")]
    Bool(bool),
}
