//! Finds the type of a CSV column from all its cells, and converts them to it.

use super::dates::{self, DateOrder, ORDERS};
use super::full_width;
use super::numbers::{self, DecimalMark, MARKS};
use convoke_core::data::text::clip;
use rusqlite::types::{ToSqlOutput, ValueRef};
use std::collections::HashMap;

/// What people and programs write for a missing number or date.
const MISSING: [&str; 13] =
    ["-", "--", "—", "——", "－", "/", "／", "na", "n/a", "#n/a", "nan", "null", "none"];
const MAX_SPELLINGS: usize = 10_000;

#[derive(Clone, Copy)]
pub(super) enum ColumnType {
    Integer(DecimalMark),
    Real(DecimalMark),
    Date(DateOrder),
    /// Dates such as `20260105`.
    DateInDigits,
    Text,
}

/// What a column's cells have shown so far.
#[derive(Default)]
pub(super) struct ColumnSurvey {
    /// How many cells are neither empty nor a word for a missing value.
    filled: usize,
    /// The cells as numbers with a decimal point, and with a decimal comma.
    numbers: [NumberSurvey; 2],
    /// Whether some cell is a different number under the two marks.
    depends_on_mark: bool,
    /// The sign that the numbers have beside them, such as `¥` or `%`.
    unit: Option<char>,
    has_mixed_units: bool,
    /// Whether some number other than zero has no sign beside it.
    has_bare_number: bool,
    /// The length of the first cell that spelled each value with one decimal, by the value's bits.
    spellings: HashMap<u64, usize>,
    /// A cell such as `2026.10` in a column that also has `2026.1`.
    second_spelling: Option<String>,
    /// How many cells are dates with the day first, and with the month first.
    dates: [usize; 2],
    depends_on_order: bool,
    /// How many cells could be dates such as `20260105`, and how many could be Excel's numbers for dates.
    dates_in_digits: usize,
    excel_dates: usize,
    /// The first cell that is no date.
    first_other: Option<String>,
    /// The first cell that is no number, unless it is a code such as `007`.
    first_word: Option<String>,
    /// The first cell that is no number here, and of which SQLite would read only a part.
    first_cut_amount: Option<String>,
    /// How many cells are in brackets, and whether the first is `(1)`.
    in_brackets: usize,
    starts_list: bool,
}

#[derive(Default)]
struct NumberSurvey {
    count: usize,
    has_fraction: bool,
}

fn is_missing(cell: &str) -> bool {
    cell.is_empty() || MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

impl ColumnSurvey {
    /// Returns the cell's value under each decimal mark, or zero.
    pub(super) fn add(&mut self, cell: &str) -> [f64; 2] {
        if is_missing(cell) {
            return [0.0; 2];
        }
        let readings = MARKS.map(|mark| numbers::parse(cell, mark));
        for (survey, number) in self.numbers.iter_mut().zip(readings) {
            let Some(number) = number else { continue };
            survey.count += 1;
            survey.has_fraction |= number.has_fraction;
            match number.unit {
                Some(unit) => self.has_mixed_units |= *self.unit.get_or_insert(unit) != unit,
                None => self.has_bare_number |= number.value != 0.0,
            }
        }
        match readings {
            [Some(point), Some(comma)] => self.depends_on_mark |= point.value != comma.value,
            [Some(number), None] => self.note_spelling(cell, number.value),
            [None, None] if !cell.bytes().all(|byte| byte.is_ascii_digit()) => {
                self.first_word.get_or_insert_with(|| clip(cell, 40).into());
                if self.first_cut_amount.is_none() && numbers::is_cut_by_sqlite(cell) {
                    self.first_cut_amount = Some(clip(cell, 40).into());
                }
            }
            _ => {}
        }
        if self.dates.contains(&self.filled) {
            let readings = ORDERS.map(|order| dates::to_iso(cell, order));
            self.depends_on_order |= matches!(&readings, [Some(one), Some(other)] if one != other);
            for (count, date) in self.dates.iter_mut().zip(readings) {
                *count += usize::from(date.is_some());
            }
            if !self.dates.contains(&(self.filled + 1)) {
                self.first_other = Some(clip(cell, 40).into());
            }
        }
        if self.dates_in_digits == self.filled && dates::digits_to_iso(cell).is_some() {
            self.dates_in_digits += 1;
        }
        self.excel_dates +=
            usize::from(readings.iter().flatten().any(|number| dates::may_be_excel_date(number.value)));
        self.in_brackets += usize::from(cell.starts_with(['(', '（']));
        self.starts_list |= self.filled == 0 && full_width::to_ascii(cell) == "(1)";
        self.filled += 1;
        readings.map(|number| number.map_or(0.0, |number| number.value))
    }

    fn note_spelling(&mut self, cell: &str, value: f64) {
        let may_be_code = cell.trim_end_matches('0').split_once('.').is_some_and(|(whole, fraction)| {
            fraction.len() == 1 && whole.bytes().all(|byte| byte.is_ascii_digit())
        });
        if may_be_code
            && self.spellings.len() < MAX_SPELLINGS
            && *self.spellings.entry(value.to_bits()).or_insert(cell.len()) != cell.len()
        {
            self.second_spelling.get_or_insert_with(|| cell.into());
        }
    }

    /// Whether there are cells, and all are numbers under the mark.
    pub(super) fn is_numeric(&self, mark: DecimalMark) -> bool {
        self.filled > 0 && self.numbers[usize::from(mark == DecimalMark::Comma)].count == self.filled
    }

    /// The decimal mark, if the cells are numbers under only one.
    pub(super) fn proven_mark(&self) -> Option<DecimalMark> {
        match MARKS.map(|mark| self.is_numeric(mark)) {
            [true, false] => Some(DecimalMark::Point),
            [false, true] => Some(DecimalMark::Comma),
            _ => None,
        }
    }

    /// The type, and what a reader must know about it. The note continues a sentence that begins with the column's name.
    pub(super) fn conclude(
        &self,
        name: &str,
        usual_mark: Option<DecimalMark>,
    ) -> (ColumnType, Option<String>) {
        let text = |note: &str| (ColumnType::Text, Some(note.to_owned()));
        let numbers = self.numbers.iter().map(|survey| survey.count).max().unwrap_or(0);
        if self.filled == 0 {
            return (ColumnType::Text, None);
        }
        if self.dates_in_digits == self.filled && dates::is_date_name(name) {
            return (
                ColumnType::DateInDigits,
                Some("holds dates such as `20260105`, as `2026-01-05`".into()),
            );
        }
        if numbers == self.filled {
            if self.starts_list && self.in_brackets == self.filled {
                return text("is text, because `(1)` may number a list and not be a negative amount");
            }
            if let Some(cell) = &self.second_spelling {
                let short = cell.trim_end_matches('0');
                return text(&format!(
                    "is text, because `{short}` and `{short}0` may be different codes. If they are amounts, cast it to REAL"
                ));
            }
            let mark = match self.proven_mark().or(usual_mark) {
                _ if self.has_mixed_units || self.unit == Some('%') && self.has_bare_number => {
                    return text("is text, because its amounts have different units");
                }
                None if self.depends_on_mark => {
                    return text("is text, because nothing shows whether its `.` or `,` is the decimal mark");
                }
                mark => mark.unwrap_or(DecimalMark::Point),
            };
            let has_fraction = self.numbers[usize::from(mark == DecimalMark::Comma)].has_fraction;
            let kind = if has_fraction { ColumnType::Real(mark) } else { ColumnType::Integer(mark) };
            // Such a column may also hold amounts, as in `sales per day`, so it is not converted.
            if self.excel_dates == self.filled && self.unit.is_none() && dates::is_date_name(name) {
                let note =
                    "may hold Excel's numbers for dates. If so, `date('1899-12-30', N || ' days')` reads one";
                return (kind, Some(note.into()));
            }
            let has_unusual_comma = has_fraction && mark == DecimalMark::Comma && usual_mark.is_none();
            let note = has_unusual_comma.then(|| "is read with `,` as its decimal mark".to_owned());
            return (kind, self.unit.map(|unit| format!("holds numbers without their `{unit}`")).or(note));
        }
        let has_amounts = self.unit.is_some() || self.numbers.iter().any(|survey| survey.has_fraction);
        match self.dates.map(|count| count == self.filled) {
            [true, true] if self.depends_on_order => text(
                "is left as written, because nothing shows whether its dates have the day or the month first",
            ),
            [true, _] => (ColumnType::Date(DateOrder::DayFirst), None),
            [_, true] => (ColumnType::Date(DateOrder::MonthFirst), None),
            _ if self.dates.iter().any(|count| *count > 0) => text(&format!(
                "is left as written, because `{}` is not a date like those above it. Check that its row is data",
                self.first_other.as_deref().unwrap_or_default()
            )),
            _ if self.first_other.as_deref().is_some_and(dates::has_short_year) => {
                text("is left as written, because its dates have no four-digit year. It sorts as text")
            }
            _ => match self.first_cut_amount.as_ref().or(self.first_word.as_ref()) {
                Some(word)
                    if 2 * numbers >= self.filled || self.first_cut_amount.is_some() || has_amounts =>
                {
                    text(&format!(
                        "is text, because of cells such as `{word}`. It sorts as text, and `sum` reads only each cell's \
                     first digits"
                    ))
                }
                None if has_amounts => text("is text, because its numbers are not all written in one way"),
                _ => (ColumnType::Text, None),
            },
        }
    }
}

impl ColumnType {
    pub(super) fn sql_name(self) -> &'static str {
        match self {
            ColumnType::Integer(_) => "INTEGER",
            ColumnType::Real(_) => "REAL",
            ColumnType::Date(_) | ColumnType::DateInDigits | ColumnType::Text => "TEXT",
        }
    }

    pub(super) fn convert(self, cell: &str) -> ToSqlOutput<'_> {
        let value = match self {
            _ if cell.is_empty() => None,
            ColumnType::Text => Some(cell.into()),
            ColumnType::Date(order) => dates::to_iso(cell, order).map(Into::into),
            ColumnType::DateInDigits => dates::digits_to_iso(cell).map(Into::into),
            ColumnType::Integer(mark) => {
                numbers::parse(cell, mark).map(|number| (number.value as i64).into())
            }
            ColumnType::Real(mark) => numbers::parse(cell, mark).map(|number| number.value.into()),
        };
        value.unwrap_or(ToSqlOutput::Borrowed(ValueRef::Null))
    }
}
