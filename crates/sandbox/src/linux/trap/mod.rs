//! Turns the system calls that change a file or reach a socket into [`Attempt`]s, and has each answered.
//!
//! Mounts and the network namespace are the boundary. This is how the sandbox learns what they refused and who wrote
//! what, and how it refuses a name that does not exist yet, which no mount can cover.
//!
//! A call that changes a file never goes back to the kernel, which would read its path a second time. We read the
//! [request] once, [resolve] its paths, ask the overseer, and [perform] the change on those very paths. Calls on
//! sockets and on access lists do go back, so what they name is only a hint.

mod caller;
mod moves;
mod perform;
pub(super) mod request;
mod resolve;

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, RenameFlags};
use rustix::io::Errno;

use self::caller::{Caller, Confines};
use self::perform::{Change, Outcome, Waiting};
use self::request::{EntryChange, FileChange, Name, Request};
use self::resolve::Target;
use super::sys::{self, Listener, Notification, Reply};
use crate::oversight::{Answer, Attempt, Deed, Failure, Overseer, Who};

/// What a look around opens without us: nothing here is a command's to change.
const STEADY: &[&str] = &["/dev", "/proc", "/sys"];
/// The shortest and the longest time before a blocked call is tried again.
const PAUSES: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(20));
/// The kernel's `ERESTARTSYS`. It runs the caller's signal handler, and then repeats the call or gives `EINTR`.
const RESTART: i32 = 512;

/// Whether this kernel lets us trap a child's calls and read their arguments.
pub(crate) fn is_available() -> bool {
    static IS_AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
        // At this level, Yama lets no process read another's memory.
        let is_unreadable =
            fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|it| it.starts_with(b"3"));
        !is_unreadable && super::seccomp::notifying(false).is_some_and(|it| sys::can_listen(&it))
    });
    *IS_AVAILABLE
}

/// Answers a command's calls until all its processes have ended. It needs a thread of its own.
///
/// Given a calling thread, `member` names a process whose root folder and rights are the command's. Until it names
/// one, the calls are those that set the sandbox up, and go on unreported.
pub(super) fn serve(
    listener: &Listener,
    overseer: &dyn Overseer,
    member: impl Fn(u32) -> Option<u32>,
) {
    while let Ok(Some(notification)) = listener.next(None) {
        match member(notification.thread).map(Confines::of) {
            None => _ = listener.reply(&notification, Reply::Proceed),
            Some(Err(error)) => _ = listener.reply(&notification, error.into()),
            Some(Ok(confines)) => {
                let (blocked, missed) = (Vec::new(), Vec::new());
                return Trap { listener, overseer, confines, blocked, missed }.run(notification);
            }
        }
    }
}

struct Trap<'a> {
    listener: &'a Listener,
    overseer: &'a dyn Overseer,
    confines: Confines,
    blocked: Vec<Blocked>,
    missed: Vec<Missed>,
}

/// A call that the kernel would have put to sleep, such as opening a named pipe that has no reader yet.
struct Blocked {
    notification: Notification,
    request: Request,
    waiting: Waiting,
    since: Instant,
    due: Instant,
}

/// The result of a change whose caller did not get it. Before Linux 5.19 a signal ends the caller's wait, and it then
/// makes the same call again, which must not be carried out twice.
struct Missed {
    thread: u32,
    request: Request,
    reply: Reply,
}

impl Trap<'_> {
    fn run(mut self, first: Notification) {
        let mut next = Ok(Some(first));
        while let Ok(notification) = next {
            notification.into_iter().for_each(|it| self.take(it));
            self.retry_blocked();
            self.missed.retain(|it| Path::new(&format!("/proc/{}", it.thread)).exists());
            let due =
                self.blocked.iter().map(|it| it.due.saturating_duration_since(Instant::now()));
            next = self.listener.next(due.chain(self.missed.first().map(|_| PAUSES.1)).min());
        }
    }

    fn take(&mut self, notification: Notification) {
        let request = match Request::read(&notification) {
            Ok(request) => request,
            Err(error) => return drop(self.listener.reply(&notification, error.into())),
        };
        let is_repeated = |it: &Missed| it.thread == notification.thread && it.request == request;
        let outcome = match self.missed.iter().position(is_repeated) {
            Some(index) => Ok(Outcome::Over(self.missed.swap_remove(index).reply)),
            None => self.answer(&notification, &request),
        };
        self.conclude(notification, request, outcome, Instant::now());
    }

    fn conclude(
        &mut self,
        notification: Notification,
        request: Request,
        outcome: io::Result<Outcome>,
        since: Instant,
    ) {
        match outcome {
            Ok(Outcome::Blocked(waiting)) => {
                let due = Instant::now() + (since.elapsed() / 4).clamp(PAUSES.0, PAUSES.1);
                self.blocked.push(Blocked { notification, request, waiting, since, due });
            }
            Ok(Outcome::Over(reply)) => {
                let thread = notification.thread;
                let missed = self.listener.reply(&notification, reply);
                self.missed.extend(missed.map(|reply| Missed { thread, request, reply }));
            }
            Err(error) => _ = self.listener.reply(&notification, error.into()),
        }
    }

    fn retry_blocked(&mut self) {
        let due: Vec<_> = self.blocked.extract_if(.., |it| it.due <= Instant::now()).collect();
        for Blocked { notification, request, waiting, since, .. } in due {
            let caller = Caller { thread: notification.thread, confines: &self.confines };
            let outcome = match self.listener.is_waiting(&notification) {
                false => continue,
                true if caller.is_signalled() => Err(io::Error::from_raw_os_error(RESTART)),
                true => caller.retry(waiting),
            };
            self.conclude(notification, request, outcome, since);
        }
    }

    fn answer(&self, notification: &Notification, request: &Request) -> io::Result<Outcome> {
        let caller = Caller { thread: notification.thread, confines: &self.confines };
        loop {
            let moves = moves::count();
            let change = match request {
                Request::File(change, name) => Change::File(*change, caller.target(name)?),
                Request::Entry(change, name) => Change::Entry(change.clone(), caller.entry(name)?),
                Request::Rename(from, to, flags) => {
                    Change::Rename(caller.entry(from)?, caller.entry(to)?, *flags)
                }
                Request::Link(from, to) => Change::Link(caller.target(from)?, caller.entry(to)?),
                Request::Read(name, flags) => return self.read(caller, name, *flags),
                Request::SetAccessList(name) => {
                    let change = Change::File(FileChange::SetMode(0), caller.target(name)?);
                    let unnamed = Ok(Outcome::Over(Reply::Proceed));
                    return attempt(&change).map_or(unnamed, |it| self.tell(caller, it));
                }
                Request::Connect(address) => return self.tell(caller, Attempt::Connect(*address)),
                Request::ConnectLocal(path) => {
                    return self.tell(caller, Attempt::ConnectLocal(path.clone()));
                }
                Request::Listen => return self.tell(caller, Attempt::Listen),
                Request::Harmless => return Ok(Outcome::Over(Reply::Proceed)),
            };
            let attempt = attempt(&change);
            let paths = attempt.as_ref().map(paths).unwrap_or_default();
            let answer = attempt.map_or(Ok(Answer::Proceed), |it| self.ask(caller, it))?;
            match (answer, &change) {
                (Answer::Content(file), Change::File(FileChange::Open { flags, .. }, _)) => {
                    return Ok(Outcome::Over(Reply::File(file, *flags)));
                }
                (Answer::Done, Change::File(FileChange::Open { .. }, _)) => {
                    return Err(Errno::ACCESS.into());
                }
                (Answer::Done, _) => return Ok(Outcome::Over(Reply::Return(0))),
                _ => {}
            }
            // Otherwise its number may be another thread's by now, and what we read may be that one's.
            if !self.listener.is_waiting(notification) {
                return Err(Errno::SRCH.into());
            }
            let is_move = matches!(change, Change::Rename(..) | Change::Link(..));
            let perform = || caller.perform(change);
            if let Some(outcome) = moves::unless_moved(moves, &paths, is_move, perform) {
                return outcome;
            }
        }
    }

    /// The overseer's answer, or the error that it has chosen.
    fn ask(&self, caller: Caller, attempt: Attempt) -> Result<Answer, Errno> {
        let refusal = if matches!(attempt, Attempt::Read(_)) { Errno::ACCESS } else { Errno::ROFS };
        match self.overseer.answer(attempt, Who(caller.thread)) {
            Answer::Refuse => Err(refusal),
            Answer::Fail(Failure::CrossDevice) => Err(Errno::XDEV),
            Answer::Fail(Failure::NoSpace) => Err(Errno::NOSPC),
            answer => Ok(answer),
        }
    }

    /// Reports a call that the kernel then makes.
    fn tell(&self, caller: Caller, attempt: Attempt) -> io::Result<Outcome> {
        let is_done = matches!(self.ask(caller, attempt)?, Answer::Done);
        Ok(Outcome::Over(if is_done { Reply::Return(0) } else { Reply::Proceed }))
    }

    /// Opens a file for a look around. We open it ourselves, so that what was judged is what is read.
    fn read(&self, caller: Caller, name: &Name, flags: OFlags) -> io::Result<Outcome> {
        let (written, target) = (caller.absolute(name)?, caller.target(name)?);
        let path = match &target {
            Target::Named(entry) => entry.path(),
            Target::Unnamed { .. } => written.clone(),
        };
        let is_steady = is_steady(&written) && is_steady(&path);
        match self.ask(caller, Attempt::Read(path))? {
            Answer::Content(file) => Ok(Outcome::Over(Reply::File(file, flags))),
            Answer::Proceed if is_steady => Ok(Outcome::Over(Reply::Proceed)),
            Answer::Proceed => {
                caller.perform(Change::File(FileChange::Open { flags, mode: 0 }, target))
            }
            _ => Err(Errno::ACCESS.into()),
        }
    }
}

/// What the overseer is told of `change`. Nothing, if it touches no file that has a name.
fn attempt(change: &Change) -> Option<Attempt> {
    Some(match change {
        Change::File(_, Target::Unnamed { .. }) => return None,
        Change::File(FileChange::SetMode(_), Target::Named(entry)) => {
            Attempt::Change(Deed::SetMode, entry.path())
        }
        Change::File(_, Target::Named(entry)) => Attempt::Change(Deed::Write, entry.path()),
        Change::Entry(change, entry) => {
            let deed = match change {
                EntryChange::Remove(_) => Deed::Remove,
                EntryChange::MakeFolder(_) => Deed::MakeFolder,
                EntryChange::MakeNode { .. } | EntryChange::MakeLink(_) => Deed::Place,
            };
            Attempt::Change(deed, entry.changeable_path()?)
        }
        Change::Rename(from, to, flags) => Attempt::Rename {
            from: from.changeable_path()?,
            to: to.changeable_path()?,
            swaps: flags.contains(RenameFlags::EXCHANGE),
        },
        Change::Link(from, to) => {
            let from = match from {
                Target::Named(entry) => entry.path(),
                Target::Unnamed { label, .. } => label.clone(),
            };
            Attempt::Link { from, to: to.changeable_path()? }
        }
    })
}

fn paths(attempt: &Attempt) -> Vec<PathBuf> {
    match attempt {
        Attempt::Change(_, path) => vec![path.clone()],
        Attempt::Rename { from, to, .. } | Attempt::Link { from, to } => {
            vec![from.clone(), to.clone()]
        }
        _ => Vec::new(),
    }
}

/// Whether no command can change where `path` leads.
fn is_steady(path: &Path) -> bool {
    let leads_out = |part: &OsStr| ["..", "cwd", "root"].iter().any(|name| part == *name);
    STEADY.iter().any(|folder| path.starts_with(folder))
        && !path.iter().any(leads_out)
        && !path.iter().rev().skip(2).any(|part| part == "fd")
}
