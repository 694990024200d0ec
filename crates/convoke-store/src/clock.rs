//! The current time, and the serde functions that write a time as RFC 3339 text.

use convoke_core::Time;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serializer};

pub fn now() -> Time {
    Time(Timestamp::now().as_millisecond())
}

/// Formats the time in UTC with milliseconds, so that the texts sort in the order of the times.
pub fn rfc3339(time: Time) -> String {
    format!("{:.3}", Timestamp::from_millisecond(time.0).unwrap_or(Timestamp::MAX))
}

pub(crate) fn serialize<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&rfc3339(*time))
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    Ok(Time(Timestamp::deserialize(deserializer)?.as_millisecond()))
}

pub(crate) mod optional {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(time: &Option<Time>, serializer: S) -> Result<S::Ok, S::Error> {
        serde::Serialize::serialize(&time.map(rfc3339), serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
        Ok(Option::<Timestamp>::deserialize(deserializer)?.map(|time| Time(time.as_millisecond())))
    }
}
