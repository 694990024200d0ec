//! Loads a CSV file as people really save one: in any usual encoding, with any usual separator, and perhaps with a
//! title above its header and totals among its rows.

use super::column::ColumnType;
use super::data_rows::DataRows;
use super::header::{self, Header};
use super::{Column, LoadError, Table, quoted};
use convoke_core::data::text::decode;
use convoke_documents::{CsvText, Row};
use rusqlite::Connection;

/// Names every column, and gives no two the same name.
fn column_names(written: &[String], count: usize) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for position in 0..count {
        let given = written.get(position).map_or("", String::as_str);
        let given =
            if given.is_empty() { format!("column_{}", position + 1) } else { given.replace('\n', " ") };
        let numbered = (2..).map(|number| format!("{given}_{number}"));
        let is_free = |name: &String| !names.iter().any(|other| other.eq_ignore_ascii_case(name));
        let name = std::iter::once(given.clone()).chain(numbered).find(is_free);
        names.extend(name);
    }
    names
}

pub(super) fn load(connection: &mut Connection, name: &str, bytes: &[u8]) -> Result<Table, LoadError> {
    let text = decode(bytes).map_err(|why| LoadError::Content(why.into()))?;
    load_text(connection, name, CsvText::new(&text))
}

/// Reads the text twice: to find each column's type, and to insert the rows.
pub(super) fn load_text(connection: &mut Connection, name: &str, file: CsvText) -> Result<Table, LoadError> {
    let Header { names, last_row, rows_to_skip, mut notes } =
        header::find(file.sample()).ok_or_else(|| LoadError::Content("it is empty".into()))?;
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let max_width = last_row.cells.len().max(named);

    let mut data = DataRows::new(last_row.width().max(named), &names);
    let mut rows = file.rows().skip(rows_to_skip).peekable();
    while let Some(row) = rows.next().transpose()? {
        if row.width() > max_width {
            return Err(LoadError::Content(format!(
                "line {} has {} cells, and the header on line {} has {max_width}. A cell that holds the separator needs quotes",
                row.line,
                row.width(),
                last_row.line
            )));
        }
        let is_last = rows.peek().is_none();
        if is_last {
            check_last_quote(file.text, &row)?;
        }
        data.add(row, is_last);
    }
    notes.extend(data.finish());

    let usual_mark = data.usual_mark(file.separator);
    let names = column_names(&names, data.surveys.len());
    let mut types = Vec::new();
    for (survey, name) in data.surveys.iter().zip(&names) {
        let (column_type, note) = survey.conclude(name, usual_mark);
        notes.extend(note.map(|note| format!("`{name}` {note}.")));
        types.push(column_type);
    }
    let columns: Vec<_> = names
        .into_iter()
        .zip(&types)
        .map(|(name, kind)| Column { name, sql_type: kind.sql_name().into() })
        .collect();
    let is_data = |row: &csv::Result<Row>| !row.as_ref().is_ok_and(|row| data.left_out.contains(&row.line));
    insert(connection, name, &columns, &types, file.rows().skip(rows_to_skip).filter(is_data))?;
    Ok(Table { table: name.into(), rows: Some(data.count), columns, notes })
}

/// A quote that is never closed would turn the rest of the file into one cell of the last row.
fn check_last_quote(text: &str, last: &Row) -> Result<(), LoadError> {
    let runs_to_end = last.cells.iter().next_back().is_some_and(|cell| cell.trim_end().contains('\n'));
    if runs_to_end && !text.trim_end().ends_with('"') {
        return Err(LoadError::Content(format!("a quote on line {} is never closed", last.line)));
    }
    Ok(())
}

fn insert(
    connection: &mut Connection,
    name: &str,
    columns: &[Column],
    types: &[ColumnType],
    rows: impl Iterator<Item = csv::Result<Row>>,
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
        let values = types.iter().enumerate().map(|(position, kind)| kind.convert(row.cell(position)));
        statement.execute(rusqlite::params_from_iter(values))?;
    }
    drop(statement);
    Ok(transaction.commit()?)
}
