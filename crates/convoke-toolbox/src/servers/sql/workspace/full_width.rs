//! The full-width digits and signs that a Chinese input method types.

use std::borrow::Cow;

/// How far each full-width form is from its ASCII character.
const OFFSET: u32 = '！' as u32 - '!' as u32;

/// Turns `（１２．５）` into `(12.5)`. Unicode's own folding would also turn `①` and `10²` into plain numbers.
pub(super) fn to_ascii(cell: &str) -> Cow<'_, str> {
    let narrow = |c: char| match c {
        '！'..='～' => char::from_u32(u32::from(c) - OFFSET),
        '\u{3000}' => Some(' '),
        _ => None,
    };
    if cell.is_ascii() || cell.chars().all(|c| narrow(c).is_none()) {
        return cell.into();
    }
    cell.chars().map(|c| narrow(c).unwrap_or(c)).collect()
}
