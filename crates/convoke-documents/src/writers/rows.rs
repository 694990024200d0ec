//! Reads the rows for a workbook or a chart, from JSON, Markdown tables or CSV.

use super::blocks::{Block, Text};
use super::markdown;
use crate::{CsvText, WriteError};
use convoke_core::data::value::to_text;
use serde_json::{Map, Value};

/// More digits than a spreadsheet's number holds.
const MAX_DIGITS: usize = 15;

pub(super) struct Rows {
    pub(super) name: Option<String>,
    pub(super) header: Vec<String>,
    pub(super) rows: Vec<Vec<Value>>,
    /// Whether the source tells numbers from text. Otherwise every cell is text.
    pub(super) has_types: bool,
}

/// A number, and the Excel format that shows it as it was written.
pub(super) struct Figure {
    pub(super) value: f64,
    pub(super) format: String,
}

/// Parses `1,250.50`, `-¥30` or `12%`. A code such as `007` is not a figure.
pub(super) fn figure(text: &str) -> Option<Figure> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['-', '−']).unwrap_or(text);
    let amount = unsigned.strip_prefix(['$', '¥', '￥', '€', '£']).unwrap_or(unsigned);
    let number = amount.strip_suffix('%').unwrap_or(amount);
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let mut groups = whole.split(',');
    let is_grouped_well = !whole.contains(',')
        || (1..=3).contains(&groups.next()?.len()) && groups.all(|group| group.len() == 3);
    let digits = whole.replace(',', "") + decimals;
    let is_code =
        whole.len() > 1 && whole.starts_with('0') || digits.len() > MAX_DIGITS && decimals.is_empty();
    if whole.is_empty() || is_code || !is_grouped_well || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let sign = if unsigned.len() < text.len() { "-" } else { "" };
    let percent = &amount[number.len()..];
    let exponent = if percent.is_empty() { "" } else { "e-2" };
    let currency = &unsigned[..unsigned.len() - amount.len()];
    let currency = if currency.is_empty() { String::new() } else { format!("\"{currency}\"") };
    let format = [
        currency.as_str(),
        if whole.contains(',') { "#,##0" } else { "0" },
        if decimals.is_empty() { "" } else { "." },
        &"0".repeat(decimals.len().min(MAX_DIGITS)),
        percent,
    ];
    let value = format!("{sign}{}{exponent}", number.replace(',', "")).parse().ok()?;
    Some(Figure { value, format: format.concat() })
}

/// The days from 1899-12-30, as Excel counts them, to a date such as `2026-01-05`.
pub(super) fn day_number(text: &str) -> Option<f64> {
    if text.len() != "2026-01-05".len() {
        return None;
    }
    let date: jiff::civil::Date = text.parse().ok()?;
    let days = date.duration_since(jiff::civil::date(1899, 12, 30)).as_hours() / 24;
    (date.year() > 1900).then_some(days as f64)
}

/// Returns at least one table.
pub(super) fn parse(source: &str, notes: &mut Vec<String>) -> Result<Vec<Rows>, WriteError> {
    let trimmed = source.trim();
    let is_json = trimmed.starts_with(['[', '{']) && trimmed.ends_with([']', '}']);
    let tables = if is_json {
        let value = convoke_core::data::value::parse(trimmed)
            .map_err(|error| WriteError::new(format!("the rows are not valid JSON: {error}")))?;
        let is_left_out = |(name, field): &(&String, &Value)| !field.is_array() && *name != "truncated";
        let fields = value.as_object().filter(|fields| fields.values().any(Value::is_array));
        let left_out: Vec<_> =
            fields.into_iter().flatten().filter(is_left_out).map(|(name, _)| name).collect();
        if !left_out.is_empty() {
            notes.push(format!(
                "Only lists become sheets, so these are left out: {}.",
                convoke_core::data::text::listed(left_out)
            ));
        }
        from_json(None, value)?
    } else if source.lines().any(is_table_rule) {
        from_markdown(source, notes)
    } else {
        from_csv(source, notes)?
    };
    if tables.is_empty() {
        return Err(WriteError::new(
            "there are no rows. Give a JSON list of objects, CSV, or a Markdown table",
        ));
    }
    Ok(tables)
}

pub(super) fn is_table_rule(line: &str) -> bool {
    line.contains('|') && line.contains('-') && line.chars().all(|c| matches!(c, '|' | '-' | ':' | ' '))
}

fn from_json(name: Option<String>, value: Value) -> Result<Vec<Rows>, WriteError> {
    let items = match value {
        Value::Array(items) => items,
        Value::Object(fields) if fields.get("truncated") == Some(&Value::Bool(true)) => {
            return Err(WriteError::new("that result was cut short. Query fewer rows, or sum them up first"));
        }
        Value::Object(mut fields) if fields.get("rows").is_some_and(Value::is_array) => {
            let columns = fields.remove("columns").filter(Value::is_array);
            let mut rows: Vec<Value> =
                fields.remove("rows").and_then(|rows| serde_json::from_value(rows).ok()).unwrap_or_default();
            if rows.first().is_some_and(Value::is_array) {
                rows.splice(..0, columns);
            }
            rows
        }
        Value::Object(fields) if fields.values().any(Value::is_array) => {
            let lists = fields.into_iter().filter(|(_, value)| value.is_array());
            let tables =
                lists.map(|(name, list)| from_json(Some(name), list)).collect::<Result<Vec<_>, _>>()?;
            return Ok(tables.into_iter().flatten().collect());
        }
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| serde_json::json!({"name": name, "value": value}))
            .collect(),
        _ => return Ok(Vec::new()),
    };
    let rows = if items.iter().all(Value::is_object) {
        let names: Map<_, _> = items
            .iter()
            .flat_map(Value::as_object)
            .flatten()
            .map(|(name, _)| (name.clone(), Value::Null))
            .collect();
        let row = |item: &Value| names.keys().map(|name| item[name].clone()).collect();
        std::iter::once(names.keys().map(|name| name.as_str().into()).collect())
            .chain(items.iter().map(row))
            .collect()
    } else if items.iter().all(Value::is_array) {
        items.into_iter().flat_map(serde_json::from_value).collect()
    } else {
        let header = Value::from(name.as_deref().unwrap_or("value"));
        std::iter::once(header).chain(items).map(|item| vec![item]).collect()
    };
    Ok(vec![Rows::new(name, rows, true)])
}

/// Each table is named after the heading above it.
fn from_markdown(source: &str, notes: &mut Vec<String>) -> Vec<Rows> {
    let mut name = None;
    let mut tables = Vec::new();
    let mut has_other_text = false;
    for block in markdown::parse(source, None, notes) {
        match block {
            Block::Heading(_, text) => name = Some(text.plain()),
            Block::Table(table) => {
                let cells = |row: &Vec<Text>| row.iter().map(|cell| cell.plain().into()).collect();
                tables.push(Rows::new(name.take(), table.rows.iter().map(cells).collect(), false));
            }
            _ => has_other_text = true,
        }
    }
    if has_other_text {
        notes.push("The text outside the tables is left out.".into());
    }
    tables
}

fn from_csv(source: &str, notes: &mut Vec<String>) -> Result<Vec<Rows>, WriteError> {
    let rows = CsvText::new(source).rows().collect::<Result<Vec<_>, _>>().map_err(WriteError::new)?;
    let titles = rows.iter().position(|row| row.filled().count() > 1).unwrap_or(0);
    let title: Vec<_> = rows[..titles].iter().flat_map(|row| row.filled()).collect();
    if titles > 0 {
        notes.push("The lines above the header give only the sheet's name.".into());
    }
    let cells =
        rows[titles..].iter().map(|row| (0..row.width()).map(|column| row.cell(column).into()).collect());
    let table = Rows::new(title.first().map(|title| title.to_string()), cells.collect(), false);
    Ok(if rows.is_empty() { Vec::new() } else { vec![table] })
}

impl Rows {
    /// The first row is the header. Short rows are filled up.
    fn new(name: Option<String>, mut rows: Vec<Vec<Value>>, has_types: bool) -> Rows {
        let width = rows.iter().map(Vec::len).max().unwrap_or(0);
        for row in &mut rows {
            row.resize(width, Value::Null);
        }
        let header = rows.drain(..rows.len().min(1)).flatten().map(|cell| cell_text(&cell)).collect();
        Rows { name, header, rows, has_types }
    }
}

/// A list has an item on each line.
pub(super) fn cell_text(cell: &Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(to_text).collect::<Vec<_>>().join("\n"),
        other => to_text(other).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_keeps_its_value_and_its_look() {
        for (text, value, format) in
            [("1,250.50", 1250.5, "#,##0.00"), ("-¥30", -30.0, "\"¥\"0"), ("7.3%", 0.073, "0.0%")]
        {
            let figure = figure(text).unwrap();
            assert_eq!((figure.value, &*figure.format), (value, format));
        }
        for text in ["007", "1,25", "1.2.3", "310101199001011234", "", "=1", "1e5"] {
            assert!(figure(text).is_none(), "{text}");
        }
    }
}
