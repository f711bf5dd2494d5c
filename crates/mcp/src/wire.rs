//! JSON-RPC messages, opened only as far as routing needs.

use std::fmt;

use parchin_core::json::{self, to_raw};
use serde::de::{self, DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// JSON text that has been checked for syntax and nothing more.
pub(crate) type Raw = Box<RawValue>;
/// The answer to a request.
pub(crate) type Reply = Result<Raw, Failure>;

/// More members than any protocol object has. Looking for duplicates is quadratic in this.
const MAX_MEMBERS: usize = 256;
/// The most messages in a batch.
const MAX_BATCH: usize = 100;

/// One message, from either side.
pub(crate) enum Message {
    Request { id: Raw, method: String, params: Object },
    Notification { method: String, params: Object },
    Response { id: Raw, reply: Reply },
}

/// A JSON-RPC error object.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub(crate) struct Failure(pub Value);

/// A JSON object whose members stay as they came unless they are replaced.
#[derive(Clone, Debug, Default)]
pub(crate) struct Object(Vec<(String, Raw)>);

#[derive(Deserialize)]
struct Envelope {
    id: Option<Raw>,
    method: Option<String>,
    params: Option<Object>,
    result: Option<Raw>,
    error: Option<Raw>,
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Result<Self, Failure> {
        let Envelope { id, method, params, result, error } = serde_json::from_slice(bytes)
            .map_err(|error| match error.is_data() {
                true => Failure::invalid(&format!("not a JSON-RPC message: {error}")),
                false => Failure::new(Failure::PARSE, &format!("not JSON: {error}")),
            })?;
        let params = params.unwrap_or_default();
        match (id, method, result, error) {
            (Some(id), Some(method), ..) => Ok(Self::Request { id, method, params }),
            (None, Some(method), ..) => Ok(Self::Notification { method, params }),
            (Some(id), None, _, Some(error)) => {
                let error = json::parse(error.get()).map(Failure);
                let error = error.unwrap_or_else(|error| Failure::internal(&error.to_string()));
                Ok(Self::Response { id, reply: Err(error) })
            }
            (Some(id), None, Some(result), None) => Ok(Self::Response { id, reply: Ok(result) }),
            _ => Err(Failure::invalid("the message has no method, result or error")),
        }
    }

    /// The message on one line, with no line end.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = String::from(Box::<str>::from(to_raw(self))).into_bytes();
        // Raw JSON may have line breaks between its tokens, where the peer would split it.
        bytes.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
        bytes
    }

    pub fn notification(method: &str, params: Object) -> Self {
        Self::Notification { method: method.into(), params }
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("jsonrpc", "2.0")?;
        if let Self::Request { id, .. } | Self::Response { id, .. } = self {
            map.serialize_entry("id", id)?;
        }
        match self {
            Self::Notification { method, params } if params.0.is_empty() => {
                map.serialize_entry("method", method)?
            }
            Self::Request { method, params, .. } | Self::Notification { method, params } => {
                map.serialize_entry("method", method)?;
                map.serialize_entry("params", params)?;
            }
            Self::Response { reply: Ok(result), .. } => map.serialize_entry("result", result)?,
            Self::Response { reply: Err(error), .. } => map.serialize_entry("error", error)?,
        }
        map.end()
    }
}

/// The messages of a batch, each still to be read.
pub(crate) fn batch(bytes: &[u8]) -> Result<Vec<Raw>, Failure> {
    // Counted before anything is kept of them.
    let count = serde_json::from_slice::<Vec<IgnoredAny>>(bytes).map_or(0, |all| all.len());
    let items = (1..=MAX_BATCH).contains(&count).then(|| serde_json::from_slice(bytes).ok());
    let wrong = || format!("a batch is a JSON array of 1 to {MAX_BATCH} messages");
    items.flatten().ok_or_else(|| Failure::invalid(&wrong()))
}

/// The id of a message that cannot be read whole, if it comes before the trouble does.
pub(crate) fn salvage_id(bytes: &[u8]) -> Option<Raw> {
    struct Finder<'a>(&'a mut Option<Raw>);
    impl<'de> Visitor<'de> for Finder<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a message")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
            while map.next_key::<String>()?.is_some_and(|key| key != "id") {
                map.next_value::<IgnoredAny>()?;
            }
            map.next_value().map(|id| *self.0 = Some(id))
        }
    }
    let mut id = None;
    // The rest of the message is known to be unreadable.
    let _ = serde_json::Deserializer::from_slice(bytes).deserialize_map(Finder(&mut id));
    id
}

impl Failure {
    pub const PARSE: i64 = -32700;
    pub const UNKNOWN_METHOD: i64 = -32601;
    pub const HEADER_MISMATCH: i64 = -32020;
    /// parchin did not let the request through. Our own codes lie outside JSON-RPC's range.
    pub const REFUSED: i64 = -31403;

    pub fn new(code: i64, message: &str) -> Self {
        Self(json!({"code": code, "message": message}))
    }

    pub fn invalid(message: &str) -> Self {
        Self::new(-32600, message)
    }

    pub fn bad_params(message: &str) -> Self {
        Self::new(-32602, message)
    }

    pub fn internal(message: &str) -> Self {
        Self::new(-32603, message)
    }

    pub fn unknown_method(method: &str) -> Self {
        let method = parchin_core::visible::excerpt(method);
        Self::new(Self::UNKNOWN_METHOD, &format!("parchin does not relay `{method}`"))
    }

    pub fn code(&self) -> Option<i64> {
        self.0["code"].as_i64()
    }

    pub fn message(&self) -> &str {
        self.0["message"].as_str().unwrap_or_default()
    }
}

impl Object {
    /// The members of `value`, or none if it is not an object.
    pub fn of(value: &impl Serialize) -> Self {
        Self::parse(&to_raw(value)).unwrap_or_default()
    }

    pub fn parse(raw: &RawValue) -> Option<Self> {
        serde_json::from_str(raw.get()).ok()
    }

    pub fn raw(&self, key: &str) -> Option<&RawValue> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, raw)| &**raw)
    }

    /// The member `key`, if there is one of this type.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    pub fn set(&mut self, key: &str, value: &impl Serialize) {
        match self.0.iter_mut().find(|(name, _)| name == key) {
            Some((_, raw)) => *raw = to_raw(value),
            None => self.0.push((key.into(), to_raw(value))),
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Raw> {
        let index = self.0.iter().position(|(name, _)| name == key)?;
        Some(self.0.remove(index).1)
    }

    /// Changes `_meta`, and leaves it out if nothing is left in it.
    pub fn edit_meta(&mut self, edit: impl FnOnce(&mut Self)) {
        let mut meta: Self = self.get("_meta").unwrap_or_default();
        edit(&mut meta);
        match meta.0.is_empty() {
            true => drop(self.remove("_meta")),
            false => self.set("_meta", &meta),
        }
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, raw)| (key, raw)))
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            // Some servers ignore the case of keys, and would read the one that we did not judge.
            if self.0.iter().any(|(seen, _)| seen.eq_ignore_ascii_case(&key)) {
                return Err(de::Error::custom("an object has the same key twice"));
            } else if self.0.len() == MAX_MEMBERS {
                return Err(de::Error::custom(format!("an object has over {MAX_MEMBERS} members")));
            }
            self.0.push((key, map.next_value()?));
        }
        Ok(self)
    }
}
