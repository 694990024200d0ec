//! The line editor. It runs on its own thread, and owns the terminal for as long as the chat lasts.
//!
//! Finished lines are printed above the prompt, and scroll away. What still changes, such as the line of a reply that
//! is being written, is the footer. That is drawn as part of the prompt, so the user can go on typing below it.

use super::completion::CommandCompleter;
use super::history::HistoryFile;
use convoke_core::ItemId;
use convoke_core::data::text::escape_controls;
use reedline::{
    Color, ColumnarMenu, EditCommand, Emacs, ExternalOutput, Highlighter, HistoryItem, KeyCode, KeyModifiers,
    MenuBuilder, Prompt, PromptEditMode, PromptHistorySearch, PromptHistorySearchStatus, Reedline,
    ReedlineEvent, ReedlineMenu, RepaintSignal, Signal, SimpleMatchHighlighter, StyledText,
    default_emacs_keybindings,
};
use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;
use tokio::sync::mpsc::Sender;

/// How soon the editor notices that there is something to draw.
const POLL_INTERVAL: Duration = Duration::from_millis(30);
const MENU_NAME: &str = "completions";
const INDICATOR: &str = "> ";

/// What the user did.
pub(super) enum Input {
    Line {
        text: String,
        /// On a terminal, the inbox item that was on the screen when the user began to type the line.
        item: Option<ItemId>,
    },
    /// Ctrl-C.
    Interrupt,
    /// Ctrl-D, or the end of a pipe.
    End,
    Failed(io::Error),
}

/// What the chat wants on the screen.
#[derive(Default)]
pub(super) struct Frame {
    /// The lines to print, once.
    pub(super) lines: Vec<String>,
    pub(super) footer: Vec<String>,
    /// The inbox item that the printed lines end by asking about.
    pub(super) item: Option<ItemId>,
    pub(super) is_working: bool,
}

/// The state that the chat loop and the editor's thread share.
#[derive(Default)]
struct State {
    wanted: Frame,
    /// The footer that goes with the lines that have been printed.
    footer: Vec<String>,
    printed_item: Option<ItemId>,
    /// What `printed_item` was when the input line was last empty.
    item_before_typing: Option<ItemId>,
    is_closing: bool,
}

#[derive(Clone, Default)]
struct SharedState(Arc<Mutex<State>>);

impl SharedState {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Dropping this prints the remaining lines, and restores the terminal.
pub(super) struct Editor {
    state: SharedState,
    thread: Option<JoinHandle<()>>,
}

impl Editor {
    pub(super) fn start(history: Option<(HistoryFile, Vec<String>)>, inputs: Sender<Input>) -> Editor {
        let state = SharedState::default();
        let thread_state = state.clone();
        let thread = std::thread::spawn(move || {
            let (file, entries) = history.unzip();
            let editor = build_editor(&thread_state, entries.unwrap_or_default());
            read_lines(editor, &thread_state, file, &inputs);
        });
        Editor { state, thread: Some(thread) }
    }

    pub(super) fn draw(&self, mut frame: Frame) {
        let mut state = self.state.lock();
        state.wanted.lines.append(&mut frame.lines);
        frame.lines = std::mem::take(&mut state.wanted.lines);
        state.wanted = frame;
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        self.state.lock().is_closing = true;
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::debug!("the line editor panicked");
        }
        for line in &self.state.lock().wanted.lines {
            // If stderr cannot be written, there is nowhere left to report that.
            writeln!(io::stderr(), "{line}").ok();
        }
    }
}

fn build_editor(state: &SharedState, history: Vec<String>) -> Reedline {
    let mut keys = default_emacs_keybindings();
    // The editor's own Ctrl-C would throw the draft away, and leave a copy of the footer on the screen.
    let interrupt = ReedlineEvent::ExecuteHostCommand("interrupt".into());
    keys.add_binding(KeyModifiers::CONTROL, KeyCode::Char('c'), interrupt);
    let new_line = ReedlineEvent::Edit(vec![EditCommand::InsertNewline]);
    keys.add_binding(KeyModifiers::CONTROL, KeyCode::Char('j'), new_line);
    let complete = vec![ReedlineEvent::Menu(MENU_NAME.into()), ReedlineEvent::MenuNext];
    keys.add_binding(KeyModifiers::NONE, KeyCode::Tab, ReedlineEvent::UntilFound(complete));

    let menu = ColumnarMenu::default().with_name(MENU_NAME).with_marker(INDICATOR);
    let stop_reading = Arc::new(AtomicBool::new(false));
    let mut editor = Reedline::create()
        .with_edit_mode(Box::new(Emacs::new(keys)))
        .use_bracketed_paste(true)
        .with_ansi_colors(console::colors_enabled())
        .with_highlighter(Box::new(state.clone()))
        .with_completer(Box::new(CommandCompleter))
        .with_menu(ReedlineMenu::EngineCompleter(Box::new(menu)))
        .with_quick_completions(true)
        .with_partial_completions(true)
        // A line that has been sent stays on the screen without the footer.
        .with_transient_prompt(Box::new(SharedState::default()))
        .with_break_signal(stop_reading.clone())
        .with_poll_interval(POLL_INTERVAL);
    for entry in history {
        if let Err(error) = editor.history_mut().save(HistoryItem::from_command_line(entry)) {
            tracing::debug!(%error, "cannot load an entry of the history");
        }
    }
    let printer = Printer { state: state.clone(), repaint: editor.repaint_signal(), stop_reading };
    editor.with_external_printer(printer)
}

fn read_lines(
    mut editor: Reedline,
    state: &SharedState,
    mut file: Option<HistoryFile>,
    inputs: &Sender<Input>,
) {
    loop {
        let input = match editor.read_line(state) {
            Ok(Signal::Success(text)) => {
                if let Some(Err(error)) = file.as_ref().map(|file| file.append(&text)) {
                    let warning = format!("warning: cannot save the history: {error}");
                    state.lock().wanted.lines.push(escape_controls(&warning));
                    file = None;
                }
                Input::Line { text, item: state.lock().item_before_typing.clone() }
            }
            Ok(Signal::CtrlD) => Input::End,
            Ok(Signal::ExternalBreak(draft)) => {
                if !draft.is_empty() {
                    state.lock().wanted.lines.push(String::new());
                }
                return;
            }
            Ok(_) if !state.lock().wanted.is_working && !editor.current_buffer_contents().is_empty() => {
                editor.run_edit_commands(&[EditCommand::Clear]);
                continue;
            }
            Ok(_) => Input::Interrupt,
            Err(error) => Input::Failed(error),
        };
        let has_failed = matches!(input, Input::Failed(_));
        // If the chat has ended, the editor goes on until it is closed, so that it erases its prompt.
        inputs.blocking_send(input).ok();
        if has_failed {
            return;
        }
    }
}

/// Hands the chat's frames to the editor, which asks for them between keys.
struct Printer {
    state: SharedState,
    repaint: RepaintSignal,
    stop_reading: Arc<AtomicBool>,
}

impl ExternalOutput for Printer {
    fn drain(&mut self) -> io::Result<Vec<String>> {
        let mut state = self.state.lock();
        let mut lines = std::mem::take(&mut state.wanted.lines);
        state.printed_item = state.wanted.item.clone();
        if state.is_closing {
            // Printing a line makes the editor draw the prompt once more, and that is now empty.
            lines.push(String::new());
            state.footer.clear();
            self.stop_reading.store(true, Ordering::Relaxed);
        } else if state.footer != state.wanted.footer {
            state.footer = state.wanted.footer.clone();
            self.repaint.request_repaint();
        }
        Ok(lines)
    }
}

/// The editor calls its highlighter whenever it draws the input line, which tells us when the user begins to type.
impl Highlighter for SharedState {
    fn highlight(&self, line: &str, cursor: usize) -> StyledText {
        if line.is_empty() {
            let mut state = self.lock();
            state.item_before_typing = state.printed_item.clone();
        }
        SimpleMatchHighlighter::default().highlight(line, cursor)
    }
}

impl Prompt for SharedState {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        let footer: String = self.lock().footer.iter().flat_map(|line| [line.as_str(), "\n"]).collect();
        footer.into()
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _: PromptEditMode) -> Cow<'_, str> {
        if self.lock().is_closing { "".into() } else { INDICATOR.into() }
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        "  ".into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        let label = match search.status {
            PromptHistorySearchStatus::Passing => "search",
            PromptHistorySearchStatus::Failing => "no match",
        };
        format!("({label}: {}) ", escape_controls(&search.term)).into()
    }

    fn get_prompt_color(&self) -> Color {
        Color::Default
    }
}
