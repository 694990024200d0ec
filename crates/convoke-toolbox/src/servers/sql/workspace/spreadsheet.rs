//! Loads each sheet of a workbook by the rules for a CSV file.

use super::{LoadError, Table, as_name, csv_file, quoted};
use convoke_documents::{CsvText, Location, Section};
use rusqlite::Connection;
use std::path::Path;

/// A workbook's only sheet gets the file's `name`. Several get their own names after it.
pub(super) fn load(connection: &mut Connection, name: &str, bytes: &[u8]) -> Result<Vec<Table>, LoadError> {
    let mut workbook = convoke_documents::read_sheets(bytes)?;
    if workbook.sections.iter().all(|sheet| sheet.text.is_empty()) {
        return Err(LoadError::Content(format!("it has no values. {}", workbook.all_notes().join(" "))));
    }
    workbook.sections.retain(|sheet| !sheet.text.is_empty());
    let has_several = workbook.sections.len() > 1;
    let mut tables = Vec::new();
    for Section { location, text, notes, .. } in workbook.sections {
        let wanted = match location {
            Some(Location::Sheet(sheet)) if has_several => format!("{name}_{}", as_name(Path::new(&sheet))),
            _ => name.to_owned(),
        };
        let name = free_name(connection, &wanted);
        let mut table =
            csv_file::load_text(connection, &name, CsvText::with_commas(&text)).unwrap_or_else(|error| {
                let notes = vec![format!("It cannot be read: {error}")];
                Table { table: name, rows: None, columns: Vec::new(), notes }
            });
        table.notes.extend(notes.into_iter().chain(workbook.notes.clone()));
        tables.push(table);
    }
    Ok(tables)
}

fn free_name(connection: &Connection, wanted: &str) -> String {
    let is_free = |name: &String| connection.prepare(&format!("SELECT 1 FROM {}", quoted(name))).is_err();
    let numbered = (2..).map(|number| format!("{wanted}_{number}"));
    std::iter::once(wanted.to_owned()).chain(numbered).find(is_free).unwrap_or_default()
}
