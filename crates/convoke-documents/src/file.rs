//! Reads a file of any format that has text.

use crate::grid::{self, Grid};
use crate::{CsvText, Document, ReadError, WebPage, is_document};
use convoke_core::data::text::{decode, extension};

pub fn is_html(name: &str) -> bool {
    matches!(&*extension(name), "html" | "htm" | "xhtml")
}

/// A failed download leaves such a file, which must not read as a document with nothing in it.
pub fn is_empty_document(name: &str, bytes: &[u8]) -> bool {
    bytes.is_empty() && convoke_core::OutputFormat::of(name).is_some()
}

/// HTML and CSV are known by `name`, and documents by their content. Any other text is returned as it is.
pub fn read_file(name: &str, bytes: &[u8]) -> Result<Document, ReadError> {
    if is_document(bytes) {
        return crate::read(bytes);
    }
    if is_empty_document(name, bytes) {
        return Err(ReadError::Damaged("it is empty".into()));
    }
    if bytes.starts_with(br"{\rtf") {
        return Err(ReadError::OtherFormat("RTF".into()));
    }
    if is_html(name) {
        let page = WebPage::decode(bytes, "text/html", None)?;
        let notes = page.encoding_note().into_iter().collect();
        return Ok(Document { notes, ..Document::of_text(page.into_text(Vec::new())?) });
    }
    let text = decode(bytes).map_err(|why| ReadError::NotText(why.into()))?;
    if !matches!(&*extension(name), "csv" | "tsv") {
        return Ok(Document::of_text(text));
    }
    let mut grid = Grid::new();
    let mut number = 0;
    let mut next_line = 0;
    for row in CsvText::new(&text).rows() {
        let row = row.map_err(|error| ReadError::Damaged(error.to_string()))?;
        // Only blank lines leave a gap in the numbers. A cell may have line breaks of its own.
        number += if row.line > next_line { 2 } else { 1 };
        next_line = row.line + 1 + row.cells.as_slice().matches('\n').count() as u64;
        let cells = (0..).zip(row.cells.iter().map(String::from));
        grid.insert(number, cells.filter(|(_, cell)| !cell.trim().is_empty()).collect());
    }
    Ok(Document::of_text(grid::to_markdown(&grid).join("\n\n")))
}
