//! The `server` and `triggers` sections, as they are written.

use super::{Duration, choices, keys};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::num::NonZeroU32;

keys! {
    struct Service {
        /// Default 127.0.0.1:8700.
        listen: Option<String>,
        /// The address that others reach it at, if that is not the one in their `Host` header.
        url: Option<String>,
        /// Further names that a `Host` header may have.
        hosts: Vec<String>,
        /// Runs at work at once. Default 256.
        workers: Option<NonZeroU32>,
        /// Runs that may wait for a worker. Default 10,000.
        queue_size: Option<NonZeroU32>,
        /// Requests from one caller, such as 600/m. Default 5000/s.
        rate: Option<String>,
        /// How long SIGTERM lets runs go on. Default 20s.
        drain: Option<Duration>,
        /// How long a client may take to send a request, or stall in reading. Default 30s.
        client_timeout: Option<Duration>,
        /// How often remote agents and MCP servers are tried. Default 30s.
        probe: Option<Duration>,
        /// Domains, addresses and networks for callers' webhooks and file URLs. Default: every public address.
        allow: Vec<String>,
        /// Over A2A, answer with a message and no task where one model reply was the whole run.
        direct_replies: bool,
        jwt: Option<Jwt>,
        tls: Option<Tls>,
    }

    /// `issuer`, `audience`, and one of `key` and `jwks`.
    struct Jwt {
        issuer: Option<String>,
        audience: Option<String>,
        /// A public key in PEM, a PEM file's path, or a shared secret of at least 32 bytes.
        key: Option<String>,
        /// The URL or the path of a JSON Web Key Set.
        jwks: Option<String>,
    }

    /// Paths of PEM files.
    struct Tls {
        cert: Option<String>,
        key: Option<String>,
        /// Each client must have a certificate from this authority.
        client_ca: Option<String>,
    }

    /// One of `cron` and `event`.
    struct Trigger {
        /// Five fields, or six with seconds first.
        cron: Option<String>,
        /// Such as Asia/Shanghai. Default: the file's `timezone`, or else UTC.
        timezone: Option<String>,
        event: Option<String>,
        /// The agent or workflow. Default: the entry.
        to: Option<String>,
        /// A template that sees `event` or, for `cron`, `time`.
        input: Option<Value>,
        /// Whose runs a `cron` starts. Default: local.
        caller: Option<String>,
        /// A tick that passed while no server ran. Default: run, for the latest one.
        missed: Option<Tick>,
        /// A tick that comes while the last run is unfinished. Default: skip.
        overlap: Option<Tick>,
    }
}

choices! {
    Tick { Run, Skip }
}
