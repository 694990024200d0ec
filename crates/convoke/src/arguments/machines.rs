//! The arguments for many machines: `worker`, `store`, and how to reach Temporal.

use clap::{Args, Subcommand};
use std::num::NonZeroUsize;

#[derive(Args)]
pub(crate) struct Worker {
    /// Take only these agents' and workflows' tasks: names or patterns [default: all that no other worker names]
    #[arg(long, visible_alias = "agent", value_delimiter = ',', value_name = "NAMES", requires = "temporal")]
    pub(crate) agents: Vec<String>,
    /// How many runs it works on at once [default: the file's `server.workers`]
    #[arg(long, visible_alias = "slots", value_name = "N")]
    pub(crate) workers: Option<NonZeroUsize>,
    /// Answer /healthz, /readyz and /metrics here
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// Use this for the `default` model
    #[arg(long)]
    pub(crate) model: Option<String>,
    #[command(flatten)]
    pub(crate) temporal: Temporal,
}

#[derive(Subcommand)]
pub(crate) enum Store {
    /// Move a SQLite store into an empty PostgreSQL database, waiting runs included
    #[command(after_help = "Example:\n  convoke store move postgres://convoke@db.internal/convoke")]
    Move { url: String },
    /// Take over the runs, memories, triggers and tokens of a cluster file that has been renamed
    #[command(after_help = "Example:\n  convoke store adopt team.yaml -f shop.yaml")]
    Adopt {
        /// The old cluster, as `convoke runs` names it. Without one, the runs from before Convoke recorded clusters
        cluster: Option<String>,
    },
}

// The flags are those of the `temporal` command.
#[derive(Args)]
#[command(next_help_heading = "Temporal")]
pub(crate) struct Temporal {
    /// Let the Temporal service here schedule the runs. The store must be on PostgreSQL
    #[arg(id = "temporal", long = "temporal", env = "CONVOKE_TEMPORAL", value_name = "ADDR")]
    pub(crate) address: Option<String>,
    /// [default: TEMPORAL_NAMESPACE, or `default`]
    #[arg(long, requires = "temporal")]
    namespace: Option<String>,
    /// A profile in Temporal's configuration file
    #[arg(long, requires = "temporal")]
    profile: Option<String>,
    /// It turns TLS on. TEMPORAL_API_KEY keeps it out of the process list
    #[arg(long, requires = "temporal", value_name = "KEY")]
    api_key: Option<String>,
    /// Use TLS. Each flag below implies it
    #[arg(long, requires = "temporal")]
    tls: bool,
    /// The client's certificate
    #[arg(long, requires = "temporal", value_name = "FILE")]
    tls_cert_path: Option<String>,
    /// The client's private key
    #[arg(long, requires = "temporal", value_name = "FILE")]
    tls_key_path: Option<String>,
    /// The authority to trust for the server's certificate
    #[arg(long, requires = "temporal", value_name = "FILE")]
    tls_ca_path: Option<String>,
    /// The name in the server's certificate
    #[arg(long, requires = "temporal", value_name = "NAME")]
    tls_server_name: Option<String>,
}

#[cfg(feature = "temporal")]
impl Temporal {
    /// The flags that are given, as Temporal's variables.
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
