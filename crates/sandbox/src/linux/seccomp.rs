//! The system-call filter for bubblewrap, as classic BPF.
//!
//! It refuses what reaches other processes, changes namespaces, or opens a large part of the kernel that builds and
//! tests do not need. Calls of any other ABI (32-bit, x32) are refused whole, since their numbers differ.

use libc::c_long;

use super::trap::request::{OPENING, TRAPPED, WRITING};

#[cfg(target_arch = "x86_64")]
const ARCH: Option<u32> = Some(0xc000_003e);
#[cfg(target_arch = "aarch64")]
const ARCH: Option<u32> = Some(0xc000_00b7);
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const ARCH: Option<u32> = None;

pub(super) const SYS_FCHMODAT2: c_long = 452;
const SYS_OPEN_TREE_ATTR: c_long = 467;

#[rustfmt::skip]
const FORBIDDEN: &[c_long] = &[
    libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev, libc::SYS_pidfd_getfd, libc::SYS_kcmp,
    libc::SYS_unshare, libc::SYS_setns, libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_chroot,
    libc::SYS_open_tree, SYS_OPEN_TREE_ATTR, libc::SYS_move_mount, libc::SYS_mount_setattr, libc::SYS_fsopen,
    libc::SYS_fsconfig, libc::SYS_fsmount, libc::SYS_fspick, libc::SYS_open_by_handle_at,
    libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl,
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_fanotify_init, libc::SYS_syslog,
    libc::SYS_init_module, libc::SYS_finit_module, libc::SYS_delete_module, libc::SYS_kexec_load, libc::SYS_reboot,
    libc::SYS_swapon, libc::SYS_swapoff, libc::SYS_acct, libc::SYS_quotactl,
];

/// A filter cannot read their arguments. Programs take "not implemented" as the cue to use the older call.
const OPAQUE: &[c_long] = &[
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];

/// The calls that set a file's mode, and which argument that is.
const MODES: &[(c_long, u32)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
    (libc::SYS_mknodat, 2),
    (libc::SYS_openat, 3),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2),
];

const LOAD: u16 = 0x20;
const EQUALS: u16 = 0x15;
const AT_LEAST: u16 = 0x35;
const HAS_ANY: u16 = 0x45;
const RETURN: u16 = 0x06;

/// An operation, how far to jump if it holds and if not, and its operand.
type Instruction = (u16, u8, u8, u32);

const ALLOW: Instruction = (RETURN, 0, 0, libc::SECCOMP_RET_ALLOW);

const fn fail(errno: i32) -> Instruction {
    (RETURN, 0, 0, libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// Loads the low half of an argument, which is all that the kernel reads of those judged here.
const fn argument(index: u32) -> Instruction {
    (LOAD, 0, 0, 16 + 8 * index)
}

/// The filter, or none on a processor that it was not written for.
///
/// With `writes_as_root`, what the command writes belongs to root on disk, so it may not make a set-user-id file.
/// With `is_overseen`, it may not open a file in a way that [`notifying`] cannot read.
pub(crate) fn program(writes_as_root: bool, is_overseen: bool) -> Option<Vec<u8>> {
    let (denied, missing) = (fail(libc::EPERM), fail(libc::ENOSYS));
    let mut code = Vec::new();
    let mut on = |call: c_long, body: &[Instruction]| code.extend(case(call, body));
    FORBIDDEN.iter().for_each(|&call| on(call, &[denied]));
    OPAQUE.iter().for_each(|&call| on(call, &[missing]));
    // Every CLONE_NEW* flag.
    on(libc::SYS_clone, &[argument(0), (HAS_ANY, 0, 1, 0x7e02_0000), denied, ALLOW]);
    // TIOCSTI and TIOCLINUX, which type into a terminal.
    on(
        libc::SYS_ioctl,
        &[argument(1), (EQUALS, 1, 0, 0x5412), (EQUALS, 0, 1, 0x541c), denied, ALLOW],
    );
    // A network namespace does not confine every family: AF_VSOCK reaches the hypervisor.
    let family = |skip, family: i32| (EQUALS, skip, 0, family as u32);
    let families = [
        family(4, libc::AF_UNIX),
        family(3, libc::AF_INET),
        family(2, libc::AF_INET6),
        family(1, libc::AF_NETLINK),
    ];
    on(
        libc::SYS_socket,
        &[&[argument(0)], &families[..], &[fail(libc::EAFNOSUPPORT), ALLOW]].concat(),
    );
    if writes_as_root || is_overseen {
        on(libc::SYS_openat2, &[missing]);
    }
    if is_overseen {
        // Its rules would not bind what we do for the command. This way a program knows that it has none.
        on(libc::SYS_landlock_create_ruleset, &[missing]);
    }
    if writes_as_root {
        // O_CREAT and O_TMPFILE. Without one of them, the mode of an `open` is whatever was left in the register.
        let creates = 0o100 | 0o2000_0000;
        for &(call, index) in MODES {
            let check = [argument(index), (HAS_ANY, 0, 1, 0o6000), denied, ALLOW];
            if call == libc::SYS_openat || (cfg!(target_arch = "x86_64") && call == 2) {
                on(call, &[&[argument(index - 1), (HAS_ANY, 0, 3, creates)], &check[..]].concat());
            } else {
                on(call, &check);
            }
        }
    }
    assemble(code)
}

/// A second filter, which has the kernel ask us about the calls in [`TRAPPED`]. An `open` counts only if it
/// writes, unless `looks_around`, which also takes the network away.
pub(crate) fn notifying(looks_around: bool) -> Option<Vec<u8>> {
    const NOTIFY: Instruction = (RETURN, 0, 0, libc::SECCOMP_RET_USER_NOTIF);
    let mut code: Vec<_> = TRAPPED.iter().flat_map(|&call| case(call, &[NOTIFY])).collect();
    for &(call, flags) in OPENING {
        let if_writing = [argument(flags), (HAS_ANY, 0, 1, WRITING as u32), NOTIFY, ALLOW];
        code.extend(case(call, if looks_around { &[NOTIFY] } else { &if_writing }));
    }
    if looks_around {
        let is = |family: i32, skip, otherwise| (EQUALS, skip, otherwise, family as u32);
        let (ipv4, ipv6) = (is(libc::AF_INET, 1, 0), is(libc::AF_INET6, 0, 1));
        let body = [argument(0), ipv4, ipv6, fail(libc::EAFNOSUPPORT), ALLOW];
        code.extend(case(libc::SYS_socket, &body));
    }
    assemble(code)
}

/// `body`, for one system call. It must end in a return.
fn case(call: c_long, body: &[Instruction]) -> Vec<Instruction> {
    [&[(EQUALS, 0, body.len() as u8, call as u32)], body].concat()
}

fn assemble(cases: Vec<Instruction>) -> Option<Vec<u8>> {
    let missing = fail(libc::ENOSYS);
    let is_native = [(LOAD, 0, 0, 4), (EQUALS, 1, 0, ARCH?), missing];
    let number = [(LOAD, 0, 0, 0), (AT_LEAST, 0, 1, 0x4000_0000), missing];
    let bytes = |(op, yes, no, operand): Instruction| {
        op.to_ne_bytes().into_iter().chain([yes, no]).chain(operand.to_ne_bytes())
    };
    Some(is_native.into_iter().chain(number).chain(cases).chain([ALLOW]).flat_map(bytes).collect())
}
