//! The kernel's interface for asking another process about a system call: seccomp_unotify(2).

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags};

use super::check;

/// Receives the trapped calls of one command and all that it starts.
pub(crate) struct Listener(OwnedFd);

/// A call that waits for an answer.
pub(crate) struct Notification {
    id: u64,
    /// The calling thread, by its number on the host.
    pub thread: u32,
    pub call: libc::c_long,
    pub arguments: [u64; 6],
}

pub(crate) enum Reply {
    /// The kernel makes the call, and reads its arguments afresh.
    Proceed,
    /// The call returns this error, or 0.
    Return(i32),
    /// The call returns a descriptor of this file, with these flags.
    File(File, i32),
}

impl Listener {
    /// Takes the listener that a child has sent over `channel`.
    pub fn receive(channel: &UnixStream) -> io::Result<Self> {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        let fd = super::receive_descriptor(channel)?;
        // From Linux 6.6 the caller hands its processor straight to us, which is several times quicker.
        // SAFETY: this request takes an integer.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Ok(Self(fd))
    }

    /// The next call. `None` once every process that could make one has ended.
    pub fn next(&self) -> Option<Notification> {
        loop {
            let mut ready = [PollFd::new(&self.0, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None)).ok()?;
            if ready[0].revents().contains(PollFlags::HUP) {
                return None;
            }
            // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
            let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // This fails if the caller was interrupted meanwhile.
            if self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw).is_ok() {
                let (call, arguments) = (raw.data.nr.into(), raw.data.args);
                return Some(Notification { id: raw.id, thread: raw.pid, call, arguments });
            }
        }
    }

    /// Answers a call. If its process has died, nobody is told.
    pub fn reply(&self, notification: &Notification, reply: Reply) {
        let id = notification.id;
        let (error, flags) = match reply {
            Reply::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Return(error) => (-error, 0),
            Reply::File(file, flags) => {
                let mut added = libc::seccomp_notif_addfd {
                    id,
                    flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
                    srcfd: file.as_raw_fd().unsigned_abs(),
                    newfd: 0,
                    newfd_flags: (flags & libc::O_CLOEXEC).unsigned_abs(),
                };
                match self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut added) {
                    Ok(()) => return,
                    Err(error) => (-super::code(&error), 0),
                }
            }
        };
        let mut response = libc::seccomp_notif_resp { id, val: 0, error, flags };
        let _ = self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        // SAFETY: each caller gives the structure that its request names.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
            .map(drop)
    }
}

/// Whether a child could put itself under `filter`. The kernel allows one listener in a chain of filters.
pub(crate) fn can_listen(filter: &[u8]) -> bool {
    super::in_child(|| listen(filter).map(drop)).is_ok()
}

/// Puts this thread under `filter`, and returns the descriptor on which its trapped calls arrive.
pub(super) fn listen(filter: &[u8]) -> io::Result<OwnedFd> {
    let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // From Linux 5.19, a signal does not interrupt a call that we have taken up.
    let listener = install(filter, listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        .or_else(|_| install(filter, listen))?;
    // SAFETY: with that flag the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener) })
}

pub(super) fn install(filter: &[u8], flags: libc::c_ulong) -> io::Result<c_int> {
    rustix::thread::set_no_new_privs(true)?;
    let program =
        libc::sock_fprog { len: (filter.len() / 8) as u16, filter: filter.as_ptr() as *mut _ };
    // SAFETY: the kernel copies that many instructions, and writes nothing.
    check(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    })
    .map(|fd| fd as c_int)
}

/// Fills `buffer` from another process's memory.
pub(crate) fn read_memory(thread: u32, address: u64, buffer: &mut [u8]) -> io::Result<()> {
    let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let theirs = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only within `buffer`, and checks the other range itself.
    let read = unsafe { libc::process_vm_readv(thread.cast_signed(), &ours, 1, &theirs, 1, 0) };
    match check(read as libc::c_long)? as usize == buffer.len() {
        true => Ok(()),
        false => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}
