//! Takes a chart's series from rows. Whatever would make the chart mislead is an error.

use crate::WriteError;
use crate::writers::rows::{Rows, cell_text, day_number, figure};
use convoke_core::data::text::{clip, listed};
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;

pub(super) const MAX_SERIES: usize = 10;
const MAX_BARS: usize = 60;
const MAX_POINTS: usize = 20_000;
/// A row with a label that ends in one of these would be drawn as if it were one of the parts that it sums up.
const TOTALS: [&str; 7] = ["total", "totals", "subtotal", "合计", "总计", "小计", "汇总"];

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Bar,
    Line,
    Pie,
    Scatter,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    #[serde(rename = "type")]
    pub(super) kind: Kind,
    #[serde(default)]
    pub(super) title: String,
    x: Option<String>,
    /// One column's name, or a list of them.
    #[serde(default)]
    y: Value,
    /// The column whose values tell the series apart.
    series: Option<String>,
    pub(super) x_label: Option<String>,
    pub(super) y_label: Option<String>,
}

pub(super) struct Series {
    pub(super) name: String,
    /// One for each label. An empty cell is a gap, and not a zero.
    pub(super) values: Vec<Option<f64>>,
}

pub(super) struct Data {
    pub(super) x_name: String,
    /// The name of the values, if they all come from one column.
    pub(super) y_name: Option<String>,
    pub(super) labels: Vec<String>,
    /// Where the labels stand on a scale, if all are numbers or dates.
    pub(super) positions: Option<Vec<f64>>,
    pub(super) series: Vec<Series>,
    /// Whether the values were written as percentages. They are then multiplied by 100.
    pub(super) is_percent: bool,
}

fn number(cell: &Value) -> Option<f64> {
    cell.as_f64().or_else(|| Some(figure(cell.as_str()?)?.value))
}

impl Data {
    pub(super) fn new(
        settings: &Settings,
        tables: &[Rows],
        notes: &mut Vec<String>,
    ) -> Result<Data, WriteError> {
        let table = choose_table(settings, tables)?;
        let x = settings.x.as_deref().map_or(Ok(0), |name| column(table, name))?;
        let group = settings.series.as_deref().map(|name| column(table, name)).transpose()?;
        let ys = value_columns(settings, table, x, group)?;
        let is_percent = |y: &usize| {
            table.rows.iter().any(|row| row[*y].as_str().is_some_and(|text| text.trim().ends_with('%')))
        };
        let mut data = Data {
            x_name: table.header[x].clone(),
            y_name: if let [y] = ys[..] { Some(table.header[y].clone()) } else { None },
            labels: Vec::new(),
            positions: None,
            series: Vec::new(),
            is_percent: ys.iter().all(is_percent),
        };
        if !data.is_percent && ys.iter().any(is_percent) {
            return Err(WriteError::new(
                "percentages and amounts cannot share an axis. Name one kind in `y`",
            ));
        }
        let mut places = HashMap::new();
        for (number_of_row, row) in (1..).zip(&table.rows) {
            let label = cell_text(&row[x]);
            let is_total = |cell: &Value| {
                let text = cell_text(cell).to_lowercase();
                let last_word =
                    text.trim_end_matches([':', '：', ' ']).rsplit(' ').next().unwrap_or_default();
                TOTALS.iter().any(|total| {
                    if total.is_ascii() { last_word == *total } else { last_word.ends_with(total) }
                })
            };
            if is_total(&row[x]) || group.is_some_and(|group| is_total(&row[group])) {
                notes.push(format!("The row `{label}` is left out, since it is labelled as a total."));
                continue;
            }
            let is_new = settings.kind == Kind::Scatter || !places.contains_key(&label);
            if is_new {
                places.insert(label.clone(), data.labels.len());
                data.labels.push(label.clone());
            }
            for &y in &ys {
                let text = cell_text(&row[y]);
                let value = number(&row[y]).map(|value| if data.is_percent { value * 100.0 } else { value });
                if value.is_none() && !text.trim().is_empty() {
                    let name = &table.header[y];
                    return Err(WriteError::new(format!(
                        "row {number_of_row} has `{}` in `{name}`, which is not a number",
                        clip(&text, 40)
                    )));
                }
                let name = match group {
                    Some(group) if ys.len() > 1 => format!("{} {}", cell_text(&row[group]), table.header[y]),
                    Some(group) => cell_text(&row[group]),
                    None => table.header[y].clone(),
                };
                data.set(name, places[&label], value)?;
            }
        }
        data.finish(settings.kind)
    }

    fn set(&mut self, name: String, place: usize, value: Option<f64>) -> Result<(), WriteError> {
        let index = self.series.iter().position(|series| series.name == name).unwrap_or(self.series.len());
        if index == MAX_SERIES {
            return Err(WriteError::new(format!(
                "a chart has at most {MAX_SERIES} series. Keep the largest"
            )));
        }
        if index == self.series.len() {
            self.series.push(Series { name, values: Vec::new() });
        }
        let values = &mut self.series[index].values;
        values.resize(self.labels.len(), None);
        if values[place].is_some() {
            return Err(WriteError::new(format!(
                "`{}` has several rows in `{}`. Sum them up first, or name the column that tells them apart in `series`",
                clip(&self.labels[place], 40),
                self.x_name
            )));
        }
        values[place] = value;
        Ok(())
    }

    fn finish(mut self, kind: Kind) -> Result<Data, WriteError> {
        for series in &mut self.series {
            series.values.resize(self.labels.len(), None);
        }
        let position =
            |label: &String| figure(label).map(|figure| figure.value).or_else(|| day_number(label));
        self.positions = self.labels.iter().map(position).collect();
        let most = match kind {
            Kind::Pie => MAX_SERIES,
            Kind::Bar => MAX_BARS,
            Kind::Line | Kind::Scatter => MAX_POINTS,
        };
        let problem = if self.values().next().is_none() {
            "there are no numbers to draw".into()
        } else if self.labels.len() > most {
            format!(
                "there are {} rows, and this type of chart shows at most {most}. Keep the largest, or sum them up",
                self.labels.len()
            )
        } else if kind == Kind::Pie
            && (self.series.len() > 1
                || self.values().any(|value| value < 0.0)
                || self.values().sum::<f64>() == 0.0)
        {
            "a pie needs one column in `y`, with no negative number and not only zeros".into()
        } else if kind == Kind::Scatter && self.labels.iter().any(|label| figure(label).is_none()) {
            format!("a scatter chart needs a number in each row of `{}`", self.x_name)
        } else {
            return Ok(self);
        };
        Err(WriteError(problem))
    }

    pub(super) fn values(&self) -> impl Iterator<Item = f64> {
        self.series.iter().flat_map(|series| series.values.iter().flatten().copied())
    }
}

/// Of several tables, the one that has the named columns.
fn choose_table<'t>(settings: &Settings, tables: &'t [Rows]) -> Result<&'t Rows, WriteError> {
    let named: Vec<_> = settings.x.iter().map(String::as_str).chain(y_names(settings)).collect();
    let has_columns =
        |table: &&Rows| tables.len() == 1 || named.iter().all(|name| column(table, name).is_ok());
    match tables.iter().filter(has_columns).collect::<Vec<_>>()[..] {
        [table] if table.header.is_empty() => Err(WriteError::new("there are no rows")),
        [table] => Ok(table),
        _ => {
            let headers: Vec<_> = tables.iter().take(10).map(|table| listed(&table.header)).collect();
            Err(WriteError::new(format!(
                "the data has several tables. Name columns that only one has: {}",
                headers.join("; ")
            )))
        }
    }
}

fn y_names(settings: &Settings) -> impl Iterator<Item = &str> {
    convoke_core::data::value::leaves(&settings.y).filter_map(Value::as_str)
}

fn column(table: &Rows, name: &str) -> Result<usize, WriteError> {
    let position = table.header.iter().position(|own| own.trim().eq_ignore_ascii_case(name.trim()));
    position.ok_or_else(|| {
        WriteError::new(format!(
            "there is no column `{}`. The columns: {}",
            clip(name, 40),
            listed(&table.header)
        ))
    })
}

/// Without `y`, these are the other columns that have numbers.
fn value_columns(
    settings: &Settings,
    table: &Rows,
    x: usize,
    group: Option<usize>,
) -> Result<Vec<usize>, WriteError> {
    if y_names(settings).next().is_some() {
        return y_names(settings).map(|name| column(table, name)).collect();
    }
    let has_numbers = |index: &usize| table.rows.iter().any(|row| number(&row[*index]).is_some());
    Ok((0..table.header.len())
        .filter(|index| *index != x && Some(*index) != group)
        .filter(has_numbers)
        .collect())
}
