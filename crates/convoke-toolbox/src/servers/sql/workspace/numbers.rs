//! Reads a number as a spreadsheet writes it: `1250.5`, `1,250.50`, `1.250,50 €`, `(12)` or `8%`.

/// A longer whole number is an id. A float could not hold all its digits.
const MAX_WHOLE_DIGITS: usize = 15;
const UNITS: [char; 7] = ['$', '€', '£', '¥', '￥', '元', '%'];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy)]
pub(super) struct Number {
    pub(super) value: f64,
    pub(super) has_fraction: bool,
    pub(super) unit: Option<char>,
}

/// Returns `None` for a code too: digits with a leading zero or a plus sign, or too many of them.
pub(super) fn parse(cell: &str, mark: DecimalMark) -> Option<Number> {
    let in_brackets = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let text = in_brackets.unwrap_or(cell);
    let before_unit = text.strip_prefix(['-', '−']);
    let text = before_unit.unwrap_or(text);
    let (unit, text) = match (text.strip_prefix(UNITS), text.strip_suffix(UNITS)) {
        (Some(rest), _) => (text.chars().next(), rest.trim()),
        (_, Some(rest)) => (text.chars().next_back(), rest.trim()),
        _ => (None, text),
    };
    let after_unit = if unit.is_some() { text.strip_prefix(['-', '−']) } else { None };
    let text = after_unit.unwrap_or(text);
    let with_plus = text.strip_prefix('+');
    let text = with_plus.unwrap_or(text);

    let (decimal, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    let has_fraction = whole.len() < text.len();
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let mut groups = whole.split([thousands, '\u{a0}', '\u{202f}']);
    let first = groups.next()?;
    let is_whole_valid = is_digits(first)
        && (first.len() == whole.len()
            || first.len() <= 3 && groups.all(|group| group.len() == 3 && is_digits(group)))
        && (whole == "0" || !whole.starts_with('0'));
    let is_fraction_valid = !has_fraction || fraction.starts_with(|c: char| c.is_ascii_digit());
    let is_phone_number = with_plus.is_some() && !has_fraction && whole.len() > 6;
    if !(is_whole_valid || whole.is_empty() && has_fraction) || !is_fraction_valid || is_phone_number {
        return None;
    }
    let mut plain: String = whole.chars().filter(char::is_ascii_digit).collect();
    if plain.len() > MAX_WHOLE_DIGITS {
        return None;
    }
    plain.extend([".", fraction]);
    let value: f64 = plain.parse().ok().filter(|value: &f64| value.is_finite())?;
    let is_negative = in_brackets.or(before_unit).or(after_unit).is_some();
    Some(Number { value: if is_negative { -value } else { value }, has_fraction, unit })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_a_number_under_the_marks_that_fit_it() {
        for (cell, with_point, with_comma) in [
            ("0", Some(0.0), Some(0.0)),
            ("-1,250.50", Some(-1250.5), None),
            ("1.250,5 €", None, Some(1250.5)),
            ("1,250", Some(1250.0), Some(1.25)),
            ("¥-3", Some(-3.0), Some(-3.0)),
            ("(12.5)", Some(-12.5), None),
            ("1.5e-3", Some(0.0015), None),
            ("0,125", None, Some(0.125)),
            ("007", None, None),
            ("110101199003078515", None, None),
            ("+8613800138000", None, None),
            ("12E3", None, None),
            ("1.2.3", None, None),
        ] {
            let value = |mark| parse(cell, mark).map(|number| number.value);
            assert_eq!(
                (value(DecimalMark::Point), value(DecimalMark::Comma)),
                (with_point, with_comma),
                "{cell}"
            );
        }
    }
}
