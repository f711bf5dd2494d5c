//! Giving each call in a chat's stream an index of its own.
//!
//! Clients join a call's fragments by their `index`. Some servers leave it out, or give every call
//! the same one. The stream is mended before anything else reads it, so the calls that are judged
//! are the ones that the client puts together. A stream whose indexes are right keeps its bytes.

use std::collections::HashMap;

use serde_json::Value;

use super::{Event, index, items_mut};

/// The calls that a stream has begun, for each of its choices.
#[derive(Default)]
pub(crate) struct CallIndexes(HashMap<u64, Choice>);

#[derive(Default)]
struct Choice {
    /// The calls, by the index that the client gets.
    calls: HashMap<u64, Call>,
    /// The latest call with each index of the provider's, and under `None` the latest of all.
    by_given: HashMap<Option<u64>, u64>,
    by_id: HashMap<String, u64>,
    /// An index above all that are in use.
    unused: u64,
}

#[derive(Default)]
struct Call {
    id: String,
    /// Its arguments so far end as an object does.
    seems_whole: bool,
}

impl CallIndexes {
    /// The stream's next event, with the right index on each fragment of a call.
    pub fn mend(&mut self, event: Event) -> Event {
        if memchr::memmem::find(&event.0, b"tool_calls").is_none() {
            return event;
        }
        let mut chunk: Value = serde_json::from_slice(&event.data()).unwrap_or_default();
        let mut is_changed = false;
        for choice in items_mut(&mut chunk, "choices") {
            let calls = self.0.entry(index(choice)).or_default();
            let Some(delta) = choice.get_mut("delta") else { continue };
            for fragment in items_mut(delta, "tool_calls").iter_mut().filter(|it| it.is_object()) {
                let place = calls.place(fragment);
                is_changed |= fragment["index"] != place;
                fragment["index"] = place.into();
            }
        }
        if is_changed { Event(format!("data: {chunk}\n\n").into()) } else { event }
    }
}

impl Choice {
    /// The index of the call that `fragment` begins or continues.
    fn place(&mut self, fragment: &Value) -> u64 {
        let text = |pointer| fragment.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (id, arguments) = (text("/id"), text("/function/arguments").trim());
        let is_named = !text("/function/name").is_empty() || !text("/custom/name").is_empty();
        let given = fragment["index"].as_u64();
        let is_another = |call: &Call| {
            (!id.is_empty() && !call.id.is_empty() && id != call.id)
                || (id.is_empty() && given.is_none())
                || (call.seems_whole && arguments.starts_with('{'))
        };
        let by_id = self.by_id.get(id).filter(|_| given.is_none());
        let known = by_id.or(self.by_given.get(&given)).copied();
        let place = known
            .filter(|place| !(is_named && self.calls.get(place).is_some_and(is_another)))
            .or(given.filter(|given| !self.calls.contains_key(given)))
            .unwrap_or(self.unused);

        self.unused = self.unused.max(place.saturating_add(1));
        self.by_given.extend([(given, place), (None, place)]);
        let call = self.calls.entry(place).or_default();
        if call.id.is_empty() && !id.is_empty() {
            call.id = id.into();
            self.by_id.insert(id.into(), place);
        }
        if !arguments.is_empty() {
            call.seems_whole = arguments.ends_with('}');
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The indexes given to fragments, each an index, an id, a name and some arguments.
    fn mended(fragments: &[(Option<u64>, &str, &str, &str)]) -> Vec<u64> {
        let mut indexes = CallIndexes::default();
        let mend = |&(given, id, name, arguments): &(Option<u64>, &str, &str, &str)| {
            let function = json!({"name": name, "arguments": arguments});
            let calls = json!([{"index": given, "id": id, "function": function}]);
            let text =
                format!("data:{}\n\n", json!({"choices": [{"delta": {"tool_calls": calls}}]}));
            let event = indexes.mend(Event(text.clone().into()));
            let chunk: Value = serde_json::from_slice(&event.data()).unwrap();
            let place = index(&chunk["choices"][0]["delta"]["tool_calls"][0]);
            assert_eq!(event.0 == text, given == Some(place));
            place
        };
        fragments.iter().map(mend).collect()
    }

    #[test]
    fn calls_are_told_apart_by_their_ids_or_names() {
        let interleaved = [
            (None, "a", "f", "{"),
            (None, "b", "f", "{"),
            (None, "a", "", "}"),
            (None, "", "", ""),
        ];
        assert_eq!(mended(&interleaved), [0, 1, 0, 0]);
        assert_eq!(
            mended(&[(None, "", "f", ""), (None, "", "g", "{"), (None, "", "", "}")]),
            [0, 1, 1]
        );
        assert_eq!(mended(&[(None, "0", "f", "{}"), (None, "0", "f", "{}")]), [0, 1]);
        let all_first =
            [(Some(0), "a", "f", "{}"), (Some(0), "b", "f", "{"), (Some(0), "", "", "}")];
        assert_eq!(mended(&all_first), [0, 1, 1]);
    }

    #[test]
    fn right_indexes_are_left_alone() {
        let fragments = [
            (Some(1), "a", "f", "{"),
            (Some(2), "b", "f", "{}"),
            (Some(1), "a", "f", "\"x\":"),
            (Some(1), "fresh", "", "1}"),
        ];
        assert_eq!(mended(&fragments), [1, 2, 1, 1]);
    }
}
