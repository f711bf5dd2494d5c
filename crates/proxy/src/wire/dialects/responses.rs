//! OpenAI Responses.

use std::collections::BTreeSet;

use parchin_core::money::Bill;
use parchin_core::money::cache::Kind;
use parchin_core::money::reserve::{Allowance, Demand, LEAST_OUTPUT};
use serde_json::{Value, json};

use super::openai;
use crate::wire::calls::{Notes, distinct};
use crate::wire::dialect::{
    Calls, Counting, Events, Metadata, Position, Prompt, Resume, Rewrite, Stream, Turns,
};
use crate::wire::pieces::{self, Pieces};
use crate::wire::stream::{Meter, append, text_bytes};
use crate::wire::turns::{mend_arguments, without_nulls};
use crate::wire::usage::Read;
use crate::wire::{
    Api, Batching, Context, Defaults, Framing, Next, Request, ToolCall, fields, hosted, items,
    items_mut, kind,
};

/// OpenAI Responses.
pub static RESPONSES: Api = Api {
    path: "responses",
    in_path: None,
    framing: Framing::Events,
    vendor: &openai::VENDOR,
    batching: Some(Batching {
        // The results are fetched and deleted, so the provider need keep no other copy.
        body: |input| json!({"input": input, "store": false}),
        fill,
        text,
    }),
    cache_probe: Some(cache_probe),
    counting: Some(Counting {
        request: |request, _| ("responses/input_tokens".into(), request.members(COUNTED_KEYS)),
        tokens: "input_tokens",
    }),
    has_flex: true,

    asked: fields::asked,
    prompt,
    opening_message: fields::opening_message,
    closing_prompt: fields::closing_prompt,
    demand: |request| openai::demand(request, &["max_output_tokens"]),
    unmeterable: hosted::unmeterable,
    hosted_tools: hosted::names,
    needs_hosted: hosted::is_forced,

    withhold: hosted::withhold,
    keep_to,
    ask_for_usage: |_| false,
    answer_calls,
    model: Some("/model"),
    effort: Some("/reasoning/effort"),
    text_part: "input_text",
    text_key: None,

    is_reply,
    metadata: Metadata { id: "/id", model: "/model", created: "/created_at", finish: "/status" },
    bill,
    is_continuable: true,
    is_stored_at: |parts| matches!(parts, ["responses", _] | ["responses", _, "cancel"]),
    stream: Some(&Stream { position, gather }),
    calls: Some(&Calls {
        name: "responses",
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
            tool: |mut function| {
                (function["type"], function["strict"]) = ("function".into(), false.into());
                function
            },
            join: |_, _| {},
            resume,
            usage: &[("/usage", "/response/usage"), ("/tool_usage", "/response/tool_usage")],
        }),
    }),
};

/// The compaction of a conversation. It takes no limit on its output or on its calls.
pub(super) static COMPACT: Api = Api {
    path: "responses/compact",
    batching: None,
    cache_probe: None,
    has_flex: false,
    // All that the model can write must be held.
    demand: |request| Demand { least_output: u64::MAX, ..openai::demand(request, &[]) },
    keep_to: |_, _| {},
    answer_calls: |_, _, _| {},
    effort: None,
    is_continuable: false,
    is_stored_at: |_| false,
    ..RESPONSES
};

const COUNTED_KEYS: &[&str] = &[
    "conversation",
    "input",
    "instructions",
    "previous_response_id",
    "reasoning",
    "text",
    "model",
    "tools",
    "tool_choice",
];

fn prompt(body: &Value) -> Prompt<'_> {
    let mut pieces = Pieces::new(body, None);
    pieces.content(Kind::Instructions, &body["instructions"]);
    match &body["input"] {
        Value::Array(input) => {
            input.iter().enumerate().for_each(|(at, item)| add_item(&mut pieces, at, item))
        }
        input => pieces.content(Kind::User, input),
    }
    pieces.finish()
}

fn keep_to(request: &mut Request, allowance: &Allowance) {
    fields::cap_output(request, &["max_output_tokens"], allowance.output);
    if let Some(calls @ 1..) = allowance.hosted_calls {
        request.replace("/max_tool_calls", calls.into());
    }
}

fn answer_calls(request: &mut Request, ids: &[String], text: &str) {
    if ids.is_empty() {
        return;
    }
    let input = input_items(request.body());
    let open = ids.iter().filter(|id| !input.iter().any(|item| item["call_id"] == **id));
    let mut all: Vec<_> = open
        .map(|id| json!({"type": "function_call_output", "call_id": id, "output": text}))
        .collect();
    all.extend(input);
    request.replace("/input", all.into());
}

fn input_items(body: &Value) -> Vec<Value> {
    match &body["input"] {
        Value::String(text) => vec![json!({"role": "user", "content": text})],
        input => items(input).to_vec(),
    }
}

fn is_reply(reply: &Value) -> bool {
    let object = reply["object"].as_str().unwrap_or_default();
    object.starts_with("response")
        || (reply["usage"].get("input_tokens").is_some() && object != "batch")
}

fn bill(reply: &Value, context: &Context) -> Read<Bill> {
    openai::bill(
        reply,
        ("input_tokens", Some("output_tokens")),
        openai::lifetime(reply, context),
        context,
    )
}

fn calls(reply: &Value) -> Vec<ToolCall> {
    items(&reply["output"]).iter().flat_map(ToolCall::all_in).collect()
}

fn stop_in_reply(reply: &mut Value, notes: &Notes) {
    for item in items_mut(reply, "output") {
        if let Some(note) = note_for(item, notes) {
            *item = message(item, note);
        }
    }
}

fn position(event: &Value) -> Option<Position> {
    match kind(event) {
        "response.created" => Some(Position::First),
        name => name.starts_with("response.").then_some(Position::Anywhere),
    }
}

fn gather(meter: &mut Meter, mut event: Value) -> Next {
    meter.output_bytes += text_bytes(&event["delta"]);
    let last =
        matches!(kind(&event), "response.completed" | "response.incomplete" | "response.failed");
    if event["response"].is_object() {
        let seen = meter.reply["output"].take();
        meter.reply = event["response"].take();
        if items(&meter.reply["output"]).is_empty() {
            meter.reply["output"] = seen;
        }
        meter.is_counted = last;
    } else if kind(&event) == "response.output_item.done" && kind(&event["item"]).ends_with("_call")
    {
        append(&mut meter.reply["output"], event["item"].take());
    }
    if last { Next::Last } else { Next::Part }
}

fn begins_call(event: &Value) -> bool {
    kind(event).starts_with("response.function_call")
        || kind(event).starts_with("response.custom_tool_call")
        || !calls_in(event).is_empty()
}

fn streamed_calls(events: Events) -> Vec<ToolCall> {
    distinct(events.flat_map(|event| calls_in(&event)))
}

fn stop_in_stream(notes: &Notes) -> Rewrite<'_> {
    // The output indexes of the stopped calls.
    let mut stopped = BTreeSet::new();
    Box::new(move |mut event| {
        let at = event["output_index"].as_u64();
        if let Some(note) = note_for(&event["item"], notes) {
            stopped.extend(at);
            let is_done = kind(&event) == "response.output_item.done";
            return if is_done {
                message_events(&message(&event["item"], note), at.unwrap_or(0))
            } else {
                Vec::new()
            };
        }
        if at.is_some_and(|at| stopped.contains(&at)) {
            return Vec::new();
        }
        if let Some(response) = event.get_mut("response") {
            stop_in_reply(response, notes);
        }
        vec![event]
    })
}

fn whole(events: Events) -> Value {
    let (mut reply, mut done) = (json!({}), Vec::new());
    for mut event in events {
        if event["response"].is_object() {
            reply = event["response"].take();
        } else if kind(&event) == "response.output_item.done" {
            done.push(event["item"].take());
        }
    }
    if items(&reply["output"]).is_empty() {
        reply["output"] = done.into();
    }
    reply
}

/// The reply's items are sent again, and not named by its id, since compatible servers store none.
fn follow(request: &mut Request, reply: &Value, notes: &Notes, is_last: bool) -> bool {
    let (body, mut said, mut results) = (request.body(), Vec::new(), Vec::new());
    for mut item in items(&reply["output"]).iter().map(without_nulls) {
        if let Some(note) = note_for(&item, notes) {
            let name = format!("{}_output", kind(&item));
            let mut result = json!({"type": name, "call_id": item["call_id"], "output": note});
            match kind(&item) {
                "function_call" | "custom_tool_call" => mend_arguments(Some(&mut item)),
                "apply_patch_call" => result["status"] = "failed".into(),
                "shell_call" => {
                    let outcome = json!({"type": "exit", "exit_code": 1});
                    result["output"] = json!([{"stdout": "", "stderr": note, "outcome": outcome}]);
                }
                // The result of a computer call is a screenshot.
                _ => return false,
            }
            results.push(result);
        }
        // With nothing stored, an id names nothing, and reasoning must bring its own content.
        if body["store"] == false {
            let is_empty =
                item["encrypted_content"].is_null() && items(&item["content"]).is_empty();
            match kind(&item) {
                "reasoning" if is_empty => continue,
                "message" | "function_call" | "custom_tool_call" => {
                    item.as_object_mut().map(|item| item.shift_remove("id"));
                }
                _ => {}
            }
        }
        said.push(item);
    }
    if results.is_empty() {
        return false;
    }
    // A conversation has the request's input and the reply already.
    let input = match body["conversation"] {
        Value::Null => [input_items(body), said, results].concat(),
        _ => results,
    };
    request.replace("/input", input.into());
    openai::choose_again(request, is_last);
    true
}

fn resume(shown: &[Value], mut ends: Vec<Value>) -> Resume {
    let place = |event: &Value| event["output_index"].as_u64();
    let offset = shown.iter().filter_map(place).max().map_or(0, |last| last.saturating_add(1));
    // llama.cpp ends an item only after the next has begun, and gives no index.
    let begun: Vec<_> = shown.iter().filter_map(|event| event["item"]["id"].as_str()).collect();
    ends.retain(|event| {
        let item = event["item_id"].as_str().or(event["item"]["id"].as_str());
        item.is_some_and(|item| begun.contains(&item)) && !begins_call(event)
    });
    let done = shown.iter().chain(&ends).filter(|event| kind(event) == "response.output_item.done");
    let mut earlier: Vec<_> = done.map(|event| event["item"].clone()).collect();
    // OpenAI refuses a history in which reasoning lacks the item that it led to.
    while earlier.pop_if(|item| kind(item) == "reasoning").is_some() {}
    // The SDK refuses a stream whose id changes.
    let id = shown.iter().find_map(|event| event["response"].get("id")).cloned();
    Box::new(move |mut event| {
        let mut events = std::mem::take(&mut ends);
        let begins =
            matches!(kind(&event), "response.created" | "response.queued" | "response.in_progress");
        if let Some(at) = place(&event) {
            event["output_index"] = at.saturating_add(offset).into();
        }
        if let Some((own, first)) = event.pointer_mut("/response/id").zip(id.as_ref()) {
            own.clone_from(first);
        }
        if let Some(Value::Array(output)) = event.pointer_mut("/response/output")
            && !output.is_empty()
        {
            output.splice(..0, earlier.iter().cloned());
        }
        events.extend((!begins || id.is_none()).then_some(event));
        events
    })
}

fn add_item<'a>(pieces: &mut Pieces<'a>, at: usize, item: &'a Value) {
    match kind(item) {
        "" | "message" if item.get("role").is_some() => {
            pieces.content(pieces::role(item), &item["content"])
        }
        "additional_tools" => items(&item["tools"]).iter().for_each(|tool| pieces.tool(tool)),
        "" | "item_reference" => pieces.reference(item),
        name if name.ends_with("_output") => match item.get("output") {
            Some(output) if !output.is_object() => {
                pieces.result(format!("/input/{at}/output"), item, output)
            }
            _ => pieces.push(Kind::Result, item),
        },
        _ => pieces.push(Kind::Assistant, item),
    }
}

/// The calls that an event states in one piece. One that is only being added has null arguments.
fn calls_in(event: &Value) -> Vec<ToolCall> {
    let holders = items(&event["response"]["output"]).iter().chain([&event["item"]]);
    let mut calls: Vec<_> = holders.flat_map(ToolCall::all_in).collect();
    if kind(event) == "response.output_item.added" {
        calls.iter_mut().for_each(|call| call.arguments = Value::Null);
    }
    calls
}

/// The note for an item that is a stopped call.
fn note_for<'a>(item: &Value, notes: &'a Notes) -> Option<&'a String> {
    notes.get(item["call_id"].as_str().filter(|_| kind(item).ends_with("_call"))?)
}

fn message(call: &Value, note: &str) -> Value {
    let id = format!("msg_{}", call["call_id"].as_str().unwrap_or_default());
    let content = json!([{"type": "output_text", "text": note, "annotations": []}]);
    json!({"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content})
}

fn message_events(message: &Value, at: u64) -> Vec<Value> {
    let (part, text) = (&message["content"][0], &message["content"][0]["text"]);
    let started = json!({"type": "message", "id": message["id"], "role": "assistant", "status": "in_progress", "content": []});
    let of_item = |name: &str, item: &Value| json!({"type": format!("response.output_item.{name}"), "output_index": at, "item": item});
    let of_part = |name: &str, key: &str, value: &Value| {
        json!({"type": format!("response.{name}"), "output_index": at, "item_id": message["id"],
            "content_index": 0, "logprobs": [], key: value})
    };
    vec![
        of_item("added", &started),
        of_part(
            "content_part.added",
            "part",
            &json!({"type": "output_text", "text": "", "annotations": []}),
        ),
        of_part("output_text.delta", "delta", text),
        of_part("output_text.done", "text", text),
        of_part("content_part.done", "part", part),
        of_item("done", message),
    ]
}

fn fill(body: &mut Value, defaults: &Defaults) {
    openai::fill(body, "model", defaults.model);
    openai::fill(body, "reasoning", defaults.effort.map(|effort| json!({"effort": effort})));
    openai::fill(body, "instructions", defaults.instructions);
    openai::fill(body, "max_output_tokens", Some(defaults.max_output));
}

fn text(reply: &Value) -> String {
    let parts = items(&reply["output"]).iter().flat_map(|item| items(&item["content"]));
    let texts = parts.filter(|part| kind(part) == "output_text");
    texts.filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
}

fn cache_probe(model: &str, prefix: &str, is_long: bool, question: &str) -> Value {
    let mut body = json!({"model": model, "max_output_tokens": LEAST_OUTPUT, "store": false,
        "instructions": prefix, "input": [{"role": "user", "content": question}]});
    if is_long {
        body["prompt_cache_options"] = json!({"ttl": "12h"});
    }
    body
}
