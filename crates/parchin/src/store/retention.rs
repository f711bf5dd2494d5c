//! Pruning old records and idle sessions, so that what is left can still be verified.
//!
//! Only the oldest end of the log goes, and only once it has been checked, so pruning cannot wash
//! out tampering. It works in short transactions, between which calls go on.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{Durability, Store, Subject, Txn};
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

/// What pruning removed.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Pruning {
    /// Records of the log.
    pub records: i64,
    /// Sessions, with their budgets and labels.
    pub sessions: usize,
}

impl Store {
    /// Removes the records written before `cutoff`, and the sessions idle since then. `progress` is
    /// told how many records have gone.
    pub fn prune(
        &self,
        cutoff: Timestamp,
        author: &str,
        mut progress: impl FnMut(i64),
    ) -> Result<Pruning> {
        let (mut done, cutoff, end) =
            (Pruning::default(), cutoff.as_millisecond(), self.head()?.seq);
        loop {
            let (records, sessions) = self.write(Durability::Synced, |txn| {
                Ok((txn.prune_records(cutoff, end, author)?, txn.prune_sessions(cutoff)?))
            })?;
            done = Pruning { records: done.records + records, sessions: done.sessions + sessions };
            if records < RECORDS_AT_ONCE && sessions == 0 {
                // A session that goes on keeps its totals, and needs no row of a call that is over.
                let sql = "DELETE FROM calls WHERE state IN (0, 1, 2) AND at < ?1";
                self.write(Durability::Written, |txn| txn.execute(sql, [cutoff]))?;
                let sql = "DELETE FROM named_policies WHERE digest NOT IN (
                             SELECT named_policy FROM sessions WHERE named_policy IS NOT NULL)";
                self.write(Durability::Written, |txn| txn.execute(sql, ()))?;
                return Ok(done);
            }
            progress(done.records);
            std::thread::sleep(PAUSE);
        }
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
        for table in ["records", "model_requests", "provisional"] {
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
