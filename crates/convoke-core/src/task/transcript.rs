//! An agent's conversation with its model. The results of a reply's calls are added together and in order, so
//! that a model is never sent a call without its result.

use crate::config::builtin_tool::BuiltinTool;
use crate::data::file::FileRef;
use crate::data::id::{CallId, CallOrigin};
use crate::data::text::clip;
use crate::journal::assignment::Assignment;
use crate::journal::event::SummarySubject;
use crate::journal::failure::Failure;
use crate::journal::thread::{ThreadSummary, UserMessage};
use crate::prompt::{Reply, ToolCall, ToolResult};
use std::collections::HashMap;
use std::sync::Arc;

/// Everything that an agent's model has been told and has replied, and what is known about its prompt's size.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Transcript {
    pub(crate) entries: Vec<Entry>,
    /// The latest reply, until its calls have results or its answer has been sent back.
    pub(crate) open: Option<Turn>,
    /// Entries that wait for the open turn to close.
    queued: Vec<Entry>,
    pub(crate) turns: u64,
    pub(crate) turns_this_attempt: u64,
    /// The latest turn's failure, and how many turns in a row have had it.
    pub(crate) repeated_failure: Option<(TurnFailure, u32)>,

    /// The latest summary of earlier turns.
    pub(crate) summary: Option<Summary>,
    /// The summary of the thread's earlier turns, if this task has made one.
    pub(crate) thread_summary: Option<ThreadSummary>,
    /// The summaries of long needed outputs, by step.
    pub(crate) summarised_needs: HashMap<String, String>,
    /// The size of the latest prompt by the provider's count, unless it has been summarised since.
    pub(crate) reported_tokens: u64,
    pub(crate) overflow: Overflow,
    pub(crate) summary_overflow: Overflow,
}

/// What has been learnt from prompts that the model rejected as too long.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Overflow {
    /// The size, in tokens, to assume for the context window.
    pub(crate) room: Option<u64>,
    /// The latest rejection, until a prompt is accepted.
    pub(crate) latest: Option<RejectedPrompt>,
    /// The rejections since a prompt was last accepted.
    pub(crate) count: u32,
}

/// One entry of a transcript.
#[derive(Debug, PartialEq)]
pub(crate) enum Entry {
    /// The task and its inputs, at the start or after a change.
    Assignment(Arc<Assignment>),
    /// A message from the engine, such as a reviewer's feedback.
    Note(String),
    /// A person's message to the run. `follows_answer` says that it came before the model's answer was delivered.
    Message {
        message: Arc<UserMessage>,
        follows_answer: bool,
    },
    Reply(Arc<Reply>),
    /// The number of a turn, and the results of its calls.
    Results(u64, Arc<[ToolResult]>),
}

/// A reply, and the results that its calls have had so far.
#[derive(Debug, PartialEq)]
pub(crate) struct Turn {
    pub(crate) reply: Arc<Reply>,
    results: Vec<Option<(ToolResult, Option<TurnFailure>)>>,
}

/// What went wrong in a turn, as the model was told. Two turns fail in the same way if these are equal.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TurnFailure {
    pub(crate) message: String,
    /// A tool's own error is the same only for the same arguments.
    pub(crate) arguments: Option<String>,
}

/// Notes that replace the start of the transcript in a prompt.
#[derive(Debug, PartialEq)]
pub(crate) struct Summary {
    /// The notes cover the entries before this position.
    pub(crate) end: usize,
    pub(crate) notes: String,
}

/// A prompt that the model rejected as too long.
#[derive(Debug, PartialEq)]
pub(crate) struct RejectedPrompt {
    pub(crate) error: Failure,
    pub(crate) tokens: u64,
}

impl Transcript {
    /// How many entries, from the start, the summary covers.
    pub(crate) fn summarised_entries(&self) -> usize {
        self.summary.as_ref().map_or(0, |summary| summary.end)
    }

    /// The previous summary and the entries from there to `end`, as pieces of text to summarise.
    pub(crate) fn summary_material(&self, end: usize) -> Vec<String> {
        let mut pieces = Vec::new();
        if let Some(Summary { notes, .. }) = &self.summary {
            pieces.push(format!("Earlier notes: {notes}"));
        }
        for entry in &self.entries[self.summarised_entries()..end] {
            match entry {
                Entry::Assignment(_) | Entry::Message { .. } => {}
                Entry::Note(note) => pieces.push(format!("The agent was told: {note}")),
                Entry::Reply(reply) => {
                    if !reply.text.is_empty() {
                        pieces.push(format!("The agent said: {}", reply.text));
                    }
                    for call in &reply.calls {
                        pieces.push(format!("The agent called {} {}", call.name, call.arguments));
                    }
                }
                Entry::Results(turn, results) => {
                    for (position, result) in (1..).zip(results.iter()) {
                        if result.name != BuiltinTool::LoadSkill.name() {
                            pieces.push(format!(
                                "Result (handle \"{turn}.{position}\"): {}",
                                result.display_text()
                            ));
                        }
                    }
                }
            }
        }
        pieces
    }

    /// The open turn's calls that have no result yet.
    pub(crate) fn open_calls(&self) -> impl Iterator<Item = (CallId, &ToolCall)> {
        let calls = self.open.iter().flat_map(|turn| turn.reply.calls.iter().zip(&turn.results).enumerate());
        calls
            .filter(|(_, (_, result))| result.is_none())
            .map(|(position, (call, _))| (CallId::of_model(self.turns, position), call))
    }

    /// The call `id` and its position, if it is in the open turn and has no result yet.
    pub(crate) fn open_call(&self, id: &CallId) -> Option<(usize, &ToolCall)> {
        let CallOrigin::Model { turn, position } = id.origin()? else { return None };
        let open = self.open.as_ref()?;
        if turn != self.turns || open.results.get(position)?.is_some() {
            return None;
        }
        Some((position, &open.reply.calls[position]))
    }

    /// Whether the latest reply was only text, and the model was told that this is a mistake.
    pub(crate) fn last_reply_was_plain(&self) -> bool {
        let latest = self.entries.iter().rev().find_map(|entry| match entry {
            Entry::Reply(reply) => Some(reply),
            _ => None,
        });
        let is_plain = |reply: &Arc<Reply>| {
            reply.calls.is_empty() && reply.flaw.is_none() && !reply.text.trim().is_empty()
        };
        self.repeated_failure.is_some() && latest.is_some_and(is_plain)
    }

    /// Lowers the assumed size of the context window after the model rejected a prompt of `tokens`.
    pub(crate) fn overflowed(&mut self, error: &Failure, tokens: u64, summarising: bool) {
        let overflow = if summarising { &mut self.summary_overflow } else { &mut self.overflow };
        overflow.room = Some(if summarising { tokens / 2 } else { tokens / 3 * 2 });
        overflow.latest = Some(RejectedPrompt { error: error.clone(), tokens });
        overflow.count += 1;
    }

    pub(crate) fn summarised(&mut self, subject: &SummarySubject, text: &str) {
        self.summary_overflow = Overflow { room: self.summary_overflow.room, ..Overflow::default() };
        match subject {
            SummarySubject::Turns(end) => {
                let notes = if text.trim().is_empty() {
                    // A reasoning model may spend its whole reply on thinking. Excerpts are better than no notes.
                    let pieces = self.summary_material(*end);
                    pieces.iter().rev().map(|piece| clip(piece, 200)).collect::<Vec<_>>().join("\n")
                } else {
                    text.to_owned()
                };
                self.summary = Some(Summary { end: *end, notes });
                self.reported_tokens = 0;
            }
            SummarySubject::Thread(through) => {
                self.thread_summary = Some(ThreadSummary { through: *through, notes: text.into() });
                self.reported_tokens = 0;
            }
            SummarySubject::Need(step) => {
                self.summarised_needs.insert(step.clone(), text.into());
            }
        }
    }

    pub(crate) fn replied(&mut self, reply: &Arc<Reply>, prompt_tokens: u64) {
        self.reported_tokens = prompt_tokens;
        self.overflow = Overflow { room: self.overflow.room, ..Overflow::default() };
        self.turns += 1;
        self.turns_this_attempt += 1;
        self.entries.push(Entry::Reply(reply.clone()));
        self.open = Some(Turn { reply: reply.clone(), results: vec![None; reply.calls.len()] });
    }

    /// Gives a call of the open turn its result. Any other call, such as a check's, is ignored.
    pub(crate) fn resolve(
        &mut self,
        id: &CallId,
        text: String,
        files: Vec<FileRef>,
        is_error: bool,
        failure: Option<TurnFailure>,
    ) {
        let Some((position, call)) = self.open_call(id) else { return };
        let result = ToolResult { id: call.id.clone(), name: call.name.clone(), text, files, is_error };
        let Some(turn) = &mut self.open else { return };
        turn.results[position] = Some((result, failure));
        if turn.results.iter().all(Option::is_some) {
            let (results, failures): (Vec<_>, Vec<_>) = turn.results.drain(..).flatten().unzip();
            self.entries.push(Entry::Results(self.turns, results.into()));
            self.close(failures.into_iter().flatten().next());
        }
    }

    /// Adds something for the model to read. It closes an open turn that has no calls, and otherwise waits
    /// behind the open turn's results.
    pub(crate) fn add(&mut self, entry: Entry, failure: Option<TurnFailure>) {
        match &self.open {
            None => self.entries.push(entry),
            Some(turn) => {
                let has_no_calls = turn.reply.calls.is_empty();
                self.queued.push(entry);
                if has_no_calls {
                    self.close(failure);
                }
            }
        }
    }

    /// Tells the model something before its next turn, without ending the open one.
    pub(crate) fn inform(&mut self, text: String) {
        let entries = if self.open.is_some() { &mut self.queued } else { &mut self.entries };
        entries.push(Entry::Note(text));
    }

    pub(crate) fn has_note(&self, text: &str) -> bool {
        self.entries.iter().chain(&self.queued).any(|entry| matches!(entry, Entry::Note(own) if own == text))
    }

    /// Shows the model its assignment: first as the opening message, later as a change to it.
    pub(crate) fn add_assignment(&mut self, assignment: &Arc<Assignment>) {
        self.summarised_needs.clear();
        match self.entries.first_mut() {
            Some(first) if self.turns == 0 => *first = Entry::Assignment(assignment.clone()),
            _ => self.add(Entry::Assignment(assignment.clone()), None),
        }
    }

    fn close(&mut self, failure: Option<TurnFailure>) {
        self.open = None;
        self.entries.append(&mut self.queued);
        self.repeated_failure = failure.map(|failure| match self.repeated_failure.take() {
            Some((last, count)) if last == failure => (failure, count + 1),
            _ => (failure, 1),
        });
    }

    pub(crate) fn start_attempt(&mut self) {
        self.turns_this_attempt = 0;
        self.repeated_failure = None;
        self.overflow = Overflow::default();
        self.summary_overflow = Overflow::default();
    }
}
