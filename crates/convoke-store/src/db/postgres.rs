//! Connecting to PostgreSQL, and what its errors mean for the store.

mod executor;
mod session;
mod values;

pub(super) use session::Session;

use super::{Backend, Db};
use crate::{Error, Result};
use convoke_postgres::{describe, driver};
use executor::Executor;
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Every session's settings. The idle timeout frees the locks of a process that freezes inside a transaction,
/// and `synchronous_commit` makes sure that a commit is on disk.
const SETTINGS: &str = "SET search_path = convoke; SET jit = off; SET client_min_messages = error;
    SET idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The PostgreSQL database that a store is in. It prints without its password.
#[derive(Clone)]
pub(crate) struct Server {
    target: convoke_postgres::Server,
}

impl Server {
    pub(crate) fn at(url: &str) -> Result<Server> {
        let target = convoke_postgres::Server::at(url)
            .map_err(|why| Error::Refused(format!("the store's URL {why}")))?;
        Ok(Server { target })
    }

    pub(crate) fn connect(&self) -> Result<Db> {
        let session = self.open()?;
        session.execute_batch(SETTINGS)?;
        Ok(Db::new(Backend::Postgres(Box::new(session))))
    }

    fn open(&self) -> Result<Session> {
        let executor = Executor::new()?;
        let client =
            executor.block_on(CONNECT_TIMEOUT, self.target.connect()).map_err(|error| match error {
                Error::Unreachable(why) => Error::Unreachable(format!("{self}: {why}")),
                other => other,
            })?;
        Ok(Session::new(client, executor))
    }

    /// Refuses a pooler in transaction mode, which lends a server connection for one transaction only. Behind
    /// one, a second client's transaction takes the first client's server connection, or the first client is
    /// given another.
    pub(crate) fn check_session_pooling(&self) -> Result<()> {
        let first = self.open()?;
        let before = first.backend_pid("")?;
        // A server with no room for a second connection cannot be tested.
        let Ok(second) = self.open() else { return Ok(()) };
        let keeps_sessions = second.backend_pid("BEGIN;")? != before && first.backend_pid("")? == before;
        second.execute_batch("ROLLBACK")?;
        if keeps_sessions {
            return Ok(());
        }
        Err(Error::Declined(format!(
            "{self} is a pooler in transaction mode. Convoke keeps settings and locks in its sessions, and tells \
             by them which workers are alive. Set `pool_mode = session` for this database, or connect directly"
        )))
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.target.fmt(f)
    }
}

impl From<driver::Error> for Error {
    fn from(error: driver::Error) -> Error {
        let message = describe(&error);
        let code = match error.code() {
            Some(code) => code.code(),
            None if is_connection_failure(&error) => return Error::Unreachable(message),
            // The driver reports a missing password only in words. They decide nothing but whether a hint is added.
            None if message.ends_with("password missing") => "28P01",
            None => return Error::Declined(message),
        };
        match code {
            "53100" => Error::Full(message),
            // A retry may succeed: no free connection, a standby, an ended session, or a race with `prune`.
            "53300" | "25006" | "25P03" | "23503" => Error::Unreachable(message),
            // A lost connection, a deadlock, or a server that is starting or stopping.
            _ if ["08", "40", "57"].iter().any(|class| code.starts_with(class)) => {
                Error::Unreachable(message)
            }
            "28P01" => Error::Declined(format!(
                "{message}. Give the password in the URL, in PGPASSWORD, or in a ~/.pgpass that only you \
                 can read"
            )),
            "3D000" => Error::Declined(format!("{message}. Create it, or name another")),
            "42501" => {
                Error::Declined(format!("{message}. The user must be able to create the schema `convoke`"))
            }
            _ => Error::Declined(message),
        }
    }
}

fn is_connection_failure(error: &driver::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    // TLS reports a rejected certificate as invalid data, and a retry would not fix that.
    error.is_closed() || cause.is_some_and(|cause| cause.kind() != std::io::ErrorKind::InvalidData)
}
