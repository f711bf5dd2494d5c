//! Keeping a history within its size. The oldest steps go first, with the copies that only they needed.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::time::{Duration, SystemTime};

use super::content::Content;
use super::step::Origin;
use super::{History, Span, encode, read_whole, write_whole};
use crate::Error;
use crate::error::Doing;

/// More would make every list and every undo slow.
const MAX_STEPS: usize = 2_000;
/// A session that has had no prompt for this long is over.
const TURN_LASTS: Duration = Duration::from_secs(30 * 24 * 3_600);

/// The sessions that have lost steps and still have others, each with the time of the last turn that lost one.
type Dropped = Vec<(String, Option<SystemTime>)>;

impl History {
    /// Notes that copies have taken `bytes` more, and drops the oldest steps if the history has grown too large.
    ///
    /// The file `size` is a list of such numbers, so that no step has to measure the whole.
    pub(super) fn count(&self, bytes: u64) -> Result<(), Error> {
        let path = self.folder.join("size");
        self.lock_file("size")?.write_all(&bytes.to_le_bytes()).at("write", &path)?;
        let list = fs::read(&path).at("read", &path)?;
        let numbers = list.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it));
        match numbers.len() > MAX_STEPS / 4 || numbers.fold(0, u64::saturating_add) > self.room.all
        {
            true => self.prune(),
            false => Ok(()),
        }
    }

    fn prune(&self) -> Result<(), Error> {
        let _lock = self.lock("lock")?;
        // The last snapshot is kept beside the steps, or the next would have to copy everything again.
        let snapshot: HashSet<_> =
            self.saved_known().values().filter_map(|it| it.1.digest()).collect();
        let (mut needed, mut size, mut is_full) = (snapshot, 0, false);
        let (mut sessions, mut dropped) = (HashSet::new(), self.dropped());
        for (rank, id) in self.ids()?.into_iter().rev().enumerate() {
            let step = self.record(id).ok();
            let digests = step.iter().flat_map(|it| it.contents()).filter_map(Content::digest);
            let digests: HashSet<_> = digests.filter(|it| !needed.contains(it)).collect();
            let own = digests.iter().map(|it| self.copies.size_on_disk(it)).sum::<u64>()
                + self.record_path(id).metadata().map_or(0, |it| it.len());
            // A quarter is left free, so that this is seldom needed.
            is_full |= rank > 0 && (size + own > self.room.all / 4 * 3 || rank >= MAX_STEPS);
            let origin = step.as_ref().map(|it| &it.origin);
            if is_full && !step.as_ref().is_some_and(|it| it.is_live) {
                dropped.extend(origin.and_then(|it| {
                    Some((it.session.clone()?, it.turn.as_ref().map(|it| it.time)))
                }));
                self.forget(id);
            } else {
                sessions.extend(origin.and_then(|it| it.session.clone()));
                needed.extend(digests);
                size += own;
            }
        }
        dropped.retain(|(session, _)| sessions.contains(session));
        dropped.sort_by(|a, b| b.cmp(a));
        dropped.dedup_by(|a, b| a.0 == b.0);
        self.copies.retain(&needed)?;
        write_whole(&self.folder.join("dropped"), &encode(&dropped))?;
        for note in ["turns", "open"]
            .iter()
            .flat_map(|it| fs::read_dir(self.folder.join(it)))
            .flatten()
            .flatten()
        {
            if note
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|it| it + TURN_LASTS < SystemTime::now())
            {
                let _ = fs::remove_file(note.path());
            }
        }
        write_whole(&self.folder.join("size"), &size.to_le_bytes())
    }

    fn dropped(&self) -> Dropped {
        read_whole(&self.folder.join("dropped")).unwrap_or_default()
    }

    /// Whether steps have been dropped from the turn or the session of a step.
    pub(super) fn has_dropped(&self, origin: &Origin, span: Span) -> bool {
        self.dropped().iter().any(|(session, turn)| {
            origin.session.as_ref() == Some(session)
                && (span == Span::Session || origin.turn.as_ref().map(|it| it.time) <= *turn)
        })
    }
}
