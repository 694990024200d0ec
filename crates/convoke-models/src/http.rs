//! The HTTP client for one model.

use convoke_core::settings::Model;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url, redirect};
use std::time::Duration;

pub(crate) fn client(model: &Model) -> Result<Client, String> {
    let url = Url::parse(&model.base_url).map_err(|error| format!("its `base_url` is wrong: {error}"))?;
    let mut headers = HeaderMap::new();
    for (name, value) in &model.headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        headers
            .extend([header
                .ok_or_else(|| format!("its header `{name}` has a character that HTTP does not allow"))?]);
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
    builder.build().map_err(|error| error.to_string())
}
