//! The thread that made a trapped call: its root folder, its rights, its descriptors and what `/proc` says of it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags, Signal};

use crate::linux::sys::{self, Rights};

/// What all the processes of a command share, and none of them can change.
pub(super) struct Confines {
    pub root: File,
    rights: Rights,
}

#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    /// Its number on the host.
    pub thread: u32,
    pub confines: &'a Confines,
}

/// The text of a process's `status` in `/proc`.
pub(super) struct Status(String);

impl Confines {
    /// Those of `process`. Only the thread that calls this can act within them.
    pub fn of(process: u32) -> io::Result<Self> {
        let status = Status::of(process)?;
        let groups = status.words("Groups").filter_map(|group| group.parse().ok()).collect();
        // The last of the four ids is the one that counts for files.
        let rights = Rights::new(status.last("Uid")?, status.last("Gid")?, groups)?;
        sys::own_umask()?;
        Ok(Self { root: File::open(format!("/proc/{process}/root"))?, rights })
    }
}

impl Caller<'_> {
    /// Does `work` with no more rights to files than the caller has.
    pub fn acting<T>(self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.confines.rights.exercise(work)
    }

    /// The same, for `work` that may make a file. The kernel applies the umask, since a default ACL overrides it.
    pub fn creating<T>(self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let ours =
            process::umask(Mode::from_bits_retain(self.status()?.number("Umask", 8)? as u32));
        let result = self.acting(work);
        process::umask(ours);
        result
    }

    /// A handle on what is at `path` in the caller's root. If that is a link, it is not followed, and one on the way
    /// is an error.
    pub fn handle(self, path: &Path, flags: OFlags) -> Result<File, Errno> {
        let exactly = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        rustix::fs::openat2(&self.confines.root, path, flags, Mode::empty(), exactly)
            .map(File::from)
    }

    /// A handle on the file of one of its descriptors, or on its working folder for `AT_FDCWD`.
    pub fn descriptor(self, fd: i32) -> io::Result<File> {
        let link = match fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            fd => format!("/proc/{}/fd/{fd}", self.thread),
        };
        match follow(CWD, link.as_ref()) {
            Err(Errno::NOENT) => Err(Errno::BADF.into()),
            // Only root can list the descriptors of a process that guards its memory, as `ssh-agent` does.
            Err(Errno::ACCESS) if fd >= 0 => {
                let process =
                    process::pidfd_open(pid(self.status()?.last("Tgid")?)?, PidfdFlags::empty())?;
                Ok(process::pidfd_getfd(process, fd, PidfdGetfdFlags::empty())?.into())
            }
            file => Ok(file?),
        }
    }

    pub fn status(self) -> io::Result<Status> {
        Status::of(self.thread)
    }

    /// Whether a signal waits for it to leave its call. Once it has been woken for one, it sleeps in state `D`.
    pub fn is_signalled(self) -> bool {
        let Ok(status) = self.status() else { return false };
        let set = |name| status.number(name, 16).unwrap_or(0);
        status.words("State").next() == Some("D")
            && (set("SigPnd") | set("ShdPnd")) & !set("SigBlk") != 0
    }

    pub fn signal(self, signal: Signal) -> io::Result<()> {
        Ok(process::kill_process(pid(self.thread)?, signal)?)
    }

    /// The largest file that it may make.
    pub fn file_size_limit(self) -> io::Result<u64> {
        let limits = fs::read_to_string(format!("/proc/{}/limits", self.thread))?;
        let line = limits.lines().find_map(|line| line.strip_prefix("Max file size"));
        match line.and_then(|line| line.split_whitespace().next()).ok_or(Errno::IO)? {
            "unlimited" => Ok(u64::MAX),
            bytes => bytes.parse().map_err(io::Error::other),
        }
    }

    /// Its controlling terminal, which can only be a pseudo-terminal that the command has made.
    pub fn terminal(self) -> io::Result<PathBuf> {
        const PSEUDO_TERMINALS: u32 = 136;
        let stat = fs::read(format!("/proc/{}/stat", self.thread))?;
        let stat = String::from_utf8_lossy(&stat);
        // The program's name comes before, in brackets, and may hold anything.
        let device = stat
            .rsplit_once(')')
            .and_then(|(_, rest)| rest.split_whitespace().nth(4)?.parse().ok());
        let device =
            device.filter(|it| rustix::fs::major(*it) == PSEUDO_TERMINALS).ok_or(Errno::NXIO)?;
        Ok(format!("/dev/pts/{}", rustix::fs::minor(device)).into())
    }
}

impl Status {
    fn of(thread: u32) -> io::Result<Self> {
        Self::read(CWD, format!("/proc/{thread}/status").as_ref())
    }

    pub fn read(folder: impl AsFd, path: &Path) -> io::Result<Self> {
        let file = File::from(rustix::fs::openat(folder, path, OFlags::CLOEXEC, Mode::empty())?);
        let mut bytes = Vec::with_capacity(4096);
        file.take(1 << 20).read_to_end(&mut bytes)?;
        Ok(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn words(&self, field: &str) -> std::str::SplitWhitespace<'_> {
        let line = self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        line.unwrap_or_default().split_whitespace()
    }

    pub fn number(&self, field: &str, radix: u32) -> Result<u64, Errno> {
        self.words(field)
            .next_back()
            .and_then(|word| u64::from_str_radix(word, radix).ok())
            .ok_or(Errno::SRCH)
    }

    /// The last of the ids that `field` lists.
    pub fn last(&self, field: &str) -> Result<u32, Errno> {
        self.number(field, 10).map(|id| id as u32)
    }
}

/// A handle on what `link` leads to.
pub(super) fn follow(folder: impl AsFd, link: &Path) -> Result<File, Errno> {
    rustix::fs::openat(folder, link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(File::from)
}

/// A path that leads to the very file that `handle` is on, through the same mount.
pub(super) fn link_to(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

fn pid(number: u32) -> Result<Pid, Errno> {
    Pid::from_raw(number.cast_signed()).ok_or(Errno::SRCH)
}
