//! How far each follower of the log, such as a webhook or a collector of spans, has got.
//!
//! Every replica runs every follower, so they take turns: one at a time holds a lease on the
//! cursor. If that one dies, the lease lapses, and another repeats what it had not marked.

use super::{Durability, Store, params};
use crate::Result;
use crate::digest::Digest;

/// In milliseconds. Longer than a follower waits for one delivery.
const LEASE: i64 = 15_000;

/// The sole right to move a cursor. Dropping it gives that up.
pub struct Cursor {
    /// The last record that has been dealt with.
    pub after: i64,
    store: Store,
    follower: Digest,
    lease: i64,
}

#[doc(hidden)]
impl Store {
    /// Starts a new follower at the end of the log. One that is known keeps its place.
    pub fn add_follower(&self, follower: &str) -> Result<()> {
        self.write(Durability::Written, |txn| {
            let sql = "INSERT INTO cursors VALUES (?1, ?2, 0) ON CONFLICT DO NOTHING";
            txn.execute(sql, params![self.key.digest(follower), txn.head()?.seq]).map(drop)
        })
    }

    /// Whether a known follower has yet to deal with the record `seq`.
    pub fn is_behind(&self, follower: &str, seq: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM cursors WHERE collector = ?1 AND seq < ?2";
        Ok(self
            .read(|txn| txn.one(sql, params![self.key.digest(follower), seq], |_| Ok(())))?
            .is_some())
    }

    /// A known follower's cursor, unless another process has it.
    pub fn take_cursor(&self, follower: &str) -> Result<Option<Cursor>> {
        let sql = "UPDATE cursors SET lease = ?3 WHERE collector = ?1 AND lease <= ?2
                   RETURNING seq, lease";
        let taken = self.write(Durability::Written, |txn| {
            let params = params![self.key.digest(follower), txn.millis(), txn.millis() + LEASE];
            txn.one(sql, params, |row| Ok((row.get(0)?, row.get(1)?)))
        })?;
        let (store, follower) = (self.clone(), self.key.digest(follower));
        Ok(taken.map(|(after, lease)| Cursor { after, store, follower, lease }))
    }
}

impl Cursor {
    /// Notes that the records up to `seq` have been dealt with, and renews the lease. False if it
    /// had lapsed and another process has taken the cursor since: the rest is then left to that one.
    pub fn advance(&mut self, seq: i64) -> Result<bool> {
        let (is_ours, lease) = self.store.write(Durability::Written, |txn| {
            let sql = "UPDATE cursors SET seq = max(seq, ?2) WHERE collector = ?1";
            txn.execute(sql, params![self.follower, seq])?;
            let sql = "UPDATE cursors SET lease = ?3 WHERE collector = ?1 AND lease = ?2";
            let lease = txn.millis() + LEASE;
            Ok((txn.execute(sql, params![self.follower, self.lease, lease])? > 0, lease))
        })?;
        self.after = seq;
        if is_ours {
            self.lease = lease;
        }
        Ok(is_ours)
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        let sql = "UPDATE cursors SET lease = 0 WHERE collector = ?1 AND lease = ?2";
        let params = params![self.follower, self.lease];
        // If this fails, the lease lapses.
        let _ = self.store.write(Durability::Written, |txn| txn.execute(sql, params));
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_lapsed_holder_neither_takes_the_cursor_back_nor_frees_it() {
        let home = tempfile::tempdir().unwrap();
        let at = |millis| {
            let now = Timestamp::from_millisecond(millis).unwrap();
            Store::open(home.path()).unwrap().with_clock(move || now)
        };
        at(0).add_follower("hook").unwrap();
        let mut slow = at(0).take_cursor("hook").unwrap().unwrap();
        assert!(slow.advance(1).unwrap());
        let mut next = at(LEASE).take_cursor("hook").unwrap().unwrap();

        assert!(!slow.advance(2).unwrap());
        drop(slow);
        assert!(at(LEASE).take_cursor("hook").unwrap().is_none());

        assert!(next.advance(3).unwrap());
        drop(next);
        assert_eq!(at(LEASE).take_cursor("hook").unwrap().unwrap().after, 3);
    }
}
