//! Anthropic Messages.

use std::collections::BTreeMap;

use parchin_core::money::reserve::{Allowance, Demand, Hosted, LEAST_OUTPUT};
use parchin_core::money::{Bill, Lifetime, Tier, Usage};
use serde_json::{Value, json};

use super::openai;
use crate::wire::calls::{Notes, distinct, merge};
use crate::wire::dialect::{
    Calls, Events, Metadata, Position, Rewrite, SignIn, Stream, has_only_keys_like,
};
use crate::wire::pieces::Pieces;
use crate::wire::stream::{Meter, append, text_bytes};
use crate::wire::usage::{self, Read, optional, required};
use crate::wire::{
    Api, Context, Next, Request, ToolCall, Vendor, count, fields, hosted, index, items, items_mut,
    kind, label,
};

/// Anthropic Messages.
pub static MESSAGES: Api = Api {
    path: "messages",
    vendor: &VENDOR,
    batching: None,
    cache_probe: Some(cache_probe),
    counting: Some(("messages/count_tokens", COUNTED_KEYS)),
    has_flex: false,

    asked: fields::asked,
    prompt: |body| Pieces::new(body, Some(TOOL_PREAMBLE_TOKENS)).with_messages().finish(),
    opening_message: fields::opening_message,
    demand,
    unmeterable,
    hosted_tools: hosted::names,

    withhold: hosted::withhold,
    keep_to,
    ask_for_usage: |_| false,
    answer_calls: |_, _, _| {},
    model: Some("/model"),
    effort: Some("/output_config/effort"),
    text_part: "text",

    is_reply,
    metadata: Metadata {
        id: "/id",
        model: "/model",
        created: "/created_at",
        finish: "/stop_reason",
    },
    bill,
    is_continuable: true,
    is_stored_at: |_| false,
    stream: Some(&Stream { position, gather }),
    calls: Some(&Calls {
        word: "tool_use",
        in_reply: calls,
        stop_in_reply,
        begins: begins_call,
        in_stream: streamed_calls,
        stop_in_stream,
    }),
};

static VENDOR: Vendor = Vendor {
    name: "anthropic",
    main_api: &MESSAGES,
    makes: |model| model.contains("claude"),
    version_header: Some(("anthropic-version", BEARER_VERSION)),
    key_header: "x-api-key",
    needs_key_header: |headers| {
        let version = headers.get("anthropic-version").and_then(|version| version.to_str().ok());
        version.is_some_and(|version| !version.is_empty() && version < BEARER_VERSION)
    },
    sign_in: SignIn {
        is_used: |headers| has_only_keys_like(headers, "sk-ant-oat"),
        provider: "anthropic",
        base_url: None,
    },
    is_free: |parts| {
        matches!(parts, ["messages", "count_tokens"] | ["messages", "batches", _, "cancel"])
    },
    cache_minutes: [5, 60],
    error: |status, code, message| json!({"type": "error", "error": openai::error(status, code, message), "request_id": null}),
};

const COUNTED_KEYS: &[&str] =
    &["messages", "system", "thinking", "output_config", "thread", "model", "tools", "tool_choice"];
/// From this version on, Anthropic takes its key as a bearer token.
const BEARER_VERSION: &str = "2026-10-21";
/// The most tokens that Anthropic adds to a prompt to explain tools.
const TOOL_PREAMBLE_TOKENS: u64 = 800;

fn demand(request: &Request) -> Demand {
    let body = request.body();
    let limits: Vec<_> = hosted::limited(body).map(|tool| count(&tool["max_uses"])).collect();
    let hosted = (!limits.is_empty()).then(|| Hosted {
        calls: limits.iter().try_fold(0u64, |sum, uses| Some(sum.saturating_add((*uses)?))),
        least_calls: limits.len() as u64,
        rereads: true,
        call_tokens: None,
    });
    Demand {
        tier: if body["speed"] == "fast" { Tier::FAST } else { Tier::STANDARD },
        writes: fields::cache_writes(body, false),
        hosted,
        ..fields::demand(body, count(&body["max_tokens"]))
    }
}

fn unmeterable(body: &Value) -> Option<&str> {
    // Anthropic has no limit on the calls to an MCP server.
    hosted::unmeterable(body).or_else(|| hosted::names(body).contains("mcp").then_some("mcp"))
}

fn keep_to(request: &mut Request, allowance: &Allowance) {
    fields::cap_output(request, &["max_tokens"], allowance.output);
    let Some(calls @ 1..) = allowance.hosted_calls else { return };
    let tools =
        items(&request.body()["tools"]).iter().enumerate().filter(|(_, tool)| takes_max_uses(tool));
    let tools: Vec<_> = tools.map(|(at, tool)| (at, count(&tool["max_uses"]))).collect();
    let each = (calls / tools.len().max(1) as u64).max(1);
    for (at, _) in tools.into_iter().filter(|(_, own)| own.is_none_or(|own| own > each)) {
        request.replace(&format!("/tools/{at}/max_uses"), each.into());
    }
}

fn is_reply(reply: &Value) -> bool {
    let has = |key| reply["usage"].get(key).is_some();
    kind(reply) == "message" || has("cache_read_input_tokens") || has("cache_creation_input_tokens")
}

fn bill(reply: &Value, context: &Context) -> Read<Bill> {
    let (usage, mut bill) = (usage::of(reply)?, Bill::default());
    let iterations = items(&usage["iterations"]);
    // The totals leave out compaction and advisors, and they cannot tell one model from another.
    if !iterations.iter().any(|pass| matches!(kind(pass), "message" | "fallback_message")) {
        let pass = read_pass(usage, context.writes, &mut bill)?;
        bill.passes.push((None, pass));
    }
    let only_long = usage["cache_creation"]["ephemeral_5m_input_tokens"] == 0
        && usage["cache_creation"]["ephemeral_1h_input_tokens"] != 0;
    for pass in iterations {
        let model = pass["model"].as_str().map(label);
        let pass = read_pass(
            pass,
            if only_long { Some(Lifetime::Long) } else { context.writes },
            &mut bill,
        )?;
        bill.passes.push((model, pass));
    }
    if let Some((_, last)) = bill.passes.last_mut() {
        last.web_searches = optional(&usage["server_tool_use"]["web_search_requests"])?;
        last.reasoning = optional(&usage["output_tokens_details"]["thinking_tokens"])?;
    }
    bill.tier = match (usage["speed"].as_str(), usage["service_tier"].as_str(), &context.tier) {
        (_, _, Some(asked)) if *asked == Tier::BATCH => Tier::BATCH,
        (Some("fast"), ..) => Tier::FAST,
        (None, None | Some("standard"), Some(asked)) => asked.clone(),
        (_, named, _) => named.map(usage::tier).unwrap_or_default(),
    };
    if usage["inference_geo"]
        .as_str()
        .is_some_and(|geo| !matches!(geo, "" | "global" | "not_available"))
    {
        bill.notes.push("a regional surcharge is not included");
    }
    Ok(bill)
}

fn calls(reply: &Value) -> Vec<ToolCall> {
    ToolCall::all_in(reply).collect()
}

fn stop_in_reply(reply: &mut Value, notes: &Notes) {
    for block in items_mut(reply, "content") {
        if let Some(note) = notes
            .get(block["id"].as_str().unwrap_or_default())
            .filter(|_| kind(block) == "tool_use")
        {
            *block = json!({"type": "text", "text": note});
        }
    }
    if reply["stop_reason"] == "tool_use"
        && !items(&reply["content"]).iter().any(|block| kind(block) == "tool_use")
    {
        reply["stop_reason"] = "end_turn".into();
    }
}

fn position(event: &Value) -> Option<Position> {
    (kind(event) == "message_start").then_some(Position::First)
}

fn gather(meter: &mut Meter, mut event: Value) -> Next {
    match kind(&event) {
        "message_start" if event["message"].is_object() => meter.reply = event["message"].take(),
        "content_block_start" if kind(&event["content_block"]) == "tool_use" => {
            append(&mut meter.reply["content"], event["content_block"].take());
        }
        "content_block_delta" => meter.output_bytes += text_bytes(&event["delta"]),
        "message_delta" => {
            meter.reply["stop_reason"] = event["delta"]["stop_reason"].clone();
            if !meter.reply["usage"].is_object() {
                meter.reply["usage"] = json!({});
            }
            // These counts are running totals, and a field that they lack keeps its first value.
            let counts = event["usage"].as_object().into_iter().flatten();
            for (key, count) in counts.filter(|(_, count)| !count.is_null()) {
                meter.reply["usage"][key] = count.clone();
                meter.is_counted |= key == "output_tokens";
            }
        }
        "message_stop" => return Next::Last,
        _ => {}
    }
    Next::Part
}

fn begins_call(event: &Value) -> bool {
    kind(&event["content_block"]) == "tool_use" || !calls(&event["message"]).is_empty()
}

fn streamed_calls(events: Events) -> Vec<ToolCall> {
    let (mut whole, mut blocks) = (Vec::new(), BTreeMap::new());
    for event in events {
        whole.extend(calls(&event["message"]));
        if kind(&event["content_block"]) == "tool_use" {
            blocks.insert(index(&event), event["content_block"].clone());
        } else if let Some(call) = blocks.get_mut(&index(&event))
            && let Some(text) = event["delta"]["partial_json"].as_str().filter(|it| !it.is_empty())
        {
            merge(call, &json!({"arguments": text}));
        }
    }
    distinct(whole.into_iter()).into_iter().chain(blocks.values().map(ToolCall::read)).collect()
}

fn stop_in_stream(notes: &Notes) -> Rewrite<'_> {
    // For each call seen so far, by its index: whether it is stopped.
    let mut places = BTreeMap::new();
    Box::new(move |mut event| {
        let (at, block) = (index(&event), &event["content_block"]);
        if kind(block) == "tool_use" {
            let note = notes.get(block["id"].as_str().unwrap_or_default());
            places.insert(at, note.is_some());
            if let Some(note) = note {
                return vec![
                    json!({"type": "content_block_start", "index": at, "content_block": {"type": "text", "text": ""}}),
                    json!({"type": "content_block_delta", "index": at, "delta": {"type": "text_delta", "text": note}}),
                ];
            }
        }
        if kind(&event) == "content_block_delta" && places.get(&at) == Some(&true) {
            return Vec::new();
        }
        if let Some(message) = event.get_mut("message") {
            stop_in_reply(message, notes);
        }
        if event["delta"]["stop_reason"] == "tool_use" && places.values().all(|stopped| *stopped) {
            event["delta"]["stop_reason"] = "end_turn".into();
        }
        vec![event]
    })
}

fn read_pass(usage: &Value, lifetime: Option<Lifetime>, bill: &mut Bill) -> Read<Usage> {
    let split = &usage["cache_creation"];
    let parts = [&split["ephemeral_5m_input_tokens"], &split["ephemeral_1h_input_tokens"]];
    let (cache_write, cache_write_long) =
        usage::writes(&usage["cache_creation_input_tokens"], parts, lifetime, bill)?;
    Ok(Usage {
        input: required(&usage["input_tokens"])?,
        cache_read: optional(&usage["cache_read_input_tokens"])?,
        cache_write,
        cache_write_long,
        output: required(&usage["output_tokens"])?,
        ..Usage::default()
    })
}

fn takes_max_uses(tool: &Value) -> bool {
    kind(tool).starts_with("web_search") || kind(tool).starts_with("web_fetch")
}

fn cache_probe(model: &str, prefix: &str, is_long: bool, question: &str) -> Value {
    let marker = json!({"type": "ephemeral", "ttl": if is_long { "1h" } else { "5m" }});
    let system = json!([{"type": "text", "text": prefix, "cache_control": marker}]);
    json!({"model": model, "max_tokens": LEAST_OUTPUT, "system": system,
        "messages": [{"role": "user", "content": question}]})
}
