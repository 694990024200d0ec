//! Splits the text of a CSV file into rows, and finds its separator and its header.

use super::{dates, numbers};
use convoke_core::data::text::clip;
use csv::{ReaderBuilder, StringRecord};

const SEPARATORS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// For a file with one column. Text does not have this character.
const NO_SEPARATOR: u8 = 0x1f;
/// How many rows are looked at to find the separator and the header.
const SAMPLE_ROWS: usize = 50;
const MAX_TITLE_ROWS: usize = 25;

pub(super) struct Row {
    pub(super) cells: StringRecord,
    pub(super) line: u64,
}

impl Row {
    pub(super) fn cell(&self, position: usize) -> &str {
        self.cells.get(position).unwrap_or_default().trim()
    }

    /// The cells that are not empty.
    pub(super) fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim).filter(|cell| !cell.is_empty())
    }

    /// The position of the last cell that is not empty, counted from 1.
    pub(super) fn width(&self) -> usize {
        (1..=self.cells.len()).rfind(|position| !self.cell(position - 1).is_empty()).unwrap_or(0)
    }

    /// A header may have years or dates as names. It does not have only numbers, or a date beside a number.
    pub(super) fn may_be_header(&self) -> bool {
        let is_all_numbers = (0..self.width()).all(|position| self.cell(position).parse::<f64>().is_ok());
        !(is_all_numbers || self.filled().any(dates::is_date) && self.filled().any(numbers::is_number))
    }
}

/// The start of the rows' text, for a note.
pub(super) fn joined(rows: &[Row]) -> String {
    clip(&rows.iter().flat_map(Row::filled).collect::<Vec<_>>().join(" "), 200).into()
}

/// The text of a file, and how it is divided.
#[derive(Clone, Copy)]
pub(super) struct CsvText<'a> {
    text: &'a str,
    pub(super) separator: u8,
}

impl<'a> CsvText<'a> {
    pub(super) fn new(text: &'a str) -> CsvText<'a> {
        // Excel reads a first line such as `sep=;`, so some programs write one.
        if let [b's', b'e', b'p', b'=', separator, b'\n', ..] = text.as_bytes() {
            return CsvText { text: &text[5..], separator: *separator };
        }
        // The separator is the one that splits the most rows into equally many cells, and then into the most.
        let mut best = (CsvText { text, separator: NO_SEPARATOR }, (0, 0));
        for separator in SEPARATORS {
            let candidate = CsvText { text, separator };
            let widths: Vec<_> = candidate.sample().iter().map(|row| row.cells.len()).collect();
            let count = |width: &usize| widths.iter().filter(|other| *other == width).count();
            let scores = widths.iter().filter(|width| **width > 1).map(|width| (count(width), *width));
            // The cells of a single column may have commas in them too.
            let is_table = |(rows, width): &(usize, usize)| {
                widths[0] > 1 || 2 * rows > widths.len() || *rows > 1 && *width > 3
            };
            if let Some(score) = scores.filter(is_table).max().filter(|score| *score > best.1) {
                best = (candidate, score);
            }
        }
        best.0
    }

    /// The rows that are not empty.
    pub(super) fn rows(self) -> impl Iterator<Item = csv::Result<Row>> {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.separator).has_headers(false).flexible(true);
        // A record's position is that of the blank lines before it.
        let line_at = move |position: &csv::Position| {
            let rest = self.text.bytes().skip(position.byte() as usize);
            position.line() + rest.take_while(|byte| *byte == b'\n').count() as u64
        };
        builder
            .from_reader(self.text.as_bytes())
            .into_records()
            .map(move |cells| cells.map(|cells| Row { line: cells.position().map_or(0, line_at), cells }))
            .filter(|row| !row.as_ref().is_ok_and(|row| row.width() == 0))
    }

    pub(super) fn sample(self) -> Vec<Row> {
        self.rows().take(SAMPLE_ROWS).flatten().collect()
    }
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
