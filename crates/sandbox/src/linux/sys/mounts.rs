//! Changing the mounts of a sandbox that already stands.
//!
//! Commands may be running in it, and they can turn a folder into a link at any moment. So each path is opened with no
//! link followed, and the mount is made on what was opened.

use std::ffi::{CStr, CString};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::mount::{
    self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};

use super::{Namespaces, READ_ONLY, Staged, join, set_attributes};

/// Where root's trees are staged. The child that mounts needs nothing in it.
pub(crate) const STAGE_FOR_MOUNTS: &CStr = c"/proc";
/// `MOUNT_ATTR_NOSUID` and `MOUNT_ATTR_NODEV`.
const INERT: u64 = 2 | 4;

/// One change. Its `target` is a path in the sandbox.
pub(crate) enum Operation {
    /// Shows a path of the host's. With `overlay`, those are the options of a layer to put over it.
    Show {
        source: CString,
        overlay: Option<CString>,
        target: CString,
        writable: bool,
    },
    /// Mounts a path on itself.
    Cover {
        target: CString,
        writable: bool,
    },
    /// Makes one mount writable or read-only, and leaves those below it as they are.
    Access {
        target: CString,
        writable: bool,
    },
    Detach {
        target: CString,
    },
    /// Has later mounts reach the copies of this namespace too.
    Share,
}

impl Namespaces {
    /// Makes each change in turn, and says how each went.
    pub fn change(
        &self,
        staged: &[Staged],
        operations: &[Operation],
    ) -> io::Result<Vec<io::Result<()>>> {
        let (mut results, mut report) = io::pipe()?;
        let mut trees = Vec::with_capacity(operations.len());
        super::in_child(|| {
            super::stage(STAGE_FOR_MOUNTS, staged)?;
            self.stand_in.map_or(Ok(()), super::become_user)?;
            join(&self.owner)?;
            // Only in a namespace of our own may we copy a mount of the host's.
            super::copy_mounts()?;
            trees.extend(operations.iter().map(Operation::take_from_host));
            join(&self.mount)?;
            for (operation, tree) in operations.iter().zip(trees.drain(..)) {
                let done = tree.and_then(|tree| operation.apply(tree));
                report.write_all(&[done.map_or_else(|error| super::code(&error), |()| 0) as u8])?;
            }
            Ok(())
        })?;
        let mut codes = vec![0; operations.len()];
        results.read_exact(&mut codes)?;
        let result = |code| match code {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(i32::from(code))),
        };
        Ok(codes.into_iter().map(result).collect())
    }
}

impl Operation {
    fn take_from_host(&self) -> io::Result<Option<OwnedFd>> {
        let Self::Show { source, overlay, writable, .. } = self else { return Ok(None) };
        if let Some(options) = overlay.as_deref() {
            mount::mount(c"overlay", source.as_c_str(), c"overlay", MountFlags::empty(), options)?;
        }
        copy_tree(source, attributes(*writable)).map(Some)
    }

    fn apply(&self, tree: Option<OwnedFd>) -> io::Result<()> {
        match self {
            Self::Show { target, .. } => tree.iter().try_for_each(|tree| attach(tree, target)),
            Self::Cover { target, writable } => {
                attach(&copy_tree(target, attributes(*writable))?, target)
            }
            Self::Access { target, writable } => {
                let [set, clear] = if *writable { [0, READ_ONLY] } else { [READ_ONLY, 0] };
                set_attributes(&open_path(target)?, 0, [set, clear, 0, 0])
            }
            Self::Detach { target } => {
                open_path(target)?;
                Ok(mount::unmount(
                    target.as_c_str(),
                    UnmountFlags::DETACH | UnmountFlags::NOFOLLOW,
                )?)
            }
            Self::Share => Ok(mount::mount_change(
                c"/",
                MountPropagationFlags::SHARED | MountPropagationFlags::REC,
            )?),
        }
    }
}

fn attributes(writable: bool) -> u64 {
    if writable { INERT } else { INERT | READ_ONLY }
}

pub(super) fn open_path(path: &CStr) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// A detached copy of all that is mounted at `path`, with `attributes` added.
pub(super) fn copy_tree(path: &CStr, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = mount::open_tree(open_path(path)?, c"", flags)?;
    set_attributes(&tree, libc::AT_RECURSIVE, [attributes, 0, libc::MS_PRIVATE, 0]).map(|()| tree)
}

pub(super) fn attach(tree: &OwnedFd, target: &CStr) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, c"", open_path(target)?, c"", flags)?)
}
