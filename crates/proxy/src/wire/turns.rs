//! Several turns of a model as one reply.
//!
//! When the calls of a turn are stopped, the model is asked again, and the client must see one reply to its one
//! request. Unstreamed, that is the last turn. In a stream, what came before a stopped call has been passed on
//! already, so the next turn goes on from there. Either way, the usage is that of all turns.

use parchin::{PAGER_DESCRIPTION, pager_schema};
use parchin_core::json;
use parchin_core::policy::WIRE_PAGER;
use serde_json::{Value, json};

use super::calls::{self, Notes};
use super::dialect::{Resume, Turns};
use super::{Api, Event, Request, items, kind};

const DECLARATIONS: &str = "functionDeclarations";
/// The most bytes of a stream that are kept in case the model must be asked again.
const MOST_KEPT: usize = 16 * 1024 * 1024;

/// Adds `reply` to a request, with the note on each of its calls as that call's result. With `is_last`, the model
/// will not be asked again after this. False if the API cannot take that.
pub(crate) fn follow(request: &mut Request, reply: &Value, notes: &Notes, is_last: bool) -> bool {
    turns(request.api).is_some_and(|turns| (turns.follow)(request, reply, notes, is_last))
}

/// Adds the paging tool to a request, unless the client has it already or the model could not be asked again.
pub(crate) fn offer_pager(request: &mut Request) {
    let (body, Some(turns)) = (request.body(), turns(request.api)) else { return };
    let mut tools = items(&body["tools"]).to_vec();
    let mut is_offered = false;
    json::each_string(&body["tools"], &mut |text| is_offered |= text == WIRE_PAGER);
    if is_offered || body["background"] == true || request.demand().choices > 1 {
        return;
    }
    let function =
        json!({"name": WIRE_PAGER, "description": PAGER_DESCRIPTION, "parameters": pager_schema()});
    let tool = (turns.tool)(function);
    // Gemini wants all functions in one entry, and takes none beside some of its other settings.
    match tool.get(DECLARATIONS) {
        Some(new) => match tools.iter_mut().find_map(|it| it.get_mut(DECLARATIONS)?.as_array_mut())
        {
            Some(declared) => declared.extend_from_slice(items(new)),
            None => return,
        },
        None => tools.push(tool),
    }
    request.replace("/tools", tools.into());
    request.has_our_pager = true;
}

/// Makes the `last` reply stand for those that came `earlier` too.
pub(crate) fn join(api: &Api, earlier: &[Value], last: &mut Value, with_usage: bool) {
    let Some((turns, first)) = turns(api).zip(earlier.first()) else { return };
    (turns.join)(first, last);
    for (pointer, _) in turns.usage.iter().filter(|_| with_usage) {
        add_usage(last.pointer_mut(pointer), earlier, pointer);
    }
}

/// A stream as its client gets it. Until a second turn begins, events keep their bytes.
pub(crate) struct Joined {
    turns: Option<&'static Turns>,
    /// The events of this turn, as they came.
    read: Vec<Event>,
    read_bytes: usize,
    /// The events of all turns that the client has been given.
    shown: Vec<Event>,
    resume: Option<Resume>,
    /// The earlier turns whose usage is to be added.
    earlier: Vec<Value>,
    sequence: Option<u64>,
    /// The request is for a typed answer, and none has begun.
    awaits_json: bool,
}

impl Joined {
    /// Unless the stream `may_go_on` to another turn, nothing is kept.
    pub fn new(request: &Request, may_go_on: bool) -> Self {
        let (read, shown, earlier) = Default::default();
        let turns = turns(request.api).filter(|_| may_go_on);
        let awaits_json = may_go_on && kind(&request.body()["response_format"]).starts_with("json");
        Self {
            turns,
            read,
            read_bytes: 0,
            shown,
            resume: None,
            earlier,
            sequence: None,
            awaits_json,
        }
    }

    /// Notes an event from the provider.
    pub fn read(&mut self, event: &Event) {
        self.read_bytes += event.0.len();
        if self.is_kept() {
            self.read.push(event.clone());
        } else {
            (self.read, self.shown) = Default::default();
        }
    }

    /// Whether an event begins prose where a typed answer is due. A chat has only one text, so if a stopped call
    /// follows, this would spoil the next turn's answer. It must be held like a call.
    pub fn begins_prose(&mut self, event: &Event) -> bool {
        let data = if self.awaits_json { calls::data(event) } else { Value::Null };
        let text = data["choices"][0]["delta"]["content"].as_str().unwrap_or_default().trim_start();
        self.awaits_json &= !text.starts_with(['{', '[']);
        self.awaits_json && !text.is_empty()
    }

    /// This turn as an unstreamed reply, or null if it has not been kept.
    pub fn whole(&self) -> Value {
        let turns = self.turns.filter(|_| self.is_kept());
        turns.map(|turns| (turns.whole)(&mut self.read.iter().map(calls::data))).unwrap_or_default()
    }

    /// What the client is to get for an event of this turn.
    pub fn show(&mut self, event: Event) -> Vec<Event> {
        let data = self.resume.as_ref().map(|_| calls::data(&event)).filter(Value::is_object);
        let events = match self.resume.as_mut().zip(data) {
            Some((resume, data)) => resume(data).into_iter().map(|it| self.finish(it)).collect(),
            None => vec![event],
        };
        if self.is_kept() {
            self.shown.extend(events.iter().cloned());
        }
        events
    }

    /// Ends this turn without the events that were `held`. The usage of the reply `counted` is added to the next.
    pub fn next_turn(&mut self, held: &[Event], counted: Option<Value>) {
        let Some(turns) = self.turns else { return };
        let mut dropped: Vec<_> = held.iter().map(calls::data).filter(Value::is_object).collect();
        if let Some(resume) = &mut self.resume {
            dropped = dropped.into_iter().flat_map(resume).collect();
        }
        let shown: Vec<_> = self.shown.iter().map(calls::data).filter(Value::is_object).collect();
        let last = shown.iter().rev().find_map(|event| event["sequence_number"].as_u64());
        self.sequence = last.map(|last| last.saturating_add(1));
        self.resume = Some((turns.resume)(&shown, dropped));
        self.earlier.extend(counted);
        (self.read, self.read_bytes) = Default::default();
    }

    fn is_kept(&self) -> bool {
        self.turns.is_some() && self.read_bytes <= MOST_KEPT
    }

    fn finish(&mut self, mut data: Value) -> Event {
        for (in_reply, in_event) in self.turns.iter().flat_map(|turns| turns.usage) {
            add_usage(data.pointer_mut(in_event), &self.earlier, in_reply);
        }
        calls::event(data, &mut self.sequence)
    }
}

/// The `tool_choice` with which to ask again, in OpenAI's words, if it is not the `choice` that the client made.
///
/// A choice of one tool has been met, and to keep it would force the stopped call again. A demand for any tool stays
/// while there is another, since that may be the one that takes the answer. The last of several turns is for words.
pub(super) fn next_choice(choice: &str, tools: usize, is_last: bool) -> Option<&'static str> {
    match choice {
        _ if tools == 0 => None,
        "required" | "any" if tools > 1 => None,
        _ if is_last => Some("none"),
        "" | "auto" | "none" | "allowed_tools" => None,
        _ => Some("auto"),
    }
}

/// Goes on with a stream whose events stand alone, and have their text at `pointer`: only a gap is needed.
pub(super) fn resume_text(shown: &[Value], pointer: &'static str) -> Resume {
    let has_text = |text: &Value| text.as_str().is_some_and(|text| !text.is_empty());
    let mut needs_gap = shown.iter().filter_map(|event| event.pointer(pointer)).any(has_text);
    Box::new(move |mut event| {
        if let Some(Value::String(text)) = event.pointer_mut(pointer)
            && !text.is_empty()
            && std::mem::take(&mut needs_gap)
        {
            text.insert_str(0, "\n\n");
        }
        vec![event]
    })
}

/// Drops the null members of an object. Servers write those, and some refuse to read them.
pub(super) fn without_nulls(value: &Value) -> Value {
    let mut value = value.clone();
    value.as_object_mut().into_iter().for_each(|it| it.retain(|_, member| !member.is_null()));
    value
}

/// Makes a call's `arguments` a JSON object, if they are other text. Servers parse those of a history.
pub(super) fn mend_arguments(call: Option<&mut Value>) {
    let is_object = |text| json::parse(text).is_ok_and(|it| it.is_object());
    if let Some(arguments) = call.and_then(|call| call.get_mut("arguments"))
        && arguments.as_str().is_some_and(|text| !is_object(text))
    {
        *arguments = json!("{}");
    }
}

fn turns(api: &Api) -> Option<&'static Turns> {
    api.calls?.turns
}

fn add_usage(usage: Option<&mut Value>, earlier: &[Value], pointer: &str) {
    if let Some(usage) = usage.filter(|usage| !usage.is_null()) {
        earlier.iter().filter_map(|reply| reply.pointer(pointer)).for_each(|it| add(usage, it));
    }
}

/// Adds up the numbers that are in the same place. Words, such as a tier's name, stay those of `sum`.
fn add(sum: &mut Value, more: &Value) {
    match (sum, more) {
        (Value::Object(sum), Value::Object(more)) => {
            more.iter().for_each(|(key, more)| add(sum.entry(key).or_insert(Value::Null), more));
        }
        (Value::Array(sum), Value::Array(more)) => drop(sum.splice(..0, more.iter().cloned())),
        (sum @ Value::Number(_), Value::Number(more)) => {
            *sum = match sum.as_u64().zip(more.as_u64()) {
                Some((one, other)) => one.saturating_add(other).into(),
                None => (sum.as_f64().unwrap_or(0.0) + more.as_f64().unwrap_or(0.0)).into(),
            };
        }
        (sum @ Value::Null, more) => *sum = more.clone(),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_adds_up_place_by_place() {
        let mut sum = json!({"in": 5, "details": {"read": 1}, "cost": 0.5, "tier": "flex"});
        add(&mut sum, &json!({"in": 7, "details": {"read": 2, "x": 3}, "cost": 1, "tier": "fast"}));
        assert_eq!(
            sum,
            json!({"in": 12, "details": {"read": 3, "x": 3}, "cost": 1.5, "tier": "flex"})
        );
    }
}
