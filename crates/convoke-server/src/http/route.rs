//! Declares a route once, for both the router and the OpenAPI document.
//!
//! To add a route, write its handler and add a [`Route`] to its module's `routes()`:
//!
//! ```text
//! Route::post("/v1/runs/{id}/retry", "retryRun", retry_run)
//!     .summary("Run again what failed, or one step")
//!     .scopes(&[Scope::Run])
//!     .body::<Retry>()
//!     .returns::<schemas::Run>(StatusCode::ACCEPTED)
//! ```
//!
//! Path parameters are read from the path. Doc comments on the named types and their fields become
//! descriptions in the document, so write them for the API's users.

use crate::service::Service;
use axum::Router;
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodRouter, get, post};
use convoke_store::Scope;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value};

/// Generates one type's JSON Schema.
pub(crate) type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

/// A body that is any JSON object, for messages that another specification defines.
pub(crate) type JsonObject = Map<String, Value>;

/// A handler, and what the OpenAPI document says about it.
pub(crate) struct Route {
    handler: MethodRouter<Service>,
    pub(crate) method: Method,
    /// In axum's syntax.
    pub(crate) path: &'static str,
    pub(crate) operation_id: &'static str,
    pub(crate) summary: &'static str,
    pub(crate) scopes: &'static [Scope],
    pub(crate) query: Option<SchemaFn>,
    /// Each header's name and schema.
    pub(crate) headers: Vec<(&'static str, Schema)>,
    pub(crate) body: Option<RequestBody>,
    /// The status of a successful response.
    pub(crate) status: StatusCode,
    pub(crate) response: ResponseBody,
    /// The body of an error, if it is not the usual one.
    pub(crate) error: Option<SchemaFn>,
}

/// A JSON request body.
pub(crate) struct RequestBody {
    pub(crate) schema: SchemaFn,
    pub(crate) is_required: bool,
}

/// What a successful response holds.
pub(crate) enum ResponseBody {
    Empty,
    Json(SchemaFn),
    Text {
        media_type: &'static str,
    },
    /// Bytes of any media type.
    File,
}

impl Route {
    pub(crate) fn get<H, T>(path: &'static str, operation_id: &'static str, handler: H) -> Route
    where
        H: Handler<T, Service>,
        T: 'static,
    {
        Route::new(Method::GET, path, operation_id, get(handler))
    }

    pub(crate) fn post<H, T>(path: &'static str, operation_id: &'static str, handler: H) -> Route
    where
        H: Handler<T, Service>,
        T: 'static,
    {
        Route::new(Method::POST, path, operation_id, post(handler))
    }

    /// The document lists only `method`, even if `handler` accepts others.
    pub(crate) fn new(
        method: Method,
        path: &'static str,
        operation_id: &'static str,
        handler: MethodRouter<Service>,
    ) -> Route {
        Route {
            handler,
            method,
            path,
            operation_id,
            summary: "",
            scopes: &[],
            query: None,
            headers: Vec::new(),
            body: None,
            status: StatusCode::OK,
            response: ResponseBody::Empty,
            error: None,
        }
    }

    pub(crate) fn summary(self, summary: &'static str) -> Route {
        Route { summary, ..self }
    }

    /// Any one of `scopes` is enough. A route with none needs no token.
    ///
    /// This documents the scopes and does not enforce them. The service's operations do that, for every
    /// protocol. A test calls each route in the document with the wrong scopes, to check that the two agree.
    pub(crate) fn scopes(self, scopes: &'static [Scope]) -> Route {
        Route { scopes, ..self }
    }

    /// Each field of `T` is a query parameter.
    pub(crate) fn query<T: JsonSchema>(self) -> Route {
        Route { query: Some(T::json_schema), ..self }
    }

    /// Adds an optional request header.
    pub(crate) fn header(mut self, name: &'static str, schema: Schema) -> Route {
        self.headers.push((name, schema));
        self
    }

    /// A JSON body that may be left out.
    pub(crate) fn body<T: JsonSchema>(self) -> Route {
        Route { body: Some(RequestBody { schema: schema_of::<T>, is_required: false }), ..self }
    }

    pub(crate) fn required_body<T: JsonSchema>(self) -> Route {
        Route { body: Some(RequestBody { schema: schema_of::<T>, is_required: true }), ..self }
    }

    pub(crate) fn returns<T: JsonSchema>(self, status: StatusCode) -> Route {
        Route { status, response: ResponseBody::Json(schema_of::<T>), ..self }
    }

    pub(crate) fn returns_text(self, media_type: &'static str) -> Route {
        Route { response: ResponseBody::Text { media_type }, ..self }
    }

    pub(crate) fn returns_file(self) -> Route {
        Route { response: ResponseBody::File, ..self }
    }

    /// Documents that the route's errors have this body.
    pub(crate) fn fails_with<T: JsonSchema>(self) -> Route {
        Route { error: Some(schema_of::<T>), ..self }
    }
}

fn schema_of<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = generator.subschema_for::<T>();
    // "Any value" becomes `{}`, since some OpenAPI tools cannot read the schema `true`.
    schema.ensure_object();
    schema
}

pub(crate) fn into_router(routes: Vec<Route>) -> Router<Service> {
    let mut router = Router::new();
    for route in routes {
        router = router.route(route.path, route.handler);
    }
    router
}
