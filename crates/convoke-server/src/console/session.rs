//! Signing in to the console, and signing out.
//!
//! A session holds the token that it was opened with, so revoking the token also ends the session.

use super::page::sign_in_form;
use crate::error::{ApiError, Result};
use crate::http::credentials::{session_cookie, session_cookie_name};
use crate::http::extract::{Query, header_text, read_body};
use crate::service::Service;
use crate::service::auth::random_text;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Redirect, Response};
use convoke_core::Millis;
use convoke_store::now;
use serde::Deserialize;
use std::collections::HashMap;

const SESSION_LIFETIME: Millis = Millis(7 * 86_400_000);

fn redirect_with_cookie(
    service: &Service,
    headers: &HeaderMap,
    value: &str,
    lifetime: Millis,
    next: &str,
) -> Response {
    let current = service.current();
    let origin = header_text(headers, "origin").or(current.settings().url.as_deref());
    let is_secure = origin.is_some_and(|origin| origin.starts_with("https:")) || current.tls.is_some();
    let cookie = format!(
        "{}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{}",
        session_cookie_name(headers),
        lifetime.0 / 1_000,
        if is_secure { "; Secure" } else { "" }
    );
    // A path such as `//host` or `/\host` would redirect to another site.
    let is_local_path = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    ([(header::SET_COOKIE, cookie)], Redirect::to(if is_local_path { next } else { "/" })).into_response()
}

/// The middleware has checked that an `Origin` is ours.
fn require_origin(headers: &HeaderMap) -> Result<()> {
    if headers.contains_key(header::ORIGIN) {
        return Ok(());
    }
    Err(ApiError::forbidden("this form is taken only from the console's own pages"))
}

async fn start_session(service: &Service, headers: &HeaderMap, token: &str, next: &str) -> Result<Response> {
    let cookie = random_text();
    let sealed = service.encryption_key.seal(&cookie, token.into());
    service.store.start_session(&cookie, sealed, now() + SESSION_LIFETIME).await?;
    Ok(redirect_with_cookie(service, headers, &cookie, SESSION_LIFETIME, next))
}

pub(super) async fn sign_in(
    State(service): State<Service>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    require_origin(&headers)?;
    let fields: HashMap<_, _> =
        url::form_urlencoded::parse(&read_body(&service, body).await?).into_owned().collect();
    let [token, next] = ["token", "next"].map(|name| fields.get(name).map_or("", |value| value.trim()));
    match service.authenticate(token).await {
        Ok(_) => start_session(&service, &headers, token, next).await,
        Err(error) => Ok(sign_in_form(&service, &headers, next, Some(error.message))),
    }
}

#[derive(Deserialize)]
pub(super) struct LinkQuery {
    code: Option<String>,
}

pub(super) async fn follow_link(
    State(service): State<Service>,
    headers: HeaderMap,
    Query(LinkQuery { code }): Query<LinkQuery>,
) -> Result<Response> {
    let Some(code) = code else { return Ok(Redirect::to("/").into_response()) };
    match service.redeem_sign_in_code(&code, SESSION_LIFETIME).await {
        Ok(token) => start_session(&service, &headers, &token, "/").await,
        Err(_) if has_session(&service, &headers).await? => Ok(Redirect::to("/").into_response()),
        Err(error) => Ok(sign_in_form(&service, &headers, "/", Some(error.message))),
    }
}

async fn has_session(service: &Service, headers: &HeaderMap) -> Result<bool> {
    let Some(cookie) = session_cookie(headers) else { return Ok(false) };
    Ok(service.store.session(cookie).await?.is_some())
}

pub(super) async fn sign_out(State(service): State<Service>, headers: HeaderMap) -> Result<Response> {
    require_origin(&headers)?;
    if let Some(cookie) = session_cookie(&headers) {
        service.store.end_session(cookie).await?;
    }
    Ok(redirect_with_cookie(&service, &headers, "", Millis(0), "/"))
}
