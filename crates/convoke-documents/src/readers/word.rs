//! Reads a Word file. Its automatic numbers, such as `3.2` or `第三条`, become text, since people refer to clauses by them.

use crate::Section;
use office_oxide::docx::formatting::NumberingRef;
use office_oxide::docx::{
    BlockElement, DocxDocument, NumberFormat, NumberingDefinitions, Paragraph, ParagraphContent, Run,
    RunContent, StyleSheet,
};
use std::collections::{HashMap, HashSet};

const LEVELS: usize = 9;

pub(super) fn read(original: &DocxDocument) -> Section {
    let mut document = original.clone();
    if let Some(definitions) = &original.numbering {
        let styles = original.styles.as_ref();
        let mut numberer = Numberer { definitions, styles, counts: HashMap::new(), begun: HashSet::new() };
        numberer.number_all(&mut document.body.elements);
    }
    let text = document.to_markdown();
    Section { notes: super::unread_pictures(!original.images.is_empty(), &text), text, ..Section::default() }
}

struct Numberer<'a> {
    definitions: &'a NumberingDefinitions,
    styles: Option<&'a StyleSheet>,
    /// The latest number at each level. Lists that share a definition count together.
    counts: HashMap<u32, [Option<u32>; LEVELS]>,
    /// The lists and levels that have had a paragraph.
    begun: HashSet<(u32, u8)>,
}

impl Numberer<'_> {
    fn number_all(&mut self, blocks: &mut [BlockElement]) {
        for block in blocks {
            match block {
                BlockElement::Paragraph(paragraph) => self.number(paragraph),
                BlockElement::Table(table) => {
                    for cell in table.rows.iter_mut().flat_map(|row| &mut row.cells) {
                        self.number_all(&mut cell.content);
                    }
                }
            }
        }
    }

    fn number(&mut self, paragraph: &mut Paragraph) {
        let Some(own) = &mut paragraph.properties else { return };
        let list = match self.styles {
            Some(styles) => styles.effective_paragraph_properties(Some(own)).numbering_ref,
            None => own.numbering_ref.clone(),
        };
        let Some(label) = list.and_then(|list| self.next_label(&list)) else { return };
        // The list 0 is none.
        own.numbering_ref = Some(NumberingRef { num_id: 0, ilvl: 0 });
        let run = Run { properties: None, content: vec![RunContent::Text(format!("{label} "))] };
        paragraph.content.insert(0, ParagraphContent::Run(run));
    }

    /// `None` for a bullet.
    fn next_label(&mut self, &NumberingRef { num_id, ilvl }: &NumberingRef) -> Option<String> {
        let list = self.definitions.instances.get(&num_id)?;
        let level = self.definitions.resolve_level(num_id, ilvl)?;
        let counts = self.counts.entry(list.abstract_num_id).or_default();
        let start = |level: usize| self.definitions.resolve_start(num_id, level as u8).unwrap_or(1);
        let depth = usize::from(ilvl).min(LEVELS - 1);
        if self.begun.insert((num_id, ilvl)) && list.start_overrides.contains_key(&ilvl) {
            counts[depth] = None;
        }
        counts[depth] = Some(counts[depth].map_or(start(depth), |count| count.saturating_add(1)));
        counts[depth + 1..].fill(None);
        if level.format == NumberFormat::Bullet {
            return None;
        }
        let mut label = level.level_text.clone();
        for (above, count) in counts.iter_mut().enumerate().take(depth + 1) {
            let format = &self.definitions.resolve_level(num_id, above as u8).unwrap_or(level).format;
            // A section under the chapter `第一章` is `1.1`.
            let is_plain = level.format == NumberFormat::Decimal && matches!(format, NumberFormat::Other(_));
            let number = *count.get_or_insert_with(|| start(above));
            let number = if is_plain { number.to_string() } else { spell(number, format) };
            label = label.replace(&format!("%{}", above + 1), &number);
        }
        Some(label)
    }
}

fn spell(number: u32, format: &NumberFormat) -> String {
    let letters =
        || char::from(b'a' + ((number - 1) % 26) as u8).to_string().repeat((number as usize).div_ceil(26));
    let nth = |characters: &str| characters.chars().skip(number as usize - 1).take(1).collect();
    match format {
        NumberFormat::None => String::new(),
        _ if !(1..1_000).contains(&number) => number.to_string(),
        NumberFormat::LowerLetter => letters(),
        NumberFormat::UpperLetter => letters().to_uppercase(),
        NumberFormat::LowerRoman => roman(number),
        NumberFormat::UpperRoman => roman(number).to_uppercase(),
        NumberFormat::Other(name) if name.contains("Counting") => chinese(number),
        NumberFormat::Other(name) if name.contains("EnclosedCircle") && number <= 20 => {
            char::from_u32('①' as u32 + number - 1).into_iter().collect()
        }
        NumberFormat::Other(name) if name == "ideographTraditional" && number <= 10 => {
            nth("甲乙丙丁戊己庚辛壬癸")
        }
        NumberFormat::Other(name) if name.contains("Legal") && number <= 10 => nth("壹贰叁肆伍陆柒捌玖拾"),
        _ => number.to_string(),
    }
}

fn roman(number: u32) -> String {
    const ONES: [&str; 10] = ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"];
    const TENS: [&str; 10] = ["", "x", "xx", "xxx", "xl", "l", "lx", "lxx", "lxxx", "xc"];
    const HUNDREDS: [&str; 10] = ["", "c", "cc", "ccc", "cd", "d", "dc", "dcc", "dccc", "cm"];
    let number = number as usize;
    [HUNDREDS[number / 100], TENS[number / 10 % 10], ONES[number % 10]].concat()
}

fn chinese(number: u32) -> String {
    let digit = |value: u32| ["", "一", "二", "三", "四", "五", "六", "七", "八", "九"][value as usize % 10];
    let hundreds = if number >= 100 { format!("{}百", digit(number / 100)) } else { String::new() };
    let tens = match number / 10 % 10 {
        0 if number > 100 && !number.is_multiple_of(10) => "零".into(),
        0 => String::new(),
        1 if number < 100 => "十".into(),
        tens => format!("{}十", digit(tens)),
    };
    format!("{hundreds}{tens}{}", digit(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_spelled_as_word_shows_them() {
        assert_eq!(
            [3, 10, 14, 20, 105, 110].map(chinese),
            ["三", "十", "十四", "二十", "一百零五", "一百一十"]
        );
        assert_eq!([4, 49].map(roman), ["iv", "xlix"]);
        assert_eq!([2, 28].map(|number| spell(number, &NumberFormat::UpperLetter)), ["B", "BB"]);
    }
}
