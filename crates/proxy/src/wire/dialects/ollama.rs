//! Ollama's own API. A stream is one JSON object to a line, each in the form of a whole reply.

use std::collections::BTreeSet;

use parchin_core::money::cache::Kind;
use parchin_core::money::reserve::{Allowance, Demand};
use parchin_core::money::{Bill, Usage};
use serde_json::{Value, json};

use super::{CHAT, openai};
use crate::wire::calls::{Notes, Unanswered, merge};
use crate::wire::dialect::{Asked, Calls, Events, Metadata, Prompt, SignIn, Stream, Turns};
use crate::wire::pieces::{Pieces, role};
use crate::wire::stream::{Meter, append, text_bytes};
use crate::wire::turns::{resume_text, without_nulls};
use crate::wire::usage::{Read, optional, required};
use crate::wire::{Api, Context, Framing, Next, Request, ToolCall, Vendor, count, fields, items};

pub(super) static OLLAMA_CHAT: Api = Api {
    path: "api/chat",
    in_path: None,
    framing: Framing::Lines,
    vendor: &VENDOR,
    batching: None,
    cache_probe: None,
    counting: None,
    has_flex: false,

    asked: |body| Asked { is_streamed: body["stream"] != false, ..fields::asked(body) },
    prompt,
    opening_message: fields::opening_message,
    closing_prompt: fields::closing_prompt,
    demand,
    unmeterable: |_| None,
    hosted_tools: |_| BTreeSet::new(),
    needs_hosted: |_, _| false,

    withhold: |_, _| {},
    keep_to,
    ask_for_usage: |_| false,
    answer_calls: |_, _, _| {},
    model: Some("/model"),
    effort: Some("/think"),
    text_part: "text",
    text_key: None,

    is_reply: |reply| reply["done"] == true && reply.get("eval_count").is_some(),
    metadata: Metadata {
        id: "/id",
        model: "/model",
        created: "/created_at",
        finish: "/done_reason",
    },
    bill,
    is_continuable: false,
    is_stored_at: |_| false,
    stream: Some(&Stream { position: |_| None, gather }),
    calls: Some(&Calls {
        name: "ollama",
        word: "_call",
        streams_replies: true,
        in_reply: calls,
        stop_in_reply,
        begins: |event| !calls(event).is_empty(),
        in_stream: |events| events.flat_map(|event| calls(&event)).collect(),
        stop_in_stream: |notes| {
            Box::new(move |mut event| {
                stop_in_reply(&mut event, notes);
                vec![event]
            })
        },
        turns: Some(&Turns {
            whole,
            follow,
            tool: |function| json!({"type": "function", "function": function}),
            join: |_, _| {},
            resume: |shown, _| resume_text(shown, "/message/content"),
            usage: &[("/prompt_eval_count", "/prompt_eval_count"), ("/eval_count", "/eval_count")],
        }),
    }),
};

/// It has one prompt in place of messages, and offers no tools.
pub(super) static OLLAMA_GENERATE: Api =
    Api { path: "api/generate", opening_message: |_| None, ..OLLAMA_CHAT };

static VENDOR: Vendor = Vendor {
    name: "ollama",
    main_api: &CHAT,
    makes: |_| false,
    sign_in: SignIn { is_used: |_| false, provider: "ollama", base_url: None },
    is_free: |parts| matches!(parts, ["api", "show"]),
    error: |_, _, message| json!({"error": message}),
    ..openai::VENDOR
};

fn prompt(body: &Value) -> Prompt<'_> {
    let (mut pieces, mut unanswered) = (Pieces::bare(body), Unanswered::default());
    pieces.content(Kind::Settings, &body["format"]);
    items(&body["tools"]).iter().for_each(|tool| pieces.tool(tool));
    for key in ["system", "template"] {
        pieces.content(Kind::Instructions, &body[key]);
    }
    for key in ["prompt", "suffix"] {
        pieces.content(Kind::User, &body[key]);
    }
    if !body["context"].is_null() {
        pieces.push(Kind::Assistant, &body["context"]);
    }
    items(&body["images"]).iter().for_each(|image| pieces.media(Kind::User, image, true));
    for (at, message) in items(&body["messages"]).iter().enumerate() {
        let content = &message["content"];
        if message["role"] == "assistant" {
            unanswered.replace(calls_of(message));
        }
        if message["role"] == "tool" && !content.is_null() {
            let name = message["tool_name"].as_str().or(message["name"].as_str());
            let answered = unanswered.take(message["tool_call_id"].as_str(), name);
            pieces.answer(format!("/messages/{at}/content"), answered, content);
        } else {
            pieces.content(role(message), content);
        }
        for key in ["thinking", "tool_calls"] {
            pieces.content(role(message), &message[key]);
        }
        items(&message["images"]).iter().for_each(|image| pieces.media(Kind::User, image, true));
    }
    pieces.finish()
}

fn demand(request: &Request) -> Demand {
    // A negative number is no cap.
    let output = count(&request.body()["options"]["num_predict"]).filter(|cap| *cap > 0);
    Demand { output, ..Demand::default() }
}

fn keep_to(request: &mut Request, allowance: &Allowance) {
    allowance.output.into_iter().for_each(|cap| request.set("/options/num_predict", cap.into()));
}

fn bill(reply: &Value, _: &Context) -> Read<Bill> {
    // Ollama leaves out a count of zero.
    let (input, output) = (required(&reply["prompt_eval_count"])?, optional(&reply["eval_count"])?);
    Ok(Bill {
        passes: vec![(None, Usage { input, output, ..Usage::default() })],
        ..Bill::default()
    })
}

fn gather(meter: &mut Meter, mut event: Value) -> Next {
    let said = ["message", "response", "thinking"].map(|key| text_bytes(&event[key]));
    meter.output_bytes += said.iter().sum::<u64>();
    for call in items(&event["message"]["tool_calls"]) {
        append(&mut meter.reply["message"]["tool_calls"], call.clone());
    }
    for key in ["model", "done_reason", "prompt_eval_count", "eval_count"] {
        if let Some(value) = event.get_mut(key) {
            meter.reply[key] = value.take();
        }
    }
    meter.is_counted = event["done"] == true;
    if meter.is_counted { Next::Last } else { Next::Part }
}

fn calls(reply: &Value) -> Vec<ToolCall> {
    calls_of(&reply["message"]).collect()
}

fn calls_of(message: &Value) -> impl Iterator<Item = ToolCall> {
    items(&message["tool_calls"]).iter().map(read)
}

fn read(call: &Value) -> ToolCall {
    let mut read = ToolCall::read(call);
    if call["function"].is_object() && call["function"]["arguments"].is_null() {
        read.arguments = json!({});
    }
    read.with_some_id()
}

fn stop_in_reply(reply: &mut Value, notes: &Notes) {
    let (mut left, mut text) = (Vec::new(), String::new());
    // A model can make a call at `api/generate` too, although it is offered no tool. That is read as a chat message's.
    if let Some(before) = reply["response"].as_str().filter(|_| reply["tool_calls"].is_array()) {
        let said = notes.values().fold(before.to_owned(), |said, note| said + "\n" + note);
        (reply["response"], reply["tool_calls"]) = (said.into(), Value::Null);
    }
    for call in items(&reply["message"]["tool_calls"]) {
        match notes.get(&read(call).id) {
            Some(note) => text.extend(["\n", note]),
            None => left.push(call.clone()),
        }
    }
    if let Some(Value::Object(message)) = reply.get_mut("message").filter(|_| !text.is_empty()) {
        let before = message.get("content").and_then(Value::as_str).unwrap_or_default();
        message.insert("content".into(), format!("{before}{text}").into());
        message.retain(|key, _| key != "tool_calls");
        message.extend((!left.is_empty()).then(|| ("tool_calls".into(), left.into())));
    }
}

fn whole(events: Events) -> Value {
    let (mut reply, mut message) = (json!({}), json!({"role": "assistant"}));
    for event in events.filter(Value::is_object) {
        for key in ["content", "thinking"] {
            merge(&mut message[key], &event["message"][key]);
        }
        for call in items(&event["message"]["tool_calls"]) {
            append(&mut message["tool_calls"], call.clone());
        }
        reply = event;
    }
    reply["message"] = message;
    reply
}

fn follow(request: &mut Request, reply: &Value, notes: &Notes, is_last: bool) -> bool {
    let said = without_nulls(&reply["message"]);
    let result = |call: &Value| {
        let ToolCall { id, name, .. } = read(call);
        without_nulls(
            &json!({"role": "tool", "tool_name": name, "tool_call_id": call["id"], "content": notes.get(&id)}),
        )
    };
    let results: Vec<_> = items(&said["tool_calls"]).iter().map(result).collect();
    if results.is_empty() {
        return false;
    }
    let history = items(&request.body()["messages"]).iter().cloned();
    request.replace("/messages", history.chain([said]).chain(results).collect());
    // Ollama takes no choice of tool, so this is the only way to ask for words.
    if is_last {
        request.replace("/tools", json!([]));
    }
    true
}
