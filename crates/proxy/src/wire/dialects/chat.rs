//! OpenAI Chat Completions.

use std::collections::BTreeMap;

use parchin_core::money::reserve::{Allowance, Demand, Hosted, LEAST_OUTPUT};
use parchin_core::money::{Bill, Lifetime};
use serde_json::{Value, json};

use super::openai;
use crate::wire::calls::{Notes, merge};
use crate::wire::dialect::{Calls, Events, Metadata, Position, Resume, Rewrite, Stream, Turns};
use crate::wire::pieces::Pieces;
use crate::wire::stream::{Meter, append, text_bytes};
use crate::wire::turns::{mend_arguments, without_nulls};
use crate::wire::usage::Read;
use crate::wire::{
    Api, Batching, Context, Defaults, Framing, Next, Request, ToolCall, fields, hosted, images,
    index, items, items_mut,
};

/// OpenAI Chat Completions.
pub static CHAT: Api = Api {
    path: "chat/completions",
    in_path: None,
    framing: Framing::Events,
    vendor: &openai::VENDOR,
    batching: Some(Batching {
        body: |input| json!({"messages": [{"role": "user", "content": input}]}),
        fill,
        text: |reply| reply["choices"][0]["message"]["content"].as_str().unwrap_or("").into(),
    }),
    cache_probe: Some(cache_probe),
    counting: None,
    has_flex: true,

    asked: fields::asked,
    prompt: |body| Pieces::new(body, None).with_messages().finish(),
    opening_message: fields::opening_message,
    closing_prompt: fields::closing_prompt,
    demand,
    unmeterable: hosted::unmeterable,
    hosted_tools: hosted::names,
    needs_hosted: hosted::is_forced,

    withhold: hosted::withhold,
    keep_to,
    ask_for_usage,
    answer_calls: |_, _, _| {},
    model: Some("/model"),
    effort: Some("/reasoning_effort"),
    text_part: "text",
    text_key: None,

    is_reply,
    metadata: Metadata {
        id: "/id",
        model: "/model",
        created: "/created",
        finish: "/choices/0/finish_reason",
    },
    bill,
    is_continuable: false,
    is_stored_at: |_| false,
    stream: Some(&Stream { position, gather }),
    calls: Some(&Calls {
        name: "chat",
        word: "_call",
        streams_replies: false,
        in_reply: calls,
        stop_in_reply,
        begins: begins_call,
        in_stream: streamed_calls,
        stop_in_stream,
        turns: Some(&Turns {
            whole,
            follow,
            tool: |function| json!({"type": "function", "function": function}),
            join: |_, _| {},
            resume,
            usage: &[("/usage", "/usage")],
        }),
    }),
};

/// Compatible servers know the second, older name, which OpenAI's newer models refuse.
const CAP_KEYS: [&str; 2] = ["max_completion_tokens", "max_tokens"];

fn demand(request: &Request) -> Demand {
    let mut demand = openai::demand(request, &CAP_KEYS);
    if !request.body()["web_search_options"].is_null() {
        demand.hosted = Some(Hosted { calls: Some(1), least_calls: 1, ..Hosted::default() });
    }
    demand
}

fn keep_to(request: &mut Request, allowance: &Allowance) {
    let mut keys: Vec<_> =
        CAP_KEYS.into_iter().filter(|key| !request.body()[key].is_null()).collect();
    if keys.is_empty() {
        let [newer, older] = CAP_KEYS;
        keys.push(if openai::is_openai_model(request.model()) { newer } else { older });
    }
    fields::cap_output(request, &keys, allowance.output);
    if allowance.is_bound {
        bound_images(request);
    }
}

fn ask_for_usage(request: &mut Request) -> bool {
    let options = &request.body()["stream_options"];
    let unasked = request.asked().is_streamed && options["include_usage"] != true;
    if unasked && options.is_object() {
        request.replace("/stream_options/include_usage", true.into());
    } else if unasked {
        request.replace("/stream_options", json!({"include_usage": true}));
    }
    unasked
}

fn is_reply(reply: &Value) -> bool {
    reply["object"].as_str().is_some_and(|object| object.starts_with("chat.completion"))
        || reply["usage"].get("prompt_tokens").is_some()
}

fn bill(reply: &Value, context: &Context) -> Read<Bill> {
    openai::bill(
        reply,
        ("prompt_tokens", Some("completion_tokens")),
        Some(Lifetime::Short),
        context,
    )
}

fn calls(reply: &Value) -> Vec<ToolCall> {
    items(&reply["choices"])
        .iter()
        .flat_map(|choice| ToolCall::all_in(&choice["message"]))
        .collect()
}

fn stop_in_reply(reply: &mut Value, notes: &Notes) {
    for choice in items_mut(reply, "choices") {
        let stopped = |call: &Value| notes.get(call["id"].as_str().unwrap_or_default());
        let said: Vec<_> =
            ToolCall::all_in(&choice["message"]).filter_map(|call| notes.get(&call.id)).collect();
        let left: Vec<_> = items(&choice["message"]["tool_calls"])
            .iter()
            .filter(|call| stopped(call).is_none())
            .cloned()
            .collect();
        if !said.is_empty() {
            if left.is_empty() {
                choice["finish_reason"] = "stop".into();
            }
            replace_calls(&mut choice["message"], left, &said);
        }
    }
}

fn position(event: &Value) -> Option<Position> {
    event.get("choices").map(|_| Position::Anywhere)
}

fn gather(meter: &mut Meter, mut event: Value) -> Next {
    for key in ["id", "model", "created", "service_tier", "service_tier_used"] {
        if event[key].as_str().map_or(!event[key].is_null(), |text| !text.is_empty()) {
            meter.reply[key] = event[key].take();
        }
    }
    if meter.reply["choices"].is_null() {
        meter.reply["choices"] = json!([{}]);
    }
    // All choices are gathered into one.
    let whole = &mut meter.reply["choices"][0];
    for choice in items(&event["choices"]) {
        meter.output_bytes += text_bytes(&choice["delta"]);
        if choice["finish_reason"].is_string() {
            whole["finish_reason"] = choice["finish_reason"].clone();
        }
        for call in
            items(&choice["delta"]["tool_calls"]).iter().filter(|call| call["id"].is_string())
        {
            append(&mut whole["message"]["tool_calls"], call.clone());
        }
    }
    // Groq and Moonshot have places of their own for it.
    let usage = [&event["usage"], &event["x_groq"]["usage"], &event["choices"][0]["usage"]];
    let Some(usage) = usage.into_iter().find(|usage| usage.is_object()) else { return Next::Part };
    // Some servers put a running count in every chunk.
    let only_usage = items(&event["choices"]).is_empty();
    meter.is_counted = only_usage || whole["finish_reason"].is_string();
    meter.reply["usage"] = usage.clone();
    if only_usage { Next::OnlyUsage } else { Next::Part }
}

fn begins_call(event: &Value) -> bool {
    items(&event["choices"])
        .iter()
        .any(|choice| !fragments(choice).is_empty() || choice["delta"]["function_call"].is_object())
}

fn streamed_calls(events: Events) -> Vec<ToolCall> {
    assembled_calls(events).iter().map(ToolCall::read).collect()
}

fn assembled_calls(events: Events) -> Vec<Value> {
    let mut calls = BTreeMap::<(u64, u64), Value>::new();
    for event in events {
        for choice in items(&event["choices"]) {
            let legacy = choice["delta"].get("function_call").filter(|call| call.is_object());
            let legacy = legacy.map(|function| json!({"function": function}));
            for fragment in fragments(choice).iter().chain(&legacy) {
                merge(calls.entry((index(choice), index(fragment))).or_default(), fragment);
            }
        }
    }
    calls.into_values().collect()
}

fn stop_in_stream(notes: &Notes) -> Rewrite<'_> {
    let mut places = BTreeMap::new();
    Box::new(move |chunk| vec![stop_in_chunk(chunk, notes, &mut places)])
}

/// `places` says for each call seen so far, by its choice and index, whether it is stopped.
fn stop_in_chunk(
    mut chunk: Value,
    notes: &Notes,
    places: &mut BTreeMap<(u64, u64), bool>,
) -> Value {
    for choice in items_mut(&mut chunk, "choices").iter_mut().filter(|choice| choice.is_object()) {
        let (at, mut said, mut left) = (index(choice), Vec::new(), Vec::new());
        let legacy = choice["delta"]["function_call"].is_object().then(|| json!({}));
        for fragment in
            fragments(choice).iter().chain(&legacy).filter(|fragment| fragment.is_object())
        {
            let place = (at, index(fragment));
            let is_stopped = *places.entry(place).or_insert_with(|| {
                let note = notes.get(fragment["id"].as_str().unwrap_or_default());
                said.extend(note);
                note.is_some()
            });
            if !is_stopped {
                // The SDKs want the indexes to have no gap.
                let mut fragment = fragment.clone();
                fragment["index"] =
                    places.range((at, 0)..place).filter(|(_, stopped)| !**stopped).count().into();
                left.push(fragment);
            }
        }
        if legacy.is_some() || !fragments(choice).is_empty() {
            replace_calls(&mut choice["delta"], left, &said);
        }
        let any_runs = places.range((at, 0)..=(at, u64::MAX)).any(|(_, stopped)| !stopped);
        if !any_runs
            && matches!(choice["finish_reason"].as_str(), Some("tool_calls" | "function_call"))
        {
            choice["finish_reason"] = "stop".into();
        }
    }
    chunk
}

fn fragments(choice: &Value) -> &[Value] {
    items(&choice["delta"]["tool_calls"])
}

/// Leaves a chat message, or a delta of one, with the calls `left` and the text `said`.
fn replace_calls(message: &mut Value, left: Vec<Value>, said: &[&String]) {
    let Value::Object(message) = message else { return };
    message.retain(|key, _| key != "tool_calls" && key != "function_call");
    if !left.is_empty() {
        message.insert("tool_calls".into(), left.into());
    }
    if !said.is_empty() {
        let before = message.get("content").and_then(Value::as_str).unwrap_or_default();
        let text = said.iter().fold(before.to_owned(), |text, note| text + "\n" + note);
        message.insert("content".into(), text.into());
    }
}

fn whole(events: Events) -> Value {
    let (mut message, mut usage) = (json!({"role": "assistant"}), Value::Null);
    let mut events = events.inspect(|event| {
        if event["usage"].is_object() {
            usage = event["usage"].clone();
        }
        let delta = event["choices"][0]["delta"].as_object().into_iter().flatten();
        for (key, more) in delta.filter(|(key, _)| !matches!(key.as_str(), "role" | "tool_calls")) {
            match (&mut message[key], more) {
                (Value::Array(parts), Value::Array(more)) => parts.extend(more.iter().cloned()),
                (member, more) => merge(member, more),
            }
        }
    });
    let calls = assembled_calls(&mut events);
    message["tool_calls"] = calls.into();
    json!({"choices": [{"message": message}], "usage": usage})
}

fn follow(request: &mut Request, reply: &Value, notes: &Notes, is_last: bool) -> bool {
    // The model's reasoning and signatures go back as they came, whatever a server calls them.
    let mut said = without_nulls(&reply["choices"][0]["message"]);
    if items(&said["tool_calls"]).is_empty()
        || said.get("function_call").is_some()
        || request.demand().choices > 1
    {
        return false;
    }
    let mut results = Vec::new();
    for call in items_mut(&mut said, "tool_calls") {
        call.as_object_mut().map(|call| call.shift_remove("index"));
        mend_arguments(call.get_mut("function"));
        let id = call["id"].as_str().unwrap_or_default();
        results.push(json!({"role": "tool", "tool_call_id": id, "content": notes.get(id)}));
    }
    said.as_object_mut().map(|said| said.shift_remove("annotations"));
    let history = items(&request.body()["messages"]).iter().cloned();
    request.replace("/messages", history.chain([said]).chain(results).collect());
    openai::choose_again(request, is_last);
    true
}

fn resume(shown: &[Value], _: Vec<Value>) -> Resume {
    let has_text = |delta: &Value| delta["content"].as_str().is_some_and(|text| !text.is_empty());
    let deltas = || shown.iter().map(|chunk| &chunk["choices"][0]["delta"]);
    let (has_role, mut needs_gap) =
        (deltas().any(|it| it["role"].is_string()), deltas().any(has_text));
    let id = shown.iter().find_map(|chunk| chunk["id"].as_str().filter(|id| !id.is_empty()));
    let id = id.map(Value::from);
    Box::new(move |mut chunk| {
        if let Some((own, first)) = chunk.get_mut("id").zip(id.as_ref()) {
            own.clone_from(first);
        }
        if let Some(delta) = chunk.pointer_mut("/choices/0/delta").filter(|it| it.is_object()) {
            // The SDKs would join the roles as they join all other strings.
            delta.as_object_mut().filter(|_| has_role).map(|delta| delta.shift_remove("role"));
            if has_text(delta) && std::mem::take(&mut needs_gap) {
                delta["content"] =
                    format!("\n\n{}", delta["content"].as_str().unwrap_or("")).into();
            }
        }
        vec![chunk]
    })
}

/// Has each image of unknown size scaled down, since nobody counts a chat's input beforehand.
fn bound_images(request: &mut Request) {
    let mut open = Vec::new();
    for (at, message) in items(&request.body()["messages"]).iter().enumerate() {
        let parts = items(&message["content"]).iter().enumerate();
        open.extend(parts.filter(|(_, part)| images::is_left_open(part)).map(|it| (at, it.0)));
    }
    for (at, place) in open {
        request.replace(&format!("/messages/{at}/content/{place}/image_url/detail"), "high".into());
    }
}

fn fill(body: &mut Value, defaults: &Defaults) {
    openai::fill(body, "model", defaults.model);
    openai::fill(body, "reasoning_effort", defaults.effort);
    if body["max_tokens"].is_null() {
        openai::fill(body, "max_completion_tokens", Some(defaults.max_output));
    }
    if let Some((text, Value::Array(all))) = defaults.instructions.zip(body.get_mut("messages"))
        && all.first().is_none_or(|first| first["role"] == "user")
    {
        all.insert(0, json!({"role": "system", "content": text}));
    }
}

fn cache_probe(model: &str, prefix: &str, _: bool, question: &str) -> Value {
    let messages =
        json!([{"role": "system", "content": prefix}, {"role": "user", "content": question}]);
    json!({"model": model, "max_completion_tokens": LEAST_OUTPUT, "messages": messages})
}
