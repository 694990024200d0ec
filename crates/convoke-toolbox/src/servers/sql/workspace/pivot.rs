//! Reads the header that pandas writes for a pivot table. It has a row for each level of the columns' names, and then
//! a row that names only the first columns, which are the index.

use super::{dates, numbers, two_rows};
use convoke_documents::Row;
use std::collections::HashSet;
use std::ops::Range;

const MAX_LEVELS: usize = 4;
/// A row with one of these names holds labels, even if they are numbers.
const PERIODS: [&str; 14] = [
    "year", "quarter", "month", "week", "day", "hour", "年", "年份", "年度", "季度", "月", "月份", "周", "日",
];
/// Apart from a year, a larger number is more likely an amount.
const MAX_NUMBER_AS_LABEL: u8 = 53;
/// The first labels of `describe()`, whose later ones are percentages.
pub(super) const DESCRIBE_LABELS: [&str; 3] = ["count", "mean", "std"];

/// If `rows` start with such a header, returns the columns' names and how many rows it has.
pub(super) fn names(rows: &[Row]) -> Option<(Vec<String>, usize)> {
    headers_by_shape(rows).filter(PivotHeader::has_levels).find_map(|header| {
        let names = header.names();
        let are_distinct = HashSet::<_>::from_iter(&names).len() == names.len();
        are_distinct.then_some((names, header.levels.len() + 1))
    })
}

/// If `rows` start with only the shape of such a header, returns the row that would name its index.
pub(super) fn possible_index_row(rows: &[Row]) -> Option<&Row> {
    headers_by_shape(rows).next().map(|header| header.index)
}

fn headers_by_shape(rows: &[Row]) -> impl Iterator<Item = PivotHeader<'_>> {
    (2..=MAX_LEVELS).filter_map(|count| {
        let (levels, rest) = rows.split_at_checked(count)?;
        let (index, data) = rest.split_first()?;
        let width = levels.iter().map(Row::width).max()?;
        let header = PivotHeader { levels, index, width };
        header.has_shape(data).then_some(header)
    })
}

struct PivotHeader<'a> {
    levels: &'a [Row],
    index: &'a Row,
    width: usize,
}

impl<'a> PivotHeader<'a> {
    /// The positions of the columns that are not the index.
    fn values(&self) -> Range<usize> {
        self.index.width()..self.width
    }

    /// A level may have a name of its own, which stands over the index.
    fn name_of<'r>(&self, level: &'r Row) -> Option<&'r str> {
        (0..self.index.width()).map(|position| level.cell(position)).find(|cell| !cell.is_empty())
    }

    fn has_shape(&self, data: &[Row]) -> bool {
        let values = self.values();
        let is_like_index = |row: &Row| row.width() == values.start && row.filled().count() == values.start;
        let has_numbers =
            data.iter().any(|row| values.clone().any(|position| numbers::is_number(row.cell(position))));
        let starts_with_label = |level: &Row| !level.cell(values.start).is_empty();
        is_like_index(self.index)
            && !self.index.filled().any(numbers::is_number)
            // Several such rows are the headings of sections.
            && !data.iter().any(is_like_index)
            && has_numbers
            && self.levels.iter().all(starts_with_label)
            && !self.levels[0].filled().any(two_rows::is_caption)
    }

    fn labels(&self, level: &'a Row) -> impl Iterator<Item = &'a str> {
        self.values().map(|position| level.cell(position))
    }

    fn repeats_label(&self, level: &'a Row) -> bool {
        let mut seen = HashSet::new();
        self.labels(level).any(|label| !label.is_empty() && !seen.insert(label))
    }

    fn is_period(&self, level: &Row) -> bool {
        self.name_of(level).is_some_and(|name| PERIODS.contains(&&*name.to_lowercase()))
    }

    /// Whether the level has no amounts. With `may_have_numbers`, years and small numbers are not amounts.
    fn has_only_labels(&self, level: &'a Row, may_have_numbers: bool) -> bool {
        let is_label = |cell: &str| {
            let is_small = cell.parse().is_ok_and(|number: u8| number <= MAX_NUMBER_AS_LABEL);
            !numbers::is_number(cell) || (may_have_numbers && (is_small || dates::is_year(cell)))
        };
        self.labels(level).all(is_label) || self.labels(level).take(DESCRIBE_LABELS.len()).eq(DESCRIBE_LABELS)
    }

    /// A title, a header and the heading of a section have the same shape. So do a header, a row of data and a row
    /// with only a name. This therefore looks for something that only levels have.
    fn has_levels(&self) -> bool {
        let [top, lower @ ..] = self.levels else { return false };
        let top_name = self.name_of(top);
        let second_name = self.name_of(&lower[0]);
        // A name that covers both rows is the first column's.
        let is_merged_down = top_name.is_some() && second_name.is_none_or(|name| Some(name) == top_name);
        if is_merged_down {
            return false;
        }

        let has_gaps = self.labels(top).any(str::is_empty);
        let has_groups =
            self.repeats_label(top) || (has_gaps && lower.iter().any(|level| self.repeats_label(level)));
        let has_unnamed_groups = has_groups && top_name.is_none();
        let are_labels = lower
            .iter()
            .all(|level| self.has_only_labels(level, has_unnamed_groups || self.is_period(level)));
        let may_be_title = top_name.is_some() && !self.is_period(top) && has_gaps;
        let has_period = !may_be_title && lower.iter().any(|level| self.is_period(level));
        let has_no_names = top_name.is_none() && second_name.is_none();
        are_labels && (has_groups || has_period || has_no_names)
    }

    fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.index.filled().map(String::from).collect();
        let mut labels = vec![""; self.levels.len()];
        for position in self.index.width()..self.width {
            // A workbook merges equal labels, so the levels above the first filled one keep theirs.
            let own = self.levels.iter().enumerate().skip_while(|(_, level)| level.cell(position).is_empty());
            for (depth, level) in own {
                labels[depth] = level.cell(position);
            }
            let filled: Vec<_> = labels.iter().copied().filter(|label| !label.is_empty()).collect();
            names.push(filled.join("_"));
        }
        names
    }
}
