//! Which system calls are trapped, and what each asks for. Its strings are copied out of the caller once, here.

use std::ffi::{OsStr, OsString};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::fs::{AtFlags, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::linux::seccomp::SYS_FCHMODAT2;
use crate::linux::sys::{self, Notification};

const SYS_SETXATTRAT: c_long = 463;
/// The attribute that holds a file's access list. Setting it sets the mode, which is how `cp -p` and `mv` do that.
const ACCESS_LIST: &str = "system.posix_acl_access";

/// The flags with which `open` may change something.
pub(crate) const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;

/// The calls that open a file, and the argument that holds their flags.
pub(crate) const OPENING: &[(c_long, u32)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

/// The calls that are trapped whatever their arguments.
#[rustfmt::skip]
pub(crate) const TRAPPED: &[c_long] = &[
    libc::SYS_mkdirat, libc::SYS_mknodat, libc::SYS_symlinkat, libc::SYS_linkat, libc::SYS_unlinkat,
    libc::SYS_truncate, libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2, libc::SYS_renameat, libc::SYS_renameat2,
    libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr, SYS_SETXATTRAT,
    libc::SYS_connect, libc::SYS_listen,
    #[cfg(target_arch = "x86_64")] libc::SYS_creat,
    #[cfg(target_arch = "x86_64")] libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")] libc::SYS_mknod,
    #[cfg(target_arch = "x86_64")] libc::SYS_symlink,
    #[cfg(target_arch = "x86_64")] libc::SYS_link,
    #[cfg(target_arch = "x86_64")] libc::SYS_unlink,
    #[cfg(target_arch = "x86_64")] libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")] libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")] libc::SYS_rename,
];

/// What a trapped call asks for.
#[derive(PartialEq)]
pub(super) enum Request {
    File(FileChange, Name),
    Entry(EntryChange, Name),
    Rename(Name, Name, RenameFlags),
    Link(Name, Name),
    Read(Name, OFlags),
    SetAccessList(Name),
    Connect(SocketAddr),
    ConnectLocal(PathBuf),
    Listen,
    /// Nothing that an overseer is told of. Unless the call is on a socket or an attribute, its registers alone say so.
    Harmless,
}

/// A change to the file that a path leads to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileChange {
    Open { flags: OFlags, mode: u32 },
    Truncate(u64),
    SetMode(u32),
}

/// A change to the last name of a path, which is never followed.
#[derive(Clone, PartialEq)]
pub(super) enum EntryChange {
    Remove(AtFlags),
    MakeFolder(u32),
    MakeNode { mode: u32, device: u32 },
    MakeLink(OsString),
}

/// A path as the caller gave it.
#[derive(PartialEq)]
pub(super) struct Name {
    /// The descriptor that a relative path starts from, or `AT_FDCWD`.
    pub start: i32,
    /// If it is empty, `start` itself is meant.
    pub text: OsString,
    /// Whether a link at its end is followed.
    pub follows: bool,
}

impl Name {
    fn of_descriptor(fd: i32) -> Self {
        Self { start: fd, text: OsString::new(), follows: false }
    }
}

impl Request {
    pub fn read(notification: &Notification) -> io::Result<Self> {
        let Notification { thread, call, arguments: [a, b, c, d, e, _], .. } = *notification;
        let (reader, here) = (Reader { thread }, AT_FDCWD as u64);
        let entry = |change, start, path| Ok(Self::Entry(change, reader.name(start, path, 0)?));
        let node =
            |mode, device| EntryChange::MakeNode { mode: mode as u32, device: device as u32 };
        let remove = |flags| EntryChange::Remove(AtFlags::from_bits_retain(flags as u32));
        match call {
            libc::SYS_openat => reader.open(a, b, c as i32, d),
            libc::SYS_truncate => {
                let length = i64::try_from(b).map(|_| b).map_err(|_| Errno::INVAL)?;
                Ok(Self::File(FileChange::Truncate(length), reader.name(here, a, 0)?))
            }
            libc::SYS_fchmod => reader.set_mode_of_descriptor(a as i32, b),
            libc::SYS_fchmodat => reader.set_mode(a, b, c, 0),
            SYS_FCHMODAT2 => reader.set_mode(a, b, c, d as i32),
            libc::SYS_setxattr => reader.set_attribute(b, || reader.name(here, a, 0)),
            libc::SYS_lsetxattr => {
                reader.set_attribute(b, || reader.name(here, a, AT_SYMLINK_NOFOLLOW))
            }
            libc::SYS_fsetxattr => reader.set_attribute(b, || Ok(Name::of_descriptor(a as i32))),
            SYS_SETXATTRAT if b == 0 => {
                reader.set_attribute(d, || Ok(Name::of_descriptor(a as i32)))
            }
            SYS_SETXATTRAT => reader.set_attribute(d, || reader.name(a, b, c as i32)),
            libc::SYS_unlinkat => entry(remove(c), a, b),
            libc::SYS_mkdirat => entry(EntryChange::MakeFolder(c as u32), a, b),
            libc::SYS_mknodat => entry(node(c, d), a, b),
            libc::SYS_symlinkat => entry(EntryChange::MakeLink(reader.text(a)?), b, c),
            libc::SYS_renameat => reader.rename([a, b, c, d], 0),
            libc::SYS_renameat2 => reader.rename([a, b, c, d], e as u32),
            libc::SYS_linkat => reader.link([a, b, c, d], e as i32),
            libc::SYS_connect => reader.connection(a as i32, b, c as u32),
            libc::SYS_listen => Ok(Self::Listen),
            #[cfg(target_arch = "x86_64")]
            older => match older {
                libc::SYS_open => reader.open(here, a, b as i32, c),
                libc::SYS_creat => {
                    reader.open(here, a, libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC, b)
                }
                libc::SYS_chmod => reader.set_mode(here, a, b, 0),
                libc::SYS_unlink => entry(remove(0), here, a),
                libc::SYS_rmdir => entry(remove(libc::AT_REMOVEDIR as u64), here, a),
                libc::SYS_mkdir => entry(EntryChange::MakeFolder(b as u32), here, a),
                libc::SYS_mknod => entry(node(b, c), here, a),
                libc::SYS_symlink => entry(EntryChange::MakeLink(reader.text(a)?), here, b),
                libc::SYS_rename => reader.rename([here, a, here, b], 0),
                libc::SYS_link => reader.link([here, a, here, b], 0),
                _ => Err(Errno::NOSYS.into()),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => Err(Errno::NOSYS.into()),
        }
    }
}

/// Reads the arguments of one thread's call. Its methods take them in the order of the call's newest form.
#[derive(Clone, Copy)]
struct Reader {
    thread: u32,
}

impl Reader {
    fn open(self, start: u64, path: u64, bits: i32, mode: u64) -> io::Result<Request> {
        let (flags, writes) = (OFlags::from_bits_retain(bits as u32), bits & WRITING != 0);
        // `O_PATH` overrides the flags that write, and `O_TMPFILE` makes a file that has no name.
        if flags.contains(OFlags::PATH)
            || flags.contains(if writes { OFlags::TMPFILE } else { OFlags::DIRECTORY })
        {
            return Ok(Request::Harmless);
        }
        let mut name = self.name(start, path, 0)?;
        name.follows = match has_slash(&name.text) {
            true => !flags.contains(OFlags::CREATE),
            false => {
                !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL)
            }
        };
        Ok(match writes {
            true => Request::File(FileChange::Open { flags, mode: mode as u32 }, name),
            false => Request::Read(name, flags),
        })
    }

    fn set_mode(self, start: u64, path: u64, mode: u64, flags: i32) -> io::Result<Request> {
        if flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL.into());
        }
        Ok(Request::File(FileChange::SetMode(mode as u32), self.name(start, path, flags)?))
    }

    fn set_mode_of_descriptor(self, fd: i32, mode: u64) -> io::Result<Request> {
        // The link of an `O_PATH` descriptor, which this call refuses, is neither readable nor writable.
        let link = rustix::fs::lstat(format!("/proc/{}/fd/{fd}", self.thread));
        if fd < 0 || link.is_ok_and(|link| link.st_mode & 0o600 == 0) {
            return Err(Errno::BADF.into());
        }
        Ok(Request::File(FileChange::SetMode(mode as u32), Name::of_descriptor(fd)))
    }

    fn set_attribute(
        self,
        attribute: u64,
        file: impl FnOnce() -> io::Result<Name>,
    ) -> io::Result<Request> {
        match self.text(attribute)? == ACCESS_LIST {
            true => file().map(Request::SetAccessList),
            false => Ok(Request::Harmless),
        }
    }

    fn rename(self, [from_start, from, to_start, to]: [u64; 4], flags: u32) -> io::Result<Request> {
        let (from, to) = (self.name(from_start, from, 0)?, self.name(to_start, to, 0)?);
        Ok(Request::Rename(from, to, RenameFlags::from_bits_retain(flags)))
    }

    fn link(self, [from_start, from, to_start, to]: [u64; 4], flags: i32) -> io::Result<Request> {
        if flags & !(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL.into());
        }
        let stops = if flags & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
        let from = self.name(from_start, from, flags | stops)?;
        Ok(Request::Link(from, self.name(to_start, to, 0)?))
    }

    /// Where a TCP or Unix socket is being connected to.
    fn connection(self, socket: i32, address: u64, length: u32) -> io::Result<Request> {
        let mut raw = [0; 112];
        sys::read_memory(self.thread, address, &mut raw[..(length as usize).min(110)])?;
        let bytes = |from: usize| raw[from..].first_chunk::<16>().copied().unwrap_or_default();
        let ip = match i32::from(u16::from_ne_bytes([raw[0], raw[1]])) {
            libc::AF_INET => IpAddr::from([raw[4], raw[5], raw[6], raw[7]]),
            libc::AF_INET6 => IpAddr::from(bytes(8)).to_canonical(),
            libc::AF_UNIX if raw[2] == b'/' => {
                let path = raw[2..].split(|byte| *byte == 0).next().unwrap_or_default();
                return Ok(Request::ConnectLocal(OsStr::from_bytes(path).into()));
            }
            _ => return Ok(Request::Harmless),
        };
        // Programs connect a UDP socket merely to learn their own address.
        let (socket, mut protocol) = (format!("/proc/{}/fd/{socket}", self.thread), [0; 16]);
        let _ = rustix::fs::getxattr(socket, "system.sockprotoname", &mut protocol);
        let address = SocketAddr::new(ip, u16::from_be_bytes([raw[2], raw[3]]));
        Ok(if protocol.starts_with(b"TCP") { Request::Connect(address) } else { Request::Harmless })
    }

    /// Of `flags`, `AT_EMPTY_PATH` and `AT_SYMLINK_NOFOLLOW` count.
    fn name(self, start: u64, path: u64, flags: i32) -> io::Result<Name> {
        let text = self.text(path)?;
        if text.is_empty() && flags & AT_EMPTY_PATH == 0 {
            return Err(Errno::NOENT.into());
        }
        let follows = flags & AT_SYMLINK_NOFOLLOW == 0 || has_slash(&text);
        Ok(Name { start: start as i32, text, follows })
    }

    /// Reads a C string in pieces that never cross into a page which may not be there.
    fn text(self, mut address: u64) -> io::Result<OsString> {
        let mut text = Vec::new();
        loop {
            let mut piece = [0; 512];
            let piece = &mut piece[(address % 512) as usize..];
            sys::read_memory(self.thread, address, piece)?;
            let end = piece.iter().position(|byte| *byte == 0);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if text.len() >= libc::PATH_MAX as usize {
                return Err(Errno::NAMETOOLONG.into());
            } else if end.is_some() {
                return Ok(OsString::from_vec(text));
            }
            address += piece.len() as u64;
        }
    }
}

/// Whether `path` ends in a slash.
pub(super) fn has_slash(path: &OsStr) -> bool {
    path.as_bytes().ends_with(b"/")
}
