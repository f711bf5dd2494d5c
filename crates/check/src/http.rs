//! `POST /api/check`, which takes the operations of `parchin check` one to a request, and the
//! OpenAPI description of everything under `/api/`.

use std::sync::{Arc, LazyLock};

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use parchin::{Caller, Guard};
use parchin_console::Console;
use parchin_console::openapi::{Description, Failure};
use parchin_core::json::MAX_BYTES;
use schemars::json_schema;
use serde_json::{Map, Value, json};

use crate::{OPERATIONS, answer};

const CHECK: &str = "/api/check";
const OPENAPI: &str = "/api/openapi.json";
const SESSION: &str = "x-parchin-session";

/// The routes, which must be put behind authentication. `session` is for requests that name none.
pub fn router(guard: Arc<Guard>, session: Option<String>) -> Router {
    let handle = move |Extension(caller): Extension<Caller>,
                       headers: HeaderMap,
                       body: Result<Bytes, BytesRejection>| async move {
        let body = match body {
            Ok(body) => body,
            Err(unread) => return fail(StatusCode::BAD_REQUEST, unread.body_text()),
        };
        let named = headers.get(SESSION).and_then(|name| name.to_str().ok());
        let session = named.or(session.as_deref());
        match tokio::task::block_in_place(|| answer(&guard, &caller, session, &body)) {
            Ok(reply) => respond(StatusCode::OK, reply.get().to_owned()),
            Err(error) => {
                let status = match error.downcast_ref() {
                    Some(parchin::Error::Store(_) | parchin::Error::StoreLost { .. }) => {
                        StatusCode::SERVICE_UNAVAILABLE
                    }
                    _ => StatusCode::BAD_REQUEST,
                };
                fail(status, format!("{error:#}"))
            }
        }
    };
    Router::new().route(CHECK, post(handle)).layer(DefaultBodyLimit::max(MAX_BYTES))
}

/// The route of the description, which is the same for every server and so needs no token.
pub fn description_router() -> Router {
    static TEXT: LazyLock<String> = LazyLock::new(|| openapi().to_string());
    Router::new().route(OPENAPI, get(async || respond(StatusCode::OK, TEXT.clone())))
}

/// The description of everything under `/api/`.
pub fn openapi() -> Value {
    let mut description = Description::default();
    describe_check(&mut description);
    Console::describe(&mut description);
    let itself = json!({
        "operationId": "getDescription",
        "summary": "This document",
        "security": [],
        "responses": {"200": Description::response("OpenAPI 3.1.", json_schema!({"type": "object"}))},
    });
    description.add("GET", OPENAPI, itself);
    description.finish()
}

fn describe_check(description: &mut Description) {
    let (mut requests, mut replies, mut mapping) = (Vec::new(), Vec::new(), Map::new());
    for operation in &*OPERATIONS {
        let reply = (operation.reply)(&mut description.replies);
        let (name, mut request) =
            (&operation.type_name, operation.request(&mut description.requests));
        request["x-reply"] = json!(reply);
        let place = format!("#/components/schemas/{name}");
        description.requests.definitions_mut().insert(name.to_string(), request);
        requests.push(json!({"$ref": place}));
        mapping.insert(operation.name.into(), place.into());
        if !replies.contains(&reply) {
            replies.push(reply);
        }
    }
    let request = json_schema!({"oneOf": requests, "discriminator": {"propertyName": "op", "mapping": mapping}});
    let done =
        "The reply that the operation names in `x-reply`. A denial is a reply like any other.";
    let operation = json!({
        "operationId": "check",
        "summary": "One operation of `parchin check`",
        "tags": ["agent"],
        "security": [{"agent": []}],
        "parameters": [{
            "name": SESSION,
            "in": "header",
            "description": "The session, for an operation that names none.",
            "schema": {"type": "string"},
        }],
        "requestBody": Description::body(request),
        "responses": {
            "200": Description::response(done, json_schema!({"anyOf": replies})),
            "400": description.failure("The operation is not valid. There is no decision, so the call must not run."),
            "401": Description::refusal("There is no valid token."),
            "503": Description::response("The store failed. There is no decision, so the call must not run.", json_schema!({"type": "object", "required": ["error"]})),
        },
    });
    description.add("POST", CHECK, operation);
}

fn fail(status: StatusCode, error: String) -> Response {
    respond(status, json!(Failure { error }).to_string())
}

fn respond(status: StatusCode, body: String) -> Response {
    (status, [("content-type", "application/json")], body).into_response()
}
