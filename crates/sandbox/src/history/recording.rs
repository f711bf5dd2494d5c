//! Recording a step as it happens, at the cost of what it changes.
//!
//! The step claims a path just before it changes it, and what stands there is copied at that moment. Once the change
//! is over, what stands there is copied again. Whatever happens to the path after that is someone else's doing.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::History;
use super::content::{Change, Content, Stamp, Why};
use super::git::{self, InGit, Role};
use super::reader::{Found, Reader};
use super::record::{self, Entry};
use super::scope::Standing;
use super::step::{Doubt, Kind, Origin, Step};
use crate::error::Doing;
use crate::{Error, platform};

/// A claim that has changed nothing for this long is not going to.
const LAPSES: Duration = Duration::from_millis(500);
/// A file that keeps changing is copied at most this often.
const RESTS: Duration = Duration::from_secs(1);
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

    /// Claims what has appeared under those of the replaced paths that are `due`.
    fn look_into_trees(
        &mut self,
        is_due: impl Fn(&Self, &Path, SystemTime) -> bool,
    ) -> Result<(), Error> {
        let trees = std::mem::take(&mut self.trees).into_iter();
        let due: Vec<_>;
        (due, self.trees) = trees.partition(|(top, time)| is_due(self, top, *time));
        for (top, time) in due {
            let mut new = self.walk(&top);
            new.retain(|it| {
                let known = self.paths.get(&it.path);
                it.standing != Standing::Kept(Role::Store)
                    && known.is_none_or(|it| it.phase == Phase::Recorded && it.content.is_none())
            });
            let before = |it: &Found| Entry::Before {
                path: self.history.relative(&it.path),
                content: None,
                time,
            };
            let closed = Entry::Tree { path: self.history.relative(&top), time: None };
            self.append(&new.iter().map(before).chain([closed]).collect::<Vec<_>>())?;
            new.into_iter().for_each(|it| self.follow(it.path, None, None, false));
        }
        Ok(())
    }

    /// Takes off the record what the step has made in folders that have turned out to be caches.
    fn disown_rebuilt(&mut self) -> Vec<Entry> {
        let (time, mut entries) = (SystemTime::now(), Vec::new());
        let reader = &mut self.reader;
        let mut is_rebuilt = |path: &Path| {
            let found = reader.find(path);
            // One that was moved there is to be moved back.
            !matches!(found.standing, Standing::Kept(_)) && !reader.is_known_uncopied(&found)
        };
        for (path, Followed { phase, content, .. }) in
            self.paths.extract_if(|path, it| it.is_new && is_rebuilt(path))
        {
            self.unsettled.remove(&path);
            let path = self.history.relative(&path);
            entries.extend((phase == Phase::Recorded).then(|| Entry::Before {
                path: path.clone(),
                content,
                time,
            }));
            entries.push(Entry::After { path, content: None, time, doubt: None });
        }
        entries
    }

    /// Records the changes that are over. Call it often: until then, someone else's change to the same file would pass
    /// for the step's. Returns whether any change is still open.
    pub fn settle(&mut self) -> Result<bool, Error> {
        self.settle_all(false).map(|()| !self.unsettled.is_empty())
    }

    /// Another step is about to change `path`, so this one's change to it is recorded now, if it is over.
    pub fn give_way(&mut self, path: &Path) -> Result<(), Error> {
        let is_concerned = |it: &PathBuf| it.starts_with(path) || path.starts_with(it);
        match self.unsettled.iter().any(is_concerned) {
            true => self.settle_all(true),
            false => Ok(()),
        }
    }

    fn settle_all(&mut self, is_urgent: bool) -> Result<(), Error> {
        if self.unsettled.is_empty() && self.trees.is_empty() {
            return Ok(());
        }
        let _lock = self.history.lock_shared()?;
        // A move that has only just been allowed may not have happened yet.
        self.look_into_trees(|this, top, time| {
            let now = top.symlink_metadata().ok().map(|it| platform::identity(&it));
            this.has_ended
                || this.paths.get(top).is_some_and(|it| it.stamp.map(|it| it.0) != now)
                || time.elapsed().is_ok_and(|age| age > LAPSES)
        })?;
        let mut entries = Vec::new();
        for path in self.unsettled.clone() {
            let is_tree = self.trees.iter().any(|(top, _)| path.starts_with(top));
            if !is_tree && self.is_over(&path) {
                self.settle_path(&path, is_urgent, &mut entries);
            }
        }
        self.append(&entries)
    }

    /// Whether the step has finished changing `path`, or is not going to change it.
    fn is_over(&self, path: &Path) -> bool {
        let Some(followed) = self.paths.get(path).filter(|it| it.phase == Phase::Claimed) else {
            return true;
        };
        let metadata = path.symlink_metadata().ok();
        let is_same = Found { path: path.into(), metadata, standing: Standing::Skipped }.stamp()
            == followed.stamp;
        let is_watched = self.origin.kind == Kind::Watched;
        let is_open = || {
            is_watched
                && path.is_file()
                && platform::is_being_written(path).unwrap_or(!self.has_ended)
        };
        (self.has_ended || !is_same || followed.claimed.elapsed() > LAPSES) && !is_open()
    }

    /// Notes that the change to `path` is over. Unless that `is_urgent`, the copy may wait.
    fn settle_path(&mut self, path: &Path, is_urgent: bool, entries: &mut Vec<Entry>) {
        let found = self.reader.find(path);
        let Some(followed) = self.paths.get_mut(path) else { return };
        if followed.phase == Phase::Claimed {
            let identities = followed.stamp.zip(found.stamp()).map(|(old, new)| (old.0, new.0));
            let is_replaced =
                followed.is_in_place && identities.is_some_and(|(old, new)| old != new);
            let doubt = self.doubt.or(is_replaced.then_some(Doubt::Shared));
            (followed.phase, followed.stamp) =
                (Phase::Changed(SystemTime::now(), doubt), found.stamp());
        }
        let is_resting = followed.copied.is_some_and(|at| at.elapsed() < RESTS);
        let Phase::Changed(time, doubt) = followed.phase else { return };
        if is_resting && !is_urgent {
            return;
        }
        // A file of the same size may well be the same, and then takes no room.
        let earlier = followed.content.as_ref().and_then(Content::digest);
        let is_same_size =
            earlier.and_then(|it| self.history.copies.size(&it)) == Some(found.size());
        let limit = if is_same_size { u64::MAX } else { self.history.room.file.min(self.room[1]) };
        let stored = self.reader.stored;
        let content = match (found.standing, &found.metadata) {
            _ if found.stamp() != followed.stamp => Some(Content::UNSEEN),
            (Standing::Kept(Role::Store), Some(_)) => followed.content.clone(),
            (_, metadata) => self.reader.read(&found, limit).unwrap_or_else(|_| {
                metadata.as_ref().map(|it| Content::uncopied(it, Why::NotKept))
            }),
        };
        self.room[1] = self.room[1].saturating_sub(self.reader.stored - stored);
        let is_unexplained = self.explains.as_ref().is_some_and(|explains| {
            let (before, after) = (followed.content.clone(), content.clone());
            let texts = self.history.texts(&Change { path: path.into(), before, after });
            texts.is_ok_and(|[before, after]| !explains(&before, &after))
        });
        let doubt = doubt.or(is_unexplained.then_some(Doubt::Shared));
        if !is_same_index(&self.history, path, [&followed.content, &content]) {
            followed.content = content;
        }
        (followed.phase, followed.copied) = (Phase::Recorded, Some(Instant::now()));
        let (content, relative) = (followed.content.clone(), self.history.relative(path));
        entries.push(Entry::After { path: relative, content, time, doubt });
        self.unsettled.remove(path);
    }

    /// The command has ended. Returns the step, if it has changed anything. Its jobs may go on claiming.
    pub fn end(&mut self) -> Result<Option<Step>, Error> {
        Ok(self.conclude()?.filter(|step| !step.edits.is_empty()))
    }

    /// The command has ended, and so have its jobs. A step that has changed nothing is not kept.
    pub fn finish(mut self) -> Result<Option<Step>, Error> {
        let Some(step) = self.conclude()? else { return Ok(None) };
        if self.origin.kind == Kind::Unwatched {
            self.history.save_known()?;
        }
        match step.edits.is_empty() && step.open.is_empty() {
            true => self.history.forget(step.id),
            // This only shortens the record, so the longer one does as well.
            false => _ = self.history.save(&step),
        }
        Ok(Some(step).filter(|step| !step.edits.is_empty()))
    }

    fn conclude(&mut self) -> Result<Option<Step>, Error> {
        let Some(id) = self.id() else { return Ok(None) };
        let disowned = self.disown_rebuilt();
        self.append(&disowned)?;
        self.has_ended = true;
        let settled = self.settle_all(true);
        self.has_ended = false;
        settled.and_then(|()| self.append(&[Entry::End]))?;
        self.history.count(std::mem::take(&mut self.reader.stored))?;
        self.history.record(id).map(Some)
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

/// Whether both are git's index, with the same entries.
fn is_same_index(history: &History, path: &Path, contents: [&Option<Content>; 2]) -> bool {
    let [Some(Content::Index { digest: one, .. }), Some(Content::Index { digest: other, .. })] =
        contents
    else {
        return false;
    };
    let Some(place) = InGit::find(path, history.common_git.as_deref()) else { return false };
    let entries = |index| git::entries(place.folder, &history.copies, index).ok();
    one == other || entries(one).is_some_and(|it| Some(it) == entries(other))
}
