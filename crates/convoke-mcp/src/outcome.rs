//! The ways in which a tool call can end. They differ in whether the tool may have done its work, which decides
//! whether a write can safely be retried.

use convoke_core::config::tool::Tool;
use convoke_core::data::schema::Schema;
use convoke_core::journal::pause::{Pause, Question};
use convoke_core::{FileVersion, Secrets};
use serde_json::Value;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// How a tool call ended, and where it went.
pub struct CallReport {
    pub outcome: ToolOutcome,
    /// `None` if the call did not reach the server.
    pub connection: Option<UsedConnection>,
}

/// The connection that a call went over.
pub struct UsedConnection {
    pub id: ConnectionId,
    /// Whether the server can keep something for this connection that a new one would lack.
    pub has_session: bool,
    /// Its tools after the call, which may have changed them. `None` if they could not be listed.
    pub tools: Option<Arc<[Tool]>>,
}

/// Identifies a connection within this process. One that was opened later has a greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(u64);

impl ConnectionId {
    pub(crate) fn next() -> ConnectionId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        ConnectionId(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// How a tool call ended. Secrets are masked before it leaves this crate.
#[derive(Debug)]
pub enum ToolOutcome {
    /// The tool succeeded.
    Value {
        value: Value,
        /// The result's text as the server sent it, if that differs from `value` as text. A model is shown this.
        verbatim: Option<String>,
        /// The version of the file that the built-in `files` server read or wrote.
        version: Option<FileVersion>,
        /// The hash and the content of each file that `value` refers to.
        blobs: Vec<(String, Vec<u8>)>,
    },
    /// The tool returned an error, or the call was never sent.
    Error(String),
    /// The server or a proxy reported an internal error. The tool may still have done its work.
    ServerFault(String),
    /// The call was sent and no reply came. The tool may have done its work.
    Lost(String),
    /// The call was paused on a connection that belonged to a process which has since ended.
    ConnectionGone,
    /// The server needs answers from a person, or is still working on a long-running task.
    Paused(Pause),
}

impl ToolOutcome {
    pub(crate) fn mask_secrets(self, secrets: &Secrets) -> ToolOutcome {
        match self {
            ToolOutcome::Value { value, verbatim, version, blobs } => {
                // The mask keeps a file's length, so a format with offsets in it still opens.
                let blobs = blobs.into_iter().map(|(hash, bytes)| (hash, secrets.mask_bytes(bytes)));
                ToolOutcome::Value {
                    value: secrets.mask_value(value),
                    verbatim: verbatim.map(|text| secrets.mask(text)),
                    version,
                    blobs: blobs.collect(),
                }
            }
            ToolOutcome::Error(message) => ToolOutcome::Error(secrets.mask(message)),
            ToolOutcome::ServerFault(message) => ToolOutcome::ServerFault(secrets.mask(message)),
            ToolOutcome::Lost(message) => ToolOutcome::Lost(secrets.mask(message)),
            ToolOutcome::ConnectionGone => ToolOutcome::ConnectionGone,
            ToolOutcome::Paused(Pause { held, questions, state }) => {
                let mask = |Question { message, form }| Question {
                    message: secrets.mask(message),
                    form: form.map(|form| Schema::new(secrets.mask_value(Value::clone(form.json())))),
                };
                ToolOutcome::Paused(Pause {
                    held,
                    questions: questions.into_iter().map(|(key, question)| (key, mask(question))).collect(),
                    state: secrets.mask_value(state),
                })
            }
        }
    }
}
