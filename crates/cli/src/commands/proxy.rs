//! `parchin proxy`: the model proxy alone, as a hook starts it.
//!
//! An agent's process is among its ancestors, so it has no console and none of the other doors of `serve`.

use anyhow::Result;

#[cfg(unix)]
pub fn run() -> Result<()> {
    use std::path::Path;
    use std::sync::Arc;
    use std::time::Duration;

    use anyhow::Context;
    use parchin::coding::OnDemand;
    use parchin::{Guard, Source, Store};
    use parchin_console::Health;
    use parchin_proxy::{Access, Proxy, connections};

    /// When `parchin serve` takes the port, replies may still be streaming.
    const GRACE: Duration = Duration::from_secs(3_600);

    let store = Store::open_default()?;
    let (listener, wait_until_idle) = OnDemand::inherit(&store)
        .context("only parchin's hooks can start this; run `parchin serve` instead")?;
    // Each session has its own project's policy, whichever project happened to start this.
    let source = Source::find(&store, None, Path::new("/"))?;
    let guard = Arc::new(Guard::new(store.clone(), &source)?.for_all_projects());
    let (hosts, origins) = Default::default();
    let access = Arc::new(Access { store, exposed: false, no_auth: false, hosts, origins });
    let runtime = super::serve::runtime()?;
    let served = runtime.block_on(async {
        let proxy = Proxy::new(Arc::clone(&guard), Arc::clone(&access), None)?;
        let app = access.screen(proxy.router()).merge(Health::new(guard).router());
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let idle = tokio::task::spawn_blocking(wait_until_idle);
        connections::serve(listener, app, async { _ = idle.await }, GRACE).await;
        Ok(())
    });
    runtime.shutdown_background();
    served
}

#[cfg(not(unix))]
pub fn run() -> Result<()> {
    anyhow::bail!("only parchin's hooks can start this; run `parchin serve` instead")
}
