//! References to files. A file's bytes are stored as a blob of the run, and only the reference travels
//! between tasks.

use crate::data::id::digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A reference to a file, as it appears inside a JSON value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileRef {
    /// The blob's hash.
    pub file: String,
    pub name: String,
    pub media_type: String,
    /// Where an attachment is in the workspace, if its run has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

/// The most that one request's attachments, or one delivery, may hold.
pub const MAX_TRANSFER_BYTES: usize = 256 << 20;

/// A file given with a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub value: FileRef,
    /// The file's content, if it is text. Of a very large file it is the start, followed by a note that says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl FileRef {
    pub fn new(name: String, media_type: String, bytes: &[u8]) -> FileRef {
        FileRef { file: digest(bytes), name, media_type, path: None }
    }

    /// Finds the file references anywhere in `value`.
    pub fn within(value: &Value) -> Vec<FileRef> {
        match value {
            Value::Array(items) => items.iter().flat_map(FileRef::within).collect(),
            Value::Object(fields) => {
                if fields.contains_key("file")
                    && let Ok(file) = FileRef::deserialize(value)
                {
                    return vec![file];
                }
                fields.values().flat_map(FileRef::within).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether it is in one of the image formats that every provider with vision accepts.
    pub fn is_image(&self) -> bool {
        matches!(self.media_type.as_str(), "image/png" | "image/jpeg" | "image/webp")
    }
}

/// A named file that a task produced beside its output, such as a report rendered from a template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    /// The hash of the stored blob.
    pub file: String,
    pub size: u64,
}

/// A format that Convoke writes from text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Docx,
    Pdf,
    Pptx,
    Xlsx,
    /// A chart.
    Png,
}

impl OutputFormat {
    /// The format that a file's extension names.
    pub fn of(name: &str) -> Option<OutputFormat> {
        Some(match super::text::extension(name).as_str() {
            "docx" => OutputFormat::Docx,
            "pdf" => OutputFormat::Pdf,
            "pptx" => OutputFormat::Pptx,
            "xlsx" => OutputFormat::Xlsx,
            "png" => OutputFormat::Png,
            _ => return None,
        })
    }
}
