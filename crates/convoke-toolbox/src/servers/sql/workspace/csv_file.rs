//! Loads a CSV file as people really save one: in any usual encoding, with any usual separator, and perhaps with a
//! title above its header and a total below its rows.

use super::column::{ColumnSurvey, ColumnType};
use super::numbers::DecimalMark;
use super::{Column, LoadError, Table, quoted};
use convoke_core::data::text::{clip, decode};
use csv::{ReaderBuilder, StringRecord};
use rusqlite::Connection;

const SEPARATORS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// For a file with one column. Text does not have this character.
const NO_SEPARATOR: u8 = 0x1f;
/// How many rows are looked at to find the separator and the header.
const SAMPLE_ROWS: usize = 50;
const MAX_TITLE_ROWS: usize = 10;
const TOTAL_LABELS: [&str; 8] = ["total", "totals", "grand total", "sum", "合计", "总计", "合計", "總計"];

/// The text of a file, and how it is divided.
#[derive(Clone, Copy)]
struct CsvText<'a> {
    text: &'a str,
    separator: u8,
}

impl<'a> CsvText<'a> {
    fn new(text: &'a str) -> CsvText<'a> {
        // Excel reads a first line such as `sep=;`, so some programs write one.
        if let [b's', b'e', b'p', b'=', separator, b'\n', ..] = text.as_bytes() {
            return CsvText { text: &text[5..], separator: *separator };
        }
        // The separator is the one that splits the most rows into equally many cells, and then into the most.
        let mut best = (CsvText { text, separator: NO_SEPARATOR }, (0, 0));
        for separator in SEPARATORS {
            let candidate = CsvText { text, separator };
            let widths: Vec<_> = candidate.sample().iter().map(StringRecord::len).collect();
            let count = |width: &usize| widths.iter().filter(|other| *other == width).count();
            let score = widths.iter().filter(|width| **width > 1).map(|width| (count(width), *width)).max();
            let splits_header = widths.first().is_some_and(|width| *width > 1);
            if let Some(score) =
                score.filter(|score| *score > best.1 && (splits_header || 2 * score.0 > widths.len()))
            {
                best = (candidate, score);
            }
        }
        best.0
    }

    /// The rows that are not empty.
    fn rows(self) -> impl Iterator<Item = csv::Result<StringRecord>> {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.separator).has_headers(false).flexible(true);
        builder
            .from_reader(self.text.as_bytes())
            .into_records()
            .filter(|row| !row.as_ref().is_ok_and(|row| width(row) == 0))
    }

    fn sample(self) -> Vec<StringRecord> {
        self.rows().take(SAMPLE_ROWS).flatten().collect()
    }
}

/// The position of the last cell that is not empty, counted from 1.
fn width(row: &StringRecord) -> usize {
    (1..=row.len()).rfind(|position| !cell(row, position - 1).is_empty()).unwrap_or(0)
}

fn cell(row: &StringRecord, position: usize) -> &str {
    row.get(position).unwrap_or_default().trim()
}

fn line_of(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

/// How many rows come before the header. Such a row has few cells, and does not reach the table's last column.
fn count_title_rows(sample: &[StringRecord]) -> usize {
    let mut widths: Vec<_> = sample.iter().map(width).collect();
    widths.sort_unstable();
    let usual = widths.get(widths.len() / 2).copied().unwrap_or(0);
    let widest = widths.last().copied().unwrap_or(0);
    let is_title = |row: &&StringRecord| match row.iter().filter(|cell| !cell.trim().is_empty()).count() {
        1 => width(row) < widest,
        filled => {
            width(row) < usual
                && (filled == 2 || 2 * filled <= usual)
                && usual - width(row) > usize::from(row.len() < usual)
        }
    };
    sample.iter().take(MAX_TITLE_ROWS).take_while(is_title).count()
}

/// Names every column, and gives no two the same name.
fn column_names(header: Option<&StringRecord>, count: usize) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for position in 0..count {
        let given = header.map_or("", |header| cell(header, position));
        let given =
            if given.is_empty() { format!("column_{}", position + 1) } else { given.replace('\n', " ") };
        let numbered = (2..).map(|number| format!("{given}_{number}"));
        let is_free = |name: &String| !names.iter().any(|other| other.eq_ignore_ascii_case(name));
        let name = std::iter::once(given.clone()).chain(numbered).find(is_free);
        names.extend(name);
    }
    names
}

/// Whether the row is labelled as a total, and has the sum of some column of the rows before it.
fn is_total(row: &StringRecord, surveys: &[ColumnSurvey]) -> bool {
    let is_label = |text: &str| {
        TOTAL_LABELS.contains(&text.trim().trim_end_matches([':', '：']).to_lowercase().as_str())
    };
    row.iter().any(is_label)
        && surveys.iter().enumerate().any(|(position, survey)| survey.sums_to(cell(row, position)))
}

/// Reads the file twice: to find each column's type, and to insert the rows.
pub(super) fn load(connection: &mut Connection, name: &str, bytes: &[u8]) -> Result<Table, LoadError> {
    let text = decode(bytes).map_err(|why| LoadError::Content(why.into()))?;
    let file = CsvText::new(&text);
    let sample = file.sample();
    let title_rows = count_title_rows(&sample);
    let first = sample.get(title_rows).ok_or_else(|| LoadError::Content("it is empty".into()))?;
    let mut notes = Vec::new();
    if title_rows > 0 {
        let titles: Vec<_> =
            sample[..title_rows].iter().flatten().map(str::trim).filter(|text| !text.is_empty()).collect();
        notes.push(format!("The lines above the header are left out: {}", clip(&titles.join(" "), 200)));
    }
    let has_header = !first.iter().take(width(first)).all(|text| text.trim().parse::<f64>().is_ok());
    let skipped = title_rows + usize::from(has_header);

    let mut surveys = Vec::new();
    surveys.resize_with(width(first), ColumnSurvey::default);
    let mut count = 0;
    let mut rows = file.rows().skip(skipped).peekable();
    while let Some(row) = rows.next().transpose()? {
        if width(&row) > first.len() {
            return Err(LoadError::Content(format!(
                "line {} has {} cells, and the header has {}. A cell that holds the separator needs quotes",
                line_of(&row),
                width(&row),
                first.len()
            )));
        }
        if rows.peek().is_none() {
            check_last_quote(&text, &row)?;
            if is_total(&row, &surveys) {
                notes.push(format!(
                    "Line {} is the total of the rows above it, and is left out.",
                    line_of(&row)
                ));
                break;
            }
        }
        surveys.resize_with(surveys.len().max(width(&row)), ColumnSurvey::default);
        for (position, survey) in surveys.iter_mut().enumerate() {
            survey.add(cell(&row, position));
        }
        count += 1;
    }

    // A column such as `1.250` could be read either way, so it follows the file's other numbers.
    let usual_mark = surveys.iter().find_map(ColumnSurvey::proven_mark);
    let may_use_commas = file.separator == b';';
    let names = column_names(has_header.then_some(first), surveys.len());
    let mut types = Vec::new();
    for (survey, name) in surveys.iter().zip(&names) {
        let (column_type, note) =
            survey.conclude(usual_mark.or((!may_use_commas).then_some(DecimalMark::Point)));
        notes.extend(note.map(|note| format!("`{name}` {note}.")));
        types.push(column_type);
    }
    let columns: Vec<_> = names
        .into_iter()
        .zip(&types)
        .map(|(name, kind)| Column { name, sql_type: kind.sql_name().into() })
        .collect();
    insert(connection, name, &columns, &types, file.rows().skip(skipped).take(count))?;
    Ok(Table { table: name.into(), rows: Some(count), columns, notes })
}

/// A quote that is never closed would turn the rest of the file into one cell of the last row.
fn check_last_quote(text: &str, last: &StringRecord) -> Result<(), LoadError> {
    let runs_to_end = last.iter().next_back().is_some_and(|cell| cell.trim_end().contains('\n'));
    if runs_to_end && !text.trim_end().ends_with('"') {
        return Err(LoadError::Content(format!("a quote on line {} is never closed", line_of(last))));
    }
    Ok(())
}

fn insert(
    connection: &mut Connection,
    name: &str,
    columns: &[Column],
    types: &[ColumnType],
    rows: impl Iterator<Item = csv::Result<StringRecord>>,
) -> Result<(), LoadError> {
    let transaction = connection.transaction()?;
    let declared: Vec<_> =
        columns.iter().map(|column| format!("{} {}", quoted(&column.name), column.sql_type)).collect();
    transaction.execute_batch(&format!("CREATE TABLE {} ({})", quoted(name), declared.join(", ")))?;
    let placeholders = vec!["?"; columns.len()].join(", ");
    let mut statement =
        transaction.prepare(&format!("INSERT INTO {} VALUES ({placeholders})", quoted(name)))?;
    for row in rows {
        let row = row?;
        let values = types.iter().enumerate().map(|(position, kind)| kind.convert(cell(&row, position)));
        statement.execute(rusqlite::params_from_iter(values))?;
    }
    drop(statement);
    Ok(transaction.commit()?)
}
