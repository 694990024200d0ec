//! The keys of the `mcp_servers` section.

use super::{Duration, Model, TextOr, optional_keys};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;

// Unknown keys are allowed here, so that entries can be pasted in. A server's identity is a fingerprint of
// this struct as JSON, so renaming or adding a serialized field changes the identity of every server.
/// An MCP server, given by one of `command`, `url` and `builtin`. Entries from other hosts' `mcpServers` can
/// be pasted in.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct McpServer {
    /// The program to start, for a server that speaks MCP over stdio.
    pub(crate) command: Option<String>,
    /// The arguments for `command`.
    pub(crate) args: Option<Vec<String>>,
    /// Environment variables for `command` or for the `shell` server. They are added to a minimal
    /// environment, and not to all of Convoke's.
    pub(crate) env: Option<IndexMap<String, String>>,
    /// The folder that `command` runs in. Default: the cluster file's folder.
    pub(crate) cwd: Option<String>,
    /// If true, `command` runs in the thread's workspace, and `{workspace}` in its `args` and `env` stands for
    /// that folder. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) workspace: Option<bool>,
    /// The `http`, `https`, `ws` or `wss` address of a remote server. For `builtin: sql`, it is an SQLite
    /// file's path, or a `postgres://` or `mysql://` URL, and without it the workspace's files are queried.
    pub(crate) url: Option<String>,
    /// Another name for a remote server's `url`, which some other hosts use.
    pub(crate) server_url: Option<String>,
    /// Another name for a remote server's `url`, which some other hosts use.
    pub(crate) http_url: Option<String>,
    /// Another name for a remote server's `url`, which some other hosts use.
    pub(crate) base_url: Option<String>,
    /// The transport of a remote server: `http`, `sse` or `ws`. Default: WebSocket for a `ws` or `wss`
    /// address, and otherwise Streamable HTTP, then legacy SSE.
    #[serde(rename = "type")]
    pub(crate) kind: Option<String>,
    /// Another name for `type`.
    pub(crate) transport: Option<String>,
    /// Extra HTTP headers to send to a remote server.
    pub(crate) headers: Option<IndexMap<String, String>>,
    /// OAuth settings for a remote server. Most servers need none: run `convoke mcp login NAME`.
    #[serde(skip_serializing)]
    pub(crate) oauth: Option<OAuth>,
    /// One of the servers that are built into Convoke.
    pub(crate) builtin: Option<BuiltinServer>,
    /// The folder that the `files` or `shell` server is confined to. Default: the thread's workspace.
    /// For `knowledge`, it is the folder of documents, and is required.
    pub(crate) root: Option<String>,
    /// If true, the `files` server also has the tools `write` and `edit`. Default: true in the workspace,
    /// and false with a `root`.
    pub(crate) write: Option<bool>,
    /// The embedding model of a `knowledge` server, or `none`. Default: the top-level `embeddings`, or else `local`.
    #[serde(skip_serializing)]
    pub(crate) embeddings: Option<TextOr<Model>>,
    /// The most rows that a query on the `sql` server returns. Default: 100 for a model's query, and every
    /// row for a step, a check or an undo.
    pub(crate) max_rows: Option<NonZeroU32>,
    /// The domains, addresses and networks that the `web` server may fetch from. Default: every public
    /// address.
    pub(crate) allow: Option<Vec<String>>,
    /// The size in bytes at which the `web` server cuts off a page, or refuses a document. Default: 2 MiB for a
    /// page, and 32 MiB for a document.
    pub(crate) max_bytes: Option<NonZeroU32>,
    /// Folders that the `shell` server's commands may read, besides `root` and the system's own.
    pub(crate) read: Option<Vec<String>>,
    /// If true, the `shell` server's commands, or a `command` with `workspace`, may use this machine's network.
    /// Default: false, so they reach only their own run's processes.
    pub(crate) network: Option<bool>,
    /// If true, the `shell` server's commands run without a sandbox, with all of Convoke's own rights.
    /// Default: false.
    pub(crate) unconfined: Option<bool>,
    /// Who shares a connection to the server. Default: `shared`. A shell, and a server that works in the
    /// workspace, is never shared between runs.
    pub(crate) scope: Option<ConnectionScope>,
    /// Tool descriptions that replace the server's own, by tool name.
    pub(crate) descriptions: Option<IndexMap<String, String>>,
    /// The time limit for each call, and for starting the server, which always gets at least 15s. Default:
    /// 120s.
    #[serde(skip_serializing)]
    pub(crate) timeout: Option<Duration>,
    /// How many times a read or an idempotent call is resent after a timeout or a lost connection. Default:
    /// 1.
    pub(crate) repeats: Option<u32>,
    /// The rule for each tool, by name or pattern. The longest matching pattern applies.
    pub(crate) rules: Option<IndexMap<String, ToolRule>>,
    /// The only tools that may be used, as names or patterns. The rest are denied, whatever `rules` says.
    /// Default: all tools.
    pub(crate) include_tools: Option<Vec<String>>,
    /// Tools that are denied whatever `rules` says, as names or patterns.
    pub(crate) exclude_tools: Option<Vec<String>>,
    /// If true, the server is left out, and naming one of its tools is an error. Default: false.
    pub(crate) disabled: Option<bool>,
}

optional_keys! {
    /// OAuth settings for a remote MCP server. They are needed only where the server's own metadata is not
    /// enough.
    struct OAuth {
        /// How Convoke gets its tokens. Default: `authorization_code`.
        grant: Option<OAuthGrant>,
        /// The id of a client that is already registered. Default: Convoke registers itself.
        client_id: Option<String>,
        /// The secret that goes with `client_id`. Write it as `${NAME}` to keep it out of the file.
        client_secret: Option<String>,
        /// The URL of a client metadata document. It is used in place of a `client_id`, if the authorization
        /// server supports that.
        client_metadata_url: Option<String>,
        /// The scopes to request. Default: those that the server asks for.
        scopes: Vec<String>,
        /// If true, one login serves every caller. Default: false, so each caller logs in separately.
        shared: bool,
        /// The port of the redirect address, `http://127.0.0.1:PORT/callback`. Default: any free port.
        port: Option<u16>,
    }
}

/// How Convoke gets OAuth tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OAuthGrant {
    /// A person logs in with a browser, by running `convoke mcp login`.
    AuthorizationCode,
    /// Convoke signs in as itself with `client_id` and `client_secret`, and no person is involved.
    ClientCredentials,
}

/// An MCP server that is built into Convoke.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BuiltinServer {
    /// Reads, lists and searches the files under `root` or in the workspace, and may change them.
    Files,
    /// Searches the documents under `root` by words and by meaning, and returns passages to cite.
    Knowledge,
    /// Runs read-only queries on the SQLite, PostgreSQL or MySQL database at `url`, or on the workspace's files.
    Sql,
    /// Fetches web pages, and returns them as Markdown.
    Web,
    /// Runs shell commands and skills' scripts in a sandbox, in the folder `root` or the workspace.
    Shell,
    /// Offers the functions of a Rust program that uses Convoke as a library.
    Functions,
}

/// Who shares a connection to an MCP server.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ConnectionScope {
    /// All runs share one connection.
    Shared,
    /// Each run has its own connection.
    Run,
    /// Each task has its own connection.
    Task,
}

/// Whether a tool may be called, and whether a call is safe to repeat.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolRule {
    /// The tool runs without approval, and a call that gets no reply may be resent.
    Read,
    /// The tool runs without approval. If a call gets no reply, a person decides whether to resend it.
    Write,
    /// A person must approve each call, which is then treated as a `write`.
    Ask,
    /// The tool is not offered to models, and never runs.
    Deny,
}
