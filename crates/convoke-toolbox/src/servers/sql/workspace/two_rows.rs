//! Reads a header in two rows, in which a cell such as `Q1` is merged over the columns `income` and `cost`.
//! A merged cell is saved as its text and then empty cells.

use super::{dates, numbers};
use convoke_documents::Row;
use std::ops::Range;

/// The columns' names, if `top` and `under` are one header. `data` are the rows that follow.
pub(super) fn names(top: &Row, under: &Row, data: &[Row], may_be_title: bool) -> Option<Vec<String>> {
    let width = top.width().max(under.width());
    let spans_both_rows = |position: usize| ["", top.cell(position)].contains(&under.cell(position));
    let is_over_years = spans_both_rows(0) && is_row_of_years(under, data);
    if top.filled().count() < 2 || top.filled().any(is_caption) {
        return None;
    }
    let mut names: Vec<_> = (0..width)
        .map(|position| if spans_both_rows(position) { top.cell(position) } else { under.cell(position) })
        .map(String::from)
        .collect();
    // With no cell merged downwards, nothing shows where the last group ends. Then, or if `top` may be a title, it is
    // used only to tell equal names apart.
    let is_merged_down =
        !may_be_title && (0..width).any(|position| spans_both_rows(position) && !names[position].is_empty());
    let is_repeated = |name: &str| under.filled().filter(|other| *other == name).count() > 1;
    // A workbook repeats the text of a cell that is merged downwards. A row of data would hardly repeat its header.
    let repeats_header = !may_be_title && (0..width).any(|position| has_same_text(top, under, position));
    let mut is_header = false;
    for start in (0..width).filter(|start| !top.cell(*start).is_empty() && !spans_both_rows(*start)) {
        let ends_group = |position: &usize| !top.cell(*position).is_empty() || spans_both_rows(*position);
        let group = start..(start + 1..width).find(ends_group).unwrap_or(width);
        // The first column names the rows, so text that is merged over it is a title.
        if start == 0 && !repeats_header {
            return None;
        }
        let is_over_labels = group.len() > 1 && are_labels(under, group.clone(), is_merged_down);
        if !is_over_labels && !is_over_years {
            return None;
        }
        for position in group.filter(|position| is_merged_down || is_repeated(under.cell(*position))) {
            let has_amounts = data.iter().any(|row| numbers::is_number(row.cell(position)));
            is_header |= has_amounts || repeats_header;
            names[position] = format!("{}_{}", top.cell(start), under.cell(position));
        }
    }
    is_header.then_some(names)
}

fn has_same_text(top: &Row, under: &Row, position: usize) -> bool {
    !top.cell(position).is_empty() && top.cell(position) == under.cell(position)
}

/// Whether a row that is read as data could be the lower row of the header, and would then spoil the sums.
pub(super) fn may_be_lower_row(header: &Row, row: &Row, data: &[Row]) -> bool {
    let has_own_name = |position: usize| {
        let name = header.cell(position);
        !name.is_empty() && name != header.cell(position - 1)
    };
    is_row_of_years(row, data)
        || (1..row.width()).any(|position| !has_own_name(position) && numbers::is_number(row.cell(position)))
}

/// Whether the row has only years after its first cell, over columns that hold other numbers.
fn is_row_of_years(row: &Row, data: &[Row]) -> bool {
    let filled: Vec<_> = (1..row.width()).filter(|position| !row.cell(*position).is_empty()).collect();
    let is_amount = |cell| numbers::is_number(cell) && !dates::is_year(cell);
    filled.len() > 1
        && filled.iter().all(|position| dates::is_year(row.cell(*position)))
        && filled.iter().all(|position| data.iter().any(|below| is_amount(below.cell(*position))))
}

/// Words are labels, and so are years. Other numbers are, such as days or sizes, if they are whole and go up.
fn are_labels(under: &Row, group: Range<usize>, is_merged_down: bool) -> bool {
    let cells: Vec<_> = group.map(|position| under.cell(position)).collect();
    let whole: Option<Vec<u16>> = cells.iter().map(|cell| cell.parse().ok()).collect();
    !cells.iter().any(|cell| numbers::is_number(cell))
        || cells.iter().all(|cell| dates::is_year(cell))
        || is_merged_down && whole.is_some_and(|whole| whole.is_sorted_by(|one, next| one < next))
}

/// `Unit: yuan` is one. `Income (unit: yuan)` and `08:00` are not.
pub(super) fn is_caption(cell: &str) -> bool {
    let Some((label, _)) = cell.split_once([':', '：']) else { return false };
    !label.contains(['(', '（']) && !label.ends_with(|last: char| last.is_ascii_digit())
}
