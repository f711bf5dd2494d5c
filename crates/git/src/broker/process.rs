//! Runs a program within a deadline, and hands over its output as it comes.
//!
//! A program that is given up on is ended together with its children, such as `ssh`.

use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use parchin_sandbox::Janitor;
use rustix::process::{Pid, Signal, kill_process_group};

use super::fail;
use crate::program::feed;

/// The most that a program may print when its output is kept.
pub(super) const MAX_OUTPUT: usize = 128 << 20;
const QUIET: Duration = Duration::from_millis(250);

pub(super) enum Event {
    Output(Vec<u8>),
    Message(Vec<u8>),
    /// The program has printed nothing for a moment.
    Quiet,
}

/// Runs `command` until it ends, `deadline` passes or `handle` fails.
pub(super) fn run(
    command: &mut Command,
    deadline: Instant,
    mut handle: impl FnMut(Event) -> io::Result<()>,
) -> io::Result<ExitStatus> {
    std::os::unix::process::CommandExt::process_group(command, 0);
    let mut running = Running(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
    // A stalled connection would keep it alive after we were killed.
    let _janitor = Janitor::killing(running.0.id()).map_err(io::Error::other)?;
    let (sender, events) = mpsc::sync_channel(16);
    forward(running.0.stdout.take(), Event::Output, sender.clone())?;
    forward(running.0.stderr.take(), Event::Message, sender)?;
    let mut ended = None;
    while Instant::now() < deadline {
        match events.recv_timeout(QUIET) {
            Ok(event) => handle(event)?,
            Err(RecvTimeoutError::Disconnected) => return running.0.wait(),
            // A shared ssh connection or a credential cache may hold the pipes long after git ends.
            Err(RecvTimeoutError::Timeout) => {
                if let Some(status) = ended {
                    return Ok(status);
                }
                ended = running.0.try_wait()?;
                handle(Event::Quiet)?;
            }
        }
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, "the command took too long and was stopped"))
}

/// What `command` prints when it is given `input`. If it fails, its message is the error.
pub(super) fn capture(
    command: &mut Command,
    input: &str,
    deadline: Instant,
) -> io::Result<Vec<u8>> {
    let (mut output, mut message) = (Vec::new(), Vec::new());
    let status = run(feed(command, input)?, deadline, |event| match event {
        Event::Output(bytes) => append(&mut output, &bytes),
        Event::Message(bytes) => append(&mut message, &bytes),
        Event::Quiet => Ok(()),
    })?;
    if !status.success() {
        let message = String::from_utf8_lossy(&message);
        let last = message.lines().last().unwrap_or("it gave no reason");
        return fail(format!("git failed: {}", parchin_text::secrets::redact(last)));
    }
    Ok(output)
}

/// Like [`capture`], for output that is lines of text.
pub(super) fn lines(
    command: &mut Command,
    input: &str,
    deadline: Instant,
) -> io::Result<Vec<String>> {
    let output = capture(command, input, deadline)?;
    Ok(String::from_utf8_lossy(&output).lines().map(str::to_owned).collect())
}

/// One line for each of `items`, with `prefix` in front.
pub(super) fn listed(prefix: &str, items: impl IntoIterator<Item: AsRef<str>>) -> String {
    items.into_iter().map(|item| format!("{prefix}{}\n", item.as_ref())).collect()
}

pub(super) fn append(kept: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    if kept.len() + bytes.len() > MAX_OUTPUT {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "git printed more than 128 MiB"));
    }
    kept.extend_from_slice(bytes);
    Ok(())
}

pub(super) fn in_seconds(seconds: u64) -> Instant {
    Instant::now() + Duration::from_secs(seconds)
}

fn forward(
    pipe: Option<impl Read + Send + 'static>,
    event: fn(Vec<u8>) -> Event,
    sender: SyncSender<Event>,
) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let reader = move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut buffer)
            && sender.send(event(buffer[..length].to_vec())).is_ok()
        {}
    };
    std::thread::Builder::new().spawn(reader).map(drop)
}

/// A child that does not outlive this value.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
