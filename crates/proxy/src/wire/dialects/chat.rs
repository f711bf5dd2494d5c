//! OpenAI Chat Completions.

use std::collections::{BTreeMap, BTreeSet};

use parchin_core::money::prompt::Piece;
use parchin_core::money::reserve::{Allowance, Demand, Hosted, LEAST_OUTPUT};
use parchin_core::money::{Bill, Lifetime};
use serde_json::{Value, json};

use super::openai;
use crate::wire::calls::{Notes, merge};
use crate::wire::dialect::{Asked, Dialect, Endpoint, Events, Metadata, Position};
use crate::wire::pieces::{self, Pieces};
use crate::wire::stream::{Gathered, append, text_bytes};
use crate::wire::usage::Read;
use crate::wire::{
    Api, Batching, Context, Defaults, Next, Request, ToolCall, ToolResult, fields, hosted, index,
    items, items_mut,
};

pub(super) struct Chat;

impl Api {
    /// OpenAI Chat Completions.
    pub const CHAT: Self = Self { dialect: &Chat, endpoint: &ENDPOINT };
}

const ENDPOINT: Endpoint = Endpoint {
    path: "chat/completions",
    vendor: openai::VENDOR,
    call_word: Some("_call"),
    text_part: "text",
    effort: Some("/reasoning_effort"),
    has_flex: true,
    is_continuable: false,
    is_stored_at: |_| false,
    counting: None,
    batching: Some(Batching {
        body: |input| json!({"messages": [{"role": "user", "content": input}]}),
        fill,
        text: |reply| reply["choices"][0]["message"]["content"].as_str().unwrap_or("").into(),
    }),
    cache_probe: Some(|model, prefix, _, question| {
        let messages =
            json!([{"role": "system", "content": prefix}, {"role": "user", "content": question}]);
        json!({"model": model, "max_completion_tokens": LEAST_OUTPUT, "messages": messages})
    }),
};

/// Compatible servers know the second, older name, which OpenAI's newer models refuse.
const CAP_KEYS: [&str; 2] = ["max_completion_tokens", "max_tokens"];

impl Dialect for Chat {
    fn endpoints(&self) -> &'static [Endpoint] {
        &[ENDPOINT]
    }

    fn asked<'a>(&self, request: &'a Request) -> Asked<'a> {
        fields::asked(request.body())
    }

    fn prompt<'a>(&self, body: &'a Value) -> (Vec<Piece<'a>>, Vec<ToolResult<'a>>) {
        Pieces::new(body, None).with_messages().finish()
    }

    fn opening_message(&self, request: &Request) -> Option<String> {
        fields::opening_message(request)
    }

    fn demand(&self, request: &Request) -> Demand {
        let mut demand = openai::demand(request, &CAP_KEYS);
        if !request.body()["web_search_options"].is_null() {
            demand.hosted = Some(Hosted { calls: Some(1), least_calls: 1, ..Hosted::default() });
        }
        demand
    }

    fn unmeterable<'a>(&self, body: &'a Value) -> Option<&'a str> {
        hosted::unmeterable(body)
    }

    fn hosted_tools(&self, body: &Value) -> BTreeSet<String> {
        hosted::names(body)
    }

    fn withhold(&self, request: &mut Request, name: &str) {
        hosted::withhold(request, name);
    }

    fn keep_to(&self, request: &mut Request, allowance: &Allowance) {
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

    fn ask_for_usage(&self, request: &mut Request) -> bool {
        let options = &request.body()["stream_options"];
        let unasked = request.streamed() && options["include_usage"] != true;
        if unasked && options.is_object() {
            request.replace("/stream_options/include_usage", true.into());
        } else if unasked {
            request.replace("/stream_options", json!({"include_usage": true}));
        }
        unasked
    }

    fn answer_calls(&self, _: &mut Request, _: &[String], _: &str) {}

    fn set_model(&self, request: &mut Request, model: &str) {
        request.replace("/model", model.into());
    }

    fn is_reply(&self, reply: &Value) -> bool {
        reply["object"].as_str().is_some_and(|object| object.starts_with("chat.completion"))
            || reply["usage"].get("prompt_tokens").is_some()
    }

    fn metadata<'a>(&self, reply: &'a Value) -> Metadata<'a> {
        Metadata {
            id: &reply["id"],
            model: &reply["model"],
            created: &reply["created"],
            finish: &reply["choices"][0]["finish_reason"],
        }
    }

    fn bill(&self, reply: &Value, context: &Context) -> Read<Bill> {
        openai::bill(
            reply,
            ("prompt_tokens", Some("completion_tokens")),
            Some(Lifetime::Short),
            context,
        )
    }

    fn calls(&self, reply: &Value) -> Vec<ToolCall> {
        items(&reply["choices"])
            .iter()
            .flat_map(|choice| ToolCall::all_in(&choice["message"]))
            .collect()
    }

    fn stop_in_reply(&self, reply: &mut Value, notes: &Notes) {
        for choice in items_mut(reply, "choices") {
            let stopped = |call: &Value| notes.get(call["id"].as_str().unwrap_or_default());
            let said: Vec<_> = ToolCall::all_in(&choice["message"])
                .filter_map(|call| notes.get(&call.id))
                .collect();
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

    fn position(&self, event: &Value) -> Option<Position> {
        event.get("choices").map(|_| Position::Anywhere)
    }

    fn meter(&self, gathered: &mut Gathered, mut event: Value) -> Next {
        for key in ["id", "model", "created", "service_tier"] {
            if event[key].as_str().map_or(!event[key].is_null(), |text| !text.is_empty()) {
                gathered.reply[key] = event[key].take();
            }
        }
        if gathered.reply["choices"].is_null() {
            gathered.reply["choices"] = json!([{}]);
        }
        // All choices are gathered into one.
        let whole = &mut gathered.reply["choices"][0];
        for choice in items(&event["choices"]) {
            gathered.output_bytes += text_bytes(&choice["delta"]);
            if choice["finish_reason"].is_string() {
                whole["finish_reason"] = choice["finish_reason"].clone();
            }
            for call in
                items(&choice["delta"]["tool_calls"]).iter().filter(|call| call["id"].is_string())
            {
                append(&mut whole["message"]["tool_calls"], call.clone());
            }
        }
        if !event["usage"].is_object() {
            return Next::Part;
        }
        // Some servers put a running count in every chunk.
        let only_usage = items(&event["choices"]).is_empty();
        gathered.is_counted = only_usage || whole["finish_reason"].is_string();
        gathered.reply["usage"] = event["usage"].take();
        if only_usage { Next::OnlyUsage } else { Next::Part }
    }

    fn begins_call(&self, event: &Value) -> bool {
        items(&event["choices"]).iter().any(|choice| {
            !fragments(choice).is_empty() || choice["delta"]["function_call"].is_object()
        })
    }

    fn streamed_calls(&self, events: Events) -> Vec<ToolCall> {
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
        calls.values().map(ToolCall::read).collect()
    }

    fn stop_in_stream<'a>(&self, notes: &'a Notes) -> Box<dyn FnMut(Value) -> Vec<Value> + 'a> {
        let mut places = BTreeMap::new();
        Box::new(move |chunk| vec![stop_in_chunk(chunk, notes, &mut places)])
    }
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

/// Has each image of unknown size scaled down, since nobody counts a chat's input beforehand.
fn bound_images(request: &mut Request) {
    let mut open = Vec::new();
    for (at, message) in items(&request.body()["messages"]).iter().enumerate() {
        let parts = items(&message["content"]).iter().enumerate();
        open.extend(parts.filter(|(_, part)| pieces::is_left_open(part)).map(|it| (at, it.0)));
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
