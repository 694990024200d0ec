//! The outputs that a task receives from the steps that it needs, and which parts of its inputs are hidden from it.
//! Both are stored in the task's assignment.

use crate::data::file::FileRef;
use crate::data::id::digest;
use crate::data::memo::Memo;
use crate::data::template::to_template_value;
use crate::data::value::to_text;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::sync::{Arc, OnceLock};

const LEFT_OUT: &str = "[Left out: the list that this task's item comes from.]";

/// A value that a step's items are only computed from stays visible, unless it is longer than this.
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
    /// Cached by the list of hidden parts.
    #[serde(skip)]
    shown: Memo<Vec<String>, ShownNeeds>,
}

/// The outputs of the steps that a task depends on (its `needs`), as it is shown them, with the hidden parts left out.
pub(crate) struct ShownNeeds {
    pub(crate) outputs: IndexMap<String, ShownOutput>,
    pub(crate) files: Vec<FileRef>,
    /// A hash of what is shown, by which a retry tells whether the inputs have changed.
    pub(crate) hash: String,
}

/// One needed output, as a task is shown it.
pub(crate) struct ShownOutput {
    pub(crate) value: Value,
    pub(crate) text: String,
}

/// The parts of the request and of the needs that a task is not shown, as JSON pointers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HiddenInputs {
    /// Whether the whole request is hidden, because an `isolated` agent delegated the task.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub in_request: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub in_needs: Vec<String>,
    /// Whether the task may still read the hidden parts by handle. It may if its item is only computed from
    /// them, and so may lack something.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_readable: bool,
}

impl HiddenInputs {
    pub(crate) fn is_nothing(&self) -> bool {
        *self == HiddenInputs::default()
    }

    /// Hides the values that `items` come from. `read` holds the values that the step's `for_each` reads.
    /// Returns whether the items are themselves entries of a list that is now hidden.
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
            .flat_map(|value| find_values(value, String::new(), &has_items))
            .map(|(_, list)| list)
            .collect();
        let is_exact = !lists.is_empty();
        let sources = if is_exact {
            lists
        } else {
            read.iter().filter(|value| to_text(value).len() > SHORT_BYTES).collect()
        };
        let find = |value, at| {
            find_values(value, at, &|value| sources.contains(&value)).into_iter().map(|(at, _)| at)
        };
        let before = self.in_request.len();
        self.in_request.extend(find(request, String::new()));
        self.in_needs
            .extend(needs.outputs.iter().flat_map(|(step, output)| find(output, json_pointer("", step))));
        let has_hidden = self.in_request.len() > before || !self.in_needs.is_empty();
        self.is_readable |= has_hidden && !is_exact;
        has_hidden && is_exact
    }
}

/// The outermost values in `value` that are wanted, each with its pointer.
fn find_values<'a>(
    value: &'a Value,
    at: String,
    is_wanted: &dyn Fn(&Value) -> bool,
) -> Vec<(String, &'a Value)> {
    let within = |name: &str, inner| find_values(inner, json_pointer(&at, name), is_wanted);
    match value {
        _ if is_wanted(value) => vec![(at, value)],
        Value::Object(fields) => fields.iter().flat_map(|(name, field)| within(name, field)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(n, item)| within(&n.to_string(), item)).collect()
        }
        _ => Vec::new(),
    }
}

/// Appends `name` to the JSON pointer `parent`.
pub(crate) fn json_pointer(parent: &str, name: &str) -> String {
    format!("{parent}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// Replaces the values at `pointers` with a note that they are hidden.
pub(crate) fn leave_out(value: &mut Value, pointers: &[String]) {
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

    /// The outputs with nothing hidden. Templates are written by the cluster's author, so they may read
    /// everything.
    pub(crate) fn for_templates(&self) -> minijinja::Value {
        self.for_templates.get_or_init(|| to_template_value(&self.outputs)).clone()
    }

    /// The outputs without the parts that the pointers in `hidden` name.
    pub(crate) fn shown(&self, hidden: &Vec<String>) -> Arc<ShownNeeds> {
        self.shown.get(hidden, || {
            let mut all = Value::Object(self.outputs.clone());
            leave_out(&mut all, hidden);
            let files = FileRef::within(&all);
            let hash = digest(all.to_string().as_bytes());
            let outputs = all.as_object_mut().map(std::mem::take).unwrap_or_default();
            let outputs = outputs.into_iter().map(|(step, value)| {
                let text = to_text(&value).into_owned();
                (step, ShownOutput { value, text })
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
        let mut hidden = HiddenInputs::default();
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
