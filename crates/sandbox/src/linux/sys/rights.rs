//! Lets one thread act, for a moment, with the rights to files that a command has.
//!
//! To the kernel, ids, groups and capabilities belong to a thread. These calls leave the other threads as they are.

use std::io;

use rustix::process::{self, Gid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// A command's rights, beside those of the thread that made this value.
pub(crate) struct Rights {
    ours: Credentials,
    theirs: Credentials,
}

#[derive(PartialEq)]
struct Credentials {
    user: u32,
    group: u32,
    groups: Vec<Gid>,
    capabilities: CapabilitySets,
}

impl Rights {
    /// Those of a user who has no capabilities.
    pub fn new(user: u32, group: u32, groups: Vec<u32>) -> io::Result<Self> {
        let ours = Credentials {
            user: process::geteuid().as_raw(),
            group: process::getegid().as_raw(),
            groups: process::getgroups()?,
            capabilities: thread::capabilities(None)?,
        };
        let capabilities =
            CapabilitySets { effective: CapabilitySet::empty(), ..ours.capabilities };
        let groups = groups.into_iter().map(Gid::from_raw).collect();
        Ok(Self { ours, theirs: Credentials { user, group, groups, capabilities } })
    }

    /// Does `work` with the command's rights, and then takes this thread's own back.
    pub fn exercise<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Self { ours, theirs } = self;
        if ours == theirs {
            return work();
        }
        // Changing ids takes capabilities, so those go last and come back first.
        let result = self.take_ids(theirs).and_then(|()| {
            thread::set_capabilities(None, theirs.capabilities)?;
            work()
        });
        thread::set_capabilities(None, ours.capabilities)?;
        self.take_ids(ours).and(result)
    }

    fn take_ids(&self, wanted: &Credentials) -> io::Result<()> {
        if self.ours.groups != self.theirs.groups {
            thread::set_thread_groups(&wanted.groups)?;
        }
        // SAFETY: these calls take integers. They report no failure, but given -1 they return the current id.
        let ids = unsafe {
            libc::setfsgid(wanted.group);
            libc::setfsuid(wanted.user);
            (libc::setfsuid(u32::MAX) as u32, libc::setfsgid(u32::MAX) as u32)
        };
        if ids == (wanted.user, wanted.group) {
            Ok(())
        } else {
            Err(io::Error::from_raw_os_error(libc::EPERM))
        }
    }
}

/// Gives this thread a umask of its own, and with it a working folder of its own.
pub(crate) fn own_umask() -> io::Result<()> {
    super::unshare(libc::CLONE_FS)
}
