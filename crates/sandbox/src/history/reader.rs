//! Reads what stands at a path, and stores a copy of it unless it is secret or too large.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::History;
use super::content::{Content, FileId, Stamp, Why, mode, stamp};
use super::git::{self, InGit, Role};
use super::scope::{Scope, Standing};
use crate::platform;

/// A file this young could change again without its times showing it, on a file system with a coarse clock.
const SETTLED: Duration = Duration::from_secs(2);

/// What was read of files that had not changed for a while, which spares reading them again.
pub(super) type Known = HashMap<std::ffi::OsString, (Stamp, Content)>;

pub(super) struct Reader {
    history: History,
    pub scope: Scope,
    /// The files that have no copy, so that they are known under a new name too.
    pub uncopied: HashMap<FileId, Why>,
    /// The room that new copies have taken, and that the history has not been told of.
    pub stored: u64,
    /// The last `packed-refs` that was read.
    packed: Option<(PathBuf, Option<Stamp>, BTreeMap<PathBuf, String>)>,
}

/// A path that undo keeps.
pub(super) struct Found {
    pub path: PathBuf,
    pub metadata: Option<Metadata>,
    pub standing: Standing,
}

impl Found {
    pub fn stamp(&self) -> Option<Stamp> {
        // What happens in a folder is no change to the folder.
        let of_folder = |it| (platform::identity(it), mode(it).into(), SystemTime::UNIX_EPOCH);
        self.metadata.as_ref().map(|it| if it.is_dir() { of_folder(it) } else { stamp(it) })
    }

    /// The bytes that a copy of it takes.
    pub fn size(&self) -> u64 {
        self.metadata.as_ref().filter(|it| it.is_file()).map_or(0, Metadata::len)
    }
}

impl Reader {
    pub fn new(history: &History) -> Self {
        let (history, scope) = (history.clone(), Scope::new(history));
        Self { history, scope, uncopied: HashMap::new(), stored: 0, packed: None }
    }

    pub fn find(&mut self, path: &Path) -> Found {
        self.found(path.to_owned(), path.symlink_metadata().ok())
    }

    fn found(&mut self, path: PathBuf, metadata: Option<Metadata>) -> Found {
        let standing = self.scope.standing(&path, metadata.as_ref().is_some_and(Metadata::is_dir));
        Found { path, metadata, standing }
    }

    /// `top` and what is kept under it, except in the folders that `enters` declines. A `packed-refs` is replaced by
    /// the refs that it holds.
    pub fn walk(&mut self, top: &Path, enters: impl Fn(&Found) -> bool) -> Vec<Found> {
        let (mut waiting, mut all) = (vec![self.find(top)], Vec::new());
        while let Some(found) = waiting.pop() {
            match (found.standing, &found.metadata) {
                (Standing::Skipped, _) => continue,
                (Standing::Kept(Role::PackedRefs), _) => {
                    let refs = git::packed_refs(found.path.parent().unwrap_or(top));
                    waiting.extend(
                        refs.keys().map(|it| self.find(it)).filter(|it| it.metadata.is_none()),
                    );
                    continue;
                }
                (Standing::Kept(_), Some(metadata)) if metadata.is_dir() && enters(&found) => {
                    let entries = fs::read_dir(&found.path).into_iter().flatten().flatten();
                    waiting.extend(entries.map(|it| self.found(it.path(), it.metadata().ok())));
                }
                (_, Some(link))
                    if link.is_symlink() && (self.history.workspace.secret)(&found.path) =>
                {
                    self.note_secret(&found.path);
                }
                _ => {}
            }
            all.push(found);
        }
        all
    }

    /// Notes that the file which `path` leads to is secret, under whatever name it turns up.
    pub fn note_secret(&mut self, path: &Path) {
        let files = ignore::WalkBuilder::new(path).standard_filters(false).build().flatten();
        let files = files.filter_map(|it| it.path().metadata().ok()).filter(Metadata::is_file);
        self.uncopied.extend(files.map(|it| (FileId::of(&it), Why::Secret)));
    }

    pub fn is_known_uncopied(&self, found: &Found) -> bool {
        found.metadata.as_ref().is_some_and(|it| self.uncopied.contains_key(&FileId::of(it)))
    }

    /// Why `found` must not be copied, or has not been.
    pub fn why_uncopied(&self, found: &Found) -> Option<Why> {
        let metadata = found.metadata.as_ref()?;
        let is_secret = || (self.history.workspace.secret)(&found.path);
        match self.uncopied.get(&FileId::of(metadata)) {
            Some(why) if !metadata.is_dir() || found.standing == Standing::Rebuilt => Some(*why),
            _ if found.standing == Standing::Rebuilt => Some(Why::Rebuilt),
            _ => (metadata.is_file() && is_secret()).then_some(Why::Secret),
        }
    }

    /// What stands there. A file of more than `limit` bytes is not copied. Sockets and the like are nothing.
    pub fn read(&mut self, found: &Found, limit: u64) -> io::Result<Option<Content>> {
        let (path, role) = (&found.path, found.standing);
        let Some(metadata) = &found.metadata else {
            return Ok((role == Standing::Kept(Role::Ref))
                .then(|| self.packed_ref(path))
                .flatten());
        };
        let content = match self.why_uncopied(found) {
            Some(why) => Ok(Content::uncopied(metadata, why)),
            None if metadata.is_symlink() => fs::read_link(path).map(|it| Content::Link(it.into())),
            None if metadata.is_dir() => Ok(Content::Folder { mode: mode(metadata) }),
            None if !metadata.is_file() => return Ok(None),
            None if role == Standing::Kept(Role::Ref) => platform::open_exactly(path)
                .and_then(|it| io::read_to_string(it.take(4096)))
                .map(|text| Content::Ref(text.trim().into())),
            None if metadata.len() > limit => Ok(Content::uncopied(metadata, Why::NotKept)),
            None => self.copy(found, metadata),
        };
        match content {
            Err(error)
                if error.kind() == ErrorKind::NotFound && path.symlink_metadata().is_err() =>
            {
                Ok(None)
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Ok(Some(Content::uncopied(metadata, Why::NotKept)))
            }
            content => content.map(Some),
        }
    }

    /// Stores a copy of a file, whatever its name and size.
    pub fn copy(&mut self, found: &Found, metadata: &Metadata) -> io::Result<Content> {
        let (copies, stamp, size) = (&self.history.copies, stamp(metadata), metadata.len());
        if let Some((seen, content)) = self.history.known().get(found.path.as_os_str())
            && *seen == stamp
            && content.digest().and_then(|it| copies.size(&it)) == Some(size)
        {
            return Ok(content.clone());
        }
        let is_settled = stamp.2 + SETTLED < SystemTime::now();
        let (digest, stored) = copies.put(platform::open_exactly(&found.path)?, size)?;
        self.stored += stored;
        let content = match found.standing {
            Standing::Kept(Role::Index) => Content::Index { digest, mode: mode(metadata) },
            _ => Content::File { digest, mode: mode(metadata) },
        };
        if is_settled {
            self.history.known().insert(found.path.clone().into(), (stamp, content.clone()));
        }
        Ok(content)
    }

    fn packed_ref(&mut self, path: &Path) -> Option<Content> {
        let folder = InGit::find(path, self.history.common_git.as_deref())?.folder;
        let now = folder.join("packed-refs").metadata().ok().map(|it| stamp(&it));
        self.packed.take_if(|(of, seen, _)| of != folder || *seen != now);
        let packed =
            self.packed.get_or_insert_with(|| (folder.into(), now, git::packed_refs(folder)));
        packed.2.get(path).cloned().map(Content::Ref)
    }
}
