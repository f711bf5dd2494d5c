//! Finding programs and making private folders on the host, and the few facts about files and
//! processes that Unix and Windows state differently.

use std::fs::{self, FileType, Metadata};
use std::hash::{BuildHasher, RandomState};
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
    candidates(name).into_iter().next()
}

/// Finds a program that we run outside the sandbox. A project's `.venv/bin` is often first on the
/// `PATH`, and a command can write there, so nothing in a project counts.
pub(crate) fn find_tool(name: &str, workspace: Option<&Path>) -> Option<PathBuf> {
    let here = std::env::current_dir().ok().filter(|here| {
        !layout::in_system(here)
            && here.parent().is_some()
            && !home().is_some_and(|home| home.starts_with(here))
    });
    let in_project = |folder: &Path| {
        workspace.into_iter().chain(here.as_deref()).any(|project| folder.starts_with(project))
            || folder.ends_with("node_modules/.bin")
            || folder.with_file_name("pyvenv.cfg").exists()
    };
    candidates(name).into_iter().find(|path| {
        let folder = path.parent().unwrap_or(path);
        !in_project(folder) && folder.canonicalize().is_ok_and(|real| !in_project(&real))
    })
}

fn candidates(name: &str) -> Vec<PathBuf> {
    let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(&file)).filter(|path| path.is_file()).collect()
}

pub(crate) fn home() -> Option<PathBuf> {
    std::env::home_dir()?.canonicalize().ok()
}

/// A name for a container, a control group or a file that no other has.
pub(crate) fn unique_name() -> String {
    format!("parchin-{}-{:016x}", std::process::id(), RandomState::new().hash_one(()))
}

/// Makes a folder, and those above it, that only this user may enter.
pub(crate) fn private_folder(path: &Path) -> Result<(), Error> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).at("create", path)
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

    pub(crate) fn bytes_on_disk(metadata: &Metadata) -> u64 {
        metadata.blocks().saturating_mul(512)
    }

    pub(crate) fn owner(metadata: &Metadata) -> (u32, u32) {
        (metadata.uid(), metadata.gid())
    }

    pub(crate) fn mode(metadata: &Metadata) -> u32 {
        metadata.mode() & 0o7777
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

    pub(crate) fn bytes_on_disk(metadata: &Metadata) -> u64 {
        metadata.len()
    }

    pub(crate) fn owner(_: &Metadata) -> (u32, u32) {
        (1000, 1000)
    }

    pub(crate) fn mode(_: &Metadata) -> u32 {
        0o755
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
