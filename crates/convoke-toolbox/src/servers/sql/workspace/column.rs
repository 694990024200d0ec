//! Finds the type of a CSV column from all its cells, and converts them to it.

use super::dates::{self, DateOrder};
use super::numbers::{self, DecimalMark};
use convoke_core::data::text::clip;
use rusqlite::types::{ToSqlOutput, ValueRef};

/// What people and programs write for a missing number or date.
const MISSING: [&str; 10] = ["-", "--", "—", "/", "na", "n/a", "#n/a", "nan", "null", "none"];

#[derive(Clone, Copy)]
pub(super) enum ColumnType {
    Integer(DecimalMark),
    Real(DecimalMark),
    Date(DateOrder),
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
    /// How many cells are dates with the day first, and with the month first.
    dates: [usize; 2],
    depends_on_order: bool,
    /// The first cell that is no number, unless it is a code such as `007`.
    first_word: Option<String>,
}

#[derive(Default)]
struct NumberSurvey {
    count: usize,
    sum: f64,
    has_fraction: bool,
}

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

fn is_missing(cell: &str) -> bool {
    cell.is_empty() || MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

impl ColumnSurvey {
    pub(super) fn add(&mut self, cell: &str) {
        if is_missing(cell) {
            return;
        }
        let readings = MARKS.map(|mark| numbers::parse(cell, mark));
        for (survey, number) in self.numbers.iter_mut().zip(readings) {
            let Some(number) = number else { continue };
            survey.count += 1;
            survey.sum += number.value;
            survey.has_fraction |= number.has_fraction;
            if let Some(unit) = number.unit {
                self.has_mixed_units |= *self.unit.get_or_insert(unit) != unit;
            }
        }
        match readings {
            [Some(point), Some(comma)] => self.depends_on_mark |= point.value != comma.value,
            [None, None] if !cell.bytes().all(|byte| byte.is_ascii_digit()) => {
                self.first_word.get_or_insert_with(|| clip(cell, 40).into());
            }
            _ => {}
        }
        if self.dates.contains(&self.filled) {
            let readings = ORDERS.map(|order| dates::to_iso(cell, order));
            self.depends_on_order |= matches!(&readings, [Some(one), Some(other)] if one != other);
            for (count, date) in self.dates.iter_mut().zip(readings) {
                *count += usize::from(date.is_some());
            }
        }
        self.filled += 1;
    }

    /// Whether the cell is the sum of the cells so far, to within a rounding.
    pub(super) fn sums_to(&self, cell: &str) -> bool {
        self.numbers.iter().zip(MARKS).any(|(survey, mark)| {
            let is_sum = |number: numbers::Number| {
                (number.value - survey.sum).abs() <= 0.011 + survey.sum.abs() * 1e-9
            };
            survey.count > 0 && numbers::parse(cell, mark).is_some_and(is_sum)
        })
    }

    /// The decimal mark, if the cells are numbers under only one.
    pub(super) fn proven_mark(&self) -> Option<DecimalMark> {
        match self.numbers.each_ref().map(|survey| survey.count == self.filled) {
            [true, false] => Some(DecimalMark::Point),
            [false, true] => Some(DecimalMark::Comma),
            _ => None,
        }
    }

    /// The type, and what a reader must know about it. The note continues a sentence that begins with the column's name.
    pub(super) fn conclude(&self, usual_mark: Option<DecimalMark>) -> (ColumnType, Option<String>) {
        let text = |note: &str| (ColumnType::Text, Some(note.to_owned()));
        let numbers = self.numbers.iter().map(|survey| survey.count).max().unwrap_or(0);
        if self.filled == 0 {
            return (ColumnType::Text, None);
        }
        if numbers == self.filled {
            let mark = match self.proven_mark().or(usual_mark) {
                _ if self.has_mixed_units => {
                    return text("is text, because its amounts have different units");
                }
                None if self.depends_on_mark => {
                    return text("is text, because nothing shows whether its `.` or `,` is the decimal mark");
                }
                mark => mark.unwrap_or(DecimalMark::Point),
            };
            let has_fraction = self.numbers[usize::from(mark == DecimalMark::Comma)].has_fraction;
            let kind = if has_fraction { ColumnType::Real(mark) } else { ColumnType::Integer(mark) };
            return (kind, self.unit.map(|unit| format!("holds numbers without their `{unit}`")));
        }
        match self.dates.map(|count| count == self.filled) {
            [true, true] if self.depends_on_order => text(
                "is left as written, because nothing shows whether its dates have the day or the month first",
            ),
            [true, _] => (ColumnType::Date(DateOrder::DayFirst), None),
            [_, true] => (ColumnType::Date(DateOrder::MonthFirst), None),
            _ => match &self.first_word {
                Some(word) if 2 * numbers > self.filled => text(&format!(
                    "is text, because of cells such as `{word}`. It sorts as text, and `sum` reads only each cell's \
                     first digits"
                )),
                None if self.numbers.iter().any(|survey| survey.has_fraction) => {
                    text("is text, because its numbers are not all written in one way")
                }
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
            ColumnType::Date(_) | ColumnType::Text => "TEXT",
        }
    }

    pub(super) fn convert(self, cell: &str) -> ToSqlOutput<'_> {
        let value = match self {
            _ if cell.is_empty() => None,
            ColumnType::Text => Some(cell.into()),
            ColumnType::Date(order) => dates::to_iso(cell, order).map(Into::into),
            ColumnType::Integer(mark) => {
                numbers::parse(cell, mark).map(|number| (number.value as i64).into())
            }
            ColumnType::Real(mark) => numbers::parse(cell, mark).map(|number| number.value.into()),
        };
        value.unwrap_or(ToSqlOutput::Borrowed(ValueRef::Null))
    }
}
