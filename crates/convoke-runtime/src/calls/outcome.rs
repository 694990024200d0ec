//! What every kind of call has in common: its time limit, and the outcome that it hands to the driver. The cluster's
//! secrets are already masked in an outcome's events.

use convoke_core::config::tool::ToolName;
use convoke_core::prompt::Prompt;
use convoke_core::{Event, Failure, Millis, SummarySubject};
use convoke_mcp::UsedConnection;
use convoke_models::RequestPermit;
use std::time::{Duration, Instant};

/// Files to store with a run. Each entry is the hash of a file and its bytes.
pub type Blobs = Vec<(String, Vec<u8>)>;

/// How a call ended.
pub(crate) enum CallOutcome {
    /// There is nothing to do but record these events.
    Events(Vec<Event>),
    /// The call's permit is held until its events are counted, so that the next call sees the current budget.
    ModelReplied { events: Vec<Event>, permit: RequestPermit },
    /// A model call that had to queue may now be sent.
    ModelAvailable { call: ModelCall, permit: RequestPermit },
    ToolReturned {
        event: Event,
        tool: ToolName,
        connection: Option<UsedConnection>,
        started: Instant,
        blobs: Blobs,
    },
    /// These events refer to files, which are stored with them.
    WithFiles { events: Vec<Event>, blobs: Blobs },
    /// The same, after a change to the workspace that must be saved with them.
    WroteInWorkspace { events: Vec<Event>, blobs: Blobs },
    /// The store failed during the call, so the driver must give the run up.
    StoreFailed(convoke_store::Error),
}

/// Puts a note before the text that a model will see of a call's result. The value and the error, which workflows,
/// checks and test cases read, are not changed.
pub(crate) fn add_note(event: &mut Event, note: &str) {
    if let Some(text) = event.result_text()
        && let Event::CallEnded { verbatim, .. } = event
    {
        *verbatim = Some(format!("[{note}.]\n{text}"));
    }
}

/// A request to a model.
pub(crate) struct ModelCall {
    pub(crate) model: String,
    pub(crate) prompt: Prompt,
    /// What is being summarized, if the call asks for a summary and not for the task's next turn.
    pub(crate) summary: Option<SummarySubject>,
    /// Whether its live text shows citations as numbers, as the run's answer will.
    pub(crate) numbers_citations: bool,
}

/// How long a call may take.
pub(crate) struct TimeLimit {
    pub(crate) remaining: Millis,
    /// The task fails with this if the call takes longer.
    pub(crate) failure: Failure,
}

impl TimeLimit {
    /// The duration for a timer. The ledger uses a different clock from timers, so this adds a margin to make sure
    /// that the ledger also sees the time as spent.
    pub(crate) fn timeout(&self) -> Duration {
        Duration::from(self.remaining).saturating_add(Duration::from_millis(5))
    }
}
