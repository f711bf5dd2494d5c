//! The parsers of the two doors, compiled from their own sources. They do no I/O, so taking them
//! alone spares the fuzzers a build of the store, the HTTP stack and TLS.

#[path = "../../crates/proxy/src/wire/mod.rs"]
pub mod wire;

/// The APIs that the proxy meters.
pub const APIS: [wire::Api; 5] = {
    use wire::Api::*;
    [Responses, Chat, Messages, Compact, Embeddings]
};
