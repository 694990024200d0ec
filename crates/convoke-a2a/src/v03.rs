//! Converts JSON between A2A 1.0 and 0.3, so that the rest of the crate needs only the types of 1.0.
//!
//! The two bindings of 0.3 differ. JSON-RPC has `kind` tags and lower-case enums, and HTTP+JSON is the ProtoJSON
//! of an older proto file. Malformed JSON is passed through, and deserializing it reports the error.

use crate::dialect::{Binding, Dialect, Version};
use crate::wire::TaskState;
use serde::Serialize;
use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

/// In 0.3, a data part must be an object. The official SDKs wrap any other value, and set this key in the metadata.
const WRAPPED_DATA_KEY: &str = "data_part_compat";

/// Which A2A object a JSON value is. That decides how it is converted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ObjectKind {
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

/// For each kind of update, its key in 1.0 and its `kind` tag in 0.3.
const UPDATE_KINDS: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("statusUpdate", "status-update"),
    ("artifactUpdate", "artifact-update"),
];

impl Dialect {
    /// Converts JSON that was received in this dialect to the shape of 1.0.
    pub(crate) fn upgrade(self, object: ObjectKind, mut value: Value) -> Value {
        if self.version == Version::V03 {
            upgrade(object, &mut value, self.binding);
        }
        value
    }

    /// Serializes an object for sending in this dialect.
    pub(crate) fn encode(self, object: ObjectKind, content: &impl Serialize) -> Value {
        let mut value = json!(content);
        if self.version == Version::V03 {
            downgrade(object, &mut value, self.binding);
        }
        value
    }
}

impl ObjectKind {
    /// The fields that hold other A2A objects, by their names in 1.0.
    fn children(self) -> &'static [(&'static str, ObjectKind)] {
        use ObjectKind::*;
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

    fn each_child(self, fields: &mut Fields, visit: impl Fn(ObjectKind, &mut Value)) {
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

fn map_string(fields: &mut Fields, key: &str, convert: impl Fn(&str) -> String) {
    if let Some(Value::String(text)) = fields.get_mut(key) {
        *text = convert(text);
    }
}

/// For each field of a file part, its key in 1.0 and its key in this binding of 0.3.
fn file_keys(binding: Binding) -> [(&'static str, &'static str); 4] {
    let (raw, url) =
        if binding == Binding::Rpc { ("bytes", "uri") } else { ("fileWithBytes", "fileWithUri") };
    [("raw", raw), ("url", url), ("mediaType", "mimeType"), ("filename", "name")]
}

fn hook_key(binding: Binding) -> &'static str {
    if binding == Binding::Rpc { "pushNotificationConfig" } else { "pushNotification" }
}

/// Converts any dialect's name for a task state to the name in 1.0.
pub(crate) fn normalize_state(name: &str) -> String {
    let name = name
        .to_uppercase()
        .replace('-', "_")
        .replace("CANCELLED", "CANCELED")
        .replace("UNKNOWN", "UNSPECIFIED");
    format!("TASK_STATE_{}", name.trim_start_matches("TASK_STATE_"))
}

/// Rewrites an object from 1.0 to 0.3.
fn downgrade(object: ObjectKind, value: &mut Value, binding: Binding) {
    let Some(fields) = value.as_object_mut() else { return };
    let is_rpc = binding == Binding::Rpc;
    if object == ObjectKind::StatusUpdate {
        let state = serde_json::from_value(fields["status"]["state"].clone());
        fields.insert("final".into(), state.is_ok_and(TaskState::is_settled).into());
    }
    object.each_child(fields, |child, value| downgrade(child, value, binding));
    match object {
        ObjectKind::Configuration => {
            let returns_immediately = fields.remove("returnImmediately") == Some(true.into());
            fields.insert("blocking".into(), (!returns_immediately).into());
            rename(fields, "taskPushNotificationConfig", hook_key(binding));
        }
        ObjectKind::Update if is_rpc => {
            if let Some((mut inner, kind)) =
                UPDATE_KINDS.iter().find_map(|(key, kind)| Some((fields.remove(*key)?, *kind)))
            {
                inner["kind"] = kind.into();
                *value = inner;
            }
        }
        ObjectKind::Task if is_rpc => {
            fields.insert("kind".into(), "task".into());
        }
        ObjectKind::Status if is_rpc => map_string(fields, "state", |name| {
            name.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-")
        }),
        ObjectKind::Status => map_string(fields, "state", |name| name.replace("CANCELED", "CANCELLED")),
        ObjectKind::Message if is_rpc => {
            fields.insert("kind".into(), "message".into());
            map_string(fields, "role", |name| name.trim_start_matches("ROLE_").to_lowercase());
        }
        ObjectKind::Message => rename(fields, "parts", "content"),
        ObjectKind::Part => *fields = downgrade_part(std::mem::take(fields), binding),
        ObjectKind::Hook => {
            fields.remove("taskId");
            if let Some(authentication) = fields.get_mut("authentication").and_then(Value::as_object_mut) {
                let schemes = json!([authentication.remove("scheme")]);
                authentication.insert("schemes".into(), schemes);
            }
        }
        _ => {}
    }
}

fn downgrade_part(mut fields: Fields, binding: Binding) -> Fields {
    let mut part = Fields::new();
    let (kind, content) = match (fields.remove("text"), fields.remove("data")) {
        (Some(text), _) => ("text", text),
        (_, Some(mut data)) => {
            if !data.is_object() {
                data = json!({"value": data});
                part.insert("metadata".into(), json!({WRAPPED_DATA_KEY: true}));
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
    if binding == Binding::Rpc {
        part.insert("kind".into(), kind.into());
    }
    part
}

/// Rewrites an object from 0.3 to 1.0.
fn upgrade(object: ObjectKind, value: &mut Value, binding: Binding) {
    let Some(fields) = value.as_object_mut() else { return };
    fields.retain(|_, field| !field.is_null());
    match object {
        ObjectKind::Configuration => {
            // ProtoJSON omits a field that is false. In JSON-RPC, the SDKs treat a missing `blocking` as true.
            let blocks =
                fields.remove("blocking").map_or(binding == Binding::Rpc, |blocking| blocking == true);
            fields.insert("returnImmediately".into(), (!blocks).into());
            rename(fields, hook_key(binding), "taskPushNotificationConfig");
        }
        ObjectKind::Update if binding == Binding::Rpc => {
            if let Some((key, _)) =
                UPDATE_KINDS.iter().find(|(_, kind)| fields.get("kind").is_some_and(|tag| tag == kind))
            {
                *fields = Fields::from_iter([((*key).into(), std::mem::take(fields).into())]);
            }
        }
        ObjectKind::Status => map_string(fields, "state", normalize_state),
        ObjectKind::Message => {
            rename(fields, "content", "parts");
            map_string(fields, "role", |name| {
                format!("ROLE_{}", name.to_uppercase().trim_start_matches("ROLE_"))
            });
        }
        ObjectKind::Part => upgrade_part(fields, binding),
        ObjectKind::Hook => {
            if let Some(authentication) = fields.get_mut("authentication").and_then(Value::as_object_mut) {
                let first = authentication.get("schemes").and_then(|schemes| schemes.get(0)).cloned();
                authentication.insert("scheme".into(), first.unwrap_or("Bearer".into()));
            }
        }
        _ => {}
    }
    object.each_child(fields, |child, value| upgrade(child, value, binding));
}

fn upgrade_part(fields: &mut Fields, binding: Binding) {
    if let Some(Value::Object(mut file)) = fields.remove("file") {
        file.retain(|_, field| !field.is_null());
        fields.extend(
            file_keys(binding).into_iter().filter_map(|(new, old)| Some((new.into(), file.remove(old)?))),
        );
    }
    let is_wrapped = fields.get("metadata").is_some_and(|metadata| metadata[WRAPPED_DATA_KEY] == true);
    if binding == Binding::Rest {
        unwrap_data(fields, "data");
    }
    if is_wrapped {
        unwrap_data(fields, "value");
    }
}

/// Replaces a part's data with the field `key` inside that data.
fn unwrap_data(fields: &mut Fields, key: &str) {
    if let Some(data) = fields.get_mut("data") {
        *data = data.get_mut(key).map_or(json!({}), Value::take);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Update;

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
            downgrade(ObjectKind::Update, &mut sent, binding);
            assert_eq!(sent.pointer(pointer).unwrap(), state);
            upgrade(ObjectKind::Update, &mut sent, binding);
            assert_eq!(json!(serde_json::from_value::<Update>(sent).unwrap()), task);
        }
    }
}
