//! What an agent is shown of its thread's earlier turns, and when those are summarised.
//!
//! The agent that was addressed gets them as user and assistant messages. A workflow's agents and reviewers get the
//! latest as text beside their task. A plan's delegates get none, since their planner writes what they need.

use super::window::ContextWindow;
use crate::data::file::{Attachment, FileRef};
use crate::data::template::{Scope, render_prompt};
use crate::data::text;
use crate::journal::assignment::{Assignment, Request};
use crate::journal::thread::{PastMessage, PastTurn, Speaker, ThreadSummary};
use crate::prompt::{Message, Prompt, Reply};
use crate::prompt_files;
use crate::task::Task;
use serde_json::{Value, json};
use std::sync::Arc;

/// Past this many turns, the older half is summarised however short they are. So a turn's cost stops growing.
const MAX_TURNS: usize = 100;
/// How many turns are shown as text to an agent that was not addressed.
const MAX_TURNS_AS_TEXT: usize = 20;

pub(crate) fn sees_thread(assignment: &Assignment, request: &Request) -> bool {
    assignment.hops == request.hops
}

/// The part of a thread that one task sees.
#[derive(Default)]
pub(crate) struct ThreadView {
    is_addressed: bool,
    summary: Option<ThreadSummary>,
    all_turns: Arc<Vec<PastTurn>>,
    /// The position of the first of `all_turns` that is shown.
    start: usize,
}

impl ThreadView {
    /// `request` is as the task may see it.
    pub(crate) fn of(task: &Task, request: &Request) -> ThreadView {
        if !sees_thread(&task.assignment, request) {
            return ThreadView::default();
        }
        let stored = request.history.as_ref().and_then(|history| history.summary.as_ref());
        let summary = task.agent.transcript.thread_summary.as_ref().or(stored).cloned();
        let all_turns = request.past_turns();
        let through = summary.as_ref().map_or(0, |summary| summary.through);
        let mut start = all_turns.partition_point(|turn| turn.number <= through);
        if !task.id.is_root() {
            start = start.max(all_turns.len().saturating_sub(MAX_TURNS_AS_TEXT));
        }
        ThreadView { is_addressed: task.id.is_root(), summary, all_turns, start }
    }

    pub(crate) fn turns(&self) -> &[PastTurn] {
        &self.all_turns[self.start..]
    }

    fn summarised_through(&self) -> u64 {
        self.summary.as_ref().map_or(0, |summary| summary.through)
    }

    /// Whether the turn of this number came before this run.
    pub(crate) fn reaches(&self, turn: u64) -> bool {
        (1..=self.all_turns.last().map_or(0, |last| last.number).max(self.summarised_through()))
            .contains(&turn)
    }

    /// The first and last of the turns that are neither shown nor summarised.
    fn omitted(&self) -> Option<(u64, u64)> {
        let first = self.summarised_through() + 1;
        let shown = self.turns().first()?.number;
        (shown > first).then(|| (first, shown - 1))
    }

    /// Whether anything of the thread can be read only by handle.
    pub(crate) fn has_handles(&self, window: ContextWindow) -> bool {
        let is_partial = |turn: &PastTurn| {
            let has_preview =
                |message: &PastMessage| message.has_preview || self.preview(message, window).is_some();
            self.is_addressed && !turn.work.is_empty() || turn.messages.iter().any(has_preview)
        };
        self.summary.is_some() || self.omitted().is_some() || self.turns().iter().any(is_partial)
    }

    /// What is shown in place of a message that is too long for this task.
    fn preview(&self, message: &PastMessage, window: ContextWindow) -> Option<String> {
        if self.is_addressed && text::tokens(&message.text) <= window.thread_share() / 2 {
            return None;
        }
        text::preview_for_history(&message.text, &message.handle)
    }

    fn shown_text(&self, message: &PastMessage, window: ContextWindow) -> String {
        self.preview(message, window).unwrap_or_else(|| message.text.clone())
    }

    /// The summary, and which turns are left out.
    fn opening_note(&self, window: ContextWindow) -> String {
        let summary = self.summary.as_ref().map(|summary| {
            json!({"through": summary.through, "notes": text::clip_tokens(&summary.notes, window.summary_tokens())})
        });
        let omitted = self.omitted().map(|(first, last)| json!({"first": first, "last": last}));
        if summary.is_none() && omitted.is_none() {
            return String::new();
        }
        note(&json!(summary), &json!(omitted), &[])
    }

    /// The messages that come before the addressed agent's request.
    pub(crate) fn messages(&self, window: ContextWindow) -> Vec<Message> {
        if !self.is_addressed {
            return Vec::new();
        }
        let opening = self.opening_note(window);
        let mut messages = if opening.is_empty() { Vec::new() } else { vec![Message::User(opening)] };
        messages.extend(self.turns().iter().flat_map(|turn| self.turn_messages(turn, window)));
        messages
    }

    fn turn_messages(&self, turn: &PastTurn, window: ContextWindow) -> Vec<Message> {
        let mut messages = Vec::new();
        for message in &turn.messages {
            let mut text = self.shown_text(message, window);
            // Providers refuse a message with no content.
            if text.trim().is_empty() && message.attachments.is_empty() {
                text = "(empty)".into();
            }
            match message.speaker {
                Speaker::User => messages.extend(user_message(&text, &message.attachments, false)),
                Speaker::Assistant => {
                    messages.push(Message::Assistant(Arc::new(Reply { text, ..Reply::default() })))
                }
            }
        }
        if turn.was_refused {
            messages.retain(|message| !matches!(message, Message::Images(_)));
        }
        if !turn.work.is_empty() {
            messages.push(Message::User(note(&Value::Null, &Value::Null, &turn.work)));
        }
        messages
    }

    /// Adds the variables `earlier` and `earlier_note`, for an agent that was not addressed.
    pub(crate) fn add_as_text(&self, scope: Scope, window: ContextWindow) -> Scope {
        if self.is_addressed {
            return scope.with("earlier", &Value::Null);
        }
        let said_by = |turn: &PastTurn, speaker: Speaker| {
            let messages = turn.messages.iter().filter(|message| message.speaker == speaker);
            messages.map(|message| self.shown_text(message, window)).collect::<Vec<_>>().join("\n")
        };
        let exchanges = self.turns().iter().map(|turn| {
            json!({"request": said_by(turn, Speaker::User), "answer": said_by(turn, Speaker::Assistant)})
        });
        scope.with("earlier", &exchanges.collect::<Vec<_>>()).with("earlier_note", &self.opening_note(window))
    }

    /// If earlier turns must be summarised before `prompt` is sent, the number of the last of them. Half of the
    /// thread's room is freed, so that the next summary is many turns away.
    pub(crate) fn summary_boundary(&self, prompt: &Prompt, window: ContextWindow) -> Option<u64> {
        if !self.is_addressed || self.turns().is_empty() {
            return None;
        }
        let size = |turn| self.turn_messages(turn, window).iter().map(Message::tokens).sum::<u64>();
        let sizes: Vec<u64> = self.turns().iter().map(size).collect();
        let total: u64 = sizes.iter().sum();
        let mut room = window.thread_share();
        // The task's own turns have their own summary. Where they leave too little room, the thread gives way first.
        if total > 2 * window.summary_tokens() {
            room = room.min(window.prompt_limit().saturating_sub(prompt.tokens().saturating_sub(total)));
        }
        if total <= room && sizes.len() <= MAX_TURNS {
            return None;
        }
        let mut kept_tokens = 0;
        let fits = |size: &&u64| {
            kept_tokens += **size;
            kept_tokens <= room / 2
        };
        let mut kept = sizes.iter().rev().take(MAX_TURNS / 2).take_while(fits).count();
        // A follow-up is most often about the latest turn.
        if sizes.len() > 1 && sizes[sizes.len() - 1] <= room {
            kept = kept.max(1);
        }
        Some(self.turns()[(sizes.len() - kept).checked_sub(1)?].number)
    }

    /// The previous summary and the turns from there through `through`, as pieces of text to summarise.
    pub(crate) fn summary_material(&self, through: u64) -> Vec<String> {
        let mut pieces: Vec<_> =
            self.summary.iter().map(|summary| format!("Earlier notes: {}", summary.notes)).collect();
        if let Some((first, last)) = self.omitted() {
            pieces.push(format!(
                "Turns {first} to {last} are not here. The notes must say that they leave them out."
            ));
        }
        for turn in self.turns().iter().take_while(|turn| turn.number <= through) {
            for message in &turn.messages {
                pieces.push(format!("Turn {}. {}: {}", turn.number, message.speaker.label(), message.text));
                for Attachment { value, text } in &message.attachments {
                    pieces.push(format!("Attached, {}: {}", value.name, text.as_deref().unwrap_or_default()));
                }
            }
            pieces.extend(turn.work.iter().map(|line| format!("Done, with the handle {line}")));
        }
        pieces
    }
}

fn note(summary: &Value, omitted: &Value, work: &[String]) -> String {
    let scope = Scope::default().with("summary", summary).with("omitted", omitted).with("work", &work);
    render_prompt(prompt_files::THREAD_NOTE, scope)
}

/// Shows an attachment's text, or says that it has none to show.
pub(super) fn describe_attachment(file: &FileRef, text: Option<&str>) -> String {
    let scope = Scope::default().with("value", file).with("text", &text).with("is_image", &file.is_image());
    render_prompt(prompt_files::ATTACHMENT, scope)
}

/// A person's message, followed by its images. The attachments' texts are shown as they are given.
pub(super) fn user_message(text: &str, attachments: &[Attachment], follows_answer: bool) -> Vec<Message> {
    let shown: Vec<_> = attachments
        .iter()
        .map(|attachment| describe_attachment(&attachment.value, attachment.text.as_deref()))
        .collect();
    let scope = Scope::default()
        .with("text", &text)
        .with("attachments", &shown)
        .with("follows_answer", &follows_answer);
    let mut messages = vec![Message::User(render_prompt(prompt_files::USER_MESSAGE, scope))];
    let images: Vec<FileRef> =
        attachments.iter().map(|attachment| attachment.value.clone()).filter(FileRef::is_image).collect();
    if !images.is_empty() {
        messages.push(Message::Images(images));
    }
    messages
}
