//! The parser for each format. They run only in the child process.

mod pdf;
mod sheets;
mod word;

use crate::format::Format;
use crate::process::Job;
use crate::{Document, Location, ReadError, Section};
use office_oxide::DocumentFormat;
use office_oxide::pptx::PptxDocument;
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
    let file = office_oxide::Document::from_reader(Cursor::new(bytes), format).map_err(damaged)?;
    if let Some(workbook) = file.as_xlsx() {
        return Ok(sheets::read(workbook, as_csv));
    }
    let sections = file.as_pptx().map(slides).into_iter().flatten().chain(file.as_docx().map(word::read));
    let losses = file.damage().into_iter().filter(|damage| damage.is_loss()).take(MAX_DAMAGE_NOTES);
    let notes = losses.map(|loss| format!("A part could not be read: {loss}")).collect();
    Ok(Document { sections: sections.collect(), notes })
}

fn slides(presentation: &PptxDocument) -> Vec<Section> {
    let section = |index: usize| {
        let text = presentation.slide_to_markdown(index).unwrap_or_default();
        let hidden = if presentation.slides[index].hidden { "(This slide is hidden.)\n\n" } else { "" };
        Section {
            location: Some(Location::Slide(index + 1)),
            notes: unread_pictures(&text),
            text: format!("{hidden}{text}"),
            is_scan: false,
        }
    };
    (0..presentation.slides.len()).map(section).collect()
}

/// A note for a text that is little but the places of its pictures, as when scans were pasted into a Word file.
fn unread_pictures(markdown: &str) -> Vec<String> {
    let is_text = |line: &&str| !line.starts_with('#') && !line.trim_start().starts_with("![");
    let has_text = markdown.lines().filter(is_text).any(|line| line.chars().any(char::is_alphanumeric));
    let note = "Its content is in pictures, which were not read.";
    if markdown.contains("![") && !has_text { vec![note.into()] } else { Vec::new() }
}

fn damaged(error: impl std::error::Error) -> ReadError {
    ReadError::Damaged(error.to_string())
}
