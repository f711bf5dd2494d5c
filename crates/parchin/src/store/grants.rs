//! What a person has allowed beyond one call. A grant covers exactly the value that they were shown.

use jiff::Timestamp;
use parchin_core::flow::Destination;
use serde::Serialize;

use super::{Durability, Event, Row, Store, Subject, Txn, params};
use crate::{Error, Result};

const COLUMNS: &str = "id, scope, holder, kind, value, author, at";

/// How far a grant reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// One session and its sub-agents.
    Session,
    /// Every session of the same caller in the same project.
    Project,
}

/// A standing permission.
#[derive(Clone, Debug, Serialize)]
pub struct Grant {
    /// The number to withdraw it by.
    pub id: i64,
    /// How far it reaches.
    pub scope: Scope,
    /// The session, or the caller and project, that holds it.
    pub holder: String,
    /// What it allows.
    #[serde(flatten)]
    pub destination: Destination,
    /// Who gave it.
    pub author: String,
    /// When.
    pub at: Timestamp,
}

#[derive(Serialize)]
struct Changed<'a> {
    action: &'a str,
    author: &'a str,
    scope: Scope,
    holder: &'a str,
    granted: &'a Destination,
}

impl Event for Changed<'_> {
    const KIND: &'static str = "grant";
}

impl Scope {
    fn as_str(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::Project => "project",
        }
    }
}

impl Txn<'_> {
    /// Whether `session` holds a grant of exactly `wanted`. The session must have been visited.
    pub fn is_granted(&self, session: &str, wanted: &Destination) -> Result<bool> {
        let sql =
            "SELECT 1 FROM grants WHERE scope = ?1 AND holder = ?2 AND kind = ?3 AND value = ?4";
        for scope in [Scope::Session, Scope::Project] {
            let params =
                params![scope.as_str(), self.holder(session, scope)?, wanted.kind, wanted.value];
            if self.one(sql, params, |_| Ok(()))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives a grant to the session that `subject` names, or to its project.
    pub fn grant(
        &self,
        subject: Subject,
        scope: Scope,
        granted: &Destination,
        author: &str,
    ) -> Result<()> {
        let holder = &self.holder(subject.session.unwrap_or_default(), scope)?;
        let Destination { kind, value } = granted;
        self.execute(
            "INSERT INTO grants VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING",
            params![
                self.head()?.seq + 1,
                scope.as_str(),
                holder,
                kind,
                value,
                author,
                self.millis()
            ],
        )?;
        self.record(subject, &Changed { action: "give", author, scope, holder, granted })
    }

    fn holder(&self, session: &str, scope: Scope) -> Result<String> {
        let sql = "SELECT caller || ' in ' || project FROM sessions WHERE id = ?1";
        match scope {
            Scope::Session => self.root_of(session),
            Scope::Project => Ok(self.one(sql, [session], |row| row.get(0))?.unwrap_or_default()),
        }
    }
}

impl Store {
    /// Every grant, oldest first.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        self.read(|txn| {
            txn.all(&format!("SELECT {COLUMNS} FROM grants ORDER BY id"), (), read_grant)
        })
    }

    /// Takes a grant back, from the next call on.
    pub fn withdraw_grant(&self, id: i64, author: &str) -> Result<Grant> {
        self.write(Durability::Synced, |txn| {
            let sql = format!("DELETE FROM grants WHERE id = ?1 RETURNING {COLUMNS}");
            let grant = txn.all(&sql, [id], read_grant)?.pop().ok_or(Error::NoGrant(id))?;
            let Grant { scope, holder, destination: granted, .. } = &grant;
            let event = Changed { action: "withdraw", author, scope: *scope, holder, granted };
            txn.record(Subject::default(), &event)?;
            Ok(grant)
        })
    }
}

fn read_grant(row: &Row) -> Result<Grant> {
    let is_project = row.get::<String>(1)? == Scope::Project.as_str();
    Ok(Grant {
        id: row.get(0)?,
        scope: if is_project { Scope::Project } else { Scope::Session },
        holder: row.get(2)?,
        destination: Destination { kind: row.get(3)?, value: row.get(4)? },
        author: row.get(5)?,
        at: row.time(6)?,
    })
}
