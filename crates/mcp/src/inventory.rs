//! Asking a server what tools it has, with no client: it is never sent a call.

use std::sync::Arc;

use parchin::Guard;
use parchin_core::json;
use parchin_core::policy::Server;
use serde_json::Value;
use tokio_util::task::TaskTracker;

use crate::era::Hello;
use crate::lanes::Tenants;
use crate::listing;
use crate::server::{Inbox, Upstream};
use crate::wire::{Failure, Message, Object};

/// Starts `server` as the gateway would behind `guard`, lists its tools, and stops it. The
/// definitions are the server's own words, unscreened. Fails with the reason.
pub fn list_tools(server: &Server, guard: &Arc<Guard>) -> Result<Vec<Value>, String> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_all().build().map_err(|e| e.to_string())?;
    let inbox: Inbox = Arc::new(|link, message, _| {
        if let Message::Request { id, method, .. } = message {
            link.send(Message::Response { id, reply: Err(Failure::unknown_method(&method)) });
        }
    });
    runtime.block_on(async {
        let processes = TaskTracker::new();
        let upstream = Upstream::new(server, guard, inbox, &processes, Tenants::Sole);
        let tools = ask(&upstream).await;
        upstream.stop();
        processes.close();
        processes.wait().await;
        tools
    })
}

async fn ask(upstream: &Upstream) -> Result<Vec<Value>, String> {
    let hello = Hello::from_initialize(&Object::default());
    let connection = upstream.connect(&hello, |_| {}).await?;
    let tools = listing::items(connection, "tools").await?;
    Ok(tools.iter().filter_map(|tool| json::parse(tool.get()).ok()).collect())
}
