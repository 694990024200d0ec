//! What an agent may see of its run's request and of the steps that it needs.
//!
//! An `isolated` agent sees none of the request. A `for_each` item, and every task below it, does not see the list
//! that the item comes from. Prompts, summaries, quotes, grounding and handles all read this view, and never the
//! request itself. All the items of a step share one view, so its cost does not grow with their number.

use crate::memo::Memo;
use crate::value::to_text;
use crate::{Assignment, File, Request, digest, text};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::sync::{Arc, OnceLock};

const LEFT_OUT: &str = "[Left out: the list that this task's item comes from.]";
/// A shorter text stays, even if the items are its lines.
const SHORT_TEXT_BYTES: usize = 2_000;

/// The outputs of the steps that a task needs, by step.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Needs {
    outputs: Map<String, Value>,
    #[serde(skip)]
    hash: OnceLock<String>,
    #[serde(skip)]
    for_templates: OnceLock<minijinja::Value>,
    /// By what is left out.
    #[serde(skip)]
    shown: Memo<Vec<String>, ShownNeeds>,
}

pub(crate) struct ShownNeeds {
    pub(crate) outputs: IndexMap<String, ShownOutput>,
    pub(crate) files: Vec<File>,
    pub(crate) hash: String,
}

pub(crate) struct ShownOutput {
    pub(crate) value: Value,
    pub(crate) text: String,
    /// What stands for it in a prompt, if it is too long.
    pub(crate) preview: Option<String>,
}

/// The parts of the request and of the needs that a task is not shown, as JSON pointers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hidden {
    /// It sees nothing of the request, because an `isolated` agent has handed it its task.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub in_request: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub in_needs: Vec<String>,
}

pub(crate) struct View {
    pub(crate) request: Arc<Request>,
    pub(crate) needs: Arc<ShownNeeds>,
}

impl View {
    pub(crate) fn of(assignment: &Assignment, is_isolated: bool, whole: &Request) -> View {
        let hidden = &assignment.hidden;
        let request = if is_isolated || hidden.isolated {
            Arc::new(Request { today: whole.today.clone(), ..Request::default() })
        } else {
            whole.shown.get(&hidden.in_request, || {
                let mut request = whole.clone();
                leave_out(&mut request.input, &hidden.in_request);
                if request.input == LEFT_OUT {
                    request.input = Value::Null;
                }
                request
            })
        };
        View { request, needs: assignment.needs.shown(&hidden.in_needs) }
    }

    /// Whether something in it is shown only as a preview.
    pub(crate) fn has_previews(&self) -> bool {
        let mut attached = self.request.attachments.iter().filter_map(|it| it.text.as_deref());
        attached.any(text::is_long) || self.needs.outputs.values().any(|output| output.preview.is_some())
    }
}

impl Hidden {
    pub(crate) fn is_nothing(&self) -> bool {
        *self == Hidden::default()
    }

    /// Adds the places where `items` come from.
    pub(crate) fn hide_list(&mut self, items: &[Value], request: &Value, needs: &Needs) {
        let (Some(first), Some(last)) = (items.first(), items.last()) else { return };
        let text_bytes = items.iter().filter_map(Value::as_str).map(str::len).sum();
        let source = Source { ends: [first, last], count: items.len(), text_bytes };
        source.find(request, String::new(), &mut self.in_request);
        for (step, output) in &needs.outputs {
            source.find(output, pointer("", step), &mut self.in_needs);
        }
    }
}

/// What marks the value that a step's items were taken from, however they were filtered or mapped.
struct Source<'a> {
    ends: [&'a Value; 2],
    count: usize,
    text_bytes: usize,
}

impl Source<'_> {
    fn find(&self, value: &Value, at: String, found: &mut Vec<String>) {
        let holds = |row: &Value, item: &Value| {
            row == item || row.as_object().is_some_and(|fields| fields.values().any(|field| field == item))
        };
        let is_source = match value {
            Value::Array(rows) => {
                rows.len() >= self.count
                    && self.ends.iter().all(|item| rows.iter().any(|row| holds(row, item)))
            }
            Value::String(text) => {
                text.len() > SHORT_TEXT_BYTES
                    && self.text_bytes * 2 > text.len()
                    && self.ends.iter().all(|item| item.as_str().is_some_and(|item| text.contains(item)))
            }
            _ => false,
        };
        match value {
            _ if is_source => found.push(at),
            Value::Object(fields) => {
                fields.iter().for_each(|(name, field)| self.find(field, pointer(&at, name), found))
            }
            _ => {}
        }
    }
}

fn pointer(parent: &str, name: &str) -> String {
    format!("{parent}/{}", name.replace('~', "~0").replace('/', "~1"))
}

fn leave_out(value: &mut Value, pointers: &[String]) {
    for pointer in pointers {
        if let Some(list) = value.pointer_mut(pointer) {
            *list = LEFT_OUT.into();
        }
    }
}

impl Needs {
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty()
    }

    pub(crate) fn has(&self, step: &str) -> bool {
        self.outputs.contains_key(step)
    }

    /// The hash of its JSON.
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| digest(&serde_json::to_vec(&self.outputs).unwrap_or_default()))
    }

    /// Templates are the file's own words, so they see all of it.
    pub(crate) fn for_templates(&self) -> minijinja::Value {
        self.for_templates.get_or_init(|| crate::template::view(&self.outputs)).clone()
    }

    pub(crate) fn shown(&self, hidden: &Vec<String>) -> Arc<ShownNeeds> {
        self.shown.get(hidden, || {
            let mut all = Value::Object(self.outputs.clone());
            leave_out(&mut all, hidden);
            let (files, hash) = (File::within(&all), digest(all.to_string().as_bytes()));
            let outputs = all.as_object_mut().map(std::mem::take).unwrap_or_default();
            let outputs = outputs.into_iter().filter(|(_, value)| *value != LEFT_OUT).map(|(step, value)| {
                let text = to_text(&value).into_owned();
                let preview = text::preview(&text, &step);
                (step, ShownOutput { value, text, preview })
            });
            ShownNeeds { outputs: outputs.collect(), files, hash }
        })
    }
}

impl FromIterator<(String, Value)> for Needs {
    fn from_iter<T: IntoIterator<Item = (String, Value)>>(outputs: T) -> Self {
        Needs { outputs: outputs.into_iter().collect(), ..Needs::default() }
    }
}

impl PartialEq for Needs {
    fn eq(&self, other: &Self) -> bool {
        self.hash() == other.hash()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn hidden(items: Value, request: Value) -> Vec<String> {
        let mut hidden = Hidden::default();
        hidden.hide_list(items.as_array().unwrap(), &request, &Needs::default());
        hidden.in_request
    }

    #[test]
    fn only_what_the_items_come_from_is_hidden() {
        let request =
            json!({"tone": "dry", "tags": ["x", "y"], "a/b": {"rows": [{"id": 1}, {"id": 2}, {"id": 3}]}});
        assert_eq!(hidden(json!([{"id": 1}, {"id": 3}]), request.clone()), ["/a~1b/rows"]);
        assert_eq!(hidden(json!([1, 2, 3]), request.clone()), ["/a~1b/rows"]);
        assert_eq!(hidden(json!(["x", "z"]), request), [""; 0]);

        let lines: Vec<_> = (0..500).map(|n| format!("line {n}")).collect();
        assert_eq!(hidden(json!(lines), lines.join("\n").into()), [""]);
        assert_eq!(hidden(json!(lines[..2]), lines.join("\n").into()), [""; 0]);
    }
}
