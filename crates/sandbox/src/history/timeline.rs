//! All steps together: what those that are still open have changed, which are in effect, and which a person means.
//!
//! No record is changed when its step is undone. A change is in effect unless an undo that is itself in effect is
//! about it.

use std::path::PathBuf;
use std::time::SystemTime;

use super::History;
use super::content::{Change, Content};
use super::git::Role;
use super::reader::Reader;
use super::scope::Standing;
use super::step::{self, Doubt, Edit, Kind, Origin, State, Step, Undoing};
use crate::Error;

/// Some steps, or what they did to some files.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The step. With none, the latest that is in effect.
    pub step: Option<u64>,
    /// Which others go with it.
    pub span: Span,
    /// If there are any, only what is at or under these absolute paths.
    pub files: Vec<PathBuf>,
}

/// How far a selection reaches from its step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Span {
    /// That step alone.
    #[default]
    Step,
    /// All that followed the same prompt.
    Turn,
    /// All of the same session.
    Session,
}

impl Step {
    /// Whether something of it is left to take back, or may be.
    pub fn is_in_effect(&self) -> bool {
        self.state == State::Damaged || self.edits.iter().any(|edit| edit.is_in_effect)
    }
}

impl History {
    /// The steps that have changed something, newest first.
    pub fn steps(&self) -> Result<Vec<Step>, Error> {
        let read = |id| match self.record(id) {
            Err(Error::Damaged(_)) => Some(self.damaged(id)),
            step => step.ok(),
        };
        let mut steps: Vec<_> = self.ids()?.into_iter().rev().filter_map(read).collect();
        for at in 0..steps.len() {
            if !steps[at].open.is_empty() || !steps[at].open_trees.is_empty() {
                let edits = self.open_edits(&steps[at], &steps);
                steps[at].edits.extend(edits);
                steps[at].tidy();
            }
            if steps[at].origin.kind == Kind::Unwatched {
                let own = steps[at].edits.iter().filter(|edit| !is_explained(edit, &steps));
                steps[at].edits = own.cloned().collect();
            }
        }
        for at in 0..steps.len() {
            let (later, rest) = steps.split_at_mut(at);
            set_state(&mut rest[0], later);
        }
        steps.retain(|it| !it.edits.is_empty() || it.is_undo() || it.state == State::Damaged);
        Ok(steps)
    }

    fn damaged(&self, id: u64) -> Step {
        let time = self.record_path(id).metadata().and_then(|it| it.modified());
        let origin = Origin {
            time: time.unwrap_or(SystemTime::UNIX_EPOCH),
            ..Origin::new("", Kind::Watched)
        };
        Step { state: State::Damaged, ..Step::new(id, origin, Vec::new()) }
    }

    /// What has become of the paths that `step` never finished with, up to the next step that changed each.
    fn open_edits(&self, step: &Step, all: &[Step]) -> Vec<Edit> {
        let (mut reader, mut open) = (Reader::new(self), step.open.clone());
        reader.uncopied.extend(step.contents().filter_map(Content::uncopied_file));
        if step.origin.kind == Kind::Unwatched {
            self.load_known();
        }
        for (top, time) in &step.open_trees {
            let is_store = |standing| standing == Standing::Kept(Role::Store);
            for found in reader.walk(&self.locate(top), |it| !is_store(it.standing)) {
                if !is_store(found.standing) {
                    open.entry(self.relative(&found.path)).or_insert((None, *time));
                }
            }
        }
        let doubt = match step.origin.kind {
            Kind::Unwatched => Doubt::Unwatched,
            _ if step.is_live => Doubt::StillOpen,
            _ => Doubt::CutOff,
        };
        let edit = |(path, (before, from)): (std::ffi::OsString, (Option<Content>, SystemTime))| {
            let later = all
                .iter()
                .filter(|it| it.origin.kind != Kind::Prepared)
                .flat_map(|it| it.edits_of(&path));
            let (after, until) = match later.filter(|it| it.from > from).min_by_key(|it| it.from) {
                Some(next) => (next.change.before.clone(), next.from),
                None => {
                    let found = reader.find(&self.locate(&path));
                    let is_grown =
                        found.standing == Standing::Kept(Role::Store) && found.metadata.is_some();
                    let limit = self.room.file;
                    let now =
                        if is_grown { Ok(before.clone()) } else { reader.read(&found, limit) };
                    (now.unwrap_or(Some(Content::UNSEEN)), SystemTime::now())
                }
            };
            let change = Change { path, before, after };
            Edit { change, from, until, doubt: Some(doubt), is_in_effect: true }
        };
        open.into_iter().map(edit).collect()
    }

    /// The steps that `selection` means, newest first, and the undo that would be about them.
    pub(super) fn select<'a>(
        &self,
        steps: &'a [Step],
        selection: &Selection,
    ) -> Result<(Vec<&'a Step>, Undoing), Error> {
        let files = selection.files.iter().map(|file| self.relative(file)).collect();
        let mut undoing = Undoing { steps: Vec::new(), files, keeps: false };
        let is_left = |step: &Step| {
            let is_meant = |it: &Edit| it.is_in_effect && undoing.covers(it.change.path());
            step.state == State::Damaged || step.edits.iter().any(is_meant)
        };
        let named = match selection.step {
            Some(id) => steps
                .iter()
                .find(|it| it.id == id)
                .ok_or_else(|| format!("no step {id} is on record for")),
            None => steps.iter().find(|it| !it.is_undo() && is_left(it)).ok_or_else(|| {
                let what = if selection.files.is_empty() { "" } else { " in those files" };
                format!("no step is left to take back{what} in")
            }),
        };
        let named =
            named.map_err(|text| Error::History(format!("{text} {:?}", self.workspace.path)))?;
        let Origin { session, turn, .. } = &named.origin;
        let is_along = |it: &Step| match selection.span {
            _ if session.is_none() || it.origin.session != *session => false,
            Span::Step => false,
            Span::Turn => it.origin.turn == *turn,
            Span::Session => true,
        };
        let mut chosen: Vec<_> =
            steps.iter().filter(|it| it.id == named.id || is_along(it)).collect();
        if selection.span != Span::Step {
            // Nothing says whose a damaged record was, so one among or beside them may be of the same turn.
            let ids = chosen[chosen.len() - 1].id - 1..=chosen[0].id + 1;
            let is_near = |it: &&Step| {
                it.state == State::Damaged && ids.contains(&it.id) && it.id != named.id
            };
            chosen.extend(steps.iter().filter(is_near));
        }
        undoing.steps = chosen.iter().map(|it| it.id).collect();
        Ok((chosen, undoing))
    }

    /// What the steps of `session` have come to, without what was taken back.
    pub fn changes_of_session(&self, session: &str) -> Result<Vec<Change>, Error> {
        let mut steps = self.steps()?;
        steps.retain(|it| !it.is_undo() && it.origin.session.as_deref() == Some(session));
        // What a person has chosen to keep is no longer in effect for undo, but it is still there.
        let stays = steps.iter().flat_map(|step| {
            let is_whole = matches!(step.state, State::Kept | State::Applied);
            step.edits.iter().filter(move |edit| is_whole || edit.is_in_effect)
        });
        Ok(step::net(stays))
    }

    /// What the steps of `selection` come to. Of several steps, only what is in effect counts.
    pub fn changes(&self, selection: &Selection) -> Result<Vec<Change>, Error> {
        let steps = self.steps()?;
        let (chosen, undoing) = self.select(&steps, selection)?;
        if let Some(damaged) = chosen.iter().find(|it| it.state == State::Damaged) {
            return Err(Error::Damaged(damaged.id));
        }
        let edits =
            chosen.iter().flat_map(|it| &it.edits).filter(|it| undoing.covers(it.change.path()));
        Ok(step::net(edits.filter(|it| it.is_in_effect || selection.span == Span::Step)))
    }
}

/// Whether steps that said what they did account for all of an unwatched `edit`.
fn is_explained(edit: &Edit, steps: &[Step]) -> bool {
    let watched =
        steps.iter().filter(|it| !matches!(it.origin.kind, Kind::Unwatched | Kind::Prepared));
    let within = watched.flat_map(|it| it.edits_of(&edit.change.path));
    let mut within: Vec<_> =
        within.filter(|it| edit.from <= it.from && it.from <= edit.until).collect();
    within.sort_by_key(|it| it.from);
    let mut content = &edit.change.before;
    let follow = within
        .iter()
        .all(|it| *std::mem::replace(&mut content, &it.change.after) == it.change.before);
    follow && *content == edit.change.after
}

/// Works out what is in effect of `step`, given that this is known of the `later` steps.
fn set_state(step: &mut Step, later: &[Step]) {
    let undos = later.iter().filter_map(|it| match &it.origin.kind {
        Kind::Undo(undoing) if it.has_ended && undoing.steps.contains(&step.id) => {
            Some((it, undoing))
        }
        _ => None,
    });
    // An undo stays in effect for a path until one that is about it takes it back.
    let holds = |undo: &Step, path: &std::path::Path| stands(undo, path, later);
    let undos: Vec<_> = undos.collect();
    let is_kept = undos.iter().any(|(undo, undoing)| undoing.keeps && holds(undo, "".as_ref()));
    for edit in &mut step.edits {
        let path = edit.change.path();
        let is_about = |(undo, undoing): &(&Step, &Undoing)| {
            undoing.covers(path) && edit.from <= undo.origin.time && holds(undo, path)
        };
        edit.is_in_effect = step.origin.kind != Kind::Prepared && !undos.iter().any(is_about);
    }
    let left = step.edits.iter().filter(|it| it.is_in_effect).count();
    let is_over = match step.edits.is_empty() {
        true => {
            undos.iter().any(|(undo, undoing)| undoing.files.is_empty() && holds(undo, "".as_ref()))
        }
        false => left == 0,
    };
    step.state = match () {
        () if step.origin.kind == Kind::Prepared => State::Prepared,
        () if is_over && is_kept => State::Kept,
        () if is_over => State::Undone,
        () if step.state == State::Damaged => State::Damaged,
        () if !step.has_ended => State::Unfinished,
        () if step.is_undo() => State::Undoing,
        () if left < step.edits.len() && !is_kept => State::PartlyUndone,
        () => State::Applied,
    };
}

/// Whether `undo` is in effect for `path`: no other that is in effect there has taken it back.
fn stands(undo: &Step, path: &std::path::Path, steps: &[Step]) -> bool {
    !steps.iter().any(|other| match &other.origin.kind {
        Kind::Undo(undoing)
            if other.has_ended && other.id > undo.id && undoing.steps.contains(&undo.id) =>
        {
            undoing.covers(path) && stands(other, path, steps)
        }
        _ => false,
    })
}
