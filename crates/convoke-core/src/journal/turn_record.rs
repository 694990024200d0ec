//! Reads a run's journal as one turn of a conversation: what was said, and what was done.

use super::assignment::ImportedTurn;
use super::event::Event;
use super::inbox::{InboxDecision, InboxRequest};
use super::outcome::TaskOutcome;
use super::state::State;
use super::thread::{PastMessage, PastTurn, Speaker, ThreadHandle, TurnPart};
use crate::config::tool::Rule;
use crate::data::citations::Passage;
use crate::data::file::{Artifact, Attachment};
use crate::data::id::{CallId, ItemId, TaskId};
use crate::data::text::{self, clip};
use crate::data::value::to_text;
use indexmap::IndexMap;
use std::collections::HashMap;
use std::sync::Arc;

/// A longer message is kept in the history as a preview, and read by its handle.
const MAX_MESSAGE_CHARS: usize = 40_000;
/// How many lines of a turn's work the history shows. Writes are chosen first.
const MAX_WORK_LINES: usize = 12;

/// One turn, with nothing shortened.
#[derive(Default)]
pub struct TurnRecord {
    number: u64,
    messages: Vec<Said>,
    calls: Vec<WorkDone>,
    artifacts: Vec<Artifact>,
    was_refused: bool,
    passages: Vec<Arc<Passage>>,
}

struct Said {
    speaker: Speaker,
    text: String,
    kind: SaidKind,
    attachments: Vec<Attachment>,
}

#[derive(Clone, Copy, PartialEq)]
enum SaidKind {
    Request,
    /// A message to the run at work, by its position among those.
    Message(usize),
    QuestionOrReply,
    /// The answer, or a note on why there is none.
    Outcome,
}

/// A tool call, or a step that the root task gave to an agent or workflow.
struct WorkDone {
    /// The tool and its arguments, or the step and how it ended.
    label: String,
    is_write: bool,
    /// `None` if no reply came.
    result: Option<String>,
    has_failed: bool,
}

impl WorkDone {
    fn of_step(label: &str, ending: &TaskOutcome) -> WorkDone {
        let result = match &ending.error {
            Some(error) => error.message.clone(),
            None => to_text(&ending.output).into_owned(),
        };
        WorkDone {
            label: format!("{label}: {}", ending.state),
            is_write: false,
            result: Some(result),
            has_failed: false,
        }
    }
}

impl Said {
    fn new(speaker: Speaker, kind: SaidKind, text: impl Into<String>) -> Said {
        Said { speaker, text: text.into(), kind, attachments: Vec::new() }
    }
}

impl TurnRecord {
    /// The turns of the run whose own turn is `number`. There are several if it began its thread with a history that
    /// was brought from elsewhere.
    pub fn of_run<'a>(
        number: u64,
        journal: impl IntoIterator<Item = (&'a TaskId, &'a Event)>,
    ) -> Vec<TurnRecord> {
        let mut turns = Vec::new();
        let mut turn = TurnRecord { number, ..TurnRecord::default() };
        let mut calls: IndexMap<(&TaskId, Option<&CallId>), WorkDone> = IndexMap::new();
        let mut step_labels: HashMap<&TaskId, String> = HashMap::new();
        let mut questions: HashMap<&ItemId, &str> = HashMap::new();
        let mut messages_received = 0;
        let mut messages_taken = 0;
        let mut saved_attachments = 0;
        let mut first_attachments = 0;
        for (task, event) in journal {
            match event {
                Event::RunStarted { request } => {
                    // Before store format 3, `earlier` was a copy of the thread's other runs.
                    if request.history.is_some() {
                        turns = TurnRecord::of_imported(&request.earlier);
                    }
                    first_attachments = request.attachments.len();
                    let said = Said::new(Speaker::User, SaidKind::Request, to_text(&request.input));
                    turn.messages.push(Said { attachments: request.attachments.clone(), ..said });
                }
                Event::MessageReceived { message } => {
                    let said = Said::new(
                        Speaker::User,
                        SaidKind::Message(messages_received),
                        to_text(&message.input),
                    );
                    turn.messages.push(Said { attachments: message.attachments.clone(), ..said });
                    messages_received += 1;
                }
                Event::MessagesRead { count } => messages_taken = *count,
                Event::MessagesMoved { count, .. } => {
                    let moved = messages_taken..*count;
                    turn.messages
                        .retain(|said| !matches!(said.kind, SaidKind::Message(at) if moved.contains(&at)));
                    messages_taken = *count;
                }
                Event::Asked { item, ask, .. } => {
                    if let InboxRequest::Question { question } = &**ask {
                        questions.insert(item, question);
                    }
                }
                Event::Decided { item, decision: InboxDecision::Answered { answer }, .. } => {
                    if let Some(question) = questions.remove(item) {
                        turn.messages.push(Said::new(
                            Speaker::Assistant,
                            SaidKind::QuestionOrReply,
                            question,
                        ));
                        turn.messages.push(Said::new(
                            Speaker::User,
                            SaidKind::QuestionOrReply,
                            to_text(answer),
                        ));
                    }
                }
                Event::CallStarted { call, tool, args, rule, .. }
                | Event::CallMocked { call, tool, args, rule, .. } => {
                    let label = format!("{} {}", tool.offered(), clip(&args.to_string(), 120));
                    calls.insert(
                        (task, Some(call)),
                        WorkDone { label, is_write: *rule > Rule::Read, result: None, has_failed: false },
                    );
                }
                Event::CallTakenBack { call } => {
                    calls.shift_remove(&(task, Some(call)));
                }
                Event::CallEnded { call, error, .. } => {
                    if let Some(used) = calls.get_mut(&(task, Some(call))) {
                        used.has_failed = error.is_some();
                        used.result = event.result_text();
                    }
                }
                Event::TaskCreated { assignment } if task.parent().is_some_and(|parent| parent.is_root()) => {
                    if let (Some(step), Some(agent)) = (&assignment.step, assignment.work.name()) {
                        step_labels.insert(task, format!("the step `{step}`, given to `{agent}`"));
                    }
                }
                Event::TaskEnded { ending, artifacts, .. } => {
                    if let Some(label) = step_labels.get(task) {
                        calls.insert((task, None), WorkDone::of_step(label, ending));
                    }
                    turn.artifacts.extend(artifacts.iter().cloned());
                    if task.is_root() {
                        turn.passages.clone_from(&ending.passages);
                        turn.was_refused = ending
                            .error
                            .as_ref()
                            .is_some_and(|error| error.kind == super::failure::FailureKind::Model);
                        turn.messages.push(Said::new(
                            Speaker::Assistant,
                            SaidKind::Outcome,
                            outcome_text(ending),
                        ));
                    }
                }
                Event::WorkspaceSaved { attachments, .. } => saved_attachments = *attachments,
                Event::WorkspaceUnmarked { is_restored: true } => {
                    saved_attachments = saved_attachments.min(first_attachments)
                }
                Event::Delivered { artifacts } => turn.artifacts.extend(artifacts.iter().cloned()),
                Event::Reopened { .. } if task.is_root() => {
                    turn.messages.retain(|said| said.kind != SaidKind::Outcome)
                }
                _ => {}
            }
        }
        if turn.find(SaidKind::Outcome).is_none() {
            turn.messages.push(Said::new(
                Speaker::Assistant,
                SaidKind::Outcome,
                "[This turn has not ended yet.]",
            ));
        }
        // A run that was canceled early never put these in the workspace.
        for attachment in
            turn.messages.iter_mut().flat_map(|said| &mut said.attachments).skip(saved_attachments)
        {
            attachment.value.path = None;
        }
        turn.calls = calls.into_values().collect();
        turns.push(turn);
        turns
    }

    pub(crate) fn of_imported(exchanges: &[ImportedTurn]) -> Vec<TurnRecord> {
        let turn = |(number, exchange): (u64, &ImportedTurn)| {
            let mut messages = vec![Said::new(Speaker::User, SaidKind::Request, to_text(&exchange.request))];
            if !exchange.answer.is_null() {
                messages.push(Said::new(Speaker::Assistant, SaidKind::Outcome, to_text(&exchange.answer)));
            }
            TurnRecord { number, messages, ..TurnRecord::default() }
        };
        (1..).zip(exchanges).map(turn).collect()
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    /// The turn as the history shows it.
    pub fn to_past_turn(&self) -> PastTurn {
        let mut files_before = 0;
        let mut messages = Vec::new();
        for said in &self.messages {
            let handle = self.handle(match said.kind {
                SaidKind::Request => TurnPart::Request,
                SaidKind::Outcome => TurnPart::Answer,
                SaidKind::Message(_) | SaidKind::QuestionOrReply => TurnPart::Whole,
            });
            let is_too_long = said.text.chars().nth(MAX_MESSAGE_CHARS).is_some();
            let preview = if is_too_long { text::preview_for_history(&said.text, &handle) } else { None };
            let mut has_preview = preview.is_some();
            let mut attachments: Box<[_]> = said.attachments.as_slice().into();
            for attachment in &mut attachments {
                files_before += 1;
                let handle = self.handle(TurnPart::File(files_before));
                if let Some(preview) =
                    attachment.text.as_ref().and_then(|text| text::preview_for_history(text, &handle))
                {
                    attachment.text = Some(preview);
                    has_preview = true;
                }
            }
            let text = preview.unwrap_or_else(|| said.text.clone());
            messages.push(PastMessage { speaker: said.speaker, text, handle, has_preview, attachments });
        }

        let mut lines = self.work_lines();
        let count = lines.len();
        if count > MAX_WORK_LINES {
            lines.sort_by_key(|(is_write, _)| !is_write);
            lines.truncate(MAX_WORK_LINES);
            let whole = self.handle(TurnPart::Whole);
            lines.push((false, format!("and {} more, which \"{whole}\" lists", count - MAX_WORK_LINES)));
        }
        PastTurn {
            number: self.number,
            was_refused: self.was_refused,
            passages: self.passages.clone(),
            messages: messages.into(),
            work: lines.into_iter().map(|(_, line)| line).collect(),
        }
    }

    /// The text of a part. An artifact's content is not in the journal: see [`TurnRecord::artifact`].
    pub fn read(&self, part: &TurnPart) -> Option<String> {
        match *part {
            TurnPart::Request => self.find(SaidKind::Request),
            TurnPart::Answer => self.find(SaidKind::Outcome),
            TurnPart::Result(position) => self.calls.get(position.checked_sub(1)?)?.result.clone(),
            TurnPart::File(position) => self.attachments().nth(position.checked_sub(1)?)?.text.clone(),
            TurnPart::Artifact(_) => None,
            TurnPart::Whole => {
                let mut lines: Vec<_> = self
                    .messages
                    .iter()
                    .map(|said| format!("{}: {}", said.speaker.label(), said.text))
                    .collect();
                for (position, attachment) in (1..).zip(self.attachments()) {
                    lines.push(format!(
                        "\"{}\": the attachment {}",
                        self.handle(TurnPart::File(position)),
                        attachment.value.name
                    ));
                }
                lines.extend(self.work_lines().into_iter().map(|(_, line)| line));
                Some(lines.join("\n"))
            }
        }
    }

    /// The messages that the run read or kept, and the answers to its questions.
    pub fn later_messages(&self) -> Vec<String> {
        let later = self
            .messages
            .iter()
            .filter(|said| said.speaker == Speaker::User && said.kind != SaidKind::Request);
        later.map(|said| said.text.clone()).collect()
    }

    /// The artifact at this position, counted from 1.
    pub fn artifact(&self, position: usize) -> Option<&Artifact> {
        self.artifacts.get(position.checked_sub(1)?)
    }

    fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.messages.iter().flat_map(|said| &said.attachments)
    }

    fn find(&self, kind: SaidKind) -> Option<String> {
        self.messages.iter().find(|said| said.kind == kind).map(|said| said.text.clone())
    }

    fn handle(&self, part: TurnPart) -> String {
        ThreadHandle { turn: self.number, part }.to_string()
    }

    /// Each line, with whether it tells of a change.
    fn work_lines(&self) -> Vec<(bool, String)> {
        let mut lines = Vec::new();
        for (position, call) in (1..).zip(&self.calls) {
            let remark = match (&call.result, call.is_write) {
                (Some(_), _) if call.has_failed => " (it failed)",
                (Some(_), true) => " (a write, already done)",
                (Some(_), false) => "",
                (None, true) => " (a write that may or may not have happened)",
                (None, false) => continue,
            };
            lines.push((
                call.is_write,
                format!("\"{}\": {}{remark}", self.handle(TurnPart::Result(position)), call.label),
            ));
        }
        for (position, artifact) in (1..).zip(&self.artifacts) {
            lines.push((
                true,
                format!("\"{}\": the file {}", self.handle(TurnPart::Artifact(position)), artifact.name),
            ));
        }
        lines
    }
}

impl Speaker {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Speaker::User => "User",
            Speaker::Assistant => "Assistant",
        }
    }
}

fn outcome_text(ending: &TaskOutcome) -> String {
    match (&ending.error, ending.state) {
        (Some(error), _) => format!("[This turn failed, and gave no answer: {}]", clip(&error.message, 500)),
        (None, State::Completed) => {
            to_text(ending.as_written.as_ref().unwrap_or(&ending.output)).into_owned()
        }
        (None, _) => "[This turn was canceled before it gave an answer.]".into(),
    }
}
