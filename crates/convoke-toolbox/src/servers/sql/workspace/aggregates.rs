//! Reads the header that pandas writes after `groupby().agg().reset_index()`. Its upper row names the columns. Its lower
//! row names the functions, and is empty under the columns that were grouped by.

use super::{dates, numbers, two_rows};
use convoke_documents::Row;
use std::collections::HashSet;

const FUNCTIONS: [&str; 14] = [
    "sum", "mean", "median", "min", "max", "count", "size", "nunique", "std", "var", "sem", "prod", "first",
    "last",
];

/// The columns' names, if `top` and `under` are such a header. `data` are the rows that follow.
pub(super) fn names(top: &Row, under: &Row, data: &[Row]) -> Option<Vec<String>> {
    let first_row = data.first()?;
    // The lower row may have a name of its own. It then stands over the rows' numbers, and beside a grouped column.
    let has_row_numbers = top.cell(0).is_empty() && first_row.cell(0) == "0";
    let has_own_name = has_row_numbers && !under.cell(0).is_empty() && under.cell(1).is_empty();
    if !(under.cell(0).is_empty() || has_own_name) || top.filled().any(two_rows::is_caption) {
        return None;
    }
    let labelled: Vec<_> = (1..under.width()).filter(|position| !under.cell(*position).is_empty()).collect();
    if top.cell(*labelled.first()?).is_empty() {
        return None;
    }

    let is_label = |cell: &str| !numbers::is_number(cell) || dates::is_year(cell);
    let has_amounts = |position: usize| data.iter().any(|row| numbers::is_number(row.cell(position)));
    let shows_header = |position: usize| {
        let repeats_name = !top.cell(position).is_empty() && top.cell(position) == top.cell(position - 1);
        has_amounts(position) && (has_own_name || repeats_name || FUNCTIONS.contains(&under.cell(position)))
    };
    let is_header = under.filled().all(is_label)
        && labelled.iter().any(|position| shows_header(*position))
        // Otherwise the next row may name a pivot table's index.
        && labelled.iter().any(|position| !first_row.cell(*position).is_empty());
    if !is_header {
        return None;
    }

    let mut names: Vec<_> =
        (0..top.width().max(under.width())).map(|position| top.cell(position).to_owned()).collect();
    let mut column = "";
    for position in &labelled {
        // A workbook merges equal names, and a CSV file repeats them.
        if !top.cell(*position).is_empty() {
            column = top.cell(*position);
        }
        names[*position] = format!("{column}_{}", under.cell(*position));
    }
    let distinct: HashSet<_> = labelled.iter().map(|position| &names[*position]).collect();
    (distinct.len() == labelled.len()).then_some(names)
}
