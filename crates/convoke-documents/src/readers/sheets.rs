//! Reads a workbook's sheets, as Markdown tables that show what Excel shows, or as CSV to calculate with.

use super::hidden_cells::Hidden;
use super::number_format;
use crate::grid::{AS_ABOVE, Grid, to_markdown, used_columns};
use crate::{Document, Location, Section};
use office_oxide::xlsx::date::is_date_cell;
use office_oxide::xlsx::{Cell, CellRef, CellValue, DateTimeValue, SheetState, Worksheet, XlsxDocument};
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub(super) fn read(workbook: &XlsxDocument, hidden: &HashMap<String, Hidden>, as_csv: bool) -> Document {
    let unreadable = workbook.unreadable_sheets.iter().chain(&workbook.unreadable_parts);
    Document {
        sections: workbook
            .worksheets
            .iter()
            .map(|sheet| {
                section(workbook, sheet, hidden.get(&sheet.name).unwrap_or(&Hidden::default()), as_csv)
            })
            .collect(),
        notes: unreadable.map(|(name, why)| format!("{name} could not be read: {why}")).collect(),
    }
}

fn section(workbook: &XlsxDocument, sheet: &Worksheet, hidden: &Hidden, as_csv: bool) -> Section {
    let mut notes: Vec<_> =
        sheet.damage.iter().map(|why| format!("Some rows could not be read: {why}")).collect();
    let mut grid = Grid::new();
    let mut uncalculated = Vec::new();
    let percent_columns = if as_csv { percent_columns(workbook, sheet, &mut notes) } else { BTreeSet::new() };
    for cell in sheet.rows.iter().flat_map(|row| &row.cells) {
        let text =
            if as_csv { exact_value(workbook, cell, &percent_columns) } else { shown_value(workbook, cell) };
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
    repeat_merged_cells(sheet, &mut grid, as_csv);
    let location = Some(Location::Sheet(sheet.name.clone()));
    if as_csv {
        let count = hidden.rows.iter().filter(|row| grid.contains_key(row)).count();
        if count > 0 {
            notes.push(format!("The table includes the rows that the sheet hides or filters out: {count}."));
        }
        return Section { location, text: to_csv(&grid), notes, is_scan: false };
    }
    mark_hidden(&mut grid, hidden);
    let hidden = (sheet.state != SheetState::Visible).then(|| "(This sheet is hidden.)".to_owned());
    let comments =
        sheet.comments.iter().map(|comment| format!("Comment on {}: {}", comment.cell_ref, comment.text));
    let drawn = sheet.text_shapes.iter().map(|shape| shape.text.clone());
    let margins = sheet.header_footer.active(&sheet.name).into_iter().flatten();
    let margins =
        margins.filter(|text| !text.trim().is_empty()).map(|text| format!("Header or footer: {text}"));
    let mut blocks: Vec<_> =
        hidden.into_iter().chain(to_markdown(&grid)).chain(comments).chain(drawn).chain(margins).collect();
    if grid.is_empty() {
        blocks.push("[This sheet has no values. A chart or a picture on it is not read.]".into());
    }
    Section { location, text: blocks.join("\n\n"), notes, is_scan: false }
}

/// The formats that are built in, and show a date as the reader's own country does.
const LOCAL_DATE_FORMATS: [u32; 2] = [14, 22];

fn format_code<'a>(workbook: &'a XlsxDocument, cell: &Cell) -> Option<&'a str> {
    let (styles, index) = workbook.styles.as_ref().zip(cell.style_index)?;
    let id = styles.number_format_id_for(index).filter(|id| !LOCAL_DATE_FORMATS.contains(id));
    styles.number_format_override_for(index).or_else(|| ssfmt::format_code_from_id(id?))
}

fn shown_value(workbook: &XlsxDocument, cell: &Cell) -> String {
    let CellValue::Number(number) = cell.value else { return workbook.format_cell_value(cell) };
    let code = format_code(workbook, cell);
    let formatted = code.and_then(|code| number_format::apply(number, code, workbook.workbook.date1904));
    let is_time = number < 1.0 && is_date_cell(cell.style_index, workbook.styles.as_ref());
    let time = || if is_time { number_format::apply(number, "h:mm:ss", false) } else { None };
    formatted
        .or_else(time)
        .or_else(|| iso_date(workbook, cell, number))
        .unwrap_or_else(|| number_format::general(number))
}

/// `None` if the cell is no date. A time of day and a duration are none.
fn iso_date(workbook: &XlsxDocument, cell: &Cell, number: f64) -> Option<String> {
    let styles = workbook.styles.as_ref();
    let code = styles?.number_format_for(cell.style_index?).unwrap_or_default().to_lowercase();
    let is_duration = number < 1.0 || code.contains("[h") || code.contains("[m]") || code.contains("[mm]");
    if is_duration || !is_date_cell(cell.style_index, styles) && !code.contains("aaa") {
        return None;
    }
    Some(DateTimeValue::from_serial(number, workbook.workbook.date1904)?.to_iso_string())
}

fn is_percentage(workbook: &XlsxDocument, cell: &Cell) -> bool {
    // Only some of a format's sections may have a `%`.
    format_code(workbook, cell).is_some_and(number_format::is_percentage)
        && shown_value(workbook, cell).contains('%')
}

/// The columns in which most numbers are percentages. These keep their `%`, as when Excel saves the sheet as CSV.
/// In any other column, a `%` would turn the amounts around it into text.
fn percent_columns(workbook: &XlsxDocument, sheet: &Worksheet, notes: &mut Vec<String>) -> BTreeSet<u32> {
    let mut by_column: BTreeMap<u32, (Vec<&CellRef>, usize)> = BTreeMap::new();
    for cell in sheet.rows.iter().flat_map(|row| &row.cells) {
        let CellValue::Number(number) = cell.value else { continue };
        let (percentages, others) = by_column.entry(cell.reference.col).or_default();
        if is_percentage(workbook, cell) {
            percentages.push(&cell.reference);
        } else if number != 0.0 {
            *others += 1;
        }
    }
    let (mostly, rest): (BTreeMap<_, _>, BTreeMap<_, _>) =
        by_column.into_iter().partition(|(_, (percentages, others))| percentages.len() > *others);
    if let Some(first) = rest.values().find_map(|(percentages, _)| percentages.first()) {
        notes
            .push(format!("A percentage among other amounts, as in {first}, is a fraction, so 25% is 0.25."));
    }
    mostly.into_keys().collect()
}

/// A number is not rounded to its format, unless that pads it with zeros or makes it a time.
fn exact_value(workbook: &XlsxDocument, cell: &Cell, percent_columns: &BTreeSet<u32>) -> String {
    let shown = shown_value(workbook, cell);
    let CellValue::Number(number) = cell.value else { return shown };
    if percent_columns.contains(&cell.reference.col) && is_percentage(workbook, cell) {
        return format!("{}%", number_format::general(100.0 * number));
    }
    let is_code =
        shown.len() > 1 && shown.starts_with('0') && shown.bytes().all(|byte| byte.is_ascii_digit());
    iso_date(workbook, cell, number).unwrap_or_else(|| {
        if is_code || shown.contains(':') { shown } else { number_format::general(number) }
    })
}

/// A label belongs to each row that it spans, and a header to each column. An amount would then be counted several times.
fn repeat_merged_cells(sheet: &Worksheet, grid: &mut Grid, as_csv: bool) {
    let cells = sheet.rows.iter().flat_map(|row| &row.cells);
    let numbers =
        cells.filter(|cell| matches!(cell.value, CellValue::Number(_)) && !sheet.merged_cells.is_empty());
    let numbers: BTreeSet<_> = numbers.map(|cell| (cell.reference.row, cell.reference.col)).collect();
    let corners = |range: &String| {
        let (first, last) = range.split_once(':')?;
        CellRef::parse(first).zip(CellRef::parse(last))
    };
    let mut repeats = Vec::new();
    for (first, last) in sheet.merged_cells.iter().filter_map(corners) {
        let Some((row, text)) = grid.get(&first.row).and_then(|row| Some((row, row.get(&first.col)?))) else {
            continue;
        };
        let is_number = numbers.contains(&(first.row, first.col));
        if first.row < last.row && !(is_number && as_csv) {
            let below = grid.range(first.row + 1..=last.row).map(|(number, _)| *number);
            repeats.extend(
                below.map(|number| {
                    (number, first.col, if is_number { AS_ABOVE.into() } else { text.clone() })
                }),
            );
        } else if !as_csv
            && row.len() > 1
            && (is_number || numbers.range((first.row, 0)..(first.row + 1, 0)).next().is_none())
        {
            let under = grid.get(&(first.row + 1)).into_iter().flat_map(|below| below.keys());
            repeats.extend(
                under
                    .filter(|column| (first.col..=last.col).contains(column))
                    .map(|column| (first.row, *column, text.clone())),
            );
        }
    }
    for (row, column, text) in repeats {
        grid.entry(row).or_default().insert(column, text);
    }
}

fn mark_hidden(grid: &mut Grid, hidden: &Hidden) {
    let mut unmarked = hidden.columns.clone();
    for (number, row) in grid {
        let is_table_row = row.len() > 1;
        for (position, (column, text)) in row.iter_mut().enumerate() {
            if position == 0 && hidden.rows.contains(number) {
                text.insert_str(0, "(hidden row) ");
            } else if is_table_row && unmarked.remove(column) {
                *text += " (hidden column)";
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
