//! The second half of recording: finding out that a change is over, and copying what it has left.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::{Followed, Phase, Recording};
use crate::history::History;
use crate::history::content::{Change, Content, Why};
use crate::history::git::{self, InGit, Role};
use crate::history::reader::Found;
use crate::history::record::Entry;
use crate::history::scope::Standing;
use crate::history::step::{Doubt, Kind, Step};
use crate::{Error, platform};

/// A claim that has changed nothing for this long is not going to.
const LAPSES: Duration = Duration::from_millis(500);
/// A file that keeps changing is copied at most this often.
const RESTS: Duration = Duration::from_secs(1);

impl Recording {
    /// Claims what has appeared under those of the replaced paths that are `due`.
    pub(super) fn look_into_trees(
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
    pub(super) fn disown_rebuilt(&mut self) -> Vec<Entry> {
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
    pub(super) fn settle_path(&mut self, path: &Path, is_urgent: bool, entries: &mut Vec<Entry>) {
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
