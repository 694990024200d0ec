//! Writes a PowerPoint file whose titles, lists and tables can be edited.

mod layout;

use super::blocks::{Block, Marker, Paragraph, Span, Table, Text, estimate_width};
use super::package::{Package, Relationships, emu, escape};
use crate::WriteError;
use layout::{Content, Frame, INDENT, PARAGRAPH_GAP, Slide};
use pulldown_cmark::Alignment;
use std::collections::HashMap;

const MASTER: &str = "slideMasters/slideMaster1.xml";
const THEME: &str = "theme/theme1.xml";
const TITLE_LAYOUT: &str = "slideLayouts/slideLayout1.xml";
const CONTENT_LAYOUT: &str = "slideLayouts/slideLayout2.xml";
/// A title that is wider than this, in multiples of its font's size, is set smaller.
const LONG_TITLE: f32 = 29.0;
/// PowerPoint's ids of slides start here.
const FIRST_SLIDE_ID: usize = 256;

pub(super) fn write(blocks: &[Block], notes: &mut Vec<String>) -> Result<Vec<u8>, WriteError> {
    let slides = layout::lay_out(blocks);
    if slides.is_empty() {
        return Err(WriteError::new("there is nothing to put on a slide"));
    }
    let mut package = Package::default();
    add_design(&mut package);
    let mut relationships = Relationships::one("theme", THEME);
    let master = relationships.add("slideMaster", MASTER);
    let properties =
        r#"<p:presentationPr xmlns:p="http://schemas.openxmlformats.org/presentationml/2006/main"/>"#;
    package.add_part("ppt/presProps.xml", "presentationml.presProps", properties, &Relationships::default());
    relationships.add("presProps", "presProps.xml");
    let mut list = String::new();
    for (index, slide) in slides.iter().enumerate() {
        if slide.overflows() {
            notes.push(format!(
                "A table's row on slide {} is taller than the slide. Shorten its cells.",
                index + 1
            ));
        }
        let path = format!("slides/slide{}.xml", index + 1);
        let mut writer =
            SlideWriter { package: &mut package, relationships: Relationships::default(), last_id: 1 };
        let xml = format!(include_str!("parts/slide.xml"), shapes = writer.shapes(slide, index + 1));
        let own = writer.relationships;
        package.add_part(&format!("ppt/{path}"), "presentationml.slide", &xml, &own);
        list += &format!(
            r#"<p:sldId id="{}" r:id="{}"/>"#,
            FIRST_SLIDE_ID + index,
            relationships.add("slide", &path)
        );
    }
    let presentation = format!(include_str!("parts/presentation.xml"), master = master, slides = list);
    package.add_part(
        "ppt/presentation.xml",
        "presentationml.presentation.main",
        &presentation,
        &relationships,
    );
    package.finish("ppt/presentation.xml")
}

fn add_design(package: &mut Package) {
    let mut of_master = Relationships::default();
    for (path, xml) in [
        (TITLE_LAYOUT, include_str!("parts/slide_layout_title.xml")),
        (CONTENT_LAYOUT, include_str!("parts/slide_layout_content.xml")),
    ] {
        let master = Relationships::one("slideMaster", &format!("../{MASTER}"));
        package.add_part(&format!("ppt/{path}"), "presentationml.slideLayout", xml, &master);
        of_master.add("slideLayout", &format!("../{path}"));
    }
    of_master.add("theme", &format!("../{THEME}"));
    let master = include_str!("parts/slide_master.xml");
    package.add_part(&format!("ppt/{MASTER}"), "presentationml.slideMaster", master, &of_master);
    package.add_part(
        &format!("ppt/{THEME}"),
        "theme",
        include_str!("parts/slide_theme.xml"),
        &Relationships::default(),
    );
}

/// How a text differs from its placeholder's.
#[derive(Clone, Copy, Default)]
struct Look {
    size: Option<f32>,
    is_table_header: bool,
}

struct SlideWriter<'a> {
    package: &'a mut Package,
    relationships: Relationships,
    last_id: usize,
}

impl SlideWriter<'_> {
    fn shapes(&mut self, slide: &Slide, number: usize) -> String {
        let (title, shapes) = match slide {
            Slide::Content { title, shapes } => (title, shapes),
            Slide::Title { title, subtitle } => {
                self.relationships.add("slideLayout", &format!("../{TITLE_LAYOUT}"));
                let title = self.paragraph("", title, Look::default());
                let lines: String =
                    subtitle.iter().map(|line| self.paragraph("", &line.text, Look::default())).collect();
                return self.text(r#"type="ctrTitle""#, None, &title)
                    + &self.text(r#"type="subTitle" idx="1""#, None, &lines);
            }
        };
        self.relationships.add("slideLayout", &format!("../{CONTENT_LAYOUT}"));
        let size = (estimate_width(&title.plain()) > LONG_TITLE).then_some(22.0);
        let title = if title.0.is_empty() {
            String::new()
        } else {
            self.paragraph("", title, Look { size, ..Look::default() })
        };
        let mut xml = self.text(r#"type="title""#, None, &title);
        let mut placeholder = r#"idx="1""#;
        for (frame, content) in shapes {
            xml += &match content {
                Content::Text { paragraphs, size } => {
                    let paragraphs = self.list(paragraphs, *size);
                    self.text(std::mem::take(&mut placeholder), Some(frame), &paragraphs)
                }
                Content::Table { table, rows, widths, size } => self.table(frame, table, rows, widths, *size),
                Content::Picture(picture) => format!(
                    include_str!("parts/slide_picture.xml"),
                    id = self.next_id(),
                    description = escape(&picture.description),
                    picture = self
                        .relationships
                        .add("image", &format!("../{}", self.package.add_picture("ppt", picture))),
                    frame = rectangle(frame),
                ),
            };
        }
        let field = r#"id="{5B7C1E52-0D3A-4F6B-9A41-6C2E8D90F317}" type="slidenum""#;
        let number = format!("<a:p><a:fld {field}><a:rPr/><a:t>{number}</a:t></a:fld></a:p>");
        xml + &self.text(r#"type="sldNum" sz="quarter" idx="12""#, None, &number)
    }

    fn next_id(&mut self) -> usize {
        self.last_id += 1;
        self.last_id
    }

    /// Without a `frame`, the shape is where its placeholder is.
    fn text(&mut self, placeholder: &str, frame: Option<&Frame>, paragraphs: &str) -> String {
        if paragraphs.is_empty() {
            return String::new();
        }
        format!(
            include_str!("parts/slide_text.xml"),
            id = self.next_id(),
            placeholder =
                if placeholder.is_empty() { String::new() } else { format!("<p:ph {placeholder}/>") },
            frame = frame.map(rectangle).unwrap_or_default(),
            paragraphs = paragraphs,
        )
    }

    fn list(&mut self, paragraphs: &[Paragraph], size: f32) -> String {
        let mut first_numbers = HashMap::new();
        let mut xml = String::new();
        for Paragraph { text, depth, marker, .. } in paragraphs {
            // PowerPoint starts counting again after any other paragraph at a list's level or above it.
            if !matches!(marker, Some(Marker::Number { .. })) {
                first_numbers.retain(|_, (level, _)| *level < *depth);
            }
            let bullet = match marker {
                None => "<a:buNone/>".to_owned(),
                Some(Marker::Bullet) => {
                    format!(r#"<a:buFont typeface="Arial"/><a:buChar char="{}"/>"#, ["–", "•"][depth % 2])
                }
                Some(Marker::Number { list, value }) => {
                    let (_, first) =
                        *first_numbers.entry(list).or_insert((*depth, (*value).clamp(1, 32_767)));
                    format!(r#"<a:buAutoNum type="arabicPeriod" startAt="{first}"/>"#)
                }
            };
            let properties = format!(
                r#"<a:pPr marL="{}" lvl="{}" indent="{}"><a:spcAft><a:spcPts val="{}"/></a:spcAft>{bullet}</a:pPr>"#,
                emu(INDENT * *depth as f32),
                depth.saturating_sub(1),
                if marker.is_some() { -emu(INDENT) } else { 0 },
                (PARAGRAPH_GAP * size * 100.0) as u32,
            );
            xml += &self.paragraph(&properties, text, Look { size: Some(size), ..Look::default() });
        }
        xml
    }

    fn paragraph(&mut self, properties: &str, text: &Text, look: Look) -> String {
        let size = look.size.map(|size| format!(r#" sz="{}""#, (size * 100.0) as u32)).unwrap_or_default();
        let mut runs = String::new();
        for Span { text, style } in &text.0 {
            let chosen = |options: &[(bool, &'static str)]| -> String {
                options.iter().filter(|(applies, _)| *applies).map(|(_, xml)| *xml).collect()
            };
            let attributes = chosen(&[
                (style.is_bold || look.is_table_header, r#" b="1""#),
                (style.is_italic, r#" i="1""#),
                (style.is_struck, r#" strike="sngStrike""#),
            ]);
            let mut inside = chosen(&[
                (look.is_table_header, r#"<a:solidFill><a:schemeClr val="bg1"/></a:solidFill>"#),
                (style.is_code, r#"<a:latin typeface="Consolas"/>"#),
            ]);
            if let Some(url) = &style.link {
                inside += &format!(r#"<a:hlinkClick r:id="{}"/>"#, self.relationships.add("hyperlink", url));
            }
            let run = |line| {
                format!("<a:r><a:rPr{size}{attributes}>{inside}</a:rPr><a:t>{}</a:t></a:r>", escape(line))
            };
            runs += &text.split('\n').map(run).collect::<Vec<_>>().join("<a:br/>");
        }
        format!("<a:p>{properties}{runs}<a:endParaRPr{size}/></a:p>")
    }

    fn table(
        &mut self,
        frame: &Frame,
        table: &Table,
        shown: &[(usize, f32)],
        widths: &[f32],
        size: f32,
    ) -> String {
        let mut rows = String::new();
        for &(index, height) in shown {
            rows += &format!(r#"<a:tr h="{}">"#, emu(height));
            for (cell, alignment) in table.rows[index].iter().zip(&table.alignments) {
                let properties = match alignment {
                    Alignment::Center => r#"<a:pPr algn="ctr"/>"#,
                    Alignment::Right => r#"<a:pPr algn="r"/>"#,
                    Alignment::None | Alignment::Left => "",
                };
                rows += &format!(
                    include_str!("parts/slide_cell.xml"),
                    paragraph = self.paragraph(
                        properties,
                        cell,
                        Look { size: Some(size), is_table_header: index == 0 }
                    ),
                    fill = if index == 0 { "tx2" } else { ["bg2", "bg1"][index % 2] },
                );
            }
            rows += "</a:tr>";
        }
        let columns: String =
            widths.iter().map(|width| format!(r#"<a:gridCol w="{}"/>"#, emu(*width))).collect();
        format!(
            include_str!("parts/slide_table.xml"),
            id = self.next_id(),
            position = position(frame),
            columns = columns,
            rows = rows
        )
    }
}

fn position(frame: &Frame) -> String {
    let [x, y, width, height] = [frame.x, frame.y, frame.width, frame.height].map(emu);
    format!(r#"<a:off x="{x}" y="{y}"/><a:ext cx="{width}" cy="{height}"/>"#)
}

fn rectangle(frame: &Frame) -> String {
    format!(r#"<a:xfrm>{}</a:xfrm><a:prstGeom prst="rect"><a:avLst/></a:prstGeom>"#, position(frame))
}
