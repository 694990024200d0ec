//! Reads the header that pandas writes after `reset_index()` on a grouped or pivot table. The first columns are those
//! that it was grouped by, and have a name in the upper row only. The next ones have a name in both rows.

use super::pivot::DESCRIBE_LABELS;
use super::{dates, numbers, two_rows};
use convoke_documents::Row;
use std::collections::HashSet;

const FUNCTIONS: [&str; 14] = [
    "sum", "mean", "median", "min", "max", "count", "size", "nunique", "std", "var", "sem", "prod", "first",
    "last",
];

/// Adjacent columns that have the same name in the upper row.
struct Group<'a> {
    name: &'a str,
    labels: Vec<&'a str>,
}

impl Group<'_> {
    /// Whether it spans several columns or names a function, as ordinary columns seldom do.
    fn looks_like_header(&self) -> bool {
        self.labels.len() > 1 || self.names_function()
    }

    fn names_function(&self) -> bool {
        FUNCTIONS.contains(&self.name) || self.labels.iter().any(|label| FUNCTIONS.contains(label))
    }

    fn has_amount(&self, may_have_years: bool) -> bool {
        let is_amount =
            |label: &&str| numbers::is_number(label) && !(may_have_years && dates::is_year(label));
        self.labels.iter().any(is_amount) && !self.labels.starts_with(&DESCRIBE_LABELS)
    }
}

/// The columns' names, if `top` and `under` are such a header. `data` are the rows that follow.
pub(super) fn names(top: &Row, under: &Row, data: &[Row], may_be_title: bool) -> Option<Vec<String>> {
    let start = (1..under.width()).find(|position| !under.cell(*position).is_empty())?;
    let values = start..under.width();
    // A workbook from pandas starts with the rows' numbers, so its upper row never starts with a name.
    let is_title = may_be_title && !top.cell(0).is_empty() || top.filled().any(two_rows::is_caption);
    // A pivot table's lower row may start with what it lists, such as `year`. That cell is above the rows' numbers.
    let has_level_name = !under.cell(0).is_empty();
    let has_row_numbers = start > 1 && data.iter().all(|row| row.cell(0).parse::<u64>().is_ok());
    if is_title || top.cell(start - 1).is_empty() || (has_level_name && !has_row_numbers) {
        return None;
    }
    // The header may go on in a next row that has no values, or that names no group.
    let next = data.first()?;
    let is_next_data = next.width() > start && !next.cell(start - 1).is_empty();
    if !is_next_data || values.clone().any(|position| under.cell(position).is_empty()) {
        return None;
    }

    let mut groups: Vec<Group> = Vec::new();
    for position in values.clone() {
        let name = top.cell(position);
        let label = under.cell(position);
        match groups.last_mut() {
            // A workbook merges equal names, and a CSV file repeats them.
            Some(group) if name.is_empty() || name == group.name => group.labels.push(label),
            None if name.is_empty() => return None,
            _ => groups.push(Group { name, labels: vec![label] }),
        }
    }
    let has_numbers =
        data.iter().any(|row| values.clone().any(|position| numbers::is_number(row.cell(position))));
    if !form_header(&groups, has_level_name, has_numbers) {
        return None;
    }

    let mut names: Vec<_> = (0..start).map(|position| top.cell(position).to_owned()).collect();
    if has_level_name {
        names[0].clear();
    }
    for group in &groups {
        names.extend(group.labels.iter().map(|label| format!("{}_{label}", group.name)));
    }
    names.extend((values.end..top.width()).map(|position| top.cell(position).to_owned()));
    let distinct: HashSet<_> = names[values.clone()].iter().collect();
    (distinct.len() == values.len()).then_some(names)
}

/// A first row of data may also lack its first cell, so every group must look like part of a header.
fn form_header(groups: &[Group], may_have_years: bool, is_over_numbers: bool) -> bool {
    let repeats_labels = groups.len() > 1
        && groups.iter().all(|group| group.labels.len() > 1 && group.labels == groups[0].labels);
    let has_function_among_several =
        groups.iter().any(|group| group.labels.len() > 1 && group.names_function());
    groups.iter().all(Group::looks_like_header)
        && (repeats_labels || !groups.iter().any(|group| group.has_amount(may_have_years)))
        && (is_over_numbers || has_function_among_several)
}
