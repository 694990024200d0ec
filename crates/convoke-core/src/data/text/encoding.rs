//! Bytes as text, in the encodings that people save files in.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{BIG5, EUC_KR, Encoding, GBK, SHIFT_JIS, UTF_8, WINDOWS_1252};
use std::borrow::Cow;

/// Bytes as text, the encoding that they were in, and whether some did not fit it. A BOM outranks `declared`, and
/// without either the encoding is detected.
pub fn decode_as<'a>(
    bytes: &'a [u8],
    declared: Option<&'static Encoding>,
) -> (Cow<'a, str>, &'static Encoding, bool) {
    declared.unwrap_or_else(|| detect(bytes)).decode(bytes)
}

/// A text file in any usual encoding, with every line ending in LF.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    let (text, _, has_errors) = decode_as(bytes, None);
    if has_errors || text.contains('\0') {
        return Err("it is not text in any one usual encoding. Save it as UTF-8");
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The detector judges by prose. A table may have none: only `£` before its amounts, or `是` and `否` in one column.
/// Alone, it reads such tables as Polish or Arabic, and a hint for one language only moves the errors to another.
fn detect(bytes: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, false);
    let guess = detector.guess(None, Utf8Detection::Allow);
    let words = bytes.split(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic());
    let mut words = words.filter(|word| !word.is_ascii());
    let is_pairs = |word: &[u8]| word.len().is_multiple_of(2) && !word.iter().any(u8::is_ascii);
    if guess == UTF_8 || is_damaged_utf8(bytes) {
        UTF_8
    } else if words.clone().all(|word| word.len() == 1) {
        WINDOWS_1252
    } else if ![BIG5, SHIFT_JIS, EUC_KR].contains(&guess) && words.all(is_pairs) {
        GBK
    } else {
        guess
    }
}

/// Any other encoding would garble the whole of such a file. Other text seldom has these characters by chance.
fn is_damaged_utf8(bytes: &[u8]) -> bool {
    let is_telling = |c: &char| c.len_utf8() > 2 || ('\u{c0}'..='\u{ff}').contains(c);
    let telling = bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).filter(is_telling).count();
    telling > 2 * bytes.utf8_chunks().count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use encoding_rs::{WINDOWS_1250, WINDOWS_1251};

    #[test]
    fn tables_with_little_prose_are_read_as_they_were_saved() {
        for (encoding, row) in [
            (GBK, "1,是\n2,否\n"),
            (GBK, "1,男\n2,女\n"),
            (GBK, "李伟,100\n"),
            (GBK, "订单号,客户,金额\nA1,王五,3\n"),
            (GBK, "姓名,金额\n张三,100元\n"),
            (BIG5, "姓名,金額\n陳大文,100\n"),
            (WINDOWS_1252, "Tea,\"£1,250.00\"\n"),
            (WINDOWS_1252, "Tea,¥500\n"),
            (WINDOWS_1252, "Müller;Größe;12,50 €\n"),
            (WINDOWS_1250, "Paweł;Łódź\n"),
            (WINDOWS_1251, "Иван;город;Москва\n"),
        ] {
            for text in [row.to_owned(), row.repeat(200)] {
                assert_eq!(decode(&encoding.encode(&text).0).as_ref(), Ok(&text), "{row}");
            }
        }
    }

    #[test]
    fn utf8_with_a_row_in_another_encoding_is_refused() {
        for row in [&b"caf\xe9,1\n"[..], &GBK.encode("王五,300\n").0] {
            assert!(decode(&["张三,100\n".repeat(20).as_bytes(), row].concat()).is_err());
        }
    }
}
