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
/// The handle of the whole request.
pub(crate) const REQUEST: &str = "request";
/// What a step's items are only worked out from stays in view, unless it is longer than this.
const SHORT_BYTES: usize = 1_000;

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
    /// The item does not stand for all of its part of that, so the task may read it by handle.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_readable: bool,
}

pub(crate) struct View {
    pub(crate) request: Arc<Request>,
    pub(crate) needs: Arc<ShownNeeds>,
    /// With nothing left out, if the task may read that.
    whole: Option<Box<View>>,
}

impl View {
    pub(crate) fn of(assignment: &Assignment, is_isolated: bool, whole: &Request) -> View {
        let hidden = &assignment.hidden;
        let nothing = Vec::new();
        let without = |in_request: &Vec<String>, in_needs| {
            let request = if is_isolated || hidden.isolated {
                Arc::new(Request { today: whole.today.clone(), ..Request::default() })
            } else {
                whole.shown.get(in_request, || {
                    let mut request = whole.clone();
                    leave_out(&mut request.input, in_request);
                    request
                })
            };
            View { request, needs: assignment.needs.shown(in_needs), whole: None }
        };
        let is_readable = hidden.is_readable && !(is_isolated && hidden.in_needs.is_empty());
        let all = is_readable.then(|| Box::new(without(&nothing, &nothing)));
        View { whole: all, ..without(&hidden.in_request, &hidden.in_needs) }
    }

    /// All that the task is shown or can read by handle.
    pub(crate) fn readable(&self) -> &View {
        self.whole.as_deref().unwrap_or(self)
    }

    pub(crate) fn can_read_whole(&self) -> bool {
        self.whole.is_some()
    }

    /// Whether something in it is shown only as a preview.
    pub(crate) fn has_previews(&self) -> bool {
        let mut attached = self.request.attachments.iter().filter_map(|it| it.text.as_deref());
        self.can_read_whole()
            || attached.any(text::is_long)
            || self.needs.outputs.values().any(|output| output.preview.is_some())
    }
}

impl Hidden {
    pub(crate) fn is_nothing(&self) -> bool {
        *self == Hidden::default()
    }

    /// Adds the places where `items` come from. `read` are the values that the step's `for_each` reads. Returns
    /// whether the items are themselves entries of a list that is now hidden.
    pub(crate) fn hide_list(
        &mut self,
        items: &[Value],
        read: &[Value],
        request: &Value,
        needs: &Needs,
    ) -> bool {
        let (Some(first), Some(last)) = (items.first(), items.last()) else { return false };
        let has_items =
            |value: &Value| value.as_array().is_some_and(|rows| rows.contains(first) && rows.contains(last));
        let lists: Vec<_> = read
            .iter()
            .flat_map(|value| places(value, String::new(), &has_items))
            .map(|(_, it)| it)
            .collect();
        let is_exact = !lists.is_empty();
        let sources =
            if is_exact { lists } else { read.iter().filter(|it| to_text(it).len() > SHORT_BYTES).collect() };
        let find =
            |value, at| places(value, at, &|value| sources.contains(&value)).into_iter().map(|(at, _)| at);
        let before = self.in_request.len();
        self.in_request.extend(find(request, String::new()));
        self.in_needs.extend(needs.outputs.iter().flat_map(|(step, output)| find(output, pointer("", step))));
        let has_hidden = self.in_request.len() > before || !self.in_needs.is_empty();
        self.is_readable |= has_hidden && !is_exact;
        has_hidden && is_exact
    }
}

/// The outermost values in `value` that are wanted, each with its pointer.
fn places<'a>(value: &'a Value, at: String, is_wanted: &dyn Fn(&Value) -> bool) -> Vec<(String, &'a Value)> {
    let within = |name: &str, inner| places(inner, pointer(&at, name), is_wanted);
    match value {
        _ if is_wanted(value) => vec![(at, value)],
        Value::Object(fields) => fields.iter().flat_map(|(name, field)| within(name, field)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(n, item)| within(&n.to_string(), item)).collect()
        }
        _ => Vec::new(),
    }
}

pub(crate) fn pointer(parent: &str, name: &str) -> String {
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

    pub(crate) fn get(&self, step: &str) -> Option<&Value> {
        self.outputs.get(step)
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
            let outputs = outputs.into_iter().map(|(step, value)| {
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

    /// The pointers, and whether they can be read by handle.
    fn hidden(items: Value, read: &Value, request: &Value) -> (Vec<String>, bool) {
        let mut hidden = Hidden::default();
        hidden.hide_list(items.as_array().unwrap(), std::slice::from_ref(read), request, &Needs::default());
        (hidden.in_request, hidden.is_readable)
    }

    #[test]
    fn only_what_the_items_come_from_is_hidden() {
        let request = json!({"ids": [1, 3], "a/b": [{"rows": [{"id": 1}, {"id": 2}, {"id": 3}]}]});
        let sheets = &request["a/b"];
        assert_eq!(
            hidden(json!([{"id": 1}, {"id": 3}]), sheets, &request),
            (vec!["/a~1b/0/rows".into()], false)
        );
        assert_eq!(hidden(json!([1, 3]), &request["ids"], &request), (vec!["/ids".into()], false));
        assert_eq!(hidden(json!([1, 2, 3]), sheets, &request), (vec![], false));
    }

    #[test]
    fn a_long_value_that_the_items_are_worked_out_from_is_hidden_and_can_be_read() {
        let request = json!({"rows": vec!["a row"; 500]});
        assert_eq!(hidden(json!([0, 1]), &request["rows"], &request), (vec!["/rows".into()], true));
    }
}
