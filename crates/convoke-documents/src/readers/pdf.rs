//! Reads a PDF page by page.
//!
//! The library gives each page's characters and lines, with their positions. Its own conversion to Markdown is not used,
//! because it reorders the parts of ordinary Chinese paragraphs and drops text from tables.

mod characters;
mod check_boxes;
mod columns;
mod lines;
mod markdown;
mod ruled_tables;

use super::damaged;
use crate::{Document, Location, ReadError, Scan, Section};
use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::jpeg::JpegEncoder;
use lines::Direction;
use pdf_oxide::PdfDocument;
use pdf_oxide::annotations::Annotation;
use pdf_oxide::elements::{PathContent, PathOperation};
use pdf_oxide::extractors::PdfImage;
use pdf_oxide::extractors::auto::ProducerPrior;
use pdf_oxide::layout::TextChar;
use std::collections::{HashMap, HashSet};
use unicode_normalization::UnicodeNormalization;

/// A page with fewer characters has at most a title, a number or a stamp.
const FEW_CHARACTERS: usize = 80;
/// A page that is mainly a picture may have this many in its header, its footer and a caption.
const CAPTION_CHARACTERS: usize = 300;
/// A page with this many control codes has a font whose signs are missing.
const LOST_SIGNS: usize = 3;
/// A chart has at least this many curved shapes, each of this many points across.
const CHART_SHAPES: usize = 2;
const CHART_SHAPE_SIZE: f32 = 30.0;
/// Letters that were turned into outlines make at least this many shapes.
const MANY_SHAPES: usize = 100;
/// Parts of the names of the fonts that TeX, Word and journals use for the signs in equations.
const EQUATION_FONTS: [&str; 7] = ["Math", "CMEX", "CMMI", "MT-Extra", "MTEX", "MTSY", "AdvP4C4E"];
/// A picture that covers this share of a page may be all of it, and one that covers the lesser share is its main part.
const WHOLE_PAGE: f32 = 0.8;
const MAIN_PART: f32 = 0.25;
/// A smaller picture is a logo or an icon.
const FIGURE: f32 = 0.015;
const EQUATIONS_NOTE: &str = "This page has equations, whose signs and order may be wrong.";
const MAX_SCAN_PIXELS: u32 = 2_000;
const MIN_SCAN_PIXELS: u32 = 200;
const MAX_PICTURES_PER_PAGE: usize = 4;

fn open(bytes: Vec<u8>) -> Result<PdfDocument, ReadError> {
    let file = PdfDocument::from_bytes(bytes).map_err(damaged)?;
    if file.is_authenticated() { Ok(file) } else { Err(ReadError::Encrypted) }
}

pub(super) fn read(bytes: Vec<u8>) -> Result<Document, ReadError> {
    let is_cut = memchr::memmem::rfind(&bytes[bytes.len().saturating_sub(4_096)..], b"%%EOF").is_none();
    let file = open(bytes)?;
    let count = file.page_count().map_err(damaged)?;
    if count == 0 {
        return Err(ReadError::Damaged("it has no pages".into()));
    }
    let section = |index: usize| {
        let section = page(&file, index).unwrap_or_else(|error| Section {
            notes: vec![format!("This page could not be read: {error}")],
            ..Section::default()
        });
        Section { location: Some(Location::Page(index + 1)), ..section }
    };
    let notes = is_cut.then(|| "The file's end is missing, so some of its text may be too.".into());
    let mut sections: Vec<_> = (0..count).map(section).collect();
    for index in 1..count {
        if let Some(text) = markdown::with_continued_header(&sections[index - 1].text, &sections[index].text)
        {
            sections[index].text = text;
        }
    }
    // The fonts for signs inside a sentence have no telling names.
    let has_equations =
        sections.iter().any(|section| section.notes.iter().any(|note| note == EQUATIONS_NOTE));
    let signs = has_equations.then(|| "Mathematical signs anywhere in this document may be wrong.".into());
    Ok(Document { sections, notes: notes.into_iter().chain(signs).collect() })
}

fn page(file: &PdfDocument, index: usize) -> Result<Section, pdf_oxide::Error> {
    let characters = characters::of_page(file, index)?;
    let is_for_equations = |font: &str| EQUATION_FONTS.iter().any(|name| font.contains(name));
    let has_equations = characters.iter().any(|own| is_for_equations(&own.font_name));
    let has_unknown_signs = characters
        .iter()
        .any(|own| is_for_signs(&own.font_name) && own.char < '\u{100}' && !own.char.is_whitespace());
    let has_numbered_glyphs = has_numbered_glyphs(&characters);
    let paths = file.extract_paths(index)?;
    let mut blocks = Vec::new();
    let mut directions = lines::by_direction(characters);
    while !directions.is_empty() {
        let (direction, mut placed) = directions.remove(0);
        if direction == Direction::UPRIGHT {
            placed.extend(check_boxes::find(&paths, &placed));
        }
        if !blocks.is_empty() && placed.iter().any(|own| own.character.is_alphanumeric()) {
            blocks.push("(Text at an angle, such as a watermark or a column's heading:)".into());
        }
        let tables = ruled_tables::take_tables(&mut placed, &mut directions, &paths, direction);
        blocks.extend(markdown::blocks(&columns::in_reading_order(lines::lines_of(placed), tables)));
    }
    blocks.extend(annotations(file, index));
    let mut text = with_usual_characters(&blocks.join("\n\n"));
    let signals = file.classify_page(index)?.signals;
    let characters = text.chars().filter(|c| c.is_alphanumeric()).count();
    let is_recognised = characters >= FEW_CHARACTERS
        && signals.image_area_ratio > WHOLE_PAGE
        && (signals.invisible_text_ratio > 0.5 || signals.producer_prior == ProducerPrior::Scanner);
    let is_scan = is_recognised || characters < CAPTION_CHARACTERS && signals.image_area_ratio > MAIN_PART;
    let is_unknown = |c: &char| matches!(c, '\u{fffd}' | '\u{e000}'..='\u{f8ff}' | '\0'..='\u{8}');
    let note = if is_scan && characters == 0 {
        Some("This page has no text. It is a scan or a picture.")
    } else if is_recognised {
        Some(
            "This page is a scan. Its text was recognised by a program, and may have wrong characters and figures.",
        )
    } else if is_scan {
        Some("Most of this page is a scan or a picture, which has no text.")
    } else if characters == 0 && signals.vector_path_count >= MANY_SHAPES {
        Some("This page has no text. Any letters on it are drawn as shapes.")
    } else if characters == 0 {
        Some("This page has no text.")
    } else if 10 * text.chars().filter(is_unknown).count() > characters
        || has_numbered_glyphs
        || text.chars().filter(|c| c.is_control() && !c.is_whitespace()).count() >= LOST_SIGNS
    {
        Some("Some of this page's text is garbled, because its fonts do not say which characters they show.")
    } else if text.chars().filter(|c| matches!(c, '\u{590}'..='\u{6ff}')).count() > FEW_CHARACTERS / 4 {
        Some("This page's right-to-left text may be in the wrong order.")
    } else if has_unknown_signs {
        Some("Some of this page's signs, such as arrows or bullets, were read as other characters.")
    } else if has_equations {
        Some(EQUATIONS_NOTE)
    } else {
        None
    };
    // These stand in the text and are no notes, so that a search does not name most documents as partly read.
    if !is_scan && characters > 0 && signals.image_area_ratio > FIGURE {
        text += "\n\n[This page has a picture, which was not read.]";
    }
    if characters > 0 && has_drawing(&paths) {
        text += "\n\n[This page has a drawing. Its labels and figures may be out of order.]";
    }
    Ok(Section { location: None, text, notes: note.into_iter().map(Into::into).collect(), is_scan })
}

/// A font that names no characters numbers its glyphs from 1. The library leaves out the first 31, and gives the next as
/// `!"#`. No small letter follows, unless the font has about a hundred glyphs.
fn has_numbered_glyphs(characters: &[TextChar]) -> bool {
    let mut fonts = HashMap::<&str, HashSet<char>>::new();
    for own in characters {
        fonts.entry(&own.font_name).or_default().insert(own.char);
    }
    let is_numbered =
        |own: &HashSet<char>| "!\"#".chars().all(|c| own.contains(&c)) && own.iter().all(|c| *c < 'a');
    fonts.values().any(is_numbered)
}

/// Such a font draws a sign for each ordinary character.
fn is_for_signs(font: &str) -> bool {
    font.contains("Wingdings") || font.contains("Webdings") || font.contains("Dingbats")
}

fn has_drawing(paths: &[PathContent]) -> bool {
    let is_large = |path: &&PathContent| path.bbox.width.min(path.bbox.height) > CHART_SHAPE_SIZE;
    let is_curved =
        |path: &&PathContent| path.operations.iter().any(|step| matches!(step, PathOperation::CurveTo(..)));
    paths.iter().filter(is_large).filter(is_curved).count() >= CHART_SHAPES
}

/// What people have filled in or noted on the page.
fn annotations(file: &PdfDocument, index: usize) -> Vec<String> {
    let line = |annotation: Annotation| match (annotation.field_value, annotation.subtype.as_deref()) {
        (Some(value), _) if !value.trim().is_empty() => {
            Some(format!("Form field {}: {value}", annotation.field_name.unwrap_or_default()))
        }
        (_, Some("Link" | "Popup" | "Widget")) => None,
        _ => Some(format!("Comment: {}", annotation.contents.filter(|text| !text.trim().is_empty())?)),
    };
    match file.get_annotations(index) {
        Ok(all) => all.into_iter().filter_map(line).collect(),
        Err(_) => vec!["[This page's comments and form fields could not be read.]".into()],
    }
}

/// Fonts often name a ligature for `fi`, or a radical for the Chinese character of the same shape. A search would miss those.
fn with_usual_characters(text: &str) -> String {
    let mut usual = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\u{2e80}'..='\u{2fdf}' | '\u{f900}'..='\u{fb06}' => usual.extend(std::iter::once(c).nfkc()),
            _ => usual.push(c),
        }
    }
    usual
}

pub(super) fn scans(bytes: Vec<u8>, pages: &[usize]) -> Result<Vec<Scan>, ReadError> {
    let file = open(bytes)?;
    let mut scans = Vec::new();
    for &page in pages {
        let rotation = file.get_page_rotation(page - 1).unwrap_or(0);
        let mut pictures = file.extract_images(page - 1).unwrap_or_default();
        pictures.retain(|picture| picture.width().min(picture.height()) >= MIN_SCAN_PIXELS);
        // Some of the pieces of a page would look like all of it.
        if pictures.len() <= MAX_PICTURES_PER_PAGE {
            let encoded = pictures.iter().filter_map(|picture| to_jpeg(picture, rotation));
            scans.extend(encoded.map(|jpeg| Scan { page, jpeg_base64: BASE64_STANDARD.encode(jpeg) }));
        }
    }
    Ok(scans)
}

fn to_jpeg(picture: &PdfImage, page_rotation: i32) -> Option<Vec<u8>> {
    let mut image = picture.to_dynamic_image().ok()?;
    if image.width().max(image.height()) > MAX_SCAN_PIXELS {
        image = image.thumbnail(MAX_SCAN_PIXELS, MAX_SCAN_PIXELS);
    }
    let [a, b, c, d, ..] = picture.matrix();
    if a * d < b * c {
        image = image.flipv();
    }
    // A page turns clockwise, and a picture's matrix the other way.
    let upright = match (page_rotation - b.atan2(a).to_degrees().round() as i32).rem_euclid(360) {
        90 => image.rotate90(),
        180 => image.rotate180(),
        270 => image.rotate270(),
        _ => image,
    };
    let mut jpeg = Vec::new();
    JpegEncoder::new_with_quality(&mut jpeg, 80).encode_image(&upright.to_rgb8()).ok()?;
    Some(jpeg)
}
