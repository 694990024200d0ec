//! Version 0.3, as a rewriting of 1.0's JSON. Its JSON-RPC has tags and lower-case enums, and its HTTP+JSON
//! is the ProtoJSON of an older proto file. What does not fit is left for the typed reader to refuse.

use crate::Binding;
use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

/// Data in 0.3 is an object. The official SDKs mark with this one that only wraps another value.
const WRAPPED: &str = "data_part_compat";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Node {
    Send,
    Configuration,
    Update,
    Page,
    Task,
    StatusUpdate,
    ArtifactUpdate,
    Status,
    Artifact,
    Message,
    Part,
    Hook,
}

/// An update's key in 1.0, and its `kind` in 0.3.
const UPDATES: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("statusUpdate", "status-update"),
    ("artifactUpdate", "artifact-update"),
];

impl Node {
    fn children(self) -> &'static [(&'static str, Node)] {
        use Node::*;
        match self {
            Send => &[("message", Message), ("configuration", Configuration)],
            Configuration => &[("taskPushNotificationConfig", Hook)],
            Update => &[
                ("task", Task),
                ("message", Message),
                ("statusUpdate", StatusUpdate),
                ("artifactUpdate", ArtifactUpdate),
            ],
            Page => &[("tasks", Task)],
            Task => &[("status", Status), ("artifacts", Artifact), ("history", Message)],
            StatusUpdate => &[("status", Status)],
            ArtifactUpdate => &[("artifact", Artifact)],
            Status => &[("message", Message)],
            Artifact | Message => &[("parts", Part)],
            Part | Hook => &[],
        }
    }

    fn each_child(self, fields: &mut Fields, visit: impl Fn(Node, &mut Value)) {
        for (key, child) in self.children() {
            match fields.get_mut(*key) {
                Some(Value::Array(items)) => items.iter_mut().for_each(|item| visit(*child, item)),
                Some(value) => visit(*child, value),
                None => {}
            }
        }
    }
}

fn rename(fields: &mut Fields, from: &str, to: &str) {
    if let Some(value) = fields.remove(from).filter(|value| !value.is_null()) {
        fields.insert(to.into(), value);
    }
}

fn respell(fields: &mut Fields, key: &str, spell: impl Fn(&str) -> String) {
    if let Some(Value::String(text)) = fields.get_mut(key) {
        *text = spell(text);
    }
}

/// A file's keys in 1.0, and in this binding of 0.3.
fn file_keys(binding: Binding) -> [(&'static str, &'static str); 4] {
    let (raw, url) =
        if binding == Binding::Rpc { ("bytes", "uri") } else { ("fileWithBytes", "fileWithUri") };
    [("raw", raw), ("url", url), ("mediaType", "mimeType"), ("filename", "name")]
}

fn hook_key(binding: Binding) -> &'static str {
    if binding == Binding::Rpc { "pushNotificationConfig" } else { "pushNotification" }
}

/// Any spelling of a state, in 1.0's.
pub(crate) fn state(name: &str) -> String {
    let name = name
        .to_uppercase()
        .replace('-', "_")
        .replace("CANCELLED", "CANCELED")
        .replace("UNKNOWN", "UNSPECIFIED");
    format!("TASK_STATE_{}", name.trim_start_matches("TASK_STATE_"))
}

/// From 1.0 to 0.3.
pub(crate) fn lower(node: Node, value: &mut Value, binding: Binding) {
    let Some(fields) = value.as_object_mut() else { return };
    let is_rpc = binding == Binding::Rpc;
    if node == Node::StatusUpdate {
        let state = serde_json::from_value(fields["status"]["state"].clone());
        fields.insert("final".into(), state.is_ok_and(crate::TaskState::is_settled).into());
    }
    node.each_child(fields, |child, value| lower(child, value, binding));
    match node {
        Node::Configuration => {
            let at_once = fields.remove("returnImmediately") == Some(true.into());
            fields.insert("blocking".into(), (!at_once).into());
            rename(fields, "taskPushNotificationConfig", hook_key(binding));
        }
        Node::Update if is_rpc => {
            if let Some((mut inner, kind)) =
                UPDATES.iter().find_map(|(key, kind)| Some((fields.remove(*key)?, *kind)))
            {
                inner["kind"] = kind.into();
                *value = inner;
            }
        }
        Node::Task if is_rpc => drop(fields.insert("kind".into(), "task".into())),
        Node::Status if is_rpc => respell(fields, "state", |name| {
            name.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-")
        }),
        Node::Status => respell(fields, "state", |name| name.replace("CANCELED", "CANCELLED")),
        Node::Message if is_rpc => {
            fields.insert("kind".into(), "message".into());
            respell(fields, "role", |name| name.trim_start_matches("ROLE_").to_lowercase());
        }
        Node::Message => rename(fields, "parts", "content"),
        Node::Part => *fields = lower_part(std::mem::take(fields), binding),
        Node::Hook => {
            fields.remove("taskId");
            if let Some(login) = fields.get_mut("authentication").and_then(Value::as_object_mut) {
                let schemes = json!([login.remove("scheme")]);
                login.insert("schemes".into(), schemes);
            }
        }
        _ => {}
    }
}

fn lower_part(mut fields: Fields, binding: Binding) -> Fields {
    let mut part = Fields::new();
    let (kind, content) = match (fields.remove("text"), fields.remove("data")) {
        (Some(text), _) => ("text", text),
        (_, Some(mut data)) => {
            if !data.is_object() {
                data = json!({"value": data});
                part.insert("metadata".into(), json!({WRAPPED: true}));
            }
            ("data", if binding == Binding::Rpc { data } else { json!({"data": data}) })
        }
        _ => (
            "file",
            file_keys(binding)
                .into_iter()
                .filter_map(|(new, old)| Some((old, fields.remove(new)?)))
                .collect(),
        ),
    };
    part.insert(kind.into(), content);
    part.extend((binding == Binding::Rpc).then(|| ("kind".into(), kind.into())));
    part
}

/// From 0.3 to 1.0.
pub(crate) fn raise(node: Node, value: &mut Value, binding: Binding) {
    let Some(fields) = value.as_object_mut() else { return };
    fields.retain(|_, field| !field.is_null());
    match node {
        Node::Configuration => {
            // ProtoJSON leaves out a false. In JSON-RPC, the SDKs take a missing one as true.
            let blocks =
                fields.remove("blocking").map_or(binding == Binding::Rpc, |blocking| blocking == true);
            fields.insert("returnImmediately".into(), (!blocks).into());
            rename(fields, hook_key(binding), "taskPushNotificationConfig");
        }
        Node::Update if binding == Binding::Rpc => {
            if let Some((key, _)) =
                UPDATES.iter().find(|(_, kind)| fields.get("kind").is_some_and(|tag| tag == kind))
            {
                *fields = Fields::from_iter([((*key).into(), std::mem::take(fields).into())]);
            }
        }
        Node::Status => respell(fields, "state", state),
        Node::Message => {
            rename(fields, "content", "parts");
            respell(fields, "role", |name| {
                format!("ROLE_{}", name.to_uppercase().trim_start_matches("ROLE_"))
            });
        }
        Node::Part => raise_part(fields, binding),
        Node::Hook => {
            if let Some(login) = fields.get_mut("authentication").and_then(Value::as_object_mut) {
                let first = login.get("schemes").and_then(|schemes| schemes.get(0)).cloned();
                login.insert("scheme".into(), first.unwrap_or("Bearer".into()));
            }
        }
        _ => {}
    }
    node.each_child(fields, |child, value| raise(child, value, binding));
}

fn raise_part(fields: &mut Fields, binding: Binding) {
    if let Some(Value::Object(mut file)) = fields.remove("file") {
        file.retain(|_, field| !field.is_null());
        fields.extend(
            file_keys(binding).into_iter().filter_map(|(new, old)| Some((new.into(), file.remove(old)?))),
        );
    }
    let is_wrapped = fields.get("metadata").is_some_and(|metadata| metadata[WRAPPED] == true);
    let wrappers = [(binding == Binding::Rest).then_some("data"), is_wrapped.then_some("value")];
    for key in wrappers.into_iter().flatten() {
        if let Some(data) = fields.get_mut("data") {
            *data = data.get_mut(key).map_or(json!({}), Value::take);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Update;

    #[test]
    fn a_task_survives_both_older_bindings() {
        let parts = json!([
            {"text": "你好"},
            {"data": [1, 2]},
            {"data": {"value": 1}},
            {"raw": "AAE=", "filename": "a.bin", "mediaType": "x/y"},
            {"url": "https://a.example/b"},
        ]);
        let message = json!({"messageId": "m", "role": "ROLE_AGENT", "parts": parts});
        let task = json!({
            "task": {
                "id": "t",
                "contextId": "c",
                "status": {"state": "TASK_STATE_CANCELED", "message": message},
                "artifacts": [{"artifactId": "a", "parts": parts}],
            },
        });
        for (binding, pointer, state) in [
            (Binding::Rpc, "/status/state", "canceled"),
            (Binding::Rest, "/task/status/state", "TASK_STATE_CANCELLED"),
        ] {
            let mut sent = task.clone();
            lower(Node::Update, &mut sent, binding);
            assert_eq!(sent.pointer(pointer).unwrap(), state);
            raise(Node::Update, &mut sent, binding);
            assert_eq!(json!(serde_json::from_value::<Update>(sent).unwrap()), task);
        }
    }
}
