//! A command that takes the place of this process at its terminal and its standard streams.
//!
//! The command never gets one of our descriptors. Where a stream of ours is a terminal, it gets a pseudo-terminal
//! of the sandbox's own, and bytes are copied both ways. So it cannot type into the user's terminal, or read from
//! it once it has ended. Any other stream is a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes, QueueSelector, Termios};

use super::{Lasting, Launch, Process};
use crate::error::Doing;
use crate::linux::processes;
use crate::{Ending, Error, Pipes, Stopper};

/// How long the terminal gets to answer the command's last queries, before its input is dropped.
const LAST_ANSWERS: Duration = Duration::from_millis(50);
/// How often the command is checked for having been suspended, and how long our own suspension may take to begin.
const PULSE: Duration = Duration::from_millis(100);
/// The most that is shown once the command has ended. A job that it left may write for ever.
const LAST_OUTPUT: u64 = 1 << 20;
/// Leaves the alternate screen, stops reports of the mouse and of pastes, and shows a plain cursor.
const RESET: &[u8] =
    b"\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[?25h\x1b[0m";

/// A started command that is connected to this process's streams once it is waited for.
pub struct Attached {
    process: Process,
    controls: Controls,
}

/// Passes on to an [`Attached`] command what this process is told by signals.
#[derive(Clone)]
pub struct Controls {
    /// Our child, which is the command's parent.
    child: u32,
    terminal: Option<Arc<Terminal>>,
}

struct Terminal {
    /// Our side of the command's pseudo-terminal.
    master: File,
    /// Its other side. While that is open, the master does not report a hang-up.
    slave: OwnedFd,
    /// The user's terminal, and its settings from before.
    users: File,
    settings: Termios,
    /// Whether our standard input is that terminal.
    has_keyboard: bool,
}

impl Lasting {
    /// Starts a command for which this process's standard streams are meant. It needs an
    /// [overseen](Self::is_overseen) sandbox.
    pub fn attach(self: &Arc<Self>, launch: Launch) -> Result<Attached, Error> {
        let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
        let users = [output.as_fd(), errors.as_fd(), input.as_fd()];
        let users = users.into_iter().find(|it| it.is_terminal());
        let terminal = users.map(|users| Terminal::open(self, users)).transpose();
        let terminal = terminal.doing("make a terminal in the sandbox")?;
        let (pipes, mut streams) = Pipes::open()?;
        if let Some(Terminal { slave, .. }) = &terminal {
            let copy = || slave.try_clone().doing("hand over the terminal");
            if input.is_terminal() {
                streams.0 = copy()?.into();
            }
            if output.is_terminal() {
                streams.1 = copy()?.into();
            }
            if errors.is_terminal() {
                streams.2 = copy()?.into();
            }
        }
        let process = Process::with_streams(self, launch, pipes, streams)?;
        let controls = Controls { child: process.id(), terminal: terminal.map(Arc::new) };
        Ok(Attached { process, controls })
    }
}

impl Attached {
    /// What resizes and signals it while it is waited for.
    pub fn controls(&self) -> Controls {
        self.controls.clone()
    }

    /// Passes its streams on until it ends, and then leaves the user's terminal as it was.
    pub fn wait(self, stopper: &Stopper) -> Result<Ending, Error> {
        let relay = |input: Box<dyn Read + Send>| {
            self.process.relay(input, [&mut io::stdout(), &mut io::stderr()], stopper)
        };
        let Some(terminal) = self.controls.terminal.as_deref() else {
            return relay(Box::new(io::stdin()));
        };
        let (over, is_over) = io::pipe().doing("make a pipe")?;
        terminal.make_raw().doing("set up the terminal")?;
        let ending = thread::scope(|scope| {
            scope.spawn(|| terminal.pass_output(&over));
            let ending = if terminal.has_keyboard {
                scope.spawn(|| terminal.pass_keys(&over));
                scope.spawn(|| self.controls.follow_suspensions(terminal, &over));
                relay(Box::new(io::empty()))
            } else {
                relay(Box::new(io::stdin()))
            };
            drop(is_over);
            ending
        });
        terminal.restore(!matches!(ending, Ok(Ending::Exited(..128))));
        ending
    }
}

impl Controls {
    /// Whether the command may be drawing on the user's terminal.
    pub fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    /// Gives the command's terminal the size of the user's.
    pub fn resize(&self) {
        self.terminal.iter().for_each(|terminal| _ = terminal.resize());
    }

    /// Whenever the command is suspended, as by Ctrl-Z, so is this process, and the user's shell gets its terminal back.
    fn follow_suspensions(&self, terminal: &Terminal, over: &PipeReader) {
        let Some(command) = processes::child_of(self.child) else { return };
        let (pulse, mut ready) =
            (Timespec::try_from(PULSE).ok(), [PollFd::new(over, PollFlags::IN)]);
        while rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, pulse.as_ref())) == Ok(0)
        {
            if processes::is_stopped(command) {
                terminal.restore(false);
                let _ = rustix::process::kill_current_process_group(Signal::TSTP);
                thread::sleep(PULSE);
                let _ = terminal.make_raw().and_then(|()| terminal.resize());
                self.signal(Signal::CONT.as_raw());
            }
        }
    }

    /// Sends the signal with this `number` to the command's process group.
    pub fn signal(&self, number: i32) {
        let target = processes::child_of(self.child).zip(Signal::from_named_raw(number));
        target
            .into_iter()
            .for_each(|(it, signal)| _ = rustix::process::kill_process_group(it, signal));
    }
}

impl Terminal {
    /// It is made in the sandbox's own `/dev/pts`, so that programs there can find it by its name.
    fn open(sandbox: &Lasting, users: BorrowedFd) -> io::Result<Self> {
        let pid = sandbox.backend.pid().ok_or(io::ErrorKind::Unsupported)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let master =
            rustix::fs::open(format!("/proc/{pid}/root/dev/pts/ptmx"), flags, Mode::empty())?;
        pty::unlockpt(&master)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
        let (settings, has_keyboard) = (termios::tcgetattr(users)?, io::stdin().is_terminal());
        let mut inner = settings.clone();
        if !has_keyboard {
            // The user's terminal then keeps its settings, and translates the line ends itself.
            inner.output_modes.remove(OutputModes::OPOST);
        }
        termios::tcsetattr(&slave, OptionalActions::Now, &inner)?;
        let (master, users) = (master.into(), users.try_clone_to_owned()?.into());
        let terminal = Self { master, slave, users, settings, has_keyboard };
        terminal.resize().map(|()| terminal)
    }

    fn resize(&self) -> io::Result<()> {
        Ok(termios::tcsetwinsize(&self.master, termios::tcgetwinsize(&self.users)?)?)
    }

    /// Every key then goes to the command's terminal, whose own settings decide what Ctrl-C does.
    fn make_raw(&self) -> io::Result<()> {
        let mut raw = self.settings.clone();
        raw.make_raw();
        match self.has_keyboard {
            true => Ok(termios::tcsetattr(&self.users, OptionalActions::Drain, &raw)?),
            false => Ok(()),
        }
    }

    fn pass_keys(&self, over: &PipeReader) {
        let (input, mut buffer) = (io::stdin(), [0; 4_096]);
        while is_ready(input.as_fd(), PollFlags::IN, over) {
            let Ok(length @ 1..) = rustix::io::read(&input, &mut buffer) else { return };
            let mut rest = &buffer[..length];
            while !rest.is_empty() && is_ready(self.master.as_fd(), PollFlags::OUT, over) {
                match (&self.master).write(rest) {
                    Ok(written) => rest = &rest[written..],
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Err(_) => return,
                }
            }
        }
    }

    /// Output is read even if the user's terminal has gone, since the command would otherwise hang.
    fn pass_output(&self, over: &PipeReader) {
        let mut buffer = vec![0; 64 << 10];
        while is_ready(self.master.as_fd(), PollFlags::IN, over) {
            match (&self.master).read(&mut buffer) {
                Ok(length @ 1..) => _ = (&self.users).write_all(&buffer[..length]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return,
            }
        }
        let mut last = Vec::new();
        let _ = (&self.master).take(LAST_OUTPUT).read_to_end(&mut last);
        let _ = (&self.users).write_all(&last);
    }

    /// A command can make a terminal send text, by asking it something. The user's shell is not to read that.
    fn restore(&self, was_killed: bool) {
        if was_killed {
            let _ = (&self.users).write_all(RESET);
        }
        thread::sleep(LAST_ANSWERS);
        if self.has_keyboard {
            let _ = termios::tcsetattr(&self.users, OptionalActions::Flush, &self.settings);
        } else if termios::tcgetpgrp(&self.users) == Ok(rustix::process::getpgrp()) {
            let _ = termios::tcflush(&self.users, QueueSelector::IFlush);
        }
    }
}

/// Waits until `file` is ready for `event`. False once `over` has closed.
fn is_ready(file: BorrowedFd, event: PollFlags, over: &PipeReader) -> bool {
    let mut ready = [PollFd::new(&file, event), PollFd::new(over, PollFlags::IN)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None)).is_ok()
        && ready[1].revents().is_empty()
}
