//! How the command ends.

use crate::output;
use convoke_core::State;
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Waiting = 3,
    Interrupted = 130,
}

impl From<State> for Exit {
    fn from(state: State) -> Exit {
        match state {
            State::Completed => Exit::Done,
            state if state.is_final() => Exit::Failed,
            _ => Exit::Waiting,
        }
    }
}

pub(crate) type Outcome<T> = Result<T, Trouble>;

pub(crate) enum Trouble {
    Message(Exit, &'static str, String),
    File(convoke_spec::Report),
}

impl Trouble {
    pub(crate) fn usage(message: impl ToString) -> Trouble {
        Trouble::Message(Exit::Usage, "usage", message.to_string())
    }

    pub(crate) fn failed(message: impl ToString) -> Trouble {
        Trouble::Message(Exit::Failed, "setup", message.to_string())
    }

    pub(crate) fn refused(message: impl ToString) -> Trouble {
        Trouble::Message(Exit::Failed, "refused", message.to_string())
    }

    pub(crate) fn report(self, as_json: bool) -> Exit {
        let (exit, json) = match self {
            Trouble::Message(exit, kind, message) => {
                output::note(&format!("error: {message}"));
                (exit, json!({"error": {"kind": kind, "message": message}}))
            }
            Trouble::File(report) => {
                let tally = output::tally(&report);
                output::note(&format!("{report}{tally}"));
                (
                    Exit::Usage,
                    json!({
                        "error": {"kind": "file", "message": tally},
                        "ok": false,
                        "diagnostics": report.diagnostics,
                    }),
                )
            }
        };
        if as_json {
            drop(output::json(&json));
        }
        exit
    }
}

impl From<convoke_store::Error> for Trouble {
    fn from(error: convoke_store::Error) -> Trouble {
        match error {
            convoke_store::Error::Refused(why) => Trouble::refused(why),
            other => Trouble::Message(Exit::Failed, "store", other.to_string()),
        }
    }
}

impl From<convoke_runtime::Error> for Trouble {
    fn from(error: convoke_runtime::Error) -> Trouble {
        match error {
            convoke_runtime::Error::Unset(why) | convoke_runtime::Error::Usage(why) => Trouble::usage(why),
            convoke_runtime::Error::Unready(why) => Trouble::failed(why),
            convoke_runtime::Error::Stopped => {
                Trouble::Message(Exit::Interrupted, "interrupted", error.to_string())
            }
            convoke_runtime::Error::Store(error) => error.into(),
        }
    }
}
