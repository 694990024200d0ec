//! Shows a run's inbox items as cards in its chat, takes approvers' clicks, and changes a card once its item is settled.

use super::channel::{Channel, audit_name};
use super::replies::Reply;
use super::store_failed;
use super::wording::{Question, asker, question, say};
use convoke_channels::{Buttons, Click, Error, Outgoing, Place, Result};
use convoke_core::data::text::clip;
use convoke_core::journal::changes::{Changes, Choices};
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::{Event, ItemId};
use convoke_store::{EventType, InboxItem, Record, Run, Scope};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A click must be answered within three seconds, so the approver's name is not waited for any longer.
const NAME_TIMEOUT: Duration = Duration::from_millis(1_200);
/// A run has no more open cards than this. Its other items get theirs as these are settled.
const MAX_OPEN_ITEMS: usize = 10;
/// This much is shown of details that do not fit on a card.
const START_CHARS: usize = 2_000;
/// The platform is told that a click has arrived before its card changes, or it may undo the change.
const AFTER_CLICK: Duration = Duration::from_millis(300);

/// A card whose item was open when it was last looked at.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Card {
    item: ItemId,
    place: Place,
    /// It is `None` if the platform refused the card.
    message: Option<String>,
}

impl Card {
    fn key(&self) -> String {
        serde_json::json!([self.item, self.place]).to_string()
    }
}

/// The others need more than a yes or a no, or a look at what has happened.
fn is_yes_or_no(ask: &InboxRequest) -> bool {
    ask.is_routine() || matches!(ask, InboxRequest::Remote { .. } | InboxRequest::Changes(_))
}

impl Channel {
    pub(super) async fn update_cards(&self, run: &Run, reply: &Reply) -> Result<()> {
        let id = run.run.as_str();
        let mut cards = self.cards.get(id).await.map_err(store_failed)?.unwrap_or_default();
        let is_settled = |card: &Card| run.inbox.iter().all(|item| item.id != card.item);
        if cards.iter().any(is_settled) {
            tokio::time::sleep(AFTER_CLICK).await;
            let events = self
                .service
                .store
                .events_of_types(&run.run, &[EventType::Asked, EventType::Decided])
                .await
                .map_err(store_failed)?;
            while let Some(position) = cards.iter().position(is_settled) {
                self.mark_settled(run, reply, &cards.remove(position), &events).await?;
                self.cards.set(id, &cards).await.map_err(store_failed)?;
            }
        }
        for item in run.inbox.iter().take(MAX_OPEN_ITEMS) {
            for place in self.places_for(item, reply) {
                if cards.iter().any(|card| card.item == item.id && card.place == place) {
                    continue;
                }
                let mut card = Card { item: item.id.clone(), place, message: None };
                let is_approver_asked =
                    cards.iter().any(|other| other.item == item.id && other.message.is_some());
                let message = self.open_card(run, item, reply, &card.place, is_approver_asked);
                match self
                    .platform
                    .post(&card.place, &card.key(), &message, self.note_attempt(&card.key()).await?)
                    .await
                {
                    Err(Error::Refused(why)) => {
                        let to = match &card.place {
                            Place::Person(approver) => format!("the approver {approver}"),
                            _ => "its chat".into(),
                        };
                        self.log(&Error::Refused(format!("a card of run {id} did not reach {to}: {why}")));
                    }
                    posted => card.message = Some(posted?),
                }
                cards.push(card);
                self.cards.set(id, &cards).await.map_err(store_failed)?;
            }
        }
        Ok(())
    }

    /// An approver may not be in the run's chat, so each gets the card in their own. If the card in the
    /// run's chat has no buttons, it comes last, because it says whether any of theirs arrived.
    fn places_for(&self, item: &InboxItem, reply: &Reply) -> Vec<Place> {
        let mut places = Vec::new();
        if is_yes_or_no(&item.ask) && !self.is_chat_of_approver(reply) {
            places.extend(self.settings.approvers.iter().cloned().map(Place::Person));
        }
        let position = if self.has_buttons_in_chat(item, reply) { 0 } else { places.len() };
        places.insert(position, reply.place.clone());
        places
    }

    fn has_buttons_in_chat(&self, item: &InboxItem, reply: &Reply) -> bool {
        self.is_chat_of_approver(reply)
            || reply.requester.is_none() && self.may_see(item, reply, &reply.place)
    }

    fn is_chat_of_approver(&self, reply: &Reply) -> bool {
        reply.requester.as_ref().is_some_and(|requester| self.settings.approvers.contains(requester))
    }

    /// Only approvers see the work that waits for a review.
    fn may_see(&self, item: &InboxItem, reply: &Reply, place: &Place) -> bool {
        !matches!(*item.ask, InboxRequest::Review { .. })
            || matches!(place, Place::Person(_))
            || self.is_chat_of_approver(reply)
    }

    fn card_of(&self, run: &Run, item: &InboxItem) -> Outgoing {
        let Question { heading, details } =
            question(self.settings.language, asker(run, &item.agent), &item.ask);
        Outgoing { heading, literal: details, ..Outgoing::default() }
    }

    fn open_card(
        &self,
        run: &Run,
        item: &InboxItem,
        reply: &Reply,
        place: &Place,
        is_approver_asked: bool,
    ) -> Outgoing {
        let language = self.settings.language;
        let link = self.link(&run.run);
        let in_console = say!(language, "[Decide this in the console]({link})", "[请在控制台处理]({link})");
        let mut card = self.card_of(run, item);
        let is_for_approver = matches!(place, Place::Person(_));
        let may_see = self.may_see(item, reply, place);
        if !may_see {
            card.literal.clear();
        }
        if matches!(*item.ask, InboxRequest::Question { .. }) {
            card.markdown = std::mem::take(&mut card.literal);
            card.footer = match reply.requester {
                Some(_) => say!(language, "Write your answer here.", "请直接回复。"),
                None => say!(language, "Answer in this thread, and mention me.", "请回复此消息并 @我。"),
            };
        } else if !is_yes_or_no(&item.ask) || self.settings.approvers.is_empty() {
            card.markdown.clone_from(&in_console);
        } else if is_for_approver || self.has_buttons_in_chat(item, reply) {
            let approve = say!(language, "Approve", "批准");
            card.buttons = Some(Buttons {
                item: item.id.to_string(),
                approve,
                reject: say!(language, "Reject", "拒绝"),
            });
        } else if is_approver_asked {
            card.footer = say!(language, "The approvers have been asked.", "已提交给审批人。");
        } else {
            card.markdown.clone_from(&in_console);
            card.footer = say!(language, "No approver could be reached.", "未能通知到任何审批人。");
        }
        if is_for_approver {
            let who = run.author.as_deref().unwrap_or_default();
            let input = convoke_core::data::value::to_text(&run.input);
            // A group's message starts with its sender's name.
            let unsigned = input.split_once(": ").filter(|(name, _)| who.starts_with(&format!("{name} (")));
            let request = clip(unsigned.map_or(&input, |(_, text)| text), 200);
            card.footer = say!(language, "{who} wrote: {request}", "{who} 的请求：{request}");
        }
        // Nobody may approve what the card does not show whole.
        if !self.platform.fits(&card) {
            card.literal = clip(&self.card_of(run, item).literal, START_CHARS).into();
            card.markdown = in_console;
            card.buttons = None;
        }
        card
    }

    async fn mark_settled(&self, run: &Run, reply: &Reply, card: &Card, events: &[Record]) -> Result<()> {
        let item = events.iter().filter_map(InboxItem::as_asked).find(|item| item.id == card.item);
        let (Some(id), Some(item)) = (&card.message, item) else { return Ok(()) };
        let decided = events.iter().find_map(|record| match &record.event {
            Event::Decided { item, decision, by, .. } if *item == card.item => Some((decision, by)),
            _ => None,
        });
        let language = self.settings.language;
        let mut message = self.card_of(run, &item);
        if !self.may_see(&item, reply, &card.place) {
            message.literal.clear();
        }
        // A remote agent's item is also withdrawn when someone approves it there.
        let is_decided_here = is_yes_or_no(&item.ask) && !matches!(*item.ask, InboxRequest::Remote { .. });
        message.footer = match decided {
            Some((InboxDecision::Approved { args: Some(args), .. }, by)) => {
                let sent = match &*item.ask {
                    InboxRequest::Changes(changes) => {
                        let writes = changes.remaining(&Choices::of(Some(args)).unwrap_or_default());
                        Changes { writes, ..changes.clone() }.details()
                    }
                    _ => format!("{args:#}"),
                };
                message.literal = convoke_core::data::text::escape_controls(&sent);
                say!(language, "Edited and approved by {by}.", "{by} 已修改并批准。")
            }
            Some((InboxDecision::Approved { .. }, by)) => {
                say!(language, "Approved by {by}.", "{by} 已批准。")
            }
            Some((InboxDecision::Rejected { .. }, by)) => {
                say!(language, "Rejected by {by}.", "{by} 已拒绝。")
            }
            Some((InboxDecision::Answered { .. }, by)) => {
                say!(language, "Answered by {by}.", "{by} 已回答。")
            }
            Some((InboxDecision::Expired, _)) => say!(language, "Nobody decided in time.", "已过期。"),
            Some((InboxDecision::Withdrawn, _)) | None if is_decided_here => {
                say!(language, "This was withdrawn, and not approved.", "已撤回，未获批准。")
            }
            Some((InboxDecision::Withdrawn, _)) | None => {
                say!(language, "This is no longer needed.", "已撤回，无需处理。")
            }
        };
        if !self.platform.fits(&message) {
            message.literal = clip(&message.literal, START_CHARS).into();
        }
        match self.platform.edit(id, &card.key(), &message).await {
            Err(error @ Error::Refused(_)) => self.log(&error),
            edited => edited?,
        }
        Ok(())
    }

    /// Returns what to tell the person, if their click decided nothing.
    pub(super) async fn decide(&self, Click { person, item, is_approval }: Click) -> Option<String> {
        let language = self.settings.language;
        if !self.settings.approvers.contains(&person) {
            return Some(say!(
                language,
                "Only an approver can decide this. Your id is {person}.",
                "只有审批人可以处理。你的 ID 是 {person}。"
            ));
        }
        let found = tokio::time::timeout(NAME_TIMEOUT, self.person(&person, None)).await;
        let name = found.ok().and_then(Result::ok).map_or(person.clone(), |found| found.name);
        let caller = self.caller(Scope::Approve, audit_name(&name, &person));
        let decision = if is_approval {
            InboxDecision::approved(None)
        } else {
            InboxDecision::Rejected { reason: None }
        };
        let error = self.service.decide_item(&caller, &item, None, |_| decision).await.err()?;
        Some(match error.retry_after {
            Some(_) => say!(language, "This could not be recorded. Try again.", "未能记录，请重试。"),
            None => say!(language, "This has already been settled.", "此事项已处理。"),
        })
    }
}
