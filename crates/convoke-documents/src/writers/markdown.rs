//! Parses Markdown into blocks. HTML in it stays text, except for `<br>` and comments.

use super::blocks::{Block, Marker, Paragraph, Span, Style, Table, Text};
use super::pictures::Picture;
use crate::PictureSource;
use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use std::mem::take;

const MAX_DEPTH: usize = 8;
/// CommonMark sees no emphasis in `**要点：**内容`. It does once this character stands between the punctuation and the stars.
const EMPHASIS_HELPER: char = '\u{2060}';

/// `pictures` is `None` for a format that has none.
pub(super) fn parse(
    source: &str,
    mut pictures: Option<PictureSource>,
    notes: &mut Vec<String>,
) -> Vec<Block> {
    let source = with_emphasis_helpers(&without_hidden_text(without_front_matter(source), notes));
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS
        | Options::ENABLE_FOOTNOTES;
    let mut builder = Builder::default();
    let mut events = Parser::new_ext(&source, options);
    while let Some(event) = events.next() {
        let Event::Start(Tag::Image { dest_url, .. }) = event else {
            builder.add(event);
            continue;
        };
        let inside = events.by_ref().take_while(|event| *event != Event::End(TagEnd::Image));
        let description: String = inside
            .filter_map(|event| if let Event::Text(text) = event { Some(visible(&text)) } else { None })
            .collect();
        let address = visible(&dest_url);
        let picture = match pictures.as_mut().map(|read| read(&address)) {
            None => Err("this format takes only tables".into()),
            _ if builder.table.is_some() || builder.is_in_heading => {
                Err("a table or a heading cannot hold one".into())
            }
            Some(Some(bytes)) => Picture::new(bytes, description.clone()).map_err(|error| error.to_string()),
            Some(None) if address.contains("://") => Err("pictures are not downloaded".into()),
            Some(None) => Err("there is no such file".to_owned()),
        };
        match picture {
            Ok(picture) => builder.add_block(Block::Picture(picture)),
            Err(why) => {
                let address = convoke_core::data::text::clip(&address, 200);
                notes.push(format!("The picture `{address}` is left out: {why}."));
                builder.add_text(&format!(
                    "[{}]",
                    if description.is_empty() { &address } else { &*description }
                ));
            }
        }
    }
    builder.end_paragraph();
    builder.blocks
}

/// Slides are often written for Marp, whose settings come first.
fn without_front_matter(source: &str) -> &str {
    match source.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---\n")) {
        Some((settings, rest)) if settings.lines().any(|line| line.starts_with("marp:")) => rest,
        _ => source,
    }
}

/// Escapes what Markdown would hide although it is meant as text: a comment that never ends, and a line such as
/// `[Note]: urgent`. It also notes a table's row with more cells than the header, since those are dropped.
fn without_hidden_text(source: &str, notes: &mut Vec<String>) -> String {
    let comments_end = source.rfind("-->").unwrap_or(0);
    let source =
        format!("{}{}", &source[..comments_end], source[comments_end..].replace("\n<!--", "\n\\<!--"));
    let count_cells = |line: &str| line.trim().replace("\\|", "").trim_matches('|').split('|').count();
    let mut text = String::with_capacity(source.len());
    let mut columns = None;
    let mut is_in_code = false;
    for line in source.split_inclusive('\n') {
        is_in_code ^= line.trim_start().starts_with("```");
        let is_definition =
            line.starts_with('[') && !line.starts_with("[^") && line.contains("]: ") && !line.contains("://");
        if !is_in_code && (is_definition || text.is_empty() && comments_end == 0 && line.starts_with("<!--"))
        {
            text.push('\\');
        }
        if is_in_code || !line.contains('|') {
            columns = None;
        } else if super::rows::is_table_rule(line.trim()) {
            columns = Some(count_cells(line));
        } else if columns.is_some_and(|columns| count_cells(line) > columns) {
            let row = convoke_core::data::text::clip(line.trim(), 60);
            notes.push(format!("The row `{row}` has more cells than its header, so the last are left out. Write a `|` in a cell as `\\|`."));
        }
        text += line;
    }
    text
}

fn with_emphasis_helpers(source: &str) -> String {
    let is_chinese_punctuation = |c: char| !c.is_ascii() && !c.is_alphanumeric() && !c.is_whitespace();
    let mut text = String::with_capacity(source.len());
    for (index, part) in source.split("**").enumerate() {
        if index > 0 {
            let is_next_to_chinese =
                text.ends_with([':', '%', ')']) && part.starts_with(|c: char| c >= '\u{2e80}');
            if text.ends_with(is_chinese_punctuation) || is_next_to_chinese {
                text.push(EMPHASIS_HELPER);
            }
            text += "**";
            if part.starts_with(is_chinese_punctuation) {
                text.push(EMPHASIS_HELPER);
            }
        }
        text += part;
    }
    text
}

/// XML has no place for control characters.
fn visible(text: &str) -> String {
    let is_kept =
        |c: &char| *c == '\n' || !c.is_control() && !matches!(*c, EMPHASIS_HELPER | '\u{fffe}' | '\u{ffff}');
    text.replace('\t', "    ").chars().filter(is_kept).collect()
}

#[derive(Default)]
struct Builder {
    blocks: Vec<Block>,
    text: Text,
    style: Style,
    /// The marker of the next item in each open list.
    lists: Vec<Marker>,
    list_count: usize,
    /// The marker of the item whose first paragraph is still to come.
    marker: Option<Marker>,
    quotes: usize,
    is_in_heading: bool,
    is_in_comment: bool,
    /// The label of the footnote whose text is still to come.
    footnote: Option<String>,
    table: Option<Table>,
}

impl Builder {
    fn add(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) => self.add_text(&text),
            Event::Code(text) => {
                self.style.is_code = true;
                self.add_text(&text);
                self.style.is_code = false;
            }
            Event::Html(html) | Event::InlineHtml(html) => {
                if self.is_in_comment || html.trim_start().starts_with("<!--") {
                    self.is_in_comment = !html.contains("-->");
                    self.add_text(html.split_once("-->").map_or("", |(_, after)| after));
                } else {
                    self.add_text(
                        &["<br>", "<br/>", "<br />"]
                            .iter()
                            .fold(html.to_string(), |html, tag| html.replace(tag, "\n")),
                    );
                }
            }
            Event::SoftBreak | Event::HardBreak => self.add_text("\n"),
            Event::Rule => self.add_block(Block::Rule),
            Event::TaskListMarker(is_done) => self.add_text(if is_done { "[x] " } else { "[ ] " }),
            Event::FootnoteReference(name) => self.add_text(&format!("[{name}]")),
            Event::InlineMath(_) | Event::DisplayMath(_) => {}
        }
    }

    fn start(&mut self, tag: Tag) {
        match tag {
            Tag::Strong => self.style.is_bold = true,
            Tag::Emphasis => self.style.is_italic = true,
            Tag::Strikethrough => self.style.is_struck = true,
            // Other addresses could open a file or start a program on the reader's machine.
            Tag::Link { dest_url, .. } => {
                let url = url::Url::parse(&dest_url)
                    .ok()
                    .filter(|url| matches!(url.scheme(), "http" | "https" | "mailto"));
                self.style.link = url.map(String::from);
            }
            Tag::Item => {
                self.marker = self.lists.last().copied();
                if let Some(Marker::Number { value, .. }) = self.lists.last_mut() {
                    *value += 1;
                }
            }
            Tag::TableHead | Tag::TableRow => {
                self.table.iter_mut().for_each(|table| table.rows.push(Vec::new()))
            }
            Tag::TableCell => {}
            Tag::FootnoteDefinition(name) => self.footnote = Some(format!("[{name}] ")),
            block => {
                self.end_paragraph();
                match block {
                    Tag::List(first) => {
                        self.list_count += 1;
                        let list = self.list_count;
                        self.lists.push(first.map_or(Marker::Bullet, |value| Marker::Number { list, value }));
                    }
                    Tag::BlockQuote(_) => self.quotes += 1,
                    Tag::Heading { .. } => self.is_in_heading = true,
                    Tag::Table(alignments) => self.table = Some(Table { rows: Vec::new(), alignments }),
                    _ => {}
                }
            }
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Strong => self.style.is_bold = false,
            TagEnd::Emphasis => self.style.is_italic = false,
            TagEnd::Strikethrough => self.style.is_struck = false,
            TagEnd::Link => self.style.link = None,
            TagEnd::Heading(level) => self.end_heading(level),
            TagEnd::CodeBlock => {
                self.blocks.push(Block::Code(take(&mut self.text).plain().trim_end().into()))
            }
            TagEnd::TableCell => {
                if let Some(row) = self.table.as_mut().and_then(|table| table.rows.last_mut()) {
                    row.push(take(&mut self.text));
                }
            }
            TagEnd::Table => {
                if let Some(mut table) = self.table.take() {
                    table.align_figures();
                    self.blocks.push(Block::Table(table));
                }
            }
            TagEnd::List(_) => self.lists.truncate(self.lists.len().saturating_sub(1)),
            TagEnd::BlockQuote(_) => self.quotes -= 1,
            _ => self.end_paragraph(),
        }
    }

    fn end_heading(&mut self, level: HeadingLevel) {
        self.is_in_heading = false;
        self.blocks.push(Block::Heading(level as usize, take(&mut self.text)));
    }

    fn add_text(&mut self, text: &str) {
        let text = self.footnote.take().unwrap_or_default() + &visible(text);
        match self.text.0.last_mut() {
            Some(last) if last.style == self.style => last.text += &text,
            _ if text.is_empty() => {}
            _ => self.text.0.push(Span { text, style: self.style.clone() }),
        }
    }

    fn add_block(&mut self, block: Block) {
        self.end_paragraph();
        self.blocks.push(block);
    }

    fn end_paragraph(&mut self) {
        let mut text = take(&mut self.text);
        if let Some(last) = text.0.last_mut() {
            last.text.truncate(last.text.trim_end().len());
        }
        if text.0.iter().any(|span| !span.text.trim().is_empty()) {
            let depth = self.lists.len().min(MAX_DEPTH);
            self.blocks.push(Block::Paragraph(Paragraph {
                text,
                depth,
                marker: self.marker.take(),
                is_quote: self.quotes > 0,
            }));
        }
    }
}
