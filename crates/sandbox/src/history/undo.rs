//! Taking steps back.
//!
//! Nothing is written until every path has been checked. The undo is then recorded as a step, with copies of what it
//! replaces, and only then carried out. One that is cut off is finished by the next.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::content::{Change, Content};
use super::plan::Plan;
use super::record::{self, Entry};
use super::step::{self, Doubt, Edit, Kind, Origin, State, Step, Undoing};
use super::{History, Selection, Span, restore};
use crate::Error;
use crate::error::Doing;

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
