//! The endpoints that are not metered.
//!
//! Those known to cost nothing pass untouched. Those known to return no tool call count as a request
//! with no price, which the pipeline refuses under a cap. Any other is refused, unless the policy lets
//! it through unguarded. Fetching a background response settles its cost.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::http::{Method, StatusCode};
use axum::response::Response;
use jiff::SignedDuration;
use parchin::model::{Claim, Ending, ModelAdmission, ModelRequest, Unsettled, Used};
use parchin_core::money::reserve::Demand;
use parchin_http::header_text;
use tokio::task::block_in_place;

use crate::door::{Answer, Arrival, is_plain};
use crate::exchange::{ending, mirror, read_json, set_cost, unreadable};
use crate::problem::Problem;
use crate::reply_calls;
use crate::tool_endpoints::Endpoint;
use crate::upstream::{Failure, SILENCE};
use crate::wire::framework_tools::FrameworkTools;
use crate::wire::{Api, Context, Reply, Vendor, calls, paths};

pub(crate) async fn run(mut arrival: Arrival, body: Body, answer: Answer) {
    let passed = match Endpoint::of(&arrival) {
        Some(endpoint) => endpoint.pass(&mut arrival, body).await,
        None => {
            async {
                follow_stored(&mut arrival)?;
                pass(&arrival, body).await
            }
            .await
        }
    };
    let response = passed.unwrap_or_else(|problem| problem.answer(arrival.vendor));
    let _ = answer.send(response);
}

/// A stream that went on after a denial has the id of its first turn, and is fetched as its last.
fn follow_stored(arrival: &mut Arrival) -> Result<(), Problem> {
    let parts: Vec<_> = arrival.path.split('/').collect();
    if let [folder, id] = parts[..]
        && arrival.method == Method::GET
        && Api::all().any(|api| (api.is_stored_at)(&parts))
        && let id = crate::wire::label(id)
        && let Some(last) = arrival.session(Some(&id))?.followed_reply().filter(|last| *last != id)
        && is_plain(last)
    {
        arrival.path = format!("{folder}/{last}");
    }
    Ok(())
}

async fn pass(arrival: &Arrival, body: Body) -> Result<Response, Problem> {
    let Arrival { loaded, upstream, sender, method, .. } = arrival;
    if let Some(decision) =
        block_in_place(|| loaded.provider_refusal(&sender.caller, &upstream.name))?
    {
        return Err(Problem::refused(&decision));
    }
    let path = arrival.endpoint().to_ascii_lowercase();
    let parts: Vec<_> = path.split('/').collect();
    if upstream.holds_key() && parts[0].starts_with("organization") {
        let message = "the key that parchin holds is not lent for administering an organisation";
        return Err(Problem::new(StatusCode::FORBIDDEN, "scope", message));
    }
    // At Mistral a model answers there. At OpenAI it only stores items.
    let is_answered =
        parts[0] == "conversations" && upstream.base.host_str() == Some("api.mistral.ai");
    let is_free = matches!(*method, Method::GET | Method::HEAD | Method::DELETE | Method::OPTIONS)
        || (!is_answered && Vendor::all().any(|vendor| (vendor.is_free)(&parts)));
    if is_unread(method, &parts, is_free) {
        let (claim, endpoint) =
            (claim(arrival)?, crate::wire::label(&paths::unescaped(arrival.endpoint())));
        if let Some(refusal) = block_in_place(|| claim.unread_refusal(&endpoint))? {
            return Err(Problem::refused(&refusal));
        }
    }
    let mut reply = if is_free {
        send(arrival, body).await.map_err(|failure| failure.problem)?
    } else {
        send_unpriced(arrival, body).await?
    };

    let is_json = header_text(reply.headers(), "content-type")
        .is_some_and(|kind| kind.starts_with("application/json"));
    if let Some(api) = Api::all().find(|api| (api.is_stored_at)(&parts))
        && !matches!(*method, Method::DELETE | Method::HEAD)
        && reply.status().is_success()
    {
        if is_json {
            return fetched(arrival, api, reply).await;
        } else if !arrival.sender.observes {
            return Err(Problem::invalid(
                "the calls in a resumed stream cannot be judged; fetch the response unstreamed",
            ));
        }
    }
    let head = mirror(&mut reply, Body::empty());
    Ok(head.map(|_| Body::from_stream(reply.bytes_stream())))
}

/// Whether the endpoint with these lower-case `parts` may return a model's output in a shape that no dialect reads.
fn is_unread(method: &Method, parts: &[&str], is_free: bool) -> bool {
    match parts {
        // These return stored replies.
        ["chat", "completions", ..]
        | ["messages", "batches", _, "results"]
        | ["threads", _, "runs", ..]
        | ["interactions", ..]
            if method == Method::GET =>
        {
            true
        }
        // It goes with `api/pull` and `api/push`, although a `DELETE` costs nothing.
        ["api", "delete"] => true,
        _ if is_free => false,
        ["deployments", _, rest @ ..] => !makes_no_calls(rest),
        _ => !makes_no_calls(parts),
    }
}

/// Whether an endpoint is known to take no tool results and to return no tool calls.
fn makes_no_calls(parts: &[&str]) -> bool {
    let google_method = parts.last().and_then(|last| last.rsplit_once(':')).unwrap_or_default().1;
    matches!(google_method, "embedcontent" | "batchembedcontents")
        || matches!(
            parts,
            ["images" | "audio" | "videos" | "vector_stores" | "fine_tuning", ..]
                | ["organization" | "organizations", ..]
                | ["completions" | "rerank"]
                | ["alpha", "search"]
                | ["memories", "trace_summarize"]
                | ["api", "embed" | "embeddings"]
        )
}

/// The body is streamed and never held, so it needs no limit.
async fn send(arrival: &Arrival, body: Body) -> Result<reqwest::Response, Failure> {
    let body = (!body.is_end_stream()).then(|| reqwest::Body::wrap_stream(body.into_data_stream()));
    let target = (arrival.path.as_str(), arrival.query.as_deref());
    arrival
        .upstream
        .send(arrival.method.clone(), target, arrival.headers.clone(), body, SILENCE)
        .await
}

/// The claim of a request that cannot be metered.
fn claim(arrival: &Arrival) -> Result<Claim, Problem> {
    let api: String = crate::wire::label(arrival.endpoint()).chars().take(128).collect();
    let request = ModelRequest {
        provider: arrival.upstream.name.clone(),
        unmeterable: Some(format!("`{} /v1/{api}`", arrival.method)),
        api,
        model: String::new(),
        streamed: false,
        continues: false,
        demand: Demand { output: Some(0), ..Demand::default() },
        keeps: SignedDuration::ZERO,
    };
    let mut claim = arrival.session(None)?.claim(request, &[], Unsettled::default())?;
    claim.counted(0);
    Ok(claim)
}

/// Sends a request that may cost money, if the budgets allow one that cannot be metered.
async fn send_unpriced(arrival: &Arrival, body: Body) -> Result<reqwest::Response, Problem> {
    let (proxy, claim, started) = (&arrival.proxy, Arc::new(claim(arrival)?), Instant::now());
    let hold = match proxy.budgets.admit(&claim).await? {
        ModelAdmission::Held(hold) => hold,
        ModelAdmission::Refused(decision) => return Err(Problem::refused(&decision)),
        ModelAdmission::Delayed(_) | ModelAdmission::Outdated => {
            return Err(Problem::unavailable("the budget gave no answer"));
        }
    };
    let sent = send(arrival, body).await;
    let may_be_billed =
        sent.as_ref().map_or_else(|failure| failure.was_sent, |reply| reply.status().is_success());
    let ending = Ending {
        used: if may_be_billed { Used::Unmetered } else { Used::Nothing },
        status: sent.as_ref().ok().map(|reply| reply.status().as_u16()),
        error: sent.as_ref().err().map(|failure| failure.kind),
        took: started.elapsed(),
        ..Ending::default()
    };
    proxy.budgets.settle(*hold, ending).await;
    sent.map_err(|failure| failure.problem)
}

async fn fetched(
    arrival: &Arrival,
    api: &Api,
    mut reply: reqwest::Response,
) -> Result<Response, Problem> {
    let body = arrival.upstream.whole(&mut reply).await.map_err(|failure| failure.problem)?;
    let json = read_json(&body);
    if json.is_null() && !arrival.sender.observes {
        return Err(unreadable().problem);
    }
    let id = crate::wire::label(json["id"].as_str().unwrap_or_default());
    let session = arrival.session(Some(&id))?;
    let spent = block_in_place(|| {
        let read = |tier, writes| {
            let reply = Reply::read(api, &json, &Context { tier: Some(tier), writes });
            let used = reply
                .bill
                .clone()
                .ok()
                .filter(|_| !reply.is_pending())
                .map_or(Used::Nothing, Used::Billed);
            Ending { status: Some(200), continuable: true, ..ending(reply, used) }
        };
        session.complete(read)
    });
    let (calls, mut body) = (calls::in_reply(&json), body);
    if !calls.is_empty() {
        // A stored response repeats its request's tools.
        let offered = FrameworkTools::of(
            &json,
            header_text(&arrival.headers, "user-agent").unwrap_or_default(),
            &session.loaded.policy,
        );
        let notes =
            reply_calls::admit(&session, &calls, &offered, arrival.planting(), None, || false)
                .await
                .notes;
        body = calls::stop_in_reply(body, json, &notes);
    }
    let mut response = mirror(&mut reply, body.into());
    // If the store failed, the hold stands, and the next fetch tries again.
    spent.iter().flatten().for_each(|spent| set_cost(response.headers_mut(), spent));
    Ok(response)
}
