//! Finding programs and making private folders on the host, and the few facts about files and
//! processes that Unix and Windows state differently.

use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

pub(crate) use imp::*;

use crate::error::Doing;
use crate::{Error, layout};

/// The user and group that root's commands run as. Not `nobody`, whom other programs share: neither
/// distributions nor systemd give this number out.
pub(crate) const UNPRIVILEGED: u32 = 65521;

/// Finds a program as a shell would, but for relative `PATH` entries, which would name the workspace.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    candidates(name, &std::env::var_os("PATH")?).into_iter().next()
}

/// Finds a program that we run outside the sandbox, on the [trusted path](trusted_path).
pub fn find_tool(name: &str, workspace: Option<&Path>) -> Option<PathBuf> {
    let path = trusted_path(&std::env::var_os("PATH")?, workspace);
    let is_trusted = |file: &PathBuf| {
        let real = file.canonicalize().ok();
        real.as_deref().and_then(Path::parent).is_some_and(|it| !may_be_planted(it, workspace))
    };
    candidates(name, &path).into_iter().find(is_trusted)
}

/// Finds a program among the system's own, which every sandbox has too.
pub fn system_program(name: &str) -> Option<PathBuf> {
    let mut found = candidates(name, crate::toolchains::SYSTEM_PATH.as_ref());
    found.extend(find_tool(name, None).and_then(|file| file.canonicalize().ok()));
    found.into_iter().find(|file| layout::in_system(file))
}

/// `path` without the folders that a command can write in. A project's `.venv/bin` often comes first.
pub fn trusted_path(path: &OsStr, workspace: Option<&Path>) -> OsString {
    let folders = std::env::split_paths(path).filter(|folder| {
        let is_real = folder.canonicalize().is_ok_and(|real| !may_be_planted(&real, workspace));
        is_real && !may_be_planted(folder, workspace)
    });
    std::env::join_paths(folders).unwrap_or_default()
}

/// Whether a command, of this workspace or of another, can have put a program in `folder`.
pub fn may_be_planted(folder: &Path, workspace: Option<&Path>) -> bool {
    let home = home();
    let here = std::env::current_dir().ok().filter(|here| {
        !layout::in_system(here) && !home.as_ref().is_some_and(|home| home.starts_with(here))
    });
    let holds = |project: &Path| {
        let Ok(rest) = folder.strip_prefix(project) else { return false };
        // Where the home folder is the project, its hidden folders are still not the command's.
        let is_hidden = rest.as_os_str().as_encoded_bytes().starts_with(b".");
        project.parent().is_some() && !(is_hidden && home.as_deref() == Some(project))
    };
    folder.is_relative()
        || workspace.into_iter().chain(here.as_deref()).any(holds)
        || folder.ends_with("node_modules/.bin")
        || folder.with_file_name("pyvenv.cfg").exists()
}

/// The files called `name` on `path`, in order.
fn candidates(name: &str, path: &OsStr) -> Vec<PathBuf> {
    let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    let folders = std::env::split_paths(path).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(&file)).filter(|path| path.is_file()).collect()
}

pub(crate) fn home() -> Option<PathBuf> {
    std::env::home_dir()?.canonicalize().ok()
}

/// A name for a container, a control group or a file that no other has.
pub(crate) fn unique_name() -> String {
    format!("parchin-{}-{:016x}", std::process::id(), RandomState::new().hash_one(()))
}

/// Whether `folder` holds installed packages or a compiler's output, which are made again and not kept.
pub fn is_dependency(folder: &Path) -> bool {
    let is_tagged = |tag| folder.join(tag).exists();
    match folder.file_name().and_then(OsStr::to_str) {
        Some("node_modules" | "site-packages" | "__pycache__") => true,
        Some("target") => is_tagged("CACHEDIR.TAG"),
        _ => false,
    }
}

/// Makes a folder, and those above it, that only this user may enter.
pub fn private_folder(path: &Path) -> Result<(), Error> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).at("create", path)
}

/// Whether any process has the regular file at `path` open or mapped for writing. `None` if that cannot be told.
///
/// It opens and closes the file, which drops any POSIX lock that this process holds on it.
pub(crate) fn is_being_written(path: &Path) -> Option<bool> {
    match path.symlink_metadata() {
        #[cfg(target_os = "linux")]
        Ok(metadata) if metadata.is_file() => crate::linux::sys::has_writer(path).ok(),
        _ => None,
    }
}

/// Opens a file or folder for reading, unless there is a link on the way to it. It never waits for a pipe's writer.
pub(crate) fn open_exactly(path: &Path) -> io::Result<fs::File> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
    }
    #[cfg(not(target_os = "linux"))]
    match path.canonicalize()? == path && path.is_file() {
        true => fs::File::open(path),
        false => Err(io::Error::other("it is no plain file")),
    }
}

/// Opens a folder, unless there is a link on the way to it.
pub(crate) fn open_folder_exactly(path: &Path) -> io::Result<cap_std::fs::Dir> {
    #[cfg(target_os = "linux")]
    return open_exactly(path).map(cap_std::fs::Dir::from_std_file);
    #[cfg(not(target_os = "linux"))]
    match path.canonicalize()? == path {
        true => cap_std::fs::Dir::open_ambient_dir(path, cap_std::ambient_authority()),
        false => Err(io::Error::other("there is a link on the way to it")),
    }
}

#[cfg(unix)]
mod imp {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    use std::os::unix::process::CommandExt;
    use std::time::Duration;

    use super::*;

    /// Stays the same while a file is renamed, and differs once it is replaced.
    pub(crate) fn identity(metadata: &Metadata) -> (u64, u64) {
        (metadata.dev(), metadata.ino())
    }

    /// When the file last changed, by a clock that a program cannot set back.
    pub(crate) fn changed(metadata: &Metadata) -> SystemTime {
        let (seconds, nanos) =
            (metadata.ctime().try_into().unwrap_or(0), metadata.ctime_nsec().try_into());
        SystemTime::UNIX_EPOCH + Duration::new(seconds, nanos.unwrap_or(0))
    }

    /// How many names a file has.
    pub(crate) fn names(metadata: &Metadata) -> u64 {
        metadata.nlink()
    }

    pub(crate) fn bytes_on_disk(metadata: &Metadata) -> u64 {
        metadata.blocks().saturating_mul(512)
    }

    pub(crate) fn owner(metadata: &Metadata) -> (u32, u32) {
        (metadata.uid(), metadata.gid())
    }

    pub(crate) fn mode(metadata: &Metadata) -> u32 {
        metadata.mode() & 0o7777
    }

    pub(crate) fn set_mode(file: &fs::File, mode: u32) -> io::Result<()> {
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))
    }

    /// Whether a program outside the sandbox may be listening at this file.
    pub(crate) fn is_channel(kind: FileType) -> bool {
        kind.is_socket() || kind.is_fifo()
    }

    /// Keeps a signal to our process group from reaching a child that has cleaning up to do.
    pub(crate) fn detach(command: &mut Command) -> &mut Command {
        command.process_group(0)
    }

    /// Where a host path stands inside the sandbox.
    pub(crate) fn inside(path: &Path) -> PathBuf {
        path.to_owned()
    }
}

#[cfg(not(unix))]
mod imp {
    use std::path::{Component, Prefix};

    use super::*;

    pub(crate) fn identity(metadata: &Metadata) -> (u64, u64) {
        let born = metadata
            .created()
            .ok()
            .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        born.map_or((0, 0), |age| (age.as_secs(), age.subsec_nanos().into()))
    }

    pub(crate) fn changed(metadata: &Metadata) -> SystemTime {
        metadata.modified().unwrap_or_else(|_| SystemTime::now())
    }

    pub(crate) fn names(_: &Metadata) -> u64 {
        1
    }

    pub(crate) fn bytes_on_disk(metadata: &Metadata) -> u64 {
        metadata.len()
    }

    pub(crate) fn owner(_: &Metadata) -> (u32, u32) {
        (1000, 1000)
    }

    pub(crate) fn mode(_: &Metadata) -> u32 {
        0o755
    }

    pub(crate) fn set_mode(_: &fs::File, _: u32) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn is_channel(_: FileType) -> bool {
        false
    }

    pub(crate) fn detach(command: &mut Command) -> &mut Command {
        command
    }

    /// `C:\src\app` stands at `/c/src/app`.
    pub(crate) fn inside(path: &Path) -> PathBuf {
        let names = path.components().filter_map(|component| match component {
            Component::Prefix(prefix) => match prefix.kind() {
                Prefix::Disk(letter) | Prefix::VerbatimDisk(letter) => {
                    Some(format!("/{}", char::from(letter.to_ascii_lowercase())))
                }
                _ => None,
            },
            Component::Normal(name) => Some(format!("/{}", name.to_string_lossy())),
            _ => None,
        });
        names.collect::<String>().into()
    }
}
