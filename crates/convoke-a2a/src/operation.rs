//! The server's side of A2A: decoding a request in any dialect to an [`Operation`], and encoding its result.

use crate::dialect::{Binding, Dialect, Method, Version};
use crate::protocol_error::{ProtocolError, ProtocolErrorKind};
use crate::v03::{ObjectKind, normalize_state};
use crate::wire::{Hook, SendMessageRequest, Task, TaskState, Update};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// A client's request, decoded and validated. A bare `String` is the id of a task.
pub enum Operation {
    Send {
        request: Box<SendMessageRequest>,
        streams: bool,
    },
    Get {
        task: String,
        history: Option<u32>,
    },
    List(ListTasksRequest),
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
pub struct ListTasksRequest {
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
pub struct TaskPage {
    pub tasks: Vec<Task>,
    pub next_page_token: String,
    pub page_size: u32,
    pub total_size: i64,
}

/// The result of an [`Operation`], before it is encoded for a dialect.
pub enum OperationResult {
    Update(Update),
    Task(Task),
    Page(TaskPage),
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
    fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ProtocolError> {
        let normalize = |key: &str| key.replace('_', "").to_lowercase();
        let found = self
            .values
            .iter()
            .find(|(key, value)| normalize(key) == normalize(name) && !value.is_null() && *value != "");
        let Some((_, value)) = found else { return Ok(None) };
        // In a query string, numbers and booleans arrive as text.
        let parsed = T::deserialize(value)
            .or_else(|error| value.as_str().and_then(|text| serde_json::from_str(text).ok()).ok_or(error));
        parsed
            .map(Some)
            .map_err(|error| ProtocolErrorKind::InvalidParams.because(format!("`{name}`: {error}")))
    }

    fn required(&self, name: &str) -> Result<String, ProtocolError> {
        self.optional(name)?
            .ok_or_else(|| ProtocolErrorKind::InvalidParams.because(format!("`{name}` is missing")))
    }

    fn listing(&self) -> Result<ListTasksRequest, ProtocolError> {
        let page_size = self.optional("pageSize")?.unwrap_or(50);
        if !(1..=100).contains(&page_size) {
            return Err(ProtocolErrorKind::InvalidParams.because("`pageSize` is from 1 to 100"));
        }
        let state = match self.optional::<String>("status")? {
            Some(name) => Some(deserialize::<TaskState>(normalize_state(&name).into())?),
            None => None,
        };
        Ok(ListTasksRequest {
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

fn deserialize<T: DeserializeOwned>(value: Value) -> Result<T, ProtocolError> {
    serde_json::from_value(value).map_err(|error| ProtocolErrorKind::InvalidParams.because(error))
}

impl Dialect {
    fn is_v03_rpc(self) -> bool {
        self.version == Version::V03 && self.binding == Binding::Rpc
    }

    /// Decodes and validates a request's parameters.
    pub fn decode_request(
        self,
        method: Method,
        params: Map<String, Value>,
    ) -> Result<Operation, ProtocolError> {
        let params = Params { values: params };
        // In 0.3's JSON-RPC, `id` is always the id of the task.
        let (task_key, hook_key) =
            if self.is_v03_rpc() { ("id", "pushNotificationConfigId") } else { ("taskId", "id") };
        Ok(match method {
            Method::Send | Method::Stream => {
                let request: SendMessageRequest =
                    deserialize(self.upgrade(ObjectKind::Send, params.values.into()))?;
                if request.message.parts.is_empty() || request.message.message_id.is_empty() {
                    return Err(ProtocolErrorKind::InvalidParams
                        .because("a message needs an id and at least one part"));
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
    pub fn encode_result(self, id: &Value, answer: &OperationResult) -> Value {
        let result = match answer {
            OperationResult::Update(update) => self.encode(ObjectKind::Update, update),
            OperationResult::Task(task) => self.encode(ObjectKind::Task, task),
            OperationResult::Page(page) => self.encode(ObjectKind::Page, page),
            OperationResult::Hook(hook) => self.encode_hook(hook),
            OperationResult::Hooks(hooks) if self.is_v03_rpc() => {
                hooks.iter().map(|hook| self.encode_hook(hook)).collect()
            }
            OperationResult::Hooks(hooks) => {
                json!({"configs": hooks.iter().map(|hook| self.encode_hook(hook)).collect::<Value>()})
            }
            OperationResult::Nothing if self.is_v03_rpc() => Value::Null,
            OperationResult::Nothing => json!({}),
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
