//! The tool results that a model has been shown, so that it gets the same bytes on every turn.

use parchin_core::CallId;

use super::{Txn, params};
use crate::Result;
use crate::digest::Digest;

/// A result that has been seen before.
#[derive(Clone, Debug)]
pub(crate) struct Shown {
    pub call: CallId,
    pub turn: u64,
    pub tokens: u64,
    /// What screening changed it to, encrypted.
    pub sealed: Option<Vec<u8>>,
    pub masked: bool,
}

impl Txn<'_> {
    pub fn shown(&self, session: &str, digest: &Digest) -> Result<Option<Shown>> {
        let sql = "SELECT call, turn, tokens, sealed, masked FROM shown WHERE session = ?1 AND digest = ?2";
        self.one(sql, params![session, digest], |row| {
            let (call, turn, tokens) = (CallId::from_number(row.get(0)?), row.get(1)?, row.get(2)?);
            Ok(Shown { call, turn, tokens, sealed: row.get(3)?, masked: row.get(4)? })
        })
    }

    pub fn keep_shown(&self, session: &str, digest: &Digest, shown: &Shown) -> Result<()> {
        let Shown { call, turn, tokens, sealed, masked } = shown;
        let sql = "INSERT INTO shown VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                   ON CONFLICT (session, digest) DO UPDATE SET sealed = ?6";
        self.execute(sql, params![session, digest, call.number(), turn, tokens, sealed, masked])
            .map(drop)
    }

    pub fn mask(&self, session: &str, digest: &Digest) -> Result<()> {
        let sql = "UPDATE shown SET masked = 1 WHERE session = ?1 AND digest = ?2";
        self.execute(sql, params![session, digest]).map(drop)
    }
}
