//! The arguments for deployments on several machines: `worker`, `store`, and the Temporal connection.

use clap::{Args, Subcommand};
use std::num::NonZeroUsize;

/// The arguments of `worker`.
#[derive(Args)]
pub(crate) struct WorkerArgs {
    /// Execute only the tasks of these agents and workflows: names or patterns [default: all that are not
    /// assigned to another worker]
    #[arg(long, visible_alias = "agent", value_delimiter = ',', value_name = "NAMES", requires = "temporal")]
    pub(crate) agents: Vec<String>,
    /// How many runs to execute concurrently [default: `server.workers` in the cluster file]
    #[arg(long, visible_alias = "slots", value_name = "N")]
    pub(crate) workers: Option<NonZeroUsize>,
    /// Serve /healthz, /readyz and /metrics at this address
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// Replace the `default` model with this one: a name under `models`, or PROVIDER/MODEL
    #[arg(long)]
    pub(crate) model: Option<String>,
    #[command(flatten)]
    pub(crate) temporal: TemporalFlags,
}

/// The subcommands of `store`.
#[derive(Subcommand)]
pub(crate) enum StoreCommand {
    /// Move a SQLite store into an empty PostgreSQL database, including the runs that are waiting
    #[command(after_help = "Example:\n  convoke store move postgres://convoke@db.internal/convoke")]
    Move {
        /// The postgres:// URL of the empty database
        url: String,
    },
    /// Take over the runs, memories, triggers and tokens of a cluster file that has been renamed
    #[command(after_help = "Example:\n  convoke store adopt team.yaml -f shop.yaml")]
    Adopt {
        /// The old cluster's name, as `convoke runs` prints it [default: the runs that were stored before Convoke
        /// recorded their cluster]
        cluster: Option<String>,
    },
}

/// How to connect to Temporal. The flags have the same names as those of the `temporal` command.
#[derive(Args)]
#[command(next_help_heading = "Temporal")]
pub(crate) struct TemporalFlags {
    /// Schedule runs through the Temporal service at this address. The store must be on PostgreSQL
    #[arg(id = "temporal", long = "temporal", env = "CONVOKE_TEMPORAL", value_name = "ADDR")]
    pub(crate) address: Option<String>,
    /// The Temporal namespace [default: TEMPORAL_NAMESPACE, or `default`]
    #[arg(long, requires = "temporal")]
    namespace: Option<String>,
    /// The profile to use from Temporal's configuration file
    #[arg(long, requires = "temporal")]
    profile: Option<String>,
    /// The API key, which also turns on TLS. Set TEMPORAL_API_KEY instead to keep it out of the process list
    #[arg(long, requires = "temporal", value_name = "KEY")]
    api_key: Option<String>,
    /// Connect with TLS. Each of the `--tls-*` flags implies this
    #[arg(long, requires = "temporal")]
    tls: bool,
    /// The file with the client's certificate
    #[arg(long, requires = "temporal", value_name = "FILE")]
    tls_cert_path: Option<String>,
    /// The file with the client's private key
    #[arg(long, requires = "temporal", value_name = "FILE")]
    tls_key_path: Option<String>,
    /// The file with the certificate authority that signed the server's certificate
    #[arg(long, requires = "temporal", value_name = "FILE")]
    tls_ca_path: Option<String>,
    /// The host name to expect in the server's certificate
    #[arg(long, requires = "temporal", value_name = "NAME")]
    tls_server_name: Option<String>,
}

#[cfg(feature = "temporal")]
impl TemporalFlags {
    /// Returns the flags that were given, under the names of Temporal's environment variables.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let flags = [
            ("ADDRESS", self.address.clone()),
            ("NAMESPACE", self.namespace.clone()),
            ("PROFILE", self.profile.clone()),
            ("API_KEY", self.api_key.clone()),
            ("TLS", self.tls.then(|| "true".into())),
            ("TLS_CLIENT_CERT_PATH", self.tls_cert_path.clone()),
            ("TLS_CLIENT_KEY_PATH", self.tls_key_path.clone()),
            ("TLS_SERVER_CA_CERT_PATH", self.tls_ca_path.clone()),
            ("TLS_SERVER_NAME", self.tls_server_name.clone()),
        ];
        flags.into_iter().filter_map(|(name, value)| Some((format!("TEMPORAL_{name}"), value?.trim().into())))
    }
}
