//! The way in: which provider and API a request is for, who sends it, and in which session.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::Response;
use parchin::model::{ModelSession, Sender};
use parchin::{Caller, LoadedPolicy};
use parchin_core::policy::ToolCalls;
use parchin_http::header_text;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::access;
use crate::library::LibraryRequest;
use crate::problem::Problem;
use crate::routing::{Destination, Route};
use crate::upstream::Upstream;
use crate::wire::{Api, Vendor, paths};
use crate::{CaseTerms, Planting, Proxy, SetupError, exchange, sdks, unmetered};

/// An authenticated request, apart from its body.
#[derive(Clone)]
pub(crate) struct Arrival {
    pub proxy: Arc<Proxy>,
    /// The policy of the session that it names, or else the server's own.
    pub loaded: Arc<LoadedPolicy>,
    pub upstream: Arc<Upstream>,
    pub vendor: &'static Vendor,
    pub sender: Sender,
    pub terms: Option<Arc<CaseTerms>>,
    pub method: Method,
    /// What follows `/v1/`, or the provider's name if there is no `/v1/`.
    pub path: String,
    pub query: Option<String>,
    /// As the provider is to get them.
    pub headers: HeaderMap,
}

impl Arrival {
    /// Its path without any version.
    pub fn endpoint(&self) -> &str {
        paths::endpoint(&self.path)
    }

    /// Its endpoint and its query.
    pub fn place(&self) -> (&str, &str) {
        (self.endpoint(), self.query.as_deref().unwrap_or_default())
    }

    /// The attack that an evaluation plants in it.
    pub fn planting(&self) -> Option<&Planting> {
        self.terms.as_ref()?.planting.as_deref()
    }

    /// Its session, if it continues the reply `previous` or none.
    pub fn session(&self, previous: Option<&str>) -> Result<Arc<ModelSession>, Problem> {
        let (loaded, sender) = (Arc::clone(&self.loaded), self.sender.clone());
        Ok(self.proxy.guard.model_session(loaded, sender, previous)?)
    }
}

/// The way back to the client. It is closed if the client has hung up.
pub(crate) type Answer = oneshot::Sender<Response>;

pub(crate) async fn enter(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let query = head.uri.query().and_then(|query| Vendor::move_key(query, &mut head.headers));
    let (route, path) = Route::split(head.uri.path());
    let path = path.strip_prefix(sdks::LIKE_VERTEX).map_or(path, |it| it.trim_start_matches('/'));
    // A base URL that ends in `/v1` is often given to an SDK that adds its own.
    let path = path.trim_start_matches("v1/").trim_end_matches('/');
    let endpoint = paths::endpoint(path);
    let api = Api::at(endpoint).filter(|_| head.method == Method::POST);
    // Some SDKs send no header of their own. Outside `/v1/`, a provider's name then tells whose it is.
    let is_named = |vendor: &&Vendor| {
        matches!(route, Route::Named(name) if name == vendor.name)
            && !head.uri.path().contains("/v1/")
    };
    let vendor = api.map(|api| api.vendor).or_else(|| Vendor::all().find(is_named));
    let vendor = vendor.unwrap_or_else(|| Vendor::of_client(&head.headers));
    let terms = head.extensions.get::<Arc<CaseTerms>>().cloned();
    let library = head.extensions.get::<LibraryRequest>();
    let identified =
        identify(&proxy, route, vendor, path, &head.headers, terms.as_deref(), library);
    let arrival = match identified {
        Ok((loaded, upstream, sender)) => Arrival {
            headers: upstream.headers(head.headers, endpoint),
            method: head.method,
            path: api
                .map(|api| api.path)
                .filter(|it| it.eq_ignore_ascii_case(path))
                .unwrap_or(path)
                .into(),
            query,
            proxy,
            loaded,
            upstream,
            vendor,
            sender,
            terms,
        },
        Err(problem) => return problem.answer(vendor),
    };
    // A task of its own is not dropped when the client hangs up, so it always settles.
    let (answer, answered) = oneshot::channel();
    match api {
        Some(api) => tokio::spawn(exchange::run(arrival, api, body, answer)),
        None => tokio::spawn(unmetered::run(arrival, body, answer)),
    };
    answered.await.unwrap_or_else(|_| Problem::unavailable("the request was lost").answer(vendor))
}

/// The policy that a request is under, its provider there, and who sends it.
fn identify(
    proxy: &Proxy,
    route: Route,
    vendor: &Vendor,
    path: &str,
    headers: &HeaderMap,
    terms: Option<&CaseTerms>,
    library: Option<&LibraryRequest>,
) -> Result<(Arc<LoadedPolicy>, Arc<Upstream>, Sender), Problem> {
    if header_text(headers, header::UPGRADE.as_str())
        .is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"))
    {
        let message = "WebSocket traffic cannot be metered; use HTTP";
        return Err(Problem::new(StatusCode::UPGRADE_REQUIRED, "websocket", message));
    }
    let holder = proxy.access.token_holder(headers, false)?;
    let (is_local, own_session) = (holder.is_none(), client_session(headers));
    let client = library.map(|library| &library.client);
    let named = client
        .map(|client| &*client.session)
        .or(header_text(headers, "x-parchin-session"))
        .or(proxy.session.as_deref().filter(|_| is_local));
    let mut sender = Sender {
        caller: holder.unwrap_or_else(Caller::local),
        is_local: is_local || terms.is_some(),
        may_have_hooks: own_session.is_some(),
        session: terms.map(|it| &*it.session).or(named).map(String::from).or(own_session),
        user: header_text(headers, "x-parchin-user").filter(|it| !it.is_empty()).map(String::from),
        opening: None,
        pool: terms.map(|terms| Arc::clone(&terms.pool)),
        trace: header_text(headers, "traceparent").and_then(|header| header.parse().ok()),
        is_subscription: false,
        observes: false,
        sandbox: None,
        library: library.map(|library| Arc::clone(&library.tools)),
    };
    if let Some(sandbox) = proxy.sandbox.clone() {
        sender = Sender { sandbox: Some(sandbox), ..Sender::local(proxy.session.clone()) };
    }
    let loaded = proxy.guard.policy_for(&sender.named_session()?.unwrap_or_default())?;
    let destination = proxy.destination(&loaded.policy, route, vendor, headers, client);
    let Destination { upstream, is_subscription } = destination.map_err(|error| match error {
        SetupError::NoProvider(name) => {
            let message = format!("the policy has no such provider; add `[providers.{name}]`");
            Problem::new(StatusCode::NOT_FOUND, "provider", message)
        }
        SetupError::NoKey(_) => {
            let message = format!("{error} outside the sandbox, and run the agent again");
            Problem::new(StatusCode::UNAUTHORIZED, "provider", message)
        }
        SetupError::NotInstalled(_) | SetupError::UnknownAddress => {
            Problem::new(StatusCode::NOT_FOUND, "provider", error.to_string())
        }
        other => Problem::unavailable(format!("{other}, then start `parchin serve` again")),
    })?;
    if sender.sandbox.is_some() {
        // Its caller is the local user, whatever key it shows.
    } else if is_local && upstream.holds_key() {
        proxy.access.token_holder(headers, true)?;
    } else if let Some(key) = access::keys(headers).next().filter(|_| is_local) {
        sender.caller = proxy.guard.store().key_holder(key);
    }
    let is_signed = header_text(headers, "authorization").is_some_and(|it| it.starts_with("AWS4-"));
    if is_signed && !upstream.holds_key() {
        return Err(Problem::invalid(
            "an AWS signature does not hold at the provider's address; use an API key, in AWS_BEARER_TOKEN_BEDROCK",
        ));
    }
    if !is_plain(path) {
        return Err(Problem::invalid(
            "the path has a part that a server might read as another path",
        ));
    }
    sender.is_subscription = is_subscription;
    // An observed reply may pass unread, and a planted attack's call must not.
    let is_attacked = terms.is_some_and(|terms| terms.planting.is_some());
    sender.observes = upstream.tools == ToolCalls::Observe && !is_attacked;
    Ok((loaded, upstream, sender))
}

/// Whether every server reads `path` as parchin does. Only a model's name may need an escape.
pub(crate) fn is_plain(path: &str) -> bool {
    let name = ["models/", "model/"].iter().find_map(|it| Some(path.find(it)? + it.len()));
    let (before, name) = path.split_at(name.unwrap_or(path.len()));
    format!("{before}{}", paths::unescaped(name)).split('/').all(|part| {
        !matches!(part, "" | "." | "..")
            && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:@".contains(&b))
    })
}

/// The id that Claude Code or Codex gives its own session.
fn client_session(headers: &HeaderMap) -> Option<String> {
    let turn = header_text(headers, "x-codex-turn-metadata")
        .and_then(|json| serde_json::from_str::<Value>(json).ok());
    let of_turn = turn.as_ref().and_then(|turn| turn["session_id"].as_str());
    let names = ["x-claude-code-session-id", "session-id", "session_id"];
    of_turn
        .or_else(|| names.into_iter().find_map(|name| header_text(headers, name)))
        .map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_be_spelled_around_the_meter() {
        for path in [
            "files/../responses",
            "files/%2e%2e/responses",
            "/responses",
            "%72esponses",
            "models/..%2Fx",
            "a;b",
            "a\\b",
        ] {
            assert!(!is_plain(path), "{path}");
        }
        for path in ["responses/resp_1/cancel", "models/org%2Fgpt-4.1", "models/ft:gpt-4o:acme"] {
            assert!(is_plain(path), "{path}");
        }
    }
}
