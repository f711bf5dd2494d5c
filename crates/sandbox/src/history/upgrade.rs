//! Turns the first format's runs into steps. Their copies stay where they are.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::time::SystemTime;

use serde::Deserialize;

use super::content::{Change, Content, Stamp};
use super::reader::Reader;
use super::step::{Kind, Origin, Step, Undoing};
use super::{History, numbered, read_whole, remove_tree, write_whole};
use crate::Error;
use crate::error::Doing;

#[derive(Deserialize)]
struct Run {
    _id: u64,
    label: String,
    time: SystemTime,
    state: State,
    changes: Vec<Change>,
    /// The paths that it deleted or moved, and that had no copy.
    lost: Vec<OsString>,
    /// Only in a run that never finished.
    before: Option<Snapshot>,
}

#[derive(Deserialize, PartialEq)]
enum State {
    Unfinished,
    Prepared,
    Applied,
    Undone,
    Undoing,
    /// Something else made its changes while a command was at work.
    Meanwhile,
}

#[derive(Deserialize)]
struct Snapshot {
    entries: BTreeMap<OsString, (Content, Option<Stamp>)>,
    _rules: BTreeMap<OsString, String>,
    /// The topmost paths that were there, but are not among the entries.
    left_out: BTreeSet<OsString>,
    /// Copies of ignored files.
    spares: BTreeMap<OsString, (Content, Option<Stamp>)>,
    _unsaved: BTreeSet<OsString>,
}

impl History {
    pub(super) fn upgrade(&self) -> Result<(), Error> {
        let runs = self.folder.join("runs");
        if !runs.exists() {
            return Ok(());
        }
        let _lock = self.lock("lock")?;
        for id in numbered(&runs).unwrap_or_default() {
            let path = runs.join(id.to_string());
            // A run that an earlier try has turned into a step is gone, so this number is not its own.
            let id = if self.record_path(id).exists() {
                self.ids()?.last().map_or(id, |it| it + 1)
            } else {
                id
            };
            match read_whole(&path) {
                Some(run) => self.save(&self.step_of(id, run))?,
                // It stays a damaged record, which no undo passes over.
                None => write_whole(&self.record_path(id), b"")?,
            }
            fs::remove_file(&path).at("remove", &path)?;
        }
        remove_tree(&runs);
        let _ = fs::remove_file(self.folder.join("index"));
        // The copies have not been measured yet.
        write_whole(&self.folder.join("size"), &u64::MAX.to_le_bytes())
    }

    fn step_of(
        &self,
        id: u64,
        Run { label, time, state, mut changes, lost, before, .. }: Run,
    ) -> Step {
        let undone = label.strip_prefix("undo ").and_then(|it| it.parse().ok());
        let kind = match undone.filter(|_| matches!(state, State::Undoing | State::Undone)) {
            Some(id) => Kind::Undo(Undoing { steps: vec![id], files: Vec::new(), keeps: false }),
            None if state == State::Prepared => Kind::Prepared,
            None if before.is_some() => Kind::Unwatched,
            None => Kind::Watched,
        };
        changes.extend(lost.into_iter().map(|path| Change {
            path,
            before: Some(Content::UNSEEN),
            after: None,
        }));
        let mut step = Step::new(id, Origin { time, ..Origin::new(&label, kind) }, changes);
        if state == State::Meanwhile {
            step.edits.iter_mut().for_each(|it| it.doubt = Some(super::Doubt::Shared));
        }
        if let Some(Snapshot { entries, left_out, spares, .. }) =
            before.filter(|_| state != State::Prepared)
        {
            // Whatever is there now, and was not then, may be its doing.
            let is_known = |path: &std::path::Path| left_out.contains(&self.relative(path));
            let found = Reader::new(self).walk(&self.workspace.path, |it| !is_known(&it.path));
            let new =
                found.iter().filter(|it| !is_known(&it.path) && it.path != self.workspace.path);
            step.open.extend(new.map(|it| (self.relative(&it.path), (None, time))));
            step.open.extend(
                entries.into_iter().chain(spares).map(|(path, it)| (path, (Some(it.0), time))),
            );
            step.has_ended = false;
        }
        step.tidy();
        step
    }
}
