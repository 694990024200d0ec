//! Writes an Excel file with a sheet for each table. No cell is ever a formula.

use super::blocks::estimate_width;
use super::colors;
use super::rows::{Rows, cell_text, day_number, figure};
use crate::WriteError;
use office_oxide::xlsx::write::{CellData, CellStyle, XlsxWriter};
use serde_json::Value;
use std::io::Cursor;

/// These four are Excel's limits.
const MAX_ROWS: usize = 1_048_575;
const MAX_COLUMNS: usize = 16_384;
const MAX_CELL_CHARS: usize = 32_767;
const MAX_NAME_CHARS: usize = 31;
/// Excel counts a column's width in digits.
const MAX_COLUMN_WIDTH: f32 = 60.0;
/// A whole number with this many digits and no separators is a phone number or an id.
const ID_DIGITS: usize = 11;

pub(super) fn write(tables: &[Rows]) -> Result<Vec<u8>, WriteError> {
    let mut workbook = XlsxWriter::new();
    // Excel reserves this name.
    let mut names = vec!["history".to_owned()];
    for table in tables {
        if table.rows.len() > MAX_ROWS || table.header.len() > MAX_COLUMNS {
            return Err(WriteError::new(format!(
                "a sheet has at most {MAX_ROWS} rows and {MAX_COLUMNS} columns"
            )));
        }
        let mut sheet = workbook.add_sheet(&free_name(table.name.as_deref(), &mut names));
        for (column, name) in table.header.iter().enumerate() {
            let header =
                CellStyle::new().bold().font_color("FFFFFF").background(format!("{:06X}", colors::HEADING));
            sheet.set_cell_styled(0, column, CellData::String(name.clone()), header);
            let cells: Vec<_> = table.rows.iter().map(|row| &row[column]).collect();
            let texts: Vec<_> = cells.iter().map(|cell| cell_text(cell)).collect();
            let widest = texts
                .iter()
                .chain([name])
                .flat_map(|text| text.lines())
                .map(estimate_width)
                .fold(3.0, f32::max);
            sheet.set_column_width(column, (2.0 * widest + 2.0).min(MAX_COLUMN_WIDTH).into());
            // A column is converted only as a whole, so that its codes and its numbers are not mixed.
            let all = |test: fn(&str) -> bool| texts.iter().all(|text| text.is_empty() || test(text));
            let has_dates = all(|text| day_number(text).is_some());
            let has_figures = !table.has_types && all(|text| figure(text).is_some() && !is_id(text));
            for (row, (cell, text)) in (1..).zip(cells.into_iter().zip(texts)) {
                if text.encode_utf16().count() > MAX_CELL_CHARS {
                    return Err(WriteError::new(format!(
                        "row {row} has more than {MAX_CELL_CHARS} characters in `{name}`"
                    )));
                }
                let formatted = |value, format: &str| {
                    (CellData::Number(value), CellStyle::new().number_format_code(format))
                };
                let (data, style) = match (cell, figure(&text), day_number(&text)) {
                    _ if text.is_empty() => continue,
                    (Value::Bool(value), ..) => (CellData::Boolean(*value), CellStyle::new()),
                    (Value::Number(number), ..) if number.is_f64() => {
                        formatted(number.as_f64().unwrap_or_default(), "General")
                    }
                    (Value::Number(_), Some(figure), _) => formatted(figure.value, &figure.format),
                    (_, Some(figure), _) if has_figures => formatted(figure.value, &figure.format),
                    (.., Some(day)) if has_dates => formatted(day, "yyyy-mm-dd"),
                    // With the format `@`, a text stays one even after a person edits the cell.
                    _ if text.starts_with(['=', '+', '-', '@', '0']) && text.len() < 255 => {
                        (CellData::String(text), CellStyle::new().number_format_code("@").wrap())
                    }
                    _ => (CellData::String(text), CellStyle::new().wrap()),
                };
                sheet.set_cell_styled(row, column, data, style);
            }
        }
    }
    let mut bytes = Cursor::new(Vec::new());
    workbook.write_to(&mut bytes).map_err(WriteError::new)?;
    Ok(bytes.into_inner())
}

fn is_id(text: &str) -> bool {
    text.len() >= ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A name that Excel accepts, and that differs from those `taken` in more than its letter case.
fn free_name(wanted: Option<&str>, taken: &mut Vec<String>) -> String {
    let wanted = wanted.unwrap_or_default().replace(|c: char| c.is_control() || r"[]:*?/\'".contains(c), " ");
    let wanted = if wanted.trim().is_empty() { "Sheet" } else { wanted.trim() };
    let numbered = |number: usize| {
        let suffix = if number == 1 { String::new() } else { format!(" {number}") };
        convoke_core::data::text::prefix(wanted, MAX_NAME_CHARS - suffix.len()).to_owned() + &suffix
    };
    let name = (1..).map(numbered).find(|name| !taken.contains(&name.to_lowercase())).unwrap_or_default();
    taken.push(name.to_lowercase());
    name
}
