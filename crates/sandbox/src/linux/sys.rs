//! The system calls that have no safe wrapper. All of parchin's unsafe code is in this file.
//!
//! Code that runs between `fork` and `exec` makes system calls only: another thread may have held the allocator's
//! lock at the fork.
#![expect(unsafe_code, reason = "namespaces and mapped mounts have no safe interface")]

use std::ffi::{CStr, CString, c_int, c_long, c_void};
use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

/// The descriptor on which the sandbox's first process talks to us. A POSIX shell can name none above 9.
pub(crate) const CONTROL_FD: c_int = 9;
/// Covered, in the child's own mount namespace, by the trees that an unprivileged bubblewrap could not reach.
/// Every Linux system has this folder, and bubblewrap needs nothing in it.
pub(crate) const STAGE: &CStr = c"/sys";

fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// What the child does before it becomes bubblewrap.
pub(crate) struct Prelude {
    /// Control files that move the writer into a group.
    pub groups: Vec<File>,
    /// Detached mounts, where each is to stand, and whether it is a folder.
    pub staged: Vec<(OwnedFd, CString, bool)>,
    /// The user and group to become, when root starts the sandbox.
    pub user: Option<(u32, u32)>,
    pub file_size: u64,
    /// Descriptors above [`CONTROL_FD`] that bubblewrap inherits. It inherits no others.
    pub inherited: Vec<OwnedFd>,
    pub control: OwnedFd,
}

impl Prelude {
    pub fn attach(self, command: &mut Command) {
        let parent = process::getpid();
        // SAFETY: `run` makes only system calls, on values that were built before the fork.
        unsafe { command.pre_exec(move || self.run(parent)) };
    }

    fn run(&self, parent: Pid) -> io::Result<()> {
        for group in &self.groups {
            rustix::io::write(group, b"0")?;
        }
        if !self.staged.is_empty() {
            self.stage()?;
        }
        for (resource, wanted) in [(Resource::Fsize, self.file_size), (Resource::Core, 0)] {
            let limit =
                Some(process::getrlimit(resource).maximum.map_or(wanted, |most| most.min(wanted)));
            process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
        }
        if let Some((uid, gid)) = self.user {
            // SAFETY: an empty list is not read, and the other calls take integers. The child has one thread.
            unsafe {
                check(libc::setgroups(0, ptr::null()))?;
                check(libc::setresgid(gid, gid, gid))?;
                check(libc::setresuid(uid, uid, uid))?;
            }
        }
        // After the change of user, which clears it.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // SAFETY: this only marks descriptors, and closes none before `exec`.
        check(unsafe {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
        })?;
        for fd in &self.inherited {
            rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::empty())?;
        }
        // SAFETY: whatever had this number was to be closed by the `exec` that comes next. If that was the pipe on
        // which a failed `exec` is reported, the failure shows as a sandbox that never says it is ready.
        check(unsafe { libc::dup2(self.control.as_raw_fd(), CONTROL_FD) }).map(drop)
    }

    fn stage(&self) -> io::Result<()> {
        // SAFETY: a new mount namespace changes no memory and no descriptor.
        check(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
        rustix::mount::mount_change(
            c"/",
            MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
        )?;
        rustix::mount::mount(c"tmpfs", STAGE, c"tmpfs", MountFlags::empty(), c"mode=755")?;
        for (tree, place, folder) in &self.staged {
            let place = place.as_c_str();
            if *folder {
                rustix::fs::mkdir(place, Mode::RWXU)?;
            } else {
                rustix::fs::open(place, OFlags::CREATE | OFlags::CLOEXEC, Mode::RUSR)?;
            }
            rustix::mount::move_mount(
                tree,
                c"",
                CWD,
                place,
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
            )?;
        }
        Ok(())
    }
}

/// Cuts a detached mount off from its peers and, given a user namespace, shows its owners through that one's map.
pub(crate) fn set_mount(tree: &OwnedFd, map: Option<&File>) -> io::Result<()> {
    const MOUNT_ATTR_IDMAP: u64 = 0x0010_0000;
    const PRIVATE: u64 = 1 << 18;
    // The kernel's `struct mount_attr`: attributes to set and to clear, propagation, user namespace.
    let attributes: [u64; 4] = map.map_or([0, 0, PRIVATE, 0], |map| {
        [MOUNT_ATTR_IDMAP, 0, PRIVATE, map.as_raw_fd().unsigned_abs().into()]
    });
    let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: the path and the attributes outlive the call, which reads `size` bytes of the latter.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &attributes,
            size,
        )
    })
    .map(drop)
}

/// A user namespace with no process in it, which maps the user and group `from` to `to`.
pub(crate) fn user_namespace(from: (u32, u32), to: (u32, u32)) -> io::Result<File> {
    extern "C" fn leave(_: *mut c_void) -> c_int {
        0
    }
    let mut stack = [0_u128; 1024];
    let flags = libc::CLONE_NEWUSER
        | libc::CLONE_VM
        | libc::CLONE_VFORK
        | libc::CLONE_FILES
        | libc::SIGCHLD;
    // SAFETY: the child gets an aligned stack of its own and returns at once, and `CLONE_VFORK` holds this thread
    // until it has. Its namespace stays reachable until it is reaped below.
    let pid =
        unsafe { libc::clone(leave, stack.as_mut_ptr_range().end.cast(), flags, ptr::null_mut()) };
    check(pid)?;
    let namespace = fs::write(format!("/proc/{pid}/uid_map"), format!("{} {} 1", from.0, to.0))
        .and_then(|()| fs::write(format!("/proc/{pid}/gid_map"), format!("{} {} 1", from.1, to.1)))
        .and_then(|()| File::open(format!("/proc/{pid}/ns/user")));
    reap(pid)?;
    namespace
}

/// Listens on the loopback interface of another process's network namespace.
///
/// A socket stays in the namespace where it was made, so a child steps in, makes one, and hands it back. Nothing of
/// ours has to run inside the sandbox.
pub(crate) fn listen_inside(pid: u32, port: u16) -> io::Result<TcpListener> {
    let network = File::open(format!("/proc/{pid}/ns/net"))?;
    // SAFETY: `NS_GET_USERNS` takes no argument.
    let owner = check(unsafe { libc::ioctl(network.as_raw_fd(), libc::NS_GET_USERNS) })?;
    // SAFETY: it returned a new descriptor, which nothing else owns.
    let owner = unsafe { OwnedFd::from_raw_fd(owner as c_int) };
    let (ours, theirs) = UnixStream::pair()?;
    let make = || -> io::Result<()> {
        // SAFETY: both calls take open descriptors. The first fails, harmlessly, if we are in that namespace already.
        unsafe {
            libc::setns(owner.as_raw_fd(), libc::CLONE_NEWUSER);
            check(libc::setns(network.as_raw_fd(), libc::CLONE_NEWNET))?;
        }
        let socket = net::socket(net::AddressFamily::INET, net::SocketType::STREAM, None)?;
        let (fds, mut space) =
            ([socket.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut message = SendAncillaryBuffer::new(&mut space);
        message.push(SendAncillaryMessage::ScmRights(&fds));
        net::sendmsg(&theirs, &[IoSlice::new(b"s")], &mut message, net::SendFlags::empty())?;
        Ok(())
    };
    // SAFETY: the child makes only system calls, and leaves without running destructors or exit handlers.
    let child = unsafe {
        match libc::fork() {
            0 => libc::_exit(
                make().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0),
            ),
            child => child,
        }
    };
    check(child)?;
    match reap(child)? {
        0 => {}
        code => return Err(io::Error::from_raw_os_error(code)),
    }
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut message = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(
        &ours,
        &mut [IoSliceMut::new(&mut [0])],
        &mut message,
        net::RecvFlags::CMSG_CLOEXEC,
    )?;
    let socket = message.drain().find_map(|part| match part {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    let socket = socket.ok_or(io::ErrorKind::UnexpectedEof)?;
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
    net::listen(&socket, 128)?;
    Ok(socket.into())
}

fn reap(pid: c_int) -> io::Result<c_int> {
    let ended =
        rustix::io::retry_on_intr(|| process::waitpid(Pid::from_raw(pid), WaitOptions::empty()))?;
    Ok(ended.and_then(|(_, status)| status.exit_status()).unwrap_or(libc::EIO))
}
