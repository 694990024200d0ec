//! Remote agents.

use super::Checker;
use crate::diagnostic::At;
use crate::file;
use convoke_core::Millis;
use convoke_core::definition::{Agent, Remote};
use convoke_core::settings::Peer;

const TIMEOUT: Millis = Millis(300_000);
const LOCAL_KEYS: &str = "instructions model tools rules skills preload max_skills delegates route must_use \
    ask_user isolated memory max_tools summary_model";
pub(crate) const PEER_KEYS: &str = "a2a token headers allow ca client_cert timeout retries fallback";

impl Checker<'_> {
    /// Refuses the keys of the other kind of agent.
    pub(super) fn check_kind(&mut self, written: &file::Agent, at: &At) {
        let (keys, why) = match written.a2a.is_empty() {
            true => (PEER_KEYS, "is for an agent with `a2a`"),
            false => (LOCAL_KEYS, "means nothing to a remote agent"),
        };
        for key in keys.split(' ') {
            if key != "a2a" && self.findings.is_written(&at.key(key)) {
                let help = if ["timeout", "retries", "fallback"].contains(&key) {
                    "For a local agent, use `limits.time`, or this key on a step or a model."
                } else {
                    "Remove it."
                };
                self.findings.error(&at.key(key).on_key(), format!("`{key}` {why}"), Some(help.into()));
            }
        }
    }

    pub(super) fn make_remote(&mut self, name: &str, written: &file::Agent, agent: &mut Agent, at: &At) {
        let unusable = self.environment.missing(at);
        for (index, url) in written.a2a.iter().enumerate().filter(|_| unusable.is_none()) {
            self.check_url(url, &at.key("a2a").key(index));
        }
        self.check_hosts(&written.allow, &at.key("allow"));
        let fallback = written.fallback.as_ref().and_then(|other| self.work(other, &at.key("fallback")));
        let path = |path: &Option<String>| path.as_ref().map(|path| self.path(path));
        // The ledger keeps the time, so that it leaves out waits for a person and holds across restarts.
        let timeout = written.timeout.map(|timeout| timeout.0).or(agent.terms.limits.time).unwrap_or(TIMEOUT);
        agent.terms.limits.time = Some(timeout);
        agent.remote = Some(Remote { retries: written.retries, fallback });
        let peer = Peer {
            urls: written.a2a.iter().map(|url| url.trim().into()).collect(),
            token: written
                .token
                .as_ref()
                .filter(|token| !token.trim().is_empty())
                .map(|token| token.trim().trim_start_matches("Bearer ").into()),
            headers: written.headers.clone(),
            allow: written.allow.clone(),
            ca: path(&written.ca),
            client_cert: path(&written.client_cert),
            timeout,
            unusable,
        };
        self.peers.insert(name.into(), peer);
    }
}
