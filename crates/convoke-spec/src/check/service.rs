//! The `server` and `triggers` sections, and what is exposed.

use super::templates::Visible;
use super::{Checker, section};
use crate::diagnostic::At;
use crate::file::{self, Tick};
use crate::service::{Cause, Jwt, Keys, Schedule, Service, Tls, Trigger};
use convoke_core::Millis;
use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde_json::Value;
use std::num::NonZeroU32;

/// Less than this can be guessed offline from one token.
const SECRET_BYTES: usize = 32;

fn rate(text: &str) -> Option<(NonZeroU32, Millis)> {
    let (count, period) = text.split_once('/').unwrap_or((text, "s"));
    let period =
        crate::parse_duration(period).or_else(|_| crate::parse_duration(&format!("1{}", period.trim())));
    Some((count.trim().replace([',', '_'], "").parse().ok()?, period.ok().filter(|period| period.0 > 0)?))
}

impl Checker<'_> {
    pub(super) fn exposed(&self, entry: Option<&str>) -> Vec<String> {
        let agents = self.file.agents.iter().map(|(name, agent)| (name, agent.expose));
        let all = agents.chain(self.file.workflows.iter().map(|(name, workflow)| (name, workflow.expose)));
        let mut names: Vec<_> = all
            .filter(|(name, expose)| expose.unwrap_or(entry == Some(name)))
            .map(|(name, _)| name.clone())
            .collect();
        names.sort_by_key(|name| entry != Some(name));
        names
    }

    /// An error where it names a variable that is not set, which matters only to `serve`.
    pub(super) fn read_service(&mut self) -> Result<Service, String> {
        let (written, usual, at) = (&self.file.server, Service::default(), section("server"));
        self.environment.missing(&at).map_or(Ok(()), Err)?;
        let count = |count: Option<NonZeroU32>, usual| count.map_or(usual, |count| count.get() as usize);
        let length = |length: Option<file::Duration>, usual| length.map_or(usual, |length| length.0);
        let rate = written.rate.as_ref().and_then(|text| {
            rate(text).or_else(|| {
                self.findings.error(
                    &at.key("rate"),
                    "this is not a rate",
                    Some("Write it as 100/s, 600/m or 50/10s.".into()),
                );
                None
            })
        });
        written.url.iter().for_each(|url| self.check_url(url, &at.key("url")));
        self.check_hosts(&written.allow, &at.key("allow"));
        Ok(Service {
            listen: written.listen.as_deref().map_or(usual.listen, |listen| listen.trim().into()),
            url: written.url.as_ref().map(|url| url.trim().trim_end_matches('/').into()),
            hosts: written.hosts.iter().map(|host| host.trim().to_lowercase()).collect(),
            workers: count(written.workers, usual.workers),
            queue_size: count(written.queue_size, usual.queue_size),
            rate: rate.unwrap_or(usual.rate),
            drain: length(written.drain, usual.drain),
            client_timeout: length(written.client_timeout, usual.client_timeout).max(Millis(100)),
            probe: length(written.probe, usual.probe).max(Millis(100)),
            allow: written.allow.clone(),
            direct_replies: written.direct_replies,
            jwt: written.jwt.as_ref().and_then(|jwt| self.jwt(jwt, &at.key("jwt"))),
            tls: written.tls.as_ref().and_then(|tls| self.tls(tls, &at.key("tls"))),
        })
    }

    pub(super) fn check_url(&mut self, url: &str, at: &At) {
        if !url::Url::parse(url.trim()).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            self.findings.error(
                at,
                "this is not an http or https URL",
                Some("Write it whole, such as https://agents.example.com.".into()),
            );
        }
    }

    fn jwt(&mut self, written: &file::Jwt, at: &At) -> Option<Jwt> {
        let trimmed = |text: &Option<String>| text.as_deref().map(|text| text.trim().to_owned());
        let keys = match (trimmed(&written.key), trimmed(&written.jwks)) {
            (Some(key), None) if key.contains("-----BEGIN") => Some(Keys::Pem(key)),
            (Some(key), None)
                if self.path(&key).is_file() || key.ends_with(".pem") || key.starts_with("./") =>
            {
                Some(Keys::Pem(self.read(&key, &at.key("key"))?))
            }
            (Some(key), None) if key.len() < SECRET_BYTES => {
                self.findings.error(
                    &at.key("key"),
                    "this is not a PEM key or a file, and is too short for a secret",
                    Some("A shared secret needs at least 32 bytes.".into()),
                );
                return None;
            }
            (Some(key), None) => Some(Keys::Secret(key)),
            (None, Some(url)) if url.contains("://") => Some(Keys::SetAt(url)),
            (None, Some(path)) => Some(Keys::Set(self.read(&path, &at.key("jwks"))?)),
            _ => None,
        };
        let jwt = (|| {
            Some(Jwt {
                issuer: trimmed(&written.issuer)?,
                audience: trimmed(&written.audience)?,
                keys: keys?,
            })
        })();
        if jwt.is_none() {
            self.findings.lacks(
                at,
                "this needs `issuer`, `audience`, and one of `key` and `jwks`",
                "Without the first two, a token for another service would pass.",
            );
        }
        jwt
    }

    fn tls(&mut self, written: &file::Tls, at: &At) -> Option<Tls> {
        let path = |path: &Option<String>| path.as_ref().map(|path| self.path(path));
        let tls = path(&written.cert).zip(path(&written.key)).map(|(cert, key)| Tls {
            cert,
            key,
            client_ca: path(&written.client_ca),
        });
        if tls.is_none() {
            self.findings.lacks(at, "this needs `cert` and `key`", "Each is the path of a PEM file.");
        }
        tls
    }

    pub(super) fn read_triggers(&mut self, entry: Option<&str>) -> IndexMap<String, Trigger> {
        let file = self.file;
        let read = |(name, written): (&String, _)| {
            Some((name.clone(), self.trigger(written, entry, &section("triggers").key(name))?))
        };
        file.triggers.iter().filter_map(read).collect()
    }

    fn trigger(&mut self, written: &file::Trigger, entry: Option<&str>, at: &At) -> Option<Trigger> {
        let for_cron = written.timezone.is_some()
            || written.caller.is_some()
            || written.missed.is_some()
            || written.overlap.is_some();
        let (cause, sees, usual) = match (&written.cron, &written.event) {
            (Some(cron), None) => (
                self.schedule(cron, written, at).map(|schedule| Cause::Cron(schedule.into())),
                "time",
                Value::Null,
            ),
            (None, Some(event)) if !for_cron => {
                if is_of_journal(event) {
                    let message =
                        format!("`{}` is an event of the journal, and those start no trigger", event.trim());
                    let help = "A trigger hears only what is sent by an `emit` step, `convoke emit` or POST /v1/events.";
                    self.findings.warn(&at.key("event"), message, Some(help.into()));
                }
                (Some(Cause::Event(event.trim().into())), "event", "{{ event }}".into())
            }
            _ => {
                self.findings.lacks(
                    at,
                    "a trigger is one of `cron` and `event`",
                    "Give exactly one. `timezone`, `caller`, `missed` and `overlap` go with `cron`.",
                );
                return None;
            }
        };
        let input =
            self.template(written.input.as_ref().unwrap_or(&usual), &at.key("input"), &Visible::only(sees));
        let Some(to) = written.to.as_deref().or(entry) else {
            self.findings.lacks(at, "this trigger needs `to`", "Name an agent or a workflow.");
            return None;
        };
        let to = self.work(to, &at.key("to"))?.label();
        let is_fixed = input.names().is_ok_and(|names| names.is_empty());
        if let Some(Err(fault)) =
            self.definitions.input_of(&to).filter(|_| is_fixed).map(|schema| schema.check(&input.0))
        {
            self.findings.error(
                &at.key("input"),
                format!("this does not fit the input of `{to}`: {fault}"),
                None,
            );
        }
        if input.0.is_null()
            && self.definitions.agents.contains_key(&to)
            && self.definitions.input_of(&to).is_none()
        {
            self.findings.lacks(
                at,
                "this trigger needs `input`",
                format!("Give the request that `{to}` is to get."),
            );
        }
        Some(Trigger { to, input, cause: cause? })
    }

    fn schedule(&mut self, cron: &str, written: &file::Trigger, at: &At) -> Option<Schedule> {
        let help = "Write minute, hour, day, month and weekday, as in \"0 9 * * MON\".";
        let cron = cron
            .trim()
            .parse::<croner::Cron>()
            .and_then(|cron| cron.find_next_occurrence(&jiff::ZonedDateTime::now(), false).map(|_| cron));
        let cron = cron.map_err(|error| {
            self.findings.error(
                &at.key("cron"),
                format!("this schedule cannot be used: {error}"),
                Some(help.into()),
            )
        });
        let zone = match &written.timezone {
            Some(name) => self.timezone(name, &at.key("timezone")),
            None => Some(self.timezone.clone().unwrap_or(TimeZone::UTC)),
        };
        Some(Schedule {
            cron: cron.ok()?,
            zone: zone?,
            caller: written.caller.as_deref().unwrap_or(crate::LOCAL).trim().into(),
            runs_missed: written.missed != Some(Tick::Skip),
            may_overlap: written.overlap == Some(Tick::Run),
        })
    }
}

/// Whether it names one of the journal's events, or the end of a run as people would guess it.
fn is_of_journal(event: &str) -> bool {
    let name = event.trim().to_lowercase().replace(['.', '-', ' '], "_");
    let is_type = |name: &str| {
        let unknown = |error: serde_json::Error| error.to_string().starts_with("unknown variant");
        !serde_json::from_value::<convoke_core::Event>(serde_json::json!({"type": name})).is_err_and(unknown)
    };
    let state = name.strip_prefix("run_").or(name.strip_prefix("task_"));
    is_type(&name)
        || state.is_some_and(|state| state == "ended" || state.parse::<convoke_core::State>().is_ok())
}
