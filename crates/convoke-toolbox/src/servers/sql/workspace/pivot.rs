//! Reads the header that pandas writes for a pivot table. It has a row for each level of the columns' names, and then
//! a row that names only the first columns, which are the index.

use super::{dates, numbers};
use convoke_documents::Row;

const MAX_LEVELS: usize = 4;
/// Months, days and weeks are labels. A larger number is more likely an amount.
const MAX_NUMBER_AS_LABEL: u8 = 53;

/// If `rows` start with such a header, returns the columns' names and how many rows it has.
pub(super) fn names(rows: &[Row]) -> Option<(Vec<String>, usize)> {
    (2..=MAX_LEVELS).find_map(|count| {
        let (levels, rest) = rows.split_at_checked(count)?;
        let (index, data) = rest.split_first()?;
        let width = levels.iter().map(Row::width).max()?;
        let header = PivotHeader { levels, index, width };
        header.fits(data).then(|| (header.names(), count + 1))
    })
}

struct PivotHeader<'a> {
    levels: &'a [Row],
    index: &'a Row,
    width: usize,
}

impl PivotHeader<'_> {
    /// A table whose second row of data has only a name looks much the same, so each part is checked.
    fn fits(&self, data: &[Row]) -> bool {
        let first_value = self.index.width();
        let values = first_value..self.width;
        let names_index =
            self.index.filled().count() == first_value && !self.index.filled().any(numbers::is_number);
        let has_numbers = |position| data.iter().any(|row| numbers::is_number(row.cell(position)));
        if !names_index || values.is_empty() || !values.clone().all(has_numbers) {
            return false;
        }
        if self.levels.iter().any(|level| level.cell(first_value).is_empty()) {
            return false;
        }

        // A level may have a name of its own, which stands over the index.
        let is_named = |level: &Row| (0..first_value).any(|position| !level.cell(position).is_empty());
        let top = &self.levels[0];
        let continues_group = |position: usize| ["", top.cell(position - 1)].contains(&top.cell(position));
        let has_groups = values.clone().skip(1).any(continues_group);
        let is_label = |cell: &str| {
            let is_small = cell.parse().is_ok_and(|number: u8| number <= MAX_NUMBER_AS_LABEL);
            !numbers::is_number(cell) || dates::is_year(cell) || (is_small && !is_named(top))
        };
        let has_labels = |level: &Row| values.clone().all(|position| is_label(level.cell(position)));
        if !self.levels[1..].iter().all(has_labels) {
            return false;
        }
        // A name that covers both rows is the first column's. The row under it is then a heading among the data.
        let second = &self.levels[1];
        let is_merged_down = |position: usize| ["", top.cell(position)].contains(&second.cell(position));
        if is_named(top) && (0..first_value).all(is_merged_down) {
            return false;
        }
        has_groups || !is_named(second)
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
