//! A model request: what it may cost, the tool results in it, and the few changes made to it.

use std::collections::HashMap;

use bytes::Bytes;
use parchin_core::money::prompt::Piece;
use parchin_core::money::reserve::{Demand, Grant, Hosted, LEAST_OUTPUT};
use parchin_core::money::{Lifetime, Tier};
use serde_json::{Map, Value, json};

use super::splice::Edits;
use super::{Api, Context, ToolCall, items, kind, pieces};

/// Anthropic accepts no smaller budget for thinking, and wants the output cap above it.
const LEAST_THINKING: u64 = 1_024;

/// A request to one of the metered APIs.
#[derive(Debug)]
pub struct Request {
    api: Api,
    raw: Bytes,
    body: Value,
    edits: Edits,
}

/// A tool result inside a request.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolResult<'a> {
    /// The id of the call that it answers.
    pub call: &'a str,
    /// That call, if the request has it.
    pub origin: Option<ToolCall>,
    /// The result: a string, or the API's parts.
    pub content: &'a Value,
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
    pub fn new(api: Api, raw: Bytes, body: Value) -> Result<Self, String> {
        if body["model"].as_str().is_none_or(|model| model.is_empty() || model.len() > 256) {
            return Err("the body must be a JSON object whose `model` names a model".into());
        }
        if !body["n"].is_null() && count(&body["n"]).is_none() {
            return Err("`n` must be a whole number".into());
        }
        if let Some(key) = ["stream", "background"]
            .iter()
            .find(|key| !body[key].is_null() && !body[key].is_boolean())
        {
            return Err(format!("`{key}` must be true or false"));
        }
        Ok(Self { api, raw, body, edits: Edits::default() })
    }

    /// The API that it is for.
    pub fn api(&self) -> Api {
        self.api
    }

    /// The body, with the changes made so far.
    pub fn body(&self) -> &Value {
        &self.body
    }

    /// The model that it asks for.
    pub fn model(&self) -> &str {
        self.body["model"].as_str().unwrap_or_default()
    }

    /// Whether it asks for a stream.
    pub fn streamed(&self) -> bool {
        self.body["stream"] == true
    }

    /// Whether the provider goes on with it after the connection has closed.
    pub fn background(&self) -> bool {
        self.body["background"] == true
    }

    /// The reply that it continues, whose conversation it leaves out.
    pub fn previous(&self) -> Option<&str> {
        self.body["previous_response_id"]
            .as_str()
            .or(self.body["thread"]["previous_message_id"].as_str())
    }

    /// Its blocks, and the tool results among them.
    pub fn prompt(&self) -> (Vec<Piece<'_>>, Vec<ToolResult<'_>>) {
        let pieces::Pieces { pieces, results, replies } = pieces::read(self.api, &self.body);
        let history = items(&self.body["input"]).iter().chain(items(&self.body["messages"]));
        let calls = history.filter(|_| !results.is_empty()).flat_map(ToolCall::all_in);
        let calls: HashMap<String, ToolCall> = calls.map(|call| (call.id.clone(), call)).collect();
        let results = results.into_iter().map(|place| {
            let keys = ["call_id", "tool_call_id", "tool_use_id", "id", "name"];
            let call = keys.iter().find_map(|key| place.item[key].as_str()).unwrap_or_default();
            let pieces::Place { content, pointer, piece, after_replies, .. } = place;
            ToolResult {
                call,
                origin: calls.get(call).cloned(),
                content,
                pointer,
                piece,
                age: replies - after_replies,
            }
        });
        (pieces, results.collect())
    }

    /// What it may use, but for its input, which is measured from [`Request::prompt`].
    pub fn demand(&self) -> Demand {
        let thinks = count(&self.body["thinking"]["budget_tokens"]).is_some();
        let silent =
            self.api == Api::Embeddings || self.body["prompt_cache_options"]["prewarm"] == true;
        let compacts = items(&self.body["context_management"])
            .iter()
            .chain(items(&self.body["context_management"]["edits"]));
        let compacts = compacts.map(kind).any(|kind| kind.starts_with("compact"));
        let output = if silent { Some(0) } else { self.stated_cap() };
        Demand {
            input: 0,
            output,
            least_output: match self.api {
                // It takes no cap, so all that the model can write must be held.
                Api::Compact => u64::MAX,
                _ if thinks => LEAST_THINKING + 1,
                _ => LEAST_OUTPUT,
            },
            choices: count(&self.body["n"]).unwrap_or(1).max(1),
            passes: 1 + u64::from(compacts),
            writes: self.writes(),
            tier: self.tier(),
            hosted: self.hosted(),
        }
    }

    /// The name of a feature in it whose cost can be neither bounded nor metered.
    pub fn unmeterable(&self) -> Option<&str> {
        let in_container = |tool: &Value| kind(&tool["environment"]).starts_with("container");
        let unmeterable = |tool: &&Value| {
            let names = ["image_generation", "code_interpreter", "code_execution", "advisor"];
            names.iter().any(|name| kind(tool).starts_with(name)) || in_container(tool)
        };
        let fallbacks = (!self.body["fallbacks"].is_null()).then_some("fallbacks");
        // Anthropic has no limit on the calls to an MCP server.
        let connects = self.api == Api::Messages && self.hosted_tools().contains("mcp");
        self.tools().find(unmeterable).map(kind).or(fallbacks).or(connects.then_some("mcp"))
    }

    /// What a reply to it cannot say about its own price.
    pub fn context(&self) -> Context {
        Context { tier: Some(self.tier()), writes: Some(self.writes().unwrap_or(Lifetime::Short)) }
    }

    /// Sets the member at a JSON `pointer`, if its parent is an object.
    pub fn replace(&mut self, pointer: &str, value: Value) {
        let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
        if let Some(Value::Object(parent)) = self.body.pointer_mut(parent) {
            parent.insert(key.to_owned(), value.clone());
            self.edits.set(pointer, value);
        }
    }

    /// Makes the changes that keep it within its hold.
    pub fn keep_to(&mut self, grant: &Grant) {
        if let Some(cap) = grant.output {
            let stated: Vec<_> = self.cap_keys().filter(|key| !self.body[key].is_null()).collect();
            let usual: Vec<_> = match self.api {
                // Compatible servers know the older name, which OpenAI's newer models refuse.
                Api::Chat if !is_openai_model(self.model()) => vec!["max_tokens"],
                _ => self.cap_keys().take(1).collect(),
            };
            for key in if stated.is_empty() { usual } else { stated } {
                self.replace(&format!("/{key}"), cap.into());
            }
            if count(&self.body["thinking"]["budget_tokens"]).is_some_and(|budget| budget >= cap) {
                self.replace("/thinking/budget_tokens", (cap / 2).max(LEAST_THINKING).into());
            }
        }
        if grant.is_bound && self.api == Api::Chat {
            self.bound_images();
        }
        match (grant.hosted_calls, self.api) {
            (Some(0), _) => self.hosted_tools().iter().for_each(|name| self.withhold(name)),
            (Some(calls), Api::Responses) => self.replace("/max_tool_calls", calls.into()),
            (Some(calls), Api::Messages) => {
                let tools = items(&self.body["tools"])
                    .iter()
                    .enumerate()
                    .filter(|(_, tool)| takes_max_uses(tool));
                let tools: Vec<_> =
                    tools.map(|(at, tool)| (at, count(&tool["max_uses"]))).collect();
                let each = (calls / tools.len().max(1) as u64).max(1);
                for (at, _) in tools.into_iter().filter(|(_, own)| own.is_none_or(|own| own > each))
                {
                    self.replace(&format!("/tools/{at}/max_uses"), each.into());
                }
            }
            _ => {}
        }
    }

    fn bound_images(&mut self) {
        let mut open = Vec::new();
        for (at, message) in items(&self.body["messages"]).iter().enumerate() {
            let parts = items(&message["content"]).iter().enumerate();
            open.extend(parts.filter(|(_, part)| pieces::is_left_open(part)).map(|it| (at, it.0)));
        }
        for (at, place) in open {
            self.replace(
                &format!("/messages/{at}/content/{place}/image_url/detail"),
                "high".into(),
            );
        }
    }

    /// Asks for usage on a streamed chat. True if the client had not, and so does not expect it.
    pub fn ask_for_usage(&mut self) -> bool {
        let options = &self.body["stream_options"];
        let unasked = self.api == Api::Chat && self.streamed() && options["include_usage"] != true;
        if unasked && options.is_object() {
            self.replace("/stream_options/include_usage", true.into());
        } else if unasked {
            self.replace("/stream_options", json!({"include_usage": true}));
        }
        unasked
    }

    /// Whether it leaves the tier open, so that it can be sent as flex.
    pub fn may_be_flex(&self) -> bool {
        let open = matches!(self.body["service_tier"].as_str(), None | Some("auto"));
        open && matches!(self.api, Api::Responses | Api::Chat) && !self.background()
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

    /// The path and body with which the provider counts its input for nothing, if it can.
    pub fn count_request(&self) -> Option<(&'static str, Value)> {
        let (path, keys): (_, &[&str]) = match self.api {
            Api::Responses | Api::Compact => (
                "responses/input_tokens",
                &[
                    "conversation",
                    "input",
                    "instructions",
                    "previous_response_id",
                    "reasoning",
                    "text",
                ],
            ),
            Api::Messages => (
                "messages/count_tokens",
                &["messages", "system", "thinking", "output_config", "thread"],
            ),
            Api::Chat | Api::Embeddings => return None,
        };
        let keys = keys.iter().chain(&["model", "tools", "tool_choice"]);
        let body: Map<_, _> =
            keys.filter_map(|key| Some((key.to_string(), self.body.get(key)?.clone()))).collect();
        Some((path, body.into()))
    }

    /// The highest cap that it states. Some servers read 0 or -1 as none, and so does this.
    fn stated_cap(&self) -> Option<u64> {
        let caps = self.cap_keys().map(|key| &self.body[key]).filter(|cap| !cap.is_null());
        let caps = caps.map(|cap| count(cap).filter(|cap| *cap > 0 || self.api == Api::Messages));
        caps.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    fn cap_keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        let keys: &[&str] = match self.api {
            Api::Responses => &["max_output_tokens"],
            Api::Chat => &["max_completion_tokens", "max_tokens"],
            Api::Messages => &["max_tokens"],
            Api::Compact | Api::Embeddings => &[],
        };
        keys.iter().copied()
    }

    fn tier(&self) -> Tier {
        match (self.api, self.body["background_options"]["completion_window"].as_str()) {
            (Api::Messages, _) if self.body["speed"] == "fast" => Tier::FAST,
            (Api::Messages, _) => Tier::STANDARD,
            (_, Some("2h")) if self.background() => Tier::BACKGROUND_2H,
            (_, Some("8h")) if self.background() => Tier::BACKGROUND_8H,
            _ => self.body["service_tier"]
                .as_str()
                .map(super::usage::openai_tier)
                .unwrap_or_default(),
        }
    }

    fn writes(&self) -> Option<Lifetime> {
        let options = &self.body["prompt_cache_options"];
        let mut markers = Vec::new();
        pieces::markers(&self.body, &mut markers);
        if !matches!(self.api, Api::Messages | Api::Embeddings) && options["mode"] != "explicit" {
            markers.push(options);
        }
        let is_long = |marker: &Value| {
            matches!(marker["ttl"].as_str().or(options["ttl"].as_str()), Some("1h" | "12h"))
        };
        markers
            .into_iter()
            .map(|marker| if is_long(marker) { Lifetime::Long } else { Lifetime::Short })
            .max()
    }

    fn tools(&self) -> impl Iterator<Item = &Value> {
        let added =
            items(&self.body["input"]).iter().filter(|item| kind(item) == "additional_tools");
        [&self.body].into_iter().chain(added).flat_map(|holder| items(&holder["tools"]))
    }

    fn hosted(&self) -> Option<Hosted> {
        let is_hosted = |tool: &&Value| {
            ["web_search", "web_fetch", "file_search", "mcp"]
                .iter()
                .any(|name| kind(tool).starts_with(name))
        };
        let tools: Vec<_> = self.tools().filter(is_hosted).collect();
        match self.api {
            Api::Chat if !self.body["web_search_options"].is_null() => {
                Some(Hosted { calls: Some(1), least_calls: 1, ..Hosted::default() })
            }
            _ if tools.is_empty() => None,
            Api::Messages => {
                let limits = tools.iter().map(|tool| count(&tool["max_uses"]));
                let calls =
                    limits.into_iter().try_fold(0u64, |sum, uses| Some(sum.saturating_add(uses?)));
                Some(Hosted {
                    calls,
                    least_calls: tools.len() as u64,
                    rereads: true,
                    call_tokens: None,
                })
            }
            _ => Some(Hosted {
                calls: count(&self.body["max_tool_calls"]),
                least_calls: 1,
                ..Hosted::default()
            }),
        }
    }
}

/// A whole number, also as `100.0`.
pub(super) fn count(value: &Value) -> Option<u64> {
    let whole = |number: &f64| number.fract() == 0.0 && *number >= 0.0;
    value.as_u64().or_else(|| value.as_f64().filter(whole).map(|number| number as u64))
}

fn takes_max_uses(tool: &Value) -> bool {
    kind(tool).starts_with("web_search") || kind(tool).starts_with("web_fetch")
}

fn is_openai_model(model: &str) -> bool {
    ["gpt-", "o1", "o3", "o4", "chatgpt", "codex"].iter().any(|family| model.starts_with(family))
        && !model.starts_with("gpt-oss")
}

#[cfg(test)]
mod tests {
    use parchin_core::money::cache::Kind;

    use super::*;

    fn request(api: Api, mut body: Value) -> Request {
        body.as_object_mut().unwrap().entry("model").or_insert("gpt-6-luna".into());
        Request::new(api, body.to_string().into(), body).unwrap()
    }

    fn sent(request: &Request) -> Value {
        serde_json::from_slice(&request.to_bytes(None).unwrap()).unwrap()
    }

    #[test]
    fn a_lowered_cap_goes_under_the_name_that_the_server_knows() {
        let grant = Grant { output: Some(2_000), ..Grant::default() };
        let cases = [
            (Api::Responses, json!({}), "max_output_tokens"),
            (Api::Chat, json!({}), "max_completion_tokens"),
            (Api::Chat, json!({"max_tokens": 9_000}), "max_tokens"),
            (Api::Chat, json!({"model": "llama3"}), "max_tokens"),
        ];
        for (api, body, key) in cases {
            let mut request = request(api, body);
            request.keep_to(&grant);
            assert_eq!(sent(&request), json!({"model": request.model(), key: 2_000}));
        }
        let mut thinking = request(
            Api::Messages,
            json!({"max_tokens": 9_000, "thinking": {"budget_tokens": 8_000}}),
        );
        thinking.keep_to(&grant);
        assert_eq!(sent(&thinking)["thinking"]["budget_tokens"], 1_024);
    }

    #[test]
    fn a_cap_that_a_server_may_ignore_is_no_cap() {
        for cap in [json!("100"), json!(-1), json!(0), json!(1.5)] {
            let body = json!({"max_tokens": cap, "max_completion_tokens": 10});
            assert_eq!(request(Api::Chat, body).demand().output, None);
        }
        assert_eq!(request(Api::Chat, json!({"max_tokens": 100.0})).demand().output, Some(100));
    }

    #[test]
    fn the_lifetime_is_the_longest_that_is_asked_for() {
        let marked =
            |ttl| json!({"system": [{"type": "text", "text": "", "cache_control": {"ttl": ttl}}]});
        let cases = [
            (Api::Responses, json!({}), Some(Lifetime::Short)),
            (Api::Responses, json!({"prompt_cache_options": {"ttl": "12h"}}), Some(Lifetime::Long)),
            (Api::Responses, json!({"prompt_cache_options": {"mode": "explicit"}}), None),
            (
                Api::Responses,
                json!({"input": [{"content": [{"prompt_cache_breakpoint": {"ttl": "12h"}}]}]}),
                Some(Lifetime::Long),
            ),
            (Api::Messages, json!({}), None),
            (Api::Messages, marked("5m"), Some(Lifetime::Short)),
            (Api::Messages, marked("1h"), Some(Lifetime::Long)),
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
            (large, None, Some(160_000), None),
            (large, Some("low"), Some(12_000), Some("low")),
            (linked, None, Some(12_000), Some("high")),
            (linked, Some("original"), None, Some("original")),
        ] {
            let part = json!({"type": "image_url", "image_url": {"url": url, "detail": detail}});
            let mut request =
                request(Api::Chat, json!({"messages": [{"role": "user", "content": [part]}]}));
            assert_eq!(request.prompt().0[1].hidden, hidden);
            request.keep_to(&Grant::default());
            assert!(request.edits.is_empty());
            request.keep_to(&Grant { is_bound: true, ..Grant::default() });
            assert_eq!(
                sent(&request)["messages"][0]["content"][0]["image_url"]["detail"].as_str(),
                sent_as
            );
        }
    }

    #[test]
    fn a_moved_marker_changes_no_block() {
        let plain =
            request(Api::Messages, json!({"messages": [{"role": "user", "content": "hi"}]}));
        let part = json!({"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}});
        let marked =
            request(Api::Messages, json!({"messages": [{"role": "user", "content": [part]}]}));
        assert_eq!(plain.prompt().0, marked.prompt().0);
    }

    #[test]
    fn each_api_s_results_are_found_with_their_calls() {
        let call = json!({"id": "c1", "function": {"name": "read", "arguments": "{}"}});
        let cases = [
            (
                Api::Responses,
                json!({"input": [
                    {"type": "function_call", "call_id": "c1", "name": "read", "arguments": "{}"},
                    {"type": "function_call_output", "call_id": "c1", "output": "old"},
                ]}),
            ),
            (
                Api::Chat,
                json!({"messages": [
                    {"role": "assistant", "tool_calls": [call]},
                    {"role": "tool", "tool_call_id": "c1", "content": "old"},
                ]}),
            ),
            (
                Api::Messages,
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
            assert_eq!((result.call, &*origin.name, &origin.arguments), ("c1", "read", &json!({})));
            assert_eq!((pieces[result.piece].kind, result.age), (Kind::Result, 0));
            request.replace(&result.pointer.clone(), json!("new"));
            assert_eq!(sent(&request).to_string(), before.replace("old", "new"));
        }
    }
}
