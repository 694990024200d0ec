//! Finds the header among the first rows of a CSV file.

use super::{aggregates, dates, numbers, pivot, two_rows};
use convoke_core::data::text::clip;
use convoke_documents::Row;
use std::ops::Range;

const MAX_TITLE_ROWS: usize = 25;
const UNIT_CAPTIONS: [&str; 6] = ["单位：", "单位:", "金额单位：", "金额单位:", "單位：", "Unit:"];

pub(super) struct Header {
    /// The columns' names as they are written. Some may be empty or missing.
    pub(super) names: Vec<String>,
    /// The header's last row, or the first row of data if there is no header.
    pub(super) last_row: Row,
    /// How many rows come before the data.
    pub(super) rows_to_skip: usize,
    pub(super) notes: Vec<String>,
}

/// Returns `None` if there are no rows.
pub(super) fn find(mut sample: Vec<Row>) -> Option<Header> {
    let mut start = count_title_rows(&sample);
    let mut notes = Vec::new();
    let (names, rows_to_skip) = match find_in_several_rows(&sample, start) {
        Some((names, rows)) => {
            start = rows.start;
            let first = sample[rows.start].line;
            let last = sample[rows.end - 1].line;
            notes.push(format!("Lines {first} to {last} are read as one header."));
            (names, rows.end)
        }
        None if may_be_header(sample.get(start)?) => {
            if let Some(row) = doubtful_row(&sample, start) {
                notes.push(format!(
                    "Line {} is read as data. Check whether it is part of the header.",
                    row.line
                ));
            }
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
    let last_row = sample.swap_remove(start.max(rows_to_skip.saturating_sub(1)));
    Some(Header { names, last_row, rows_to_skip, notes })
}

/// Returns the names and the positions of the rows. The upper rows of such a header have few cells, so they may be
/// among those that were taken for titles.
fn find_in_several_rows(sample: &[Row], title_rows: usize) -> Option<(Vec<String>, Range<usize>)> {
    let of_pivot = (0..=title_rows).find_map(|start| {
        let (names, count) = pivot::names(&sample[start..])?;
        Some((names, start..start + count))
    });
    of_pivot.or_else(|| {
        (title_rows.saturating_sub(1)..=title_rows).find_map(|start| {
            let [top, under, data @ ..] = &sample[start..] else { return None };
            let may_be_title = start < title_rows;
            let names = aggregates::names(top, under, data, may_be_title)
                .or_else(|| two_rows::names(top, under, data, may_be_title))?;
            Some((names, start..start + 2))
        })
    })
}

/// The row below the header at `start`, if that may be part of it.
fn doubtful_row(sample: &[Row], start: usize) -> Option<&Row> {
    let [header, next, data @ ..] = &sample[start..] else { return None };
    let mut index_rows = (0..start).filter_map(|title| pivot::possible_index_row(&sample[title..]));
    let is_doubtful =
        two_rows::may_be_lower_row(header, next, data) || index_rows.any(|row| row.line == next.line);
    is_doubtful.then_some(next)
}

/// A header may have years or dates as names. It does not have only numbers, or a date beside a number. Nor does it
/// start with a number other than a year, and have another.
fn may_be_header(row: &Row) -> bool {
    let is_all_numbers = (0..row.width()).all(|position| row.cell(position).parse::<f64>().is_ok());
    let starts_with_number = numbers::is_number(row.cell(0)) && !dates::is_year(row.cell(0));
    let is_numbered = starts_with_number && row.filled().skip(1).any(numbers::is_number);
    let has_date_and_number = row.filled().any(dates::is_date) && row.filled().any(numbers::is_number);
    !is_all_numbers && !is_numbered && !has_date_and_number
}

/// The start of the rows' text, for a note.
pub(super) fn joined(rows: &[Row]) -> String {
    clip(&rows.iter().flat_map(Row::filled).collect::<Vec<_>>().join(" "), 200).into()
}

/// Whether the row is a line such as `Department: Sales,,,Unit: yuan`. A header may have a colon in its names, but it
/// does not start with a caption and then leave a gap.
fn is_line_of_captions(row: &Row) -> bool {
    if row.filled().all(|cell| cell.ends_with([':', '：'])) {
        return false;
    }
    let has_gap = row.filled().count() < row.width();
    let names_unit = |cell: &str| UNIT_CAPTIONS.iter().any(|caption| cell.starts_with(caption));
    let has_unit = row.filled().any(names_unit);
    if two_rows::is_caption(row.cell(0)) { has_gap || has_unit } else { has_gap && has_unit }
}

/// How many rows come before the header. Such a row has few cells, and most do not reach the table's last column.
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
    let is_short = |row: &Row| match row.filled().count() {
        1 => row.width() < widest,
        filled => {
            row.width() < usual
                && (filled == 2 || 2 * filled <= usual)
                && usual - row.width() > usize::from(row.cells.len() < usual)
        }
    };
    let is_title = |index: &usize| {
        let row = &sample[*index];
        let Some(next) = sample.get(index + 1) else { return is_short(row) };
        let is_above_captions = row.filled().count() == 1 && is_line_of_captions(next);
        is_short(row) || is_above_captions || (is_line_of_captions(row) && may_be_header(next))
    };
    let end = sample.len().min(MAX_TITLE_ROWS);
    (1..end).find(starts_wider_table).unwrap_or_else(|| (0..end).take_while(is_title).count())
}
