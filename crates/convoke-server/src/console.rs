//! The web console. Its pages are rendered on the server, in English or Chinese. Their forms post to the REST API, so
//! the same scopes apply.
//!
//! Each module in `views` gathers the values for a template in `pages`. The scripts in `assets` keep a page up to date.

mod assets;
mod forms;
mod graph;
mod language;
mod markdown;
mod page;
mod session;
mod templates;
mod views;

use crate::service::Service;
use axum::Router;
use axum::routing::{get, post};
use page::page;
use views::{audit, chat, cluster, files, inbox, live_turn, run, runs, usage};

pub(crate) fn router() -> Router<Service> {
    Router::new()
        .route("/", page("chat.html", chat::chat))
        .route("/chat/{id}", page("chat.html", chat::chat))
        .route("/chat/{id}/live", get(live_turn::stream))
        .route("/runs", page("runs.html", runs::runs))
        .route("/new", page("new.html", runs::new_run_form))
        .route("/runs/{id}", page("run.html", run::run_page))
        .route("/runs/{id}/preview", get(files::preview))
        .route("/runs/{id}/attachment", get(files::attachment))
        .route("/inbox", page("inbox.html", inbox::inbox))
        .route("/cluster", page("cluster.html", cluster::cluster))
        .route("/usage", page("usage.html", usage::usage))
        .route("/audit", page("audit.html", audit::audit))
        .route("/signin", post(session::sign_in).get(session::follow_link))
        .route("/signout", post(session::sign_out))
        .route("/assets/{version}/{*name}", get(assets::serve))
}
