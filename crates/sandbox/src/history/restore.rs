//! Writes recorded changes into a folder.
//!
//! This runs outside the sandbox on paths that a command chose, so every operation goes through a handle on the
//! path's folder, which is opened without following any link.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions};

use super::History;
use super::content::{Change, Content};
use super::git::{self, InGit};
use crate::error::Doing;
use crate::{Error, platform};

/// A name in a folder.
struct Place<'a>(Dir, &'a OsStr);

/// `changes` must be in the order of their paths, and start from what is under `root`.
pub(super) fn write(history: &History, root: &Path, changes: &[Change]) -> Result<(), Error> {
    let changes: Vec<_> = changes
        .iter()
        .map(|it| (root.join(&it.path).components().collect::<PathBuf>(), it))
        .collect();
    let is_folder = |content: &Option<Content>| matches!(content, Some(Content::Folder { .. }));
    let uncopied = |content: &Option<Content>| content.as_ref()?.uncopied_file().map(|it| it.0);
    let moved: HashSet<_> = changes.iter().filter_map(|(_, it)| uncopied(&it.after)).collect();
    let sources: HashMap<_, _> =
        changes.iter().filter_map(|(path, it)| Some((uncopied(&it.before)?, path))).collect();

    for (path, _) in changes.iter().filter(|(_, it)| is_folder(&it.before)) {
        Place::of(path).and_then(|it| it.set_mode(0o700)).at("open", path)?;
    }
    for (path, Change { before, after, .. }) in &changes {
        let is_replaced =
            matches!(after, Some(Content::File { .. } | Content::Ref(_) | Content::Index { .. }));
        let is_moved = uncopied(before).is_some_and(|it| moved.contains(&it));
        if before.is_some() && !is_folder(before) && !is_replaced && !is_moved {
            Place::of(path).and_then(|it| it.remove()).or_else(unless_absent).at("remove", path)?;
        }
    }
    // What has no copy is moved back before the folder that it is in goes.
    for (path, change) in &changes {
        if let Some(Content::Uncopied { file, mode, .. }) = &change.after
            && let Some(source) = sources.get(file)
        {
            move_back(source, path, *mode).at("move back", path)?;
        }
    }
    for (path, change) in changes.iter().rev().filter(|(_, it)| !is_folder(&it.after)) {
        let Some(Content::Folder { mode }) = change.before else { continue };
        let remove = |Place(folder, name): Place| match folder.remove_dir(name) {
            // It holds files that were never recorded, which are not ours to delete.
            Err(error)
                if error.kind() == ErrorKind::DirectoryNotEmpty && change.after.is_none() =>
            {
                Place(folder, name).set_mode(mode)
            }
            removed => removed,
        };
        Place::of(path).and_then(remove).at("remove", path)?;
    }
    for (path, change) in &changes {
        change.after.iter().try_for_each(|it| create(history, path, it)).at("write", path)?;
    }
    drop_packed_refs(history, &changes)?;
    // Last, and from the bottom up, since a folder's mode may forbid writing in it.
    for (path, change) in changes.iter().rev() {
        if let Some(Content::Folder { mode }) = change.after {
            Place::of(path).and_then(|it| it.set_mode(mode)).at("set the mode of", path)?;
        }
    }
    Ok(())
}

fn unless_absent(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

fn move_back(source: &Path, path: &Path, mode: u32) -> io::Result<()> {
    let (from, to) = (Place::of(source)?, Place::made(path)?);
    match to.0.symlink_metadata(to.1) {
        _ if source == path => {}
        Ok(_) => return Err(ErrorKind::AlreadyExists.into()),
        Err(_) => from.0.rename(from.1, &to.0, to.1)?,
    }
    to.set_mode(mode)
}

fn create(history: &History, path: &Path, content: &Content) -> io::Result<()> {
    match content {
        Content::Uncopied { .. } => Ok(()),
        Content::Folder { .. } => make_folder(path),
        Content::Link(target) => Place::made(path)?.link(target.as_ref()),
        Content::Ref(value) => Place::made(path)?.write(format!("{value}\n").as_bytes(), 0o644),
        Content::File { digest, mode } | Content::Index { digest, mode } => {
            Place::made(path)?.write(history.copies.open(digest)?, *mode)
        }
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    let place = Place::made(path)?;
    match place.0.create_dir(place.1) {
        Err(_) if place.0.symlink_metadata(place.1).is_ok_and(|it| it.is_dir()) => Ok(()),
        made => made.and_then(|()| place.adopt()),
    }
}

/// A ref that is to go may also be in its repository's `packed-refs`.
fn drop_packed_refs(history: &History, changes: &[(PathBuf, &Change)]) -> Result<(), Error> {
    let mut gone: BTreeMap<_, HashSet<_>> = BTreeMap::new();
    for (path, change) in changes {
        if let (Some(Content::Ref(_)), None) = (&change.before, &change.after)
            && let Some(place) = InGit::find(path, history.common_git.as_deref())
        {
            gone.entry(place.folder).or_default().insert(place.rest);
        }
    }
    gone.into_iter().try_for_each(|(folder, names)| {
        let (path, text) = (folder.join("packed-refs"), git::packed_without(folder, &names));
        // git's own way to replace it, since it may hold the only record of other refs.
        let replace = |text: String| {
            let place = Place::of(&path)?;
            let draft = Place(place.0.try_clone()?, "packed-refs.new".as_ref());
            draft
                .write(text.as_bytes(), 0o644)
                .and_then(|()| draft.0.rename(draft.1, &place.0, place.1))
        };
        text.map_or(Ok(()), replace).at("write", &path)
    })
}

impl<'a> Place<'a> {
    fn of(path: &'a Path) -> io::Result<Self> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok(Self(platform::open_folder_exactly(folder)?, name))
    }

    /// The same, after making the folders that are missing.
    fn made(path: &'a Path) -> io::Result<Self> {
        match (Self::of(path), path.parent()) {
            (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound => {
                make_folder(folder).and_then(|()| Self::of(path))
            }
            (place, _) => place,
        }
    }

    fn remove(&self) -> io::Result<()> {
        self.0.remove_file(self.1)
    }

    /// Where the system can, the file gets its name only once it is whole, so no kill leaves half of one.
    fn write(&self, mut bytes: impl Read, mode: u32) -> io::Result<()> {
        let mut fill = |mut file: &File| {
            io::copy(&mut bytes, &mut file).and_then(|_| platform::set_mode(file, mode))
        };
        #[cfg(target_os = "linux")]
        {
            use std::os::fd::AsRawFd;

            use rustix::fs::{AtFlags, CWD, Mode, OFlags};
            let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
            if let Ok(file) = rustix::fs::openat(&self.0, ".", flags, Mode::RUSR).map(File::from) {
                fill(&file)?;
                self.remove().or_else(unless_absent)?;
                let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
                rustix::fs::linkat(CWD, unnamed, &self.0, self.1, AtFlags::SYMLINK_FOLLOW)?;
                return self.adopt();
            }
        }
        self.remove().or_else(unless_absent)?;
        let file = self.0.open_with(self.1, OpenOptions::new().write(true).create_new(true))?;
        fill(&file.into_std()).inspect_err(|_| _ = self.remove()).and_then(|()| self.adopt())
    }

    fn link(&self, target: &Path) -> io::Result<()> {
        #[cfg(unix)]
        self.0.symlink_contents(target, self.1)?;
        #[cfg(not(unix))]
        self.0.symlink_file(target, self.1)?;
        self.adopt()
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        #[cfg(unix)]
        return self.0.set_permissions(self.1, cap_std::fs::PermissionsExt::from_mode(mode));
        #[cfg(not(unix))]
        Ok(_ = mode)
    }

    /// Gives what root wrote to the owner of the folder that it is in.
    fn adopt(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if crate::linux::identity::is_root() {
            use rustix::fs::{AtFlags, Gid, Uid};
            let owner = rustix::fs::fstat(&self.0)?;
            let (uid, gid) = (Some(Uid::from_raw(owner.st_uid)), Some(Gid::from_raw(owner.st_gid)));
            rustix::fs::chownat(&self.0, self.1, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }
}
