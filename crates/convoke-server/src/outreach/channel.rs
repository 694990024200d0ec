//! One channel at work: it keeps the connection to its platform, stores what arrives, and starts the tasks that answer.

use super::cards::Card;
use super::replies::Reply;
use super::{Backoff, store_failed};
use crate::service::auth::Caller;
use crate::service::{Service, lock};
use convoke_channels::{Error, Event, Feishu, Incoming, Person, Platform, Result, Slack};
use convoke_core::{Millis, RunId};
use convoke_runtime::doctor::Finding;
use convoke_spec::Cluster;
use convoke_spec::outreach::{ChannelCredentials, ChannelSettings};
use convoke_store::ChannelRecords;
use futures::future::{BoxFuture, join_all};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::{Notify, mpsc};
use tokio::task::{AbortHandle, JoinSet};

const KIND: &str = "channel";
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A connection that lasted this long was sound, so the next one is opened at once.
const SOUND_CONNECTION: Duration = Duration::from_secs(30);
const PERSON_LIFETIME: Duration = Duration::from_secs(600);
/// A platform delivers a message again for up to seven hours.
const REPEAT_WINDOW: Millis = Millis(2 * 86_400_000);
const CLEANING_INTERVAL: Duration = Duration::from_secs(3_600);

pub(super) struct Channel {
    pub(super) service: Service,
    name: String,
    pub(super) settings: ChannelSettings,
    pub(super) platform: Box<dyn Platform>,
    base_url: String,
    /// By the platform's id.
    pub(super) messages: ChannelRecords<Incoming>,
    /// By run.
    pub(super) replies: ChannelRecords<Reply>,
    /// The cards of each run.
    pub(super) cards: ChannelRecords<Vec<Card>>,
    /// The name of each direct chat's thread, once its person has asked for a new one.
    pub(super) threads: ChannelRecords<String>,
    /// The direct chat of each person who has written.
    pub(super) direct_chats: ChannelRecords<String>,
    is_connected: AtomicBool,
    /// The keys of the messages whose posting has begun.
    attempts: ChannelRecords<()>,
    /// Says that a record has been added.
    pub(super) has_work: Notify,
    people: Mutex<HashMap<String, (Instant, Person)>>,
    /// When the next edit that could be left out may be made.
    next_edit: Mutex<Instant>,
}

fn connect(settings: &ChannelSettings) -> Result<Box<dyn Platform>> {
    if let Some(why) = &settings.unusable {
        return Err(Error::Setup(why.clone()));
    }
    let url = &settings.base_url;
    Ok(match &settings.credentials {
        ChannelCredentials::Feishu { app_id, app_secret } => Box::new(Feishu::new(url, app_id, app_secret)?),
        ChannelCredentials::Slack { app_token, bot_token } => {
            Box::new(Slack::new(url, app_token, bot_token)?)
        }
    })
}

/// Checks each channel's credentials and permissions, for `doctor`. It posts nothing.
pub fn probe_channels(cluster: &Cluster) -> BoxFuture<'_, Vec<Finding>> {
    let probes = cluster.channels.iter().map(|(name, settings)| async {
        let checked = async { connect(settings)?.check().await }.await;
        let result = checked.map_err(|error| cluster.secrets.mask(error.to_string()));
        Finding { kind: KIND, name: name.clone(), result }
    });
    Box::pin(join_all(probes))
}

pub(super) async fn run(service: Service, name: String, settings: ChannelSettings, base_url: String) {
    let platform = match connect(&settings) {
        Ok(platform) => platform,
        Err(error) => return service.report_health(KIND, &name, Err(error.to_string())),
    };
    let store = &service.store;
    let channel = Arc::new(Channel {
        messages: store.channel_records(&name, "message"),
        replies: store.channel_records(&name, "reply"),
        cards: store.channel_records(&name, "cards"),
        threads: store.channel_records(&name, "thread"),
        attempts: store.channel_records(&name, "attempt"),
        direct_chats: store.channel_records(&name, "chat"),
        is_connected: AtomicBool::new(false),
        has_work: Notify::new(),
        people: Mutex::default(),
        next_edit: Mutex::new(Instant::now()),
        service,
        name,
        settings,
        platform,
        base_url,
    });
    let (sender, receiver) = mpsc::channel(1);
    tokio::join!(channel.stay_connected(sender), channel.take_events(receiver), channel.start_tasks());
}

impl Channel {
    async fn stay_connected(&self, events: mpsc::Sender<Event>) {
        let mut backoff = Backoff::default();
        loop {
            let opened = Instant::now();
            let error = self
                .platform
                .listen(&events)
                .await
                .err()
                .unwrap_or_else(|| Error::temporary("it was closed"));
            self.is_connected.store(false, Ordering::Relaxed);
            if opened.elapsed() > SOUND_CONNECTION {
                backoff = Backoff::default();
            } else {
                self.service.report_health(KIND, &self.name, Err(format!("there is no connection: {error}")));
            }
            backoff.wait(&error).await;
        }
    }

    async fn take_events(&self, mut events: mpsc::Receiver<Event>) {
        // Sending an answer fails only if the connection has gone, and the platform then delivers a message again.
        while let Some(event) = events.recv().await {
            match event {
                Event::Connected => {
                    self.is_connected.store(true, Ordering::Relaxed);
                    self.report_success();
                }
                Event::Message(message, stored) => match self.store_message(*message).await {
                    Ok(()) => stored.send(()).unwrap_or_default(),
                    Err(error) => self.log(&error),
                },
                Event::Click(click, answer) => answer.send(self.decide(click).await).unwrap_or_default(),
            }
        }
    }

    /// Keeps one task going for each chat with unread messages, and one for each run that is owed a reply.
    async fn start_tasks(self: &Arc<Self>) {
        let mut tasks = Tasks::default();
        let mut cleaned: Option<Instant> = None;
        loop {
            if cleaned.is_none_or(|time| time.elapsed() > CLEANING_INTERVAL)
                && self.forget_old_records().await.is_ok()
            {
                cleaned = Some(Instant::now());
            }
            if let Err(error) = self.start_missing_tasks(&mut tasks).await {
                self.log(&error);
            }
            // A timeout is the usual way to go on.
            tokio::time::timeout(POLL_INTERVAL, self.has_work.notified()).await.ok();
        }
    }

    async fn start_missing_tasks(self: &Arc<Self>, tasks: &mut Tasks) -> Result<()> {
        // This comes before the queries, so that a task that ends during them is not started again from an old record.
        tasks.forget_finished();
        for message in self.messages.open().await.map_err(store_failed)? {
            let chat = message.value.chat;
            tasks.start(format!("chat {chat}"), self.clone().read_chat(chat));
        }
        self.owe_replies_to_retries().await?;
        for reply in self.replies.open().await.map_err(store_failed)? {
            tasks.start(
                format!("run {}", reply.id),
                self.clone().keep_replying(RunId::new(reply.id), reply.value),
            );
        }
        Ok(())
    }

    async fn forget_old_records(&self) -> convoke_store::Result<()> {
        self.messages.forget_done(REPEAT_WINDOW).await?;
        self.replies.forget_done(REPEAT_WINDOW).await?;
        self.attempts.forget_done(REPEAT_WINDOW).await?;
        self.cards.forget_done(REPEAT_WINDOW).await
    }

    /// Records that a message is about to be posted, and returns whether that has been tried before.
    pub(super) async fn note_attempt(&self, key: &str) -> Result<bool> {
        Ok(!self.attempts.add_as_done(key).await.map_err(store_failed)?)
    }

    /// The channel as the caller of its runs. `by` is the name that the person's acts are recorded under.
    pub(super) fn caller(&self, scope: convoke_store::Scope, by: String) -> Caller {
        Caller { scopes: [scope].into(), audit_name: by, ..Caller::admin(&format!("channel:{}", self.name)) }
    }

    pub(super) async fn person(&self, id: &str, organisation: Option<&str>) -> Result<Person> {
        let key = format!("{id} {organisation:?}");
        lock(&self.people).retain(|_, (time, _)| time.elapsed() < PERSON_LIFETIME);
        if let Some((_, person)) = lock(&self.people).get(&key) {
            return Ok(person.clone());
        }
        let person = self.platform.person(id, organisation).await?;
        lock(&self.people).insert(key, (Instant::now(), person.clone()));
        Ok(person)
    }

    /// Whether the platform's rate allows an edit that only shows progress. If it does, the edit is counted.
    pub(super) fn may_show_progress(&self) -> bool {
        let mut next = lock(&self.next_edit);
        let is_due = *next <= Instant::now();
        if is_due {
            *next = Instant::now() + self.platform.edit_interval();
        }
        is_due
    }

    pub(super) fn link(&self, run: &RunId) -> String {
        format!("{}/runs/{run}", self.base_url)
    }

    /// A problem that an operator must fix also shows in the server's health.
    pub(super) fn log(&self, error: &Error) {
        if let Error::Setup(why) | Error::Permission(why) = error {
            return self.service.report_health(KIND, &self.name, Err(why.clone()));
        }
        let error = self.service.current().cluster().secrets.mask(error.to_string());
        tracing::warn!(channel = self.name, error, "a chat channel met an error");
    }

    pub(super) fn report_success(&self) {
        if self.is_connected.load(Ordering::Relaxed) {
            self.service.report_health(KIND, &self.name, Ok("connected".into()));
        }
    }
}

/// At most one task for each name. Dropping this ends them all.
#[derive(Default)]
struct Tasks {
    all: JoinSet<()>,
    by_name: HashMap<String, AbortHandle>,
}

impl Tasks {
    fn forget_finished(&mut self) {
        while self.all.try_join_next().is_some() {}
        self.by_name.retain(|_, task| !task.is_finished());
    }

    fn start(&mut self, name: String, task: impl Future<Output = ()> + Send + 'static) {
        self.by_name.entry(name).or_insert_with(|| self.all.spawn(task));
    }
}

/// The name under which a person's messages and decisions are recorded. A name alone could be anyone's.
pub(super) fn audit_name(name: &str, id: &str) -> String {
    if name == id {
        id.into()
    } else {
        format!("{} ({id})", convoke_core::data::text::clip(name, 60).replace(char::is_control, " "))
    }
}
