//! An agent's conversation with its model. A reply's calls get their results together, in order, so that
//! no call is ever sent to a model without its result.

use crate::prompt::{Reply, ToolCall, ToolResult};
use crate::{Assignment, CallId, Failure, File, Subject};
use std::collections::HashMap;
use std::sync::Arc;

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
    pub(crate) strikes: Option<(Fault, u32)>,
    /// Some result was shown as a preview.
    pub(crate) has_previews: bool,
    /// Some plan had a fault, and none of it ran.
    pub(crate) has_refused_plan: bool,
    /// The notes that stand for the entries before this position.
    pub(crate) summary: Option<(usize, String)>,
    pub(crate) summarised_needs: HashMap<String, String>,
    /// The size of the latest prompt by the provider's count, unless it has been summarised since.
    pub(crate) reported: u64,
    pub(crate) overflow: Overflow,
    pub(crate) summary_overflow: Overflow,
}

/// What has been learnt from prompts that the model refused as too long.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Overflow {
    pub(crate) room: Option<u64>,
    /// The refusal and that prompt's size, until a prompt is taken.
    pub(crate) latest: Option<(Failure, u64)>,
    pub(crate) count: u32,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Entry {
    Brief(Arc<Assignment>),
    Note(String),
    Reply(Arc<Reply>),
    /// With the number of their turn.
    Results(u64, Arc<[ToolResult]>),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Turn {
    pub(crate) reply: Arc<Reply>,
    results: Vec<Option<(ToolResult, Option<Fault>)>>,
}

/// A failure as the model was told it, and what makes it "the same" as another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fault {
    pub(crate) message: String,
    /// A tool's own error is the same only for the same arguments.
    pub(crate) arguments: Option<String>,
}

impl Transcript {
    fn call_id(&self, position: usize) -> CallId {
        CallId::new(format!("{}.{}", self.turns, position + 1))
    }

    /// The open turn's calls that have no result yet.
    pub(crate) fn open_calls(&self) -> impl Iterator<Item = (CallId, &ToolCall)> {
        let calls = self.open.iter().flat_map(|turn| turn.reply.calls.iter().zip(&turn.results).enumerate());
        calls
            .filter(|(_, (_, result))| result.is_none())
            .map(|(position, (call, _))| (self.call_id(position), call))
    }

    pub(crate) fn open_call(&self, id: &CallId) -> Option<(usize, &ToolCall)> {
        let (turn, position) = id.as_str().split_once('.')?;
        let position = position.parse::<usize>().ok()?.checked_sub(1)?;
        let open = self.open.as_ref().filter(|_| turn.parse() == Ok(self.turns))?;
        open.results.get(position)?.is_none().then(|| (position, &open.reply.calls[position]))
    }

    /// Whether the latest reply was whole, had text and no calls, and was told that this is a mistake.
    pub(crate) fn last_reply_was_plain(&self) -> bool {
        let latest = self.entries.iter().rev().find_map(|entry| match entry {
            Entry::Reply(reply) => Some(reply),
            _ => None,
        });
        let is_plain = |reply: &Arc<Reply>| {
            reply.calls.is_empty() && reply.flaw.is_none() && !reply.text.trim().is_empty()
        };
        self.strikes.is_some() && latest.is_some_and(is_plain)
    }

    pub(crate) fn overflowed(&mut self, error: &Failure, tokens: u64, summarising: bool) {
        let overflow = if summarising { &mut self.summary_overflow } else { &mut self.overflow };
        let room = if summarising { tokens / 2 } else { tokens / 3 * 2 };
        *overflow =
            Overflow { room: Some(room), latest: Some((error.clone(), tokens)), count: overflow.count + 1 };
    }

    pub(crate) fn summarised(&mut self, subject: &Subject, text: &str) {
        self.summary_overflow = Overflow { room: self.summary_overflow.room, ..Overflow::default() };
        match subject {
            Subject::Turns(upto) => {
                // A model that thinks may use up its reply on that. The turns' own beginnings are better than
                // nothing.
                let excerpts = || {
                    crate::window::turns(self, *upto)
                        .iter()
                        .rev()
                        .map(|piece| crate::text::clip(piece, 200))
                        .collect::<Vec<_>>()
                        .join("\n")
                };
                let notes = if text.trim().is_empty() { excerpts() } else { text.into() };
                (self.summary, self.reported) = (Some((*upto, notes)), 0);
            }
            Subject::Need(step) => drop(self.summarised_needs.insert(step.clone(), text.into())),
        }
    }

    pub(crate) fn replied(&mut self, reply: &Arc<Reply>, prompt_tokens: u64) {
        self.reported = prompt_tokens;
        self.overflow = Overflow { room: self.overflow.room, ..Overflow::default() };
        self.turns += 1;
        self.turns_this_attempt += 1;
        self.entries.push(Entry::Reply(reply.clone()));
        self.open = Some(Turn { reply: reply.clone(), results: vec![None; reply.calls.len()] });
    }

    /// Gives a call of the open turn its result. Other calls, such as a check's, are not the model's business.
    pub(crate) fn resolve(
        &mut self,
        id: &CallId,
        text: String,
        files: Vec<File>,
        is_error: bool,
        fault: Option<Fault>,
    ) {
        let Some((position, call)) = self.open_call(id) else { return };
        let result = ToolResult { id: call.id.clone(), name: call.name.clone(), text, files, is_error };
        let Some(turn) = &mut self.open else { return };
        turn.results[position] = Some((result, fault));
        if turn.results.iter().all(Option::is_some) {
            let (results, faults): (Vec<_>, Vec<_>) = turn.results.drain(..).flatten().unzip();
            self.entries.push(Entry::Results(self.turns, results.into()));
            self.close(faults.into_iter().flatten().next());
        }
    }

    /// Adds something for the model to read. It ends a turn that was a plain reply, and otherwise waits
    /// behind the open turn's results.
    pub(crate) fn tell(&mut self, entry: Entry, fault: Option<Fault>) {
        match &self.open {
            None => self.entries.push(entry),
            Some(turn) => {
                let plain = turn.reply.calls.is_empty();
                self.queued.push(entry);
                if plain {
                    self.close(fault);
                }
            }
        }
    }

    /// Shows the model its assignment: first as the opening message, later as a change to it.
    pub(crate) fn brief(&mut self, assignment: &Arc<Assignment>) {
        self.summarised_needs.clear();
        match self.entries.first_mut() {
            Some(first) if self.turns == 0 => *first = Entry::Brief(assignment.clone()),
            _ => self.tell(Entry::Brief(assignment.clone()), None),
        }
    }

    fn close(&mut self, fault: Option<Fault>) {
        self.open = None;
        self.entries.append(&mut self.queued);
        self.strikes = fault.map(|fault| match self.strikes.take() {
            Some((last, count)) if last == fault => (fault, count + 1),
            _ => (fault, 1),
        });
    }

    pub(crate) fn new_attempt(&mut self) {
        self.turns_this_attempt = 0;
        self.strikes = None;
        (self.overflow, self.summary_overflow) = Default::default();
    }
}
