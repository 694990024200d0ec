//! Shows a number as an Excel format does.

use ssfmt::{DateSystem, FormatOptions};

/// `None` for a format that cannot be followed, such as one for Chinese numerals or weekdays.
pub(super) fn apply(number: f64, code: &str, counts_from_1904: bool) -> Option<String> {
    let lower = code.to_lowercase();
    if ["[dbnum", "[natnum", "aaa"].iter().any(|part| lower.contains(part)) {
        return None;
    }
    if let Some(start) = lower.find("general").filter(|_| !code.contains(';')) {
        let literal = |text: &str| text.replace(['"', '\\'], "");
        return Some(format!(
            "{}{}{}",
            literal(code.get(..start)?),
            general(number),
            literal(code.get(start + "general".len()..)?)
        ));
    }
    // A point that is escaped or quoted stands between digits, as in `0\.0,"万"`.
    if let Some((before, after)) = ["\\.", "\".\"", "!."]
        .iter()
        .find_map(|point| code.split_once(point))
        .filter(|(before, _)| before.ends_with(['0', '#']))
    {
        let decimals = after.len() - after.trim_start_matches('0').len();
        let suffix = after[decimals..].trim_start_matches(',');
        let scale = 10_f64.powi(i32::try_from(decimals + 3 * (after.len() - decimals - suffix.len())).ok()?);
        let is_simple = !code.contains(';') && !suffix.contains(['0', '#']);
        return if is_simple {
            apply(number / scale, &format!("{before}.{}{suffix}", &after[..decimals]), false)
        } else {
            None
        };
    }
    let date_system = if counts_from_1904 { DateSystem::Date1904 } else { DateSystem::Date1900 };
    // Excel rounds the decimal that was typed, so 2.675 becomes 2.68.
    let typed = if number.fract() == 0.0 { number } else { number * (1.0 + 2.0 * f64::EPSILON) };
    let text = ssfmt::format(typed, code, &FormatOptions { date_system, ..FormatOptions::default() }).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Whether the format multiplies a number by 100. A `%` that is quoted, escaped or only leaves a space does not.
pub(super) fn is_percentage(code: &str) -> bool {
    code.replace("\\%", "").replace("_%", "").split('"').step_by(2).any(|unquoted| unquoted.contains('%'))
}

/// With Excel's fifteen digits, and so without the noise of binary fractions.
pub(super) fn general(number: f64) -> String {
    format!("{number:.14e}").parse().unwrap_or(number).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_reads_as_excel_shows_it() {
        for (number, code, shown) in [
            (8.5 / 24.0, "h:mm", "8:30"),
            (1.5, "[h]:mm", "36:00"),
            (123.0, "000000", "000123"),
            (123_456.0, r#"0\.0,"万""#, "12.3万"),
            (1_234_567.0, r#"0"."0000"万""#, "123.4567万"),
            (0.1 + 0.2, r#"General"米""#, "0.3米"),
            (2.675, "0.00", "2.68"),
            (-1_250.5, "#,##0.00;(#,##0.00)", "(1,250.50)"),
            (46_027.0, r#"yyyy"年"m"月"d"日""#, "2026年1月5日"),
            (46_027.0, r"yyyy\.mm\.dd", "2026.01.05"),
        ] {
            assert_eq!(apply(number, code, false).as_deref(), Some(shown), "{code}");
        }
        assert_eq!(apply(12.0, "[DBNum2]General", false), None);
    }

    #[test]
    fn only_a_bare_percent_sign_makes_a_percentage() {
        let codes = ["0%", r#""约"0.0%;(0.0%)"#, r#"0"%""#, r"0\%", "0.0_%", "0.00"];
        assert_eq!(codes.map(is_percentage), [true, true, false, false, false, false]);
    }
}
