//! Reads the files that are shown as Markdown. Their text is cached, since a search reads every file and parsing one is
//! slow.

use super::lines::LineRange;
use crate::meta::NAME_META_KEY;
use convoke_core::digest;
use convoke_documents::{Document, ReadError, location_in};
use rmcp::model::ContentBlock;
use serde_json::json;
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

const MAX_CACHED_BYTES: usize = 64 << 20;

pub(super) struct DocumentText {
    pub(super) markdown: String,
    /// What could not be read.
    pub(super) notes: Vec<String>,
    scanned_pages: Vec<usize>,
}

/// By the hash of each file's content.
#[derive(Default)]
pub(super) struct DocumentCache(Mutex<HashMap<String, Arc<DocumentText>>>);

impl DocumentCache {
    pub(super) fn read(&self, path: &str, bytes: &[u8]) -> Result<Arc<DocumentText>, ReadError> {
        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = digest(bytes);
        if let Some(text) = entries().get(&key) {
            return Ok(text.clone());
        }
        let text = Arc::new(DocumentText::of(&convoke_documents::read_file(path, bytes)?));
        let mut entries = entries();
        // Searches go through files in one order, so replacing old entries would drop each before its next use.
        if entries.values().chain([&text]).map(|text| text.markdown.len()).sum::<usize>() <= MAX_CACHED_BYTES
        {
            entries.insert(key, text.clone());
        }
        Ok(text)
    }
}

impl DocumentText {
    fn of(document: &Document) -> DocumentText {
        DocumentText {
            markdown: document.to_markdown(),
            notes: document.all_notes(),
            scanned_pages: document.scanned_pages().collect(),
        }
    }

    /// The text of these pages, slides or sheets.
    pub(super) fn part(&self, pages: LineRange) -> io::Result<String> {
        let mut number = 0;
        let mut text = String::new();
        for line in self.markdown.split_inclusive('\n') {
            number += usize::from(location_in(line.trim_end()).is_some());
            if pages.contains(number) {
                text += line;
            }
        }
        match number {
            0 => Err(io::Error::other("it has no numbered pages. Use `lines`")),
            _ if text.is_empty() => Err(io::Error::other(format!("it has only {number} pages"))),
            _ => Ok(text),
        }
    }

    /// The pictures of the scanned pages that `shown` has, and a note of any that are left out.
    pub(super) fn scans(&self, path: &str, bytes: &[u8], shown: &str) -> io::Result<Vec<ContentBlock>> {
        if self.scanned_pages.is_empty() {
            return Ok(Vec::new());
        }
        let marked = shown.lines().filter_map(|line| location_in(line)?.strip_prefix("page ")?.parse().ok());
        let pages: Vec<usize> =
            marked.filter(|page| self.scanned_pages.binary_search(page).is_ok()).collect();
        let scans = convoke_documents::read_scans(bytes, pages.iter().copied()).map_err(io::Error::other)?;
        let name = path.rsplit('/').next().unwrap_or(path);
        let mut blocks = Vec::new();
        for scan in scans {
            blocks.push(image_block(
                &scan.jpeg_base64,
                "image/jpeg",
                &format!("{name} page {}.jpg", scan.page),
            )?);
        }
        if let Some(next) = pages.get(convoke_documents::MAX_SCANS) {
            blocks.push(ContentBlock::text(format!("[To see the scans from page {next} on, set `pages`.]")));
        }
        Ok(blocks)
    }
}

pub(super) fn image_block(base64: &str, media_type: &str, name: &str) -> io::Result<ContentBlock> {
    let block =
        json!({"type": "image", "data": base64, "mimeType": media_type, "_meta": {NAME_META_KEY: name}});
    Ok(serde_json::from_value(block)?)
}
