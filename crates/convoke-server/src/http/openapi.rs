//! Generates the OpenAPI document from the declared routes, and serves it at `/openapi.json`.

pub(crate) mod schemas;

use crate::http::route::{JsonObject, ResponseBody, Route};
use axum::body::Bytes;
use axum::http::{StatusCode, header};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use std::sync::{Arc, LazyLock};

/// The route that serves the document, which describes `all_routes`. It is generated when it is first asked for.
pub(crate) fn document_route(all_routes: fn() -> Vec<Route>) -> Route {
    let text = Arc::new(LazyLock::new(move || Bytes::from(format!("{:#}", document(all_routes().iter())))));
    let handler = move || async move { ([(header::CONTENT_TYPE, "application/json")], Bytes::clone(&text)) };
    Route::get("/openapi.json", "openapi", handler)
        .summary("This document")
        .returns::<JsonObject>(StatusCode::OK)
}

/// Requests and responses need a generator each. An `Option` field may be left out of a request, but is
/// always present in a response.
struct Generators {
    requests: SchemaGenerator,
    responses: SchemaGenerator,
}

fn document<'a>(routes: impl Iterator<Item = &'a Route>) -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut generators = Generators {
        requests: settings.clone().for_deserialize().into_generator(),
        responses: settings.for_serialize().into_generator(),
    };
    let mut paths = json!({});
    for route in routes {
        // OpenAPI has no syntax for a parameter that spans several segments.
        let path = route.path.replace("{*", "{");
        let method = route.method.as_str().to_lowercase();
        paths[&path][&method] = operation(route, &mut generators);
    }
    let error_schema = generators.responses.subschema_for::<schemas::ErrorBody>();
    let mut definitions = generators.responses.take_definitions(true);
    for (name, schema) in generators.requests.take_definitions(true) {
        debug_assert!(!definitions.contains_key(&name), "`{name}` is in both a request and a response");
        definitions.insert(name, schema);
    }
    let token_description = "A token from `convoke token create`, or a JWT. `admin` includes every scope.";
    let error_description = "400 usage, 401 unauthorized, 403 forbidden, 404 not_found, 408 timeout, \
        409 refused, 413 too_large, 429 busy or 503 unavailable. The last two have `Retry-After`.";
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Convoke", "version": "1"},
        "paths": paths,
        "components": {
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": token_description},
            },
            "responses": {
                "Problem": {
                    "description": error_description,
                    "content": {"application/json": {"schema": error_schema}},
                },
            },
            "schemas": definitions,
        },
    })
}

fn operation(route: &Route, generators: &mut Generators) -> Value {
    let mut operation = json!({"operationId": route.operation_id, "summary": route.summary});
    let parameters = parameters(route, &mut generators.requests);
    if !parameters.is_empty() {
        operation["parameters"] = parameters.into();
    }
    operation["security"] = route.scopes.iter().map(|scope| json!({"token": [scope]})).collect();
    if let Some(body) = &route.body {
        let schema = (body.schema)(&mut generators.requests);
        operation["requestBody"] = json!({"content": {"application/json": {"schema": schema}}});
        if body.is_required {
            operation["requestBody"]["required"] = true.into();
        }
    }
    let mut success = json!({"description": route.status.canonical_reason()});
    match route.response {
        ResponseBody::Empty => {}
        ResponseBody::Json(generate) => {
            success["content"]["application/json"]["schema"] = generate(&mut generators.responses).to_value();
        }
        ResponseBody::Text { media_type } => {
            success["content"][media_type]["schema"] = json!({"type": "string"})
        }
        ResponseBody::File => success["content"]["*/*"] = json!({}),
    }
    operation["responses"][route.status.as_str()] = success;
    operation["responses"]["default"] = match route.error {
        Some(generate) => {
            let schema = generate(&mut generators.responses);
            json!({"description": "An error", "content": {"application/json": {"schema": schema}}})
        }
        None => json!({"$ref": "#/components/responses/Problem"}),
    };
    operation
}

fn parameters(route: &Route, generator: &mut SchemaGenerator) -> Vec<Value> {
    let mut parameters = Vec::new();
    for segment in route.path.split('/').filter(|segment| segment.starts_with('{')) {
        let name = segment.trim_matches(['{', '*', '}']);
        parameters.push(parameter(name, "path", true, &json!({"type": "string"})));
    }
    if let Some(generate) = route.query {
        let query = generate(generator).to_value();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let is_required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            parameters.push(parameter(name, "query", is_required, schema));
        }
    }
    for (name, schema) in &route.headers {
        parameters.push(parameter(name, "header", false, schema.as_value()));
    }
    parameters
}

fn parameter(name: &str, location: &str, is_required: bool, schema: &Value) -> Value {
    let mut parameter = json!({"name": name, "in": location});
    if is_required {
        parameter["required"] = true.into();
    }
    let mut schema: Map<String, Value> = schema.as_object().cloned().unwrap_or_default();
    if let Some(description) = schema.shift_remove("description") {
        parameter["description"] = description;
    }
    // An `Option` field has a type such as `["string", "null"]`, but a parameter is left out and is never
    // null.
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(non_null) = types.iter().find(|name| name.as_str() != Some("null")).cloned()
    {
        schema.insert("type".into(), non_null);
    }
    parameter["schema"] = schema.into();
    parameter
}

#[cfg(test)]
mod tests {
    use super::*;
    use convoke_store::Scope;
    use schemars::{JsonSchema, json_schema};

    #[derive(JsonSchema)]
    #[allow(dead_code, reason = "only its schema is used")]
    struct Search {
        text: String,
        /// Where to start.
        after: Option<String>,
    }

    #[test]
    fn a_route_is_described_by_its_declaration() {
        let route = Route::post("/things/{*name}", "findThings", async || "")
            .summary("Find things")
            .scopes(&[Scope::Read, Scope::Run])
            .query::<Search>()
            .header("Count", json_schema!({"type": "integer"}))
            .required_body::<Value>()
            .returns::<schemas::Run>(StatusCode::ACCEPTED);
        let document = document(std::iter::once(&route));
        let expected = json!({
            "operationId": "findThings",
            "summary": "Find things",
            "parameters": [
                {"name": "name", "in": "path", "required": true, "schema": {"type": "string"}},
                {"name": "text", "in": "query", "required": true, "schema": {"type": "string"}},
                {"name": "after", "in": "query", "description": "Where to start.", "schema": {"type": "string"}},
                {"name": "Count", "in": "header", "schema": {"type": "integer"}},
            ],
            "security": [{"token": ["read"]}, {"token": ["run"]}],
            "requestBody": {"content": {"application/json": {"schema": {}}}, "required": true},
            "responses": {
                "202": {
                    "description": "Accepted",
                    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Run"}}},
                },
                "default": {"$ref": "#/components/responses/Problem"},
            },
        });
        assert_eq!(document["paths"]["/things/{name}"]["post"], expected);
        assert!(document["components"]["schemas"]["Run"].is_object());
    }
}
