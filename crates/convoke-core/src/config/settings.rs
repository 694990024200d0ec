//! How to reach models, MCP servers and remote agents. These settings hold secrets, so they cannot be
//! serialized, and each process reads them from the cluster file.

use crate::config::provider::{Quirks, Wire};
use crate::config::tool::{RUN_COMMAND, Rule, Rules, Tool};
use crate::data::time::Millis;
use indexmap::IndexMap;
use serde_json::{Map, Value};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use wildmatch::WildMatch;

/// The settings of one entry under `models`.
#[derive(Clone, PartialEq)]
pub struct Model {
    pub wire: Wire,
    pub quirks: Quirks,
    /// The provider's name for it. For the embedded model: empty, a repository or a folder.
    pub model: String,
    pub base_url: String,
    pub api_key: Option<String>,
    /// Where the key comes from, so that an error can tell a person what to fix.
    pub key_source: String,
    pub headers: IndexMap<String, String>,
    /// Merged into each request's body.
    pub extra: Map<String, Value>,
    pub context: Option<u64>,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub price: Option<Price>,
    /// Whether it has `tool_mode: json`.
    pub json_tools: bool,
    pub takes_images: bool,
    pub fallback: Option<String>,
    pub retries: u32,
    /// The most requests that may be in flight at once.
    pub parallel: Option<usize>,
    /// How long the server may stay silent.
    pub timeout: Millis,
    /// Why it cannot be used, such as an unset variable. This matters only to a run that can reach it.
    pub unusable: Option<String>,
}

/// A model's prices per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached_input: f64,
    pub cache_write: f64,
}

/// The settings of one entry under `mcp_servers`.
#[derive(Clone)]
pub struct Server {
    pub transport: Transport,
    pub scope: Scope,
    pub timeout: Millis,
    pub rules: Rules,
    /// Patterns. A tool that is excluded, or not included, is denied whatever the rules say.
    pub include_tools: Option<Vec<String>>,
    pub exclude_tools: Vec<String>,
    /// How often a repeatable call is sent again after a time-out or a lost connection.
    pub repeats: u32,
    /// Descriptions that replace the server's own, by tool name.
    pub descriptions: IndexMap<String, String>,
    /// A hash of its entry in the file.
    pub identity: String,
    /// As for a [`Model`].
    pub unusable: Option<String>,
}

/// The top-level `workspace` key.
#[derive(Clone)]
pub struct WorkspaceSettings {
    /// The folder that each new workspace starts as a copy of.
    pub seed: Option<PathBuf>,
    pub max_bytes: u64,
}

impl Default for WorkspaceSettings {
    fn default() -> WorkspaceSettings {
        WorkspaceSettings { seed: None, max_bytes: 1 << 30 }
    }
}

impl Server {
    pub fn uses_workspace(&self) -> bool {
        match &self.transport {
            Transport::Stdio(command) => command.workspace.is_some(),
            Transport::Builtin(Builtin::Files { root, .. } | Builtin::Shell(Shell { root, .. })) => {
                root.is_none()
            }
            Transport::Builtin(Builtin::Sql { url, .. }) => url.is_none(),
            _ => false,
        }
    }

    pub fn knowledge(&self) -> Option<&KnowledgeSettings> {
        if let Transport::Builtin(Builtin::Knowledge(settings)) = &self.transport {
            Some(settings)
        } else {
            None
        }
    }

    pub fn is_shell(&self) -> bool {
        matches!(self.transport, Transport::Builtin(Builtin::Shell(_)))
    }

    /// Whether it works with a run's own workspace, network or processes, so that runs cannot share a connection.
    pub fn belongs_to_run(&self) -> bool {
        self.uses_workspace() || self.is_shell()
    }

    /// A server with the default settings.
    pub fn new(transport: Transport) -> Server {
        Server {
            transport,
            scope: Scope::Shared,
            timeout: Millis(120_000),
            rules: Rules::default(),
            include_tools: None,
            exclude_tools: Vec::new(),
            repeats: 1,
            descriptions: IndexMap::new(),
            identity: String::new(),
            unusable: None,
        }
    }
}

impl Tool {
    /// Applies what the cluster file says about the tool's server: its rules, descriptions and repeats.
    pub fn with_settings(self, server: &Server) -> Tool {
        let is_sandboxed = match &server.transport {
            Transport::Builtin(Builtin::Shell(shell)) => !shell.network && !shell.unconfined,
            transport => matches!(transport, Transport::Builtin(_)),
        };
        let mut tool = Tool {
            in_workspace: server.uses_workspace(),
            is_shell: server.is_shell(),
            is_confined: is_sandboxed && server.uses_workspace(),
            is_files: matches!(server.transport, Transport::Builtin(Builtin::Files { .. })),
            ..self
        };
        let is_matched_by = |patterns: &Vec<String>, name: &str| {
            patterns.iter().any(|pattern| WildMatch::new(pattern.trim()).matches(name))
        };
        let is_excluded = is_matched_by(&server.exclude_tools, &tool.name.name)
            || tool.starts_process() && is_matched_by(&server.exclude_tools, RUN_COMMAND)
            || server
                .include_tools
                .as_ref()
                .is_some_and(|included| !is_matched_by(included, &tool.name.name));
        tool.rule = match tool.rule_in(&server.rules) {
            _ if is_excluded => Rule::Deny,
            Some(rule) => rule,
            None if tool.read_only => Rule::Read,
            None if tool.affects_only_its_run() => Rule::Write,
            None => Rule::Ask,
        };
        if let Some(text) = server.descriptions.get(&tool.name.name) {
            tool.description = text.trim().to_owned();
        }
        Tool { repeats: server.repeats, ..tool }
    }
}

/// Who shares one connection to a server: all runs, the tasks of one run, or nobody.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Shared,
    Run,
    Task,
}

/// How an MCP server is reached.
#[derive(Clone)]
pub enum Transport {
    Stdio(Command),
    Remote(RemoteServer),
    Builtin(Builtin),
}

/// An MCP server that is reached over the network.
#[derive(Clone)]
pub struct RemoteServer {
    pub url: String,
    /// If `None`, the client detects it.
    pub protocol: Option<Protocol>,
    pub headers: IndexMap<String, String>,
    pub oauth: OAuth,
}

/// The network protocol of a remote MCP server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Sse,
    WebSocket,
}

/// How to sign in to a remote MCP server.
#[derive(Clone, Default)]
pub struct OAuth {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    pub scopes: Vec<String>,
    /// Convoke signs in as itself, with no person.
    pub client_credentials: bool,
    /// One person's login serves every caller.
    pub shared: bool,
    /// The port of the login's redirect address. 0 picks any free port.
    pub port: u16,
}

/// The process to start for an MCP server on standard input and output.
#[derive(Clone)]
pub struct Command {
    pub program: String,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
    pub folder: PathBuf,
    pub workspace: Option<WorkspaceAccess>,
}

/// How a [`Command`] is given the workspace.
#[derive(Clone, Copy)]
pub struct WorkspaceAccess {
    /// Whether it starts in the workspace, and not in the command's `folder`.
    pub starts_there: bool,
    /// Whether it has this machine's network, and not the run's own.
    pub network: bool,
}

/// An MCP server that is built into Convoke, with its settings. Without a `root` or a `url`, it works in the
/// workspace.
#[derive(Clone)]
pub enum Builtin {
    Files {
        root: Option<PathBuf>,
        write: bool,
    },
    /// `url` is a PostgreSQL or MySQL URL, or an SQLite file's path.
    Sql {
        url: Option<String>,
        max_rows: Option<usize>,
    },
    Web {
        allow: Vec<String>,
        max_bytes: Option<usize>,
    },
    Knowledge(Box<KnowledgeSettings>),
    Shell(Shell),
    /// Filled in by the program that embeds the cluster.
    Functions(Vec<Function>),
}

/// The settings of the built-in `knowledge` server.
#[derive(Clone)]
pub struct KnowledgeSettings {
    pub root: PathBuf,
    /// Without one, it searches by words alone.
    pub embeddings: Option<Model>,
}

/// What a [`Function`] returns. The error is the text that its caller is shown.
pub type FunctionFuture = Pin<Box<dyn Future<Output = Result<Value, String>> + Send>>;

/// A Rust function that an embedding program offers as a tool.
#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub description: String,
    pub parameters: Map<String, Value>,
    pub read_only: bool,
    pub call: Arc<dyn Fn(Value) -> FunctionFuture + Send + Sync>,
}

/// The settings of the built-in `shell` server and its sandbox.
#[derive(Clone)]
pub struct Shell {
    pub root: Option<PathBuf>,
    /// More folders that it may read.
    pub read: Vec<PathBuf>,
    pub env: IndexMap<String, String>,
    pub network: bool,
    pub unconfined: bool,
}

/// How to reach a remote agent over A2A.
#[derive(Clone)]
pub struct RemoteAgentSettings {
    /// The first healthy address gets new work.
    pub urls: Vec<String>,
    pub token: Option<String>,
    pub headers: IndexMap<String, String>,
    /// Other hosts that its card and its files may name.
    pub allow: Vec<String>,
    /// PEM files: the authority to trust, and our own certificate with its key.
    pub ca: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub timeout: Millis,
    /// As for a [`Model`].
    pub unusable: Option<String>,
}
