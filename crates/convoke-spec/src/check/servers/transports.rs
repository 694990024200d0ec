//! Checks how an MCP server is reached: by starting a command, at a URL, or as a built-in server.

use crate::check::{Checker, expand_home};
use crate::diagnostic::KeyPath;
use crate::file;
use crate::syntax::yaml::normalize_key;
use convoke_core::config::settings::{
    Builtin, Command, KnowledgeSettings, OAuth, Protocol, RemoteServer, Shell, Transport, WorkspaceAccess,
};
use std::path::PathBuf;

/// The keys that only some kinds of server take.
const KIND_SPECIFIC_KEYS: [&str; 16] = [
    "args",
    "env",
    "cwd",
    "workspace",
    "url",
    "headers",
    "oauth",
    "root",
    "write",
    "embeddings",
    "max_rows",
    "allow",
    "max_bytes",
    "read",
    "network",
    "unconfined",
];

/// A kind of server, by the name that messages use for it, and the [`KIND_SPECIFIC_KEYS`] that it takes.
struct ServerKind {
    name: &'static str,
    keys: &'static [&'static str],
}

impl ServerKind {
    fn of(transport: &Transport) -> ServerKind {
        match transport {
            Transport::Stdio(Command { workspace: Some(_), .. }) => {
                ServerKind { name: "command", keys: &["args", "env", "cwd", "workspace", "network"] }
            }
            Transport::Stdio(_) => ServerKind { name: "command", keys: &["args", "env", "cwd", "workspace"] },
            Transport::Remote(_) => ServerKind { name: "url", keys: &["url", "headers", "oauth"] },
            Transport::Builtin(Builtin::Files { .. }) => {
                ServerKind { name: "files", keys: &["root", "write"] }
            }
            Transport::Builtin(Builtin::Knowledge(_)) => {
                ServerKind { name: "knowledge", keys: &["root", "embeddings"] }
            }
            Transport::Builtin(Builtin::Sql { .. }) => ServerKind { name: "sql", keys: &["url", "max_rows"] },
            Transport::Builtin(Builtin::Web { .. }) => {
                ServerKind { name: "web", keys: &["allow", "max_bytes"] }
            }
            Transport::Builtin(Builtin::Shell(_)) => {
                ServerKind { name: "shell", keys: &["root", "env", "read", "network", "unconfined"] }
            }
            Transport::Builtin(Builtin::Functions(_)) => ServerKind { name: "functions", keys: &[] },
        }
    }
}

impl Checker<'_> {
    /// `variables_are_set` is false if the entry uses an unset variable. The values that could contain it are
    /// then not checked.
    pub(crate) fn build_transport(
        &mut self,
        name: &str,
        raw: &file::McpServer,
        at: &KeyPath,
        variables_are_set: bool,
    ) -> Option<Transport> {
        let url = [&raw.url, &raw.server_url, &raw.http_url, &raw.base_url]
            .into_iter()
            .flatten()
            .map(|url| url.trim())
            .next();
        let transport = match (&raw.command, raw.builtin, url) {
            (Some(program), None, None) => {
                let folder =
                    raw.cwd.as_ref().map_or_else(|| self.folder.into(), |cwd| self.resolve_path(cwd));
                let args = raw.args.iter().flatten().map(|argument| expand_home(argument)).collect();
                let env = env_variables(raw);
                let access =
                    WorkspaceAccess { starts_there: raw.cwd.is_none(), network: raw.network == Some(true) };
                let workspace = if raw.workspace == Some(true) { Some(access) } else { None };
                Transport::Stdio(Command {
                    program: expand_home(program.trim()),
                    args,
                    env,
                    folder,
                    workspace,
                })
            }
            (None, None, Some(url)) => Transport::Remote(self.build_remote(url, raw, at, variables_are_set)),
            (None, Some(builtin), _) => {
                Transport::Builtin(self.build_builtin(builtin, raw, at, variables_are_set))
            }
            _ => {
                self.diagnostics.incomplete(
                    at,
                    format!("the server `{name}` needs one of `command`, `url` and `builtin`"),
                    "Give exactly one.",
                );
                return None;
            }
        };
        self.reject_keys_of_other_servers(raw, &ServerKind::of(&transport), at);
        Some(transport)
    }

    fn reject_keys_of_other_servers(&mut self, raw: &file::McpServer, kind: &ServerKind, at: &KeyPath) {
        let json = serde_json::json!(raw);
        for key in KIND_SPECIFIC_KEYS {
            // Two keys are not serialized. An empty value does not count, because other hosts write `args: []`
            // and `env: {}` on every entry.
            let has_value = match key {
                "oauth" => raw.oauth.is_some(),
                "embeddings" => raw.embeddings.is_some(),
                _ => convoke_core::data::value::leaves(&json[key]).any(|leaf| !leaf.is_null()),
            };
            if has_value && !kind.keys.contains(&key) {
                let message = format!("`{key}` means nothing to a `{}` server", kind.name);
                self.diagnostics.error(&at.key(key).on_key(), message, Some("Remove it.".into()));
            }
        }
    }

    fn build_remote(
        &mut self,
        url: &str,
        raw: &file::McpServer,
        at: &KeyPath,
        variables_are_set: bool,
    ) -> RemoteServer {
        let scheme = url::Url::parse(url).map(|url| url.scheme().to_owned()).unwrap_or_default();
        if variables_are_set && !["http", "https", "ws", "wss"].contains(&scheme.as_str()) {
            self.diagnostics.error(
                &at.key("url"),
                "this is not an http, https, ws or wss URL",
                Some("Write it whole, such as https://example.com/mcp.".into()),
            );
        }
        let protocol =
            if scheme.starts_with("ws") { Some(Protocol::WebSocket) } else { self.resolve_protocol(raw, at) };
        let oauth = self.build_oauth(raw, at);
        RemoteServer { url: url.into(), protocol, headers: raw.headers.clone().unwrap_or_default(), oauth }
    }

    /// Returns `None` if the client is to find the protocol by trying.
    fn resolve_protocol(&mut self, raw: &file::McpServer, at: &KeyPath) -> Option<Protocol> {
        let name = normalize_key(raw.kind.as_ref().or(raw.transport.as_ref())?);
        match name.as_str() {
            "remote" | "auto" => None,
            "http" | "streamablehttp" => Some(Protocol::Http),
            "sse" => Some(Protocol::Sse),
            "ws" | "websocket" => Some(Protocol::WebSocket),
            other => {
                let key = if raw.kind.is_some() { "type" } else { "transport" };
                self.diagnostics.unknown_name(&at.key(key), "transport", other, ["http", "sse", "ws"]);
                None
            }
        }
    }

    fn build_oauth(&mut self, raw: &file::McpServer, at: &KeyPath) -> OAuth {
        let oauth = raw.oauth.as_ref().map(|oauth| OAuth {
            client_id: oauth.client_id.clone(),
            client_secret: oauth.client_secret.clone(),
            client_metadata_url: oauth.client_metadata_url.clone(),
            scopes: oauth
                .scopes
                .iter()
                .flat_map(|scopes| scopes.split_whitespace())
                .map(Into::into)
                .collect(),
            client_credentials: oauth.grant == Some(file::OAuthGrant::ClientCredentials),
            shared: oauth.shared,
            port: oauth.port.unwrap_or(0),
        });
        let oauth = oauth.unwrap_or_default();
        let lacks_secret = oauth.client_credentials && oauth.client_secret.is_none();
        let lacks_id = oauth.client_secret.is_some() && oauth.client_id.is_none();
        if lacks_secret || lacks_id {
            self.diagnostics.incomplete(
                &at.key("oauth"),
                "this needs both `client_id` and `client_secret`",
                "The authorization server issues them.",
            );
        }
        oauth
    }

    fn build_builtin(
        &mut self,
        builtin: file::BuiltinServer,
        raw: &file::McpServer,
        at: &KeyPath,
        variables_are_set: bool,
    ) -> Builtin {
        let count = |count: Option<std::num::NonZeroU32>| count.map(|count| count.get() as usize);
        match builtin {
            file::BuiltinServer::Functions => Builtin::Functions(Vec::new()),
            file::BuiltinServer::Files => {
                let write = raw.write.unwrap_or(raw.root.is_none());
                Builtin::Files { root: self.resolve_root(raw, at, variables_are_set && !write), write }
            }
            file::BuiltinServer::Knowledge => {
                if raw.root.is_none() {
                    self.diagnostics.incomplete(
                        at,
                        "a `knowledge` server needs a `root`",
                        "Name the folder of documents.",
                    );
                }
                let root = self.resolve_root(raw, at, variables_are_set).unwrap_or_default();
                let embeddings = match &raw.embeddings {
                    Some(own) => self.build_embeddings(own, &at.key("embeddings")),
                    None => self.embeddings_for_knowledge.clone(),
                };
                Builtin::Knowledge(Box::new(KnowledgeSettings { root, embeddings }))
            }
            file::BuiltinServer::Web => {
                let allow = raw.allow.clone().unwrap_or_default();
                if variables_are_set {
                    self.check_hosts(&allow, &at.key("allow"));
                }
                if raw.allow.as_ref().is_some_and(Vec::is_empty) {
                    self.diagnostics.error(
                        &at.key("allow"),
                        "this list is empty",
                        Some("Name a domain, or write \"*\" for every public one.".into()),
                    );
                }
                Builtin::Web { allow, max_bytes: count(raw.max_bytes) }
            }
            file::BuiltinServer::Sql => {
                let url = raw.url.as_deref().unwrap_or_default().trim();
                let path = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:")).unwrap_or(url);
                let is_server = ["postgres://", "postgresql://", "mysql://", "mariadb://"]
                    .iter()
                    .any(|scheme| url.starts_with(scheme));
                if variables_are_set && !is_server && path.contains("://") {
                    self.diagnostics.error(
                        &at.key("url"),
                        "this kind of database is not known",
                        Some("Give an SQLite file's path, or a postgres:// or mysql:// URL.".into()),
                    );
                }
                let url = if is_server { url.into() } else { self.resolve_path(path).display().to_string() };
                Builtin::Sql { url: raw.url.is_some().then_some(url), max_rows: count(raw.max_rows) }
            }
            file::BuiltinServer::Shell => {
                let shell = Shell {
                    root: self.resolve_root(raw, at, false),
                    read: raw.read.iter().flatten().map(|folder| self.resolve_path(folder)).collect(),
                    env: env_variables(raw),
                    network: raw.network == Some(true),
                    unconfined: raw.unconfined == Some(true),
                };
                Builtin::Shell(shell)
            }
        }
    }

    /// Checks that each entry of an `allow` list is `*`, a domain, an address or a network.
    pub(crate) fn check_hosts(&mut self, allow: &[String], at: &KeyPath) {
        let is_host = |entry: &str| {
            entry == "*"
                || entry.split('/').next().is_some_and(|address| address.parse::<std::net::IpAddr>().is_ok())
                || url::Host::parse(entry).is_ok()
        };
        for (index, _) in allow.iter().enumerate().filter(|(_, entry)| !is_host(entry.trim())) {
            let help = "Write a domain, an address or a network, with no scheme, port or path: example.com, \
                10.0.0.0/8.";
            self.diagnostics.error(&at.key(index), "this is not a host", Some(help.into()));
        }
    }

    /// `must_exist` is false for a server that writes, because it creates its folder when it starts.
    fn resolve_root(&mut self, raw: &file::McpServer, at: &KeyPath, must_exist: bool) -> Option<PathBuf> {
        let root = self.resolve_path(raw.root.as_ref()?);
        if must_exist && !root.is_dir() {
            self.diagnostics.error(
                &at.key("root"),
                format!("{} is not a folder", root.display()),
                Some("Paths are relative to this file.".into()),
            );
        }
        Some(root)
    }
}

/// A server's `env`. A value that starts with `~/` is a path in the home folder, as it is in a shell.
fn env_variables(raw: &file::McpServer) -> indexmap::IndexMap<String, String> {
    raw.env.iter().flatten().map(|(name, value)| (name.clone(), expand_home(value))).collect()
}
