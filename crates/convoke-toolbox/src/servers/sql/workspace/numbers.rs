//! Reads a number as a spreadsheet writes it: `1250.5`, `1,250.50`, `1.250,50 €`, `(12)`, `1.2万` or `8%`.

use super::full_width;

/// A longer whole number is an id. A float could not hold all its digits.
const MAX_WHOLE_DIGITS: usize = 15;
const UNITS: [char; 7] = ['$', '€', '£', '¥', '￥', '元', '%'];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

pub(super) const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];

#[derive(Clone, Copy)]
pub(super) struct Number {
    pub(super) value: f64,
    pub(super) has_fraction: bool,
    pub(super) unit: Option<char>,
}

pub(super) fn is_number(cell: &str) -> bool {
    MARKS.into_iter().any(|mark| parse(cell, mark).is_some())
}

/// Whether the cell is an amount such as `1,200件`, `1 200` or `3万人`, of which SQLite would read only the first digits.
pub(super) fn is_cut_by_sqlite(cell: &str) -> bool {
    if !cell.starts_with(char::is_numeric) {
        return false;
    }
    let digits = cell.trim_end_matches(|c: char| c.is_alphabetic() || c == ' ');
    let has_multiplier = cell[digits.len()..].trim_start().starts_with(['万', '亿']);
    let grouped = digits.replace([' ', '，'], ",");
    (has_multiplier || grouped.contains(',')) && parse(&grouped, DecimalMark::Point).is_some()
}

/// Takes off a minus sign at either end, or the brackets that accounts use for one.
fn without_minus(text: &str) -> (bool, &str) {
    let in_brackets = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let rest = in_brackets.or(text.strip_prefix(['-', '−', '–'])).or(text.strip_suffix('-'));
    (rest.is_some(), rest.unwrap_or(text).trim())
}

/// Takes off a power of ten. `12E3` is more often a code, so an exponent needs its sign or a fraction before it.
fn without_power(text: &str) -> Option<(i32, &str)> {
    if let Some((digits, power)) = text.split_once(['e', 'E']) {
        let is_number = power.starts_with(['+', '-']) || digits.contains(['.', ',']);
        return Some((power.parse().ok().filter(|_| is_number)?, digits));
    }
    let in_words = [('万', 4), ('亿', 8)].map(|(word, power)| Some((power, text.strip_suffix(word)?)));
    in_words.into_iter().flatten().next().or(Some((0, text)))
}

/// Returns `None` for a code too: digits with a leading zero or a plus sign, or too many of them.
pub(super) fn parse(cell: &str, mark: DecimalMark) -> Option<Number> {
    // `101，102` is as likely to be a list.
    if cell.contains('，') {
        return None;
    }
    let cell = full_width::to_ascii(cell);
    let (is_negative, text) = without_minus(&cell);
    let (unit, text) = match (text.strip_prefix(UNITS), text.strip_suffix(UNITS)) {
        (Some(rest), _) => (text.chars().next(), rest.trim()),
        (_, Some(rest)) => (text.chars().next_back(), rest.trim()),
        _ => (None, text),
    };
    // Excel's accounting format shows zero as `$ -`.
    if is_negative && unit.is_some() && text.is_empty() {
        return Some(Number { value: 0.0, has_fraction: false, unit });
    }
    let (is_negative, text) = if is_negative { (true, text) } else { without_minus(text) };
    let (power, text) = without_power(text)?;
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
    let is_fraction_valid = !has_fraction || is_digits(fraction);
    let is_phone_number = with_plus.is_some() && !has_fraction && whole.len() > 6;
    if !(is_whole_valid || whole.is_empty() && has_fraction) || !is_fraction_valid || is_phone_number {
        return None;
    }
    let mut plain: String = whole.chars().filter(char::is_ascii_digit).collect();
    if plain.len() > MAX_WHOLE_DIGITS {
        return None;
    }
    plain.extend([".", fraction]);
    if power != 0 {
        plain += &format!("e{power}");
    }
    let value: f64 = plain.parse().ok().filter(|value: &f64| value.is_finite())?;
    let has_fraction = has_fraction || power != 0;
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
            ("1e-05", Some(0.00001), Some(0.00001)),
            ("$(50.00)", Some(-50.0), None),
            ("$-", Some(0.0), Some(0.0)),
            ("80,00-", None, Some(-80.0)),
            ("1.2万元", Some(12_000.0), None),
            ("0,125", None, Some(0.125)),
            ("１００", Some(100.0), Some(100.0)),
            ("（１２００．５）", Some(-1200.5), None),
            ("－5％", Some(-5.0), Some(-5.0)),
            ("–5", Some(-5.0), Some(-5.0)),
            ("101，102", None, None),
            ("10²", None, None),
            ("００７", None, None),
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
