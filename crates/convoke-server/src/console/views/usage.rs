//! Runs, tokens and cost: over time in the reader's zone, and by agent, model and person.

use crate::console::page::PageRequest;
use crate::error::{ApiError, Result};
use crate::http::credentials::cookie;
use convoke_core::{Millis, Time};
use convoke_store::{Scope, UsageGroup, UsageTotals};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;
use serde_json::{Value, json};

/// The page's script sets it to the browser's zone.
const ZONE_COOKIE: &str = "convoke_zone";
/// In every zone, each hour and day starts on a multiple of this.
const QUARTER_HOUR: Millis = Millis(900_000);

#[derive(Deserialize)]
struct UsageQuery {
    days: Option<i64>,
}

struct Period {
    start: Time,
    label: String,
}

/// The last 24 hours, or that many days, oldest first.
fn periods(zone: TimeZone, days: i64) -> std::result::Result<Vec<Period>, jiff::Error> {
    let now = Timestamp::now().to_zoned_datetime(zone);
    let period = |back: i64| {
        let start = if days == 1 {
            now.with().minute(0).second(0).subsec_nanosecond(0).build()?.checked_sub(back.hours())?
        } else {
            now.checked_sub(back.days())?.start_of_day()?
        };
        let label = start.strftime(if days == 1 { "%H:00" } else { "%m-%d" }).to_string();
        Ok(Period { start: Time(start.timestamp().as_millisecond()), label })
    };
    (0..if days == 1 { 24 } else { days }).rev().map(period).collect()
}

pub(in crate::console) async fn usage(request: PageRequest) -> Result<Value> {
    request.caller.require_scope(Scope::Read)?;
    let days = request.query::<UsageQuery>()?.days.unwrap_or(30);
    if !(1..=366).contains(&days) {
        return Err(ApiError::usage("`days` is from 1 to 366"));
    }
    let zone = cookie(&request.headers, ZONE_COOKIE)
        .and_then(|name| TimeZone::get(name).ok())
        .unwrap_or_else(TimeZone::system);
    let periods = periods(zone.clone(), days).map_err(ApiError::usage)?;
    let since = periods[0].start;
    let store = &request.service.store;
    let access = request.service.run_access(&request.caller);
    let mut sums = vec![UsageTotals::default(); periods.len()];
    let mut total = UsageTotals::default();
    for (start, part) in store.usage_over_time(&access, since, QUARTER_HOUR).await? {
        sums[periods.partition_point(|period| period.start <= start).saturating_sub(1)] += &part;
        total += &part;
    }
    let mut groups = Vec::new();
    for group in [UsageGroup::Agent, UsageGroup::Model, UsageGroup::Person] {
        let mut rows = store.usage_by(group, &access, since).await?;
        rows.sort_by(|(_, a), (_, b)| {
            b.cost.unwrap_or(0.0).total_cmp(&a.cost.unwrap_or(0.0)).then(b.tokens.cmp(&a.tokens))
        });
        groups.push(rows);
    }
    Ok(json!({
        "days": days,
        "periods": sums,
        "labels": periods.iter().map(|period| &period.label).collect::<Vec<_>>(),
        "zone": zone.iana_name().map_or_else(|| zone.to_offset(Timestamp::now()).to_string(), Into::into),
        "groups": groups,
        "total": total,
    }))
}
