//! Turns the system calls that change a name or reach a socket into [`Attempt`]s, and has each answered.
//!
//! Mounts and the network namespace are the boundary. This is how the sandbox learns what they refused and who wrote
//! what, and how it refuses a name that does not exist yet, which no mount can cover. A second thread can change a
//! call's arguments after we have read them, so whoever relies on an answer must also look at what came of it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use libc::c_long;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::sys::{self, Listener, Notification, Reply};
use crate::oversight::{Answer, Attempt, Deed, Failure, Overseer, Who};

/// The flags with which `open` may change something.
pub(super) const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
const MAX_LINKS: usize = 40;
/// What a look around opens without us: nothing here is a command's to change.
const STEADY: &[&str] = &["/dev", "/proc", "/sys"];

/// The argument that holds a path, and the one before it if that holds the folder that the path starts from.
#[derive(Clone, Copy)]
pub(super) enum Name {
    Plain(usize),
    At(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Open { name: Name, flags: usize },
    Change(Deed, Name),
    Rename { from: Name, to: Name, flags: Option<usize> },
    Link { from: Name, to: Name, flags: Option<usize> },
    Connect,
    Listen,
}

pub(super) const TRAPPED: &[(c_long, Shape)] = {
    use Name::At;
    #[cfg(target_arch = "x86_64")]
    use Name::Plain;
    &[
        (libc::SYS_openat, Shape::Open { name: At(1), flags: 2 }),
        (libc::SYS_mkdirat, Shape::Change(Deed::MakeFolder, At(1))),
        (libc::SYS_mknodat, Shape::Change(Deed::Place, At(1))),
        (libc::SYS_symlinkat, Shape::Change(Deed::Place, At(2))),
        (libc::SYS_linkat, Shape::Link { from: At(1), to: At(3), flags: Some(4) }),
        (libc::SYS_unlinkat, Shape::Change(Deed::Remove, At(1))),
        (libc::SYS_truncate, Shape::Change(Deed::Write, Name::Plain(0))),
        (libc::SYS_fchmodat, Shape::Change(Deed::SetMode, At(1))),
        (super::seccomp::SYS_FCHMODAT2, Shape::Change(Deed::SetMode, At(1))),
        (libc::SYS_renameat, Shape::Rename { from: At(1), to: At(3), flags: None }),
        (libc::SYS_renameat2, Shape::Rename { from: At(1), to: At(3), flags: Some(4) }),
        (libc::SYS_connect, Shape::Connect),
        (libc::SYS_listen, Shape::Listen),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, Shape::Open { name: Plain(0), flags: 1 }),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_creat, Shape::Change(Deed::Write, Plain(0))),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_mkdir, Shape::Change(Deed::MakeFolder, Plain(0))),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_mknod, Shape::Change(Deed::Place, Plain(0))),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_symlink, Shape::Change(Deed::Place, Plain(1))),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_link, Shape::Link { from: Plain(0), to: Plain(1), flags: None }),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_unlink, Shape::Change(Deed::Remove, Plain(0))),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_rmdir, Shape::Change(Deed::Remove, Plain(0))),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_chmod, Shape::Change(Deed::SetMode, Plain(0))),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_rename, Shape::Rename { from: Plain(0), to: Plain(1), flags: None }),
    ]
};

/// One trapped call.
struct Call<'a> {
    notification: &'a Notification,
    /// The root folder as the caller sees it.
    root: &'a File,
    overseer: &'a dyn Overseer,
}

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

/// Answers a command's calls until all its processes have ended. Calls from before it `has_begun` are those that
/// set its sandbox up, and go on unreported.
pub(super) fn serve(listener: &Listener, overseer: &dyn Overseer, has_begun: impl Fn() -> bool) {
    let mut root = None;
    while let Some(notification) = listener.next() {
        if !has_begun() {
            listener.reply(&notification, Reply::Proceed);
            continue;
        }
        // No process of the command can change its root.
        root = root.or_else(|| File::open(format!("/proc/{}/root", notification.thread)).ok());
        let call = root.as_ref().map(|root| Call { notification: &notification, root, overseer });
        let reply = call.ok_or(Errno::SRCH.into()).and_then(|call| call.answer());
        let failure = |error: io::Error| Reply::Return(error.raw_os_error().unwrap_or(libc::EIO));
        listener.reply(&notification, reply.unwrap_or_else(failure));
    }
}

fn errno(failure: Failure) -> Errno {
    match failure {
        Failure::CrossDevice => Errno::XDEV,
        Failure::NoSpace => Errno::NOSPC,
    }
}

/// Whether no command can change where `path` leads.
fn is_steady(path: &Path) -> bool {
    let leads_out = |part: &OsStr| ["..", "cwd", "root"].iter().any(|name| part == *name);
    STEADY.iter().any(|folder| path.starts_with(folder))
        && !path.iter().any(leads_out)
        && !path.iter().rev().skip(2).any(|part| part == "fd")
}

impl Call<'_> {
    fn answer(&self) -> io::Result<Reply> {
        let Notification { call, arguments, .. } = self.notification;
        let shape = TRAPPED.iter().find(|(number, _)| number == call).ok_or(Errno::NOSYS)?.1;
        let attempt = match shape {
            Shape::Open { name, flags } => match arguments[flags] as i32 {
                flags if flags & WRITING == 0 => return self.open(name, flags),
                // It names a folder, and makes a file that has no name.
                flags if flags & libc::O_TMPFILE == libc::O_TMPFILE => None,
                flags => {
                    let follows = flags & (libc::O_NOFOLLOW | libc::O_EXCL) == 0;
                    Some(Attempt::Change(Deed::Write, self.path(name, follows)?))
                }
            },
            Shape::Change(deed, name) => {
                let follows = matches!(deed, Deed::Write | Deed::SetMode);
                Some(Attempt::Change(deed, self.path(name, follows)?))
            }
            Shape::Rename { from, to, flags } => {
                let swaps =
                    flags.is_some_and(|it| arguments[it] as u32 & libc::RENAME_EXCHANGE != 0);
                Some(Attempt::Rename {
                    from: self.path(from, false)?,
                    to: self.path(to, false)?,
                    swaps,
                })
            }
            Shape::Link { from, to, flags } => {
                let follows =
                    flags.is_some_and(|it| arguments[it] as i32 & libc::AT_SYMLINK_FOLLOW != 0);
                Some(Attempt::Link { from: self.path(from, follows)?, to: self.path(to, false)? })
            }
            Shape::Connect => self.connection()?,
            Shape::Listen => Some(Attempt::Listen),
        };
        Ok(match attempt.map(|attempt| self.ask(attempt)) {
            Some(Answer::Refuse) => Reply::Return(libc::EROFS),
            Some(Answer::Fail(failure)) => return Err(errno(failure).into()),
            Some(Answer::Done) => Reply::Return(0),
            Some(Answer::Content(file)) => match shape {
                Shape::Open { flags, .. } => Reply::File(file, arguments[flags] as i32),
                _ => Reply::Proceed,
            },
            None | Some(Answer::Proceed) => Reply::Proceed,
        })
    }

    fn ask(&self, attempt: Attempt) -> Answer {
        self.overseer.answer(attempt, Who(self.notification.thread))
    }

    /// Opens a file for a look around. We open it ourselves, so that what was judged is what is read.
    fn open(&self, name: Name, flags: i32) -> io::Result<Reply> {
        if flags & (libc::O_DIRECTORY | libc::O_PATH) != 0 {
            return Ok(Reply::Proceed);
        }
        let written = self.absolute(name)?;
        let path = self.resolve(&written, flags & libc::O_NOFOLLOW == 0)?;
        let file = match self.ask(Attempt::Read(path.clone())) {
            Answer::Refuse | Answer::Done => return Err(Errno::ACCESS.into()),
            Answer::Fail(failure) => return Err(errno(failure).into()),
            Answer::Content(file) => file,
            Answer::Proceed if is_steady(&written) && is_steady(&path) => {
                return Ok(Reply::Proceed);
            }
            Answer::Proceed => self.open_exactly(&path, OFlags::NONBLOCK | OFlags::NOCTTY)?,
        };
        Ok(Reply::File(file, flags))
    }

    fn open_exactly(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let exactly = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let flags = flags | OFlags::CLOEXEC;
        Ok(rustix::fs::openat2(self.root, path, flags, Mode::empty(), exactly)?.into())
    }

    /// Where a TCP or Unix socket is being connected to.
    fn connection(&self) -> io::Result<Option<Attempt>> {
        let Notification { thread, arguments: [socket, address, length, ..], .. } =
            *self.notification;
        let mut raw = [0; 112];
        sys::read_memory(thread, address, &mut raw[..(length as u32 as usize).min(110)])?;
        let bytes = |from: usize| raw[from..].first_chunk::<16>().copied().unwrap_or_default();
        let ip = match i32::from(u16::from_ne_bytes([raw[0], raw[1]])) {
            libc::AF_INET => IpAddr::from([raw[4], raw[5], raw[6], raw[7]]),
            libc::AF_INET6 => IpAddr::from(bytes(8)).to_canonical(),
            libc::AF_UNIX if raw[2] == b'/' => {
                let path = raw[2..].split(|byte| *byte == 0).next().unwrap_or_default();
                return Ok(Some(Attempt::ConnectLocal(OsStr::from_bytes(path).into())));
            }
            _ => return Ok(None),
        };
        // Programs connect a UDP socket merely to learn their own address.
        let (socket, mut protocol) = (format!("/proc/{thread}/fd/{}", socket as i32), [0; 16]);
        let _ = rustix::fs::getxattr(socket, "system.sockprotoname", &mut protocol);
        let address = SocketAddr::new(ip, u16::from_be_bytes([raw[2], raw[3]]));
        Ok(protocol.starts_with(b"TCP").then_some(Attempt::Connect(address)))
    }

    fn path(&self, name: Name, follows: bool) -> io::Result<PathBuf> {
        self.resolve(&self.absolute(name)?, follows)
    }

    fn absolute(&self, name: Name) -> io::Result<PathBuf> {
        let Notification { thread, arguments, .. } = self.notification;
        let (index, folder) = match name {
            Name::Plain(index) => (index, libc::AT_FDCWD),
            Name::At(index) => (index, arguments[index - 1] as i32),
        };
        let path = PathBuf::from(self.text(arguments[index])?);
        let start = match folder {
            _ if path.is_absolute() => return Ok(path),
            libc::AT_FDCWD => fs::read_link(format!("/proc/{thread}/cwd"))?,
            fd => fs::read_link(format!("/proc/{thread}/fd/{fd}")).map_err(|_| Errno::BADF)?,
        };
        Ok(start.join(path))
    }

    /// Reads a C string in pieces that never cross into a page which may not be there.
    fn text(&self, mut address: u64) -> io::Result<OsString> {
        let mut text = Vec::new();
        while text.len() <= libc::PATH_MAX as usize {
            let mut piece = [0; 512];
            let piece = &mut piece[(address % 512) as usize..];
            sys::read_memory(self.notification.thread, address, piece)?;
            let end = piece.iter().position(|byte| *byte == 0);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(OsString::from_vec(text));
            }
            address += piece.len() as u64;
        }
        Err(Errno::NAMETOOLONG.into())
    }

    /// `path` with its links resolved as the caller would meet them. It need not exist.
    fn resolve(&self, path: &Path, follows: bool) -> io::Result<PathBuf> {
        let is_plain = !path.components().any(|part| part == Component::ParentDir);
        let flags = if follows { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW };
        let is_link = |error: io::Error| Errno::from_io_error(&error) == Some(Errno::LOOP);
        if is_plain && !self.open_exactly(path, flags).is_err_and(is_link) {
            return Ok(path.components().collect());
        }
        let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut done, mut ahead, mut links) = (PathBuf::from("/"), parts(path), 0);
        while let Some(part) = ahead.pop() {
            if part == ".." {
                done.pop();
                continue;
            }
            let next: PathBuf = done.join(part).components().collect();
            match self.link(&next).filter(|_| follows || !ahead.is_empty()) {
                Some(_) if links == MAX_LINKS => return Err(Errno::LOOP.into()),
                Some(target) => {
                    links += 1;
                    ahead.extend(parts(&target));
                }
                None => done = next,
            }
        }
        Ok(done)
    }

    fn link(&self, path: &Path) -> Option<PathBuf> {
        let own =
            ["/proc/self", "/proc/thread-self"].iter().find_map(|it| path.strip_prefix(it).ok());
        let target = match own {
            // To us, "self" would be someone else.
            Some(rest) if rest.as_os_str().is_empty() => return None,
            Some(rest) => {
                fs::read_link(Path::new(&format!("/proc/{}", self.notification.thread)).join(rest))
                    .ok()?
            }
            None => {
                let target = rustix::fs::readlinkat(self.root, path.strip_prefix("/").ok()?, []);
                OsString::from_vec(target.ok()?.into_bytes()).into()
            }
        };
        // A pipe's or a socket's descriptor leads to no path.
        (target.is_absolute() || !path.starts_with("/proc")).then_some(target)
    }
}
