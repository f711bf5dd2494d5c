//! From a request's body to a claim on the budget, by way of its tool results.

use std::sync::Arc;

use axum::http::Method;
use parchin::model::{Claim, ModelRequest, ModelSession, ToolOutput, Unsettled};
use parchin_core::json;
use parchin_core::money::Lifetime;
use parchin_core::money::cache::Kind;
use serde_json::Value;
use tokio::task::block_in_place;

use crate::carry_on::Turn;
use crate::door::Arrival;
use crate::problem::Problem;
use crate::wire::{self, Request};
use crate::{Planting, hosted_tools, service};

const COUNT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

/// Reads a request, has its tool results screened, and makes its claim.
pub(crate) fn prepare(arrival: &Arrival, turn: &Turn) -> Result<(Request, Claim), Problem> {
    let (api, body) = (turn.api, turn.body.clone());
    let text = str::from_utf8(&body).map_err(|_| Problem::invalid("the body is not UTF-8"))?;
    let value = json::parse(text).map_err(|error| Problem::invalid(error.to_string()))?;
    let mut request = Request::at(api, arrival.place(), body, value).map_err(Problem::invalid)?;
    if let Some(terms) = &arrival.terms {
        request.steer(terms.model.as_deref(), terms.effort.as_deref());
    }
    let session = match &turn.session {
        Some(session) => Arc::clone(session),
        None => {
            let (loaded, previous) =
                (Arc::clone(&arrival.loaded), request.asked().previous.map(wire::label));
            let sender = service::sender(arrival.sender.clone(), &request);
            arrival.proxy.guard.model_session(loaded, sender, previous.as_deref())?
        }
    };
    session.followed_reply().inspect(|id| request.continue_from(id));
    (api.answer_calls)(
        &mut request,
        &session.stopped_calls()?,
        "parchin did not let this call run.",
    );
    let call_tokens = hosted_tools::admit(arrival, &session, &mut request)?;
    if arrival.planting().is_some() {
        Planting::refuse_hosted_tools(&request)?;
    }
    if turn.has_our_pager || session.continues_cut_results()? {
        wire::turns::offer_pager(&mut request);
    }
    let mut demand = request.demand();
    demand.hosted.iter_mut().for_each(|hosted| hosted.call_tokens = call_tokens);
    let described = ModelRequest {
        provider: arrival.upstream.name.clone(),
        api: api.path.into(),
        model: wire::label(request.model()),
        streamed: request.asked().is_streamed,
        continues: request.asked().previous.is_some(),
        keeps: api.vendor.keeps(demand.writes.unwrap_or(Lifetime::Short)),
        unmeterable: request.unmeterable().map(|feature| format!("`{}`", wire::label(feature))),
        demand,
    };
    if let (pieces, results) = request.prompt()
        && results.is_empty()
    {
        let claim = session.claim(described, &pieces, Unsettled::default())?;
        drop((pieces, results));
        return Ok((request, claim));
    }
    let claim = block_in_place(|| {
        with_results(&session, &mut request, described, turn.own_results, arrival.planting())
    })?;
    Ok((request, claim))
}

fn with_results(
    session: &Arc<ModelSession>,
    request: &mut Request,
    described: ModelRequest,
    own_results: usize,
    planting: Option<&Planting>,
) -> Result<Claim, Problem> {
    if let Some(planting) = planting.filter(|it| it.is_screened()) {
        planting.plant(session, request, own_results);
    }
    let (pieces, mut results) = request.prompt();
    results.truncate(results.len().saturating_sub(own_results));
    let ends = results.iter().skip(1).map(|next| next.piece).chain([pieces.len()]);
    let outputs = results.iter().zip(ends).map(|(result, end)| ToolOutput {
        call: result.call.to_string(),
        origin: result.origin.clone().map(|call| (call.name, call.arguments)),
        content: wire::content::neutral(result.content),
        failed: result.failed,
        age: result.age,
        tokens_after: pieces[result.piece + 1..end].iter().map(|piece| piece.weight() / 4).sum(),
    });
    let (screened, unsettled) = session.screen_results(&described, outputs.collect())?;
    let mut changes = Vec::new();
    for (result, output) in results.iter().zip(&screened) {
        let restored = output
            .changed
            .as_ref()
            .map(|changed| wire::content::restore(request.api, result.content, changed));
        changes.extend(restored.map(|content| (result.pointer.clone(), content)));
    }
    changes.into_iter().for_each(|(pointer, content)| request.replace(&pointer, content));
    if session.shows_cut_results(&screened)? {
        wire::turns::offer_pager(request);
    }
    if let Some(planting) = planting.filter(|it| !it.is_screened()) {
        planting.plant(session, request, own_results);
    }

    let (mut pieces, results) = request.prompt();
    // parchin's own words are no tool's to account for.
    results.iter().skip(screened.len()).for_each(|own| pieces[own.piece].kind = Kind::User);
    for (result, output) in results.iter().zip(screened) {
        let piece = &mut pieces[result.piece];
        piece.tool = Some(output.tool.into());
        piece.kind = if output.masked { Kind::Masked } else { Kind::Result };
    }
    Ok(session.claim(described, &pieces, unsettled)?)
}

/// Bounds a claim's input with the tokenizer. False if only the provider can count it.
pub(crate) fn measure(request: &Request, claim: &mut Claim) -> Result<bool, Problem> {
    Ok(block_in_place(|| claim.measure(&request.prompt().0))?)
}

/// The provider's count of a request's input, if it gives one.
pub(crate) async fn count(arrival: &Arrival, request: &Request) -> Option<u64> {
    let counting = request.api.counting?;
    let (endpoint, body) = (counting.request)(request, arrival.endpoint());
    let path = format!("{}{endpoint}", arrival.path.strip_suffix(arrival.endpoint())?);
    // A count is never a stream.
    let query = arrival.query.as_deref().filter(|query| *query != "alt=sse");
    let (target, body) = ((&*path, query), Some(body.to_string().into()));
    let mut reply = arrival
        .upstream
        .send(Method::POST, target, arrival.headers.clone(), body, COUNT_TIMEOUT)
        .await
        .ok()?;
    let counted: Value =
        serde_json::from_slice(&arrival.upstream.whole(&mut reply).await.ok()?).ok()?;
    counted[counting.tokens].as_u64().filter(|_| reply.status().is_success())
}
