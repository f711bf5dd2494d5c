//! The fields of a request that OpenAI's and Anthropic's APIs write alike.
//!
//! Compatible servers take many of one API's fields in another, so whatever bears on cost is read
//! here for all of them.

use parchin_core::money::Lifetime;
use parchin_core::money::reserve::{Demand, LEAST_OUTPUT};
use serde_json::Value;

use super::dialect::Asked;
use super::{Request, count, items, kind, pieces};

/// Anthropic accepts no smaller budget for thinking, and wants the output cap above it.
const LEAST_THINKING: u64 = 1_024;

/// Where a request names the reply that it continues.
pub(super) const PREVIOUS: [&str; 2] = ["/previous_response_id", "/thread/previous_message_id"];

pub(super) fn asked(body: &Value) -> Asked<'_> {
    Asked {
        model: body["model"].as_str().unwrap_or_default(),
        is_streamed: body["stream"] == true,
        is_background: body["background"] == true,
        previous: PREVIOUS.into_iter().find_map(|pointer| body.pointer(pointer)?.as_str()),
    }
}

/// The output that a request with this `cap` may use. The dialect adds the tier, the cache writes
/// and the provider-run tools.
pub(super) fn demand(body: &Value, cap: Option<u64>) -> Demand {
    let management = &body["context_management"];
    let mut edits = items(management).iter().chain(items(&management["edits"]));
    let thinks = count(&body["thinking"]["budget_tokens"]).is_some();
    Demand {
        output: if body["prompt_cache_options"]["prewarm"] == true { Some(0) } else { cap },
        least_output: if thinks { LEAST_THINKING + 1 } else { LEAST_OUTPUT },
        choices: count(&body["n"]).unwrap_or(1).max(1),
        passes: 1 + u64::from(edits.any(|edit| kind(edit).starts_with("compact"))),
        ..Demand::default()
    }
}

/// Writes `cap` under each of `keys`, and keeps the budget for thinking below it.
pub(super) fn cap_output(request: &mut Request, keys: &[&str], cap: Option<u64>) {
    let Some(cap) = cap else { return };
    keys.iter().for_each(|key| request.replace(&format!("/{key}"), cap.into()));
    if count(&request.body()["thinking"]["budget_tokens"]).is_some_and(|budget| budget >= cap) {
        request.replace("/thinking/budget_tokens", (cap / 2).max(LEAST_THINKING).into());
    }
}

/// The longest lifetime of a request's cache markers. `is_automatic` says that the provider also
/// caches without a marker, unless it is told not to.
pub(super) fn cache_writes(body: &Value, is_automatic: bool) -> Option<Lifetime> {
    let options = &body["prompt_cache_options"];
    let mut markers = Vec::new();
    pieces::markers(body, &mut markers);
    if is_automatic && options["mode"] != "explicit" {
        markers.push(options);
    }
    let lifetime = |marker: &Value| match marker["ttl"].as_str().or(options["ttl"].as_str()) {
        Some("1h" | "12h") => Lifetime::Long,
        _ => Lifetime::Short,
    };
    markers.into_iter().map(lifetime).max()
}

/// The messages and other items of a request, in order.
pub(super) fn history(body: &Value) -> impl Iterator<Item = &Value> {
    items(&body["input"]).iter().chain(items(&body["messages"]))
}

pub(super) fn opening_message(request: &Request) -> Option<String> {
    let body = request.body();
    let is_fresh =
        |item: &Value| matches!(item["role"].as_str(), Some("user" | "system" | "developer"));
    if request.asked().previous.is_some()
        || !body["conversation"].is_null()
        || !history(body).all(is_fresh)
    {
        return None;
    }
    let content = history(body)
        .find(|item| item["role"] == "user")
        .map_or(&body["input"], |item| &item["content"]);
    let parts = items(content).iter().filter_map(|part| part["text"].as_str());
    Some(content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n"))
}

pub(super) fn closing_prompt(body: &Value) -> Option<String> {
    let content = match history(body).last() {
        Some(last) if last["role"] == "user" => &last["content"],
        Some(_) => return None,
        None => &body["input"],
    };
    let parts = items(content);
    if items(&body["tools"]).is_empty() || parts.iter().any(|part| kind(part) == "tool_result") {
        return None;
    }
    // Agents put what they add to a prompt in parts of its own, between tags.
    let mut texts = parts.iter().filter_map(|part| part["text"].as_str());
    content.as_str().or_else(|| texts.find(|text| !text.starts_with('<'))).map(String::from)
}
