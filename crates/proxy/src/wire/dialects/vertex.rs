//! Anthropic Messages on Google's Vertex AI. Only the path differs, which names the model.

use parchin_core::money::Bill;
use serde_json::Value;

use super::MESSAGES;
use super::messages::COUNTED_KEYS;
use crate::wire::dialect::{Counting, InPath, Target};
use crate::wire::usage::Read;
use crate::wire::{Api, Context, Request, paths};

pub(super) static VERTEX_MESSAGES: Api = Api {
    path: "rawPredict",
    in_path: Some(InPath { target, check: |_, _| Ok(()) }),
    cache_probe: None,
    counting: Some(Counting { request: count_request, tokens: "input_tokens" }),
    model: None,
    bill,
    is_continuable: false,
    ..MESSAGES
};

pub(super) const MODELS: &str = "/publishers/anthropic/models/";
const COUNTER: &str = "count-tokens";

fn target(path: &str) -> Option<Target> {
    let (model, method) = path.split_once(MODELS)?.1.split_once(':')?;
    // It is the body's `stream` that decides, with either method.
    (matches!(method, "rawPredict" | "streamRawPredict") && model != COUNTER)
        .then(|| Target { model: paths::unescaped(model), is_streamed: None })
}

fn count_request(request: &Request, path: &str) -> (String, Value) {
    let (location, mut body) = (path.split(MODELS).next(), request.members(COUNTED_KEYS));
    body["model"] = request.model().into();
    (format!("{}{MODELS}{COUNTER}:rawPredict", location.unwrap_or_default()), body)
}

/// The bill of a reply from a cloud that resells Anthropic's models.
pub(super) fn bill(reply: &Value, context: &Context) -> Read<Bill> {
    let mut bill = (MESSAGES.bill)(reply, context)?;
    bill.notes.push("a cloud's surcharge for a regional endpoint is not included");
    Ok(bill)
}
