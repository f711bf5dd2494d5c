//! One request of a batch, checked and bounded before it is sent, and its result.

use std::ops::Range;

use parchin::model::{Ending, Used};
use parchin_core::money::prompt::{self, Measure};
use parchin_core::money::reserve::assumed_usage;
use parchin_core::money::{Lifetime, Tier, Usage};
use parchin_core::visible;
use serde_json::{Value, json};

use crate::exchange::ending;
use crate::wire::{Api, Context, Defaults, Reply, Request, label};

/// The provider's limits on one batch.
const MOST_LINES: usize = 50_000;
const MOST_BYTES: usize = 200_000_000;

/// A request that is ready for the input file.
#[derive(Debug)]
pub struct Line {
    /// The line, with its line break.
    pub text: String,
    /// Its model.
    pub model: String,
    /// Its reasoning effort.
    pub effort: Option<String>,
    /// The most that it can use.
    pub worst: Usage,
}

impl Line {
    /// The line for `body`, or what keeps that from being a one-shot request with a bounded cost.
    /// With no `body`, it asks about `input`.
    pub fn new(
        id: &str,
        api: &'static Api,
        body: Option<Value>,
        input: &str,
        defaults: &Defaults,
    ) -> Result<Self, String> {
        let batching = api.batching.ok_or("its API takes no batches")?;
        let mut body = body.unwrap_or_else(|| (batching.body)(input));
        if !body.is_object() {
            return Err("its `body` must be a JSON object".into());
        }
        (batching.fill)(&mut body, defaults);
        if body["model"].is_null() {
            return Err("it names no model; give `--model`".into());
        }
        let is_set = |key: &&str| !body[key].is_null() && body[key] != false;
        let keys = ["stream", "background", "previous_response_id", "conversation", "prompt"];
        if let Some(key) = keys.into_iter().find(is_set) {
            return Err(format!("a one-shot request cannot have `{key}`; take it out"));
        }
        let mut tools = body["tools"].as_array().into_iter().flatten();
        let has_hosted = tools.any(|tool| tool["type"] != "function" && tool["type"] != "custom");
        let request = Request::new(api, bytes::Bytes::new(), body)?;
        let demand = request.demand();
        if has_hosted || demand.hosted.is_some() || request.unmeterable().is_some() {
            return Err(
                "a tool that the provider runs has no bound on its cost; take it out".into()
            );
        }
        let output = demand.output.ok_or("its output cap must be a whole number above 0")?;
        let input = prompt::bound(&request.prompt().0, request.model(), Measure::Count)
            .ok_or("only the provider can count what it refers to; put the text in its place")?;
        let (url, body) = (format!("/v1/{}", api.path), request.body());
        let text =
            format!("{}\n", json!({"custom_id": id, "method": "POST", "url": url, "body": body}));
        if text.len() > MOST_BYTES {
            return Err("it is larger than the 200 MB that a batch may hold".into());
        }
        let output = output.saturating_mul(demand.choices).saturating_mul(demand.passes);
        Ok(Self {
            text,
            model: label(request.model()),
            effort: request.effort().map(label),
            worst: assumed_usage(input.saturating_mul(demand.passes), output, demand.writes),
        })
    }
}

/// The fewest runs of lines with these sizes that each fit one batch.
pub fn split(sizes: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
    let (mut parts, mut bytes) = (Vec::<Range<usize>>::new(), 0);
    for (at, size) in sizes.into_iter().enumerate() {
        match parts.last_mut() {
            Some(part) if part.len() < MOST_LINES && bytes + size <= MOST_BYTES => {
                (part.end, bytes) = (at + 1, bytes + size);
            }
            _ => {
                parts.push(at..at + 1);
                bytes = size;
            }
        }
    }
    parts
}

/// What became of a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The model wrote this.
    Answered(String),
    /// It has no answer, for this reason.
    Failed(String),
    /// The batch ran out of time before it.
    Expired,
    /// The batch was cancelled before it.
    Cancelled,
    /// The results do not mention it.
    Missing,
}

/// The `custom_id` of a line of an output or error file, what became of it, and what it used.
/// `writes` gives the cache lifetime that the request with an id asked for.
pub fn read_result(
    line: &[u8],
    api: &Api,
    writes: impl FnOnce(&str) -> Lifetime,
) -> Option<(String, Outcome, Ending)> {
    let line: Value = serde_json::from_slice(line).ok()?;
    let (id, body) = (line["custom_id"].as_str()?, &line["response"]["body"]);
    let status = line["response"]["status_code"].as_u64().and_then(|code| code.try_into().ok());
    let error = if line["error"].is_null() { &body["error"] } else { &line["error"] };
    let said = || {
        let said = [&error["code"], &error["message"]].into_iter().filter_map(Value::as_str);
        let said = said.map(visible::excerpt).reduce(|code, message| format!("{code}: {message}"));
        said.unwrap_or_else(|| "the provider gave no reason".into())
    };
    if !matches!(status, Some(200..300)) {
        let (outcome, word) = match error["code"].as_str() {
            Some("batch_expired") => (Outcome::Expired, "expired"),
            Some("batch_cancelled") => (Outcome::Cancelled, "cancelled"),
            _ => (Outcome::Failed(said()), "failed"),
        };
        return Some((
            id.into(),
            outcome,
            Ending { status, error: Some(word), ..Ending::default() },
        ));
    }
    let reply =
        Reply::read(api, body, &Context { tier: Some(Tier::BATCH), writes: Some(writes(id)) });
    let outcome = match reply.finish.as_deref() {
        Some("failed") => Outcome::Failed(said()),
        Some("incomplete" | "length" | "content_filter") => {
            let why = body["incomplete_details"]["reason"].as_str().or(reply.finish.as_deref());
            Outcome::Failed(format!("the reply was cut short ({})", label(why.unwrap_or_default())))
        }
        _ => Outcome::Answered((api.batching?.text)(body)),
    };
    let used = reply.bill.clone().map_or_else(Used::Open, Used::Billed);
    Some((id.into(), outcome, Ending { status, ..ending(reply, used) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_split_only_past_a_limit() {
        let lengths = |sizes: Vec<usize>| split(sizes).iter().map(Range::len).collect::<Vec<_>>();
        assert_eq!(lengths(vec![1; 50_000]), [50_000]);
        assert_eq!(lengths(vec![1; 100_001]), [50_000, 50_000, 1]);
        assert_eq!(lengths(vec![100_000_000; 2]), [2]);
        assert_eq!(lengths(vec![100_000_000, 100_000_001, 99_999_999, 1]), [1, 2, 1]);
    }
}
