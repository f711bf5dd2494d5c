//! Writes recorded changes into a folder.
//!
//! This runs outside the sandbox on paths that a command chose, so every operation goes through a handle that no
//! symbolic link can lead out of.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions};

use super::Change;
use super::scan::{Content, Objects};
use crate::Error;
use crate::error::Doing;

/// Restates `changes` from what is in the folder now, which it saves. A path that is neither as they expect nor as
/// they would leave it is a conflict, unless `force` is given.
pub(super) fn rebase(
    root: &Path,
    changes: &[Change],
    objects: &Objects,
    force: bool,
) -> Result<Vec<Change>, Error> {
    let dir = open(root)?;
    let (mut rebased, mut conflicts) = (Vec::new(), Vec::new());
    let touched: HashSet<_> = changes.iter().map(Change::path).collect();
    for change in changes {
        let path = change.path();
        // The highest thing on the way to it that is not a folder.
        let blocked = |folder: &&Path| {
            root.join(folder).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())
        };
        let obstacle = path.ancestors().skip(1).filter(blocked).last();
        let now = match root.join(path).symlink_metadata() {
            Ok(metadata) if obstacle.is_none() => {
                Content::read(&dir, path, &metadata, objects).at("read", path)?
            }
            _ => None,
        };
        if now == change.after {
            continue;
        }
        if obstacle.is_some_and(|obstacle| !touched.contains(obstacle))
            || (now != change.before && !force)
        {
            conflicts.push(path.to_owned());
        }
        // Checked now, so that lost content stops the work before it begins.
        change
            .after
            .as_ref()
            .and_then(Content::digest)
            .map(|digest| objects.open(&digest))
            .transpose()?;
        rebased.push(Change { before: now, ..change.clone() });
    }
    if conflicts.is_empty() { Ok(rebased) } else { Err(Error::Conflict(conflicts)) }
}

/// `changes` must be in the order of their paths, and start from what is in the folder.
pub(super) fn write(root: &Path, changes: &[Change], objects: &Objects) -> Result<(), Error> {
    let dir = open(root)?;
    let is_folder = |content: &Option<Content>| matches!(content, Some(Content::Folder { .. }));
    for change in changes.iter().filter(|change| is_folder(&change.before)) {
        set_mode(&dir, change.path(), 0o700).at("open", change.path())?;
    }
    for change in changes.iter().rev() {
        let removed = match (&change.before, &change.after) {
            (None, _) | (Some(Content::File { .. }), Some(Content::File { .. })) => continue,
            (Some(Content::Folder { .. }), Some(Content::Folder { .. })) => continue,
            (Some(Content::Folder { mode }), after) => match dir.remove_dir(change.path()) {
                // It holds files that were never recorded, which are not ours to delete.
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty && after.is_none() => {
                    set_mode(&dir, change.path(), *mode)
                }
                removed => removed,
            },
            (Some(_), _) => dir.remove_file(change.path()),
        };
        removed.at("remove", change.path())?;
    }
    for change in changes {
        if let Some(content) = &change.after {
            let source = content.digest().map(|digest| objects.open(&digest)).transpose()?;
            create(&dir, change, content, source).at("write", change.path())?;
        }
    }
    // Last, and from the bottom up, since a folder's mode may forbid writing in it.
    for change in changes.iter().rev() {
        if let Some(Content::Folder { mode }) = change.after {
            set_mode(&dir, change.path(), mode).at("set the mode of", change.path())?;
        }
    }
    Ok(())
}

fn open(root: &Path) -> Result<Dir, Error> {
    Dir::open_ambient_dir(root, cap_std::ambient_authority()).at("open", root)
}

fn create(
    dir: &Dir,
    change: &Change,
    content: &Content,
    source: Option<std::fs::File>,
) -> io::Result<()> {
    let path = change.path();
    if let Some(parent) = path.parent().filter(|parent| !parent.as_os_str().is_empty()) {
        dir.create_dir_all(parent)?;
    }
    match content {
        Content::Folder { .. } if change.before.is_some() && dir.is_dir(path) => return Ok(()),
        Content::Folder { .. } => dir.create_dir_all(path)?,
        #[cfg(unix)]
        Content::Link(target) => dir.symlink_contents(target, path)?,
        #[cfg(not(unix))]
        Content::Link(target) => dir.symlink_file(target, path)?,
        Content::File { mode, .. } => {
            // Written beside its place and renamed, so that it is never seen half-written.
            let draft = path.with_file_name(format!(".{}", crate::platform::unique_name()));
            let mut file =
                dir.open_with(&draft, OpenOptions::new().write(true).create_new(true))?.into_std();
            let written = set_mode(dir, &draft, *mode)
                .and_then(|()| source.map_or(Ok(0), |mut source| io::copy(&mut source, &mut file)))
                .and_then(|_| dir.rename(&draft, dir, path));
            if written.is_err() {
                let _ = dir.remove_file(&draft);
            }
            written?;
        }
    }
    adopt(dir, path)
}

#[cfg(unix)]
fn set_mode(dir: &Dir, path: &Path, mode: u32) -> io::Result<()> {
    dir.set_permissions(path, cap_std::fs::PermissionsExt::from_mode(mode))
}

#[cfg(not(unix))]
fn set_mode(_: &Dir, _: &Path, _: u32) -> io::Result<()> {
    Ok(())
}

/// Gives what root wrote to the owner of the folder that it is in.
fn adopt(dir: &Dir, path: &Path) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if crate::linux::identity::is_root() {
        use rustix::fs::{AtFlags, Gid, Uid};
        let parent = dir.open_dir(Path::new(".").join(path.parent().unwrap_or(path)))?;
        let owner = rustix::fs::fstat(&parent)?;
        let (uid, gid) = (Some(Uid::from_raw(owner.st_uid)), Some(Gid::from_raw(owner.st_gid)));
        rustix::fs::chownat(
            &parent,
            path.file_name().unwrap_or_default(),
            uid,
            gid,
            AtFlags::SYMLINK_NOFOLLOW,
        )?;
    }
    Ok(())
}
