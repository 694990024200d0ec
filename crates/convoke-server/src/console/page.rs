//! What every page shares: who reads it, what they may do, and how it is sent.

use super::language::Language;
use super::templates;
use crate::error::{ApiError, Result};
use crate::http::extract::{header_text, parse_query};
use crate::service::Service;
use crate::service::auth::Caller;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get};
use convoke_core::digest;
use convoke_store::Scope;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Allows only our own scripts and styles, so that injected markup could still do nothing.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

/// A request for a page, by someone who is signed in.
#[derive(Clone)]
pub(super) struct PageRequest {
    pub(super) service: Service,
    pub(super) caller: Caller,
    pub(super) uri: Uri,
    pub(super) headers: HeaderMap,
    /// What every template knows of the reader.
    pub(super) viewer: Value,
}

impl FromRequestParts<Service> for PageRequest {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, service: &Service) -> Result<PageRequest> {
        let caller = Caller::from_request_parts(head, service).await?;
        let viewer = viewer(service, &caller).await?;
        Ok(PageRequest {
            service: service.clone(),
            caller,
            uri: head.uri.clone(),
            headers: head.headers.clone(),
            viewer,
        })
    }
}

impl PageRequest {
    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T> {
        parse_query(&self.uri)
    }

    /// The page's own query without these fields, to link to another part of the same list.
    pub(super) fn query_without(&self, names: &[&str]) -> String {
        let pairs = url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        let kept = pairs.filter(|(name, _)| !names.contains(&&**name));
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish()
    }

    /// The agents and workflows that the reader may call.
    pub(super) fn callable_names(&self) -> Vec<String> {
        let current = self.service.current();
        current
            .cluster()
            .definitions
            .names()
            .filter(|name| self.caller.may_call(name))
            .map(Into::into)
            .collect()
    }

    /// Whether the reader may steer, cancel and retry the runs of this caller.
    pub(super) fn may_change_runs_of(&self, owner: &str) -> bool {
        self.caller.has_scope(Scope::Run) && self.caller.acts_for(owner)
    }

    /// The version of a page that depends only on `content`. Fails with a 304 if the browser has that version.
    pub(super) fn version(&self, content: Value) -> Result<String> {
        let loaded_at = self.service.current().loaded_at.to_string();
        let all = json!([content, self.viewer, self.uri.to_string(), Language::of(&self.headers), loaded_at]);
        let version = format!("\"{}\"", &digest(all.to_string().as_bytes())[..16]);
        if header_text(&self.headers, "if-none-match") == Some(&version) {
            return Err(ApiError::new(304, "unchanged", ""));
        }
        Ok(version)
    }

    /// Renders a part of a page.
    pub(super) fn fragment(&self, template: &str, mut values: Value) -> Result<String> {
        values["viewer"] = self.viewer.clone();
        templates::render(Language::of(&self.headers), template, &values)
    }
}

/// A handler that renders `template` with the values from `content`. Without a session, it shows the sign-in form.
pub(super) fn page<F: Future<Output = Result<Value>> + Send + 'static>(
    template: &'static str,
    content: fn(PageRequest) -> F,
) -> MethodRouter<Service> {
    get(move |State(service): State<Service>, request: Request| async move {
        let (mut head, _) = request.into_parts();
        let request = match PageRequest::from_request_parts(&mut head, &service).await {
            Ok(request) => request,
            Err(error) if error.status == 401 => {
                return sign_in_form(&service, &head.headers, &head.uri.to_string(), None);
            }
            Err(error) => return problem(&service, &head.headers, &error, json!({})),
        };
        if head.uri.path() == "/"
            && !request.caller.has_scope(Scope::Read)
            && request.caller.has_scope(Scope::Approve)
        {
            return Redirect::to("/inbox").into_response();
        }
        let viewer = request.viewer.clone();
        match content(request).await {
            Ok(mut values) => {
                values["viewer"] = viewer;
                render(&service, &head.headers, StatusCode::OK, template, values)
            }
            Err(error) if error.status == 304 => StatusCode::NOT_MODIFIED.into_response(),
            Err(error) => problem(&service, &head.headers, &error, json!({"viewer": viewer})),
        }
    })
}

async fn viewer(service: &Service, caller: &Caller) -> Result<Value> {
    let has_inbox = caller.has_scope(Scope::Read) || caller.has_scope(Scope::Approve);
    let open_items =
        if has_inbox { service.store.open_items(&service.run_access(caller)).await? } else { Vec::new() };
    Ok(json!({
        "name": caller.audit_name,
        "caller": caller.name,
        "covers": caller.covers,
        "agents": caller.agents,
        "sees_all": caller.has_scope(Scope::Admin) || caller.covers.iter().any(|pattern| pattern == "*"),
        "may_read": caller.has_scope(Scope::Read),
        "may_run": caller.has_scope(Scope::Run),
        "has_inbox": has_inbox,
        "can_sign_out": !service.no_auth,
        "inbox_count": open_items.iter().map(|(_, count, _)| count).sum::<i64>(),
    }))
}

fn problem(service: &Service, headers: &HeaderMap, error: &ApiError, mut values: Value) -> Response {
    values["problem"] = error.message.as_str().into();
    values["status"] = error.status.into();
    let mut response = render(service, headers, error.status(), "problem.html", values);
    response.headers_mut().extend(error.retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
    response
}

/// `next` is the page to go to after signing in.
pub(super) fn sign_in_form(
    service: &Service,
    headers: &HeaderMap,
    next: &str,
    problem: Option<String>,
) -> Response {
    render(
        service,
        headers,
        StatusCode::UNAUTHORIZED,
        "signin.html",
        json!({"next": next, "problem": problem}),
    )
}

fn render(
    service: &Service,
    headers: &HeaderMap,
    status: StatusCode,
    template: &str,
    mut values: Value,
) -> Response {
    values["cluster"] = service.current().cluster().name.as_str().into();
    values["section"] = match template.trim_end_matches(".html") {
        "run" | "new" => "runs",
        name => name,
    }
    .into();
    let policies =
        [(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY), (header::REFERRER_POLICY, "same-origin")];
    match templates::render(Language::of(headers), template, &values) {
        Ok(html) => (status, policies, Html(html)).into_response(),
        Err(error) => error.into_response(),
    }
}
