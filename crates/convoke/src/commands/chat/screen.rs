//! The user's side of a chat: a terminal with a line editor, or plain lines on stdin, stdout and stderr.
//!
//! Control characters are escaped here and in `markdown`, so nothing that a model or a tool wrote can move the cursor.

use super::backend::Backend;
use super::editor::{Editor, Frame, Input};
use super::history::HistoryFile;
use crate::output;
use console::{Style, Term, truncate_str};
use convoke_core::ItemId;
use convoke_core::data::text::escape_controls;
use std::io::IsTerminal;
use tokio::sync::mpsc::{Receiver, Sender, channel};

/// How many lines are read ahead of the chat.
const READ_AHEAD: usize = 64;

pub(super) struct Screen {
    editor: Option<Editor>,
    /// The lines for the next frame.
    lines: Vec<String>,
}

impl Screen {
    /// Starts reading the user's input. With `is_plain`, even a terminal gets plain lines.
    pub(super) fn open(backend: &Backend, is_plain: bool) -> (Screen, Receiver<Input>) {
        let (sender, inputs) = channel(READ_AHEAD);
        let is_terminal = std::io::stdin().is_terminal()
            && std::io::stdout().is_terminal()
            && std::io::stderr().is_terminal()
            && std::env::var("TERM").as_deref() != Ok("dumb");
        if is_plain || !is_terminal {
            std::thread::spawn(move || read_plain_lines(&sender));
            return (Screen { editor: None, lines: Vec::new() }, inputs);
        }
        let history = backend.history_folder().map(|folder| HistoryFile::open(&folder, backend.secrets()));
        let history = history.transpose().unwrap_or_else(|error| {
            output::note(&format!("warning: cannot read the history, so it will not be saved: {error}"));
            None
        });
        (Screen { editor: Some(Editor::start(history, sender)), lines: Vec::new() }, inputs)
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.editor.is_some()
    }

    /// Tells the user something that is not an answer.
    pub(super) fn say(&mut self, style: &Style, text: &str) {
        if !self.is_terminal() {
            return output::note(text);
        }
        self.lines.extend(escape_controls(text).split('\n').map(|line| style.apply_to(line).to_string()));
    }

    pub(super) fn note(&mut self, text: &str) {
        self.say(&Style::new().dim(), text);
    }

    /// Prints lines that are already escaped and styled. Only a terminal is given any.
    pub(super) fn print(&mut self, lines: Vec<String>) {
        self.lines.extend(lines);
    }

    /// Leaves a blank line, unless the output is plain.
    pub(super) fn skip_line(&mut self) {
        if self.is_terminal() && self.lines.last().is_none_or(|line| !line.is_empty()) {
            self.lines.push(String::new());
        }
    }

    /// Shows the new lines and the footer together. The footer is cut to fit, and keeps its end.
    pub(super) fn draw(&mut self, footer: &[String], item: Option<ItemId>, is_working: bool) {
        let Some(editor) = &self.editor else { return };
        let room = usize::from(Term::stdout().size().0) / 2;
        let width = width();
        let footer = &footer[footer.len().saturating_sub(room)..];
        let footer = footer.iter().map(|line| truncate_str(line, width, "…").into_owned()).collect();
        editor.draw(Frame { lines: std::mem::take(&mut self.lines), footer, item, is_working });
    }

    /// Gives the terminal back. Whatever is said after this is plain.
    pub(super) fn close(&mut self) {
        self.draw(&[], None, false);
        self.editor = None;
    }
}

/// The columns that a line may take. The last one is left free, because terminals differ in when they wrap.
pub(super) fn width() -> usize {
    usize::from(Term::stdout().size().1).saturating_sub(1).max(10)
}

fn read_plain_lines(inputs: &Sender<Input>) {
    let lines = std::io::stdin().lines().flat_map(|line| match line {
        Ok(text) => {
            let lines = text.trim_start_matches('\u{feff}').split('\r');
            lines.map(|line| Input::Line { text: line.into(), item: None }).collect()
        }
        Err(error) => vec![Input::Failed(error)],
    });
    for input in lines.chain([Input::End]) {
        if inputs.blocking_send(input).is_err() {
            return;
        }
    }
}
