//! Rewrites a date as `2026-01-05`, the only spelling that SQLite's date functions read and that sorts in order.

use super::full_width;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

const CHINESE_NAME_PARTS: [&str; 7] = ["日期", "时间", "時間", "生日", "交易日", "记账日", "到期日"];
const NAME_WORDS: [&str; 5] = ["date", "day", "time", "birthday", "datum"];

/// How to read a date such as `05/01/2026`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

pub(super) const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// A time of day after the date is kept. Returns `None` if the cell is no date.
pub(super) fn to_iso(cell: &str, order: DateOrder) -> Option<String> {
    let cell = &*full_width::to_ascii(cell);
    let (date, time) = match cell.find(':') {
        Some(colon) => {
            let (date, _) = cell[..colon].rsplit_once([' ', 'T'])?;
            (date, Some(&cell[date.len() + 1..]))
        }
        None => (cell, None),
    };
    let mut parts = date.split(['-', '/', '.', ' ', ',', '年', '月', '日']).filter(|part| !part.is_empty());
    let parts = [parts.next()?, parts.next()?, parts.next()?, parts.next().unwrap_or_default()];
    let is_word = |part: &str| part.starts_with(|c: char| c.is_ascii_alphabetic());
    let (year, month, day) = match parts {
        [year, month, day, ""] if year.len() == 4 && !is_word(year) => (year, month, day),
        [month, day, year, ""] if is_word(month) => (year, month, day),
        // Nobody writes the month first with dots.
        [day, month, year, ""] if is_word(month) || date.contains('.') || order == DateOrder::DayFirst => {
            (year, month, day)
        }
        [month, day, year, ""] => (year, month, day),
        _ => return None,
    };
    let year: u32 = year.parse().ok().filter(|year| (1900..2200).contains(year))?;
    let month = month_number(month)?;
    let day: u32 = day.parse().ok().filter(|day| (1..=31).contains(day))?;
    let time = match time {
        Some(time) => format!(" {}", time_of_day(time)?),
        None => String::new(),
    };
    Some(format!("{year}-{month:02}-{day:02}{time}"))
}

/// Rewrites `20260105`.
pub(super) fn digits_to_iso(cell: &str) -> Option<String> {
    if cell.len() != 8 || !cell.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    to_iso(&format!("{}-{}-{}", &cell[..4], &cell[4..6], &cell[6..]), DateOrder::DayFirst)
}

/// Whether Excel would show the number as a date from 1950 to 2099.
pub(super) fn may_be_excel_date(number: f64) -> bool {
    (18_264.0..73_051.0).contains(&number)
}

/// Whether a column with this name is likely to hold dates.
pub(super) fn is_date_name(name: &str) -> bool {
    let name = name.replace("Date", " date").to_lowercase();
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
    // A column such as `date_id` is joined to numbers in other tables.
    if words.ends_with(&["to", "date"]) || words.last().is_some_and(|word| ["id", "key", "no"].contains(word))
    {
        return false;
    }
    CHINESE_NAME_PARTS.iter().any(|part| name.contains(part))
        || words.iter().any(|word| NAME_WORDS.contains(word))
}

pub(super) fn is_year(cell: &str) -> bool {
    matches!(cell.parse(), Ok(1990..=2100))
}

pub(super) fn is_date(cell: &str) -> bool {
    ORDERS.into_iter().any(|order| to_iso(cell, order).is_some())
}

/// Whether the cell is a date such as `5/1/26`, which does not say its century or which part is the year.
pub(super) fn has_short_year(cell: &str) -> bool {
    let date = cell.split(' ').next().unwrap_or_default();
    date.rsplit_once(['-', '/', '.']).is_some_and(|(start, year)| is_date(&format!("{start}/20{year}")))
}

fn month_number(text: &str) -> Option<usize> {
    if let Ok(number) = text.parse() {
        return (1..=12).contains(&number).then_some(number);
    }
    let name = text.to_ascii_lowercase();
    Some(MONTHS.iter().position(|month| name.len() >= 3 && month.starts_with(&name))? + 1)
}

/// `9:05 PM` becomes `21:05`.
fn time_of_day(time: &str) -> Option<String> {
    let (hour, rest) = time.split_once(':')?;
    let hour: u32 = hour.parse().ok().filter(|hour| *hour < 24)?;
    let rest = rest.to_ascii_uppercase();
    Some(match (rest.strip_suffix("AM"), rest.strip_suffix("PM")) {
        (Some(rest), _) => format!("{:02}:{}", hour % 12, rest.trim()),
        (_, Some(rest)) => format!("{:02}:{}", hour % 12 + 12, rest.trim()),
        _ => format!("{hour:02}:{rest}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_become_one() {
        for cell in [
            "2026-01-05",
            "2026/1/5",
            "2026年1月5日",
            "２０２６／１／５",
            "05.01.2026",
            "5-Jan-2026",
            "January 5, 2026",
            "1/5/2026",
        ] {
            assert_eq!(to_iso(cell, DateOrder::MonthFirst).as_deref(), Some("2026-01-05"), "{cell}");
        }
        assert_eq!(to_iso("5/1/2026 9:05 PM", DateOrder::DayFirst).as_deref(), Some("2026-01-05 21:05"));
        for cell in ["1.2.3", "13/13/2026", "010-1234-5678", "12:30"] {
            assert_eq!(to_iso(cell, DateOrder::DayFirst), None, "{cell}");
        }
    }
}
