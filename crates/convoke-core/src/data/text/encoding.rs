//! Bytes as text, in the encodings that people save files in.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{BIG5, EUC_KR, Encoding, SHIFT_JIS, UTF_8, WINDOWS_1250, WINDOWS_1252};
use std::borrow::Cow;
use std::collections::BTreeSet;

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
/// It takes those for Polish, Korean or Arabic. So its guess needs enough different characters behind it, and without
/// them it is told to expect a Chinese or a Western European domain.
fn detect(bytes: &[u8]) -> &'static Encoding {
    if str::from_utf8(bytes).is_ok() || is_damaged_utf8(bytes) {
        return UTF_8;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, false);
    let is_high = |bytes: &[u8]| bytes.len() >= 2 && bytes.iter().all(|byte| *byte > 0xa0);
    let words = bytes.split(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic());
    let has_ideographs = words.clone().any(is_high);
    let in_words = words.filter(|word| word.len() > 2 || is_high(word)).flatten();
    let variety = in_words.filter(|byte| !byte.is_ascii()).collect::<BTreeSet<_>>().len();
    let expected = if bytes.windows(2).any(is_high) {
        detector.guess(Some(if has_ideographs { b"cn" } else { b"fr" }), Utf8Detection::Deny)
    } else {
        // Even with a hint, the detector takes a long column of `£` for Japanese.
        WINDOWS_1252
    };
    match detector.guess(None, Utf8Detection::Deny) {
        guess if guess == BIG5 || guess == SHIFT_JIS => guess,
        guess if guess == EUC_KR && variety >= 12 => guess,
        guess if guess == WINDOWS_1250 && variety >= 3 && expected == WINDOWS_1252 => guess,
        _ => expected,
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
    use encoding_rs::{GBK, WINDOWS_1251};

    #[test]
    fn tables_with_little_prose_are_read_as_they_were_saved() {
        for (encoding, row) in [
            (GBK, "1,是\n2,否\n"),
            (GBK, "1,男\n2,女\n"),
            (GBK, "李伟,100\n"),
            (GBK, "订单号,客户,金额\nA1,王五,3\n"),
            (GBK, "姓名,金额\n张三,100元\n"),
            (GBK, "刘洋,A型\n"),
            (GBK, "金额\n"),
            (EUC_KR, "이름,주소\n김민수,서울특별시 강남구\n"),
            (BIG5, "姓名,金額\n陳大文,100\n"),
            (WINDOWS_1252, "Tea,\"£1,250.00\"\n"),
            (WINDOWS_1252, "Tea,¥500\n"),
            (WINDOWS_1252, "Müller;Größe;12,50 €\n"),
            (WINDOWS_1252, "sku,price\nA1,£12.50\nCafé,£3\n"),
            (WINDOWS_1252, "Hélène,12\u{a0}€\n"),
            (WINDOWS_1252, "Conceição,£3,20°C\n"),
            (WINDOWS_1250, "Paweł;Łódź\n"),
            (WINDOWS_1250, "Jméno;Příjmení;Město;Částka\n"),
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
