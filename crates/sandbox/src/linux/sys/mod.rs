//! The system calls that have no safe wrapper. All of parchin's unsafe code is in this module.
//!
//! Code that runs between `fork` and `exec` makes system calls only: another thread may have held the allocator's
//! lock at the fork.
#![expect(unsafe_code, reason = "namespaces and mapped mounts have no safe interface")]

mod enter;
mod lease;
mod mounts;
mod notify;
mod rights;

use std::ffi::{CStr, CString, c_int, c_long, c_void};
use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer,
    SendAncillaryMessage, SocketType,
};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

pub(crate) use self::enter::{Entry, Namespaces, View};
pub(crate) use self::lease::has_writer;
pub(crate) use self::mounts::{Operation, STAGE_FOR_MOUNTS};
pub(crate) use self::notify::{Listener, Notification, Reply, can_listen, read_memory};
pub(crate) use self::rights::{Rights, own_umask};

/// A detached mount, where it is to stand, and whether it is a folder.
pub(crate) type Staged = (OwnedFd, CString, bool);

/// The kernel's `MOUNT_ATTR_RDONLY`.
const READ_ONLY: u64 = 1;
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
    pub staged: Vec<Staged>,
    /// The user and group to become, when root starts the sandbox.
    pub user: Option<(u32, u32)>,
    pub file_size: u64,
    /// Descriptors above [`CONTROL_FD`] that bubblewrap inherits. It inherits no others.
    pub inherited: Vec<OwnedFd>,
    pub control: OwnedFd,
    /// A filter that traps calls. Its listener is the first thing that is sent over `control`.
    pub notifying: Option<Vec<u8>>,
}

impl Prelude {
    pub fn attach(self, command: &mut Command) {
        let parent = process::getpid();
        // SAFETY: `run` makes only system calls, on values that were built before the fork.
        unsafe { command.pre_exec(move || self.run(parent)) };
    }

    fn run(&self, parent: Pid) -> io::Result<()> {
        join_groups(&self.groups)?;
        stage(STAGE, &self.staged)?;
        limit_files(self.file_size)?;
        self.user.map_or(Ok(()), become_user)?;
        // After the change of user, which clears it.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if let Some(filter) = &self.notifying {
            send_descriptor(&self.control, notify::listen(filter)?.as_fd())?;
        }
        close_on_exec()?;
        for fd in &self.inherited {
            rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::empty())?;
        }
        // SAFETY: whatever had this number was to be closed by the `exec` that comes next. If that was the pipe on
        // which a failed `exec` is reported, the failure shows as a sandbox that never says it is ready.
        check(unsafe { libc::dup2(self.control.as_raw_fd(), CONTROL_FD) }).map(drop)
    }
}

fn join_groups(groups: &[File]) -> io::Result<()> {
    groups.iter().try_for_each(|group| Ok(rustix::io::write(group, b"0").map(drop)?))
}

fn limit_files(size: u64) -> io::Result<()> {
    for (resource, wanted) in [(Resource::Fsize, size), (Resource::Core, 0)] {
        let limit = Some(process::getrlimit(resource).maximum.map_or(wanted, |it| it.min(wanted)));
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

fn become_user((uid, gid): (u32, u32)) -> io::Result<()> {
    // SAFETY: an empty list is not read, and the other calls take integers. The child has one thread.
    unsafe {
        check(libc::setgroups(0, ptr::null()))?;
        check(libc::setresgid(gid, gid, gid))?;
        check(libc::setresuid(uid, uid, uid)).map(drop)
    }
}

fn close_on_exec() -> io::Result<()> {
    // SAFETY: this only marks descriptors, and closes none before `exec`.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })
        .map(drop)
}

fn unshare(flags: c_int) -> io::Result<()> {
    // SAFETY: a new namespace changes no memory and no descriptor.
    check(unsafe { libc::unshare(flags) }).map(drop)
}

fn join(namespace: impl AsFd) -> io::Result<()> {
    Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?)
}

/// Moves into a copy of this mount namespace, from which no mount spreads back.
fn copy_mounts() -> io::Result<()> {
    unshare(libc::CLONE_NEWNS)?;
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    Ok(rustix::mount::mount_change(c"/", one_way)?)
}

/// Covers `folder`, in a mount namespace of this process's own, with the `staged` trees.
fn stage(folder: &CStr, staged: &[Staged]) -> io::Result<()> {
    if staged.is_empty() {
        return Ok(());
    }
    copy_mounts()?;
    rustix::mount::mount(c"tmpfs", folder, c"tmpfs", MountFlags::empty(), c"mode=755")?;
    for (tree, place, is_folder) in staged {
        let place = place.as_c_str();
        if *is_folder {
            rustix::fs::mkdir(place, Mode::RWXU)?;
        } else {
            rustix::fs::open(place, OFlags::CREATE | OFlags::CLOEXEC, Mode::RUSR)?;
        }
        rustix::mount::move_mount(tree, c"", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    Ok(())
}

/// Cuts a detached mount off from its peers and, given a user namespace, shows its owners through that one's map.
pub(crate) fn set_mount(tree: &OwnedFd, map: Option<&File>) -> io::Result<()> {
    const MOUNT_ATTR_IDMAP: u64 = 0x0010_0000;
    let attributes = map.map_or([0, 0, libc::MS_PRIVATE, 0], |map| {
        [MOUNT_ATTR_IDMAP, 0, libc::MS_PRIVATE, map.as_raw_fd().unsigned_abs().into()]
    });
    set_attributes(tree, libc::AT_RECURSIVE, attributes)
}

/// `attributes` is the kernel's `struct mount_attr`: what to set and to clear, propagation, and a user namespace.
fn set_attributes(tree: &OwnedFd, depth: c_int, attributes: [u64; 4]) -> io::Result<()> {
    let (flags, size) = (libc::AT_EMPTY_PATH | depth, size_of_val(&attributes));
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

/// The user namespace that owns `namespace`.
fn owner_of(namespace: &File) -> io::Result<OwnedFd> {
    // SAFETY: `NS_GET_USERNS` takes no argument.
    let owner = check(unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) })?;
    // SAFETY: it returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(owner as c_int) })
}

/// Runs `work`, which may make only system calls, in a copy of this process that has one thread.
fn in_child(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // SAFETY: the child makes only system calls, and leaves without running destructors or exit handlers.
    let child = unsafe {
        match libc::fork() {
            0 => libc::_exit(work().map_or_else(|error| code(&error), |()| 0)),
            child => child,
        }
    };
    check(child)?;
    match reap(child)? {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

fn code(error: &io::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::EIO)
}

fn send_descriptor(channel: impl AsFd, fd: BorrowedFd) -> io::Result<()> {
    let (fds, mut space) = ([fd], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut message = SendAncillaryBuffer::new(&mut space);
    message.push(SendAncillaryMessage::ScmRights(&fds));
    net::sendmsg(channel, &[IoSlice::new(b"s")], &mut message, net::SendFlags::empty())?;
    Ok(())
}

/// Takes a descriptor that has been sent already.
fn receive_descriptor(channel: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut message = RecvAncillaryBuffer::new(&mut space);
    let flags = net::RecvFlags::CMSG_CLOEXEC | net::RecvFlags::DONTWAIT;
    net::recvmsg(channel, &mut [IoSliceMut::new(&mut [0])], &mut message, flags)?;
    let fd = message.drain().find_map(|part| match part {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    fd.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

/// Makes sockets in another process's network namespace.
///
/// A socket stays in the namespace where it was made, so a child steps in, makes them, and hands them back. Nothing
/// of ours has to run inside the sandbox.
pub(crate) fn sockets_inside(
    pid: u32,
    (family, kind): (AddressFamily, SocketType),
    count: usize,
) -> io::Result<Vec<OwnedFd>> {
    let network = File::open(format!("/proc/{pid}/ns/net"))?;
    let (owner, (ours, theirs)) = (owner_of(&network)?, UnixStream::pair()?);
    in_child(|| {
        // This fails, harmlessly, if we are in that namespace already.
        let _ = join(&owner);
        join(&network)?;
        (0..count)
            .try_for_each(|_| send_descriptor(&theirs, net::socket(family, kind, None)?.as_fd()))
    })?;
    (0..count).map(|_| receive_descriptor(&ours)).collect()
}

/// A socket in another process's network namespace, bound to `address`.
pub(crate) fn bind_inside(pid: u32, address: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = sockets_inside(pid, (family, kind), 1)?.pop().ok_or(io::ErrorKind::NotFound)?;
    net::sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
    net::bind(&socket, &address)?;
    Ok(socket)
}

/// Listens at `address` in another process's network namespace.
pub(crate) fn listen_inside(pid: u32, address: impl Into<SocketAddr>) -> io::Result<TcpListener> {
    let socket = bind_inside(pid, address.into(), SocketType::STREAM)?;
    net::listen(&socket, 1024)?;
    Ok(socket.into())
}

/// Gives `address` to the loopback interface of the namespace that `socket` is in, under the label `lo:NUMBER`.
pub(crate) fn add_address(socket: &OwnedFd, number: usize, address: Ipv4Addr) -> io::Result<()> {
    // The kernel's `struct ifreq`: a name, then a `sockaddr_in`.
    let (mut request, label) = ([0_u8; 40], format!("lo:{}", number % 1_000_000));
    request[..label.len()].copy_from_slice(label.as_bytes());
    request[16..18].copy_from_slice(&(libc::AF_INET as u16).to_ne_bytes());
    let steps = [(libc::SIOCSIFADDR, address), (libc::SIOCSIFNETMASK, Ipv4Addr::BROADCAST)];
    steps.into_iter().try_for_each(|(step, value)| {
        request[20..24].copy_from_slice(&value.octets());
        // SAFETY: the request is as large as the structure that the call reads.
        check(unsafe { libc::ioctl(socket.as_raw_fd(), step as _, request.as_ptr()) }).map(drop)
    })
}

fn reap(pid: c_int) -> io::Result<c_int> {
    let ended =
        rustix::io::retry_on_intr(|| process::waitpid(Pid::from_raw(pid), WaitOptions::empty()))?;
    Ok(ended.and_then(|(_, status)| status.exit_status()).unwrap_or(libc::EIO))
}
