//! A document as the writers take it: a flat list of blocks.

use super::pictures::Picture;
use pulldown_cmark::Alignment;

pub(super) enum Block {
    /// Its level counts from 1.
    Heading(usize, Text),
    Paragraph(Paragraph),
    Code(String),
    Table(Table),
    Picture(Picture),
    Rule,
}

#[derive(Clone, Default)]
pub(super) struct Text(pub(super) Vec<Span>);

/// Its text may have line breaks.
#[derive(Clone, Default)]
pub(super) struct Span {
    pub(super) text: String,
    pub(super) style: Style,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Style {
    pub(super) is_bold: bool,
    pub(super) is_italic: bool,
    pub(super) is_struck: bool,
    pub(super) is_code: bool,
    pub(super) link: Option<String>,
}

#[derive(Clone, Default)]
pub(super) struct Paragraph {
    pub(super) text: Text,
    /// How many lists it is inside.
    pub(super) depth: usize,
    /// Only an item's first paragraph has one.
    pub(super) marker: Option<Marker>,
    pub(super) is_quote: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Marker {
    Bullet,
    /// `list` tells the document's lists apart.
    Number {
        list: usize,
        value: u64,
    },
}

pub(super) struct Table {
    /// The first is the header. All have as many cells as there are alignments.
    pub(super) rows: Vec<Vec<Text>>,
    pub(super) alignments: Vec<Alignment>,
}

/// About how wide a text is, in multiples of its font's size.
pub(super) fn estimate_width(text: &str) -> f32 {
    let width = |c: char| match c {
        '\u{2e80}'.. => 1.0,
        'A'..='Z' | 'm' | 'w' | '@' | '%' => 0.72,
        ' ' | '.' | ',' | 'i' | 'l' => 0.32,
        _ => 0.58,
    };
    text.chars().map(width).sum()
}

impl Text {
    pub(super) fn styled(text: impl Into<String>, style: Style) -> Text {
        Text(vec![Span { text: text.into(), style }])
    }

    pub(super) fn plain(&self) -> String {
        self.0.iter().map(|span| span.text.as_str()).collect()
    }
}

impl Block {
    /// The text of the first heading.
    pub(super) fn title(blocks: &[Block]) -> Option<String> {
        blocks
            .iter()
            .find_map(|block| if let Block::Heading(_, text) = block { Some(text.plain()) } else { None })
    }
}

impl Table {
    /// Divides `room` among the columns. Narrow ones get what they need, and the wide ones share the rest. Both `room` and
    /// the result are in multiples of the font's size.
    pub(super) fn column_widths(&self, room: f32) -> Vec<f32> {
        const PADDING: f32 = 1.6;
        let needed = |column: usize| {
            let widest_line =
                |row: &Vec<Text>| row[column].plain().lines().map(estimate_width).fold(1.0, f32::max);
            self.rows.iter().map(widest_line).fold(1.0, f32::max) + PADDING
        };
        let mut widths: Vec<_> = (0..self.alignments.len()).map(needed).collect();
        let mut order: Vec<_> = (0..widths.len()).collect();
        order.sort_by(|a, b| widths[*a].total_cmp(&widths[*b]));
        let mut left = room;
        for (done, &column) in order.iter().enumerate() {
            // Square roots keep one very long cell from squeezing its neighbours.
            let weights: f32 = order[done..].iter().map(|other| widths[*other].sqrt()).sum();
            let even = left / (order.len() - done) as f32;
            if widths[column] > even {
                widths[column] = left * widths[column].sqrt() / weights;
            }
            left -= widths[column];
        }
        let used = room - left;
        widths.iter().map(|width| width * room / used).collect()
    }

    /// A column of figures stands to the right, unless the Markdown says otherwise.
    pub(super) fn align_figures(&mut self) {
        for (column, alignment) in self.alignments.iter_mut().enumerate() {
            let mut cells = self.rows[1..]
                .iter()
                .map(|row| row[column].plain())
                .filter(|cell| !cell.is_empty())
                .peekable();
            let has_cells = cells.peek().is_some();
            if *alignment == Alignment::None
                && column > 0
                && has_cells
                && cells.all(|cell| super::rows::figure(&cell).is_some())
            {
                *alignment = Alignment::Right;
            }
        }
    }
}
