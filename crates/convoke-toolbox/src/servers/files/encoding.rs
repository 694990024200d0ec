//! Saves new text as the file that it replaces was saved, so that the program that made the file can still open it.

use convoke_core::data::text::decode_as;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

const BOM: &str = "\u{feff}";

/// How a text file is saved.
pub(super) struct TextFormat {
    encoding: &'static Encoding,
    has_bom: bool,
    pub(super) has_crlf: bool,
}

impl TextFormat {
    /// A file that is empty, or is not text in any one encoding, counts as UTF-8.
    pub(super) fn of(bytes: &[u8]) -> TextFormat {
        let has_bom = Encoding::for_bom(bytes).is_some();
        let (text, encoding, has_errors) = decode_as(bytes, unmarked_utf16(bytes));
        let is_text = has_bom || !(has_errors || text.contains('\0'));
        TextFormat {
            encoding: if is_text { encoding } else { UTF_8 },
            has_bom,
            has_crlf: text.contains("\r\n"),
        }
    }

    /// Text that does not fit the encoding is saved as UTF-8 with a byte order mark, which Excel reads too.
    pub(super) fn encode(&self, text: &str) -> Vec<u8> {
        if self.encoding == UTF_8 && !self.has_bom {
            return text.into();
        }
        let text = text.trim_start_matches(BOM);
        // encoding_rs reads UTF-16, but does not write it.
        if self.encoding == UTF_16LE || self.encoding == UTF_16BE {
            let to_bytes = if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            let bom = if self.has_bom { BOM } else { "" };
            return bom.encode_utf16().chain(text.encode_utf16()).flat_map(to_bytes).collect();
        }
        let (bytes, _, has_unmappable) = self.encoding.encode(text);
        if has_unmappable || self.encoding == UTF_8 {
            return [BOM, text].concat().into();
        }
        bytes.into()
    }
}

/// Recognizes UTF-16 that has no byte order mark: it has lines, and no control characters but white space.
fn unmarked_utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    if !bytes.contains(&0) {
        return None;
    }
    [UTF_16LE, UTF_16BE].into_iter().find(|encoding| {
        let text = encoding.decode_without_bom_handling_and_without_replacement(bytes).unwrap_or_default();
        text.contains('\n') && !text.contains(|c: char| c.is_control() && !c.is_whitespace())
    })
}
