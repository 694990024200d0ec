//! Draws bar, line, pie and scatter charts. Lengths are in points.

mod canvas;
mod data;
mod scale;

use super::blocks::estimate_width;
use super::colors;
use super::fonts::{Fonts, Typeface};
use super::rows::Rows;
use crate::WriteError;
use canvas::{Anchor, Canvas, TextStyle};
use data::{Data, Kind, MAX_SERIES, Settings};
use scale::{Scale, value_label};
use serde::Deserialize;
use serde_json::Value;
use std::f32::consts::TAU;

const WIDTH: f32 = 800.0;
const HEIGHT: f32 = 450.0;
const MARGIN: f32 = 28.0;
const PALETTE: [u32; MAX_SERIES] = [
    colors::ACCENT,
    0xe8_87_3a,
    0x3a_9e_7a,
    0xc9_50_4d,
    0x84_67_b8,
    0xd9_b2_3c,
    0x5b_b7_d4,
    0x8c_6d_55,
    0xd9_84_b5,
    0x8a_94_a0,
];
const GRID_COLOR: u32 = 0xe6_ea_f0;
const TITLE: TextStyle = TextStyle { size: 20.0, color: colors::HEADING, typeface: Typeface::Bold };
const LABEL: TextStyle = TextStyle { size: 13.0, color: colors::MUTED, typeface: Typeface::Regular };
const VALUE: TextStyle = TextStyle { size: 12.5, color: colors::TEXT, ..LABEL };

type Drawn = Result<(), WriteError>;

pub(super) fn draw(
    settings: &Value,
    tables: &[Rows],
    notes: &mut Vec<String>,
) -> Result<Vec<u8>, WriteError> {
    let settings = Settings::deserialize(settings)
        .map_err(|error| WriteError::new(format!("the chart is wrong: {error}")))?;
    let data = Data::new(&settings, tables, notes)?;
    // Bars lie on their side if their labels do not fit below them.
    let widest_label = data.labels.iter().map(|label| estimate_width(label)).fold(0.0, f32::max) * LABEL.size;
    let is_sideways =
        settings.kind == Kind::Bar && (widest_label + 6.0) * data.labels.len() as f32 > WIDTH - 120.0;
    let bar_rows = if is_sideways { data.labels.len() * (8 + 15 * data.series.len()) } else { 0 };
    let height = HEIGHT.max(bar_rows.min(1_600) as f32 + 130.0);
    let mut chart = Chart {
        canvas: Canvas::new(WIDTH, height, Fonts::find())?,
        unit: if data.is_percent { "%" } else { "" },
        data: &data,
        left: MARGIN,
        top: MARGIN * 0.7,
        right: WIDTH - MARGIN,
        bottom: height - MARGIN * 0.6,
    };
    chart.title(&settings.title)?;
    let x_label = settings.x_label.or_else(|| (settings.kind == Kind::Scatter).then(|| data.x_name.clone()));
    let y_label = settings.y_label.or(data.y_name.clone());
    match settings.kind {
        Kind::Pie => chart.pie()?,
        Kind::Bar if is_sideways => {
            chart.names(y_label, x_label)?;
            chart.sideways_bars()?;
        }
        Kind::Bar => {
            chart.names(x_label, y_label)?;
            chart.bars()?;
        }
        Kind::Line | Kind::Scatter => {
            chart.names(x_label, y_label)?;
            chart.points(settings.kind)?;
        }
    }
    notes.extend(chart.canvas.fonts.note());
    chart.canvas.to_png()
}

/// The four edges are those of the area that is still free.
struct Chart<'a> {
    canvas: Canvas,
    data: &'a Data,
    unit: &'static str,
    left: f32,
    top: f32,
    right: f32,
    bottom: f32,
}

impl Chart<'_> {
    fn x_at(&self, share: f32) -> f32 {
        self.left + share * (self.right - self.left)
    }

    fn y_at(&self, share: f32) -> f32 {
        self.bottom - share * (self.bottom - self.top)
    }

    fn label_of(&self, value: f64) -> String {
        value_label(value) + self.unit
    }

    fn widest(
        &mut self,
        texts: impl Iterator<Item = impl AsRef<str>>,
        style: TextStyle,
    ) -> Result<f32, WriteError> {
        texts
            .map(|text| self.canvas.width_of(text.as_ref(), style))
            .try_fold(0.0, |widest, width| Ok(width?.max(widest)))
    }

    fn title(&mut self, title: &str) -> Drawn {
        if title.trim().is_empty() {
            return Ok(());
        }
        let room = self.right - self.left;
        let size = (TITLE.size * room / self.canvas.width_of(title, TITLE)? - 0.1).clamp(13.0, TITLE.size);
        let style = TextStyle { size, ..TITLE };
        let title = self.canvas.shorten(title, style, room)?;
        self.canvas.text(&title, (self.left, self.top + 12.0), Anchor::Start, style)?;
        self.top += 36.0;
        Ok(())
    }

    /// Draws the legend, and the names of the axes below and above the plot.
    fn names(&mut self, below: Option<String>, above: Option<String>) -> Drawn {
        if self.data.series.len() > 1 {
            let mut x = self.left;
            for (series, color) in self.data.series.iter().zip(PALETTE) {
                let name = self.canvas.shorten(&series.name, VALUE, 300.0)?;
                let width = self.canvas.width_of(&name, VALUE)? + 18.0;
                if x + width > self.right {
                    x = self.left;
                    self.top += 20.0;
                }
                self.canvas.rectangle((x, self.top + 2.0), (x + 12.0, self.top + 14.0), color);
                self.canvas.text(&name, (x + 18.0, self.top + 8.0), Anchor::Start, VALUE)?;
                x += width + 18.0;
            }
            self.top += 26.0;
        }
        if let Some(name) = above {
            self.canvas.text(&name, (self.left, self.top + 6.0), Anchor::Start, LABEL)?;
            self.top += 18.0;
        }
        if let Some(name) = below {
            self.canvas.text(&name, (self.x_at(0.5), self.bottom - 6.0), Anchor::Middle, LABEL)?;
            self.bottom -= 22.0;
        }
        // This is the room for the values above the plot, and the labels below it.
        self.top += 14.0;
        self.bottom -= 26.0;
        Ok(())
    }

    fn vertical_axis(&mut self, scale: &Scale) -> Drawn {
        let ticks = scale.ticks(self.unit);
        self.left += self.widest(ticks.iter().map(|(_, label)| label), LABEL)? + 10.0;
        for (value, label) in ticks {
            let y = self.y_at(scale.share(value));
            self.canvas.line(&[(self.left, y), (self.right, y)], 1.0, grid_color(value));
            self.canvas.text(&label, (self.left - 10.0, y), Anchor::End, LABEL)?;
        }
        Ok(())
    }

    fn horizontal_axis(&mut self, scale: &Scale, unit: &str) -> Drawn {
        let ticks = scale.ticks(unit);
        self.right -= self.widest(ticks.iter().map(|(_, label)| label), LABEL)? / 2.0;
        let mut labels = Vec::new();
        for (value, label) in ticks {
            let x = self.x_at(scale.share(value));
            self.canvas.line(&[(x, self.top), (x, self.bottom)], 1.0, grid_color(value));
            labels.push((x, label));
        }
        self.labels_below(labels)
    }

    /// A label that would touch the one before it is left out.
    fn labels_below(&mut self, labels: Vec<(f32, String)>) -> Drawn {
        let mut free_from = 0.0;
        for (x, label) in labels {
            let label = self.canvas.shorten(&label, LABEL, WIDTH / 3.0)?;
            let half = self.canvas.width_of(&label, LABEL)? / 2.0;
            let x = x.clamp(half, WIDTH - half - 4.0);
            if x - half >= free_from {
                self.canvas.text(&label, (x, self.bottom + 16.0), Anchor::Middle, LABEL)?;
                free_from = x + half + 5.0;
            }
        }
        Ok(())
    }

    /// Each bar's value and colour, and where it starts and ends, as shares of the axis of labels.
    fn bar_places(&self) -> Vec<(f64, u32, f32, f32)> {
        let slot = 1.0 / self.data.labels.len() as f32;
        let thickness = (slot * 0.72 / self.data.series.len() as f32).min(0.14);
        let mut places = Vec::new();
        for (index, (series, color)) in self.data.series.iter().zip(PALETTE).enumerate() {
            let offset = (index as f32 - self.data.series.len() as f32 / 2.0) * thickness;
            for (place, value) in series.values.iter().enumerate() {
                let start = (place as f32 + 0.5) * slot + offset;
                places.extend(
                    value.map(|value| (value, color, start + thickness * 0.03, start + thickness * 0.97)),
                );
            }
        }
        places
    }

    fn bars(&mut self) -> Drawn {
        let data = self.data;
        let scale = Scale::new(data.values(), true);
        let label_room = if data.values().any(|value| value < 0.0) { 14.0 } else { 0.0 };
        self.bottom -= label_room;
        self.vertical_axis(&scale)?;
        let labels: Vec<_> = data.values().map(|value| self.label_of(value)).collect();
        let room = (self.right - self.left) * 0.76 / (data.labels.len() * data.series.len()) as f32;
        let shows_values = self.widest(labels.iter(), VALUE)? <= room;
        for (value, color, start, end) in self.bar_places() {
            let y = self.y_at(scale.share(value));
            self.canvas.rectangle(
                (self.x_at(start), self.y_at(scale.share(0.0))),
                (self.x_at(end), y),
                color,
            );
            if shows_values {
                let position =
                    (self.x_at(start.midpoint(end)), if value < 0.0 { y + 10.0 } else { y - 10.0 });
                self.canvas.text(&self.label_of(value), position, Anchor::Middle, VALUE)?;
            }
        }
        self.bottom += label_room;
        let middle = |place: usize| self.x_at((place as f32 + 0.5) / data.labels.len() as f32);
        self.labels_below(
            data.labels.iter().enumerate().map(|(place, label)| (middle(place), label.clone())).collect(),
        )
    }

    fn sideways_bars(&mut self) -> Drawn {
        let data = self.data;
        let scale = Scale::new(data.values(), true);
        self.top -= 10.0;
        let room = self.widest(data.labels.iter(), VALUE)?.min(WIDTH * 0.38);
        let down = |chart: &Chart, share: f32| chart.y_at(1.0 - share);
        for (place, label) in data.labels.iter().enumerate() {
            let label = self.canvas.shorten(label, VALUE, room)?;
            let y = down(self, (place as f32 + 0.5) / data.labels.len() as f32);
            self.canvas.text(&label, (self.left + room, y), Anchor::End, VALUE)?;
        }
        let labels: Vec<_> = data.values().map(|value| self.label_of(value)).collect();
        let value_room = self.widest(labels.iter(), VALUE)?;
        self.left += room + 10.0;
        self.right -= value_room / 2.0;
        self.horizontal_axis(&scale, self.unit)?;
        for (value, color, start, end) in self.bar_places() {
            let zero = self.x_at(scale.share(0.0));
            let x = self.x_at(scale.share(value));
            self.canvas.rectangle((zero, down(self, start)), (x, down(self, end)), color);
            if down(self, end) - down(self, start) > 9.0 {
                let position = (x.max(zero) + 5.0, down(self, start.midpoint(end)));
                self.canvas.text(&self.label_of(value), position, Anchor::Start, VALUE)?;
            }
        }
        Ok(())
    }

    fn points(&mut self, kind: Kind) -> Drawn {
        let data = self.data;
        let scale = Scale::new(data.values(), false);
        self.vertical_axis(&scale)?;
        let positions = data
            .positions
            .clone()
            .unwrap_or_else(|| (0..data.labels.len()).map(|place| place as f64).collect());
        let mut order: Vec<_> = (0..positions.len()).collect();
        order.sort_by(|a, b| positions[*a].total_cmp(&positions[*b]));
        let xs: Vec<_> = if kind == Kind::Scatter {
            let across = Scale::new(positions.iter().copied(), false);
            self.horizontal_axis(&across, "")?;
            positions.iter().map(|position| self.x_at(across.share(*position))).collect()
        } else {
            let first = positions[order[0]];
            let span = positions[order[order.len() - 1]] - first;
            let share = |position: &f64| {
                if span > 0.0 { 0.04 + 0.92 * ((position - first) / span) as f32 } else { 0.5 }
            };
            let xs: Vec<_> = positions.iter().map(|position| self.x_at(share(position))).collect();
            self.labels_below(order.iter().map(|place| (xs[*place], data.labels[*place].clone())).collect())?;
            xs
        };
        let labels: Vec<_> = data.values().take(100).map(|value| self.label_of(value)).collect();
        let narrowest = order.windows(2).map(|pair| xs[pair[1]] - xs[pair[0]]).fold(WIDTH, f32::min);
        let shows_values = kind == Kind::Line
            && data.series.len() == 1
            && self.widest(labels.iter(), VALUE)? + 6.0 < narrowest;
        for (series, color) in data.series.iter().zip(PALETTE) {
            for stretch in order.split(|place| series.values[*place].is_none()) {
                let values: Vec<_> = stretch.iter().filter_map(|place| series.values[*place]).collect();
                let points: Vec<_> = stretch
                    .iter()
                    .zip(&values)
                    .map(|(place, value)| (xs[*place], self.y_at(scale.share(*value))))
                    .collect();
                if kind == Kind::Line {
                    self.canvas.line(&points, 2.4, color);
                }
                for (index, ((x, y), value)) in points.iter().zip(values).enumerate() {
                    if kind == Kind::Scatter || xs.len() <= 40 || points.len() == 1 {
                        self.canvas.dot((*x, *y), if xs.len() > 500 { 2.0 } else { 3.8 }, color);
                    }
                    if shows_values {
                        let is_dip =
                            index > 0 && points.iter().skip(index - 1).take(3).all(|(_, near)| near <= y);
                        let offset = if is_dip && y + 24.0 < self.bottom { 15.0 } else { -14.0 };
                        self.canvas.text(&self.label_of(value), (*x, y + offset), Anchor::Middle, VALUE)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn pie(&mut self) -> Drawn {
        let data = self.data;
        let total: f64 = data.values().sum();
        let radius = (self.bottom - self.top) / 2.0 - 10.0;
        let center = (self.left + radius + 20.0, self.y_at(0.5));
        let on_circle =
            |turn: f32| (center.0 + radius * (turn * TAU).sin(), center.1 - radius * (turn * TAU).cos());
        let x = center.0 + radius + 44.0;
        let mut y = center.1 - 15.0 * (data.labels.len() - 1) as f32;
        let mut edges = Vec::new();
        let mut start = 0.0;
        for ((label, value), color) in data.labels.iter().zip(&data.series[0].values).zip(PALETTE) {
            let share = value.unwrap_or_default() / total;
            let arc = (0..=180).map(|step| on_circle(start + share as f32 * step as f32 / 180.0));
            self.canvas.polygon(&arc.chain([center]).collect::<Vec<_>>(), color);
            start += share as f32;
            edges.push(on_circle(start));
            let figures = match value {
                None => "–".to_owned(),
                Some(value) if data.is_percent => self.label_of(*value),
                Some(value) => format!("{} ({:.1}%)", value_label(*value), 100.0 * share),
            };
            let room = self.right - x - self.canvas.width_of(&figures, LABEL)? - 34.0;
            let label = self.canvas.shorten(label, VALUE, room)?;
            self.canvas.rectangle((x, y - 6.0), (x + 12.0, y + 6.0), color);
            self.canvas.text(&label, (x + 20.0, y), Anchor::Start, VALUE)?;
            self.canvas.text(&figures, (self.right, y), Anchor::End, LABEL)?;
            y += 30.0;
        }
        if edges.len() > 1 {
            edges.into_iter().for_each(|edge| self.canvas.line(&[center, edge], 1.6, 0xff_ff_ff));
        }
        Ok(())
    }
}

fn grid_color(value: f64) -> u32 {
    if value.abs() < f64::EPSILON { 0xa9_b2_be } else { GRID_COLOR }
}
