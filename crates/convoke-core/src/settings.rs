//! How to reach models, MCP servers and remote agents. These hold secrets and are read afresh by each
//! process, so none of them can be serialized.

use crate::Millis;
use crate::provider::{Quirks, Wire};
use crate::tool::Rules;
use indexmap::IndexMap;
use serde_json::{Map, Value};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

#[derive(Clone)]
pub struct Model {
    pub wire: Wire,
    pub quirks: Quirks,
    /// The provider's name for it. For the embedded model: empty, a repository or a folder.
    pub model: String,
    pub base_url: String,
    pub api_key: Option<String>,
    /// Where a person would mend the key.
    pub key_source: String,
    pub headers: IndexMap<String, String>,
    /// Merged into each request's body.
    pub extra: Map<String, Value>,
    pub context: Option<u64>,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub price: Option<Price>,
    pub json_tools: bool,
    pub takes_images: bool,
    pub fallback: Option<String>,
    pub retries: u32,
    /// Requests in flight.
    pub parallel: Option<usize>,
    /// The longest silence from the server.
    pub timeout: Millis,
    /// Why it cannot be used, such as an unset variable. This matters only to a run that can reach it.
    pub unusable: Option<String>,
}

/// Per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached_input: f64,
    pub cache_write: f64,
}

#[derive(Clone)]
pub struct Server {
    pub transport: Transport,
    pub scope: Scope,
    pub timeout: Millis,
    pub rules: Rules,
    /// Patterns. A tool that is excluded, or not included, is denied whatever the rules say.
    pub include_tools: Option<Vec<String>>,
    pub exclude_tools: Vec<String>,
    pub repeats: u32,
    /// By tool, in place of the server's own.
    pub descriptions: IndexMap<String, String>,
    /// A hash of its entry in the file.
    pub identity: String,
    /// As for a [`Model`].
    pub unusable: Option<String>,
}

impl Server {
    /// With the defaults.
    pub fn new(transport: Transport) -> Server {
        let (rules, descriptions, identity) = Default::default();
        Server {
            transport,
            scope: Scope::Shared,
            timeout: Millis(120_000),
            rules,
            include_tools: None,
            exclude_tools: Vec::new(),
            repeats: 1,
            descriptions,
            identity,
            unusable: None,
        }
    }
}

/// Who shares a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Shared,
    Run,
    Task,
}

#[derive(Clone)]
pub enum Transport {
    Stdio(Command),
    Remote(Remote),
    Builtin(Builtin),
}

#[derive(Clone)]
pub struct Remote {
    pub url: String,
    /// Found by trying, if `None`.
    pub protocol: Option<Protocol>,
    pub headers: IndexMap<String, String>,
    pub oauth: OAuth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Sse,
    WebSocket,
}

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
    /// Of the login's redirect address. 0 takes any.
    pub port: u16,
}

#[derive(Clone)]
pub struct Command {
    pub program: String,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
    pub folder: PathBuf,
}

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

pub type Returned = Pin<Box<dyn Future<Output = Result<Value, String>> + Send>>;

#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub description: String,
    pub parameters: Map<String, Value>,
    pub read_only: bool,
    pub call: Arc<dyn Fn(Value) -> Returned + Send + Sync>,
}

#[derive(Clone)]
pub struct Shell {
    pub root: PathBuf,
    /// More folders that it may read.
    pub read: Vec<PathBuf>,
    pub env: IndexMap<String, String>,
    pub network: bool,
    pub unconfined: bool,
}

/// A remote agent.
#[derive(Clone)]
pub struct Peer {
    /// The first that is healthy gets new work.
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
