//! The tool results that a model has been shown, so that each is screened and charged once.

use parchin_core::CallId;
use serde::de::IgnoredAny;

use super::{Txn, params};
use crate::Result;
use crate::digest::{Digest, hex};

/// How far back in the log a result's call is looked for.
const RECENT_RECORDS: i64 = 5_000;

/// A result that has been seen before.
#[derive(Clone, Debug)]
pub(crate) struct Shown {
    pub call: CallId,
    pub turn: u64,
    /// `None` while it is being screened.
    pub tokens: Option<u64>,
    pub sealed: Option<Vec<u8>>,
    pub masked: bool,
}

/// What another door made of a result.
pub(crate) struct Settled {
    pub call: CallId,
    pub tokens: u64,
    pub findings: usize,
}

/// A row of the ledger.
pub(crate) struct Entry {
    pub call: CallId,
    pub tool: String,
    pub turn: u64,
    pub tokens: u64,
}

impl Txn<'_> {
    pub fn shown(&self, session: &str, digest: &Digest) -> Result<Option<Shown>> {
        let sql = "SELECT call, turn, tokens, sealed, masked FROM shown WHERE session = ?1 AND digest = ?2";
        self.one(sql, params![session, digest], |row| {
            let call = CallId::from_number(row.get(0)?);
            Ok(Shown {
                call,
                turn: row.get(1)?,
                tokens: row.get(2)?,
                sealed: row.get(3)?,
                masked: row.get(4)?,
            })
        })
    }

    /// Keeps `shown`, unless the result has been screened meanwhile.
    pub fn keep_shown(&self, session: &str, digest: &Digest, shown: &Shown) -> Result<()> {
        let Shown { call, turn, tokens, sealed, masked } = shown;
        let sql = "INSERT INTO shown VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                   ON CONFLICT (session, digest) DO UPDATE SET call = ?3, tokens = ?5, sealed = ?6
                   WHERE shown.tokens IS NULL";
        self.execute(sql, params![session, digest, call.number(), turn, tokens, sealed, masked])
            .map(drop)
    }

    pub fn mask(&self, session: &str, digest: &Digest) -> Result<()> {
        let sql = "UPDATE shown SET masked = 1 WHERE session = ?1 AND digest = ?2";
        self.execute(sql, params![session, digest]).map(drop)
    }

    /// The call that a model proposed under this id, and whether it went on to the client.
    pub fn heard(&self, session: &str, digest: &Digest) -> Result<Option<(CallId, bool)>> {
        let sql = "SELECT call, runs FROM heard WHERE session = ?1 AND digest = ?2";
        self.one(sql, params![session, digest], |row| {
            Ok((CallId::from_number(row.get(0)?), row.get(1)?))
        })
    }

    pub fn note_heard(
        &self,
        session: &str,
        digest: &Digest,
        call: CallId,
        runs: bool,
    ) -> Result<()> {
        let sql = "INSERT INTO heard VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (session, digest) DO UPDATE SET call = ?3, runs = ?4";
        self.execute(sql, params![session, digest, call.number(), runs]).map(drop)
    }

    /// Whether a hook has reported the session's start, and none its end since.
    pub fn hooks_are_live(&self, session: &str) -> Result<bool> {
        let sql = "SELECT details ->> 'event' <> 'SessionEnd' FROM records
                   WHERE session = ?1 AND kind = 'hook' ORDER BY seq DESC LIMIT 1";
        Ok(self.one(sql, [session], |row| row.get::<Option<bool>>(0))?.flatten() == Some(true))
    }

    pub fn is_shown(&self, call: CallId) -> Result<bool> {
        Ok(self.one("SELECT 1 FROM shown WHERE call = ?1", [call.number()], |_| Ok(()))?.is_some())
    }

    /// A recent call with either digest of its tool and arguments that another door has settled,
    /// and that no result in a request has been joined to yet. With `any_local`, it may be in any
    /// session of the local user.
    pub fn settled_elsewhere(
        &self,
        session: &str,
        any_local: bool,
        digests: &[Digest; 2],
    ) -> Result<Option<Settled>> {
        let sql = "SELECT decided.call, CAST(settled.details ->> 'tokens' AS BIGINT),
                     settled.details ->> 'findings'
                   FROM records decided CROSS JOIN records settled
                   WHERE decided.seq > ?5 AND decided.kind = 'decision'
                     AND decided.details ->> 'digest' IN (?3, ?4)
                     AND (decided.session = ?1 OR (?2 = 1 AND decided.details ->> 'caller' = 'local'))
                     AND NOT EXISTS (SELECT 1 FROM shown WHERE shown.call = decided.call)
                     AND settled.session = decided.session AND settled.seq > decided.seq
                     AND settled.call = decided.call AND settled.kind = 'result'
                     AND settled.details ->> 'tokens' IS NOT NULL
                   ORDER BY decided.session = ?1 DESC, decided.seq DESC LIMIT 1";
        let after = self.head()?.seq - RECENT_RECORDS;
        self.one(
            sql,
            params![session, any_local, hex(&digests[0]), hex(&digests[1]), after],
            |row| {
                Ok(Settled {
                    call: CallId::from_number(row.get(0)?),
                    tokens: row.get(1)?,
                    findings: row.json::<Option<Vec<IgnoredAny>>>(2)?.map_or(0, |all| all.len()),
                })
            },
        )
    }

    /// A session's ledger, the oldest first.
    pub fn ledger(&self, session: &str) -> Result<Vec<Entry>> {
        let sql = "SELECT call, tool, CAST(details ->> 'turn' AS BIGINT),
                     CAST(details ->> 'tokens' AS BIGINT)
                   FROM records WHERE session = ?1 AND kind = 'result'
                     AND details ->> 'tokens' IS NOT NULL ORDER BY seq";
        self.all(sql, [session], |row| {
            Ok(Entry {
                call: CallId::from_number(row.get(0)?),
                tool: row.get(1)?,
                turn: row.get(2)?,
                tokens: row.get(3)?,
            })
        })
    }
}
