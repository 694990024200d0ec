//! The parser for each format. They run only in the child process.

mod hidden_cells;
mod number_format;
mod office_xml;
mod pdf;
mod sheets;
mod word;

use crate::document::Job;
use crate::format::Format;
use crate::{Document, Location, ReadError, Section};
use office_oxide::DocumentFormat;
use office_oxide::pptx::{PptxDocument, Shape};
use serde_json::{Value, json};
use std::io::Cursor;

const MAX_DAMAGE_NOTES: usize = 10;

pub(crate) fn parse(format: Format, bytes: Vec<u8>, job: Job) -> Result<Value, ReadError> {
    let as_csv = matches!(job, Job::Csv);
    Ok(match (format, job) {
        (_, Job::Scans(pages)) => json!(pdf::scans(bytes, &pages)?),
        (Format::Pdf, _) => json!(pdf::read(bytes)?),
        (Format::Word, _) => json!(read_office(DocumentFormat::Docx, bytes, as_csv)?),
        (Format::Spreadsheet, _) => json!(read_office(DocumentFormat::Xlsx, bytes, as_csv)?),
        (Format::Slides, _) => json!(read_office(DocumentFormat::Pptx, bytes, as_csv)?),
    })
}

fn read_office(format: DocumentFormat, bytes: Vec<u8>, as_csv: bool) -> Result<Document, ReadError> {
    let hidden = if format == DocumentFormat::Xlsx { hidden_cells::find(&bytes) } else { None };
    // If the archive is damaged, the library says how.
    let bytes = office_xml::corrected(&bytes).unwrap_or(bytes);
    let file = office_oxide::Document::from_reader(Cursor::new(bytes), format).map_err(damaged)?;
    if let Some(workbook) = file.as_xlsx() {
        return Ok(sheets::read(workbook, &hidden.unwrap_or_default(), as_csv));
    }
    let sections = file.as_pptx().map(slides).into_iter().flatten().chain(file.as_docx().map(word::read));
    let losses = file.damage().into_iter().filter(|damage| damage.is_loss()).take(MAX_DAMAGE_NOTES);
    let notes = losses.map(|loss| format!("A part could not be read: {loss}")).collect();
    Ok(Document { sections: sections.collect(), notes })
}

fn slides(original: &PptxDocument) -> Vec<Section> {
    // A slide's own number would read as a figure on it.
    let is_number = |shape: &Shape| match shape {
        Shape::AutoShape(shape) => {
            shape.placeholder.iter().any(|own| own.ph_type.as_deref() == Some("sldNum"))
        }
        _ => false,
    };
    let mut presentation = original.clone();
    for slide in &mut presentation.slides {
        slide.shapes.retain(|shape| !is_number(shape));
    }
    let section = |index: usize| {
        let text = presentation.slide_to_markdown(index).unwrap_or_default();
        let slide = &presentation.slides[index];
        let has_pictures = slide.shapes.iter().any(|shape| matches!(shape, Shape::Picture(_)));
        let hidden = if slide.hidden { "(This slide is hidden.)\n\n" } else { "" };
        Section {
            location: Some(Location::Slide(index + 1)),
            notes: unread_pictures(has_pictures, &text),
            text: format!("{hidden}{text}"),
            is_scan: false,
        }
    };
    (0..presentation.slides.len()).map(section).collect()
}

/// A note for pictures with no text but headings, as when scans were pasted into a Word file.
fn unread_pictures(has_pictures: bool, markdown: &str) -> Vec<String> {
    // The library gives a picture's description as an image on a slide, and in italics in a Word file.
    let is_italic = |line: &str| line.starts_with('*') && line.ends_with('*') && !line.starts_with("**");
    let is_text = |line: &&str| !line.starts_with('#') && !line.starts_with("![") && !is_italic(line);
    let has_text = markdown.lines().filter(is_text).any(|line| line.chars().any(char::is_alphanumeric));
    let note = "Its content is in pictures, which were not read.";
    if has_pictures && !has_text { vec![note.into()] } else { Vec::new() }
}

fn damaged(error: impl std::error::Error) -> ReadError {
    ReadError::Damaged(error.to_string())
}
