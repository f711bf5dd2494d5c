//! The console's API: who may use it, and what an operator can do with it.

use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use parchin::store::Scope;
use parchin::{CallId, Error, Source};
use parchin_core::switch::Target;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::block_in_place;

use crate::Console;
use crate::pages::Search;

type Shared = State<Arc<Console>>;

/// The name of the operator whose token a request carries.
#[derive(Clone)]
struct Operator(String);

#[derive(Deserialize)]
#[serde(tag = "answer", rename_all = "lowercase", deny_unknown_fields)]
enum Answer {
    Approve { remember: Option<Remember> },
    Reject { message: Option<String> },
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Remember {
    Session,
    Project,
}

#[derive(Deserialize)]
struct Flip {
    #[serde(flatten)]
    target: Target,
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize)]
struct Session {
    session: String,
}

pub(crate) fn router(console: &Arc<Console>) -> Router {
    Router::new()
        .route("/state", get(async |c: Shared, by: Extension<Operator>| reply(|| c.state(&by.0.0))))
        .route("/approvals/{call}", get(approval).post(answer))
        .route("/records", get(async |c: Shared, q: Query<Search>| reply(|| c.records(q.0))))
        .route("/sessions", get(async |c: Shared| reply(|| c.sessions())))
        .route(
            "/session",
            get(async |c: Shared, q: Query<Session>| reply(|| c.session(&q.session))),
        )
        .route(
            "/receipt",
            get(async |c: Shared, q: Query<Session>| reply(|| c.receipt(&q.session))),
        )
        .route("/extend", post(extend))
        .route("/spend", get(async |c: Shared| reply(|| c.spend())))
        .route("/capabilities", get(async |c: Shared| reply(|| c.capabilities())))
        .route("/disable", post(disable))
        .route("/enable", post(enable))
        .route("/policies", get(async |c: Shared| reply(|| c.policies())))
        .route("/policies/{version}", get(version))
        .route("/policies/{version}/rollback", post(rollback))
        .route_layer(from_fn_with_state(Arc::clone(console), authenticate))
        .with_state(Arc::clone(console))
}

async fn authenticate(console: Shared, mut request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = given.and_then(|value| value.rsplit(' ').next()).unwrap_or_default();
    match block_in_place(|| console.store.authenticate_operator(token)) {
        Ok(Some(name)) => {
            request.extensions_mut().insert(Operator(name));
            next.run(request).await
        }
        Ok(None) => {
            let error = "that is not an operator's token, or it has expired or been revoked. Make \
                         one with `parchin token create NAME --operator`";
            let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
            (StatusCode::UNAUTHORIZED, challenge, Json(json!({"error": error}))).into_response()
        }
        Err(error) => failure(&error),
    }
}

async fn approval(console: Shared, Path(call): Path<CallId>) -> Response {
    reply(|| console.approval(call))
}

async fn answer(
    console: Shared,
    Extension(Operator(by)): Extension<Operator>,
    Path(call): Path<CallId>,
    Json(answer): Json<Answer>,
) -> Response {
    let store = &console.store;
    let remember = |scope| store.approve_and_remember(call, &by, scope);
    reply(|| {
        let answered = match answer {
            Answer::Approve { remember: None } => store.approve(call, &by),
            Answer::Approve { remember: Some(Remember::Session) } => remember(Scope::Session),
            Answer::Approve { remember: Some(Remember::Project) } => remember(Scope::Project),
            Answer::Reject { message } => store.reject(call, &by, message.as_deref()),
        };
        answered.map(|_| json!({"call": call}))
    })
}

async fn extend(console: Shared, by: Extension<Operator>, body: Json<Session>) -> Response {
    reply(|| console.store.extend_session(&body.session, None, &by.0.0))
}

async fn disable(console: Shared, by: Extension<Operator>, Json(flip): Json<Flip>) -> Response {
    let servers = &console.guard.policy().servers;
    reply(|| console.store.disable(flip.target, &flip.reason, &by.0.0, servers))
}

async fn enable(console: Shared, by: Extension<Operator>, flip: Json<Flip>) -> Response {
    reply(|| Ok(json!({"lifted": console.store.enable(&flip.target, &by.0.0)?})))
}

async fn version(console: Shared, Path(version): Path<String>) -> Response {
    reply(|| console.version(&version))
}

async fn rollback(console: Shared, by: Extension<Operator>, version: Path<String>) -> Response {
    reply(|| Source::roll_back(&console.store, &console.guard.project(), Some(&version), &by.0.0))
}

fn reply<T: Serialize>(work: impl FnOnce() -> parchin::Result<T>) -> Response {
    block_in_place(|| {
        work().map_or_else(|error| failure(&error), |value| Json(value).into_response())
    })
}

fn failure(error: &Error) -> Response {
    let status = match error {
        Error::NotPending(_) | Error::NoSession(_) | Error::NoVersion(_) => StatusCode::NOT_FOUND,
        Error::TooLong { .. }
        | Error::NoTarget
        | Error::NothingToRemember(_)
        | Error::Policy { .. } => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, Json(json!({"error": error.to_string()}))).into_response()
}
