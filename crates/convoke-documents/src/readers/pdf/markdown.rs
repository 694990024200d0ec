//! Writes a page's lines as headings, paragraphs, lists and tables.

use super::columns::{Item, is_prose};
use super::lines::{Line, Segment, continue_text, is_bullet, is_marker};
use crate::grid::{Cells, table_of};
use std::collections::{BTreeMap, BTreeSet};

/// These distances are multiples of the font's size.
const PARAGRAPH_GAP: f32 = 2.1;
const TABLE_GAP: f32 = 4.0;
/// A line that ends this close to the right edge of its column was wrapped.
const WRAPPED: f32 = 5.0;
const MAX_HEADING_CHARS: usize = 100;
const MAX_ROW_PATTERNS: usize = 10;
/// A heading, or the caption of another table, starts with one of these.
const CAPTIONS: [&str; 4] = ["#", "Table", "TABLE", "表"];
const CONTINUED_TABLE: &str =
    "[This table is taken to continue from the page before, and is given its header.]";
const DOUBTFUL_TABLE: &str =
    "[The columns below were worked out from spacing. What stands side by side may not belong together.]";
const CUT_WORDS: &str =
    "[Some text in the table below runs over its lines, and may belong to several columns or to another.]";

pub(super) fn blocks(stretches: &[Vec<Item>]) -> Vec<String> {
    let body_size = usual_size(stretches);
    let mut blocks = Vec::new();
    for items in stretches {
        let lines =
            items.iter().filter_map(|item| if let Item::Line(line) = item { line.last() } else { None });
        let edge = lines.map(|segment| segment.right).fold(f32::MIN, f32::max);
        let mut rest = &items[..];
        while let Some(first) = rest.first() {
            let count = match first {
                Item::Table(table) => {
                    let filled = |row: &Vec<String>| {
                        (0..).zip(row.iter().cloned()).filter(|(_, cell)| !cell.is_empty()).collect()
                    };
                    let rows: Vec<Cells> = table.rows.iter().map(filled).collect();
                    blocks.extend(table.has_cut_words.then(|| CUT_WORDS.into()));
                    blocks.extend(table_of(&rows.iter().collect::<Vec<_>>()));
                    1
                }
                Item::Line(line) if line.len() > 1 => {
                    let rows = table_rows(rest);
                    blocks.extend(aligned_table(&rows));
                    rows.len()
                }
                Item::Line(line) => {
                    let (text, count) = paragraph(&line[0], &rest[1..], body_size, edge);
                    blocks.push(text);
                    count
                }
            };
            rest = &rest[count..];
        }
    }
    blocks
}

/// If a table runs on from the page before without its header, returns the page with that header.
pub(super) fn with_continued_header(before: &str, page: &str) -> Option<String> {
    // A page's own header and number may stand between the two parts.
    const MARGIN_BLOCKS: usize = 3;
    let is_table = |block: &&str| block.starts_with("| ");
    let (header, rest) = before.rsplit("\n\n").take(MARGIN_BLOCKS).find(is_table)?.split_once('\n')?;
    let rule = rest.lines().next()?;
    let mut start = page
        .split("\n\n")
        .take(MARGIN_BLOCKS)
        .take_while(|block| !CAPTIONS.iter().any(|start| block.starts_with(start)));
    let table = start.find(is_table)?;
    let (first_row, rest) = table.split_once('\n')?;
    let (own_rule, rows) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
    let has_figures = |row: &str| row.split('|').any(crate::grid::is_figure);
    let is_data =
        has_figures(first_row) || first_row.matches("|  ").count() * 2 >= own_rule.matches("---").count();
    (own_rule == rule && is_data && !has_figures(header)).then(|| {
        page.replacen(table, &format!("{CONTINUED_TABLE}\n\n{header}\n{rule}\n{first_row}{rows}"), 1)
    })
}

/// The size of most of the text.
fn usual_size(stretches: &[Vec<Item>]) -> f32 {
    let mut lengths = BTreeMap::<i32, usize>::new();
    for item in stretches.iter().flatten() {
        if let Item::Line(line) = item {
            for segment in line {
                *lengths.entry((segment.size * 4.0) as i32).or_default() += segment.text.len();
            }
        }
    }
    lengths.into_iter().max_by_key(|(_, length)| *length).map_or(f32::MAX, |(size, _)| size as f32 / 4.0)
}

/// Returns the block that starts with `first`, and how many lines it has.
fn paragraph(first: &Segment, rest: &[Item], body_size: f32, edge: f32) -> (String, usize) {
    let mut text = first.text.clone();
    let mut last = first;
    let mut count = 1;
    for item in rest {
        let Item::Line(line) = item else { break };
        let [next] = &line[..] else { break };
        let starts_item =
            next.text.starts_with(is_bullet) || next.text.split(' ').next().is_some_and(is_marker);
        let looks_alike =
            (next.size - first.size).abs() < 0.08 * first.size && (next.is_bold || !first.is_bold);
        if starts_item || !looks_alike || last.y - next.y > PARAGRAPH_GAP * next.size {
            break;
        }
        let ends_sentence = last.text.ends_with(['.', '。', ':', '：', '；']);
        let ends_in_figure = last.text.ends_with(|c: char| c.is_ascii_digit())
            && next.text.starts_with(|c: char| c.is_ascii_digit());
        if edge - last.right < WRAPPED * last.size && !ends_sentence && !ends_in_figure {
            continue_text(&mut text, &next.text);
        } else {
            text = text + "\n" + &next.text;
        }
        last = next;
        count += 1;
    }
    let is_short =
        count <= 2 && text.chars().count() <= MAX_HEADING_CHARS && text.contains(char::is_alphabetic);
    let marks = match first.size / body_size {
        _ if text.starts_with(is_bullet) => {
            return (format!("- {}", text.trim_start_matches(is_bullet).trim_start()), count);
        }
        1.6.. if is_short => "#",
        1.3.. if is_short => "##",
        1.12.. if is_short => "###",
        0.95.. if is_short && count == 1 && first.is_bold && !text.ends_with(['.', '。']) => "###",
        _ => return (text, count),
    };
    (format!("{marks} {}", text.replace('\n', " ")), count)
}

/// The lines of the table that `items` starts with. A line of one part belongs to it, if rows come soon after.
fn table_rows(items: &[Item]) -> Vec<&Line> {
    let mut rows: Vec<&Line> = Vec::new();
    let mut count = 0;
    for item in items {
        let Item::Line(line) = item else { break };
        let is_far = rows.last().is_some_and(|above| above[0].y - line[0].y > TABLE_GAP * line[0].size);
        let spans_columns = |above: &&Line| {
            above.iter().filter(|cell| overlap(cell, (line[0].left, line[0].right))).count() > 1
        };
        if is_far
            || rows.len() > count + 2
            || line.len() == 1 && rows[..count].last().is_some_and(spans_columns)
        {
            break;
        }
        rows.push(line);
        if line.len() > 1 {
            count = rows.len();
        }
    }
    rows.truncate(count);
    rows
}

fn overlap(segment: &Segment, (left, right): (f32, f32)) -> bool {
    segment.left < right && left < segment.right
}

/// Cells that overlap from left to right are one column, so that an empty cell keeps its place.
fn aligned_table(rows: &[&Line]) -> Option<String> {
    if let [row] = rows {
        return Some(row.iter().map(|segment| segment.text.as_str()).collect::<Vec<_>>().join(" | "));
    }
    let mut fullest_first = rows.to_vec();
    fullest_first.sort_by_key(|row| std::cmp::Reverse(row.len()));
    let mut columns: Vec<(f32, f32)> = Vec::new();
    let most = fullest_first[0].len();
    for row in fullest_first {
        for segment in row {
            match &mut columns.iter_mut().filter(|column| overlap(segment, **column)).collect::<Vec<_>>()[..]
            {
                [] => columns.push((segment.left, segment.right)),
                // The cells of a much shorter row may span columns.
                [(left, right)] if 3 * row.len() >= 2 * most => {
                    *left = left.min(segment.left);
                    *right = right.max(segment.right);
                }
                _ => {}
            }
        }
    }
    columns.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut table = Vec::new();
    for row in rows {
        let mut cells = Cells::new();
        for segment in *row {
            let column = columns.iter().position(|column| overlap(segment, *column)).unwrap_or(0);
            let cell = cells.entry(column as u32).or_default();
            *cell += if cell.is_empty() { "" } else { " ; " };
            *cell += &segment.text;
        }
        table.push(cells);
    }
    let markdown = table_of(&table.iter().collect::<Vec<_>>())?;
    Some(if is_doubtful(rows, &columns, &table) {
        format!("{DOUBTFUL_TABLE}\n\n{markdown}")
    } else {
        markdown
    })
}

/// Whether the rows fill few of their columns or fill them in many ways, run two cells together, or are all running text.
/// A chart's labels, and lists side by side, look like that.
fn is_doubtful(rows: &[&Line], columns: &[(f32, f32)], table: &[Cells]) -> bool {
    let patterns: BTreeSet<Vec<_>> = table.iter().map(|cells| cells.keys().collect()).collect();
    let segments = || rows.iter().copied().flatten();
    let is_text = 5 * segments().filter(|segment| is_prose(segment)).count() >= 4 * segments().count();
    let is_sparse = 5 * table.iter().map(Cells::len).sum::<usize>() < 3 * table.len() * columns.len();
    let joins_cells =
        |segment: &Segment| columns.iter().filter(|column| overlap(segment, **column)).count() > 1;
    let has_joined_cells = rows.iter().skip(1).any(|row| row.len() > 2 && row.iter().any(joins_cells));
    is_text || is_sparse || has_joined_cells || patterns.len() > MAX_ROW_PATTERNS
}
