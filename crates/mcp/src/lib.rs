//! The MCP gateway: a server to the agent's client, and a client to the agent's servers.
//!
//! It translates, and decides nothing. Each request that carries content or authority becomes a
//! call to the [`parchin::Guard`], and only a permit reaches a server. Messages are relayed as raw
//! JSON, so fields that this crate does not know survive. Either side may speak either era of the
//! protocol: the `initialize` handshake ("legacy"), or 2026-07-28 ("modern"), over [`stdio`] or
//! over [`http`].

mod approval;
mod client;
mod era;
mod gateway;
mod guarded;
mod headers;
pub mod http;
mod inventory;
mod lanes;
mod listing;
mod oversight;
mod relay;
mod server;
mod shell;
#[cfg(unix)]
mod shells;
pub mod stdio;
mod step_up;
mod subscriptions;
mod wire;

pub use gateway::Gateway;
pub use inventory::list_tools;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Tells the person who runs the gateway something, on stderr.
fn notice(text: &str) {
    let text = parchin_text::secrets::redact(text);
    // A client may have closed stderr, which is no reason to stop serving it.
    let _ = writeln!(std::io::stderr(), "parchin: {}", parchin_core::visible::line(&text));
}

/// No lock here guards anything that a panic could leave half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
