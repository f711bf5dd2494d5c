//! Starting a command in a sandbox that already stands.
//!
//! The child joins the sandbox's namespaces from outside, so no program of ours has to wait in there, where a command
//! could talk to it. Until `exec` it has capabilities that nothing inside has, so nothing inside can look into it.

use std::ffi::{CString, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};
use rustix::thread::CapabilitiesSecureBits;

use super::mounts::{attach, copy_tree, open_path};
use super::notify::{install, listen};
use super::{Listener, READ_ONLY, check, join, unshare};

/// The most folders that a look around can have moved into place.
const MAX_MOVED: usize = 8;

/// A sandbox's namespaces.
pub(crate) struct Namespaces {
    /// The user namespace in which the others were made. We own it, so we have every capability there.
    pub(super) owner: OwnedFd,
    /// The one that commands run in, if it is another.
    user: Option<File>,
    pub(super) mount: File,
    others: [File; 3],
    /// Who the sandbox is, when root has started it.
    pub(super) stand_in: Option<(u32, u32)>,
}

/// What a command sees.
pub(crate) enum View {
    /// The sandbox, with these folders read-only.
    Inside(Vec<CString>),
    /// The whole machine, read-only, with the first of each pair of folders in the place of the second.
    Around(Vec<(CString, CString)>),
}

/// What the child does before it becomes the command.
pub(crate) struct Entry {
    pub namespaces: Arc<Namespaces>,
    pub view: View,
    pub groups: Vec<File>,
    pub directory: CString,
    pub file_size: u64,
    /// A ceiling on the sandbox's processes, where no control group holds them.
    pub processes: Option<u64>,
    /// The filter that refuses, and the one that notifies.
    pub filters: [Vec<u8>; 2],
}

impl Namespaces {
    pub fn of(pid: u32, stand_in: Option<(u32, u32)>) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{pid}/ns/{name}"));
        let (mount, user) = (open("mnt")?, open("user")?);
        let owner = super::owner_of(&mount)?;
        let is_nested = rustix::fs::fstat(&owner)?.st_ino != user.metadata()?.ino();
        let others = [open("net")?, open("ipc")?, open("pid")?];
        Ok(Self { owner, user: is_nested.then_some(user), mount, others, stand_in })
    }
}

impl Entry {
    /// Starts `command`. Returns the child, the listener for its trapped calls, and a namespace that it shares with
    /// all that it starts and with nothing else, by which they can be found.
    pub fn spawn(self, mut command: Command) -> io::Result<(Child, Listener, File)> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: `run` makes only system calls, on values that were built before the fork.
        unsafe { command.pre_exec(move || self.run(&theirs)) };
        let child = command.spawn()?;
        let family = super::receive_descriptor(&ours)?.into();
        Ok((child, Listener::receive(&ours)?, family))
    }

    fn run(&self, channel: &UnixStream) -> io::Result<()> {
        super::join_groups(&self.groups)?;
        super::limit_files(self.file_size)?;
        match &self.view {
            View::Inside(read_only) => self.enter(read_only)?,
            View::Around(moved) => self.look_around(moved)?,
        }
        if let most @ Some(_) = self.processes {
            // If the user's own ceiling is lower, that one stays.
            let _ = process::setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most });
        }
        terminal().map_or_else(|| Ok(process::setsid().map(drop)?), take_foreground)?;
        process::chdir(self.directory.as_c_str())?;
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let family = rustix::fs::open(c"/proc/self/ns/uts", flags, Mode::empty())?;
        super::send_descriptor(channel, family.as_fd())?;
        let [refusing, notifying] = &self.filters;
        install(refusing, 0)?;
        super::send_descriptor(channel, listen(notifying)?.as_fd())?;
        super::close_on_exec()
    }

    fn enter(&self, read_only: &[CString]) -> io::Result<()> {
        let Namespaces { owner, user, mount, others, stand_in } = &*self.namespaces;
        stand_in.map_or(Ok(()), super::become_user)?;
        join(owner)?;
        others.iter().chain([mount]).try_for_each(join)?;
        unshare(libc::CLONE_NEWUTS)?;
        if !read_only.is_empty() {
            // Masks that are laid later reach this copy too.
            super::copy_mounts()?;
        }
        for folder in read_only {
            super::set_attributes(&open_path(folder)?, libc::AT_RECURSIVE, [READ_ONLY, 0, 0, 0])?;
        }
        user.iter().try_for_each(join)?;
        // The kernel lets a job be suspended only if its parent is in its session, so this process leads that.
        if let Some(terminal) = terminal() {
            process::setsid()?;
            process::ioctl_tiocsctty(terminal)?;
        }
        // Only a child is in the process namespace that was joined.
        // SAFETY: this process has one thread.
        match check(unsafe { libc::fork() })? {
            0 => Ok(()),
            child => follow(Pid::from_raw(child as c_int)),
        }
    }

    fn look_around(&self, moved: &[(CString, CString)]) -> io::Result<()> {
        let Namespaces { owner, user, stand_in, .. } = &*self.namespaces;
        if stand_in.is_none() {
            join(owner)?;
        }
        super::copy_mounts()?;
        unshare(libc::CLONE_NEWUTS)?;
        // All are taken first, since one may lie under the place of another.
        let mut trees = [const { None }; MAX_MOVED];
        for (slot, (source, _)) in trees.iter_mut().zip(moved) {
            *slot = Some(copy_tree(source, 0)?);
        }
        for (tree, (_, target)) in trees.iter().flatten().zip(moved) {
            attach(tree, target)?;
        }
        let attributes = [READ_ONLY, 0, libc::MS_PRIVATE, 0];
        super::set_attributes(&open_path(c"/")?, libc::AT_RECURSIVE, attributes)?;
        match stand_in {
            // Root keeps its number, to read its own files, and loses its powers at `exec`.
            Some(_) => Ok(rustix::thread::set_capabilities_secure_bits(
                CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
            )?),
            None => user.iter().try_for_each(join),
        }
    }
}

/// The standard stream that is a terminal, if one is. It was made for this command.
fn terminal() -> Option<BorrowedFd<'static>> {
    let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    streams.into_iter().find(|it| rustix::termios::isatty(it))
}

/// Makes this process a job of its own, in the foreground of its controlling `terminal`.
fn take_foreground(terminal: BorrowedFd) -> io::Result<()> {
    process::setpgid(None, None)?;
    // SAFETY: no handler is installed. Until it is in the foreground, asking for that would stop it.
    unsafe { libc::signal(libc::SIGTTOU, libc::SIG_IGN) };
    let taken = rustix::termios::tcsetpgrp(terminal, process::getpid());
    // SAFETY: as above.
    unsafe { libc::signal(libc::SIGTTOU, libc::SIG_DFL) };
    Ok(taken?)
}

/// Waits for `child`, and ends as it did.
fn follow(child: Option<Pid>) -> ! {
    // SAFETY: nothing after this uses a descriptor. One of them keeps our parent waiting for an `exec`.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) };
    let ended = rustix::io::retry_on_intr(|| process::waitpid(child, WaitOptions::empty()));
    let status = ended.ok().flatten().and_then(|(_, status)| {
        status.exit_status().or_else(|| Some(128 + status.terminating_signal()?))
    });
    // SAFETY: it leaves without running destructors or exit handlers.
    unsafe { libc::_exit(status.unwrap_or(128 + libc::SIGKILL)) }
}
