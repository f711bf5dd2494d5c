//! The kernel's interface for asking another process about a system call: seccomp_unotify(2).

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;

use super::check;

/// Receives the trapped calls of one command and all that it starts.
pub(crate) struct Listener {
    fd: OwnedFd,
    /// Whether a signal can end a caller's wait after we have taken its call up.
    is_interruptible: bool,
}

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
    /// The call returns this number.
    Return(i32),
    /// The call fails with this `errno`.
    Fail(i32),
    /// The call returns a descriptor of this file. Of the flags, only `O_CLOEXEC` counts.
    File(File, OFlags),
}

impl From<io::Error> for Reply {
    fn from(error: io::Error) -> Self {
        Self::Fail(super::code(&error))
    }
}

impl Listener {
    /// Takes the listener that a child has sent over `channel`.
    pub fn receive(channel: &UnixStream) -> io::Result<Self> {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        let fd = super::receive_descriptor(channel)?;
        // From Linux 6.6 the caller hands its processor straight to us, which is several times quicker.
        // SAFETY: this request takes an integer.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Ok(Self { fd, is_interruptible: waiting_flag() == 0 })
    }

    /// The next call, if one comes within `patience`. An error once every process that could make one has ended.
    pub fn next(&self, patience: Option<Duration>) -> io::Result<Option<Notification>> {
        let patience = patience.and_then(|it| Timespec::try_from(it).ok());
        loop {
            let mut ready = [PollFd::new(&self.fd, PollFlags::IN)];
            if rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, patience.as_ref()))?
                == 0
            {
                return Ok(None);
            } else if ready[0].revents().contains(PollFlags::HUP) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
            let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // This fails if the caller was interrupted meanwhile.
            if self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw).is_ok() {
                let (call, arguments) = (raw.data.nr.into(), raw.data.args);
                return Ok(Some(Notification { id: raw.id, thread: raw.pid, call, arguments }));
            }
        }
    }

    /// Whether the call still waits for its answer.
    pub fn is_waiting(&self, notification: &Notification) -> bool {
        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { notification.id }).is_ok()
    }

    /// Answers a call. If it no longer waits, returns the answer that is still owed.
    pub fn reply(&self, notification: &Notification, reply: Reply) -> Option<Reply> {
        let id = notification.id;
        let (val, error, flags) = match reply {
            Reply::Proceed => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Return(value) => (value.into(), 0, 0),
            Reply::Fail(error) => (0, -error, 0),
            Reply::File(file, flags) => {
                // We close our copy before the caller resumes: while it is open the file cannot be run, and its locks
                // stay. That takes two steps, so where a signal could come between them it is done for programs only.
                let is_program =
                    || file.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
                let is_one_step = self.is_interruptible && !is_program();
                let mut added = libc::seccomp_notif_addfd {
                    id,
                    flags: if is_one_step { libc::SECCOMP_ADDFD_FLAG_SEND as u32 } else { 0 },
                    srcfd: file.as_raw_fd().unsigned_abs(),
                    newfd: 0,
                    newfd_flags: (flags & OFlags::CLOEXEC).bits(),
                };
                let reply = match self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut added) {
                    Ok(_) if is_one_step => return None,
                    Ok(fd) => Reply::Return(fd as i32),
                    Err(_) if !self.is_waiting(notification) => {
                        return Some(Reply::File(file, flags));
                    }
                    Err(error) => error.into(),
                };
                drop(file);
                return self.reply(notification, reply);
            }
        };
        let mut response = libc::seccomp_notif_resp { id, val, error, flags };
        self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response).is_err().then_some(reply)
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<libc::c_long> {
        loop {
            // SAFETY: each caller gives the structure that its request names.
            match check(unsafe {
                libc::ioctl(self.fd.as_raw_fd(), request, std::ptr::from_mut(argument))
            }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }
}

/// Whether a child could put itself under `filter`. The kernel allows one listener in a chain of filters.
pub(crate) fn can_listen(filter: &[u8]) -> bool {
    // A filter binds only the thread that installs it, and ends with that thread.
    std::thread::scope(|scope| {
        let trial = std::thread::Builder::new().spawn_scoped(scope, || listen(filter).is_ok());
        trial.is_ok_and(|trial| trial.join().unwrap_or(false))
    })
}

/// Puts this thread under `filter`, and returns the descriptor on which its trapped calls arrive.
pub(super) fn listen(filter: &[u8]) -> io::Result<OwnedFd> {
    let listener = install(filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | waiting_flag())?;
    // SAFETY: with that flag the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener) })
}

/// The flag with which a signal does not interrupt a call that we have taken up. Before Linux 5.19 there is none.
fn waiting_flag() -> libc::c_ulong {
    let flag = libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let flags = flag | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: with no program the call installs nothing. It fails with `EFAULT` if it knows the flags.
    let tried = check(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            std::ptr::null::<u8>(),
        )
    });
    if tried.is_err_and(|error| super::code(&error) == libc::EFAULT) { flag } else { 0 }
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

#[cfg(test)]
mod tests {
    #[test]
    fn no_listener_is_given_under_another() {
        let filter = crate::linux::seccomp::notifying(false).unwrap();
        assert!(super::can_listen(&filter));
        let nested = std::thread::spawn(move || {
            let _outer = super::listen(&filter).unwrap();
            super::can_listen(&filter)
        });
        assert!(!nested.join().unwrap());
    }
}
