//! A remote agent with its standby addresses: send, follow and cancel.

use crate::endpoint::{Endpoint, is_this_machine};
use crate::older::Node;
use crate::{ANSWERS_KEY, Configuration, HOPS_KEY, Message, Method, Send, Status, Task, Update, card::Card};
use convoke_core::digest;
use convoke_core::remote::Handle;
use convoke_core::settings::Peer;
use futures::future::BoxFuture;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, Identity, redirect};
use serde_json::{Map, json};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use tokio::sync::Mutex;
use url::Url;

/// How long an address that failed is passed over, and how long a card is taken on trust.
const SHUNNED: Duration = Duration::from_secs(5);
const TRUSTED: Duration = Duration::from_secs(300);
/// The longest that one read, or one stream, is waited on.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_POLL: Duration = Duration::from_millis(25);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

/// Each text follows the agent's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    /// The request was not taken, and may be another time or elsewhere.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Refused(String),
    /// It may have been carried out.
    #[error("{0}")]
    Lost(String),
    /// The reply breaks the protocol.
    #[error("{0}")]
    Invalid(String),
}

/// What travels with a send.
#[derive(Default)]
pub struct Origin {
    pub hops: u64,
    pub traceparent: Option<String>,
}

/// How the remote task stands. A direct reply reads as a completed task with no id.
pub struct Reply {
    pub handle: Handle,
    pub task: Task,
}

pub struct Agent {
    settings: Peer,
    addresses: Vec<Address>,
    client: OnceLock<Result<Client, String>>,
}

type Sighting = (Instant, Result<Arc<Endpoint>, String>);

struct Address {
    url: Url,
    /// Locked while its card is read, so that many runs make one request.
    last: Mutex<Option<Sighting>>,
}

impl Address {
    /// Without the parts that may hold a secret, since it is stored.
    fn name(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'))
    }
}

impl Agent {
    pub fn new(settings: Peer) -> Agent {
        let addresses = settings
            .urls
            .iter()
            .filter_map(|url| Some(Address { url: url.parse().ok()?, last: Mutex::default() }));
        Agent { addresses: addresses.collect(), settings, client: OnceLock::new() }
    }

    pub fn settings(&self) -> &Peer {
        &self.settings
    }

    fn connect(&self) -> Result<Client, String> {
        let Peer { token, headers: given, ca, client_cert, unusable, .. } = &self.settings;
        unusable.iter().try_for_each(|why| Err(format!("cannot be used: {why}")))?;
        let mut headers = HeaderMap::new();
        for (name, value) in token
            .iter()
            .map(|token| (AUTHORIZATION.as_str(), format!("Bearer {token}")))
            .chain(given.iter().map(|(name, value)| (name.as_str(), value.clone())))
        {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            headers.extend([header.ok_or_else(|| {
                format!("has a character in its header `{name}` that HTTP does not allow")
            })?]);
        }
        let same_origin = redirect::Policy::custom(|hop| {
            if hop.previous().len() < 5 && hop.previous().iter().all(|url| url.origin() == hop.url().origin())
            {
                hop.follow()
            } else {
                hop.stop()
            }
        });
        // A kept connection that the agent has just closed would make a send's outcome unknown for nothing.
        let mut builder = Client::builder()
            .default_headers(headers)
            .redirect(same_origin)
            .connect_timeout(Duration::from_secs(5))
            .pool_idle_timeout(Duration::from_secs(2));
        if self.addresses.iter().all(|address| is_this_machine(&address.url)) {
            builder = builder.no_proxy();
        }
        let read = |path: &std::path::PathBuf| {
            std::fs::read(path)
                .map_err(|error| format!("needs {}, which cannot be read: {error}", path.display()))
        };
        if let Some(path) = ca {
            builder = builder.tls_certs_only(
                Certificate::from_pem_bundle(&read(path)?)
                    .map_err(|_| "has a `ca` that is not a PEM certificate")?,
            );
        }
        if let Some(path) = client_cert {
            builder = builder.identity(
                Identity::from_pem(&read(path)?)
                    .map_err(|_| "has a `client_cert` that is not a PEM certificate with its key")?,
            );
        }
        builder.build().map_err(|error| format!("cannot be called: {error}"))
    }

    fn endpoint<'a>(
        &'a self,
        address: &'a Address,
        afresh: bool,
    ) -> BoxFuture<'a, Result<Arc<Endpoint>, String>> {
        Box::pin(async move {
            let (asked, mut last) = (Instant::now(), address.last.lock().await);
            let is_recent = |(time, found): &&Sighting| {
                *time > asked || !afresh && time.elapsed() < if found.is_ok() { TRUSTED } else { SHUNNED }
            };
            if let Some((_, found)) = last.as_ref().filter(is_recent) {
                return found.clone();
            }
            let client = self.client.get_or_init(|| self.connect()).clone()?;
            let found = Endpoint::discover(&client, &address.url, &self.settings.allow).await.map(Arc::new);
            *last = Some((Instant::now(), found.clone()));
            found
        })
    }

    /// What `read` makes of the first healthy address's card.
    pub async fn card<T>(&self, read: impl FnOnce(&Card) -> T) -> Result<T, String> {
        let mut faults = Vec::new();
        for address in &self.addresses {
            match self.endpoint(address, false).await {
                Ok(endpoint) => return Ok(read(&endpoint.card)),
                Err(why) => faults.push((address.name(), why)),
            }
        }
        Err(self.all_failed(faults))
    }

    fn all_failed(&self, faults: Vec<(String, String)>) -> String {
        let faults: Vec<_> = faults.into_iter().map(|(address, why)| format!("at {address} {why}")).collect();
        self.settings.unusable.as_ref().map_or(faults.join("; and "), |why| format!("cannot be used: {why}"))
    }

    /// Reads each address's card afresh, and asks for a task that does not exist, which shows whether our
    /// token is taken.
    pub fn probe(&self) -> BoxFuture<'_, Vec<(String, Result<String, String>)>> {
        Box::pin(async move {
            let probe = async |address: &Address| {
                let endpoint = self.endpoint(address, true).await?;
                match endpoint.call::<Task>(Method::Get, json!({"id": "convoke-probe"}), None, PATIENCE).await
                {
                    Err(Trouble::Refused(why))
                        if why.starts_with("answered 401") || why.starts_with("answered 403") =>
                    {
                        Err(why)
                    }
                    Err(Trouble::Unreachable(why)) => {
                        *address.last.lock().await = Some((Instant::now(), Err(why.clone())));
                        Err(why)
                    }
                    _ => Ok(endpoint.card.dialect.to_string()),
                }
            };
            let mut probes = Vec::new();
            for address in &self.addresses {
                probes.push(probe(address));
            }
            self.addresses.iter().map(Address::name).zip(futures::future::join_all(probes).await).collect()
        })
    }

    /// If the file no longer has the task's address, the agent is taken to have moved.
    fn home(&self, handle: &Handle) -> Option<&Address> {
        self.addresses.iter().find(|address| address.name() == handle.address).or(self.addresses.first())
    }

    /// New work goes to the first address that takes it. A message that `follows` goes where its task is.
    pub fn send<'a>(
        &'a self,
        message: Message,
        follows: Option<&'a Handle>,
        origin: &'a Origin,
    ) -> BoxFuture<'a, Result<Reply, Trouble>> {
        Box::pin(async move {
            let Some(handle) = follows.filter(|handle| handle.task.is_some()) else {
                return self.deliver(message, follows, origin).await;
            };
            let began = Instant::now();
            loop {
                match self.answer(message.clone(), handle, origin).await {
                    Err(Trouble::Unreachable(_)) if began.elapsed() < PATIENCE => {
                        tokio::time::sleep(SLOWEST_POLL).await
                    }
                    answered => return answered,
                }
            }
        })
    }

    /// It is sent only if the task still asks what was answered. Otherwise, or if it will not do, the task is
    /// given as it stands.
    async fn answer(&self, mut message: Message, handle: &Handle, origin: &Origin) -> Result<Reply, Trouble> {
        let unsent = |trouble: Trouble| {
            if let Trouble::Refused(_) = trouble {
                trouble
            } else {
                Trouble::Unreachable(trouble.to_string())
            }
        };
        let now = self.get(handle).await.map_err(unsent)?;
        if !now.still_asks(handle) {
            return Ok(now);
        }
        message.metadata = now
            .task
            .status
            .message
            .map(|question| Map::from_iter([(ANSWERS_KEY.into(), question.message_id.into())]));
        match self.deliver(message, Some(handle), origin).await {
            Err(Trouble::Refused(why)) => {
                let mut now = self.get(handle).await.map_err(unsent)?;
                let status = &mut now.task.status;
                if let Some(question) = status.message.as_mut().filter(|_| status.state.is_asking()) {
                    question
                        .parts
                        .push(json!(format!("The last answer was not taken: the agent {why}")).into());
                }
                Ok(now)
            }
            sent => sent,
        }
    }

    async fn deliver(
        &self,
        mut message: Message,
        follows: Option<&Handle>,
        origin: &Origin,
    ) -> Result<Reply, Trouble> {
        (message.task_id, message.context_id) = follows
            .map_or((None, message.context_id), |handle| (handle.task.clone(), handle.context.clone()));
        message.metadata.get_or_insert_default().insert(HOPS_KEY.into(), origin.hops.into());
        let request = Send {
            message,
            configuration: Some(Configuration { return_immediately: true, ..Configuration::default() }),
        };
        let mut faults = Vec::new();
        let addresses: Vec<_> =
            follows.map_or(self.addresses.iter().collect(), |handle| self.home(handle).into_iter().collect());
        for (place, address) in addresses.iter().enumerate() {
            // The last hope is tried even if it has just failed.
            let is_doubted =
                place + 1 == addresses.len() && matches!(*address.last.lock().await, Some((_, Err(_))));
            let sent = async {
                let endpoint = self.endpoint(address, is_doubted).await.map_err(Trouble::Unreachable)?;
                let params = endpoint.card.dialect.lowered(Node::Send, &request);
                endpoint.call(Method::Send, params, Some(origin), self.settings.timeout.into()).await
            };
            let task = match sent.await {
                Ok(Update::Task(task)) if !task.id.is_empty() => task,
                Ok(Update::Message(message)) => {
                    let context_id = message.context_id.clone().unwrap_or_default();
                    Task {
                        context_id,
                        status: Status {
                            state: crate::TaskState::Completed,
                            message: Some(message),
                            timestamp: None,
                        },
                        ..Task::default()
                    }
                }
                Ok(_) => {
                    return Err(Trouble::Invalid("sent a reply that is neither a task nor a message".into()));
                }
                Err(Trouble::Unreachable(why)) => {
                    let mut last = address.last.lock().await;
                    if matches!(*last, Some((_, Ok(_)))) {
                        *last = Some((Instant::now(), Err(why.clone())));
                    }
                    faults.push((address.name(), why));
                    continue;
                }
                Err(other) => return Err(other),
            };
            return Ok(Reply::new(
                &Handle { address: address.name(), ..follows.cloned().unwrap_or_default() },
                task,
            ));
        }
        Err(Trouble::Unreachable(self.all_failed(faults)))
    }

    fn about<'a>(
        &'a self,
        method: Method,
        handle: &'a Handle,
    ) -> BoxFuture<'a, Result<(Arc<Endpoint>, Task), Trouble>> {
        Box::pin(async move {
            let address = self.home(handle).ok_or_else(|| Trouble::Refused(self.all_failed(Vec::new())))?;
            let endpoint = self.endpoint(address, false).await.map_err(Trouble::Unreachable)?;
            let task = endpoint.call(method, json!({"id": handle.task}), None, PATIENCE).await?;
            Ok((endpoint, task))
        })
    }

    /// How the task stands now, a question that has been seen before included.
    pub async fn get(&self, handle: &Handle) -> Result<Reply, Trouble> {
        Ok(Reply::new(&Handle { asked: None, ..handle.clone() }, self.about(Method::Get, handle).await?.1))
    }

    /// Until the task asks something new or ends. It outlasts the agent's restarts, so the caller sets the
    /// time limit. A stream serves only to wake us: the task is then read whole, and nothing depends on
    /// having seen every event.
    pub fn follow<'a>(
        &'a self,
        handle: &'a Handle,
        on_setback: &'a (dyn Fn(&str) + Sync),
    ) -> BoxFuture<'a, Result<Reply, Trouble>> {
        Box::pin(async move {
            let (mut pause, mut is_cut_off) = (FIRST_POLL, false);
            loop {
                match self.about(Method::Get, handle).await {
                    Ok((endpoint, task)) => {
                        let reply = Reply::new(handle, task);
                        if reply.task.status.state.is_settled() {
                            return Ok(reply);
                        }
                        is_cut_off = false;
                        if endpoint.card.streams() {
                            drop(tokio::time::timeout(PATIENCE, endpoint.watch(&reply.task.id)).await);
                        }
                    }
                    Err(Trouble::Unreachable(why) | Trouble::Lost(why))
                        if !std::mem::replace(&mut is_cut_off, true) =>
                    {
                        on_setback(&why)
                    }
                    Err(Trouble::Unreachable(_) | Trouble::Lost(_)) => {}
                    Err(other) => return Err(other),
                }
                tokio::time::sleep(pause).await;
                pause = SLOWEST_POLL.min(pause * 3 / 2);
            }
        })
    }

    pub async fn cancel(&self, handle: &Handle) -> Result<(), Trouble> {
        self.about(Method::Cancel, handle).await.map(drop)
    }

    /// A file at the agent's own origin, fetched with its token. `None` for any other.
    pub fn download<'a>(
        &'a self,
        handle: &'a Handle,
        url: &'a Url,
    ) -> BoxFuture<'a, Option<Result<Vec<u8>, Trouble>>> {
        Box::pin(async move { self.endpoint(self.home(handle)?, false).await.ok()?.download(url).await })
    }
}

impl Reply {
    /// Whether the task asks what it asked when `before` was taken.
    pub fn still_asks(&self, before: &Handle) -> bool {
        self.task.status.state.is_asking() && self.handle.asked == before.asked
    }

    /// A question that `before` has already had is a leftover, and the task counts as working.
    fn new(before: &Handle, mut task: Task) -> Reply {
        let status = &mut task.status;
        let mark = (status.message.as_ref().map(|message| &message.message_id), &status.timestamp);
        let asked = (status.state.is_asking() && mark != (None, &None))
            .then(|| digest(json!(mark).to_string().as_bytes())[..16].to_owned());
        if asked.is_some() && asked == before.asked {
            status.state = crate::TaskState::Working;
        }
        let filled = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let handle = Handle {
            address: before.address.clone(),
            task: filled(&task.id),
            context: filled(&task.context_id),
            asked: asked.or(before.asked.clone()),
        };
        Reply { handle, task }
    }
}
