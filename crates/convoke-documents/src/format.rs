//! Tells a document's format from its content, since names and media types are often wrong or missing.

use crate::ReadError;
use memchr::memmem;

const ZIP_START: &[u8] = b"PK\x03\x04";
/// The container of Office files before 2007, and of encrypted ones since.
const COMPOUND_FILE_START: &[u8] = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1";
/// Where a ZIP entry's name begins in its header, and where its length is.
const NAME_OFFSET: usize = 30;
const NAME_LENGTH_OFFSET: usize = 26;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Pdf,
    Word,
    Spreadsheet,
    Slides,
}

/// Whether the bytes are those of a document, even one that cannot be read.
pub fn is_document(bytes: &[u8]) -> bool {
    format_of(bytes).is_some()
}

pub(crate) fn format_of(bytes: &[u8]) -> Option<Result<Format, ReadError>> {
    if bytes.trim_ascii_start().starts_with(b"%PDF-") {
        return Some(Ok(Format::Pdf));
    }
    if bytes.starts_with(COMPOUND_FILE_START) {
        let stream: Vec<_> = "EncryptedPackage".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let is_encrypted = memmem::find(bytes, &stream).is_some();
        return Some(Err(if is_encrypted { ReadError::Encrypted } else { ReadError::Legacy }));
    }
    if !bytes.starts_with(ZIP_START) {
        return None;
    }
    if bytes
        .get(NAME_OFFSET..)
        .is_some_and(|first| first.starts_with(b"mimetypeapplication/vnd.oasis.opendocument"))
    {
        return Some(Err(ReadError::OtherFormat("OpenDocument".into())));
    }
    // The entries' own headers are read, because a file that was cut short has no index.
    let names = memmem::find_iter(bytes, ZIP_START).filter_map(|start| {
        let length =
            bytes.get(start + NAME_LENGTH_OFFSET..)?.first_chunk().copied().map(u16::from_le_bytes)?;
        bytes.get(start + NAME_OFFSET..)?.get(..usize::from(length))
    });
    // An archive of documents may show their entries too, after the entry that holds each.
    let is_archived = |name: &[u8]| {
        [b".docx", b".xlsx", b".pptx"].iter().any(|extension| name.ends_with(*extension))
            && memmem::find(name, b"/embeddings/").is_none()
    };
    let format = names.take_while(|name| !is_archived(name)).find_map(|name| {
        match name.split(|byte| matches!(byte, b'/' | b'\\')).next()? {
            b"word" => Some(Format::Word),
            b"xl" => Some(Format::Spreadsheet),
            b"ppt" => Some(Format::Slides),
            _ => None,
        }
    });
    format.map(Ok)
}
