//! What a server is asked and what it answers, apart from any dialect.

use crate::older::{self, Node, lower, raise};
use crate::{Binding, Dialect, Fault, Hook, Kind, Method, Send, Task, TaskState, Update, Version};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub enum Operation {
    Send {
        request: Box<Send>,
        streams: bool,
    },
    Get {
        task: String,
        history: Option<u32>,
    },
    List(Listing),
    Cancel(String),
    Subscribe(String),
    SetHook(Hook),
    /// Without an `id`, which 0.3 allows, the first.
    GetHook {
        task: String,
        id: Option<String>,
    },
    ListHooks(String),
    DeleteHook {
        task: String,
        id: String,
    },
    ExtendedCard,
}

pub struct Listing {
    pub context: Option<String>,
    pub state: Option<TaskState>,
    pub page_size: u32,
    pub page_token: Option<String>,
    pub history: Option<u32>,
    pub since: Option<jiff::Timestamp>,
    pub with_artifacts: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub tasks: Vec<Task>,
    pub next_page_token: String,
    pub page_size: u32,
    pub total_size: i64,
}

pub enum Answer {
    Update(Update),
    Task(Task),
    Page(Page),
    Hook(Hook),
    Hooks(Vec<Hook>),
    Nothing,
}

/// Parameters from a body or a query, where every value is text.
struct Params(Map<String, Value>);

impl Params {
    fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Fault> {
        let plain = |key: &str| key.replace('_', "").to_lowercase();
        let given =
            self.0.iter().find(|(key, value)| plain(key) == plain(name) && !value.is_null() && *value != "");
        let read = |value: &Value| {
            T::deserialize(value)
                .or_else(|error| value.as_str().and_then(|text| serde_json::from_str(text).ok()).ok_or(error))
        };
        given
            .map(|(_, value)| {
                read(value).map_err(|error| Kind::InvalidParams.because(format!("`{name}`: {error}")))
            })
            .transpose()
    }

    fn text(&self, name: &str) -> Result<String, Fault> {
        self.optional(name)?.ok_or_else(|| Kind::InvalidParams.because(format!("`{name}` is missing")))
    }

    fn listing(&self) -> Result<Listing, Fault> {
        let page_size = self.optional("pageSize")?.unwrap_or(50);
        if !(1..=100).contains(&page_size) {
            return Err(Kind::InvalidParams.because("`pageSize` is from 1 to 100"));
        }
        let state =
            self.optional::<String>("status")?.map(|name| read(older::state(&name).into())).transpose()?;
        Ok(Listing {
            context: self.optional("contextId")?,
            state: state.filter(|state| *state != TaskState::Unspecified),
            page_size,
            page_token: self.optional("pageToken")?,
            history: self.optional("historyLength")?,
            since: self.optional("statusTimestampAfter")?,
            with_artifacts: self.optional("includeArtifacts")?.unwrap_or_default(),
        })
    }
}

fn read<T: DeserializeOwned>(value: Value) -> Result<T, Fault> {
    serde_json::from_value(value).map_err(|error| Kind::InvalidParams.because(error))
}

impl Dialect {
    pub(crate) fn raised(self, node: Node, mut value: Value) -> Value {
        if self.version == Version::V03 {
            raise(node, &mut value, self.binding);
        }
        value
    }

    pub(crate) fn lowered(self, node: Node, what: &impl Serialize) -> Value {
        let mut value = json!(what);
        if self.version == Version::V03 {
            lower(node, &mut value, self.binding);
        }
        value
    }

    pub fn read(self, method: Method, params: Map<String, Value>) -> Result<Operation, Fault> {
        let params = Params(params);
        // In 0.3's JSON-RPC, `id` is always the task's.
        let is_old_rpc = self == Dialect { version: Version::V03, binding: Binding::Rpc };
        let (task_key, hook_key) =
            if is_old_rpc { ("id", "pushNotificationConfigId") } else { ("taskId", "id") };
        Ok(match method {
            Method::Send | Method::Stream => {
                let request: Send = read(self.raised(Node::Send, params.0.into()))?;
                if request.message.parts.is_empty() || request.message.message_id.is_empty() {
                    return Err(Kind::InvalidParams.because("a message needs an id and at least one part"));
                }
                Operation::Send { request: request.into(), streams: method == Method::Stream }
            }
            Method::Get => {
                Operation::Get { task: params.text("id")?, history: params.optional("historyLength")? }
            }
            Method::List => Operation::List(params.listing()?),
            Method::Cancel => Operation::Cancel(params.text("id")?),
            Method::Subscribe => Operation::Subscribe(params.text("id")?),
            Method::SetHook => {
                let (task_id, all) = (params.text("taskId")?, Value::from(params.0));
                let inner = all
                    .pointer("/config/pushNotificationConfig")
                    .or(all.get("pushNotificationConfig"))
                    .unwrap_or(&all);
                Operation::SetHook(Hook { task_id, ..read(self.raised(Node::Hook, inner.clone()))? })
            }
            Method::GetHook => {
                Operation::GetHook { task: params.text(task_key)?, id: params.optional(hook_key)? }
            }
            Method::ListHooks => Operation::ListHooks(params.text(task_key)?),
            Method::DeleteHook => {
                Operation::DeleteHook { task: params.text(task_key)?, id: params.text(hook_key)? }
            }
            Method::ExtendedCard => Operation::ExtendedCard,
        })
    }

    /// The body of a reply, or of one event. `id` is the JSON-RPC request's.
    pub fn write(self, id: &Value, answer: &Answer) -> Value {
        let is_old_rpc = self == Dialect { version: Version::V03, binding: Binding::Rpc };
        let result = match answer {
            Answer::Update(update) => self.lowered(Node::Update, update),
            Answer::Task(task) => self.lowered(Node::Task, task),
            Answer::Page(page) => self.lowered(Node::Page, page),
            Answer::Hook(hook) => self.hook(hook),
            Answer::Hooks(hooks) if is_old_rpc => hooks.iter().map(|hook| self.hook(hook)).collect(),
            Answer::Hooks(hooks) => {
                json!({"configs": hooks.iter().map(|hook| self.hook(hook)).collect::<Value>()})
            }
            Answer::Nothing if is_old_rpc => Value::Null,
            Answer::Nothing => json!({}),
        };
        if self.binding == Binding::Rpc {
            json!({"jsonrpc": "2.0", "id": id, "result": result})
        } else {
            result
        }
    }

    fn hook(self, hook: &Hook) -> Value {
        let config = self.lowered(Node::Hook, hook);
        match (self.version, self.binding) {
            (Version::V1, _) => config,
            (_, Binding::Rpc) => json!({"taskId": hook.task_id, "pushNotificationConfig": config}),
            (_, Binding::Rest) => {
                json!({
                    "name": format!("tasks/{}/pushNotificationConfigs/{}", hook.task_id, hook.id),
                    "pushNotificationConfig": config,
                })
            }
        }
    }
}

impl Version {
    /// What a webhook is sent: in 1.0 an event, and in 0.3 the whole task.
    pub fn notification(self, update: &Update, task: &Task) -> Option<Value> {
        match (self, update) {
            (Version::V1, _) => Some(json!(update)),
            (Version::V03, Update::ArtifactUpdate { .. }) => None,
            (Version::V03, _) => {
                Some(Dialect { version: self, binding: Binding::Rpc }.lowered(Node::Task, task))
            }
        }
    }
}
