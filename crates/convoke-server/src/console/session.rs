//! Signing in and out. The cookie holds the token, sealed, so revoking the token ends the session too. The store
//! has each open session, so a copy of the cookie is of no use after signing out.

use crate::guard::{header_text, read_body};
use crate::problem::{Problem, Result};
use crate::service::Service;
use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use convoke_core::{Millis, digest};
use convoke_store::now;
use serde_json::json;
use std::collections::HashMap;

const LIFE: Millis = Millis(7 * 86_400_000);
const PURPOSE: &str = "session";

/// Browsers share a host's cookies among its ports, so each address has its own name.
fn cookie_name(headers: &HeaderMap) -> String {
    format!("convoke_{}", &digest(header_text(headers, "host").unwrap_or_default().as_bytes())[..8])
}

fn cookie(headers: &HeaderMap) -> Option<&str> {
    let (name, cookies) = (cookie_name(headers), header_text(headers, "cookie")?);
    cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))
}

/// The token in the request's cookie, and the cookie. A browser sends `Origin` with whatever changes something,
/// and `guard` has held that to our own, so without one the cookie only reads.
pub(crate) async fn signed_in(service: &Service, request: &Parts) -> Result<Option<(String, String)>> {
    let is_allowed = request.method.is_safe() || request.headers.contains_key(header::ORIGIN);
    let Some(cookie) = cookie(&request.headers).filter(|_| is_allowed) else { return Ok(None) };
    if !service.store.has_session(cookie).await? {
        return Ok(None);
    }
    let token =
        BASE64_URL_SAFE_NO_PAD.decode(cookie).ok().and_then(|sealed| service.seal.unseal(PURPOSE, &sealed));
    Ok(token.and_then(|token| String::from_utf8(token).ok()).map(|token| (token, cookie.to_owned())))
}

pub(super) fn form(service: &Service, next: &str, problem: Option<String>) -> Response {
    super::render(service, StatusCode::UNAUTHORIZED, "signin.html", json!({"next": next, "problem": problem}))
}

fn with_cookie(
    service: &Service,
    headers: &HeaderMap,
    value: &str,
    life: Millis,
    next: &str,
) -> Result<Response> {
    let origin = header_text(headers, "origin")
        .ok_or_else(|| Problem::forbidden("this form is taken only from the console's own pages"))?;
    let secure =
        if origin.starts_with("https:") || service.current().tls.is_some() { "; Secure" } else { "" };
    let cookie = format!(
        "{}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}",
        cookie_name(headers),
        life.0 / 1_000
    );
    let is_ours = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|c| c.is_ascii_graphic() && c != b'\\');
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(if is_ours { next } else { "/" })).into_response())
}

pub(super) async fn sign_in(
    State(service): State<Service>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let fields: HashMap<_, _> =
        url::form_urlencoded::parse(&read_body(&service, body).await?).into_owned().collect();
    let [token, next] = ["token", "next"].map(|name| fields.get(name).map_or("", |value| value.trim()));
    if let Err(problem) = service.identify(token).await {
        return Ok(form(&service, next, Some(problem.message)));
    }
    let cookie = BASE64_URL_SAFE_NO_PAD.encode(service.seal.seal(PURPOSE, token.as_bytes().to_vec()));
    let response = with_cookie(&service, &headers, &cookie, LIFE, next)?;
    service.store.start_session(&cookie, now() + LIFE).await?;
    Ok(response)
}

pub(super) async fn sign_out(State(service): State<Service>, headers: HeaderMap) -> Result<Response> {
    let response = with_cookie(&service, &headers, "", Millis(0), "/")?;
    if let Some(cookie) = cookie(&headers) {
        service.store.end_session(cookie).await?;
    }
    Ok(response)
}
