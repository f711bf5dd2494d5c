//! One command in a lasting sandbox: its streams, its limits and its end.
//!
//! The command is over when its first process is. What that left running lives on, and its output goes nowhere.

use std::io::{self, PipeReader, Read, Write};
use std::process::Child;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::{Killer, Lasting, Launch};
use crate::error::Doing;
use crate::running::{FILE_TOO_LARGE, Streams, feed, output_limit, pass};
use crate::{Ending, Error, Limit, Limits, Pipes, Stopper};

const PULSE: Duration = Duration::from_millis(50);

/// A started command whose output is yet to be read.
pub struct Process {
    sandbox: Arc<Lasting>,
    child: Child,
    kill: Killer,
    pipes: Pipes,
    /// The processor time that the sandbox had used before.
    cpu: Duration,
}

impl Process {
    pub(super) fn start(sandbox: &Arc<Lasting>, launch: Launch) -> Result<Self, Error> {
        let (pipes, streams) = Pipes::open()?;
        Self::with_streams(sandbox, launch, pipes, streams)
    }

    pub(super) fn with_streams(
        sandbox: &Arc<Lasting>,
        launch: Launch,
        pipes: Pipes,
        streams: Streams,
    ) -> Result<Self, Error> {
        let cpu = sandbox.backend.usage().unwrap_or_default().cpu;
        let (child, kill) = sandbox.backend.spawn(launch, streams)?;
        Ok(Self { sandbox: Arc::clone(sandbox), child, kill, pipes, cpu })
    }

    #[cfg(target_os = "linux")]
    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Feeds it `input` and passes its output on until it ends. If `stopper` or a limit ends it, all that it started
    /// is killed too.
    pub fn relay(
        self,
        input: impl Read + Send + 'static,
        [stdout, stderr]: [&mut (dyn Write + Send); 2],
        stopper: &Stopper,
    ) -> Result<Ending, Error> {
        let Self { sandbox, mut child, kill, pipes, cpu } = self;
        let (Pipes { stdin, stdout: out, stderr: err }, limits) = (pipes, sandbox.plan.limits);
        let (over, is_over) = io::pipe().doing("make a pipe")?;
        feed(input, stdin)?;
        let (seen, (tell, ended)) = (AtomicU64::new(0), mpsc::channel());
        let allow = output_limit(limits.output, &seen, stopper);
        let began = Instant::now();
        let status = thread::scope(|scope| {
            scope.spawn(|| pass_until(out, stdout, &over, allow));
            scope.spawn(|| pass_until(err, stderr, &over, allow));
            scope.spawn(move || tell.send(child.wait().ok().and_then(|status| status.code())));
            let status = loop {
                let status = ended.recv_timeout(PULSE).ok();
                if let Some(limit) = exceeded(&sandbox, &limits, began, cpu) {
                    stopper.end(Ending::Limit(limit));
                }
                if stopper.ending().is_some() {
                    kill();
                }
                if let Some(status) = status {
                    break status.unwrap_or(128 + 9);
                }
            };
            drop(is_over);
            status
        });
        Ok(stopper.ending().unwrap_or(match status {
            FILE_TOO_LARGE if limits.disk < Limits::NONE.disk => Ending::Limit(Limit::Disk),
            status => Ending::Exited(status),
        }))
    }
}

fn exceeded(sandbox: &Lasting, limits: &Limits, began: Instant, cpu: Duration) -> Option<Limit> {
    let mut usage = sandbox.backend.usage()?;
    usage.cpu = usage.cpu.saturating_sub(cpu);
    usage.exceeded(Some(limits)).or((began.elapsed() >= limits.time).then_some(Limit::Time))
}

/// Copies until `over` closes and what had been written by then has passed. The rest is read and dropped, since a
/// job that could not write would die.
fn pass_until(
    mut from: PipeReader,
    to: &mut (dyn Write + Send),
    over: &PipeReader,
    allow: impl Fn(usize) -> usize,
) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let mut ready = [PollFd::new(&from, PollFlags::IN), PollFd::new(over, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None)).is_err() {
            return;
        }
        if !ready[1].revents().is_empty() {
            let waiting = rustix::io::ioctl_fionread(&from).unwrap_or(0);
            pass((&from).take(waiting), to, allow);
            break;
        }
        let Ok(length @ 1..) = from.read(&mut buffer) else { return };
        if to.write_all(&buffer[..allow(length)]).and_then(|()| to.flush()).is_err() {
            return;
        }
    }
    let _ = thread::Builder::new().spawn(move || io::copy(&mut from, &mut io::sink()));
}
