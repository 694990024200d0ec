//! Parsing a PostgreSQL URL, with libpq's environment variables as defaults.

use crate::{UrlError, password_file};
use percent_encoding::percent_decode_str;
use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;
use url::Url;

/// The libpq parameters that Convoke supports, each with its environment variable. Any other is refused and not
/// ignored, because it may ask for a safer connection.
pub const PARAMETERS: [(&str, &str); 14] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("options", "PGOPTIONS"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("user", "PGUSER"),
];
const SYNTAX_HINT: &str = "Write `postgres://USER:PASSWORD@HOST:PORT/DATABASE`, with one host, \
    and percent-encode any of `#/?@%` in the password";
const SOCKET_FOLDERS: [&str; 3] = ["/var/run/postgresql", "/private/tmp", "/tmp"];

pub fn is_parameter(name: &str) -> bool {
    PARAMETERS.iter().any(|(known, _)| *known == name)
}

/// The connection parameters, from the URL and the environment together.
pub(crate) struct Settings {
    /// By the names in [`PARAMETERS`]. No value is empty.
    values: HashMap<String, String>,
}

impl Settings {
    /// The query overrides the rest of the URL, which overrides the environment. `variable` reads the
    /// environment.
    pub(crate) fn read(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Settings, UrlError> {
        if !["postgres://", "postgresql://"].iter().any(|scheme| text.to_lowercase().starts_with(scheme)) {
            return Err(UrlError(format!("does not start with `postgres://`. {SYNTAX_HINT}")));
        }
        // To libpq, a plus sign is never a space.
        let url = Url::parse(&text.replace('+', "%2B"))
            .map_err(|error| UrlError(format!("cannot be read: {error}. {SYNTAX_HINT}")))?;
        check_parameters(&url)?;
        let port = url.port().map(|port| port.to_string()).unwrap_or_default();
        let parts = [
            ("user", url.username()),
            ("password", url.password().unwrap_or_default()),
            ("host", url.host_str().unwrap_or_default().trim_matches(['[', ']'])),
            ("port", &port),
            ("dbname", url.path().trim_start_matches('/')),
        ];
        let parts =
            parts.map(|(name, part)| (name.into(), percent_decode_str(part).decode_utf8_lossy().into()));
        let from_environment =
            PARAMETERS.map(|(name, var)| (name.to_owned(), variable(var).unwrap_or_default()));
        let all = from_environment.into_iter().chain(parts).chain(url.query_pairs().into_owned());
        Ok(Settings { values: all.filter(|(_, value)| !value.is_empty()).collect() })
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// Returns the driver's configuration, apart from TLS, and a URL without the password for use in messages.
    pub(crate) fn config(&self) -> Result<(Config, String), UrlError> {
        let unreadable = |name: &str| UrlError(format!("has a `{name}` that cannot be read"));
        let port: u16 = self.get("port").unwrap_or("5432").parse().map_err(|_| unreadable("port"))?;
        let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
        let host = self.get("host").or(self.get("hostaddr"));
        let host = host.or_else(|| SOCKET_FOLDERS.into_iter().find(has_socket)).unwrap_or("localhost");
        let user = self.get("user").map_or_else(|| whoami::username().unwrap_or_default(), Into::into);
        let database = self.get("dbname").unwrap_or(&user);
        let mut config = Config::new();
        config.host(host).port(port).user(&user).dbname(database);
        config.application_name(self.get("application_name").unwrap_or("convoke"));
        if let Some(address) = self.get("hostaddr") {
            config.hostaddr(address.parse().map_err(|_| unreadable("hostaddr"))?);
        }
        if let Some(options) = self.get("options") {
            config.options(options);
        }
        config.channel_binding(match self.get("channel_binding") {
            None | Some("prefer") => ChannelBinding::Prefer,
            Some("require") => ChannelBinding::Require,
            Some("disable") => ChannelBinding::Disable,
            Some(_) => return Err(unreadable("channel_binding")),
        });
        let seconds =
            self.get("connect_timeout").unwrap_or("0").parse().map_err(|_| unreadable("connect_timeout"))?;
        if seconds > 0 {
            config.connect_timeout(Duration::from_secs(seconds));
        }
        let from_password_file = || password_file::look_up([host, &port.to_string(), database, &user]);
        if let Some(password) = self.get("password").map(Into::into).or_else(from_password_file) {
            config.password(password);
        }
        Ok((config, format!("postgres://{user}@{host}:{port}/{database}")))
    }
}

/// Refuses unsupported parameters. A password with an unescaped character spills into later parts of the URL,
/// so the errors take care not to quote those.
fn check_parameters(url: &Url) -> Result<(), UrlError> {
    let names: Vec<_> = url.query_pairs().map(|(name, _)| name).collect();
    let unknown = names.iter().position(|name| !is_parameter(name));
    // An `@` in the query suggests that the end of the password was parsed as a query.
    let is_password_split = unknown.is_some() && url.query().is_some_and(|query| query.contains('@'));
    if url.fragment().is_some() || url.path().contains('@') || is_password_split {
        return Err(UrlError(format!("cannot be read. {SYNTAX_HINT}")));
    }
    let Some(position) = unknown else { return Ok(()) };
    let what = if names[..position].iter().any(|name| name == "password") {
        "a parameter after `password`".into()
    } else {
        format!("`{}`", names[position])
    };
    let known = PARAMETERS.map(|(name, _)| format!("`{name}`")).join(", ");
    Err(UrlError(format!("has {what}, which Convoke cannot follow. It takes {known}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_query_outranks_the_rest_of_the_url_which_outranks_the_environment() {
        let variable =
            |name: &str| ["PGHOST", "PGUSER", "PGSSLMODE"].contains(&name).then(|| name.to_owned());
        let settings = Settings::read("postgres://a%40b:p%2Fw@[::1]/%E5%BA%93?user=c", variable).unwrap();
        let read = ["host", "user", "password", "dbname", "sslmode"].map(|name| settings.get(name).unwrap());
        assert_eq!(read, ["::1", "c", "p/w", "库", "PGSSLMODE"]);
    }

    #[test]
    fn the_parameters_in_a_hosted_databases_url_are_followed() {
        let url = "postgres://u:p@db/shop?channel_binding=require&connect_timeout=7";
        let (config, _) = Settings::read(url, |_| None).unwrap().config().unwrap();
        assert_eq!(config.get_channel_binding(), ChannelBinding::Require);
        assert_eq!(config.get_connect_timeout(), Some(&Duration::from_secs(7)));
    }
}
