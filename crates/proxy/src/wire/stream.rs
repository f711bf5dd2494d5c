//! A stream's events, gathered into the JSON of the same reply unstreamed, less its text, so that
//! both are priced by the same code.

use serde_json::{Value, json};

use super::reply::is_error;
use super::{Api, Context, Event, Reply};

/// What an event is to the relay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// Part of the reply.
    Part,
    /// It has the usage and nothing else.
    OnlyUsage,
    /// The last one that matters: the reply can be settled.
    Last,
}

/// Gathers a stream's metadata.
#[derive(Debug)]
pub struct Meter {
    api: &'static Api,
    ended: bool,
    has_failed: bool,
    /// The model has begun an item, perhaps of reasoning that is not shown.
    has_begun: bool,
    /// The same reply unstreamed, less its text. It is an object.
    pub(super) reply: Value,
    /// The usage in `reply` is final.
    pub(super) is_counted: bool,
    /// The bytes of text, reasoning and arguments seen so far.
    pub output_bytes: u64,
}

impl Meter {
    /// A meter for a stream from `api`.
    pub fn new(api: &'static Api) -> Self {
        Self {
            api,
            ended: false,
            has_failed: false,
            has_begun: false,
            reply: json!({}),
            is_counted: false,
            output_bytes: 0,
        }
    }

    /// Reads the next event.
    pub fn read(&mut self, event: &Event) -> Next {
        let data = event.data();
        let next = match serde_json::from_slice(&data) {
            _ if *data == *b"[DONE]" => Next::Last,
            Ok(data @ Value::Object(_)) if let Some(stream) = self.api.stream => {
                self.has_failed |= is_error(&data);
                self.has_begun |= data["item"].is_object() || data["content_block"].is_object();
                (stream.gather)(self, data)
            }
            _ => Next::Part,
        };
        self.ended |= next == Next::Last;
        next
    }

    /// The reply so far. Its bill is an error unless the final usage has come, or only an error.
    pub fn reply(&self, context: &Context) -> Reply {
        let mut reply = Reply::read(self.api, &self.reply, context);
        let has_usage = reply.bill.as_ref().is_ok_and(|bill| !bill.passes.is_empty());
        if self.has_failed && !self.has_begun && self.output_bytes == 0 {
            let stated = reply.bill.clone().ok().filter(|_| has_usage);
            // What the stream said before its error stands, and no output is assumed beyond that.
            return Reply { bill: Ok(stated.unwrap_or_default()), ..reply.failed() };
        }
        if !self.is_counted || (reply.bill.is_ok() && !has_usage) {
            reply.bill =
                Err(if self.ended { "the stream had no usage" } else { "the stream was cut" });
        }
        reply
    }

    /// The usage that a stream stated before it was cut, whose input is right.
    pub fn early_usage(&self, context: &Context) -> Option<parchin_core::money::Usage> {
        let bill = Reply::read(self.api, &self.reply, context).bill.ok();
        bill.filter(|bill| !bill.passes.is_empty()).map(|bill| bill.usage())
    }
}

/// Adds a call to a list in a gathered reply, unless that is too long to be real.
pub(super) fn append(list: &mut Value, call: Value) {
    match list {
        Value::Array(calls) if calls.len() < 4_096 => calls.push(call),
        Value::Array(_) => {}
        other => *other = json!([call]),
    }
}

/// The bytes of the strings in `value`, less the names of types and roles.
pub(super) fn text_bytes(value: &Value) -> u64 {
    match value {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(members) => {
            let text = members.iter().filter(|(key, _)| !matches!(key.as_str(), "type" | "role"));
            text.map(|(_, member)| text_bytes(member)).sum()
        }
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use parchin_core::money::{Tier, Usage};
    use proptest::prelude::*;

    use super::*;
    use crate::wire::{CHAT, MESSAGES, RESPONSES};

    fn metered(api: &'static Api, events: &[Value]) -> (Meter, Vec<Next>) {
        let mut meter = Meter::new(api);
        let steps = events
            .iter()
            .map(|data| meter.read(&Event(format!("data: {data}\n\n").into())))
            .collect();
        (meter, steps)
    }

    #[test]
    fn anthropic_counts_are_totals_and_keep_what_only_the_start_says() {
        let events = [
            json!({"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1,
                "cache_creation_input_tokens": 2_000, "cache_creation": {"ephemeral_1h_input_tokens": 2_000}, "speed": "fast"}}}),
            json!({"type": "message_delta", "delta": {}, "usage": {"output_tokens": 20}}),
            json!({"type": "message_delta", "delta": {}, "usage": {"output_tokens": 50, "input_tokens": null}}),
        ];
        let bill = metered(&MESSAGES, &events).0.reply(&Context::default()).bill.unwrap();
        let usage = Usage { input: 10, cache_write_long: 2_000, output: 50, ..Usage::default() };
        assert_eq!((bill.usage(), bill.tier), (usage, Tier::FAST));

        let (cut, _) = metered(&MESSAGES, &events[..1]);
        assert_eq!(cut.reply(&Context::default()).bill, Err("the stream was cut"));
        assert_eq!(cut.early_usage(&Context::default()).unwrap().all_input(), 2_010);
    }

    #[test]
    fn a_running_count_in_a_cut_chat_is_not_final() {
        let usage = json!({"prompt_tokens": 5, "completion_tokens": 1});
        let events = [
            json!({"choices": [{"delta": {"content": "hello"}}], "usage": usage}),
            json!({"choices": [], "usage": usage}),
        ];
        let (meter, steps) = metered(&CHAT, &events);
        assert_eq!((meter.output_bytes, steps), (5, vec![Next::Part, Next::OnlyUsage]));
        assert!(meter.reply(&Context::default()).bill.is_ok());
        assert!(metered(&CHAT, &events[..1]).0.reply(&Context::default()).bill.is_err());
    }

    proptest! {
        #[test]
        fn no_event_panics(
            api in prop_oneof![Just(&RESPONSES), Just(&CHAT), Just(&MESSAGES)],
            events in proptest::collection::vec((
                prop_oneof![Just("message_start"), Just("message_delta"), Just("content_block_start"),
                    Just("response.completed"), Just("response.output_item.done")],
                prop_oneof![Just(json!(1)), Just(json!([1])), Just(json!({"usage": 1, "output": 1, "content": 1})),
                    Just(json!({"type": "tool_use", "output_tokens": 1})), Just(json!({"type": "x_call"}))],
            ), 0..6),
        ) {
            let event = |(kind, odd): &(&str, Value)| json!({"type": kind, "message": odd, "response": odd,
                "usage": odd, "delta": odd, "item": odd, "content_block": odd, "choices": odd});
            let (meter, _) = metered(api, &events.iter().map(event).collect::<Vec<_>>());
            prop_assert!(meter.reply(&Context::default()).bill.is_err());
        }
    }
}
