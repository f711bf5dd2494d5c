//! The model APIs that the proxy knows, one to a file.

mod chat;
mod embeddings;
mod messages;
mod openai;
mod openai_usage;
mod responses;

pub use chat::CHAT;
pub use messages::MESSAGES;
pub use responses::RESPONSES;

use super::Api;

/// Where several recognise a saved reply, a client or a model, the first one counts.
pub(super) static ALL: &[&Api] =
    &[&MESSAGES, &embeddings::EMBEDDINGS, &CHAT, &RESPONSES, &responses::COMPACT];
