//! Noticing the calls whose result never came, as when their process was killed.
//!
//! A door that waits for a call keeps a lease on it. A call whose lease has run out, or that never
//! had one and has been silent for an hour, is logged as `unknown`. It stays open all the same, so
//! a result that does come late is still screened, and is then the call's outcome.

use parchin_core::CallId;
use serde::Serialize;

use super::{Durability, Event, Filter, Store, Txn, params};
use crate::permit::Ticket;
use crate::{Outcome, Result};

/// How long a lease stands without being renewed, in milliseconds.
const LEASE: i64 = 5_000;
/// How long a call with no lease may be silent.
const SILENCE: i64 = 3_600_000;
const AT_ONCE: i64 = 500;

#[derive(Serialize)]
struct Lost<'a> {
    outcome: Outcome,
    cause: &'a str,
}

impl Event for Lost<'_> {
    const KIND: &'static str = "result";
}

impl Txn<'_> {
    /// Renews the lease on a call, if a good part of it has gone.
    pub fn renew_watch(&self, call: CallId) -> Result<()> {
        let sql = "INSERT INTO watches VALUES (?1, ?2) ON CONFLICT (call) DO UPDATE SET lease = ?2
                   WHERE watches.lease < ?2 - 1000";
        self.execute(sql, [call.number(), self.millis() + LEASE]).map(drop)
    }

    /// Logs each of a session's open calls as unknown.
    pub fn give_up_on(&self, session: &str, cause: &str) -> Result<()> {
        let sql = "SELECT ticket FROM open_calls LEFT JOIN watches ON call = id
                   WHERE session = ?1 AND (call IS NULL OR lease IS NOT NULL)";
        let open: Vec<Ticket> = self.all(sql, [session], |row| row.json(0))?;
        open.iter().try_for_each(|ticket| self.lose(ticket, cause))
    }

    fn lose(&self, ticket: &Ticket, cause: &str) -> Result<()> {
        let sql =
            "INSERT INTO watches VALUES (?1, NULL) ON CONFLICT (call) DO UPDATE SET lease = NULL";
        self.execute(sql, [ticket.call.number()])?;
        self.record(ticket.subject(), &Lost { outcome: Outcome::Unknown, cause })
    }

    /// The calls to give up on, each with whether it had a lease.
    fn abandoned(&self) -> Result<Vec<(Ticket, bool)>> {
        // A call's id starts with the number of its first record; an approved call has later ones.
        let sql = "SELECT ticket, lease IS NOT NULL FROM open_calls LEFT JOIN watches ON call = id
                   WHERE lease < ?1 OR (call IS NULL
                     AND NOT EXISTS (SELECT 1 FROM records WHERE seq = id >> 20 AND at > ?2)
                     AND NOT EXISTS (SELECT 1 FROM records WHERE session = open_calls.session
                                       AND seq > id >> 20 AND records.call = id AND at > ?2))
                   LIMIT ?3";
        let params = params![self.millis(), self.millis() - SILENCE, AT_ONCE];
        self.all(sql, params, |row| Ok((row.json(0)?, row.get(1)?)))
    }
}

#[doc(hidden)]
impl Store {
    /// Logs as `unknown` the calls that nobody is waiting for any more.
    pub fn close_abandoned(&self) -> Result<()> {
        while !self.read(|txn| txn.abandoned())?.is_empty() {
            self.write(Durability::Written, |txn| {
                txn.execute(
                    "DELETE FROM watches WHERE call NOT IN (SELECT id FROM open_calls)",
                    (),
                )?;
                txn.abandoned()?.iter().try_for_each(|(ticket, had_lease)| match had_lease {
                    true => txn.lose(ticket, "the process that waited for it is gone"),
                    false => txn.lose(ticket, "no result came within an hour"),
                })
            })?;
        }
        Ok(())
    }

    /// The record with which `call` was first decided.
    pub fn first_decision(&self, call: CallId) -> Result<Option<super::Record>> {
        let filter =
            Filter { call: Some(call), kind: Some("decision".into()), ..Filter::default() };
        Ok(self.first_records(&filter, 1)?.pop())
    }
}
