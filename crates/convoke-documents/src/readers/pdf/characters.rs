//! Gets a page's characters from the library, which has two ways to give them, each with its own faults.
//!
//! Single characters have exact positions. But they are garbled where the file gives a replacement text for its glyphs,
//! as browsers do for many Chinese characters, and some embedded forms are missed. Spans have all the text, with positions
//! that are only close, and that are wrong for turned text.

use pdf_oxide::PdfDocument;
use pdf_oxide::extractors::SpanMergingConfig;
use pdf_oxide::layout::{TextChar, TextSpan};
use std::collections::HashSet;

/// Text that starts further than this many points outside its page is not shown on it.
const OVERHANG: f32 = 5.0;
/// The size in points of the squares by which a span is matched with characters.
const SQUARE: f32 = 4.0;

pub(super) fn of_page(file: &PdfDocument, index: usize) -> Result<Vec<TextChar>, pdf_oxide::Error> {
    let mut characters = file.extract_chars(index)?;
    let config = SpanMergingConfig { merge_tm_tj_runs: false, ..SpanMergingConfig::default() };
    let mut spans = file.extract_spans_with_config(index, config)?;
    spans.retain(|span| is_upright(span.rotation_degrees) && !span.text.trim().is_empty());
    let known: HashSet<_> = characters.iter().map(|found| found.char).collect();
    let is_garbled = spans
        .iter()
        .flat_map(|span| span.text.chars())
        .any(|c| c > '\u{2e80}' && c.is_alphabetic() && !known.contains(&c));
    let content = file.get_page_content_data(index).unwrap_or_default();
    if is_garbled || memchr::memmem::find(&content, b"/ActualText").is_some() {
        characters.retain(|found| !is_upright(found.rotation_degrees));
    }
    let square = |x: f32, y: f32| ((x / SQUARE) as i32, (y / SQUARE) as i32);
    let taken: HashSet<_> = characters
        .iter()
        .filter(|found| is_upright(found.rotation_degrees))
        .map(|found| square(found.origin_x, found.origin_y))
        .collect();
    let is_missed = |span: &&TextSpan| {
        let (column, row) = square(span.bbox.x, span.bbox.y);
        (-1..=2).all(|right| (-2..=2).all(|up| !taken.contains(&(column + right, row + up))))
    };
    characters.extend(spans.iter().filter(is_missed).flat_map(TextSpan::to_chars));
    let (left, bottom, right, top) = file.get_page_media_box(index)?;
    let is_within = |value: f32, a: f32, b: f32| (a.min(b) - OVERHANG..=a.max(b) + OVERHANG).contains(&value);
    characters
        .retain(|found| is_within(found.origin_x, left, right) && is_within(found.origin_y, bottom, top));
    Ok(characters)
}

fn is_upright(degrees: f32) -> bool {
    (degrees + 2.0).rem_euclid(360.0) < 4.0
}
