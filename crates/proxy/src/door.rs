//! The way in: which provider and API a request is for, who sends it, and in which session.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::Response;
use parchin::Caller;
use parchin::model::Payer;
use parchin_core::trace::TraceParent;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::access::{self, text};
use crate::problem::Problem;
use crate::upstream::Upstream;
use crate::wire::{Api, Vendor};
use crate::{Proxy, Seat, exchange, passage};

/// An authenticated request, apart from its body.
pub(crate) struct Arrival {
    pub proxy: Arc<Proxy>,
    pub upstream: Arc<Upstream>,
    pub vendor: Vendor,
    pub payer: Payer,
    pub seat: Option<Arc<Seat>>,
    pub trace: Option<TraceParent>,
    /// It comes from Claude Code or Codex.
    pub is_coding_agent: bool,
    pub method: Method,
    /// What follows `/v1/`.
    pub path: String,
    pub query: Option<String>,
    /// As the provider is to get them.
    pub headers: HeaderMap,
}

/// The way back to the client. It is closed if the client has hung up.
pub(crate) type Answer = oneshot::Sender<Response>;

pub(crate) async fn enter(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let (provider, path) =
        match head.uri.path().strip_prefix("/providers/").and_then(|rest| rest.split_once('/')) {
            Some((provider, path)) => (Some(provider), path),
            None => (None, head.uri.path().trim_start_matches('/')),
        };
    // A base URL that ends in `/v1` is often given to an SDK that adds its own.
    let path = path.trim_start_matches("v1/").trim_end_matches('/');
    let api = Api::at(path).filter(|_| head.method == Method::POST);
    let vendor = api.map_or_else(|| Vendor::of_client(&head.headers), Api::vendor);
    let seat = head.extensions.get::<Arc<Seat>>().cloned();
    let arrival = admit(&proxy, provider.unwrap_or(vendor.name()), path, &head.headers).map(
        |(upstream, payer)| Arrival {
            trace: text(&head.headers, "traceparent").and_then(|header| header.parse().ok()),
            is_coding_agent: client_session(&head.headers).is_some(),
            headers: upstream.headers(head.headers),
            method: head.method,
            path: api.map_or(path, |api| api.path()).into(),
            query: head.uri.query().map(String::from),
            proxy,
            upstream,
            vendor,
            payer: match &seat {
                Some(seat) => seat.payer(payer.caller),
                None => payer,
            },
            seat,
        },
    );
    let arrival = match arrival {
        Ok(arrival) => arrival,
        Err(problem) => return problem.answer(vendor),
    };
    // A task of its own is not dropped when the client hangs up, so it always settles.
    let (answer, answered) = oneshot::channel();
    match api {
        Some(api) => tokio::spawn(exchange::run(arrival, api, body, answer)),
        None => tokio::spawn(passage::run(arrival, body, answer)),
    };
    answered.await.unwrap_or_else(|_| Problem::unavailable("the request was lost").answer(vendor))
}

fn admit(
    proxy: &Proxy,
    provider: &str,
    path: &str,
    headers: &HeaderMap,
) -> Result<(Arc<Upstream>, Payer), Problem> {
    if text(headers, header::UPGRADE.as_str())
        .is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"))
    {
        let message = "WebSocket traffic cannot be metered; use HTTP";
        return Err(Problem::new(StatusCode::UPGRADE_REQUIRED, "websocket", message));
    }
    let upstream = proxy.upstreams.get(provider);
    let holder = proxy
        .access
        .token_holder(headers, upstream.is_some_and(|upstream| upstream.holds_key()))?;
    let Some(upstream) = upstream else {
        let message = format!(
            "the policy has no such provider; add `[providers.{}]`",
            crate::wire::label(provider)
        );
        return Err(Problem::new(StatusCode::NOT_FOUND, "provider", message));
    };
    if !is_plain(path) {
        return Err(Problem::invalid(
            "the path has a part that a server might read as another path",
        ));
    }
    let is_local = holder.is_none();
    let own_key = access::keys(headers).next().filter(|_| !upstream.holds_key());
    let caller = holder
        .or_else(|| Some(proxy.guard.store().key_holder(own_key?)))
        .unwrap_or_else(Caller::local);
    let named =
        text(headers, "x-parchin-session").or(proxy.session.as_deref().filter(|_| is_local));
    let session = named.map(String::from).or_else(|| client_session(headers));
    Ok((Arc::clone(upstream), Payer { caller, is_local, session, pool: None }))
}

/// Whether every server reads `path` as parchin does. Only a model's name may need an escape.
pub(crate) fn is_plain(path: &str) -> bool {
    let plain =
        path.strip_prefix("models/").map(|name| name.replace("%2F", "/").replace("%3A", ":"));
    plain.as_deref().unwrap_or(path).split('/').all(|part| {
        !matches!(part, "" | "." | "..")
            && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:@".contains(&b))
    })
}

/// The id that Claude Code or Codex gives its own session.
fn client_session(headers: &HeaderMap) -> Option<String> {
    let turn = text(headers, "x-codex-turn-metadata")
        .and_then(|json| serde_json::from_str::<Value>(json).ok());
    let of_turn = turn.as_ref().and_then(|turn| turn["session_id"].as_str());
    let names = ["x-claude-code-session-id", "session-id", "session_id"];
    of_turn.or_else(|| names.into_iter().find_map(|name| text(headers, name))).map(String::from)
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
