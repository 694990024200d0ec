//! Finds the tables whose cells have drawn borders, and takes their text from the page.

use super::lines::{Direction, Line, Placed, Segment, WORD_GAP, continue_text, lines_of};
use pdf_oxide::elements::{PathContent, PathOperation};
use std::collections::BTreeMap;

/// Rules that are closer than this many points are one, or touch.
const NEAR: f32 = 2.5;
/// A page with more rules has a drawing.
const MAX_RULES: usize = 2_000;
/// A cell with more lines is a frame around a column of text.
const MAX_CELL_LINES: usize = 30;
/// Text of this many points lies over a table, and is not in it.
const WATERMARK_SIZE: f32 = 30.0;

pub(super) struct Table {
    pub(super) left: f32,
    pub(super) right: f32,
    pub(super) top: f32,
    pub(super) rows: Vec<Vec<String>>,
    /// Whether a word runs over one of its rules, as in a heading of several columns or in a flow chart.
    pub(super) has_cut_words: bool,
}

/// A horizontal or vertical line. It stands `at` one coordinate, and spans the other.
#[derive(Clone, Copy)]
struct Rule {
    at: f32,
    from: f32,
    to: f32,
}

impl Rule {
    fn spans(&self, position: f32) -> bool {
        (self.from - NEAR..=self.to + NEAR).contains(&position)
    }
}

/// `others` has the text in other directions, from which a cell takes its turned heading.
pub(super) fn take_tables(
    characters: &mut Vec<Placed>,
    others: &mut [(Direction, Vec<Placed>)],
    paths: &[PathContent],
    direction: Direction,
) -> Vec<Table> {
    let (mut horizontal, mut vertical) = find_rules(paths, direction);
    let mut tables = Vec::new();
    if horizontal.len() + vertical.len() > MAX_RULES {
        return tables;
    }
    let cross = |across: &Rule, down: &Rule| across.spans(down.at) && down.spans(across.at);
    while let Some(first) = vertical.pop() {
        let mut across = Vec::new();
        let mut down = vec![first];
        let mut next = 0;
        while let Some(&rule) = down.get(next) {
            next += 1;
            for crossing in horizontal.extract_if(.., |other| cross(other, &rule)) {
                down.extend(vertical.extract_if(.., |other| cross(&crossing, other)));
                across.push(crossing);
            }
        }
        tables
            .extend(Grid::new(across, down).and_then(|grid| grid.take_table(characters, direction, others)));
    }
    tables
}

/// Returns the horizontal rules and the vertical ones.
fn find_rules(paths: &[PathContent], direction: Direction) -> (Vec<Rule>, Vec<Rule>) {
    let mut horizontal = Vec::new();
    let mut vertical = Vec::new();
    let mut add = |(x1, y1): (f32, f32), (x2, y2): (f32, f32)| {
        let [(x1, y1), (x2, y2)] = [direction.upright(x1, y1), direction.upright(x2, y2)];
        if (y1 - y2).abs() < 1.0 && (x1 - x2).abs() > NEAR {
            horizontal.push(Rule { at: y1, from: x1.min(x2), to: x1.max(x2) });
        } else if (x1 - x2).abs() < 1.0 && (y1 - y2).abs() > NEAR {
            vertical.push(Rule { at: x1, from: y1.min(y2), to: y1.max(y2) });
        }
    };
    for path in paths {
        let mut start = (0.0, 0.0);
        let mut point = start;
        // A filled shape is a rule only if it is thin. A larger one is a background.
        let is_drawn =
            |width: f32, height: f32| path.stroke_color.is_some() || width.abs().min(height.abs()) < NEAR;
        let has_edges = is_drawn(path.bbox.width, path.bbox.height);
        for operation in &path.operations {
            let before = point;
            match *operation {
                PathOperation::MoveTo(x, y) => {
                    start = (x, y);
                    point = start;
                }
                PathOperation::CurveTo(.., x, y) => point = (x, y),
                PathOperation::LineTo(x, y) => point = (x, y),
                PathOperation::ClosePath => point = start,
                PathOperation::Rectangle(x, y, width, height) if is_drawn(width, height) => {
                    let corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)];
                    corners.windows(2).for_each(|pair| add(pair[0], pair[1]));
                }
                PathOperation::Rectangle(..) => {}
            }
            if has_edges && matches!(operation, PathOperation::LineTo(..) | PathOperation::ClosePath) {
                add(before, point);
            }
        }
    }
    (joined(horizontal), joined(vertical))
}

/// Many programs draw a border cell by cell.
fn joined(mut rules: Vec<Rule>) -> Vec<Rule> {
    rules.sort_by(|a, b| a.at.total_cmp(&b.at));
    let mut whole = Vec::new();
    for level in rules.chunk_by_mut(|a, b| b.at - a.at < NEAR) {
        let at = level[0].at;
        level.sort_by(|a, b| a.from.total_cmp(&b.from));
        let mut open = Rule { at, ..level[0] };
        for rule in &level[1..] {
            if open.spans(rule.from) {
                open.to = open.to.max(rule.to);
            } else {
                whole.push(std::mem::replace(&mut open, Rule { at, ..*rule }));
            }
        }
        whole.push(open);
    }
    whole
}

/// Rules that touch each other.
struct Grid {
    across: Vec<Rule>,
    down: Vec<Rule>,
    /// The borders of its columns from the left, and of its rows from the top.
    xs: Vec<f32>,
    ys: Vec<f32>,
}

impl Grid {
    fn new(across: Vec<Rule>, down: Vec<Rule>) -> Option<Grid> {
        // Tables often have no border at their sides, or where a page ends.
        let borders = |own: &[Rule], crossing: &[Rule]| {
            let ends = [
                crossing.iter().map(|rule| rule.from).reduce(f32::min),
                crossing.iter().map(|rule| rule.to).reduce(f32::max),
            ];
            let mut borders: Vec<_> =
                own.iter().map(|rule| rule.at).chain(ends.into_iter().flatten()).collect();
            borders.sort_by(f32::total_cmp);
            borders.dedup_by(|next, kept| *next - *kept < 1.5 * NEAR);
            borders
        };
        let xs = borders(&down, &across);
        let mut ys = borders(&across, &down);
        ys.reverse();
        (xs.len() > 2 && ys.len() > 2).then_some(Grid { across, down, xs, ys })
    }

    fn has_rule(rules: &[Rule], at: f32, position: f32) -> bool {
        rules
            .iter()
            .any(|rule| (rule.at - at).abs() < 1.5 * NEAR && (rule.from..=rule.to).contains(&position))
    }

    /// The row and the column at which the merged cell that covers this one begins.
    fn origin(&self, mut row: usize, mut column: usize) -> (usize, usize) {
        while column > 0
            && !Grid::has_rule(&self.down, self.xs[column], self.ys[row].midpoint(self.ys[row + 1]))
        {
            column -= 1;
        }
        while row > 0
            && !Grid::has_rule(&self.across, self.ys[row], self.xs[column].midpoint(self.xs[column + 1]))
        {
            row -= 1;
        }
        (row, column)
    }

    /// The row and the column of a character that is written in the direction `own`.
    fn locate(&self, placed: &Placed, direction: Direction, own: Direction) -> Option<(usize, usize)> {
        let (x, y) = direction.point_from(own, placed.x + placed.width / 2.0, placed.y + placed.size * 0.3);
        let column = self.xs.partition_point(|border| *border < x).checked_sub(1)?;
        let row = self.ys.partition_point(|border| *border > y).checked_sub(1)?;
        (row + 1 < self.ys.len() && column + 1 < self.xs.len() && placed.size < WATERMARK_SIZE)
            .then_some((row, column))
    }

    /// The lines of each cell that has text. A word that runs over a rule stays whole.
    fn lines_by_cell(
        &self,
        characters: &[Placed],
        direction: Direction,
        own: Direction,
    ) -> BTreeMap<(usize, usize), Vec<Line>> {
        let mut origins = BTreeMap::new();
        let mut inside = BTreeMap::<(usize, usize), Vec<Placed>>::new();
        let mut previous: Option<(&Placed, (usize, usize))> = None;
        for placed in characters {
            let Some((row, column)) = self.locate(placed, direction, own) else { continue };
            let cell = match previous {
                Some((before, cell)) if continues_word(before, placed) => cell,
                _ => *origins.entry((row, column)).or_insert_with(|| self.origin(row, column)),
            };
            inside.entry(cell).or_default().push(placed.clone());
            previous = Some((placed, cell));
        }
        inside
            .into_iter()
            .map(|(cell, placed)| (cell, lines_of(placed)))
            .filter(|(_, lines)| !lines.is_empty())
            .collect()
    }

    /// `None` if the rules are not those of a table, or do not divide all its cells.
    fn take_table(
        &self,
        characters: &mut Vec<Placed>,
        direction: Direction,
        others: &mut [(Direction, Vec<Placed>)],
    ) -> Option<Table> {
        let mut cells = self.lines_by_cell(characters, direction, direction);
        let lines: Vec<_> = cells.values().flatten().collect();
        if 4 * lines.iter().filter(|line| line.len() > 1).count() > lines.len() {
            return None;
        }
        let mut turned: Vec<_> = others.iter_mut().filter(|(own, _)| own.is_across(direction)).collect();
        for (own, placed) in &turned {
            for ((row, column), lines) in self.lines_by_cell(placed, direction, *own) {
                let heading = Segment { text: cell_text(&lines), y: self.ys[row], ..lines[0][0].clone() };
                cells.entry((row, column)).or_default().insert(0, vec![heading]);
            }
        }
        let mut rows = Vec::new();
        for row in 0..self.ys.len() - 1 {
            let own: Vec<&[Line]> = (0..self.xs.len() - 1)
                .map(|column| cells.get(&(row, column)).map_or(&[][..], Vec::as_slice))
                .collect();
            if own.iter().any(|lines| is_column_of_figures(lines)) {
                rows.extend(split_by_lines(&own));
            } else if own.iter().any(|lines| lines.len() > MAX_CELL_LINES) {
                return None;
            } else if own.iter().any(|lines| !lines.is_empty()) {
                let text = |column: usize| match self.origin(row, column) {
                    origin @ (_, first) if first == column => {
                        let text = cells.get(&origin).map(|lines| cell_text(lines)).unwrap_or_default();
                        if origin.0 == row { text } else { crate::grid::repeated(&text, column).into() }
                    }
                    _ => String::new(),
                };
                rows.push((0..own.len()).map(text).collect());
            }
        }
        if rows.iter().filter(|row| row.iter().filter(|cell| !cell.is_empty()).count() > 1).count() < 2 {
            return None;
        }
        let cell_of =
            |placed| self.locate(placed, direction, direction).map(|(row, column)| self.origin(row, column));
        let has_cut_words = characters
            .windows(2)
            .any(|pair| continues_word(&pair[0], &pair[1]) && cell_of(&pair[0]) != cell_of(&pair[1]));
        characters.retain(|placed| self.locate(placed, direction, direction).is_none());
        for (own, characters) in &mut turned {
            characters.retain(|placed| self.locate(placed, direction, *own).is_none());
        }
        Some(Table {
            left: self.xs[0],
            right: self.xs[self.xs.len() - 1],
            top: self.ys[0],
            rows,
            has_cut_words,
        })
    }
}

fn continues_word(before: &Placed, next: &Placed) -> bool {
    let touches = (next.x - before.x - before.width).abs() < WORD_GAP / 2.0 * next.size
        && (next.y - before.y).abs() < 1.0;
    touches && before.character.is_ascii_alphabetic() && next.character.is_ascii_lowercase()
}

fn line_text(line: &Line) -> String {
    line.iter().map(|segment| segment.text.as_str()).collect::<Vec<_>>().join(" ")
}

/// How many decimals a whole, well-formed number has.
fn decimals_of(text: &str) -> Option<usize> {
    let number = text.trim_matches(['-', '$', '¥', '£', '€', '%', '(', ')', ' ']);
    let (whole, decimals) =
        number.split_once('.').map_or((number, None), |(whole, decimals)| (whole, Some(decimals)));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_whole = whole
        .split(',')
        .enumerate()
        .all(|(index, group)| is_digits(group) && (index == 0 || group.len() == 3));
    (is_whole
        && decimals.is_none_or(is_digits)
        && (whole.contains(',') || whole.len() < 7 || decimals.is_some()))
    .then(|| decimals.map_or(0, str::len))
}

/// Whether a cell holds several numbers, because its rows have no rules between them. It may also hold one that is wrapped.
fn is_column_of_figures(lines: &[Line]) -> bool {
    let decimals: Vec<_> = lines.iter().filter_map(|line| decimals_of(&line_text(line))).collect();
    decimals.len() > 3
        || decimals.len() > 1
            && decimals.len() == lines.len()
            && decimals.iter().all(|count| *count == decimals[0])
}

fn cell_text(lines: &[Line]) -> String {
    let mut text = String::new();
    for line in lines.iter().map(line_text) {
        // A number was wrapped if neither of its halves would be one alone, or if a digit is missing from its cents.
        let is_number_part =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_digit() || ",.-%".contains(c));
        let is_incomplete = text.ends_with([',', '.', '-'])
            || text.contains(',')
                && (decimals_of(&text).is_none()
                    || line.starts_with([',', '.'])
                    || decimals_of(&text) == Some(1) && line.len() == 1);
        if is_number_part(&text) && is_number_part(&line) && is_incomplete {
            text += &line;
        } else {
            continue_text(&mut text, &line);
        }
    }
    text
}

fn split_by_lines(cells: &[&[Line]]) -> Vec<Vec<String>> {
    let mut lines: Vec<_> = cells
        .iter()
        .enumerate()
        .flat_map(|(column, lines)| lines.iter().map(move |line| (column, line)))
        .collect();
    lines.sort_by(|(_, a), (_, b)| b[0].y.total_cmp(&a[0].y));
    let row = |level: &[(usize, &Line)]| {
        let mut row = vec![String::new(); cells.len()];
        for (column, line) in level {
            continue_text(&mut row[*column], &line_text(line));
        }
        row
    };
    lines.chunk_by(|(_, a), (_, b)| a[0].y - b[0].y < a[0].size * 0.3).map(row).collect()
}
