//! A model request: what it may cost, the tool results in it, and the few changes made to it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use bytes::Bytes;
use parchin_core::money::Lifetime;
use parchin_core::money::reserve::{Allowance, Demand};
use serde_json::{Map, Value, json};

use super::dialect::{Asked, Prompt, Target};
use super::splice::Edits;
use super::{Api, Context, ToolCall, count};

/// A request to one of the metered APIs.
#[derive(Debug)]
pub(crate) struct Request {
    /// The API that it is for.
    pub api: &'static Api,
    /// The names of the provider-run tools that have been taken out of it.
    pub withheld: Vec<String>,
    /// Whether the proxy has added the paging tool to it.
    pub has_our_pager: bool,
    /// What its path asks for, if that names the model.
    target: Option<Target>,
    raw: Bytes,
    body: Value,
    edits: Edits,
}

/// A tool result inside a request.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ToolResult<'a> {
    /// The id of the call that it answers.
    pub call: Cow<'a, str>,
    /// That call, if the request has it.
    pub origin: Option<ToolCall>,
    /// The result: a string, or the API's parts.
    pub content: &'a Value,
    /// Whether the client marks it as an error.
    pub failed: bool,
    /// Where `content` is, for [`Request::replace`].
    pub pointer: String,
    /// Its index among the prompt's pieces.
    pub piece: usize,
    /// How many replies of the model follow it in the request.
    pub age: u64,
}

impl Request {
    /// Takes a body and its parsed form. Fails if a field that bears on cost cannot be read, since
    /// a lenient server might read it otherwise.
    pub fn new(api: &'static Api, raw: Bytes, body: Value) -> Result<Self, String> {
        Self::at(api, (api.path, ""), raw, body)
    }

    /// The same for a request to an `endpoint` that may name its model.
    pub fn at(
        api: &'static Api,
        (endpoint, query): (&str, &str),
        raw: Bytes,
        body: Value,
    ) -> Result<Self, String> {
        let target = api.in_path.and_then(|in_path| (in_path.target)(endpoint));
        let request = Self {
            api,
            withheld: Vec::new(),
            has_our_pager: false,
            target,
            raw,
            body,
            edits: Edits::default(),
        };
        if let Some(in_path) = api.in_path {
            if !request.body.is_object() {
                return Err("the body must be a JSON object".into());
            }
            (in_path.check)(&request, query)?;
        }
        if request.model().is_empty() || request.model().len() > 256 {
            return Err("the body must be a JSON object whose `model` names a model".into());
        }
        let body = &request.body;
        if !body["n"].is_null() && count(&body["n"]).is_none() {
            return Err("`n` must be a whole number".into());
        }
        if let Some(key) = ["stream", "background"]
            .iter()
            .find(|key| !body[key].is_null() && !body[key].is_boolean())
        {
            return Err(format!("`{key}` must be true or false"));
        }
        Ok(request)
    }

    /// The body, with the changes made so far.
    pub fn body(&self) -> &Value {
        &self.body
    }

    /// What it asks for, apart from its prompt.
    pub fn asked(&self) -> Asked<'_> {
        let asked = (self.api.asked)(&self.body);
        let Some(Target { model, is_streamed }) = &self.target else { return asked };
        Asked { model, is_streamed: is_streamed.unwrap_or(asked.is_streamed), ..asked }
    }

    /// The model that it asks for.
    pub fn model(&self) -> &str {
        self.asked().model
    }

    /// The reasoning effort that it asks for.
    pub fn effort(&self) -> Option<&str> {
        self.body.pointer(self.api.effort?)?.as_str()
    }

    /// Its blocks, and the tool results among them.
    pub fn prompt(&self) -> Prompt<'_> {
        (self.api.prompt)(&self.body)
    }

    /// The text of its first user message, if the model has not spoken in it yet.
    pub fn opening_message(&self) -> Option<String> {
        (self.api.opening_message)(self)
    }

    /// The user message that it ends with, if it offers tools. One that offers none only asks for a title or the like.
    pub fn closing_prompt(&self) -> Option<String> {
        (self.api.closing_prompt)(&self.body)
    }

    /// What it may use, but for its input, which is measured from [`Request::prompt`].
    pub fn demand(&self) -> Demand {
        (self.api.demand)(self)
    }

    /// The name of a feature in it whose cost can be neither bounded nor metered.
    pub fn unmeterable(&self) -> Option<&str> {
        (self.api.unmeterable)(&self.body)
    }

    /// The names of the tools in it that the provider would run.
    pub fn hosted_tools(&self) -> BTreeSet<String> {
        (self.api.hosted_tools)(&self.body)
    }

    /// What a reply to it cannot say about its own price.
    pub fn context(&self) -> Context {
        let Demand { tier, writes, .. } = self.demand();
        Context { tier: Some(tier), writes: Some(writes.unwrap_or(Lifetime::Short)) }
    }

    /// Sets the member at a JSON `pointer`, if its parent is an object.
    pub fn replace(&mut self, pointer: &str, value: Value) {
        let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
        if let Some(Value::Object(parent)) = self.body.pointer_mut(parent) {
            parent.insert(key.to_owned(), value.clone());
            self.edits.set(pointer, value);
        }
    }

    /// Makes it continue the stored reply `id`, in place of the one that it names.
    pub fn continue_from(&mut self, id: &str) {
        for pointer in super::fields::PREVIOUS {
            let named = self.body.pointer(pointer).and_then(Value::as_str);
            if named.is_some_and(|named| super::label(named) != id) {
                self.replace(pointer, id.into());
            }
        }
    }

    /// Asks for another model or another reasoning effort, where the API allows that.
    pub fn steer(&mut self, model: Option<&str>, effort: Option<&str>) {
        if let Some((model, pointer)) = model.zip(self.api.model) {
            self.replace(pointer, model.into());
        }
        if let Some((effort, pointer)) = effort.zip(self.api.effort) {
            self.set(pointer, effort.into());
        }
    }

    /// Sets the member at a JSON `pointer`, and makes its parent an object if it is none.
    pub fn set(&mut self, pointer: &str, value: Value) {
        let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
        match self.body.pointer(parent) {
            Some(Value::Object(_)) => self.replace(pointer, value),
            _ => self.replace(parent, json!({key: value})),
        }
    }

    /// Makes the changes that keep it within its hold.
    pub fn keep_to(&mut self, allowance: &Allowance) {
        (self.api.keep_to)(self, allowance);
    }

    /// Whether it leaves the tier open, so that it can be sent as flex.
    pub fn may_be_flex(&self) -> bool {
        let open = matches!(self.body["service_tier"].as_str(), None | Some("auto"));
        open && self.api.has_flex && !self.asked().is_background
    }

    /// The bytes to send, in `tier` if one is given.
    pub fn to_bytes(&self, tier: Option<&str>) -> Result<Bytes, String> {
        if self.edits.is_empty() && tier.is_none() {
            return Ok(self.raw.clone());
        }
        let mut edits = self.edits.clone();
        tier.into_iter().for_each(|tier| edits.set("/service_tier", tier.into()));
        let text = str::from_utf8(&self.raw).map_err(|error| error.to_string())?;
        edits.apply(text).map(Bytes::from).map_err(|error| error.to_string())
    }

    /// Its body with only these `keys`.
    pub fn members(&self, keys: &[&str]) -> Value {
        let members =
            keys.iter().filter_map(|key| Some((key.to_string(), self.body.get(key)?.clone())));
        members.collect::<Map<_, _>>().into()
    }
}

#[cfg(test)]
mod tests {
    use parchin_core::money::cache::Kind;

    use super::*;
    use crate::wire::{CHAT, MESSAGES, RESPONSES};

    fn request(api: &'static Api, mut body: Value) -> Request {
        body.as_object_mut().unwrap().entry("model").or_insert("gpt-6-luna".into());
        Request::new(api, body.to_string().into(), body).unwrap()
    }

    fn sent(request: &Request) -> Value {
        serde_json::from_slice(&request.to_bytes(None).unwrap()).unwrap()
    }

    #[test]
    fn a_lowered_cap_goes_under_the_name_that_the_server_knows() {
        let allowance = Allowance { output: Some(2_000), ..Allowance::default() };
        let cases = [
            (&RESPONSES, json!({}), "max_output_tokens"),
            (&CHAT, json!({}), "max_completion_tokens"),
            (&CHAT, json!({"max_tokens": 9_000}), "max_tokens"),
            (&CHAT, json!({"model": "llama3"}), "max_tokens"),
        ];
        for (api, body, key) in cases {
            let mut request = request(api, body);
            request.keep_to(&allowance);
            assert_eq!(sent(&request), json!({"model": request.model(), key: 2_000}));
        }
        let mut thinking =
            request(&MESSAGES, json!({"max_tokens": 9_000, "thinking": {"budget_tokens": 8_000}}));
        thinking.keep_to(&allowance);
        assert_eq!(sent(&thinking)["thinking"]["budget_tokens"], 1_024);
    }

    #[test]
    fn a_cap_that_a_server_may_ignore_is_no_cap() {
        for cap in [json!("100"), json!(-1), json!(0), json!(1.5)] {
            let body = json!({"max_tokens": cap, "max_completion_tokens": 10});
            assert_eq!(request(&CHAT, body).demand().output, None);
        }
        assert_eq!(request(&CHAT, json!({"max_tokens": 100.0})).demand().output, Some(100));
    }

    #[test]
    fn the_lifetime_is_the_longest_that_is_asked_for() {
        let marked =
            |ttl| json!({"system": [{"type": "text", "text": "", "cache_control": {"ttl": ttl}}]});
        let cases = [
            (&RESPONSES, json!({}), Some(Lifetime::Short)),
            (&RESPONSES, json!({"prompt_cache_options": {"ttl": "12h"}}), Some(Lifetime::Long)),
            (&RESPONSES, json!({"prompt_cache_options": {"mode": "explicit"}}), None),
            (
                &RESPONSES,
                json!({"input": [{"content": [{"prompt_cache_breakpoint": {"ttl": "12h"}}]}]}),
                Some(Lifetime::Long),
            ),
            (&MESSAGES, json!({}), None),
            (&MESSAGES, marked("5m"), Some(Lifetime::Short)),
            (&MESSAGES, marked("1h"), Some(Lifetime::Long)),
        ];
        for (api, body, writes) in cases {
            assert_eq!(request(api, body).demand().writes, writes);
        }
    }

    #[test]
    fn an_image_is_held_for_by_its_size_or_sent_scaled_down() {
        // The header of a PNG of 8,000 by 8,000.
        let large = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAH0AAAB9A";
        let linked = "https://a.example/a.png";
        for (url, detail, hidden, sent_as) in [
            (large, None, Some(160_016), None),
            (large, Some("low"), Some(12_000), Some("low")),
            (linked, None, Some(12_000), Some("high")),
            (linked, Some("original"), None, Some("original")),
        ] {
            let part = json!({"type": "image_url", "image_url": {"url": url, "detail": detail}});
            let mut request =
                request(&CHAT, json!({"messages": [{"role": "user", "content": [part]}]}));
            assert_eq!(request.prompt().0[1].hidden, hidden);
            request.keep_to(&Allowance::default());
            assert!(request.edits.is_empty());
            request.keep_to(&Allowance { is_bound: true, ..Allowance::default() });
            assert_eq!(
                sent(&request)["messages"][0]["content"][0]["image_url"]["detail"].as_str(),
                sent_as
            );
        }
    }

    #[test]
    fn a_moved_marker_changes_no_block() {
        let plain = request(&MESSAGES, json!({"messages": [{"role": "user", "content": "hi"}]}));
        let part = json!({"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}});
        let marked = request(&MESSAGES, json!({"messages": [{"role": "user", "content": [part]}]}));
        assert_eq!(plain.prompt().0, marked.prompt().0);
    }

    #[test]
    fn each_api_s_results_are_found_with_their_calls() {
        let call = json!({"id": "c1", "function": {"name": "read", "arguments": "{}"}});
        let cases = [
            (
                &RESPONSES,
                json!({"input": [
                    {"type": "function_call", "call_id": "c1", "name": "read", "arguments": "{}"},
                    {"type": "function_call_output", "call_id": "c1", "output": "old"},
                ]}),
            ),
            (
                &CHAT,
                json!({"messages": [
                    {"role": "assistant", "tool_calls": [call]},
                    {"role": "tool", "tool_call_id": "c1", "content": "old"},
                ]}),
            ),
            (
                &MESSAGES,
                json!({"messages": [
                    {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "read", "input": {}}]},
                    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "old"}]},
                ]}),
            ),
        ];
        for (api, body) in cases {
            let mut request = request(api, body);
            let before = sent(&request).to_string();
            let (pieces, results) = request.prompt();
            let [result] = &results[..] else { panic!("{results:?}") };
            let origin = result.origin.as_ref().unwrap();
            assert_eq!(
                (&*result.call, &*origin.name, &origin.arguments),
                ("c1", "read", &json!({}))
            );
            assert_eq!((pieces[result.piece].kind, result.age), (Kind::Result, 0));
            request.replace(&result.pointer.clone(), json!("new"));
            assert_eq!(sent(&request).to_string(), before.replace("old", "new"));
        }
    }
}
