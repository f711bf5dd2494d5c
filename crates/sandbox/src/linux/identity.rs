//! Who the command is when root starts it.
//!
//! Mapping root to another number inside a user namespace would leave it root to the kernel. So the sandbox really
//! becomes another user, and sees root's workspace through an id-mapped mount: the files look like its own, and what
//! it writes belongs on disk to the workspace's owner. Nothing is ever `chown`ed.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::mount::OpenTreeFlags;

use super::sys;
use crate::Error;
use crate::error::Doing;
use crate::platform::{self, UNPRIVILEGED};

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The user and group that a command in `workspace` runs as.
pub(crate) fn user(workspace: Option<&Path>) -> (u32, u32) {
    if !is_root() {
        return (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    }
    let owner = workspace.and_then(|path| path.metadata().ok()).as_ref().map(platform::owner);
    let unprivileged = |id| if id == 0 { UNPRIVILEGED } else { id };
    owner.map_or((UNPRIVILEGED, UNPRIVILEGED), |(uid, gid)| (unprivileged(uid), unprivileged(gid)))
}

/// A detached mount of `source` in which its owner's files are `user`'s. Only root can make one.
pub(crate) fn mapped(source: &Path, writable: bool, user: (u32, u32)) -> Result<OwnedFd, Error> {
    let refuse = |error: std::io::Error| {
        Error::unavailable(
            format!(
                "root cannot lend {source:?} to an unprivileged user through an id-mapped mount ({error})"
            ),
            "Run parchin as an ordinary user, or keep the workspace on ext4, XFS, Btrfs or tmpfs",
        )
    };
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let mount = rustix::mount::open_tree(rustix::fs::CWD, source, flags)
        .map_err(|error| refuse(error.into()))?;
    let owner = platform::owner(&source.metadata().at("inspect", source)?);
    if owner != user {
        match sys::user_namespace(owner, user).and_then(|map| sys::set_mount(&mount, Some(&map))) {
            Ok(()) => return Ok(mount),
            Err(error) if writable && owner.0 != user.0 => return Err(refuse(error)),
            // Unmapped, it shows what any user may read, which is less and not more.
            Err(_) => {}
        }
    }
    sys::set_mount(&mount, None).map_err(refuse)?;
    Ok(mount)
}
