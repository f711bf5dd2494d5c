//! Taking steps back: working out what each path is to become, and refusing whatever would lose someone's work.
//!
//! Nothing is written until every path has been checked. The undo is then recorded as a step, with copies of what it
//! replaces, and only then carried out. One that is cut off is finished by the next.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::content::{Change, Content, FileId, Why};
use super::git::{self, InGit, Role};
use super::reader::{Found, Reader};
use super::record::{self, Entry};
use super::scope::Standing;
use super::step::{self, Doubt, Edit, Kind, Origin, State, Step, Undoing};
use super::{History, Selection, Span, restore};
use crate::error::Doing;
use crate::{Error, platform};

/// How far a person has said that an undo may go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consent {
    /// It stops at any doubt.
    #[default]
    None,
    /// The changes that may be someone else's are the step's.
    Doubts,
    /// It also overwrites later changes, and goes on without what cannot come back.
    Force,
}

/// What an undo has done.
pub struct Undone {
    /// The steps that it was about, newest first.
    pub steps: Vec<Step>,
    /// The undo itself.
    pub undo: Step,
    /// The paths that it had to leave as they were.
    pub left: Vec<PathBuf>,
}

/// The changes that an undo is to make, and what stands in its way.
struct Plan<'a> {
    history: &'a History,
    reader: Reader,
    consent: Consent,
    changes: Vec<Change>,
    conflicts: BTreeSet<PathBuf>,
    /// Conflicts that no consent gets past.
    blocked: BTreeSet<PathBuf>,
    lost: BTreeSet<PathBuf>,
}

impl History {
    /// Takes back what `selection` means.
    pub fn undo(&self, selection: &Selection, consent: Consent) -> Result<Undone, Error> {
        let _locks = (self.lock("undo-lock")?, self.lock_shared()?);
        let steps = self.steps()?;
        if let Some(cut_off) =
            steps.first().filter(|it| it.is_undo() && it.state == State::Unfinished)
        {
            return self.finish_undo(cut_off, &steps, consent);
        }
        let (chosen, undoing) = self.select(&steps, selection)?;
        let is_meant = |edit: &&Edit| edit.is_in_effect && undoing.covers(edit.change.path());
        let edits: Vec<_> = chosen.iter().flat_map(|it| &it.edits).filter(is_meant).collect();
        self.check_steps(&chosen, selection, !edits.is_empty(), consent)?;
        if consent == Consent::None {
            check_doubts(&chosen, &edits, &steps)?;
        }
        let mut plan = Plan::new(self, &steps, consent);
        let paths = step::by_path(edits);
        for (path, edits) in &paths {
            plan.take_back(path, edits, &paths)?;
        }
        plan.remove_new_repositories()?;
        let (changes, left) = plan.conclude(&steps)?;
        let undo = self.record_undo(&chosen, undoing, changes)?;
        self.carry_out(&undo, &undo.changes())?;
        self.report(undo.id, left)
    }

    /// Takes back the latest undo that is in effect.
    pub fn redo(&self, consent: Consent) -> Result<Undone, Error> {
        let steps = self.steps()?;
        let is_redo = |undoing: &Undoing| {
            steps.iter().any(|it| it.is_undo() && undoing.steps.contains(&it.id))
        };
        let undo = steps.iter().find(|it| match &it.origin.kind {
            Kind::Undo(undoing) => it.is_in_effect() && !is_redo(undoing),
            _ => false,
        });
        let undo = undo.ok_or_else(|| {
            Error::History(format!("nothing is undone in {:?}", self.workspace.path))
        })?;
        self.undo(&Selection { step: Some(undo.id), ..Selection::default() }, consent)
    }

    /// Leaves what `selection` means as it is for good, so that the next undo goes on to what came before.
    pub fn keep(&self, selection: &Selection) -> Result<Undone, Error> {
        let _lock = self.lock("undo-lock")?;
        let steps = self.steps()?;
        let (chosen, undoing) = self.select(&steps, selection)?;
        let undo = self.record_undo(&chosen, Undoing { keeps: true, ..undoing }, Vec::new())?;
        self.carry_out(&undo, &[])?;
        self.report(undo.id, Vec::new())
    }

    /// Writes `changes`, unless a path that they touch has changed since they were worked out.
    pub(super) fn check_unchanged(&self, changes: &[Change]) -> Result<Vec<Change>, Error> {
        let mut plan = Plan::new(self, &[], Consent::None);
        let paths = changes.iter().map(|it| (it.path(), ())).collect();
        changes.iter().try_for_each(|change| plan.add(change.clone(), &paths))?;
        plan.conclude(&[]).map(|(changes, _)| changes)
    }

    fn check_steps(
        &self,
        chosen: &[&Step],
        selection: &Selection,
        has_edits: bool,
        consent: Consent,
    ) -> Result<(), Error> {
        let refuse = |text: String| Err(Error::History(text));
        let damaged = chosen.iter().find(|it| it.state == State::Damaged);
        if let Some(step) = chosen.iter().find(|it| it.is_live && !it.has_ended) {
            return refuse(format!("step {} is still going: wait for it, or end it", step.id));
        } else if let Some(step) = damaged.filter(|_| consent < Consent::Force) {
            return Err(Error::Damaged(step.id));
        } else if !has_edits && damaged.is_none() && chosen[0].state != State::Undoing {
            let what = if selection.files.is_empty() { "" } else { " to those files" };
            return refuse(format!("no change of step {}{what} is in the workspace", chosen[0].id));
        }
        match selection.span {
            Span::Step => Ok(()),
            _ if consent == Consent::Force || !self.has_dropped(&chosen[0].origin, selection.span) => Ok(()),
            _ => refuse(
                "nothing was written, because its first steps were dropped to keep the history within its size. Use \
                 --force to take back the rest"
                    .into(),
            ),
        }
    }

    fn record_undo(
        &self,
        chosen: &[&Step],
        undoing: Undoing,
        changes: Vec<Change>,
    ) -> Result<Step, Error> {
        let verb = match () {
            () if undoing.keeps => "keep",
            () if chosen.iter().all(|it| it.state == State::Undoing) => "redo by undoing",
            () => "undo",
        };
        let label = match undoing.steps[..] {
            [only] => format!("{verb} {only}"),
            _ => format!(
                "{verb} {} to {}",
                undoing.steps.iter().min().unwrap_or(&0),
                undoing.steps.iter().max().unwrap_or(&0)
            ),
        };
        let undo = Step {
            has_ended: false,
            ..Step::new(0, Origin::new(&label, Kind::Undo(undoing)), changes)
        };
        Ok(Step { id: self.create(&undo.entries())?.0, ..undo })
    }

    fn carry_out(&self, undo: &Step, changes: &[Change]) -> Result<(), Error> {
        restore::write(self, &self.workspace.path, changes).map_err(|error| {
            Error::History(format!(
                "{error}. Nothing is lost: put that right, and run `parchin undo` to finish"
            ))
        })?;
        let path = self.record_path(undo.id);
        let file = std::fs::File::options().append(true).open(&path);
        file.and_then(|file| record::append(&file, &[Entry::End])).at("write", &path)
    }

    fn finish_undo(&self, undo: &Step, steps: &[Step], consent: Consent) -> Result<Undone, Error> {
        let (mut plan, changes) = (Plan::new(self, steps, consent), undo.changes());
        let paths = changes.iter().map(|it| (it.path(), ())).collect();
        for change in &changes {
            // A path is cleared just before it is written, and a folder gets its mode last.
            let found = plan.reader.find(&self.locate(&change.path));
            let is_half_done = found.metadata.as_ref().is_none_or(|it| {
                it.is_dir() && change.contents().any(|it| matches!(it, Content::Folder { .. }))
            });
            let before = if is_half_done { plan.read(&found)? } else { change.before.clone() };
            plan.add(Change { before, ..change.clone() }, &paths)?;
        }
        let (changes, left) = plan.conclude(steps)?;
        // What force overwrites goes on record too.
        let is_news = |it: &&Change| {
            it.before.is_some()
                && undo.edits_of(&it.path).iter().all(|own| own.change.before != it.before)
        };
        let mut undo = undo.clone();
        for change in changes.iter().filter(is_news).cloned().collect::<Vec<_>>() {
            undo.edits
                .iter_mut()
                .filter(|it| it.change.path == change.path)
                .for_each(|it| it.change = change.clone());
        }
        self.save(&undo)?;
        self.carry_out(&undo, &changes)?;
        self.report(undo.id, left)
    }

    fn report(&self, id: u64, left: Vec<PathBuf>) -> Result<Undone, Error> {
        let (undo, mut steps) = (self.record(id)?, self.steps()?);
        steps.retain(
            |step| matches!(&undo.origin.kind, Kind::Undo(it) if it.steps.contains(&step.id)),
        );
        Ok(Undone { steps, undo: Step { state: State::Undoing, ..undo }, left })
    }
}

/// Stops at the changes that may be someone else's.
fn check_doubts(chosen: &[&Step], edits: &[&Edit], all: &[Step]) -> Result<(), Error> {
    let others: Vec<_> =
        all.iter().filter(|it| chosen.iter().all(|step| step.id != it.id)).collect();
    let doubt = |edit: &Edit| {
        let mut beside = others.iter().flat_map(|it| it.edits_of(&edit.change.path));
        edit.doubt.or_else(|| {
            beside.any(|it| it.is_in_effect && it.overlaps(edit)).then_some(Doubt::Shared)
        })
    };
    let doubted: BTreeMap<_, _> =
        edits.iter().filter_map(|it| Some((it.change.path().to_owned(), doubt(it)?))).collect();
    match doubted.values().min() {
        Some(doubt) => Err(Error::Unsure(*doubt, doubted.into_keys().collect())),
        None => Ok(()),
    }
}

impl<'a> Plan<'a> {
    fn new(history: &'a History, steps: &[Step], consent: Consent) -> Self {
        let mut reader = Reader::new(history);
        reader
            .uncopied
            .extend(steps.iter().flat_map(Step::contents).filter_map(Content::uncopied_file));
        let (changes, conflicts, blocked, lost) = Default::default();
        Self { history, reader, consent, changes, conflicts, blocked, lost }
    }

    fn read(&mut self, found: &Found) -> Result<Option<Content>, Error> {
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
    fn take_back<T>(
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
    fn add<T>(&mut self, change: Change, paths: &BTreeMap<&Path, T>) -> Result<(), Error> {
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
    fn remove_new_repositories(&mut self) -> Result<(), Error> {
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
    fn conclude(mut self, steps: &[Step]) -> Result<(Vec<Change>, Vec<PathBuf>), Error> {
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
