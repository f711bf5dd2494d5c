//! The model APIs that the proxy knows, one to a file.

mod chat;
mod embeddings;
mod messages;
mod openai;
mod responses;

use super::dialect::Dialect;

/// Where several recognise a saved reply, a client or a model, the first one counts.
pub(super) const ALL: &[&dyn Dialect] =
    &[&messages::Messages, &embeddings::Embeddings, &chat::Chat, &responses::Responses];
