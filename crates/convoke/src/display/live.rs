//! The live display: a tree of a run's tasks that is redrawn in place on the terminal.

use super::lines::activity;
use super::tree::{Detail, TaskNode, format_tree};
use console::{Style, Term, truncate_str};
use convoke_core::{Event, State, TaskId};
use convoke_runtime::{LiveText, TextChange};
use convoke_store::Record;
use indexmap::IndexMap;

/// How many characters of a streaming reply are shown.
const TAIL_CHARS: usize = 48;

/// The state of the live display.
#[derive(Default)]
pub(super) struct LiveTree {
    pub(super) tasks: IndexMap<TaskId, TaskNode>,
    /// How many lines the last frame took, which must be cleared before the next one.
    drawn_lines: usize,
    paused: bool,
}

impl LiveTree {
    /// Updates the tree from an event of the run's journal.
    pub(super) fn apply(&mut self, record: &Record) {
        let new_node = |agent: &str, state| TaskNode {
            agent: agent.into(),
            state,
            started: record.time,
            since: record.time,
            tokens: 0,
            detail: Detail::None,
        };
        match &record.event {
            Event::TaskCreated { .. } => {
                self.tasks.insert(record.task.clone(), new_node(&record.agent, State::Pending));
            }
            Event::StepEnded { state, listed_as: Some((id, label)), .. } => {
                self.tasks.insert(id.clone(), new_node(label, *state));
            }
            _ => {
                if let Some(task) = self.tasks.get_mut(&record.task) {
                    update_node(task, record);
                }
            }
        }
    }

    /// Shows the end of the reply that a task's model is streaming.
    pub(super) fn show_live_text(&mut self, text: &LiveText) {
        let Some(task) = self.tasks.get_mut(&text.task) else { return };
        let reply = match (&text.change, &task.detail) {
            (TextChange::Grew(piece), Detail::ReplyTail(earlier)) => format!("{earlier}{piece}"),
            (TextChange::Grew(piece), _) => piece.clone(),
            (TextChange::Started | TextChange::Withdrawn, Detail::ReplyTail(_)) => {
                task.detail = Detail::None;
                return;
            }
            _ => return,
        };
        let tail_start = reply.char_indices().rev().nth(TAIL_CHARS).map_or(0, |(at, _)| at);
        task.detail = Detail::ReplyTail(reply[tail_start..].to_owned());
    }

    pub(super) fn show_tool_progress(&mut self, task: &TaskId, text: String) {
        if let Some(task) = self.tasks.get_mut(task) {
            task.detail = Detail::Activity(text);
        }
    }

    pub(super) fn erase(&mut self) {
        // Progress is only decoration, so a terminal that cannot be written must not stop the run.
        Term::stderr().clear_last_lines(std::mem::take(&mut self.drawn_lines)).ok();
    }

    pub(super) fn pause(&mut self, paused: bool) {
        self.erase();
        self.paused = paused;
    }

    pub(super) fn draw(&mut self) {
        if self.paused || self.tasks.is_empty() {
            return;
        }
        let terminal = Term::buffered_stderr();
        let (height, width) = terminal.size();
        let room = usize::from(height).saturating_sub(3).max(1);
        // When the tasks do not all fit, those that have completed or have not started are left out.
        let is_active = |(id, task): &(&TaskId, &TaskNode)| {
            id.is_root() || !matches!(task.state, State::Completed | State::Skipped | State::Pending)
        };
        let mut lines =
            format_tree(self.tasks.iter().filter(|task| self.tasks.len() <= room || is_active(task)));
        lines.truncate(room);
        if lines.len() < self.tasks.len() {
            let done = self.tasks.values().filter(|task| task.state.is_final()).count();
            lines.push((State::Pending, format!("{done} of {} tasks have ended", self.tasks.len())));
        }
        // Write errors are ignored for the same reason as in `erase`.
        terminal.clear_last_lines(std::mem::replace(&mut self.drawn_lines, lines.len())).ok();
        for (state, line) in lines {
            let line = truncate_str(&line, usize::from(width).saturating_sub(1), "…");
            terminal.write_line(&style(state).apply_to(line).to_string()).ok();
        }
        terminal.flush().ok();
    }
}

fn update_node(task: &mut TaskNode, record: &Record) {
    task.agent.clone_from(&record.agent);
    match &record.event {
        Event::StateChanged { state, waiting_for } => {
            task.state = *state;
            task.since = record.time;
            if waiting_for.is_some() || matches!(task.detail, Detail::Waiting(_)) {
                task.detail = activity(&record.event).map_or(Detail::None, Detail::Waiting);
            }
        }
        Event::ModelReplied { usage, .. } | Event::Summarised { usage, .. } | Event::Wasted { usage, .. } => {
            task.tokens += usage.input_tokens + usage.output_tokens;
            task.detail = Detail::None;
        }
        Event::TaskEnded { ending, .. } => {
            task.state = ending.state;
            task.since = record.time;
            // The root task's error is the run's error, which is printed below the tree.
            task.detail = match &ending.error {
                Some(error) if !record.task.is_root() => Detail::Activity(error.to_string()),
                _ => Detail::None,
            };
        }
        event => {
            if let Some(text) = activity(event) {
                task.detail = Detail::Activity(text);
            }
        }
    }
}

fn style(state: State) -> Style {
    let plain = Style::new().for_stderr();
    match state {
        State::Completed => plain.green(),
        State::Failed => plain.red(),
        State::InputRequired => plain.yellow(),
        State::Running | State::Planning => plain.bold(),
        State::Pending | State::Skipped | State::Canceled => plain.dim(),
        State::WaitingSubagent | State::WaitingEvent | State::Reviewing => plain,
    }
}
