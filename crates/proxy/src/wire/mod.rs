//! The providers' JSON and event streams, read into the pipeline's terms.
//!
//! Nothing here decides anything or does I/O. Unknown fields are ignored when read and kept when
//! forwarded: a change to a request replaces only the bytes of the value concerned.

pub mod calls;
pub mod content;
mod offers;
mod pieces;
mod reply;
mod request;
pub mod saved;
mod splice;
mod stream;
mod usage;

use jiff::SignedDuration;
use parchin_core::money::Lifetime;
use serde_json::{Value, json};

pub(crate) use reply::label;
pub use reply::{Context, Reply, ToolCall};
pub use request::{Request, ToolResult};
pub use stream::{Event, Frames, Meter, Next};

/// An API that the proxy meters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    /// OpenAI Responses.
    Responses,
    /// OpenAI's compaction of a Responses conversation, which takes no output cap.
    Compact,
    /// OpenAI Chat Completions.
    Chat,
    /// OpenAI Embeddings.
    Embeddings,
    /// Anthropic Messages.
    Messages,
}

impl Api {
    /// The API at `path`, which is what follows `/v1/`.
    pub fn at(path: &str) -> Option<Self> {
        let all = [Self::Responses, Self::Compact, Self::Chat, Self::Embeddings, Self::Messages];
        all.into_iter().find(|api| path.eq_ignore_ascii_case(api.path()))
    }

    /// Its path after `/v1/`.
    pub fn path(self) -> &'static str {
        match self {
            Self::Responses => "responses",
            Self::Compact => "responses/compact",
            Self::Chat => "chat/completions",
            Self::Embeddings => "embeddings",
            Self::Messages => "messages",
        }
    }

    /// Whose conventions it follows.
    pub fn vendor(self) -> Vendor {
        if self == Self::Messages { Vendor::Anthropic } else { Vendor::OpenAi }
    }
}

/// A family of APIs with one error shape and one way of caching.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    /// OpenAI, and servers compatible with it.
    OpenAi,
    /// Anthropic, and servers compatible with it.
    Anthropic,
}

impl Vendor {
    /// The provider that serves it under `/v1/`.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
        }
    }

    /// How long it keeps a cache write.
    pub fn keeps(self, lifetime: Lifetime) -> SignedDuration {
        SignedDuration::from_mins(match (self, lifetime) {
            (Self::OpenAi, Lifetime::Short) => 30,
            (Self::OpenAi, Lifetime::Long) => 12 * 60,
            (Self::Anthropic, Lifetime::Short) => 5,
            (Self::Anthropic, Lifetime::Long) => 60,
        })
    }

    /// The body of an error with this HTTP `status`.
    pub fn error(self, status: u16, code: &str, message: &str) -> Value {
        let kind = match status {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        let error = json!({"type": kind, "message": message, "param": null, "code": code});
        match self {
            Self::OpenAi => json!({"error": error}),
            Self::Anthropic => json!({"type": "error", "error": error, "request_id": null}),
        }
    }
}

/// The items of an array, and none of anything else.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The `type` of an object, or the empty string.
fn kind(value: &Value) -> &str {
    value["type"].as_str().unwrap_or_default()
}
