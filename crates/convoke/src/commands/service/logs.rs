//! The log that `serve` and `worker` write to stderr. It contains no input or output of a run, except where an
//! error message quotes them.

use convoke_core::Event;
use convoke_runtime::{Notice, Observer, Progress};
use convoke_store::Record;
use tracing::{Level, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Installs the logger, and returns an observer that logs the progress of runs.
pub(crate) fn start(as_json: bool) -> Observer {
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_target(false);
    let layer = if as_json { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
    // Other libraries' messages are left out, because they may quote a request with its secrets.
    let convoke_only = Targets::new().with_target("convoke", Level::INFO);
    tracing_subscriber::registry().with(layer.with_filter(convoke_only)).init();
    Box::new(|notice| match notice {
        Notice::Recorded(request, records) => {
            records.iter().for_each(|record| log_record(record, || request.trace_id(&record.run)))
        }
        Notice::Progress(Some((run, task)), Progress::RecoverableError(what)) => {
            warn!(%run, task = task.as_str(), what, "a recoverable error")
        }
        Notice::Progress(None, Progress::RecoverableError(what)) => warn!(what, "a recoverable error"),
        Notice::Progress(None, Progress::Downloading { bytes: 0, .. }) => {
            info!("downloading the embedded model")
        }
        Notice::Progress(None, Progress::Quantising) => info!("quantising the embedded model"),
        _ => {}
    })
}

fn log_record(Record { run, task, agent, event, .. }: &Record, trace_id: impl Fn() -> String) {
    let is_root = task.is_root();
    let task = task.as_str();
    match event {
        Event::RunStarted { request } => {
            info!(%run, task, trace_id = trace_id(), to = request.to, caller = request.caller, "run started")
        }
        Event::Asked { item, ask, .. } => {
            info!(%run, task, trace_id = trace_id(), %item, kind = ask.kind().as_str(), "waiting for a person")
        }
        Event::AttemptFailed { error } => {
            warn!(%run, task, trace_id = trace_id(), agent, error = error.message, "attempt failed")
        }
        Event::Warned { message: warning } => warn!(%run, task, trace_id = trace_id(), warning, "a warning"),
        Event::TaskEnded { ending, .. } if is_root => {
            info!(%run, task, trace_id = trace_id(), state = ending.state.as_str(), "run ended")
        }
        _ => {}
    }
}
