//! The client for one remote agent. It sends messages, follows tasks and cancels them, and fails over between the
//! agent's addresses.

use crate::card::AgentCard;
use crate::client_error::{ClientError, ConnectError};
use crate::dialect::{Dialect, Method};
use crate::endpoint::{Endpoint, Origin, is_this_machine};
use crate::v03::ObjectKind;
use crate::wire::{Configuration, Message, SendMessageRequest, Status, Task, TaskState, Update};
use crate::{ANSWERS_KEY, HOPS_KEY};
use convoke_core::config::settings::RemoteAgentSettings;
use convoke_core::digest;
use convoke_core::journal::remote::RemoteTaskHandle;
use futures::future::{BoxFuture, join_all};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, Identity, redirect};
use serde_json::{Map, json};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use tokio::sync::Mutex;
use url::Url;

/// How long an address is skipped after it fails.
const FAILURE_TTL: Duration = Duration::from_secs(5);
/// How long a card is cached.
const CARD_TTL: Duration = Duration::from_secs(300);
/// The time limit for one read of a task, for one stream, and for retrying an answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(25);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_REDIRECTS: usize = 5;

/// A remote task as it was last read, with the handle to store for the next request. A reply that is a plain
/// message is presented as a completed task with no id.
pub struct TaskSnapshot {
    pub handle: RemoteTaskHandle,
    pub task: Task,
}

/// The result of checking one of an agent's addresses.
pub struct AddressProbe {
    pub address: String,
    /// The dialect that the client would use there.
    pub result: Result<Dialect, ClientError>,
}

/// A client for one remote agent, which may have several addresses. It connects on first use.
pub struct RemoteAgent {
    settings: RemoteAgentSettings,
    addresses: Vec<Address>,
    client: OnceLock<Result<Client, ConnectError>>,
}

struct Address {
    url: Url,
    /// This stays locked while the card is fetched, so that concurrent runs share one request.
    discovery: Mutex<Option<Discovery>>,
}

/// The latest attempt to use an address: its endpoint, or the reason that it failed.
struct Discovery {
    time: Instant,
    result: Result<Arc<Endpoint>, ConnectError>,
}

/// An address that was tried and could not be used.
struct AddressFailure {
    address: String,
    reason: String,
}

impl Address {
    /// The URL without its credentials and query. The name is stored in the journal, and those may hold secrets.
    fn name(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'))
    }

    async fn has_failed(&self) -> bool {
        self.discovery.lock().await.as_ref().is_some_and(|discovery| discovery.result.is_err())
    }

    /// Records a failure, unless one is recorded already. That one keeps its time, so that the address is retried.
    async fn record_first_failure(&self, reason: &str) {
        let mut discovery = self.discovery.lock().await;
        if discovery.as_ref().is_some_and(|discovery| discovery.result.is_ok()) {
            *discovery = Some(Discovery::failed(reason));
        }
    }
}

impl Discovery {
    fn failed(reason: &str) -> Discovery {
        Discovery { time: Instant::now(), result: Err(ConnectError(reason.into())) }
    }

    fn is_expired(&self) -> bool {
        let ttl = if self.result.is_ok() { CARD_TTL } else { FAILURE_TTL };
        self.time.elapsed() >= ttl
    }
}

impl RemoteAgent {
    pub fn new(settings: RemoteAgentSettings) -> RemoteAgent {
        let addresses = settings
            .urls
            .iter()
            .filter_map(|url| Some(Address { url: url.parse().ok()?, discovery: Mutex::default() }))
            .collect();
        RemoteAgent { settings, addresses, client: OnceLock::new() }
    }

    pub fn settings(&self) -> &RemoteAgentSettings {
        &self.settings
    }

    fn build_client(&self) -> Result<Client, ConnectError> {
        if let Some(why) = &self.settings.unusable {
            return Err(ConnectError(format!("cannot be used: {why}")));
        }
        let same_origin = redirect::Policy::custom(|attempt| {
            let previous = attempt.previous();
            if previous.len() < MAX_REDIRECTS
                && previous.iter().all(|url| url.origin() == attempt.url().origin())
            {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        // Idle connections are closed early. A send over one that the agent had just closed would have an unknown
        // outcome.
        let mut builder = Client::builder()
            .default_headers(self.default_headers()?)
            .redirect(same_origin)
            .connect_timeout(Duration::from_secs(5))
            .pool_idle_timeout(Duration::from_secs(2));
        if self.addresses.iter().all(|address| is_this_machine(&address.url)) {
            builder = builder.no_proxy();
        }
        if let Some(path) = &self.settings.ca {
            let certificates = Certificate::from_pem_bundle(&read_pem_file(path)?)
                .map_err(|_| ConnectError("has a `ca` that is not a PEM certificate".into()))?;
            builder = builder.tls_certs_only(certificates);
        }
        if let Some(path) = &self.settings.client_cert {
            let identity = Identity::from_pem(&read_pem_file(path)?).map_err(|_| {
                ConnectError("has a `client_cert` that is not a PEM certificate with its key".into())
            })?;
            builder = builder.identity(identity);
        }
        builder.build().map_err(|error| ConnectError(format!("cannot be called: {error}")))
    }

    /// The token and the configured headers. A configured `Authorization` header replaces the token.
    fn default_headers(&self) -> Result<HeaderMap, ConnectError> {
        let token =
            self.settings.token.iter().map(|token| (AUTHORIZATION.as_str(), format!("Bearer {token}")));
        let configured = self.settings.headers.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let mut headers = HeaderMap::new();
        for (name, value) in token.chain(configured) {
            let (Ok(key), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
                return Err(ConnectError(format!(
                    "has a character in its header `{name}` that HTTP does not allow"
                )));
            };
            headers.insert(key, value);
        }
        Ok(headers)
    }

    /// Returns the endpoint at an address. It fetches the card if the cached result has expired, or if `refresh`
    /// is set.
    fn endpoint<'a>(
        &'a self,
        address: &'a Address,
        refresh: bool,
    ) -> BoxFuture<'a, Result<Arc<Endpoint>, ConnectError>> {
        Box::pin(async move {
            let requested_at = Instant::now();
            let mut discovery = address.discovery.lock().await;
            if let Some(cached) = discovery.as_ref() {
                let was_fetched_meanwhile = cached.time > requested_at;
                let is_usable = !refresh && !cached.is_expired();
                if was_fetched_meanwhile || is_usable {
                    return cached.result.clone();
                }
            }
            let client = self.client.get_or_init(|| self.build_client()).clone()?;
            let result = Endpoint::discover(&client, &address.url, &self.settings.allow).await.map(Arc::new);
            *discovery = Some(Discovery { time: Instant::now(), result: result.clone() });
            result
        })
    }

    /// Applies `read` to the card of the first address that has one.
    pub async fn card<T>(&self, read: impl FnOnce(&AgentCard) -> T) -> Result<T, ClientError> {
        let mut failures = Vec::new();
        for address in &self.addresses {
            match self.endpoint(address, false).await {
                Ok(endpoint) => return Ok(read(&endpoint.card)),
                Err(ConnectError(reason)) => {
                    failures.push(AddressFailure { address: address.name(), reason })
                }
            }
        }
        Err(ClientError::Unreachable(self.describe_failures(&failures)))
    }

    /// The message for a request that no address accepted.
    fn describe_failures(&self, failures: &[AddressFailure]) -> String {
        if let Some(why) = &self.settings.unusable {
            return format!("cannot be used: {why}");
        }
        let descriptions: Vec<_> = failures
            .iter()
            .map(|AddressFailure { address, reason }| format!("at {address} {reason}"))
            .collect();
        descriptions.join("; and ")
    }

    /// Checks all addresses concurrently.
    pub fn probe(&self) -> BoxFuture<'_, Vec<AddressProbe>> {
        Box::pin(async move {
            let mut probes = Vec::new();
            for address in &self.addresses {
                probes.push(async move {
                    AddressProbe { address: address.name(), result: self.probe_address(address).await }
                });
            }
            join_all(probes).await
        })
    }

    /// Fetches the card again. A card needs no token, so this also requests a task that does not exist, which
    /// shows whether the agent accepts our token.
    async fn probe_address(&self, address: &Address) -> Result<Dialect, ClientError> {
        let endpoint = self.endpoint(address, true).await?;
        let params = json!({"id": "convoke-probe"});
        match endpoint.call::<Task>(Method::Get, params, None, REQUEST_TIMEOUT).await {
            Err(error) if error.is_auth_failure() => Err(error),
            Err(ClientError::Unreachable(reason)) => {
                *address.discovery.lock().await = Some(Discovery::failed(&reason));
                Err(ClientError::Unreachable(reason))
            }
            _ => Ok(endpoint.card.dialect),
        }
    }

    /// The address that has the task. If the cluster file no longer lists it, the agent is assumed to have moved to
    /// its first address.
    fn address_of(&self, handle: &RemoteTaskHandle) -> Option<&Address> {
        self.addresses.iter().find(|address| address.name() == handle.address).or(self.addresses.first())
    }

    /// Sends a message. A new conversation goes to the first address that accepts it. A message that `follows` an
    /// earlier one goes to the same address as that one.
    pub fn send<'a>(
        &'a self,
        message: Message,
        follows: Option<&'a RemoteTaskHandle>,
        origin: &'a Origin,
    ) -> BoxFuture<'a, Result<TaskSnapshot, ClientError>> {
        Box::pin(async move {
            let Some(handle) = follows.filter(|handle| handle.task.is_some()) else {
                return self.deliver(message, follows, origin).await;
            };
            let started = Instant::now();
            loop {
                match self.answer(message.clone(), handle, origin).await {
                    Err(ClientError::Unreachable(_)) if started.elapsed() < REQUEST_TIMEOUT => {
                        tokio::time::sleep(MAX_POLL_INTERVAL).await
                    }
                    result => return result,
                }
            }
        })
    }

    /// Sends an answer, but only if the task is still asking the same question. If it is not, or if the agent
    /// rejects the answer, this returns the task's current state.
    async fn answer(
        &self,
        mut message: Message,
        handle: &RemoteTaskHandle,
        origin: &Origin,
    ) -> Result<TaskSnapshot, ClientError> {
        let current = self.get(handle).await.map_err(as_not_sent)?;
        if !current.still_asks(handle) {
            return Ok(current);
        }
        let question = current.task.status.message;
        message.metadata =
            question.map(|question| Map::from_iter([(ANSWERS_KEY.into(), question.message_id.into())]));
        match self.deliver(message, Some(handle), origin).await {
            Err(ClientError::Refused { message: why, .. }) => {
                let mut current = self.get(handle).await.map_err(as_not_sent)?;
                let status = &mut current.task.status;
                if status.state.is_asking()
                    && let Some(question) = &mut status.message
                {
                    let note = format!("The last answer was not taken: the agent {why}");
                    question.parts.push(json!(note).into());
                }
                Ok(current)
            }
            result => result,
        }
    }

    /// Tries the candidate addresses in order, until one accepts the message.
    async fn deliver(
        &self,
        mut message: Message,
        follows: Option<&RemoteTaskHandle>,
        origin: &Origin,
    ) -> Result<TaskSnapshot, ClientError> {
        let addresses: Vec<&Address> = match follows {
            Some(handle) => {
                message.task_id.clone_from(&handle.task);
                message.context_id.clone_from(&handle.context);
                self.address_of(handle).into_iter().collect()
            }
            None => {
                message.task_id = None;
                self.addresses.iter().collect()
            }
        };
        message.metadata.get_or_insert_default().insert(HOPS_KEY.into(), origin.hops.into());
        let configuration = Configuration { return_immediately: true, ..Configuration::default() };
        let request = SendMessageRequest { message, configuration: Some(configuration) };

        let mut failures = Vec::new();
        for (index, address) in addresses.iter().enumerate() {
            // The last address is tried even if it has just failed, because there is no other.
            let refresh = index + 1 == addresses.len() && address.has_failed().await;
            match self.send_to(address, refresh, &request, origin).await {
                Ok(task) => {
                    let handle =
                        RemoteTaskHandle { address: address.name(), ..follows.cloned().unwrap_or_default() };
                    return Ok(TaskSnapshot::new(&handle, task));
                }
                Err(ClientError::Unreachable(reason)) => {
                    address.record_first_failure(&reason).await;
                    failures.push(AddressFailure { address: address.name(), reason });
                }
                Err(error) => return Err(error),
            }
        }
        Err(ClientError::Unreachable(self.describe_failures(&failures)))
    }

    async fn send_to(
        &self,
        address: &Address,
        refresh: bool,
        request: &SendMessageRequest,
        origin: &Origin,
    ) -> Result<Task, ClientError> {
        let endpoint = self.endpoint(address, refresh).await?;
        let params = endpoint.card.dialect.encode(ObjectKind::Send, request);
        match endpoint
            .call::<Update>(Method::Send, params, Some(origin), self.settings.timeout.into())
            .await?
        {
            Update::Task(task) if !task.id.is_empty() => Ok(task),
            Update::Message(message) => Ok(Task {
                context_id: message.context_id.clone().unwrap_or_default(),
                status: Status { state: TaskState::Completed, message: Some(message), timestamp: None },
                ..Task::default()
            }),
            _ => Err(ClientError::Invalid("sent a reply that is neither a task nor a message".into())),
        }
    }

    /// Calls a method that takes a task's id and returns the task.
    fn call_on_task<'a>(
        &'a self,
        method: Method,
        handle: &'a RemoteTaskHandle,
    ) -> BoxFuture<'a, Result<(Arc<Endpoint>, Task), ClientError>> {
        Box::pin(async move {
            let Some(address) = self.address_of(handle) else {
                return Err(ClientError::refused(self.describe_failures(&[])));
            };
            let endpoint = self.endpoint(address, false).await?;
            let task = endpoint.call(method, json!({"id": handle.task}), None, REQUEST_TIMEOUT).await?;
            Ok((endpoint, task))
        })
    }

    /// Reads the task's current state. Unlike [`Self::follow`], it reports a question that was seen before.
    pub async fn get(&self, handle: &RemoteTaskHandle) -> Result<TaskSnapshot, ClientError> {
        let (_, task) = self.call_on_task(Method::Get, handle).await?;
        Ok(TaskSnapshot::new(&RemoteTaskHandle { asked: None, ..handle.clone() }, task))
    }

    /// Waits until the task asks a new question or ends.
    ///
    /// It keeps retrying while the agent is down, so the caller must set a time limit. `on_outage` is called once
    /// for each outage. A stream is used only as a signal to read the task again, so a missed event does no harm.
    pub fn follow<'a>(
        &'a self,
        handle: &'a RemoteTaskHandle,
        on_outage: &'a (dyn Fn(&str) + Sync),
    ) -> BoxFuture<'a, Result<TaskSnapshot, ClientError>> {
        Box::pin(async move {
            let mut interval = MIN_POLL_INTERVAL;
            let mut is_in_outage = false;
            loop {
                match self.call_on_task(Method::Get, handle).await {
                    Ok((endpoint, task)) => {
                        let snapshot = TaskSnapshot::new(handle, task);
                        if snapshot.task.status.state.is_settled() {
                            return Ok(snapshot);
                        }
                        is_in_outage = false;
                        if endpoint.card.supports_streaming() {
                            // However the stream ends, the next read shows the task's state or the error.
                            tokio::time::timeout(REQUEST_TIMEOUT, endpoint.watch(&snapshot.task.id))
                                .await
                                .ok();
                        }
                    }
                    Err(ClientError::Unreachable(why) | ClientError::Lost(why)) => {
                        if !is_in_outage {
                            on_outage(&why);
                        }
                        is_in_outage = true;
                    }
                    Err(error) => return Err(error),
                }
                tokio::time::sleep(interval).await;
                interval = MAX_POLL_INTERVAL.min(interval * 3 / 2);
            }
        })
    }

    pub async fn cancel(&self, handle: &RemoteTaskHandle) -> Result<(), ClientError> {
        self.call_on_task(Method::Cancel, handle).await?;
        Ok(())
    }

    /// Downloads a file from the agent's own origin, with its token. Returns `None` if the URL has another origin,
    /// or if the agent's card cannot be read.
    pub fn download<'a>(
        &'a self,
        handle: &'a RemoteTaskHandle,
        url: &'a Url,
    ) -> BoxFuture<'a, Option<Result<Vec<u8>, ClientError>>> {
        Box::pin(async move {
            let endpoint = self.endpoint(self.address_of(handle)?, false).await.ok()?;
            endpoint.download(url).await
        })
    }
}

fn read_pem_file(path: &Path) -> Result<Vec<u8>, ConnectError> {
    std::fs::read(path)
        .map_err(|error| ConnectError(format!("needs {}, which cannot be read: {error}", path.display())))
}

/// Converts the error of a read that surrounds an answer. The agent has not accepted the answer, so its outcome is
/// known even if the read's is not.
fn as_not_sent(error: ClientError) -> ClientError {
    match error {
        ClientError::Refused { .. } => error,
        _ => ClientError::Unreachable(error.to_string()),
    }
}

impl TaskSnapshot {
    /// Whether the task is still asking the question that `previous` recorded.
    pub fn still_asks(&self, previous: &RemoteTaskHandle) -> bool {
        self.task.status.state.is_asking() && self.handle.asked == previous.asked
    }

    /// A task may show a question for a moment after it was answered. So if `previous` has already seen this
    /// question, the task counts as working.
    fn new(previous: &RemoteTaskHandle, mut task: Task) -> TaskSnapshot {
        let question = question_fingerprint(&task.status);
        if question.is_some() && question == previous.asked {
            task.status.state = TaskState::Working;
        }
        let non_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let handle = RemoteTaskHandle {
            address: previous.address.clone(),
            task: non_empty(&task.id),
            context: non_empty(&task.context_id),
            asked: question.or(previous.asked.clone()),
        };
        TaskSnapshot { handle, task }
    }
}

/// Identifies the question that a task is asking. Returns `None` if there is no question, or if the agent gives
/// neither a message nor a timestamp to identify it by.
fn question_fingerprint(status: &Status) -> Option<String> {
    let message_id = status.message.as_ref().map(|message| &message.message_id);
    if !status.state.is_asking() || (message_id.is_none() && status.timestamp.is_none()) {
        return None;
    }
    let identity = json!([message_id, status.timestamp]).to_string();
    Some(digest(identity.as_bytes())[..16].to_owned())
}
