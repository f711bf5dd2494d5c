//! Anthropic Messages.

use std::collections::BTreeMap;

use parchin_core::money::reserve::{Allowance, Demand, Hosted, LEAST_OUTPUT};
use parchin_core::money::{Bill, Lifetime, Tier, Usage};
use parchin_core::policy::WIRE_PAGER;
use serde_json::{Value, json};

use super::{bedrock, openai, vertex};
use crate::wire::calls::{Notes, distinct, merge};
use crate::wire::dialect::{
    Calls, Counting, Events, Metadata, Position, Resume, Rewrite, SignIn, Stream, Turns,
    has_only_keys_like,
};
use crate::wire::pieces::Pieces;
use crate::wire::stream::{Meter, append, text_bytes};
use crate::wire::turns::{next_choice, without_nulls};
use crate::wire::usage::{self, Read, optional, required};
use crate::wire::{
    Api, Context, Framing, Next, Request, ToolCall, Vendor, count, fields, hosted, index, items,
    items_mut, kind, label,
};

/// Anthropic Messages.
pub static MESSAGES: Api = Api {
    path: "messages",
    in_path: None,
    framing: Framing::Events,
    vendor: &VENDOR,
    batching: None,
    cache_probe: Some(cache_probe),
    counting: Some(Counting {
        request: |request, _| ("messages/count_tokens".into(), request.members(COUNTED_KEYS)),
        tokens: "input_tokens",
    }),
    has_flex: false,

    asked: fields::asked,
    prompt: |body| Pieces::new(body, Some(TOOL_PREAMBLE_TOKENS)).with_messages().finish(),
    opening_message: fields::opening_message,
    closing_prompt: fields::closing_prompt,
    demand,
    unmeterable,
    hosted_tools: hosted::names,
    needs_hosted: hosted::is_forced,

    withhold: hosted::withhold,
    keep_to,
    ask_for_usage: |_| false,
    answer_calls: |_, _, _| {},
    model: Some("/model"),
    effort: Some("/output_config/effort"),
    text_part: "text",
    text_key: None,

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
        name: "messages",
        word: "tool_use",
        streams_replies: false,
        in_reply: calls,
        stop_in_reply,
        begins: begins_call,
        in_stream: streamed_calls,
        stop_in_stream,
        turns: Some(&Turns {
            whole,
            follow,
            tool: |it| json!({"name": it["name"], "description": it["description"], "input_schema": it["parameters"]}),
            join,
            resume,
            usage: &[("/usage", "/usage")],
        }),
    }),
};

static VENDOR: Vendor = Vendor {
    name: "anthropic",
    main_api: &MESSAGES,
    makes: |model| model.contains("claude"),
    version_header: Some(("anthropic-version", BEARER_VERSION)),
    key_header: "x-api-key",
    key_parameter: None,
    needs_key_header: |headers, endpoint| {
        let is_at_cloud =
            endpoint.starts_with(bedrock::MODELS) || endpoint.contains(vertex::MODELS);
        let version = headers.get("anthropic-version").and_then(|version| version.to_str().ok());
        !is_at_cloud
            && version.is_some_and(|version| !version.is_empty() && version < BEARER_VERSION)
    },
    sign_in: SignIn {
        is_used: |headers| has_only_keys_like(headers, "sk-ant-oat"),
        provider: "anthropic",
        base_url: None,
    },
    is_free: |parts| {
        matches!(
            parts,
            ["messages", "count_tokens"]
                | ["messages", "batches", _, "cancel"]
                | ["model", _, "count-tokens"]
                | [.., "anthropic", "models", "count-tokens:rawpredict"]
        )
    },
    cache_minutes: [5, 60],
    error: |status, code, message| json!({"type": "error", "error": openai::error(status, code, message), "request_id": null}),
};

pub(super) const COUNTED_KEYS: &[&str] =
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
    let tools = hosted::located(request.body()).filter(|(_, tool)| takes_max_uses(tool));
    let tools: Vec<_> = tools.map(|(at, tool)| (at, count(&tool["max_uses"]))).collect();
    let each = (calls / tools.len().max(1) as u64).max(1);
    for (at, _) in tools.into_iter().filter(|(_, own)| own.is_none_or(|own| own > each)) {
        request.replace(&format!("{at}/max_uses"), each.into());
    }
}

fn is_reply(reply: &Value) -> bool {
    let has = |key| reply["usage"].get(key).is_some();
    kind(reply) == "message" || has("cache_read_input_tokens") || has("cache_creation_input_tokens")
}

fn bill(reply: &Value, context: &Context) -> Read<Bill> {
    let (usage, mut bill) = (usage::of(reply)?, Bill::default());
    bill.reported = usage::reported_cost(usage);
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
            update_usage(&mut meter.reply["usage"], &event["usage"]);
            meter.is_counted |= !event["usage"]["output_tokens"].is_null();
        }
        "message_stop" => return Next::Last,
        _ => {}
    }
    Next::Part
}

fn begins_call(event: &Value) -> bool {
    let mut blocks = items(&event["message"]["content"]).iter().chain([&event["content_block"]]);
    blocks.any(|block| kind(block) == "tool_use")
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

fn whole(events: Events) -> Value {
    let (mut reply, mut blocks, mut inputs) =
        (json!({}), BTreeMap::new(), BTreeMap::<_, String>::new());
    for mut event in events {
        let at = index(&event);
        match kind(&event) {
            "message_start" if event["message"].is_object() => reply = event["message"].take(),
            "message_delta" => update_usage(&mut reply["usage"], &event["usage"]),
            "content_block_start" if event["content_block"].is_object() => {
                blocks.insert(at, event["content_block"].take());
            }
            "content_block_delta" if let Some(block) = blocks.get_mut(&at) => match &event["delta"]
            {
                delta if let Some(text) = delta["partial_json"].as_str() => {
                    inputs.entry(at).or_default().push_str(text);
                }
                delta if kind(delta) == "citations_delta" => {
                    append(&mut block["citations"], delta["citation"].clone());
                }
                delta @ Value::Object(_) => merge(block, delta),
                _ => {}
            },
            _ => {}
        }
    }
    for (at, block) in blocks {
        let input = inputs.get(&at).and_then(|text| parchin_core::json::parse(text).ok());
        let mut block: Value = block;
        input.into_iter().for_each(|input| block["input"] = input);
        append(&mut reply["content"], block);
    }
    reply
}

fn follow(request: &mut Request, reply: &Value, notes: &Notes, is_last: bool) -> bool {
    let result = |call: ToolCall| {
        let (note, is_error) = (notes.get(&call.id), call.name != WIRE_PAGER);
        json!({"type": "tool_result", "tool_use_id": call.id, "content": note, "is_error": is_error})
    };
    let results: Vec<_> = calls(reply).into_iter().map(result).collect();
    if results.is_empty() {
        return false;
    }
    let results = json!({"role": "user", "content": results});
    if request.body()["thread"].is_object() {
        // A thread has the reply already, and can be continued only from its end.
        request.replace("/thread", json!({"type": "continue", "previous_message_id": reply["id"]}));
        request.replace("/messages", json!([results]));
    } else {
        let blocks = items(&reply["content"]).iter().filter(|block| block["text"] != "");
        let mut blocks: Vec<_> = blocks.map(without_nulls).collect();
        for block in
            blocks.iter_mut().filter(|it| kind(it) == "tool_use" && !it["input"].is_object())
        {
            block["input"] = json!({});
        }
        let said = json!({"role": "assistant", "content": blocks});
        let history = items(&request.body()["messages"]).iter().cloned();
        request.replace("/messages", history.chain([said, results]).collect());
    }
    let (choice, tools) = (&request.body()["tool_choice"], items(&request.body()["tools"]).len());
    if let Some(next) = next_choice(kind(choice), tools, is_last) {
        let mut next = json!({"type": next});
        if choice["disable_parallel_tool_use"] == true && kind(&next) == "auto" {
            next["disable_parallel_tool_use"] = true.into();
        }
        request.replace("/tool_choice", next);
    }
    true
}

/// A thinking block is signed for the messages before it, and is refused in any other conversation. The client's
/// history will lack the stopped calls, so it may have only the thinking that came before those.
fn is_thinking(block: &Value) -> bool {
    matches!(kind(block), "thinking" | "redacted_thinking")
}

fn join(first: &Value, last: &mut Value) {
    if let Some(Value::Array(blocks)) = last.get_mut("content") {
        blocks.retain(|block| !is_thinking(block));
        blocks
            .splice(..0, items(&first["content"]).iter().take_while(|it| is_thinking(it)).cloned());
    }
}

fn resume(shown: &[Value], _: Vec<Value>) -> Resume {
    let count = |name| shown.iter().filter(|event| kind(event) == name).count();
    let (has_begun, earlier_blocks) = (count("message_start") > 0, count("content_block_start"));
    // The new index of each block that the client gets, and the usage so far.
    let (mut places, mut usage) = (BTreeMap::new(), Value::Null);
    Box::new(move |mut event| {
        match kind(&event) {
            "message_start" if has_begun => {
                usage = event["message"]["usage"].clone();
                return Vec::new();
            }
            "message_delta" => {
                update_usage(&mut usage, &event["usage"]);
                event["usage"] = usage.clone();
            }
            name if name.starts_with("content_block_") => {
                if name == "content_block_start" && !is_thinking(&event["content_block"]) {
                    places.insert(index(&event), earlier_blocks + places.len());
                }
                let Some(&place) = places.get(&index(&event)) else { return Vec::new() };
                event["index"] = place.into();
            }
            _ => {}
        }
        vec![event]
    })
}

/// The counts of a `message_delta` are running totals, and a field that they lack keeps its first value.
fn update_usage(usage: &mut Value, counts: &Value) {
    if !usage.is_object() {
        *usage = json!({});
    }
    let counts = counts.as_object().into_iter().flatten().filter(|(_, count)| !count.is_null());
    counts.for_each(|(key, count)| usage[key] = count.clone());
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
