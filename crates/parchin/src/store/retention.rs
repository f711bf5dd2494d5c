//! Pruning old records and idle sessions, so that what is left can still be verified.
//!
//! Only the oldest end of the log goes, and only once it has been checked, so pruning cannot wash
//! out tampering. It works in short transactions, between which calls go on. What a person has
//! set, such as policies, switches, pins and grants, stays until a person changes it.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{Durability, Store, Subject, Txn, postgres};
use crate::{Error, Result};

const RECORDS_AT_ONCE: i64 = 5_000;
const SESSIONS_AT_ONCE: i64 = 200;
/// Longer than a waiting writer sleeps between its tries for the lock.
const PAUSE: Duration = Duration::from_millis(110);

/// The tables with rows that belong to a session, and the column that names it.
const SESSION_TABLES: &[(&str, &str)] = &[
    ("approvals", "session"),
    ("audiences", "root"),
    ("destinations", "root"),
    ("calls", "session"),
    ("secrets", "session"),
    ("shown", "session"),
    ("sightings", "session"),
    ("tool_budgets", "session"),
    ("sessions", "id"),
];

/// Rows of other tables that are of no more use, as of the cutoff `?1`.
const OUTDATED: &[&str] = &[
    // A session that goes on keeps its totals, and needs no row of a call that is over.
    "DELETE FROM calls WHERE state IN (0, 1, 2) AND at < ?1",
    "DELETE FROM approvals WHERE expires < ?1",
    "DELETE FROM reported WHERE at < ?1",
    "DELETE FROM tokens WHERE expires < ?1",
];
/// Rows that nothing refers to any more.
const ORPHANED: &[&str] = &[
    "DELETE FROM step_ups WHERE call NOT IN (SELECT call FROM approvals)",
    "DELETE FROM named_policies WHERE digest NOT IN (
       SELECT named_policy FROM sessions WHERE named_policy IS NOT NULL)",
];
/// A call that is not over keeps its row for at least this long, since its result may yet come.
const GRACE_MILLIS: i64 = 24 * 60 * 60 * 1_000;

/// What pruning removed.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Pruning {
    /// Records of the log.
    pub records: i64,
    /// Sessions, with their budgets and labels.
    pub sessions: usize,
}

impl Store {
    /// Removes the records written before `cutoff`, and the sessions idle since then, and gives their
    /// space back to the system. `progress` is told how many records have gone.
    pub fn prune(
        &self,
        cutoff: Timestamp,
        author: &str,
        mut progress: impl FnMut(i64),
    ) -> Result<Pruning> {
        self.write(Durability::Written, |txn| {
            txn.merge_usage_before(cutoff)?;
            txn.drop_expired_passages()
        })?;
        let (mut done, cutoff, end) =
            (Pruning::default(), cutoff.as_millisecond(), self.head()?.seq);
        loop {
            let (records, sessions) = self.write(Durability::Synced, |txn| {
                Ok((txn.prune_records(cutoff, end, author)?, txn.prune_sessions(cutoff)?))
            })?;
            done = Pruning { records: done.records + records, sessions: done.sessions + sessions };
            if records < RECORDS_AT_ONCE && sessions == 0 {
                self.prune_the_rest(cutoff)?;
                self.shrink()?;
                return Ok(done);
            }
            progress(done.records);
            std::thread::sleep(PAUSE);
        }
    }

    fn prune_the_rest(&self, cutoff: i64) -> Result<()> {
        self.close_abandoned(None)?;
        for sql in OUTDATED {
            self.write(Durability::Written, |txn| txn.execute(sql, [cutoff]))?;
        }
        self.write(Durability::Written, |txn| {
            let long_ago = cutoff.min(txn.millis() - GRACE_MILLIS);
            let sql = "DELETE FROM calls WHERE at < ?1 AND (state > 3 OR lease < 0)
                         AND id NOT IN (SELECT call FROM approvals)";
            txn.execute(sql, [long_ago])?;
            // No budget looks at a caller's earlier days, and the reports have sums of their own.
            let day = Timestamp::from_millisecond(long_ago).unwrap_or_default().strftime("%F");
            txn.execute("DELETE FROM spending WHERE day <> '' AND day < ?1", [day.to_string()])?;
            txn.settle_lapsed_holds()?;
            txn.drop_pages(None)?;
            ORPHANED.iter().try_for_each(|sql| txn.execute(sql, ()).map(drop))
        })
    }

    fn shrink(&self) -> Result<()> {
        let step = || self.lock_database().shrink();
        while if self.is_remote { postgres::block_on_network(step) } else { step() }? {
            std::thread::sleep(PAUSE);
        }
        Ok(())
    }
}

impl Txn<'_> {
    fn prune_records(&self, cutoff: i64, end: i64, author: &str) -> Result<i64> {
        let anchor = self.anchor()?;
        let end = end.min(anchor.seq + RECORDS_AT_ONCE);
        let sql = "SELECT seq - 1 FROM records WHERE seq > ?1 AND seq <= ?2 AND at >= ?3
                   ORDER BY seq LIMIT 1";
        let end = self.one(sql, [anchor.seq, end, cutoff], |row| row.get(0))?.unwrap_or(end);
        if end <= anchor.seq {
            return Ok(0);
        }
        let through = match self.check(anchor, end, None)? {
            (through, None) => through,
            (_, Some(problem)) => return Err(Error::Tampered(problem)),
        };
        // Appended first, so that the chain goes on even when every other record goes.
        let fields = json!({"through": through.to_string(), "author": author});
        self.record_fields("prune", Subject::default(), fields)?;
        for table in ["records", "model_requests", "provisional", "finding_notes"] {
            self.execute(&format!("DELETE FROM {table} WHERE seq <= ?1"), [through.seq])?;
        }
        Ok(through.seq - anchor.seq)
    }

    /// A session whose sub-agent is still at work keeps the labels that they share.
    fn prune_sessions(&self, cutoff: i64) -> Result<usize> {
        let sql = "SELECT id FROM sessions WHERE seen < ?1 AND id NOT IN (
                     SELECT root FROM sessions WHERE root IS NOT NULL AND seen >= ?1
                   ) LIMIT ?2";
        let idle: Vec<String> = self.all(sql, [cutoff, SESSIONS_AT_ONCE], |row| row.get(0))?;
        idle.iter().try_for_each(|session| self.forget_session(session))?;
        Ok(idle.len())
    }

    pub(crate) fn forget_session(&self, session: &str) -> Result<()> {
        self.drop_pages(Some(session))?;
        self.reset_spending(session)?;
        self.execute("DELETE FROM grants WHERE scope = 'session' AND holder = ?1", [session])?;
        for (table, column) in SESSION_TABLES {
            self.execute(&format!("DELETE FROM {table} WHERE {column} = ?1"), [session])?;
        }
        Ok(())
    }
}
