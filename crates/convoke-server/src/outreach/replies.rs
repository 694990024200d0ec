//! Keeps one message in a chat up to date with a run, until that has ended and its files have been sent.

use super::channel::Channel;
use super::messages::GROUP_PREFIX;
use super::wording::say;
use super::{Backoff, store_failed};
use crate::service::live_text::TextFollower;
use convoke_channels::{Error, Outgoing, Place, Result};
use convoke_core::data::text::{clip, prefix};
use convoke_core::journal::inbox::InboxRequest;
use convoke_core::{RunId, State, Time};
use convoke_runtime::TextChange;
use convoke_store::Run;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The least time between two edits of one message that only show progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const MIN_GAP: Duration = Duration::from_millis(100);
/// A run that has more artifacts gets a link to the rest.
const MAX_FILES: usize = 10;
const POSTED_AGAIN: char = '+';
const LONG_ANSWER_FILE: &str = "answer.md";

/// What has been sent for a run.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Reply {
    pub(super) place: Place,
    /// In a direct chat, its person.
    pub(super) requester: Option<String>,
    /// The platform's id of the message, once it has been posted.
    message: Option<String>,
    /// What tells this reply from the run's earlier ones, if it has been retried.
    round: String,
    /// The files that have been sent or refused.
    files: Vec<String>,
}

impl Reply {
    pub(super) fn new(place: Place, requester: Option<String>) -> Reply {
        Reply { place, requester, message: None, round: String::new(), files: Vec::new() }
    }
}

struct Replier {
    channel: Arc<Channel>,
    run: RunId,
    reply: Reply,
    follower: TextFollower,
    /// What the agent has written so far.
    draft: String,
    /// The run as it was when its journal had this length and it had this state.
    known: Option<((i64, State), Run)>,
    at_work: Vec<String>,
    shown: Option<(Outgoing, Instant)>,
}

impl Channel {
    pub(super) async fn owe_reply(&self, run: &RunId, reply: Reply) -> Result<()> {
        self.replies.add(run.as_str(), &reply).await.map_err(store_failed)?;
        self.has_work.notify_one();
        Ok(())
    }

    /// A run that goes on after its reply has ended gets another.
    pub(super) async fn owe_replies_to_retries(&self) -> Result<()> {
        for id in self.replies.retried_runs().await.map_err(store_failed)? {
            let Some(head) = self.service.store.summary(&id).await.map_err(store_failed)? else { continue };
            let user = head.user.unwrap_or_default();
            let reply = match user.strip_prefix(GROUP_PREFIX) {
                Some(chat) => {
                    Reply::new(Place::Chat { chat: chat.into(), reply_to: Some(head.thread) }, None)
                }
                None => {
                    let chat = self.direct_chats.get(&user).await.map_err(store_failed)?.unwrap_or_default();
                    Reply::new(Place::Chat { chat, reply_to: None }, Some(user))
                }
            };
            self.replies
                .set(&id, &Reply { round: format!("~{}", head.last_seq), ..reply })
                .await
                .map_err(store_failed)?;
        }
        Ok(())
    }

    pub(super) async fn keep_replying(self: Arc<Self>, run: RunId, reply: Reply) {
        let mut subscription = self.service.subscribe_to_run(&run);
        let follower = self.service.follow_text(&run);
        let mut replier = Replier {
            channel: self,
            run,
            reply,
            follower,
            draft: String::new(),
            known: None,
            at_work: Vec::new(),
            shown: None,
        };
        let mut backoff = Backoff::default();
        loop {
            match replier.update().await {
                Ok(true) => return,
                Ok(false) => backoff = Backoff::default(),
                Err(error) => {
                    replier.channel.log(&error);
                    replier.known = None;
                    backoff.wait(&error).await;
                    continue;
                }
            }
            tokio::time::sleep(MIN_GAP).await;
            if subscription.next().await.is_none() {
                return;
            }
        }
    }

    /// Cuts the message's Markdown until it fits, and returns whether it had to.
    fn cut_to_fit(&self, message: &mut Outgoing) -> bool {
        let whole = message.markdown.clone();
        let mut chars = whole.chars().count();
        while !self.platform.fits(message) && chars > 0 {
            chars = chars * 9 / 10;
            let start = prefix(&whole, chars);
            let is_in_code =
                start.lines().filter(|line| line.trim_start().starts_with("```")).count() % 2 == 1;
            message.markdown = format!("{start}…{}", if is_in_code { "\n```" } else { "" });
        }
        message.markdown != whole
    }
}

impl Replier {
    /// Returns whether nothing more is owed.
    async fn update(&mut self) -> Result<bool> {
        let channel = self.channel.clone();
        let store = &channel.service.store;
        // A run that has been deleted is owed nothing.
        let Some(head) = store.summary(self.run.as_str()).await.map_err(store_failed)? else {
            return self.close(convoke_store::now()).await;
        };
        let version = (head.last_seq, head.state);
        let has_changed = self.known.as_ref().is_none_or(|(known, _)| *known != version);
        if has_changed {
            self.known = Some((version, store.run(&self.run).await.map_err(store_failed)?));
            let tasks = store.tasks(&self.run).await.map_err(store_failed)?;
            let busy = tasks.into_iter().filter(|task| {
                task.parent.is_some() && matches!(task.state, State::Running | State::Planning)
            });
            self.at_work =
                Vec::from_iter(busy.map(|task| task.agent).collect::<std::collections::BTreeSet<_>>());
        }
        let Some((_, run)) = self.known.clone() else { return Ok(false) };
        if let Some(ended) = run.ended {
            if has_changed {
                self.finish(&run).await?;
            }
            // The card of an uncertain write outlasts its run.
            return if run.inbox.is_empty() { self.close(ended).await } else { Ok(false) };
        }
        self.show_progress(&run).await?;
        if has_changed {
            channel.update_cards(&run, &self.reply).await?;
        }
        Ok(false)
    }

    async fn close(&self, ended: Time) -> Result<bool> {
        let id = self.run.as_str();
        self.channel.replies.close_at(id, ended).await.map_err(store_failed)?;
        self.channel.cards.close(id).await.map_err(store_failed)?;
        Ok(true)
    }

    async fn show_progress(&mut self, run: &Run) -> Result<()> {
        for text in self.follower.take().await.into_iter().filter(|text| text.task.is_root()) {
            match text.change {
                TextChange::Started | TextChange::Withdrawn => self.draft.clear(),
                TextChange::Grew(piece) => self.draft += &piece,
                TextChange::Ended => {}
            }
        }
        let language = self.channel.settings.language;
        let names = clip(&self.at_work.join(", "), 200).into_owned();
        let footer = match run.state {
            _ if run.inbox.iter().any(|item| matches!(*item.ask, InboxRequest::Changes(_))) => {
                say!(
                    language,
                    "This is a draft. The changes wait for approval…",
                    "以上为草稿，变更尚未执行，等待审批…"
                )
            }
            _ if !run.inbox.is_empty() => say!(language, "Waiting for a person…", "等待人工处理…"),
            State::WaitingEvent => say!(language, "Waiting…", "等待中…"),
            _ if names.is_empty() => say!(language, "Working…", "处理中…"),
            _ => say!(language, "At work: {names}…", "{names} 正在工作…"),
        };
        let is_early = self.shown.as_ref().is_some_and(|(_, time)| time.elapsed() < PROGRESS_INTERVAL);
        if is_early {
            return Ok(());
        }
        // An answer that a person must review is not shown before they have.
        let current = self.channel.service.current();
        let contract = current.cluster().definitions.agents.get(&run.to).map(|agent| &agent.contract);
        let is_reviewed =
            contract.and_then(|contract| contract.review.as_ref()).is_some_and(|review| review.by.is_none());
        let markdown = if is_reviewed { "" } else { self.draft.trim() };
        let mut message = Outgoing { markdown: markdown.into(), footer, ..Outgoing::default() };
        self.channel.cut_to_fit(&mut message);
        let is_new = self.shown.as_ref().is_none_or(|(shown, _)| *shown != message);
        if is_new && (self.reply.message.is_none() || self.channel.may_show_progress()) {
            match self.show(&message).await {
                // The final answer is still tried.
                Err(error @ Error::Refused(_)) => self.channel.log(&error),
                shown => shown?,
            }
            self.shown = Some((message, Instant::now()));
        }
        Ok(())
    }

    async fn show(&mut self, message: &Outgoing) -> Result<()> {
        let platform = &self.channel.platform;
        if let Some(id) = &self.reply.message {
            match platform.edit(id, &self.key(), message).await {
                // Someone may have deleted it, or it is too old to edit.
                Err(Error::Refused(_)) if !self.reply.round.ends_with(POSTED_AGAIN) => {
                    self.reply.round.push(POSTED_AGAIN)
                }
                edited => return edited,
            }
        }
        let key = &self.key();
        let may_exist = self.channel.note_attempt(key).await?;
        let mut posted = platform.post(&self.reply.place, key, message, may_exist).await;
        // The message that it answers may have been deleted.
        if let (Err(Error::Refused(_)), Place::Chat { chat, reply_to: Some(_) }) =
            (&posted, &self.reply.place)
        {
            self.reply.place = Place::Chat { chat: chat.clone(), reply_to: None };
            posted = platform.post(&self.reply.place, key, message, may_exist).await;
        }
        self.reply.message = Some(posted?);
        self.channel.report_success();
        self.save().await
    }

    fn key(&self) -> String {
        format!("{}{}", self.run, self.reply.round)
    }

    async fn save(&self) -> Result<()> {
        self.channel.replies.set(self.run.as_str(), &self.reply).await.map_err(store_failed)
    }

    async fn finish(&mut self, run: &Run) -> Result<()> {
        let channel = self.channel.clone();
        let language = channel.settings.language;
        if let Some(next) = &run.next {
            channel
                .owe_reply(next, Reply::new(self.reply.place.clone(), self.reply.requester.clone()))
                .await?;
        }
        channel.update_cards(run, &self.reply).await?;
        let mut whole = match (&*run.output, &run.error) {
            (_, Some(_)) | (Value::Null, _) => String::new(),
            (Value::String(text), _) => text.clone(),
            (data, _) => format!("```json\n{data:#}\n```"),
        };
        // A text answer ends with this list already.
        if !run.not_sent.is_empty() && !run.output.is_string() {
            let lines = run.not_sent.iter().map(|write| format!("\n{} {}", write.tool, write.args));
            whole += &format!(
                "\n\n{}\n```{}\n```",
                say!(language, "Not done:", "未执行："),
                lines.collect::<String>()
            );
        }
        let footer = match &run.error {
            _ if run.state == State::Canceled => say!(language, "Stopped.", "已停止。"),
            Some(error) => {
                let why = clip(&error.message, 500);
                say!(language, "This failed: {why}", "执行失败：{why}")
            }
            None if whole.is_empty() => say!(language, "Done.", "已完成。"),
            None => String::new(),
        };
        let mut message = Outgoing { markdown: whole.clone(), footer, ..Outgoing::default() };
        let is_cut = !channel.platform.fits(&message);
        if is_cut {
            message.footer = say!(
                language,
                "The whole answer is in {LONG_ANSWER_FILE}.",
                "完整回答见 {LONG_ANSWER_FILE}。"
            );
            channel.cut_to_fit(&mut message);
        }
        if let Err(error) = self.show(&message).await {
            let Error::Refused(why) = &error else { return Err(error) };
            channel.log(&error);
            let link = channel.link(&run.run);
            self.tell(
                "answer",
                say!(
                    language,
                    "The answer cannot be shown here. It is at {link} ({why})",
                    "回答无法在此显示，请在 {link} 查看（{why}）"
                ),
            )
            .await?;
        }
        if is_cut {
            self.send_file(LONG_ANSWER_FILE, LONG_ANSWER_FILE, whole.into_bytes()).await?;
        }
        for artifact in run.artifacts.iter().take(MAX_FILES) {
            let key = format!("/{}", artifact.name);
            if !self.reply.files.contains(&key) {
                let bytes =
                    channel.service.store.artifact(&run.run, &artifact.name).await.map_err(store_failed)?;
                self.send_file(&key, &artifact.name.replace('/', "_"), bytes.unwrap_or_default()).await?;
            }
        }
        if run.artifacts.len() > MAX_FILES {
            let link = channel.link(&run.run);
            self.tell("files", say!(language, "The other files are at {link}", "其余文件见 {link}")).await?;
        }
        Ok(())
    }

    async fn send_file(&mut self, key: &str, name: &str, bytes: Vec<u8>) -> Result<()> {
        if self.reply.files.iter().any(|sent| sent == key) {
            return Ok(());
        }
        match self
            .channel
            .platform
            .send_file(&self.reply.place, &format!("{} {key}", self.key()), name, bytes)
            .await
        {
            Ok(()) => {}
            Err(error @ Error::Temporary { .. }) => return Err(error),
            Err(error) => {
                self.channel.log(&error);
                let link = self.channel.link(&self.run);
                let language = self.channel.settings.language;
                self.tell(
                    key,
                    say!(
                        language,
                        "{name} could not be sent. It is at {link} ({error})",
                        "{name} 未能发送，请在 {link} 下载（{error}）"
                    ),
                )
                .await?;
            }
        }
        self.reply.files.push(key.into());
        self.save().await
    }

    /// Posts a further short message, once for each `subject`.
    async fn tell(&self, subject: &str, heading: String) -> Result<()> {
        let key = format!("{} about {subject}", self.key());
        let may_exist = self.channel.note_attempt(&key).await?;
        match self
            .channel
            .platform
            .post(&self.reply.place, &key, &Outgoing { heading, ..Outgoing::default() }, may_exist)
            .await
        {
            Err(error @ Error::Refused(_)) => self.channel.log(&error),
            posted => posted.map(drop)?,
        }
        Ok(())
    }
}
