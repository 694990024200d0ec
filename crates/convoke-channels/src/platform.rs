//! What every chat platform does for a channel.

use crate::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};

#[async_trait]
pub trait Platform: Send + Sync {
    /// Checks the credentials and the permissions, and describes the bot.
    async fn check(&self) -> Result<String>;

    /// Opens one connection, and passes on its events until it closes.
    async fn listen(&self, events: &mpsc::Sender<Event>) -> Result<()>;

    /// The person's name, and whether they belong to the app's organisation.
    async fn person(&self, id: &str, organisation: Option<&str>) -> Result<Person>;

    async fn download(&self, file: &RemoteFile) -> Result<Vec<u8>>;

    /// Whether the message is within the platform's limits of size.
    fn fits(&self, message: &Outgoing) -> bool;

    /// The least time between two edits of any messages, when those could be left out.
    fn edit_interval(&self) -> Duration;

    /// Posts a message, and returns its id. If `may_exist`, one that was posted with this `key` is edited instead.
    async fn post(&self, place: &Place, key: &str, message: &Outgoing, may_exist: bool) -> Result<String>;

    /// `key` is the one that the message was posted with.
    async fn edit(&self, id: &str, key: &str, message: &Outgoing) -> Result<()>;

    async fn send_file(&self, place: &Place, key: &str, name: &str, bytes: Vec<u8>) -> Result<()>;
}

/// What a connection reports. The platform is told that an event has arrived only once its sender has been answered.
pub enum Event {
    Connected,
    Message(Box<Incoming>, oneshot::Sender<()>),
    /// The answer is a text that only the person who clicked is shown.
    Click(Click, oneshot::Sender<Option<String>>),
}

/// A message from a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Incoming {
    /// It is the same each time the message is delivered.
    pub id: String,
    pub chat: String,
    /// In a group, the message that began its thread, which may be this one. It is `None` in a direct chat.
    pub group_thread: Option<String>,
    /// Where to answer it.
    pub place: Place,
    pub sender: String,
    /// The sender's organisation, if the message names it.
    pub organisation: Option<String>,
    /// Whether it is in a direct chat, or mentions the bot.
    pub is_addressed: bool,
    /// It is empty, with no files, for a kind of message that cannot be read, such as a sticker.
    pub text: String,
    pub files: Vec<RemoteFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteFile {
    pub name: String,
    /// What the platform needs to download it.
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Chat {
        chat: String,
        reply_to: Option<String>,
    },
    /// The direct chat with this person.
    Person(String),
}

#[derive(Clone, Debug)]
pub struct Person {
    pub name: String,
    pub is_colleague: bool,
}

/// A press of Approve or Reject.
pub struct Click {
    pub person: String,
    pub item: String,
    pub is_approval: bool,
}

/// A message from the bot. Its parts are shown in this order, and an empty one is left out. None can mention anyone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outgoing {
    pub heading: String,
    /// Text that is shown exactly as it is.
    pub literal: String,
    pub markdown: String,
    pub footer: String,
    pub buttons: Option<Buttons>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Buttons {
    pub item: String,
    pub approve: String,
    pub reject: String,
}

impl Outgoing {
    /// The same message with its Markdown as literal text, for when a platform cannot render it.
    pub(crate) fn without_markdown(&self) -> Outgoing {
        let literal = [self.literal.as_str(), &self.markdown].join("\n\n").trim().into();
        Outgoing { literal, markdown: String::new(), ..self.clone() }
    }

    /// The text for a notification or a list of chats.
    pub(crate) fn preview(&self) -> String {
        let first = [&self.heading, &self.markdown, &self.literal, &self.footer]
            .into_iter()
            .find(|part| !part.is_empty());
        convoke_core::data::text::clip(first.map_or("", String::as_str), 100).into()
    }
}

/// Passes an event on, and waits for its answer.
pub(crate) async fn report<T>(
    events: &mpsc::Sender<Event>,
    event: impl FnOnce(oneshot::Sender<T>) -> Event,
) -> Option<T> {
    let (sender, answer) = oneshot::channel();
    events.send(event(sender)).await.ok()?;
    answer.await.ok()
}
