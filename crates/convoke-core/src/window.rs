//! Keeping a prompt inside the model's context window. The journal keeps everything: this is only about
//! what is shown. Sizes are estimated tokens.

use crate::prompt::{Message, Prompt, ToolResult};
use crate::task::Task;
use crate::template::{Scope, render_prompt};
use crate::text::{self, clip_tokens};
use crate::transcript::{Entry, Transcript};
use crate::{World, builtin::Builtin};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::sync::Arc;

/// What a summarising model is sent at most, if its own context is not known.
const UNKNOWN_CONTEXT: u64 = 64_000;
const UNBOUNDED: u64 = u64::MAX / 4;
const LONGEST_SUMMARY: u64 = 1_500;

/// What a summary stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// The transcript's entries before this one.
    Turns(usize),
    /// The long output of a step that the task needs.
    Need(String),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Window(u64);

impl Window {
    /// The model's declared context, or less if it has refused a prompt as too long. Else unbounded.
    pub(crate) fn of(task: &Task, model: &str, world: &World) -> Window {
        Window(
            (world.context)(model)
                .into_iter()
                .chain(task.transcript.overflow.room)
                .min()
                .unwrap_or(UNBOUNDED),
        )
    }

    pub(crate) fn is_unbounded(self) -> bool {
        self.0 == UNBOUNDED
    }

    /// The rest is left for the reply, and for the estimate being low.
    fn limit(self) -> u64 {
        self.0 / 4 * 3
    }

    /// For one turn's results, and for the turns that stay after a summary.
    fn share(self) -> u64 {
        self.0 / 4
    }

    pub(crate) fn summary(self) -> u64 {
        (self.0 / 10).min(LONGEST_SUMMARY)
    }

    /// Characters in a page of `read_result`. A character can take a whole token.
    pub(crate) fn page(self) -> usize {
        self.share().saturating_sub(50).clamp(200, text::PAGE as u64) as usize
    }

    /// Characters in a page of a skill's file.
    pub(crate) fn skill_page(self) -> usize {
        4 * self.page()
    }

    /// Each result's room, if a turn's results are too long together. A skill is always shown whole.
    fn squeeze(self, results: &[ToolResult]) -> Option<u64> {
        let sizes = results
            .iter()
            .filter(|result| result.name != Builtin::LoadSkill.name())
            .map(|result| text::tokens(&result.text));
        (sizes.sum::<u64>() > self.share()).then(|| self.share() / results.len() as u64)
    }

    pub(crate) fn hides_results(self, transcript: &Transcript) -> bool {
        // Whatever lies before a summary is hidden, so only the entries after it need to be measured.
        let upto = transcript.summary.as_ref().map_or(0, |(upto, _)| *upto);
        let (summarised, kept) = transcript.entries.split_at(upto);
        let is_squeezed =
            |entry: &Entry| matches!(entry, Entry::Results(_, results) if self.squeeze(results).is_some());
        summarised.iter().any(|entry| matches!(entry, Entry::Results(..)))
            || !self.is_unbounded() && kept.iter().any(is_squeezed)
    }

    pub(crate) fn fit(self, turn: u64, results: &Arc<[ToolResult]>) -> Arc<[ToolResult]> {
        let Some(room) = self.squeeze(results) else { return results.clone() };
        let fit = |(position, result): (usize, &ToolResult)| match clip_tokens(
            &result.text,
            room.saturating_sub(20),
        ) {
            head if text::tokens(&result.text) <= room.max(20)
                || head.len() == result.text.len()
                || result.name == Builtin::LoadSkill.name() =>
            {
                result.clone()
            }
            head => ToolResult {
                text: format!("{head}\n[Cut for room. Call read_result with handle \"{turn}.{position}\".]"),
                ..result.clone()
            },
        };
        (1..).zip(results.iter()).map(fit).collect()
    }

    /// The entry from which the transcript is to be kept, if older turns must be summarised now. It is always
    /// the start of a turn, so no call is parted from its result.
    pub(crate) fn cut(self, transcript: &Transcript, prompt: &Prompt) -> Option<usize> {
        if self.is_unbounded() {
            return None;
        }
        let turn_starts: Vec<_> = (0..prompt.messages.len())
            .filter(|&at| matches!(prompt.messages[at], Message::Assistant(_)))
            .collect();
        let from = |at: usize| prompt.messages[at..].iter().map(Message::tokens).sum::<u64>();
        let (&first, &last) = turn_starts.first().zip(turn_starts.last())?;
        let used = prompt.tokens().max(transcript.reported + from(last));
        if used <= self.limit() {
            return None;
        }
        let is_over = used > self.0;
        let keep = match turn_starts
            .iter()
            .rev()
            .take(turn_starts.len() - 1)
            .take_while(|&&at| from(at) <= self.share())
            .count()
        {
            0 if is_over && first == last => return Some(transcript.entries.len()),
            kept => kept.max(1),
        };
        // Where the fixed part fills most of the window, a summary at every turn would gain nothing.
        let gain = from(first) - from(turn_starts[turn_starts.len() - keep]);
        let replies =
            transcript.entries.iter().enumerate().filter(|(_, entry)| matches!(entry, Entry::Reply(_)));
        replies
            .rev()
            .nth(keep - 1)
            .map(|(at, _)| at)
            .filter(|_| gain > if is_over { 0 } else { self.summary() })
    }

    /// What stands in the prompt for the turns before `upto`.
    pub(crate) fn earlier(self, task: &Task, upto: usize, summary: &str, world: &World) -> String {
        let mut room = self.summary() / 2;
        let writes = task
            .calls
            .values()
            .rev()
            .filter(|call| call.is_write() && call.value().is_some())
            .filter_map(|call| call.sent.as_ref());
        let writes =
            writes.map(|sent| format!("{} {}", sent.tool.offered(), text::clip(&sent.args.to_string(), 120)));
        let writes: Vec<_> = writes
            .take_while(|write| room.checked_sub(text::tokens(write)).map(|left| room = left).is_some())
            .collect();
        let skills = task.loaded_skills.iter().filter(|(_, at)| **at < upto);
        let skills: Vec<_> = skills
            .filter_map(|(name, _)| Some(json!({"name": name, "body": world.kept.skills.get(name)?.body})))
            .collect();
        let scope = Scope::default()
            .with("summary", &clip_tokens(summary, self.summary()))
            .with("writes", &writes)
            .with("skills", &skills);
        render_prompt(include_str!("prompts/earlier.j2"), &scope)
    }
}

/// The turns from the last summary up to `upto`, as pieces of text.
pub(crate) fn turns(transcript: &Transcript, upto: usize) -> Vec<String> {
    let (from, notes) = transcript
        .summary
        .as_ref()
        .map_or((0, None), |(from, notes)| (*from, Some(format!("Earlier notes: {notes}"))));
    let pieces = transcript.entries[from..upto].iter().flat_map(|entry| match entry {
        Entry::Brief(_) => Vec::new(),
        Entry::Note(note) => vec![format!("The agent was told: {note}")],
        Entry::Reply(reply) => {
            let calls =
                reply.calls.iter().map(|call| format!("The agent called {} {}", call.name, call.arguments));
            (!reply.text.is_empty())
                .then(|| format!("The agent said: {}", reply.text))
                .into_iter()
                .chain(calls)
                .collect()
        }
        Entry::Results(turn, results) => {
            let results =
                (1..).zip(results.iter()).filter(|(_, result)| result.name != Builtin::LoadSkill.name());
            results
                .map(|(position, result)| {
                    format!("Result (handle \"{turn}.{position}\"): {}", result.shown())
                })
                .collect()
        }
    });
    notes.into_iter().chain(pieces).collect()
}

/// Asks for notes of at most `length` on `pieces`. The longest pieces are cut until all fit in `context`.
pub(crate) fn summarising(task: &str, pieces: &[String], length: u64, context: Option<u64>) -> Prompt {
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
        system: include_str!("prompts/summarise.txt").trim_end().into(),
        messages: vec![Message::User(render_prompt(include_str!("prompts/material.j2"), &scope))],
        ..Prompt::default()
    }
}
