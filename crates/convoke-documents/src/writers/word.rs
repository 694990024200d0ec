//! Writes a Word file with real styles, lists and tables, so that people can go on editing it.

use super::blocks::{Block, Marker, Paragraph, Span, Style, Table, Text};
use super::colors;
use super::package::{Package, Relationships, emu, escape};
use super::pictures::Picture;
use crate::WriteError;
use pulldown_cmark::Alignment;
use std::collections::BTreeMap;

const NAMESPACE: &str = r#"xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main""#;
/// These are in points, and agree with the page and the styles in `parts/`.
const TEXT_WIDTH: f32 = 470.0;
const MAX_PICTURE_HEIGHT: f32 = 560.0;
const TABLE_FONT_SIZE: f32 = 9.5;
const TWIPS_PER_POINT: f32 = 20.0;
const INDENT_TWIPS: usize = 420;
const MAX_COLUMNS: usize = 63;
/// The numbering that all bullets share. Each numbered list has its own after it, so that it starts anew.
const BULLETS: usize = 1;

pub(super) fn write(blocks: &[Block]) -> Result<Vec<u8>, WriteError> {
    let mut writer = WordWriter::default();
    let body = blocks.iter().map(|block| writer.block(block)).collect::<Result<String, _>>()?;
    let numbering = numbering(&writer.numbered_lists);
    let WordWriter { mut package, mut relationships, .. } = writer;
    let mut add = |name: &str, xml: &str| {
        package.add_part(
            &format!("word/{name}.xml"),
            &format!("wordprocessingml.{name}"),
            xml,
            &Relationships::default(),
        );
        relationships.add(name, &format!("{name}.xml"))
    };
    add("styles", include_str!("parts/word_styles.xml"));
    add("settings", include_str!("parts/word_settings.xml"));
    add("numbering", &numbering);
    let footer = add("footer", include_str!("parts/word_footer.xml"));
    let document = format!(include_str!("parts/word_document.xml"), body = body, footer = footer);
    package.add_part("word/document.xml", "wordprocessingml.document.main", &document, &relationships);
    package.finish("word/document.xml")
}

#[derive(Default)]
struct WordWriter {
    package: Package,
    relationships: Relationships,
    /// The level and the first number of each list.
    numbered_lists: BTreeMap<usize, (usize, u64)>,
    pictures: usize,
}

impl WordWriter {
    fn block(&mut self, block: &Block) -> Result<String, WriteError> {
        Ok(match block {
            Block::Heading(level, text) => self.paragraph(&style(&format!("Heading{level}")), text, false),
            Block::Paragraph(paragraph) => {
                let properties = self.properties(paragraph);
                self.paragraph(&properties, &paragraph.text, false)
            }
            Block::Code(code) => self.paragraph(&style("Code"), &Text::styled(code, Style::default()), false),
            Block::Table(table) if table.alignments.len() > MAX_COLUMNS => {
                return Err(WriteError::new(format!(
                    "a Word table has at most {MAX_COLUMNS} columns. Write an .xlsx file"
                )));
            }
            Block::Table(table) => self.table(table),
            Block::Picture(picture) => self.picture(picture),
            Block::Rule => format!(
                r#"<w:p><w:pPr><w:pBdr><w:bottom w:val="single" w:sz="6" w:color="{:06X}"/></w:pBdr></w:pPr></w:p>"#,
                colors::BORDER
            ),
        })
    }

    fn properties(&mut self, &Paragraph { depth, marker, is_quote, .. }: &Paragraph) -> String {
        let Some(level) = depth.checked_sub(1) else {
            return if is_quote { style("Quote") } else { String::new() };
        };
        let numbering = match marker {
            None => {
                return format!(r#"{}<w:ind w:left="{}"/>"#, style("ListParagraph"), depth * INDENT_TWIPS);
            }
            Some(Marker::Bullet) => BULLETS,
            Some(Marker::Number { list, value }) => {
                self.numbered_lists.entry(list).or_insert((level, value));
                BULLETS + list
            }
        };
        format!(
            r#"{}<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{numbering}"/></w:numPr>"#,
            style("ListParagraph")
        )
    }

    fn paragraph(&mut self, properties: &str, text: &Text, is_bold: bool) -> String {
        let runs: String = text.0.iter().map(|span| self.run(span, is_bold)).collect();
        format!("<w:p><w:pPr>{properties}</w:pPr>{runs}</w:p>")
    }

    fn run(&mut self, Span { text, style }: &Span, is_bold: bool) -> String {
        let properties = [
            (style.link.is_some(), r#"<w:rStyle w:val="Hyperlink"/>"#),
            (style.is_code && style.link.is_none(), r#"<w:rStyle w:val="InlineCode"/>"#),
            (style.is_bold || is_bold, "<w:b/>"),
            (style.is_italic, "<w:i/>"),
            (style.is_struck, "<w:strike/>"),
        ];
        let properties: String =
            properties.iter().filter(|(applies, _)| *applies).map(|(_, xml)| *xml).collect();
        let lines: Vec<_> = text
            .split('\n')
            .map(|line| format!(r#"<w:t xml:space="preserve">{}</w:t>"#, escape(line)))
            .collect();
        let run = format!("<w:r><w:rPr>{properties}</w:rPr>{}</w:r>", lines.join("<w:br/>"));
        match &style.link {
            Some(url) => format!(
                r#"<w:hyperlink r:id="{}">{run}</w:hyperlink>"#,
                self.relationships.add("hyperlink", url)
            ),
            None => run,
        }
    }

    fn table(&mut self, table: &Table) -> String {
        let widths = table.column_widths(TEXT_WIDTH / TABLE_FONT_SIZE);
        let widths: Vec<_> =
            widths.iter().map(|width| (width * TABLE_FONT_SIZE * TWIPS_PER_POINT) as u32).collect();
        let columns: String = widths.iter().map(|width| format!(r#"<w:gridCol w:w="{width}"/>"#)).collect();
        let mut rows = String::new();
        for (index, row) in table.rows.iter().enumerate() {
            let is_header = index == 0;
            rows += if is_header { "<w:tr><w:trPr><w:tblHeader/></w:trPr>" } else { "<w:tr>" };
            let fill = if is_header { format!("{:06X}", colors::SHADE) } else { "auto".into() };
            for ((cell, width), alignment) in row.iter().zip(&widths).zip(&table.alignments) {
                let side = match alignment {
                    Alignment::Center => "center",
                    Alignment::Right => "right",
                    Alignment::None | Alignment::Left => "left",
                };
                let keep = if is_header { "<w:keepNext/>" } else { "" };
                let text = self.paragraph(
                    &format!(r#"{}{keep}<w:jc w:val="{side}"/>"#, style("TableText")),
                    cell,
                    is_header,
                );
                rows += &format!(
                    r#"<w:tc><w:tcPr><w:tcW w:w="{width}" w:type="dxa"/><w:shd w:val="clear" w:fill="{fill}"/></w:tcPr>{text}</w:tc>"#
                );
            }
            rows += "</w:tr>";
        }
        let properties = r#"<w:tblStyle w:val="TableGrid"/><w:tblW w:w="5000" w:type="pct"/><w:tblLayout w:type="fixed"/>"#;
        // Word joins two tables that have no paragraph between them.
        let gap = r#"<w:p><w:pPr><w:spacing w:after="0" w:line="180" w:lineRule="exact"/></w:pPr></w:p>"#;
        format!("<w:tbl><w:tblPr>{properties}</w:tblPr><w:tblGrid>{columns}</w:tblGrid>{rows}</w:tbl>{gap}")
    }

    fn picture(&mut self, picture: &Picture) -> String {
        let (width, height) = picture.fit(TEXT_WIDTH, MAX_PICTURE_HEIGHT);
        self.pictures += 1;
        format!(
            include_str!("parts/word_picture.xml"),
            width = emu(width),
            height = emu(height),
            number = self.pictures,
            description = escape(&picture.description),
            id = self.relationships.add("image", &self.package.add_picture("word", picture)),
        )
    }
}

fn style(name: &str) -> String {
    format!(r#"<w:pStyle w:val="{name}"/>"#)
}

fn numbering(numbered_lists: &BTreeMap<usize, (usize, u64)>) -> String {
    let definition = |id: usize, format: &str| {
        let level = |level: usize| {
            let label = if format == "bullet" {
                ["•", "–"][level % 2].into()
            } else {
                format!("%{}.", level + 1)
            };
            let indent = format!(r#"<w:ind w:left="{}" w:hanging="340"/>"#, (level + 1) * INDENT_TWIPS);
            format!(
                r#"<w:lvl w:ilvl="{level}"><w:start w:val="1"/><w:numFmt w:val="{format}"/><w:lvlText w:val="{label}"/><w:pPr>{indent}</w:pPr></w:lvl>"#
            )
        };
        format!(
            r#"<w:abstractNum w:abstractNumId="{id}">{}</w:abstractNum>"#,
            (0..9).map(level).collect::<String>()
        )
    };
    let mut xml = definition(0, "bullet") + &definition(1, "decimal");
    xml += &format!(r#"<w:num w:numId="{BULLETS}"><w:abstractNumId w:val="0"/></w:num>"#);
    for (list, (level, first)) in numbered_lists {
        let restart =
            format!(r#"<w:lvlOverride w:ilvl="{level}"><w:startOverride w:val="{first}"/></w:lvlOverride>"#);
        xml +=
            &format!(r#"<w:num w:numId="{}"><w:abstractNumId w:val="1"/>{restart}</w:num>"#, BULLETS + list);
    }
    format!("<w:numbering {NAMESPACE}>{xml}</w:numbering>")
}
