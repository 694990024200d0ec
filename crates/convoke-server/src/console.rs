//! The web console. Its pages are rendered on the server. Their forms post to the REST API, so the same
//! scopes apply.

mod graph;
mod overview;
mod run;
mod session;
mod templates;
mod timeline;

use crate::error::{ApiError, Result};
use crate::http::extract::parse_query;
use crate::service::Service;
use crate::service::auth::Caller;
use axum::Router;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use convoke_store::{InboxItem, Scope};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Allows only our own script and style sheet, so that injected markup could still do nothing.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

/// A request for a page, by someone who is signed in.
struct PageRequest {
    service: Service,
    caller: Caller,
    uri: Uri,
}

impl PageRequest {
    fn query<T: DeserializeOwned>(&self) -> Result<T> {
        parse_query(&self.uri)
    }
}

pub(crate) fn router() -> Router<Service> {
    let asset = |content_type: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, content_type)], text))
    };
    Router::new()
        .route("/", page("runs.html", overview::runs))
        .route("/new", page("new.html", overview::new_run_form))
        .route("/runs/{id}", page("run.html", run::run_page))
        .route("/inbox", page("inbox.html", overview::inbox))
        .route("/cluster", page("cluster.html", overview::cluster))
        .route("/usage", page("usage.html", overview::usage))
        .route("/audit", page("audit.html", overview::audit))
        .route("/signin", post(session::sign_in).get(async || axum::response::Redirect::to("/")))
        .route("/signout", post(session::sign_out))
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("console/assets/console.css")))
        .route(
            "/console.js",
            asset("text/javascript; charset=utf-8", include_str!("console/assets/console.js")),
        )
        .route("/icon.svg", asset("image/svg+xml", include_str!("console/assets/icon.svg")))
}

/// A handler that renders `template` with the values from `content`. Without a session, it shows the sign-in
/// form.
fn page<F: Future<Output = Result<Value>> + Send + 'static>(
    template: &'static str,
    content: fn(PageRequest) -> F,
) -> MethodRouter<Service> {
    get(move |State(service): State<Service>, request: Request| async move {
        let (mut head, _) = request.into_parts();
        let caller = match Caller::from_request_parts(&mut head, &service).await {
            Ok(caller) => caller,
            Err(error) if error.status == 401 => {
                return session::sign_in_form(&service, &head.uri.to_string(), None);
            }
            Err(error) => {
                return render(&service, error.status(), "problem.html", json!({"problem": error.message}));
            }
        };
        let request = PageRequest { service: service.clone(), caller: caller.clone(), uri: head.uri.clone() };
        let (status, template, mut values) = match content(request).await {
            Ok(values) => (StatusCode::OK, template, values),
            Err(error) => (error.status(), "problem.html", json!({"problem": error.message})),
        };
        values["viewer"] = viewer(&service, &caller).await;
        values["path"] = head.uri.path().into();
        render(&service, status, template, values)
    })
}

/// What every page knows about the person who is signed in.
async fn viewer(service: &Service, caller: &Caller) -> Value {
    let open_items = if caller.has_scope(Scope::Read) || caller.has_scope(Scope::Approve) {
        service.store.open_items(&service.run_access(caller)).await.unwrap_or_default()
    } else {
        Vec::new()
    };
    json!({
        "name": caller.audit_name,
        "may_run": caller.has_scope(Scope::Run),
        "may_approve": caller.has_scope(Scope::Approve),
        "is_admin": caller.has_scope(Scope::Admin),
        "can_sign_out": !service.no_auth,
        "inbox_count": open_items.iter().map(|(_, count, _)| count).sum::<i64>(),
    })
}

/// The template values for an inbox item's card.
fn inbox_card(item: &InboxItem) -> Value {
    let mut values = json!(item);
    values["wording"] = item.ask.wording().into();
    values
}

fn render(service: &Service, status: StatusCode, template: &str, mut values: Value) -> Response {
    values["cluster"] = service.current().cluster().name.as_str().into();
    match templates::render(template, &values) {
        Ok(html) => {
            let headers =
                [(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY), (header::REFERRER_POLICY, "same-origin")];
            (status, headers, Html(html)).into_response()
        }
        Err(error) => {
            ApiError::new(500, "internal", format!("the page cannot be made: {error:#}")).into_response()
        }
    }
}
