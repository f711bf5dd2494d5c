//! The tool calls of a reply: found whole, and replaced by text where they may not run.
//!
//! A reply in which every call may run keeps its bytes. Otherwise each stopped call becomes what
//! the model would have sent had it written that text, so the reply or stream stays valid.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::LazyLock;

use bytes::Bytes;
use parchin_core::Via;
use serde_json::Value;

use super::dialect::Calls;
use super::{Api, Event, ToolCall};

/// The text to show in place of each stopped call, by the call's id.
pub type Notes = HashMap<String, String>;

/// Each way of writing calls, once, although several APIs may share it.
static FORMS: LazyLock<Vec<&Calls>> = LazyLock::new(|| {
    let mut seen = HashSet::new();
    let forms = Api::all().filter_map(|api| api.calls);
    forms.filter(|form| seen.insert(form.name)).collect()
});

/// Whether JSON text has one of the words without which it holds no call of any API.
pub fn may_be_in(json: &[u8]) -> bool {
    static WORDS: LazyLock<BTreeSet<&str>> =
        LazyLock::new(|| FORMS.iter().map(|form| form.word).collect());
    WORDS.iter().any(|word| memchr::memmem::find(json, word.as_bytes()).is_some())
}

/// The calls of an unstreamed reply, whichever API's form they are in.
pub fn in_reply(reply: &Value) -> Vec<ToolCall> {
    FORMS.iter().flat_map(|form| (form.in_reply)(reply)).collect()
}

/// Whether an event may hold a call that would not be judged: it is not JSON, or it has a call in
/// the form of another API's stream, or of an unstreamed reply. SDKs hand such events on as they
/// are, and some copy their members into the reply that they gather.
pub fn is_unreadable(api: &Api, event: &Event) -> bool {
    if !may_be_in(&event.0) {
        return false;
    }
    let data = data(event);
    let is_own = |form: &Calls| api.calls.is_some_and(|own| own.name == form.name);
    let has_reply = |form: &Calls| !(form.in_reply)(&data).is_empty();
    data.is_null()
        || FORMS.iter().any(|form| match is_own(form) {
            true => !form.streams_replies && has_reply(form),
            false => (form.begins)(&data) || has_reply(form),
        })
}

/// Whether an event is, or may be, part of a tool call. It and all after it must be held.
pub fn begins(api: &Api, event: &Event) -> bool {
    may_be_in(&event.0) && api.calls.is_some_and(|form| (form.begins)(&data(event)))
}

/// The calls in the events that were held, each once. One that never ended has null arguments.
pub fn gather(api: &Api, held: &[Event]) -> Vec<ToolCall> {
    api.calls.map(|form| (form.in_stream)(&mut held.iter().map(data))).unwrap_or_default()
}

/// The `body` of an unstreamed reply, with its stopped calls replaced in any API's form.
pub fn stop_in_reply(body: Bytes, mut reply: Value, notes: &Notes) -> Bytes {
    if notes.is_empty() {
        return body;
    }
    FORMS.iter().for_each(|form| (form.stop_in_reply)(&mut reply, notes));
    reply.to_string().into()
}

/// The held events of a stream, with its stopped calls replaced.
pub fn stop_in_stream(api: &Api, held: Vec<Event>, notes: &Notes) -> Vec<Event> {
    let Some(form) = api.calls.filter(|_| !notes.is_empty()) else { return held };
    let mut rewrite = (form.stop_in_stream)(notes);
    let mut sequence = held.iter().find_map(|event| data(event)["sequence_number"].as_u64());
    let mut events = Vec::new();
    for event in held {
        let data = data(&event);
        if !data.is_object() {
            events.push(event);
            continue;
        }
        events.extend(rewrite(data).into_iter().map(|data| self::event(data, &mut sequence)));
    }
    events
}

/// The event with this `data`, and with the next number of the `sequence` if the stream has one.
pub(super) fn event(mut data: Value, sequence: &mut Option<u64>) -> Event {
    if let Some(number) = sequence {
        data["sequence_number"] = (*number).into();
        *number = number.saturating_add(1);
    }
    let name = data["type"].as_str().map(|name| format!("event: {}\n", super::label(name)));
    Event(format!("{}data: {data}\n\n", name.unwrap_or_default()).into())
}

/// The calls of the model's last turn in a request that have had no result yet, where calls need have no id.
#[derive(Default)]
pub(super) struct Unanswered {
    calls: VecDeque<ToolCall>,
    results: usize,
}

impl Unanswered {
    /// Starts on the next turn.
    pub fn replace(&mut self, calls: impl Iterator<Item = ToolCall>) {
        self.calls = calls.collect();
    }

    /// Adds to this turn.
    pub fn extend(&mut self, calls: impl Iterator<Item = ToolCall>) {
        self.calls.extend(calls);
    }

    /// The id of the next result, and the call that it answers: the one with its `id`, or else the first of its
    /// `tool`. A result with no id is known by its place, so that the same text from a later call is a new result.
    pub fn take(&mut self, id: Option<&str>, tool: Option<&str>) -> (String, Option<ToolCall>) {
        let (id, tool) = (id.filter(|id| !id.is_empty()), tool.map(super::label));
        // No reply has more calls than this, and the bound keeps a request's cost linear.
        let calls = || self.calls.iter().take(1_024);
        let at = calls().position(|call| Some(&*call.id) == id);
        let at =
            at.or_else(|| calls().position(|it| tool.as_ref().is_none_or(|to| *to == it.name)));
        let named = |name| ToolCall { id: String::new(), name, arguments: Value::Null };
        let call = at.and_then(|at| self.calls.remove(at)).or(tool.map(named));
        self.results += 1;
        (id.map_or_else(|| format!("{}{}", Via::MADE_UP, self.results), String::from), call)
    }
}

/// Adds a fragment to a call, as the SDKs do: its strings go on, but for the id and the type.
pub(super) fn merge(call: &mut Value, fragment: &Value) {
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

/// Those of the `calls` that count, when a stream may state one several times. Null arguments mean
/// that a call has only begun, so a later statement of it takes its place.
pub(super) fn distinct(calls: impl Iterator<Item = ToolCall>) -> Vec<ToolCall> {
    let (mut found, mut begun, mut ended) = (Vec::new(), HashMap::new(), HashSet::new());
    for call in calls {
        if let Some(at) = begun.remove(&call.id) {
            found[at] = None;
        }
        if call.arguments.is_null() {
            begun.insert(call.id.clone(), found.len());
            found.push(Some(call));
        } else if ended.insert(call.clone()) {
            found.push(Some(call));
        }
    }
    found.into_iter().flatten().collect()
}

pub(super) fn data(event: &Event) -> Value {
    serde_json::from_slice(&event.data()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wire::RESPONSES;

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
        let found: Vec<_> = gather(&RESPONSES, &held)
            .into_iter()
            .map(|call| json!([call.id, call.arguments]))
            .collect();
        assert_eq!(json!(found), json!([["cut", null], ["a", {"x": 1, "y": 2}], ["a", {"x": 3}]]));
    }
}
