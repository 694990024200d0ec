//! The console: pages rendered on the server. Their forms go to the routes under `/v1`, so they keep to the
//! same scopes.

mod graph;
mod overview;
mod run;
mod session;
mod templates;
mod timeline;

pub(crate) use session::signed_in;

use crate::auth::Caller;
use crate::problem::{Problem, Result};
use crate::service::Service;
use axum::Router;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use convoke_store::Scope;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// No script or style but our own two files, so markup that slipped through would still do nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

/// A request for a page, by someone who is signed in.
struct Visit {
    service: Service,
    who: Caller,
    uri: Uri,
}

impl Visit {
    fn query<T: DeserializeOwned>(&self) -> Result<T> {
        axum::extract::Query::try_from_uri(&self.uri)
            .map(|query| query.0)
            .map_err(|why| Problem::usage(why.body_text()))
    }
}

pub(crate) fn routes() -> Router<Service> {
    let asset =
        |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", page("runs.html", overview::runs))
        .route("/new", page("new.html", overview::form))
        .route("/runs/{id}", page("run.html", run::run))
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

fn page<F: Future<Output = Result<Value>> + Send + 'static>(
    template: &'static str,
    content: fn(Visit) -> F,
) -> MethodRouter<Service> {
    get(move |State(service): State<Service>, request: Request| async move {
        let (mut head, _) = request.into_parts();
        let who = match Caller::from_request_parts(&mut head, &service).await {
            Ok(who) => who,
            Err(problem) if problem.status == 401 => {
                return session::form(&service, &head.uri.to_string(), None);
            }
            Err(problem) => {
                return render(
                    &service,
                    problem.status(),
                    "problem.html",
                    json!({"problem": problem.message}),
                );
            }
        };
        let (status, template, mut page) = match content(Visit {
            service: service.clone(),
            who: who.clone(),
            uri: head.uri.clone(),
        })
        .await
        {
            Ok(page) => (StatusCode::OK, template, page),
            Err(problem) => (problem.status(), "problem.html", json!({"problem": problem.message})),
        };
        let waiting = if who.has(Scope::Read) || who.has(Scope::Approve) {
            service.store.open_items(&service.access(&who)).await.unwrap_or_default()
        } else {
            Vec::new()
        };
        page["who"] = json!({
            "name": who.signature,
            "runs": who.has(Scope::Run),
            "approves": who.has(Scope::Approve),
            "is_admin": who.has(Scope::Admin),
            "signs_out": !service.no_auth,
            "waiting": waiting.iter().map(|(_, count, _)| count).sum::<i64>(),
        });
        page["path"] = head.uri.path().into();
        render(&service, status, template, page)
    })
}

fn render(service: &Service, status: StatusCode, template: &str, mut page: Value) -> Response {
    page["cluster"] = service.current().cluster().name.as_str().into();
    match templates::render(template, &page) {
        Ok(html) => (
            status,
            [(header::CONTENT_SECURITY_POLICY, POLICY), (header::REFERRER_POLICY, "same-origin")],
            Html(html),
        )
            .into_response(),
        Err(error) => {
            Problem::new(500, "internal", format!("the page cannot be made: {error:#}")).into_response()
        }
    }
}
