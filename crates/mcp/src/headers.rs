//! The headers in which a modern request over HTTP repeats parts of its body.
//!
//! Proxies route and authorise by them, so both must say the same. We check those that we are sent,
//! and make those that we send from the name and arguments that were judged.

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::era::MODERN;
use crate::wire::{Failure, Object};

pub(crate) const VERSION: &str = "mcp-protocol-version";
pub(crate) const SESSION: &str = "mcp-session-id";
const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";
const MARK: &str = "x-mcp-header";
const WRAPPER: (&str, &str) = ("=?base64?", "?=");

/// The arguments that a tool wants repeated: each one's header, and its path in the arguments.
#[derive(Debug, Default)]
pub(crate) struct Mirrors(Vec<(HeaderName, Vec<String>)>);

/// The headers that every modern request has.
pub(crate) fn standard(method: &str, params: &Object) -> HeaderMap {
    let name = name_in(method, params).map(|name| (NAME, name));
    let all = [(VERSION, MODERN.to_owned()), (METHOD, method.to_owned())].into_iter().chain(name);
    all.filter_map(|(header, text)| Some((HeaderName::from_static(header), encode(&text)?)))
        .collect()
}

/// Checks the standard headers of a request whose `_meta` names `version`.
pub(crate) fn check(
    headers: &HeaderMap,
    version: &str,
    method: &str,
    params: &Object,
) -> Result<(), Failure> {
    let name = name_in(method, params);
    for (header, expected) in
        [(VERSION, Some(version)), (METHOD, Some(method)), (NAME, name.as_deref())]
    {
        if expected.is_some() && decode(headers, header)?.as_deref() != expected {
            return Err(mismatch(header));
        }
    }
    Ok(())
}

impl Mirrors {
    /// The marks in an input schema, or `None` if one is not allowed where or as it is.
    pub fn of(schema: &Value) -> Option<Self> {
        let mut mirrors = Self::default();
        mirrors.collect(schema, Some(Vec::new()))?;
        Some(mirrors)
    }

    pub fn headers(&self, args: &Value) -> HeaderMap {
        let header = |(name, value): (&HeaderName, _)| Some((name.clone(), encode(&text(value)?)?));
        self.values(args).filter_map(header).collect()
    }

    pub fn check(&self, headers: &HeaderMap, args: &Value) -> Result<(), Failure> {
        self.values(args).try_for_each(|(name, value)| {
            match decode(headers, name.as_str())? == text(value) {
                true => Ok(()),
                false => Err(mismatch(name.as_str())),
            }
        })
    }

    fn values<'a>(&'a self, args: &'a Value) -> impl Iterator<Item = (&'a HeaderName, &'a Value)> {
        self.0.iter().map(move |(name, path)| (name, path.iter().fold(args, |v, key| &v[key])))
    }

    /// `path` is `None` once the way here has left `properties`.
    fn collect(&mut self, schema: &Value, path: Option<Vec<String>>) -> Option<()> {
        for item in schema.as_array().into_iter().flatten() {
            self.collect(item, None)?;
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                MARK => self.add(schema, value.as_str()?, path.clone()?)?,
                "const" | "default" | "enum" | "examples" => {}
                "properties" => {
                    for (name, property) in value.as_object().into_iter().flatten() {
                        let inner = path.as_ref().map(|path| [path, &[name.clone()][..]].concat());
                        self.collect(property, inner)?;
                    }
                }
                _ => self.collect(value, None)?,
            }
        }
        Some(())
    }

    fn add(&mut self, schema: &Value, name: &str, path: Vec<String>) -> Option<()> {
        let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), |t| t);
        let is_plain = |t: &Value| matches!(t.as_str(), Some("string" | "integer" | "boolean"));
        let is_plain =
            types.iter().any(is_plain) && types.iter().all(|t| is_plain(t) || t == "null");
        let header = HeaderName::try_from(format!("mcp-param-{name}")).ok()?;
        let is_new = self.0.iter().all(|(known, _)| *known != header);
        (is_plain && is_new && !name.is_empty() && !path.is_empty())
            .then(|| self.0.push((header, path)))
    }
}

fn name_in(method: &str, params: &Object) -> Option<String> {
    match method {
        "tools/call" | "prompts/get" => params.get("name"),
        "resources/read" => params.get("uri"),
        _ => None,
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        // 42.0 is the integer 42.
        Value::Number(number) if number.is_f64() => number.as_f64().map(|n| n.to_string()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn unwrap(text: &str) -> Option<&str> {
    text.strip_prefix(WRAPPER.0)?.strip_suffix(WRAPPER.1)
}

fn encode(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|b| (b' '..=b'~').contains(&b)) && text.trim() == text;
    match is_plain && unwrap(text).is_none() {
        true => text.try_into().ok(),
        false => [WRAPPER.0, &BASE64_STANDARD.encode(text), WRAPPER.1].concat().try_into().ok(),
    }
}

/// Fails if the header is there twice, since a proxy might have read the other one.
fn decode(headers: &HeaderMap, name: &str) -> Result<Option<String>, Failure> {
    let mut values = headers.get_all(name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let text = value.to_str().ok().filter(|_| values.next().is_none());
    let decoded = text.and_then(|text| match unwrap(text) {
        Some(wrapped) => String::from_utf8(BASE64_STANDARD.decode(wrapped).ok()?).ok(),
        None => Some(text.into()),
    });
    decoded.map(Some).ok_or_else(|| mismatch(name))
}

fn mismatch(header: &str) -> Failure {
    let message = format!("the header `{header}` is missing, or does not say what the body says");
    Failure::new(Failure::HEADER_MISMATCH, &message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_survives_a_header_and_stays_on_its_line() {
        let schema = json!({"properties": {"to": {"type": "string", MARK: "To"}}});
        let mirrors = Mirrors::of(&schema).unwrap();
        for text in ["plain", "", " edge", "a\r\nSet-Cookie: b", "تهران", "=?base64?YQ==?="] {
            let headers = mirrors.headers(&json!({"to": text}));
            assert!(headers["mcp-param-to"].to_str().is_ok());
            assert!(mirrors.check(&headers, &json!({"to": text})).is_ok(), "{text}");
            assert!(mirrors.check(&headers, &json!({"to": "a"})).is_err(), "{text}");
            assert!(mirrors.check(&headers, &json!({})).is_err(), "{text}");
        }
    }
}
