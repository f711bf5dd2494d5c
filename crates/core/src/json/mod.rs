//! Other people's JSON, read strictly and kept as it came.
//!
//! What is judged must be what is forwarded. Parsers disagree about which of two equal keys
//! wins, so duplicates are refused; and a value that nothing changed is forwarded as its
//! original text, with its key order, escapes and large numbers intact.

mod by_value;
mod numbers;

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::sync::LazyLock;

pub(crate) use by_value::{is_same_value, plain_number};
use numbers::Exact;
use regex::{Captures, Regex};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// The size of the largest message that any door reads.
pub const MAX_BYTES: usize = 64 * 1024 * 1024;
/// The deepest nesting that any door reads. This is serde_json's own limit.
pub const MAX_DEPTH: usize = 128;
/// The most values in one message. Each takes some hundred bytes of memory, and may take two of text.
pub const MAX_VALUES: usize = 1_000_000;

/// A JSON value, with the text that it was read from.
#[derive(Clone, Debug, Default)]
pub struct Json {
    value: Value,
    original: Option<Box<RawValue>>,
    exact: Exact,
}

/// Why some text cannot be judged as JSON.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    /// It is nested past [`MAX_DEPTH`].
    #[error("the JSON reaches the limit of {MAX_DEPTH} levels of nesting")]
    TooDeep,
    /// It has more than [`MAX_VALUES`].
    #[error("the JSON is over the limit of {MAX_VALUES} values; send less at once")]
    TooMany,
    /// It is malformed, or has a duplicate key.
    #[error("the JSON is not valid: {0}")]
    Invalid(serde_json::Error),
}

impl Json {
    /// Reads `raw`, and keeps it for forwarding.
    ///
    /// JavaScript writes half a surrogate pair when it cuts a string inside an emoji. Such a half
    /// becomes U+FFFD, in what is forwarded as well as in what is judged.
    pub fn from_raw(raw: Box<RawValue>) -> Result<Self, JsonError> {
        match parse(raw.get()) {
            Ok(value) => match Exact::take_from(raw.get(), &value) {
                Some((exact, text)) => {
                    Ok(Self { value: parse(&text)?, original: Some(raw), exact })
                }
                None => Ok(Self { original: Some(raw), ..value.into() }),
            },
            Err(JsonError::Invalid(_)) => {
                parse(&without_lone_surrogates(raw.get())).map(Self::from)
            }
            Err(limit) => Err(limit),
        }
    }

    /// A changed copy of this value, in which very long numbers keep their digits.
    #[must_use]
    pub fn changed_to(&self, value: Value) -> Self {
        let text = (!self.exact.is_empty())
            .then(|| self.with_exact_numbers(&value.to_string()).into_owned());
        let original = text.and_then(|text| RawValue::from_string(text).ok());
        Self { value, original, exact: self.exact.clone() }
    }

    /// Text that was made from this value, with the digits of its very long numbers put back.
    pub fn with_exact_numbers<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.exact.restore(text)
    }

    /// The value, for judging.
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// The value, without its original text.
    pub fn into_value(self) -> Value {
        self.value
    }

    /// The text that this was read from, unless it was built from a value.
    pub fn original(&self) -> Option<&RawValue> {
        self.original.as_deref()
    }

    /// The text to forward.
    pub fn into_raw(self) -> Box<RawValue> {
        self.original.unwrap_or_else(|| to_raw(&self.value))
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self { value, original: None, exact: Exact::default() }
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.original {
            Some(raw) => raw.serialize(serializer),
            None => self.value.serialize(serializer),
        }
    }
}

/// Reads one JSON value, refusing duplicate keys, deep nesting and too many values.
pub fn parse(text: &str) -> Result<Value, JsonError> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let count = Cell::new(0);
    let value =
        Strict(&count).deserialize(&mut reader).and_then(|value| reader.end().map(|()| value));
    value.map_err(|error| match error.to_string().starts_with("recursion limit") {
        true => JsonError::TooDeep,
        false if count.get() > MAX_VALUES => JsonError::TooMany,
        false => JsonError::Invalid(error),
    })
}

fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?<lone>\\ud[89a-f][0-9a-f]{2})",
        )
        .expect("the pattern is valid")
    });
    ESCAPE.replace_all(text, |found: &Captures| match found.name("lone") {
        Some(_) => "\u{fffd}".to_owned(),
        None => found[0].to_owned(),
    })
}

/// The JSON text of a value whose maps have string keys.
pub fn to_raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("a value with string keys is valid JSON")
}

/// A string as it stands, and any other value as JSON.
pub fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::from)
}

/// Visits every key and string in `value`, in order.
pub fn each_string<'a>(value: &'a Value, visit: &mut impl FnMut(&'a str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter().for_each(|item| each_string(item, visit)),
        Value::Object(members) => {
            for (key, member) in members {
                visit(key);
                each_string(member, visit);
            }
        }
        _ => {}
    }
}

/// Lets `change` rewrite every string in `value` but the keys.
pub fn each_string_mut(value: &mut Value, change: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_string_mut(item, change)),
        Value::Object(members) => members.values_mut().for_each(|it| each_string_mut(it, change)),
        _ => {}
    }
}

/// Builds a [`Value`]. Its own `Deserialize` lets the last duplicate win, and gives one magic key
/// a meaning that no other parser does. It counts the values that it has begun.
#[derive(Clone, Copy)]
struct Strict<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        self.0.set(self.0.get() + 1);
        if self.0.get() > MAX_VALUES {
            return Err(de::Error::custom("too many values"));
        }
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            if members.insert(key, map.next_value_seed(self)?).is_some() {
                return Err(de::Error::custom("an object has the same key twice"));
            }
        }
        Ok(Value::Object(members))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duplicate_keys_are_refused_however_they_are_spelled() {
        let error = parse(r#"{"a":{"path":"x","p\u0061th":".env"}}"#).unwrap_err();
        assert!(error.to_string().contains("same key twice"), "{error}");
    }

    #[test]
    fn deep_nesting_is_refused() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parse(&nested(MAX_DEPTH - 1)).is_ok());
        assert!(matches!(parse(&nested(100_000)), Err(JsonError::TooDeep)));
    }

    #[test]
    fn an_unchanged_value_is_forwarded_as_it_came() {
        let text = r#"{"b": 123456789012345678901234567890, "a":"\u00e9"}"#;
        let json = Json::from_raw(RawValue::from_string(text.into()).unwrap()).unwrap();
        assert_eq!(serde_json::to_string(&json).unwrap(), text);
    }

    #[test]
    fn half_an_emoji_does_not_lose_the_whole_result() {
        let raw = RawValue::from_string(r#""\ud83d\ude00 \\ud83d \ud83d""#.into()).unwrap();
        assert_eq!(Json::from_raw(raw).unwrap().into_raw().get(), "\"😀 \\\\ud83d \u{fffd}\"");
    }

    #[test]
    fn a_change_elsewhere_rounds_no_number() {
        let numbers =
            "100000000000000000000001,100000000000000000000000,0.12345678901234567890,0.1";
        let json =
            Json::from_raw(RawValue::from_string(format!("[1,{numbers}]")).unwrap()).unwrap();
        let rest = json.value().as_array().unwrap()[1..].to_vec();
        assert_eq!(json.changed_to(rest.into()).into_raw().get(), format!("[{numbers}]"));
    }

    #[test]
    fn no_key_has_a_special_meaning() {
        assert!(parse(r#"{"$serde_json::private::RawValue":"\"x\""}"#).unwrap().is_object());
    }
}
