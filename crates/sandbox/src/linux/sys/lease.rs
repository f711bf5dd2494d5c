//! Asks the kernel whether a file is open for writing, by way of a lease: see `F_SETLEASE` in fcntl(2).

use std::ffi::c_int;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::check;

const F_SETSIG: c_int = 10;
/// The types of NFS, CIFS and SMB2, which also refuse a lease when their server has granted none.
const REMOTE: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

/// Whether any process has the regular file at `path` open or mapped for writing. Only its owner and root can tell.
pub(crate) fn has_writer(path: &Path) -> io::Result<bool> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty())?;
    // SAFETY: both commands that are given here take an integer.
    let control =
        |command, value: c_int| check(unsafe { libc::fcntl(file.as_raw_fd(), command, value) });
    // A writer that arrives during the lease has us sent a signal. The usual one would end this process.
    control(F_SETSIG, libc::SIGURG)?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        // Closing would not release it if another thread had just forked.
        Ok(_) => control(libc::F_SETLEASE, libc::F_UNLCK).map(|_| false),
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
        Err(error) if REMOTE.contains(&(rustix::fs::fstatfs(&file)?.f_type as u32)) => Err(error),
        Err(_) => Ok(true),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::has_writer;

    #[test]
    fn a_writer_counts_and_a_reader_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let [read, written] = ["read", "written"].map(|name| folder.path().join(name));
        // Made without opening it, since a child of another test could inherit the descriptor.
        let (kind, mode) = (rustix::fs::FileType::RegularFile, rustix::fs::Mode::RWXU);
        rustix::fs::mknodat(rustix::fs::CWD, &read, kind, mode, 0).unwrap();
        let _open = (File::open(&read).unwrap(), File::create(&written).unwrap());
        assert!(!has_writer(&read).unwrap());
        assert!(has_writer(&written).unwrap());
        assert!(has_writer(folder.path()).is_err());
    }
}
