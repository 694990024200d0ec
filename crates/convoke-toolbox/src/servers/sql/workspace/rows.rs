//! Finds the header among the first rows of a CSV file.

use super::{dates, numbers};
use convoke_core::data::text::clip;
use convoke_documents::Row;

const MAX_TITLE_ROWS: usize = 25;

/// A header may have years or dates as names. It does not have only numbers, or a date beside a number.
pub(super) fn may_be_header(row: &Row) -> bool {
    let is_all_numbers = (0..row.width()).all(|position| row.cell(position).parse::<f64>().is_ok());
    !(is_all_numbers || row.filled().any(dates::is_date) && row.filled().any(numbers::is_number))
}

/// The start of the rows' text, for a note.
pub(super) fn joined(rows: &[Row]) -> String {
    clip(&rows.iter().flat_map(Row::filled).collect::<Vec<_>>().join(" "), 200).into()
}

/// How many rows come before the header. Such a row has few cells, and does not reach the table's last column.
pub(super) fn count_title_rows(sample: &[Row]) -> usize {
    let widths: Vec<_> = sample.iter().map(Row::width).collect();
    let cells_at = |width: &usize| width * widths.iter().filter(|other| *other == width).count();
    let usual = widths.iter().copied().max_by_key(cells_at).unwrap_or(0);
    let widest = widths.iter().copied().max().unwrap_or(0);
    // A statement may begin with a narrower table of its balances, and a blank line.
    let starts_wider_table = |index: &usize| {
        let row = &sample[*index];
        row.line > sample[index - 1].line + 1
            && row.filled().count() == widest
            && !row.filled().any(numbers::is_number)
            && widths[..*index].iter().all(|width| *width < widest)
            && sample[0].cells.len() < widest
    };
    let is_title = |row: &&Row| match row.filled().count() {
        1 => row.width() < widest,
        filled => {
            row.width() < usual
                && (filled == 2 || 2 * filled <= usual)
                && usual - row.width() > usize::from(row.cells.len() < usual)
        }
    };
    (1..sample.len().min(MAX_TITLE_ROWS))
        .find(starts_wider_table)
        .unwrap_or_else(|| sample.iter().take(MAX_TITLE_ROWS).take_while(is_title).count())
}
