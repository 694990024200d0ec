//! Shows the progress of runs on stderr: as a live tree on a terminal, and as plain lines anywhere else.

pub(crate) mod changes;
pub(crate) mod inbox_prompt;
pub(crate) mod items;
pub(crate) mod lines;
mod live;
pub(crate) mod tree;

use crate::output;
use convoke_core::{Event, Time, Usage};
use convoke_runtime::{Notice, Observer, Progress};
use convoke_store::{Record, TaskRow};
use indicatif::{ProgressBar, ProgressStyle};
use live::LiveTree;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const FRAME_INTERVAL: Duration = Duration::from_millis(120);

/// The progress display. Clones draw on the same screen.
#[derive(Clone)]
pub(crate) struct Display {
    state: Arc<Mutex<DisplayState>>,
}

struct DisplayState {
    style: Style,
    /// The progress bar, while the embedded model is being downloaded.
    download_bar: Option<ProgressBar>,
}

enum Style {
    Quiet,
    /// Shows notices such as the preparation of the embedded model, but not the events of runs.
    Preparation,
    Lines {
        /// Several runs are in progress, so each line names its run.
        many_runs: bool,
    },
    LiveTree(LiveTree),
}

/// A guard that keeps the live tree off the screen until it is dropped.
pub(crate) struct PauseGuard<'a> {
    display: &'a Display,
}

impl Display {
    fn new(style: Style) -> Display {
        Display { state: Arc::new(Mutex::new(DisplayState { style, download_bar: None })) }
    }

    pub(crate) fn start(quiet: bool, many_runs: bool) -> Display {
        if quiet {
            return Display::new(Style::Quiet);
        }
        let can_redraw = console::Term::stderr().is_term() && std::env::var("TERM").as_deref() != Ok("dumb");
        if many_runs || !can_redraw {
            return Display::new(Style::Lines { many_runs });
        }
        let display = Display::new(Style::LiveTree(LiveTree::default()));
        let animated = display.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(FRAME_INTERVAL).await;
                animated.with_tree(LiveTree::draw);
            }
        });
        display
    }

    pub(crate) fn for_model_preparation() -> Display {
        Display::new(Style::Preparation)
    }

    fn with_state(&self, change: impl FnOnce(&mut DisplayState)) {
        change(&mut self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner()));
    }

    /// Changes the live tree, unless the style has none or a download bar is on the screen.
    fn with_tree(&self, change: impl FnOnce(&mut LiveTree)) {
        self.with_state(|state| {
            if let (Style::LiveTree(live), None) = (&mut state.style, &state.download_bar) {
                change(live);
            }
        });
    }

    pub(crate) fn observer(&self) -> Observer {
        let display = self.clone();
        Box::new(move |notice| display.with_state(|state| state.handle_notice(notice)))
    }

    pub(crate) fn show_record(&self, record: &Record) {
        self.with_state(|state| state.show_record(record));
    }

    /// Fills the live tree with the tasks that a resumed run already has.
    pub(crate) fn show_existing_tasks(&self, tasks: &[TaskRow]) {
        self.with_tree(|live| live.tasks = tasks.iter().map(|task| (task.id.clone(), task.into())).collect());
    }

    pub(crate) fn note(&self, text: String) {
        self.with_state(|state| state.note(&text));
    }

    pub(crate) fn clear_download_bar(&self) {
        self.with_state(DisplayState::clear_download_bar);
    }

    pub(crate) fn pause(&self) -> PauseGuard<'_> {
        self.with_tree(|live| live.pause(true));
        PauseGuard { display: self }
    }

    /// Draws the final frame, leaves it on the screen, and shows no more progress.
    pub(crate) fn finish(&self) {
        self.clear_download_bar();
        self.with_tree(LiveTree::draw);
        self.with_state(|state| state.style = Style::Quiet);
    }
}

impl Drop for PauseGuard<'_> {
    fn drop(&mut self) {
        self.display.with_tree(|live| live.pause(false));
    }
}

impl DisplayState {
    fn handle_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Recorded(_, records) => records.iter().for_each(|record| self.show_record(record)),
            _ if matches!(self.style, Style::Quiet) => {}
            Notice::Text(_, text) => {
                if let Style::LiveTree(live) = &mut self.style {
                    live.show_live_text(text);
                }
            }
            Notice::Progress(source, Progress::RecoverableError(what)) => {
                self.note(&format!("{}  {what}", source.map_or("", |(_, task)| task.as_str())))
            }
            Notice::Progress(_, Progress::Downloading { bytes, total }) => self.show_download(bytes, total),
            Notice::ToolProgress(task, text) => match &mut self.style {
                Style::LiveTree(live) => live.show_tool_progress(task, text),
                _ => self.note(&format!("{task}  {}", output::one_line(&text, 200))),
            },
            Notice::Progress(_, Progress::Text(_) | Progress::Wasted { .. }) => {}
            Notice::Progress(_, Progress::Quantising) => {
                self.clear_download_bar();
                self.note("Quantising the embedded model. This happens once.");
            }
        }
    }

    fn show_download(&mut self, bytes: u64, total: Option<u64>) {
        if self.download_bar.is_none() {
            let size =
                total.map(|total| format!(" ({})", indicatif::DecimalBytes(total))).unwrap_or_default();
            self.note(&format!("Downloading the embedded model{size}. This happens once."));
            let style = ProgressStyle::with_template(
                "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
            )
            .unwrap_or_else(|_| ProgressStyle::default_bar());
            self.download_bar = Some(ProgressBar::new(total.unwrap_or(0)).with_style(style));
        }
        if let Some(bar) = &self.download_bar {
            bar.set_position(bytes);
        }
    }

    fn show_record(&mut self, record: &Record) {
        self.clear_download_bar();
        match (&mut self.style, &record.event) {
            (_, Event::Warned { message }) => self.note(&format!("warning: {message}")),
            (Style::LiveTree(live), _) => live.apply(record),
            (Style::Lines { many_runs }, _) => {
                if let Some(line) = lines::format_record(record, *many_runs) {
                    output::note(&line);
                }
            }
            (Style::Quiet | Style::Preparation, _) => {}
        }
    }

    fn clear_download_bar(&mut self) {
        if let Some(bar) = self.download_bar.take() {
            bar.finish_and_clear();
        }
    }

    fn note(&mut self, text: &str) {
        if let Style::LiveTree(live) = &mut self.style {
            live.erase();
        }
        output::note(text);
    }
}

pub(crate) fn local_time(time: Time) -> String {
    let time = jiff::Timestamp::from_millisecond(time.0).unwrap_or(jiff::Timestamp::MIN);
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

/// Formats the token count, and the cost if there is one.
pub(crate) fn format_usage(usage: &Usage) -> String {
    let cost = match usage.shown_cost() {
        Some(cost) if usage.cost > Some(0.0) || usage.cost_is_partial => format!(", cost {cost}"),
        _ => String::new(),
    };
    format!("{} tokens{cost}", indicatif::HumanCount(usage.tokens()))
}
