//! The providers' JSON and event streams, read into the pipeline's terms.
//!
//! Each API is one file under `dialects/`, which fills in an [`Api`]. The other
//! files hold what the dialects share, and none of them asks which API it is dealing with.
//!
//! Nothing here decides anything or does I/O. Unknown fields are ignored when read and kept when
//! forwarded: a change to a request replaces only the bytes of the value concerned.

pub(crate) mod calls;
pub(crate) mod content;
mod dialect;
mod dialects;
mod fields;
pub(crate) mod framework_tools;
mod framing;
pub(crate) mod hosted;
mod images;
mod indexes;
pub(crate) mod paths;
mod pieces;
mod reply;
mod request;
pub mod saved;
mod splice;
mod stream;
pub(crate) mod turns;
mod usage;

pub use dialect::{Api, Batching, Defaults, Vendor};
pub use dialects::{CHAT, MESSAGES, RESPONSES};
pub(crate) use framing::{Damaged, Framing, Splitter};
pub(crate) use indexes::CallIndexes;
pub use parchin_http::sse::{Event, Frames};
pub(crate) use reply::label;
pub use reply::{Context, Reply, ToolCall};
pub(crate) use request::{Request, ToolResult};
use serde_json::Value;
pub(crate) use stream::{Meter, Next};

/// The items of an array, and none of anything else.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The items of the array under `key`, and none of anything else.
fn items_mut<'a>(value: &'a mut Value, key: &str) -> &'a mut [Value] {
    value.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// The `type` of an object, or the empty string.
fn kind(value: &Value) -> &str {
    value["type"].as_str().unwrap_or_default()
}

/// The `index` of an object, or 0.
fn index(value: &Value) -> u64 {
    value["index"].as_u64().unwrap_or(0)
}

/// A whole number, also as `100.0`.
fn count(value: &Value) -> Option<u64> {
    let whole = |number: &f64| number.fract() == 0.0 && *number >= 0.0;
    value.as_u64().or_else(|| value.as_f64().filter(whole).map(|number| number as u64))
}
