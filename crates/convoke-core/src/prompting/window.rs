//! Keeps a prompt inside the model's context window, by cutting results and summarising old turns. This
//! affects only what the model is shown: the journal keeps everything. Sizes are in estimated tokens.

use crate::config::builtin_tool::BuiltinTool;
use crate::data::template::{Scope, render_prompt};
use crate::data::text;
use crate::data::text::clip_tokens;
use crate::decision_context::DecisionContext;
use crate::prompt::{Message, Prompt, ToolResult};
use crate::prompt_files;
use crate::task::Task;
use crate::task::transcript::{Entry, Summary, Transcript};
use serde_json::json;
use std::sync::Arc;

/// What a summarising model is sent at most, if its own context is not known.
const UNKNOWN_CONTEXT: u64 = 64_000;
const UNBOUNDED: u64 = u64::MAX / 4;
const LONGEST_SUMMARY: u64 = 1_500;
/// The most that a thread's earlier turns take, however large the window is, since every request pays for them.
const LONGEST_THREAD: u64 = 48_000;

/// The window that long texts are sized for, if the model's own is not known.
const ASSUMED_CONTEXT: u64 = 100_000;
/// The most that one text takes, however large the window is, since every later request pays for it.
const LONGEST_TEXT: u64 = 32_000;
const SHORTEST_PREVIEW: u64 = 500;

/// The size of a model's context window, and the shares of it that each part of a prompt may take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ContextWindow {
    tokens: u64,
}

/// How many tokens one text may take in a prompt.
#[derive(Clone, Copy)]
pub(crate) struct Room(u64);

impl Room {
    pub(crate) fn fits(self, text: &str) -> bool {
        text::tokens(text) <= self.0 || !text::is_long(text)
    }

    /// A text that does not fit will be read by its handle anyway, so its preview takes only half of the room.
    fn preview_tokens(self) -> u64 {
        (self.0 / 2).max(SHORTEST_PREVIEW)
    }

    /// What is shown in place of `text`, if it does not fit.
    pub(crate) fn preview(self, text: &str, handle: &str) -> Option<String> {
        if self.fits(text) { None } else { Some(text::preview(text, handle, self.preview_tokens())) }
    }
}

impl ContextWindow {
    /// The model's declared context, or less if it has rejected a prompt as too long. Otherwise it is unbounded.
    pub(crate) fn of(task: &Task, model: &str, decision_context: &DecisionContext) -> ContextWindow {
        let bounds = [(decision_context.context_window)(model), task.agent.transcript.overflow.room];
        ContextWindow { tokens: bounds.into_iter().flatten().min().unwrap_or(UNBOUNDED) }
    }

    pub(crate) fn is_unbounded(self) -> bool {
        self.tokens == UNBOUNDED
    }

    /// The most that a prompt may take. The rest is left for the reply, and in case the estimate is low.
    pub(crate) fn prompt_limit(self) -> u64 {
        self.tokens / 4 * 3
    }

    /// The most that one turn's results may take, and also the turns that stay after a summary.
    fn turn_share(self) -> u64 {
        self.tokens / 4
    }

    /// The most that the thread's earlier turns may take.
    pub(crate) fn thread_share(self) -> u64 {
        (self.tokens / 2).min(LONGEST_THREAD)
    }

    pub(crate) fn summary_tokens(self) -> u64 {
        (self.tokens / 10).min(LONGEST_SUMMARY)
    }

    /// The most that one result, attachment or needed output may take.
    fn text_share(self) -> u64 {
        (if self.is_unbounded() { ASSUMED_CONTEXT } else { self.tokens } / 5).min(LONGEST_TEXT)
    }

    /// The room that each of these texts has, when they are shown together.
    pub(crate) fn room_for<'t>(self, texts: impl IntoIterator<Item = &'t str>) -> Room {
        let total = self.turn_share().min(2 * self.text_share());
        Room(text::room_for_each(texts.into_iter().map(text::tokens), total).min(self.text_share()))
    }

    /// Characters in a page of `read_result`. A character can take a whole token.
    pub(crate) fn page_chars(self) -> usize {
        let wanted = self.text_share().max(text::PAGE_CHARS as u64);
        wanted.min(self.turn_share().saturating_sub(50)).max(200) as usize
    }

    /// Characters in a page of a skill's file.
    pub(crate) fn skill_page_chars(self) -> usize {
        4 * self.page_chars().min(text::PAGE_CHARS)
    }

    /// For each of a turn's results, the size of its preview if it is too long. A skill is always shown whole.
    fn preview_sizes(self, results: &[ToolResult]) -> impl Iterator<Item = Option<u64>> {
        let is_skill = |result: &ToolResult| result.name == BuiltinTool::LoadSkill.name();
        let texts = results.iter().filter(|result| !is_skill(result)).map(|result| result.text.as_str());
        let room = self.room_for(texts.clone());
        let most = text::room_for_each(texts.map(text::tokens), self.turn_share());
        results.iter().map(move |result| {
            // The engine's own tools have already sized their results, but these too must fit the turn's share.
            let is_sized = BuiltinTool::named(&result.name).is_some();
            if !is_sized && !room.fits(&result.text) {
                Some(room.preview_tokens().min(most))
            } else if !is_skill(result) && text::tokens(&result.text) > most.max(50) {
                Some(most.saturating_sub(40))
            } else {
                None
            }
        })
    }

    /// Whether the prompt lacks some tool result, or part of one.
    pub(crate) fn hides_results(self, transcript: &Transcript) -> bool {
        // Whatever lies before a summary is hidden, so only the entries after it need to be measured.
        let (summarised, recent) = transcript.entries.split_at(transcript.summarised_entries());
        let is_cut = |entry: &Entry| match entry {
            Entry::Results(_, results) => self.preview_sizes(results).any(|size| size.is_some()),
            _ => false,
        };
        summarised.iter().any(|entry| matches!(entry, Entry::Results(..))) || recent.iter().any(is_cut)
    }

    /// Replaces the results of a turn that are too long with previews.
    pub(crate) fn fit_results(self, turn: u64, results: &Arc<[ToolResult]>) -> Arc<[ToolResult]> {
        let sizes: Vec<_> = self.preview_sizes(results).collect();
        if sizes.iter().all(Option::is_none) {
            return results.clone();
        }
        let fit = |(position, (result, size)): (usize, (&ToolResult, Option<u64>))| {
            let Some(size) = size else { return result.clone() };
            ToolResult {
                text: text::preview(&result.text, &format!("{turn}.{position}"), size),
                id: result.id.clone(),
                name: result.name.clone(),
                files: result.files.clone(),
                is_error: result.is_error,
            }
        };
        (1..).zip(results.iter().zip(sizes)).map(fit).collect()
    }

    /// If older turns must be summarised now, the position of the first entry to keep. It is always the start of
    /// a turn, so no call is separated from its result.
    pub(crate) fn summary_boundary(self, transcript: &Transcript, prompt: &Prompt) -> Option<usize> {
        if self.is_unbounded() {
            return None;
        }
        let mut turn_starts: Vec<_> = (0..prompt.messages.len())
            .filter(|&at| matches!(prompt.messages[at], Message::Assistant(_)))
            .collect();
        // The replies before the task's own belong to the thread's earlier turns.
        let shown = &transcript.entries[transcript.summarised_entries()..];
        let own_turns = shown.iter().filter(|entry| matches!(entry, Entry::Reply(_))).count();
        turn_starts.drain(..turn_starts.len().saturating_sub(own_turns));
        let tokens_from = |at: usize| prompt.messages[at..].iter().map(Message::tokens).sum::<u64>();
        let (&first, later) = turn_starts.split_first()?;
        let last = later.last().copied().unwrap_or(first);
        let used = prompt.tokens().max(transcript.reported_tokens + tokens_from(last));
        if used <= self.prompt_limit() {
            return None;
        }
        let is_over = used > self.tokens;
        if is_over && later.is_empty() {
            return Some(transcript.entries.len());
        }
        let fitting_turns =
            later.iter().rev().take_while(|&&at| tokens_from(at) <= self.turn_share()).count();
        let turns_to_keep = fitting_turns.max(1);
        // Where the fixed part fills most of the window, a summary at every turn would gain nothing.
        let gain = tokens_from(first) - tokens_from(turn_starts[turn_starts.len() - turns_to_keep]);
        let least_gain = if is_over { 0 } else { self.summary_tokens() };
        if gain <= least_gain {
            return None;
        }
        let replies =
            transcript.entries.iter().enumerate().filter(|(_, entry)| matches!(entry, Entry::Reply(_)));
        replies.rev().nth(turns_to_keep - 1).map(|(at, _)| at)
    }

    /// The message that replaces the summarised turns: the notes, the latest writes, and the skills loaded there.
    pub(crate) fn summary_message(
        self,
        task: &Task,
        summary: &Summary,
        decision_context: &DecisionContext,
    ) -> String {
        let mut room = self.summary_tokens() / 2;
        let mut writes = Vec::new();
        let done = task.calls.values().rev().filter(|call| call.is_write() && call.value().is_some());
        for sent in done.filter_map(|call| call.sent.as_ref()) {
            let write = format!("{} {}", sent.tool.offered(), text::clip(&sent.args.to_string(), 120));
            let Some(left) = room.checked_sub(text::tokens(&write)) else { break };
            room = left;
            writes.push(write);
        }
        let skills = task.agent.loaded_skills.iter().filter(|(_, at)| **at < summary.end);
        let skills: Vec<_> = skills
            .filter_map(|(name, _)| {
                Some(
                    json!({"name": name, "body": decision_context.stored_definitions.skills.get(name)?.body}),
                )
            })
            .collect();
        let scope = Scope::default()
            .with("summary", &clip_tokens(&summary.notes, self.summary_tokens()))
            .with("writes", &writes)
            .with("skills", &skills);
        render_prompt(prompt_files::SUMMARY_MESSAGE, scope)
    }
}

/// A prompt that asks for notes of at most `length` tokens on `pieces`. The longest pieces are cut until all
/// fit in `context`.
pub(crate) fn summary_prompt(task: &str, pieces: &[String], length: u64, context: Option<u64>) -> Prompt {
    let context = context.unwrap_or(UNKNOWN_CONTEXT);
    let room = context / 5 * 3;
    let total = |each: u64| pieces.iter().map(|piece| text::tokens(piece).min(each) + 1).sum::<u64>();
    let each = std::iter::successors(Some(room), |each| Some(each * 9 / 10))
        .find(|each| *each == 0 || total(*each) <= room)
        .unwrap_or(0);
    let material: Vec<_> = pieces.iter().map(|piece| clip_tokens(piece, each)).collect();
    let scope = Scope::default()
        .with("task", &clip_tokens(task, context / 10))
        .with("material", &material.join("\n"))
        .with("words", &(length / 2));
    Prompt {
        system: prompt_files::SUMMARISER_SYSTEM.trim_end().into(),
        messages: vec![Message::User(render_prompt(prompt_files::SUMMARISER_REQUEST, scope))],
        ..Prompt::default()
    }
}
