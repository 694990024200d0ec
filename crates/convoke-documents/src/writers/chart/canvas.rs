//! Draws shapes and text on a white picture. Positions are in points, and each is two pixels.

use crate::WriteError;
use crate::writers::fonts::{Fonts, Typeface};
use tiny_skia::{Color, FillRule, LineCap, LineJoin, Paint, PathBuilder, Pixmap, Rect, Stroke, Transform};
use ttf_parser::{Face, GlyphId, OutlineBuilder};

const SCALE: f32 = 2.0;

#[derive(Clone, Copy)]
pub(super) struct TextStyle {
    pub(super) size: f32,
    pub(super) color: u32,
    pub(super) typeface: Typeface,
}

/// Which part of a text is at its position.
#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Start,
    Middle,
    End,
}

pub(super) struct Canvas {
    pixels: Pixmap,
    pub(super) fonts: Fonts,
}

fn paint(color: u32) -> Paint<'static> {
    let [_, red, green, blue] = color.to_be_bytes();
    let mut paint = Paint::default();
    paint.set_color_rgba8(red, green, blue, u8::MAX);
    paint
}

impl Canvas {
    pub(super) fn new(width: f32, height: f32, fonts: Fonts) -> Result<Canvas, WriteError> {
        let pixels = Pixmap::new((width * SCALE) as u32, (height * SCALE) as u32);
        let mut pixels = pixels.ok_or_else(|| WriteError::new("the chart has no size"))?;
        pixels.fill(Color::WHITE);
        Ok(Canvas { pixels, fonts })
    }

    pub(super) fn to_png(&self) -> Result<Vec<u8>, WriteError> {
        self.pixels.encode_png().map_err(WriteError::new)
    }

    fn fill(&mut self, path: Option<tiny_skia::Path>, color: u32) {
        if let Some(path) = path {
            self.pixels.fill_path(
                &path,
                &paint(color),
                FillRule::Winding,
                Transform::from_scale(SCALE, SCALE),
                None,
            );
        }
    }

    fn stroke(&mut self, path: Option<tiny_skia::Path>, width: f32, color: u32) {
        let stroke =
            Stroke { width, line_cap: LineCap::Round, line_join: LineJoin::Round, ..Stroke::default() };
        if let Some(path) = path {
            self.pixels.stroke_path(&path, &paint(color), &stroke, Transform::from_scale(SCALE, SCALE), None);
        }
    }

    /// Fills the rectangle between two opposite corners.
    pub(super) fn rectangle(&mut self, (x1, y1): (f32, f32), (x2, y2): (f32, f32), color: u32) {
        self.fill(
            Rect::from_ltrb(x1.min(x2), y1.min(y2), x1.max(x2), y1.max(y2)).map(PathBuilder::from_rect),
            color,
        );
    }

    pub(super) fn dot(&mut self, (x, y): (f32, f32), radius: f32, color: u32) {
        self.fill(PathBuilder::from_circle(x, y, radius), color);
    }

    pub(super) fn polygon(&mut self, points: &[(f32, f32)], color: u32) {
        self.fill(path_through(points), color);
    }

    pub(super) fn line(&mut self, points: &[(f32, f32)], width: f32, color: u32) {
        self.stroke(path_through(points), width, color);
    }

    pub(super) fn width_of(&mut self, text: &str, style: TextStyle) -> Result<f32, WriteError> {
        Ok(self.fonts.glyphs(text, style.typeface)?.iter().map(|glyph| glyph.advance).sum::<f32>()
            * style.size)
    }

    /// Ends a text with `…` if it is wider than `room`.
    pub(super) fn shorten(&mut self, text: &str, style: TextStyle, room: f32) -> Result<String, WriteError> {
        let mut text = convoke_core::data::text::prefix(text, 200).replace('\n', " ");
        if self.width_of(&text, style)? <= room {
            return Ok(text);
        }
        while self.width_of(&text, style)? + style.size > room && text.pop().is_some() {}
        Ok(text + "…")
    }

    /// `y` is the middle of the text's height.
    pub(super) fn text(
        &mut self,
        text: &str,
        (x, y): (f32, f32),
        anchor: Anchor,
        style: TextStyle,
    ) -> Result<(), WriteError> {
        let mut x = match anchor {
            Anchor::Start => x,
            Anchor::Middle => x - self.width_of(text, style)? / 2.0,
            Anchor::End => x - self.width_of(text, style)?,
        };
        for glyph in self.fonts.glyphs(text, style.typeface)? {
            let font = &self.fonts.used[glyph.font];
            let needs_weight = style.typeface == Typeface::Bold && !font.is_bold;
            let face = Face::parse(&font.data, font.index).map_err(WriteError::new)?;
            let mut outline = Outline(PathBuilder::new());
            face.outline_glyph(GlyphId(glyph.id), &mut outline);
            let scale = style.size / f32::from(face.units_per_em());
            let placement = Transform::from_row(scale, 0.0, 0.0, -scale, x, y + style.size * 0.36);
            let path = outline.0.finish().and_then(|path| path.transform(placement));
            if needs_weight {
                self.stroke(path.clone(), style.size * 0.035, style.color);
            }
            self.fill(path, style.color);
            x += glyph.advance * style.size;
        }
        Ok(())
    }
}

fn path_through(points: &[(f32, f32)]) -> Option<tiny_skia::Path> {
    let ((x, y), rest) = points.split_first()?;
    let mut path = PathBuilder::new();
    path.move_to(*x, *y);
    for (x, y) in rest {
        path.line_to(*x, *y);
    }
    path.finish()
}

struct Outline(PathBuilder);

impl OutlineBuilder for Outline {
    fn move_to(&mut self, x: f32, y: f32) {
        self.0.move_to(x, y);
    }

    fn line_to(&mut self, x: f32, y: f32) {
        self.0.line_to(x, y);
    }

    fn quad_to(&mut self, x1: f32, y1: f32, x: f32, y: f32) {
        self.0.quad_to(x1, y1, x, y);
    }

    fn curve_to(&mut self, x1: f32, y1: f32, x2: f32, y2: f32, x: f32, y: f32) {
        self.0.cubic_to(x1, y1, x2, y2, x, y);
    }

    fn close(&mut self) {
        self.0.close();
    }
}
