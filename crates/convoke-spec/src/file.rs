//! The cluster file as users write it, before any name in it is resolved.
//!
//! These types also generate the file's JSON Schema. Their doc comments are what editors show and what the
//! manual's table of keys is made from, so write them for users. Users' files depend on every key name here.

mod agent;
mod mcp_server;
mod model;
mod outreach;
mod quantities;
mod service;
mod task;
mod workflow;

pub(crate) use agent::*;
pub(crate) use mcp_server::*;
pub(crate) use model::*;
pub use outreach::Language;
pub(crate) use outreach::{Channel, Notify, NotifyFormat, NotifyOn, Platform};
pub(crate) use quantities::{Duration, TokenCount, parse_token_count};
pub use quantities::{DurationError, parse_duration};
pub(crate) use service::*;
pub(crate) use task::*;
pub(crate) use workflow::*;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Defines structs in which every key is optional and any other key is refused. The fields are marked
/// `skip_serializing` so that the schema does not show Rust's default values, which are not the real
/// defaults.
macro_rules! optional_keys {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Default, Deserialize, JsonSchema)]
        $(#[$doc])*
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            $($(#[$field_doc])* #[serde(default, skip_serializing)] pub(crate) $field: $type,)*
        }
    )*};
}

pub(crate) use optional_keys;

optional_keys! {
    /// A team of agents, and the models, tools and skills that they use.
    #[schemars(title = "Convoke cluster")]
    struct ClusterFile {
        /// The version of the file format. The only version is 1, which is the default.
        version: Option<u32>,
        /// The cluster's name. Set it if other projects use the same store. Default: the name of the file's
        /// folder.
        name: Option<String>,
        /// The agent or workflow that receives requests. Default: the only one; with several and no `entry`,
        /// each run needs `--to`.
        entry: Option<String>,
        /// Text that is added to the system message of every local agent.
        constraints: Option<String>,
        /// The IANA time zone, such as `Asia/Shanghai`, of the date that agents are told. If set, triggers
        /// use it too. Default: the machine's time zone.
        timezone: Option<String>,
        /// Models by name, each written as `provider/model`, another entry's name, or a map of model keys. An
        /// agent without `model` uses the entry named `default`, or the only entry.
        models: IndexMap<String, TextOr<Model>>,
        /// The model that turns texts into vectors, for `knowledge` servers and for `recall`: `local`, `provider/model`, a
        /// map of model keys, or `none`. Default: `local` for `knowledge` servers, and none for `recall`.
        embeddings: Option<TextOr<Model>>,
        /// The MCP servers that provide tools, by name.
        mcp_servers: IndexMap<String, McpServer>,
        /// The settings of each thread's private folder.
        workspace: Workspace,
        /// Where to find skills: a folder's path, `{git, ref, path}` or `{builtin: starter}`. The folders
        /// `.agents/skills` and `.claude/skills` are always searched too.
        skills: Vec<TextOr<SkillSource>>,
        /// Agents by name. A name has 1 to 64 letters, digits, `_` or `-`, and cannot be `person`.
        agents: IndexMap<String, Agent>,
        /// Workflows by name. Names follow the same rules as agents' names, and must differ from them.
        workflows: IndexMap<String, Workflow>,
        /// For each agent, keys that replace its own while it runs on the embedded model. This may also be
        /// the path of a YAML file that holds them.
        embedded: Option<TextOr<IndexMap<String, EmbeddedAgent>>>,
        /// The names of variables whose values are not masked, even if they look like secrets.
        #[expect(dead_code, reason = "read from the YAML tree, before variables are expanded")]
        not_secret: Vec<String>,
        /// The limits for each run.
        limits: Limits,
        /// Schedules and events that start runs while `convoke serve` is running, by name.
        triggers: IndexMap<String, Trigger>,
        /// The webhooks that `convoke serve` tells of what waits for a person, or has failed.
        notify: Vec<Notify>,
        /// Bots in Feishu, Lark or Slack that `convoke serve` runs, by name.
        channels: IndexMap<String, Channel>,
        /// The settings of `convoke serve`.
        server: ServeSettings,
    }

    /// The private folder that each thread has for its files.
    struct Workspace {
        /// A folder that each new workspace starts as a copy of. Default: it starts empty.
        seed: Option<String>,
        /// The most that one workspace may hold, such as `500MB` or `2GiB`. Default: 1 GiB.
        max_size: Option<String>,
    }

    /// A source of skills: a folder (`path`), a git repository (`git`) or the starter library (`builtin`).
    struct SkillSource {
        /// The URL of a git repository. Its commit is pinned in `skills.lock`.
        git: Option<String>,
        /// With `git`, the tag, branch or commit to use. Default: the repository's default branch.
        #[serde(rename = "ref")]
        reference: Option<String>,
        /// A folder that is searched for skills at any depth. With `git`, it is a folder inside the
        /// repository, and defaults to the whole repository.
        path: Option<String>,
        /// A library of skills that comes with Convoke.
        builtin: Option<BuiltinSkills>,
    }
}

/// A library of skills that comes with Convoke.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BuiltinSkills {
    /// The starter library. A skill of the same name from any other source takes precedence.
    Starter,
}

// A value that is either a map or a short text that stands for one, such as a name or a path. This is not a
// doc comment, because the type is inlined and the schema would repeat it at every use.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum TextOr<T> {
    Text(String),
    Map(T),
}

// The value of an agent's or a workflow's `approve`.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum Approval {
    Start(bool),
    Of(Approved),
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub(crate) enum Approved {
    Changes,
}

impl Default for Approval {
    fn default() -> Approval {
        Approval::Start(false)
    }
}
