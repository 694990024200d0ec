//! Signing in to the console, and signing out.
//!
//! The cookie holds the encrypted token, so revoking the token also ends the session. The store lists the
//! open sessions, so a copy of the cookie is useless after signing out.

use crate::error::{ApiError, Result};
use crate::http::credentials::{encrypt_token, session_cookie, session_cookie_name};
use crate::http::extract::{header_text, read_body};
use crate::service::Service;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use convoke_core::Millis;
use convoke_store::now;
use serde_json::json;
use std::collections::HashMap;

const SESSION_LIFETIME: Millis = Millis(7 * 86_400_000);

/// `next` is the page to go to after signing in.
pub(super) fn sign_in_form(service: &Service, next: &str, problem: Option<String>) -> Response {
    super::render(service, StatusCode::UNAUTHORIZED, "signin.html", json!({"next": next, "problem": problem}))
}

fn redirect_with_cookie(
    service: &Service,
    headers: &HeaderMap,
    value: &str,
    lifetime: Millis,
    next: &str,
) -> Result<Response> {
    let origin = header_text(headers, "origin")
        .ok_or_else(|| ApiError::forbidden("this form is taken only from the console's own pages"))?;
    let secure =
        if origin.starts_with("https:") || service.current().tls.is_some() { "; Secure" } else { "" };
    let cookie = format!(
        "{}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}",
        session_cookie_name(headers),
        lifetime.0 / 1_000
    );
    // A path such as `//host` or `/\host` would redirect to another site.
    let is_local_path = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(if is_local_path { next } else { "/" })).into_response())
}

pub(super) async fn sign_in(
    State(service): State<Service>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let fields: HashMap<_, _> =
        url::form_urlencoded::parse(&read_body(&service, body).await?).into_owned().collect();
    let [token, next] = ["token", "next"].map(|name| fields.get(name).map_or("", |value| value.trim()));
    if let Err(error) = service.authenticate(token).await {
        return Ok(sign_in_form(&service, next, Some(error.message)));
    }
    let cookie = encrypt_token(&service, token);
    let response = redirect_with_cookie(&service, &headers, &cookie, SESSION_LIFETIME, next)?;
    service.store.start_session(&cookie, now() + SESSION_LIFETIME).await?;
    Ok(response)
}

pub(super) async fn sign_out(State(service): State<Service>, headers: HeaderMap) -> Result<Response> {
    let response = redirect_with_cookie(&service, &headers, "", Millis(0), "/")?;
    if let Some(cookie) = session_cookie(&headers) {
        service.store.end_session(cookie).await?;
    }
    Ok(response)
}
