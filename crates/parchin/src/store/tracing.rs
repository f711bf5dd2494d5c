//! What turning the log into spans needs of the store.

use super::audit::{COLUMNS, read_record};
use super::{Record, Txn, params};
use crate::Result;

/// How many of a session's records are searched for the model request that led to a call.
const LOOK_BACK: u32 = 200;

impl Txn<'_> {
    /// The first `most` records after the record `after`.
    pub fn records_after(
        &self,
        session: Option<&str>,
        after: i64,
        most: u32,
    ) -> Result<Vec<Record>> {
        let only = if session.is_some() { "session = ?1" } else { "?1 IS NULL" };
        let sql = format!(
            "SELECT {COLUMNS} FROM records WHERE {only} AND seq > ?2 ORDER BY seq LIMIT ?3"
        );
        self.all(&sql, params![session, after, most], read_record)
    }

    /// The record with which the call of a result began to run.
    pub fn opening(&self, result: &Record) -> Result<Option<Record>> {
        let Some(call) = result.call else { return Ok(None) };
        let sql = format!(
            "SELECT {COLUMNS} FROM records WHERE session = ?1 AND seq >= ?2 AND seq < ?3 AND call = ?4
               AND kind IN ('decision', 'seen') ORDER BY seq DESC LIMIT 1"
        );
        self.one(
            &sql,
            params![result.session, call.first_record(), result.seq, call.number()],
            read_record,
        )
    }

    /// The id and the trace context of the session's last model request before the record `seq`.
    pub fn model_before(
        &self,
        session: &str,
        seq: i64,
    ) -> Result<Option<(Option<String>, Option<String>)>> {
        let sql = "SELECT details ->> 'request', details ->> 'traceparent' FROM (
                     SELECT seq, kind, details FROM records WHERE session = ?1 AND seq < ?2
                     ORDER BY seq DESC LIMIT ?3
                   ) recent WHERE kind = 'model' ORDER BY seq DESC LIMIT 1";
        self.one(sql, params![session, seq, LOOK_BACK], |row| Ok((row.get(0)?, row.get(1)?)))
    }
}
