//! The model APIs that the proxy knows, one to a file.

mod azure;
mod bedrock;
mod chat;
mod embeddings;
mod gemini;
mod messages;
mod ollama;
mod openai;
mod openai_usage;
mod responses;
mod vertex;

pub use chat::CHAT;
pub use messages::MESSAGES;
pub use responses::RESPONSES;

use super::Api;

/// Where several recognise a saved reply, a client or a model, the first one counts.
pub(super) static ALL: &[&Api] = &[
    &MESSAGES,
    &embeddings::EMBEDDINGS,
    &CHAT,
    &RESPONSES,
    &responses::COMPACT,
    &azure::DEPLOYED_CHAT,
    &azure::DEPLOYED_EMBEDDINGS,
    &vertex::VERTEX_MESSAGES,
    &bedrock::BEDROCK_MESSAGES,
    &gemini::GEMINI,
    &ollama::OLLAMA_CHAT,
    &ollama::OLLAMA_GENERATE,
];
