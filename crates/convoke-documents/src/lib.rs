//! Reads documents as Markdown that keeps its pages, sheets and slides, and writes them from Markdown and rows.
//! Internal to Convoke: nothing here is a stable API.
//!
//! The parsers for PDF and Office files run in a child process, so a file that makes one crash, hang or use too much
//! memory only gets an error.

mod csv_text;
mod document;
mod file;
mod format;
mod grid;
mod html;
mod process;
#[cfg(feature = "formats")]
mod readers;
#[cfg(feature = "formats")]
mod writers;
mod writing;

pub use csv_text::{CsvText, Row};
pub use document::{Document, Location, ReadError, Scan, Section, location_in};
pub use file::{is_empty_document, is_html, read_file};
pub use format::is_document;
pub use html::WebPage;
pub use process::{MAX_DOCUMENT_BYTES, MAX_SCANS, read, read_scans, read_sheets, serve_if_asked};
#[cfg(feature = "formats")]
pub use writers::{draw_chart, write};
pub use writing::{PictureSource, WriteError, Written};
#[cfg(not(feature = "formats"))]
pub use writing::{draw_chart, write};
