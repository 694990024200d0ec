//! Builds the HTTP client for one model.

use convoke_core::config::settings::Model;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url, redirect};
use std::time::Duration;

/// Why no HTTP client can be built from a model's settings.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("its `base_url` is wrong: {0}")]
    InvalidUrl(String),
    #[error("its header `{name}` has a character that HTTP does not allow")]
    InvalidHeader { name: String },
    #[error(transparent)]
    Build(reqwest::Error),
}

pub(crate) fn client(model: &Model) -> Result<Client, ClientError> {
    let url = Url::parse(&model.base_url).map_err(|error| ClientError::InvalidUrl(error.to_string()))?;
    let mut headers = HeaderMap::new();
    for (name, value) in &model.headers {
        let invalid = || ClientError::InvalidHeader { name: name.clone() };
        let header_name = HeaderName::try_from(name).map_err(|_| invalid())?;
        let header_value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        headers.append(header_name, header_value);
    }
    let mut builder = Client::builder()
        .user_agent(concat!("convoke/", env!("CARGO_PKG_VERSION")))
        .default_headers(headers)
        // A redirect would carry the key to another host.
        .redirect(redirect::Policy::none())
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(model.timeout.into());
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        builder = builder.no_proxy();
        if url.scheme() == "http" {
            // Reading the system's certificates is most of a short run's start-up time.
            builder = builder.tls_certs_only([]);
        }
    }
    builder.build().map_err(ClientError::Build)
}
