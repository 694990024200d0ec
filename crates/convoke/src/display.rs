//! Progress on stderr: a live tree on a terminal, and plain lines anywhere else.

pub(crate) mod items;
mod lines;
mod live;
pub(crate) mod tree;

use crate::output;
use convoke_core::{Event, Time, Usage};
use convoke_runtime::{Notice, Observer, Progress};
use convoke_store::{Record, TaskRow};
use indicatif::{ProgressBar, ProgressStyle};
use live::Live;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const FRAME: Duration = Duration::from_millis(120);

#[derive(Clone)]
pub(crate) struct Display(Arc<Mutex<Screen>>);

struct Screen {
    style: Style,
    /// Getting the embedded model ready.
    bar: Option<ProgressBar>,
}

enum Style {
    Quiet,
    /// Nothing but getting the embedded model ready.
    Preparation,
    /// With several runs at once, each line names its run.
    Lines {
        many: bool,
    },
    Live(Live),
}

/// Drawing goes on when this is dropped.
pub(crate) struct Paused<'a>(&'a Display);

impl Display {
    pub(crate) fn start(quiet: bool, many: bool) -> Display {
        let is_live = !quiet
            && !many
            && console::Term::stderr().is_term()
            && std::env::var("TERM").as_deref() != Ok("dumb");
        let style = match () {
            _ if is_live => Style::Live(Live::default()),
            _ if quiet => Style::Quiet,
            _ => Style::Lines { many },
        };
        let display = Display(Arc::new(Mutex::new(Screen { style, bar: None })));
        if is_live {
            let display = display.clone();
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(FRAME).await;
                    display.live(Live::draw);
                }
            });
        }
        display
    }

    pub(crate) fn of_preparation() -> Display {
        Display(Arc::new(Mutex::new(Screen { style: Style::Preparation, bar: None })))
    }

    fn with(&self, change: impl FnOnce(&mut Screen)) {
        change(&mut self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner()));
    }

    fn live(&self, change: impl FnOnce(&mut Live)) {
        self.with(|screen| {
            if let (Style::Live(live), None) = (&mut screen.style, &screen.bar) {
                change(live);
            }
        });
    }

    pub(crate) fn observer(&self) -> Observer {
        let display = self.clone();
        Box::new(move |notice| display.with(|screen| screen.hear(notice)))
    }

    pub(crate) fn record(&self, record: &Record) {
        self.with(|screen| screen.record(record));
    }

    pub(crate) fn show_earlier(&self, tasks: &[TaskRow]) {
        self.live(|live| live.tasks = tasks.iter().map(|task| (task.id.clone(), task.into())).collect());
    }

    pub(crate) fn note(&self, text: String) {
        self.with(|screen| screen.note(&text));
    }

    pub(crate) fn ready(&self) {
        self.with(Screen::ready);
    }

    pub(crate) fn pause(&self) -> Paused<'_> {
        self.live(|live| live.pause(true));
        Paused(self)
    }

    /// Leaves the last picture on the screen.
    pub(crate) fn finish(&self) {
        self.ready();
        self.live(Live::draw);
        self.with(|screen| screen.style = Style::Quiet);
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.0.live(|live| live.pause(false));
    }
}

impl Screen {
    fn hear(&mut self, notice: Notice) {
        match notice {
            Notice::Recorded(_, records) => records.iter().for_each(|record| self.record(record)),
            _ if matches!(self.style, Style::Quiet) => {}
            Notice::Progress(place, Progress::Text(text)) => {
                if let (Style::Live(live), Some((_, task))) = (&mut self.style, place) {
                    live.streamed(task, &text);
                }
            }
            Notice::Progress(place, Progress::Setback(what)) => {
                self.note(&format!("{}  {what}", place.map_or("", |(_, task)| task.as_str())))
            }
            Notice::Progress(_, Progress::Downloading { bytes, total }) => {
                if self.bar.is_none() {
                    let size = total
                        .map(|total| format!(" ({})", indicatif::DecimalBytes(total)))
                        .unwrap_or_default();
                    self.note(&format!("Downloading the embedded model{size}. This happens once."));
                    let style = ProgressStyle::with_template(
                        "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
                    );
                    self.bar = Some(
                        ProgressBar::new(total.unwrap_or(0))
                            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
                    );
                }
                self.bar.iter().for_each(|bar| bar.set_position(bytes));
            }
            Notice::ToolProgress(task, text) => match &mut self.style {
                Style::Live(live) => {
                    live.tasks.get_mut(task).into_iter().for_each(|task| task.detail.clone_from(&text))
                }
                _ => self.note(&format!("{task}  {}", output::brief(&text, 200))),
            },
            Notice::Progress(_, Progress::Wasted { .. }) => {}
            Notice::Progress(_, Progress::Quantising) => {
                self.ready();
                self.note("Quantising the embedded model. This happens once.");
            }
        }
    }

    fn record(&mut self, record: &Record) {
        self.ready();
        match (&mut self.style, &record.event) {
            (_, Event::Warned { message }) => self.note(&format!("warning: {message}")),
            (Style::Live(live), _) => live.follow(record),
            (Style::Lines { many }, _) => lines::of(record, *many).iter().for_each(|line| output::note(line)),
            (Style::Quiet | Style::Preparation, _) => {}
        }
    }

    fn ready(&mut self) {
        self.bar.take().iter().for_each(ProgressBar::finish_and_clear);
    }

    fn note(&mut self, text: &str) {
        if let Style::Live(live) = &mut self.style {
            live.erase();
        }
        output::note(text);
    }
}

pub(crate) fn local_time(time: Time) -> String {
    let time = jiff::Timestamp::from_millisecond(time.0).unwrap_or(jiff::Timestamp::MIN);
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

pub(crate) fn spent(usage: &Usage) -> String {
    let cost = usage.shown_cost().filter(|_| usage.cost > Some(0.0) || usage.cost_is_partial);
    let cost = cost.map(|cost| format!(", cost {cost}")).unwrap_or_default();
    format!("{} tokens{cost}", indicatif::HumanCount(usage.tokens()))
}
