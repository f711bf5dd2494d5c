//! The endpoints at which OpenAI runs Codex's tools for searching the web and for making images.
//!
//! The hooks judge each call and screen its result, so this only meters it. Neither endpoint takes a limit
//! on what it uses, so a hold rests on the figures below, and every cost is an estimate.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::{Method, header};
use axum::response::Response;
use jiff::SignedDuration;
use parchin::model::{Ending, ModelAdmission, ModelRequest, Unsettled, Used};
use parchin_core::money::reserve::{Demand, Hosted};
use parchin_core::money::{Bill, Tier, Usage};
use parchin_core::policy::WEB_SEARCH;
use parchin_http::header_text;
use serde_json::Value;
use tokio::task::block_in_place;

use crate::door::Arrival;
use crate::exchange::{mirror, read_json, set_cost};
use crate::problem::Problem;
use crate::upstream::SILENCE;
use crate::{body, hosted_tools, wire};

/// The tokens that are held for an image that is made, and for one that is given.
const MADE_IMAGE: u64 = 32_000;
const GIVEN_IMAGE: u64 = 12_000;
/// The price table has one rate for input, which is that of text. An image's is at most this many times it.
const IMAGE_RATE: u64 = 2;

/// One of the endpoints.
#[derive(Clone, Copy)]
pub(crate) enum Endpoint {
    Search,
    Images,
}

impl Endpoint {
    /// The one that a coding agent's request is for. Other clients send forms and streams, which are not read.
    pub fn of(arrival: &Arrival) -> Option<Self> {
        let endpoint = match &*arrival.path {
            "alpha/search" => Self::Search,
            "images/generations" | "images/edits" => Self::Images,
            _ => return None,
        };
        let is_json = header_text(&arrival.headers, "content-type")
            .is_some_and(|kind| kind.starts_with("application/json"));
        (arrival.method == Method::POST && is_json && arrival.sender.may_have_hooks)
            .then_some(endpoint)
    }

    /// Sends a request if the budgets allow it, and charges for it.
    pub async fn pass(self, arrival: &mut Arrival, body: Body) -> Result<Response, Problem> {
        let body = body::read(&arrival.headers, body).await?;
        arrival.headers.remove(header::CONTENT_ENCODING);
        arrival.headers.remove(header::CONTENT_LENGTH);
        let (Arrival { proxy, upstream, headers, .. }, asked) = (&*arrival, read_json(&body));
        let (model, demand) = (asked["model"].as_str(), self.demand(&asked));
        let model = model.filter(|model| model.len() <= 256).ok_or_else(|| {
            Problem::invalid("the body must be a JSON object whose `model` names a model")
        })?;
        let input = demand.input;
        let request = ModelRequest {
            provider: upstream.name.clone(),
            api: arrival.path.clone(),
            model: wire::label(model),
            streamed: false,
            continues: false,
            unmeterable: None,
            demand,
            keeps: SignedDuration::ZERO,
        };
        let mut claim = arrival.session(None)?.claim(request, &[], Unsettled::default())?;
        claim.counted(input);
        let (claim, started) = (Arc::new(claim), Instant::now());
        let hold = match proxy.budgets.admit(&claim).await? {
            ModelAdmission::Held(hold) => hold,
            ModelAdmission::Refused(decision) => return Err(Problem::refused(&decision)),
            ModelAdmission::Delayed(_) | ModelAdmission::Outdated => {
                return Err(Problem::unavailable("the budget gave no answer"));
            }
        };
        if hold.allowance().hosted_calls == Some(0) {
            proxy.budgets.settle(*hold, Ending::unsent("budget")).await;
            let refusal = block_in_place(|| claim.session().withhold_for_budget(WEB_SEARCH))?;
            return Err(hosted_tools::refused(WEB_SEARCH, &refusal));
        }

        let (target, body) = ((&*arrival.path, arrival.query.as_deref()), Some(body.into()));
        let sent = match upstream.send(Method::POST, target, headers.clone(), body, SILENCE).await {
            Ok(mut reply) => upstream.whole(&mut reply).await.map(|body| (reply, body)),
            Err(failure) => Err(failure),
        };
        let used = match &sent {
            Ok((reply, body)) if reply.status().is_success() => self.used(&asked, body),
            Err(failure) if failure.was_sent => {
                Used::Open("the provider did not answer, and may have billed the request")
            }
            Ok(_) | Err(_) => Used::Nothing,
        };
        let ending = Ending {
            used,
            status: sent.as_ref().ok().map(|(reply, _)| reply.status().as_u16()),
            error: sent.as_ref().err().map(|failure| failure.kind),
            took: started.elapsed(),
            ..Ending::default()
        };
        let spent = proxy.budgets.settle(*hold, ending).await;
        let (mut reply, body) = sent.map_err(|failure| failure.problem)?;
        let mut response = mirror(&mut reply, body.into());
        spent.iter().for_each(|spent| set_cost(response.headers_mut(), spent));
        Ok(response)
    }

    fn demand(self, asked: &Value) -> Demand {
        match self {
            Self::Search => {
                let least_calls = searches(asked);
                let (calls, call_tokens) = (Some(least_calls), Some(0));
                let hosted = Hosted { calls, least_calls, rereads: false, call_tokens };
                Demand { output: Some(0), hosted: Some(hosted), ..Demand::default() }
            }
            Self::Images => {
                let given = asked["images"].as_array().map_or(0, Vec::len) as u64;
                let prompt = asked["prompt"].as_str().map_or(0, str::len) as u64;
                Demand {
                    input: prompt + given * GIVEN_IMAGE * IMAGE_RATE,
                    output: Some(MADE_IMAGE),
                    least_output: MADE_IMAGE,
                    choices: asked["n"].as_u64().unwrap_or(1).max(1),
                    ..Demand::default()
                }
            }
        }
    }

    fn used(self, asked: &Value, reply: &[u8]) -> Used {
        let (usage, note) = match self {
            Self::Search => (
                Usage { web_searches: searches(asked), ..Usage::default() },
                "this endpoint reports no usage, so each query counts as one web search",
            ),
            Self::Images => {
                let Some(usage) = image_usage(&read_json(reply)["usage"]) else {
                    return Used::Open("the reply gave no usage");
                };
                (usage, "the tokens of a given image count double, since they cost more than text")
            }
        };
        Used::Billed(Bill { notes: vec![note], ..Bill::new(usage, Tier::STANDARD) })
    }
}

/// How many queries a search has. One that only opens or scrolls a page counts as one.
fn searches(asked: &Value) -> u64 {
    let commands = asked["commands"].as_object().into_iter().flatten();
    let lists = commands.filter(|(name, _)| name.ends_with("_query"));
    lists.filter_map(|(_, list)| list.as_array()).map(|list| list.len() as u64).sum::<u64>().max(1)
}

fn image_usage(usage: &Value) -> Option<Usage> {
    let count = |value: &Value| u32::try_from(value.as_u64()?).ok().map(u64::from);
    let given = count(&usage["input_tokens_details"]["image_tokens"]).unwrap_or(0);
    Some(Usage {
        input: count(&usage["input_tokens"])? + given * (IMAGE_RATE - 1),
        output: count(&usage["output_tokens"])?,
        ..Usage::default()
    })
}
