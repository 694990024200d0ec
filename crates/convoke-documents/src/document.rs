//! What reading a document gives.

use serde::{Deserialize, Serialize};
use std::fmt;

const MARK_START: &str = "<!-- ";
const MARK_END: &str = " -->";

#[derive(Default, Serialize, Deserialize)]
pub struct Document {
    pub sections: Vec<Section>,
    /// Sentences that say what could not be read, other than whole sections.
    pub notes: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Section {
    /// A Word file has none, since its pages exist only once it is laid out.
    pub location: Option<Location>,
    pub text: String,
    /// Sentences that say what the text lacks.
    pub notes: Vec<String>,
    /// Whether it is a page whose content is in pictures.
    pub is_scan: bool,
}

/// A picture on a scanned page.
#[derive(Serialize, Deserialize)]
pub struct Scan {
    pub page: usize,
    pub jpeg_base64: String,
}

/// What the child process is to produce.
#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    Markdown,
    Csv,
    Scans(Vec<usize>),
}

/// Pages and slides are counted from 1.
#[derive(Serialize, Deserialize)]
pub enum Location {
    Page(usize),
    Slide(usize),
    Sheet(String),
}

/// Each message continues a sentence such as "The file cannot be read:".
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum ReadError {
    #[error("it needs a password. Save a copy without one")]
    Encrypted,
    #[error("it is in an old Office format. Save it as .docx, .xlsx or .pptx")]
    Legacy,
    #[error("it is in the {0} format. Save it as .docx, .xlsx, .pptx or PDF")]
    OtherFormat(String),
    #[error("it is damaged ({0})")]
    Damaged(String),
    #[error("it is larger than {0} MiB. Split it")]
    TooLarge(usize),
    #[error("reading it took more than {0} seconds. Split it")]
    TooSlow(u64),
    #[error("it is damaged, or reading it needs more than {0} GiB of memory")]
    Crashed(u64),
    #[error("{0}")]
    NotText(String),
    #[error("its elements are nested more than {0} deep")]
    TooDeep(usize),
    #[error("it is not a spreadsheet")]
    NotSpreadsheet,
    #[error("this build of Convoke lacks the feature `documents`")]
    NotBuilt,
    #[error("this program did not call `convoke::enable_documents`")]
    NotEnabled,
    #[error("the process that reads documents failed: {0}")]
    Process(String),
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Page(number) => write!(formatter, "page {number}"),
            Location::Slide(number) => write!(formatter, "slide {number}"),
            Location::Sheet(name) => write!(formatter, "sheet {name}"),
        }
    }
}

impl Document {
    pub(crate) fn of_text(text: String) -> Document {
        Document { sections: vec![Section { text, ..Section::default() }], notes: Vec::new() }
    }

    pub fn scanned_pages(&self) -> impl Iterator<Item = usize> {
        self.sections.iter().filter_map(|section| match section.location {
            Some(Location::Page(number)) if section.is_scan => Some(number),
            _ => None,
        })
    }

    /// A line such as `<!-- page 3 -->` begins each section. Notes come before the text that they are about.
    pub fn to_markdown(&self) -> String {
        let bracketed = |note: &String| format!("[{note}]");
        let mut blocks: Vec<_> = self.notes.iter().map(bracketed).collect();
        for Section { location, text, notes, .. } in &self.sections {
            blocks.extend(location.iter().map(|location| format!("{MARK_START}{location}{MARK_END}")));
            blocks.extend(notes.iter().map(bracketed));
            blocks.push(text.trim().into());
        }
        blocks.retain(|block| !block.is_empty());
        blocks.join("\n\n") + "\n"
    }

    /// Every note, with the location that it is about.
    pub fn all_notes(&self) -> Vec<String> {
        let mut notes = self.notes.clone();
        for section in &self.sections {
            let start = section.location.as_ref().map(|location| format!("{location}: ")).unwrap_or_default();
            notes.extend(section.notes.iter().map(|note| format!("{start}{note}")));
        }
        notes
    }
}

/// The location that a line of [`Document::to_markdown`] marks, if it marks one.
pub fn location_in(line: &str) -> Option<&str> {
    line.strip_prefix(MARK_START)?.strip_suffix(MARK_END)
}
