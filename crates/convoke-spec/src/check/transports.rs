//! How a server is reached: by a command, at a URL, or built in.

use super::{Checker, with_home};
use crate::diagnostic::At;
use crate::file;
use crate::yaml::plain_key;
use convoke_core::settings::{Builtin, Command, OAuth, Protocol, Remote, Shell, Transport};
use std::path::PathBuf;

/// Each kind of server, and the keys that only some kinds take.
const KEYS: [(&str, &str); 6] = [
    ("command", "args env cwd"),
    ("url", "url headers oauth"),
    ("files", "root write"),
    ("sql", "url max_rows"),
    ("web", "allow max_bytes"),
    ("shell", "root env read network unconfined"),
];

impl Checker<'_> {
    /// `is_complete` is false while a variable is unset, and then values that may hold it are not judged.
    pub(super) fn transport(
        &mut self,
        name: &str,
        written: &file::Server,
        at: &At,
        is_complete: bool,
    ) -> Option<Transport> {
        let url = [&written.url, &written.server_url, &written.http_url, &written.base_url]
            .into_iter()
            .flatten()
            .map(|url| url.trim())
            .next();
        let (kind, transport) = match (&written.command, written.builtin, url) {
            (Some(program), None, None) => {
                let folder = written.cwd.as_ref().map_or_else(|| self.folder.into(), |cwd| self.path(cwd));
                let args = written.args.iter().flatten().map(|argument| with_home(argument)).collect();
                let env = variables(written);
                (
                    "command",
                    Transport::Stdio(Command { program: with_home(program.trim()), args, env, folder }),
                )
            }
            (None, None, Some(url)) => ("url", Transport::Remote(self.remote(url, written, at, is_complete))),
            (None, Some(builtin), _) => {
                let (kind, builtin) = self.builtin(builtin, written, at, is_complete);
                (kind, Transport::Builtin(builtin))
            }
            _ => {
                self.findings.lacks(
                    at,
                    format!("the server `{name}` needs one of `command`, `url` and `builtin`"),
                    "Give exactly one.",
                );
                return None;
            }
        };
        let given = serde_json::json!(written);
        // Other hosts write `args: []` and `env: {}` on every entry.
        let is_given = |key: &&str| {
            if *key == "oauth" {
                written.oauth.is_some()
            } else {
                convoke_core::value::leaves(&given[key]).any(|leaf| !leaf.is_null())
            }
        };
        let is_own =
            |key: &str| KEYS.iter().any(|(own, keys)| *own == kind && keys.split(' ').any(|own| own == key));
        for key in
            KEYS.iter().flat_map(|(_, keys)| keys.split(' ')).filter(is_given).filter(|key| !is_own(key))
        {
            self.findings.error(
                &at.key(key).on_key(),
                format!("`{key}` means nothing to a `{kind}` server"),
                Some("Remove it.".into()),
            );
        }
        Some(transport)
    }

    fn remote(&mut self, url: &str, written: &file::Server, at: &At, is_complete: bool) -> Remote {
        let scheme = url::Url::parse(url).map(|url| url.scheme().to_owned()).unwrap_or_default();
        if is_complete && !["http", "https", "ws", "wss"].contains(&scheme.as_str()) {
            self.findings.error(
                &at.key("url"),
                "this is not an http, https, ws or wss URL",
                Some("Write it whole, such as https://example.com/mcp.".into()),
            );
        }
        let protocol =
            match written.kind.as_ref().or(written.transport.as_ref()).map(|kind| plain_key(kind)).as_deref()
            {
                _ if scheme.starts_with("ws") => Some(Protocol::WebSocket),
                None | Some("remote" | "auto") => None,
                Some("http" | "streamablehttp") => Some(Protocol::Http),
                Some("sse") => Some(Protocol::Sse),
                Some("ws" | "websocket") => Some(Protocol::WebSocket),
                Some(other) => {
                    self.findings.unknown(
                        &at.key(if written.kind.is_some() { "type" } else { "transport" }),
                        "transport",
                        other,
                        ["http", "sse", "ws"],
                    );
                    None
                }
            };
        let oauth = written.oauth.as_ref().map(|oauth| OAuth {
            client_id: oauth.client_id.clone(),
            client_secret: oauth.client_secret.clone(),
            client_metadata_url: oauth.client_metadata_url.clone(),
            scopes: oauth
                .scopes
                .iter()
                .flat_map(|scopes| scopes.split_whitespace())
                .map(Into::into)
                .collect(),
            client_credentials: oauth.grant == Some(file::Grant::ClientCredentials),
            shared: oauth.shared,
            port: oauth.port.unwrap_or(0),
        });
        let oauth = oauth.unwrap_or_default();
        if oauth.client_credentials && oauth.client_secret.is_none()
            || oauth.client_secret.is_some() && oauth.client_id.is_none()
        {
            self.findings.lacks(
                &at.key("oauth"),
                "this needs both `client_id` and `client_secret`",
                "The authorization server issues them.",
            );
        }
        Remote { url: url.into(), protocol, headers: written.headers.clone().unwrap_or_default(), oauth }
    }

    fn builtin(
        &mut self,
        builtin: file::Builtin,
        written: &file::Server,
        at: &At,
        is_complete: bool,
    ) -> (&'static str, Builtin) {
        let count = |count: Option<std::num::NonZeroU32>| count.map(|count| count.get() as usize);
        match builtin {
            file::Builtin::Functions => ("functions", Builtin::Functions(Vec::new())),
            file::Builtin::Files => {
                let write = written.write == Some(true);
                ("files", Builtin::Files { root: self.root(written, at, is_complete && !write), write })
            }
            file::Builtin::Web => {
                let allow = written.allow.clone().unwrap_or_default();
                if is_complete {
                    self.check_hosts(&allow, &at.key("allow"));
                }
                if written.allow.as_ref().is_some_and(Vec::is_empty) {
                    self.findings.error(
                        &at.key("allow"),
                        "this list is empty",
                        Some("Name a domain, or write \"*\" for every public one.".into()),
                    );
                }
                ("web", Builtin::Web { allow, max_bytes: count(written.max_bytes) })
            }
            file::Builtin::Sql => {
                let url = written.url.as_deref().unwrap_or_default().trim();
                let path = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:")).unwrap_or(url);
                let is_server = ["postgres://", "postgresql://", "mysql://", "mariadb://"]
                    .iter()
                    .any(|scheme| url.starts_with(scheme));
                if written.url.is_none() {
                    self.findings.lacks(
                        at,
                        "`sql` needs a `url`",
                        "Give an SQLite file's path, or a postgres:// or mysql:// URL.",
                    );
                } else if is_complete && !is_server && path.contains("://") {
                    self.findings.error(
                        &at.key("url"),
                        "this kind of database is not known",
                        Some("Give an SQLite file's path, or a postgres:// or mysql:// URL.".into()),
                    );
                }
                (
                    "sql",
                    Builtin::Sql {
                        url: if is_server { url.into() } else { self.path(path).display().to_string() },
                        max_rows: count(written.max_rows),
                    },
                )
            }
            file::Builtin::Shell => {
                let shell = Shell {
                    root: self.root(written, at, false),
                    read: written.read.iter().flatten().map(|folder| self.path(folder)).collect(),
                    env: variables(written),
                    network: written.network == Some(true),
                    unconfined: written.unconfined == Some(true),
                };
                ("shell", Builtin::Shell(shell))
            }
        }
    }

    pub(super) fn check_hosts(&mut self, allow: &[String], at: &At) {
        let is_host = |entry: &str| {
            entry == "*"
                || entry.split('/').next().is_some_and(|address| address.parse::<std::net::IpAddr>().is_ok())
                || url::Host::parse(entry).is_ok()
        };
        for (index, _) in allow.iter().enumerate().filter(|(_, entry)| !is_host(entry.trim())) {
            let help = "Write a domain, an address or a network, with no scheme, port or path: example.com, \
                10.0.0.0/8.";
            self.findings.error(&at.key(index), "this is not a host", Some(help.into()));
        }
    }

    /// A server that writes makes its folder when it starts.
    fn root(&mut self, written: &file::Server, at: &At, must_exist: bool) -> PathBuf {
        let root = self.path(written.root.as_deref().unwrap_or_default());
        if written.root.is_none() {
            self.findings.lacks(at, "this server needs a `root`", "Name the folder that it is confined to.");
        } else if must_exist && !root.is_dir() {
            self.findings.error(
                &at.key("root"),
                format!("{} is not a folder", root.display()),
                Some("Paths are relative to this file.".into()),
            );
        }
        root
    }
}

/// A server's `env`. A value that starts with `~/` is a path in the home folder, as it is in a shell.
fn variables(written: &file::Server) -> indexmap::IndexMap<String, String> {
    written.env.iter().flatten().map(|(name, value)| (name.clone(), with_home(value))).collect()
}
