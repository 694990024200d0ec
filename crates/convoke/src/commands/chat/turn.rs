//! What is shown of one turn: the addressed agent's replies, a line for each thing that the team does, and the result.

use super::markdown::MarkdownStream;
use super::screen::{Screen, width};
use crate::display::format_usage;
use crate::display::lines::activity;
use crate::output::{one_line, to_pretty_text};
use console::{Style, truncate_str};
use convoke_core::config::tool::ToolName;
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::{Event, ItemId, RefusalReason, State, TaskId, Usage};
use convoke_runtime::{LiveText, TextChange};
use convoke_store::{InboxItem, Record, Run};
use indexmap::IndexMap;
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// How many of the tasks at work the footer lists.
const LISTED_TASKS: usize = 4;
const LONGEST_ACTIVITY_CHARS: usize = 300;
const MUST_REVISE: &str = "must revise its answer";

pub(super) struct TurnView {
    started: Instant,
    seen_records: HashSet<i64>,
    usage: Usage,
    /// What each unfinished task below the root did last.
    tasks: IndexMap<TaskId, String>,
    /// The latest progress from outside the journal. The next record or text clears it.
    pub(super) progress: Option<String>,
    pub(super) is_canceling: bool,
    open_reply: Option<StreamedReply>,
    /// The text of the last reply that was shown to its end.
    last_reply: String,
    /// The addressed agent's latest reply, if that is an answer and calls no tool.
    draft_answer: Option<String>,
    /// What the turn has asked of a person, and has not withdrawn.
    asked: HashMap<ItemId, Arc<InboxRequest>>,
    /// The task and wording of each withdrawn request, until it is asked again.
    withdrawn: HashSet<(TaskId, String)>,
}

struct StreamedReply {
    id: String,
    text: String,
    /// How many bytes have arrived since the reply last started. After a reconnection, it starts again.
    received: usize,
    markdown: MarkdownStream,
}

impl TurnView {
    pub(super) fn new() -> TurnView {
        TurnView {
            started: Instant::now(),
            seen_records: HashSet::new(),
            usage: Usage::default(),
            tasks: IndexMap::new(),
            progress: None,
            is_canceling: false,
            open_reply: None,
            last_reply: String::new(),
            draft_answer: None,
            asked: HashMap::new(),
            withdrawn: HashSet::new(),
        }
    }

    pub(super) fn show_record(&mut self, screen: &mut Screen, record: &Record) {
        if !self.seen_records.insert(record.seq) {
            return;
        }
        self.progress = None;
        if let Some(usage) = record.event.usage() {
            self.usage += *usage;
        }
        let Record { task, agent, event, .. } = record;
        let what = match event {
            Event::Warned { message } => {
                return screen.say(&Style::new().yellow(), &format!("warning: {message}"));
            }
            Event::MessagesRead { .. } => {
                self.mark_superseded(screen);
                "reads your message".to_owned()
            }
            Event::ModelReplied { reply, .. } if task.is_root() => {
                self.draft_answer = reply.calls.is_empty().then(|| reply.text.clone());
                return;
            }
            Event::Asked { item, ask, .. } => {
                self.asked.insert(item.clone(), Arc::clone(ask));
                return;
            }
            Event::Decided { item, decision: InboxDecision::Withdrawn, by, .. } => {
                let Some(what) = self.withdraw(task, item, by) else { return };
                what
            }
            Event::ItemWithdrawn { item } => {
                let Some(what) = self.withdraw(task, item, "a new message") else { return };
                what
            }
            // The texts of these two events are instructions to the model.
            Event::CallRefused { why, tool, .. } => describe_refusal(*why, tool.as_ref()),
            Event::Noted { fault: true, .. } => MUST_REVISE.to_owned(),
            Event::TaskCreated { .. } | Event::ModelReplied { .. } => "works".to_owned(),
            Event::TaskEnded { ending, .. } => match &ending.error {
                Some(error) => format!("{}: {error}", ending.state),
                None => ending.state.to_string(),
            },
            event => match activity(event) {
                Some(what) => what,
                None => return,
            },
        };
        let step = task.as_str().split_once('/').map(|(_, step)| format!(" ({step})")).unwrap_or_default();
        let line = one_line(&format!("{agent}{step} {what}"), LONGEST_ACTIVITY_CHARS);
        if is_worth_a_line(record) {
            let line = format!("  · {line}");
            let room = if screen.is_terminal() { width() } else { usize::MAX };
            screen.note(&truncate_str(&line, room, "…"));
        }
        if matches!(event, Event::TaskEnded { .. }) {
            self.tasks.shift_remove(task);
        } else if !task.is_root() {
            self.tasks.insert(task.clone(), line);
        }
    }

    /// Remembers that a request was withdrawn, and describes that. Returns `None` if it is not known to be open.
    fn withdraw(&mut self, task: &TaskId, item: &ItemId, by: &str) -> Option<String> {
        let ask = self.asked.remove(item)?;
        self.withdrawn.insert((task.clone(), ask.wording()));
        Some(format!("had its {} withdrawn by {by}", ask.kind().as_str()))
    }

    /// Says so if the item repeats a request that was withdrawn.
    pub(super) fn note_if_asked_again(&mut self, screen: &mut Screen, item: &InboxItem) {
        if self.withdrawn.remove(&(item.task.clone(), item.ask.wording())) {
            screen.say(&Style::new().yellow(), "This was withdrawn, and is now asked again:");
        }
    }

    /// Streams the replies of the addressed agent. A pipe gets none, because it cannot take one back.
    pub(super) fn show_text(&mut self, screen: &mut Screen, LiveText { task, reply, change }: LiveText) {
        if !task.is_root() || !screen.is_terminal() {
            return;
        }
        self.progress = None;
        // The end of the last reply may have been lost with a connection.
        if self.open_reply.as_ref().is_some_and(|open| open.id != reply) {
            self.end_reply(screen);
        }
        match change {
            TextChange::Started => self.reply(screen, reply).received = 0,
            TextChange::Grew(piece) => {
                let open = self.reply(screen, reply);
                let unseen = piece.get(open.text.len().saturating_sub(open.received)..).unwrap_or_default();
                open.received += piece.len();
                open.text += unseen;
                screen.print(open.markdown.push(unseen, width()));
            }
            TextChange::Withdrawn => self.break_off(screen),
            TextChange::Ended => self.end_reply(screen),
        }
    }

    fn reply(&mut self, screen: &mut Screen, id: String) -> &mut StreamedReply {
        self.open_reply.get_or_insert_with(|| {
            screen.skip_line();
            StreamedReply { id, text: String::new(), received: 0, markdown: MarkdownStream::default() }
        })
    }

    pub(super) fn end_reply(&mut self, screen: &mut Screen) {
        if let Some(open) = self.open_reply.take() {
            screen.print(open.markdown.finish(width()));
            self.last_reply = open.text;
        }
    }

    /// Marks the open reply, if there is one, as something that the agent did not finish saying.
    fn break_off(&mut self, screen: &mut Screen) {
        if self.open_reply.is_some() {
            self.end_reply(screen);
            self.last_reply.clear();
            screen.say(&Style::new().yellow(), "(The reply above is withdrawn.)");
        }
    }

    /// Marks an answer that was streamed, and that a message has kept from being final.
    fn mark_superseded(&mut self, screen: &mut Screen) {
        let Some(draft) = self.draft_answer.take() else { return };
        // A server's records may overtake the end of the text.
        if self.open_reply.as_ref().is_some_and(|open| open.text.trim() == draft.trim()) {
            self.end_reply(screen);
        }
        if !self.last_reply.is_empty() {
            screen.say(&Style::new().yellow(), "(The reply above is superseded by your message.)");
        }
    }

    /// Shows on a terminal as much of the run's answer as has not been streamed.
    pub(super) fn show_answer(&mut self, screen: &mut Screen, run: &Run) {
        if run.state != State::Completed {
            return self.break_off(screen);
        }
        let answer = run.output.as_str().map(str::trim);
        // A server's stream may end before the last of the text.
        if let (Some(open), Some(answer)) = (&mut self.open_reply, answer)
            && let Some(rest) = answer.strip_prefix(open.text.trim_start())
        {
            open.text += rest;
            screen.print(open.markdown.push(rest, width()));
        }
        self.end_reply(screen);
        let was_streamed = match answer {
            Some(answer) => answer == self.last_reply.trim(),
            None => serde_json::from_str::<Value>(&self.last_reply).is_ok_and(|value| value == *run.output),
        };
        if !was_streamed && !run.output.is_null() {
            screen.skip_line();
            show_output(screen, &run.output);
        }
    }

    /// The end of the reply that is being written, the tasks at work, and a line of status.
    pub(super) fn footer(&self) -> Vec<String> {
        let mut lines = match &self.open_reply {
            Some(open) => open.markdown.clone().finish(width()),
            None => Vec::new(),
        };
        let mut status: Vec<_> =
            self.tasks.values().take(LISTED_TASKS).map(|task| format!("  {task}")).collect();
        if self.tasks.len() > LISTED_TASKS {
            status.push(format!("  and {} more", self.tasks.len() - LISTED_TASKS));
        }
        status
            .extend(self.progress.iter().map(|text| format!("  {}", one_line(text, LONGEST_ACTIVITY_CHARS))));
        let elapsed = self.started.elapsed();
        let spinner = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
        status.push(if self.is_canceling {
            format!("{spinner} Canceling, once any write that has been sent is answered")
        } else {
            let usage = known_usage(&self.usage).map(|usage| format!(", {usage}")).unwrap_or_default();
            format!("{spinner} {}s{usage}. Type to steer, or Ctrl-C to cancel", elapsed.as_secs())
        });
        lines.extend(status.iter().map(|line| Style::new().dim().apply_to(line).to_string()));
        lines
    }
}

/// A provider counts tokens only at the end of a reply, so a count of zero may mean that it is not known.
pub(super) fn known_usage(usage: &Usage) -> Option<String> {
    (usage.tokens() > 0).then(|| format_usage(usage))
}

fn describe_refusal(why: RefusalReason, tool: Option<&ToolName>) -> String {
    let tool = tool.map_or_else(|| "a tool".to_owned(), ToString::to_string);
    match why {
        RefusalReason::UnknownTool => format!("tried to call {tool}, which it does not have"),
        RefusalReason::BadArguments => format!("tried to call {tool} with invalid arguments"),
        RefusalReason::Denied => format!("is not allowed to call {tool}"),
        RefusalReason::Rejected => format!("does not call {tool}, because that was rejected"),
        RefusalReason::Expired => format!("does not call {tool}, because the approval expired"),
        RefusalReason::Withdrawn => format!("does not call {tool}, because of a new message"),
        RefusalReason::FailedCheck | RefusalReason::SentBack => MUST_REVISE.to_owned(),
    }
}

/// Whether a record stays on the screen. The others show only in the footer, as do the items of a `for_each`.
fn is_worth_a_line(Record { task, event, .. }: &Record) -> bool {
    match event {
        Event::TaskEnded { ending, .. } => !task.is_root() && (!task.is_in_item() || ending.error.is_some()),
        Event::CallStarted { .. } | Event::SkillLoaded { .. } | Event::PlanAccepted { .. } => {
            !task.is_in_item()
        }
        Event::StateChanged { state, .. } => *state == State::WaitingEvent,
        Event::Decided { decision, .. } => *decision == InboxDecision::Withdrawn,
        Event::TaskCreated { .. } | Event::ModelReplied { .. } => false,
        _ => true,
    }
}

/// Shows text as Markdown, and data as JSON.
pub(super) fn show_output(screen: &mut Screen, output: &Value) {
    let Some(text) = output.as_str() else { return screen.say(&Style::new(), &to_pretty_text(output)) };
    let mut markdown = MarkdownStream::default();
    screen.print(markdown.push(text, width()));
    screen.print(markdown.finish(width()));
}
