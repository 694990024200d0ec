//! How a command ends: its exit code, or the error that stopped it.

use convoke_analysis::replay::ReplayError;
use convoke_core::State;
use serde::Serialize;

/// The exit codes of the process. Users' scripts depend on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExitCode {
    Success = 0,
    Failed = 1,
    Usage = 2,
    Waiting = 3,
    Interrupted = 130,
}

impl From<State> for ExitCode {
    fn from(state: State) -> ExitCode {
        match state {
            State::Completed => ExitCode::Success,
            state if state.is_final() => ExitCode::Failed,
            _ => ExitCode::Waiting,
        }
    }
}

pub(crate) type CommandResult<T> = Result<T, CommandError>;

/// Why a command could not do its job. A run that fails is not such an error: it is reported as a result.
pub(crate) enum CommandError {
    Message {
        kind: ErrorKind,
        message: String,
    },
    /// A cluster file, or a file of test cases, did not pass validation.
    InvalidFile(convoke_spec::DiagnosticReport),
}

/// The category of an error. It sets the exit code, and `--json` prints it as `error.kind`.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ErrorKind {
    /// The command line or the input is wrong.
    Usage,
    /// Something that the command needs, such as a server or a folder, does not work.
    Setup,
    /// The request is well formed, but is not allowed in the current state.
    Refused,
    Store,
    Interrupted,
    /// The server that `--server` names did not accept the token.
    Unauthorized,
    /// The agent that `a2a send` called failed.
    Remote,
    /// The tool that `mcp call` called failed.
    Tool,
    /// The tool that `mcp call` called asked a question, and no `--answer` was given.
    Question,
}

impl ErrorKind {
    pub(crate) fn exit_code(self) -> ExitCode {
        match self {
            ErrorKind::Usage => ExitCode::Usage,
            ErrorKind::Interrupted => ExitCode::Interrupted,
            ErrorKind::Question => ExitCode::Waiting,
            ErrorKind::Setup
            | ErrorKind::Refused
            | ErrorKind::Store
            | ErrorKind::Unauthorized
            | ErrorKind::Remote
            | ErrorKind::Tool => ExitCode::Failed,
        }
    }
}

impl CommandError {
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> CommandError {
        CommandError::Message { kind, message: message.to_string() }
    }

    pub(crate) fn usage(message: impl ToString) -> CommandError {
        CommandError::new(ErrorKind::Usage, message)
    }

    pub(crate) fn setup(message: impl ToString) -> CommandError {
        CommandError::new(ErrorKind::Setup, message)
    }

    pub(crate) fn refused(message: impl ToString) -> CommandError {
        CommandError::new(ErrorKind::Refused, message)
    }

    /// Adds a sentence that tells the user what to do next.
    pub(crate) fn with_advice(self, advice: &str) -> CommandError {
        match self {
            CommandError::Message { kind, message } => {
                CommandError::new(kind, format!("{message}. {advice}"))
            }
            CommandError::InvalidFile(_) => self,
        }
    }
}

impl From<convoke_store::Error> for CommandError {
    fn from(error: convoke_store::Error) -> CommandError {
        match error {
            convoke_store::Error::Refused(why) => CommandError::refused(why),
            other => CommandError::new(ErrorKind::Store, other),
        }
    }
}

impl From<convoke_runtime::Error> for CommandError {
    fn from(error: convoke_runtime::Error) -> CommandError {
        match error {
            convoke_runtime::Error::Misconfigured(why) | convoke_runtime::Error::Usage(why) => {
                CommandError::usage(why)
            }
            convoke_runtime::Error::StartupFailed(why) => CommandError::setup(why),
            convoke_runtime::Error::NoRoom => CommandError::refused(error),
            convoke_runtime::Error::Stopped => CommandError::new(ErrorKind::Interrupted, error),
            convoke_runtime::Error::Store(error) => error.into(),
        }
    }
}

impl From<ReplayError> for CommandError {
    fn from(error: ReplayError) -> CommandError {
        match error {
            ReplayError::Store(error) => error.into(),
            other => CommandError::usage(other),
        }
    }
}

impl From<convoke_server::Error> for CommandError {
    fn from(error: convoke_server::Error) -> CommandError {
        match error {
            convoke_server::Error::Usage(why) => CommandError::usage(why),
            convoke_server::Error::Setup(why) => CommandError::setup(why),
            convoke_server::Error::Store(error) => error.into(),
        }
    }
}
