//! Turns the files that come with a request or a message into attachments.

use crate::calls::outcome::Blobs;
use crate::workspace::workspace_paths;
use crate::{Error, Runtime};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use convoke_core::data::text::{decode, decode_as};
use convoke_core::{Attachment, FileRef, MAX_TRANSFER_BYTES};
use convoke_documents::{MAX_SCANS, ReadError, is_document, is_html};
use std::sync::Arc;

/// The journal has a text of up to this size whole, so that a model can read it by its handle.
const MAX_TEXT_BYTES: usize = 16 << 20;
/// The same for a run with a workspace, whose tools read the file itself.
const MAX_TEXT_BYTES_IN_WORKSPACE: usize = 256 << 10;
/// How much of a larger file shows whether it is text.
const SAMPLE_BYTES: usize = 64 << 10;
const START_CHARS: usize = 2_000;

/// A file that is attached to a request.
#[derive(Clone)]
pub struct Upload {
    pub name: String,
    pub media_type: String,
    pub bytes: Vec<u8>,
}

/// What a model is shown of a document.
struct AttachedDocument {
    text: String,
    /// The pictures of its scanned pages, which are attached after it.
    scans: Vec<(FileRef, Vec<u8>)>,
}

impl AttachedDocument {
    fn read(name: &str, bytes: &[u8]) -> Result<AttachedDocument, ReadError> {
        let mut document = convoke_documents::read_file(name, bytes)?;
        let mut scans = Vec::new();
        for scan in convoke_documents::read_scans(bytes, document.scanned_pages())? {
            let jpeg = BASE64_STANDARD
                .decode(scan.jpeg_base64)
                .map_err(|error| ReadError::Process(error.to_string()))?;
            scans.push((
                FileRef::new(format!("{name} page {}.jpg", scan.page), "image/jpeg".into(), &jpeg),
                jpeg,
            ));
        }
        let first_unseen = document.scanned_pages().nth(MAX_SCANS);
        if let Some(page) = first_unseen {
            document.notes.push(format!("The scans from page {page} on are not attached as pictures."));
        }
        Ok(AttachedDocument { text: document.to_markdown(), scans })
    }
}

impl Runtime {
    /// Masks the files for a run of `to`, and returns their attachments and the bytes to store.
    pub(super) async fn accept_uploads(
        &self,
        to: &str,
        mut uploads: Vec<Upload>,
    ) -> Result<(Vec<Attachment>, Blobs), Error> {
        let cluster = self.cluster();
        let has_workspace = !uploads.is_empty() && cluster.definitions.uses_workspace(to);
        let total: usize = uploads.iter().map(|upload| upload.bytes.len()).sum();
        let refusal = |limit: String| {
            Error::Usage(format!("the attachments hold {}, and {limit}", ByteSize(total as u64)))
        };
        if total > MAX_TRANSFER_BYTES {
            return Err(refusal(format!("a request may have {}", ByteSize(MAX_TRANSFER_BYTES as u64))));
        }
        if has_workspace && total as u64 > cluster.workspace.max_bytes {
            return Err(refusal(format!(
                "`workspace.max_size` is {}",
                ByteSize(cluster.workspace.max_bytes)
            )));
        }
        for upload in &mut uploads {
            upload.name = self.mask(std::mem::take(&mut upload.name));
        }
        let paths = workspace_paths(uploads.iter().map(|upload| upload.name.as_str()));
        let max_text_bytes = if has_workspace { MAX_TEXT_BYTES_IN_WORKSPACE } else { MAX_TEXT_BYTES };
        let mut attachments = Vec::new();
        let mut blobs = Vec::new();
        for (Upload { name, media_type, bytes }, path) in uploads.into_iter().zip(paths) {
            let bytes = Arc::new(bytes);
            let mut scans = Vec::new();
            let text = if is_document(&bytes) || is_html(&name) && bytes.len() <= MAX_TEXT_BYTES {
                let read = self.read_document(name.clone(), bytes.clone()).await;
                scans = read.scans;
                Some(read.text)
            } else if media_type.starts_with("image/") {
                None
            } else if bytes.len() <= max_text_bytes {
                decode(&bytes).ok().map(|text| self.mask(text))
            } else {
                self.start_of_text(&bytes)
            };
            let bytes = cluster.secrets.mask_bytes(Arc::unwrap_or_clone(bytes));
            let value =
                FileRef { path: has_workspace.then_some(path), ..FileRef::new(name, media_type, &bytes) };
            blobs.push((value.file.clone(), bytes));
            attachments.push(Attachment { value, text });
            for (value, jpeg) in scans {
                blobs.push((value.file.clone(), jpeg));
                attachments.push(Attachment { value, text: None });
            }
        }
        Ok((attachments, blobs))
    }

    /// A document that cannot be read is still attached, since a tool may be able to use it.
    async fn read_document(&self, name: String, bytes: Arc<Vec<u8>>) -> AttachedDocument {
        let read = tokio::task::spawn_blocking(move || AttachedDocument::read(&name, &bytes)).await;
        let read = read.unwrap_or_else(|error| Err(ReadError::Process(error.to_string())));
        let AttachedDocument { text, scans } = read.unwrap_or_else(|error| AttachedDocument {
            text: format!("[This file could not be read: {error}. If the task needs it, say so.]"),
            scans: Vec::new(),
        });
        let text = if text.len() > MAX_TEXT_BYTES {
            self.start_of_text(text.as_bytes()).unwrap_or_default()
        } else {
            self.mask(text)
        };
        AttachedDocument { text, scans }
    }

    fn start_of_text(&self, bytes: &[u8]) -> Option<String> {
        // Half a character would make UTF-8 look like another encoding, so the sample ends with an ASCII byte.
        let end = bytes[..SAMPLE_BYTES].iter().rposition(u8::is_ascii).map_or(SAMPLE_BYTES, |last| last + 1);
        let (sample, ..) = decode_as(&bytes[..end], None);
        // Only the last character may be broken, by the cut.
        if sample.trim_end_matches(char::REPLACEMENT_CHARACTER).contains(['\0', char::REPLACEMENT_CHARACTER])
        {
            return None;
        }
        let masked = self.mask(sample.replace("\r\n", "\n"));
        Some(format!(
            "{}\n[This is only the start of the file, which has {}. read_result does not have the rest.]",
            convoke_core::data::text::clip(&masked, START_CHARS),
            ByteSize(bytes.len() as u64)
        ))
    }
}
