//! The middleware for every request: checks `Host` and `Origin`, and adds security headers to the response.
//!
//! A web page can attack a private server by pointing its own domain at it (DNS rebinding), or by posting a
//! form to it (cross-site request forgery). The first shows in `Host`, and the second in `Origin`.

use crate::error::{ApiError, Result};
use crate::http::extract::header_text;
use crate::service::Service;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use convoke_core::data::text::clip;
use std::fmt;
use url::{Host, Url};
use wildmatch::WildMatch;

/// The URL that the caller reaches this server at, with no trailing slash. Every request has it as an
/// extension.
#[derive(Clone)]
pub(crate) struct BaseUrl(pub(crate) String);

impl fmt::Display for BaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub(crate) async fn check_request(
    State(service): State<Service>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut response = match check_host_and_origin(&service, request.headers()) {
        Ok(base_url) => {
            request.extensions_mut().insert(base_url);
            next.run(request).await
        }
        Err(error) => error.into_response(),
    };
    let default_headers = [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    ];
    for (name, value) in default_headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn check_host_and_origin(service: &Service, headers: &HeaderMap) -> Result<BaseUrl> {
    let current = service.current();
    let settings = current.settings();
    let public_url = settings.url.as_ref().and_then(|url| Url::parse(url).ok());
    let host = header_text(headers, "host").unwrap_or_default();
    let requested = match Url::parse(&format!("{}://{host}", current.scheme())) {
        Ok(url) if !host.contains(['@', '/']) && is_our_host(&url, public_url.as_ref(), &settings.hosts) => {
            url
        }
        _ => {
            return Err(ApiError::forbidden(format!(
                "this server is not `{}`. If it is, list that under `server.hosts`",
                clip(host, 100)
            )));
        }
    };
    if headers.contains_key(header::ORIGIN) {
        let origin = header_text(headers, "origin").and_then(|origin| Url::parse(origin).ok());
        let is_same_origin = origin.is_some_and(|origin| {
            origin.authority() == requested.authority()
                || public_url.as_ref().is_some_and(|url| url.origin() == origin.origin())
        });
        if !is_same_origin {
            return Err(ApiError::forbidden("requests from other sites' pages are refused"));
        }
    }
    Ok(BaseUrl(settings.url.clone().unwrap_or_else(|| requested.origin().ascii_serialization())))
}

fn is_our_host(url: &Url, public_url: Option<&Url>, allowed_hosts: &[String]) -> bool {
    let name = match url.host() {
        Some(Host::Domain(name)) => name,
        // DNS rebinding needs a domain, so any IP address is safe.
        address => return address.is_some(),
    };
    let is_listed = allowed_hosts.iter().any(|pattern| {
        let pattern = WildMatch::new(pattern);
        pattern.matches(name) || pattern.matches(url.authority())
    });
    name == "localhost" || public_url.and_then(Url::host_str) == Some(name) || is_listed
}
