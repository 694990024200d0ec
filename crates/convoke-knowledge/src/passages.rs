//! Cuts a document into passages. None spans two headings or pages, and a table's rows keep their header.

use convoke_documents::Document;

/// About 170 English words or 330 Chinese characters.
const MAX_BYTES: usize = 1_000;
const MAX_HEADING_CHARS: usize = 60;

#[derive(Debug, PartialEq)]
pub(crate) struct NewPassage {
    pub(crate) location: String,
    /// The headings above it, which are searched with it.
    pub(crate) headings: String,
    pub(crate) text: String,
}

pub(crate) fn split(document: &Document) -> Vec<NewPassage> {
    let mut splitter = Splitter::default();
    for section in &document.sections {
        splitter.page = section.location.as_ref().map(ToString::to_string);
        splitter.headings.clear();
        for block in blocks(&section.text) {
            splitter.add(block);
        }
        splitter.end_passage();
    }
    splitter.passages
}

/// The text's headings, paragraphs, tables and blocks of code.
fn blocks(text: &str) -> Vec<&str> {
    let mut blocks = Vec::new();
    let mut start = 0;
    let mut end = 0;
    let mut is_in_code = false;
    let mut previous = "";
    for line in text.split_inclusive('\n') {
        let is_boundary = line.trim().is_empty()
            || heading(line).is_some()
            || heading(previous).is_some()
            || line.starts_with('|') != previous.starts_with('|');
        if is_boundary && !is_in_code {
            blocks.push(&text[start..end]);
            start = end;
        }
        is_in_code ^= line.trim_start().starts_with("```");
        end += line.len();
        previous = line;
    }
    blocks.push(&text[start..]);
    blocks
        .into_iter()
        .map(|block| block.trim_matches('\n'))
        .filter(|block| block.contains(char::is_alphanumeric))
        .collect()
}

/// Its level and its title.
fn heading(line: &str) -> Option<(usize, &str)> {
    let (marks, title) = line.split_once(' ')?;
    ((1..=6).contains(&marks.len()) && marks.bytes().all(|byte| byte == b'#')).then_some((marks.len(), title))
}

/// A table's first two lines, and the rest.
fn table(block: &str) -> Option<(&str, &str)> {
    let mut lines = block.split_inclusive('\n');
    let names = lines.next().filter(|line| line.starts_with('|'))?;
    let rule = lines.next().filter(|line| line.contains('-') && !line.contains(char::is_alphanumeric))?;
    Some(block.split_at(names.len() + rule.len()))
}

/// Cuts a text into pieces of similar size, at the end of a line or a sentence if there is one.
fn pieces(mut text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while text.len() > MAX_BYTES {
        let even = text.len() / text.len().div_ceil(MAX_BYTES);
        let window = &text[..text.floor_char_boundary(MAX_BYTES.min(even + even / 4))];
        let after = |marks: &[&str]| {
            let ends = marks.iter().filter_map(|mark| Some(window.rfind(mark)? + mark.len()));
            ends.max().filter(|end| *end > even / 2)
        };
        let end = after(&["\n", "。", "！", "？", ". ", "! ", "? "]).or_else(|| after(&["；", "，", " "]));
        let (piece, rest) = text.split_at(end.unwrap_or(window.len()));
        pieces.push(piece);
        text = rest;
    }
    pieces.push(text);
    pieces
}

#[derive(Default)]
struct Splitter {
    passages: Vec<NewPassage>,
    page: Option<String>,
    /// Each open heading's level and title.
    headings: Vec<(usize, String)>,
    text: String,
    /// Whether `text` has more than headings.
    has_body: bool,
    paragraphs: usize,
    /// Where `text` starts, for a file with neither pages nor headings.
    position: String,
}

impl Splitter {
    fn add(&mut self, block: &str) {
        self.paragraphs += 1;
        let position = format!("paragraph {}", self.paragraphs);
        if let Some((level, title)) = heading(block) {
            if self.has_body {
                self.end_passage();
            }
            self.add_pieces(block, &position);
            self.has_body = false;
            self.headings.retain(|(open, _)| *open < level);
            let title =
                convoke_core::data::text::clip(title.trim(), MAX_HEADING_CHARS).replace(['*', '\\'], "");
            self.headings.push((level, title));
        } else if let Some((header, rows)) = table(block).filter(|(_, rows)| !rows.is_empty()) {
            self.add_table(header, rows);
        } else {
            self.add_pieces(block, &position);
        }
    }

    fn add_pieces(&mut self, block: &str, position: &str) {
        for piece in pieces(block) {
            self.append(piece, position);
        }
    }

    fn add_table(&mut self, header: &str, rows: &str) {
        // Under a very wide header, most of a passage would otherwise be that header.
        let room = MAX_BYTES.saturating_sub(header.len()).max(header.len());
        let mut rows = (1..).zip(rows.split_inclusive('\n')).peekable();
        while let Some((first, row)) = rows.next() {
            let mut group = row.to_owned();
            let mut last = first;
            while let Some((number, row)) = rows.next_if(|(_, row)| group.len() + row.len() <= room) {
                group += row;
                last = number;
            }
            let position =
                if first == last { format!("entry {first}") } else { format!("entries {first}-{last}") };
            let parts = if group.len() > 2 * room { pieces(&group) } else { vec![&*group] };
            for part in parts {
                self.append(&format!("{header}{part}"), &position);
            }
        }
    }

    fn append(&mut self, text: &str, position: &str) {
        if self.text.len() + text.len() > MAX_BYTES && (self.has_body || self.text.len() > MAX_BYTES / 2) {
            self.end_passage();
        }
        if self.text.is_empty() {
            self.position = position.into();
        } else {
            self.text += "\n\n";
        }
        self.text += text.trim_end();
        self.has_body = true;
    }

    fn end_passage(&mut self) {
        let text = std::mem::take(&mut self.text);
        self.has_body = false;
        if text.is_empty() {
            return;
        }
        let titles: Vec<_> = self.headings.iter().map(|(_, title)| title.as_str()).collect();
        let location = match &self.page {
            Some(page) => page.clone(),
            None if titles.is_empty() => self.position.clone(),
            None => titles[titles.len().saturating_sub(2)..].join(" > "),
        };
        self.passages.push(NewPassage { location, headings: titles.join(" > "), text });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_text(name: &str, text: &str) -> Vec<NewPassage> {
        split(&convoke_documents::read_file(name, text.as_bytes()).unwrap())
    }

    #[test]
    fn a_passage_ends_at_a_heading_and_not_at_a_comment_in_code() {
        let passages =
            split_text("a.md", "# Leave\n## Sick\nTen days.\n```\n# code\n\nx\n```\n## 年假\n五天。");
        let found: Vec<_> = passages.iter().map(|passage| (&*passage.location, &*passage.text)).collect();
        assert_eq!(
            found,
            [
                ("Leave > Sick", "# Leave\n\n## Sick\n\nTen days.\n```\n# code\n\nx\n```"),
                ("Leave > 年假", "## 年假\n\n五天。")
            ]
        );
    }

    #[test]
    fn every_row_is_in_one_passage_under_its_header() {
        let rows: String = (1..=300).map(|row| format!("item{row};{row}\n")).collect();
        let passages = split_text("a.csv", &format!("名称;价格\n{rows}"));
        assert!(
            passages.len() > 4
                && passages.iter().all(|passage| passage.text.starts_with("| 名称 | 价格 |\n| --- |"))
        );
        assert_eq!(passages.iter().map(|passage| passage.text.matches("| item").count()).sum::<usize>(), 300);
    }

    #[test]
    fn a_long_paragraph_is_cut_between_sentences_and_nothing_is_lost() {
        let text = "员工每年有五天带薪年假。".repeat(200);
        let passages = split_text("a.txt", &text);
        assert!(
            passages.iter().all(|passage| passage.text.len() <= MAX_BYTES && passage.text.ends_with('。'))
        );
        assert_eq!(passages.into_iter().map(|passage| passage.text).collect::<String>(), text);
    }
}
