//! A name in a folder that was opened without following any link.
//!
//! The agent can swap a folder for a link between a check and a change. Every change made through
//! a [`Place`] still lands in the folder that was opened.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::files::{self, MAX_SETTINGS};

/// Opens a folder that may be entered but not listed, where the system can.
#[cfg(target_os = "linux")]
const ENTER: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const ENTER: OFlags = OFlags::RDONLY;

/// A file's name and its open folder. The file need not exist.
pub(super) struct Place {
    folder: OwnedFd,
    name: OsString,
}

impl Place {
    /// Fails unless `path` is absolute, with no `..` and no link before its last name.
    pub fn open(path: &Path) -> io::Result<Self> {
        let unfit = || io::Error::other("it is not a plain absolute path");
        let name = path.file_name().ok_or_else(unfit)?.to_owned();
        let parent = path.parent().and_then(|parent| parent.strip_prefix("/").ok());
        let flags = ENTER | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut folder = fs::open("/", flags, Mode::empty())?;
        for part in parent.ok_or_else(unfit)?.components() {
            let Component::Normal(part) = part else { return Err(unfit()) };
            folder = fs::openat(&folder, part, flags, Mode::empty())?;
        }
        Ok(Self { folder, name })
    }

    /// What is there, and whether it has another name too.
    pub fn kind(&self) -> Option<(FileType, bool)> {
        let found = fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some((FileType::from_raw_mode(found.st_mode), found.st_nlink > 1))
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        files::read_open(&self.file(&self.name, OFlags::RDONLY)?, MAX_SETTINGS)
    }

    /// Replaces the content and keeps the inode. Creates the file if there is none.
    pub fn rewrite(&self, content: &[u8]) -> io::Result<()> {
        let file = self.file(&self.name, OFlags::WRONLY | OFlags::CREATE)?;
        let found = file.metadata()?;
        if !found.is_file() || found.nlink() > 1 {
            return Err(io::Error::other("it is not an ordinary file with one name"));
        }
        file.write_all_at(content, 0)?;
        file.set_len(content.len() as u64)
    }

    /// Writes a new file. Fails if anything is there.
    pub fn create(&self, content: &[u8]) -> io::Result<()> {
        self.create_as(&self.name, content)
    }

    /// Moves what is there to a name that git does not obey, and returns that name. A link becomes
    /// a file that holds its target, because git would write through it under any name.
    pub fn quarantine(&self) -> io::Result<OsString> {
        self.unlock_folder();
        let kept = self.unused_name()?;
        match fs::readlinkat(&self.folder, &self.name, Vec::new()) {
            Ok(target) => {
                fs::unlinkat(&self.folder, &self.name, AtFlags::empty())?;
                self.create_as(&kept, target.as_bytes())?;
            }
            Err(_) => fs::renameat(&self.folder, &self.name, &self.folder, &kept)?,
        }
        Ok(kept)
    }

    /// Lets the owner list and enter the folder at this place, so that it can hide nothing.
    pub fn reveal(&self) {
        if let Ok(found) = fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW)
            && FileType::from_raw_mode(found.st_mode) == FileType::Directory
        {
            let mode = Mode::from_raw_mode(found.st_mode);
            if !mode.contains(Mode::RUSR | Mode::XUSR) {
                let mode = mode | Mode::RUSR | Mode::XUSR;
                let _ = fs::chmodat(&self.folder, &self.name, mode, AtFlags::empty());
            }
        }
    }

    /// The agent can make a folder read-only to keep a file in it. A failure shows in the rename.
    fn unlock_folder(&self) {
        if let Ok(found) = fs::fstat(&self.folder) {
            let mode = Mode::from_raw_mode(found.st_mode);
            if !mode.contains(Mode::RWXU) {
                let _ = fs::chmodat(&self.folder, ".", mode | Mode::RWXU, AtFlags::empty());
            }
        }
    }

    /// The second choice is random, so that the agent cannot take every name beforehand.
    fn unused_name(&self) -> io::Result<OsString> {
        use std::hash::{BuildHasher, RandomState};
        let random = format!("{:016x}.quarantined", RandomState::new().hash_one(&self.name));
        let with = |suffix: &str| [&self.name, OsStr::new(suffix)].join(OsStr::new("."));
        let is_unused = |name: &OsString| {
            fs::statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW).err() == Some(Errno::NOENT)
        };
        let choices = [with("quarantined"), with(&random), random.into()];
        choices.into_iter().find(is_unused).ok_or_else(|| io::Error::other("no name is free"))
    }

    fn create_as(&self, name: &OsStr, content: &[u8]) -> io::Result<()> {
        self.file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.write_all(content)
    }

    fn file(&self, name: &OsStr, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(fs::openat(&self.folder, name, flags, Mode::from_raw_mode(0o644))?.into())
    }
}
