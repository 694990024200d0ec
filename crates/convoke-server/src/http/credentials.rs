//! Authenticates a request by its bearer token or its console session, and applies the caller's rate limit.

use crate::error::{ApiError, Result};
use crate::http::extract::USER_PARAMETER;
use crate::http::extract::header_text;
use crate::service::Service;
use crate::service::auth::Caller;
use axum::extract::FromRequestParts;
use axum::http::Uri;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use convoke_core::digest;
use governor::clock::Clock;

const USER_HEADER: &str = "convoke-user";

struct Credentials {
    token: String,
    /// The session cookie that held the token, if one did.
    session: Option<String>,
}

/// Extracting a caller also counts the request against its rate limit.
impl FromRequestParts<Service> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, service: &Service) -> Result<Caller> {
        let credentials = match bearer_token(&request.headers) {
            Some(token) => Some(Credentials { token, session: None }),
            None => session_credentials(service, request).await?,
        };
        let caller = if service.no_auth {
            Caller::admin(convoke_spec::LOCAL_CALLER)
        } else if let Some(Credentials { token, session }) = credentials {
            Caller { session, ..service.authenticate(&token).await? }
        } else {
            return Err(ApiError::unauthorized(
                "send a token as `Authorization: Bearer TOKEN`. `convoke token create` makes one",
            ));
        };
        check_rate_limit(service, &caller)?;
        caller.with_user(user_in_header(&request.headers)?)?.with_user(user_in_query(&request.uri))
    }
}

/// An unreadable name is an error, since a request with no user sees every user's runs.
fn user_in_header(headers: &HeaderMap) -> Result<Option<String>> {
    if !headers.contains_key(USER_HEADER) {
        return Ok(None);
    }
    let name =
        header_text(headers, USER_HEADER).ok_or_else(|| ApiError::usage("`Convoke-User` is not UTF-8"))?;
    Ok(Some(name.into()))
}

fn user_in_query(uri: &Uri) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(name, _)| name == USER_PARAMETER).map(|(_, user)| user.into_owned())
}

fn check_rate_limit(service: &Service, caller: &Caller) -> Result<()> {
    let current = service.current();
    current.rate_limiter.check_key(&caller.name).map_err(|not_until| {
        let (count, period) = current.settings().rate;
        let seconds = not_until.wait_time_from(current.rate_limiter.clock().now()).as_secs() + 1;
        ApiError::busy(format!("a caller may make {count} requests in {period}"), seconds)
    })
}

fn bearer_token(headers: &HeaderMap) -> Option<String> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim().to_owned()) } else { None }
}

async fn session_credentials(service: &Service, request: &Parts) -> Result<Option<Credentials>> {
    // A browser sends `Origin` with every request that changes something, and the middleware has checked that
    // it is ours. Without `Origin`, the cookie is good only for reading.
    if !request.method.is_safe() && !request.headers.contains_key(header::ORIGIN) {
        return Ok(None);
    }
    let Some(cookie) = session_cookie(&request.headers) else { return Ok(None) };
    let sealed = service.store.session(cookie).await?;
    let token =
        sealed.and_then(|sealed| String::from_utf8(service.encryption_key.unseal(cookie, &sealed)?).ok());
    Ok(token.map(|token| Credentials { token, session: Some(cookie.to_owned()) }))
}

/// Browsers share a host's cookies among its ports, so the name depends on the host and the port.
pub(crate) fn session_cookie_name(headers: &HeaderMap) -> String {
    format!("convoke_{}", &digest(header_text(headers, "host").unwrap_or_default().as_bytes())[..8])
}

pub(crate) fn session_cookie(headers: &HeaderMap) -> Option<&str> {
    cookie(headers, &session_cookie_name(headers))
}

pub(crate) fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let cookies = header_text(headers, "cookie")?;
    cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='))
}
