//! What OpenAI's dialects have in common: the vendor's conventions, tiers, and the form of usage.

use parchin_core::money::reserve::{Demand, Hosted};
use parchin_core::money::{Bill, Lifetime, Tier, Usage};
use serde_json::{Value, json};

use super::openai_usage;
use crate::wire::dialect::{SignIn, has_only_keys_like};
use crate::wire::usage::{self, Read, optional};
use crate::wire::{Context, Request, Vendor, count, fields, hosted, items, kind, turns};

pub(super) static VENDOR: Vendor = Vendor {
    name: "openai",
    main_api: &super::RESPONSES,
    makes: is_openai_model,
    version_header: None,
    // Azure's SDK uses this header.
    key_header: "api-key",
    key_parameter: None,
    needs_key_header: |headers, _| headers.contains_key("api-key"),
    sign_in: SignIn {
        // Its token is a JSON web token, which no API key is.
        is_used: |headers| {
            headers.contains_key("chatgpt-account-id") && has_only_keys_like(headers, "eyJ")
        },
        provider: "chatgpt",
        base_url: Some("https://chatgpt.com/backend-api/codex"),
    },
    is_free: |parts| {
        matches!(
            parts,
            ["responses", "input_tokens"]
                | ["moderations" | "files" | "uploads" | "conversations" | "analytics", ..]
                | ["responses" | "batches", _, "cancel"]
        )
    },
    cache_minutes: [30, 12 * 60],
    error: |status, code, message| json!({"error": error(status, code, message)}),
};

impl Vendor {
    /// Most servers follow OpenAI.
    pub(crate) const DEFAULT: &Self = &VENDOR;
}

/// The `error` member of an error's body.
pub(super) fn error(status: u16, code: &str, message: &str) -> Value {
    let kind = match status {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    json!({"type": kind, "message": message, "param": null, "code": code})
}

pub(super) fn is_openai_model(model: &str) -> bool {
    ["gpt-", "o1", "o3", "o4", "chatgpt", "codex"].iter().any(|family| model.starts_with(family))
        && !model.starts_with("gpt-oss")
}

/// What a request may use, if its output cap is under any of `cap_keys`.
pub(super) fn demand(request: &Request, cap_keys: &[&str]) -> Demand {
    let body = request.body();
    // Some servers read a cap of 0 or -1 as none, and so does this.
    let caps = cap_keys.iter().map(|key| &body[key]).filter(|cap| !cap.is_null());
    let caps: Option<Vec<_>> = caps.map(|cap| count(cap).filter(|cap| *cap > 0)).collect();
    let tier = match body["background_options"]["completion_window"].as_str() {
        Some("2h") if request.asked().is_background => Tier::BACKGROUND_2H,
        Some("8h") if request.asked().is_background => Tier::BACKGROUND_8H,
        _ => body["service_tier"].as_str().map(tier).unwrap_or_default(),
    };
    let hosted = hosted::limited(body).next().map(|_| Hosted {
        calls: count(&body["max_tool_calls"]),
        least_calls: 1,
        ..Hosted::default()
    });
    let cap = caps.and_then(|caps| caps.into_iter().max());
    Demand { tier, hosted, writes: fields::cache_writes(body, true), ..fields::demand(body, cap) }
}

/// The lifetime of cache writes that a reply repeats from its request, or else the one asked for.
pub(super) fn lifetime(reply: &Value, context: &Context) -> Option<Lifetime> {
    match reply["prompt_cache_options"]["ttl"].as_str() {
        Some("30m") => Some(Lifetime::Short),
        Some("12h") => Some(Lifetime::Long),
        _ => context.writes,
    }
}

/// The bill of a reply whose usage has the keys `input` and `output`. Only a model that writes
/// nothing has no `output`. Cache writes that the usage does not split have `lifetime`.
pub(super) fn bill(
    reply: &Value,
    keys: (&str, Option<&str>),
    lifetime: Option<Lifetime>,
    context: &Context,
) -> Read<Bill> {
    let usage = usage::of(reply)?;
    let mut bill = Bill { reported: usage::reported_cost(usage), ..Bill::default() };
    let tokens = openai_usage::tokens(usage, keys, lifetime, &mut bill)?;

    let calls = |name| items(&reply["output"]).iter().filter(move |item| kind(item) == name);
    let mut web_searches = optional(&reply["tool_usage"]["web_search"]["num_requests"])?;
    if reply["tool_usage"]["web_search"].is_null() {
        let is_search = |call: &&Value| matches!(kind(&call["action"]), "" | "search");
        web_searches = calls("web_search_call").filter(is_search).count() as u64;
        bill.notes.extend(
            (web_searches > 0)
                .then_some("web searches were counted from the calls; some may be free"),
        );
    }
    let images = optional(&reply["tool_usage"]["image_gen"]["total_tokens"])?;
    if images > 0 || calls("image_generation_call").next().is_some() {
        bill.notes.push("image generation is not included");
    }
    bill.notes
        .extend(calls("code_interpreter_call").next().map(|_| "container time is not included"));

    let file_searches = calls("file_search_call").count() as u64;
    bill.passes.push((None, Usage { web_searches, file_searches, ..tokens }));
    let named = [
        &reply["service_tier_used"],
        &reply["service_tier"],
        &usage["service_tier"],
        &usage["extra_properties"]["google"]["traffic_type"],
    ];
    let named = named.into_iter().find_map(|name| name.as_str().filter(|name| !name.is_empty()));
    // A batch or background reply names the standard tier, whatever it costs.
    let discounted = [Tier::BATCH, Tier::BACKGROUND_2H, Tier::BACKGROUND_8H];
    bill.tier = match (named.map(tier), &context.tier) {
        (None, Some(asked)) => asked.clone(),
        (Some(named), Some(asked)) if named == Tier::STANDARD && discounted.contains(asked) => {
            asked.clone()
        }
        (named, _) => named.unwrap_or_default(),
    };
    if reply["background"] == true && context.tier.is_none() {
        bill.notes.push("a background reply does not say whether it had a completion window");
    }
    Ok(bill)
}

/// Sets the choice of tool for a request that follows stopped calls.
pub(super) fn choose_again(request: &mut Request, is_last: bool) {
    let (choice, tools) = (&request.body()["tool_choice"], items(&request.body()["tools"]).len());
    if let Some(choice) =
        turns::next_choice(choice.as_str().unwrap_or(kind(choice)), tools, is_last)
    {
        request.replace("/tool_choice", choice.into());
    }
}

/// Sets a member of a batch's request, unless the request has its own.
pub(super) fn fill(body: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value.filter(|_| body[key].is_null()) {
        body[key] = value.into();
    }
}

fn tier(name: &str) -> Tier {
    // Groq and Vertex say `on_demand` for the list price, and Vertex puts it before other tiers too.
    match name.to_ascii_lowercase().trim_start_matches("on_demand_") {
        "on_demand" => Tier::STANDARD,
        "priority" => Tier::FAST,
        name => usage::tier(name),
    }
}
