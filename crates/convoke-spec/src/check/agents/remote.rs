//! Checks remote agents, which are called over A2A.

use crate::check::Checker;
use crate::diagnostic::KeyPath;
use crate::file::{self, LOCAL_AGENT_KEYS, REMOTE_AGENT_KEYS};
use convoke_core::Millis;
use convoke_core::config::definition::{Agent, RemoteAgent};
use convoke_core::config::settings::RemoteAgentSettings;

const DEFAULT_TIMEOUT: Millis = Millis(300_000);

impl Checker<'_> {
    /// Reports a remote agent's keys on a local agent, and the other way round.
    pub(crate) fn reject_keys_of_other_kind(&mut self, raw: &file::Agent, at: &KeyPath) {
        let (keys, reason) = if raw.a2a.is_empty() {
            (REMOTE_AGENT_KEYS, "is for an agent with `a2a`")
        } else {
            (LOCAL_AGENT_KEYS, "means nothing to a remote agent")
        };
        for &key in keys {
            if key != "a2a" && self.diagnostics.is_written(&at.key(key)) {
                let help = if ["timeout", "retries", "fallback"].contains(&key) {
                    "For a local agent, use `limits.time`, or this key on a step or a model."
                } else {
                    "Remove it."
                };
                self.diagnostics.error(&at.key(key).on_key(), format!("`{key}` {reason}"), Some(help.into()));
            }
        }
    }

    /// Marks `agent` as remote. Its connection settings go into `peers` and not into its definition, because
    /// runs store definitions and the settings may hold secrets.
    pub(crate) fn make_remote(&mut self, name: &str, raw: &file::Agent, agent: &mut Agent, at: &KeyPath) {
        let unusable = self.environment.missing(at);
        if unusable.is_none() {
            for (index, url) in raw.a2a.iter().enumerate() {
                self.check_url(url, &at.key("a2a").key(index));
            }
        }
        self.check_hosts(&raw.allow, &at.key("allow"));
        let fallback = raw.fallback.as_ref().and_then(|other| self.resolve_work(other, &at.key("fallback")));
        let path = |path: &Option<String>| path.as_ref().map(|path| self.resolve_path(path));
        // The timeout becomes the task's time limit, which leaves out waits for a person and survives
        // restarts.
        let timeout = raw
            .timeout
            .map(|timeout| timeout.millis)
            .or(agent.contract.limits.time)
            .unwrap_or(DEFAULT_TIMEOUT);
        agent.contract.limits.time = Some(timeout);
        agent.remote = Some(RemoteAgent { retries: raw.retries, fallback });
        let peer = RemoteAgentSettings {
            urls: raw.a2a.iter().map(|url| url.trim().into()).collect(),
            token: raw
                .token
                .as_ref()
                .filter(|token| !token.trim().is_empty())
                .map(|token| token.trim().trim_start_matches("Bearer ").into()),
            headers: raw.headers.clone(),
            allow: raw.allow.clone(),
            ca: path(&raw.ca),
            client_cert: path(&raw.client_cert),
            timeout,
            unusable,
        };
        self.peers.insert(name.into(), peer);
    }
}
