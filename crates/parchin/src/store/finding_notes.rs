//! What is kept of a finding outside the log: its document and place, and for a while its passage.

use jiff::Timestamp;
use parchin_core::json;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Durability, Store, Txn, params};
use crate::Result;
use crate::passages::{Notes, Passage, Place};

const HOUR: i64 = 3_600_000;

/// What is known of one record's findings beyond the log. Its texts are a stranger's: escape them.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct FindingNotes {
    /// The project whose policy screened the text.
    pub project: String,
    /// The version of that policy.
    pub policy: String,
    /// The call's arguments that name the document.
    pub document: Map<String, Value>,
    /// Where in the document the first ten findings are.
    pub places: Vec<Place>,
    /// The redacted text at each of those places. A secret has none. Empty once they have expired.
    pub passages: Vec<Option<Passage>>,
    /// When the passages are deleted.
    pub expires: Option<Timestamp>,
}

impl Txn<'_> {
    /// Keeps `notes` for the record that this transaction has just appended, if that has findings.
    pub fn keep_notes(&self, notes: &Notes) -> Result<()> {
        if notes.places.is_empty() {
            return Ok(());
        }
        self.drop_expired_passages()?;
        let has_text = notes.passages.iter().any(Option::is_some);
        let passages = has_text.then(|| json::to_raw(&notes.passages).get().to_owned());
        self.execute(
            "INSERT INTO finding_notes SELECT seq, ?3, ?4, ?5, ?6, ?7, ?8 FROM records
             WHERE seq = ?1 AND at = ?2 AND details ->> 'findings' IS NOT NULL
             ON CONFLICT (seq) DO NOTHING",
            params![
                self.head()?.seq,
                self.millis(),
                notes.project,
                notes.policy,
                json::to_raw(&notes.document).get(),
                json::to_raw(&notes.places).get(),
                passages,
                has_text.then(|| self.millis() + i64::from(notes.hours) * HOUR),
            ],
        )
        .map(drop)
    }

    pub fn drop_expired_passages(&self) -> Result<()> {
        let sql = "UPDATE finding_notes SET passages = NULL, expires = NULL WHERE expires <= ?1";
        self.execute(sql, [self.millis()]).map(drop)
    }
}

#[doc(hidden)]
impl Store {
    /// The notes on the findings of the record `seq`.
    pub fn finding_notes(&self, seq: i64) -> Result<Option<FindingNotes>> {
        let sql =
            "SELECT project, policy, document, places, passages, expires, coalesce(expires, 0) > ?2
                   FROM finding_notes WHERE seq = ?1";
        self.read(|txn| {
            txn.one(sql, [seq, txn.millis()], |row| {
                let is_kept: bool = row.get(6)?;
                Ok(FindingNotes {
                    project: row.get(0)?,
                    policy: row.get(1)?,
                    document: row.json(2)?,
                    places: row.json(3)?,
                    passages: if is_kept { row.json(4)? } else { Vec::new() },
                    expires: is_kept.then(|| row.time(5)).transpose()?,
                })
            })
        })
    }

    /// Deletes the passages that have expired. It writes nothing if none has.
    pub fn drop_expired_passages(&self) -> Result<()> {
        let sql = "SELECT seq FROM finding_notes WHERE expires <= ?1 LIMIT 1";
        match self.read(|txn| txn.one(sql, [txn.millis()], |_| Ok(())))? {
            Some(()) => self.write(Durability::Written, |txn| txn.drop_expired_passages()),
            None => Ok(()),
        }
    }
}
