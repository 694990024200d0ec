//! Places a document's blocks on A4 pages. Lengths are in points, from the top left.

use super::lines::{Line, Look, break_lines};
use crate::WriteError;
use crate::writers::blocks::{Block, Marker, Paragraph, Style, Table, Text};
use crate::writers::colors;
use crate::writers::fonts::Fonts;
use crate::writers::pictures::Picture;
use pulldown_cmark::Alignment;

pub(super) const PAGE_WIDTH: f32 = 595.0;
pub(super) const PAGE_HEIGHT: f32 = 842.0;
const MARGIN: f32 = 62.0;
const WIDTH: f32 = PAGE_WIDTH - 2.0 * MARGIN;
const BOTTOM: f32 = PAGE_HEIGHT - MARGIN;
const BODY: Look = Look { size: 10.5, color: colors::TEXT, is_bold: false };
const HEADING_SIZES: [f32; 6] = [20.0, 15.0, 12.5, 11.0, 10.5, 10.5];
const LINE_HEIGHT: f32 = 1.55;
const GAP: f32 = 8.0;
const INDENT: f32 = 21.0;
const CELL_PADDING: f32 = 4.0;
const BORDER_WIDTH: f32 = 0.6;

pub(super) enum Mark<'a> {
    /// `y` is its baseline.
    Line {
        x: f32,
        y: f32,
        line: Line,
    },
    Rectangle {
        area: [f32; 4],
        color: u32,
    },
    Picture {
        area: [f32; 4],
        picture: &'a Picture,
    },
    /// An entry in the list of bookmarks.
    Heading {
        y: f32,
        level: usize,
        title: String,
    },
}

pub(super) fn lay_out<'a>(blocks: &'a [Block], fonts: &mut Fonts) -> Result<Vec<Vec<Mark<'a>>>, WriteError> {
    let mut layout = Layout { fonts, pages: Vec::new(), marks: Vec::new(), y: MARGIN };
    for (index, block) in blocks.iter().enumerate() {
        layout.add(block, blocks.get(index + 1))?;
    }
    let mut pages = layout.pages;
    pages.push(layout.marks);
    let total = pages.len();
    for (number, page) in (1..).zip(&mut pages) {
        let text = Text::styled(format!("{number} / {total}"), Style::default());
        for line in break_lines(&text, Look { size: 8.5, color: colors::MUTED, ..BODY }, WIDTH, fonts)? {
            page.push(Mark::Line { x: (PAGE_WIDTH - line.width) / 2.0, y: BOTTOM + MARGIN / 2.0, line });
        }
    }
    Ok(pages)
}

struct Layout<'a, 'f> {
    fonts: &'f mut Fonts,
    pages: Vec<Vec<Mark<'a>>>,
    /// The marks of the open page.
    marks: Vec<Mark<'a>>,
    y: f32,
}

/// A table's row, as the lines of each cell.
type RowLines = Vec<Vec<Line>>;

impl<'a> Layout<'a, '_> {
    fn add(&mut self, block: &'a Block, next: Option<&Block>) -> Result<(), WriteError> {
        match block {
            Block::Heading(level, text) => {
                let look = Look { size: HEADING_SIZES[level - 1], color: colors::HEADING, is_bold: true };
                if self.y > MARGIN {
                    self.y += look.size * 0.6;
                }
                // A heading stays with the start of what it heads.
                let below = if let Some(Block::Picture(picture)) = next {
                    picture_size(picture).1 + GAP
                } else {
                    60.0
                };
                self.make_room(look.size * LINE_HEIGHT + below);
                self.marks.push(Mark::Heading { y: self.y, level: *level, title: text.plain() });
                self.add_text(text, look, 0.0, None)?;
                self.y += GAP / 2.0;
            }
            Block::Paragraph(paragraph) => {
                self.add_paragraph(paragraph)?;
                let is_in_list = paragraph.depth > 0
                    && matches!(next, Some(Block::Paragraph(Paragraph { depth: 1.., .. })));
                self.y += if is_in_list { GAP / 3.0 } else { GAP };
            }
            Block::Code(code) => {
                let text = Text::styled(code, Style { is_code: true, ..Style::default() });
                self.add_text(&text, Look { size: 9.0, ..BODY }, GAP, Some((WIDTH, colors::SHADE)))?;
                self.y += GAP;
            }
            Block::Table(table) => self.add_table(table)?,
            Block::Picture(picture) => {
                let (width, height) = picture_size(picture);
                self.make_room(height);
                self.marks.push(Mark::Picture {
                    area: [(PAGE_WIDTH - width) / 2.0, self.y, width, height],
                    picture,
                });
                self.y += height + GAP;
            }
            Block::Rule => {
                self.add_rectangle([MARGIN, self.y + GAP / 2.0, WIDTH, BORDER_WIDTH], colors::BORDER);
                self.y += 2.0 * GAP;
            }
        }
        Ok(())
    }

    /// Starts a new page if this one has less room. Returns whether it did.
    fn make_room(&mut self, height: f32) -> bool {
        let is_full = self.y + height > BOTTOM && self.y > MARGIN;
        if is_full {
            self.pages.push(std::mem::take(&mut self.marks));
            self.y = MARGIN;
        }
        is_full
    }

    fn add_rectangle(&mut self, area: [f32; 4], color: u32) {
        self.marks.push(Mark::Rectangle { area, color });
    }

    /// `top` is the top of the line's box.
    fn add_line(&mut self, x: f32, top: f32, size: f32, line: Line) {
        self.marks.push(Mark::Line { x, y: top + size * (LINE_HEIGHT / 2.0 + 0.35), line });
    }

    /// `band` is the width and the colour of a rectangle at the left margin of each line.
    fn add_text(
        &mut self,
        text: &Text,
        look: Look,
        indent: f32,
        band: Option<(f32, u32)>,
    ) -> Result<(), WriteError> {
        let height = look.size * LINE_HEIGHT;
        for line in break_lines(text, look, WIDTH - indent, self.fonts)? {
            self.make_room(height);
            if let Some((width, color)) = band {
                self.add_rectangle([MARGIN, self.y, width, height + 0.3], color);
            }
            self.add_line(MARGIN + indent, self.y, look.size, line);
            self.y += height;
        }
        Ok(())
    }

    fn add_paragraph(
        &mut self,
        Paragraph { text, depth, marker, is_quote }: &Paragraph,
    ) -> Result<(), WriteError> {
        let indent = INDENT * *depth as f32 + if *is_quote { 12.0 } else { 0.0 };
        let look = if *is_quote { Look { color: colors::MUTED, ..BODY } } else { BODY };
        if let Some(marker) = marker {
            let label = match marker {
                Marker::Bullet => ["–", "•"][depth % 2].to_owned(),
                Marker::Number { value, .. } => format!("{value}."),
            };
            self.make_room(look.size * LINE_HEIGHT);
            for line in break_lines(&Text::styled(label, Style::default()), look, WIDTH, self.fonts)? {
                self.add_line(MARGIN + indent - line.width - 6.0, self.y, look.size, line);
            }
        }
        self.add_text(text, look, indent, is_quote.then_some((2.5, colors::BORDER)))
    }

    fn add_table(&mut self, table: &Table) -> Result<(), WriteError> {
        let size = (WIDTH / table.alignments.len() as f32 / 6.0).clamp(5.0, 9.5);
        let widths: Vec<_> = table.column_widths(WIDTH / size).iter().map(|width| width * size).collect();
        let mut rows = Vec::new();
        for (index, row) in table.rows.iter().enumerate() {
            let look = Look { size, is_bold: index == 0, ..BODY };
            let cells = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| break_lines(cell, look, width - 2.0 * CELL_PADDING, self.fonts));
            rows.push(cells.collect::<Result<RowLines, _>>()?);
        }
        let line_height = size * LINE_HEIGHT;
        let height_of = |row: &RowLines| {
            row.iter().map(Vec::len).fold(1, usize::max) as f32 * line_height + 2.0 * CELL_PADDING
        };
        // A row that is taller than half a page is divided.
        let most = ((BOTTOM - MARGIN) / 2.0 / line_height) as usize - 1;
        let mut parts = rows.into_iter().flat_map(|row| {
            let count = row.iter().map(Vec::len).fold(1, usize::max).div_ceil(most);
            (0..count).map(move |part| {
                row.iter().map(|cell| cell.iter().skip(part * most).take(most).cloned().collect()).collect()
            })
        });
        let header: RowLines = parts.next().unwrap_or_default();
        let mut parts = parts.peekable();
        self.make_room(height_of(&header) + parts.peek().map_or(0.0, height_of));
        let columns = Columns { widths: &widths, alignments: &table.alignments, size };
        self.add_row(header.clone(), height_of(&header), &columns, true);
        for row in parts {
            let height = height_of(&row);
            if self.make_room(height) {
                self.add_row(header.clone(), height_of(&header), &columns, true);
            }
            self.add_row(row, height, &columns, false);
        }
        self.y += 1.5 * GAP;
        Ok(())
    }

    fn add_row(&mut self, row: RowLines, height: f32, columns: &Columns, is_header: bool) {
        if is_header {
            self.add_rectangle([MARGIN, self.y, WIDTH, height], colors::SHADE);
            self.add_rectangle([MARGIN, self.y, WIDTH, BORDER_WIDTH], colors::BORDER);
        }
        let mut x = MARGIN;
        for ((cell, width), alignment) in row.into_iter().zip(columns.widths).zip(columns.alignments) {
            self.add_rectangle([x, self.y, BORDER_WIDTH, height], colors::BORDER);
            for (index, line) in cell.into_iter().enumerate() {
                let free = width - 2.0 * CELL_PADDING - line.width;
                let offset = match alignment {
                    Alignment::Right => free,
                    Alignment::Center => free / 2.0,
                    Alignment::None | Alignment::Left => 0.0,
                };
                let top = self.y + CELL_PADDING + index as f32 * columns.size * LINE_HEIGHT;
                self.add_line(x + CELL_PADDING + offset, top, columns.size, line);
            }
            x += width;
        }
        self.add_rectangle([x, self.y, BORDER_WIDTH, height + BORDER_WIDTH], colors::BORDER);
        self.y += height;
        self.add_rectangle([MARGIN, self.y, WIDTH, BORDER_WIDTH], colors::BORDER);
    }
}

struct Columns<'t> {
    widths: &'t [f32],
    alignments: &'t [Alignment],
    size: f32,
}

fn picture_size(picture: &Picture) -> (f32, f32) {
    picture.fit(WIDTH, (BOTTOM - MARGIN) * 0.8)
}
