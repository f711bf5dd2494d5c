//! File access that is safe on paths that the agent controls.
//!
//! Only ordinary files are opened, so a pipe or a device never blocks, and reads are bounded.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// The longest file that holds one path or one ref.
pub(crate) const MAX_POINTER: u64 = 8 * 1024;
/// The longest file of settings, ignore rules or rebase steps.
pub(crate) const MAX_SETTINGS: u64 = 4 * 1024 * 1024;

/// Reads the ordinary file at `path`, whose last part may not be a link.
pub(crate) fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    read_open(&File::from(rustix::fs::open(path, flags, Mode::empty())?), limit)
}

/// Reads `file` to its end, if it is an ordinary file of at most `limit` bytes.
pub(crate) fn read_open(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    let mut content = Vec::new();
    file.take(limit + 1).read_to_end(&mut content)?;
    if content.len() as u64 > limit {
        return Err(io::Error::other(format!("it is longer than {limit} bytes")));
    }
    Ok(content)
}

/// The path after `prefix` in a file such as `.git` or `commondir`, taken from the file's folder.
/// As in git, only line ends are trimmed.
pub(crate) fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    pointer_in(&read(file, MAX_POINTER).ok()?, file, prefix)
}

/// Like [`pointer`], for a file that has been read.
pub(crate) fn pointer_in(content: &[u8], file: &Path, prefix: &str) -> Option<PathBuf> {
    let mut target = content.strip_prefix(prefix.as_bytes())?;
    while let [rest @ .., b'\n' | b'\r'] = target {
        target = rest;
    }
    if target.is_empty() || target.contains(&0) {
        return None;
    }
    Some(file.parent()?.join(OsStr::from_bytes(target)))
}

/// The entries of `folder` in order, or none if it is a link or cannot be read.
pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    if !is_folder(folder) {
        return Vec::new();
    }
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Whether `path` is a folder and not a link to one.
pub(crate) fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// Whether anything is at `path`, even a link that leads nowhere.
pub(crate) fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
