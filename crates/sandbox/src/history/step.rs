//! A step: what one command, edit or undo did, as its record tells it.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::content::{Change, Content, Why};
use super::record::Entry;

/// One step of the agent's, or one undo.
#[derive(Clone)]
pub struct Step {
    /// Its number in this workspace, rising from 1.
    pub id: u64,
    /// Who made it, and when.
    pub origin: Origin,
    /// Where it stands.
    pub state: State,
    /// In the order in which they began, for each path.
    pub(super) edits: Vec<Edit>,
    /// The paths that it was still changing when its record ends, with what stood there and since when.
    pub(super) open: BTreeMap<OsString, (Option<Content>, SystemTime)>,
    /// The folders in which it may have made more.
    pub(super) open_trees: BTreeMap<OsString, SystemTime>,
    pub(super) has_ended: bool,
    /// Whether a process is still recording it.
    pub(super) is_live: bool,
}

/// Who made a step, and when.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    /// The command or the tool, without secrets.
    pub label: String,
    /// When it began.
    pub time: SystemTime,
    /// The agent's session, if it was one's.
    pub session: Option<String>,
    /// The prompt that led to it, if that is known.
    pub turn: Option<Turn>,
    pub(super) kind: Kind,
}

/// What a person asked for. All steps until the next prompt belong to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    /// When they asked.
    pub time: SystemTime,
    /// How the prompt began, without secrets.
    pub prompt: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    /// It said what it was about to change.
    Watched,
    /// It is known only by how the workspace differed afterwards.
    Unwatched,
    /// It ran on a copy.
    Prepared,
    Undo(Undoing),
}

/// What an undo was about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Undoing {
    pub steps: Vec<u64>,
    /// If there are any, it was about these paths alone.
    pub files: Vec<OsString>,
    /// Whether it left their changes as they were.
    pub keeps: bool,
}

/// Where a step stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It is still going, or it was cut off.
    Unfinished,
    /// It ran on a copy, and its changes have not been applied.
    Prepared,
    /// Its changes are in the workspace.
    Applied,
    /// Some of its changes were taken back.
    PartlyUndone,
    /// Its changes were taken back.
    Undone,
    /// A person has chosen to keep its changes.
    Kept,
    /// It is the undoing of other steps.
    Undoing,
    /// Its record cannot be read.
    Damaged,
}

/// One stretch of time in which a step changed one path.
#[derive(Clone, Debug)]
pub(super) struct Edit {
    pub change: Change,
    pub from: SystemTime,
    pub until: SystemTime,
    pub doubt: Option<Doubt>,
    /// Whether it has been neither taken back nor kept for good.
    pub is_in_effect: bool,
}

/// Why a change may be someone else's, in whole or in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doubt {
    /// It was made where parchin cannot see who writes.
    Unwatched,
    /// The step did not say that it had finished.
    CutOff,
    /// One of the step's jobs has the file open.
    StillOpen,
    /// Something else changed the file at the same time.
    Shared,
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Unwatched => "it ran where parchin cannot see who writes",
            Self::CutOff => "it was cut off, or its host never said whether it ran",
            Self::StillOpen => "a job that it started is still writing",
            Self::Shared => "something else wrote at the same time",
        })
    }
}

impl Origin {
    pub(super) fn new(label: &str, kind: Kind) -> Self {
        Self { label: label.into(), time: SystemTime::now(), session: None, turn: None, kind }
    }
}

impl Undoing {
    pub fn covers(&self, path: &Path) -> bool {
        self.files.is_empty() || self.files.iter().any(|file| path.starts_with(file))
    }
}

impl Edit {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.from < other.until && other.from < self.until
    }
}

impl Step {
    /// One that has ended, and made `changes` all at once.
    pub(super) fn new(id: u64, origin: Origin, changes: Vec<Change>) -> Self {
        let (from, until) = (origin.time, origin.time);
        let edit = |change| Edit { change, from, until, doubt: None, is_in_effect: true };
        let (edits, (open, open_trees)) =
            (changes.into_iter().map(edit).collect(), Default::default());
        let state = State::Applied;
        Self { id, origin, state, edits, open, open_trees, has_ended: true, is_live: false }
    }

    /// The step that a record tells of, unless the record has no beginning.
    pub(super) fn read(id: u64, entries: Vec<Entry>) -> Option<Self> {
        let mut entries = entries.into_iter();
        let Entry::Begin(origin) = entries.next()? else { return None };
        let mut step = Self { has_ended: false, ..Self::new(id, origin, Vec::new()) };
        for entry in entries {
            match entry {
                Entry::Begin(_) => return None,
                Entry::Before { path, content, time } => {
                    _ = step.open.insert(path, (content, time))
                }
                Entry::Tree { path, time: Some(time) } => _ = step.open_trees.insert(path, time),
                Entry::Tree { path, time: None } => _ = step.open_trees.remove(&path),
                Entry::After { path, content: after, time: until, doubt } => {
                    let (before, from) = step.open.remove(&path)?;
                    let change = Change { path, before, after };
                    step.edits.push(Edit { change, from, until, doubt, is_in_effect: true });
                }
                Entry::End => step.has_ended = true,
            }
        }
        step.tidy();
        Some(step)
    }

    /// The shortest record of it.
    pub(super) fn entries(&self) -> Vec<Entry> {
        let edits =
            self.edits.iter().cloned().flat_map(|Edit { change, from, until, doubt, .. }| {
                let Change { path, before, after } = change;
                [
                    Entry::Before { path: path.clone(), content: before, time: from },
                    Entry::After { path, content: after, time: until, doubt },
                ]
            });
        let open = self.open.clone().into_iter();
        let open = open.map(|(path, (content, time))| Entry::Before { path, content, time });
        let trees = self.open_trees.clone().into_iter();
        let trees = trees.map(|(path, time)| Entry::Tree { path, time: Some(time) });
        let begin = [Entry::Begin(self.origin.clone())].into_iter();
        begin
            .chain(edits)
            .chain(open)
            .chain(trees)
            .chain(self.has_ended.then_some(Entry::End))
            .collect()
    }

    /// Joins the edits of a path that follow on from each other, and drops those that come to nothing.
    pub(super) fn tidy(&mut self) {
        self.edits.sort_by(|a, b| (a.change.path(), a.from).cmp(&(b.change.path(), b.from)));
        self.edits.dedup_by(|later, earlier| {
            let follows = later.change.path == earlier.change.path
                && later.change.before == earlier.change.after
                && later.doubt == earlier.doubt;
            if follows {
                (earlier.change.after, earlier.until) = (later.change.after.take(), later.until);
            }
            follows
        });
        // A folder that a build makes again counts only where it was moved.
        let rebuilt = |content: &Option<Content>| {
            content.as_ref()?.uncopied_file().filter(|it| it.1 == Why::Rebuilt).map(|it| it.0)
        };
        let left: HashSet<_> =
            self.edits.iter().filter_map(|it| rebuilt(&it.change.before)).collect();
        let came: HashSet<_> =
            self.edits.iter().filter_map(|it| rebuilt(&it.change.after)).collect();
        for Edit { change, .. } in &mut self.edits {
            let is_moved =
                |content| rebuilt(content).map(|it| left.contains(&it) && came.contains(&it));
            if [&change.before, &change.after].map(is_moved).contains(&Some(false)) {
                change.after = change.before.clone();
            }
        }
        self.edits.retain(|it| it.change.before != it.change.after);
    }

    /// What it changed, in the order of the paths.
    pub fn changes(&self) -> Vec<Change> {
        net(&self.edits)
    }

    /// Why some of its changes may be someone else's, if they may.
    pub fn doubt(&self) -> Option<Doubt> {
        self.edits.iter().filter_map(|edit| edit.doubt).min()
    }

    /// Whether it is an undo, or the choice to keep a step.
    pub fn is_undo(&self) -> bool {
        matches!(self.origin.kind, Kind::Undo(_))
    }

    /// Names exactly its changes, so that an approval covers no others.
    pub fn digest(&self) -> String {
        let mut changes = self.changes();
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        blake3::hash(&postcard::to_stdvec(&changes).unwrap_or_default()).to_hex().to_string()
    }

    pub(super) fn edits_of(&self, path: &OsStr) -> &[Edit] {
        let start = self.edits.partition_point(|it| it.change.path() < Path::new(path));
        let count = self.edits[start..].iter().take_while(|it| it.change.path == path).count();
        &self.edits[start..start + count]
    }

    pub(super) fn contents(&self) -> impl Iterator<Item = &Content> {
        let open = self.open.values().filter_map(|it| it.0.as_ref());
        self.edits.iter().flat_map(|it| it.change.contents()).chain(open)
    }
}

/// What `edits` come to for each path.
pub(super) fn net<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Vec<Change> {
    let ends = by_path(edits).into_values().filter_map(|edits| {
        let after = edits.iter().max_by_key(|it| it.until)?.change.after.clone();
        Some(Change { after, ..edits.first()?.change.clone() })
    });
    ends.filter(|it| it.before != it.after).collect()
}

/// The edits of each path, in the order in which they began.
pub(super) fn by_path<'a>(
    edits: impl IntoIterator<Item = &'a Edit>,
) -> BTreeMap<&'a Path, Vec<&'a Edit>> {
    let mut paths: BTreeMap<_, Vec<_>> = BTreeMap::new();
    edits.into_iter().for_each(|edit| paths.entry(edit.change.path()).or_default().push(edit));
    paths.values_mut().for_each(|edits| edits.sort_by_key(|it| it.from));
    paths
}
