//! One row for each call: how far it has got, and the ids that the doors know it by.
//!
//! A door that waits for a call keeps a lease on it. A call whose lease has run out, or that never
//! had one and has been silent for an hour, is logged as `unknown`. It stays permitted all the same,
//! so a result that does come late is still screened, and is then the call's outcome.

use parchin_core::event::{Outcome, Settled};
use parchin_core::{CallId, Door, json};
use parchin_text::fingerprint::Fingerprint;

use super::{Durability, Row, Store, Txn, params};
use crate::digest::Digest;
use crate::permit::OpenCall;
use crate::{Error, Result};

const COLUMNS: &str = "session, state, id, tool, turn, door, host_id, digest, approved_as, \
                       open_call, tokens, has_failed, unremoved, pieces";
/// How long a call waits for the next door, and how long it may be silent, in milliseconds.
const HOUR: i64 = 3_600_000;
/// How long a lease stands without being renewed, in milliseconds.
const LEASE: i64 = 5_000;
/// How many of a session's latest calls in one state are searched for the one that a door sees.
const RECENT: u32 = 256;

/// How far a call has got. The store keeps these numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CallState {
    /// Its result has passed the last door.
    Delivered = 0,
    /// It may not run.
    #[default]
    Refused = 1,
    /// Its result is screened and charged, and may yet come by a later door.
    Settled = 2,
    /// It may run, or is running.
    Permitted = 3,
    /// It waits for a person, and is sent again once they have answered.
    Asked = 4,
    /// The host is asking a person, and runs it only if they agree.
    Prompted = 5,
    /// It is left for a later door to judge.
    Deferred = 6,
}

/// A call, as the last door left it.
#[derive(Clone, Debug, Default)]
pub(crate) struct CallRow {
    pub session: String,
    pub state: CallState,
    pub id: CallId,
    pub tool: String,
    pub turn: u64,
    pub door: Door,
    /// See [`host_id`].
    pub host_id: Option<String>,
    /// Of the tool and the arguments.
    pub digest: Option<Digest>,
    /// What a person's approval of it was bound to.
    pub approved_as: Option<Digest>,
    /// While it is permitted, or the host asks about it.
    pub open_call: Option<OpenCall>,
    pub result: ResultSummary,
}

/// What a call's row keeps of what the model was told.
#[derive(Clone, Debug, Default)]
pub(crate) struct ResultSummary {
    pub tokens: Option<u64>,
    pub has_failed: bool,
    /// How many findings are in the log that the door could not take out of the result.
    pub unremoved: usize,
    pub pieces: Vec<Fingerprint>,
}

/// The sessions in which to look for abandoned calls.
#[derive(Clone, Copy)]
enum Among<'a> {
    Session(&'a str),
    All,
    /// Those that were seen in the last two hours, or that have a call under a lease.
    Active,
}

/// A model's or a host's id for a call, in the form that keeps one caller's from another's.
pub(crate) fn host_id(caller: &str, id: &str) -> String {
    format!("{caller} {id}")
}

impl CallRow {
    /// A call that no other door can know.
    pub fn new(session: &str, state: CallState, id: CallId, tool: &str) -> Self {
        Self { session: session.into(), state, id, tool: tool.into(), ..Self::default() }
    }
}

impl Txn<'_> {
    /// Adds a call. In its session, its host's id now names no other.
    pub fn add_call(&self, call: &CallRow) -> Result<()> {
        if call.host_id.is_some() {
            let sql = "UPDATE calls SET host_id = NULL WHERE host_id = ?1 AND session = ?2";
            self.execute(sql, params![call.host_id, call.session])?;
        }
        let CallRow { session, tool, turn, host_id, digest, approved_as, result, .. } = call;
        let open_call = call.open_call.as_ref().map(|it| Box::<str>::from(json::to_raw(it)));
        let (state, id, door) = (call.state as u8, call.id.number(), call.door as u8);
        let sql = format!(
            "INSERT INTO calls ({COLUMNS}, at)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, NULL, 0, 0, ?11, ?12)"
        );
        let (open_call, pieces, now) = (open_call.as_deref(), pack(&result.pieces), self.millis());
        let params = params![
            session,
            state,
            id,
            tool,
            turn,
            door,
            host_id,
            digest,
            approved_as,
            open_call,
            pieces,
            now
        ];
        self.execute(&sql, params).map(drop)
    }

    /// Takes out a call, to add it again as it now stands.
    pub fn remove_call(&self, session: &str, call: CallId) -> Result<()> {
        let sql = "DELETE FROM calls WHERE session = ?1 AND state IN (1, 3, 4, 5, 6) AND id = ?2";
        self.execute(sql, params![session, call.number()]).map(drop)
    }

    /// Moves a permitted call on to `state`. Fails if it is not permitted any more, so that each call is
    /// settled once.
    pub fn settle_call(
        &self,
        (session, call): (&str, CallId),
        state: CallState,
        ResultSummary { tokens, has_failed, unremoved, pieces }: &ResultSummary,
    ) -> Result<()> {
        let (id, now, pieces) = (call.number(), self.millis(), pack(pieces));
        // The last digits of an id are random, so this prunes on about one call in 256.
        if id % 256 == 0 {
            self.forget_pieces(session, now - HOUR)?;
        }
        let sql = "UPDATE calls SET state = ?3, at = ?4, open_call = NULL, lease = NULL,
                     tokens = coalesce(tokens + ?5, ?5, tokens), has_failed = ?6, unremoved = ?7, pieces = ?8
                   WHERE session = ?1 AND state = 3 AND id = ?2";
        let params = params![session, id, state as u8, now, tokens, has_failed, unremoved, pieces];
        (self.execute(sql, params)? > 0).then_some(()).ok_or(Error::NotOpen(call))
    }

    /// Adds what a later door has charged for a call's result, and what that door made of it.
    pub fn charge_call(
        &self,
        (session, call): (&str, CallId),
        tokens: u64,
        pieces: &[Fingerprint],
    ) -> Result<()> {
        let sql =
            "UPDATE calls SET tokens = coalesce(tokens, 0) + ?3, pieces = coalesce(?4, pieces)
                   WHERE session = ?1 AND state IN (0, 2, 3) AND id = ?2";
        self.execute(sql, params![session, call.number(), tokens, pack(pieces)]).map(drop)
    }

    /// Notes that a permitted call has failed, whatever its host goes on to report.
    pub fn note_failure(&self, (session, call): (&str, CallId)) -> Result<()> {
        let sql =
            "UPDATE calls SET has_failed = 1 WHERE session = ?1 AND state IN (3, 5) AND id = ?2";
        self.execute(sql, params![session, call.number()]).map(drop)
    }

    /// Notes that a settled call's result has passed the last door.
    pub fn deliver_call(&self, session: &str, call: CallId) -> Result<()> {
        let sql = "UPDATE calls SET state = 0, pieces = NULL WHERE session = ?1 AND state = 2 AND id = ?2";
        self.execute(sql, params![session, call.number()]).map(drop)
    }

    /// Logs how a permitted call ended that has no output for the model. `cause` must be our own words.
    pub fn close_call(&self, call: &OpenCall, outcome: Outcome, cause: &str) -> Result<()> {
        let result =
            ResultSummary { has_failed: outcome != Outcome::Succeeded, ..ResultSummary::default() };
        self.settle_call((&call.session, call.call), CallState::Settled, &result)?;
        self.record(call.subject(), &Settled { outcome, cause: Some(cause.into()), charge: None })
    }

    /// Stops waiting for a later door to see the results that were settled before `time`.
    pub fn forget_pieces(&self, session: &str, time: i64) -> Result<()> {
        let sql = "UPDATE calls SET state = 0, pieces = NULL
                   WHERE session = ?1 AND state = 2 AND id < (
                     SELECT coalesce(min(id), 9223372036854775807) FROM (
                       SELECT id FROM calls WHERE session = ?1 AND state = 2 AND at > ?2
                       ORDER BY id DESC LIMIT ?3) recent)";
        self.execute(sql, params![session, time, RECENT]).map(drop)
    }

    pub fn open_call(&self, session: &str, call: CallId) -> Result<OpenCall> {
        let sql = "SELECT open_call FROM calls WHERE session = ?1 AND state = 3 AND id = ?2";
        self.one(sql, params![session, call.number()], |row| row.json(0))?
            .ok_or(Error::NotOpen(call))
    }

    /// The call of `session` that has this [`host_id`].
    pub fn call_named(&self, session: &str, host_id: &str) -> Result<Option<CallRow>> {
        let sql = format!("SELECT {COLUMNS} FROM calls WHERE host_id = ?1 AND session = ?2");
        self.one(&sql, [host_id, session], read_call)
    }

    /// The calls of any session that have this [`host_id`] and have yet to run, the latest first.
    pub fn calls_named(&self, host_id: &str) -> Result<Vec<CallRow>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM calls WHERE host_id = ?1 AND state >= 3 ORDER BY at DESC"
        );
        self.all(&sql, [host_id], read_call)
    }

    /// A session's calls of the last hour that are in one of `states`, the latest of each first.
    pub fn recent_calls(&self, session: &str, states: &[CallState]) -> Result<Vec<CallRow>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM (
               SELECT * FROM calls WHERE session = ?1 AND state = ?2 ORDER BY id DESC LIMIT ?3
             ) recent WHERE at > ?4 ORDER BY id DESC"
        );
        let mut calls = Vec::new();
        for state in states {
            let params = params![session, *state as u8, RECENT, self.millis() - HOUR];
            calls.extend(self.all(&sql, params, read_call)?);
        }
        Ok(calls)
    }

    /// The latest call with this digest that was refused or settled in the last hour, in a session
    /// of the local user other than `session`.
    pub fn call_elsewhere(&self, session: &str, digest: &Digest) -> Result<Option<CallRow>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM calls WHERE state IN (1, 2) AND digest = ?2 AND at > ?3
               AND id > ?4 AND session IN (
                 SELECT id FROM sessions WHERE seen_hour >= ?3 / 3600000 AND seen > ?3
                   AND caller = 'local' AND id <> ?1)
             ORDER BY id DESC LIMIT 1"
        );
        // An id starts with the number of its first record, so this bounds the search.
        let oldest = CallId::new((self.head()?.seq - 5_000).max(0), 0).number();
        self.one(&sql, params![session, digest, self.millis() - HOUR, oldest], read_call)
    }

    /// The latest call with this digest that a hook has left to the gateway in the last hour.
    pub fn deferred_call(&self, digest: &Digest) -> Result<Option<CallRow>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM calls WHERE state = 6 AND digest = ?1 AND at > ?2
               AND session IN (
                 SELECT id FROM sessions WHERE seen_hour >= ?2 / 3600000 AND caller = 'local')
             ORDER BY id DESC LIMIT 1"
        );
        self.one(&sql, params![digest, self.millis() - HOUR], read_call)
    }

    /// The calls of a session that have been charged for a result, the oldest first.
    pub fn ledger(&self, session: &str) -> Result<Vec<CallRow>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM calls WHERE session = ?1 AND tokens IS NOT NULL ORDER BY id"
        );
        self.all(&sql, [session], read_call)
    }

    /// Renews the lease on a call, if a good part of it has gone.
    pub fn renew_lease(&self, call: &OpenCall) -> Result<()> {
        let sql = "UPDATE calls SET lease = ?3 WHERE session = ?1 AND state = 3 AND id = ?2
                     AND (lease IS NULL OR lease BETWEEN 0 AND ?3 - 1000)";
        self.execute(sql, params![call.session, call.call.number(), self.millis() + LEASE])
            .map(drop)
    }

    /// Logs each of a session's permitted calls as unknown.
    pub fn give_up_on(&self, session: &str, cause: &str) -> Result<()> {
        let sql = "SELECT open_call FROM calls
                   WHERE session = ?1 AND state = 3 AND coalesce(lease, 0) >= 0";
        let open: Vec<OpenCall> = self.all(sql, [session], |row| row.json(0))?;
        open.iter().try_for_each(|call| self.lose(call, cause))
    }

    fn lose(&self, call: &OpenCall, cause: &str) -> Result<()> {
        let sql = "UPDATE calls SET lease = -1 WHERE session = ?1 AND state = 3 AND id = ?2";
        self.execute(sql, params![call.session, call.call.number()])?;
        let lost = Settled { outcome: Outcome::Unknown, cause: Some(cause.into()), charge: None };
        self.record(call.subject(), &lost)
    }

    /// Some of the calls to give up on, each with whether it had a lease.
    fn abandoned(&self, among: Among) -> Result<Vec<(OpenCall, bool)>> {
        let (sessions, session) = match among {
            Among::Session(session) => ("?1", Some(session)),
            Among::All => ("SELECT id FROM sessions WHERE ?1 IS NULL", None),
            Among::Active => (
                "SELECT id FROM sessions WHERE ?1 IS NULL AND seen_hour >= ?2 / ?3 - 2
                 UNION SELECT session FROM calls WHERE lease >= 0",
                None,
            ),
        };
        let sql = format!(
            "SELECT open_call, lease IS NOT NULL FROM calls WHERE session IN ({sessions})
               AND state = 3 AND coalesce(lease, at + ?3) BETWEEN 0 AND ?2 - 1 LIMIT 500"
        );
        self.all(&sql, params![session, self.millis(), HOUR], |row| Ok((row.json(0)?, row.get(1)?)))
    }
}

#[doc(hidden)]
impl Store {
    /// Logs as `unknown` the calls that nobody is waiting for any more, of one session or of all.
    pub fn close_abandoned(&self, session: Option<&str>) -> Result<()> {
        self.close_abandoned_among(session.map_or(Among::All, Among::Session))
    }

    /// The same for the calls that were abandoned in the last hour, without a look at every session.
    pub fn close_newly_abandoned(&self) -> Result<()> {
        self.close_abandoned_among(Among::Active)
    }

    fn close_abandoned_among(&self, among: Among) -> Result<()> {
        while !self.is_evidence && !self.read(|txn| txn.abandoned(among))?.is_empty() {
            self.write(Durability::Written, |txn| {
                txn.abandoned(among)?.iter().try_for_each(|(call, had_lease)| match had_lease {
                    true => txn.lose(call, "the process that waited for it is gone"),
                    false => txn.lose(call, "no result came within an hour"),
                })
            })?;
        }
        Ok(())
    }
}

fn pack(pieces: &[Fingerprint]) -> Option<Vec<u8>> {
    (!pieces.is_empty()).then(|| pieces.iter().flat_map(|piece| piece.to_le_bytes()).collect())
}

fn read_call(row: &Row) -> Result<CallRow> {
    use CallState::{Asked, Deferred, Delivered, Permitted, Prompted, Refused, Settled};
    let (state, door): (u8, u8) = (row.get(1)?, row.get(5)?);
    let states = [Delivered, Refused, Settled, Permitted, Asked, Prompted, Deferred];
    let doors = [Door::Proxy, Door::Hook].into_iter();
    let pieces = row.get::<Option<Vec<u8>>>(13)?.unwrap_or_default();
    Ok(CallRow {
        session: row.get(0)?,
        state: states.into_iter().find(|it| *it as u8 == state).unwrap_or_default(),
        id: CallId::from_number(row.get(2)?),
        tool: row.get(3)?,
        turn: row.get(4)?,
        door: doors.into_iter().find(|it| *it as u8 == door).unwrap_or_default(),
        host_id: row.get(6)?,
        digest: row.get(7)?,
        approved_as: row.get(8)?,
        open_call: row.json(9)?,
        result: ResultSummary {
            tokens: row.get(10)?,
            has_failed: row.get(11)?,
            unremoved: row.get(12)?,
            pieces: pieces.as_chunks().0.iter().map(|it| Fingerprint::from_le_bytes(*it)).collect(),
        },
    })
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};

    use crate::{Admission, Call, Caller, Guard, Source, Store, json};

    #[test]
    fn a_sweep_of_the_active_sessions_finds_lapsed_leases_and_silent_calls() {
        let home = tempfile::tempdir().unwrap();
        let policy = Source::from_text("version = 1\n[tools.t]\neffect = 'read'", ".").unwrap();
        let start = Timestamp::now();
        let at = |minutes| {
            let now = start + SignedDuration::from_mins(minutes);
            Guard::new(Store::open(home.path()).unwrap().with_clock(move || now), &policy).unwrap()
        };
        let admit =
            |minutes, session| at(minutes).admit(Call::new(session, "t", json!({}))).unwrap();
        let Admission::Permit(slow) = admit(0, "leased") else { panic!("a read runs") };
        at(600).watch(&Caller::local(), &slow).unwrap();
        let _ = [admit(0, "old"), admit(540, "silent"), admit(600, "running")];

        let store = at(601).store().clone();
        let lost = || {
            let results =
                super::super::Filter { kind: Some("result".into()), ..Default::default() };
            let records = store.records(&results).unwrap().into_iter();
            records.filter_map(|record| record.session).collect::<std::collections::BTreeSet<_>>()
        };
        store.close_newly_abandoned().unwrap();
        assert!(lost().iter().eq(["leased", "silent"]));
        store.close_abandoned(None).unwrap();
        assert!(lost().iter().eq(["leased", "old", "silent"]));
    }
}
