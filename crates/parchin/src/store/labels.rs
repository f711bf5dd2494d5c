//! What flow control remembers about a session and its sub-agents.
//!
//! Every statement here looks up or adds single rows by key, so none gets slower as a session grows.

use jiff::Timestamp;
use parchin_core::flow::{FirstSeen, Labels, Reader};
use parchin_core::json;
use rust_decimal::Decimal;
use serde::Serialize;
use serde_json::json;

use super::{Durability, Store, Subject, Txn, params};
use crate::Result;
use crate::digest::Digest;

impl Txn<'_> {
    /// The session whose labels `session` shares: its own, unless it is a sub-agent.
    pub fn root_of(&self, session: &str) -> Result<String> {
        Ok(self.session(session)?.root.clone())
    }

    /// Makes `session` and its own sub-agents share the labels of `parent`. Both keep the stricter.
    /// Both must have been visited.
    pub fn adopt(&self, session: &str, parent: &str) -> Result<()> {
        let (old, new) = (self.session(session)?, self.root_of(parent)?);
        if old.root != new {
            self.tighten(&new, &old.labels)?;
            self.use_allowance(&new, old.labels.spent)?;
            self.remember_secrets(&new, &self.secrets(session)?.into_iter().collect::<Vec<_>>())?;
            let sql = "UPDATE sessions SET root = ?2 WHERE root = ?1 OR id = ?1";
            self.execute(sql, [&old.root, &new])?;
        }
        Ok(())
    }

    /// Sets the labels that are given and not set yet.
    pub fn tighten(&self, session: &str, given: &Labels) -> Result<()> {
        let row = self.session(session)?;
        let new = |label: fn(&Labels) -> &Option<FirstSeen>| {
            label(given).as_ref().filter(|_| label(&row.labels).is_none()).map(text)
        };
        let (tainted, secret, planted) =
            (new(|it| &it.tainted), new(|it| &it.secret), new(|it| &it.planted));
        if tainted.is_some() || secret.is_some() || planted.is_some() {
            let sql = "UPDATE sessions SET tainted = coalesce(tainted, ?2),
                         secret = coalesce(secret, ?3), planted = coalesce(planted, ?4)
                       WHERE id = ?1";
            self.execute(sql, params![row.root, tainted, secret, planted])?;
        }
        Ok(())
    }

    /// Notes that a result of `tool` held a planted instruction.
    pub fn note_planted(&self, session: &str, tool: &str, turn: u64) -> Result<()> {
        let planted = Some(FirstSeen { tool: tool.into(), turn });
        self.tighten(session, &Labels { planted, ..Labels::default() })
    }

    /// The time of the first event of `session`, or of its root if that is earlier. Now, if it has had none.
    pub fn family_started(&self, session: &str) -> Result<Timestamp> {
        let sql = "SELECT started FROM sessions WHERE id IN (?1, ?2) ORDER BY started LIMIT 1";
        let started = self.one(sql, [session, &self.root_of(session)?], |row| row.time(0))?;
        Ok(started.unwrap_or(self.now))
    }

    pub fn use_allowance(&self, session: &str, amount: Decimal) -> Result<()> {
        let row = self.session(session)?;
        let paid = row.labels.spent.saturating_add(amount).to_string();
        self.execute("UPDATE sessions SET paid = ?2 WHERE id = ?1", [&row.root, &paid]).map(drop)
    }

    pub fn vouch(&self, root: &str, destination: &Digest) -> Result<()> {
        let sql = "INSERT INTO destinations VALUES (?1, ?2, 1, NULL)
                   ON CONFLICT (root, digest) DO UPDATE SET vouched = 1";
        self.execute(sql, params![root, destination]).map(drop)
    }

    pub fn note_first_seen(
        &self,
        root: &str,
        destination: &Digest,
        first_seen: &FirstSeen,
    ) -> Result<()> {
        let sql = "INSERT INTO destinations VALUES (?1, ?2, 0, ?3) ON CONFLICT DO NOTHING";
        self.execute(sql, params![root, destination, text(first_seen)]).map(drop)
    }

    /// Whether a destination is vouched for, and where it was first seen.
    pub fn known_destination(
        &self,
        root: &str,
        destination: &Digest,
    ) -> Result<(bool, Option<FirstSeen>)> {
        let sql = "SELECT vouched, first_seen FROM destinations WHERE root = ?1 AND digest = ?2";
        let row =
            self.one(sql, params![root, destination], |row| Ok((row.get(0)?, row.json(1)?)))?;
        Ok(row.unwrap_or_default())
    }

    /// Adds to an object's audience. Nobody is ever taken out of one.
    pub fn add_readers(&self, root: &str, object: &Digest, readers: &[Reader]) -> Result<()> {
        for reader in readers.iter().map(Some).chain([None]) {
            let sql = "INSERT INTO audiences VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
            self.execute(sql, params![root, object, text(&reader)])?;
        }
        Ok(())
    }

    /// An object's audience, if a result has shown it.
    pub fn readers(&self, root: &str, object: &Digest) -> Result<Option<Vec<Reader>>> {
        let sql = "SELECT reader FROM audiences WHERE root = ?1 AND object = ?2";
        let rows: Vec<Option<Reader>> = self.all(sql, params![root, object], |row| row.json(0))?;
        Ok((!rows.is_empty()).then(|| rows.into_iter().flatten().collect()))
    }
}

impl Store {
    /// What a session has been exposed to.
    pub fn labels(&self, session: &str) -> Result<Labels> {
        self.read(|txn| Ok(txn.session(session)?.labels.clone()))
    }

    /// Clears a session's labels, on a person's word. Returns what they were.
    pub fn release_labels(&self, session: &str, author: &str) -> Result<Labels> {
        self.session(session)?;
        self.write(Durability::Synced, |txn| {
            let row = txn.session(session)?;
            let was = row.labels.clone();
            let sql = "UPDATE sessions SET tainted = NULL, secret = NULL, planted = NULL,
                         released = 1, paid = '0'
                       WHERE id = ?1";
            txn.execute(sql, [&row.root])?;
            let fields = json!({"action": "release", "author": author, "was": was});
            txn.record_fields("session", Subject::of_session(session), fields)?;
            Ok(was)
        })
    }
}

fn text(value: &impl Serialize) -> String {
    Box::<str>::from(json::to_raw(value)).into()
}
