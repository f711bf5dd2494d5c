//! What a finished reply says about itself, without its text.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use jiff::Timestamp;
use parchin_core::Via;
use parchin_core::money::{Bill, Lifetime, Tier};
use parchin_text::secrets;
use serde_json::{Value, json};

use super::dialect::Metadata;
use super::{Api, calls, hosted, items, kind, usage};

/// What a reply's price depends on that only its request says. `None` is not known.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Context {
    /// The tier that was asked for.
    pub tier: Option<Tier>,
    /// The lifetime of cache writes that the usage does not split.
    pub writes: Option<Lifetime>,
}

/// A reply's metadata.
#[derive(Debug, Clone, PartialEq)]
pub struct Reply {
    /// The provider's id for it.
    pub id: Option<String>,
    /// The model that answered.
    pub model: Option<String>,
    /// When the provider made it.
    pub created: Option<Timestamp>,
    /// Why it ended, or the status of a response.
    pub finish: Option<String>,
    /// The calls that it asks the client to make.
    pub calls: Vec<ToolCall>,
    /// Its usage, or what is wrong with that.
    pub bill: Result<Bill, &'static str>,
}

/// A call that the model asks the client to make.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ToolCall {
    /// The id that its result will name.
    pub id: String,
    /// The tool, after its namespace and `__` if it has one.
    pub name: String,
    /// Its arguments. Free text is under `input`, and what cannot be read is null.
    pub arguments: Value,
}

impl Reply {
    /// Reads the body of an unstreamed reply, or the equivalent gathered from a stream.
    ///
    /// A gateway may answer in another shape than it was asked in, so the calls of every dialect
    /// are looked for.
    pub fn read(api: &Api, reply: &Value, context: &Context) -> Self {
        let Metadata { id, model, created, finish } = api.metadata;
        let word = |pointer| reply.pointer(pointer)?.as_str().map(label);
        let created = reply.pointer(created).and_then(Value::as_f64);
        let read = Self {
            id: word(id),
            model: word(model).filter(|model| !model.is_empty()),
            created: created.and_then(|at| Timestamp::from_second(at as i64).ok()),
            finish: word(finish),
            calls: calls::in_reply(reply),
            bill: usage::bill(api, reply, context),
        };
        let is_empty = |key: &&str| items(&reply[key]).is_empty() && !reply[key].is_object();
        let has_no_output = ["output", "choices", "content", "candidates"].iter().all(is_empty);
        if read.bill.is_err() && is_error(reply) && has_no_output { read.failed() } else { read }
    }

    /// The same reply as one that was only an error. No model ran, so its bill has no pass.
    pub(super) fn failed(self) -> Self {
        Self { finish: Some("failed".into()), bill: Ok(Bill::default()), ..self }
    }

    /// Whether it is a background response that is still to run.
    pub fn is_pending(&self) -> bool {
        matches!(self.finish.as_deref(), Some("queued" | "in_progress"))
    }
}

impl ToolCall {
    /// The calls in a Responses item, a chat message or an Anthropic message.
    pub(super) fn all_in(item: &Value) -> impl Iterator<Item = Self> {
        let own = (kind(item).ends_with("_call")
            && item["call_id"].is_string()
            && !hosted::is_providers_call(item))
        .then_some(item);
        let blocks = items(&item["content"]).iter().filter(|block| kind(block) == "tool_use");
        own.into_iter()
            .chain(items(&item["tool_calls"]))
            .chain(item.get("function_call").filter(|call| call.is_object()))
            .chain(blocks)
            .map(Self::read)
    }

    /// Makes up an id if it has none, by which its note is found. The id is logged, so it has a secret key.
    pub(super) fn with_some_id(mut self) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        if self.id.is_empty() {
            self.id = format!("{}{:x}", Via::MADE_UP, KEY.hash_one(&self));
        }
        self
    }

    pub(super) fn read(call: &Value) -> Self {
        let inner = ["function", "custom"]
            .iter()
            .find_map(|key| call.get(key).filter(|it| it.is_object()))
            .unwrap_or(call);
        let name = inner["name"].as_str().unwrap_or(kind(call).trim_end_matches("_call"));
        let name = match call["namespace"].as_str() {
            Some(namespace) if !namespace.is_empty() => {
                format!("{}__{name}", namespace.trim_end_matches('_'))
            }
            _ => name.to_owned(),
        };
        let given = ["input", "action", "actions", "operation"]
            .iter()
            .find_map(|key| Some((key, inner.get(key)?)));
        let arguments = match (&inner["arguments"], given) {
            (Value::String(text), _) if text.trim().is_empty() => json!({}),
            (Value::String(text), _) => parchin_core::json::parse(text).unwrap_or_default(),
            (Value::Null, Some((_, object @ Value::Object(_)))) => object.clone(),
            (Value::Null, Some((key, other))) => json!({*key: other}),
            // A call to read a video has its arguments among its own members.
            (Value::Null, None) if kind(call).starts_with("video_") => {
                let members = call.as_object().into_iter().flatten().filter(|(key, _)| {
                    !matches!(key.as_str(), "type" | "id" | "call_id" | "status" | "execution")
                });
                members.map(|(key, member)| (key.clone(), member.clone())).collect()
            }
            (other, _) => other.clone(),
        };
        let id = call["call_id"].as_str().or(call["id"].as_str()).unwrap_or_default();
        Self { id: id.to_owned(), name: label(&name), arguments }
    }
}

/// Whether a reply or an event reports an error, as some do under a status of 200.
pub(super) fn is_error(data: &Value) -> bool {
    data["error"].is_object()
        || data["error"].is_string()
        || matches!(kind(data), "error" | "response.failed")
}

/// A name or id from the other side, without secrets, and cut to a length and an alphabet that
/// cannot carry prose.
pub(crate) fn label(text: &str) -> String {
    let plain =
        |c: char| if c.is_ascii_alphanumeric() || "_-.:/@+=~".contains(c) { c } else { '_' };
    secrets::redact(&text[..text.floor_char_boundary(4_096)]).chars().take(256).map(plain).collect()
}
