//! Carries a change out for its caller, with the result that the kernel would have given it.
//!
//! Each path is opened in the caller's root with no link followed, so the sandbox's mounts bind us too, and with the
//! caller's rights. The rest of this file makes up for what the kernel takes from the thread that calls it: its
//! terminal, its limit on a file's size, and which folders are mount points.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{
    self, Access, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, ResolveFlags, Statx,
    StatxAttributes, StatxFlags,
};
use rustix::io::Errno;
use rustix::process::Signal;

use super::caller::{Caller, link_to};
use super::request::{EntryChange, FileChange};
use super::resolve::{Entry, Target};
use crate::linux::sys::Reply;

/// The flags that `open` heeds. It ignores any other, where `openat2` would fail.
const OPEN_FLAGS: i32 = libc::O_ACCMODE
    | libc::O_CREAT
    | libc::O_EXCL
    | libc::O_TRUNC
    | libc::O_APPEND
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_ASYNC
    | libc::O_DIRECT
    | libc::O_DIRECTORY
    | libc::O_NOFOLLOW
    | libc::O_NOATIME;
/// The device numbers of `/dev/tty`.
const OWN_TERMINAL: (u32, u32) = (5, 0);

/// A request whose paths have been resolved.
pub(super) enum Change {
    File(FileChange, Target),
    Entry(EntryChange, Entry),
    Rename(Entry, Entry, RenameFlags),
    Link(Target, Entry),
}

pub(super) enum Outcome {
    Over(Reply),
    /// The kernel would make the caller wait.
    Blocked(Waiting),
}

enum Opened {
    File(File),
    /// It is `/dev/tty`, which would give us our own terminal.
    Terminal,
    /// A handle on a named pipe that has no reader, or on a file whose lease is being broken.
    Blocked(File),
}

/// A call that waits for a named pipe's reader, or for a lease to be broken.
pub(super) struct Waiting {
    opening: Opening,
    handle: File,
}

/// Why a file is opened.
#[derive(Clone, Copy)]
enum Opening {
    ForCaller { flags: OFlags, mode: u32 },
    ToTruncate(u64),
}

impl Caller<'_> {
    pub fn perform(self, change: Change) -> io::Result<Outcome> {
        match change {
            Change::File(change, target) => {
                check_unreported(&target, matches!(change, FileChange::SetMode(_)))?;
                match change {
                    FileChange::Open { flags, mode } => {
                        return self.open_for(Opening::ForCaller { flags, mode }, &target);
                    }
                    FileChange::Truncate(length) => {
                        return self.open_for(Opening::ToTruncate(length), &target);
                    }
                    FileChange::SetMode(mode) => self.acting(|| {
                        Ok(fs::chmod(link_to(&self.hold(&target)?), permissions(mode))?)
                    })?,
                }
            }
            Change::Entry(change, entry) => self.change_entry(&change, &entry)?,
            Change::Rename(from, to, flags) => self.acting(|| self.rename(&from, &to, flags))?,
            Change::Link(from, to) => {
                check_unreported(&from, false)?;
                self.acting(|| {
                    let (from, follow) = (self.hold(&from)?, AtFlags::SYMLINK_FOLLOW);
                    Ok(fs::linkat(CWD, link_to(&from), self.folder(&to)?, to.written(), follow)?)
                })?;
            }
        }
        Ok(Outcome::Over(Reply::Return(0)))
    }

    pub fn retry(self, Waiting { opening, handle }: Waiting) -> io::Result<Outcome> {
        self.open_for(opening, &Target::Unnamed { handle, label: Default::default() })
    }

    fn open_for(self, opening: Opening, target: &Target) -> io::Result<Outcome> {
        let opened = match opening {
            Opening::ForCaller { flags, mode } if flags.contains(OFlags::CREATE) => {
                self.creating(|| self.open(target, flags, permissions(mode)))?
            }
            Opening::ForCaller { flags, .. } => {
                self.acting(|| self.open(target, flags, Mode::empty()))?
            }
            Opening::ToTruncate(_) => {
                self.acting(|| match self.hold(target)?.metadata()?.file_type() {
                    kind if kind.is_file() || kind.is_dir() => {
                        self.open(target, OFlags::WRONLY, Mode::empty())
                    }
                    _ => Err(Errno::INVAL.into()),
                })?
            }
        };
        match (opened, opening) {
            (Opened::Blocked(handle), _) => Ok(Outcome::Blocked(Waiting { opening, handle })),
            (Opened::Terminal, _) => {
                self.open_for(opening, &Target::Named(Entry::at(&self.terminal()?, false)))
            }
            (Opened::File(file), Opening::ForCaller { flags, .. }) => {
                Ok(Outcome::Over(Reply::File(file, flags)))
            }
            (Opened::File(file), Opening::ToTruncate(length)) => self.truncate(&file, length),
        }
    }

    /// Opens `target` without ever waiting for it.
    fn open(self, target: &Target, flags: OFlags, mode: Mode) -> io::Result<Opened> {
        let wanted = flags & OFlags::from_bits_retain(OPEN_FLAGS as u32);
        let flags = wanted | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let is_terminal = |found: &Statx| {
            let device = (found.stx_rdev_major, found.stx_rdev_minor);
            !is_exclusive && kind(found) == FileType::CharacterDevice && device == OWN_TERMINAL
        };
        let (found, opened) = match target {
            Target::Named(entry) => {
                let folder = self.folder(entry)?;
                let found = inspect(&folder, &entry.name).ok();
                if !entry.has_slash && found.as_ref().is_some_and(is_terminal) {
                    return Ok(Opened::Terminal);
                }
                (
                    found,
                    fs::openat2(folder, entry.written(), flags, mode, ResolveFlags::NO_SYMLINKS),
                )
            }
            Target::Unnamed { handle, .. } => match inspect(handle, "")? {
                found if is_terminal(&found) => return Ok(Opened::Terminal),
                found => (Some(found), fs::open(link_to(handle), flags - OFlags::NOFOLLOW, mode)),
            },
        };
        let is_pipe = found.is_some_and(|it| kind(&it) == FileType::Fifo);
        let may_wait = !wanted.contains(OFlags::NONBLOCK);
        let file = match opened {
            Err(Errno::NXIO) if may_wait && is_pipe => {
                return self.hold(target).map(Opened::Blocked);
            }
            Err(Errno::WOULDBLOCK) if may_wait => return self.hold(target).map(Opened::Blocked),
            opened => File::from(opened?),
        };
        // This opens a file even on a read-only `/proc`, where we may read more than the caller.
        let only_creates = flags & (OFlags::ACCMODE | OFlags::CREATE) == OFlags::CREATE;
        if only_creates && fs::fstatfs(&file)?.f_type == fs::PROC_SUPER_MAGIC {
            return Err(Errno::ACCESS.into());
        }
        if may_wait {
            fs::fcntl_setfl(&file, wanted)?;
        }
        Ok(Opened::File(file))
    }

    fn truncate(self, file: &File, length: u64) -> io::Result<Outcome> {
        if length > file.metadata()?.len() && length > self.file_size_limit()? {
            self.signal(Signal::XFSZ)?;
            return Ok(Outcome::Over(Reply::Fail(libc::EFBIG)));
        }
        self.acting(|| file.set_len(length)).map(|()| Outcome::Over(Reply::Return(0)))
    }

    fn change_entry(self, change: &EntryChange, entry: &Entry) -> io::Result<()> {
        let (folder, name) = (|| self.folder(entry), entry.written());
        match change {
            EntryChange::Remove(flags) => self.acting(|| remove(&folder()?, entry, *flags)),
            EntryChange::MakeLink(text) => {
                self.acting(|| Ok(fs::symlinkat(text, folder()?, name)?))
            }
            EntryChange::MakeFolder(mode) => {
                self.creating(|| Ok(fs::mkdirat(folder()?, name, permissions(*mode))?))
            }
            EntryChange::MakeNode { mode, device } => {
                let kind = if mode & libc::S_IFMT == 0 {
                    FileType::RegularFile
                } else {
                    FileType::from_raw_mode(*mode)
                };
                self.creating(|| {
                    Ok(fs::mknodat(folder()?, name, kind, permissions(*mode), (*device).into())?)
                })
            }
        }
    }

    fn rename(self, from: &Entry, to: &Entry, flags: RenameFlags) -> io::Result<()> {
        let (old, new) = (self.folder(from)?, self.folder(to)?);
        let (source, replaced) = (look_up(&old, from)?, look_up(&new, to)?);
        if ![source, replaced].iter().flatten().any(is_mount_point) {
            return Ok(fs::renameat_with(old, from.written(), new, to.written(), flags)?);
        }
        if inspect(&old, "")?.stx_mnt_id != inspect(&new, "")?.stx_mnt_id {
            return Err(Errno::XDEV.into());
        }
        check_writable(&old).and_then(|()| check_writable(&new))?;
        let source = source.ok_or(Errno::NOENT)?;
        let (is_folder, swaps) =
            (kind(&source) == FileType::Directory, flags.contains(RenameFlags::EXCHANGE));
        Err(match replaced {
            Some(_) if flags.contains(RenameFlags::NOREPLACE) => Errno::EXIST,
            _ if !is_folder && (from.has_slash || to.has_slash && !swaps) => Errno::NOTDIR,
            Some(replaced) if !swaps => busy(&replaced, is_folder),
            _ => Errno::BUSY,
        }
        .into())
    }

    fn folder(self, entry: &Entry) -> io::Result<File> {
        Ok(self.handle(&entry.folder, OFlags::DIRECTORY)?)
    }

    /// A handle on `target` itself, even if it is a link.
    fn hold(self, target: &Target) -> io::Result<File> {
        match target {
            Target::Unnamed { handle, .. } => handle.try_clone(),
            Target::Named(entry) => {
                let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let (folder, exactly) = (self.folder(entry)?, ResolveFlags::NO_SYMLINKS);
                Ok(fs::openat2(folder, entry.written(), flags, Mode::empty(), exactly)?.into())
            }
        }
    }
}

/// Refuses a file that has a name somewhere, though its descriptor does not lead to it: no overseer was told of it.
///
/// Programs do link a temporary file into place, delete its first name and then set its mode.
fn check_unreported(target: &Target, sets_mode: bool) -> io::Result<()> {
    let Target::Unnamed { handle, label } = target else { return Ok(()) };
    let metadata = handle.metadata()?;
    let has_name =
        (metadata.is_file() || metadata.is_dir()) && metadata.nlink() > 0 && label.is_absolute();
    let was_relinked = sets_mode && label.as_os_str().as_bytes().ends_with(b" (deleted)");
    if has_name && !was_relinked { Err(Errno::ACCESS.into()) } else { Ok(()) }
}

fn remove(folder: &File, entry: &Entry, flags: AtFlags) -> io::Result<()> {
    match look_up(folder, entry)?.filter(is_mount_point) {
        None => Ok(fs::unlinkat(folder, entry.written(), flags)?),
        Some(found) => {
            check_writable(folder)?;
            Err(busy(&found, flags.contains(AtFlags::REMOVEDIR)).into())
        }
    }
}

/// What stands at `entry`, unless that is nothing or `.` or `..`.
fn look_up(folder: &File, entry: &Entry) -> io::Result<Option<Statx>> {
    match entry.changeable_path().map(|_| inspect(folder, &entry.name)) {
        None | Some(Err(Errno::NOENT)) => Ok(None),
        Some(found) => Ok(Some(found?)),
    }
}

/// The kernel guards only the mount points of its caller's own namespace. For us it would move or remove one of the
/// sandbox's, and the mount with it.
fn is_mount_point(found: &Statx) -> bool {
    found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
}

/// The error for removing or replacing a mount point, which the caller takes to be a folder or not.
fn busy(found: &Statx, expects_folder: bool) -> Errno {
    match (kind(found) == FileType::Directory, expects_folder) {
        (true, false) => Errno::ISDIR,
        (false, true) => Errno::NOTDIR,
        _ => Errno::BUSY,
    }
}

fn check_writable(folder: &File) -> Result<(), Errno> {
    if fs::fstatvfs(folder)?.f_flag.contains(fs::StatVfsMountFlags::RDONLY) {
        return Err(Errno::ROFS);
    }
    fs::accessat(folder, ".", Access::WRITE_OK, AtFlags::EACCESS)
}

fn inspect(folder: &File, name: impl AsRef<Path>) -> Result<Statx, Errno> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    fs::statx(folder, name.as_ref(), flags, StatxFlags::TYPE | StatxFlags::MNT_ID)
}

fn kind(found: &Statx) -> FileType {
    FileType::from_raw_mode(found.stx_mode.into())
}

fn permissions(mode: u32) -> Mode {
    Mode::from_bits_retain(mode & 0o7777)
}
