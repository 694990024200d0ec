//! Handles Ctrl-C and SIGTERM.

use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output;
use futures::StreamExt;

/// The first signal calls `stop`. A second one ends the process without waiting for writes in flight.
pub(crate) fn on_stop(stop: impl FnOnce() + Send + 'static) -> CommandResult<()> {
    #[cfg(unix)]
    let mut signals = {
        use tokio::signal::unix::{SignalKind, signal};
        let stream = |kind| {
            signal(kind)
                .map(|mut signal| futures::stream::poll_fn(move |context| signal.poll_recv(context)))
                .map_err(CommandError::setup)
        };
        futures::stream::select(stream(SignalKind::interrupt())?, stream(SignalKind::terminate())?)
    };
    #[cfg(not(unix))]
    let mut signals = futures::stream::repeat(()).then(|()| tokio::signal::ctrl_c()).boxed();
    tokio::spawn(async move {
        signals.next().await;
        stop();
        signals.next().await;
        output::note(
            "\nStopped. A write that had no answer yet will be in the inbox after `convoke resume`.",
        );
        std::process::exit(ExitCode::Interrupted as i32);
    });
    Ok(())
}
