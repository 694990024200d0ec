//! Parses YAML into a tree that records the position of each key and value in its file.

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Location, NonFiniteFloatPolicy, Spanned};
use std::ops::Range;

/// A range of bytes in the file.
pub(crate) type Span = Range<usize>;

/// A YAML value and its position.
#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub(crate) kind: NodeKind,
    pub(crate) span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum NodeKind {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

/// One key of a map, with its value.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) key: String,
    pub(crate) key_span: Span,
    pub(crate) value: Node,
}

impl Default for NodeKind {
    fn default() -> Self {
        NodeKind::Scalar(Value::Null)
    }
}

/// A YAML syntax error. The message does not repeat the position.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct SyntaxError {
    pub(crate) message: String,
    pub(crate) span: Span,
}

pub(crate) fn parse_yaml(text: &str) -> Result<Node, SyntaxError> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let mut tree: Node = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
        let span = error.location().map_or(0..0, |location| error_span(text, location));
        SyntaxError { message: message.to_owned(), span }
    })?;
    restore_huge_numbers(&mut tree, text);
    Ok(tree)
}

/// A value such as `295e03322` is a commit or an id, but the parser reads it as an infinite number.
fn restore_huge_numbers(node: &mut Node, text: &str) {
    match &mut node.kind {
        NodeKind::Scalar(value) if *value == ".inf" || *value == "-.inf" => {
            if let Some(written) =
                text.get(node.span.clone()).filter(|written| written.parse::<f64>().is_ok())
            {
                *value = written.into();
            }
        }
        NodeKind::Scalar(_) => {}
        NodeKind::List(items) => items.iter_mut().for_each(|item| restore_huge_numbers(item, text)),
        NodeKind::Map(entries) => {
            entries.iter_mut().for_each(|entry| restore_huge_numbers(&mut entry.value, text));
        }
    }
}

/// Computes an error's position from its line and column, since not every error carries a byte offset.
fn error_span(text: &str, location: Location) -> Span {
    let lines_before = (location.line() as usize).saturating_sub(1);
    let chars_before = (location.column() as usize).saturating_sub(1);
    let line_start: usize = text.split_inclusive('\n').take(lines_before).map(str::len).sum();
    let start = line_start + convoke_core::data::text::prefix(&text[line_start..], chars_before).len();
    start..start
}

fn span(location: Location) -> Span {
    let start = location.span().byte_offset().unwrap_or(0) as usize;
    start..start + location.span().byte_len().unwrap_or(0) as usize
}

/// Lowercases a key and removes its word separators, so that `mcpServers` and `mcp_servers` compare equal.
pub(crate) fn normalize_key(key: &str) -> String {
    key.trim().to_lowercase().replace(['_', '-', ' '], "")
}

impl Node {
    /// The entries of a map. Any other kind of node has none.
    pub(crate) fn entries(&mut self) -> impl Iterator<Item = &mut Entry> {
        let entries: &mut [Entry] = match &mut self.kind {
            NodeKind::Map(entries) => entries.as_mut_slice(),
            _ => &mut [],
        };
        entries.iter_mut()
    }

    pub(crate) fn to_json(&self) -> Value {
        match &self.kind {
            NodeKind::Scalar(value) => value.clone(),
            NodeKind::List(items) => items.iter().map(Node::to_json).collect(),
            NodeKind::Map(entries) => {
                entries.iter().map(|entry| (entry.key.clone(), entry.value.to_json())).collect()
            }
        }
    }

    /// Returns the value under a key or list index, and the span of that key. An exact match of the key is
    /// preferred to a normalized one.
    pub(crate) fn child(&self, name: &str) -> Option<(&Node, Span)> {
        match &self.kind {
            NodeKind::List(items) => {
                items.get(name.parse::<usize>().ok()?).map(|item| (item, item.span.clone()))
            }
            NodeKind::Map(entries) => (entries.iter().find(|entry| entry.key == name))
                .or_else(|| entries.iter().find(|entry| normalize_key(&entry.key) == normalize_key(name)))
                .map(|entry| (&entry.value, entry.key_span.clone())),
            // One value may stand for a list of one.
            NodeKind::Scalar(_) if name == "0" => Some((self, self.span.clone())),
            NodeKind::Scalar(_) => None,
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Node, D::Error> {
        let Spanned { value, defined, .. } = Spanned::deserialize(deserializer)?;
        Ok(Node { kind: value, span: span(defined) })
    }
}

impl<'de> Deserialize<'de> for NodeKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<NodeKind, D::Error> {
        deserializer.deserialize_any(NodeKindVisitor)
    }
}

struct NodeKindVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<NodeKind, E> {
            Ok(NodeKind::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeKindVisitor {
    type Value = NodeKind;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<NodeKind, E> {
        Ok(NodeKind::default())
    }

    fn visit_none<E>(self) -> Result<NodeKind, E> {
        Ok(NodeKind::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<NodeKind, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(NodeKind::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<NodeKind, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Node>()? {
            entries.push(Entry { key: key.value, key_span: span(key.defined), value });
        }
        Ok(NodeKind::Map(entries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_value_too_large_for_a_number_is_text() {
        let tree = parse_yaml("名: [295e03322, -1e999, '.inf', 1e3]\nref: &a 12e3456\nsame: *a").unwrap();
        let expected =
            json!({"名": ["295e03322", "-1e999", ".inf", 1000.0], "ref": "12e3456", "same": "12e3456"});
        assert_eq!(tree.to_json(), expected);
    }
}
