//! Why a call to Temporal failed, worded for the person who must fix it.

use std::error::Error;
use std::time::Duration;
use temporalio_client::errors::ClientConnectError;
use temporalio_client::tonic::{Code, Status, transport};

/// A call that takes longer than this has failed.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// Why Temporal cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TemporalError {
    #[error("the settings for Temporal are wrong: {0}")]
    Settings(String),
    #[error("cannot read {path}, for TLS to Temporal: {cause}")]
    TlsFile { path: String, cause: std::io::Error },
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    /// The connection or the service failed. The text names the innermost cause.
    #[error("{0}")]
    CallFailed(String),
}

/// Waits at most [`CALL_TIMEOUT`] for a call to Temporal.
pub(crate) async fn with_timeout<T, E: Error + 'static>(
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, TemporalError> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(answer) => answer.map_err(|error| TemporalError::CallFailed(describe_cause(&error))),
        Err(_) => Err(TemporalError::Timeout(CALL_TIMEOUT)),
    }
}

/// Describes the innermost error, with a hint where there is one. The outer errors are left out, because they
/// print their fields in Rust's debug format.
pub(crate) fn describe_cause(error: &(dyn Error + 'static)) -> String {
    let first = match error.downcast_ref() {
        // This variant does not return its status as its `source`.
        Some(ClientConnectError::SystemInfoCallError(status)) => status,
        _ => error,
    };
    let chain = || std::iter::successors(Some(first), |error| (*error).source());
    let innermost = chain().last().unwrap_or(first);
    match innermost.downcast_ref::<Status>() {
        Some(status) if status.code() == Code::Unauthenticated => {
            format!("it refused the credentials ({}). Check the API key", status.message())
        }
        Some(status) if !status.message().is_empty() => status.message().into(),
        _ if chain().any(|error| error.is::<transport::Error>()) => {
            format!(
                "{}. Check the address and the `--tls` flags",
                innermost.to_string().trim_end_matches('.')
            )
        }
        _ => innermost.to_string(),
    }
}
