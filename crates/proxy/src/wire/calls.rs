//! The tool calls of a reply: found whole, and replaced by text where they may not run.
//!
//! A reply in which every call may run keeps its bytes. Otherwise each stopped call becomes what
//! the model would have sent had it written that text, so the reply or stream stays valid.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use super::{Api, Event, ToolCall, items, kind};

/// The text to show in place of each stopped call, by the call's id.
pub type Notes = HashMap<String, String>;

/// Whether JSON text has the words without which it holds no call.
pub fn may_be_in(json: &[u8]) -> bool {
    ["_call", "tool_use"].iter().any(|word| memchr::memmem::find(json, word.as_bytes()).is_some())
}

/// Whether an event might hold a call, and cannot be read.
pub fn is_unreadable(event: &Event) -> bool {
    may_be_in(&event.data()) && data(event).is_null()
}

/// Whether an event is, or may be, part of a tool call. It and all after it must be held.
pub fn begins(event: &Event) -> bool {
    may_be_in(&event.0) && {
        let data = data(event);
        let has_call = |choice: &Value| {
            !fragments(choice).is_empty() || choice["delta"]["function_call"].is_object()
        };
        let is_arguments = kind(&data).starts_with("response.function_call")
            || kind(&data).starts_with("response.custom_tool_call");
        is_arguments
            || items(&data["choices"]).iter().any(has_call)
            || kind(&data["content_block"]) == "tool_use"
            || !whole(&data).is_empty()
    }
}

/// The calls in the events that were held, each once. One that never ended has null arguments.
pub fn gather(held: &[Event]) -> Vec<ToolCall> {
    let (mut calls, mut pieces) =
        (Vec::<Option<ToolCall>>::new(), BTreeMap::<(u64, u64), Value>::new());
    // Where each call is that has only begun, by its id; and those that have ended.
    let (mut begun, mut ended) = (HashMap::<String, usize>::new(), HashSet::new());
    for data in held.iter().map(data) {
        for mut call in whole(&data) {
            if kind(&data) == "response.output_item.added" {
                call.arguments = Value::Null;
            }
            if let Some(at) = begun.remove(&call.id) {
                calls[at] = None;
            }
            if call.arguments.is_null() {
                begun.insert(call.id.clone(), calls.len());
                calls.push(Some(call));
            } else if ended.insert(call.clone()) {
                calls.push(Some(call));
            }
        }
        for choice in items(&data["choices"]) {
            let legacy = choice["delta"].get("function_call").filter(|call| call.is_object());
            let legacy = legacy.map(|function| json!({"function": function}));
            for fragment in fragments(choice).iter().chain(&legacy) {
                merge(pieces.entry((index(choice), index(fragment))).or_default(), fragment);
            }
        }
        let place = (0, index(&data));
        if kind(&data["content_block"]) == "tool_use" {
            pieces.insert(place, data["content_block"].clone());
        } else if let (Some(call), Some(text)) =
            (pieces.get_mut(&place), data["delta"]["partial_json"].as_str())
            && !text.is_empty()
        {
            merge(call, &json!({"arguments": text}));
        }
    }
    calls.into_iter().flatten().chain(pieces.values().map(ToolCall::read)).collect()
}

/// Replaces the stopped calls of an unstreamed reply.
pub fn stop_in_reply(reply: &mut Value, notes: &Notes) {
    for item in array(reply, "output") {
        if let Some(note) = note_for(item, notes) {
            *item = message(item, note);
        }
    }
    for block in array(reply, "content") {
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
    for choice in array(reply, "choices") {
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

/// The held events of a stream, with its stopped calls replaced.
pub fn stop_in_stream(api: Api, held: &[Event], notes: &Notes) -> Vec<Event> {
    let mut rewriter = Rewriter { notes, places: BTreeMap::new() };
    let mut sequence = held.iter().find_map(|event| data(event)["sequence_number"].as_u64());
    let mut events = Vec::new();
    for event in held {
        let data = data(event);
        if !data.is_object() {
            events.push(event.clone());
            continue;
        }
        let rewritten = match api {
            Api::Chat => vec![rewriter.chat(data)],
            Api::Messages => rewriter.messages(data),
            _ => rewriter.responses(data),
        };
        for mut data in rewritten {
            if let Some(number) = &mut sequence {
                data["sequence_number"] = (*number).into();
                *number = number.saturating_add(1);
            }
            let name = data["type"].as_str().map(|name| format!("event: {}\n", super::label(name)));
            events.push(Event(format!("{}data: {data}\n\n", name.unwrap_or_default()).into()));
        }
    }
    events
}

struct Rewriter<'a> {
    notes: &'a Notes,
    /// For each call seen so far, by its choice and index: whether it is stopped.
    places: BTreeMap<(u64, u64), bool>,
}

impl Rewriter<'_> {
    fn responses(&mut self, mut data: Value) -> Vec<Value> {
        let at = data["output_index"].as_u64();
        if let Some(note) = note_for(&data["item"], self.notes) {
            self.places.extend(at.map(|at| ((0, at), true)));
            let is_done = kind(&data) == "response.output_item.done";
            return if is_done {
                message_events(&message(&data["item"], note), at.unwrap_or(0))
            } else {
                Vec::new()
            };
        }
        if at.is_some_and(|at| self.places.contains_key(&(0, at))) {
            return Vec::new();
        }
        if let Some(response) = data.get_mut("response") {
            stop_in_reply(response, self.notes);
        }
        vec![data]
    }

    fn chat(&mut self, mut chunk: Value) -> Value {
        for choice in array(&mut chunk, "choices").iter_mut().filter(|choice| choice.is_object()) {
            let (at, mut said, mut left) = (index(choice), Vec::new(), Vec::new());
            let legacy = choice["delta"]["function_call"].is_object().then(|| json!({}));
            for fragment in
                fragments(choice).iter().chain(&legacy).filter(|fragment| fragment.is_object())
            {
                let place = (at, index(fragment));
                let is_stopped = *self.places.entry(place).or_insert_with(|| {
                    let note = self.notes.get(fragment["id"].as_str().unwrap_or_default());
                    said.extend(note);
                    note.is_some()
                });
                if !is_stopped {
                    // The SDKs want the indexes to have no gap.
                    let mut fragment = fragment.clone();
                    fragment["index"] = self
                        .places
                        .range((at, 0)..place)
                        .filter(|(_, stopped)| !**stopped)
                        .count()
                        .into();
                    left.push(fragment);
                }
            }
            if legacy.is_some() || !fragments(choice).is_empty() {
                replace_calls(&mut choice["delta"], left, &said);
            }
            let any_runs = self.places.range((at, 0)..=(at, u64::MAX)).any(|(_, stopped)| !stopped);
            if !any_runs
                && matches!(choice["finish_reason"].as_str(), Some("tool_calls" | "function_call"))
            {
                choice["finish_reason"] = "stop".into();
            }
        }
        chunk
    }

    fn messages(&mut self, mut data: Value) -> Vec<Value> {
        let (at, block) = (index(&data), &data["content_block"]);
        if kind(block) == "tool_use" {
            let note = self.notes.get(block["id"].as_str().unwrap_or_default());
            self.places.insert((0, at), note.is_some());
            if let Some(note) = note {
                return vec![
                    json!({"type": "content_block_start", "index": at, "content_block": {"type": "text", "text": ""}}),
                    json!({"type": "content_block_delta", "index": at, "delta": {"type": "text_delta", "text": note}}),
                ];
            }
        }
        if kind(&data) == "content_block_delta" && self.places.get(&(0, at)) == Some(&true) {
            return Vec::new();
        }
        if let Some(message) = data.get_mut("message") {
            stop_in_reply(message, self.notes);
        }
        if data["delta"]["stop_reason"] == "tool_use"
            && self.places.values().all(|stopped| *stopped)
        {
            data["delta"]["stop_reason"] = "end_turn".into();
        }
        vec![data]
    }
}

fn data(event: &Event) -> Value {
    serde_json::from_slice(&event.data()).unwrap_or_default()
}

fn index(value: &Value) -> u64 {
    value["index"].as_u64().unwrap_or(0)
}

fn fragments(choice: &Value) -> &[Value] {
    items(&choice["delta"]["tool_calls"])
}

fn array<'a>(value: &'a mut Value, key: &str) -> &'a mut [Value] {
    value.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// The calls that an event holds in one piece.
fn whole(data: &Value) -> Vec<ToolCall> {
    let holders =
        items(&data["response"]["output"]).iter().chain([&data["item"], &data["message"]]);
    holders.flat_map(ToolCall::all_in).collect()
}

/// Adds a fragment to a call, as the SDKs do: its strings go on, but for the id and the type.
fn merge(call: &mut Value, fragment: &Value) {
    match (call, fragment) {
        (Value::String(text), Value::String(more)) => text.push_str(more),
        (Value::Object(members), Value::Object(more)) => {
            for (key, value) in more {
                let member = members.entry(key).or_insert(Value::Null);
                if member.is_null() || !matches!(key.as_str(), "id" | "type") {
                    merge(member, value);
                }
            }
        }
        (_, Value::Null) => {}
        (call, _) => *call = fragment.clone(),
    }
}

/// The note for a Responses item that is a stopped call.
fn note_for<'a>(item: &Value, notes: &'a Notes) -> Option<&'a String> {
    notes.get(item["call_id"].as_str().filter(|_| kind(item).ends_with("_call"))?)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn event(step: &str, id: &str, arguments: &str) -> Event {
        let item =
            json!({"type": "function_call", "call_id": id, "name": "f", "arguments": arguments});
        let data = json!({"type": format!("response.output_item.{step}"), "item": item});
        Event(format!("data: {data}\n\n").into())
    }

    #[test]
    fn each_call_is_gathered_once_as_it_ended() {
        let held = [
            event("added", "a", ""),
            event("added", "cut", ""),
            event("done", "a", r#"{"x":1,"y":2}"#),
            event("done", "a", r#"{"y":2,"x":1}"#),
            event("done", "a", r#"{"x":3}"#),
        ];
        let found: Vec<_> =
            gather(&held).into_iter().map(|call| json!([call.id, call.arguments])).collect();
        assert_eq!(json!(found), json!([["cut", null], ["a", {"x": 1, "y": 2}], ["a", {"x": 3}]]));
    }
}
