//! OTLP over HTTP: spans go out to a collector that the user names, and Codex's logs come in.

mod codex;
mod export;

pub(crate) use codex::receive;
pub use export::{Collector, ExportError, Rejection, encode};
