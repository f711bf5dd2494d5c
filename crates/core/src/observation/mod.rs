//! What a result costs the model to read, and how to make it cost less.
//!
//! Everything in a result is counted: text, structured data, images, audio and unknown fields. A
//! structured copy that only repeats the text is counted once, since a client shows one of them.

mod block;
mod cut;
mod genre;
mod go_test;
mod log;
mod log_line;
mod shrink;

use std::borrow::Cow;
use std::collections::HashMap;

use block::{Body, body};
pub use block::{image_size, is_media_payload};
pub use cut::{Cut, Kept, TRUNCATED_AT, cut};
pub use genre::Genre;
pub use log::LEFT_OUT;
use parchin_text::tokens;
use serde_json::{Map, Value};

use crate::Schema;
use crate::json::{self, as_text};

const STRUCTURED: &str = "structuredContent";
/// Protocol bookkeeping up to this size is not charged.
const FREE_META_BYTES: usize = 512;

/// The shape of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Any JSON, read by the model as text.
    Plain,
    /// A tool's result: blocks in `content`, and perhaps a copy in `structuredContent`.
    Tool,
    /// A resource: blocks in `contents`.
    Resource,
    /// A prompt: blocks in `messages`.
    Prompt,
}

impl Form {
    /// The form of a value that may or may not be an MCP tool result.
    pub fn of(value: &Value) -> Self {
        let is_block = |block: &Value| block["type"].is_string();
        let has_other_keys =
            || extras(value, Self::Tool).is_some_and(|extras| extras.get("_meta").is_none());
        match Self::Tool.blocks(value) {
            Some(blocks)
                if !blocks.is_empty() && blocks.iter().all(is_block) && !has_other_keys() =>
            {
                Self::Tool
            }
            _ => Self::Plain,
        }
    }

    /// The key of the list of blocks.
    pub fn key(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Tool => Some("content"),
            Self::Resource => Some("contents"),
            Self::Prompt => Some("messages"),
        }
    }

    fn blocks(self, value: &Value) -> Option<&Vec<Value>> {
        value.get(self.key()?)?.as_array()
    }
}

/// The tokens in a result, or `None` if there are more than `limit`.
pub fn cost(value: &Value, form: Form, limit: u64) -> Option<u64> {
    let Some(blocks) = form.blocks(value) else {
        return tokens::count_within(&as_text(value), limit);
    };
    let mut used = 0;
    for block in blocks {
        used += block::cost(block, limit - used)?;
    }
    for other in [residue(value, blocks), extras(value, form)].into_iter().flatten() {
        used += tokens::count_within(&as_text(&other), limit - used)?;
    }
    Some(used)
}

/// Makes a tool's result an error result if its structured copy does not fit `schema`, as can happen
/// when text in it is replaced. Clients throw on such a result, but read an error's text.
pub fn conform(value: &mut Value, schema: &Schema) {
    if let Some(members) = value.as_object_mut()
        && members.get(STRUCTURED).is_some_and(|data| schema.check(data).is_err())
    {
        members.shift_remove(STRUCTURED);
        members.insert("isError".into(), true.into());
    }
}

/// A whole result as text, to be paged through. Offsets in notes about a cut refer to this.
pub fn full_text(value: &Value, form: Form) -> Cow<'_, str> {
    let Some(blocks) = form.blocks(value) else { return as_text(value) };
    let mut parts: Vec<Cow<str>> = match value.get(STRUCTURED) {
        Some(data) if is_serialised_copy(data, blocks) => {
            let data = data.to_string().into();
            std::iter::once(data).chain(blocks[1..].iter().filter_map(block::text)).collect()
        }
        _ => blocks.iter().filter_map(block::text).collect(),
    };
    let others = [residue(value, blocks), extras(value, form)].into_iter().flatten();
    parts.extend(others.map(|other| as_text(&other).into_owned().into()));
    if parts.len() == 1 { parts.remove(0) } else { parts.join("\n").into() }
}

/// The texts of a screened result that had `count` streams: a string, or a text block for each. The
/// note on a cut goes at the end of the last.
pub fn stream_texts(value: &Value, count: usize) -> Vec<String> {
    let Some(blocks) = Form::Tool.blocks(value) else { return vec![as_text(value).into()] };
    let mut texts: Vec<_> = blocks.iter().filter_map(block::text).map(String::from).collect();
    let last = texts.split_off(count.saturating_sub(1).min(texts.len())).join("\n");
    texts.push(last);
    texts
}

/// Whether the first block is `data` written out as JSON, as the specification suggests.
fn is_serialised_copy(data: &Value, blocks: &[Value]) -> bool {
    matches!(blocks, [first, ..] if matches!(body(first), Body::Text(text)
        if json::parse(text).is_ok_and(|copy| copy == *data)))
}

/// The structured copy with the strings that repeat a block left empty, if it says anything more.
fn residue(value: &Value, blocks: &[Value]) -> Option<Value> {
    let data = value.get(STRUCTURED).filter(|data| !is_serialised_copy(data, blocks))?;
    let rest = replace_copies(data, blocks, |_| String::new());
    let is_wrapper = rest.as_object().is_some_and(|members| {
        members.len() == 1 && members.iter().all(|(key, member)| key.len() <= 32 && member == "")
    });
    (!is_wrapper).then_some(rest)
}

/// `data` with each string that repeats block number `n` replaced by `with(n)`. A block excuses
/// one copy, so a thousand copies are not the price of one.
fn replace_copies(data: &Value, blocks: &[Value], with: impl Fn(usize) -> String) -> Value {
    fn walk(value: &Value, replace: &mut impl FnMut(&str) -> Option<String>) -> Value {
        match value {
            Value::String(text) => replace(text).unwrap_or_else(|| text.clone()).into(),
            Value::Array(items) => items.iter().map(|item| walk(item, replace)).collect(),
            Value::Object(members) => {
                Value::Object(members.iter().map(|(k, v)| (k.clone(), walk(v, replace))).collect())
            }
            other => other.clone(),
        }
    }
    let mut originals: HashMap<&str, usize> = HashMap::new();
    for (index, block) in blocks.iter().enumerate() {
        if let Body::Text(text) | Body::Media(text) = body(block) {
            originals.insert(text, index);
        }
    }
    walk(data, &mut |text| originals.remove(text).map(&with))
}

/// The members of a result that are neither its blocks, nor their copy, nor bookkeeping.
fn extras(value: &Value, form: Form) -> Option<Value> {
    let members = value.as_object()?.iter().filter(|(key, member)| !is_known(form, key, member));
    let members: Map<_, _> = members.map(|(key, member)| (key.clone(), member.clone())).collect();
    (!members.is_empty()).then(|| members.into())
}

fn is_known(form: Form, key: &str, member: &Value) -> bool {
    match key {
        STRUCTURED => true,
        "_meta" | "cacheScope" | "isError" | "resultType" | "ttlMs" => {
            shrink::size(member, FREE_META_BYTES) <= FREE_META_BYTES
        }
        _ => Some(key) == form.key(),
    }
}
