//! Puts a page's lines and tables in the order in which they are read: one column of text after the other.

use super::lines::{Line, Segment};
use super::ruled_tables::Table;
use std::collections::BTreeMap;

/// A line of running text is at least this wide, in multiples of its font's size.
const PROSE_WIDTH: f32 = 10.0;
const WIDE_COLUMN: f32 = 16.0;
const MIN_COLUMN_LINES: usize = 3;
/// Beside a picture or a table, a column of text must have this many full lines.
const MIN_LONE_COLUMN_LINES: usize = 6;
/// A line with this many figures on each side of a gutter is a row of one wide table.
const MIN_ROW_FIGURES: usize = 2;
const MAX_CANDIDATES: usize = 4;
const MAX_DEPTH: usize = 4;

pub(super) enum Item {
    Line(Line),
    Table(Table),
}

impl Item {
    fn y(&self) -> f32 {
        match self {
            Item::Line(line) => line[0].y,
            Item::Table(table) => table.top,
        }
    }

    fn segments(&self) -> &[Segment] {
        if let Item::Line(line) = self { line } else { &[] }
    }

    fn crosses(&self, x: f32) -> bool {
        match self {
            Item::Line(line) => {
                let figures_on = |is_left| {
                    line.iter().filter(|segment| (segment.left < x) == is_left && is_figure(segment)).count()
                };
                // A second table beside the first would begin with its own label.
                let goes_on = line.iter().find(|segment| segment.left >= x).is_some_and(is_figure);
                let is_row = goes_on && figures_on(true).min(figures_on(false)) >= MIN_ROW_FIGURES;
                is_row || line.iter().any(|segment| segment.left < x && x < segment.right)
            }
            Item::Table(table) => table.left < x && x < table.right,
        }
    }
}

/// Returns stretches of items that each go straight down.
pub(super) fn in_reading_order(lines: Vec<Line>, tables: Vec<Table>) -> Vec<Vec<Item>> {
    let mut items: Vec<_> =
        lines.into_iter().map(Item::Line).chain(tables.into_iter().map(Item::Table)).collect();
    items.sort_by(|a, b| b.y().total_cmp(&a.y()));
    let mut stretches = Vec::new();
    divide(items, 0, &mut stretches);
    stretches
}

fn divide(mut items: Vec<Item>, depth: usize, stretches: &mut Vec<Vec<Item>>) {
    let found = if depth < MAX_DEPTH {
        gutters(&items).into_iter().find_map(|x| Some((x, band_at(&items, x)?)))
    } else {
        None
    };
    let Some((x, band)) = found else { return stretches.push(items) };
    let below = items.split_off(band.end);
    let mut left = Vec::new();
    let mut right = Vec::new();
    for item in items.split_off(band.start) {
        match item {
            Item::Table(table) if table.left < x => left.push(Item::Table(table)),
            Item::Table(table) => right.push(Item::Table(table)),
            Item::Line(line) => {
                let (on_left, on_right): (Line, Line) =
                    line.into_iter().partition(|segment| segment.left < x);
                left.extend((!on_left.is_empty()).then_some(Item::Line(on_left)));
                right.extend((!on_right.is_empty()).then_some(Item::Line(on_right)));
            }
        }
    }
    for part in [items, left, right, below] {
        divide(part, depth + 1, stretches);
    }
}

pub(super) fn is_prose(segment: &Segment) -> bool {
    segment.right - segment.left >= PROSE_WIDTH * segment.size
}

fn is_figure(segment: &Segment) -> bool {
    2 * segment.text.chars().filter(char::is_ascii_digit).count() >= segment.text.chars().count()
        && !segment.text.starts_with('(')
}

/// The positions just outside the edges that the most lines of text share.
fn gutters(items: &[Item]) -> Vec<f32> {
    let mut counts = BTreeMap::<i32, usize>::new();
    for segment in items.iter().flat_map(Item::segments).filter(|segment| is_prose(segment)) {
        for x in [segment.left - 3.0, segment.right + 3.0] {
            *counts.entry((x / 2.0).round() as i32).or_default() += 1;
        }
    }
    let segments = || items.iter().flat_map(Item::segments);
    let is_inside =
        |x: f32| segments().any(|segment| segment.right < x) && segments().any(|segment| segment.left > x);
    let mut edges: Vec<_> = counts.into_iter().map(|(x, count)| (x as f32 * 2.0, count)).collect();
    edges.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    edges.into_iter().map(|(x, _)| x).filter(|x| is_inside(*x)).take(MAX_CANDIDATES).collect()
}

/// The first run of items that `x` divides into two columns.
fn band_at(items: &[Item], x: f32) -> Option<std::ops::Range<usize>> {
    let mut start = 0;
    for band in items.split(|item| item.crosses(x)) {
        let side = |is_left: bool| Side::of(band, |segment| (segment.left < x) == is_left);
        let [left, right] = [side(true), side(false)];
        // A table's first column may be as wide as text, but each of its lines is level with a row.
        let is_level = left.lines + right.lines
            - band.iter().flat_map(|item| item.segments().first()).count()
            > left.lines.min(right.lines) / 2;
        let is_alone = |text: &Side, other: &Side| {
            let is_wrapped = text.width >= WIDE_COLUMN && 10 * text.full_lines >= 7 * text.lines;
            text.is_text()
                && text.full_lines >= MIN_LONE_COLUMN_LINES
                && other.lines > 0
                && (!is_level || is_wrapped && other.figures * 3 < other.lines)
        };
        if left.is_text() && right.is_text() || is_alone(&left, &right) || is_alone(&right, &left) {
            return Some(start..start + band.len());
        }
        start += band.len() + 1;
    }
    None
}

/// The lines on one side of a gutter.
struct Side {
    lines: usize,
    prose_lines: usize,
    /// Those that reach its right edge, as the lines inside a paragraph do.
    full_lines: usize,
    /// Those that have a number on its own.
    figures: usize,
    /// That of its widest line, in multiples of the font's size.
    width: f32,
}

impl Side {
    fn of(band: &[Item], is_on_side: impl Fn(&Segment) -> bool) -> Side {
        let lines = band
            .iter()
            .map(|item| item.segments().iter().filter(|segment| is_on_side(segment)).collect::<Vec<_>>());
        let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        let prose: Vec<_> = lines
            .iter()
            .filter(|line| line.iter().all(|segment| is_prose(segment)))
            .filter_map(|line| line.last())
            .collect();
        let edge = prose.iter().map(|segment| segment.right).fold(f32::MIN, f32::max);
        let full_lines = prose.iter().filter(|segment| edge - segment.right < 2.0 * segment.size).count();
        let width =
            prose.iter().map(|segment| (segment.right - segment.left) / segment.size).fold(0.0, f32::max);
        let figures = lines.iter().filter(|line| line.iter().copied().any(is_figure)).count();
        Side { lines: lines.len(), prose_lines: prose.len(), full_lines, figures, width }
    }

    fn is_text(&self) -> bool {
        self.prose_lines >= MIN_COLUMN_LINES
            && 5 * self.prose_lines >= 2 * self.lines
            && 3 * self.full_lines >= self.prose_lines
    }
}
