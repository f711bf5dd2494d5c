//! Starting the model proxy for an installed host, before the request that follows an event.

use anyhow::{Result, anyhow};
use parchin::Store;
use parchin::coding::OnDemand;

use super::event::{Event, EventKind};
use crate::Host;

/// Keeps the proxy running while the event's session lasts. If it cannot, a prompt is held back, because the host
/// would wait for ever, or send its key to whatever has the port.
pub fn keep_running(store: &Store, host: &Host, event: &Event) -> Result<()> {
    let Some(address) = store.client_routes(host.id)?.proxy.filter(|_| !event.review_only) else {
        return Ok(());
    };
    let proxy = OnDemand::at(store, address);
    match event.kind {
        EventKind::SessionEnd => proxy.release(&event.session_id),
        EventKind::UserPromptSubmit => proxy.need(&event.session_id).map_err(|error| {
            anyhow!(
                "the model proxy cannot listen on {address}: {error}. Choose a free port, with `parchin install {} \
                 --proxy http://127.0.0.1:PORT`",
                host.id
            )
        })?,
        // After a call, this starts it again if it has been killed.
        EventKind::SessionStart | EventKind::PostToolUse | EventKind::PostToolUseFailure => {
            let _ = proxy.need(&event.session_id);
        }
        _ => {}
    }
    Ok(())
}
