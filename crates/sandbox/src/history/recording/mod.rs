//! Recording a step as it happens, at the cost of what it changes.
//!
//! The step claims a path just before it changes it, and what stands there is copied at that moment. Once the change
//! is over, what stands there is copied again. Whatever happens to the path after that is someone else's doing.

mod settle;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use super::History;
use super::content::{Content, Stamp, Why};
use super::git::Role;
use super::reader::{Found, Reader};
use super::record::{self, Entry};
use super::scope::Standing;
use super::step::{Doubt, Kind, Origin, Step};
use crate::error::Doing;
use crate::{Error, platform};

/// How much a step stores before it sees to the history's size.
const UNCOUNTED_BYTES: u64 = 16 << 20;

/// What a step is about to do to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Write to the file, or make it.
    Write,
    /// Change only its mode, or make a folder.
    Touch,
    /// Remove or replace it, with all that is in it.
    Replace,
    /// Move it to a place where it is still [kept](Recording::is_kept).
    Move,
}

/// A step that is being recorded. If it is dropped before it has [ended](Recording::end), it counts as cut off.
pub struct Recording {
    history: History,
    origin: Origin,
    reader: Reader,
    /// Its number and its file, from the first claim on. The file is locked for as long as the step is live.
    record: Option<(u64, File)>,
    paths: HashMap<PathBuf, Followed>,
    /// The paths whose change is not on record yet.
    unsettled: BTreeSet<PathBuf>,
    /// The replaced paths under which more may have appeared, each with the time of its claim.
    trees: Vec<(PathBuf, SystemTime)>,
    /// The workspace's files that have more than one name, once they have been looked for.
    names: Option<Vec<((u64, u64), PathBuf)>>,
    /// How many bytes it may still copy of what it finds, and of what it leaves.
    room: [u64; 2],
    /// Why any of its changes may be someone else's.
    doubt: Option<Doubt>,
    explains: Option<Explains>,
    /// Whether the command is being concluded, so that no claim is still waiting to be acted on.
    has_ended: bool,
}

/// Says of a file's text before and after whether the step accounts for the difference.
type Explains = Box<dyn Fn(&str, &str) -> bool + Send>;

struct Followed {
    phase: Phase,
    /// When the path was claimed, or when the change was seen to be over.
    stamp: Option<Stamp>,
    /// What the record last says stands there.
    content: Option<Content>,
    claimed: Instant,
    copied: Option<Instant>,
    /// Whether it has only been written to, which leaves it the same file.
    is_in_place: bool,
    /// Whether nothing stood there when the step began.
    is_new: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Claimed,
    /// The change was over at this time, and the result has yet to be copied.
    Changed(SystemTime, Option<Doubt>),
    Recorded,
}

impl Recording {
    pub(super) fn new(history: &History, origin: Origin) -> Self {
        let (paths, unsettled, trees, names) = Default::default();
        let is_whole = origin.kind == Kind::Unwatched;
        let room =
            [if is_whole { history.room.all } else { history.room.all / 2 }, history.room.all / 4];
        let (history, reader) = (history.clone(), Reader::new(history));
        let doubt = is_whole.then_some(Doubt::Unwatched);
        Self {
            history,
            origin,
            reader,
            record: None,
            paths,
            unsettled,
            trees,
            names,
            room,
            doubt,
            explains: None,
            has_ended: false,
        }
    }

    /// Takes up a step that another process began.
    pub(super) fn resume(history: &History, step: Step, file: File) -> Self {
        let mut recording = Self::new(history, step.origin);
        recording.record = Some((step.id, file));
        for (path, (content, _)) in step.open {
            recording.reader.uncopied.extend(content.as_ref().and_then(Content::uncopied_file));
            recording.follow(history.locate(&path), None, content, false);
        }
        recording.trees =
            step.open_trees.iter().map(|(it, time)| (history.locate(it), *time)).collect();
        recording
    }

    /// Its number, once it has claimed something.
    pub fn id(&self) -> Option<u64> {
        self.record.as_ref().map(|(id, _)| *id)
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Whether a change to `path` is recorded.
    pub fn is_kept(&mut self, path: &Path) -> bool {
        let is_folder = path.symlink_metadata().map_or(true, |it| it.is_dir());
        matches!(self.reader.scope.standing(path, is_folder), Standing::Kept(role) if role != Role::Store)
    }

    /// Whether the file at `from` may get the second name `to`. It may not if it could then change with no claim.
    pub fn may_link(&mut self, from: &Path, to: &Path) -> bool {
        self.names = None;
        let is_new = self.paths.get(from).is_some_and(|it| it.is_new) || !from.exists();
        is_new
            || self.is_kept(to)
            || !matches!(self.reader.scope.standing(from, false), Standing::Kept(_))
    }

    /// Saves what stands at `path`, which has no link in it. After an error the change must not happen. `may_lose` says
    /// of a path whether a person has agreed that it may change with no copy.
    pub fn claim(
        &mut self,
        path: &Path,
        claim: Claim,
        may_lose: &dyn Fn(&Path) -> bool,
    ) -> Result<(), Error> {
        self.reader.scope.expect_change(path);
        let is_tree = matches!(claim, Claim::Replace | Claim::Move);
        let mut found = if is_tree { self.walk(path) } else { self.reader.walk(path, |_| false) };
        match found.first() {
            None => return Ok(()),
            Some(top) if top.standing == Standing::Rebuilt => {
                let entries = if is_tree { self.disown_rebuilt() } else { Vec::new() };
                return self.append(&entries);
            }
            Some(_) => {}
        }
        if claim == Claim::Write {
            let others = self.other_names(&found[0]);
            found.extend(others.iter().map(|it| self.reader.find(it)));
        }
        // If there is no room for all, the largest go without a copy.
        found.sort_by_key(Found::size);
        // No copy is dropped between its making and the entry that names it.
        let lock = self.history.lock_shared()?;
        self.look_into_trees(|_, top, _| top.starts_with(path) || path.starts_with(top))?;
        let (time, mut entries) = (SystemTime::now(), Vec::new());
        let mut claimed = Vec::new();
        let saved = found.into_iter().try_for_each(|found| {
            // Of what git only adds to, only a deletion is recorded.
            if found.standing != Standing::Kept(Role::Store)
                || (is_tree && found.metadata.is_some())
            {
                let may_lose = matches!(claim, Claim::Touch | Claim::Move) || may_lose(&found.path);
                claimed
                    .push((self.save_before(&found, (path, time), may_lose, &mut entries)?, found));
            }
            Ok(())
        });
        // Nothing can appear under a file.
        if is_tree && saved.is_ok() && !claimed.is_empty() && !path.is_file() {
            entries.push(Entry::Tree { path: self.history.relative(path), time: Some(time) });
            self.trees.push((path.to_owned(), time));
        }
        self.append(&entries)?;
        for (content, found) in claimed {
            self.follow(found.path.clone(), found.stamp(), content, claim == Claim::Write);
        }
        drop(lock);
        if self.reader.stored > UNCOUNTED_BYTES {
            self.history.count(std::mem::take(&mut self.reader.stored))?;
        }
        saved
    }

    /// The other names that a file has in the workspace. Few files have any, so the search is seldom made.
    fn other_names(&mut self, file: &Found) -> Vec<PathBuf> {
        let shared = |it: &Found| {
            it.metadata
                .as_ref()
                .filter(|it| it.is_file() && platform::names(it) > 1)
                .map(platform::identity)
        };
        let Some(identity) = shared(file) else { return Vec::new() };
        let (reader, root) = (&mut self.reader, &self.history.workspace.path);
        let names = self.names.get_or_insert_with(|| {
            let all = reader.walk(root, |it| !it.path.ends_with(".git"));
            all.into_iter().filter_map(|it| Some((shared(&it)?, it.path))).collect()
        });
        names
            .iter()
            .filter(|it| it.0 == identity && it.1 != file.path)
            .map(|it| it.1.clone())
            .collect()
    }

    /// A snapshot leaves git's objects out: they are many, and git does not change them.
    fn walk(&mut self, top: &Path) -> Vec<Found> {
        let is_objects =
            |it: &Found| it.standing == Standing::Kept(Role::Store) && it.path.ends_with("objects");
        self.reader.walk(top, |it| self.origin.kind != Kind::Unwatched || !is_objects(it))
    }

    /// What stood at a path when the step's change to it began. It is added to `entries`, unless it is on record.
    fn save_before(
        &mut self,
        found: &Found,
        (top, time): (&Path, SystemTime),
        may_lose: bool,
        entries: &mut Vec<Entry>,
    ) -> Result<Option<Content>, Error> {
        if !may_lose && self.reader.why_uncopied(found) == Some(Why::NotKept) {
            return Err(self.too_large(found, top));
        }
        // A packed ref has no stamp of its own.
        let is_same = |it: &Followed| {
            it.stamp == found.stamp() && found.standing != Standing::Kept(Role::Ref)
        };
        let content = match self.paths.get(&found.path) {
            Some(it) if it.phase == Phase::Recorded && is_same(it) => it.content.clone(),
            Some(it) if it.phase == Phase::Claimed || is_same(it) => return Ok(it.content.clone()),
            _ => {
                self.settle_path(&found.path, true, entries);
                self.copy_before(found, top, may_lose)?
            }
        };
        entries.push(Entry::Before {
            path: self.history.relative(&found.path),
            content: content.clone(),
            time,
        });
        Ok(content)
    }

    fn follow(
        &mut self,
        path: PathBuf,
        stamp: Option<Stamp>,
        content: Option<Content>,
        is_write: bool,
    ) {
        let earlier = self.paths.get(&path);
        let followed = Followed {
            phase: Phase::Claimed,
            claimed: Instant::now(),
            copied: earlier.and_then(|it| it.copied),
            is_in_place: is_write
                && earlier.is_none_or(|it| it.phase != Phase::Claimed || it.is_in_place),
            is_new: earlier.map_or(content.is_none(), |it| it.is_new),
            stamp,
            content,
        };
        self.paths.insert(path.clone(), followed);
        self.unsettled.insert(path);
    }

    fn copy_before(
        &mut self,
        found: &Found,
        top: &Path,
        may_lose: bool,
    ) -> Result<Option<Content>, Error> {
        let limit = self.history.room.file.min(self.room[0]);
        let content = match (self.reader.read(found, limit), &found.metadata) {
            (Err(_), Some(metadata)) if may_lose => Some(Content::uncopied(metadata, Why::NotKept)),
            (content, _) => content.at("save a copy of", &found.path)?,
        };
        match content.as_ref().and_then(Content::uncopied_file) {
            Some((_, Why::NotKept)) if !may_lose => return Err(self.too_large(found, top)),
            Some((file, why)) => _ = self.reader.uncopied.insert(file, why),
            None => self.room[0] = self.room[0].saturating_sub(found.size()),
        }
        Ok(content)
    }

    /// Names the one file that is too large, or else the folder in which there is too much.
    fn too_large(&self, found: &Found, top: &Path) -> Error {
        let workspace = &self.history.workspace.path;
        let below = top.ancestors().find(|it| it.parent() == Some(workspace)).unwrap_or(top);
        let is_alone = found.size() > self.history.room.file || found.size() <= self.room[0];
        Error::TooLarge(if is_alone { found.path.clone() } else { below.to_owned() })
    }

    /// The files that it found too large to copy.
    pub fn too_large_files(&self) -> Vec<PathBuf> {
        let is_large = |it: &Followed| {
            it.content
                .as_ref()
                .and_then(Content::uncopied_file)
                .is_some_and(|it| it.1 == Why::NotKept)
        };
        self.paths.iter().filter(|(_, it)| is_large(it)).map(|(path, _)| path.clone()).collect()
    }

    /// Tells it of a secret file or folder whose name does not give it away.
    pub fn note_secret(&mut self, path: &Path) {
        self.reader.note_secret(path);
    }

    /// Marks the changes that are not on record yet as ones that may be someone else's.
    pub(super) fn doubt_all(&mut self, doubt: Doubt) {
        self.doubt.get_or_insert(doubt);
    }

    /// Marks a change to a text file so, unless the step `explains` how the text before became the text after.
    pub fn doubt_unless(&mut self, explains: impl Fn(&str, &str) -> bool + Send + 'static) {
        self.explains = Some(Box::new(explains));
    }

    /// The room that its copies have taken, and that the history has not been told of.
    pub(super) fn uncounted(&self) -> u64 {
        self.reader.stored
    }

    fn append(&mut self, entries: &[Entry]) -> Result<(), Error> {
        if self.record.is_none() && !entries.is_empty() {
            self.record = Some(self.history.create(&[Entry::Begin(self.origin.clone())])?);
        }
        let appended = self.record.iter().try_for_each(|(_, file)| record::append(file, entries));
        appended.at("record a step in", &self.history.folder)
    }
}
