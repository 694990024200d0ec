//! Takes a chat's messages to their threads, in order.

use super::channel::{Channel, audit_name};
use super::replies::Reply;
use super::wording::say;
use super::{Backoff, store_failed};
use crate::error::ApiError;
use crate::http::file_names::guess_media_type;
use crate::service::auth::Caller;
use convoke_channels::{Error, Incoming, Outgoing, Person, RemoteFile, Result};
use convoke_core::data::text::extension;
use convoke_core::{MAX_TRANSFER_BYTES, Millis};
use convoke_runtime::{MessageRequest, RunRequest, Upload};
use convoke_spec::outreach::Allowed;
use convoke_store::{OpenRecord, Scope, ThreadKey, now};
use std::sync::Arc;

/// Feishu sends a file with no words. In a direct chat it waits this long for the words that follow it.
const WORDS_WAIT: Millis = Millis(3_000);
/// In a group, a file waits this long for its sender to mention the bot. It is not downloaded before.
const MENTION_WAIT: Millis = Millis(600_000);
/// A message that could not be passed on for this long is answered with the reason.
const PATIENCE: Millis = Millis(120_000);
pub(super) const GROUP_PREFIX: &str = "group:";
const NEW_THREAD: [&str; 3] = ["/new", "new chat", "新对话"];
const STOP: [&str; 3] = ["/stop", "stop", "停止"];

type Stored = OpenRecord<Incoming>;

fn is_only_files(message: &Incoming) -> bool {
    !message.files.is_empty() && (message.text.is_empty() || !message.is_addressed)
}

/// The text as it is compared with the commands.
fn as_command(text: &str) -> String {
    text.trim_end_matches(['.', '!', '。', '！']).to_lowercase()
}

/// Whether the files of an earlier message go with this one.
fn belongs_with(earlier: &Incoming, message: &Incoming) -> bool {
    let text = as_command(&message.text);
    let is_command = NEW_THREAD.iter().chain(&STOP).any(|command| text == *command);
    let is_top_level = earlier.group_thread.as_ref() == Some(&earlier.id);
    let is_in_place = is_top_level || earlier.group_thread == message.group_thread;
    earlier.sender == message.sender && is_in_place && !is_command
}

impl Channel {
    /// Of a group's message that does not mention the bot, only the addresses of its files are kept.
    pub(super) async fn store_message(&self, mut message: Incoming) -> Result<()> {
        if !message.is_addressed {
            message.text.clear();
        }
        if message.is_addressed || !message.files.is_empty() {
            message.text = self.service.current().cluster().secrets.mask(message.text);
            self.messages.add(&message.id, &message).await.map_err(store_failed)?;
            self.has_work.notify_one();
        }
        Ok(())
    }

    /// Ends once the chat has no message that is ready.
    pub(super) async fn read_chat(self: Arc<Self>, chat: String) {
        let mut backoff = Backoff::default();
        loop {
            match self.read_next(&chat, backoff.failures > 0).await {
                Ok(true) => backoff = Backoff::default(),
                Ok(false) => return,
                Err(error) => {
                    self.log(&error);
                    backoff.wait(&error).await;
                }
            }
        }
    }

    /// Returns whether there was a message to read.
    async fn read_next(&self, chat: &str, is_retry: bool) -> Result<bool> {
        let mut open = self.messages.open().await.map_err(store_failed)?;
        open.retain(|stored| stored.value.chat == chat);
        let age = |stored: &Stored| now().since(stored.added);
        for stale in open
            .extract_if(.., |stored| !stored.value.is_addressed && age(stored) > MENTION_WAIT)
            .collect::<Vec<_>>()
        {
            self.messages.close(&stale.id).await.map_err(store_failed)?;
        }
        let has_words =
            open.iter().position(|stored| stored.value.is_addressed && !is_only_files(&stored.value));
        let has_waited = || {
            open.iter()
                .rposition(|stored| stored.value.is_addressed)
                .filter(|last| age(&open[*last]) > WORDS_WAIT)
        };
        let Some(position) = has_words.or_else(has_waited) else { return Ok(false) };
        let mut stored = open.remove(position);
        open.truncate(position);
        open.retain(|earlier| belongs_with(&earlier.value, &stored.value));
        if !open.is_empty() {
            // The files move to this message's record first, so that a crash cannot leave them behind or send them twice.
            let own = std::mem::take(&mut stored.value.files);
            for file in open.iter().flat_map(|earlier| earlier.value.files.clone()).chain(own) {
                if stored.value.files.iter().all(|other| other.address != file.address) {
                    stored.value.files.push(file);
                }
            }
            self.messages.set(&stored.id, &stored.value).await.map_err(store_failed)?;
            for earlier in &open {
                self.messages.close(&earlier.id).await.map_err(store_failed)?;
            }
        }
        let language = self.settings.language;
        let answer = match self.pass_on(&stored.value).await {
            Ok(answer) => answer,
            Err(error @ (Error::Temporary { .. } | Error::Setup(_)))
                if !is_retry || age(&stored) < PATIENCE =>
            {
                return Err(error);
            }
            Err(error) => {
                self.log(&error);
                let why = match error {
                    Error::Refused(why) => self.service.current().cluster().secrets.mask(why),
                    Error::Permission(_) => say!(
                        language,
                        "the bot lacks a permission. Tell its administrator.",
                        "机器人缺少权限，请联系管理员。"
                    ),
                    _ => say!(
                        language,
                        "the bot is out of order. Try again later.",
                        "机器人暂时不可用，请稍后再试。"
                    ),
                };
                Some(say!(language, "Your message was not passed on: {why}", "消息未能送达：{why}"))
            }
        };
        if let Some(heading) = answer {
            let message = Outgoing { heading, ..Outgoing::default() };
            let may_exist = self.note_attempt(&stored.id).await?;
            match self.platform.post(&stored.value.place, &stored.id, &message, may_exist).await {
                Err(error @ Error::Temporary { .. }) => return Err(error),
                Err(error) => self.log(&error),
                Ok(_) => {}
            }
        }
        self.messages.close(&stored.id).await.map_err(store_failed)?;
        Ok(true)
    }

    fn is_allowed(&self, message: &Incoming, person: &Person) -> bool {
        self.settings.allow.iter().any(|allowed| match allowed {
            Allowed::Anyone => true,
            Allowed::Organisation => person.is_colleague,
            Allowed::Id(id) => *id == message.sender || *id == message.chat,
        })
    }

    /// Returns what to answer at once, if no run will answer.
    async fn pass_on(&self, message: &Incoming) -> Result<Option<String>> {
        let language = self.settings.language;
        let sender = &message.sender;
        let person = self.person(sender, message.organisation.as_deref()).await?;
        if !self.is_allowed(message, &person) {
            return Ok(Some(say!(
                language,
                "You may not use this bot. Your id is {sender}.",
                "你没有使用此机器人的权限。你的 ID 是 {sender}。"
            )));
        }
        if message.text.is_empty() && message.files.is_empty() {
            return Ok(Some(say!(
                language,
                "Send me text, a file or a picture.",
                "请发送文字、文件或图片。"
            )));
        }
        let author = audit_name(&person.name, sender);
        // A group is a user of its own, so it has nobody's personal memory or logins.
        let (user, thread) = match &message.group_thread {
            Some(root) => (format!("{GROUP_PREFIX}{}", message.chat), root.clone()),
            None => (
                sender.clone(),
                self.threads.get(sender).await.map_err(store_failed)?.unwrap_or_else(|| "direct".into()),
            ),
        };
        let caller = Caller { user: Some(user), ..self.caller(Scope::Run, author.clone()) };
        let command = if message.files.is_empty() { as_command(&message.text) } else { String::new() };
        if NEW_THREAD.contains(&&*command) && message.group_thread.is_none() {
            self.threads.set(sender, &message.id).await.map_err(store_failed)?;
            return Ok(Some(say!(language, "This is a new conversation.", "已开始新对话。")));
        }
        if STOP.contains(&&*command) && self.stop(&caller, &thread).await? {
            return Ok(None);
        }
        let to = &self.settings.to;
        let takes_text = self.service.current().cluster().definitions.input_of(to).is_none();
        let is_signed = message.group_thread.is_some() && takes_text && !message.text.is_empty();
        let request = RunRequest {
            to: Some(to.clone()),
            thread: Some(thread),
            input: if is_signed {
                format!("{}: {}", person.name, message.text)
            } else {
                message.text.clone()
            }
            .into(),
            attachments: self.download_all(&message.files).await?,
            key: Some(message.id.clone()),
            author: Some(author),
            ..RunRequest::default()
        };
        let request = MessageRequest {
            request,
            fingerprint: Some(convoke_core::digest(message.id.as_bytes())),
            ..MessageRequest::default()
        };
        if message.group_thread.is_none() {
            self.direct_chats.set(sender, &message.chat).await.map_err(store_failed)?;
        }
        let (run, _) = self.service.send_message(&caller, request).await.map_err(from_service)?;
        let requester = message.group_thread.is_none().then(|| sender.clone());
        self.owe_reply(&run, Reply::new(message.place.clone(), requester)).await?;
        Ok(None)
    }

    /// Cancels the thread's run, and returns whether it had one.
    async fn stop(&self, caller: &Caller, thread: &str) -> Result<bool> {
        let key = ThreadKey {
            caller: caller.name.clone(),
            user: caller.user.clone(),
            name: thread.into(),
            visible: None,
        };
        let Some((run, _)) = self.service.store.thread_head(key, None).await.map_err(store_failed)?.active
        else {
            return Ok(false);
        };
        match self.service.cancel_run(caller, run.as_str()).await {
            // A 409 says that it has just ended by itself.
            Err(error) if error.status != 409 => Err(from_service(error)),
            _ => Ok(true),
        }
    }

    async fn download_all(&self, files: &[RemoteFile]) -> Result<Vec<Upload>> {
        let mut uploads: Vec<Upload> = Vec::new();
        for file in files {
            let mut name = file.name.replace(['/', '\\'], "_");
            let bytes = self.platform.download(file).await.map_err(|error| match error {
                Error::Refused(why) => Error::Refused(format!("{name}: {why}")),
                other => other,
            })?;
            if let Some(kind) = infer::get(&bytes).filter(|_| extension(&name).is_empty()) {
                name = format!("{name}.{}", kind.extension());
            }
            if uploads.iter().any(|earlier| earlier.name == name) {
                name = format!("{}-{name}", uploads.len() + 1);
            }
            uploads.push(Upload { media_type: guess_media_type(&name), name, bytes });
            if uploads.iter().map(|upload| upload.bytes.len()).sum::<usize>() > MAX_TRANSFER_BYTES {
                return Err(Error::Refused(format!(
                    "its files have more than {} MiB",
                    MAX_TRANSFER_BYTES >> 20
                )));
            }
        }
        Ok(uploads)
    }
}

/// A temporary error may name the server's own hosts and paths, so a chat is not told its details.
fn from_service(error: ApiError) -> Error {
    if error.retry_after.is_none() {
        return Error::Refused(error.message);
    }
    tracing::warn!(error = error.message, "a message from a chat must wait");
    Error::temporary("the team is busy or cannot start. The server's log says why")
}
