//! Noticing that the store is no longer the one that was here, so that no call runs without its
//! policies, kill switches and budgets.
//!
//! The store is compared with its [marks](super::marks) when it is opened, and again whenever its
//! [`Stamp`] changes. This catches accidents and crude swaps. Whoever can rewrite the marks as well
//! can pass it, except in a process that is already running.

use std::sync::LazyLock;

use super::marks::{Marks, Seen, Slot};
use super::sql::{Access, Database, Stamp};
use super::{Head, Txn};
use crate::digest::{Key, hex};
use crate::{Error, Result};

/// Empty where the system does not tell. Only synced commits count there.
static BOOT: LazyLock<String> = LazyLock::new(|| {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
});

/// What has become of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Loss {
    #[error("has been deleted")]
    Deleted,
    #[error("has been emptied")]
    Emptied,
    #[error("is damaged")]
    Damaged,
    #[error("has been swapped for another")]
    Swapped,
    #[error("lacks its latest records, as an older copy would")]
    Older,
    #[error("has been overwritten, and the `parchin.db-wal` beside it belongs to the earlier file")]
    Mixed,
    #[error("is not the PostgreSQL database that was used with this folder; see `store.url`")]
    Unnamed,
    #[error("has been replaced since this process opened it")]
    Replaced,
}

impl Loss {
    /// The error for a store at `place`.
    pub(super) fn at(self, place: impl std::fmt::Display) -> Error {
        Error::StoreLost { place: place.to_string(), loss: self }
    }
}

/// What one process knows of the store that it has open.
pub(super) struct Continuity {
    marks: Marks,
    /// For errors.
    place: String,
    /// The store as this process last saw it, and the same head as a value.
    last: Seen,
    head: Head,
    /// The stamp under which the store last passed.
    checked: Option<Stamp>,
}

impl Continuity {
    /// `database` is as in [`Seen`].
    pub fn new(marks: Marks, place: String, database: String) -> Self {
        let last = Seen { database, ..Seen::default() };
        Self { marks, place, last, head: Head::default(), checked: None }
    }

    pub fn outside_mark(&self) -> Option<&std::path::Path> {
        self.marks.outside()
    }

    /// Whether the store has to be checked before it is used.
    pub fn is_due(&self, stamp: Stamp) -> bool {
        self.checked != Some(stamp)
    }

    /// Fails unless the store is the one that the marks and this process know. Returns its key.
    pub fn check(&mut self, database: &mut dyn Database) -> Result<Key> {
        self.checked = None;
        let key = self.compare(database);
        database.trust(key.is_ok());
        key
    }

    /// Fails if the log, whose last record is `seq`, has lost records that this process has seen.
    pub fn check_length(&mut self, seq: i64) -> Result<()> {
        if seq < self.head.seq {
            self.checked = None;
            return Err(Loss::Older.at(&self.place));
        }
        Ok(())
    }

    /// Notes a commit that has taken the log to `head`.
    pub fn advance(&mut self, head: Head, at: i64, slot: Slot) {
        (self.head, self.last.head, self.last.at) = (head, head.to_string(), at);
        self.last.during.clone_from(&BOOT);
        self.marks.write(slot, &self.last);
    }

    fn is_remote(&self) -> bool {
        !self.last.database.is_empty()
    }

    fn compare(&mut self, database: &mut dyn Database) -> Result<Key> {
        // A mark is written after its commit, so a view that is taken later has all that it names.
        let mut marks = self.marks.read();
        let now = database.begin(Access::Read).inspect_err(|_| database.roll_back())?;
        let txn = Txn::new(database, now.unwrap_or_else(jiff::Timestamp::now));
        let key = Key(txn.meta("key")?.ok_or(Error::NoKey)?);
        let (store, head) = (name_of(&key), txn.head()?);
        let lost = |loss: Loss| Err(loss.at(&self.place));

        // Each replica has marks of its own, so a person's word reaches them through the database.
        let accepted = if self.is_remote() { txn.meta("accepted")? } else { None };
        let is_overruled = |seen: &Seen| accepted.map(i64::from_le_bytes) > Some(seen.at);
        // To name another database is to choose it.
        marks.retain(|(_, seen)| seen.database == self.last.database && !is_overruled(seen));
        let heads = |wanted: Slot| {
            let counts = move |seen: &Seen| {
                wanted != Slot::Written || (!seen.during.is_empty() && seen.during == *BOOT)
            };
            let lines = marks.iter().filter(move |(slot, seen)| *slot == wanted && counts(seen));
            lines.filter_map(|(_, seen)| seen.head.parse::<Head>().ok())
        };
        if marks.iter().any(|(_, seen)| seen.store != store) {
            return lost(Loss::Swapped);
        }
        let latest = heads(Slot::Synced).chain(heads(Slot::Written)).max_by_key(|it| it.seq);
        if !latest.map_or(Ok(true), |latest| txn.has_passed(latest, head))? {
            return lost(Loss::Older);
        }
        let is_same = self.last.store == store
            && (is_overruled(&self.last) || txn.has_passed(self.head, head)?);
        if !is_same && !self.last.store.is_empty() {
            return lost(Loss::Replaced);
        }

        // A write-ahead log can hide that the file under it has been overwritten.
        let stamp = txn.database.stamp();
        let during = format!("{stamp:?}");
        let is_known = marks.iter().any(|(slot, it)| *slot == Slot::File && it.during == during);
        let alone = if is_known { None } else { txn.database.file_alone() };
        if let Some((own_key, synced)) = alone
            && (own_key != key.0 || heads(Slot::File).any(|earlier| synced.seq < earlier.seq))
        {
            return lost(Loss::Mixed);
        }

        let database = self.last.database.clone();
        let last = Seen { database, store, at: txn.millis(), ..Seen::default() };
        let line = |head: Head, during: &str| Seen {
            head: head.to_string(),
            during: during.into(),
            ..last.clone()
        };
        if heads(Slot::Synced).count() < self.marks.open() {
            let best = |slot| heads(slot).max_by_key(|it| it.seq).unwrap_or_default();
            let synced = if self.is_remote() { head } else { best(Slot::Synced) };
            self.marks.write(Slot::Synced, &line(synced, ""));
            self.marks.write(Slot::Written, &line(head, &BOOT));
            self.marks.write(Slot::File, &line(best(Slot::File), ""));
        }
        if let Some((_, synced)) = alone {
            self.marks.write(Slot::File, &line(synced, &during));
        }
        (self.last, self.head, self.checked) = (line(head, ""), head, Some(stamp));
        Ok(key)
    }
}

impl Txn<'_> {
    fn meta<const N: usize>(&self, name: &str) -> Result<Option<[u8; N]>> {
        self.one("SELECT value FROM meta WHERE name = ?1", [name], |row| row.get(0))
    }

    pub(super) fn set_meta(&self, name: &str, value: &[u8]) -> Result<()> {
        let sql = "INSERT INTO meta VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
        self.execute(sql, super::params![name, value.to_vec()]).map(drop)
    }

    /// Whether the log, which ends at `head`, once ended at `earlier`. A pruned record counts.
    fn has_passed(&self, earlier: Head, head: Head) -> Result<bool> {
        if earlier.seq >= head.seq {
            return Ok(earlier == head);
        }
        let sql = "SELECT hash FROM records WHERE seq = ?1";
        let hash: Option<[u8; 32]> = self.one(sql, [earlier.seq], |row| row.get(0))?;
        Ok(hash.is_none_or(|hash| hash == earlier.hash))
    }
}

fn name_of(key: &Key) -> String {
    hex(&key.digest("store"))
}
