//! Reading a PostgreSQL URL. No error quotes it, since it may hold a password.

use convoke_core::text::listed;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

/// Those of libpq's that sqlx follows. It would pass over the rest, even one that asks for a safer connection.
const PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];
const SHAPE: &str = "Write `postgres://USER:PASSWORD@HOST:PORT/DATABASE`, with one host, \
    and percent-encode any of `#/?@%` in the password";

/// A mistyped URL, or libpq's `host=… password=…`, must not become the name of a folder.
pub(crate) fn is_meant(store: &str) -> bool {
    let store = store.to_lowercase();
    let ends_in_parameter =
        |text: &str| text.split_whitespace().next_back().is_some_and(|word| PARAMETERS.contains(&word));
    store.contains("://")
        || ["postgres:", "postgresql:"].iter().any(|scheme| store.starts_with(scheme))
        || store.split('=').rev().skip(1).any(ends_in_parameter)
}

/// The error follows "the store's URL".
pub(super) fn read(text: &str) -> Result<PgConnectOptions, String> {
    if !["postgres://", "postgresql://"].iter().any(|scheme| text.to_lowercase().starts_with(scheme)) {
        return Err(format!("does not start with `postgres://`. {SHAPE}"));
    }
    let url = Url::parse(text).map_err(|error| format!("cannot be read: {error}. {SHAPE}"))?;
    let names: Vec<_> = url.query_pairs().map(|(name, _)| name).collect();
    let unknown = names.iter().position(|name| !PARAMETERS.contains(&name.as_ref()));
    // The end of the password has been taken for a later part.
    let is_split = unknown.is_some() && url.query().is_some_and(|query| query.contains('@'));
    if url.fragment().is_some() || url.path().contains('@') || is_split {
        return Err(format!("cannot be read. {SHAPE}"));
    }
    if let Some(at) = unknown {
        let what = match names[..at].iter().any(|name| name == "password") {
            true => "a parameter after `password`".into(),
            false => format!("`{}`", names[at]),
        };
        return Err(format!("has {what}, which Convoke cannot follow. It takes {}", listed(PARAMETERS)));
    }
    PgConnectOptions::from_url(&url).map_err(|error| format!("cannot be read: {error}"))
}
