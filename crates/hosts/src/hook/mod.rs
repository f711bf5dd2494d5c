//! Answering one hook event, which a host sends on standard input.
//!
//! Hosts run the tool when a hook crashes, hangs or prints what they do not expect. So the work
//! is done on a thread of its own, and a panic, an error or our own deadline all end in a block.

#[cfg(unix)]
mod answer;
pub(crate) mod event;
pub(crate) mod reply;
pub(crate) mod response;

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

#[cfg(unix)]
use answer::answer;
use anyhow::{Context, Result, anyhow, ensure};
use event::{Event, EventKind};
use parchin_core::{json, visible};
use reply::Reply;
use serde_json::Value;

use crate::Host;
use crate::hosts::Hooks;

/// What `parchin install` tells the host to wait for us.
pub(crate) const HOST_TIMEOUT_SECONDS: u32 = 30;
const INPUT_DEADLINE: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(20);

/// Reads an event from `host`, and returns the reply to print, if there is one. An error must block
/// the call. `policy` and `session` replace the ones that the event leads to.
pub fn run(
    host: &'static Host,
    policy: Option<PathBuf>,
    session: Option<String>,
) -> Result<Option<Value>> {
    let hooks = host.hooks.as_ref().with_context(|| format!("{} has no hooks", host.title))?;
    let (read, answered) = (mpsc::channel(), mpsc::channel());
    // If the thread cannot start, its senders are dropped, which reads as a fault.
    let _ = std::thread::Builder::new().stack_size(32 << 20).spawn(move || {
        let event = read_event(hooks).map(Arc::new);
        let shared = event.as_ref().ok().cloned();
        let _ = read.0.send(event);
        if let Some(event) = shared {
            let _ = answered.0.send(answer(host, hooks, &event, policy, session));
        }
    });
    within(INPUT_DEADLINE, &read.1).and_then(|event| {
        within(DEADLINE, &answered.1).or_else(|error| failure(hooks, &event, error))
    })
}

/// What to say when `event` could not be handled.
fn failure(hooks: &Hooks, event: &Event, error: anyhow::Error) -> Result<Option<Value>> {
    let cause = format!("{error:#}");
    let cause = visible::line(&cause);
    match event.kind {
        EventKind::PostToolUse => {
            let note = format!("[parchin: the call ran, but its result is withheld: {cause}]");
            (hooks.encode)(event, Reply::Withhold(note)).map(Some).ok_or(error)
        }
        // Blocking a stop would tell the agent to go on.
        EventKind::Stop | EventKind::SubagentStop | EventKind::SessionEnd => {
            eprintln!("parchin: {cause}");
            Ok(None)
        }
        _ => Err(error),
    }
}

/// The thread's next result, or an error if it panics or takes too long.
fn within<T>(deadline: Duration, receiver: &mpsc::Receiver<Result<T>>) -> Result<T> {
    receiver.recv_timeout(deadline).map_err(|error| match error {
        mpsc::RecvTimeoutError::Timeout => anyhow!("it took more than {} s", deadline.as_secs()),
        mpsc::RecvTimeoutError::Disconnected => anyhow!("it met a fault in parchin"),
    })?
}

fn read_event(hooks: &Hooks) -> Result<Event> {
    let mut bytes = Vec::new();
    io::stdin().take(json::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= json::MAX_BYTES, "the event has more than {} bytes", json::MAX_BYTES);
    (hooks.decode)(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes))
}

#[cfg(not(unix))]
fn answer(
    _: &Host,
    _: &Hooks,
    _: &Event,
    _: Option<PathBuf>,
    _: Option<String>,
) -> Result<Option<Value>> {
    anyhow::bail!("the hooks need Linux or macOS. Run the agent and parchin under WSL2")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(
        deadline: Duration,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || sender.send(work()).is_ok());
        within(deadline, &receiver)
    }

    #[test]
    fn a_panic_and_a_hang_are_errors() {
        let panicked = outcome(DEADLINE, || -> Result<()> { panic!("a fault") });
        assert!(panicked.unwrap_err().to_string().contains("fault in parchin"));

        let (_kept, never) = mpsc::channel();
        let hung = outcome(Duration::ZERO, move || Ok(never.recv()?));
        assert!(hung.unwrap_err().to_string().contains("took more than"));
    }
}
