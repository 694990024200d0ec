//! Passages of documents, and how a text cites them: by their ids in square brackets, such as `[p3f9a2c]`.

use crate::data::id::digest;
use crate::data::text::{escape_with_backslash, extension, is_chinese};
use crate::data::value::leaves;
use indexmap::{IndexMap, IndexSet};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::{Arc, LazyLock};

const ID: &str = "p[0-9a-f]{6}";
const OPENING: [char; 3] = ['[', '【', '［'];
/// Marks a reply that has nothing to cite, such as a greeting. Readers do not see it.
pub(crate) const NO_CLAIM: &str = "[no claim]";
/// A stream holds back no more than this while it waits for the end of a citation.
const MAX_CITATION_BYTES: usize = 160;

static IDS: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"(?-u:\b){ID}(?-u:\b)")));
/// One or more ids in square brackets, as models write them.
pub(crate) static CITATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"[\[【［]\^?(?:id: ?)?{ID}(?:[,;，；、 ]+{ID})*[\]】］]")));

/// Marks the statement that the documents do not answer a question.
pub(crate) static NOT_FOUND: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)[\[【［](?:not found|未找到)[\]】］]"));

pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is covered by tests")
}

/// A part of a document, as a `knowledge` server returns it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passage {
    pub id: String,
    /// The file's path from the server's root.
    pub source: String,
    /// Its page, slide, sheet or heading.
    pub location: String,
    pub text: String,
}

impl Passage {
    pub fn id_for(identity: &str) -> String {
        format!("p{}", &digest(identity.as_bytes())[..6])
    }

    fn label(&self, is_chinese: bool) -> String {
        let location = match self.location.split_once(' ') {
            Some(("page" | "slide", number)) if is_chinese => format!("第 {number} 页"),
            Some(("paragraph", number)) if is_chinese => format!("第 {number} 段"),
            Some(("entry" | "entries", numbers)) if is_chinese => format!("第 {numbers} 条"),
            Some(("sheet", name)) if is_chinese => format!("工作表 {name}"),
            _ => self.location.clone(),
        };
        format!("{}{}{location}", self.source, if is_chinese { "，" } else { ", " })
            .replace(char::is_control, " ")
    }
}

pub(crate) fn ids_in(text: &str) -> impl Iterator<Item = &str> {
    IDS.find_iter(text).map(|found| found.as_str())
}

pub fn cited_ids(text: &str) -> impl Iterator<Item = &str> {
    CITATION.find_iter(text).flat_map(|found| ids_in(found.as_str()))
}

pub(crate) fn ids_within(value: &Value) -> impl Iterator<Item = &str> {
    leaves(value).filter_map(Value::as_str).flat_map(ids_in)
}

/// The passages that a task may cite, by id.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Passages {
    by_id: IndexMap<String, Arc<Passage>>,
    pub(crate) has_searched: bool,
    /// What the latest search said that it could not look at.
    pub(crate) not_searched: Option<String>,
}

/// Where the list of sources goes.
#[derive(Clone, Copy)]
enum SourcesIn {
    Answer,
    Document,
}

impl Passages {
    pub fn add<'a>(&mut self, passages: impl IntoIterator<Item = &'a Arc<Passage>>) {
        self.by_id.extend(passages.into_iter().map(|passage| (passage.id.clone(), passage.clone())));
    }

    /// Adds those of a tool's result, if it has any.
    pub(crate) fn add_result(&mut self, result: &Value) {
        let Some(listed) = result["passages"].as_array() else { return };
        let gaps: Vec<_> = ["incomplete", "not_read"].iter().filter_map(|key| result[key].as_str()).collect();
        self.has_searched = true;
        if !gaps.is_empty() {
            self.not_searched = Some(gaps.join("; "));
        }
        self.add(&listed.iter().flat_map(Passage::deserialize).map(Arc::new).collect::<Vec<_>>());
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Passage>> {
        self.by_id.values()
    }

    /// The ids that a text cites, and that are not here.
    pub fn unknown_in<'t>(&self, text: &'t str) -> Vec<&'t str> {
        cited_ids(text).filter(|id| self.get(id).is_none()).collect::<IndexSet<_>>().into_iter().collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Arc<Passage>> {
        self.by_id.get(id)
    }

    /// The known ones among `ids`, each once.
    pub(crate) fn select<'a>(&self, ids: impl Iterator<Item = &'a str>) -> Vec<Arc<Passage>> {
        if self.is_empty() {
            return Vec::new();
        }
        ids.collect::<IndexSet<_>>().into_iter().filter_map(|id| self.get(id).cloned()).collect()
    }

    fn label_of(&self, id: &str, is_chinese: bool) -> String {
        match self.get(id) {
            Some(passage) => passage.label(is_chinese),
            None if is_chinese => "未检索到此来源".into(),
            None => "no such passage was retrieved".into(),
        }
    }

    /// Numbers a Markdown text's citations, and lists their sources at its end.
    fn with_sources(&self, text: &str, place: SourcesIn) -> String {
        let mut numbering = Numbering::default();
        let mut numbered = numbering.apply(text);
        let is_chinese = is_chinese(text);
        let is_in_code = text.lines().filter(|line| line.trim_start().starts_with("```")).count() % 2 == 1;
        if is_in_code && !numbering.ids.is_empty() {
            numbered += "\n```";
        }
        if let Some(gaps) = self.not_searched.as_ref().filter(|_| NOT_FOUND.is_match(text)) {
            numbered +=
                &format!("\n\n{}{}", if is_chinese { "未能检索：" } else { "Not searched: " }, escaped(gaps));
        }
        let mut sources = IndexMap::<String, String>::new();
        for (number, id) in (1..).zip(&numbering.ids) {
            let label = self.label_of(id, is_chinese);
            *sources.entry(label).or_default() += &format!("[{number}] ");
        }
        if sources.is_empty() {
            return if text.contains(NO_CLAIM) { numbered.trim().into() } else { numbered };
        }
        let title = match (place, is_chinese) {
            (SourcesIn::Answer, false) => "Sources:",
            (SourcesIn::Answer, true) => "来源：",
            (SourcesIn::Document, false) => "## Sources\n",
            (SourcesIn::Document, true) => "## 来源\n",
        };
        let lines: String =
            sources.iter().map(|(label, numbers)| format!("\n- {numbers}{}", escaped(label))).collect();
        format!("{}\n\n{title}{lines}", numbered.trim_end())
    }

    /// Puts each citation's source in its place, for a text that has no end to list them at. The source has no character
    /// with a meaning in CSV, JSON, HTML or a Markdown table.
    fn with_inline_sources(&self, text: &str) -> String {
        let is_chinese = is_chinese(text);
        let label = |id: &str| {
            let label = self.label_of(id, is_chinese);
            format!("[{}]", label.replace(['"', '\'', ',', ';', '\\', '|', '<', '&'], ""))
        };
        let text =
            CITATION.replace_all(text, |found: &Captures| ids_in(&found[0]).map(label).collect::<String>());
        // A field or a cell may have the id alone.
        IDS.replace_all(
            &text,
            |found: &Captures| if self.get(&found[0]).is_some() { label(&found[0]) } else { found[0].into() },
        )
        .into_owned()
    }

    /// The text for the file `name`, as people read it.
    pub fn resolve_in_file(&self, name: &str, text: &str) -> String {
        match extension(name).as_str() {
            "md" | "markdown" | "txt" | "docx" | "pdf" | "pptx" => {
                self.with_sources(text, SourcesIn::Document)
            }
            _ => self.with_inline_sources(text),
        }
    }

    /// A run's output as people read it.
    pub(crate) fn resolve_output(&self, output: &Value) -> Value {
        match output {
            Value::String(text) => self.with_sources(text, SourcesIn::Answer).into(),
            _ => self.resolve_inside(output),
        }
    }

    fn resolve_inside(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.with_inline_sources(text).into(),
            Value::Array(items) => items.iter().map(|item| self.resolve_inside(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(name, field)| (name.clone(), self.resolve_inside(field))).collect()
            }
            other => other.clone(),
        }
    }
}

/// Keeps a file's name from being read as Markdown.
fn escaped(text: &str) -> String {
    escape_with_backslash(text, "\\[<*`")
}

/// Turns ids into numbers, in the order in which they first appear. A stream and its final text get the same ones.
#[derive(Default)]
pub struct Numbering {
    ids: IndexSet<String>,
    /// The end of the stream, while it may be the start of a citation.
    held: String,
}

impl Numbering {
    fn apply(&mut self, text: &str) -> String {
        let mut number = |id: &str| format!("[{}]", self.ids.insert_full(id.into()).0 + 1);
        CITATION
            .replace_all(text, |found: &Captures| ids_in(&found[0]).map(&mut number).collect::<String>())
            .replace(NO_CLAIM, "")
    }

    /// Returns the text that is ready to be shown.
    pub fn push(&mut self, piece: &str) -> String {
        let mut text = std::mem::take(&mut self.held) + piece;
        let may_continue = |start: &usize| {
            let mut inside = text[*start..].chars().skip(1);
            let is_mark = NO_CLAIM[..NO_CLAIM.len() - 1].starts_with(&text[*start..]);
            is_mark
                || text.len() - start < MAX_CITATION_BYTES
                    && inside.all(|c| c.is_ascii_hexdigit() || "pi:^,;，；、 ".contains(c))
        };
        self.held = text.split_off(text.rfind(OPENING).filter(may_continue).unwrap_or(text.len()));
        self.apply(&text)
    }

    /// Returns what is still held back.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_stream_cut_anywhere_is_the_start_of_the_final_answer() {
        let mut passages = Passages::default();
        let passage = |id| json!({"id": id, "source": "差旅[旧].pdf", "location": "page 2", "text": ""});
        passages.add_result(&json!({"passages": [passage("p00000a"), passage("p00000b")]}));
        let text = "伙食补贴是每天一百二十元【p00000b】，见(a)项[p00000a, p00000b]。其他 [pffffff] [a";
        let answer = passages.with_sources(text, SourcesIn::Answer);
        let (body, sources) = answer.split_once("\n\n").unwrap();
        assert_eq!(body, "伙食补贴是每天一百二十元[1]，见(a)项[2][1]。其他 [3] [a");
        assert_eq!(sources, "来源：\n- [1] [2] 差旅\\[旧].pdf，第 2 页\n- [3] 未检索到此来源");
        let mut numbering = Numbering::default();
        let streamed: String = text.chars().map(|c| numbering.push(&c.to_string())).collect();
        assert_eq!(streamed + &numbering.finish(), body);
    }

    #[test]
    fn fuzz_a_stream_is_numbered_as_its_whole_text_is() {
        let pieces = [
            "[",
            "]",
            "【",
            "】",
            "［",
            "p00000a",
            "p00000b",
            "p0",
            "[p00000a]",
            ", ",
            "、",
            "^",
            "id: ",
            "[no claim]",
            "no claim",
            "[not found]",
            "```",
            "\n",
            "中",
            "a",
            " ",
        ];
        let mut passages = Passages::default();
        passages.add_result(
            &json!({"passages": [{"id": "p00000a", "source": "a\",.pdf", "location": "page 2", "text": ""}]}),
        );
        for mut random in convoke_testkit::fuzz::cases(2_000) {
            let text = convoke_testkit::fuzz::text(&pieces, 16, &mut random);
            let characters: Vec<char> = text.chars().collect();
            let mut numbering = Numbering::default();
            let chunks = characters.chunks(random.usize(1..9));
            let streamed: String = chunks.map(|chunk| numbering.push(&String::from_iter(chunk))).collect();
            assert_eq!(streamed + &numbering.finish(), Numbering::default().apply(&text), "{text:?}");

            let is_cited = cited_ids(&text).any(|id| id == "p00000a");
            assert_eq!(passages.resolve_in_file("a.md", &text).contains(".pdf"), is_cited, "{text:?}");
            let in_json = passages.resolve_in_file("a.json", &json!([text]).to_string());
            assert!(serde_json::from_str::<[String; 1]>(&in_json).is_ok(), "{in_json}");
        }
    }
}
