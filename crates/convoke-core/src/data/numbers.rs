//! Finds the numbers in a text however they are written: `15,000`, `1.5万`, `一万五千` or `fifteen thousand`.

use crate::data::citations::pattern;
use regex::Regex;
use std::sync::LazyLock;

const SMALL: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen \
    seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
const ORDINALS: &str = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth";
const MONTHS: &str = "jan feb mar apr may jun jul aug sep oct nov dec";
const FACTORS: [(&str, f64); 17] = [
    ("万亿", 1e12),
    ("千万", 1e7),
    ("百万", 1e6),
    ("亿", 1e8),
    ("億", 1e8),
    ("万", 1e4),
    ("萬", 1e4),
    ("千", 1e3),
    ("trillion", 1e12),
    ("billion", 1e9),
    ("bn", 1e9),
    ("million", 1e6),
    ("m", 1e6),
    ("thousand", 1e3),
    ("k", 1e3),
    ("hundred", 1e2),
    ("dozen", 12.0),
];

static DIGITS: LazyLock<Regex> = LazyLock::new(|| {
    let factor =
        r" ?(万亿|千万|百万|[亿億万萬千]|(?:trillion|billion|million|thousand|hundred)\b)|(bn|[mk])\b";
    pattern(&format!(
        r"([0-9]{{1,3}}(?:,[0-9]{{3}})+(?-u:\b)|[0-9]+)(\.[0-9]+)?(:[0-9]{{2}})?(?:{factor}| ?(%|percent|per cent|[ap]\.?m\b))?"
    ))
});
static ENGLISH: LazyLock<Regex> = LazyLock::new(|| {
    let word =
        format!("(?:{}|hundred|thousand|million|billion|dozen)", format!("{SMALL} {TENS}").replace(' ', "|"));
    pattern(&format!(r"\b{word}(?:(?:[ -]| and ){word})*\b"))
});
static CHINESE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(百分之)?([零〇一二两兩三四五六七八九十壹贰叁肆伍陆柒捌玖拾][零〇一二两兩三四五六七八九十百千万亿壹贰叁肆伍陆柒捌玖拾佰仟萬]*)(点[零一二三四五六七八九]+[万亿]?)?",
    )
});
/// "One" and `一` are often not a count. They are one before these words.
static UNIT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:[ -](?:working |business |calendar )?(?:day|week|month|year|hour|minute|percent|yuan|dollar|pound|euro)|天|年|周|元|岁|倍|个?(?:月|小时|星期|工作日|自然日)|分钟)",
    )
});
/// Other Chinese numerals are a count before these, and part of a word otherwise, as in `十分` or `三方`.
static MEASURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern("^(?:[个天日年月周元块岁倍次人名位晚台件张份项条号]|小时|分钟|公里|英镑|美元|工作日)")
});

/// A number before these counts the parts of the answer itself.
static OF_THE_ANSWER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?: (?:key |main )?(?:points|things|steps|parts|options|ways|rules|cases|documents|sources)\b|个?(?:要点|方面|步骤|部分|种情况))",
    )
});
/// Each group is one unit. The same number with another of these is another figure.
static COMPARED_UNIT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^[ -]?(?:working |business |calendar )?(?:(minutes?\b|分钟)|(hours?\b|个? ?小时)|(days?\b|天|个? ?(?:工作|自然)日)|(weeks?\b|周|个? ?星期)|(months?\b|个 ?月)|(years?\b)|(%|percent|per cent))",
    )
});
const PERCENT: usize = 7;
/// Thousands that spaces divide, as in `12 000`.
static SPACED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u:\b)[0-9]{1,3}(?: [0-9]{3})+(?-u:\b)"));

/// What stands before a negative number. A dash after a letter or a digit joins a name, a date or a range.
static MINUS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:(?:[^0-9a-z-][^0-9a-z-]|[a-z][ :|(]|^ ?[^0-9a-z-]?)[-−－][$¥￥€£]?|\bminus |\bnegative |负|零下)$",
    )
});
/// With one of these words, a text can give a negative number without its sign.
static DECREASE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(?:fell|fall|drop|declin|decreas|down|los[st]|lower|less|below|reduc|shr[aiu]nk|deficit|cut|deduct|discount|negative)|[降减跌亏损少低扣负]|下滑|赤字|\([0-9,.]+\)",
    )
});

/// A number that a text states.
struct StatedNumber {
    text: String,
    value: f64,
    /// Other values that it may have in another text, as `15%` has 0.15.
    also: Vec<f64>,
    /// The value before a factor, and that factor. A table may name `万` only in its header.
    unscaled: Option<(f64, f64)>,
    /// Whether it is surely meant as a number.
    is_certain: bool,
    /// The unit of time or the percent sign after it.
    unit: Option<usize>,
    /// It is `None` for a dash that starts a line, which may be a list's marker.
    is_negative: Option<bool>,
}

impl StatedNumber {
    fn new(text: &str, value: f64, is_certain: bool) -> StatedNumber {
        StatedNumber {
            text: text.trim().into(),
            value,
            also: Vec::new(),
            unscaled: None,
            is_certain,
            unit: None,
            is_negative: Some(false),
        }
    }
}

/// Full-width digits become the usual ones, and letters become small.
pub(crate) fn normalized(text: &str) -> String {
    let usual = |c: char| match c {
        '０'..='９' | 'Ａ'..='Ｚ' | 'ａ'..='ｚ' | '％' | '．' => {
            char::from_u32(c as u32 - 0xfee0).unwrap_or(c)
        }
        '\u{a0}' | '\u{202f}' => ' ',
        _ => c,
    };
    text.chars().filter(|c| !matches!(c, '\\' | '*')).map(usual).collect::<String>().to_lowercase()
}

/// The numbers of `claim` that `evidence` lacks, as they are written.
pub(crate) fn missing_numbers(claim: &str, evidence: &str) -> Vec<String> {
    let claim = normalized(claim);
    let claimed: Vec<_> = numbers_in(&claim).into_iter().filter(|number| number.is_certain).collect();
    if claimed.is_empty() {
        return Vec::new();
    }
    let evidence = normalized(evidence);
    let known = numbers_in(&evidence);
    let mut implied = implied_values(&evidence);
    implied
        .extend(SPACED.find_iter(&evidence).flat_map(|found| found.as_str().replace(' ', "").parse::<f64>()));
    if implied.contains(&0.5) {
        implied.extend(known.iter().map(|number| number.value + 0.5));
    }
    implied.extend(
        known.iter().filter(|number| number.unit == Some(PERCENT)).map(|number| number.value / 100.0),
    );
    let is_equal = |a: f64, b: f64| (a - b).abs() <= a.abs() * 1e-14;
    let has_in_unit = |wanted: f64, unit: Option<usize>| {
        let agrees = |number: &StatedNumber| unit.is_none() || number.unit.is_none() || number.unit == unit;
        implied.iter().any(|value| is_equal(wanted, *value))
            || known.iter().any(|number| is_equal(wanted, number.value) && agrees(number))
    };
    let has = |wanted: f64| has_in_unit(wanted, None);
    let factors: Vec<_> = FACTORS
        .iter()
        .filter(|(word, _)| word.len() > 2 && evidence.contains(word))
        .map(|(_, factor)| *factor)
        .collect();
    let is_supported = |number: &StatedNumber| {
        has_in_unit(number.value, number.unit)
            || number.also.iter().copied().any(has)
            || number.unscaled.is_some_and(|(value, factor)| factors.contains(&factor) && has(value))
            || factors.iter().any(|factor| {
                number.value >= *factor && has(number.value / factor) && is_in_header(&evidence)
            })
    };
    let has_other_sign = |number: &StatedNumber| {
        let Some(is_negative) = number.is_negative else { return false };
        let without_sign = if is_negative { &evidence } else { &claim };
        let mut same = known.iter().filter(|own| is_equal(own.value, number.value)).peekable();
        same.peek().is_some()
            && same.all(|own| own.is_negative == Some(!is_negative))
            && !DECREASE.is_match(without_sign)
    };
    claimed
        .into_iter()
        .filter(|number| !is_supported(number) || has_other_sign(number))
        .map(|number| number.text)
        .collect()
}

/// Whether the text names a unit for all its figures.
fn is_in_header(evidence: &str) -> bool {
    ["单位", "（万", "(万", "（亿", "(亿", "in thousands", "in millions"]
        .iter()
        .any(|mark| evidence.contains(mark))
}

/// The numbers that words stand for, such as 3 for `March` and 2 for `twice`.
fn implied_values(text: &str) -> Vec<f64> {
    let mut values = Vec::new();
    for word in text.split(|c: char| !c.is_ascii_alphabetic()) {
        let position = |list: &str, word: &str| {
            list.split(' ').position(|own| own == word).map(|index| index as f64 + 1.0)
        };
        values.extend(position(ORDINALS, word));
        if is_month(word) {
            values.extend(position(MONTHS, &word[..3]));
        }
        values.extend(match word {
            "once" | "single" => &[1.0][..],
            "twice" | "double" | "both" => &[2.0],
            "half" => &[0.5, 50.0],
            _ => &[],
        });
    }
    if text.contains('半') {
        values.extend([0.5, 50.0]);
    }
    values
}

fn is_month(word: &str) -> bool {
    word.len() == 3
        || "january february march april june july august sept september october november december"
            .split(' ')
            .any(|month| month == word)
}

fn unit_at(text: &str) -> Option<usize> {
    COMPARED_UNIT.captures(text)?.iter().skip(1).position(|group| group.is_some()).map(|index| index + 1)
}

/// Whether the number that follows `before` is negative.
fn is_negative_after(before: &str) -> Option<bool> {
    let end = &before[before.floor_char_boundary(before.len().saturating_sub(16))..];
    let starts_line = end.strip_suffix('-').is_some_and(|rest| rest.is_empty() || rest.ends_with('\n'));
    (!starts_line).then(|| MINUS.is_match(end))
}

fn factor_of(word: &str) -> Option<f64> {
    FACTORS.iter().find(|(own, _)| *own == word).map(|(_, factor)| *factor)
}

fn numbers_in(text: &str) -> Vec<StatedNumber> {
    let mut numbers = Vec::new();
    for found in DIGITS.captures_iter(text) {
        let part = |index| found.get(index).map_or("", |part| part.as_str());
        let Ok(value) = format!("{}{}", part(1).replace(',', ""), part(2)).parse::<f64>() else { continue };
        let mut number = StatedNumber::new(&found[0], value, true);
        if let Some(factor) = factor_of(part(4)).or(factor_of(part(5))) {
            number.value *= factor;
            number.unscaled = Some((value, factor));
            // `5m` may be five metres.
            number.also.extend((!part(5).is_empty()).then_some(value));
        } else if part(6).starts_with(['%', 'p']) && !part(6).ends_with('m') {
            number.also.push(value / 100.0);
        } else if part(6).starts_with('p') || !part(3).is_empty() && value > 12.0 {
            number.also.push(if value > 12.0 { value - 12.0 } else { value + 12.0 });
        }
        let whole = found.get_match();
        number.unit = unit_at(&text[whole.end() - part(6).len()..]);
        number.is_negative = is_negative_after(&text[..whole.start()]);
        // `3万5千` is one number.
        let continues = text[..whole.start()].ends_with(['万', '亿', '千']);
        if let Some(before) = numbers.pop_if(|before: &mut StatedNumber| {
            continues && before.unscaled.is_some() && before.value > number.value
        }) {
            number.value += before.value;
            number.is_negative = before.is_negative;
            number.text.insert_str(0, &before.text);
        }
        numbers.push(number);
        let minutes =
            part(3).get(1..).and_then(|minutes| minutes.parse().ok()).filter(|minutes| *minutes > 0.0);
        numbers.extend(minutes.map(|minutes| StatedNumber::new(&found[0], minutes, true)));
    }
    for found in ENGLISH.find_iter(text) {
        let follows_digit = text[..found.start()].trim_end().ends_with(|c: char| c.is_ascii_digit());
        if follows_digit && factor_of(found.as_str()).is_some() {
            continue;
        }
        let after = &text[found.end()..];
        let is_certain = UNIT.is_match(after) || found.as_str() != "one" && !OF_THE_ANSWER.is_match(after);
        for value in english_values(found.as_str()) {
            let also = if after.starts_with(" and a half") { vec![value + 0.5] } else { Vec::new() };
            numbers.push(StatedNumber {
                also,
                unit: unit_at(after),
                is_negative: is_negative_after(&text[..found.start()]),
                ..StatedNumber::new(found.as_str(), value, is_certain)
            });
        }
    }
    for found in CHINESE.captures_iter(text) {
        let Some(whole) = found.get(0) else { continue };
        let after = &text[whole.end()..];
        let is_percent = found.get(1).is_some();
        let value = chinese_value(&found[2], found.get(3).map_or("", |decimals| decimals.as_str()));
        let is_count = UNIT.is_match(after)
            || &found[2] != "一" && MEASURE.is_match(after)
            || found[2].contains(['百', '千', '万', '亿']);
        // `周五` is Friday, and `每一天` and `同一年` count nothing.
        let is_name = text[..whole.start()]
            .ends_with(['周', '期', '每', '同', '下', '上', '这', '那', '哪', '统', '唯'])
            && found[2].chars().count() == 1;
        let mut number = StatedNumber::new(whole.as_str(), value, is_percent || is_count && !is_name);
        number.also.extend(is_percent.then_some(value / 100.0));
        number.unit = if is_percent { Some(PERCENT) } else { unit_at(after) };
        number.is_negative = is_negative_after(&text[..whole.start()]);
        number.is_certain &= !OF_THE_ANSWER.is_match(after);
        numbers.push(number);
    }
    numbers
}

/// "Two and three" is two numbers, and "two hundred and three" is one.
fn english_values(words: &str) -> Vec<f64> {
    let mut values = Vec::new();
    let mut total = 0.0;
    let mut group: Option<f64> = None;
    for word in words.split([' ', '-']) {
        let position = |list: &str| list.split(' ').position(|own| own == word).map(|index| index as f64);
        if let Some(value) = position(SMALL).or(position(TENS).map(|index| 20.0 + 10.0 * index)) {
            let fits = |group: &f64| {
                group % 100.0 == 0.0 && *group > 0.0
                    || value < 10.0 && group % 100.0 >= 20.0 && group % 10.0 == 0.0
            };
            if let Some(before) = group.take_if(|group| !fits(group)) {
                values.push(std::mem::take(&mut total) + before);
            }
            group = Some(group.unwrap_or(0.0) + value);
        } else if let Some(factor) = factor_of(word) {
            let scaled = group.take().unwrap_or(1.0) * factor;
            if factor < 1e3 { group = Some(scaled) } else { total += scaled }
        }
    }
    values.push(total + group.unwrap_or(0.0));
    values
}

fn chinese_digit(c: char) -> Option<f64> {
    let lists = ["零一二三四五六七八九", "〇壹贰叁肆伍陆柒捌玖", "〇一两", "〇一兩"];
    lists.iter().find_map(|digits| digits.chars().position(|digit| digit == c)).map(|digit| digit as f64)
}

fn chinese_value(whole: &str, decimals: &str) -> f64 {
    let mut total = 0.0;
    let mut group = 0.0;
    let mut digits = 0.0;
    // In `三千五`, the last digit counts hundreds.
    let mut last_place = 1.0;
    for c in whole.chars() {
        if let Some(digit) = chinese_digit(c) {
            digits = digits * 10.0 + digit;
            if digit == 0.0 {
                last_place = 1.0;
            }
            continue;
        }
        let factor = match c {
            '十' | '拾' => 10.0,
            '百' | '佰' => 100.0,
            '千' | '仟' => 1e3,
            '亿' => 1e8,
            _ => 1e4,
        };
        if factor < 1e4 {
            group += digits.max(1.0) * factor;
        } else {
            let below = total % factor;
            total += (below + std::mem::take(&mut group) + digits) * factor - below;
        }
        digits = 0.0;
        last_place = factor / 10.0;
    }
    let mut value = total + group + digits * last_place;
    for (place, c) in (0..).zip(decimals.chars()).skip(1) {
        match chinese_digit(c) {
            Some(digit) => value += digit / 10_f64.powi(place),
            None => value *= factor_of(&c.to_string()).unwrap_or(1.0),
        }
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_the_same_however_it_is_written() {
        for same in [
            &[
                "15,000",
                "15000元",
                "1.5万",
                "一万五千",
                "一万五",
                "一点五万",
                "fifteen thousand",
                "15k",
                "１５０００",
                "壹万伍仟元",
            ][..],
            &["25 days", "twenty-five days", "二十五天", "25.0"],
            &["205", "two hundred and five", "二百零五"],
            &["15%", "0.15", "百分之十五", "15 percent"],
            &["1.2 million", "120万", "一百二十万"],
            &["3.2亿", "三亿两千万"],
            &["6 pm", "18:00"],
            &["2026-03-05", "2026年3月5日"],
        ] {
            for (claim, evidence) in same.iter().flat_map(|a| same.iter().map(move |b| (a, b))) {
                assert_eq!(missing_numbers(claim, evidence), [""; 0], "{claim} in {evidence}");
            }
        }
        for (claim, evidence) in [("12,000", "12 000"), ("35000元", "3万5千元"), ("2.5", "two and a half")]
        {
            assert!(missing_numbers(claim, evidence).is_empty(), "{claim}");
        }
        assert!(missing_numbers("3月31日", "by 31 March").is_empty());
        assert!(missing_numbers("80万元", "单位：万元 | 80 |").is_empty());
    }

    #[test]
    fn another_number_is_missing() {
        for (claim, evidence, missing) in [
            ("5 days", "15 days, or 5.5", "5"),
            ("twenty days", "25 days", "twenty"),
            ("十五天", "十天或五天", "十五"),
            ("15万元", "15 元", "15万"),
            ("150 yuan", "1,150 yuan", "150"),
            ("one month", "3 months", "one"),
            ("一个月", "三个月", "一"),
            ("12 weeks", "12 working days", "12"),
            ("30%", "30 days", "30%"),
            ("5 days", "until 17:00", "5"),
            ("9:30", "9:00", "9:30"),
        ] {
            assert_eq!(missing_numbers(claim, evidence), [missing], "{claim}");
        }
        assert!(
            missing_numbers("One of them. 一般来说，这十分重要，周五统一办理，第三方除外。", "").is_empty()
        );
    }

    #[test]
    fn a_sign_counts_unless_a_word_stands_for_it() {
        for (claim, evidence) in [
            ("It grew 5%", "| growth | -5% |"),
            ("Growth was -5%", "Growth was 5%"),
            ("利润为 80 万元", "利润：−80万元"),
            ("保存在十八度以下，即 18 度", "保存在零下18度"),
            ("a margin of -$40", "a margin of $40"),
        ] {
            assert_eq!(missing_numbers(claim, evidence).len(), 1, "{claim}");
        }
        for (claim, evidence) in [
            ("It fell 5%", "| growth | -5% |"),
            ("Growth was -5%", "Sales dropped by 5%"),
            ("亏损八十万元", "利润：-80万元"),
            ("keep it at minus 18", "at -18 °C"),
            ("up to 5 days", "3-5 days"),
            ("up to 5 days", "3 -5 days"),
            ("最多5天", "3天-5天"),
            ("model 7", "SKU-7"),
            ("年假5天", "假期：\n-5天年假"),
        ] {
            assert_eq!(missing_numbers(claim, evidence), [""; 0], "{claim}");
        }
    }
}
