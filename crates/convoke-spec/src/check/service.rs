//! Checks the `server` section, and lists the agents and workflows that are exposed over A2A and MCP.

use crate::check::{Checker, section};
use crate::diagnostic::KeyPath;
use crate::file::{self, parse_duration};
use crate::service::{JwtKeys, JwtSettings, ServiceSettings, TlsSettings};
use convoke_core::Millis;
use std::num::NonZeroU32;

/// A shorter shared secret could be guessed offline from one token.
const MIN_SECRET_BYTES: usize = 32;

/// Parses `100/s`, `600/m` or `50/10s` into a count and a period. A bare number is per second.
fn parse_rate(text: &str) -> Option<(NonZeroU32, Millis)> {
    let (count, period) = text.split_once('/').unwrap_or((text, "s"));
    let period = parse_duration(period).or_else(|_| parse_duration(&format!("1{}", period.trim())));
    Some((count.trim().replace([',', '_'], "").parse().ok()?, period.ok().filter(|period| period.0 > 0)?))
}

impl Checker<'_> {
    /// The agents and workflows that can be called over A2A and MCP, with the entry first.
    pub(crate) fn exposed_names(&self, entry: Option<&str>) -> Vec<String> {
        let agents = self.file.agents.iter().map(|(name, agent)| (name, agent.expose));
        let all = agents.chain(self.file.workflows.iter().map(|(name, workflow)| (name, workflow.expose)));
        let mut names: Vec<_> = all
            .filter(|(name, expose)| expose.unwrap_or(entry == Some(name)))
            .map(|(name, _)| name.clone())
            .collect();
        names.sort_by_key(|name| entry != Some(name));
        names
    }

    pub(crate) fn read_service(&mut self) -> ServiceSettings {
        let raw = &self.file.server;
        let defaults = ServiceSettings::default();
        let at = section("server");
        let count_or =
            |count: Option<NonZeroU32>, default| count.map_or(default, |count| count.get() as usize);
        let millis_or =
            |duration: Option<file::Duration>, default| duration.map_or(default, |duration| duration.millis);
        let rate = raw.rate.as_deref().and_then(parse_rate);
        if raw.rate.is_some() && rate.is_none() {
            let help = "Write it as 100/s, 600/m or 50/10s.";
            self.diagnostics.error(&at.key("rate"), "this is not a rate", Some(help.into()));
        }
        if let Some(url) = &raw.url {
            self.check_url(url, &at.key("url"));
        }
        self.check_hosts(&raw.allow, &at.key("allow"));
        ServiceSettings {
            listen: raw.listen.as_deref().map_or(defaults.listen, |listen| listen.trim().into()),
            url: raw.url.as_ref().map(|url| url.trim().trim_end_matches('/').into()),
            hosts: raw.hosts.iter().map(|host| host.trim().to_lowercase()).collect(),
            workers: count_or(raw.workers, defaults.workers),
            queue_size: count_or(raw.queue_size, defaults.queue_size),
            rate: rate.unwrap_or(defaults.rate),
            drain: millis_or(raw.drain, defaults.drain),
            client_timeout: millis_or(raw.client_timeout, defaults.client_timeout).max(Millis(100)),
            probe: millis_or(raw.probe, defaults.probe).max(Millis(100)),
            allow: raw.allow.clone(),
            direct_replies: raw.direct_replies,
            jwt: raw.jwt.as_ref().and_then(|jwt| self.build_jwt(jwt, &at.key("jwt"))),
            tls: raw.tls.as_ref().and_then(|tls| self.build_tls(tls, &at.key("tls"))),
        }
    }

    pub(crate) fn check_url(&mut self, url: &str, at: &KeyPath) {
        if !url::Url::parse(url.trim()).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            self.diagnostics.error(
                at,
                "this is not an http or https URL",
                Some("Write it whole, such as https://agents.example.com.".into()),
            );
        }
    }

    fn build_jwt(&mut self, raw: &file::Jwt, at: &KeyPath) -> Option<JwtSettings> {
        let trimmed = |text: &Option<String>| text.as_deref().map(|text| text.trim().to_owned());
        let keys = match (trimmed(&raw.key), trimmed(&raw.jwks)) {
            (Some(key), None) if key.contains("-----BEGIN") => Some(JwtKeys::Pem(key)),
            (Some(key), None)
                if self.resolve_path(&key).is_file() || key.ends_with(".pem") || key.starts_with("./") =>
            {
                Some(JwtKeys::Pem(self.read_file(&key, &at.key("key"))?))
            }
            (Some(key), None) if key.len() < MIN_SECRET_BYTES => {
                self.diagnostics.error(
                    &at.key("key"),
                    "this is not a PEM key or a file, and is too short for a secret",
                    Some("A shared secret needs at least 32 bytes.".into()),
                );
                return None;
            }
            (Some(key), None) => Some(JwtKeys::Secret(key)),
            (None, Some(url)) if url.contains("://") => Some(JwtKeys::JwksUrl(url)),
            (None, Some(path)) => Some(JwtKeys::Jwks(self.read_file(&path, &at.key("jwks"))?)),
            _ => None,
        };
        let jwt = match (trimmed(&raw.issuer), trimmed(&raw.audience), keys) {
            (Some(issuer), Some(audience), Some(keys)) => Some(JwtSettings { issuer, audience, keys }),
            _ => None,
        };
        if jwt.is_none() {
            self.diagnostics.incomplete(
                at,
                "this needs `issuer`, `audience`, and one of `key` and `jwks`",
                "Without the first two, a token for another service would pass.",
            );
        }
        jwt
    }

    fn build_tls(&mut self, raw: &file::Tls, at: &KeyPath) -> Option<TlsSettings> {
        let path = |path: &Option<String>| path.as_ref().map(|path| self.resolve_path(path));
        let tls = path(&raw.cert).zip(path(&raw.key)).map(|(cert, key)| TlsSettings {
            cert,
            key,
            client_ca: path(&raw.client_ca),
        });
        if tls.is_none() {
            self.diagnostics.incomplete(at, "this needs `cert` and `key`", "Each is the path of a PEM file.");
        }
        tls
    }
}
