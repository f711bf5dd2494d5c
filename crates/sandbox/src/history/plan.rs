//! Working out what each path is to become in an undo, and refusing whatever would lose someone's work.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::content::{Change, Content, FileId, Why};
use super::git::{self, InGit, Role};
use super::reader::{Found, Reader};
use super::scope::Standing;
use super::step::{Edit, Step};
use super::{Consent, History};
use crate::error::Doing;
use crate::{Error, platform};

/// The changes that an undo is to make, and what stands in its way.
pub(super) struct Plan<'a> {
    history: &'a History,
    pub reader: Reader,
    consent: Consent,
    changes: Vec<Change>,
    conflicts: BTreeSet<PathBuf>,
    /// Conflicts that no consent gets past.
    blocked: BTreeSet<PathBuf>,
    lost: BTreeSet<PathBuf>,
}

impl<'a> Plan<'a> {
    pub fn new(history: &'a History, steps: &[Step], consent: Consent) -> Self {
        let mut reader = Reader::new(history);
        reader
            .uncopied
            .extend(steps.iter().flat_map(Step::contents).filter_map(Content::uncopied_file));
        let (changes, conflicts, blocked, lost) = Default::default();
        Self { history, reader, consent, changes, conflicts, blocked, lost }
    }

    pub fn read(&mut self, found: &Found) -> Result<Option<Content>, Error> {
        let content = self.reader.read(found, u64::MAX).at("save a copy of", &found.path)?;
        // A step's policy may have known better than the name, and then has a copy of this very content.
        let Some(Content::Uncopied { mode, why: Why::Secret, .. }) = content else {
            return Ok(content);
        };
        let digest =
            platform::open_exactly(&found.path).ok().and_then(|it| self.history.copies.find(&it));
        Ok(digest
            .map(|digest| Content::File { digest, mode })
            .filter(|_| !self.reader.is_known_uncopied(found))
            .or(content))
    }

    /// Plans to take back the `edits` of `path`, which is one of `paths`.
    pub fn take_back<T>(
        &mut self,
        path: &Path,
        edits: &[&Edit],
        paths: &BTreeMap<&Path, T>,
    ) -> Result<(), Error> {
        let is_index = |it: &&Edit| {
            [&it.change.before, &it.change.after]
                .iter()
                .all(|it| matches!(it, Some(Content::Index { .. })))
        };
        let found = self.reader.find(&self.history.locate(path.as_os_str()));
        if found.standing == Standing::Kept(Role::Index)
            && let Some(now @ Content::Index { .. }) = self.read(&found)?
        {
            match edits.iter().all(is_index) {
                true => return self.take_back_staged(path, edits, now),
                // The step made the repository's first index.
                false if edits[0].change.before.is_none() => {
                    return self
                        .add(Change { path: path.into(), before: Some(now), after: None }, paths);
                }
                false => {}
            }
        }
        let mut last = edits[0];
        for edit in &edits[1..] {
            if !edit.overlaps(last) && edit.change.before != last.change.after {
                self.conflicts.insert(path.into());
            }
            last = if edit.until >= last.until { edit } else { last };
        }
        let (before, after) = (last.change.after.clone(), edits[0].change.before.clone());
        match before == after {
            true => Ok(()),
            false => self.add(Change { path: path.into(), before, after }, paths),
        }
    }

    /// Takes back the entries that `edits` changed in git's index, and leaves the others.
    fn take_back_staged(
        &mut self,
        path: &Path,
        edits: &[&Edit],
        now: Content,
    ) -> Result<(), Error> {
        let (place, copies) = (self.history.locate(path.as_os_str()), &self.history.copies);
        let (folder, Content::Index { digest, mode }) =
            (place.parent().unwrap_or(&place), now.clone())
        else {
            return Ok(());
        };
        let entries =
            |it: &Option<Content>| git::entries(folder, copies, &it.as_ref()?.digest()?).ok();
        let current = git::entries(folder, copies, &digest).at("read", &place)?;
        let mut wanted = current.clone();
        for Edit { change, .. } in edits.iter().rev() {
            let Some((before, after)) = entries(&change.before).zip(entries(&change.after)) else {
                self.lost.insert(path.into());
                return Ok(());
            };
            for file in git::differing(&before, &after) {
                if ![before.get(file), after.get(file)].contains(&wanted.get(file)) {
                    self.conflicts.insert(path.into());
                }
                wanted.remove(file);
                wanted.extend(before.get(file).map(|lines| (file.clone(), lines.clone())));
            }
        }
        if wanted != current {
            let digest = git::with_entries(folder, copies, &digest, [&current, &wanted])
                .at("rewrite", &place)?;
            self.changes.push(Change {
                path: path.into(),
                before: Some(now),
                after: Some(Content::Index { digest, mode }),
            });
        }
        Ok(())
    }

    /// Plans `change`, restated from what stands there now.
    pub fn add<T>(&mut self, change: Change, paths: &BTreeMap<&Path, T>) -> Result<(), Error> {
        let (path, place) = (change.path(), self.history.locate(&change.path));
        // The highest thing on the way to it that is not a folder.
        let is_no_folder = |it: &&Path| it.symlink_metadata().is_ok_and(|it| !it.is_dir());
        let obstacle = place.ancestors().skip(1).filter(is_no_folder).last();
        let found = self.reader.find(&place);
        let now = if obstacle.is_some() { None } else { self.read(&found)? };
        if now == change.after {
            return Ok(());
        }
        let is_planned = |it: &Path| paths.contains_key(Path::new(&self.history.relative(it)));
        let holds_others = matches!((&now, &change.after), (Some(Content::Folder { .. }), Some(after)) if !matches!(after, Content::Folder { .. }))
            && std::fs::read_dir(&place)
                .into_iter()
                .flatten()
                .flatten()
                .any(|it| !is_planned(&it.path()));
        let is_changed = now != change.before;
        if obstacle.is_some_and(|it| !is_planned(it)) || holds_others {
            self.blocked.insert(path.into());
        } else if is_changed && change.before.is_none() && change.after == Some(Content::UNSEEN) {
            // What had no copy has been put back by hand.
        } else if is_changed && now.as_ref().is_some_and(|it| it.uncopied_file().is_some()) {
            // It could not be brought back in turn.
            self.conflicts.insert(path.into());
            self.lost.insert(path.into());
        } else {
            self.conflicts.extend(is_changed.then(|| path.into()));
            self.changes.push(Change { before: now, ..change });
        }
        Ok(())
    }

    /// Plans to remove what git has added to a repository that is to go, unless it has a branch that is to stay.
    pub fn remove_new_repositories(&mut self) -> Result<(), Error> {
        let going: HashSet<_> = self
            .changes
            .iter()
            .filter(|it| it.after.is_none())
            .map(|it| self.history.locate(&it.path))
            .collect();
        for folder in
            going.iter().filter(|it| it.ends_with(".git") && going.contains(&it.join("HEAD")))
        {
            let walk = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
            let rest: Vec<_> = walk.filter(|it| !going.contains(it.path())).collect();
            let is_branch = |it: &PathBuf| {
                InGit::find(it, None).is_some_and(|it| {
                    it.rest.starts_with("refs/heads") || it.rest.starts_with("refs/stash")
                })
            };
            let loose = rest.iter().filter(|it| it.path().is_file()).map(|it| it.path().to_owned());
            if loose
                .chain(git::packed_refs(folder).into_keys())
                .any(|it| is_branch(&it) && !going.contains(&it))
            {
                self.blocked.insert(self.history.relative(folder).into());
                continue;
            }
            for entry in rest {
                let found = Found {
                    metadata: entry.metadata().ok(),
                    path: entry.into_path(),
                    standing: Standing::Kept(Role::Plain),
                };
                let before = self.read(&found)?;
                self.changes.push(Change {
                    path: self.history.relative(&found.path),
                    before,
                    after: None,
                });
            }
        }
        Ok(())
    }

    /// The changes in the order of their paths, and the paths that are left as they are.
    pub fn conclude(mut self, steps: &[Step]) -> Result<(Vec<Change>, Vec<PathBuf>), Error> {
        let is_forced = self.consent == Consent::Force;
        if !self.blocked.is_empty() || (!is_forced && !self.conflicts.is_empty()) {
            let can_force = self.blocked.is_empty();
            let paths = if is_forced { self.blocked } else { &self.blocked | &self.conflicts };
            return Err(Error::Conflict { paths: paths.into_iter().collect(), can_force });
        }
        self.drop_what_cannot_come_back();
        self.drop_what_would_be_lost(steps);
        if !is_forced && !self.lost.is_empty() {
            return Err(Error::NoCopy(self.lost.into_iter().collect()));
        }
        self.changes.sort_by(|a, b| a.path().cmp(b.path()));
        Ok((self.changes, self.lost.into_iter().collect()))
    }

    fn drop_what_cannot_come_back(&mut self) {
        let present: HashSet<_> =
            self.changes.iter().filter_map(|it| uncopied(&it.before)).collect();
        let (history, lost) = (self.history, &mut self.lost);
        let has_objects =
            self.changes.iter().any(|it| it.path().iter().any(|name| name == "objects"));
        self.changes.retain(|change| {
            let is_whole = match &change.after {
                Some(Content::Uncopied { file, why: Why::Rebuilt, .. }) => {
                    return present.contains(file);
                }
                Some(Content::Uncopied { file, .. }) => present.contains(file),
                Some(Content::Ref(value)) if !has_objects => {
                    let place = history.locate(&change.path);
                    !InGit::find(&place, history.common_git.as_deref())
                        .is_some_and(|it| git::has_lost(it.folder, value))
                }
                after => after
                    .as_ref()
                    .and_then(Content::digest)
                    .is_none_or(|it| history.copies.open(&it).is_ok()),
            };
            lost.extend((!is_whole).then(|| change.path().to_owned()));
            is_whole
        });
    }

    /// A file with no copy is removed only if a step made it, and cannot be something that was moved there.
    fn drop_what_would_be_lost(&mut self, steps: &[Step]) {
        let made = |step: &Step| {
            let found: HashSet<_> =
                step.edits.iter().filter_map(|it| uncopied(&it.change.before)).collect();
            let left = step.edits.iter().filter_map(|it| uncopied(&it.change.after));
            left.filter(|it| !found.contains(it)).collect::<Vec<_>>()
        };
        let made: HashSet<_> =
            steps.iter().flat_map(made).filter(|_| self.lost.is_empty()).collect();
        let moved: HashSet<_> = self.changes.iter().filter_map(|it| uncopied(&it.after)).collect();
        let lost = &mut self.lost;
        self.changes.retain(|change| {
            match change.before.as_ref().and_then(Content::uncopied_file) {
                Some((file, why))
                    if !moved.contains(&file) && (why == Why::Rebuilt || !made.contains(&file)) =>
                {
                    lost.extend((why != Why::Rebuilt).then(|| change.path().to_owned()));
                    false
                }
                _ => true,
            }
        });
    }
}

fn uncopied(content: &Option<Content>) -> Option<FileId> {
    content.as_ref()?.uncopied_file().map(|(file, _)| file)
}
