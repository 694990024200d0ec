//! Writes a PDF with its fonts embedded, and with text that can be searched and copied.

mod layout;
mod lines;

use super::blocks::Block;
use super::colors;
use super::fonts::Fonts;
use super::pictures::Picture;
use crate::WriteError;
use krilla::action::{Action, LinkAction};
use krilla::annotation::{Annotation, LinkAnnotation, Target};
use krilla::color::rgb;
use krilla::destination::XyzDestination;
use krilla::geom::{PathBuilder, Point, Rect, Size, Transform};
use krilla::image::Image;
use krilla::metadata::Metadata;
use krilla::outline::{Outline, OutlineNode};
use krilla::page::PageSettings;
use krilla::paint::{Fill, Paint, Stroke};
use krilla::surface::Surface;
use krilla::text::{Font, GlyphId, KrillaGlyph};
use layout::{Mark, PAGE_HEIGHT, PAGE_WIDTH};
use lines::Run;

/// Headings down to this level are bookmarks.
const BOOKMARK_LEVEL: usize = 2;

pub(super) fn write(blocks: &[Block], notes: &mut Vec<String>) -> Result<Vec<u8>, WriteError> {
    let mut fonts = Fonts::find();
    let pages = layout::lay_out(blocks, &mut fonts)?;
    notes.extend(fonts.note());
    let embedded: Option<Vec<_>> =
        fonts.used.iter().map(|font| Font::new(font.data.clone().into(), font.index)).collect();
    let embedded = embedded.ok_or_else(|| {
        WriteError::new("an installed font is damaged. Set CONVOKE_FONTS to a folder of others")
    })?;
    let mut document = krilla::Document::new();
    let mut outline = Outline::new();
    for (index, marks) in pages.into_iter().enumerate() {
        let mut page =
            document.start_page_with(PageSettings::from_wh(PAGE_WIDTH, PAGE_HEIGHT).unwrap_or_default());
        let mut links = Vec::new();
        let mut surface = page.surface();
        for mark in marks {
            match mark {
                Mark::Line { mut x, y, line } => {
                    for run in line.runs {
                        let font = run.glyphs[0].font;
                        draw_run(&mut surface, x, y, &run, &embedded[font], fonts.used[font].is_bold);
                        links.extend(link(x, y, &run));
                        x += run.width();
                    }
                }
                Mark::Rectangle { area, color } => draw_rectangle(&mut surface, area, color),
                Mark::Picture { area, picture } => draw_picture(&mut surface, area, picture)?,
                Mark::Heading { y, level: ..=BOOKMARK_LEVEL, title } => {
                    outline.push_child(OutlineNode::new(
                        title,
                        XyzDestination::new(index, Point::from_xy(0.0, y)),
                    ));
                }
                Mark::Heading { .. } => {}
            }
        }
        surface.finish();
        for link in links {
            page.add_annotation(link);
        }
    }
    document.set_outline(outline);
    if let Some(title) = Block::title(blocks) {
        document.set_metadata(Metadata::new().title(title));
    }
    document.finish().map_err(|error| WriteError::new(format!("the PDF cannot be written: {error:?}")))
}

fn paint(color: u32) -> Paint {
    let [_, red, green, blue] = color.to_be_bytes();
    rgb::Color::new(red, green, blue).into()
}

fn draw_rectangle(surface: &mut Surface, [x, y, width, height]: [f32; 4], color: u32) {
    let Some(rectangle) = Rect::from_xywh(x, y, width, height) else { return };
    let mut path = PathBuilder::new();
    path.push_rect(rectangle);
    surface.set_fill(Some(Fill { paint: paint(color), ..Fill::default() }));
    if let Some(path) = path.finish() {
        surface.draw_path(&path);
    }
}

/// Italics are slanted, and bold text is outlined if its font has no bold weight.
fn draw_run(surface: &mut Surface, x: f32, y: f32, run: &Run, font: &Font, is_bold_font: bool) {
    let size = run.look.size;
    let color = if run.style.link.is_some() { colors::ACCENT } else { run.look.color };
    let mut text = String::new();
    let mut glyphs = Vec::new();
    for glyph in &run.glyphs {
        let start = text.len();
        text.push(glyph.character);
        glyphs.push(KrillaGlyph::new(
            GlyphId::new(glyph.id.into()),
            glyph.advance,
            0.0,
            0.0,
            0.0,
            start..text.len(),
            None,
        ));
    }
    surface.set_fill(Some(Fill { paint: paint(color), ..Fill::default() }));
    if run.look.is_bold && !is_bold_font {
        surface.set_stroke(Some(Stroke { paint: paint(color), width: size * 0.035, ..Stroke::default() }));
    }
    let slant = if run.style.is_italic { -0.2 } else { 0.0 };
    surface.push_transform(&Transform::from_row(1.0, 0.0, slant, 1.0, x, y));
    surface.draw_glyphs(Point::from_xy(0.0, 0.0), &glyphs, font.clone(), &text, size, false);
    surface.pop();
    surface.set_stroke(None);
    if run.style.is_struck {
        draw_rectangle(surface, [x, y - size * 0.32, run.width(), size * 0.06], color);
    }
}

fn link(x: f32, y: f32, run: &Run) -> Option<Annotation> {
    let target = Target::Action(Action::Link(LinkAction::new(run.style.link.clone()?)));
    let area = Rect::from_xywh(x, y - run.look.size, run.width(), run.look.size * 1.3)?;
    Some(Annotation::new_link(LinkAnnotation::new(area, target), None))
}

fn draw_picture(
    surface: &mut Surface,
    [x, y, width, height]: [f32; 4],
    picture: &Picture,
) -> Result<(), WriteError> {
    let data = picture.bytes.clone().into();
    let image = if picture.is_jpeg { Image::from_jpeg(data, true) } else { Image::from_png(data, true) };
    let image = image.map_err(|why| WriteError::new(format!("a picture cannot be embedded: {why}")))?;
    if let Some(size) = Size::from_wh(width, height) {
        surface.push_transform(&Transform::from_translate(x, y));
        surface.draw_image(image, size);
        surface.pop();
    }
    Ok(())
}
