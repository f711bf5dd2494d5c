//! The audit log: append-only records, each hashed together with the one before it.
//!
//! A record is appended inside the transaction that does what it records. The chain shows an edit,
//! a removal or a reordering. Someone who can write to the store can also rebuild the whole chain,
//! or cut its tail; a [`Head`] kept elsewhere shows both. Pruning removes the oldest records and
//! logs the head that it cut at, from which the rest is then checked.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use parchin_core::event::Logged;
use parchin_core::{CallId, json};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Durability, Event, Row, Store, Txn, params};
use crate::Result;

pub(super) const COLUMNS: &str = "seq, at, kind, session, call, tool, details, hash";
/// Records checked in one read transaction, so that a long check does not hold up checkpoints.
const BATCH: i64 = 10_000;

/// What a record is about.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject<'a> {
    /// The session's key in the store.
    pub session: Option<&'a str>,
    /// The call.
    pub call: Option<CallId>,
    /// The tool.
    pub tool: Option<&'a str>,
}

impl<'a> Subject<'a> {
    pub(crate) fn of_session(session: &'a str) -> Self {
        Self { session: Some(session), call: None, tool: None }
    }

    pub(crate) fn of_call(session: &'a str, call: CallId, tool: &'a str) -> Self {
        Self { session: Some(session), call: Some(call), tool: Some(tool) }
    }
}

/// One record of the log.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Record {
    /// Its place in the log, from 1.
    pub seq: i64,
    /// When it was written.
    pub at: Timestamp,
    /// Its [`Event::KIND`].
    pub kind: String,
    /// The session.
    pub session: Option<String>,
    /// The call.
    pub call: Option<CallId>,
    /// The tool.
    pub tool: Option<String>,
    /// The event's own fields.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Record {
    /// Its details as a type, if it is one of the records of a call's life.
    #[doc(hidden)]
    pub fn event(&self) -> Option<Logged> {
        Logged::read(&self.kind, &self.details)
    }
}

/// A record's number and hash, which vouch for the whole log up to there. Written `SEQ:HASH`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// The record's number; 0 for an empty log.
    pub seq: i64,
    pub(super) hash: [u8; 32],
}

/// What checking the log found.
#[derive(Debug, Serialize)]
pub struct Verification {
    /// Whether the whole log is intact.
    pub ok: bool,
    /// How many records are known to be good.
    pub records: i64,
    /// The last of them.
    pub head: String,
    /// How many earlier records have been pruned.
    pub pruned: i64,
    /// The first thing that is wrong.
    pub problem: Option<String>,
}

impl Txn<'_> {
    /// The head that the oldest kept record follows. Its own record is checked with the rest.
    pub fn anchor(&self) -> Result<Head> {
        let sql = "SELECT details FROM records WHERE kind NOT IN ('decision', 'result')
                     AND kind = 'prune' ORDER BY seq DESC LIMIT 1";
        let pruned = self.one(sql, (), |row| Ok(row.json::<Value>(0).ok()))?.flatten();
        Ok(pruned.and_then(|pruned| pruned["through"].as_str()?.parse().ok()).unwrap_or_default())
    }

    /// Checks the records after `from`, up to the record `to`. Returns the last good head, and what
    /// is wrong after it.
    pub fn check(
        &self,
        from: Head,
        to: i64,
        earlier: Option<Head>,
    ) -> Result<(Head, Option<String>)> {
        let sql = format!("SELECT {COLUMNS} FROM records WHERE seq > ?1 ORDER BY seq LIMIT ?2");
        let (mut good, mut problem) = (from, None);
        self.all(&sql, [from.seq, to - from.seq], |row| {
            if problem.is_none() {
                match check(good, earlier, row)? {
                    Ok(next) => good = next,
                    Err(found) => problem = Some(found),
                }
            }
            Ok(())
        })?;
        Ok((good, problem))
    }

    pub fn head(&self) -> Result<Head> {
        if let Some(head) = self.head.get() {
            return Ok(head);
        }
        let sql = "SELECT seq, hash FROM records ORDER BY seq DESC LIMIT 1";
        let head = self.one(sql, (), |row| Ok(Head { seq: row.get(0)?, hash: row.get(1)? }))?;
        self.head.set(head);
        Ok(head.unwrap_or_default())
    }

    /// The id for a call whose first record is appended next.
    pub fn next_call_id(&self) -> Result<CallId> {
        Ok(CallId::new(self.head()?.seq + 1, getrandom::u32()?))
    }

    pub fn record<E: Event>(&self, subject: Subject, event: &E) -> Result<()> {
        self.append(E::KIND, subject, json::to_raw(event).get())
    }

    /// Appends a record that nothing reads back as a type. Its null `fields` are left out.
    pub fn record_fields(&self, kind: &str, subject: Subject, mut fields: Value) -> Result<()> {
        if let Value::Object(members) = &mut fields {
            members.retain(|_, value| !value.is_null());
        }
        self.append(kind, subject, &fields.to_string())
    }

    fn append(&self, kind: &str, subject: Subject, details: &str) -> Result<()> {
        let Subject { session, call, tool } = subject;
        let (call, now) = (call.map(CallId::number), self.millis());
        let head = self.head()?.next(now, kind, session, call, tool, details);
        // The log has no bearing on a session's row.
        let known = self.session.take();
        self.execute(
            "INSERT INTO records VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
            params![head.seq, now, kind, session, call, tool, details, head.hash],
        )?;
        self.session.replace(known);
        self.head.set(Some(head));
        self.appended.update(|count| count + 1);
        Ok(())
    }
}

impl Store {
    /// Appends a record of something that happened outside the pipeline.
    pub fn record(&self, subject: Subject, event: &impl Event) -> Result<()> {
        self.write(Durability::Written, |txn| txn.record(subject, event))
    }

    /// The last record's number and hash.
    pub fn head(&self) -> Result<Head> {
        self.read(|txn| txn.head())
    }

    /// Checks every hash, and that the log still holds an `earlier` head. `progress` is told how
    /// many records have been checked.
    pub fn verify(
        &self,
        earlier: Option<Head>,
        mut progress: impl FnMut(i64),
    ) -> Result<Verification> {
        let mut good = Head::default();
        let (anchor, problem) = loop {
            let (anchor, stray, (next, problem)) = self.read(|txn| {
                // Another process may prune between two batches.
                let anchor = txn.anchor()?;
                good = if good.seq < anchor.seq { anchor } else { good };
                let sql = "SELECT seq FROM records WHERE seq <= ?1 LIMIT 1";
                let stray: Option<i64> = txn.one(sql, [anchor.seq], |row| row.get(0))?;
                Ok((anchor, stray, txn.check(good, good.seq + BATCH, earlier)?))
            })?;
            let stray = stray.map(|seq| format!("record {seq} is outside the chain"));
            let (is_done, problem) = (next == good, stray.or(problem));
            good = next;
            if is_done || problem.is_some() {
                break (anchor, problem);
            }
            progress(good.seq);
        };
        let problem = problem.or(match earlier {
            Some(head) if head.seq > good.seq => {
                Some(format!("records {} to {} are gone", good.seq + 1, head.seq))
            }
            Some(head) if (1..=anchor.seq).contains(&head.seq) && head != anchor => Some(format!(
                "records up to {} were pruned, so the given head cannot be checked; `parchin log \
                 --kind prune` shows by whom",
                anchor.seq
            )),
            _ => None,
        });
        let problem = match (problem, self.loss()) {
            (Some(problem), Some(loss)) => Some(format!("{problem}, and {loss}")),
            (problem, loss) => problem.or(loss.map(String::from)),
        };
        let (records, pruned) = (good.seq - anchor.seq, anchor.seq);
        Ok(Verification { ok: problem.is_none(), records, head: good.to_string(), pruned, problem })
    }
}

/// The head after `row`, or what is wrong with it.
fn check(before: Head, earlier: Option<Head>, row: &Row) -> Result<Result<Head, String>> {
    let (session, tool) = (row.optional_text(3)?, row.optional_text(5)?);
    let next = before.next(row.get(1)?, row.text(2)?, session, row.get(4)?, tool, row.text(6)?);
    Ok(if row.get::<i64>(0)? != next.seq {
        Err(format!("record {} is missing", next.seq))
    } else if row.blob(7)? != next.hash {
        Err(format!("record {} was changed or moved", next.seq))
    } else if earlier.is_some_and(|earlier| earlier.seq == next.seq && earlier != next) {
        Err(format!("the log up to record {} was rewritten since the given head", next.seq))
    } else {
        Ok(next)
    })
}

pub(super) fn read_record(row: &Row) -> Result<Record> {
    Ok(Record {
        seq: row.get(0)?,
        at: row.time(1)?,
        kind: row.get(2)?,
        session: row.get(3)?,
        call: row.get::<Option<i64>>(4)?.map(CallId::from_number),
        tool: row.get(5)?,
        details: row.json(6)?,
    })
}

impl Head {
    /// BLAKE3 of this hash, the next record's other columns as a JSON array, and its details.
    fn next(
        self,
        at: i64,
        kind: &str,
        session: Option<&str>,
        call: Option<i64>,
        tool: Option<&str>,
        details: &str,
    ) -> Self {
        let seq = self.seq + 1;
        let columns = json::to_raw(&(seq, at, kind, session, call, tool));
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.hash).update(columns.get().as_bytes()).update(details.as_bytes());
        Self { seq, hash: hasher.finalize().into() }
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.seq, blake3::Hash::from(self.hash))
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let head = text.trim().split_once(':').and_then(|(seq, hash)| {
            Some(Self { seq: seq.parse().ok()?, hash: blake3::Hash::from_hex(hash).ok()?.into() })
        });
        head.ok_or("a head looks like `12:9f3a…`; copy it from `parchin log verify`")
    }
}
