//! Finds the header among the first rows of a CSV file.

use super::{dates, numbers};
use convoke_core::data::text::clip;
use convoke_documents::Row;

const MAX_TITLE_ROWS: usize = 25;

pub(super) struct Header {
    /// The columns' names as they are written. Some may be empty or missing.
    pub(super) names: Vec<String>,
    /// The header's last row, or the first row of data if there is no header.
    pub(super) row: Row,
    /// How many rows come before the data.
    pub(super) rows: usize,
    pub(super) notes: Vec<String>,
}

/// Returns `None` if there are no rows.
pub(super) fn find(mut sample: Vec<Row>) -> Option<Header> {
    let mut start = count_title_rows(&sample);
    // The upper row of a header in two rows has few cells, so it may have been taken for a title.
    let in_two_rows = (start.saturating_sub(1)..=start).find_map(|upper| {
        let [top, under, data, ..] = sample.get(upper..)? else { return None };
        Some((upper, grouped_names(top, under, data)?))
    });
    let mut notes = Vec::new();
    let (names, rows) = match in_two_rows {
        Some((upper, names)) => {
            start = upper;
            let (top, under) = (sample[upper].line, sample[upper + 1].line);
            notes.push(format!("Lines {top} and {under} are read as one header."));
            (names, start + 2)
        }
        None if may_be_header(sample.get(start)?) => {
            (sample[start].cells.iter().map(|cell| cell.trim().to_owned()).collect(), start + 1)
        }
        None => {
            notes.push(format!("Line {} is read as data, so the columns have no names.", sample[start].line));
            (Vec::new(), start)
        }
    };
    if start > 0 {
        notes.insert(0, format!("The lines above the header are left out: {}", joined(&sample[..start])));
    }
    Some(Header { names, row: sample.swap_remove(start.max(rows.saturating_sub(1))), rows, notes })
}

/// The names from a header in two rows, in which a cell such as `Q1` is merged over the columns `income` and `cost`.
/// A merged cell is saved as its text and then empty cells.
fn grouped_names(top: &Row, under: &Row, data: &Row) -> Option<Vec<String>> {
    let has_caption = top.filled().any(|cell| cell.contains([':', '：']));
    let has_value = under.filled().any(|cell| numbers::is_number(cell) && !dates::is_year(cell));
    if top.filled().count() < 2 || has_caption || has_value {
        return None;
    }
    let mut names = Vec::new();
    let mut group = None;
    let mut groups_numbers = false;
    for position in 0..top.width().max(under.width()) {
        let (above, below) = (top.cell(position), under.cell(position));
        if below.is_empty() || below == above {
            group = None;
            names.push(above.to_owned());
            continue;
        }
        if !above.is_empty() {
            let spans_next = top.cell(position + 1).is_empty() && !under.cell(position + 1).is_empty();
            // The first column names the rows. Text that is merged over it is a title.
            if position == 0 || !spans_next {
                return None;
            }
            group = Some(above);
        }
        groups_numbers |= group.is_some() && numbers::is_number(data.cell(position));
        names.push(group.map_or_else(|| below.to_owned(), |group| format!("{group}_{below}")));
    }
    groups_numbers.then_some(names)
}

/// A header may have years or dates as names. It does not have only numbers, or a date beside a number.
fn may_be_header(row: &Row) -> bool {
    let is_all_numbers = (0..row.width()).all(|position| row.cell(position).parse::<f64>().is_ok());
    !(is_all_numbers || row.filled().any(dates::is_date) && row.filled().any(numbers::is_number))
}

/// The start of the rows' text, for a note.
pub(super) fn joined(rows: &[Row]) -> String {
    clip(&rows.iter().flat_map(Row::filled).collect::<Vec<_>>().join(" "), 200).into()
}

/// How many rows come before the header. Such a row has few cells, and does not reach the table's last column.
fn count_title_rows(sample: &[Row]) -> usize {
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
