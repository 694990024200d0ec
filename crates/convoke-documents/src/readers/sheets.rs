//! Reads a workbook's sheets, as Markdown tables that show what Excel shows, or as CSV to calculate with.

use crate::grid::{Grid, to_markdown, used_columns};
use crate::{Document, Location, Section};
use office_oxide::xlsx::date::is_date_cell;
use office_oxide::xlsx::{Cell, CellRef, CellValue, DateTimeValue, SheetState, Worksheet, XlsxDocument};
use std::collections::BTreeSet;

pub(super) fn read(workbook: &XlsxDocument, as_csv: bool) -> Document {
    let unreadable = workbook.unreadable_sheets.iter().chain(&workbook.unreadable_parts);
    Document {
        sections: workbook.worksheets.iter().map(|sheet| section(workbook, sheet, as_csv)).collect(),
        notes: unreadable.map(|(name, why)| format!("{name} could not be read: {why}")).collect(),
    }
}

fn section(workbook: &XlsxDocument, sheet: &Worksheet, as_csv: bool) -> Section {
    let mut notes: Vec<_> =
        sheet.damage.iter().map(|why| format!("Some rows could not be read: {why}")).collect();
    let mut grid = Grid::new();
    let mut uncalculated = Vec::new();
    for cell in sheet.rows.iter().flat_map(|row| &row.cells) {
        let text = if as_csv { exact_value(workbook, cell) } else { workbook.format_cell_value(cell) };
        if matches!(cell.value, CellValue::Empty) && cell.formula().is_some() {
            uncalculated.push(&cell.reference);
        } else if !text.trim().is_empty() {
            grid.entry(cell.reference.row).or_default().insert(cell.reference.col, text);
        }
    }
    if let Some(first) = uncalculated.first() {
        notes.push(format!(
            "Formulas with no saved value are read as empty: {}, from {first} on. Excel adds their values when it saves \
             the file.",
            uncalculated.len()
        ));
    }
    repeat_merged_labels(sheet, &mut grid);
    let location = Some(Location::Sheet(sheet.name.clone()));
    if as_csv {
        return Section { location, text: to_csv(&grid), notes, is_scan: false };
    }
    let hidden = (sheet.state != SheetState::Visible).then(|| "(This sheet is hidden.)".to_owned());
    let comments =
        sheet.comments.iter().map(|comment| format!("Comment on {}: {}", comment.cell_ref, comment.text));
    let drawn = sheet.text_shapes.iter().map(|shape| shape.text.clone());
    let blocks: Vec<_> = hidden.into_iter().chain(to_markdown(&grid)).chain(comments).chain(drawn).collect();
    Section { location, text: blocks.join("\n\n"), notes, is_scan: false }
}

/// A number is not rounded to its format, unless that pads it with zeros or makes it a time.
fn exact_value(workbook: &XlsxDocument, cell: &Cell) -> String {
    let shown = workbook.format_cell_value(cell);
    let CellValue::Number(number) = cell.value else { return shown };
    if is_date_cell(cell.style_index, workbook.styles.as_ref()) {
        let format = workbook
            .styles
            .as_ref()
            .zip(cell.style_index)
            .and_then(|(styles, index)| styles.number_format_for(index));
        let is_duration = number < 1.0 || format.is_some_and(|format| format.to_lowercase().contains("[h"));
        return match DateTimeValue::from_serial(number, workbook.workbook.date1904) {
            Some(date) if !is_duration => date.to_iso_string(),
            _ => shown,
        };
    }
    let is_code =
        shown.len() > 1 && shown.starts_with('0') && shown.bytes().all(|byte| byte.is_ascii_digit());
    if is_code { shown } else { number.to_string() }
}

/// A label that spans several rows belongs to each. An amount does not, since it would then be counted several times.
fn repeat_merged_labels(sheet: &Worksheet, grid: &mut Grid) {
    let labels = sheet
        .rows
        .iter()
        .flat_map(|row| &row.cells)
        .filter(|cell| matches!(cell.value, CellValue::String(_)));
    let labels: BTreeSet<_> = labels.map(|cell| (cell.reference.row, cell.reference.col)).collect();
    let corners = |range: &String| {
        let (first, last) = range.split_once(':')?;
        CellRef::parse(first).zip(CellRef::parse(last))
    };
    for (first, last) in sheet.merged_cells.iter().filter_map(corners) {
        let label = grid.get(&first.row).and_then(|row| row.get(&first.col)).cloned();
        if let Some(label) = label
            && first.row < last.row
            && labels.contains(&(first.row, first.col))
        {
            for (_, row) in grid.range_mut(first.row..=last.row) {
                row.insert(first.col, label.clone());
            }
        }
    }
}

/// Empty rows are kept as blank lines, so that a line's number is its row's.
fn to_csv(grid: &Grid) -> String {
    let columns = used_columns(grid.values());
    let mut text = String::new();
    let mut next = 0;
    for (number, row) in grid {
        text.extend(std::iter::repeat_n('\n', (number - next) as usize));
        let quoted = |column| {
            row.get(column).map(|cell| format!("\"{}\"", cell.replace('"', "\"\""))).unwrap_or_default()
        };
        text += &columns.iter().map(quoted).collect::<Vec<_>>().join(",");
        next = *number;
    }
    text
}
