//! The cluster file as it is written. These structs are also its JSON Schema, and their comments are what
//! editors show. Users' files depend on every name here.

mod quantities;
mod service;

pub use quantities::parse_duration;
pub(crate) use quantities::{Duration, TokenCount, parse_token_count};
pub(crate) use service::*;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::num::{NonZeroU32, NonZeroU64};

/// A struct whose keys are all optional, and which takes no others.
macro_rules! keys {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$about:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Default, Deserialize, JsonSchema)]
        $(#[$doc])*
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            $($(#[$about])* #[serde(default, skip_serializing)] pub(crate) $field: $type,)*
        }
    )*};
}

macro_rules! choices {
    ($($name:ident { $($(#[$about:meta])* $choice:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub(crate) enum $name { $($(#[$about])* $choice),* }
    )*};
}

pub(crate) use {choices, keys};

keys! {
    /// A team of agents, and the models, tools and skills that they use.
    #[schemars(title = "Convoke cluster")]
    struct File {
        /// The version of this file's format: 1.
        version: Option<u32>,
        name: Option<String>,
        /// The agent or workflow that gets a request. Optional when there is only one.
        entry: Option<String>,
        /// Told to every local agent.
        constraints: Option<String>,
        /// Such as Asia/Shanghai. Agents are told the date there. Default: the machine's.
        timezone: Option<String>,
        /// An agent with no `model` uses the one named `default`.
        models: IndexMap<String, Short<Model>>,
        mcp_servers: IndexMap<String, Server>,
        /// Where to find skills, besides .agents/skills and .claude/skills.
        skills: Vec<Short<SkillSource>>,
        agents: IndexMap<String, Agent>,
        workflows: IndexMap<String, Workflow>,
        /// By agent, keys that replace its own while it runs on the embedded model. Or a file with them.
        embedded: Option<Short<IndexMap<String, EmbeddedAgent>>>,
        /// Variables whose values need no masking, though they are used in `env` or `headers`.
        #[expect(dead_code, reason = "read from the tree, before variables are filled in")]
        not_secret: Vec<String>,
        /// For each run.
        limits: Limits,
        /// What starts runs under `convoke serve`.
        triggers: IndexMap<String, Trigger>,
        /// For `convoke serve`.
        server: Service,
    }

    /// One of `path`, `git` and `builtin`.
    struct SkillSource {
        /// A repository's URL.
        git: Option<String>,
        /// A tag, a branch or a commit. Default: the repository's default branch.
        #[serde(rename = "ref")]
        reference: Option<String>,
        /// A folder: with `git`, one inside the repository.
        path: Option<String>,
        builtin: Option<Library>,
    }

    struct Model {
        /// Such as openai, anthropic, gemini, deepseek, qwen, ollama or local. With `base_url`, the default is
        /// openai, which then means any Chat Completions server.
        provider: Option<String>,
        /// The provider's name for the model.
        model: Option<String>,
        base_url: Option<String>,
        /// Write it as ${NAME}.
        api_key: Option<String>,
        headers: IndexMap<String, String>,
        /// More fields for each request's body, merged at every depth. Null leaves a field out.
        extra: Map<String, Value>,
        /// Whether it takes images. Default: true at OpenAI, Azure, Anthropic and Gemini.
        images: Option<bool>,
        /// The context window, in tokens, such as 128k. Near its end, old turns are summarised.
        context: Option<TokenCount>,
        /// The longest reply, in tokens.
        max_tokens: Option<TokenCount>,
        #[schemars(range(min = 0))]
        temperature: Option<f64>,
        price: Option<Price>,
        tool_mode: Option<ToolMode>,
        /// The model to use when this one keeps failing.
        fallback: Option<String>,
        /// Further tries after a passing failure. Default 3.
        retries: Option<u32>,
        /// The most requests in flight from one process.
        parallel: Option<NonZeroU32>,
        /// The longest silence from the server. Default 5m.
        timeout: Option<Duration>,
    }

    struct Agent {
        /// What it takes and what it gives. Planners choose by this.
        description: Option<String>,
        /// The start of its system message.
        instructions: Option<String>,
        /// A name under `models`, or provider/model.
        model: Option<String>,
        /// Each a server, or server.pattern.
        tools: Vec<String>,
        /// By server.pattern. They can only tighten the server's rules.
        rules: IndexMap<String, Rule>,
        /// Names or patterns. It sees their descriptions, and loads the ones that it needs.
        skills: Vec<String>,
        /// Skills that it has loaded from the start.
        preload: Vec<String>,
        /// With more skills than this, it searches for them. Default 20.
        max_skills: Option<u32>,
        /// The agents and workflows that it may plan work for.
        delegates: Vec<String>,
        /// Its plan is one step, whose output is the answer.
        route: bool,
        /// What it must use before it answers, in order: plan, a skill, server.tool or {tool, args}; and last, finish.
        must_use: Vec<Short<ToolUse>>,
        /// It may put questions to a person.
        ask_user: bool,
        /// It sees only its own task and inputs, and not the run's request or attachments.
        isolated: bool,
        /// `true` gives it the shared memory. A name gives it one that it shares only with those that name it.
        memory: Option<Flagged>,
        /// With more tools than this, it searches for them. Default 20.
        max_tools: Option<u32>,
        /// A remote agent's URL, or its card's. Further URLs are standbys.
        a2a: Vec<String>,
        /// For `a2a`: a bearer token. Write it as ${NAME}.
        token: Option<String>,
        /// For `a2a`.
        headers: IndexMap<String, String>,
        /// For `a2a`: other hosts that its card and its files may name.
        allow: Vec<String>,
        /// For `a2a`: a PEM file with the authority that signed its certificate.
        ca: Option<String>,
        /// For `a2a`: a PEM file with our certificate and its key, for mutual TLS.
        client_cert: Option<String>,
        /// For `a2a`: how long it may work, leaving out waits for a person. Default 5m.
        timeout: Option<Duration>,
        /// For `a2a`: further tries, each a new remote task.
        retries: u32,
        /// For `a2a`: the agent or workflow that takes over once the retries are spent.
        fallback: Option<String>,
        /// Reachable over A2A and MCP. The entry is, by default.
        expose: Option<bool>,
        /// Summarises its old turns, and the long outputs of steps that it needs.
        summary_model: Option<String>,
        input: Option<Short<Map<String, Value>>>,
        output: Option<Short<Map<String, Value>>>,
        checks: Vec<Check>,
        review: Option<Short<Review>>,
        /// Each file's name, and the template that renders it.
        artifacts: IndexMap<String, String>,
        limits: Limits,
        /// A person approves before it starts.
        approve: bool,
    }

    /// What only the small embedded model needs. No other model is shown it or held to it.
    struct EmbeddedAgent {
        instructions: Option<String>,
        tools: Option<Vec<String>>,
        skills: Option<Vec<String>>,
        preload: Option<Vec<String>>,
        must_use: Option<Vec<Short<ToolUse>>>,
        isolated: Option<bool>,
        output: Option<Short<Map<String, Value>>>,
    }

    struct Workflow {
        /// What it takes and what it gives. Planners choose by this.
        description: Option<String>,
        steps: IndexMap<String, Step>,
        /// Reachable over A2A and MCP. The entry is, by default.
        expose: Option<bool>,
        /// A template for its output. Default: the last step's value.
        result: Option<Value>,
        input: Option<Short<Map<String, Value>>>,
        output: Option<Short<Map<String, Value>>>,
        checks: Vec<Check>,
        review: Option<Short<Review>>,
        /// Each file's name, and the template that renders it.
        artifacts: IndexMap<String, String>,
        limits: Limits,
        /// A person approves before it starts.
        approve: bool,
    }

    /// One of `agent`, `tool`, `emit` and `wait_for`.
    struct Step {
        /// An agent or a workflow.
        agent: Option<String>,
        /// server.tool
        tool: Option<String>,
        /// The name of an event to send, with `args` as its payload.
        emit: Option<String>,
        wait_for: Option<Short<WaitFor>>,
        /// The agent's task, as a template.
        task: Option<String>,
        args: Option<Value>,
        /// Start when these steps have completed. If one did not, this step is skipped.
        needs: Vec<String>,
        /// Start when these steps have ended in any way.
        after: Vec<String>,
        /// A condition. False skips the step.
        when: Option<String>,
        /// An expression for a list, or a list. One task runs for each `item`.
        for_each: Option<Value>,
        checks: Vec<Check>,
        review: Option<Short<Review>>,
        limits: Limits,
        /// A person approves before it starts.
        approve: bool,
        retries: u32,
        /// The agent or workflow that takes over once the retries are spent.
        fallback: Option<String>,
        on_failure: Option<OnFailure>,
        /// Called if the workflow fails after this step has completed.
        undo: Option<ToolUse>,
        /// Makes this step a judge that can send earlier steps back.
        redo: Option<Redo>,
        /// One holder at a time, across all runs.
        lock: Option<String>,
        /// How long to reuse a write-free result for the same input.
        cache: Option<Duration>,
    }

    /// One of `expr`, `grounded`, `tool` and `script`.
    struct Check {
        /// A condition on `output`.
        expr: Option<String>,
        /// Each value here must occur, whole, in the request, a need or a tool result.
        grounded: Option<String>,
        /// server.tool. The check fails if the call does.
        tool: Option<String>,
        /// SKILL/scripts/FILE. The `shell` server runs it with the output on stdin, and it must exit with 0.
        script: Option<String>,
        args: Option<Value>,
        /// What the author is told if it fails.
        message: Option<String>,
    }

    struct Limits {
        /// Input and output together. Default 2,000,000 a run.
        tokens: Option<TokenCount>,
        /// In the currency of the models' prices.
        #[schemars(range(min = 0))]
        cost: Option<f64>,
        /// Time spent in calls. Default 1h a run.
        time: Option<Duration>,
        /// Model calls a task. Default 30.
        turns: Option<NonZeroU64>,
        /// Depth of delegation. Default 3.
        hops: Option<u64>,
        /// Default 1,000 a run.
        tasks: Option<NonZeroU64>,
        /// Tasks at work at once. Default 16 a run.
        parallel: Option<NonZeroU64>,
        /// How long the inbox waits for a person. Default: for ever.
        expiry: Option<Expiry>,
    }

    /// Needed only where the server's own metadata is not enough.
    struct OAuth {
        grant: Option<Grant>,
        client_id: Option<String>,
        /// Write it as ${NAME}.
        client_secret: Option<String>,
        /// The address of a client metadata document, in place of a `client_id`.
        client_metadata_url: Option<String>,
        scopes: Vec<String>,
        /// One login serves every caller.
        shared: bool,
        /// Of the redirect address, http://127.0.0.1:PORT/callback. Default: any.
        port: Option<u16>,
    }

    struct ExpiryByKind {
        approval: Option<Duration>,
        question: Option<Duration>,
        uncertain: Option<Duration>,
    }
}

choices! {
    ToolMode {
        /// The provider's tool calling.
        Native,
        /// Calls held to a JSON schema, for models without tool calling.
        Json
    }
    Rule {
        /// Runs freely, and may be repeated.
        Read,
        /// Runs freely, and is never resent.
        Write,
        /// A person approves each call.
        Ask,
        /// Never offered, never run.
        Deny
    }
    OnFailure {
        /// Cancel the other steps and fail the workflow.
        Fail,
        /// Leave null and go on.
        Continue,
        /// Put it to a person.
        Ask
    }
    Builtin { Files, Sql, Web, Shell,
        /// Those of the Rust program that embeds the cluster.
        Functions }
    Library {
        /// The skills that come with Convoke.
        Starter
    }
    Scope {
        /// One connection for everyone.
        Shared,
        /// One for each run.
        Run,
        /// One for each task.
        Task
    }
    Grant { AuthorizationCode, ClientCredentials }
}

/// A `command`, a `url` or a `builtin`. Entries from other hosts' `mcpServers` can be pasted in.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Server {
    pub(crate) command: Option<String>,
    pub(crate) args: Option<Vec<String>>,
    /// Added to a minimal environment.
    pub(crate) env: Option<IndexMap<String, String>>,
    /// Where the command runs. Default: beside this file.
    pub(crate) cwd: Option<String>,
    /// The server's address or, for `sql`, the database's.
    pub(crate) url: Option<String>,
    /// Other hosts' names for `url`.
    pub(crate) server_url: Option<String>,
    pub(crate) http_url: Option<String>,
    pub(crate) base_url: Option<String>,
    /// http, sse or ws. Default: found by trying.
    #[serde(rename = "type")]
    pub(crate) kind: Option<String>,
    /// Another name for `type`.
    pub(crate) transport: Option<String>,
    pub(crate) headers: Option<IndexMap<String, String>>,
    #[serde(skip_serializing)]
    pub(crate) oauth: Option<OAuth>,
    pub(crate) builtin: Option<Builtin>,
    /// The folder that `files` or `shell` is confined to.
    pub(crate) root: Option<String>,
    /// Gives `files` its `write` and `edit` tools.
    pub(crate) write: Option<bool>,
    /// For `sql`. Default 100.
    pub(crate) max_rows: Option<NonZeroU32>,
    /// For `web`: domains, addresses and networks. Default: every public address.
    pub(crate) allow: Option<Vec<String>>,
    /// For `web`. Default 2 MiB.
    pub(crate) max_bytes: Option<NonZeroU32>,
    /// For `shell`: more folders that commands may read.
    pub(crate) read: Option<Vec<String>>,
    /// For `shell`: commands may use the network.
    pub(crate) network: Option<bool>,
    /// For `shell`: commands run with all of Convoke's own rights.
    pub(crate) unconfined: Option<bool>,
    pub(crate) scope: Option<Scope>,
    /// By tool name, in place of the server's own.
    pub(crate) descriptions: Option<IndexMap<String, String>>,
    /// For each call. Default 120s.
    #[serde(skip_serializing)]
    pub(crate) timeout: Option<Duration>,
    /// How often a read is sent again after a time-out or a lost connection. Default 1.
    pub(crate) repeats: Option<u32>,
    /// By tool name or pattern. The longest match wins.
    pub(crate) rules: Option<IndexMap<String, Rule>>,
    /// Only these tools may be used. The rest are denied.
    pub(crate) include_tools: Option<Vec<String>>,
    /// These tools are denied.
    pub(crate) exclude_tools: Option<Vec<String>>,
    pub(crate) disabled: Option<bool>,
}

/// Whether this is one of the keys that other hosts commonly add to a server.
pub(crate) fn is_foreign(key: &str) -> bool {
    let known = "transporttype name description icon version source gallery dev trust enabled \
                 isactive autoapprove alwaysallow startuptimeoutsec tooltimeoutsec watchpaths";
    known.split(' ').any(|known| known == crate::yaml::plain_key(key))
}

/// Per million tokens.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Price {
    #[schemars(range(min = 0))]
    pub(crate) input: f64,
    #[schemars(range(min = 0))]
    pub(crate) output: f64,
    /// Input read from the provider's cache. Default: as `input`.
    #[schemars(range(min = 0))]
    pub(crate) cached_input: Option<f64>,
    /// Input written to the provider's cache. Default: as `input`, and 1.25 times that on Anthropic.
    #[schemars(range(min = 0))]
    pub(crate) cache_write: Option<f64>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Review {
    /// An agent, or `person`.
    pub(crate) by: String,
    /// The most reviews. Default 2.
    pub(crate) rounds: Option<NonZeroU32>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Redo {
    pub(crate) steps: Vec<String>,
    /// The most verdicts. Default 2.
    pub(crate) rounds: Option<NonZeroU32>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolUse {
    pub(crate) tool: String,
    pub(crate) args: Option<Value>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WaitFor {
    pub(crate) event: String,
    /// Fields of the payload, dotted if nested, and the values that they must have.
    #[serde(rename = "match")]
    pub(crate) fields: Option<Map<String, Value>>,
    pub(crate) timeout: Option<Duration>,
}

// A map, or one word or path that stands for it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum Short<T> {
    Text(String),
    Full(T),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Expiry {
    All(Duration),
    ByKind(ExpiryByKind),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum Flagged {
    // The shape check reads a scalar as the first form that fits it, so `true` arrives here as text.
    Name(String),
    #[expect(dead_code, reason = "for editors")]
    Flag(bool),
}
