//! The console's API: who may use it, and what an operator can do with it.

use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use parchin::store::Scope;
use parchin::{CallId, Result, Source};
use parchin_core::switch::Target;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::Console;
use crate::changes::{Chosen, RedoRequest, StepSearch, UndoRequest};
use crate::endpoint::{Endpoint, Operator, failure};
use crate::findings::{Excuse, FindingSearch};
use crate::grants::{GrantRow, GrantSearch};
use crate::log::Search;
use crate::openapi::Failure;
use crate::sessions::SessionSearch;
use crate::spend::SpendSearch;

/// A person's answer to a waiting call.
#[derive(Deserialize, JsonSchema)]
#[serde(tag = "answer", rename_all = "lowercase", deny_unknown_fields)]
enum Ruling {
    /// Let it through, once.
    Approve {
        /// Also grant its destinations, so that the same question does not come again.
        remember: Option<Remember>,
    },
    /// Refuse it.
    Reject {
        /// What to tell the model.
        message: Option<String>,
    },
}

/// How far a grant reaches.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Remember {
    Session,
    Project,
}

#[derive(Serialize, JsonSchema)]
struct Answered {
    call: CallId,
}

/// What to turn off or on.
#[derive(Deserialize, JsonSchema)]
struct Flip {
    #[serde(flatten)]
    target: Target,
    /// Why it is turned off, for the log and the model.
    #[serde(default)]
    reason: String,
}

#[derive(Serialize, JsonSchema)]
struct Enabled {
    /// Whether it had been off.
    lifted: bool,
}

#[derive(Deserialize, JsonSchema)]
struct SessionName {
    /// The session's key, as the list of sessions has it.
    session: String,
}

#[derive(Deserialize, JsonSchema)]
struct WaitingSearch {
    /// Words that the call's session, tool, reason or arguments must hold.
    q: Option<String>,
}

pub(crate) fn endpoints() -> Vec<Endpoint> {
    let get = |path: &'static str| (Method::GET, path);
    let post = |path: &'static str| (Method::POST, path);
    vec![
        Endpoint::new(
            get("/state"),
            "getState",
            "The policy in force, the waiting calls, and what is turned off",
            |console, by, (): ()| console.state(by),
        ),
        Endpoint::new(
            get("/approvals"),
            "listApprovals",
            "The calls that wait for a person, oldest first",
            |console, _, Query(search): Query<WaitingSearch>| {
                console.store.find_waiting(search.q.as_deref())
            },
        ),
        Endpoint::new(
            get("/approvals/{call}"),
            "getApproval",
            "What a waiting call would do",
            |console, _, Path(call): Path<CallId>| console.approval(call),
        ),
        Endpoint::new(
            post("/approvals/{call}"),
            "answer",
            "Approve or reject a waiting call",
            answer,
        ),
        Endpoint::new(
            get("/grants"),
            "listGrants",
            "A page of what approvals have allowed beyond one call",
            |console, _, Query(search): Query<GrantSearch>| console.grants(&search),
        ),
        Endpoint::new(
            post("/grants/{grant}/withdraw"),
            "withdrawGrant",
            "Take a grant back, from the next call on",
            |console, by, Path(id): Path<i64>| {
                console.store.withdraw_grant(id, by).map(GrantRow::from)
            },
        ),
        Endpoint::new(
            get("/changes/projects"),
            "listProjects",
            "The folders that have a history for undo",
            |console, _, (): ()| Ok(console.projects()),
        ),
        Endpoint::new(
            get("/changes"),
            "listSteps",
            "A page of the steps that changed a project",
            |console, _, Query(search): Query<StepSearch>| console.steps(&search),
        ),
        Endpoint::new(
            get("/changes/diff"),
            "getDiff",
            "What a step, a turn or a session changed, without secrets",
            |console, _, Query(chosen): Query<Chosen>| console.diff(&chosen),
        ),
        Endpoint::new(
            post("/changes/undo"),
            "undo",
            "Take back a step, a turn or a session, or what it did to one file",
            |console, by, Json(request): Json<UndoRequest>| console.undo(by, &request),
        ),
        Endpoint::new(
            post("/changes/redo"),
            "redo",
            "Take back the latest undo",
            |console, by, Json(request): Json<RedoRequest>| console.redo(by, &request),
        ),
        Endpoint::new(
            post("/changes/keep"),
            "keep",
            "Leave changes as they are for good, so that an undo passes over them",
            |console, by, Json(chosen): Json<Chosen>| console.keep(by, &chosen),
        ),
        Endpoint::new(
            get("/records"),
            "listRecords",
            "A page of the log, oldest first",
            |console, _, Query(search): Query<Search>| console.records(search),
        ),
        Endpoint::new(
            get("/findings"),
            "listFindings",
            "A page of what screening has found, with documents, places and passages",
            |console, _, Query(search): Query<FindingSearch>| console.findings(search),
        ),
        Endpoint::new(
            post("/findings/excuse"),
            "excuseFinding",
            "Add a finding's sentence to the exceptions of its project's policy",
            |console, by, Json(excuse): Json<Excuse>| console.excuse(by, &excuse),
        ),
        Endpoint::new(
            get("/sessions"),
            "listSessions",
            "A page of the sessions, by default the latest 200",
            |console, _, Query(search): Query<SessionSearch>| console.sessions(&search),
        ),
        Endpoint::new(
            get("/sessions/count"),
            "countSessions",
            "How many sessions match, and the callers and projects to filter by",
            |console, _, Query(search): Query<SessionSearch>| {
                console.store.count_sessions(&search.filter())
            },
        ),
        Endpoint::new(
            get("/session"),
            "getSession",
            "One session's budgets",
            |console, _, Query(named): Query<SessionName>| console.session(&named.session),
        ),
        Endpoint::new(
            get("/receipt"),
            "getReceipt",
            "How a session's run went, without its list of calls",
            |console, _, Query(named): Query<SessionName>| console.receipt(&named.session),
        ),
        Endpoint::new(
            post("/extend"),
            "extendSession",
            "Give a session its budgets once more",
            |console, by, Json(named): Json<SessionName>| {
                console.store.extend_session(&named.session, None, by)
            },
        ),
        Endpoint::new(
            post("/release"),
            "releaseSession",
            "Clear a session's flow labels, which ends its tightening",
            |console, by, Json(named): Json<SessionName>| {
                console.store.release_labels(&named.session, by)?;
                console.store.session(&named.session)
            },
        ),
        Endpoint::new(
            get("/spend"),
            "getSpend",
            "Model costs in a period, by day and by model, session or project",
            |console, _, Query(search): Query<SpendSearch>| console.spend(search),
        ),
        Endpoint::new(
            get("/capabilities"),
            "getCapabilities",
            "The tools, servers, providers and callers, each with its switch",
            |console, _, (): ()| console.capabilities(),
        ),
        Endpoint::new(
            post("/disable"),
            "disable",
            "Turn something off, at once",
            |console, by, Json(flip): Json<Flip>| {
                let policy = console.guard.policy();
                console.store.disable(flip.target, &flip.reason, by, &policy.servers)
            },
        ),
        Endpoint::new(
            post("/enable"),
            "enable",
            "Turn it back on",
            |console, by, Json(flip): Json<Flip>| {
                Ok(Enabled { lifted: console.store.enable(&flip.target, by)? })
            },
        ),
        Endpoint::new(
            get("/policies"),
            "listPolicies",
            "The applied versions of the project's policy, newest first",
            |console, _, (): ()| console.policies(),
        ),
        Endpoint::new(
            get("/policies/{version}"),
            "getPolicy",
            "One version, by its number or digest",
            |console, _, Path(version): Path<String>| console.version(&version),
        ),
        Endpoint::new(
            post("/policies/{version}/rollback"),
            "rollBack",
            "Put that version back in force",
            |console, by, Path(version): Path<String>| {
                Source::roll_back(&console.store, &console.guard.project(), Some(&version), by)
            },
        ),
    ]
}

pub(crate) fn router(console: &Arc<Console>) -> Router {
    endpoints()
        .into_iter()
        .fold(Router::new(), |router, endpoint| router.route(endpoint.path, endpoint.route))
        .route_layer(from_fn_with_state(Arc::clone(console), authenticate))
        .with_state(Arc::clone(console))
}

/// The secret in a request's `Authorization` header.
pub(crate) fn bearer(headers: &HeaderMap) -> &str {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    given.and_then(|value| value.rsplit(' ').next()).unwrap_or_default()
}

async fn authenticate(console: State<Arc<Console>>, mut request: Request, next: Next) -> Response {
    let token = bearer(request.headers());
    let operator = match console.link.as_ref().and_then(|link| link.operator_of(token)) {
        None => block_in_place(|| console.store.authenticate_operator(token)),
        linked => Ok(linked),
    };
    match operator {
        Ok(Some(name)) => {
            request.extensions_mut().insert(Operator(name));
            next.run(request).await
        }
        Ok(None) => {
            let error = "that is not an operator's token, or it has expired or been revoked. Make \
                         one with `parchin token create NAME --operator`";
            let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
            (StatusCode::UNAUTHORIZED, challenge, Json(Failure { error: error.into() }))
                .into_response()
        }
        Err(error) => failure(&error),
    }
}

fn answer(
    console: &Console,
    by: &str,
    (Path(call), Json(ruling)): (Path<CallId>, Json<Ruling>),
) -> Result<Answered> {
    let store = &console.store;
    let remember = |scope| store.approve_and_remember(call, by, scope);
    match ruling {
        Ruling::Approve { remember: None } => store.approve(call, by),
        Ruling::Approve { remember: Some(Remember::Session) } => remember(Scope::Session),
        Ruling::Approve { remember: Some(Remember::Project) } => remember(Scope::Project),
        Ruling::Reject { message } => store.reject(call, by, message.as_deref()),
    }?;
    Ok(Answered { call })
}
