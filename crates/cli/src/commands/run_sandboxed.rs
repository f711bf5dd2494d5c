//! `parchin run --sandbox`: serving the proxy to an agent in the sandbox, and passing signals on to it.

use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::Result;
use parchin::Guard;

/// Runs the command line `words` to its end.
#[cfg(target_os = "linux")]
pub async fn supervise(
    guard: &Arc<Guard>,
    session: &str,
    words: &[String],
    observe: bool,
) -> Result<ExitStatus> {
    use std::os::unix::process::ExitStatusExt;

    use anyhow::Context;
    use parchin::sandbox::session::{PROXY_PORT, WholeAgent};
    use parchin_proxy::AgentProxy;
    use parchin_proxy::connections::{self, GRACE};
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut resize) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::window_change())?);
    let (mut terminate, mut hang_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let agent = WholeAgent::prepare(Arc::clone(guard), session, words)?;
    let proxy = AgentProxy::for_sandbox(guard, session, observe, agent.clone())?;
    let listener = agent.listen(&proxy.provider_urls())?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let base = format!("http://127.0.0.1:{PROXY_PORT}");
    let running = agent.start(proxy.sandbox_variables(session, &base))?;

    let controls = running.controls();
    let (mut waiting, mut outcome) = (tokio::task::spawn_blocking(|| running.wait()), None);
    let follow = async {
        while outcome.is_none() {
            tokio::select! {
                ended = &mut waiting => outcome = Some(ended),
                _ = resize.recv() => controls.resize(),
                _ = interrupt.recv() => controls.signal(SignalKind::interrupt().as_raw_value()),
                _ = terminate.recv() => agent.stop(),
                _ = hang_up.recv() => agent.stop(),
            }
        }
    };
    connections::serve(listener, proxy.sandbox_router(), follow, GRACE).await;
    proxy.export_spans().await;
    let (ending, notes) = outcome.context("the proxy stopped before the agent")???;
    notes.iter().for_each(|note| eprintln!("parchin: {}.", parchin_core::visible::line(note)));
    Ok(ExitStatus::from_raw(i32::from(parchin::sandbox::status(&ending)) << 8))
}

#[cfg(not(target_os = "linux"))]
pub async fn supervise(_: &Arc<Guard>, _: &str, _: &[String], _: bool) -> Result<ExitStatus> {
    anyhow::bail!("`run --sandbox` needs bubblewrap, and so Linux; run the agent without it")
}
