//! Connecting to PostgreSQL with a URL that means what it means to libpq, for the store and the `sql` server.
//! Internal to Convoke: nothing here is a stable API.
//!
//! It uses tokio-postgres, because sqlx always sets the time zone to UTC and always trusts the system's
//! certificate authorities.

mod password_file;
mod tls;
mod url;

pub use tokio_postgres as driver;
pub use url::{PARAMETERS, is_parameter};

use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

/// Why a URL cannot be used. The text completes a sentence that starts with "the URL". It never quotes the URL,
/// which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UrlError(String);

/// Where a database is, and how to log in. It prints without its password.
#[derive(Clone)]
pub struct Server {
    config: Config,
    tls: MakeRustlsConnect,
    redacted_url: String,
}

impl Server {
    /// Parses the URL. What it leaves out is taken from libpq's environment variables and files.
    pub fn at(url: &str) -> Result<Server, UrlError> {
        let settings = url::Settings::read(url, |name| std::env::var(name).ok())?;
        let (mode, tls) = tls::configure(&settings)?;
        let (mut config, redacted_url) = settings.config()?;
        config.ssl_mode(mode);
        Ok(Server { config, tls: MakeRustlsConnect::new(tls), redacted_url })
    }

    /// Connects, and spawns a task on the current runtime to do the connection's I/O.
    pub async fn connect(&self) -> Result<Connection, tokio_postgres::Error> {
        let (client, connection) = self.config.connect(self.tls.clone()).await?;
        Ok(Connection { client, task: tokio::spawn(connection).abort_handle() })
    }
}

/// An open connection. Dropping it closes the socket at once, where the driver by itself would first read every
/// row that is still to come.
pub struct Connection {
    client: Client,
    task: tokio::task::AbortHandle,
}

impl std::ops::Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.redacted_url)
    }
}

/// Describes the error with its cause, which the driver's own text leaves out.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
