//! Gets a page's characters from the library, which has two ways to give them, each with its own faults.
//!
//! Single characters have exact positions. But they are garbled where the file gives a replacement text for its glyphs,
//! as browsers do for many Chinese characters. Spans have all the text, with positions
//! that are only close, and that are wrong for turned text.

use pdf_oxide::PdfDocument;
use pdf_oxide::extractors::{SpanMergingConfig, TextExtractor};
use pdf_oxide::layout::{TextChar, TextSpan};
use std::collections::HashSet;

/// Text that starts further than this many points outside its page is not shown on it.
const OVERHANG: f32 = 5.0;
/// No file has this layer. Leaving it out makes the library parse the whole page. Otherwise it skips the drawings, and can then
/// misplace the text after them.
const NO_LAYER: &str = "\0";
/// InDesign puts this mark around a page from another file. The library leaves such text out, unless the mark is renamed.
const PLACED_PAGE: &[u8] = b"/PlacedPDF";

pub(super) fn of_page(file: &PdfDocument, index: usize) -> Result<Vec<TextChar>, pdf_oxide::Error> {
    let mut characters =
        file.extract_chars_filtered(index, HashSet::from([NO_LAYER.into()]), HashSet::new())?;
    let mut content = file.get_page_content_data(index).unwrap_or_default();
    let placed: Vec<_> = memchr::memmem::find_iter(&content, PLACED_PAGE).collect();
    for start in &placed {
        content[start + 1] = b'_';
    }
    let mut spans = spans_of(file, index, &content)?;
    spans.retain(|span| is_upright(span.rotation_degrees) && !span.text.trim().is_empty());
    let known: HashSet<_> = characters.iter().map(|found| found.char).collect();
    let is_garbled = spans
        .iter()
        .flat_map(|span| span.text.chars())
        .any(|c| c > '\u{2e80}' && c.is_alphabetic() && !known.contains(&c));
    if is_garbled || !placed.is_empty() || memchr::memmem::find(&content, b"/ActualText").is_some() {
        characters.retain(|found| !is_upright(found.rotation_degrees));
        characters.extend(spans.iter().flat_map(TextSpan::to_chars));
    }
    let (left, bottom, right, top) = file.get_page_media_box(index)?;
    let is_within = |value: f32, a: f32, b: f32| (a.min(b) - OVERHANG..=a.max(b) + OVERHANG).contains(&value);
    characters
        .retain(|found| is_within(found.origin_x, left, right) && is_within(found.origin_y, bottom, top));
    Ok(characters)
}

fn spans_of(file: &PdfDocument, index: usize, content: &[u8]) -> Result<Vec<TextSpan>, pdf_oxide::Error> {
    let config = SpanMergingConfig { merge_tm_tj_runs: false, ..SpanMergingConfig::default() };
    let mut extractor = TextExtractor::new().with_merging_config(config);
    extractor.set_excluded_layers(HashSet::from([NO_LAYER.into()]));
    extractor.set_document(file);
    if let Some(resources) = file.get_page(index)?.as_dict().and_then(|page| page.get("Resources")) {
        extractor.set_resources(resources.clone());
        file.load_fonts_public(resources, &mut extractor)?;
    }
    extractor.extract_text_spans(content)
}

fn is_upright(degrees: f32) -> bool {
    (degrees + 2.0).rem_euclid(360.0) < 4.0
}
