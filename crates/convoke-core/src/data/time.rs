//! Instants and durations as plain numbers. The core has no clock, so the runtime supplies the current time.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops;
use std::time::Duration;

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub i64);

/// A duration in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Millis(pub u64);

impl ops::Add<Millis> for Time {
    type Output = Time;
    fn add(self, length: Millis) -> Time {
        Time(self.0.saturating_add_unsigned(length.0))
    }
}

impl ops::Sub<Millis> for Time {
    type Output = Time;
    fn sub(self, length: Millis) -> Time {
        Time(self.0.saturating_sub_unsigned(length.0))
    }
}

impl Time {
    /// Zero if `earlier` is later, as it can be after the system clock is set back.
    pub fn since(self, earlier: Time) -> Millis {
        Millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl From<Millis> for Duration {
    fn from(length: Millis) -> Duration {
        Duration::from_millis(length.0)
    }
}

impl From<Duration> for Millis {
    fn from(length: Duration) -> Millis {
        Millis(length.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

/// The two largest units, such as `2m 5s`.
impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0 / 1000;
        let pair = |large: u64, unit: &str, small: u64, rest: &str| match small {
            0 => format!("{large}{unit}"),
            _ => format!("{large}{unit} {small}{rest}"),
        };
        f.pad(&match seconds {
            0 => format!("{}ms", self.0),
            1..60 => format!("{}s", (self.0 / 100) as f64 / 10.0),
            60..3600 => pair(seconds / 60, "m", seconds % 60, "s"),
            3600..86400 => pair(seconds / 3600, "h", seconds / 60 % 60, "m"),
            _ => pair(seconds / 86400, "d", seconds / 3600 % 24, "h"),
        })
    }
}
