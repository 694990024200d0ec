//! Splits the text of a CSV file into rows, and finds its separator.

use csv::{ReaderBuilder, StringRecord};

const SEPARATORS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// For a file with one column. Text does not have this character.
const NO_SEPARATOR: u8 = 0x1f;
/// How many rows are looked at to find the separator and the header.
const SAMPLE_ROWS: usize = 50;

/// A row, and the line that it starts on.
pub struct Row {
    pub cells: StringRecord,
    pub line: u64,
}

impl Row {
    pub fn cell(&self, position: usize) -> &str {
        self.cells.get(position).unwrap_or_default().trim()
    }

    /// The cells that are not empty.
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim).filter(|cell| !cell.is_empty())
    }

    /// The position of the last cell that is not empty, counted from 1.
    pub fn width(&self) -> usize {
        (1..=self.cells.len()).rfind(|position| !self.cell(position - 1).is_empty()).unwrap_or(0)
    }
}

/// The text of a file, and how it is divided.
#[derive(Clone, Copy)]
pub struct CsvText<'a> {
    pub text: &'a str,
    pub separator: u8,
}

impl<'a> CsvText<'a> {
    pub fn with_commas(text: &'a str) -> CsvText<'a> {
        CsvText { text, separator: b',' }
    }

    pub fn new(text: &'a str) -> CsvText<'a> {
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
    pub fn rows(self) -> impl Iterator<Item = csv::Result<Row>> {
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

    pub fn sample(self) -> Vec<Row> {
        self.rows().take(SAMPLE_ROWS).flatten().collect()
    }
}
