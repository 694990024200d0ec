//! A server's log, on stderr. It holds no input or output, except as far as an error's text quotes them.

use convoke_core::Event;
use convoke_runtime::{Notice, Observer, Progress};
use convoke_store::Record;
use tracing::{Level, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Libraries' own lines are left out, since they may quote a request with its secrets.
pub(crate) fn start(as_json: bool) -> Observer {
    let (lines, ours) = (
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_target(false),
        Targets::new().with_target("convoke", Level::INFO),
    );
    let lines = if as_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
    Box::new(|notice| match notice {
        Notice::Recorded(request, records) => {
            records.iter().for_each(|record| log(record, || request.trace_id(&record.run)))
        }
        Notice::Progress(Some((run, task)), Progress::Setback(what)) => {
            warn!(%run, task = task.as_str(), what, "a setback")
        }
        Notice::Progress(None, Progress::Setback(what)) => warn!(what, "a setback"),
        Notice::Progress(None, Progress::Downloading { bytes: 0, .. }) => {
            info!("downloading the embedded model")
        }
        Notice::Progress(None, Progress::Quantising) => info!("quantising the embedded model"),
        _ => {}
    })
}

fn log(Record { run, task, agent, event, .. }: &Record, trace: impl Fn() -> String) {
    let is_root = task.is_root();
    let task = task.as_str();
    match event {
        Event::RunStarted { request } => {
            info!(%run, task, trace_id = trace(), to = request.to, caller = request.caller, "run started")
        }
        Event::Asked { item, ask, .. } => {
            info!(%run, task, trace_id = trace(), %item, kind = ask.kind().as_str(), "waiting for a person")
        }
        Event::AttemptFailed { error } => {
            warn!(%run, task, trace_id = trace(), agent, error = error.message, "attempt failed")
        }
        Event::Warned { message: warning } => warn!(%run, task, trace_id = trace(), warning, "a warning"),
        Event::TaskEnded { ending, .. } if is_root => {
            info!(%run, task, trace_id = trace(), state = ending.state.as_str(), "run ended")
        }
        _ => {}
    }
}
