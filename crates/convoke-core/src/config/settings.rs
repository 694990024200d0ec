//! How to reach models, MCP servers and remote agents. These settings hold secrets, so they cannot be
//! serialized, and each process reads them from the cluster file.

use crate::config::provider::{Quirks, Wire};
use crate::config::tool::{Rule, Rules, Tool};
use crate::data::time::Millis;
use indexmap::IndexMap;
use serde_json::{Map, Value};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use wildmatch::WildMatch;

/// The settings of one entry under `models`.
#[derive(Clone)]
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

impl Server {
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
        let is_matched_by = |patterns: &Vec<String>| {
            patterns.iter().any(|pattern| WildMatch::new(pattern.trim()).matches(&self.name.name))
        };
        let is_included =
            server.include_tools.as_ref().is_none_or(is_matched_by) && !is_matched_by(&server.exclude_tools);
        let default_rule = if self.read_only { Rule::Read } else { Rule::Ask };
        let rule = if is_included { server.rules.of(&self.name).unwrap_or(default_rule) } else { Rule::Deny };
        let description = match server.descriptions.get(&self.name.name) {
            Some(text) => text.trim().to_owned(),
            None => self.description,
        };
        Tool { rule, description, repeats: server.repeats, ..self }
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
}

/// An MCP server that is built into Convoke, with its settings.
#[derive(Clone)]
pub enum Builtin {
    Files {
        root: PathBuf,
        write: bool,
    },
    /// `url` is a PostgreSQL or MySQL URL, or an SQLite file's path.
    Sql {
        url: String,
        max_rows: Option<usize>,
    },
    Web {
        allow: Vec<String>,
        max_bytes: Option<usize>,
    },
    Shell(Shell),
    /// Filled in by the program that embeds the cluster.
    Functions(Vec<Function>),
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
    pub root: PathBuf,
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
