//! The filters that keep a value as plain text inside a table.

use super::{invalid, to_json};
use crate::data::value;
use minijinja::value::ValueKind;
use minijinja::{Error, Value as TemplateValue};

/// Keeps a value inside one cell of a Markdown table, as plain text.
pub(super) fn markdown_cell(value: TemplateValue) -> Result<String, Error> {
    let mut cell = String::new();
    for c in to_plain_text(&value)?.trim().chars() {
        match c {
            '\n' => cell.push_str("<br>"),
            '\\' | '|' | '<' | '[' | '`' | '*' => cell.extend(['\\', c]),
            c if c.is_control() => cell.push(' '),
            c => cell.push(c),
        }
    }
    Ok(cell)
}

/// Keeps a value inside one CSV field, where no spreadsheet takes text for a formula.
pub(super) fn csv_field(value: TemplateValue) -> Result<String, Error> {
    let text = to_plain_text(&value)?;
    let formula = value.kind() == ValueKind::String && text.trim_start().starts_with(['=', '+', '-', '@']);
    Ok(format!("\"{}{}\"", if formula { "'" } else { "" }, text.replace('"', "\"\"")))
}

fn to_plain_text(value: &TemplateValue) -> Result<String, Error> {
    Ok(value::to_text(&to_json(value).map_err(invalid)?).into_owned())
}
