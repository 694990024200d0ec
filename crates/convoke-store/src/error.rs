//! What can go wrong with a store, worded for the person who must act.

use convoke_core::RunId;
use rusqlite::ErrorCode as Code;
use std::io;

pub type Result<T> = std::result::Result<T, Error>;

/// Why a call to the store failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the store cannot be written: {0}. Everything acknowledged so far is safe. \
         Free some space on its disk, then run `convoke resume`"
    )]
    Full(String),
    #[error(
        "the store is damaged: {0}. Convoke has not tried to repair it. \
         Restore it from a backup, or start a new one with `--store`"
    )]
    Damaged(String),
    #[error(
        "the store has format {found}, written by Convoke {written_by}. This is Convoke {}, which reads up \
         to format {known}. Upgrade Convoke to open it",
        env!("CARGO_PKG_VERSION")
    )]
    Newer { found: i64, known: i64, written_by: String },
    #[error("the store cannot be used: {0}. Check its folder's permissions, or name another with `--store`")]
    Unusable(String),
    /// The connection failed or the server is restarting, so a retry may succeed.
    #[error("PostgreSQL cannot be reached: {0}. Check that it is up, and the URL in `--store`")]
    Unreachable(String),
    /// PostgreSQL rejected the login or the statement, and a retry will not help.
    #[error("PostgreSQL cannot be used: {0}")]
    Declined(String),
    #[error("another process has kept the store locked for a minute. Find it and let it go on, or end it")]
    Busy,
    #[error(
        "another process took run {0} over while this one stood still, so this one has stopped working on it"
    )]
    /// Another process has claimed the run since this one did.
    LeaseLost(RunId),
    /// The request conflicts with what is stored. Nothing was changed.
    #[error("{0}")]
    Refused(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let (code, message) = match error {
            rusqlite::Error::SqliteFailure(code, message) => {
                (code, message.unwrap_or_else(|| code.to_string()))
            }
            rusqlite::Error::SqlInputError { error, msg, .. } => (error, msg),
            // The other errors mean that a column does not hold what it should.
            other => return Error::Damaged(other.to_string()),
        };
        match code.code {
            Code::DatabaseBusy | Code::DatabaseLocked => Error::Busy,
            Code::SystemIoFailure | Code::DiskFull => Error::Full(message),
            Code::Unknown | Code::DatabaseCorrupt | Code::ConstraintViolation | Code::NotADatabase => {
                Error::Damaged(message)
            }
            _ => Error::Unusable(message),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
                Error::Full(error.to_string())
            }
            _ => Error::Unusable(error.to_string()),
        }
    }
}

pub(crate) fn unknown_run(id: &str) -> Error {
    Error::Refused(format!("there is no run `{id}`. `convoke runs` lists them"))
}

pub(crate) fn closed() -> Error {
    Error::Unusable("it has been closed".into())
}
