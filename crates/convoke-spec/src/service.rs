//! The checked settings of `convoke serve` and its triggers. They may hold secrets, so none can be
//! serialized.

use convoke_core::data::template::Template;
use convoke_core::{Millis, Time};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::num::NonZeroU32;
use std::path::PathBuf;

/// The `server` section with its defaults filled in. `file::ServeSettings` documents each key.
#[derive(Clone)]
pub struct ServiceSettings {
    pub listen: String,
    /// The public URL, without a trailing slash.
    pub url: Option<String>,
    pub hosts: Vec<String>,
    pub workers: usize,
    pub queue_size: usize,
    /// How many requests one caller may make, and in what period.
    pub rate: (NonZeroU32, Millis),
    pub drain: Millis,
    pub client_timeout: Millis,
    pub probe: Millis,
    pub allow: Vec<String>,
    pub direct_replies: bool,
    pub jwt: Option<JwtSettings>,
    pub tls: Option<TlsSettings>,
}

impl Default for ServiceSettings {
    fn default() -> ServiceSettings {
        ServiceSettings {
            listen: "127.0.0.1:8700".into(),
            url: None,
            hosts: Vec::new(),
            workers: 256,
            queue_size: 10_000,
            rate: (const { NonZeroU32::new(5_000).expect("not zero") }, Millis(1_000)),
            drain: Millis(20_000),
            client_timeout: Millis(30_000),
            probe: Millis(30_000),
            allow: Vec::new(),
            direct_replies: false,
            jwt: None,
            tls: None,
        }
    }
}

/// How callers' JSON Web Tokens are verified.
#[derive(Clone)]
pub struct JwtSettings {
    pub issuer: String,
    pub audience: String,
    pub keys: JwtKeys,
}

/// The keys that verify a token's signature.
#[derive(Clone)]
pub enum JwtKeys {
    /// A public key, as PEM text.
    Pem(String),
    /// A shared secret.
    Secret(String),
    /// The URL of a JSON Web Key Set.
    JwksUrl(String),
    /// A JSON Web Key Set, as JSON text.
    Jwks(String),
}

/// The paths of the PEM files for HTTPS.
#[derive(Clone, PartialEq, Eq)]
pub struct TlsSettings {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// If this is set, every client must have a certificate from this authority.
    pub client_ca: Option<PathBuf>,
}

/// A rule that starts runs on a schedule or on an event.
#[derive(Clone)]
pub struct Trigger {
    /// The agent or workflow to run.
    pub to: String,
    pub input: Template,
    pub cause: TriggerCause,
}

/// What fires a trigger.
#[derive(Clone)]
pub enum TriggerCause {
    Cron(Box<Schedule>),
    /// An event of this name.
    Event(String),
}

/// A cron schedule in a time zone. Each of its scheduled times is called a tick.
#[derive(Clone)]
pub struct Schedule {
    pub(crate) cron: croner::Cron,
    pub(crate) zone: TimeZone,
    /// The caller that the runs belong to.
    pub caller: String,
    /// Whether the latest tick that passed while no server was running still starts a run.
    pub runs_missed: bool,
    /// Whether a tick starts a run while the trigger's previous run is unfinished.
    pub may_overlap: bool,
}

impl Schedule {
    /// Returns the latest tick at or before `time`, and that tick in RFC 3339 in the trigger's time zone.
    pub fn latest_tick(&self, time: Time) -> Option<(Time, String)> {
        let time =
            Timestamp::from_second(time.0.div_euclid(1_000)).ok()?.to_zoned_datetime(self.zone.clone());
        let tick = self.cron.find_previous_occurrence(&time, true).ok()?;
        Some((Time(tick.timestamp().as_millisecond()), tick.strftime("%FT%T%:z").to_string()))
    }

    /// A text that changes when the schedule does. A trigger whose schedule has changed counts as a new one,
    /// even under the same name.
    pub fn identity(&self) -> String {
        format!("{} {}", self.cron.as_str(), self.zone.iana_name().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ticks of the two days after `from`, as seen by a clock that is read once a minute.
    fn ticks(cron: &str, zone: &str, from: &str) -> Vec<String> {
        let schedule = Schedule {
            cron: cron.parse().unwrap(),
            zone: TimeZone::get(zone).unwrap(),
            caller: String::new(),
            runs_missed: true,
            may_overlap: false,
        };
        let start = from.parse::<Timestamp>().unwrap().as_millisecond();
        let mut seen = Vec::new();
        let mut last = Time(start);
        for (tick, written) in
            (0..2 * 24 * 60).filter_map(|minute| schedule.latest_tick(Time(start + minute * 60_000 + 500)))
        {
            if tick > last {
                last = tick;
                seen.push(written);
            }
        }
        seen
    }

    #[test]
    fn a_daily_tick_comes_once_in_its_zone_whatever_the_clocks_do() {
        assert_eq!(ticks("0 9 * * MON", "Asia/Shanghai", "2026-12-27T00:00Z"), ["2026-12-28T09:00:00+08:00"]);
        assert_eq!(
            ticks("30 1 * * *", "America/New_York", "2026-11-01T00:00Z"),
            ["2026-11-01T01:30:00-04:00", "2026-11-02T01:30:00-05:00"]
        );
        assert_eq!(
            ticks("30 2 * * *", "America/New_York", "2026-03-08T00:00Z"),
            ["2026-03-08T03:00:00-04:00", "2026-03-09T02:30:00-04:00"]
        );
    }
}
