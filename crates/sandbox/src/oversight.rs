//! What a command is about to do, as it is reported to an [`Overseer`], and what that may answer.
//!
//! Each opening of a file for writing is reported, but not the writes that follow. Nor are changes to times, owners
//! and extended attributes (of which an ACL also sets the mode), or the file that binding a Unix socket makes.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::Backend;

/// Whether the attempts of a command under `backend` reach [its overseer](crate::Spec::overseer). They do not in a
/// container, nor where the kernel gives no seccomp listener, as when this process runs under one itself.
pub fn is_overseen(backend: &Backend) -> bool {
    match backend {
        #[cfg(target_os = "linux")]
        Backend::Bubblewrap => crate::linux::trap::is_available(),
        _ => false,
    }
}

/// Answers for a command's attempts, while the attempting thread waits.
pub trait Overseer: Send + Sync {
    /// What becomes of `attempt`. A change that proceeds is made to exactly the paths given here, before the same
    /// command's next attempt is reported. If another command moves one of them meanwhile, it is reported again.
    ///
    /// The address of a socket is only a hint, since the kernel reads it afresh.
    fn answer(&self, attempt: Attempt, who: Who) -> Answer;
}

/// What a command is about to do. Paths are as the command sees them, with their links resolved.
#[derive(Debug)]
pub enum Attempt {
    /// Change what is at a path.
    Change(Deed, PathBuf),
    /// Move a file or folder. If it `swaps`, what is at `to` moves to `from` at the same time.
    #[expect(missing_docs, reason = "described above")]
    Rename { from: PathBuf, to: PathBuf, swaps: bool },
    /// Give the file at `from` a second name. A file with no name yet is at a path that does not exist.
    #[expect(missing_docs, reason = "described above")]
    Link { from: PathBuf, to: PathBuf },
    /// Make a TCP connection.
    Connect(SocketAddr),
    /// Connect to a Unix socket.
    ConnectLocal(PathBuf),
    /// Listen on a socket.
    Listen,
    /// Open a file, while looking around.
    Read(PathBuf),
}

impl Attempt {
    /// The paths at which it would change something.
    pub fn paths(&self) -> Vec<&PathBuf> {
        match self {
            Self::Change(_, path) => vec![path],
            Self::Rename { from, to, .. } | Self::Link { from, to } => vec![from, to],
            _ => Vec::new(),
        }
    }
}

/// A kind of change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    /// Open a file for writing, which may create it.
    Write,
    /// Make a folder.
    MakeFolder,
    /// Put a symbolic link or a special file, such as a named pipe, in this place.
    Place,
    /// Change its mode.
    SetMode,
    /// Remove it, or move it away.
    Remove,
}

/// What becomes of an attempt.
pub enum Answer {
    /// It is carried out, as far as the sandbox's mounts and the command's own rights allow.
    Proceed,
    /// It fails, as on a read-only file system.
    Refuse,
    /// It fails in this way.
    Fail(Failure),
    /// It reports success, because the overseer has done it.
    Done,
    /// A read gets this file.
    Content(File),
}

/// An error that a command is given in place of what it attempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The two paths are on different file systems. Programs then copy the file.
    CrossDevice,
    /// The disk is full.
    NoSpace,
}

/// The thread that makes an attempt.
#[derive(Clone, Copy)]
pub struct Who(pub(crate) u32);

impl Who {
    /// The program that it runs.
    pub fn program(self) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/exe", self.0)).ok()
    }
}
