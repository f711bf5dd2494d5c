//! What flow control remembers about a session and its sub-agents.
//!
//! Every statement here looks up or adds single rows by key, so none gets slower as a session grows.

use parchin_core::flow::{Labels, Reader, Sight};
use parchin_core::json;
use rust_decimal::Decimal;
use serde::Serialize;

use super::{Durability, Event, Store, Subject, Txn, params};
use crate::Result;
use crate::digest::Digest;

#[derive(Serialize)]
struct Released<'a> {
    action: &'static str,
    author: &'a str,
    was: &'a Labels,
}

impl Event for Released<'_> {
    const KIND: &'static str = "session";
}

impl Txn<'_> {
    /// The session whose labels `session` shares: its own, unless it is a sub-agent.
    pub fn root_of(&self, session: &str) -> Result<String> {
        if let Some((_, root)) = self.root.borrow().as_ref().filter(|(of, _)| of == session) {
            return Ok(root.clone());
        }
        let sql = "SELECT root FROM subagents WHERE session = ?1";
        let root: String =
            self.one(sql, [session], |row| row.get(0))?.unwrap_or_else(|| session.into());
        self.root.replace(Some((session.into(), root.clone())));
        Ok(root)
    }

    /// Makes `session` and its own sub-agents share the labels of `parent`. Both keep the stricter.
    pub fn adopt(&self, session: &str, parent: &str) -> Result<()> {
        let (old, new) = (self.root_of(session)?, self.root_of(parent)?);
        if old != new {
            let Labels { tainted, secret, spent, .. } = self.labels(&old)?;
            self.tighten(&new, tainted.as_ref(), secret.as_ref())?;
            self.use_allowance(&new, spent)?;
            self.remember_secrets(&new, &self.secrets(&old)?.into_iter().collect::<Vec<_>>())?;
            self.execute("UPDATE subagents SET root = ?2 WHERE root = ?1", [&old, &new])?;
            self.execute("INSERT INTO subagents VALUES (?1, ?2)", [&old, &new])?;
            self.root.take();
        }
        Ok(())
    }

    pub fn labels(&self, root: &str) -> Result<Labels> {
        let sql = "SELECT tainted, secret, released, spent FROM labels WHERE root = ?1";
        let labels = self.one(sql, [root], |row| {
            let spent = row.text(3)?.parse().unwrap_or(Decimal::MAX);
            Ok(Labels { tainted: row.json(0)?, secret: row.json(1)?, released: row.get(2)?, spent })
        })?;
        Ok(labels.unwrap_or_default())
    }

    /// Sets the labels that are given and not set yet.
    pub fn tighten(
        &self,
        root: &str,
        tainted: Option<&Sight>,
        secret: Option<&Sight>,
    ) -> Result<()> {
        self.execute(
            "INSERT INTO labels (root, tainted, secret) VALUES (?1, ?2, ?3)
             ON CONFLICT (root) DO UPDATE
               SET tainted = coalesce(labels.tainted, ?2), secret = coalesce(labels.secret, ?3)
               WHERE (labels.tainted IS NULL AND ?2 IS NOT NULL)
                  OR (labels.secret IS NULL AND ?3 IS NOT NULL)",
            params![root, tainted.map(text), secret.map(text)],
        )
        .map(drop)
    }

    pub fn use_allowance(&self, root: &str, amount: Decimal) -> Result<()> {
        let spent = self.labels(root)?.spent.saturating_add(amount).to_string();
        let sql = "INSERT INTO labels (root, spent) VALUES (?1, ?2)
                   ON CONFLICT (root) DO UPDATE SET spent = ?2";
        self.execute(sql, [root, &spent]).map(drop)
    }

    pub fn vouch(&self, root: &str, destination: &Digest) -> Result<()> {
        let sql = "INSERT INTO destinations VALUES (?1, ?2, 1, NULL)
                   ON CONFLICT (root, digest) DO UPDATE SET vouched = 1";
        self.execute(sql, params![root, destination]).map(drop)
    }

    pub fn see(&self, root: &str, destination: &Digest, sight: &Sight) -> Result<()> {
        let sql = "INSERT INTO destinations VALUES (?1, ?2, 0, ?3) ON CONFLICT DO NOTHING";
        self.execute(sql, params![root, destination, text(sight)]).map(drop)
    }

    /// Whether a destination is vouched for, and where it was first seen.
    pub fn standing(&self, root: &str, destination: &Digest) -> Result<(bool, Option<Sight>)> {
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
        self.read(|txn| txn.labels(&txn.root_of(session)?))
    }

    /// Clears a session's labels, on a person's word. Returns what they were.
    pub fn release_labels(&self, session: &str, author: &str) -> Result<Labels> {
        self.session(session)?;
        self.write(Durability::Synced, |txn| {
            let root = txn.root_of(session)?;
            let was = txn.labels(&root)?;
            txn.execute("DELETE FROM labels WHERE root = ?1", [&root])?;
            txn.execute("INSERT INTO labels (root, released) VALUES (?1, 1)", [&root])?;
            let subject = Subject { session: Some(session), ..Subject::default() };
            txn.record(subject, &Released { action: "release", author, was: &was })?;
            Ok(was)
        })
    }
}

fn text(value: &impl Serialize) -> String {
    Box::<str>::from(json::to_raw(value)).into()
}
