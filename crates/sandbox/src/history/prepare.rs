//! Running a command on a copy of the workspace, so that a person can read its changes before they are applied.
//!
//! The copy holds the files that git does not ignore, without secrets and without `.git`. The workspace's own ignore
//! rules also decide what counts in the copy, so a command cannot hide a change by ignoring it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::content::{Change, Content};
use super::git::Role;
use super::reader::{Found, Reader};
use super::scope::{DEPENDENCIES, Standing};
use super::step::{Kind, Origin, Step};
use super::{History, remove_tree, restore};
use crate::error::Doing;
use crate::janitor::Janitor;
use crate::spec::StandIn;
use crate::{Error, Workspace, layout, platform};

/// A copy that stands ready. Give the command [`Preparation::workspace`], then call [`Preparation::finish`].
pub struct Preparation {
    history: History,
    origin: Origin,
    reader: Reader,
    before: Listing,
    stand_in: StandIn,
    _janitor: Janitor,
}

/// A folder's contents, by their paths in it.
#[derive(Default)]
struct Listing {
    entries: BTreeMap<PathBuf, Content>,
    /// The topmost paths that are there, but not in the copy.
    left_out: BTreeSet<PathBuf>,
}

impl History {
    /// Copies the workspace for a command whose changes are to be reviewed first.
    pub fn prepare(&self, label: &str, session: Option<&str>) -> Result<Preparation, Error> {
        let root = layout::shown_path(&self.workspace.path, "workspace", &[])?;
        let (_lock, mut reader) = (self.lock_shared()?, Reader::new(self));
        self.load_known();
        let before = self.list(&mut reader, &root, None)?;
        self.save_known()?;
        let is_borrowed = |path: &&PathBuf| {
            let name = path.file_name().unwrap_or_default();
            let is_wanted = self.workspace.protects(name, name == path.as_os_str())
                || name == ".git"
                || DEPENDENCIES.iter().any(|it| name == *it);
            is_wanted && root.join(path).symlink_metadata().is_ok_and(|it| !it.is_symlink())
        };
        let borrowed = before.left_out.iter().filter(is_borrowed).cloned().collect();
        let copy = self.folder.join(platform::unique_name()).with_extension("copy");
        let _janitor = Janitor::removing(&[&copy])?;
        let (origin, stand_in) =
            (self.origin(label, session, Kind::Prepared), StandIn { copy, borrowed });
        let made =
            Preparation { history: self.clone(), origin, reader, before, stand_in, _janitor };
        let StandIn { copy, borrowed } = &made.stand_in;
        platform::private_folder(copy)?;
        restore::write(self, copy, &Listing::default().changes_to(&made.before))?;
        for (path, place) in borrowed.iter().map(|it| (root.join(it), copy.join(it))) {
            if path.is_dir() { fs::create_dir(&place) } else { fs::write(&place, "") }
                .at("create", &place)?;
        }
        Ok(made)
    }

    /// Writes a prepared step's changes to the workspace, unless a file that they touch has changed since.
    pub fn apply(&self, id: u64) -> Result<Step, Error> {
        let _locks = (self.lock("undo-lock")?, self.lock_shared()?);
        let prepared = self.record(id)?;
        if prepared.origin.kind != Kind::Prepared {
            return Err(Error::History(format!("step {id} is not waiting to be applied")));
        }
        let changes = self.check_unchanged(&prepared.changes())?;
        let origin = Origin { kind: Kind::Watched, time: SystemTime::now(), ..prepared.origin };
        // Saved first, so that a write that fails half-way can be undone.
        let step = Step::new(id, origin, changes.clone());
        self.save(&step)?;
        restore::write(self, &self.workspace.path, &changes).map(|()| step)
    }

    /// Reads `root`, which is the workspace, or else the copy that was made of `before`.
    fn list(
        &self,
        reader: &mut Reader,
        root: &Path,
        before: Option<&Listing>,
    ) -> Result<Listing, Error> {
        let (mut listing, mut folders) = (Listing::default(), vec![PathBuf::new()]);
        let (mut bytes, mut files) = (0, Vec::new());
        while let Some(folder) = folders.pop() {
            let entries = match fs::read_dir(root.join(&folder)) {
                // The sandbox masks a folder that we cannot read.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::NotFound | ErrorKind::PermissionDenied
                    ) =>
                {
                    continue;
                }
                entries => entries.at("read", &root.join(&folder))?,
            };
            for entry in entries.flatten() {
                let (path, Ok(metadata)) = (folder.join(entry.file_name()), entry.metadata())
                else {
                    continue;
                };
                let (place, is_folder) = (self.workspace.path.join(&path), metadata.is_dir());
                let is_listed = match before {
                    Some(before) if before.entries.contains_key(&path) => true,
                    Some(before) if before.left_out.contains(&path) => false,
                    // A new file with a secret's name was written by the command, which knows no secret.
                    None if (self.workspace.secret)(&place) => {
                        reader.note_secret(&place);
                        false
                    }
                    _ => {
                        !path.ends_with(".git")
                            && !self.hidden.contains(&place)
                            && !reader.scope.is_ignored(&place, is_folder)
                    }
                };
                let found = Found {
                    path: root.join(&path),
                    metadata: Some(metadata),
                    standing: Standing::Kept(Role::Plain),
                };
                bytes += if is_listed { found.size() } else { 0 };
                if bytes > self.room.all * 2 {
                    return Err(Error::History(format!(
                        "{:?} is too large to copy: add its large folders to .gitignore, or raise `sandbox.undo_mb`",
                        self.workspace.path
                    )));
                }
                folders.extend((is_listed && is_folder).then(|| path.clone()));
                if is_listed {
                    files.push((path, found))
                } else {
                    _ = listing.left_out.insert(path)
                }
            }
        }
        for (path, found) in files {
            let content =
                match found.metadata.as_ref().filter(|it| it.is_file() && before.is_some()) {
                    Some(metadata) => reader.copy(&found, metadata).map(Some),
                    None => reader.read(&found, u64::MAX),
                };
            match content.at("copy", &found.path)?.filter(|it| it.uncopied_file().is_none()) {
                Some(content) => _ = listing.entries.insert(path, content),
                None => _ = listing.left_out.insert(path),
            }
        }
        Ok(listing)
    }
}

impl Listing {
    fn changes_to(&self, after: &Self) -> Vec<Change> {
        let paths: BTreeSet<_> = self.entries.keys().chain(after.entries.keys()).collect();
        let change = |path: &PathBuf| Change {
            before: self.entries.get(path).cloned(),
            after: after.entries.get(path).cloned(),
            path: path.into(),
        };
        paths.into_iter().map(change).filter(|change| change.before != change.after).collect()
    }
}

impl Preparation {
    /// The workspace to give to the command.
    pub fn workspace(&self) -> Workspace {
        Workspace { stand_in: Some(self.stand_in.clone()), ..self.history.workspace.clone() }
    }

    /// Records what the command changed, if it changed anything.
    pub fn finish(mut self) -> Result<Option<Step>, Error> {
        let lock = self.history.lock_shared()?;
        let after = self.history.list(&mut self.reader, &self.stand_in.copy, Some(&self.before))?;
        let mut step = Step::new(0, self.origin.clone(), self.before.changes_to(&after));
        if !step.edits.is_empty() {
            step.id = self.history.create(&step.entries())?.0;
        }
        drop(lock);
        self.history.count(self.reader.stored)?;
        Ok(Some(step).filter(|it| !it.edits.is_empty()))
    }
}

impl Drop for Preparation {
    fn drop(&mut self) {
        remove_tree(&self.stand_in.copy);
    }
}
