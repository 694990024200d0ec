//! Rewrites the parts of an Office file that the library would read wrongly, into forms that it reads rightly.
//!
//! It would shift the cells after a merged one, keep deleted rows and clauses, run an equation's parts together into
//! other numbers, and close up the gaps in a chart's values.

use super::number_format;
use crate::writers::escape;
use roxmltree::Node;
use std::io::{Cursor, Read, Write};
use std::ops::Range;
use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

const MAX_SPAN: usize = 64;
const MAX_CHART_POINTS: usize = 10_000;

/// A range of a part, and what replaces it.
type Edit = (Range<usize>, String);

pub(super) fn corrected(bytes: &[u8]) -> ZipResult<Vec<u8>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))?;
    let mut copy = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..archive.len() {
        let mut part = archive.by_index(index)?;
        let name = String::from_utf8_lossy(part.name_raw()).into_owned();
        let is_checked = name.strip_prefix("word/").is_some_and(|name| !name.contains('/'))
            || name.starts_with("ppt/slides/slide")
            || name.starts_with("xl/drawings/drawing")
            || name.contains("/charts/chart");
        let mut xml = String::new();
        let edited = if is_checked && part.read_to_string(&mut xml).is_ok() { edited(&xml) } else { None };
        drop(part);
        match edited {
            Some(xml) => {
                copy.start_file(
                    name,
                    SimpleFileOptions::default().compression_method(CompressionMethod::Stored),
                )?;
                copy.write_all(xml.as_bytes())?;
            }
            None => copy.raw_copy_file(archive.by_index_raw(index)?)?,
        }
    }
    Ok(copy.finish()?.into_inner())
}

fn edited(xml: &str) -> Option<String> {
    let document = roxmltree::Document::parse(xml).ok()?;
    let mut edits = Vec::new();
    for node in document.descendants() {
        let is_word = node.tag_name().namespace().is_some_and(|name| name.contains("wordprocessingml"));
        match node.tag_name().name() {
            "tbl" if is_word => edits.extend(table_edits(node)),
            "p" if is_word && descend(node, &["pPr", "rPr", "del"]).is_some() && text_of(node).is_empty() => {
                edits.push((node.range(), String::new()));
            }
            "r" if is_word => edits.extend(box_edit(node)),
            "oMathPara" | "oMath" if node.lookup_namespace_uri(Some("w")).is_some() => {
                edits.push((node.range(), run("w", &equation(node))))
            }
            "m" if node.tag_name().namespace().is_some_and(|name| name.contains("drawing")) => {
                edits.push((node.range(), run("a", &equation(node))));
            }
            "numCache" | "strCache" | "numLit" | "strLit" => edits.extend(chart_edit(node, xml)),
            _ => {}
        }
    }
    if edits.is_empty() {
        return None;
    }
    edits.sort_by_key(|(range, _)| (range.start, !range.is_empty(), std::cmp::Reverse(range.end)));
    let mut result = String::with_capacity(xml.len());
    let mut done = 0;
    for (range, text) in edits {
        // An edit inside a part that was replaced is dropped.
        if range.start >= done {
            result += &xml[done..range.start];
            result += &text;
            done = range.end;
        }
    }
    Some(result + &xml[done..])
}

fn children<'a, 'x>(node: Node<'a, 'x>, name: &'static str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.children().filter(move |child| child.tag_name().name() == name)
}

fn descend<'a, 'x>(node: Node<'a, 'x>, path: &[&'static str]) -> Option<Node<'a, 'x>> {
    path.iter().try_fold(node, |node, name| children(node, name).next())
}

pub(super) fn attribute<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    Some(node.attributes().find(|own| own.name() == name)?.value())
}

fn count_at(node: Node, path: &[&'static str]) -> Option<usize> {
    attribute(descend(node, path)?, "val")?.parse().ok()
}

fn text_of(node: Node) -> String {
    node.descendants()
        .filter(|inner| inner.tag_name().name() == "t")
        .filter_map(|inner| inner.text())
        .collect()
}

fn run(prefix: &str, text: &str) -> String {
    format!(r#"<{prefix}:r><{prefix}:t xml:space="preserve">{}</{prefix}:t></{prefix}:r>"#, escape(text))
}

/// Gives every column a cell in every row. A label is repeated in the cells that it spans, and an amount is not.
fn table_edits(table: Node) -> Vec<Edit> {
    let cell = |text: &str| format!("<w:tc><w:p>{}</w:p></w:tc>", run("w", text));
    let mut edits = Vec::new();
    let mut above: Vec<String> = Vec::new();
    for (number, row) in children(table, "tr").enumerate() {
        if descend(row, &["trPr", "del"]).is_some() {
            edits.push((row.range(), String::new()));
            continue;
        }
        let mut texts =
            vec![String::new(); count_at(row, &["trPr", "gridBefore"]).unwrap_or(0).min(MAX_SPAN)];
        let is_title = children(row, "tc").count() == 1;
        for (position, own) in children(row, "tc").enumerate() {
            let Range { start, end } = own.range();
            if position == 0 && !texts.is_empty() {
                edits.push((start..start, cell("").repeat(texts.len())));
            }
            let span = count_at(own, &["tcPr", "gridSpan"]).unwrap_or(1).clamp(1, MAX_SPAN);
            let continues = descend(own, &["tcPr", "vMerge"])
                .is_some_and(|merge| attribute(merge, "val") != Some("restart"));
            let text =
                if continues { above.get(texts.len()).cloned().unwrap_or_default() } else { text_of(own) };
            if continues {
                edits.push((start..end, cell(crate::grid::repeated(&text, texts.len()))));
            } else {
                edits.extend(descend(own, &["tcPr", "gridSpan"]).map(|span| (span.range(), String::new())));
            }
            if span > 1 {
                edits.push((
                    end..end,
                    cell(if number == 0 && !is_title { &text } else { "" }).repeat(span - 1),
                ));
            }
            texts.extend(std::iter::repeat_n(text, span));
        }
        above = texts;
    }
    edits
}

/// Forms draw their boxes with the letters of a symbol font.
pub(super) fn box_in_font(font: &str, code: char) -> Option<char> {
    let code = char::from_u32(u32::from(code) & if code >= '\u{f000}' { 0xff } else { u32::MAX })?;
    match (font.contains("Wingdings") && !font.ends_with('3'), font.ends_with('2'), code) {
        (true, true, 'R') | (true, false, 'þ') => Some('☑'),
        (true, true, 'Q' | 'S' | 'T') | (true, false, 'x' | 'ý') => Some('☒'),
        (true, true, '£' | '*') | (true, false, '¨' | 'o') => Some('☐'),
        _ => None,
    }
}

fn box_edit(own: Node) -> Option<Edit> {
    let (font, code) = match descend(own, &["sym"]) {
        Some(symbol) => (
            attribute(symbol, "font")?,
            char::from_u32(u32::from_str_radix(attribute(symbol, "char")?, 16).ok()?)?,
        ),
        None => (attribute(descend(own, &["rPr", "rFonts"])?, "ascii")?, text_of(own).parse().ok()?),
    };
    Some((own.range(), run("w", &box_in_font(font, code)?.to_string())))
}

/// An equation on one line, as `(a)/(b)` and `x^(2)`.
fn equation(node: Node) -> String {
    let part = |name| descend(node, &[name]).map(equation).unwrap_or_default();
    let marked = |mark: &str, name| {
        Some(part(name))
            .filter(|text| !text.is_empty())
            .map(|text| format!("{mark}({text})"))
            .unwrap_or_default()
    };
    let symbol = |path, default| descend(node, path).and_then(|own| attribute(own, "val")).unwrap_or(default);
    let joined = |name, separator| children(node, name).map(equation).collect::<Vec<_>>().join(separator);
    match node.tag_name().name() {
        "t" => node.text().unwrap_or_default().into(),
        "f" if symbol(&["fPr", "type"], "") == "noBar" => format!("{} choose {}", part("num"), part("den")),
        "f" => format!("({})/({})", part("num"), part("den")),
        "sSup" | "sSub" | "sSubSup" => part("e") + &marked("_", "sub") + &marked("^", "sup"),
        "rad" => format!("{}√({})", marked("root", "deg"), part("e")),
        "nary" => format!(
            "{}{}{} {}",
            symbol(&["naryPr", "chr"], "∫"),
            marked("_", "sub"),
            marked("^", "sup"),
            part("e")
        ),
        "d" => format!(
            "{}{}{}",
            symbol(&["dPr", "begChr"], "("),
            joined("e", ", "),
            symbol(&["dPr", "endChr"], ")")
        ),
        "func" => format!("{} {}", part("fName"), part("e")),
        "limLow" => part("e") + &marked("_", "lim"),
        "mr" => joined("e", ", ") + "; ",
        "eqArr" => joined("e", "; "),
        _ => node.children().map(equation).collect(),
    }
}

/// Gives a chart's list of values one for each position, as it is shown.
fn chart_edit(list: Node, xml: &str) -> Option<Edit> {
    let count = count_at(list, &["ptCount"]).filter(|count| *count <= MAX_CHART_POINTS)?;
    let format =
        descend(list, &["formatCode"]).and_then(|code| code.text()).filter(|code| code.contains("yy"));
    let mut values = vec!["(empty)".to_owned(); count];
    for point in children(list, "pt") {
        let text = descend(point, &["v"])?.text().unwrap_or_default();
        let shown = format.and_then(|code| number_format::apply(text.parse().ok()?, code, false));
        *values.get_mut(attribute(point, "idx")?.parse::<usize>().ok()?)? =
            shown.unwrap_or_else(|| text.into());
    }
    let tag = xml[list.range()].trim_start_matches('<').split(['>', ' ']).next()?;
    let prefix = tag.strip_suffix(list.tag_name().name())?;
    let point = |(index, value): (usize, &String)| {
        format!(r#"<{prefix}pt idx="{index}"><{prefix}v>{}</{prefix}v></{prefix}pt>"#, escape(value))
    };
    let points: String = values.iter().enumerate().map(point).collect();
    Some((list.range(), format!(r#"<{tag}><{prefix}ptCount val="{count}"/>{points}</{tag}>"#)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts_after_editing(body: &str) -> Vec<String> {
        let xml =
            edited(&format!(r#"<w:body xmlns:w="wordprocessingml" xmlns:m="math">{body}</w:body>"#)).unwrap();
        let document = roxmltree::Document::parse(&xml).unwrap();
        document.descendants().filter(|node| node.tag_name().name() == "p").map(text_of).collect()
    }

    #[test]
    fn a_figure_stays_in_its_column_and_a_deleted_row_is_gone() {
        let cell = |properties: &str, text: &str| {
            format!("<w:tc><w:tcPr>{properties}</w:tcPr><w:p>{}</w:p></w:tc>", run("w", text))
        };
        let rows = [
            cell(r#"<w:vMerge w:val="restart"/>"#, "East") + &cell(r#"<w:gridSpan w:val="2"/>"#, "2024"),
            cell("<w:vMerge/>", "") + &cell("", "1") + &cell("", "2"),
            "<w:trPr><w:del/></w:trPr>".to_owned() + &cell("", "gone"),
            r#"<w:trPr><w:gridBefore w:val="2"/></w:trPr>"#.to_owned() + &cell("", "3"),
        ];
        let table = format!("<w:tbl><w:tr>{}</w:tr></w:tbl>", rows.join("</w:tr><w:tr>"));
        assert_eq!(texts_after_editing(&table), ["East", "2024", "2024", "East", "1", "2", "", "", "3"]);
    }

    #[test]
    fn a_power_is_not_run_together_with_its_base() {
        let power = "<w:p><m:oMath><m:sSup><m:e><m:t>10</m:t></m:e><m:sup><m:t>-6</m:t></m:sup></m:sSup></m:oMath></w:p>";
        let deleted = "<w:p><w:pPr><w:rPr><w:del/></w:rPr></w:pPr></w:p>";
        assert_eq!(texts_after_editing(&format!("{deleted}{power}")), ["10^(-6)"]);
    }
}
