//! The REST API under `/v1`. Each file declares its routes above their handlers.

mod inbox;
mod journal_stream;
mod runs;
mod send_event;
mod threads;

pub(crate) use runs::RunsQuery;

use crate::http::route::Route;
use schemars::{Schema, json_schema};

pub(crate) fn routes() -> Vec<Route> {
    let mut routes = runs::routes();
    routes.extend(journal_stream::routes());
    routes.extend(threads::routes());
    routes.extend(inbox::routes());
    routes.extend(send_event::routes());
    routes
}

fn idempotency_key_schema() -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 256,
        "description": "The same key again does nothing new. With another body it is a 409."
    })
}
