//! `parchin hook`: one event from a coding agent, on standard input.
//!
//! Both hosts run the tool when a hook crashes, hangs or prints what they do not expect. So the work
//! is done on a thread of its own, and a panic, an error or our own deadline all end in a block.

#[cfg(unix)]
mod answer;
mod event;
mod reply;
mod response;
#[cfg(unix)]
mod setting;

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

#[cfg(unix)]
use answer::answer;
use anyhow::{Context, Result, anyhow, ensure};
use event::Event;
use parchin_core::json;
use serde_json::Value;

use crate::clients::Client;

/// What `parchin install` tells the host to wait for us.
pub const HOST_TIMEOUT_SECONDS: u32 = 30;
const INPUT_DEADLINE: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(20);

/// A coding agent that has hooks.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Agent {
    ClaudeCode,
    Codex,
}

impl Agent {
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
        }
    }

    pub fn client(self) -> Client {
        match self {
            Self::ClaudeCode => Client::ClaudeCode,
            Self::Codex => Client::Codex,
        }
    }
}

pub fn run(
    agent: Agent,
    policy: Option<PathBuf>,
    session: Option<String>,
) -> Result<Option<Value>> {
    let (read, answered) = (mpsc::channel(), mpsc::channel());
    // If the thread cannot start, its senders are dropped, which reads as a fault.
    let _ = std::thread::Builder::new().stack_size(32 << 20).spawn(move || {
        let event = read_event().map(Arc::new);
        let shared = event.as_ref().ok().cloned();
        let _ = read.0.send(event);
        if let Some(event) = shared {
            let _ = answered.0.send(answer(agent, &event, policy, session));
        }
    });
    within(INPUT_DEADLINE, &read.1).and_then(|event| {
        within(DEADLINE, &answered.1).or_else(|error| reply::failure(agent, &event, error))
    })
}

/// The thread's next result, or an error if it panics or takes too long.
fn within<T>(deadline: Duration, receiver: &mpsc::Receiver<Result<T>>) -> Result<T> {
    receiver.recv_timeout(deadline).map_err(|error| match error {
        mpsc::RecvTimeoutError::Timeout => anyhow!("it took more than {} s", deadline.as_secs()),
        mpsc::RecvTimeoutError::Disconnected => anyhow!("it met a fault in parchin"),
    })?
}

fn read_event() -> Result<Event> {
    let mut bytes = Vec::new();
    io::stdin().take(json::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= json::MAX_BYTES, "the event has more than {} bytes", json::MAX_BYTES);
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    let event: Event =
        serde_json::from_slice(bytes).context("standard input is not a hook event")?;
    Ok(event.in_workdir())
}

#[cfg(not(unix))]
fn answer(_: Agent, _: &Event, _: Option<PathBuf>, _: Option<String>) -> Result<Option<Value>> {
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
