//! The server's side of A2A: decoding a request in any dialect to an [`Operation`], and encoding its result.

use crate::dialect::{Binding, Dialect, Method, Version};
use crate::fault::{Fault, Kind};
use crate::older::{ObjectKind, normalize_state};
use crate::wire::{Hook, Send, Task, TaskState, Update};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// A client's request, decoded and validated. A bare `String` is the id of a task.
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
    /// Version 0.3 allows a request with no `id`, which means the task's first webhook.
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

/// The filters and the paging of a request to list tasks.
#[deprecated(note = "rename:ListTasksRequest")]
pub struct Listing {
    pub context: Option<String>,
    pub state: Option<TaskState>,
    pub page_size: u32,
    pub page_token: Option<String>,
    pub history: Option<u32>,
    pub since: Option<jiff::Timestamp>,
    pub with_artifacts: bool,
}

/// One page of a list of tasks.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[deprecated(note = "rename:TaskPage")]
pub struct Page {
    pub tasks: Vec<Task>,
    pub next_page_token: String,
    pub page_size: u32,
    pub total_size: i64,
}

/// The result of an [`Operation`], before it is encoded for a dialect.
#[deprecated(note = "rename:OperationResult")]
pub enum Answer {
    Update(Update),
    Task(Task),
    Page(Page),
    Hook(Hook),
    Hooks(Vec<Hook>),
    Nothing,
}

/// A request's parameters, from its body or from its query string.
struct Params {
    values: Map<String, Value>,
}

impl Params {
    /// Reads a parameter by its name in camel case or snake case. A null or an empty string counts as absent.
    fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Fault> {
        let normalize = |key: &str| key.replace('_', "").to_lowercase();
        let found = self
            .values
            .iter()
            .find(|(key, value)| normalize(key) == normalize(name) && !value.is_null() && *value != "");
        let Some((_, value)) = found else { return Ok(None) };
        // In a query string, numbers and booleans arrive as text.
        let parsed = T::deserialize(value)
            .or_else(|error| value.as_str().and_then(|text| serde_json::from_str(text).ok()).ok_or(error));
        parsed.map(Some).map_err(|error| Kind::InvalidParams.because(format!("`{name}`: {error}")))
    }

    fn required(&self, name: &str) -> Result<String, Fault> {
        self.optional(name)?.ok_or_else(|| Kind::InvalidParams.because(format!("`{name}` is missing")))
    }

    fn listing(&self) -> Result<Listing, Fault> {
        let page_size = self.optional("pageSize")?.unwrap_or(50);
        if !(1..=100).contains(&page_size) {
            return Err(Kind::InvalidParams.because("`pageSize` is from 1 to 100"));
        }
        let state = match self.optional::<String>("status")? {
            Some(name) => Some(deserialize::<TaskState>(normalize_state(&name).into())?),
            None => None,
        };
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

fn deserialize<T: DeserializeOwned>(value: Value) -> Result<T, Fault> {
    serde_json::from_value(value).map_err(|error| Kind::InvalidParams.because(error))
}

impl Dialect {
    fn is_v03_rpc(self) -> bool {
        self.version == Version::V03 && self.binding == Binding::Rpc
    }

    /// Decodes and validates a request's parameters.
    #[deprecated(note = "rename:decode_request")]
    pub fn read(self, method: Method, params: Map<String, Value>) -> Result<Operation, Fault> {
        let params = Params { values: params };
        // In 0.3's JSON-RPC, `id` is always the id of the task.
        let (task_key, hook_key) =
            if self.is_v03_rpc() { ("id", "pushNotificationConfigId") } else { ("taskId", "id") };
        Ok(match method {
            Method::Send | Method::Stream => {
                let request: Send = deserialize(self.upgrade(ObjectKind::Send, params.values.into()))?;
                if request.message.parts.is_empty() || request.message.message_id.is_empty() {
                    return Err(Kind::InvalidParams.because("a message needs an id and at least one part"));
                }
                Operation::Send { request: request.into(), streams: method == Method::Stream }
            }
            Method::Get => {
                Operation::Get { task: params.required("id")?, history: params.optional("historyLength")? }
            }
            Method::List => Operation::List(params.listing()?),
            Method::Cancel => Operation::Cancel(params.required("id")?),
            Method::Subscribe => Operation::Subscribe(params.required("id")?),
            Method::SetHook => {
                let task_id = params.required("taskId")?;
                let all = Value::from(params.values);
                // Version 0.3 nests the configuration, and each of its bindings does so differently.
                let inner = all
                    .pointer("/config/pushNotificationConfig")
                    .or(all.get("pushNotificationConfig"))
                    .unwrap_or(&all);
                Operation::SetHook(Hook {
                    task_id,
                    ..deserialize(self.upgrade(ObjectKind::Hook, inner.clone()))?
                })
            }
            Method::GetHook => {
                Operation::GetHook { task: params.required(task_key)?, id: params.optional(hook_key)? }
            }
            Method::ListHooks => Operation::ListHooks(params.required(task_key)?),
            Method::DeleteHook => {
                Operation::DeleteHook { task: params.required(task_key)?, id: params.required(hook_key)? }
            }
            Method::ExtendedCard => Operation::ExtendedCard,
        })
    }

    /// Encodes the body of a reply, or of one event of a stream. `id` is the id of the JSON-RPC request.
    #[deprecated(note = "rename:encode_result")]
    pub fn write(self, id: &Value, answer: &Answer) -> Value {
        let result = match answer {
            Answer::Update(update) => self.encode(ObjectKind::Update, update),
            Answer::Task(task) => self.encode(ObjectKind::Task, task),
            Answer::Page(page) => self.encode(ObjectKind::Page, page),
            Answer::Hook(hook) => self.encode_hook(hook),
            Answer::Hooks(hooks) if self.is_v03_rpc() => {
                hooks.iter().map(|hook| self.encode_hook(hook)).collect()
            }
            Answer::Hooks(hooks) => {
                json!({"configs": hooks.iter().map(|hook| self.encode_hook(hook)).collect::<Value>()})
            }
            Answer::Nothing if self.is_v03_rpc() => Value::Null,
            Answer::Nothing => json!({}),
        };
        if self.binding == Binding::Rpc {
            json!({"jsonrpc": "2.0", "id": id, "result": result})
        } else {
            result
        }
    }

    fn encode_hook(self, hook: &Hook) -> Value {
        let config = self.encode(ObjectKind::Hook, hook);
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
    /// The body to post to a webhook, if any. Version 1.0 posts each update, and 0.3 posts the whole task.
    pub fn notification(self, update: &Update, task: &Task) -> Option<Value> {
        match (self, update) {
            (Version::V1, _) => Some(json!(update)),
            (Version::V03, Update::ArtifactUpdate { .. }) => None,
            (Version::V03, _) => {
                Some(Dialect { version: self, binding: Binding::Rpc }.encode(ObjectKind::Task, task))
            }
        }
    }
}
