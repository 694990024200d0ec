//! Divides a document into slides, and places their content. Lengths are in points.
//!
//! A heading of the first two levels starts a slide, and so does a rule. What does not fit goes on further slides with the
//! same title. The viewer's fonts are unknown, so heights are estimates.

use crate::writers::blocks::{Block, Paragraph, Style, Table, Text, estimate_width};
use crate::writers::pictures::Picture;

/// The area for content, as `parts/slide_master.xml` has it.
const BODY: Frame = Frame { x: 56.0, y: 120.0, width: 848.0, height: 376.0 };
/// The largest of these with which everything fits on one slide is used, or else the last.
const FONT_SIZES: [f32; 3] = [22.0, 18.0, 16.0];
const LINE_HEIGHT: f32 = 1.32;
pub(super) const PARAGRAPH_GAP: f32 = 0.45;
pub(super) const INDENT: f32 = 26.0;
const GAP: f32 = 16.0;
const MIN_PICTURE_HEIGHT: f32 = 220.0;
const MAX_SUBTITLE_CHARS: usize = 160;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) x: f32,
    pub(super) y: f32,
    pub(super) width: f32,
    pub(super) height: f32,
}

pub(super) enum Content<'a> {
    Text {
        paragraphs: Vec<Paragraph>,
        size: f32,
    },
    /// Each row is its index in the table, and its height.
    Table {
        table: &'a Table,
        rows: Vec<(usize, f32)>,
        widths: Vec<f32>,
        size: f32,
    },
    Picture(&'a Picture),
}

type Shapes<'a> = Vec<(Frame, Content<'a>)>;

pub(super) enum Slide<'a> {
    Title { title: Text, subtitle: Vec<Paragraph> },
    Content { title: Text, shapes: Shapes<'a> },
}

impl Slide<'_> {
    pub(super) fn overflows(&self) -> bool {
        matches!(self, Slide::Content { shapes, .. } if shapes.iter().any(|(frame, _)| frame.height > BODY.height + GAP))
    }
}

pub(super) fn lay_out(blocks: &[Block]) -> Vec<Slide<'_>> {
    let levels = blocks
        .iter()
        .filter_map(|block| if let Block::Heading(level, _) = block { Some(*level) } else { None });
    let slide_level = levels.min().unwrap_or(0).max(2);
    let starts_slide = |before: &Block, block: &Block| match block {
        Block::Heading(level, _) => *level <= slide_level || matches!(before, Block::Rule),
        _ => matches!(before, Block::Rule),
    };
    let mut slides = Vec::new();
    for group in blocks.chunk_by(|before, block| !starts_slide(before, block)) {
        let group = if let [rest @ .., Block::Rule] = group { rest } else { group };
        let (level, title, body) = match group {
            [] => continue,
            [Block::Heading(level, title), body @ ..] => (*level, title.clone(), body),
            body => (0, Text::default(), body),
        };
        let is_title = level == 1 && (slides.is_empty() || body.is_empty());
        match subtitle_of(body) {
            Some(subtitle) if is_title => slides.push(Slide::Title { title, subtitle }),
            _ => slides.extend(
                place(body).into_iter().map(|shapes| Slide::Content { title: title.clone(), shapes }),
            ),
        }
    }
    slides
}

fn subtitle_of(body: &[Block]) -> Option<Vec<Paragraph>> {
    let plain = |block: &Block| match block {
        Block::Paragraph(paragraph) if paragraph.depth == 0 => Some(paragraph.clone()),
        _ => None,
    };
    let paragraphs: Vec<_> = body.iter().map(plain).collect::<Option<_>>()?;
    let length: usize = paragraphs.iter().map(|paragraph| paragraph.text.plain().chars().count()).sum();
    (paragraphs.len() <= 3 && length <= MAX_SUBTITLE_CHARS).then_some(paragraphs)
}

fn place(body: &[Block]) -> Vec<Shapes<'_>> {
    let mut pages = Vec::new();
    for size in FONT_SIZES {
        pages = stack(body.iter(), BODY, size);
        if pages.len() == 1 {
            break;
        }
        if let Some(shapes) = beside_picture(body, size) {
            return vec![shapes];
        }
    }
    pages
}

/// Puts text on the left of the only picture, if it fits there.
fn beside_picture(body: &[Block], size: f32) -> Option<Shapes<'_>> {
    let (pictures, others): (Vec<_>, Vec<_>) =
        body.iter().partition(|block| matches!(block, Block::Picture(_)));
    let [Block::Picture(picture)] = pictures[..] else { return None };
    let left = Frame { width: BODY.width * 0.36, ..BODY };
    let [mut shapes] = <[Shapes; 1]>::try_from(stack(others.into_iter(), left, size)).ok()?;
    let right = Frame { x: BODY.x + left.width + GAP, width: BODY.width - left.width - GAP, ..BODY };
    shapes.push((centered(picture, right), Content::Picture(picture)));
    Some(shapes)
}

fn centered(picture: &Picture, room: Frame) -> Frame {
    let (width, height) = picture.fit(room.width, room.height);
    Frame { x: room.x + (room.width - width) / 2.0, y: room.y, width, height }
}

fn count_lines(text: &Text, width: f32, size: f32) -> f32 {
    // A line seldom ends exactly at the margin.
    text.plain().split('\n').map(|line| (estimate_width(line) * size * 1.04 / width).ceil().max(1.0)).sum()
}

fn stack<'a>(blocks: impl Iterator<Item = &'a Block>, area: Frame, size: f32) -> Vec<Shapes<'a>> {
    let mut stack = Stack { area, size, pages: Vec::new(), shapes: Vec::new() };
    let styled = |text: &str, style| Paragraph { text: Text::styled(text, style), ..Paragraph::default() };
    for block in blocks {
        match block {
            Block::Paragraph(paragraph) => stack.add_paragraph(paragraph.clone()),
            Block::Heading(_, text) => {
                stack.add_paragraph(styled(&text.plain(), Style { is_bold: true, ..Style::default() }))
            }
            Block::Code(code) => {
                stack.add_paragraph(styled(code, Style { is_code: true, ..Style::default() }))
            }
            Block::Table(table) => stack.add_table(table),
            Block::Picture(picture) => {
                let room = stack.room_for(picture.fit(area.width, MIN_PICTURE_HEIGHT).1, GAP);
                stack.shapes.push((centered(picture, room), Content::Picture(picture)));
            }
            Block::Rule => {}
        }
    }
    stack.pages.push(stack.shapes);
    stack.pages
}

/// Puts shapes below each other.
struct Stack<'a> {
    area: Frame,
    size: f32,
    pages: Vec<Shapes<'a>>,
    shapes: Shapes<'a>,
}

impl<'a> Stack<'a> {
    /// The free part of the slide. It is a new slide, if this one has too little.
    fn room_for(&mut self, height: f32, gap: f32) -> Frame {
        let Some((last, _)) = self.shapes.last() else { return self.area };
        let y = last.y + last.height + gap;
        let free = self.area.y + self.area.height - y;
        if height <= free {
            return Frame { y, height: free, ..self.area };
        }
        self.pages.push(std::mem::take(&mut self.shapes));
        self.area
    }

    fn add_paragraph(&mut self, paragraph: Paragraph) {
        let size = self.size;
        let lines = count_lines(&paragraph.text, self.area.width - INDENT * paragraph.depth as f32, size);
        let height = (lines * LINE_HEIGHT + PARAGRAPH_GAP) * size;
        if height > self.area.height {
            let (first, second) = halves(paragraph.text);
            self.add_paragraph(Paragraph { text: first, ..paragraph });
            return self.add_paragraph(Paragraph { text: second, marker: None, ..paragraph });
        }
        let follows_text = matches!(self.shapes.last(), Some((_, Content::Text { .. })));
        let room = self.room_for(height, if follows_text { 0.0 } else { GAP });
        match self.shapes.last_mut() {
            Some((frame, Content::Text { paragraphs, .. })) => {
                frame.height += height;
                paragraphs.push(paragraph);
            }
            _ => self
                .shapes
                .push((Frame { height, ..room }, Content::Text { paragraphs: vec![paragraph], size })),
        }
    }

    fn add_table(&mut self, table: &'a Table) {
        let size = (self.size - 4.0).min(self.area.width / table.alignments.len() as f32 / 7.0).max(9.0);
        let widths: Vec<_> =
            table.column_widths(self.area.width / size).iter().map(|width| width * size).collect();
        let height_of = |row: &Vec<Text>| {
            let lines = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| count_lines(cell, (width - 15.0).max(size), size));
            lines.fold(1.0, f32::max) * LINE_HEIGHT * size + 10.0
        };
        let mut rows = table.rows.iter().map(height_of).enumerate().peekable();
        let Some(header) = rows.next() else { return };
        loop {
            let mut shown: Vec<_> = std::iter::once(header).chain(rows.next()).collect();
            let mut height = shown.iter().map(|(_, height)| height).sum();
            let room = self.room_for(height, GAP / 2.0);
            while let Some(row) = rows.next_if(|(_, next)| height + next <= room.height) {
                height += row.1;
                shown.push(row);
            }
            self.shapes.push((
                Frame { height, ..room },
                Content::Table { table, rows: shown, widths: widths.clone(), size },
            ));
            if rows.peek().is_none() {
                return;
            }
            self.pages.push(std::mem::take(&mut self.shapes));
        }
    }
}

/// Splits a text near its middle, after a space or the end of a sentence if it has one there.
fn halves(Text(mut spans): Text) -> (Text, Text) {
    if let [only] = &mut spans[..] {
        let middle = only.text.floor_char_boundary(only.text.len() / 2);
        let mut breaks =
            only.text[..middle].rmatch_indices(['\n', ' ', '。']).map(|(at, found)| at + found.len());
        let at = breaks.next().filter(|at| *at > middle / 2).unwrap_or(middle);
        let second = Text::styled(only.text.split_off(at), only.style.clone());
        return (Text(spans), second);
    }
    let second = spans.split_off(spans.len() / 2);
    (Text(spans), Text(second))
}
