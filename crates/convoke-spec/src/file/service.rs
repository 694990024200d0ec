//! The keys of the `server` and `triggers` sections.

use super::{Duration, optional_keys};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::num::NonZeroU32;

optional_keys! {
    /// The settings of `convoke serve`.
    struct ServeSettings {
        /// The address and port to listen on, or a port alone for loopback. Default: `127.0.0.1:8700`.
        listen: Option<String>,
        /// The public URL of the server, for agent cards and links to files. Set it behind a proxy. Default:
        /// taken from each request's `Host` header.
        url: Option<String>,
        /// Host names to accept in a `Host` header, besides IP addresses, `localhost` and the host of `url`.
        hosts: Vec<String>,
        /// The most runs that the server works on at once. Default: 256.
        workers: Option<NonZeroU32>,
        /// The most runs that may wait for a worker. Default: 10,000.
        queue_size: Option<NonZeroU32>,
        /// The rate limit on requests from one caller, such as `100/s`, `600/m` or `50/10s`. Default:
        /// `5000/s`.
        rate: Option<String>,
        /// How long runs may continue after SIGTERM before the server stops them. Default: 20s.
        drain: Option<Duration>,
        /// How long a client may take to send a request, or may stall while reading a response. At least
        /// 100ms. Default: 30s.
        client_timeout: Option<Duration>,
        /// How often the health of MCP servers and remote agents is checked. At least 100ms. Default: 30s.
        probe: Option<Duration>,
        /// The domains, addresses and networks that callers' A2A webhooks and file URLs may point to.
        /// Default: every public address.
        allow: Vec<String>,
        /// If true, a run that took only one model reply is answered over A2A with a message instead of a
        /// task. Default: false.
        direct_replies: bool,
        /// Lets callers authenticate with JSON Web Tokens. Default: they are not accepted.
        jwt: Option<Jwt>,
        /// Makes the server use HTTPS. Default: plain HTTP.
        tls: Option<Tls>,
    }

    /// How JSON Web Tokens are verified. This needs `issuer`, `audience`, and one of `key` and `jwks`.
    struct Jwt {
        /// The value that a token's `iss` claim must have. Required.
        issuer: Option<String>,
        /// The value that a token's `aud` claim must have. Required.
        audience: Option<String>,
        /// The key that verifies tokens: a public key in PEM, the path of a PEM file, or a shared secret of
        /// at least 32 bytes.
        key: Option<String>,
        /// The URL or path of a JSON Web Key Set, in place of `key`.
        jwks: Option<String>,
    }

    /// The certificate files for HTTPS.
    struct Tls {
        /// The path of a PEM file with the server's certificate. Required.
        cert: Option<String>,
        /// The path of a PEM file with the server's private key. Required.
        key: Option<String>,
        /// The path of a PEM file with a certificate authority. If it is set, every client must present a
        /// certificate from that authority.
        client_ca: Option<String>,
    }

    /// A schedule or an event that starts runs. It has exactly one of `cron` and `event`.
    struct Trigger {
        /// A cron schedule: minute, hour, day, month and weekday, or six fields with seconds first.
        cron: Option<String>,
        /// The IANA time zone of `cron`, such as `Asia/Shanghai`. Default: the file's top-level `timezone`,
        /// or else UTC.
        timezone: Option<String>,
        /// The name of an event. Each such event starts one run, which belongs to the event's caller.
        event: Option<String>,
        /// The agent or workflow to run. Default: the `entry`.
        to: Option<String>,
        /// A template for the run's input. With `cron` it can read `time`. With `event` it can read `event`,
        /// the payload, which is also the default.
        input: Option<Value>,
        /// With `cron`, the caller that the runs belong to. Default: `local`.
        caller: Option<String>,
        /// With `cron`, what to do about scheduled times that passed while no server was running. Default:
        /// `run`, which runs only the latest one.
        missed: Option<TickPolicy>,
        /// With `cron`, what to do at a scheduled time if the trigger's previous run has not finished.
        /// Default: `skip`.
        overlap: Option<TickPolicy>,
    }
}

/// What to do about a scheduled time that was missed, or that overlaps the previous run.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TickPolicy {
    /// Starts the run anyway.
    Run,
    /// Starts no run, and records a warning.
    Skip,
}
