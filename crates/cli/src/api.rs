//! `POST /api/check`: the operations of `parchin check`, one to a request.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use parchin::{Caller, Guard};
use parchin_core::json::MAX_BYTES;
use serde_json::json;

use crate::commands::check;

/// The routes, which must be put behind authentication. `session` is for requests that name none.
pub fn router(guard: Arc<Guard>, session: Option<String>) -> Router {
    let handle = move |Extension(caller): Extension<Caller>, headers: HeaderMap, body: Bytes| async move {
        let named = headers.get("x-parchin-session").and_then(|name| name.to_str().ok());
        let session = named.or(session.as_deref());
        match tokio::task::block_in_place(|| check::answer(&guard, &caller, session, &body)) {
            Ok(reply) => respond(StatusCode::OK, reply.get().to_owned()),
            Err(error) => {
                let status = match error.downcast_ref() {
                    Some(parchin::Error::Store(_)) => StatusCode::SERVICE_UNAVAILABLE,
                    _ => StatusCode::BAD_REQUEST,
                };
                respond(status, json!({"error": format!("{error:#}")}).to_string())
            }
        }
    };
    Router::new().route("/api/check", post(handle)).layer(DefaultBodyLimit::max(MAX_BYTES))
}

fn respond(status: StatusCode, body: String) -> Response {
    (status, [("content-type", "application/json")], body).into_response()
}
