//! Groups characters into lines, and each line into its parts between wide gaps. `y` grows upwards.

use crate::readers::office_xml::box_in_font;
use pdf_oxide::layout::TextChar;
use std::collections::{BTreeMap, HashMap};

/// These distances are multiples of the font's size.
const SAME_LINE: f32 = 0.45;
const SAME_PLACE: f32 = 0.12;
pub(super) const WORD_GAP: f32 = 0.17;
const WORD_GAP_AT_SPACE: f32 = 0.05;
/// Justified Chinese has gaps between all its characters.
const WORD_GAP_IN_CHINESE: f32 = 0.45;
const WIDE_GAP: f32 = 1.0;
/// Columns of figures stand closer together. It is more than a space in a typewriter's font.
const FIGURE_GAP: f32 = 0.7;
/// A digit that is this much smaller and higher than the character before it is a power or a note's number.
const RAISED: f32 = 0.12;
/// A line may have a few characters above each other, as a power and an index are.
const MAX_STACKED: usize = 2;
/// The widest that most Latin letters are.
const LETTER_WIDTH: f32 = 0.78;
/// Overlapping characters whose heights differ by this much are on two lines.
const OTHER_LINE: f32 = 0.3;
/// Text is larger than a raised note from this ratio of their sizes, and is a watermark from the second.
const LARGER: f32 = 1.15;
const MUCH_LARGER: f32 = 1.6;
/// A list's marker belongs to the text after it, up to this distance.
const MARKER_GAP: f32 = 4.0;

/// The angle of a text, in degrees.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Direction(i32);

/// A character, with its page turned so that it stands upright.
#[derive(Clone)]
pub(super) struct Placed {
    pub(super) character: char,
    pub(super) x: f32,
    pub(super) y: f32,
    pub(super) width: f32,
    pub(super) size: f32,
    pub(super) is_bold: bool,
}

/// A line's part between wide gaps.
#[derive(Clone)]
pub(super) struct Segment {
    pub(super) text: String,
    pub(super) left: f32,
    pub(super) right: f32,
    pub(super) y: f32,
    pub(super) size: f32,
    pub(super) is_bold: bool,
}

/// It has at least one segment.
pub(super) type Line = Vec<Segment>;

impl Direction {
    pub(super) const UPRIGHT: Direction = Direction(0);

    /// Where a point of text in the direction `own` is for text in this one.
    pub(super) fn point_from(self, own: Direction, x: f32, y: f32) -> (f32, f32) {
        Direction(self.0 - own.0).upright(x, y)
    }

    pub(super) fn is_across(self, other: Direction) -> bool {
        (self.0 - other.0).rem_euclid(180) == 90
    }

    pub(super) fn upright(self, x: f32, y: f32) -> (f32, f32) {
        let (sin, cos) = (self.0 as f32).to_radians().sin_cos();
        (x * cos + y * sin, y * cos - x * sin)
    }
}

/// Text in each direction is read on its own, so that a watermark does not mix with the page. The most text comes first.
pub(super) fn by_direction(characters: Vec<TextChar>) -> Vec<(Direction, Vec<Placed>)> {
    let mut groups = BTreeMap::<Direction, Vec<Placed>>::new();
    for found in characters {
        let direction = Direction(((found.rotation_degrees / 5.0).round() as i32 * 5).rem_euclid(360));
        let (x, y) = direction.upright(found.origin_x, found.origin_y);
        let is_bold = found.font_weight.is_bold();
        let placed = Placed {
            character: box_in_font(&found.font_name, found.char).unwrap_or(found.char),
            x,
            y,
            width: found.advance_width.abs(),
            size: found.font_size.abs().max(1.0),
            is_bold,
        };
        groups.entry(direction).or_default().push(placed);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    for (_, placed) in groups.iter_mut().filter(|(direction, _)| direction.0 % 180 != 0) {
        estimate_widths(placed);
    }
    groups.sort_by_key(|(_, placed)| std::cmp::Reverse(placed.len()));
    groups
}

/// The library gives no widths for turned text. A character is as wide as the least distance to the next one.
fn estimate_widths(placed: &mut [Placed]) {
    let mut widths = HashMap::<char, f32>::new();
    for row in rows(placed) {
        for pair in row.windows(2) {
            let distance = (pair[1].x - pair[0].x) / pair[0].size;
            let widest = if is_wide(pair[0].character) || "MWmw%@".contains(pair[0].character) {
                1.0
            } else {
                LETTER_WIDTH
            };
            let width = widths.entry(pair[0].character).or_insert(widest);
            if distance > WORD_GAP {
                *width = width.min(distance);
            }
        }
    }
    for own in placed {
        own.width = own.size * widths.get(&own.character).unwrap_or(&1.0);
    }
}

pub(super) fn is_wide(character: char) -> bool {
    character >= '\u{2e80}' && !('\u{ac00}'..='\u{f8ff}').contains(&character)
}

/// Sorts the characters into rows, from the top left.
fn rows(placed: &mut [Placed]) -> Vec<&[Placed]> {
    placed.sort_by(|a, b| b.y.total_cmp(&a.y));
    let mut rows = Vec::new();
    let mut rest = placed;
    while let Some(&Placed { mut y, mut size, .. }) = rest.first() {
        let mut count = 1;
        for next in &rest[1..] {
            // A raised note comes before its line, and is smaller.
            let is_larger = next.size > size * LARGER;
            let reach = if is_larger { 1.2 * next.size.min(2.0 * size) } else { size.min(2.0 * next.size) };
            if y - next.y >= SAME_LINE * reach {
                break;
            }
            if is_larger {
                y = next.y;
                size = next.size;
            }
            count += 1;
        }
        let (row, below) = rest.split_at_mut(count);
        add_without_overlaps(row, &mut rows);
        rest = below;
    }
    rows
}

/// Characters that stand on each other are two lines, or a line and a watermark.
fn add_without_overlaps<'a>(row: &'a mut [Placed], rows: &mut Vec<&'a [Placed]>) {
    row.sort_by(|a, b| a.x.total_cmp(&b.x));
    let visible: Vec<_> = row.iter().filter(|placed| !placed.character.is_whitespace()).collect();
    let overlaps = || {
        visible
            .windows(2)
            .map(|pair| (pair[0], pair[1]))
            .filter(|(a, b)| b.x + b.width.min(a.width) / 2.0 < a.x + a.width)
    };
    let by_size = overlaps()
        .find(|(a, b)| a.size.max(b.size) > MUCH_LARGER * a.size.min(b.size))
        .map(|(a, b)| a.size.midpoint(b.size));
    let by_height = overlaps()
        .filter(|(a, b)| (a.y - b.y).abs() > OTHER_LINE * a.size)
        .nth(MAX_STACKED)
        .map(|(a, b)| a.y.midpoint(b.y));
    let is_second =
        |placed: &Placed| by_size.map_or(by_height.is_some_and(|y| placed.y < y), |size| placed.size > size);
    row.sort_by_key(is_second);
    let count = row.partition_point(|placed| !is_second(placed));
    if count == 0 || count == row.len() {
        return rows.push(row);
    }
    let (first, second) = row.split_at_mut(count);
    add_without_overlaps(first, rows);
    add_without_overlaps(second, rows);
}

pub(super) fn lines_of(mut placed: Vec<Placed>) -> Vec<Line> {
    rows(&mut placed).into_iter().map(segments_of).filter(|line| !line.is_empty()).collect()
}

fn segments_of(row: &[Placed]) -> Line {
    let mut segments: Line = Vec::new();
    let mut previous: Option<&Placed> = None;
    let mut has_space = false;
    for placed in row {
        if placed.character.is_whitespace() {
            has_space = true;
            continue;
        }
        // Some programs make text bold by printing it several times.
        let is_repeat = |before: &Placed| {
            before.character == placed.character
                && placed.x - before.x < (SAME_PLACE * placed.size).min(placed.width / 2.0)
        };
        if previous.is_some_and(is_repeat) {
            continue;
        }
        let &Placed { character, x, y, width, size, is_bold } = placed;
        match (segments.last_mut(), previous) {
            (Some(segment), Some(before))
                if x - segment.right < size * widest_gap(&segment.text, character) =>
            {
                let gap = (x - segment.right) / size;
                let is_chinese = is_wide(character) && is_wide(before.character);
                if gap
                    > if is_chinese {
                        WORD_GAP_IN_CHINESE
                    } else if has_space {
                        WORD_GAP_AT_SPACE
                    } else {
                        WORD_GAP
                    }
                {
                    segment.text.push(' ');
                } else if (character.is_ascii_digit() || "-−".contains(character))
                    && size < before.size * (1.0 - RAISED)
                    && (y - before.y > RAISED * size || before.character.is_ascii_digit() && y >= before.y)
                {
                    segment.text.push('^');
                }
                if is_marker(&segment.text) || size > segment.size && segment.text.len() < 4 {
                    segment.size = size;
                    segment.y = y;
                }
                segment.text.push(character);
                segment.right = segment.right.max(x + width);
                segment.is_bold &= is_bold;
            }
            _ => {
                segments.push(Segment { text: character.into(), left: x, right: x + width, y, size, is_bold })
            }
        }
        previous = Some(placed);
        has_space = false;
    }
    segments
}

/// The gap that separates a segment from a next one that starts with `next`.
fn widest_gap(text: &str, next: char) -> f32 {
    let is_figure = || {
        text.ends_with(|last: char| last.is_ascii_digit())
            && text.chars().all(|character| character.is_ascii_digit() || ",.-".contains(character))
    };
    if is_marker(text) {
        MARKER_GAP
    } else if next.is_ascii_digit() && is_figure() {
        FIGURE_GAP
    } else {
        WIDE_GAP
    }
}

pub(super) fn is_bullet(character: char) -> bool {
    // The last four are from Word's symbol fonts. Boxes and circles are left out, since forms use them for choices.
    "•◦▪◆►➢·\u{f0b7}\u{f0a7}\u{f0d8}\u{f06c}".contains(character)
}

/// A bullet, or an item's number such as `2.` or `(b)`.
pub(super) fn is_marker(text: &str) -> bool {
    let text = text.trim_end();
    let is_number = || {
        text.trim_start_matches('(').strip_suffix(['.', ')']).is_some_and(|number| {
            (1..=2).contains(&number.len())
                && number.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_lowercase())
        })
    };
    text.len() <= 4 && (text.chars().all(is_bullet) || is_number())
}

/// Appends the next line of a paragraph or a cell. Chinese has no space there, and nor has a word after its hyphen.
pub(super) fn continue_text(text: &mut String, next: &str) {
    if !text.is_empty() && !text.ends_with(|c| is_wide(c) || c == '-') && !next.starts_with(is_wide) {
        text.push(' ');
    }
    text.push_str(next);
}
