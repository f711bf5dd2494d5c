//! Answering one hook event, which a host sends on standard input.
//!
//! Hosts run the tool when a hook crashes, hangs or prints what they do not expect. So the work
//! is done on a thread of its own, and a panic, an error or our own deadline all end in a block.

#[cfg(unix)]
mod answer;
pub(crate) mod event;
#[cfg(unix)]
mod proxy;
pub(crate) mod reply;
pub(crate) mod response;
mod shape;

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

use crate::hosts::{HOSTS, Hooks, Host};

/// What `parchin install` tells the host to wait for us.
pub(crate) const HOST_TIMEOUT_SECONDS: u32 = 30;
const INPUT_DEADLINE: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(20);

/// An event, and the host that has sent it.
struct Arrival {
    host: &'static Host,
    hooks: &'static Hooks,
    event: Event,
}

/// Reads an event that was sent to the hook of `host`, and returns the reply to print, if there is one. An error must block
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
        let arrival = read_event(host, hooks).map(Arc::new);
        let shared = arrival.as_ref().ok().cloned();
        let _ = read.0.send(arrival);
        if let Some(Arrival { host, hooks, event }) = shared.as_deref() {
            let _ = answered.0.send(match event.kind {
                EventKind::Other => Ok(None),
                _ => answer(host, hooks, event, policy, session),
            });
        }
    });
    let arrival = within(INPUT_DEADLINE, &read.1)?;
    let Arrival { hooks, event, .. } = &*arrival;
    let reply = within(DEADLINE, &answered.1).or_else(|error| failure(hooks, event, error))?;
    Ok(reply.or_else(|| (hooks.encode)(event, Reply::NoObjection)))
}

/// Ends a session that `parchin run` began in the working folder.
pub(crate) fn end_session(host: &Host, hooks: &Hooks, session: &str) -> Result<()> {
    let (kind, folder) = (EventKind::SessionEnd.name(), std::env::current_dir()?);
    let event = serde_json::json!({"hook_event_name": kind, "session_id": session, "cwd": folder.to_string_lossy()});
    answer(host, hooks, &Event::from_json(event.to_string().as_bytes())?, None, None).map(drop)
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

fn read_event(host: &'static Host, hooks: &'static Hooks) -> Result<Arrival> {
    let mut bytes = Vec::new();
    io::stdin().take(json::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= json::MAX_BYTES, "the event has more than {} bytes", json::MAX_BYTES);
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    for &other in HOSTS.iter().filter(|other| other.id != host.id) {
        if let Some(hooks @ Hooks { guest: Some(guest), .. }) = &other.hooks
            && (guest.recognises)(bytes)
        {
            let is_taken = (guest.takes)(bytes)?;
            let event = if is_taken { (hooks.decode)(bytes)? } else { Event::default() };
            return Ok(Arrival { host: other, hooks, event });
        }
    }
    Ok(Arrival { host, hooks, event: (hooks.decode)(bytes)? })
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
